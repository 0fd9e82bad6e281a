"""The smooth part of a penalised objective, minus the mean log-likelihood, in standard coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp
from scipy import special

from skzinb._core import Array, thresholds
from skzinb._core.linalg import cholesky
from skzinb._families import MEAN, ZERO
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.likelihood.sums import Likelihood, gradient_of
from skzinb._solver.likelihood.totals import Totals
from skzinb._solver.problem.prior import Level
from skzinb._solver.selection.standard import Standard, WideProblem

# A stored column costs about as much in a product with the rows as this many of a dense matrix's.
_SPARSE_COLUMNS = 20


class Curvature(NamedTuple):
    """A positive semidefinite stand-in for the Hessian among some coordinates."""

    times: Callable[[Array], Array]
    # None if multiplying by the rows twice is cheaper than by the matrix.
    matrix: Array | None


def _positive(matrices: Array) -> Array:
    """Return symmetric matrices with the signs of their negative eigenvalues changed."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.abs(values)[..., None, :]) @ vectors.mT


def _row_curvatures(likelihood: Likelihood, arguments: Array, block: Block) -> Array:
    """Return each row's information among the parts, made positive semidefinite. Shape (parts, parts, rows)."""
    cells, count = likelihood.row_derivatives(block, arguments, np.zeros(1, int)).information, len(block.designs)
    out = np.zeros((block.n_rows, count, count))
    for (i, j), cell in cells.items():
        if j < count:
            out[:, i, j] = out[:, j, i] = cell[0] * block.filled(block.weights)
    return np.ascontiguousarray((np.abs(out) if count == 1 else _positive(out)).T)


def _masked(mask: Callable[[Block], Array], block: Block) -> Block:
    return replace(block, weights=block.filled(block.weights) * mask(block))


@dataclass(frozen=True, eq=False)
class Loss:
    """Minus the log-likelihood times a ``factor``, with any roughness penalty and any prior on the zeros' level."""

    problem: WideProblem
    standard: Standard
    factor: float
    roughness: Any = None
    level: Level | None = None

    def on_some_rows(self, mask: Callable[[Block], Array]) -> Loss:
        """Return the loss of the rows that a function marks in each block."""
        problem = self.problem
        totals = Totals.of(problem.family, rows := problem.rows.transform(partial(_masked, mask)))
        factor = (
            self.factor
            * (
                problem.totals.size / totals.size
                if problem.family.support.bounded
                else problem.totals.weight / totals.weight
            ).item()
        )
        return replace(self, problem=replace(problem, rows=rows, totals=totals), factor=factor)

    def params(self, coordinates: Array) -> Array:
        """Return the working parameters, in the user's columns, of each row of coordinates."""
        return np.ascontiguousarray((self.standard.matrix @ coordinates.T).T)

    def _level_terms(self, coordinates: Array) -> tuple[Array, Array, Array, Array]:
        """Return the prior on the zero part's average row, its two derivatives, and that row in the coordinates."""
        assert self.level is not None
        (offset, successes, trials), problem = self.level, self.problem
        row = problem.means[ZERO] @ self.standard.matrix[problem.layout["zero"]]
        share, weight = (
            special.expit(average := coordinates @ row + offset),
            self.factor * problem.totals.observation_weight,
        )
        value = trials * np.logaddexp(0, average) - successes * average
        return weight * value, weight * (trials * share - successes), weight * trials * share * (1 - share), row

    def evaluate(self, coordinates: Array) -> tuple[Array, Array, Array]:
        """Return the loss of each row of coordinates, its gradient, and the log-likelihood less its constant."""
        problems = np.zeros(len(coordinates), int)
        loglik, gradient = self.problem.likelihood.value_and_gradient(self.params(coordinates), problems)
        value, gradient = -self.factor * loglik, -self.factor * (gradient @ self.standard.matrix)
        if self.roughness is not None:
            pull = coordinates @ self.roughness
            value, gradient = value + np.vecdot(pull, coordinates) / 2, gradient + pull
        if self.level is not None:
            added, slope, _, row = self._level_terms(coordinates)
            value, gradient = value + added, gradient + slope[:, None] * row
        return np.where(np.isfinite(value + gradient.sum(axis=1)), value, np.inf), gradient, loglik

    def curvature(self, coordinates: Array, places: Array) -> Curvature:
        """Return the curvature at one point among some coordinates, which include all that are not 0."""
        matrix, added = self.standard.matrix[:, places], sp.csr_array((len(places),) * 2)
        problem, columns = self.problem.among(np.bincount(matrix.indices, minlength=self.problem.width) > 0)
        matrix, params = matrix[columns], self.params(coordinates[None])[:, columns]
        added, row = added if self.roughness is None else self.roughness[places][:, places], np.zeros(len(places))
        if self.level is not None:
            _, _, bend, row = self._level_terms(coordinates)
            row = row[places] * np.sqrt(bend)
        if _has_few_entries(problem):
            by_rows = _by_rows(problem, params)
            return Curvature(
                lambda v: self.factor * by_rows((matrix @ v.T).T) @ matrix + v @ added + np.outer(v @ row, row), None
            )
        information = problem.likelihood.evaluate(params, np.zeros(1, int))[2].dense()[0]
        out = np.nan_to_num(self.factor * (matrix.T @ (matrix.T @ information).T) + added + np.outer(row, row))
        if cholesky(out + 1e-9 * np.abs(out.diagonal()).mean() * np.eye(len(out))) is None:
            out = _positive(out)
        return Curvature(out.__rmatmul__, out)


