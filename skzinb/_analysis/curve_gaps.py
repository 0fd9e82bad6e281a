"""The gaps between pairs of curves, and the statistic that sums them up."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from skzinb._analysis.binding import Model
from skzinb._analysis.curves import CurveRows
from skzinb._core import Array
from skzinb._core.information import Information
from skzinb._model.covariance import model_covariance
from skzinb._report.sandwich import sandwich
from skzinb._solver import Fit, Problem, refit, with_statistics

_GRID_POINTS = 101
# Every pair of curves is compared, so the work grows with the square of this.
MAX_CURVES = 100


class Gap(NamedTuple):
    """One curve less another at the points of a grid, as rows that multiply only some of the parameters."""

    columns: Array
    rows: Array

    @classmethod
    def of(cls, rows: Array, columns: Array | None = None) -> Gap:
        used = np.flatnonzero(rows.any(axis=0))
        return cls(used if columns is None else columns[used], rows[:, used])

    def whole(self, width: int) -> Array:
        out = np.zeros((len(self.rows), width))
        out[:, self.columns] = self.rows
        return out

    def variances(self, covariance: Information) -> Array:
        return np.vecdot(self.rows @ covariance.block(self.columns), self.rows)


class Hypothesis:
    """Pairs of curves that are equal on their common range."""

    def __init__(self, maker: CurveRows, curves: list[tuple[int, Any]], up_to_constant: bool) -> None:
        if len(curves) > MAX_CURVES:
            raise ValueError(
                f"There are {len(curves)} curves, and the limit is {MAX_CURVES}. Choose some with between=."
            )
        self.maker, self.curves, self.up_to_constant = maker, curves, up_to_constant
        self.pairs = list(combinations(curves, 2))
        self.grids = [np.linspace(*maker.common_range([u[1], v[1]]), _GRID_POINTS) for u, v in self.pairs]
        self._gaps: dict[int, list[Gap]] = {}

    @property
    def weights(self) -> list[Array]:
        """Those of the trapezoid rule on each grid."""
        return [np.r_[0.5, np.ones(_GRID_POINTS - 2), 0.5] * (grid[1] - grid[0]) for grid in self.grids]

    def gaps(self, model: Model) -> list[Gap]:
        """Return each pair's gap under a candidate model."""
        if id(model) not in self._gaps:
            self._gaps[id(model)] = self._find_gaps(model)
        return self._gaps[id(model)]

    def _find_gaps(self, model: Model) -> list[Gap]:
        out: dict[int, Gap] = {}
        for curve in self.curves:
            own = [k for k, pair in enumerate(self.pairs) if curve in pair]
            for k, rows in zip(own, self.maker.rows(model, *curve, [self.grids[k] for k in own]), strict=True):
                out[k] = self._between(k, out[k], Gap.of(rows)) if k in out else Gap.of(rows)
        return [out[k] for k in range(len(self.pairs))]

    def _between(self, k: int, *curves: Gap) -> Gap:
        columns, grid = np.union1d(curves[0].columns, curves[1].columns), self.grids[k]
        first, second = (Gap(columns.searchsorted(at), rows).whole(len(columns)) for at, rows in curves)
        rows = first - second
        if self.up_to_constant:
            # The gap is measured from its average where the data are, not in a noisy tail.
            values = np.concatenate([self.maker.observed(level) for _, level in self.pairs[k]])
            half = (grid[1] - grid[0]) / 2
            counts = np.histogram(values, len(grid), (grid[0] - half, grid[-1] + half))[0] + 1e-3
            rows = rows - counts @ rows / counts.sum()
        return Gap.of(rows * (np.abs(rows) > 1e-11 * np.abs(first).max(axis=0)), columns)

    def contrasts(self, model: Model) -> Array:
        """Return few rows on all the parameters that are 0 just where every gap is."""
        out = np.zeros((0, width := len(model.fit.params)))
        for columns, rows in self.gaps(model):
            out = np.vstack([out, Gap(columns, _triangle(rows)).whole(width)])
            out = _triangle(out) if len(out) > 3 * width else out
        return out


@dataclass
class Measure:
    """The test statistic of one candidate model, for a stack of its refits."""

    # They are on the working parameters.
    gaps: list[Gap]
    # Those of the integral, or None for the largest gap.
    weights: list[Array] | None
    studentize: bool
    kind: str
    # Take the standard errors that are cheap to repeat to those of the model's ``cov_type``.
    corrections: Any = None
    centre: Any = 0.0

    @classmethod
    def of(
        cls, model: Model, problem: Problem, hypothesis: Hypothesis, statistic: str, studentize: bool
    ) -> tuple[Measure, Fit]:
        """Return a candidate's measure, and its fit to the data in the form of a refit."""
        fit, covariance, gaps = model.fit, model.fitted.covariance, hypothesis.gaps(model)
        width, refitted = len(fit.params), refit(problem, fit, tolerance=1e-7)
        working = [Gap.of(fit.coordinates.to_working(gap.whole(width))) for gap in gaps]
        out = cls(working, hypothesis.weights if statistic == "l2" else None, studentize, covariance.kind)
        out.corrections = np.ones((len(gaps), _GRID_POINTS))
        if covariance.kind != "model" and studentize:
            cheap = out.covariances(problem, refitted)
            for gap, own, correction in zip(gaps, working, out.corrections, strict=True):
                ratio = covariance.std_errors(rows := gap.whole(width)) / _errors(own, *cheap)[0]
                np.copyto(correction, ratio, where=fit.determines(rows) & (ratio > 0))
        return out, refitted

    def covariances(self, stack: Problem, refits: Fit) -> tuple[Information, Information | None]:
        """Return the refits' model-based covariances, and their sandwiches if the model has one."""
        if self.kind == "quasi":
            return model_covariance(with_statistics(stack, refits), "quasi").inner, None
        if self.kind != "cluster" and not self.kind.startswith("HC"):
            return model_covariance(refits).inner, None
        robust, kind = refits.bread.as_dense().scaled(1.0), "cluster" if self.kind == "cluster" else "HC0"
        for i in np.flatnonzero(refits.converged).tolist():
            robust.put(i, sandwich(stack, refits.reference[i], refits.bread.take(i), kind, 0, member=i)[0].as_dense())
        return model_covariance(refits).inner, refits.widened(robust)

    def __call__(self, stack: Problem, refits: Fit) -> Array:
        params, out = refits.working - self.centre, np.zeros(len(refits.working))
        covariances = self.covariances(stack, refits) if self.studentize else None
        for k, gap in enumerate(self.gaps):
            values = params[:, gap.columns] @ gap.rows.T
            if covariances is not None:
                errors = _errors(gap, *covariances) * self.corrections[k]
                values = np.where(errors > 0, values / errors, 0)
            if self.weights is None:
                out = np.maximum(out, np.abs(values).max(axis=1))
            else:
                out = np.hypot(out, np.sqrt(values**2 @ self.weights[k]))
        return out


def _triangle(rows: Array) -> Array:
    """Return no more rows than columns, with the same sums of squares."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _errors(gap: Gap, plain: Information, robust: Information | None) -> Array:
    variances = gap.variances(plain)
    # Where a curve diverges the scores vanish too, and the sandwich would look precise.
    return np.sqrt(variances if robust is None else np.maximum(gap.variances(robust), 1e-2 * variances))
