"""Tests between nested fits: drop1 and anova."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isclose
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from skzinb._analysis.binding import Bound, Model, numerical
from skzinb._analysis.inference import likelihood_scale
from skzinb._core import Array
from skzinb._core.options import check_choice, suggestion
from skzinb._estimators.reading import same_fingerprint
from skzinb._report.frames import labelled_frame, number_frame
from skzinb._solver.nesting import embedding, priors_within, score_statistic, without_columns
from skzinb._solver.prior import Prior
from skzinb._solver.problem import Problem
from skzinb._solver.refit import Refits, fit_anew, search
from skzinb._solver.statistics import has_deviance, residual_deviance
from skzinb.exceptions import ConvergenceWarning, _warn

_TESTS = {
    "chi2": "chi2",
    "lrt": "chi2",
    "lr": "chi2",
    "chisq": "chi2",
    "f": "F",
    "score": "score",
    "rao": "score",
    "wald": "wald",
}


@dataclass(frozen=True)
class _Fitted:
    """What the tests need of a fit, with its problem or the rows to build that from.

    Attributes
    ----------
    working, value, priors
        The reference fit, its objective with the priors but without any smoothing penalty, and those priors.
    n_tested : float
        The parameters that a test counts: a prior, unlike smoothing, takes none away.
    """

    source: Problem | Bound
    working: Array
    value: float
    priors: tuple[Prior, ...]
    smoothness: Array
    n_tested: float
    df: float
    loglik: float
    deviance: float

    @classmethod
    def of(cls, bound: Bound) -> _Fitted:
        fit = bound.model.fit
        deviance = np.nan if fit.deviances is None else fit.deviances.residual
        value, n_tested = fit.value, fit.df
        if fit.priors:
            value = fit.reference_height + (
                0 if fit.penalty is None else fit.reference @ fit.penalty @ fit.reference / 2
            )
            n_tested = float(
                len(fit.working)
                + fit.family.has_scale
                - (0 if fit.penalty is None else np.vdot(fit.bread, fit.penalty))
            )
        return cls(bound, fit.reference, value, fit.widest, fit.smoothness, n_tested, fit.df, fit.loglik, deviance)

    @classmethod
    def of_refit(cls, refit: Refits, smoothness: Array) -> _Fitted:
        problem, maxima = refit.problem, refit.maxima
        deviance = residual_deviance(problem, refit.working[0], refit.value.item()) if has_deviance(problem) else np.nan
        reference = maxima.reference.params[0], refit.log_posterior.item(), maxima.widest, smoothness
        return cls(problem, *reference, refit.df_without_priors.item(), refit.df.item(), refit.loglik.item(), deviance)

    def within(self, large: _Fitted) -> _Fitted:
        """Return the fit under the priors of a model that contains it, or under none if that has none."""
        if not (self.priors or large.priors):
            return self
        priors, drop = priors_within(self.problem, large.problem, large.priors)
        refit = search(self.problem, self.smoothness, priors=priors)
        return replace(self, working=refit.working[0], value=refit.log_posterior.item() - drop, priors=priors)

    @property
    def problem(self) -> Problem:
        return self.source.problem if isinstance(self.source, Bound) else self.source

    def figures(self) -> dict[str, float]:
        return {"deviance": self.deviance, "loglik": self.loglik, "aic": 2 * (self.df - self.loglik)}


def _choose_test(model: Model, test: str) -> tuple[str, float]:
    """Return the test's name and what divides a deviance."""
    fit, kind = model.fit, model.result.covariance.kind
    if test == "auto":
        robust = kind not in ("model", "quasi") or fit.penalty is not None
        test = "wald" if robust else "F" if fit.family.has_scale or kind == "quasi" else "chi2"
    test = _TESTS.get(str(test).lower(), test)
    check_choice("test", test, ("auto", "chi2", "F", "score", "wald"))
    if test == "F" and (fit.deviances is None or fit.family.has_alpha):
        raise ValueError(
            f"An F test compares deviances on one scale, which this model ({fit.family.title}) lacks. Use test='chi2'."
        )
    if test == "score" and fit.penalty is not None:
        raise ValueError("There is no score test for a model with s() terms. Use test='wald'.")
    return test, 1.0 if test == "wald" else likelihood_scale(model, f"test={test!r}", "Use test='wald'.")


