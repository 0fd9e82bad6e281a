"""Tests between nested fits: drop1 and anova."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from math import isclose
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from skzinb._analysis.binding import Bound, Model
from skzinb._analysis.inference import likelihood_scale
from skzinb._analysis.variance_tests import few_groups_p_value, has_random_terms_of, variance_test
from skzinb._core.options import check_choice, suggestion
from skzinb._core.threads import numerics
from skzinb._model.covariance import model_covariance
from skzinb._model.fingerprint import same_fingerprint
from skzinb._model.fitted import FittedModel
from skzinb._solver import (
    Fit,
    Problem,
    embedding,
    fit_anew,
    priors_within,
    score_statistic,
    search,
    with_constant_part,
    without_columns,
)
from skzinb.exceptions import BoundaryWarning, ConvergenceWarning, _warn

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


def _figures(fit: Fit) -> dict[str, float]:
    fit = fit.by_maximum_likelihood
    figures = {"deviance": fit.deviance, "loglik": fit.loglik, "aic": 2 * (fit.df - fit.loglik)}
    return {name: np.asarray(figure).item() for name, figure in figures.items()}


def _choose_test(model: Model, test: str) -> tuple[str, float]:
    """Return the test's name and what divides a deviance."""
    fit, kind = model.fit, model.fitted.covariance.kind
    if test == "auto":
        robust = kind not in ("model", "quasi") or fit.penalty is not None
        test = "wald" if robust else "F" if fit.family.scale.estimated or kind == "quasi" else "chi2"
    test = _TESTS.get(str(test).lower(), test)
    check_choice("test", test, ("auto", "chi2", "F", "score", "wald"))
    if test == "F" and (not fit.is_glm or "dispersion" in fit.layout):
        raise ValueError(
            f"An F test compares deviances on one scale, which this model ({fit.family.title}) lacks. Use test='chi2'."
        )
    if test == "score" and fit.penalty is not None:
        raise ValueError("There is no score test for a model with s() terms. Use test='wald'.")
    return test, 1.0 if test == "wald" else likelihood_scale(model, f"test={test!r}", "Use test='wald'.")


def _compare(
    small: Fit, large: Fit, problems: Callable[[], Sequence[Problem]], test: str, scale: float, df_scale: float
) -> dict[str, float]:
    """Test a fit within another. Their ``problems`` are built only if they are needed."""
    small, large = small.by_maximum_likelihood, large.by_maximum_likelihood
    df, drop = np.asarray(large.df_tested - small.df_tested).item(), 0.0
    if small.priors or large.priors:
        # Both fits must be under the larger model's priors, or under none if that has none.
        priors, drop = priors_within(problems()[0], problems()[1], large.widest)
        small = search(problems()[0], small.log_strengths.ravel(), priors=priors)
    if test == "score":
        matrix, shift = embedding(problems()[0], problems()[1]) or (None, None)
        statistic = score_statistic(problems()[1], matrix @ small.reference.ravel() + shift, large.widest) / scale
    else:
        statistic = max(2 * np.asarray(large.log_posterior - small.log_posterior + drop).item(), 0) / scale
    if not df > 1e-6:
        return {"df": df, "statistic": np.nan, "p_value": np.nan}
    if test != "F":
        return {"df": df, "statistic": statistic, "p_value": special.chdtrc(df, statistic)}
    p_value = special.fdtrc(df, df_scale, statistic / df) if np.isfinite(df_scale) else special.chdtrc(df, statistic)
    return {"df": df, "statistic": statistic / df, "p_value": p_value}


def _warn_untested(fitted: FittedModel, subject: str, df: float, is_estimable: Any) -> None:
    reason = fitted.covariance.why_untestable(df) if is_estimable else "It involves what is not estimable in this fit."
    _warn(f"There is no Wald test of {subject}. {reason}", BoundaryWarning)