def _has_few_entries(problem: WideProblem) -> bool:
    if problem.random or not problem.rows.in_memory or problem.width < thresholds.CURVATURE_COLUMNS:
        return False
    designs = problem.rows.local("a product").whole.designs
    return problem.totals.n_rows * sum(one.dense_width + _SPARSE_COLUMNS for one in designs) < problem.width**2 / 2


def _by_rows(problem: WideProblem, params: Array) -> Callable[[Array], Array]:
    """Return what multiplies by the information without forming it, less what ties constants to coefficients."""
    block, likelihood, width = problem.rows.local("a product").whole, problem.likelihood, problem.layout.n_coefficients
    cells = _row_curvatures(likelihood, likelihood.arguments(params)[0], block)
    # The predictors stand in as offsets, so that the constants' own information takes no cross-products.
    offsets = tuple(eta[0] for eta in block.predictors(params))
    alone, columns = problem.among(np.zeros(problem.width, bool))
    alone = replace(alone, rows=alone.rows.transform(partial(replace, offsets=offsets)))
    point = params[:, columns] * alone.layout.is_constant
    constants = np.abs(alone.likelihood.evaluate(point, np.zeros(1, int))[2].diagonal()[0, alone.layout.scalars])

    def times(vectors: Array) -> Array:
        scores = np.einsum("ijn,jsn->isn", cells, block.predictors(vectors, offsets=False))
        return np.hstack([gradient_of(block.designs, list(scores), None), vectors[:, width:] * constants])

    return times


def _score_sums(likelihood: Likelihood, arguments: Array, block: Block) -> Array:
    rows = likelihood.row_derivatives(block, arguments, np.zeros(1, int))
    terms = (
        [score, score**2 / block.filled(block.trials), np.abs(rows.information[k, k])]
        for k, score in enumerate(rows.score[: len(block.designs)])
    )
    return np.array([[block.total(term)[0] for term in own] for own in terms])


def score_moments(problem: WideProblem, params: Array, *, centred: bool) -> tuple[Array, Array]:
    """Return each part's standard deviation of a row's score, and mean information, without random effects."""
    fixed = replace(problem, random=(), n_nodes=0)
    arguments = fixed.likelihood.arguments(params[None, : fixed.width])[0]
    mean, square, information = fixed.rows.sum(partial(_score_sums, fixed.likelihood, arguments)).T / problem.total
    square[MEAN] -= centred * mean[MEAN] ** 2
    return np.where(square > 0, np.sqrt(square), 1), np.where(information > 0, information, 1)
