"""Fit a stack of problems at given values of their constant dispersion."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._solver.fitting import solve
from skzinb._solver.maximum.local import ROUGH, Maximiser
from skzinb._solver.maximum.starts import at_held_dispersion, first_guess
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.problem import Problem
from skzinb._solver.record.recording import record_stack
from skzinb._solver.strength.maxima import Maxima


def _along(stack: Problem, maxima: Maxima, path: Array) -> Iterator[Solution]:
    """Yield the maxima at each row of log dispersions, under the same smoothing and priors."""
    solution, penalty = maxima.reference, stack.penalty(maxima.log_strengths)
    for held in path:
        problem = replace(stack, held_dispersion=held)
        maximiser = Maximiser(problem, penalty, maxima.widest)
        yield (solution := maximiser.maximise(at_held_dispersion(problem, solution.params), ROUGH / 10))


def moment_dispersions(stack: Problem) -> Array:
    """Return the log dispersion that each problem's moments suggest."""
    return stack.layout.constant_predictors(stack.layout.natural(first_guess(stack, None)))[0][:, 0]


def adjusted_profiles(stack: Problem, grid: Array) -> Array:
    """Return each problem's likelihood of some log dispersions, with the coefficients integrated out (Cox and Reid)."""
    # The way down from a large dispersion starts where no row can draw the coefficients far.
    path, width = np.tile(grid[::-1, None], stack.n_problems), stack.layout.n_coefficients
    maxima = solve(replace(stack, held_dispersion=np.full(stack.n_problems, np.median(grid))))
    return np.transpose(
        [
            solution.value / stack.totals.observation_weight
            - (solution.information + stack.ridge).leading(width).logdet() / 2
            for solution in _along(stack, maxima, path)
        ][::-1]
    )


def satterthwaite_df(stack: Problem, maxima: Maxima, limits: Array) -> Array:
    """Return the user's parameters' degrees of freedom, given log dispersions one standard deviation down and up."""
    fits = (record_stack(stack, replace(maxima, solution=one, reference=one)) for one in _along(stack, maxima, limits))
    rows = stack.coordinates.to_working(np.eye(len(stack.coordinates.all_sizes)))
    low, high = (np.vecdot(fit.bread.times(rows.T).mT, rows) for fit in fits)
    # The logarithm of a variance on so many degrees of freedom has a variance of 2 / df.
    return np.fmax(np.fmin(8 / np.log(high / low) ** 2, np.inf), 1)
