"""Find the highest maximum of each problem in a stack."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._families import MEAN, ZERO
from skzinb._families.parameters import RANDOM_SD
from skzinb._solver.likelihood.quadrature import NODE_COUNTS
from skzinb._solver.likelihood.rows import LocalRows
from skzinb._solver.maximum.local import RELIABLE_ERROR, ROUGH, Maximiser, keep_better, zero_coefficient_error
from skzinb._solver.maximum.mixture_starts import MixtureStarts, WideStarts, without_zero_part
from skzinb._solver.maximum.starts import constant_direction, first_guess
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.problem import Problem

# Under this standard error of logit π, one start ends the search.
_WELL_DETERMINED = 0.125
# The nodes that are enough to compare the starts of a random effect.
_COARSE_NODES = 5
_SHRINKINGS = 8
# A large effect on a share, under a link that does not keep it in range.
_SHARE_SD = 0.1


def wide_search(maximiser: Maximiser, tolerance: float) -> Solution:
    """Return the highest maximum that a wide search finds. ``n_starts`` forces a search of about that size."""
    problem, totals, n_starts = maximiser.problem, maximiser.problem.totals, maximiser.problem.settings.n_starts
    if problem.random:
        return _with_random_effects(maximiser, tolerance, wide_search, np.arange(problem.n_problems))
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
        return _with_random_effects(maximiser, tolerance, short_search, problems)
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
    counts = maximiser.within(without_zero_part(problem), others).maximise(bases[:, others], 30.0, problems)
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


def _with_random_effects(
    maximiser: Maximiser, tolerance: float, search: Callable[[Maximiser, float], Solution], problems: Array
) -> Solution:
    """Return some problems' maxima, starting from what a search finds without the random effects."""
    problem, place = maximiser.problem, maximiser.problem.layout["random"]
    fixed = maximiser.within(replace(problem, random=(), n_nodes=0), np.delete(np.arange(problem.width), place))
    starts = search(fixed, ROUGH).params[problems, None]
    if problem.layout.inflation is not None:
        # The groups may explain zeros that the plain fit took for structural, or the reverse.
        sample = fixed.problem.on(problem.rows.sample(thresholds.SEARCH_SAMPLE_ROWS / problem.totals.n_rows))
        typical = MixtureStarts(sample, problems, first_guess(sample, fixed.penalty)[problems]).typical()
        starts = np.hstack([starts, typical])
    # The groups will explain some of what the constants did.
    size = _likely_sd(fixed.problem, starts) / np.sqrt(len(problem.random))
    for at in fixed.problem.layout.mirrored:
        starts[..., at] = np.maximum(0.7 * np.abs(starts[..., at]), 0.1)
    variances = [parameter.start for parameter in problem.layout.constants.values()][place.start - place.stop :]
    starts = np.concatenate([starts, size * variances], axis=2)
    if problem.family.link.is_multiplicative:
        # Normal effects raise the average mean.
        added = (
            sum(effect.width for effect in problem.random if effect.part == MEAN) * (size * RANDOM_SD.start) ** 2 / 2
        )
        starts[..., problem.layout["mean"]] -= added * constant_direction(problem, MEAN)
    if not problem.n_nodes:
        _shrink_until_valid(maximiser, starts, problems)
    if starts.shape[1] > 1:
        coarse = replace(maximiser, problem=replace(problem, n_nodes=_COARSE_NODES)) if problem.n_nodes else maximiser
        starts = coarse.best_of(starts, problems, ROUGH).params[:, None]
    return maximiser.best_of(_from_some_groups(maximiser, starts), problems, tolerance)


def _shrink_until_valid(maximiser: Maximiser, starts: Array, problems: Array) -> None:
    """Narrow, in place, the effects of any start at which they run to the end of the link's range."""
    problem, first = maximiser.problem, starts[:, 0]
    for _ in range(_SHRINKINGS if np.isfinite(problem.family.valid_predictors).any() else 0):
        if not (invalid := np.isinf(maximiser.objective.value_and_gradient(first, problems)[0])).any():
            return
        first[invalid, problem.layout["random"]] /= 3


def _likely_sd(fixed: Problem, params: Array) -> Array:
    """Return, in the predictor's unit, the scatter that each fit without random effects leaves them to explain."""
    base = fixed.family.without_scale()
    if not fixed.family.is_scaled:
        return np.full((*params.shape[:-1], 1), 1.0 if base.link.unit_free else _SHARE_SD)
    predictor = base.link.forward(np.abs(fixed.overall_rate)).mean(keepdims=True)
    information = base.expected_information([predictor])[0, 0] * fixed.totals.observation_weight
    return np.fmin(np.exp(params[..., -1:]) / np.sqrt(information) / fixed.predictor_unit, 1)


def _from_some_groups(maximiser: Maximiser, starts: Array) -> Array:
    """With many groups, take the early steps on a share of them."""
    problem, share = maximiser.problem, thresholds.START_SAMPLE_SHARE
    whole = problem.rows.local("A random effect").whole
    groups = whole.finest_levels if whole.groups is None else whole.groups
    few = groups[-1] < thresholds.START_SAMPLE_GROUPS or whole.n_rows < thresholds.START_SAMPLE_GROUPED_ROWS
    if few or problem.n_problems > 1:
        return starts
    sample = problem.on(LocalRows(whole.take(np.flatnonzero(groups % round(1 / share) == 0))))
    rough = maximiser.on_sample(sample, share).with_ridge().maximise(starts[0], 1.0)
    # A variance of 0 is a stationary point, which the other groups could not leave.
    inside = all(abs(rough.params[0, at[0]]) > 0.1 for at in problem.layout.mirrored)
    return rough.params[None] if rough.converged[0] and inside else starts


def with_enough_nodes(maximiser: Maximiser, solution: Solution) -> tuple[Problem, Solution]:
    """Add quadrature nodes until more of them move neither the log-likelihood nor its maximum."""
    for n_nodes in NODE_COUNTS[1:]:
        problem, coarse = replace(maximiser.problem, n_nodes=n_nodes), solution
        solution = replace(maximiser, problem=problem).maximise(coarse.params, 1e-8)
        solution.n_iter += coarse.n_iter
        if np.abs(solution.value - coarse.value).max() < 1e-3 + 1e-7 * np.abs(coarse.value).max():
            break
    return problem, solution
