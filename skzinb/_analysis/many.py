"""One design, many responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from skzinb._analysis.borrowing import borrowed_dispersions, can_borrow
from skzinb._analysis.multiplicity import ADJUSTMENTS, adjusted
from skzinb._core import Array, thresholds
from skzinb._core.options import check_choice, check_level
from skzinb._core.threads import numerics, row_slices, thread_map
from skzinb._estimators.base import LikelihoodRegressor, family_of
from skzinb._estimators.sources import InMemory
from skzinb._estimators.training import Training
from skzinb._features.containers import as_series
from skzinb._features.table import Table
from skzinb._features.values import numbers_of
from skzinb._features.vectors import check_index, read_frequency
from skzinb._model.fitted import FittedModel, parameter_labels
from skzinb._model.reading import STAND_IN, Roles, group_order, weighted_rows
from skzinb._report.findings import NOT_CONVERGED, boundary_findings
from skzinb._report.summary import coefficient_table
from skzinb._solver import Problem, fitting, layout_of, needs_no_examination, record_stack, restack, satterthwaite_df


def _responses(Y: Any, table: Table) -> tuple[list[Any], Array]:
    """Return the names and the values, one row for each response."""
    columns = Table(Y)
    if columns.n_rows != table.n_rows:
        raise ValueError(
            f"X has {table.n_rows} rows, but Y has {columns.n_rows}. Y needs one column for each response."
        )
    if isinstance(Y, pd.DataFrame):
        check_index(Y.index, "Y", table)
        if all(dtype.kind in "biuf" for dtype in set(Y.dtypes)):
            return Y.columns.tolist(), Y.to_numpy(float, na_value=np.nan).T
    if isinstance(Y, np.ndarray):
        return list(range(Y.shape[1])), as_series(Y).T.astype(float)
    values = np.array([numbers_of(columns.series(name), f"Response {name!r}") for name in columns.names])
    return list(columns.names) if columns.named else list(range(len(values))), values


@dataclass(frozen=True)
class _Outcome:
    """What the table says of one response. ``df`` are those of its t distributions."""

    status: str
    message: str
    estimates: Any = np.nan
    errors: Any = np.nan
    df: Any = np.inf
    loglik: float = np.nan
    stabilized: bool = False


def _outcome(model: FittedModel) -> _Outcome:
    fit = model.fit
    findings = [NOT_CONVERGED] * (not fit.converged) + boundary_findings(model)
    status = "not converged" if not fit.converged else "boundary" if findings else "ok"
    figures = model.estimates, model.std_errors, model.covariance.reference_df(), model.loglik, fit.is_stabilised
    return _Outcome(status, " ".join(findings + model.covariance.gaps), *figures)


def _penalised(training: Training, y: Array) -> _Outcome:
    problem = restack(training.problem, y=y[None]).in_own_units()
    try:
        return _outcome(training.model(problem, training.fit(problem)))
    except ValueError as error:
        return _Outcome("failed", str(error))


def _fit_batch(training: Training, y: Array, borrowed: Array | None) -> list[_Outcome]:
    """Fit some responses. ``borrowed`` are their log dispersions, between the values one standard deviation off."""
    if training.request is not None:
        return [_penalised(training, response) for response in y]
    held = None if borrowed is None else borrowed[1]
    stack = replace(restack(training.problem, y=y).in_own_units(), held_dispersion=held)
    maxima, out = fitting.solve(stack), {}
    # Most responses are an interior maximum with the plain covariance, and stay in the stack.
    ordinary = needs_no_examination(stack, maxima) & (training.estimator.cov_type == "model")
    if ordinary.any():
        model = training.model(stack, record_stack(stack, maxima))
        figures = model.estimates, model.std_errors, np.broadcast_to(model.covariance.df, len(y)), model.fit.loglik
        out = dict(enumerate(_Outcome("ok", "", *row) for row in zip(*figures, strict=True)))
    for i in np.flatnonzero(~ordinary).tolist():
        try:
            problem = stack if len(y) == 1 else restack(stack, y=y[i : i + 1])
            problem = problem if held is None else replace(problem, held_dispersion=held[i : i + 1])
            fit = fitting.examined(problem, maxima.single(i), intercept=True)
            out[i] = _outcome(training.model(replace(problem, n_nodes=fit.n_nodes), fit))
        except ValueError as error:
            out[i] = _Outcome("failed", str(error))
    outcomes = [out[i] for i in range(len(y))]
    if borrowed is None:
        return outcomes
    return list(map(_with_loan, outcomes, satterthwaite_df(stack, maxima, borrowed[::2]), np.ptp(borrowed, axis=0) / 2))


def _with_loan(outcome: _Outcome, df: Array, relative_error: float) -> _Outcome:
    """Allow for the uncertainty of a dispersion that was held at a borrowed value."""
    if outcome.status == "failed":
        return outcome
    errors = outcome.errors.copy()
    errors[-1], df[-1] = outcome.estimates[-1] * relative_error, np.inf
    return replace(outcome, errors=errors, df=df, stabilized=True)


def _fit_all(training: Training, y: Array) -> list[_Outcome]:
    """Fit valid responses, one in each row, in batches that suit the cache."""
    problem = training.problem
    cells = y.shape[1] + (problem.width**2 if problem.is_smoothed or problem.random else problem.metric.size)
    # A predictor in the units of y gives each response coordinates of its own.
    has_units = problem.family.is_scaled and not problem.family.link.unit_free
    size = 1 if has_units or training.request is not None else max(1, thresholds.MANY_RESPONSES_CELLS // cells)

    def batches(responses: Array) -> list[Array]:
        return [responses[batch] for batch in row_slices(len(responses), size) if batch.stop]

    def in_stacks(function: Callable[[Problem], Array], responses: Array) -> Array:
        return np.concatenate(list(thread_map(lambda at: function(restack(problem, y=y[at])), batches(responses))))

    def fit(at: Array) -> list[_Outcome]:
        return _fit_batch(training, y[at], borrowed[:, at] if borrows[at[0]] else None)

    borrowed = np.full((3, len(y)), np.nan)
    if training.request is None and can_borrow(problem, training.estimator.cov_type):
        borrowed = borrowed_dispersions(problem, y, in_stacks)
    borrows = np.isfinite(borrowed[1])
    groups = [*batches(np.flatnonzero(borrows)), *batches(np.flatnonzero(~borrows))]
    found = dict(zip(chain.from_iterable(groups), chain.from_iterable(thread_map(fit, groups)), strict=True))
    return [found[i] for i in range(len(y))]


@numerics()
def fit_many(
    estimator: Any, X: Any, Y: Any, *, level: float = 0.95, adjust: str = "fdr", sample_weight: Any = None
) -> pd.DataFrame:
    """Fit one model to many responses, such as species or genes, as one stack.

    Each response gets the fit that ``estimator.fit(X, y)`` would give it, and a degenerate one does
    not disturb the others. But under ``prior="auto"``, a count with too few positive values to
    determine its dispersion borrows that from the others, if there are ten or more, and its tests
    allow for what stays unknown. That takes ``cov_type="model"``, a constant dispersion and no
    random effects.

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
    adjust : {"fdr", "holm"}, default="fdr"
        How each term's p-values are adjusted for the number of responses: for Benjamini and
        Hochberg's false discovery rate, or for the chance of any false one.
    sample_weight : array-like of shape (n_samples,), optional
        How many times each row was observed.

    Returns
    -------
    DataFrame
        One row for each response and parameter: ``response``, the columns of ``summary().table``,
        ``loglik``, ``stabilized`` (by a prior or by borrowing), ``status``, ``message`` and ``p_adjusted``.
        The status is ``"ok"``, ``"boundary"``, ``"not converged"``, ``"failed"`` or ``"invalid"``, and
        the message takes the place of a warning.
    """
    if not isinstance(estimator, LikelihoodRegressor):
        raise ValueError("fit_many takes a bare count model or GLM. Apply any Pipeline steps to X first.")
    check_level(level)
    check_choice("adjust", adjust, ADJUSTMENTS)
    family, table = family_of(estimator), Table(X)
    names, values = _responses(Y, table)
    roles = Roles.of(estimator, table)
    source = InMemory(family, roles, table, STAND_IN, sample_weight)
    training = Training.of(estimator, source)
    reader, problem = training.reader, training.problem

    if (weighted := weighted_rows(roles, table, read_frequency(sample_weight, table))) is not None:
        table, values = table.take(weighted), values[:, weighted]
    trials, exposure = roles.amounts("trials", table), roles.amounts("exposure", table)
    out_of_range, rule = family.invalid(values, trials)
    faults = {
        "The response has missing or infinite values.": ~np.isfinite(values),
        f"The response is out of range: {rule}.": out_of_range,
        "The response is not 0 where the exposure is.": (values != 0) & (False if exposure is None else exposure == 0),
        "The response is not an integer.": (values != values.round()) & family.needs_whole_numbers,
    }
    outcomes: dict[int, _Outcome] = {}
    for message, bad in reversed(faults.items()):
        outcomes |= dict.fromkeys(np.flatnonzero(bad.any(axis=1)).tolist(), _Outcome("invalid", message))
    valid = np.setdiff1d(np.arange(len(names)), list(outcomes))
    keep = source.seen.keep
    rows = np.arange(table.n_rows) if keep is None else np.flatnonzero(keep if weighted is None else keep[weighted])
    rows = rows[group_order(reader.new_rows(source.seen.table))] if problem.random else rows
    outcomes |= dict(zip(valid.tolist(), _fit_all(training, values[np.ix_(valid, rows)]), strict=True))

    widths = tuple(matrix.width for matrix in reader.matrices)
    parts, terms = parameter_labels(layout := layout_of(problem.family, widths, problem.random), reader)
    status, messages, *numbers, loglik, stabilized = zip(
        *(vars(outcomes[i]).values() for i in range(len(names))), strict=True
    )
    estimates, errors, df = (np.concatenate([row + np.zeros(len(terms)) for row in rows]) for rows in numbers)
    labels = parts * len(names), terms * len(names)
    out = coefficient_table(*labels, estimates, errors, df, level, False, np.tile(layout.is_constant, len(names)))
    out.insert(0, "response", pd.Index(names).repeat(len(terms)))
    columns = {"loglik": loglik, "stabilized": stabilized, "status": status, "message": messages}
    by_term = out["p_value"].to_numpy().reshape(len(names), len(terms)).T
    out = out.assign(**{name: np.repeat(column, len(terms)) for name, column in columns.items()})
    return out.assign(p_adjusted=np.transpose([adjusted(p_values, adjust) for p_values in by_term]).ravel())
