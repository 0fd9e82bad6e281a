"""Damped Newton ascent for a stack of problems. Every fit in the package is this loop."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.stores import Index
from skzinb._core.structured import assigned
from skzinb._solver.objective import Objective

TOLERANCE = 1e-10
MAX_ITER = 200
# A climb that rounding stops this near the top has still arrived.
_STALLED_TOLERANCE = 1e-5
# So has one this near, if the objective finds its last step negligible.
_CLOSE = 1e-4


@dataclass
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
            setattr(self, field.name, assigned(getattr(self, field.name), index, getattr(other, field.name)))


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
    converged, exact, n_iter = np.zeros(size, bool), np.zeros(size, bool), np.zeros(size, int) + 1
    step, length, decrement, reached = np.zeros(params.shape), np.zeros(size), np.zeros(size), np.zeros(size)
    unit, radius = length + objective.unit(value), length + objective.radius
    # Which starts have a new point, and by how much their next steps are to be stretched.
    moved, stretch = running.copy(), None

    for iteration in range(1, max_iter + 2):
        if members := _members(moved):
            stack, at = members
            step[stack] = objective.newton_steps(information[stack], gradient[stack])
            newton = step[at]
            length[at] = abs(np.vecdot(newton @ objective.metric, newton)) ** 0.5
            decrement[at], exact[at] = np.vecdot(newton, gradient[at]), length[at] <= radius[at]
            if (rest := (moved > exact).nonzero()[0]).size:
                damped = _damped_steps(objective, gradient[rest], information[rest], radius[rest], unit[rest])
                step[rest], length[rest], decrement[rest] = damped
            converged[at] = _nothing_to_gain(params[at], information[at], decrement[at], tolerance * unit[at])
            if (
                objective.knows_negligible
                and (close := (moved & exact & (decrement < _CLOSE * unit)) > converged).any()
            ):
                converged[close] = objective.negligible(step[close], length[close])
            if np.count_nonzero(converged[stack]):
                running[at] = ~converged[at]
                # The last step is free, and squares the error.
                if last := _members(moved & converged & exact):
                    params[last[1]] += step[last[1]]
                    value[last[1]] += decrement[last[1]] / 2
            if rivals > 1:
                running &= ~_losers(objective.metric, rivals, params + step, value, decrement, exact)
        if iteration > max_iter or not (members := _members(running)):
            break

        stack, at = members
        n_iter[at] = iteration
        trial = params[stack] + (step[stack] if stretch is None else step[stack] * stretch[stack, None])
        new_value, new_gradient, new_information = objective.evaluate(trial, owners[stack])
        reached[stack] = new_value + 0 * new_information.sum(axis=(1, 2))
        moved = running.copy()
        moved[at] = reached[at] - value[at] >= -objective.noise * unit[at] - 1e-13 * abs(value[at])
        if np.count_nonzero(better := moved[stack]) < len(better):
            failed = ((running > moved) & (stretch is None or stretch == 1)).nonzero()[0]
            step[failed] *= 0.3
            radius[failed] = length[failed] = length[failed] * 0.3
            exact[failed] = False
            stalled = failed[np.vecdot(step[failed], gradient[failed]) < 1e-3 * TOLERANCE * unit[failed]]
            running[stalled] = False
            converged[stalled] = decrement[stalled] < _STALLED_TOLERANCE * unit[stalled]
            stack = at = moved.nonzero()[0]
            trial, new_gradient, new_information = trial[better], new_gradient[better], new_information[better]

        # On an exponential tail a Newton step gains 1 - 1/e of the decrement, not half of it, and
        # would take twenty more like it. That is a coefficient on its way to a boundary: stride.
        tail, before, stretch = abs((reached[at] - value[at]) / decrement[at] - 0.64) < 0.04, stretch, None
        if np.count_nonzero(tail):
            tail &= exact[at] & (before is None or before[at] == 1)
            stretch = np.ones(size)
            stretch[at] = np.where(tail, np.where(decrement[at] < 0.05 * unit[at], 7, 2.5), 1)
        radius[at] = np.maximum(radius[at], 2.5 * length[at])
        value[at], unit[at] = reached[at], objective.unit(reached[at])
        params[stack], gradient[stack], information[stack] = trial, new_gradient, new_information

    return Solution(params, value, information, converged, n_iter)


def _members(chosen: Array) -> tuple[Index, Any] | None:
    """Index the chosen starts, if any: as a stack, and for arithmetic on their own figures.

    For a lone start the second index gives scalars, whose arithmetic takes a tenth of the time.
    """
    if len(found := chosen.nonzero()[0]) == 1:
        return slice(at := found.item(), at + 1), at
    index = slice(None) if len(found) == len(chosen) else found
    return (index, index) if len(found) else None


def _nothing_to_gain(params: Array, information: Array, decrement: Array, tolerance: Array) -> Array:
    """Say which decrements are within the tolerance, or within the rounding of the parameters."""
    rounding = 1e-26 * np.vecdot(params * params, abs(information.diagonal(axis1=-2, axis2=-1)))
    return (decrement <= tolerance) | (decrement <= rounding)


def _damped_steps(
    objective: Objective, gradient: Array, information: Array, radius: Array, unit: Array
) -> tuple[Array, Array, Array]:
    """Climb each eigenvector as if it curved down, but only so far. Return the steps, lengths and decrements."""
    axes, limit, unit = objective.axes(information), radius[:, None], unit[:, None]
    slope, bend = axes.slopes(gradient[..., None])[..., 0], abs(axes.curvature)
    flat, steepness = 1e-14 * bend.max(axis=1, keepdims=True) + 1e-200, abs(slope)
    # A saddle has no slope to follow, so push off it.
    upward = axes.curvature < -1e3 * flat - 1e-6 * unit
    reach = np.maximum(steepness / np.maximum(bend, flat), upward * 0.1 * np.sqrt(np.minimum(1, unit / bend)))
    horizon, move = np.minimum(reach, np.maximum(limit, objective.radius)), np.minimum(reach, limit)
    decrement = np.vecdot(horizon, steepness + upward * bend * horizon)
    return axes.steps(np.copysign(move, slope)[..., None])[..., 0], move.max(axis=1), decrement


def _losers(metric: Array, rivals: int, targets: Array, value: Array, decrement: Array, exact: Array) -> Array:
    """Say which starts aim where their leader aims, or have levelled off below it."""
    values = value.reshape(-1, rivals)
    leader = values.argmax(axis=1) + np.arange(0, len(value), rivals)
    behind = (value[leader, None] - values).ravel()
    apart = (targets.reshape(len(leader), rivals, -1) - targets[leader, None]).reshape(targets.shape)
    # Where the surface is not a plain hilltop, the decrement says less about what is left to gain.
    level = decrement < np.where(exact, 0.03, 0.005) * np.minimum(behind, 30) + 1e-4
    return (level | (np.vecdot(apart @ metric, apart) < 1)) & (behind > 0)
