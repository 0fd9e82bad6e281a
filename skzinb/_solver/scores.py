"""Each row's score and leverage: what robust covariances and diagnostics are made of."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from skzinb._core import Array
from skzinb._core.axes import principal_axes
from skzinb._core.design import Design
from skzinb._solver.likelihood import information_of
from skzinb._solver.prior import Prior
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, of_owners
from skzinb._solver.statistics import expected_information


class RowScores:
    """The rows of one problem at given working parameters.

    A row's score is a list with one number for each predictor and scalar; the designs expand it.
    Every figure is for one observation: it includes the prior weight, but not the frequency.
    """

    def __init__(self, problem: Problem, working: Array, owner: int = 0) -> None:
        self.likelihood, self.spans = problem.likelihood, problem.spans
        self.params, self.owners = working[None], np.array([owner])

    def repeats(self, block: Block) -> Array:
        """Return how often this problem drew each row."""
        return np.ones(block.n_rows) if block.repeats is None else of_owners(block.repeats, self.owners)[0]

    def of(self, block: Block) -> list[Array]:
        """Return the rows' scores."""
        likelihood = self.likelihood
        scores = [score[0] for score in likelihood.row_derivatives(block, self.params, self.owners).score]
        if likelihood.family.has_alpha:
            distinct, index = np.unique(of_owners(block.y, self.owners)[0], return_inverse=True)
            own = likelihood.family.alpha_terms(distinct[None], likelihood.alpha(self.params))[1][0, index]
            root = self.params[0, likelihood.alpha_at]
            at = len(block.designs)
            scores[at] = (scores[at] + own) * (2 / np.tanh(root) if root else 0)
        return scores if block.weights is None else [score * block.prior_weights for score in scores]

    def outer_sum(self, block: Block, scores: list[Array]) -> Array:
        """Return the sum over the observations of score × score'."""
        pairs = combinations_with_replacement(range(len(scores)), 2)
        cells = {(i, j): (scores[i] * scores[j])[None] for i, j in pairs}
        return information_of(block.designs, cells, self.repeats(block) * block.filled(block.frequency))[0]

    @staticmethod
    def sums(block: Block, scores: list[Array], units: Array, n_units: int) -> Design:
        """Return the expanded scores summed within units, with a row for each unit."""
        parts = [d.group_sums(score[None], units, n_units) for d, score in zip(block.designs, scores, strict=False)]
        scalars = [Design.of(np.bincount(units, score, n_units)[None]) for score in scores[len(parts) :]]
        return Design.side_by_side(parts + scalars)

    def forms(self, block: Block, bread: Array) -> dict[tuple[int, int], Array]:
        """Return each row's covariance of each pair of predictors; ``bread`` is the inverse expected information."""
        pairs = combinations_with_replacement(enumerate(zip(block.designs, self.spans, strict=True)), 2)
        return {
            (i, j): left.row_forms(bread[rows, columns], right) for (i, (left, rows)), (j, (right, columns)) in pairs
        }

    def leverages(self, block: Block, forms: dict[tuple[int, int], Array]) -> list[Array]:
        """Return the rows' leverages on each predictor."""
        eta = block.predictors(self.params)
        cells = self.likelihood.family.expected_information(eta, self.likelihood.alpha(self.params), block.trials)
        out = [np.zeros(block.n_rows) for _ in block.designs]
        for (i, j), cell in cells.items():
            for k in {i, j}:
                out[k] += cell[0] * forms[i, j]
        return out if block.weights is None else [own * block.prior_weights for own in out]


def expected_bread(problem: Problem, working: Array, penalty: Array | None, priors: Sequence[Prior]) -> Array:
    """Return the inverse expected information of the coefficients, on the directions that have any."""
    at, likelihood = slice(problem.n_coefficients), problem.likelihood
    information = expected_information(problem, working, priors) + (0 if penalty is None else penalty[at, at])
    axes = principal_axes(information, problem.metric_of_coefficients)
    floor = 1e-7 * likelihood.unit(np.ones(1)) if problem.family.unit_free else 1e-14 * axes.curvature.max()
    return np.asarray(axes._replace(curvature=np.where(axes.curvature > floor, axes.curvature, np.inf)).inverse())
