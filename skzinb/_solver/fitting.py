"""Fit one problem from start to record."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.axes import trace_of_solution
from skzinb._core.linalg import block_diagonal, inverse_of_positive
from skzinb._solver.boundary import Boundary, find_boundary, remaining_axes
from skzinb._solver.climbing import Climber
from skzinb._solver.grouped import GroupedLikelihood, Grouping
from skzinb._solver.likelihood import alpha_of
from skzinb._solver.maxima import Maxima, allowance_for_skew
from skzinb._solver.newton import MAX_ITER, TOLERANCE, Solution
from skzinb._solver.prior import Prior, log_priors
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit, Smooth, Stabilisation
from skzinb._solver.rows import Block
from skzinb._solver.search import with_enough_nodes
from skzinb._solver.smoothing import smooth, starting_smoothness, total_penalty, with_positive_data
from skzinb._solver.stabilising import Stabiliser
from skzinb._solver.statistics import examine

# The tolerance of the fit from which the smoothing is first chosen.
_BEFORE_SMOOTHING = 1e-2


@dataclass(frozen=True, eq=False)
class Solved:
    """A stack's maxima, with the smoothing that was chosen for them.

    Attributes
    ----------
    smoothing_covariance : ndarray or None
        What the uncertainty of the smoothing parameters adds to each covariance.
    """

    maxima: Maxima
    smoothness: Array
    smoothing_covariance: Array | None = None

    def single(self, index: int) -> Solved:
        added = None if self.smoothing_covariance is None else self.smoothing_covariance[[index]]
        return Solved(self.maxima.single(index), self.smoothness[[index]], added)


def fit(problem: Problem, *, intercept: bool = True, max_iter: int = MAX_ITER, n_starts: int | None = None) -> Fit:
    """Fit a single problem. ``intercept`` says whether its null model has one."""
    return finish(problem, solve(problem, max_iter, n_starts).single(0), max_iter, intercept=intercept)


def climber_at(
    problem: Problem, smoothness: Array, max_iter: int = MAX_ITER, priors: tuple[Prior, ...] = ()
) -> Climber:
    """Return the climber of a stack under fixed smoothing."""
    return Climber(problem, total_penalty(problem, smoothness) if problem.ranks else None, max_iter, priors)


def solve(problem: Problem, max_iter: int, n_starts: int | None) -> Solved:
    """Maximise a stack of likelihoods, choosing any smoothing by REML."""
    smoothness = starting_smoothness(problem)
    climber = climber_at(problem, smoothness, max_iter)
    maxima = Stabiliser(climber, _BEFORE_SMOOTHING if problem.ranks else TOLERANCE, n_starts).from_scratch()
    return smoothed(problem, maxima, smoothness, TOLERANCE, max_iter)


def smoothed(problem: Problem, maxima: Maxima, smoothness: Array, tolerance: float, max_iter: int) -> Solved:
    """Choose any smoothing under the widest priors, given rough maxima at ``smoothness``."""
    added = None
    # Smoother curves can determine a zero part, and rougher ones can leave it vague: then choose once more.
    for _ in range(2 if problem.ranks else 0):
        solution, smoothness, added = smooth(problem, maxima.reference, smoothness, tolerance, max_iter, maxima.widest)
        before, stabiliser = maxima.stabilised, Stabiliser(climber_at(problem, smoothness, max_iter), tolerance)
        maxima = stabiliser.review(solution, ~before, solution.params.copy() if before.all() else None)
        if (maxima.stabilised == before).all():
            break
    return Solved(maxima, smoothness, added)


def finish(problem: Problem, solved: Solved, max_iter: int, *, intercept: bool) -> Fit:
    """Turn the solution of a single problem into its record."""
    return _record(*settled(problem, solved, max_iter), intercept=intercept)


def settled(problem: Problem, solved: Solved, max_iter: int) -> tuple[Problem, Solved]:
    """Refuse a single problem's solution if it is none, and give a random intercept all the nodes that it needs."""
    maxima = solved.maxima
    if not isfinite(maxima.solution.value[0]):
        raise ValueError(
            f"No coefficients were found that give every row a valid mean in this model ({problem.family.title}). "
            "Choose a link that suits y, such as the family's default or 'log', and check any offset."
        )
    if not problem.n_nodes:
        return problem, solved
    problem, solution = with_enough_nodes(
        climber_at(problem, solved.smoothness, max_iter, maxima.priors), maxima.solution
    )
    reference = solution
    if maxima.priors:
        reference = climber_at(problem, solved.smoothness, max_iter, maxima.widest).climb(maxima.reference.params, 1e-8)
    return problem, replace(solved, maxima=replace(maxima, solution=solution, reference=reference))


