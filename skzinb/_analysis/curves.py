"""Fitted curves, with pointwise intervals and simultaneous bands."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Model
from skzinb._analysis.scenarios import Scenarios
from skzinb._core import Array, thresholds
from skzinb._core.options import check_choice, check_level, check_whole
from skzinb._core.threads import numerics
from skzinb._features.expressions import column_name, columns_in
from skzinb._features.factors import Category, Spline
from skzinb._features.table import Table
from skzinb._model.covariance import Covariance, critical_value
from skzinb._model.holding import mean_limits, valid_predictors
from skzinb._model.varying import VaryingModel

_BAND_DRAWS = 20_000


class CurveRows:
    """Writes a curve as rows that multiply the parameters, which works through any Pipeline."""

    def __init__(
        self, model: Model, scenarios: Scenarios, variable: Any, by: Any, at: Mapping[Any, Any] | None, part: int
    ) -> None:
        self.scenarios, table = scenarios, scenarios.table
        self.variable, self.at = table.resolve(variable), self.scenarios.settings(at)
        self.values = table.numbers(self.variable)
        self.by = _grouping(model, self.variable, part) if by is None else table.resolve(by)
        self.by = None if by is None and self.by in self.at else self.by
        if self.variable not in self.scenarios.names:
            raise ValueError(f"The model does not use {self.variable!r}, so it has no curve in it.")
        for name in {self.by, *self.at} & model.fitted.reader.only_grouping:
            raise ValueError(
                f"A curve is that of a group whose random effects are 0, so it is the same for every {name!r}. For one "
                "group's own, use predict_interval, or marginal_effects with at=."
            )
        self._observed: dict[Any, Array] = {}

    @property
    def levels(self) -> list[Any]:
        return [None] if self.by is None else self.scenarios.levels(self.by)

    def observed(self, level: Any) -> Array:
        """Return the variable's values in a group."""
        if level not in self._observed:
            self._observed[level] = (
                self.values if self.by is None else self.values[self.scenarios.member(self.by, level)]
            )
        return self._observed[level]

    def common_range(self, levels: Sequence[Any]) -> tuple[float, float]:
        observed = list(map(self.observed, levels))
        low, high = max(values.min() for values in observed), min(values.max() for values in observed)
        if not low < high:
            raise ValueError(f"The groups {list(levels)} share no range of {self.variable!r} to compare them on.")
        return low, high

    def rows(self, model: Model, part: int, level: Any, grids: Sequence[Array]) -> Iterator[Array]:
        """Yield the rows of one group's curve in one part, on each of some equally long grids."""
        points, size = np.concatenate(grids), len(grids[0])
        changes = self.at | {self.variable: points} | ({} if self.by is None else {self.by: level})
        design = model.fitted.matrices[part].build(model.table(self.scenarios.typical(len(points), changes)))
        for start in range(0, len(points), size):
            out = np.zeros((size, len(model.fit.params)))
            out[:, model.fit.layout.spans[part]] = design.take(slice(start, start + size)).toarray()
            yield out


def _grouping(model: Model, variable: str, part: int) -> str | None:
    """Return the column that gives the variable's spline one curve for each group, if there is just one."""
    found = {
        column_name(factor.node)
        for term in model.formula_matrix(part).terms
        if any(isinstance(f, Spline) and variable in columns_in(f.node) for f in term.factors)
        for factor in term.factors
        if isinstance(factor, Category)
    }
    return found.pop() if len(found) == 1 else None


def _grid(grid: Any, low: float, high: float) -> Array:
    if np.ndim(grid) == 0:
        return np.linspace(low, high, check_whole("grid (a number of points, or the points)", grid, 2, 100_000))
    if not (points := np.asarray(grid, float).ravel()).size:
        raise ValueError("grid is empty. Give the points, or how many there should be.")
    return points


