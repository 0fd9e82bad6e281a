"""What a weak prior charges for.

A prior is stated on the linear predictor, not on the coefficients: it charges for Σ h (η - centre)²,
where h is a row's leverage in the design. That sum is the same in any coding of the same columns,
so units and reference levels do not matter. The rows of each level share a leverage of about 1, so
a rare level is held as firmly as a common one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.assembly import longest_run
from skzinb._core.axes import principal_axes
from skzinb._core.design import Design
from skzinb._core.structured import Bordered, assigned, structured_like
from skzinb._solver.conditioning import Conditioned, kept_columns
from skzinb._solver.prior import Level, Prior
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block
from skzinb._solver.starts import overall_rate

# This many adjacent columns that share no rows are taken for the levels of one category.
_FEWEST_LEVELS = 5
# The observations that the average row is given as a zero and as not one: Jeffreys's halves, or for a structural
# zero a quarter, since weak inflation is hard to tell from none.
_HALF, _STRUCTURAL = 0.5, 0.25
# A direction with less than this share of its sum of squares left by the others adds nothing.
_SPANNED = 1e-10


def _sizes(block: Block) -> Array:
    """Return the rows' weights times their trials, so that grouping binary rows changes nothing."""
    return block.filled(block.weights) * block.filled(block.trials)


def _trial_sums(part: int, block: Block) -> tuple[Any, float]:
    design, sizes = block.designs[part], _sizes(block)
    return design.cross(design, sizes[None])[0], sizes.sum()


def _leverage_function(part: Conditioned) -> Callable[[Design], Array]:
    """Return what gives each row's x' G⁻¹ x."""
    if not isinstance(part.gram, Bordered):
        return partial(Design.row_forms, matrix=part.solve(np.eye(len(part.gram))))
    return partial(_sum_of_squares, principal_axes(part.gram, part.gram).row_root())


def _sum_of_squares(root: Array, design: Design) -> Array:
    return sum((design.dot(own[None])[0] ** 2 for own in root.T), np.zeros(design.n_rows))


def _leverage_sums(part: int, leverages: Callable[[Design], Array], block: Block) -> tuple[Any, ...]:
    design, sizes = block.designs[part], _sizes(block)
    weights = np.array([sizes * leverages(design), sizes])
    totals = np.append(weights.sum(axis=1), weights[0] @ block.offset(part))
    return design.cross(design, weights[:1])[0], design.transpose_dot(weights), totals


@dataclass(frozen=True, eq=False)
class Spread:
    """One part's design, with each row weighted by its leverage.

    Attributes
    ----------
    matrix : ndarray of shape (p, p)
        The weighted cross-products.
    total : float
        The sum of the leverages: the number of columns, or fewer effective ones under a penalty.
    average_row, average_offset
        Weighted averages.
    constant : ndarray of shape (p,)
        The coefficients whose predictor is nearest to 1 in every row.
    has_constant : bool
        Whether it is 1.
    """

    problem: Problem
    part: int
    matrix: Any
    total: float
    average_row: Array
    average_offset: float
    constant: Array
    has_constant: bool

    @classmethod
    def of(cls, problem: Problem, part: int) -> Spread:
        own = problem.parts[part]
        if not (problem.family.is_count or problem.totals.size[0] == problem.totals.weight[0]):
            gram, total = problem.rows.sum(partial(_trial_sums, part))
            own = replace(own, gram=sum(own.penalties, gram / total))
        matrix, sums, (leverage, weight, offset) = problem.rows.sum(
            partial(_leverage_sums, part, _leverage_function(own))
        )
        constant = own.solve(sums[1:] / weight)[0]
        has_constant = bool(constant @ sums[1] > (1 - 1e-6) * weight)
        return cls(
            problem,
            part,
            matrix / weight,
            leverage / weight,
            sums[0] / leverage,
            offset / leverage,
            constant,
            has_constant,
        )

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
        successes = _STRUCTURAL if self.problem.family.is_mixture else _HALF
        level = Level(self.average_offset, successes, successes + _HALF) if self.part else None
        centre, unit = np.zeros((1, len(self.constant))), self.problem.totals.observation_weight
        return Prior(self.part, self.matrix[None] * scale, rows, weights, centre, np.atleast_1d(sd), unit, level)

    def prior_along(self, directions: dict[int, Array], sd: float) -> Prior:
        """Return the prior that draws the mean part towards the overall rate in some directions, and no others.

        ``directions`` has columns for each problem that is to have a prior.
        """
        problem, totals, family = self.problem, self.problem.totals, self.problem.family
        matrix, sds = self.matrix[None] * np.zeros((problem.n_problems, 1, 1)), np.full(problem.n_problems, np.inf)
        for i, own in directions.items():
            rows, sds[i] = self._projection(own, centred=False), sd
            matrix = assigned(matrix, np.array([i]), structured_like(self.matrix, rows.T @ rows)[None])
        rate, unit = overall_rate(problem), totals.observation_weight
        if not family.marginal:
            # Such a mean part describes the rows that are not zeros by the zero part's doing.
            rate = rate * totals.weight / np.maximum(totals.weight - totals.zeros, unit)
        level = family.link(rate) - (0 if family.has_log_link else self.average_offset)
        return Prior(
            0, matrix, np.zeros((0, len(self.constant))), np.zeros(0), level[:, None] * self.constant, sds, unit
        )

    def _projection(self, basis: Array, *, centred: bool) -> Array:
        """Return rows R such that |R θ|² is the weighted sum of squares that some directions explain."""
        products = self.matrix @ basis
        size = np.sqrt((basis * products).sum(axis=0)) + 1e-150
        if centred:
            products = products - self.total * np.outer(self.average_row, self.average_row @ basis)
        factor, order, rank, _ = linalg.lapack.dpstrf(basis.T @ products / np.outer(size, size), _SPANNED, 1)
        # LAPACK takes the first pivot however small it is, as that of a lone intercept is once centred.
        rank *= factor[0, 0] ** 2 > _SPANNED
        return linalg.solve_triangular(factor[:rank, :rank], (products / size).T[order[:rank] - 1], lower=True)


def _outside_categories(part: Conditioned) -> Array | None:
    """Return the working directions of the columns that are in no large category, or None if all are such."""
    gram = part.given_gram
    outside = np.zeros(len(gram), bool)
    places = gram.rest if isinstance(gram, Bordered) else np.arange(len(gram))
    touching = (gram.border[:, places] if isinstance(gram, Bordered) else gram) != 0
    outside[places] = True
    if len(places) >= _FEWEST_LEVELS and not touching.all():
        later = np.triu(touching, 1)
        nearest = np.where(later.any(axis=1), later.argmax(axis=1), len(places))
        while (run := longest_run(nearest)).stop - run.start >= _FEWEST_LEVELS:
            outside[places[run]], nearest[run] = False, np.arange(run.start, run.stop)
    if outside.all():
        return None
    if part.combinations is None:
        return 1.0 * (np.arange(len(gram))[:, None] == np.flatnonzero(outside))
    kept = kept_columns(part.combinations)
    chosen = 1.0 * (kept[:, None] == kept[outside[kept]])
    return linalg.solve_triangular(part.combinations[kept], chosen)
