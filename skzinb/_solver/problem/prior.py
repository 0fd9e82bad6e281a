"""Weak priors on one part's coefficients, and the objective that they modify."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array, for_problems
from skzinb._core.information import Information
from skzinb._solver.optimiser.objective import Evaluation, LogPenalty, Objective, Penalised, Quadratic
from skzinb._solver.problem.problem import Problem


class Level(NamedTuple):
    """Fractional observations at the average row, which keep a zero part's probability off 0 and 1."""

    offset: float
    successes: float
    trials: float


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on one part or working constant, for a stack of problems. An array of one member serves all.

    The precision is ``unit / sd²`` times ``matrix`` less Σ w r r' over the ``rows`` and ``weights``.
    """

    part: int
    matrix: Information
    # The first, if there is any, is the design's average row. Shape (q, p).
    rows: Array
    weights: Array
    # Shape (stack, p).
    centre: Array
    # Infinite for a problem that has no prior. Shape (stack,).
    sd: Array
    # The weight of one observation.
    unit: float
    # A zero part's prior on its average row, which the normal one leaves free. No other part has one.
    level: Level | None = None

    def with_sd(self, sd: Any) -> Prior:
        return replace(self, sd=np.atleast_1d(sd))

    def take(self, problems: Array) -> Prior:
        """Select problems."""
        centre, sd = for_problems(self.centre, problems), for_problems(self.sd, problems)
        return replace(self, matrix=self.matrix.for_problems(problems), centre=centre, sd=sd)

    def pulled_back(self, matrix: Any, shift: Array, gram: Information) -> tuple[Prior, float]:
        """Return one problem's prior on the θ of ``matrix @ θ + shift``, and how much lower its peak is there."""
        inner = replace(
            self,
            matrix=gram.with_entries(matrix.T @ self.matrix.dense()[0] @ matrix).take(None),
            rows=self.rows @ matrix,
            level=self.level and self.level._replace(offset=self.level.offset + self.rows[0] @ shift),
        )
        away = (self.centre - shift)[0]
        pull = self._unit_precision.apply(away)
        # The ridge only fixes the centre in the directions that the prior leaves free.
        centre = (inner._unit_precision + gram.scaled(1e-9)).solve((pull @ matrix)[:, None])[:, 0]
        drop = self.unit / self.sd.item() ** 2 * (away - matrix @ centre) @ pull / 2
        return replace(inner, centre=centre[None]), drop

    @property
    def _unit_precision(self) -> Information:
        return self.matrix.take(0).plus_outer(self.rows, -self.weights)


class LogPrior:
    """A prior as a function of all of a problem's parameters."""

    def __init__(self, problem: Problem, prior: Prior) -> None:
        span, width = problem.layout.span(prior.part), problem.width
        self.prior, self.matrix = prior, problem.embedded(prior.part, prior.matrix)
        self.rows, self.centre = np.zeros((len(prior.rows), width)), np.zeros((len(prior.centre), width))
        self.rows[:, span], self.centre[:, span] = prior.rows, prior.centre

    def _strength(self, problems: Array) -> Array:
        return self.prior.unit / for_problems(self.prior.sd, problems) ** 2 + np.zeros(len(problems))

    def normal_precision(self, problems: Array) -> Information:
        """Return the information of the normal prior alone."""
        strength = self._strength(problems)
        matrix = self.matrix.for_problems(problems).scaled(strength)
        return matrix.plus_outer(self.rows, -strength[:, None] * self.prior.weights)

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        prior, strength, away = self.prior, self._strength(problems), params - for_problems(self.centre, problems)
        matrix, weights = self.matrix.for_problems(problems).scaled(strength), -strength[:, None] * prior.weights
        pull = matrix.apply(away) + (away @ self.rows.T * weights) @ self.rows
        value = -np.vecdot(pull, away) / 2
        if prior.level is not None:
            (offset, successes, trials), row = prior.level, self.rows[0]
            average, weight = params @ row + offset, prior.unit * (strength > 0)
            share = special.expit(average)
            value += weight * (successes * average - trials * np.logaddexp(0, average))
            pull += (weight * (trials * share - successes))[:, None] * row
            weights[:, 0] += weight * trials * share * (1 - share)
        return value, -pull, matrix.plus_outer(self.rows, weights)


def penalised(
    objective: Objective, problem: Problem, priors: Sequence[Prior], penalty: Information | None = None
) -> Objective:
    """Return the objective with some priors and any smoothing penalty, with which the shapes come."""
    terms: list[LogPenalty] = [LogPrior(problem, prior) for prior in priors]
    if penalty is not None:
        terms += [Quadratic(penalty), *([] if problem.walls is None else [problem.walls])]
    return Penalised(objective, terms) if terms else objective


def log_priors(problem: Problem, priors: Sequence[Prior], params: Array) -> tuple[Any, Information | None]:
    """Return the summed values and information of the priors, at one row of parameters for each problem."""
    terms = [LogPrior(problem, prior).evaluate(params, np.arange(len(params))) for prior in priors]
    return sum(term[0] for term in terms), Information.plus(*(term[2] for term in terms)) if terms else None
