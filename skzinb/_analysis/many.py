"""One design, many responses."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skzinb._core import Array, thresholds
from skzinb._core.options import check_level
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
from skzinb._solver import fitting, layout_of, needs_no_examination, record_stack, restack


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


class _Outcome(NamedTuple):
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
    figures = model.estimates, model.std_errors, model.covariance.reference_df(), model.loglik, bool(fit.priors)
    return _Outcome(status, " ".join(findings + model.covariance.gaps), *figures)


def _fit_batch(training: Training, y: Array) -> list[_Outcome]:
    stack = restack(training.problem, y=y).in_own_units()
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
            fit = fitting.examined(problem, maxima.single(i), intercept=True)
            out[i] = _outcome(training.model(replace(problem, n_nodes=fit.n_nodes), fit))
        except ValueError as error:
            out[i] = _Outcome("failed", str(error))
    return [out[i] for i in range(len(y))]


@numerics()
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
    cells = len(rows) + (problem.width**2 if problem.is_smoothed or problem.random else problem.metric.size)
    # A scale that is a parameter gives each response coordinates of its own.
    size = 1 if problem.family.is_scaled else max(1, thresholds.MANY_RESPONSES_CELLS // cells)
    batches = [valid[batch] for batch in row_slices(len(valid), size) if batch.stop]
    found = thread_map(lambda batch: _fit_batch(training, values[np.ix_(batch, rows)]), batches)
    for results, batch in zip(found, batches, strict=True):
        outcomes |= dict(zip(batch.tolist(), results, strict=True))

    widths = tuple(matrix.width for matrix in reader.matrices)
    parts, terms = parameter_labels(layout := layout_of(problem.family, widths, problem.random), reader)
    status, messages, *numbers, loglik, stabilized = zip(*(outcomes[i] for i in range(len(names))), strict=True)
    estimates, errors, df = (np.concatenate([row + np.zeros(len(terms)) for row in rows]) for rows in numbers)
    labels = parts * len(names), terms * len(names)
    out = coefficient_table(*labels, estimates, errors, df, level, False, np.tile(layout.is_constant, len(names)))
    out.insert(0, "response", pd.Index(names).repeat(len(terms)))
    columns = {"loglik": loglik, "stabilized": stabilized, "status": status, "message": messages}
    return out.assign(**{name: np.repeat(column, len(terms)) for name, column in columns.items()})
