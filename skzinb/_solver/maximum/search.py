"""Find the highest maximum of each problem in a stack."""

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._families import ZERO
from skzinb._solver.maximum.local import RELIABLE_ERROR, ROUGH, Maximiser, keep_better, zero_coefficient_error
from skzinb._solver.maximum.mixed_search import with_random_effects
from skzinb._solver.maximum.mixture_starts import MixtureStarts, WideStarts
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.problem import Problem

# Under this standard error of logit π, one start ends the search.
_WELL_DETERMINED = 0.125


def wide_search(maximiser: Maximiser, tolerance: float) -> Solution:
    """Return the highest maximum that a wide search finds. ``n_starts`` forces a search of about that size."""
    problem, totals, n_starts = maximiser.problem, maximiser.problem.totals, maximiser.problem.settings.n_starts
    if problem.random:
        return with_random_effects(maximiser, tolerance, wide_search, np.arange(problem.n_problems))
    solution = maximiser.first_maximum(tolerance)
    if problem.layout.inflation is None or n_starts == 1:
        return solution
    errors = zero_coefficient_error(problem, solution)
    trusted = one_start_suffices(problem, errors) & solution.converged & (n_starts is None)
    searched = (~trusted & (totals.zeros > 0) & (totals.response > 0)).nonzero()[0]
    if searched.size and (sampled := _on_search_sample(maximiser)) is not None:
        starts = np.stack([solution.params[searched], wide_search(sampled, ROUGH).params[searched]], axis=1)
        keep_better(solution, searched, maximiser.best_of(starts, searched, tolerance))
    elif searched.size:
        _try_many_starts(maximiser, solution, searched, errors[searched] < RELIABLE_ERROR, tolerance)
        maximiser.refine(solution, searched[solution.converged[searched]], tolerance)
    return solution


def one_start_suffices(problem: Problem, errors: Array) -> Array:
    """Say which fits, with this ``zero_coefficient_error``, determine the inflation well enough to end the search."""
    return errors * max(problem.totals.n_rows / thresholds.TRUSTED_ROWS, 1) ** 0.5 < _WELL_DETERMINED


def _on_search_sample(maximiser: Maximiser) -> Maximiser | None:
    """Return the maximiser on the sample that is searched in place of many rows, or None if they are few."""
    problem = maximiser.problem
    share = thresholds.SEARCH_SAMPLE_ROWS / problem.totals.n_rows
    if share > thresholds.LARGEST_SEARCH_SHARE and problem.rows.in_memory:
        return None
    return maximiser.on_sample(problem.on(problem.rows.sample(share)), share)


def short_search(maximiser: Maximiser, tolerance: float, problems: Array | None = None) -> Solution:
    """Return some problems' best maxima from a few starts, which is enough where a prior rules steps out."""
    problem = maximiser.problem
    problems = np.arange(problem.n_problems) if problems is None else problems
    if problem.random:
        return with_random_effects(maximiser, tolerance, short_search, problems)
    if problem.layout.inflation is None or problem.settings.n_starts == 1:
        return maximiser.first_maximum(tolerance).take(problems)
    if (sampled := _on_search_sample(maximiser)) is not None:
        return maximiser.maximise(short_search(sampled, ROUGH, problems).params, tolerance, problems)
    return maximiser.best_of(MixtureStarts(problem, problems, maximiser.guess[problems]).few(), problems, tolerance)


def _planes_worth_trying(width: int) -> int:
    return min(max(2 * (width - 1), 4 * (width - 2)), 16) if width <= thresholds.WIDE_SEARCH_COLUMNS else 6


def _try_many_starts(
    maximiser: Maximiser, solution: Solution, problems: Array, reliable: Array, tolerance: float
) -> None:
    """Improve the solutions of some problems in place."""
    problem = maximiser.problem
    width, n_starts = problem.parts[ZERO].width, problem.settings.n_starts
    others, bases = np.delete(np.arange(problem.width), problem.layout["zero"]), maximiser.guess[problems]
    # This only places the starts, so it can be rough.
    counts = maximiser.within(problem.without_zero_part(), others).maximise(bases[:, others], 30.0, problems)
    bases[:, others], before = counts.params, solution.value[problems]
    # Inflation that gains much on the plain count model is not outdone by a few zeros in a corner.
    gain = (before - counts.value) / maximiser.objective.unit(before)
    strong = (gain > 8 + 4 * width) & reliable & (n_starts is None)
    keep = ~strong | (problem.totals.n_rows > thresholds.STRONG_INFLATION_ROWS)
    problems, bases, strong = problems[keep], bases[keep], strong[keep]
    if not problems.size:
        return
    size = _planes_worth_trying(width) if n_starts is None else n_starts // 3 * (width > 1)
    # The first maximum runs along, so that starts which join it or cannot catch it stop early.
    starts = list(np.hstack([solution.params[problems, None], MixtureStarts(problem, problems, bases).typical()]))
    for i in range(len(problems) if size else 0):
        planes = WideStarts(problem, problems[[i]], bases[[i]]).many(min(size, 5) if strong[i] else size)
        starts[i] = np.vstack([starts[i], planes[0]])
    for count in set(map(len, starts)):
        alike = [i for i, rows in enumerate(starts) if len(rows) == count]
        found = maximiser.best_of(np.array([starts[i] for i in alike]), problems[alike], tolerance)
        keep_better(solution, problems[alike], found)
