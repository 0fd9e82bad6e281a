"""Profile intervals, Wald tests and the six variance estimators."""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Model
from skzinb._analysis.results import HypothesisTest
from skzinb._core import Array
from skzinb._core.options import check_level, suggestion
from skzinb._core.threads import numerics
from skzinb._families import NegativeBinomial, Poisson
from skzinb._families.support import COUNTS
from skzinb._features.containers import as_series
from skzinb._features.table import Table
from skzinb._model.covariance import model_covariance
from skzinb._model.fitted import FittedModel
from skzinb._report.bootstrap import bootstrap_covariance
from skzinb._report.sandwich import sandwich_covariance
from skzinb._solver import LocalRows, Problem, Settings, fitting, profile_limits
from skzinb.exceptions import ConvergenceWarning, _warn


def likelihood_scale(model: Model, purpose: str, instead: str) -> float:
    """Return what divides a deviance, refusing a covariance that distrusts the likelihood."""
    kind = model.fitted.covariance.kind
    if kind not in ("model", "quasi"):
        raise ValueError(f"{purpose} trusts the likelihood, which cov_type={kind!r} does not. {instead}")
    return model.fit.pearson_scale if kind == "quasi" else model.fit.scale


@numerics()
def profile_intervals(
    model: Any, X: Any, y: Any, *, terms: Any = None, level: float = 0.95, sample_weight: Any = None
) -> pd.DataFrame:
    """Find profile-likelihood intervals, as R's ``confint`` does, but by exact roots.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X, y : array-like
        The training data.
    terms : str or list of str, optional
        Coefficients or whole terms, in whichever part. By default all the parameters.
    level : float, default=0.95
        The coverage.
    sample_weight : array-like, optional
        The weights that the model was fitted with.

    Returns
    -------
    DataFrame
        ``part``, ``term``, ``estimate``, ``ci_low`` and ``ci_high``. A limit is infinite where the
        likelihood never falls far enough, and NaN for what is not estimable.
    """
    check_level(level)
    unwrapped = Model.of(model)
    scale = likelihood_scale(unwrapped, "A profile interval", "The intervals of summary() use that covariance.")
    fitted, fit = unwrapped.named, unwrapped.fit
    wanted = np.arange(len(fit.params)) if terms is None else _positions(fitted, terms, None)
    which = wanted[np.isfinite(fitted.estimates)[wanted]]
    problem = unwrapped.on_training_rows(X, y, sample_weight).problem
    limits = np.full((len(fit.params), 2), np.nan)
    if which.size and np.isfinite(scale):
        limits[which] = profile_limits(problem, fit, which, scale * special.chdtri(1, 1 - level) / 2)
        if failed := np.isnan(limits[which]).sum():
            _warn(f"The profile did not converge for {failed} of the limits, which are NaN.", ConvergenceWarning)
    columns: dict[str, Any] = dict(zip(("part", "term"), fitted.labels, strict=True))
    columns |= {"estimate": fitted.estimates, "ci_low": limits[:, 0], "ci_high": limits[:, 1]}
    return pd.DataFrame(columns).iloc[wanted].reset_index(drop=True)


def _named(fitted: FittedModel, name: str, part: str | None) -> list[int]:
    """Return the places of the coefficients or whole terms of this name; failing that, whatever its spaces."""
    (parts, labels), terms = fitted.labels, fitted.terms
    for spelling in (str, lambda text: text.replace(" ", "")):
        wanted = spelling(name)
        found = [j for j, label in enumerate(map(spelling, labels)) if label == wanted and part in (None, parts[j])]
        for its_part, term, columns in terms:
            if spelling(term.name) == wanted and part in (None, its_part):
                found += range(columns.start, columns.stop)
        if found:
            break
    return found


def _positions(fitted: FittedModel, names: Any, part: str | None) -> Array:
    out = set()
    for name in [names] if isinstance(names, str) else names:
        if not (found := _named(fitted, name, part)):
            known = [*zip(*fitted.labels, strict=True), *((its_part, term.name) for its_part, term, _ in fitted.terms)]
            choices = dict.fromkeys(label for its_part, label in known if part in (None, its_part))
            raise ValueError(f"The model has no term {name!r}. {suggestion(name, choices)}")
        out.update(found)
    return np.array(sorted(out), int)


