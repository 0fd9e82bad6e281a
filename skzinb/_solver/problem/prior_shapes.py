"""What a weak prior charges for.

A prior is stated on the linear predictor, not on the coefficients: it charges for Σ h (η - centre)²,
where h is a row's leverage in the design. That sum is the same in any coding of the same columns,
so units and reference levels do not matter. The rows of each level share a leverage of about 1, so
a rare level is held as firmly as a common one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.information import ArrowInformation, Information
from skzinb._core.information.assembly import longest_category
from skzinb._core.linalg import unit_columns
from skzinb._families import MEAN, Parameter
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.problem.conditioning import Conditioned, kept_columns, with_penalties
from skzinb._solver.problem.prior import Level, Prior
from skzinb._solver.problem.problem import Problem

# This many adjacent columns that share no rows are taken for the levels of one category.
_FEWEST_LEVELS = 5
# The observations that the average row is given as a zero and as not one: Jeffreys's halves, or for a structural
# zero a quarter, since weak inflation is hard to tell from none.
_HALF, _STRUCTURAL = 0.5, 0.25
# A direction with less than this share of its sum of squares left by the others adds nothing.
_SPANNED = 1e-10


def level_prior(zero_part: Parameter, average_offset: float) -> Level:
    """Return the prior on a zero part's average row."""
    successes = _STRUCTURAL if zero_part.latent else _HALF
    return Level(average_offset, successes, successes + _HALF)


def _sizes(block: Block) -> Array:
    """Return the rows' weights times their trials, so that grouping binary rows changes nothing."""
    return block.filled(block.weights) * block.filled(block.trials)


def _trial_sums(part: int, block: Block) -> tuple[Information, float]:
    sizes = _sizes(block)
    return block.designs[part].gram(sizes[None]).take(0), sizes.sum()


def _leverage_sums(part: int, inverse: Information, block: Block) -> tuple[Any, ...]:
    design, sizes = block.designs[part], _sizes(block)
    weights = np.array([sizes * design.forms(inverse), sizes])
    totals = np.append(weights.sum(axis=1), weights[0] @ block.offset(part))
    return design.gram(weights[:1]), design.transpose_dot(weights), totals