def _has_columns_of(large: Model, small: Model) -> bool:
    """Say whether each column of the small model is in the large one, with its name and its fingerprint."""
    ours, theirs = (model.fitted.fingerprints[0] for model in (large, small))
    lead, width = len(ours) - large.fit.layout.n_coefficients, small.fit.layout.n_coefficients
    places = {label: lead + j for j, label in enumerate(zip(*large.fitted.labels, strict=True))}
    rows = [places.get(label, -1) for label in zip(*small.fitted.labels, strict=True)][:width]
    sizes = small.fit.coordinates.all_sizes[:width]
    return min(rows) >= 0 and same_fingerprint(ours[[*range(lead), *rows]], theirs, sizes)


@numerics()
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
        a robust ``cov_type`` or with ``s()`` terms, and otherwise ``"chi2"``. With random effects
        it takes that likelihood ratio's p-value from an F distribution, which allows for few groups.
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
    is_automatic, (test, scale) = test == "auto", _choose_test(unwrapped, test)
    fitted, bound = unwrapped.named, unwrapped.on_training_rows(X, y, sample_weight)
    fit, candidates = fitted.fit, [(part, term, columns) for part, term, columns in fitted.terms if term.factors]
    if terms is None:
        chosen = [
            (part, term, columns)
            for part, term, columns in candidates
            if not any(part == other[0] and set(term.factors) < set(other[1].factors) for other in candidates)
        ]
    else:
        terms, known = [terms] if isinstance(terms, str) else terms, [term.name for _, term, _ in candidates]
        for name in set(terms) - set(known):
            raise ValueError(f"The model has no term {name!r}. {suggestion(name, known)}")
        chosen = [(part, term, columns) for part, term, columns in candidates if term.name in terms]
    if test == "F":
        # R's drop1 divides by the mean deviance, where its anova takes Pearson's estimate.
        scale = fit.deviance / fit.df_residual

    rows: list[dict[str, Any]] = [{"part": "", "term": "<none>", **_figures(fit)}]
    for part, term, columns in chosen:
        k = unwrapped.part_index(part)
        if term.width == fitted.matrices[k].width:
            raise ValueError(f"Dropping {term.name!r} would leave the {part} part empty. Give it an intercept.")
        problem = without_columns(bound.problem, bound.rows.whole, k, term.columns)
        problem, small = fit_anew(replace(problem, settings=fit.settings))
        if not small.converged[0]:
            _warn(f"The fit without {term.name!r} did not reach a verified maximum.", ConvergenceWarning)
        if test == "wald":
            outcome = dict(zip(("df", "statistic", "p_value"), fitted.term_test(columns), strict=True))
            if np.isnan(outcome["p_value"]):
                _warn_untested(fitted, repr(term.name), outcome["df"], fit.estimable[columns].all())
        else:
            outcome = _compare(small, fit, partial(tuple, (problem, bound.problem)), test, scale, fit.df_residual)
        if test == "chi2" and is_automatic and fit.random:
            covariance, contrasts = model_covariance(fit.by_maximum_likelihood), fitted.zero_contrasts(columns)[0]
            outcome["p_value"] = few_groups_p_value(covariance, contrasts, outcome["statistic"], outcome["df"])
        if test == "chi2" and fit.family.scale.is_residual_variance:
            # The exact ratio, as in R, with the variance estimated in both fits.
            statistic = 2 * (fit.loglik - small.loglik[0])
            outcome |= {"statistic": statistic, "p_value": special.chdtrc(outcome["df"], statistic)}
        rows.append({"part": part, "term": term.name, **_figures(small), **outcome})
    table = pd.DataFrame(rows, columns=["part", "term", "df", "deviance", "loglik", "aic", "statistic", "p_value"])
    table = table if fitted.has_likelihood else table.assign(loglik=np.nan, aic=np.nan)
    # A survey's AIC needs each fit's design effects.
    return table.assign(aic=np.nan) if fitted.covariance.kind == "survey" else table


def _n_parameters(fit: Fit) -> int:
    return len(fit.working) + fit.family.scale.estimated