def _compare(small: _Fitted, large: _Fitted, test: str, scale: float, df_scale: float) -> dict[str, float]:
    df, small = large.n_tested - small.n_tested, small.within(large)
    if test == "score":
        matrix, shift = embedding(small.problem, large.problem) or (None, None)
        statistic = score_statistic(large.problem, matrix @ small.working + shift, large.priors) / scale
    else:
        statistic = max(2 * (large.value - small.value), 0) / scale
    if not df > 1e-6:
        return {"df": df, "statistic": np.nan, "p_value": np.nan}
    if test != "F":
        return {"df": df, "statistic": statistic, "p_value": special.chdtrc(df, statistic)}
    p_value = special.fdtrc(df, df_scale, statistic / df) if np.isfinite(df_scale) else special.chdtrc(df, statistic)
    return {"df": df, "statistic": statistic / df, "p_value": p_value}


def _columns(rows: list[dict[str, Any]], names: Sequence[str]) -> list[list[float]]:
    return [[row.get(name, np.nan) for row in rows] for name in names]


def _has_columns_of(large: Model, small: Model) -> bool:
    """Say whether each column of the small model is in the large one, with its name and its fingerprint."""
    ours, theirs = (own.estimator._fingerprints[0] for own in (large, small))
    lead, width = len(ours) - large.fit.spans[-1].stop, small.fit.spans[-1].stop
    places = {label: lead + j for j, label in enumerate(zip(*large.result.labels, strict=True))}
    rows = [places.get(label, -1) for label in zip(*small.result.labels, strict=True)][:width]
    return min(rows) >= 0 and same_fingerprint(ours[[*range(lead), *rows]], theirs, small.fit.sizes[:width])


@numerical
def drop1(
    model: Any, X: Any, y: Any, *, test: str = "auto", terms: Any = None, sample_weight: Any = None
) -> pd.DataFrame:
    """Refit without each term in turn, as R's ``drop1`` does.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X, y : array-like
        The training data.
    test : {"auto", "chi2", "F", "score", "wald"}, default="auto"
        ``"chi2"`` is the likelihood-ratio test. ``"auto"`` is F where a scale is estimated, Wald under
        a robust ``cov_type`` or with ``s()`` terms, and otherwise ``"chi2"``.
    terms : list of str, optional
        The terms to drop. By default each one that no interaction contains.
    sample_weight : array-like, optional
        The weights that the model was fitted with.

    Returns
    -------
    DataFrame
        ``part``, ``term``, ``df``, ``deviance``, ``loglik``, ``aic``, ``statistic`` and ``p_value``.
        The first row, ``<none>``, is the full model.
    """
    unwrapped = Model.of(model)
    test, scale = _choose_test(unwrapped, test)
    result, bound = unwrapped.named_result, unwrapped.on_training_rows(X, y, sample_weight)
    fit, full = result.fit, _Fitted.of(bound)
    candidates = [own for own in result.terms if own[1].factors]
    if terms is None:
        chosen = [
            (part, term, columns)
            for part, term, columns in candidates
            if not any(part == other[0] and set(term.factors) < set(other[1].factors) for other in candidates)
        ]
    else:
        terms, known = [terms] if isinstance(terms, str) else terms, [own[1].name for own in candidates]
        for name in set(terms) - set(known):
            raise ValueError(f"The model has no term {name!r}. {suggestion(name, known)}")
        chosen = [own for own in candidates if own[1].name in terms]
    if test == "F" and fit.deviances is not None:
        # R's drop1 divides by the mean deviance, where its anova takes Pearson's estimate.
        scale = fit.deviances.residual / fit.df_residual

    rows: list[dict[str, Any]] = [{"part": "", "term": "<none>", **full.figures()}]
    penalties = [matrix.penalties for matrix in unwrapped.result.matrices]
    for part, term, columns in chosen:
        k = unwrapped.part_index(part)
        if term.columns.stop - term.columns.start == result.matrices[k].width:
            raise ValueError(f"Dropping {term.name!r} would leave the {part} part empty. Give it an intercept.")
        problem = without_columns(bound.problem, bound.rows.whole, term.columns, k, penalties)
        refit, smoothness = fit_anew(problem, unwrapped.estimator.max_iter, unwrapped.estimator._n_starts())
        small = _Fitted.of_refit(refit, smoothness)
        if not refit.converged[0]:
            _warn(f"The fit without {term.name!r} did not reach a verified maximum.", ConvergenceWarning)
        if test == "wald":
            outcome = dict(zip(("df", "statistic", "p_value"), result.term_test(columns), strict=True))
        else:
            outcome = _compare(small, full, test, scale, fit.df_residual)
        if test == "chi2" and fit.family.is_least_squares:
            # The exact ratio, as in R, with the variance estimated in both fits.
            statistic = 2 * (fit.loglik - small.loglik)
            outcome |= {"statistic": statistic, "p_value": special.chdtrc(outcome["df"], statistic)}
        rows.append({"part": part, "term": term.name, **small.figures(), **outcome})
    names, labels = ("df", "deviance", "loglik", "aic", "statistic", "p_value"), ("part", "term")
    table = labelled_frame({name: [row[name] for row in rows] for name in labels}, _columns(rows, names), names)
    # A survey's AIC needs each fit's design effects.
    return table.assign(aic=np.nan) if result.covariance.kind == "survey" else table


