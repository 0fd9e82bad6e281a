"""Fit one problem from start to record."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import block_diagonal, inverse_of_positive
from skzinb._solver.boundary import Boundary, find_boundary, remaining_axes
from skzinb._solver.grouped import GroupedLikelihood, Grouping
from skzinb._solver.likelihood import alpha_of
from skzinb._solver.newton import MAX_ITER, TOLERANCE, Solution
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit, Smooth
from skzinb._solver.rows import Block
from skzinb._solver.search import find_maximum, with_enough_nodes
from skzinb._solver.smoothing import smooth, starting_smoothness, total_penalty, with_positive_data
from skzinb._solver.statistics import examine


def fit(problem: Problem, *, intercept: bool = True, max_iter: int = MAX_ITER, n_starts: int | None = None) -> Fit:
    """Fit a single problem. ``intercept`` says whether its null model has one."""
    solution, smoothness, added = solve(problem, max_iter, n_starts)
    return finish(problem, solution, smoothness[0], None if added is None else added[0], max_iter, intercept=intercept)


def solve(problem: Problem, max_iter: int, n_starts: int | None) -> tuple[Solution, Array, Array | None]:
    """Maximise a stack of likelihoods, choosing any smoothing by REML. Return what ``smooth`` does."""
    smoothness = starting_smoothness(problem)
    if not problem.ranks:
        return find_maximum(problem, None, TOLERANCE, max_iter, n_starts), smoothness, None
    rough = find_maximum(problem, total_penalty(problem, smoothness), 1e-2, max_iter, n_starts)
    return smooth(problem, rough, smoothness, TOLERANCE, max_iter)


def finish(
    problem: Problem, solution: Solution, smoothness: Array, added: Array | None, max_iter: int, *, intercept: bool
) -> Fit:
    """Turn the solution of a single problem into its record."""
    return _record(*settled(problem, solution, smoothness, max_iter), smoothness, added, intercept=intercept)


def settled(problem: Problem, solution: Solution, smoothness: Array, max_iter: int) -> tuple[Problem, Solution]:
    """Refuse a single problem's solution if it is none, and give a random intercept all the nodes that it needs."""
    if not isfinite(solution.value[0]):
        raise ValueError(
            f"No coefficients were found that give every row a valid mean in this model ({problem.family.title}). "
            "Choose a link that suits y, such as the family's default or 'log', and check any offset."
        )
    if problem.n_nodes:
        penalty = total_penalty(problem, smoothness[None]) if problem.ranks else None
        return with_enough_nodes(problem, solution, penalty, max_iter)
    return problem, solution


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


def _record(problem: Problem, solution: Solution, smoothness: Array, added: Array | None, *, intercept: bool) -> Fit:
    """Examine the one solution and write down all that later work needs."""
    family, totals = problem.family, problem.totals
    working, information, value = solution.params[0].copy(), solution.information[0], float(solution.value[0])
    penalty = total_penalty(problem, smoothness) if problem.ranks else None
    if penalty is not None:
        value += working @ penalty @ working / 2
    boundary = find_boundary(problem, working, value, information, penalty)
    working[problem.n_coefficients :][boundary.at_zero] = 0

    seen = examine(problem, working, value, boundary.threshold, intercept=intercept)
    if seen.information is not None:
        information = seen.information if penalty is None else seen.information + penalty
    elif penalty is not None and family.is_mixture:
        information = with_positive_data(problem, information, smoothness)
    bread, definite = _invert(problem, information, boundary)
    smooths = _smooths(problem, bread, smoothness)
    shrinkage = 0.0 if penalty is None else float(np.vdot(bread, penalty))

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
        smoothing_covariance=added,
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
        converged=bool(solution.converged[0]) and definite,
        n_iter=int(solution.n_iter[0]),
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