def _band_multiplier(covariance: Covariance, rows: Array, errors: Array, level: float) -> float:
    """Return the quantile of the largest standardised error along the curve, by a seeded simulation."""
    varying = errors > 1e-12 * np.nanmax(errors, initial=0)
    standard = (rows[varying] / errors[varying, None])[:: max(1, len(rows) // thresholds.BAND_POINTS)]
    if not len(standard):
        return 0.0
    values, vectors = np.linalg.eigh(covariance.of(standard))
    root = (vectors * np.sqrt(values.clip(min=0)))[:, values > 1e-6 * values[-1]].astype(np.float32)
    rng = np.random.default_rng(0)
    largest = np.abs(root @ rng.standard_normal((root.shape[1], _BAND_DRAWS), np.float32)).max(axis=0).astype(float)
    if covariance.uses_t:
        df = np.median(covariance.reference_df(standard))
        largest /= np.sqrt(special.chdtri(df, (np.arange(_BAND_DRAWS) + 0.5) / _BAND_DRAWS) / df)
    return float(np.quantile(largest, level))


def _columns(rows: Array, params: Array, covariance: Covariance, known: Array, level: float) -> dict[str, Array]:
    estimate, errors = (np.where(known, values, np.nan) for values in (rows @ params, covariance.std_errors(rows)))
    out = {"estimate": estimate, "std_error": errors}
    critical = critical_value(covariance.reference_df(rows), level)
    for name, reach in (
        ("ci", critical),
        ("band", np.maximum(_band_multiplier(covariance, rows, errors, level), critical)),
    ):
        out[f"{name}_low"], out[f"{name}_high"] = estimate - reach * errors, estimate + reach * errors
    return out


def _transformed(columns: dict[str, Array], inverse: Any, limits: Any) -> dict[str, Array]:
    estimate, slope = inverse(columns["estimate"])
    out = {"estimate": estimate, "std_error": np.abs(slope) * columns["std_error"]}
    for name in ("ci", "band"):
        out[f"{name}_low"], out[f"{name}_high"] = limits(np.array([columns[f"{name}_low"], columns[f"{name}_high"]]))
    return out


@numerics()
def curve(
    model: Any,
    X: Any,
    variable: Any,
    *,
    by: Any = None,
    part: str = "mean",
    scale: str = "link",
    grid: Any = 100,
    difference: Any = False,
    at: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Evaluate a fitted curve, with pointwise intervals and a simultaneous band.

    The curve is one part's linear predictor along ``variable``, with every other column at its
    median or commonest level, and at an exposure of 1.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X : DataFrame or array-like
        Rows that give the ranges and the typical values, usually the training rows. Those of no weight
        are left out.
    variable : str
        The column along which the curve runs.
    by : str, optional
        The column whose groups each get a curve. By default the ``by`` of the variable's spline.
    part : {"mean", "zero", "dispersion"}, default="mean"
        The part of the model.
    scale : {"link", "response"}, default="link"
        ``"response"`` undoes the link: E[Y] (μ in a latent or hurdle model), π, the dispersion, or for a
        difference the ratio of those or of odds.
    grid : int or array-like, default=100
        The points, or how many to spread over each group's range.
    difference : bool or pair of levels, default=False
        ``(u, v)`` gives u's curve less v's on their common range; ``True`` gives each group's less
        the first group's.
    at : dict, optional
        Values for other columns.
    level : float, default=0.95
        The coverage of an interval at one point, and of a band along the whole of one curve.
    sample_weight : array-like, optional
        How many times each row was observed.

    Returns
    -------
    DataFrame
        The variable, the group, ``estimate``, ``std_error``, ``ci_low``, ``ci_high``, ``band_low``
        and ``band_high``; NaN where the data do not determine the curve, or it is no valid mean. For a
        ``VaryingCoefficientRegressor`` the curves are its coefficient functions, named in ``term``.
    """
    check_choice("scale", scale, ("link", "response"))
    check_level(level)
    unwrapped = Model.of(model, varying=True)
    if isinstance(unwrapped.fitted, VaryingModel):
        if by is not None or difference or at or part != "mean":
            raise ValueError("Coefficient functions take no by, difference, at or part.")
        return _coefficient_functions(unwrapped.fitted, unwrapped.table(X), variable, grid, level)
    index, fit = unwrapped.part_index(part), unwrapped.fit
    scenarios = Scenarios(unwrapped, X, unwrapped.weighted_rows(X, sample_weight), sample_weight)
    maker = CurveRows(unwrapped, scenarios, variable, by, at, index)
    levels = maker.levels
    if difference is False:
        groups = [[group] for group in levels]
    elif len(levels) < 2 or not (difference is True or len(difference) == 2):
        raise ValueError("difference needs by=, a column with at least two groups, and is True or a pair of them.")
    else:
        groups = [[group, levels[0]] for group in levels[1:]] if difference is True else [list(difference)]

    def inverse(eta: Array) -> tuple[Array, Array]:
        return fit.layout.parts[index].link.jet(eta)[:2] if difference is False else (np.exp(eta), np.exp(eta))

    is_mean = (part, scale, difference) == ("mean", "response", False)

    def limits(ends: Array) -> Array:
        return mean_limits(fit, ends) if is_mean else np.sort(inverse(ends)[0], axis=0)

    if difference is not False and scale == "response" and fit.layout.parts[index].ratio is None:
        raise ValueError(f"A difference is no log ratio in this model ({fit.family.title}). Use scale='link'.")
    frames = []
    for group in groups:
        values = maker.observed(group[0])
        points = _grid(grid, *(maker.common_range(group) if len(group) > 1 else (values.min(), values.max())))
        rows = reduce(np.subtract, (next(maker.rows(unwrapped, index, one, [points])) for one in group))
        known = fit.determines(rows)
        if is_mean:
            low, high = valid_predictors(fit)
            known &= (rows @ fit.params > low) & (rows @ fit.params < high)
        columns = _columns(rows, fit.params, unwrapped.fitted.covariance, known, level)
        label = group[0] if len(group) == 1 else (" minus " if scale == "link" else " / ").join(map(str, group))
        keys = {maker.variable: points} | ({} if maker.by is None else {maker.by: label})
        if clash := keys.keys() & columns.keys():
            raise ValueError(f"The result has a column {clash.pop()!r} of its own. Rename that column of X.")
        frames.append(pd.DataFrame(keys | (columns if scale == "link" else _transformed(columns, inverse, limits))))
    out = pd.concat(frames, ignore_index=True)
    unwrapped.fitted.covariance.explain(out["ci_low"].isna())
    return out


def _coefficient_functions(model: VaryingModel, table: Table, variable: Any, grid: Any, level: float) -> pd.DataFrame:
    name = table.resolve(variable)
    if name != model.reader.time:
        raise ValueError(f"The coefficient functions vary with {model.reader.time!r}, not with {name!r}.")
    points = _grid(grid, table.numbers(name).min(), table.numbers(name).max())
    params, covariance, known = model.fit.params, model.covariance, np.ones(len(points), bool)
    frames = [
        pd.DataFrame({name: points, "term": term} | _columns(rows, params, covariance, known, level))
        for term, rows in model.reader.function_rows(points).items()
    ]
    return pd.concat(frames, ignore_index=True)
