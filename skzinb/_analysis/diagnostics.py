"""Residuals and influence."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Bound, Model
from skzinb._core import Array
from skzinb._core.options import check_choice
from skzinb._core.threads import numerics
from skzinb._families.base import Cells
from skzinb._families.discrete import log_probability
from skzinb._model.covariance import Covariance
from skzinb._model.prediction import Prediction
from skzinb._solver import Block, Fit, RowScores, expected_bread, leverages

_KINDS = ("response", "pearson", "deviance", "standardized", "standardized_pearson", "quantile")


def _measures(scores: list[Array], forms: Cells, found: list[Array]) -> Array:
    """Return how far leaving each row out would move the fit, and then its leverage on each part."""
    found = [np.where(h > 1 - 1e-10, 1, h) for h in found]
    shifts = [np.where(h < 1, score / (1 - h), np.nan) for score, h in zip(scores, found, strict=False)]
    return np.array([sum(shifts[i] * shifts[j] * form * (1 + (i != j)) for (i, j), form in forms.items()), *found])


def _mixed_measures(bound: Bound) -> Array:
    """Return those where the random effects are estimated along with the coefficients, at fixed variances."""
    fit, block, prediction = bound.model.fit, bound.block, bound.prediction()
    if fit.effects is None or fit.effects.inverse is None:
        raise ValueError("The first release did not store what a mixed model's leverages need. Fit the model again.")
    of_coefficients = np.arange(len(fit.working)) < fit.working_layout.n_coefficients
    covariance = Covariance(fit.bread.rescaled(1.0 * of_coefficients), fit.coordinates)

    def variance(*parts: int) -> Array:
        return prediction.errors(covariance, lambda rows: np.sum([rows.eta[k] for k in parts], axis=0))[0] ** 2

    forms = {(k, k): variance(k) for k in range(fit.family.dispersion_place)}
    forms |= {(i, j): (variance(i, j) - forms[i, i] - forms[j, j]) / 2 for i, j in combinations(range(len(forms)), 2)}
    scores = fit.family.derivatives(block.y[0], prediction.predictors, block.trials_or_precision).score
    scores = [score * block.prior_weights for score in scores]
    return _measures(scores, forms, leverages(fit.family, block, prediction.predictors, forms))


def _influence(bound: Bound) -> Array:
    """Return Cook's distances and then each part's leverages."""
    if (fit := bound.model.fit).random:
        out = _mixed_measures(bound)
        out[0] /= np.nansum(out[1:] * bound.block.filled(bound.block.frequency))
        return out
    problem = bound.problem
    rows, bread = RowScores(problem, fit.working), expected_bread(problem, fit.working, fit.penalty, fit.priors)

    def measure(block: Block) -> list[Array]:
        return [_measures(rows.of(block), forms := rows.forms(block, bread), rows.leverages(block, forms))]

    out = np.hstack(problem.rows.sum(measure))
    df = fit.df_coefficients
    if fit.layout.has_dispersion_part:
        df = np.sum(out[1:] * bound.block.filled(bound.block.frequency))
    out[0] /= bound.model.fitted.scale * df
    return out


def _scale_parameter(fit: Fit) -> float:
    """Return any constant φ that the likelihood holds. As in a plain GLM, it divides only standardised residuals."""
    return fit.dispersion if fit.family.is_scaled and not fit.layout.has_dispersion_part else 1.0


def quantile_residuals(distribution: Any, y: Array, rng: np.random.Generator, has_mass: Array) -> Array:
    """Return normal scores of y, from the smaller tail and in logs. A y that ``has_mass`` is spread out."""
    share = rng.random(len(y)) * has_mass
    log_mass = log_probability(distribution, y)
    tails = []
    for tail, step, of_mass in ((distribution.cdf(y - has_mass), -1, share), (distribution.sf(y), 1, has_mass - share)):
        # Where a tail underflows, its terms fall off geometrically.
        gap = np.where(has_mass, 1.0, 1e-6 * np.abs(y))
        fall = np.minimum(log_probability(distribution, y + step * gap) - log_mass, -1e-300)
        beyond = np.where(tail > 1e-290, np.log(tail), log_mass + np.log(gap) + fall - np.log(-np.expm1(fall)))
        tails.append(np.logaddexp(beyond, log_mass + np.log(of_mass)))
    lower, upper = np.maximum(tails, -1e300)
    return np.where(lower < upper, special.ndtri_exp(lower.clip(max=0)), -special.ndtri_exp(upper.clip(max=0)))


def _residuals(kind: str, prediction: Prediction) -> Array:
    block, family, mean = prediction.block, prediction.fit.family, prediction.mean()
    values, weights = block.y[0] - mean, 1 if block.weights is None else block.prior_weights
    if kind == "response":
        return values
    if not kind.endswith("pearson"):
        deviance = family.unit_deviance(block.y[0], prediction.predictors, block.trials)
        if family.is_scaled and prediction.fit.layout.has_dispersion_part:
            deviance = deviance / np.exp(prediction.eta[-1])
        return np.sign(values) * np.sqrt(deviance * weights)
    if prediction.fit.random:
        variance = prediction.distribution().var() * block.filled(block.precision)
    else:
        variance = family.variance(prediction.predictors, mean, block.trials)
    return np.where(np.abs(values) > 1e-300, values * np.sqrt(weights * _scale_parameter(prediction.fit) / variance), 0)


@numerics()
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
        randomised quantile residuals, which are standard normal if the model is right. They take
        any random effects from a draw given y, and the other kinds take their modes.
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
    standardized = kind.startswith("standardized")
    bound = (unwrapped.on_training_rows if standardized else unwrapped.on)(X, y, sample_weight)
    family, observed = unwrapped.fit.family, bound.seen.y
    if kind == "quantile":
        discrete = family.support.discrete
        if discrete and (observed != observed.round()).any():
            raise ValueError("Quantile residuals need whole counts, and y has fractions. Use kind='pearson'.")
        distribution = next(bound.prediction().given_y(rng := np.random.default_rng(random_state))).distribution()
        values = quantile_residuals(
            distribution, observed, rng, discrete | (family.support.has_zeros & (observed == 0))
        )
    else:
        values = bound.row_wise(partial(_residuals, kind))
    if standardized:
        leverage, scale = _influence(bound)[1], unwrapped.fitted.scale * _scale_parameter(unwrapped.fit)
        values = np.where(leverage < 1, values / np.sqrt(scale * (1 - leverage)), np.nan)
    return pd.Series(bound.spread_out(values), index, name=kind, copy=False)


@numerics()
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
        if there is a zero part, ``zero_leverage``. Any dispersion and variances are held fixed, as in R.
    """
    unwrapped = Model.of(model)
    bound = unwrapped.on_training_rows(X, y, sample_weight)
    distance, leverage, *other_leverages = _influence(bound)
    columns = *bound.row_wise(lambda rows: (rows.mean(), rows.eta[0])), leverage, distance, *other_leverages
    names = ["fitted", "linear_predictor", "leverage", "cooks_distance", *["zero_leverage"] * len(other_leverages)]
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(dict(zip(names, map(bound.spread_out, columns), strict=True)), index)
