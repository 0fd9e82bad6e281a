"""Fit a problem from start to record."""

from dataclasses import replace

import numpy as np

from skzinb._solver.maximum.local import ROUGH, Maximiser
from skzinb._solver.maximum.search import with_enough_nodes
from skzinb._solver.optimiser.newton import TOLERANCE
from skzinb._solver.problem.problem import Problem
from skzinb._solver.record.fit import Fit
from skzinb._solver.record.recording import record_one
from skzinb._solver.strength.maxima import Maxima
from skzinb._solver.strength.smoothing import smooth, starting_strengths
from skzinb._solver.strength.stabilising import Stabiliser


def fit(problem: Problem, *, intercept: bool = True) -> Fit:
    """Fit a single problem. ``intercept`` says whether its null model has one."""
    return record_one(*verified(problem, solve(problem).single(0)), intercept=intercept)


def solve(problem: Problem) -> Maxima:
    """Maximise a stack of likelihoods, choosing any priors and smoothing."""
    stabiliser = Stabiliser(problem, starting_strengths(problem), ROUGH if problem.is_smoothed else TOLERANCE)
    return smoothed(problem, stabiliser.from_scratch(), TOLERANCE)


def smoothed(problem: Problem, maxima: Maxima, tolerance: float) -> Maxima:
    """Choose any smoothing under the widest priors, given rough maxima."""
    # Smoother curves can determine a zero part, and rougher ones can leave it open: then choose once more.
    for _ in range(2 if problem.is_smoothed else 0):
        solution, log_strengths, added = smooth(problem, maxima, tolerance)
        before, stabiliser = maxima.stabilised, Stabiliser(problem, log_strengths, tolerance)
        maxima = stabiliser.review(solution, ~before, solution.params.copy() if before.all() else None)
        maxima.smoothing_covariance = added
        if (maxima.stabilised == before).all():
            break
    return maxima


def verified(problem: Problem, maxima: Maxima) -> tuple[Problem, Maxima]:
    """Refuse a single problem's solution if it is none, and give a random intercept all the nodes that it needs."""
    if not np.isfinite(maxima.solution.value[0]):
        raise ValueError(
            f"No coefficients were found that give every row a valid mean in this model ({problem.family.title}). "
            "Choose a link that suits y, such as the family's default or 'log', and check any offset."
        )
    if not problem.n_nodes:
        return problem, maxima
    penalty = problem.penalty(maxima.log_strengths)
    problem, solution = with_enough_nodes(Maximiser(problem, penalty, maxima.priors), maxima.solution)
    reference = solution
    if maxima.priors:
        reference = Maximiser(problem, penalty, maxima.widest).maximise(maxima.reference.params, 1e-8)
    return problem, replace(maxima, solution=solution, reference=reference)
