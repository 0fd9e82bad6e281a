"""Where to evaluate a prediction so that a difference is its slope, or its jump."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._features.expressions import columns_in, comparisons_in, labels
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.table import Table

# The first step, in standard deviations, and its limits relative to a value that is far from 0.
_FIRST_STEP, _LARGEST_STEP, _ROUNDING_STEP = 1e-5, 1e-2, 1e-11
# A row's step is divided by this, at most so many times, until its quotient changes by less than this share.
_SHRINK, _ROUNDS, _AGREEMENT = 30, 12, 1e-5
# A change in the prediction under the first share of it may be rounding, and one over the second may be a jump.
_ROUNDING, _ABRUPT = 1e-11, 1e-6
_MOST_JUMPS, _HALVINGS = 20, 60


def difference_points(
    values: Array, base: Array, predict: Callable[[Array, Array], Array] | None
) -> tuple[Array, Array]:
    """Return a point above and one below each of ``base``, between which the prediction is as good as straight.

    ``values`` are the column's. ``predict`` takes some rows and their points, and is None if the column is only linear.
    """
    step = np.full(len(base), _FIRST_STEP * (spread := values.std() or np.abs(values).max() or 1))
    step = np.maximum(step, np.minimum(_SHRINK**2 * _ROUNDING_STEP * np.abs(base), _LARGEST_STEP * spread))
    # It is one-sided at the ends of the range, beyond which a spline is flat and a logarithm may fail.
    low, high = np.minimum(values.min(), base), np.maximum(values.max(), base)
    low, high = np.where(low < high, low, -np.inf), np.where(low < high, high, np.inf)

    def around(rows: Any, size: Array) -> tuple[Array, Array]:
        return np.minimum(base[rows] + size, high[rows]), np.maximum(base[rows] - size, low[rows])

    if predict is None:
        return around(..., step)

    def quotients(rows: Array, size: Array) -> tuple[Array, Array, Array]:
        up, down = around(rows, size)
        rise = (level := predict(rows, up)) - predict(rows, down)
        return rise / (up - down), rise, np.abs(level)

    rows, best, is_jump = np.arange(len(base)), step.copy(), np.zeros(len(base), bool)
    gaps, (slope, rise, _) = np.full(len(base), np.inf), quotients(rows, step)
    for _ in range(_ROUNDS):
        if not (going := step[rows] > _SHRINK * _ROUNDING_STEP * np.abs(base[rows])).any():
            break
        rows, slope, rise = rows[going], slope[going], rise[going]
        finer, finer_rise, level = quotients(rows, step[rows] / _SHRINK)
        gap = np.abs(finer - slope) / (np.abs(finer) + np.abs(slope) + 1e-300)
        is_lost, is_abrupt = np.abs(finer_rise) <= _ROUNDING * level, np.abs(rise) > _ABRUPT * level
        better = (gap < gaps[rows]) & ~is_lost
        best[rows[better]], gaps[rows[better]] = step[rows[better]], gap[better]
        is_jump[rows] = is_abrupt & (np.abs(finer_rise) > np.abs(rise) / 2)
        step[rows] /= _SHRINK
        # A row beside a threshold is flat once the step no longer reaches that.
        best[rows[is_lost & is_abrupt]] = step[rows[is_lost & is_abrupt]]
        rows, slope, rise = (kept[(gap > _AGREEMENT) & ~is_lost] for kept in (rows, finer, finer_rise))
    up, down = around(..., best)
    if (rows := np.flatnonzero(is_jump)).size:
        # A row on a threshold has the slope of the side that it belongs to, if there is such a side.
        here, size = base[rows], np.minimum(_FIRST_STEP * spread, (high - low)[rows] / 4)
        above, below = (np.abs(predict(rows, point) - predict(rows, here)) for point in around(rows, size))
        upward = np.where(above <= below, here + 2 * size <= high[rows], here - 2 * size < low[rows])
        up[rows], down[rows] = here + size * np.where(upward, 2, -1), here + size * np.where(upward, 1, -2)
    return up, down


def thresholds_of(name: str, values: Array, matrices: tuple[ModelMatrix, ...]) -> list[tuple[float, float]]:
    """Return the points just below and just above each value of a column at which a formula's comparison turns."""
    found = {
        _tidy(pair, np.ptp(values)): pair
        for matrix in matrices
        for node in {factor.node for term in matrix.terms for factor in term.factors}
        for comparison in comparisons_in(node)
        if set(columns_in(comparison)) == {name}
        for pair in _turns(comparison, matrix, name, np.unique(values))
    }
    return sorted(found.values()) if len(found) <= _MOST_JUMPS else []


def _tidy(pair: tuple[float, float], span: float) -> tuple[float, ...]:
    # The two edges of an equality are two jumps, and one threshold in both parts is one.
    return float(f"{pair[0] + span:.12g}"), min(pair, key=lambda point: len(repr(point))) == pair[0]


def threshold_label(pair: tuple[float, float], span: float) -> str:
    """Name a jump by its threshold, without the rounding that found it."""
    return f"jump at {round(pair[0], 12 - int(np.log10(span))) + 0.0:.10g}"


def _turns(comparison: ast.Compare, matrix: ModelMatrix, name: str, distinct: Array) -> Iterator[tuple[float, float]]:
    def holds(points: Array) -> Array:
        codes, levels = labels(comparison, Table(pd.DataFrame({name: points})), matrix.scalings)
        return np.array(levels)[codes]

    turns = np.flatnonzero(np.diff(sides := holds(distinct)))[: _MOST_JUMPS + 1]
    below, above = distinct[turns], distinct[turns + 1]
    for _ in range(_HALVINGS if turns.size else 0):
        is_below = holds(middle := (below + above) / 2) == sides[turns]
        below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
    return zip(below.tolist(), above.tolist(), strict=True)