def _equation(text: str, fitted: FittedModel, part: str) -> Array:
    """Read a linear equation as its coefficients, followed by minus its right-hand side."""
    names = {f"{its_part}:{name}": j for j, (its_part, name) in enumerate(zip(*fitted.labels, strict=True))}
    names |= {name: j for j, (its_part, name) in enumerate(zip(*fitted.labels, strict=True)) if its_part == part}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    masked = re.sub(rf"`?(?<![\w.])({pattern})(?![\w\[])`?", lambda found: f"_{names[found[1]]}", text)
    unit = np.eye(len(fitted.fit.params) + 1)

    def value(node: ast.expr) -> Array:
        match node:
            case ast.Name(id=name) if re.fullmatch(r"_\d+", name):
                return unit[int(name[1:])]
            case ast.Constant(value=int() | float() as number):
                return number * unit[-1]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                return value(left) + (1 if isinstance(op, ast.Add) else -1) * value(right)
            case ast.BinOp(left, ast.Mult() | ast.Div() as op, right) if not value(right)[:-1].any():
                return value(left) * value(right)[-1] ** (1 if isinstance(op, ast.Mult) else -1)
            case ast.BinOp(left, ast.Mult(), right) if not value(left)[:-1].any():
                return value(left)[-1] * value(right)
        raise SyntaxError

    try:
        left, right = (value(ast.parse(side.strip(), mode="eval").body) for side in re.split("==?", masked))
    except (SyntaxError, ValueError):
        plain = [name for name in names if not name.startswith(("mean:", "zero:", "dispersion:"))]
        raise ValueError(
            f"Cannot read {text!r} as a linear equation in the coefficients. {suggestion(text, plain)}"
        ) from None
    return left - right


@numerics()
def wald_test(model: Any, hypothesis: Any, *, part: str = "mean", value: Any = 0.0) -> HypothesisTest:
    """Test linear hypotheses or whole terms, with the model's covariance.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    hypothesis : str, list of str or array-like
        Names of terms or coefficients that are all 0; equations such as ``"g[T.b] = 2 * x"``, in
        which ``zero:x`` names a coefficient of the other part; or a matrix with one column for each
        row of ``summary().table``.
    part : {"mean", "zero", "dispersion", "both"}, default="mean"
        The part in which names are looked up. ``"both"`` takes every part.
    value : float or array-like, default=0
        The right-hand side of a matrix.

    Returns
    -------
    HypothesisTest
        A χ² test, or an F test where the summary uses t.
    """
    unwrapped = Model.of(model)
    fitted, fit = unwrapped.named, unwrapped.fit
    if part != "both":
        unwrapped.part_index(part)
    items = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    covariance, where = fitted.covariance, None if part == "both" else part
    method = f"Wald {'F' if covariance.uses_t else 'chi2'}, {covariance.description}"
    rank = None
    if not all(isinstance(item, str) for item in items):
        words, contrasts = "the given contrasts hold", np.atleast_2d(np.asarray(items, float))
        if contrasts.shape[1] not in (len(fit.params), fit.layout.n_coefficients):
            raise ValueError(f"The matrix needs one column for each of the {len(fit.params)} rows of summary().table.")
        contrasts = np.pad(contrasts, ((0, 0), (0, len(fit.params) - contrasts.shape[1])))
    else:
        equations = [item for item in items if "=" in item and not _named(fitted, item, where)]
        names = [item for item in items if item not in equations]
        words = " and ".join([*(f"{name} has no effect" for name in names), *equations])
        words += f" ({'both parts' if part == 'both' else f'{part} part'})" * (len(fit.layout.spans) > 1)
        contrasts = fitted.zero_contrasts(positions := _positions(fitted, names, where))[0]
        rank = None if equations else fitted.reference_df(positions)
        rows = np.reshape([_equation(text, fitted, where or "mean") for text in equations], (-1, len(fit.params) + 1))
        contrasts, value = np.vstack([contrasts, rows[:, :-1]]), np.append(np.zeros(len(contrasts)), -rows[:, -1])
    if contrasts[:, fit.layout.n_coefficients :].any():
        raise ValueError("A Wald test is not valid for a dispersion. Use dispersion_test, anova or profile_intervals.")
    if not (fit.determines(contrasts) & contrasts.any(axis=1)).all():
        raise ValueError(
            "The hypothesis involves what is not estimable in this fit. drop1 can still test a whole term."
        )
    df: float
    statistic, df, pvalue = covariance.wald(contrasts, contrasts @ fit.params - value)
    if rank is not None:
        df, (_, statistic, pvalue) = rank, fitted.term_test(positions)
    if np.isnan(statistic):
        raise ValueError(covariance.why_untestable(df))
    return HypothesisTest(words, method, statistic, pvalue, df)


