"""Weak priors on one part's coefficients, and the objective that they modify.

A prior is stated on the linear predictor, not on the coefficients: it charges for Σ h (η - centre)²,
where h is a row's leverage in the design. That sum is the same in any coding of the same columns,
so units and reference levels do not matter. The rows of each level share a leverage of about 1, so
a rare level is held as firmly as a common one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from skzinb._core import Array
from skzinb._core.assembly import longest_run
from skzinb._core.structured import Bordered, downdated, structured_like
from skzinb._solver.conditioning import Conditioned, kept_columns
from skzinb._solver.objective import Evaluation, Modified, Objective
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, of_owners

# This many adjacent columns that share no rows are taken for the levels of one category.
_FEWEST_LEVELS = 5
# The observations that the average row is given as a zero and as not one: Jeffreys's halves, or for a structural
# zero a quarter, since weak inflation is hard to tell from none.
_HALF, _STRUCTURAL = 0.5, 0.25


class Level(NamedTuple):
    """Fractional observations at the average row, which keep a zero part's probability off 0 and 1."""

    offset: float
    successes: float
    trials: float


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on one part, for a stack of problems. An array of one member serves them all.

    The precision is ``unit / sd²`` times ``matrix`` less Σ w r r' over the ``rows`` and ``weights``.

    Attributes
    ----------
    matrix : ndarray of shape (stack, p, p)
    rows : ndarray of shape (q, p)
        The first, if there is any, is the design's average row.
    centre : ndarray of shape (stack, p)
    sd : ndarray of shape (stack,)
        Infinite for a problem that has no prior.
    unit : float
        The weight of one observation.
    level : Level or None
        The prior on the average row, which the normal one leaves free.
    """

    part: int
    matrix: Any
    rows: Array
    weights: Array
    centre: Array
    sd: Array
    unit: float
    level: Level | None = None

    def with_sd(self, sd: Any) -> Prior:
        return replace(self, sd=np.atleast_1d(sd))

    def take(self, owners: Array) -> Prior:
        """Select problems."""
        matrix, centre, sd = (of_owners(own, owners) for own in (self.matrix, self.centre, self.sd))
        return replace(self, matrix=matrix, centre=centre, sd=sd)

    def pulled_back(self, matrix: Array, shift: Array, template: Any) -> tuple[Prior, float]:
        """Return one problem's prior on the θ of ``matrix @ θ + shift``, and how much lower its peak is there."""
        own = replace(
            self,
            matrix=structured_like(template, matrix.T @ (self.matrix[0] @ matrix))[None],
            rows=self.rows @ matrix,
            level=self.level and self.level._replace(offset=self.level.offset + self.rows[0] @ shift),
        )
        away = (self.centre - shift)[0]
        if not away.any():
            return replace(own, centre=np.zeros((1, matrix.shape[1]))), 0.0
        pull = downdated(self.matrix, self.rows, self.weights[None])[0] @ away
        size = np.sqrt(template.diagonal())
        precision = np.asarray(downdated(own.matrix, own.rows, own.weights[None])[0]) / np.outer(size, size)
        centre = linalg.lstsq(precision, pull @ matrix / size, 1e-10, lapack_driver="gelsy")[0] / size
        return replace(own, centre=centre[None]), self.unit / self.sd.item() ** 2 * (away - matrix @ centre) @ pull / 2


