"""Reach one maximum of each problem, as cheaply as its size allows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.information import DenseInformation, Information
from skzinb._families import MEAN, ZERO
from skzinb._solver.likelihood.sums import NEGLIGIBLE
from skzinb._solver.maximum.mixture_starts import MixtureStarts
from skzinb._solver.maximum.starts import first_guess, flat_guess
from skzinb._solver.optimiser.newton import Solution, maximise
from skzinb._solver.optimiser.objective import Objective, Secant
from skzinb._solver.problem.prior import Prior, penalised
from skzinb._solver.problem.problem import Problem

# The tolerance of a fit that only guides the next one.
ROUGH = 1e-2
# Under this standard error of logit π, a fit's information is a guide to its likelihood.
RELIABLE_ERROR = 0.3
# This keeps a diverging mean part from spoiling another part's standard error, and only caps that at 100.
_RIDGE = 1e-4
_SECANT_STEPS, _EASING_STEPS = 12, 40


def best_of_starts(objective: Objective, starts: Array, problems: Array, tolerance: float, max_iter: int) -> Solution:
    """Ascend from starts of shape (problems, starts, p), and return each problem's highest maximum.

    Of those that are equally high it takes a verified one, and then the first.
    """
    each, stack = starts.shape[1], starts.reshape(-1, starts.shape[2])
    ends = maximise(objective, stack, problems.repeat(each), tolerance=tolerance, max_iter=max_iter, starts_each=each)
    bonus = np.where(np.arange(len(stack)) % each, 1, 1.01) * max(1e-5, tolerance)
    merit = ends.value + np.where(ends.converged, bonus * objective.unit(ends.value), 0)
    return ends.take(merit.reshape(-1, each).argmax(axis=1) + np.arange(0, len(stack), each))


def keep_better(solution: Solution, at: Array, other: Solution) -> None:
    """Replace the solutions ``at`` by those of ``other`` that are higher, favouring a verified one."""
    verified = solution.converged[at]
    margin = np.where(verified & ~other.converged, 1e-4, np.where(verified, 1e-7, -1e-7))
    higher = other.value > solution.value[at] + margin
    solution.put(at[higher], other.take(higher))


def predictor_error(problem: Problem, place: int, information: Information, unit: Any) -> Array:
    """Return the standard error of a working constant, or of a part's predictor as a root mean square over the rows.

    It is infinite where the information, counted in this ``unit`` of weight, is not positive.
    """
    covariance = (information + problem.metric.scaled(_RIDGE * unit)).inverse_blocks()
    if place < len(problem.parts):
        variance = covariance.trace_with(problem.embedded(place, problem.parts[place].gram.take(None)))
    else:
        variance = covariance.diagonal()[:, problem.layout.span(place).start]
    return np.sqrt(np.fmin(variance * unit, np.inf))


def zero_coefficient_error(problem: Problem, solution: Solution) -> Array:
    """Return that standard error for each of the zero part's coefficients, with each row counted once."""
    error = predictor_error(problem, ZERO, solution.information, problem.likelihood.unit(solution.value))
    return error / problem.parts[ZERO].width ** 0.5


