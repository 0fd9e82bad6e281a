"""One design, many responses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skzinb._analysis.binding import numerical
from skzinb._core import Array
from skzinb._core.options import check_level
from skzinb._core.structured import Bordered
from skzinb._core.threads import row_slices, thread_map
from skzinb._estimators.base import LikelihoodRegressor
from skzinb._estimators.reading import Roles
from skzinb._estimators.sources import InMemory
from skzinb._features.table import Table
from skzinb._features.values import numbers_of
from skzinb._features.vectors import check_index
from skzinb._report.covariance import Covariance
from skzinb._report.findings import boundary_findings
from skzinb._report.result import NOT_CONVERGED, parameter_labels
from skzinb._report.summary import coefficient_table
from skzinb._solver import fitting
from skzinb._solver.boundary import well_determined
from skzinb._solver.problem import Problem
from skzinb._solver.refit import Refits, restack

_CELLS_AT_ONCE = 2**19


def _responses(Y: Any, table: Table) -> tuple[list[Any], Array]:
    """Return the names and the values, one row for each response."""
    own = Table(Y)
    if own.n_rows != table.n_rows:
        raise ValueError(f"X has {table.n_rows} rows, but Y has {own.n_rows}. Y needs one column for each response.")
    if isinstance(Y, pd.DataFrame):
        check_index(Y.index, "Y", table)
        if all(dtype.kind in "biuf" for dtype in set(Y.dtypes)):
            return Y.columns.tolist(), Y.to_numpy(float, na_value=np.nan).T
    if isinstance(Y, np.ndarray):
        return list(range(Y.shape[1])), Y.T.astype(float)
    values = np.array([numbers_of(own.series(name), f"Response {name!r}") for name in own.names])
    return list(own.names) if own.named else list(range(len(values))), values


class _Outcome(NamedTuple):
    """What the table says of one response. ``df`` is that of its t distribution."""

    status: str
    message: str
    estimates: Any = np.nan
    errors: Any = np.nan
    df: float = np.inf
    loglik: float = np.nan
    stabilized: bool = False


def _fit_batch(estimator: Any, source: InMemory, reader: Any, problem: Problem, y: Array) -> list[_Outcome]:
    stack = restack(problem, y=y)
    solved = fitting.solve(stack, estimator.max_iter, estimator._n_starts())
    solution, refits = solved.maxima.solution, Refits.of(stack, solved)
    # Most responses are an interior maximum with the plain covariance, and need no examining.
    ordinary = solution.converged & well_determined(stack, solution.information, solution.value)
    ordinary &= (np.abs(solution.params[:, stack.n_coefficients :]) > 1e-2).all(axis=1) & (stack.combinations is None)
    ordinary &= estimator.cov_type == "model" and not (stack.ranks or stack.n_nodes or stack.family.has_scale)
    # Beside a large category, a stack's inverses would cost more than each fit's own record.
    ordinary &= not stack.family.reports_expected_information and isinstance(solution.information, np.ndarray)
    ordinary &= ~solved.maxima.stabilised
    out = [_Outcome("", "")] * len(y)
    if ordinary.any():
        errors = np.sqrt(refits.bread.diagonal(axis1=1, axis2=2)) * np.abs(refits.slopes)
        out = [
            _Outcome("ok", "", params, own, np.inf, loglik)
            for params, own, loglik in zip(refits.params, errors, refits.loglik, strict=True)
        ]
    for i in np.flatnonzero(~ordinary).tolist():
        single = restack(problem, y=y[i : i + 1])
        try:
            fit = fitting.finish(single, solved.single(i), estimator.max_iter, intercept=True)
            result = estimator._result_of(replace(single, n_nodes=fit.n_nodes), fit, source, reader)
        except ValueError as error:
            out[i] = _Outcome("failed", str(error))
            continue
        findings = [NOT_CONVERGED] * (not fit.converged) + boundary_findings(fit, reader.matrices)
        status = "not converged" if not fit.converged else "boundary" if findings else "ok"
        figures = result.estimates, result.std_errors, result.covariance.df, fit.loglik, bool(fit.priors)
        out[i] = _Outcome(status, " ".join(findings), *figures)
    return out


@numerical
def fit_many(estimator: Any, X: Any, Y: Any, *, level: float = 0.95, sample_weight: Any = None) -> pd.DataFrame:
    """Fit one model to many responses, such as species or genes, as one stack.

    Each response gets the fit that ``estimator.fit(X, y)`` would give it, and a degenerate one does
    not disturb the others.

    Parameters
    ----------
    estimator : count model or GLM
        It is not changed, and need not be fitted.
    X : DataFrame or array-like of shape (n_samples, n_features)
        The predictors and row data that all the responses share.
    Y : DataFrame or array-like of shape (n_samples, n_responses)
        One column for each response.
    level : float, default=0.95
        The coverage of the intervals.
    sample_weight : array-like of shape (n_samples,), optional
        How many times each row was observed.

    Returns
    -------
    DataFrame
        One row for each response and parameter: ``response``, the columns of ``summary().table``,
        ``loglik``, ``stabilized``, ``status`` and ``message``. The status is ``"ok"``, ``"boundary"``,
        ``"not converged"``, ``"failed"`` or ``"invalid"``, and the message takes the place of a warning.
    """
    if not isinstance(estimator, LikelihoodRegressor):
        raise ValueError("fit_many takes a bare count model or GLM. Apply any Pipeline steps to X first.")
    check_level(level)
    family, table = estimator._family(), Table(X)
    names, values = _responses(Y, table)
    roles = Roles.of(estimator, table)
    trials, exposure = roles.amounts("trials", table), roles.amounts("exposure", table)
    # A stand-in response that every family accepts gives the design.
    stand_in = np.full(table.n_rows, float(family.has_scale)) * (1 if exposure is None else exposure > 0)
    source = InMemory(family, roles, table, stand_in, sample_weight)
    reader, problem, _ = estimator._problem(family, source)

    out_of_range, rule = family.invalid(values, trials)
    faults = {
        "The response has missing or infinite values.": ~np.isfinite(values),
        f"The response is out of range: {rule}.": out_of_range,
        "The response is not 0 where the exposure is.": (values != 0) & (False if exposure is None else exposure == 0),
        "The response is not an integer.": (values != values.round()) & (not family.has_scale),
    }
    outcomes: dict[int, _Outcome] = {}
    for message, bad in reversed(faults.items()):
        outcomes |= dict.fromkeys(np.flatnonzero(bad.any(axis=1)).tolist(), _Outcome("invalid", message))
    valid = np.setdiff1d(np.arange(len(names)), list(outcomes))
    rows = np.arange(table.n_rows) if source.seen.keep is None else np.flatnonzero(source.seen.keep)
    if (groups := reader.codes("random_intercept", source.seen.table)) is not None:
        rows = rows[np.argsort(groups, kind="stable")]
    metric: Any = problem.metric_of_coefficients
    compact = isinstance(metric, Bordered) and not (problem.ranks or problem.n_nodes)
    size = max(1, _CELLS_AT_ONCE // (len(rows) + (metric.border.size if compact else problem.width**2)))
    batches = [valid[own] for own in row_slices(len(valid), size) if own.stop]
    fit_batch = partial(_fit_batch, estimator, source, reader, problem)
    for results, batch in zip(
        thread_map(lambda own: fit_batch(values[np.ix_(own, rows)]), batches), batches, strict=True
    ):
        outcomes |= dict(zip(batch.tolist(), results, strict=True))

    parts, terms = parameter_labels(family, reader.matrices, roles.random_intercept)
    status, messages, *numbers, df, loglik, stabilized = zip(*(outcomes[i] for i in range(len(names))), strict=True)
    estimates, errors = (np.concatenate([row + np.zeros(len(terms)) for row in own]) for own in numbers)
    reference = Covariance(np.zeros((0, 0)), None, df=np.repeat(df, len(terms)))
    out = coefficient_table(parts * len(names), terms * len(names), estimates, errors, reference, level, False)
    out.insert(0, "response", pd.Index(names).repeat(len(terms)))
    return out.assign(
        **{
            key: np.repeat(own, len(terms))
            for key, own in (("loglik", loglik), ("stabilized", stabilized), ("status", status), ("message", messages))
        }
    )
