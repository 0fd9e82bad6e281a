"""Minimise a penalised loss at several strengths at once, by proximal Newton steps on a working set of terms.

The strengths share each pass over the rows, and one Hessian, which is kept for as long as it still converges quickly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._core.terms import LassoPenalty
from skzinb._solver.selection.loss import Curvature, Loss
from skzinb._solver.selection.proximal import Blocks, Charge, descend, polish

# A step that leaves more than this share of the violation calls for a new Hessian.
_SLOW = 0.2
# The working set takes in the terms whose gradient is this near to their level, but at most so many more than it has.
_NEARLY, _NEWCOMERS = 0.8, 40
# The quadratic is minimised to this share of the violation, in rounds of so many proximal steps.
_SHARE, _ROUNDS, _STEPS = 0.02, 8, 40
# The most that a coordinate of a log-like predictor moves in one step, and what shortens a step that fails.
_LONGEST, _BACKTRACK, _MOST_BACKTRACKS = 2.0, 0.3, 14
# Without a matrix, a trace is the average over this many random directions.
_PROBES = 32
_POWER_STEPS, _POWER_SLACK = 12, 1.2


class Points(NamedTuple):
    """Coordinates with the loss there, one row for each."""

    coordinates: Array
    value: Array
    gradient: Array
    loglik: Array

    def take(self, members: Array | list[int]) -> Points:
        return Points(*(values[members] for values in self))

    def put(self, members: Array, other: Points) -> None:
        for ours, theirs in zip(self, other, strict=True):
            ours[members] = theirs


class _Model:
    """A quadratic in the penalised coordinates of a working set, with the free ones at their best."""

    def __init__(self, loss: Loss, point: Array, gradient: Array, working: Array, longest_step: float) -> None:
        standard, n_free = loss.standard, loss.standard.n_free
        self.working, self.places = working, standard.places(working)
        self.whole = loss.curvature(point, self.places)
        rows = self.whole.times(np.eye(n_free, len(self.places)))
        values, vectors = np.linalg.eigh(rows[:, :n_free])
        # Where a free direction is nearly flat, its step stays short.
        floor = np.abs(gradient[:n_free] @ vectors) / _LONGEST * _has_unit_free_steps(loss) + 1e-10 * values.max(
            initial=0
        )
        self.inverse, self.cross = vectors / np.maximum(values, floor + 1e-300) @ vectors.T, rows[:, n_free:]
        self.follow = self.inverse @ self.cross
        matrix = None if self.whole.matrix is None else self.whole.matrix[n_free:, n_free:] - self.cross.T @ self.follow
        self.reduced = Curvature(self._times if matrix is None else matrix.__rmatmul__, matrix)
        parts = standard.parts[working]
        self.steps = np.minimum(self._steps(parts.repeat(standard.blocks.widths[working]))[parts], 0.9 * longest_step)

    def _times(self, vectors: Array) -> Array:
        return self.whole.times(np.hstack([-vectors @ self.follow.T, vectors]))[:, len(self.follow) :]

    def _steps(self, parts: Array) -> Array:
        """Return each part's proximal step, from its average curvature and the largest eigenvalue that those leave."""
        if not parts.size:
            return np.zeros(0)
        vector = np.random.default_rng(0).standard_normal((1, len(parts)))
        probes = vector * (parts == np.arange(parts.max() + 1)[:, None])
        curvatures = np.vecdot(self.reduced.times(probes), probes) / (np.vecdot(probes, probes) + 1e-300)
        curvatures = np.maximum(curvatures, 1e-9 * curvatures.max() + 1e-100)
        root = curvatures[parts] ** -0.5
        for _ in range(_POWER_STEPS):
            vector = root * self.reduced.times(root * vector / (np.linalg.norm(vector) + 1e-300))
        return 1 / (curvatures * max(_POWER_SLACK * float(np.linalg.norm(vector)), 1))

    def step(self, points: Points, charge: Charge, tolerances: Array) -> Array:
        """Return the step from each point to the penalised minimum of the quadratic around it."""
        n_free, charge, (times, matrix) = len(self.follow), charge.among(self.working), self.reduced
        start, gradient = (values[:, self.places[n_free:]] for values in (points.coordinates, points.gradient))
        target, params = times(start) - gradient + points.gradient[:, :n_free] @ self.follow, start.copy()
        at = np.arange(len(params) if start.size else 0)
        for _ in range(_ROUNDS):
            if not at.size:
                break
            own = charge.take(at)
            params[at] = descend(
                times,
                target[at],
                own,
                self.steps,
                params[at],
                tolerances[at, None],
                _STEPS * (1 + 3 * (matrix is None)),
            )[0]
            at = at[own.violations(params[at], times(params[at]) - target[at]).max(axis=1) > 3 * tolerances[at]]
            if matrix is not None:
                for i in at:
                    params[i] = polish(matrix, target[i], charge.take(i), params[i])
        out = np.zeros(points.coordinates.shape)
        out[:, self.places[n_free:]] = moves = params - start
        out[:, :n_free] = -(points.gradient[:, :n_free] @ self.inverse + moves @ self.follow.T)
        return out

    def effective_df(self, loss: Loss, ridge: Array) -> float:
        """Return the trace of (H + ridge)⁻¹ H among the penalised coordinates, whose H leaves out any roughness."""
        (times, matrix), places = self.reduced, self.places[len(self.follow) :]
        if matrix is not None:
            data = matrix if loss.roughness is None else matrix - loss.roughness[places][:, places]
            return float(solve_positive(matrix + np.diag(ridge + 1e-10 * matrix.diagonal().mean()), data).trace())
        probes = np.random.default_rng(0).choice([-1.0, 1], (_PROBES, len(ridge)))
        charge = Charge(LassoPenalty(), Blocks(np.arange(len(ridge))), np.zeros((1, len(ridge))), ridge[None])
        target, steps = times(probes), np.full(len(ridge), self.steps.min())
        solved = descend(times, target, charge, steps, 0 * probes, 1e-3 * np.abs(target).mean(), _ROUNDS * _STEPS)[0]
        return float(np.vecdot(solved, probes).mean())