class LogPrior:
    """A prior as a function of all of a problem's parameters."""

    def __init__(self, problem: Problem, prior: Prior) -> None:
        span, width = problem.spans[prior.part], problem.width
        self.prior, self.matrix = prior, problem.embedded(prior.part, prior.matrix)
        self.rows, self.centre = np.zeros((len(prior.rows), width)), np.zeros((len(prior.centre), width))
        self.rows[:, span], self.centre[:, span] = prior.rows, prior.centre

    def normal_precision(self, owners: Array) -> Any:
        """Return the information of the normal prior alone."""
        return self._precision(owners, self._strength(owners)[:, None] * self.prior.weights)

    def _strength(self, owners: Array) -> Array:
        return self.prior.unit / of_owners(self.prior.sd, owners) ** 2 + np.zeros(len(owners))

    def _precision(self, owners: Array, weights: Array) -> Any:
        return downdated(of_owners(self.matrix, owners) * self._strength(owners)[:, None, None], self.rows, weights)

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        prior, strength, away = self.prior, self._strength(owners), params - of_owners(self.centre, owners)
        weights = strength[:, None] * prior.weights
        pull = strength[:, None] * (of_owners(self.matrix, owners) @ away[..., None])[..., 0]
        pull -= (away @ self.rows.T * weights) @ self.rows
        value = -np.vecdot(pull, away) / 2
        if prior.level is not None:
            (offset, successes, trials), row = prior.level, self.rows[0]
            average, weight = params @ row + offset, prior.unit * (strength > 0)
            share = special.expit(average)
            value += weight * (successes * average - trials * np.logaddexp(0, average))
            pull += (weight * (trials * share - successes))[:, None] * row
            weights[:, 0] -= weight * trials * share * (1 - share)
        return value, -pull, self._precision(owners, weights)


class Posterior(Modified):
    """An objective plus the logarithm of a prior."""

    def __init__(self, inner: Objective, log_prior: LogPrior) -> None:
        super().__init__(inner, inner.metric)
        self.log_prior, self.knows_negligible = log_prior, inner.knows_negligible

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        own, added = self.inner.evaluate(params, owners), self.log_prior.evaluate(params, owners)
        return own[0] + added[0], own[1] + added[1], own[2] + added[2]

    def slopes(self, params: Array, owners: Array) -> tuple[Array, Array]:
        own, added = self.inner.slopes(params, owners), self.log_prior.evaluate(params, owners)
        return own[0] + added[0], own[1] + added[1]

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        return self.inner.negligible(steps, lengths)


def with_priors(objective: Objective, problem: Problem, priors: Sequence[Prior]) -> Objective:
    """Return the objective plus the priors' logarithms."""
    for prior in priors:
        objective = Posterior(objective, LogPrior(problem, prior))
    return objective


def log_priors(problem: Problem, priors: Sequence[Prior], params: Array) -> tuple[Any, Any]:
    """Return the summed values and information of the priors, at one row of parameters for each problem."""
    terms = [LogPrior(problem, prior).evaluate(params, np.arange(len(params))) for prior in priors]
    return sum(own[0] for own in terms), sum(own[2] for own in terms)


def _sizes(block: Block) -> Array:
    """Return the rows' weights times their trials, so that grouping binary rows changes nothing."""
    return block.filled(block.weights) * block.filled(block.trials)


def _trial_sums(part: int, block: Block) -> tuple[Any, float]:
    design, sizes = block.designs[part], _sizes(block)
    return design.cross(design, sizes[None])[0], sizes.sum()


def _leverage_sums(part: int, inverse: Array, block: Block) -> tuple[Any, ...]:
    design, sizes = block.designs[part], _sizes(block)
    weights = np.array([sizes * design.row_forms(inverse), sizes])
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
        inverse = own.solve(np.eye(len(own.gram)))
        matrix, sums, (leverage, weight, offset) = problem.rows.sum(partial(_leverage_sums, part, inverse))
        constant = inverse @ sums[1] / weight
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

    def prior(self, sd: float) -> Prior:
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
        return Prior(self.part, self.matrix[None] * scale, rows, weights, centre, np.array([sd]), unit, level)

    def along(self, directions: Array) -> Any:
        """Return ``matrix`` for the part of a predictor that lies in some directions, given as columns."""
        rows = self._projection(directions, centred=False)
        return structured_like(self.matrix, rows.T @ rows)

    def _projection(self, basis: Array, *, centred: bool) -> Array:
        """Return rows R such that |R θ|² is the weighted sum of squares that some directions explain."""
        products = self.matrix @ basis
        size = np.sqrt((basis * products).sum(axis=0)) + 1e-150
        if centred:
            products = products - self.total * np.outer(self.average_row, self.average_row @ basis)
        factor, order, rank, _ = linalg.lapack.dpstrf(basis.T @ products / np.outer(size, size), 1e-10, 1)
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
