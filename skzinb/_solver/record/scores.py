"""Each row's score and leverage: what robust covariances and diagnostics are made of."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._core.design import Design
from skzinb._core.information import Information, principal_axes
from skzinb._families import Family, Predictors
from skzinb._families.base import Cells
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.likelihood.sums import information_of
from skzinb._solver.problem.prior import Prior
from skzinb._solver.problem.problem import Problem
from skzinb._solver.problem.statistics import expected_cells, expected_information


class RowScores:
    """The rows of one problem at given working parameters.

    A row's score is a list with one number for each predictor and constant; the designs expand it.
    Every figure is for one observation: it includes the prior weight, but not the frequency.
    """

    def __init__(self, problem: Problem, working: Array, member: int = 0) -> None:
        self.likelihood, self.spans = problem.likelihood, problem.layout.spans
        (self.arguments, jets), self.problems = self.likelihood.arguments(working[None]), np.array([member])
        # A constant at 0 has no score.
        self.slopes = [jet[1] * (working[at] != 0) for at, jet in zip(problem.layout.constants, jets, strict=True)]

    def repeats(self, block: Block) -> Array:
        """Return how often this problem drew each row."""
        return np.ones(block.n_rows) if block.repeats is None else for_problems(block.repeats, self.problems)[0]

    def of(self, block: Block) -> list[Array]:
        """Return the rows' scores."""
        likelihood = self.likelihood
        scores = [score[0] for score in likelihood.row_derivatives(block, self.arguments, self.problems).score]
        y, eta = for_problems(block.y, self.problems)[0], likelihood.predictors(block, self.arguments)
        if likelihood.dispersion_sums(self.arguments, self.problems) is not None:
            # A constant dispersion's terms are the same wherever y is.
            y, index = np.unique(y, return_inverse=True)
            terms: Any = likelihood.family.dispersion_terms(y[None], eta[-1])
            scores[len(eta) - 1] = scores[len(eta) - 1] + terms[1][0, index]
        for k, slope in enumerate(self.slopes, len(block.designs)):
            scores[k] = scores[k] * slope
        return scores if block.weights is None else [score * block.prior_weights for score in scores]

    def outer_sum(self, block: Block, scores: list[Array]) -> Information:
        """Return the sum over the observations of score × score'."""
        pairs = combinations_with_replacement(range(len(scores)), 2)
        cells = {(i, j): (scores[i] * scores[j])[None] for i, j in pairs}
        return information_of(block.designs, cells, self.repeats(block) * block.filled(block.frequency)).take(0)

    @staticmethod
    def sums(block: Block, scores: list[Array], units: Array, n_units: int) -> Design:
        """Return the expanded scores summed within units, with a row for each unit."""
        parts = [d.group_sums(score[None], units, n_units) for d, score in zip(block.designs, scores, strict=False)]
        scalars = [Design.of(np.bincount(units, score, n_units)[None]) for score in scores[len(parts) :]]
        return Design.side_by_side(parts + scalars)

    def forms(self, block: Block, bread: Array) -> Cells:
        """Return each row's covariances among the mean and any zero part, given the inverse expected information."""
        parts = list(zip(block.designs, self.spans, strict=True))[: self.likelihood.family.dispersion_place]
        pairs = combinations_with_replacement(enumerate(parts), 2)
        return {
            (i, j): left.row_forms(bread[rows, columns], right) for (i, (left, rows)), (j, (right, columns)) in pairs
        }

    def leverages(self, block: Block, forms: Cells) -> list[Array]:
        """Return the rows' leverages on each predictor."""
        return leverages(self.likelihood.family, block, self.likelihood.predictors(block, self.arguments), forms)


def leverages(family: Family, block: Block, eta: Predictors, forms: Cells) -> list[Array]:
    """Return the rows' leverages on the mean and any zero part, given the covariances of those predictors."""
    out = [np.zeros(block.n_rows) for _ in range(family.dispersion_place)]
    for (i, j), cell in expected_cells(family, block, eta).items():
        for k in {i, j}:
            out[k] += np.ravel(cell) * forms[i, j]
    return out if block.weights is None else [leverage * block.prior_weights for leverage in out]


def expected_bread(problem: Problem, working: Array, penalty: Information | None, priors: Sequence[Prior]) -> Array:
    """Return the inverse expected information of the coefficients, on the directions that have any."""
    axes = principal_axes(expected_information(problem, working, priors).plus(penalty), problem.metric)
    unit_free = problem.family.link.unit_free
    floor = 1e-7 * problem.likelihood.unit(np.ones(1)) if unit_free else 1e-14 * axes.curvature.max()
    return axes._replace(curvature=np.where(axes.curvature > floor, axes.curvature, np.inf)).inverse().dense()
