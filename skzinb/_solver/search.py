"""Find the highest maximum of each problem in a stack."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._solver.grouped import NODE_COUNTS
from skzinb._solver.newton import Solution, maximise
from skzinb._solver.objective import Objective, Penalised
from skzinb._solver.problem import Problem
from skzinb._solver.starts import MixtureStarts, first_guess, flat_guess

_SAME_HEIGHT = 1e-3
_ROUGH = 1e-2


def _objective(problem: Problem, penalty: Array | None) -> Objective:
    return problem.likelihood if penalty is None else Penalised(problem.likelihood, penalty)


def compete(objective: Objective, starts: Array, owners: Array, tolerance: float, max_iter: int) -> tuple[Solution, Array]:
    """Climb from starts of shape (problems, rivals, p). Return each problem's best, and whether all agreed."""
    count, rivals, width = starts.shape
    ends = maximise(
        objective, starts.reshape(-1, width), owners.repeat(rivals), tolerance=tolerance, max_iter=max_iter, rivals=rivals
    )
    values = ends.value.reshape(count, rivals)
    unit = objective.unit(values.max(axis=1))
    # Of ends equally high, prefer a verified one.
    best = (values + 1e-7 * np.reshape(unit, (-1, 1)) * ends.converged.reshape(count, rivals)).argmax(axis=1)
    level = values.max(axis=1) - _SAME_HEIGHT * unit
    agreed = (ends.joined.reshape(count, rivals) | (values > level[:, None])).all(axis=1)
    return ends.take(best + rivals * np.arange(count)), agreed


def keep_better(solution: Solution, at: Array, other: Solution) -> None:
    """Replace the solutions ``at`` by those of ``other`` that are higher."""
    margin = np.where(solution.converged[at] > other.converged, 1e-4, np.where(solution.converged[at], 1e-7, -1e-7))
    higher = other.value > solution.value[at] + margin
    solution.put(at[higher], other.take(higher))


def _from_scratch(problem: Problem, penalty: Array | None, tolerance: float, max_iter: int) -> tuple[Solution, Array]:
    objective, owners = _objective(problem, penalty), np.arange(problem.n_problems)
    guess = first_guess(problem, penalty)
    if problem.family.is_mixture:
        return compete(objective, MixtureStarts(problem, owners, guess).typical(), owners, tolerance, max_iter)
    solution = maximise(objective, guess, tolerance=tolerance, max_iter=max_iter)
    if (failed := np.flatnonzero(~solution.converged)).size:
        again = maximise(objective, flat_guess(problem)[failed], failed, tolerance=tolerance, max_iter=max_iter)
        keep_better(solution, failed, again)
    return solution, np.ones(len(owners), bool)


def _by_way_of_a_sample(
    problem: Problem, penalty: Array | None, tolerance: float, max_iter: int
) -> tuple[Solution, Array]:
    """Do the early climbing on a sample, where it is cheap."""
    n_rows, enough = problem.totals.n_rows, max(3000, 40 * problem.width)
    share = min(max(enough, n_rows / 16), max(enough, 250_000)) / n_rows
    if share > 0.25 and problem.rows.in_memory:
        return _from_scratch(problem, penalty, tolerance, max_iter)
    sample = problem.on(problem.rows.sample(share))
    # A weak ridge keeps a level that the sample lacks, or shows only zeros of, near the start.
    ridge = problem.likelihood.metric[None] * (1e-2 * sample.likelihood.unit(np.ones(1)) * problem.family.unit_free)
    rough, agreed = _by_way_of_a_sample(sample, ridge + (0 if penalty is None else penalty * min(share, 1)), _ROUGH, max_iter)
    solution = maximise(_objective(problem, penalty), rough.params, tolerance=tolerance, max_iter=max_iter)
    if (failed := np.flatnonzero(~solution.converged)).size and not problem.family.is_mixture:
        keep_better(solution, failed, _from_scratch(problem, penalty, tolerance, max_iter)[0].take(failed))
    return solution, agreed


def find_maximum(
    problem: Problem, penalty: Array | None, tolerance: float, max_iter: int, n_starts: int | None = None
) -> Solution:
    """Return the best solution of each problem. ``n_starts`` forces a search of that size."""
    if problem.n_nodes:
        return _with_random_intercept(problem, penalty, tolerance, max_iter, n_starts)
    solution, agreed = _by_way_of_a_sample(problem, penalty, tolerance, max_iter)
    return solution


def _with_random_intercept(
    problem: Problem, penalty: Array | None, tolerance: float, max_iter: int, n_starts: int | None
) -> Solution:
    fixed, owners = replace(problem, n_nodes=0), np.arange(problem.n_problems)
    own_penalty = None if penalty is None else penalty[:, :-1, :-1]
    plain = find_maximum(fixed, own_penalty, _ROUGH, max_iter, n_starts).params
    starts = plain[:, None].copy()
    if problem.family.is_mixture:
        # The groups may explain zeros that the plain fit took for structural, or the reverse.
        sample = fixed.on(fixed.rows.sample(20_000 / fixed.totals.n_rows))
        starts = np.concatenate([starts, MixtureStarts(sample, owners, first_guess(sample, own_penalty)).typical()], axis=1)
    if problem.family.has_alpha:
        starts[..., -1] = np.maximum(0.7 * np.abs(starts[..., -1]), 0.1)
    starts = np.concatenate([starts, np.full((*starts.shape[:2], 1), 0.6)], axis=2)
    return compete(_objective(problem, penalty), starts, owners, tolerance, max_iter)[0]


def with_enough_nodes(problem: Problem, solution: Solution, penalty: Array | None, max_iter: int) -> tuple[Problem, Solution]:
    """Add quadrature nodes until more of them move neither the log-likelihood nor its maximum."""
    for n_nodes in NODE_COUNTS[1:]:
        finer = replace(problem, n_nodes=n_nodes)
        refined = maximise(_objective(finer, penalty), solution.params, tolerance=1e-8, max_iter=max_iter)
        settled = np.abs(refined.value - solution.value).max() < 1e-3 + 1e-7 * np.abs(solution.value).max()
        problem, solution = finer, replace(refined, n_iter=refined.n_iter + solution.n_iter)
        if settled:
            break
    return problem, solution