def _test_pair(small: Bound, large: Bound, position: int, largest: Model, asked: str) -> dict[str, float]:
    """Test one model within the next, which has this position in the user's list."""
    inner, model = small.model, large.model
    small = replace(small, within=large) if model.fit.random else small
    # A mixed model lends no scale to the plain ones under it.
    largest = model if largest.fit.random else largest
    test, scale = _choose_test(largest, asked)
    parts, inner_parts = (len(one.fit.layout.parts) for one in (model, inner))
    evident = test != "wald" and not model.fit.random and parts == inner_parts and _has_columns_of(model, inner)

    @cache
    def inner_problem() -> Problem:
        if parts == inner_parts:
            return small.problem
        # A constant dispersion is the intercept of the large model's formula.
        problem = replace(small.problem, settings=large.problem.settings)
        return with_constant_part(problem, small.rows.whole, model.fit.family, inner_parts)

    found: Any = None if evident or parts < inner_parts else embedding(inner_problem(), large.problem)
    if (not evident and found is None) or not has_random_terms_of(large, small):
        raise ValueError(
            f"The models are not nested: model {position} lacks terms of a smaller one. Use compare_models."
        )
    if not has_random_terms_of(small, large):
        likelihood_scale(model, "A test of a variance", "Fit both models with cov_type='model'.")
        if asked != "auto" and test != "chi2":
            raise ValueError(f"test={asked!r} is not valid for a variance, whose 0 is a boundary. Leave test='auto'.")
        return variance_test(inner_problem(), large)
    working = replace(model.fit.coordinates, parts=(None,) * len(model.fit.layout.parts))
    contrasts: Any = None if evident else linalg.null_space((found[0] / np.linalg.norm(found[0], axis=0)).T).T
    if test != "wald":
        fit = inner.fit if parts == inner_parts else fit_anew(inner_problem())[1]
        out = _compare(
            fit, model.fit, lambda: (inner_problem(), large.problem), test, scale, largest.fitted.covariance.df
        )
        if asked == "auto" and model.fit.random:
            covariance = replace(model_covariance(model.fit.by_maximum_likelihood), coordinates=working)
            out["p_value"] = few_groups_p_value(covariance, contrasts, out["statistic"], out["df"])
        return out
    covariance = replace(model.fitted.covariance, coordinates=working)
    statistic, df, p_value = covariance.wald(contrasts, contrasts @ (model.fit.working - found[1]))
    if df and np.isnan(p_value):
        _warn_untested(model.fitted, f"model {position}", df, model.fit.estimable.all())
    return {"df": df, "statistic": statistic, "p_value": p_value}


@numerics()
def anova(models: Sequence[Any], X: Any, y: Any, *, test: str = "auto", sample_weight: Any = None) -> pd.DataFrame:
    """Test each of several nested fits against the next, as R's ``anova`` does.

    Parameters
    ----------
    models : list of estimators, Pipelines or searches
        Two or more models of one family, fitted to the same rows, in any order. If they differ in
        their random effects, the test allows for a variance of 0 being a boundary.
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
    unwrapped = sorted(enumerate(map(Model.of, models)), key=lambda item: _n_parameters(item[1].fit))
    largest = unwrapped[-1][1]
    if len({model.fit.family.without_scale() for _, model in unwrapped}) > 1:
        raise ValueError(
            "anova compares the terms of models of one family. Between families the null lies on a boundary: use "
            "dispersion_test, zero_inflation_test or compare_models."
        )
    try:
        bound = [model.on_training_rows(X, y, sample_weight) for _, model in unwrapped]
    except ValueError as error:
        raise ValueError(f"The models must all be fitted to the same rows, the ones given here. {error}") from None
    if not all(
        isclose(model.fit.observed.total_weight, largest.fit.observed.total_weight, rel_tol=1e-5)
        for _, model in unwrapped
    ):
        raise ValueError("The models were fitted to different rows, or with different weights.")
    positions = [position for position, _ in unwrapped]
    pairs = zip(pairwise(bound), positions[1:], strict=True)
    outcomes = [{}, *(_test_pair(small, large, at, largest, test) for (small, large), at in pairs)]
    rows = [
        {"df_residual": model.fit.df_residual, "deviance": model.fit.deviance}
        | {"loglik": model.fitted.comparable_loglik, "aic": model.fitted.aic, **outcome}
        for (_, model), outcome in zip(unwrapped, outcomes, strict=True)
    ]
    index = pd.Index(np.array(positions), name="model")
    return pd.DataFrame(rows, index, list(rows[-1]), float)
