"""Residuals and influence."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Bound, Model, numerical
from skzinb._core import Array
from skzinb._core.options import check_choice
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._families.distributions import log_probability
from skzinb._features.vectors import read_vector
from skzinb._solver.scores import RowScores, expected_bread

_KINDS = ("response", "pearson", "deviance", "standardized", "standardized_pearson", "quantile")


def _influence(bound: Bound) -> tuple[list[Array], Array]:
    """Return each part's leverages, and Cook's distances."""
    fit, problem = bound.model.fit, bound.problem
    if fit.n_nodes:
        raise ValueError("Leverage is not defined for a row under random_intercept. Use kind='quantile' residuals.")
    block, rows = problem.rows.local("influence").whole, RowScores(problem, fit.working)
    bread = expected_bread(problem, fit.working, fit.penalty)
    leverages = [np.where(own > 1 - 1e-10, 1, own) for own in rows.leverages(block, bread)]
    shifts = [
        np.where(own < 1, score / (1 - own), np.nan) for score, own in zip(rows.of(block), leverages, strict=False)
    ]
    parts = list(zip(block.designs, problem.spans, shifts, strict=True))
    distance: Any = sum(u * v * left.row_forms(bread[i, j], right) for left, i, u in parts for right, j, v in parts)
    return leverages, distance / (fit.scale * fit.df_coefficients)


def quantile_residuals(distribution: Any, y: Array, rng: np.random.Generator, *, discrete: bool) -> Array:
    """Return normal scores of y, from whichever tail is the smaller and in logs."""
    share = rng.random(len(y)) if discrete else 0.0
    log_mass = log_probability(distribution, y)
    tails = []
    for tail, step, own in ((distribution.cdf(y - discrete), -1, share), (distribution.sf(y), 1, discrete - share)):
        # Where a tail underflows, its terms fall off geometrically.
        gap = 1.0 if discrete else 1e-6 * np.abs(y)
        fall = np.minimum(log_probability(distribution, y + step * gap) - log_mass, -1e-300)
        beyond = np.where(tail > 1e-290, np.log(tail), log_mass + np.log(gap) + fall - np.log(-np.expm1(fall)))
        tails.append(np.logaddexp(beyond, log_mass + np.log(own)))
    lower, upper = np.maximum(tails, -1e300)
    return np.where(lower < upper, special.ndtri_exp(lower.clip(max=0)), -special.ndtri_exp(upper.clip(max=0)))


@numerical
def residuals(
    model: Any, X: Any, y: Any, *, kind: str = "deviance", random_state: Any = None, sample_weight: Any = None
) -> pd.Series:
    """Compute residuals.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X, y : array-like
        Any rows; for the standardised kinds, the training data.
    kind : str, default="deviance"
        ``"response"``, ``"pearson"``, ``"deviance"``, ``"standardized"`` (the deviance residual over
        √(φ(1 - leverage)), R's ``rstandard``), ``"standardized_pearson"``, or ``"quantile"``:
        randomised quantile residuals, which are standard normal if the model is right.
    random_state : int or numpy.random.Generator, optional
        Seed of the quantile residuals.
    sample_weight : array-like, optional
        The weights that the model was fitted with. A residual is that of one of the repeats.

    Returns
    -------
    Series
        With the index of X. NaN in rows with no weight or exposure.
    """
    kind = str(kind).replace("standardised", "standardized")
    check_choice("kind", kind, _KINDS)
    unwrapped = Model.of(model, varying=kind == "response")
    index = X.index if isinstance(X, pd.DataFrame) else None
    if isinstance(unwrapped.estimator, VaryingCoefficientRegressor):
        return pd.Series(read_vector(y, "y", unwrapped.table(X)) - model.predict(X), index, name=kind)
    standardized = kind.startswith("standardized")
    bound = (unwrapped.on_training_rows if standardized else unwrapped.on)(X, y, sample_weight)
    block, family = bound.block, unwrapped.fit.family
    prediction, observed = unwrapped.estimator._prediction(bound.seen.table, block), block.y[0]
    values = observed - prediction.mean()
    if kind == "quantile":
        discrete = family.is_count or not family.has_scale
        if discrete and (observed != observed.round()).any():
            raise ValueError("Quantile residuals need whole counts, and y has fractions. Use kind='pearson'.")
        values = quantile_residuals(
            prediction.distribution(), observed, np.random.default_rng(random_state), discrete=discrete
        )
    elif kind.endswith("pearson"):
        variance = (
            prediction.distribution().var()
            if unwrapped.fit.n_nodes
            else family.variance(prediction.eta, prediction.alpha, block.trials)
        )
        values = np.where(np.abs(values) > 1e-300, values * np.sqrt(block.prior_weights / variance), 0)
    elif kind != "response":
        deviance = family.unit_deviance(observed, prediction.eta, prediction.alpha, block.trials)
        values = np.sign(values) * np.sqrt(deviance * block.prior_weights)
    if standardized:
        leverage = _influence(bound)[0][0]
        values = np.where(leverage < 1, values / np.sqrt(unwrapped.fit.scale * (1 - leverage)), np.nan)
    return pd.Series(bound.spread_out(values), index, name=kind)


@numerical
def influence(model: Any, X: Any, y: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Measure how much each row moves the fit.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X, y : array-like
        The training data.
    sample_weight : array-like, optional
        The weights that the model was fitted with. The figures are those of one of the repeats.

    Returns
    -------
    DataFrame
        With the index of X: ``fitted``, ``linear_predictor``, ``leverage``, ``cooks_distance`` and,
        if there is a zero part, ``zero_leverage``. α is held fixed, as in R.
    """
    unwrapped = Model.of(model)
    bound = unwrapped.on_training_rows(X, y, sample_weight)
    leverages, distance = _influence(bound)
    prediction = unwrapped.estimator._prediction(bound.seen.table, bound.block)
    columns = {"fitted": prediction.mean(), "linear_predictor": prediction.eta[0], "leverage": leverages[0]}
    columns |= {"cooks_distance": distance} | dict(zip(["zero_leverage"], leverages[1:], strict=False))
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame({name: bound.spread_out(values) for name, values in columns.items()}, index)
