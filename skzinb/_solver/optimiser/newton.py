"""Damped Newton ascent for a stack of problems. Every fit in the package is this loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.information import Information, principal_axes
from skzinb._solver.optimiser.objective import Objective

TOLERANCE = 1e-10
MAX_ITER = 200
# An ascent that rounding stops this near the top has still arrived.
_STALLED_TOLERANCE = 1e-5
# So has one this near, if the objective finds its last step negligible.
_CLOSE = 1e-4
# What multiplies a step that failed, and the radius that one which succeeded earns.
_BACKTRACK, _GROWTH = 0.3, 2.5
# On an exponential tail a Newton step gains 1 - 1/e of the decrement, where on a parabola it gains half.
_TAIL_GAIN, _TAIL_SLACK = 0.64, 0.04
# The next step there is stretched by the first factor, or by the second once the decrement is under this.
_STRETCHES, _FAR_OUT = (2.5, 7.0), 0.05
# A start has levelled off if its decrement is this share of what it is behind, on a plain hilltop and elsewhere.
_LEVEL_SHARES, _FARTHEST_BEHIND = (0.03, 0.005), 30.0


@dataclass
class Solution:
    """Where each ascent ended."""

    params: Array
    value: Array
    information: Information
    converged: Array
    n_iter: Array

    def take(self, index: Array) -> Solution:
        information = self.information.take(index)
        return Solution(self.params[index], self.value[index], information, self.converged[index], self.n_iter[index])

    def copy(self) -> Solution:
        return self.take(np.arange(len(self.value)))

    def put(self, index: Array, other: Solution) -> None:
        self.params[index], self.value[index] = other.params, other.value
        self.converged[index], self.n_iter[index] = other.converged, other.n_iter
        self.information = self.information.put(index, other.information)


def maximise(
    objective: Objective,
    starts: Array,
    problems: Array | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    starts_each: int = 1,
) -> Solution:
    """Ascend from each start until the Newton decrement vanishes and no direction curves upwards.

    Parameters
    ----------
    objective : Objective
    starts : ndarray of shape (stack, p)
    problems : ndarray of int, optional
        The problem that each start belongs to; by default one start for each problem.
    starts_each : int
        Each run of this many starts shares a problem, and only the best of them matters.
    """
    ascent = _Ascent(objective, starts, np.arange(len(starts)) if problems is None else problems)
    moved = ascent.running.copy()
    for iteration in range(1, max_iter + 2):
        if (at := _index(moved)) is not None:
            ascent.plan_steps(at)
            ascent.stop_converged(at, tolerance)
            ascent.stop_outdone(starts_each)
        if iteration > max_iter or (at := _index(ascent.running)) is None:
            break
        ascent.n_iter[at] = iteration
        moved = ascent.try_steps(at)
    return Solution(ascent.params, ascent.value, ascent.information, ascent.converged, ascent.n_iter)


def _index(chosen: Array) -> Any:
    """Return the index of the chosen starts, which copies nothing if they are all, or None if there are none."""
    count = np.count_nonzero(chosen)
    return None if not count else slice(None) if count == len(chosen) else chosen.nonzero()[0]


class _Ascent:
    """The state of each start.

    Attributes
    ----------
    step, length, decrement
        The planned step, its length in the metric, and twice the gain that it promises.
    is_newton : ndarray of bool
        Whether that step is the plain Newton one.
    radius, stretch
        The longest step that is trusted, and what multiplies the planned one.
    unit
        The change in value that amounts to one unit of log-likelihood.
    """

    def __init__(self, objective: Objective, starts: Array, problems: Array) -> None:
        self.objective, self.problems, self.params, size = objective, problems, starts.copy(), len(starts)
        self.value, self.gradient, self.information = objective.evaluate(self.params, problems)
        self.running = np.isfinite(self.value) & self.information.is_finite()
        self.value[~self.running] = -np.inf
        self.converged, self.is_newton = np.zeros((2, size), bool)
        self.step, (self.length, self.decrement) = np.zeros(starts.shape), np.zeros((2, size))
        self.unit, self.radius = self.length + objective.unit(self.value), self.length + objective.radius
        self.stretch, self.n_iter = np.ones(size), np.ones(size, int)

    def _among(self, at: Any, chosen: Array) -> Array:
        """Return the positions in the whole stack of some of the starts ``at``."""
        return np.arange(len(self.value))[at][chosen]

    def plan_steps(self, at: Any) -> None:
        """Plan the Newton step where there is one within the radius, and a damped one elsewhere."""
        gradient = self.gradient[at]
        self.step[at] = step = self.information.take(at).solve(gradient[..., None])[..., 0]
        self.length[at] = length = np.sqrt(np.abs(self.objective.metric.form(step)))
        self.decrement[at] = np.vecdot(step, gradient)
        self.is_newton[at] = is_newton = length <= self.radius[at]
        if np.count_nonzero(is_newton) < len(is_newton):
            self._plan_damped_steps(self._among(at, ~is_newton))

    def _plan_damped_steps(self, at: Array) -> None:
        """Follow each eigenvector as if it curved down, but only as far as the radius."""
        axes = principal_axes(self.information.take(at), self.objective.metric)
        radius, unit = self.radius[at, None], self.unit[at, None]
        gradient, curvature = axes.project(self.gradient[at, :, None])[..., 0], np.abs(axes.curvature)
        flat, steepness = 1e-14 * curvature.max(axis=1, keepdims=True) + 1e-200, np.abs(gradient)
        # A saddle has no gradient to follow, so the step pushes off it.
        upward = axes.curvature < -1e3 * flat - 1e-6 * unit
        push = upward * 0.1 * np.sqrt(np.minimum(1, unit / curvature))
        reach = np.maximum(steepness / np.maximum(curvature, flat), push)
        horizon, move = np.minimum(reach, np.maximum(radius, self.objective.radius)), np.minimum(reach, radius)
        self.step[at] = axes.combine(np.copysign(move, gradient)[..., None])[..., 0]
        self.length[at] = move.max(axis=1)
        self.decrement[at] = np.vecdot(horizon, steepness + upward * curvature * horizon)

    def stop_converged(self, at: Any, tolerance: float) -> None:
        """Stop where the decrement is within the tolerance or the parameters' rounding, or the step is negligible."""
        decrement, unit = self.decrement[at], self.unit[at]
        rounding = 1e-26 * np.vecdot(self.params[at] ** 2, np.abs(self.information.diagonal()[at]))
        done = decrement <= np.maximum(tolerance * unit, rounding)
        if (
            self.objective.knows_negligible
            and (close := self.is_newton[at] & (decrement < _CLOSE * unit) & ~done).any()
        ):
            done[close] = self.objective.negligible(self.step[at][close], self.length[at][close])
        if np.count_nonzero(done):
            self.converged[at], self.running[at] = done, ~done
            # The last step is free, and squares the error.
            last = self._among(at, done & self.is_newton[at])
            self.params[last] += self.step[last]
            self.value[last] += self.decrement[last] / 2

    def stop_outdone(self, starts_each: int) -> None:
        """Stop the starts that aim where the best of their problem aims, or have levelled off below it."""
        if starts_each == 1:
            return
        values, targets = self.value.reshape(-1, starts_each), self.params + self.step
        best = values.argmax(axis=1) + np.arange(0, len(self.value), starts_each)
        behind = (self.value[best, None] - values).ravel()
        apart = (targets.reshape(len(best), starts_each, -1) - targets[best, None]).reshape(targets.shape)
        level = self.decrement < np.where(self.is_newton, *_LEVEL_SHARES) * np.minimum(behind, _FARTHEST_BEHIND) + 1e-4
        self.running &= ~((level | (self.objective.metric.form(apart) < 1)) & (behind > 0))

    def try_steps(self, at: Any) -> Array:
        """Take the planned steps that lose nothing, shorten the others, and say which starts have moved."""
        trial, before = self.params[at] + self.step[at] * self.stretch[at, None], self.value[at]
        value, gradient, information = self.objective.evaluate(trial, self.problems[at])
        gain, moved = value - before, self.running.copy()
        noise = self.objective.noise * self.unit[at] + 1e-13 * np.abs(before)
        moved[at] = accepted = (gain >= -noise) & information.is_finite()
        if np.count_nonzero(accepted) < len(accepted):
            self._backtrack(self._among(at, ~accepted))
            at, trial, gain = moved.nonzero()[0], trial[accepted], gain[accepted]
            value, gradient, information = value[accepted], gradient[accepted], information.take(accepted)
        self._adapt(at, gain)
        self.params[at], self.value[at], self.gradient[at] = trial, value, gradient
        self.unit[at], self.information = self.objective.unit(value), self.information.put(at, information)
        return moved

    def _backtrack(self, rejected: Array) -> None:
        """Try a stretched step again as planned, shorten any other, and stop where rounding allows no gain."""
        at, self.stretch[rejected] = rejected[self.stretch[rejected] == 1], 1
        self.step[at] *= _BACKTRACK
        self.radius[at] = self.length[at] = self.length[at] * _BACKTRACK
        self.is_newton[at] = False
        stalled = at[np.vecdot(self.step[at], self.gradient[at]) < 1e-3 * TOLERANCE * self.unit[at]]
        self.running[stalled] = False
        self.converged[stalled] = self.decrement[stalled] < _STALLED_TOLERANCE * self.unit[stalled]

    def _adapt(self, at: Any, gain: Array) -> None:
        """Widen the radius after a success, and stretch the next step of a coefficient on its way to a boundary."""
        self.radius[at] = np.maximum(self.radius[at], _GROWTH * self.length[at])
        on_tail, stretch = np.abs(gain / self.decrement[at] - _TAIL_GAIN) < _TAIL_SLACK, np.ones(len(gain))
        if np.count_nonzero(on_tail):
            on_tail &= self.is_newton[at] & (self.stretch[at] == 1)
            stretch[on_tail] = np.take(_STRETCHES, (self.decrement[at] < _FAR_OUT * self.unit[at])[on_tail])
        self.stretch[at] = stretch
