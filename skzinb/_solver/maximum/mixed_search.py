"""Reach a mixed model's maximum from that of the model without its random effects."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._families import MEAN
from skzinb._families.parameters import RANDOM_SD
from skzinb._solver.likelihood.quadrature import NODE_COUNTS
from skzinb._solver.likelihood.rows import LocalRows
from skzinb._solver.maximum.local import ROUGH, Maximiser
from skzinb._solver.maximum.mixture_starts import MixtureStarts
from skzinb._solver.maximum.starts import average_row, constant_direction, first_guess
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.problem import Problem

# The nodes that are enough to compare the starts of a random effect.
_COARSE_NODES = 5
# How often a start's effects may be narrowed.
_SHRINKINGS = 8
# A large effect on a share, under a link that does not keep it in range.
_SHARE_SD = 0.1


def with_random_effects(
    maximiser: Maximiser, tolerance: float, search: Callable[[Maximiser, float], Solution], problems: Array
) -> Solution:
    """Return some problems' maxima, starting from what a search finds without the random effects."""
    problem = maximiser.problem
    fixed = maximiser.within(replace(problem, random=(), n_nodes=0), np.arange(problem.layout["random"].start))
    starts = search(fixed, ROUGH).params[problems, None]
    if problem.layout.inflation is not None:
        # The groups may explain zeros that the plain fit took for structural, or the reverse.
        sample = fixed.problem.on(problem.rows.sample(thresholds.SEARCH_SAMPLE_ROWS / problem.totals.n_rows))
        typical = MixtureStarts(sample, problems, first_guess(sample, fixed.penalty)[problems]).typical()
        starts = np.hstack([starts, typical])
    starts = _with_variances(problem, fixed.problem, starts)
    _shrink_until_valid(maximiser, starts, problems)
    if starts.shape[1] > 1:
        coarse = replace(maximiser, problem=replace(problem, n_nodes=_COARSE_NODES)) if problem.n_nodes else maximiser
        starts = coarse.best_of(starts, problems, ROUGH).params[:, None]
    return maximiser.best_of(_from_some_groups(maximiser, starts), problems, tolerance)


def _with_variances(problem: Problem, fixed: Problem, starts: Array) -> Array:
    """Extend the parameters of fits without random effects."""
    size = _likely_sd(fixed, starts) / np.sqrt(len(problem.random))
    entries = [parameter.start for at, parameter in problem.layout.constants.items() if at >= fixed.width]
    starts = np.concatenate([starts, size * entries], axis=2)
    # The groups will explain some of what a dispersion did, and on a log scale they raise the average mean.
    for at in fixed.layout.mirrored:
        starts[..., at] = np.maximum(0.7 * np.abs(starts[..., at]), 0.1)
    if problem.family.link.is_multiplicative:
        variance = (size * RANDOM_SD.start) ** 2 * sum(effect.width for effect in problem.random if effect.part == MEAN)
        starts[..., problem.layout["mean"]] -= variance / 2 * constant_direction(problem, MEAN)
    return starts


def _likely_sd(fixed: Problem, params: Array) -> Array:
    """Return, in the predictor's unit, the scatter that each fit without random effects leaves them to explain."""
    base = fixed.family.without_scale()
    if not fixed.family.is_scaled or base.support.has_zeros:
        return np.full((*params.shape[:-1], 1), 1.0 if base.link.unit_free else _SHARE_SD)
    predictor = base.link.forward(np.abs(fixed.overall_rate)).mean(keepdims=True)
    information = base.expected_information([predictor])[0, 0] * fixed.totals.average_precision.mean()
    log_sd = params[..., fixed.layout["dispersion"]]
    if fixed.layout.has_dispersion_part:
        log_sd = log_sd @ average_row(fixed, fixed.family.dispersion_place)[:, None] / 2
    return np.fmin(np.exp(log_sd) / np.sqrt(information) / fixed.predictor_unit, 1)


def _shrink_until_valid(maximiser: Maximiser, starts: Array, problems: Array) -> None:
    """Narrow, in place, the effects of any start at which they run to the end of the link's range."""
    problem, first = maximiser.problem, starts[:, 0]
    for _ in range(_SHRINKINGS if np.isfinite(problem.family.valid_predictors).any() else 0):
        if not (invalid := np.isinf(maximiser.objective.value_and_gradient(first, problems)[0])).any():
            return
        first[invalid, problem.layout["random"]] /= 3


def _from_some_groups(maximiser: Maximiser, starts: Array) -> Array:
    """With many groups, take the early steps on a share of them."""
    problem, share = maximiser.problem, thresholds.START_SAMPLE_SHARE
    whole = problem.rows.local("A random effect").whole
    groups = whole.finest_levels if whole.groups is None else whole.groups
    few = groups.max() < thresholds.START_SAMPLE_GROUPS or whole.n_rows < thresholds.START_SAMPLE_GROUPED_ROWS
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
