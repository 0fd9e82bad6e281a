"""Climb to one maximum of each problem, as cheaply as its size allows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.axes import trace_of_solution
from skzinb._solver.likelihood import NEGLIGIBLE
from skzinb._solver.mixture_starts import MixtureStarts
from skzinb._solver.newton import Solution, maximise
from skzinb._solver.objective import Objective, Penalised, Secant
from skzinb._solver.prior import Prior, with_priors
from skzinb._solver.problem import Problem
from skzinb._solver.starts import first_guess, flat_guess

# Under this standard error of logit π, a fit's information is a guide to its likelihood.
CLEAR = 0.3
# This keeps a diverging mean part from spoiling the zero part's standard error, and only caps that at 100.
_RIDGE = 1e-4
# With this many dense columns or rows, steps on gradients alone save more than they lose.
_WIDE, _LONG, _SECANT_STEPS = 32, 200_000, 12


def best_of(objective: Objective, ends: Solution, rivals: int, tolerance: float) -> Solution:
    """Return the highest of each run of rivals; of those equally high, a verified one, and then the first."""
    bonus = np.where(np.arange(len(ends.value)) % rivals, 1, 1.01) * max(1e-5, tolerance)
    merit = ends.value + np.where(ends.converged, bonus * objective.unit(ends.value), 0)
    return ends.take(merit.reshape(-1, rivals).argmax(axis=1) + np.arange(0, len(merit), rivals))


def compete(objective: Objective, starts: Array, owners: Array, tolerance: float, max_iter: int) -> Solution:
    """Climb from starts of shape (problems, rivals, p), and return each problem's best."""
    rivals, stack = starts.shape[1], starts.reshape(-1, starts.shape[2])
    ends = maximise(objective, stack, owners.repeat(rivals), tolerance=tolerance, max_iter=max_iter, rivals=rivals)
    return best_of(objective, ends, rivals, tolerance)


def keep_better(solution: Solution, at: Array, other: Solution) -> None:
    """Replace the solutions ``at`` by those of ``other`` that are higher."""
    margin = np.where(solution.converged[at] > other.converged, 1e-4, np.where(solution.converged[at], 1e-7, -1e-7))
    higher = other.value > solution.value[at] + margin
    solution.put(at[higher], other.take(higher))


def zero_part_error(problem: Problem, information: Any, unit: Any) -> Array:
    """Return the standard error of the zero part's predictor, as a root mean square over the rows.

    It is infinite where the information, counted in this ``unit`` of weight, is not positive.
    """
    metric, gram = problem.likelihood.metric, problem.embedded(1, problem.parts[1].gram[None])
    return np.sqrt(np.fmin(trace_of_solution(information / unit + _RIDGE * metric, gram, metric), np.inf))


def vagueness(problem: Problem, solution: Solution) -> Array:
    """Return that standard error for each of the zero part's coefficients, with each row counted once."""
    error = zero_part_error(problem, solution.information, problem.likelihood.unit(solution.value))
    return error / len(problem.parts[1].gram) ** 0.5


@dataclass(eq=False)
class Climber:
    """A stack of problems with its penalty and priors, and the most steps that a climb may take."""

    problem: Problem
    penalty: Array | None
    max_iter: int
    priors: tuple[Prior, ...] = ()

    @cached_property
    def objective(self) -> Objective:
        objective = with_priors(self.problem.likelihood, self.problem, self.priors)
        return objective if self.penalty is None else Penalised(objective, self.penalty)

    @cached_property
    def guess(self) -> Array:
        return first_guess(self.problem, self.penalty)

    @property
    def start(self) -> Array:
        """The start that the moments suggest, for each problem."""
        if not self.problem.family.is_mixture:
            return self.guess
        return MixtureStarts(self.problem, np.arange(self.problem.n_problems), self.guess).first()[:, 0]

    @property
    def sample_share(self) -> float | None:
        """The share of the rows to do the early climbing on, if that pays."""
        problem = self.problem
        n_rows, enough = problem.totals.n_rows, max(3000, 40 * problem.width)
        share = min(max(enough, n_rows / 16), max(enough, 250_000)) / n_rows
        return None if problem.family.is_linear or (share > 0.25 and problem.rows.in_memory) else share

    def climb(self, starts: Array, tolerance: float, owners: Array | None = None, rivals: int = 1) -> Solution:
        return maximise(self.objective, starts, owners, tolerance=tolerance, max_iter=self.max_iter, rivals=rivals)

    def compete(self, starts: Array, owners: Array, tolerance: float) -> Solution:
        return compete(self.objective, starts, owners, tolerance, self.max_iter)

    def finish(self, solution: Solution, at: Array, tolerance: float, owners: Array | None = None) -> None:
        """Climb on, in place, from some of the solutions. By default their positions are their problems'."""
        if at.size:
            finished = self.climb(solution.params[at], tolerance, at if owners is None else owners)
            solution.put(at, replace(finished, n_iter=finished.n_iter + solution.n_iter[at] - 1))

    def on_sample(self, sample: Problem, share: float) -> Climber:
        """Add a weak ridge, which keeps a level that the sample lacks, or shows only zeros of, within reach."""
        ridge = sample.likelihood.metric[None] * (1e-1 * sample.likelihood.unit(np.ones(1)) * sample.family.unit_free)
        return replace(self, problem=sample, penalty=ridge + (0 if self.penalty is None else self.penalty * share))

    def first_maximum(self, tolerance: float) -> Solution:
        """Return the maximum that the moments lead to."""
        problem = self.problem
        if (share := self.sample_share) is None:
            return self._from_scratch(tolerance)
        sample = problem.on(rows := problem.rows.sample(share))
        rough = self.on_sample(sample, min(share, 1)).first_maximum(1.0)
        start, steps = rough.params, 0
        dear = rows.whole.designs[0].dense_width >= _WIDE or problem.totals.n_rows >= _LONG
        dear = dear and problem.family.unit_free and problem.n_problems == 1
        # Where the sample hardly determines π, its information is no guide.
        vague = dear and problem.family.is_mixture and vagueness(sample, rough)[0] > CLEAR
        if dear and not vague and isinstance(rough.information, np.ndarray):
            near = self._on_gradients(rough, min(share, 1), tolerance)
            start, steps = near.params, near.n_iter[0]
        solution = maximise(self.objective, start, tolerance=tolerance, max_iter=self.max_iter - steps)
        solution.n_iter[:] += steps
        if (failed := (~solution.converged).nonzero()[0]).size and problem.rows.in_memory:
            keep_better(solution, failed, self._from_scratch(tolerance).take(failed))
        return solution

    def _from_scratch(self, tolerance: float) -> Solution:
        problem, solution = self.problem, self.climb(self.start, tolerance)
        if (failed := (~solution.converged).nonzero()[0]).size:
            keep_better(solution, failed, self.climb(flat_guess(problem)[failed], tolerance, failed))
        return solution

    def _on_gradients(self, rough: Solution, share: float, tolerance: float) -> Solution:
        """Climb on from a sample's solution, with its information, until one exact pass should do."""
        problem, guess = self.problem, rough.information[0] / share
        # The decrement of a negligible step. Each step divides it by about the sample's rows for each parameter.
        goal = (NEGLIGIBLE / 8) ** 2 * guess.trace() / problem.likelihood.metric.diagonal().sum()
        goal *= share * problem.totals.n_rows / problem.width / np.max(problem.likelihood.unit(rough.value / share))
        steps = min(_SECANT_STEPS, self.max_iter // 2)
        return maximise(Secant(self.objective, guess), rough.params, tolerance=max(goal, tolerance), max_iter=steps)
