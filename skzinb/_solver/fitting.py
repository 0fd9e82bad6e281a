"""Fit a problem from start to record."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._solver.likelihood.modes import NO_MODE
from skzinb._solver.maximum.local import ROUGH, Maximiser
from skzinb._solver.maximum.mixed_search import with_enough_nodes
from skzinb._solver.optimiser.newton import TOLERANCE, Solution, maximise
from skzinb._solver.optimiser.objective import Objective
from skzinb._solver.problem.prior import Prior, penalised
from skzinb._solver.problem.problem import Problem
from skzinb._solver.record.effects import Effects
from skzinb._solver.record.fit import Fit
from skzinb._solver.record.recording import record_one
from skzinb._solver.strength.maxima import Maxima
from skzinb._solver.strength.smoothing import smooth, starting_strengths
from skzinb._solver.strength.stabilising import Stabiliser

# The tolerances of the ascent that finds a mixed model's maximum, and of the one that confirms it.
_BEFORE_VERIFYING, _VERIFIED = 1e-6, 1e-8
# Each step of the second costs a pass for every parameter.
_VERIFYING_STEPS = 50
# The share of the residual standard deviation that REML's start adds to each random one.
_OFF_ZERO = 0.05
# A residual standard deviation under this share of y's is lost in rounding beside the groups'.
_EXACT = 1e-4
_EXACT_FIT = "The model fits y all but exactly, which leaves no variances to estimate. Check y and the terms."


def fit(problem: Problem, *, intercept: bool = True) -> Fit:
    """Fit a single problem. ``intercept`` says whether its null model has one."""
    return examined(problem, solve(problem).single(0), intercept=intercept)


def examined(problem: Problem, maxima: Maxima, *, intercept: bool) -> Fit:
    """Return the record of a single problem's maximum. Under REML that leads to a second one."""
    if problem.random and problem.family.is_scaled and not np.ptp(problem.rows.local("A random effect").whole.y):
        raise ValueError(_EXACT_FIT)
    problem, maxima = verified(problem, maxima)
    plain = record_one(problem, maxima, intercept=intercept)
    if not problem.family.is_normal:
        return plain
    residual = np.sqrt(plain.dispersion / problem.totals.average_precision.item()) / problem.predictor_unit
    if residual < _EXACT and not plain.converged:
        raise ValueError(_EXACT_FIT)
    if not problem.settings.restricted:
        return plain
    likelihood, start = problem.laplace.restricted(plain.penalty), maxima.solution.params.copy()
    for at, *_ in problem.layout.mirrored:
        # REML can find a variance where maximum likelihood has none, but not from that stationary point.
        start[0, at] = np.copysign(np.hypot(start[0, at], _OFF_ZERO * residual), start[0, at])
    near = _ascend(problem, maxima, likelihood, (), start)
    solution = _ascend(problem, maxima, likelihood.precise(), (), near.params)
    maxima = replace(maxima, solution=solution, reference=solution)
    restricted = record_one(problem, maxima, intercept=intercept, is_restricted=True)
    # Nothing is predicted from the first fit.
    plain = replace(plain, effects=plain.effects and Effects((), uncertainty=plain.effects.uncertainty))
    # A penalised model's criterion lacks constants that would make it a likelihood.
    return replace(restricted, unrestricted=plain, loglik=plain.loglik if problem.is_smoothed else restricted.loglik)


def _ascend(problem: Problem, maxima: Maxima, likelihood: Objective, priors: Sequence[Prior], start: Array) -> Solution:
    objective = penalised(likelihood, problem, priors, problem.penalty(maxima.log_strengths))
    steps = min(problem.settings.max_iter, _VERIFYING_STEPS)
    solution = maximise(objective, start, tolerance=_VERIFIED, max_iter=steps)
    if not np.isfinite(solution.value[0]):
        raise ValueError(NO_MODE)
    return replace(solution, n_iter=solution.n_iter + maxima.solution.n_iter - 1)


def solve(problem: Problem) -> Maxima:
    """Maximise a stack of likelihoods, choosing any priors and smoothing."""
    tolerance = _BEFORE_VERIFYING if problem.random else TOLERANCE
    stabiliser = Stabiliser(unshaped(problem), starting_strengths(problem), ROUGH if problem.is_smoothed else tolerance)
    return smoothed(problem, stabiliser.from_scratch(), tolerance)


def smoothed(problem: Problem, maxima: Maxima, tolerance: float) -> Maxima:
    """Choose any smoothing under the widest priors, given rough maxima."""
    shaped, problem = problem, unshaped(problem)
    # Smoother curves can determine a zero part, and rougher ones can leave it open: then choose once more.
    for _ in range(2 if problem.is_smoothed else 0):
        solution, log_strengths, added = smooth(problem, maxima, tolerance)
        before, stabiliser = maxima.stabilised, Stabiliser(problem, log_strengths, tolerance)
        maxima = stabiliser.review(solution, ~before, solution.params.copy() if before.all() else None)
        maxima.smoothing_covariance = added
        if (maxima.stabilised == before).all():
            break
    if shaped.walls is None:
        return maxima
    penalty = shaped.penalty(maxima.log_strengths)
    solution = reference = Maximiser(shaped, penalty, maxima.priors).maximise(maxima.solution.params, tolerance)
    if maxima.priors:
        reference = Maximiser(shaped, penalty, maxima.widest).maximise(maxima.reference.params, tolerance)
    return replace(
        maxima, solution=replace(solution, n_iter=solution.n_iter + maxima.solution.n_iter), reference=reference
    )


def unshaped(problem: Problem) -> Problem:
    """Return the problem with its smooths free to take any shape, as they are while their smoothness is chosen."""
    return problem if problem.walls is None else replace(problem, stiffness=0)


def verified(problem: Problem, maxima: Maxima) -> tuple[Problem, Maxima]:
    """Refuse a single problem's solution if it is none, and give random effects exact information or more nodes."""
    if not np.isfinite(maxima.solution.value[0]):
        raise ValueError(
            f"No coefficients were found that give every row a valid mean in this model ({problem.family.title}). "
            "Choose a link that suits y, such as the family's default or 'log', and check any offset."
        )
    if not problem.random:
        return problem, maxima
    if not problem.n_nodes:
        precise = problem.laplace.precise()
        solution = reference = _ascend(problem, maxima, precise, maxima.priors, maxima.solution.params)
        if maxima.priors:
            reference = _ascend(problem, maxima, precise, maxima.widest, maxima.reference.params)
        return problem, replace(maxima, solution=solution, reference=reference)
    penalty = problem.penalty(maxima.log_strengths)
    problem, solution = with_enough_nodes(Maximiser(problem, penalty, maxima.priors), maxima.solution)
    reference = solution
    if maxima.priors:
        reference = Maximiser(problem, penalty, maxima.widest).maximise(maxima.reference.params, _VERIFIED)
    return problem, replace(maxima, solution=solution, reference=reference)