def unpenalised_value(problem: Problem, maxima: Maxima, penalty: Array | None) -> Array:
    """Return the objective of each estimate without its penalty and priors."""
    working = maxima.solution.params
    value = maxima.solution.value - log_priors(problem, maxima.priors, working)[0]
    return value if penalty is None else value + np.vecdot((penalty @ working[..., None])[..., 0], working) / 2


def shrinkage_of(problem: Problem, maxima: Maxima, penalty: Array | None) -> Array:
    """Return how many parameters' worth of each estimate its priors and penalty supply, not the data."""

    def supplied(solution: Solution, priors: tuple[Prior, ...]) -> Array:
        precision = log_priors(problem, priors, solution.params)[1] + (0 if penalty is None else penalty)
        return np.nan_to_num(
            trace_of_solution(solution.information + problem.ridge, precision, problem.likelihood.metric)
        )

    # Choosing a narrower prior from the data costs one parameter, but never more than it saves.
    shrinkage = np.maximum(supplied(maxima.solution, maxima.priors) - 1, supplied(maxima.reference, maxima.widest))
    # A mixture's likelihood can curve upwards, which would count for less than no parameter.
    return shrinkage.clip(0, sum(len(problem.parts[own.part].gram) for own in maxima.priors) + sum(problem.ranks))


def natural(problem: Problem, working: Array) -> Array:
    """Return the user's parameters for a stack of working ones."""
    out = working.copy()
    if problem.n_nodes:
        out[:, -1] = np.abs(out[:, -1])
    if problem.family.has_alpha:
        out[:, problem.n_coefficients] = alpha_of(np.minimum(np.abs(out[:, problem.n_coefficients]), 50))
    return out if problem.combinations is None else out @ problem.combinations.T


def natural_slopes(problem: Problem, working: Array) -> Array:
    """Return the derivative of each working parameter's natural form, for a stack."""
    slopes, scalars = np.ones(working.shape), working[:, problem.n_coefficients :]
    if problem.n_nodes:
        slopes[:, -1] = np.copysign(1, scalars[:, -1])
    if problem.family.has_alpha:
        slopes[:, problem.n_coefficients] = np.sinh(2 * scalars[:, 0].clip(-50, 50))
    return slopes


def loglik_of(problem: Problem, value: Any) -> Array:
    """Return the log-likelihood, with all its constants, from the unpenalised objective."""
    totals = problem.totals
    return totals.constant + problem.family.profiled_loglik(-2 * value, totals.n, totals.weight, totals.log_weights)


def _record(problem: Problem, solved: Solved, *, intercept: bool) -> Fit:
    """Examine the one solution and write down all that later work needs."""
    family, totals, maxima, smoothness = problem.family, problem.totals, solved.maxima, solved.smoothness[0]
    solution, priors = maxima.solution, maxima.priors
    penalty = total_penalty(problem, smoothness) if problem.ranks else None
    working, value = solution.params[0].copy(), unpenalised_value(problem, maxima, penalty).item()
    boundary = find_boundary(problem, working, value, solution.information[0], [own.part for own in priors])
    working[problem.n_coefficients :][boundary.at_zero] = 0

    information = maxima.reference.information[0]
    seen = examine(problem, working, value, boundary.threshold, intercept=intercept)
    if seen.information is not None:
        information = seen.information if penalty is None else seen.information + penalty
        if priors:
            information = information + log_priors(problem, priors, working[None])[1][0]
    elif penalty is not None and family.is_mixture:
        information = with_positive_data(problem, information, smoothness)
    bread, definite = _invert(problem, information, boundary)
    smooths, stabilisation = _smooths(problem, bread, smoothness), None
    shrinkage = 0.0 if penalty is None else float(np.vdot(bread, penalty))
    if priors:
        shrinkage = shrinkage_of(problem, maxima, None if penalty is None else penalty[None]).item()
        separated = np.zeros(0, bool) if maxima.separated is None else maxima.separated[0]
        reference = np.where(
            np.pad(boundary.at_zero, (problem.n_coefficients, 0)), 0, maxima.aligned_reference(problem)[0]
        )
        allowance = allowance_for_skew(problem, maxima, bread, penalty)
        stabilisation = Stabilisation(
            priors, maxima.widest, reference, maxima.reference.value.item(), separated, allowance
        )

    widths = [len(part.sizes) for part in problem.parts]
    sizes = np.concatenate([*(part.sizes for part in problem.parts), np.ones(problem.n_scalars)])
    aliased = block_diagonal([*(part.aliases for part in problem.parts), np.zeros((problem.n_scalars, 0))])
    diverging = boundary.flat if problem.combinations is None else problem.combinations @ boundary.flat
    return Fit(
        family=family,
        spans=tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0))),
        params=natural(problem, working[None])[0],
        working=working,
        combinations=problem.combinations,
        part_combinations=tuple(part.combinations for part in problem.parts),
        slopes=natural_slopes(problem, working[None])[0],
        bread=bread,
        smoothness=smoothness,
        penalty=penalty,
        smoothing_covariance=None if solved.smoothing_covariance is None else solved.smoothing_covariance[0],
        smooths=smooths,
        sizes=sizes,
        aliased=_unit_length(aliased, sizes),
        diverging=_unit_length(diverging, sizes),
        at_zero=np.concatenate([np.zeros(sum(widths), bool), boundary.at_zero]),
        ranges=seen.ranges,
        at_limit=seen.at_limit,
        value=value,
        loglik=float(loglik_of(problem, np.array([value]))[0]),
        df=problem.width + family.has_scale - shrinkage,
        n=totals.n,
        n_rows=totals.n_rows,
        total_weight=float(totals.weight[0]),
        zero_share=float(totals.zeros[0] / totals.weight[0]),
        mean_response=float(totals.response[0] / totals.weight[0]),
        deviances=seen.deviances,
        n_nodes=problem.n_nodes,
        effects=_effects(problem, working),
        converged=bool(solution.converged[0] and maxima.reference.converged[0]) and definite,
        n_iter=int(solution.n_iter[0]),
        prior=problem.prior,
        stabilisation=stabilisation,
    )


