"""Deviances and other sums over the rows at given parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._core.information import DenseInformation, Information
from skzinb._families import MEAN, ZERO, Family, Predictors
from skzinb._families.base import Cells, distinct_rows
from skzinb._families.support import COUNTS
from skzinb._solver.likelihood.rows import Block, Rows
from skzinb._solver.likelihood.sums import Likelihood, information_of
from skzinb._solver.likelihood.totals import row_sizes
from skzinb._solver.optimiser.newton import maximise
from skzinb._solver.optimiser.objective import Evaluation, Objective, plain_metric
from skzinb._solver.problem.boundary import row_information
from skzinb._solver.problem.prior import Prior, log_priors
from skzinb._solver.problem.problem import Problem

# A block gives minus its lowest value, so that one maximum joins both ends of the blocks' ranges.
_SIDES = np.array([-1, 1])


def _pearson(family: Family, block: Block, eta: Predictors, problems: Any = slice(None)) -> Array:
    mean = family.mean(eta, block.trials)
    variance = np.maximum(family.variance(eta, mean, block.trials), 1e-300)
    return block.total((for_problems(block.y, problems) - mean) ** 2 / variance, problems)


def _block_pearson(likelihood: Likelihood, arguments: Array, problems: Array, block: Block) -> Array:
    return _pearson(likelihood.family, block, likelihood.predictors(block, arguments), problems)


def pearson_sum(problem: Problem, params: Array, problems: Array) -> Array:
    """Return Pearson's χ² for each problem."""
    arguments = problem.likelihood.arguments(params)[0]
    return problem.rows.sum(partial(_block_pearson, problem.likelihood, arguments, problems))


def expected_cells(family: Family, block: Block, eta: Predictors) -> Cells:
    """Return the expected information among the mean and any zero part. As in R, a dispersion is held fixed."""
    cells = family.expected_information(eta, block.trials)
    return {key: cell for key, cell in cells.items() if max(key) < family.dispersion_place}


def _block_expected(likelihood: Likelihood, arguments: Array, block: Block) -> Information:
    cells = expected_cells(likelihood.family, block, likelihood.predictors(block, arguments))
    last = len(block.designs) + len(likelihood.layout.constants) - 1
    cells.setdefault((last, last), np.zeros(cells[MEAN, MEAN].shape))
    return information_of(block.designs, cells, block.stack_weights())


def expected_information(problem: Problem, working: Array, priors: Sequence[Prior]) -> Information:
    """Return one problem's expected information, with none on a dispersion or a variance, plus that of its priors."""
    arguments = problem.likelihood.arguments(working[None])[0]
    information = problem.rows.sum(partial(_block_expected, problem.likelihood, arguments), problem.family.cost)
    return information.plus(log_priors(problem, priors, working[None])[1]).take(0)


def _block_null(family: Family, others: Predictors, level: Array, problems: Array, block: Block) -> Evaluation:
    y, trials, index = for_problems(block.y, problems), block.trials, None
    if len(others) and len(level) == 1 and block.offsets[MEAN] is None:
        # A dispersion's gamma functions are slow, and counts repeat.
        y, trials, index = distinct_rows(y, trials)
    eta = level + block.offset(MEAN) if index is None else np.full(y.shape, level.item())
    rows = family.derivatives(y, [eta, *others], trials)
    terms = (term if index is None else term[index] for term in (rows.value, rows.score[MEAN], rows.information[0, 0]))
    value, score, information = (block.total(term, problems) for term in terms)
    return value, score[:, None], DenseInformation(information[:, None, None])


class _NullModel(Objective):
    """The intercept and the offset alone, with the other predictors given."""

    def __init__(self, family: Family, rows: Rows, n_rows: int, others: Any = ()) -> None:
        self.family, self.rows, self.n_rows, self.others = family, rows, n_rows, others
        self.metric, self.radius = plain_metric(1), 2.0 if family.link.unit_free else np.inf

    def unit(self, values: Array) -> Array | float:
        return 2 * abs(values) / self.n_rows + 1e-300

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        return self.rows.sum(partial(_block_null, self.family, self.others, params, problems), self.family.cost)


def _null_sums(family: Family, block: Block) -> tuple[Array, Array, Array, int, bool]:
    sizes = row_sizes(family, block)[None]
    sums = block.total(block.y), block.total(sizes), block.total(block.offset(MEAN) * sizes)
    return *sums, block.n_rows, block.offsets[MEAN] is not None


def _null_deviance_sum(family: Family, rate: Array, block: Block) -> Array:
    return block.total(family.comparable_deviance(block.y, rate[:, None] * row_sizes(family, block), block.trials))


def _with_exposure_in_mean(sign: int, block: Block) -> Block:
    return replace(block, offsets=(block.offset(MEAN) + sign * block.offset(ZERO), *block.offsets[1:]))


def comparable_null_deviance(family: Family, rows: Rows) -> Array:
    """Return each response's ``comparable_deviance`` under the best constant, with the mean part's offset."""
    if family.has_events:
        rows = rows.transform(partial(_with_exposure_in_mean, family.parameters[ZERO].exposure))
    family = family.yardstick
    response, size, offset, n_rows, has_offset = rows.sum(partial(_null_sums, family))
    # Under the Poisson's deviance, by which counts compare, the best constant is the overall rate.
    if not has_offset or family.support is COUNTS:
        return rows.sum(partial(_null_deviance_sum, family, response / size))
    start = family.link.forward(response / size) - (0 if family.link.is_multiplicative else offset / size)
    best = maximise(_NullModel(family, rows, n_rows), start[:, None], tolerance=1e-8).value
    return np.where(np.isfinite(start), -2 * best, 0)