def _has_unit_free_steps(loss: Loss) -> bool:
    return loss.problem.family.link.unit_free


@dataclass(eq=False)
class Descent:
    """One loss, with the Hessian that its last minima left."""

    loss: Loss
    n_iter: int = 0
    _model: _Model | None = None

    def at(self, coordinates: Array) -> Points:
        return Points(coordinates, *self.loss.evaluate(coordinates))

    def minimise(self, charge: Charge, start: Points, tolerance: float) -> tuple[Points, Array]:
        """Return the minimum under each row of a charge, from one start, and which of them met the tolerance."""
        n_free, points = self.loss.standard.n_free, start.take([0] * len(charge.levels))
        last, is_stuck = np.full(len(charge.levels), np.inf), ~np.isfinite(points.value)
        for _ in range(self.loss.problem.settings.max_iter + 1):
            violations = charge.violations(points.coordinates[:, n_free:], points.gradient[:, n_free:])
            worst = np.abs(np.hstack([violations, points.gradient[:, :n_free]])).max(axis=1)
            if not (at := np.flatnonzero((worst > tolerance) & ~is_stuck)).size:
                break
            own, charges, model = points.take(at), charge.take(at), self._model
            wanted = charge.blocks.sizes(own.coordinates[:, n_free:]).max(axis=0) > 0
            entering = (violations[at] > tolerance).any(axis=0) & ~wanted
            is_fresh = model is None or ((wanted | entering) & ~model.working).any() or (worst > _SLOW * last)[at].any()
            if is_fresh or model is None:
                middle, working = len(at) // 2, self._working_set(own, charges, wanted)
                self._model = model = _Model(
                    self.loss, own.coordinates[middle], own.gradient[middle], working, charge.penalty.longest_step
                )
            steps = model.step(own, charges, np.maximum(_SHARE * worst[at], tolerance / 10))
            moved = self._search(own, charges, steps)
            # Only the point at which the Hessian was taken has no better step to hope for.
            is_stuck[at[len(at) // 2]] = is_fresh and not moved[len(at) // 2]
            points.put(at, own)
            last, self.n_iter = worst, self.n_iter + 1
        return points, worst <= np.where(is_stuck, 1e3, 1) * tolerance

    def _working_set(self, points: Points, charge: Charge, kept: Array) -> Array:
        pulls = charge.blocks.sizes(points.gradient[:, self.loss.standard.n_free :]) / (charge.levels + 1e-300)
        pulls = np.where(kept, 0, pulls.max(axis=0))
        newcomers = np.argsort(-pulls)[: _NEWCOMERS + np.count_nonzero(kept)]
        out = kept | (charge.levels == 0).any(axis=0)
        out[newcomers[pulls[newcomers] > _NEARLY]] = True
        return out

    def _search(self, points: Points, charge: Charge, steps: Array) -> Array:
        """Move each point, in place, as far along its step as lowers the objective. Say which moved."""
        n_free, problem = self.loss.standard.n_free, self.loss.problem
        before = points.value + charge.value(points.coordinates[:, n_free:])
        noise = 1e-13 * np.abs(before) + 1e-7 * self.loss.factor * problem.totals.observation_weight * bool(
            problem.random
        )
        if _has_unit_free_steps(self.loss):
            steps = steps * np.minimum(1, 2 * _LONGEST / (np.abs(steps).max(axis=1, keepdims=True) + 1e-300))
        at = np.arange(len(steps))
        for halving in range(_MOST_BACKTRACKS):
            trial = self.at(points.coordinates[at] + steps[at] * _BACKTRACK**halving)
            gains = (
                trial.value + charge.take(at).value(trial.coordinates[:, n_free:])
                <= (before + noise * (not halving))[at]
            )
            points.put(at[gains], trial.take(gains))
            if not (at := at[~gains]).size:
                break
        return ~np.isin(np.arange(len(steps)), at)

    def effective_df(self, point: Points, charge: Charge) -> float:
        """Return the parameters that one point has in effect. A term's own size counts in full under a lasso."""
        standard = self.loss.standard
        params = point.coordinates[0, standard.n_free :]
        kept, ridges = charge.blocks.sizes(params) > 0, charge.ridges[0]
        is_wide = standard.blocks.widths > 1
        ridges = np.where(is_wide, charge.touching_ridge(params)[0], ridges)
        if not ridges[kept].any() and self.loss.roughness is None:
            return standard.n_free + standard.ranks[kept].sum()
        model = _Model(self.loss, point.coordinates[0], 0 * point.gradient[0], kept, np.inf)
        df = (
            model.effective_df(self.loss, standard.blocks.spread(ridges)[standard.blocks.spread(kept)])
            if kept.any()
            else 0
        )
        return standard.n_free + max(df, np.count_nonzero(kept & (charge.ridges[0] == 0)))