@dataclass(eq=False)
class Maximiser:
    """A stack of problems under a fixed smoothing penalty and fixed priors."""

    problem: Problem
    penalty: Information | None
    priors: tuple[Prior, ...] = ()

    @cached_property
    def objective(self) -> Objective:
        return penalised(self.problem.likelihood, self.problem, self.priors, self.penalty)

    @cached_property
    def guess(self) -> Array:
        return first_guess(self.problem, self.penalty)

    @property
    def start(self) -> Array:
        """The start that the moments suggest, for each problem."""
        if self.problem.layout.inflation is None:
            return self.guess
        return MixtureStarts(self.problem, np.arange(self.problem.n_problems), self.guess).first()[:, 0]

    @property
    def sample_share(self) -> float | None:
        """The share of the rows to take the early steps on, if that pays."""
        problem, (fewest, most) = self.problem, thresholds.START_SAMPLE_ROWS
        n_rows, enough = problem.totals.n_rows, max(fewest, thresholds.START_SAMPLE_ROWS_PER_PARAMETER * problem.width)
        share = max(enough, min(n_rows * thresholds.START_SAMPLE_SHARE, most)) / n_rows
        too_large = share > thresholds.LARGEST_START_SHARE and problem.rows.in_memory
        return None if problem.family.is_quadratic or too_large else share

    @cached_property
    def _easier(self) -> list[Maximiser]:
        return [replace(self, problem=problem) for problem in self.problem.easier_forms()]

    def eased(self, starts: Array, problems: Array | None) -> Array:
        """Return where the problem's easier forms lead some starts."""
        for easier in self._easier:
            starts = maximise(easier.objective, starts, problems, tolerance=ROUGH, max_iter=_EASING_STEPS).params
        return starts

    def maximise(self, starts: Array, tolerance: float, problems: Array | None = None) -> Solution:
        starts = self.eased(starts, problems)
        return maximise(self.objective, starts, problems, tolerance=tolerance, max_iter=self.problem.settings.max_iter)

    def best_of(self, starts: Array, problems: Array, tolerance: float) -> Solution:
        starts = self.eased(starts.reshape(-1, starts.shape[2]), problems.repeat(starts.shape[1])).reshape(starts.shape)
        return best_of_starts(self.objective, starts, problems, tolerance, self.problem.settings.max_iter)

    def refine(self, solution: Solution, at: Array, tolerance: float, problems: Array | None = None) -> None:
        """Go on, in place, from some of the solutions. By default their positions are their problems'."""
        if at.size:
            refined = self.maximise(solution.params[at], tolerance, at if problems is None else problems)
            solution.put(at, replace(refined, n_iter=refined.n_iter + solution.n_iter[at] - 1))

    def within(self, problem: Problem, kept: Array) -> Maximiser:
        """Return the maximiser of a problem that has only some of these parameters."""
        penalty = None if self.penalty is None else DenseInformation(self.penalty.block(kept))
        return replace(self, problem=problem, penalty=penalty)

    def on_sample(self, sample: Problem, share: float) -> Maximiser:
        """Return the maximiser on a share of the rows."""
        return replace(self, problem=sample, penalty=self.penalty and self.penalty.scaled(min(share, 1)))

    def with_ridge(self) -> Maximiser:
        """Add a weak ridge, which keeps a level that a sample lacks, or shows only zeros of, within reach."""
        strength = 0.1 * self.problem.likelihood.unit(np.ones(1)) * self.problem.family.link.unit_free
        return replace(self, penalty=self.problem.metric.scaled(strength * np.ones(1)).plus(self.penalty))

    def first_maximum(self, tolerance: float) -> Solution:
        """Return the maximum that the moments lead to."""
        share, family = self.sample_share, self.problem.family
        solution = self._from_scratch(tolerance) if share is None else self._from_sample(share, tolerance)
        if family.has_false_maxima:
            # An ascent from a constant mean cannot end below it, and starts with every row on one side of any pole.
            flat, problems = flat_guess(self.problem), np.arange(len(solution.value))
            if family.link.unit_free or family.support.lowest >= 0:
                problems = problems[self.objective.value_and_gradient(flat, problems)[0] > solution.value]
            if problems.size:
                keep_better(solution, problems, self.maximise(flat[problems], tolerance, problems))
        return solution

    def _from_sample(self, share: float, tolerance: float) -> Solution:
        problem = self.problem
        sample = problem.on(problem.rows.sample(share))
        rough = self.on_sample(sample, share).with_ridge().first_maximum(1.0)
        start, steps = rough.params, 0
        if self._secant_steps_pay(sample, rough):
            near = self._on_gradients(rough, min(share, 1), tolerance)
            start, steps = near.params, near.n_iter[0]
        solution = maximise(self.objective, start, tolerance=tolerance, max_iter=problem.settings.max_iter - steps)
        solution.n_iter[:] += steps
        if (failed := (~solution.converged).nonzero()[0]).size:
            keep_better(solution, failed, self._from_scratch(tolerance).take(failed))
        return solution

    def _from_scratch(self, tolerance: float) -> Solution:
        solution = self.maximise(self.start, tolerance)
        if (failed := (~solution.converged).nonzero()[0]).size:
            keep_better(solution, failed, self.maximise(flat_guess(self.problem)[failed], tolerance, failed))
        return solution

    def _secant_steps_pay(self, sample: Problem, rough: Solution) -> bool:
        problem, columns = self.problem, sample.rows.local("a sample").whole.designs[MEAN].dense_width
        if columns < thresholds.SECANT_COLUMNS and problem.totals.n_rows < thresholds.SECANT_ROWS:
            return False
        if problem.n_problems > 1 or not (
            problem.family.link.unit_free and isinstance(rough.information, DenseInformation)
        ):
            return False
        # Where the sample hardly determines π, its information is no guide.
        return problem.layout.inflation is None or zero_coefficient_error(sample, rough)[0] <= RELIABLE_ERROR

    def _on_gradients(self, rough: Solution, share: float, tolerance: float) -> Solution:
        """Go on from a sample's solution, with its information, until one exact pass should do."""
        problem, guess = self.problem, rough.information.take(0).scaled(1 / share)
        # The decrement of a negligible step. Each step divides it by about the sample's rows for each parameter.
        goal = (NEGLIGIBLE / 8) ** 2 * guess.diagonal().sum() / problem.metric.diagonal().sum()
        goal *= share * problem.totals.n_rows / problem.width / np.max(problem.likelihood.unit(rough.value / share))
        steps = min(_SECANT_STEPS, problem.settings.max_iter // 2)
        return maximise(Secant(self.objective, guess), rough.params, tolerance=max(goal, tolerance), max_iter=steps)
