"""Find the highest maximum of each problem in a stack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skzinb._core import Array
from skzinb._solver.climbing import CLEAR, Climber, keep_better, vagueness
from skzinb._solver.grouped import NODE_COUNTS
from skzinb._solver.mixture_starts import MixtureStarts, WideStarts, without_zero_part
from skzinb._solver.newton import Solution
from skzinb._solver.problem import Problem
from skzinb._solver.rows import LocalRows
from skzinb._solver.starts import first_guess

_ROUGH = 1e-2
# Under this standard error of logit π, one start ends the search.
_WELL_DETERMINED = 0.125
_MOST_ROWS_SEARCHED = 20_000
_MANY_GROUPS, _MANY_ROWS = 3000, 50_000


def find_maximum(climber: Climber, tolerance: float, n_starts: int | None = None) -> Solution:
    """Return the highest maximum that a wide search finds. ``n_starts`` forces a search of about that size."""
    problem, totals = climber.problem, climber.problem.totals
    if problem.n_nodes:
        return with_random_intercept(climber, tolerance, partial(find_maximum, n_starts=n_starts))
    if not problem.family.is_mixture or n_starts == 1:
        return climber.first_maximum(tolerance)
    solution = climber.first_maximum(tolerance)
    vague = vagueness(problem, solution)
    trusted = needs_no_rival(problem, vague) & solution.converged & (n_starts is None)
    owners = (~trusted & (totals.zeros > 0) & (totals.response > 0)).nonzero()[0]
    if owners.size and (sampled := _on_search_sample(climber)) is not None:
        starts = np.stack([solution.params[owners], find_maximum(sampled, _ROUGH, n_starts).params[owners]], axis=1)
        keep_better(solution, owners, climber.compete(starts, owners, tolerance))
    elif owners.size:
        _search_widely(climber, solution, owners, vague[owners] < CLEAR, tolerance, n_starts)
        climber.finish(solution, owners[solution.converged[owners]], tolerance)
    return solution


def needs_no_rival(problem: Problem, vague: Array) -> Array:
    """Say which fits, of this ``vagueness``, determine the inflation so well that one start ends the search."""
    # A model that is wrong can have several sharp maxima at any n, so more rows earn no more trust.
    return vague * max(problem.totals.n_rows / 1000, 1) ** 0.5 < _WELL_DETERMINED


def _on_search_sample(climber: Climber) -> Climber | None:
    """Return the climber on the sample that is searched in place of many rows, or None if they are few."""
    problem, penalty, share = climber.problem, climber.penalty, _MOST_ROWS_SEARCHED / climber.problem.totals.n_rows
    if share > 0.8 and problem.rows.in_memory:
        return None
    sample = problem.on(problem.rows.sample(share))
    return replace(climber, problem=sample, penalty=None if penalty is None else penalty * min(share, 1))


def best_of_few(
    climber: Climber, tolerance: float, owners: Array | None = None, n_starts: int | None = None
) -> Solution:
    """Return some problems' best maxima from a few starts, which is enough where a prior rules steps out."""
    problem = climber.problem
    owners = np.arange(problem.n_problems) if owners is None else owners
    if problem.n_nodes:
        return with_random_intercept(climber, tolerance, partial(best_of_few, n_starts=n_starts), owners)
    if not problem.family.is_mixture or n_starts == 1:
        return climber.first_maximum(tolerance).take(owners)
    if (sampled := _on_search_sample(climber)) is not None:
        return climber.climb(best_of_few(sampled, _ROUGH, owners).params, tolerance, owners)
    return climber.compete(MixtureStarts(problem, owners, climber.guess[owners]).few(), owners, tolerance)


def _planes_worth_trying(width: int) -> int:
    """More columns allow more planes, but past ten each climb is dear and the best is out of reach."""
    return min(max(2 * (width - 1), 4 * (width - 2)), 16) if width <= 10 else 6


