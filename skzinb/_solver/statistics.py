"""Deviances and other sums over the rows that a fitted model keeps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.reductions import largest, smallest
from skzinb._families import Family
from skzinb._solver.boundary import row_information
from skzinb._solver.likelihood import Likelihood, information_of, row_sizes
from skzinb._solver.newton import maximise
from skzinb._solver.objective import Evaluation, Objective
from skzinb._solver.prior import Prior, log_priors
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, Rows, of_owners


@dataclass(frozen=True)
class Deviances:
    """R's goodness-of-fit figures for a one-part model."""

    residual: float
    null: float
    pearson: float


def _pearson(family: Family, block: Block, eta: list[Array], alpha: Array | None, owners: Any = slice(None)) -> Array:
    mean = family.mean(eta, alpha, block.trials)
    variance = np.maximum(family.variance(eta, mean, alpha, block.trials), 1e-300)
    return block.total((of_owners(block.y, owners) - mean) ** 2 / variance, owners)


def _block_pearson(likelihood: Likelihood, params: Array, owners: Array, block: Block) -> Array:
    return _pearson(likelihood.family, block, block.predictors(params), likelihood.alpha(params), owners)


def pearson_sum(problem: Problem, params: Array, owners: Array) -> Array:
    """Return Pearson's χ² for each problem."""
    return problem.rows.sum(partial(_block_pearson, problem.likelihood, params, owners))


def _expected(family: Family, block: Block, eta: list[Array], alpha: Array | None) -> Array:
    return information_of(block.designs, family.expected_information(eta, alpha, block.trials), block.stack_weights())


def _block_expected(likelihood: Likelihood, params: Array, block: Block) -> Array:
    return _expected(likelihood.family, block, block.predictors(params), likelihood.alpha(params))


def expected_information(problem: Problem, working: Array, priors: Sequence[Prior]) -> Array:
    """Return one problem's expected information of the coefficients, with α held fixed, plus that of its priors."""
    information = problem.rows.sum(partial(_block_expected, problem.likelihood, working[None]))
    return (information + log_priors(problem.without_scalars, priors, working[None, : problem.n_coefficients])[1])[0]


def _block_null(family: Family, alpha: Array | None, level: Array, owners: Array, block: Block) -> Evaluation:
    rows = family.derivatives(of_owners(block.y, owners), [level + block.offset(0)], alpha, block.trials)
    value, score, information = (
        block.total(own, owners) for own in (rows.value, rows.score[0], rows.information[0, 0])
    )
    return value, score[:, None], information[:, None, None]


class _NullModel(Objective):
    """The intercept and the offset alone, at a given α."""

    def __init__(self, family: Family, rows: Rows, n_rows: int, alpha: Array | None = None) -> None:
        self.family, self.rows, self.n_rows, self.alpha = family, rows, n_rows, alpha
        self.metric, self.radius = np.eye(1), 2.0 if family.unit_free else np.inf

    def unit(self, values: Array) -> Array | float:
        return 2 * abs(values) / self.n_rows + 1e-300

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        return self.rows.sum(partial(_block_null, self.family, self.alpha, params, owners))


def _null_sums(family: Family, block: Block) -> tuple[Array, Array, Array, int, bool]:
    sizes, offset = row_sizes(family, block)[None], block.offset(0)[None]
    return (
        block.total(block.y),
        block.total(sizes),
        block.total(offset * sizes),
        block.n_rows,
        block.offsets[0] is not None,
    )


def _null_deviance_sum(family: Family, rate: Array, block: Block) -> Array:
    return block.total(family.comparable_deviance(block.y, rate[:, None] * row_sizes(family, block), block.trials))


def null_deviance(family: Family, rows: Rows) -> Array:
    """Return each response's ``comparable_deviance`` under the best constant, with the mean part's offset."""
    response, size, offset, n_rows, has_offset = rows.sum(partial(_null_sums, family))
    if family.is_count or not has_offset:
        return rows.sum(partial(_null_deviance_sum, family, response / size))
    start = family.link(response / size) - (0 if family.has_log_link else offset / size)
    best = maximise(_NullModel(family, rows, n_rows), start[:, None], tolerance=1e-8).value
    return np.where(np.isfinite(start), -2 * best, 0)