@dataclass(frozen=True, eq=False)
class Statistics:
    """What one more pass over the rows tells about a fit."""

    # The range of each predictor where the training rows determine it. It is without the offset, unless the link has
    # limits. Shape (..., parts, 2).
    ranges: Array
    # For each predictor of a single fit, the rows in which it has gone to minus and to plus infinity. Shape (parts, 2).
    at_limit: Array
    # R's goodness-of-fit figures. They are NaN but for a GLM, and the last is only found for a single fit.
    pearson: Any = np.nan
    deviance: Any = np.nan
    null_deviance: float = np.nan
    # The rows of a single fit that press against the family's ``bound``.
    n_at_bound: int = 0


def statistics_of(
    problem: Problem, working: Array, value: Any, threshold: float = 0.0, intercept: bool | None = None
) -> tuple[Statistics, Information | None]:
    """Return the statistics of one fit or a stack, and the expected information if the family reports that.

    ``value`` is the unpenalised objective, and ``threshold`` that of a boundary. The null deviance
    and that information are only found if ``intercept`` says whether the null model has one.
    """
    # Deviances are not divided by a scale.
    family, totals, likelihood = problem.family.without_scale(), problem.totals, problem.likelihood
    arguments = likelihood.arguments(np.atleast_2d(working))[0]
    is_glm, level, best = len(problem.parts) == 1 and not problem.random, None, None
    if is_glm and intercept is not None:
        best = family.best_constant(rate := totals.response / totals.size)
        level = family.link.forward(rate)[:, None] if intercept else np.zeros((1, 1))
    is_sought = (
        level is not None and intercept and np.isfinite(level.item()) and (best is None or totals.has_offsets[MEAN])
    )
    of_block = partial(_block_statistics, likelihood, arguments, threshold, is_glm, level, is_sought)
    extremes, at_limit, n_at_bound, *sums = problem.rows.sum(of_block, family.cost)
    ranges = (reduce(np.maximum, extremes) * _SIDES).reshape(*working.shape[:-1], -1, 2)
    if not is_glm:
        return Statistics(ranges, at_limit, n_at_bound=n_at_bound), None
    pearson, saturated, unscaled, null, *information = sums
    value = unscaled if problem.family.is_scaled else value
    terms = likelihood.dispersion_sums(arguments, np.arange(len(arguments)))
    deviance = np.maximum(2 * (saturated - value + (0 if terms is None else terms[0])), 0)
    if level is not None and not np.isfinite(level.item()):
        null = saturated
    elif level is not None and is_sought:
        constant = _NullModel(family, problem.rows, totals.n_rows, arguments[0, problem.layout.scalars, None])
        null = maximise(constant, level, tolerance=1e-8).value
    pearson, deviance = (pearson, deviance) if working.ndim > 1 else (pearson[0], deviance[0])
    statistics = Statistics(ranges, at_limit, pearson, deviance, max(2 * (saturated - null)[0], 0.0))
    return statistics, information[0] if information else None


def _block_statistics(
    likelihood: Likelihood,
    arguments: Array,
    threshold: float,
    is_glm: bool,
    level: Array | None,
    is_sought: Any,
    block: Block,
) -> tuple[Any, ...]:
    """Return the extremes, the rows at limits and, for a GLM, Pearson's χ², three values and any information."""
    family, eta = likelihood.family.without_scale(), likelihood.predictors(block, arguments, offsets=False)
    extremes, at_limit = np.empty((len(arguments), len(block.designs), 2)), np.zeros((len(block.designs), 2), int)
    sizes = row_information(likelihood, arguments, block) if threshold else [None] * len(block.designs)
    for k, (predictor, size) in enumerate(zip(eta, sizes, strict=False)):
        low = high = predictor if size is None else predictor[:, size > threshold]
        if k == MEAN and np.isfinite(family.valid_predictors).any():
            low = high = predictor + block.offset(MEAN)
        if k == MEAN and family.has_zero_part:
            # A zero may be structural, so only a positive count vouches for a high mean.
            high = np.where(block.y > 0, predictor, -np.inf)
        drawn = True if block.repeats is None else block.repeats > 0
        extremes[:, k, 0] = -low.min(axis=1, initial=np.inf, where=drawn)
        extremes[:, k, 1] = high.max(axis=1, initial=-np.inf, where=drawn)
        if size is not None:
            rising = family.zero_logit(predictor + block.offset(k)) if k == ZERO else predictor
            at_limit[k] = np.bincount(rising[0, size <= threshold] > 0, minlength=2)
    at_bound = int(family.at_bound(likelihood.predictors(block, arguments)).sum()) if family.bound else 0
    if not is_glm:
        return [extremes], at_limit, at_bound
    if (offset := block.offsets[MEAN]) is not None:
        eta[MEAN], level = eta[MEAN] + offset, None if level is None else level + offset
    saturated = family.saturated(block.y, eta, block.trials)
    unscaled = block.total(family.derivatives(block.y, eta).value) if likelihood.family.is_scaled else np.nan
    sums = _pearson(family, block, eta), block.total(saturated) if np.ndim(saturated) else np.zeros(1), unscaled
    if level is None:
        return [extremes], at_limit, at_bound, *sums, np.nan
    null = np.nan if is_sought else block.total(family.derivatives(block.y, [level, *eta[1:]], block.trials).value)
    reported = [_block_expected(likelihood, arguments, block)] if family.reports_expected else []
    return [extremes], at_limit, at_bound, *sums, null, *reported
