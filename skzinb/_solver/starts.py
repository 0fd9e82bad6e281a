"""Starting values: one for a concave problem, and for a mixture one for each way its maxima differ."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families import Count, Family
from skzinb._solver.likelihood import root_of, row_sizes
from skzinb._solver.objective import whiten
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, of_owners


def _weighted(block: Block, values: Array, owners: Array | slice = slice(None)) -> Array:
    weights = block.stack_weights(owners)
    return values if weights is None else values * weights


def _column_sums(part: int, block: Block) -> Array:
    return block.designs[part].transpose_dot(block.filled(block.weights)[None])[0] / 1.0, block.filled(block.weights).sum()


def constant_direction(problem: Problem, part: int) -> Array:
    """Return the coefficients whose predictor is nearest to 1 in every row."""
    sums, total = problem.rows.sum(partial(_column_sums, part))
    return np.linalg.solve(problem.parts[part].gram, sums / total)


def _rate(problem: Problem) -> Array:
    """Return the overall mean per trial or unit of exposure, kept off the edge of its range."""
    totals = problem.totals
    rate = totals.response / totals.size
    if problem.family.has_scale and not problem.family.is_count:
        return rate if np.isfinite(problem.family.link(rate)).all() else np.abs(rate) + 1e-3
    nudge = 0.1 * totals.weight / totals.n_rows
    return (totals.response + nudge) / (totals.size + (0 if problem.family.is_count else 2 * nudge))


def _scoring_sums(family: Family, rate: Array, block: Block) -> tuple[Array, Array]:
    mean = (block.y + rate[:, None] * row_sizes(family, block)) / 2
    eta = family.link(mean if block.trials is None else mean / block.trials)
    slope = family.inverse_link(eta)[1] * block.filled(block.trials)
    # Counts are weighted as if geometric, which no outlier can dominate.
    weights = _weighted(block, slope**2 / (mean * (1 + mean) if family.is_count else family.variance([eta], None, block.trials)))
    target = eta + (block.y - mean) / slope - (0 if block.offsets[0] is None else block.offsets[0])
    design = block.designs[0]
    return design.cross(design, weights), design.transpose_dot(weights * target)


def _moment_sums(coefficients: Array, block: Block) -> Array:
    mean = np.exp(replace(block, designs=block.designs[:1], offsets=block.offsets[:1]).predictors(coefficients)[0])
    damp = 1 / (1 + mean) ** 2
    return np.array([block.total(((block.y - mean) ** 2 - block.y) * damp), block.total(mean**2 * damp)])


def first_guess(problem: Problem, penalty: Array | None) -> Array:
    """Return one scoring step from means halfway between y and its average, with no zero part."""
    span, totals = problem.spans[0], problem.totals
    matrix, target = problem.rows.sum(partial(_scoring_sums, problem.family, _rate(problem)))
    gram = problem.parts[0].gram
    matrix += gram * (1e-12 * np.trace(matrix, axis1=1, axis2=2) / np.trace(gram))[:, None, None] * problem.family.unit_free
    if penalty is not None:
        matrix += penalty[:, span, span]
    params = np.zeros((problem.n_problems, problem.width))
    usable = np.isfinite(matrix.sum(axis=(1, 2)))
    params[usable, span] = _solve(matrix[usable], target[usable])
    if problem.family.has_alpha:
        excess, size = problem.rows.sum(partial(_moment_sums, params[:, span]))
        smallest = 0.2 / (1 + totals.response / totals.weight)
        params[:, problem.n_coefficients] = root_of(np.fmin(np.fmax(excess / size, smallest), 3))
    return params


def _solve(matrices: Array, targets: Array) -> Array:
    try:
        return np.linalg.solve(matrices, targets[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return (np.linalg.pinv(matrices, hermitian=True) @ targets[..., None])[..., 0]


def flat_guess(problem: Problem) -> Array:
    """Return the model with a constant mean, which is valid under any link."""
    params = np.zeros((problem.n_problems, problem.width))
    params[:, problem.spans[0]] = problem.family.link(_rate(problem))[:, None] * constant_direction(problem, 0)
    params[:, problem.n_coefficients :] = 0.5
    return params


def without_zero_part(problem: Problem) -> Problem:
    """Return the plain count model that a mixture becomes at π = 0."""
    rows = problem.rows.transform(lambda block: replace(block, designs=block.designs[:1], offsets=block.offsets[:1]))
    ranks = problem.ranks[: len(problem.parts[0].penalties)]
    return replace(problem, family=Count(problem.family.has_alpha), rows=rows, parts=problem.parts[:1], ranks=ranks)


class MixtureStarts:
    """Starts for the given problems of a mixture, each array of shape (problems, starts, p).

    They are built from the rows in whitened coordinates, so they do not depend on the order or the
    units of the columns.
    """

    def __init__(self, problem: Problem, owners: Array, base: Array) -> None:
        self.problem, self.owners, self.base = problem, owners, base
        self.block = problem.rows.local("the search for starts").whole
        self.zero = of_owners(self.block.y, owners) == 0
        self.total = problem.totals.weight[owners]
        self.zero_share = (problem.totals.zeros[owners] / self.total).clip(0.01, 0.99)
        self.whiteners = [whiten(part.gram) for part in problem.parts]
        self.level = self._project(1, np.ones((1, self.block.n_rows)))[0]

    def _project(self, part: int, values: Array) -> Array:
        """Return least-squares coefficients for each row of ``values``."""
        weights = self.block.filled(self.block.weights)
        sums = self.block.designs[part].transpose_dot(values * (weights / weights.sum()))
        return sums @ self.whiteners[part] @ self.whiteners[part].T

    def _assemble(self, zero_coefficients: Array, alpha_factor: Any, *, keep_mean: bool) -> Array:
        problem = self.problem
        out = np.repeat(self.base[:, None], zero_coefficients.shape[1], axis=1)
        out[..., problem.spans[1]] = zero_coefficients
        if keep_mean and not problem.family.marginal:
            logit = self.block.designs[1].dot(zero_coefficients.reshape(-1, zero_coefficients.shape[2]))
            lift = self._project(0, np.log(1 + np.exp(np.minimum(logit, 2))))
            out[..., problem.spans[0]] += lift.reshape(*out.shape[:2], -1)
        if problem.family.has_alpha:
            out[..., -1] = root_of(np.maximum(np.sinh(out[..., -1]) ** 2, 0.01) * alpha_factor)
        return out

    def _zero_trend(self) -> Array:
        """Return the slopes of a linear approximation to logit P(Y = 0)."""
        share = self.zero_share[:, None]
        return self._project(1, (self.zero - share) / (share * (1 - share)).clip(min=0.1))

    def _levels(self, fractions: list[float]) -> Array:
        return special.logit(self.zero_share[:, None] * fractions)[..., None] * self.level

    def typical(self) -> Array:
        """Most zeros structural and little α; half of them; few of them and much α."""
        slopes = self._zero_trend()[:, None] * np.array([1.0, 0.0, 1.0])[:, None]
        return self._assemble(self._levels([0.85, 0.6, 0.25]) + slopes, np.array([0.3, 0.5, 1.0]), keep_mean=True)