@dataclass(frozen=True, eq=False)
class Spread:
    """One part's design, with each row weighted by its leverage."""

    problem: Problem
    part: int
    # The weighted cross-products, as a stack of one.
    matrix: Information
    # The sum of the leverages: the number of columns, or fewer effective ones under a penalty.
    total: float
    # Weighted averages.
    average_row: Array
    average_offset: float
    # The coefficients whose predictor is nearest to 1 in every row. Shape (p,).
    constant: Array
    # Whether it is 1.
    has_constant: bool

    @classmethod
    def of(cls, problem: Problem, part: int) -> Spread:
        conditioned, totals = problem.parts[part], problem.totals
        if problem.family.support.bounded and totals.size[0] != totals.weight[0]:
            gram, total = problem.rows.sum(partial(_trial_sums, part))
            conditioned = replace(conditioned, gram=with_penalties(gram.scaled(1 / total), conditioned.penalties))
        inverse = conditioned.gram.inverse_blocks()
        matrix, sums, (leverage, weight, offset) = problem.rows.sum(partial(_leverage_sums, part, inverse))
        constant = inverse.apply(sums[1] / weight)
        has_constant = bool(constant @ sums[1] > (1 - 1e-6) * weight)
        averages = sums[0] / leverage, offset / leverage
        return cls(problem, part, matrix.scaled(1 / weight), leverage / weight, *averages, constant, has_constant)

    def prior(self, sd: Any) -> Prior:
        """Return the prior that shrinks every row towards the average one.

        ``sd`` is that of a slope on a standardised column, and of a level's effect in a large
        category. Were each level counted as a standardised column, hundreds of levels that do not
        differ would call for so small an sd that no slope beside them survived.
        """
        rows, per_column = self.average_row[None], 1 / self.total
        scale, weights = per_column, np.array([1.0 * self.has_constant])
        if (basis := _outside_categories(self.problem.parts[self.part])) is not None:
            slopes = self._projection(basis, centred=self.has_constant)
            scale = max(1 - (len(slopes) + self.has_constant) * per_column, per_column)
            rows = np.vstack([rows, slopes])
            weights = np.append(weights * scale * self.total, np.full(len(slopes), scale - per_column))
        parameter = self.problem.layout.parts[self.part]
        level = level_prior(parameter, self.average_offset) if parameter.name == "zero" else None
        centre, unit = np.zeros((1, len(self.constant))), self.problem.totals.observation_weight
        return Prior(self.part, self.matrix.scaled(scale), rows, weights, centre, np.atleast_1d(sd), unit, level)

    def prior_along(self, directions: dict[int, Array], sd: float) -> Prior:
        """Return the prior that draws the mean part towards the overall rate in some directions, and no others.

        ``directions`` has columns for each problem that is to have a prior.
        """
        problem, totals, family = self.problem, self.problem.totals, self.problem.family
        matrix, sds = self.matrix.scaled(np.zeros(problem.n_problems)), np.full(problem.n_problems, np.inf)
        for i, basis in directions.items():
            rows, sds[i] = self._projection(basis, centred=False), sd
            matrix = matrix.put(i, self.matrix.take(0).with_entries(rows.T @ rows))
        unit, link = totals.observation_weight, family.link
        # A mean part that is not marginal describes only the rows that the zero part leaves.
        others = np.maximum(totals.weight - totals.zeros, unit)
        zero_logit = np.log((totals.weight - others).clip(0) / others)
        level = link.forward(problem.overall_rate) + family.mean_shift(zero_logit)
        level -= 0 if link.is_multiplicative else self.average_offset
        no_rows = np.zeros((0, len(self.constant)))
        return Prior(MEAN, matrix, no_rows, np.zeros(0), level[:, None] * self.constant, sds, unit)

    def _projection(self, basis: Array, *, centred: bool) -> Array:
        """Return rows R such that |R θ|² is the weighted sum of squares that some directions explain."""
        products = self.matrix.times(basis)[0]
        size = np.sqrt((basis * products).sum(axis=0)) + 1e-150
        if centred:
            products = products - self.total * np.outer(self.average_row, self.average_row @ basis)
        factor, order, rank, _ = linalg.lapack.dpstrf(basis.T @ products / np.outer(size, size), _SPANNED, 1)
        # LAPACK takes the first pivot however small it is, as that of a lone intercept is once centred.
        rank *= factor[0, 0] ** 2 > _SPANNED
        return linalg.solve_triangular(factor[:rank, :rank], (products / size).T[order[:rank] - 1], lower=True)


def _outside_categories(part: Conditioned) -> Array | None:
    """Return the working directions of the columns that are in no large category, or None if all are such."""
    gram, width = part.given_gram, len(part.sizes)
    places = gram.outside if isinstance(gram, ArrowInformation) else np.arange(width)
    touching = (gram.border[:, places] if isinstance(gram, ArrowInformation) else gram.dense()) != 0
    outside = np.isin(np.arange(width), places)
    if len(places) >= _FEWEST_LEVELS and not touching.all():
        # Each pair of columns that touch counts as a row with those two entries.
        pairs = np.argwhere(np.triu(touching, 1))
        while True:
            run = longest_category(np.arange(len(pairs)).repeat(2), pairs.ravel(), len(places))
            if run.stop - run.start < _FEWEST_LEVELS:
                break
            outside[places[run]], pairs = False, np.vstack([pairs, np.r_[run][:, None] + [0, 0]])
    if outside.all():
        return None
    if part.combinations is None:
        return unit_columns(width, np.flatnonzero(outside))
    kept = kept_columns(part.combinations)
    return linalg.solve_triangular(part.combinations[kept], unit_columns(len(kept), np.flatnonzero(outside[kept])))
