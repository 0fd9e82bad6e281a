"""Damped Newton ascent for a stack of problems. Every fit in the package is this loop."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._solver.objective import Objective

TOLERANCE = 1e-10
MAX_ITER = 200
# A climb that rounding stops this near the top has still arrived.
_STALLED_TOLERANCE = 1e-5
# So has one this near, if the objective finds its last step negligible.
_CLOSE = 1e-4


@dataclass(frozen=True)
class Solution:
    """Where each climb ended."""

    params: Array
    value: Array
    information: Array
    converged: Array
    n_iter: Array

    def take(self, index: Array) -> Solution:
        return Solution(*(getattr(self, field.name)[index] for field in fields(self)))

    def put(self, index: Array, other: Solution) -> None:
        for field in fields(self):
            getattr(self, field.name)[index] = getattr(other, field.name)


def maximise(
    objective: Objective,
    starts: Array,
    owners: Array | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    rivals: int = 1,
) -> Solution:
    """Climb from each start until the Newton decrement vanishes and no direction curves upwards.

    Parameters
    ----------
    objective : Objective
    starts : ndarray of shape (stack, p)
    owners : ndarray of int, optional
        The problem that each start belongs to; by default one start for each problem.
    rivals : int
        Each run of this many starts shares a problem, and only the best of them matters. The
        others stop once they have joined it or clearly lost.
    """
    size = len(starts)
    owners = np.arange(size) if owners is None else owners
    params = starts.copy()
    value, gradient, information = objective.evaluate(params, owners)
    running = np.isfinite(value + information.sum(axis=(1, 2)))
    value[~running] = -np.inf
    converged, exact, n_iter = np.zeros(size, bool), np.zeros(size, bool), np.zeros(size, int)
    step, length, decrement = np.zeros(params.shape), np.zeros(size), np.zeros(size)
    unit, radius = length + objective.unit(value), length + objective.radius
    # Which starts have a new point, and by how much their next steps are to be stretched.
    moved, stretch = running.copy(), None

    for iteration in range(1, max_iter + 2):
        if (at := _members(moved)) is not None:
            curvature = information[at]
            found = _steps(objective, gradient[at], curvature, radius[at], unit[at])
            step[at], length[at], decrement[at], exact[at] = found
            arrived = _arrived(objective, params[at], curvature, found, unit[at], tolerance)
            if np.count_nonzero(arrived):
                converged[at], running[at] = arrived, ~arrived
                # The last step is free, and squares the error.
                if (last := _members(moved & converged & exact)) is not None:
                    params[last] += step[last]
                    value[last] += decrement[last] / 2
            if rivals > 1:
                _stop_losers(objective, rivals, params + step, value, decrement, information, exact, running)
        if iteration > max_iter or (at := _members(running)) is None:
            break

        n_iter[at] = iteration
        trial = params[at] + (step[at] if stretch is None else step[at] * stretch[at, None])
        new_value, new_gradient, new_information = objective.evaluate(trial, owners[at])
        rise = new_value - value[at] + 0 * new_information.sum(axis=(1, 2))
        better = rise >= -objective.noise * unit[at] - 1e-13 * np.abs(value[at])
        moved = running.copy()
        if np.count_nonzero(better) < len(better):
            moved[at] = better
            failed = (running & ~moved & (stretch is None or stretch == 1)).nonzero()[0]
            step[failed] *= 0.3
            radius[failed] = length[failed] = length[failed] * 0.3
            exact[failed] = False
            stalled = failed[np.vecdot(step[failed], gradient[failed]) < 1e-3 * TOLERANCE * unit[failed]]
            running[stalled] = False
            converged[stalled] = decrement[stalled] < _STALLED_TOLERANCE * unit[stalled]
            at, trial, rise = moved.nonzero()[0], trial[better], rise[better]
            new_value, new_gradient, new_information = new_value[better], new_gradient[better], new_information[better]

        # On an exponential tail a Newton step gains 1 - 1/e of the decrement, not half of it, and
        # would take twenty more like it. That is a coefficient on its way to a boundary: stride.
        tail, before, stretch = np.abs(rise / decrement[at] - 0.64) < 0.04, stretch, None
        if np.count_nonzero(tail):
            tail &= exact[at] & (before is None or before[at] == 1)
            stretch = np.ones(size)
            stretch[at] = np.where(tail, np.where(decrement[at] < 0.05 * unit[at], 7, 2.5), 1)
        radius[at] = np.maximum(radius[at], 2.5 * length[at])
        params[at], value[at], unit[at] = trial, new_value, objective.unit(new_value)
        gradient[at], information[at] = new_gradient, new_information

    return Solution(params, value, information, converged, np.maximum(n_iter, 1))


def _members(chosen: Array) -> slice | Array | None:
    """Return the index of the chosen starts: None for none, and for all a slice, which gathers nothing."""
    count = np.count_nonzero(chosen)
    return None if not count else slice(None) if count == len(chosen) else chosen.nonzero()[0]


def _arrived(
    objective: Objective, params: Array, information: Array, steps: tuple[Array, ...], unit: Array, tolerance: float
) -> Array:
    """Say which climbs have no more to gain than the tolerance or rounding, or only a negligible step."""
    step, length, decrement, exact = steps
    arrived = decrement <= tolerance * unit
    if np.count_nonzero(arrived) < len(arrived):
        arrived |= decrement <= 1e-26 * np.vecdot(params * params, np.abs(information.diagonal(axis1=1, axis2=2)))
        if np.count_nonzero(close := (decrement < _CLOSE * unit) > arrived):
            arrived |= close & exact & objective.negligible(step, length)
    return arrived


def _steps(
    objective: Objective, gradient: Array, information: Array, radius: Array, unit: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the steps, their lengths, the decrements, and which steps are plain Newton ones."""
    step = solve_positive(information, gradient[..., None])[..., 0]
    length = np.sqrt(np.abs(np.vecdot(step @ objective.metric, step)))
    decrement = np.vecdot(step, gradient)
    exact = length <= radius
    if np.count_nonzero(exact) == len(exact):
        return step, length, decrement, exact

    # Elsewhere work along the eigenvectors: climb each as if it curved down, but only so far.
    rest = ~exact
    axes = objective.axes(information[rest])
    curvature, slope = axes.curvature, axes.slopes(gradient[rest])
    flat = 1e-14 * np.abs(curvature).max(axis=1, keepdims=True) + 1e-200
    reach = np.abs(slope) / np.maximum(np.abs(curvature), flat)
    # A saddle has no slope to follow, so push off it.
    upward = curvature < -1e3 * flat - 1e-6 * unit[rest, None]
    limit = radius[rest, None]
    reach = np.maximum(reach, upward * np.minimum(0.1, 0.1 * np.sqrt(unit[rest, None] / np.abs(curvature))))
    horizon = np.minimum(reach, np.maximum(limit, objective.radius))
    decrement[rest] = (horizon * (np.abs(slope) - upward * curvature * horizon)).sum(axis=1)
    move = np.copysign(np.minimum(reach, limit), slope)
    step[rest] = axes.step(move)
    length[rest] = np.abs(move).max(axis=1)
    return step, length, decrement, exact


def _stop_losers(
    objective: Objective,
    rivals: int,
    targets: Array,
    value: Array,
    decrement: Array,
    information: Array,
    exact: Array,
    running: Array,
) -> None:
    """Stop the starts that aim where their leader aims, and those that have levelled off below it."""
    values = value.reshape(-1, rivals)
    leader = values.argmax(axis=1) + np.arange(0, len(value), rivals)
    apart = targets.reshape(len(leader), rivals, -1) - targets[leader, None]
    same = (np.vecdot(apart @ information[leader], apart) < 1) & (np.vecdot(apart @ objective.metric, apart) < 0.1)
    behind = (value[leader, None] - values).ravel()
    same = (same & exact[leader, None]).ravel() & exact & running & (behind > 0)
    running &= ~same & ~(decrement < 3e-3 * np.clip(behind, 0.03 * (behind > 0), 30))