def _search_widely(
    climber: Climber, solution: Solution, owners: Array, clear: Array, tolerance: float, n_starts: int | None
) -> None:
    """Improve the solutions of some problems in place."""
    problem, penalty, width = climber.problem, climber.penalty, len(climber.problem.parts[1].gram)
    others = np.delete(np.arange(problem.width), problem.spans[1])
    own_penalty = None if penalty is None else penalty[:, others[:, None], others]
    plain, bases = Climber(without_zero_part(problem), own_penalty, climber.max_iter), climber.guess[owners]
    # This only places the starts, so it can be rough.
    counts = plain.climb(bases[:, others], 30.0, owners)
    bases[:, others], before = counts.params, solution.value[owners]
    # Inflation that gains much on the plain count model is not outdone by a few zeros in a corner.
    strong = ((before - counts.value) / climber.objective.unit(before) > 8 + 4 * width) & clear & (n_starts is None)
    # With few rows that settles it. With many, a wrong model's other maxima are worth a smaller search.
    keep = ~strong | (problem.totals.n_rows > 2000)
    owners, bases, strong = owners[keep], bases[keep], strong[keep]
    if not owners.size:
        return
    size = _planes_worth_trying(width) if n_starts is None else n_starts // 3 * (width > 1)
    starts = list(np.hstack([solution.params[owners, None], MixtureStarts(problem, owners, bases).typical()]))
    for i in range(len(owners) if size else 0):
        planes = WideStarts(problem, owners[[i]], bases[[i]]).many(min(size, 5) if strong[i] else size)
        starts[i] = np.vstack([starts[i], planes[0]])
    # The first maximum runs along, so that starts which join it or cannot catch it stop early.
    for count in set(map(len, starts)):
        which = [i for i, own in enumerate(starts) if len(own) == count]
        keep_better(
            solution, owners[which], climber.compete(np.array([starts[i] for i in which]), owners[which], tolerance)
        )


def with_random_intercept(
    climber: Climber, tolerance: float, search: Callable[[Climber, float], Solution], owners: Array | None = None
) -> Solution:
    """Return some problems' maxima, starting from what a search finds without the random intercept."""
    problem, penalty = climber.problem, climber.penalty
    fixed, owners = replace(problem, n_nodes=0), np.arange(problem.n_problems) if owners is None else owners
    own_penalty = None if penalty is None else penalty[:, :-1, :-1]
    starts = search(replace(climber, problem=fixed, penalty=own_penalty), _ROUGH).params[owners, None]
    if problem.family.is_mixture:
        # The groups may explain zeros that the plain fit took for structural, or the reverse.
        sample = fixed.on(fixed.rows.sample(20_000 / fixed.totals.n_rows))
        starts = np.hstack([starts, MixtureStarts(sample, owners, first_guess(sample, own_penalty)[owners]).typical()])
    if problem.family.has_alpha:
        starts[..., -1] = np.maximum(0.7 * np.abs(starts[..., -1]), 0.1)
    starts = np.concatenate([starts, np.full((*starts.shape[:2], 1), 0.6)], axis=2)
    if starts.shape[1] > 1:
        coarse = replace(climber, problem=replace(problem, n_nodes=5))
        starts = coarse.compete(starts, owners, _ROUGH).params[:, None]
    return climber.compete(_nearer(climber, starts), owners, tolerance)


def _nearer(climber: Climber, starts: Array) -> Array:
    """With many groups, climb on a sixteenth of them first."""
    problem, whole = climber.problem, climber.problem.rows.local("random_intercept").whole
    if problem.n_problems > 1 or whole.groups is None or whole.groups[-1] < _MANY_GROUPS or whole.n_rows < _MANY_ROWS:
        return starts
    sample = problem.on(LocalRows(whole.take(np.flatnonzero(whole.groups % 16 == 0))))
    rough = climber.on_sample(sample, 1 / 16).climb(starts[0], 1.0)
    # σ = 0 is a stationary point, which the other groups could not leave.
    return rough.params[None] if rough.converged[0] and abs(rough.params[0, -1]) > 0.1 else starts


def with_enough_nodes(climber: Climber, solution: Solution) -> tuple[Problem, Solution]:
    """Add quadrature nodes until more of them move neither the log-likelihood nor its maximum."""
    for n_nodes in NODE_COUNTS[1:]:
        problem, coarse = replace(climber.problem, n_nodes=n_nodes), solution
        solution = replace(climber, problem=problem).climb(coarse.params, 1e-8)
        solution.n_iter += coarse.n_iter
        if np.abs(solution.value - coarse.value).max() < 1e-3 + 1e-7 * np.abs(coarse.value).max():
            break
    return problem, solution
