"""Deviances and other sums over the rows that a fitted model keeps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._families import Derivatives, Family
from skzinb._solver.likelihood import Likelihood, assemble
from skzinb._solver.newton import maximise
from skzinb._solver.objective import Evaluation, Objective
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, of_owners


@dataclass(frozen=True)
class Deviances:
    """R's goodness-of-fit figures for a one-part model."""

    residual: float
    null: float
    pearson: float


def _block_pearson(likelihood: Likelihood, params: Array, owners: Array, block: Block) -> Array:
    family, eta, alpha = likelihood.family, block.predictors(params), likelihood.alpha(params)
    residual = of_owners(block.y, owners) - family.mean(eta, alpha, block.trials)
    return block.total(residual**2 / family.variance(eta, alpha, block.trials).clip(min=1e-300), owners)


def pearson_sum(problem: Problem, params: Array, owners: Array) -> Array:
    """Return Pearson's χ² for each problem."""
    return problem.rows.sum(partial(_block_pearson, problem.likelihood, params, owners))


def _block_expected(likelihood: Likelihood, params: Array, block: Block) -> Array:
    eta = block.predictors(params)
    cells = likelihood.family.expected_information(eta, likelihood.alpha(params), block.trials)
    return assemble(block.designs, Derivatives(eta[0], eta, cells), block.stack_weights())[1]


def expected_information(problem: Problem, params: Array) -> Array:
    """Return the expected information of the coefficients, with α held fixed."""
    return problem.rows.sum(partial(_block_expected, problem.likelihood, params))


def _block_null(family: Family, alpha: Array | None, level: Array, block: Block) -> Evaluation:
    block = replace(block, designs=(Design(np.ones((1, block.n_rows))),))
    rows = family.derivatives(block.y, block.predictors(level), alpha, block.trials)
    value, score, information = map(block.total, (rows.value, rows.score[0], rows.information[0, 0]))
    return value, score[:, None], information[:, None, None]


class _NullModel(Objective):
    """The intercept and the offset alone, at the full model's α."""

    def __init__(self, problem: Problem, alpha: Array | None) -> None:
        self.problem, self.alpha, self.metric, self.radius = problem, alpha, np.eye(1), problem.likelihood.radius

    def unit(self, values: Array) -> Array | float:
        return self.problem.likelihood.unit(values)

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        return self.problem.rows.sum(partial(_block_null, self.problem.family, self.alpha, params))


def deviances(problem: Problem, params: Array, value: float, intercept: bool) -> Deviances:
    """Return the deviances of one fit, whose unpenalised objective is ``value``."""
    family, totals, first = problem.family, problem.totals, np.zeros(1, int)
    alpha = problem.likelihood.alpha(params)
    if family.has_alpha:
        value -= float(np.vecdot(family.alpha_terms(totals.counts, alpha)[0], totals.count_weights)[0])
    model = _NullModel(problem, alpha)
    level = family.link(totals.response / totals.size)[:, None]
    if intercept and not np.isfinite(level).all():
        null = np.zeros(1)
    elif intercept and totals.has_offset:
        null = maximise(model, level, tolerance=1e-6).value
    else:
        null = model.evaluate(level if intercept else np.zeros((1, 1)), first)[0]
    return Deviances(max(-2 * value, 0.0), float(-2 * null[0]), float(pearson_sum(problem, params, first)[0]))
