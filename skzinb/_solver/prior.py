"""Weak priors on one part's coefficients, and the objective that they modify."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._core.structured import downdated, structured_like
from skzinb._solver.objective import Evaluation, Modified, Objective
from skzinb._solver.problem import Problem
from skzinb._solver.rows import of_owners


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

    def pulled_back(self, matrix: Any, shift: Array, template: Any) -> tuple[Prior, float]:
        """Return one problem's prior on the θ of ``matrix @ θ + shift``, and how much lower its peak is there."""
        own = replace(
            self,
            matrix=structured_like(template, matrix.T @ np.asarray(self.matrix[0]) @ matrix)[None],
            rows=self.rows @ matrix,
            level=self.level and self.level._replace(offset=self.level.offset + self.rows[0] @ shift),
        )
        away = (self.centre - shift)[0]
        pull = self._unit_precision[0] @ away
        # The ridge only settles the centre in the directions that the prior leaves free.
        centre = solve_positive(own._unit_precision + 1e-9 * template, (pull @ matrix)[:, None])[0, :, 0]
        return replace(own, centre=centre[None]), self.unit / self.sd.item() ** 2 * (away - matrix @ centre) @ pull / 2

    @property
    def _unit_precision(self) -> Any:
        return downdated(self.matrix, self.rows, self.weights[None])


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