@numerics()
def compare_standard_errors(
    model: Any,
    X: Any,
    y: Any,
    *,
    strata: Any = None,
    n_resamples: int = 500,
    random_state: Any = None,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Set six standard errors of a count regression's coefficients side by side.

    Parameters
    ----------
    model : CountGLMRegressor, or a Pipeline or search that ends in one
        A fitted model. Its columns are used, whatever its family.
    X, y : array-like
        The training data.
    strata : str or array-like, optional
        The column of X, or the labels, within which the conditional bootstrap resamples. By default
        the model's own ``strata``; with neither, that column is NaN.
    n_resamples : int, default=500
        Resamples of each bootstrap.
    random_state : int or numpy.random.Generator, optional
        Seed.
    n_jobs : int, optional
        joblib workers.
    sample_weight : array-like, optional
        The weights that the model was fitted with.

    Returns
    -------
    DataFrame
        One row for each term, with the columns ``poisson``, ``quasi_poisson``, ``sandwich``,
        ``bootstrap``, ``conditional_bootstrap`` and ``negative_binomial``. If the model has a
        ``cluster``, the sandwich and the bootstraps respect it.
    """
    unwrapped = Model.of(model)
    family, (matrix, *others) = unwrapped.fit.family, unwrapped.fitted.matrices
    if family.support is not COUNTS or family.least_count or others or unwrapped.fit.random:
        raise ValueError(
            "The six estimators are those of a Poisson regression: pass a CountGLMRegressor without random effects "
            "or truncation, and with a constant dispersion."
        )
    bound = unwrapped.on_training_rows(X, y, sample_weight)
    codes = bound.block.strata
    if strata is not None:
        table = Table(X if np.ndim(strata) == 0 else pd.DataFrame({"strata": np.asarray(as_series(strata))}))
        codes = table.labels(table.resolve(strata if np.ndim(strata) == 0 else 0, "strata column")).codes
        if len(codes) != len(bound.spread_out(bound.seen.y)):
            raise ValueError("strata must name a column of X, or have one label for each of its rows.")
        codes = codes if bound.seen.keep is None else codes[bound.seen.keep]

    rows = LocalRows(replace(bound.block, strata=None))
    problem = Problem.of(Poisson(), rows, [matrix.penalties], Settings(unwrapped.fit.settings.prior))
    poisson, negbin = fitting.fit(problem), fitting.fit(replace(problem, family=NegativeBinomial()))
    seeds = np.random.default_rng(random_state).spawn(2)
    within = None if codes is None else problem.on_block(replace(bound.block, strata=codes))
    covariances = {
        "poisson": model_covariance(poisson),
        "quasi_poisson": model_covariance(poisson, "quasi"),
        "sandwich": sandwich_covariance(problem, poisson, "HC0" if bound.block.clusters is None else "cluster"),
        "bootstrap": bootstrap_covariance(problem, poisson, n_resamples, seeds[0], n_jobs),
        "conditional_bootstrap": None
        if within is None
        else bootstrap_covariance(within, poisson, n_resamples, seeds[1], n_jobs),
        "negative_binomial": model_covariance(negbin),
    }
    errors = {name: found.std_errors()[: matrix.width] if found else np.nan for name, found in covariances.items()}
    columns = {name: np.where(poisson.estimable, values, np.nan) for name, values in errors.items()}
    return pd.DataFrame(columns, pd.Index(unwrapped.formula_matrix(0).names, name="term"))