@numerical
def anova(models: Sequence[Any], X: Any, y: Any, *, test: str = "auto", sample_weight: Any = None) -> pd.DataFrame:
    """Test each of several nested fits against the next, as R's ``anova`` does.

    Parameters
    ----------
    models : list of estimators, Pipelines or searches
        Two or more models of one family, fitted to the same rows, in any order.
    X, y : array-like
        The training data.
    test : {"auto", "chi2", "F", "score", "wald"}, default="auto"
        As in ``drop1``. The scale is the largest model's Pearson dispersion.
    sample_weight : array-like, optional
        The weights that the models were fitted with.

    Returns
    -------
    DataFrame
        From the smallest model to the largest, indexed by position in ``models``: ``df_residual``,
        ``deviance``, ``loglik``, ``aic``, and the ``df``, ``statistic`` and ``p_value`` against the
        row above.
    """
    if not isinstance(models, list | tuple) or len(models) < 2:
        raise ValueError("anova takes a list of two or more fitted models: anova([small, large], X, y).")
    unwrapped = sorted(enumerate(map(Model.of, models)), key=lambda item: len(item[1].fit.working))
    largest = unwrapped[-1][1]
    if len({(own.fit.family, own.result.group) for _, own in unwrapped}) > 1:
        raise ValueError(
            "anova compares the terms of models of one family. Between families the null lies on a boundary: use "
            "dispersion_test, zero_inflation_test or compare_models."
        )
    try:
        bound = [own.on_training_rows(X, y, sample_weight) for _, own in unwrapped]
    except ValueError as error:
        raise ValueError(f"The models must all be fitted to the same rows, the ones given here. {error}") from None
    fitted = list(map(_Fitted.of, bound))
    if not all(isclose(own.fit.total_weight, largest.fit.total_weight, rel_tol=1e-5) for _, own in unwrapped):
        raise ValueError("The models were fitted to different rows, or with different weights.")
    test, scale = _choose_test(largest, test)

    outcomes: list[dict[str, float]] = [{}]
    for (small, large), ((_, inner), (position, model)) in zip(pairwise(fitted), pairwise(unwrapped), strict=True):
        evident = test != "wald" and _has_columns_of(model, inner)
        found: Any = None if evident else embedding(small.problem, large.problem)
        if not evident and found is None:
            raise ValueError(
                f"The models are not nested: model {position} lacks columns of a smaller one. Use compare_models."
            )
        if test != "wald":
            outcomes.append(_compare(small, large, test, scale, largest.result.covariance.df))
            continue
        contrasts = linalg.null_space((found[0] / np.linalg.norm(found[0], axis=0)).T).T
        covariance = replace(model.result.covariance, combinations=None)
        statistic, df, p_value = covariance.wald(contrasts, contrasts @ (model.fit.working - found[1]))
        outcomes.append({"df": df, "statistic": statistic, "p_value": p_value})
    rows = [
        {"df_residual": model.fit.df_residual, **own.figures(), "aic": model.result.aic, **outcome}
        for own, (_, model), outcome in zip(fitted, unwrapped, outcomes, strict=True)
    ]
    index = pd.Index(np.array([position for position, _ in unwrapped]), name="model")
    return number_frame(_columns(rows, list(rows[-1])), list(rows[-1]), index)