def _unit_length(directions: Array, sizes: Array) -> Array:
    """Scale the directions, and clear the rounding from the parameters that they do not move."""
    if not directions.size:
        return directions
    directions = directions / np.linalg.norm(directions * sizes[:, None], axis=0)
    return directions * (np.abs(directions) * sizes[:, None] > 1e-9)


def _invert(problem: Problem, information: Array, boundary: Boundary) -> tuple[Array, bool]:
    """Invert the information on the directions that the data determine; say if it is positive there."""
    whole = isinstance(information, np.ndarray) and not (boundary.flat.size or np.count_nonzero(boundary.at_zero))
    if whole and (inverse := inverse_of_positive(information, problem.likelihood.fixed_factor)) is not None:
        return inverse, True
    axes = remaining_axes(problem, information, boundary.at_zero, boundary.flat)
    return axes.inverse(), bool((axes.curvature > 0).all())


def _smooths(problem: Problem, bread: Array, smoothness: Array) -> tuple[Smooth, ...]:
    if not problem.ranks:
        return ()
    combinations = np.eye(problem.width) if problem.combinations is None else problem.combinations
    out, start, weights = [], 0, iter(np.exp(smoothness) * problem.totals.weight[0])
    for part in problem.parts:
        for penalty in part.own_penalties:
            columns = slice(start + penalty.columns.start, start + penalty.columns.stop)
            values, vectors = np.linalg.eigh(combinations[columns] @ bread @ combinations[columns].T)
            seen = values > 1e-13 * values[-1]
            root = vectors[:, seen] * np.sqrt(values[seen])
            # Along these axes the penalty supplies a share of the precision, and the data the rest.
            shares, axes = np.linalg.eigh(root.T @ penalty.matrix @ root * next(weights))
            rank = max(1, int(np.ceil((1 - shares**2).sum() - 0.05)))
            contrasts = (vectors[:, seen] / np.sqrt(values[seen]) @ axes[:, :rank]).T
            out.append(Smooth(columns, float((1 - shares).sum()), contrasts))
        start += len(part.sizes)
    return tuple(out)


def _block_modes(likelihood: GroupedLikelihood, working: Array, block: Block) -> list[tuple[Array, Array]]:
    assert block.groups is not None
    modes = likelihood.posterior(block, working[None], np.zeros(1, int)).modes
    return [(block.groups[Grouping(block).starts], modes * working[-1])]


def _effects(problem: Problem, working: Array) -> Array | None:
    if not isinstance(problem.likelihood, GroupedLikelihood):
        return None
    found = problem.rows.sum(partial(_block_modes, problem.likelihood, working))
    codes, modes = map(np.concatenate, zip(*found, strict=True))
    return np.bincount(codes, modes)