@dataclass(frozen=True)
class Examination:
    """What one last pass tells about a fit. The attributes are those of ``Fit``.

    Attributes
    ----------
    information : ndarray or None
        The expected information, if that is what the family reports.
    """

    ranges: Array
    at_limit: Array
    deviances: Deviances | None
    information: Array | None


def has_deviance(problem: Problem) -> bool:
    """Say whether the model is a GLM, which a saturated one bounds."""
    return len(problem.parts) == 1 and not problem.n_nodes


def residual_deviance(problem: Problem, working: Array, value: float) -> float:
    """Return a GLM's deviance, given its unpenalised objective."""
    family, totals = problem.family, problem.totals
    if family.has_alpha:
        terms = family.alpha_terms(totals.counts, problem.likelihood.alpha(working[None]))[0]
        value -= float(np.vecdot(terms, totals.count_weights)[0])
    return max(-2 * value, 0.0)


def examine(problem: Problem, working: Array, value: float, threshold: float, *, intercept: bool) -> Examination:
    """Examine one fit. ``value`` is its unpenalised objective, and ``threshold`` its boundary's."""
    family, totals, level = problem.family, problem.totals, None
    if has_deviance(problem):
        level = family.link(totals.response / totals.size)[:, None] if intercept else np.zeros((1, 1))
    extremes, *sums = problem.rows.sum(partial(_block_examination, problem.likelihood, working, threshold, level))
    by_part = [list(zip(*part, strict=True)) for part in zip(*extremes, strict=True)]
    ranges = np.array([(min(low), max(high)) for low, high, _, _ in by_part])
    at_limit = np.array([(sum(below), sum(above)) for _, _, below, above in by_part])
    if level is None:
        return Examination(ranges, at_limit, None, None)
    (pearson,), (null,), *information = sums
    if not isfinite(level.item()):
        null = 0
    elif intercept and totals.has_offset:
        constant = _NullModel(family, problem.rows, totals.n_rows, problem.likelihood.alpha(working[None]))
        null = -2 * maximise(constant, level, tolerance=1e-8).value[0]
    deviances = Deviances(residual_deviance(problem, working, value), float(null), float(pearson))
    return Examination(ranges, at_limit, deviances, information[0][0] if information else None)


def _block_examination(
    likelihood: Likelihood, working: Array, threshold: float, level: Array | None, block: Block
) -> tuple[Any, ...]:
    """Return the extremes and, given the null model's level, Pearson's χ², its deviance and any information."""
    family, eta, offset = likelihood.family, block.predictors(working[None], offsets=False), block.offsets[0]
    sizes = row_information(likelihood, working, block) if threshold else [None] * len(eta)
    extremes = []
    for k, ((own,), size) in enumerate(zip(eta, sizes, strict=True)):
        determined = own if size is None else own[size > threshold]
        # A zero may be structural, so only a positive count vouches for a high mean.
        high = own.compress(block.y[0] > 0) if k == 0 and len(eta) > 1 else determined
        rising = family.zero_logit(own + block.offset(k)) if k and size is not None else own
        at_limit = (0, 0) if size is None else np.bincount(rising[size <= threshold] > 0, minlength=2)
        extremes.append([smallest(determined, np.inf), largest(high, -np.inf), *at_limit])
    if level is None:
        return ([extremes],)
    alpha = likelihood.alpha(working[None])
    if offset is not None:
        eta, level = [eta[0] + offset], level + offset
    null = block.total(family.unit_deviance(block.y, [level], alpha, block.trials))
    sums = [extremes], _pearson(family, block, eta, alpha), null
    return (*sums, _expected(family, block, eta, alpha)) if family.reports_expected_information else sums
