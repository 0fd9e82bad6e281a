"""The log-likelihood of a family and its rows, summed over blocks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.threads import thread_map
from skzinb._families import Derivatives, Family
from skzinb._solver.objective import Evaluation, Objective
from skzinb._solver.rows import TILE, Block, Rows, of_owners


def alpha_of(root: Array) -> Array:
    """Return α = sinh²(τ).

    The solver climbs in τ. That is like log α for a large α, yet α = 0 is an ordinary stationary
    point, which Newton's method reaches in a few steps with no bound to enforce.
    """
    return np.sinh(root) ** 2


def root_of(alpha: Any) -> Array:
    """Return τ."""
    return np.arcsinh(np.sqrt(alpha))


@dataclass(frozen=True)
class Totals:
    """What one pass tells about the responses, each array with one entry (or row) for each problem.

    Attributes
    ----------
    n_rows, n : int, float
        Rows, and observations counting ``frequency`` (on average, in a stack of resamples).
    log_weights : float
        The sum of the log prior weights.
    weight, response, zeros, size : ndarray
        Weighted sums of 1, y, y = 0 and the trials or exposure.
    constant : ndarray
        The part of the log-likelihood that depends on y alone.
    counts, count_weights : ndarray
        The distinct positive counts and their total weights; empty for other families.
    """

    n_rows: int
    n: float
    has_offset: bool
    log_weights: float
    weight: Array
    response: Array
    zeros: Array
    size: Array
    constant: Array
    counts: Array
    count_weights: Array

    @classmethod
    def of(cls, family: Family, rows: Rows) -> Totals:
        n_rows, n, offsets, log_weights, sums, tables = rows.sum(partial(_block_totals, family))
        weight, response, zeros, size, constant = sums
        counts = weights = np.zeros((len(weight), 0))
        if family.is_count:
            distinct, weights = tables[0] if len(tables) == 1 else _tabulate(*map(np.hstack, zip(*tables, strict=True)))
            present = (weights > 0) & (distinct > 0)
            first = np.argsort(~present, axis=1, kind="stable")[:, : present.sum(axis=1).max()]
            counts, weights = distinct[0, first], np.take_along_axis(weights * present, first, axis=1)
            constant = np.vecdot(family.constant(counts), weights)
        return cls(n_rows, n, bool(offsets), log_weights, weight, response, zeros, size, constant, counts, weights)


def row_sizes(family: Family, block: Block) -> Array:
    """Return what each row's mean is proportional to: its trials, or its exposure under a log link."""
    if block.offsets[0] is not None and family.has_log_link:
        return np.exp(block.offsets[0].clip(-300, 300)) * block.filled(block.trials)
    return block.filled(block.trials)


def _block_totals(family: Family, block: Block) -> tuple[Any, ...]:
    y, frequency = block.y, block.filled(block.frequency)
    constant = np.zeros(1) if family.is_count else block.total(family.constant(y, block.trials))
    sums = [block.total(values) for values in (np.ones(y.shape), y, y == 0, row_sizes(family, block)[None])]
    log_weights = 0.0 if block.weights is None else frequency @ np.log(block.prior_weights)
    n = frequency.sum() if block.repeats is None else (block.repeats @ frequency).mean()
    tables = [_tabulate(y, block.stack_weights())] if family.is_count else []
    return (
        block.n_rows,
        n,
        block.offsets[0] is not None,
        log_weights,
        np.array(np.broadcast_arrays(*sums, constant), float),
        tables,
    )


def _tabulate(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the distinct values as one row, and each problem's total weight on them."""
    index = y.astype(np.intp) if y.max(initial=0) < 2 * y.shape[1] + 1000 else None
    if index is not None and (index == y).all():
        distinct = np.arange(index.max(initial=0) + 1.0)
    else:
        distinct, index = np.unique(y, return_inverse=True)
    stack = max(len(y), 1 if weights is None else len(weights))
    cells = index.reshape(y.shape) + len(distinct) * np.arange(stack)[:, None]
    flat_weights = None if weights is None else np.broadcast_to(weights, cells.shape).ravel()
    table = np.bincount(cells.ravel(), flat_weights, stack * len(distinct)).reshape(stack, -1)
    present = table.any(axis=0)
    return distinct[None, present], table[:, present].astype(float)


def assemble(designs: tuple[Design, ...], rows: Derivatives, weights: Array | None) -> tuple[Array, Array]:
    """Turn row derivatives into gradients and information. Arguments beyond the designs are scalars."""
    parts, stack = len(designs), len(rows.score[0])
    edges = [0, *accumulate([design.width for design in designs] + [1] * (len(rows.score) - parts))]
    span = [slice(start, stop) for start, stop in pairwise(edges)]
    gradient, information = np.empty((stack, edges[-1])), np.zeros((stack, edges[-1], edges[-1]))

    def project(i: int, values: Array) -> Array:
        return designs[i].transpose_dot(values) if i < parts else values.sum(axis=1, keepdims=True)

    for i, score in enumerate(rows.score):
        gradient[:, span[i]] = project(i, score if weights is None else score * weights)
    for (i, j), cell in rows.information.items():
        cell = cell if weights is None else cell * weights
        sums = designs[i].cross(designs[j], cell) if j < parts else project(i, cell)[..., None]
        information[:, span[i], span[j]] = sums
        if i != j:
            information[:, span[j], span[i]] = sums.mT
    return gradient, information


class Likelihood(Objective):
    """The log-likelihood, less ``Totals.constant``, in the coefficients and then τ."""

    def __init__(self, family: Family, rows: Rows, totals: Totals, metric: Array) -> None:
        self.family, self.rows, self.totals, self.metric = family, rows, totals, metric
        self.radius = 2.0 if family.unit_free else np.inf
        self.alpha_at = len(metric) - 1
        self._mean_weight = float(totals.weight.max()) / totals.n_rows

    def unit(self, values: Array) -> Array | float:
        if self.family.has_scale and not self.family.is_count:
            return 2 * np.abs(values) / self.totals.n_rows
        return self._mean_weight

    def alpha(self, params: Array) -> Array | None:
        """Return α as a column, one row for each problem."""
        return alpha_of(self._root(params))[:, None] if self.family.has_alpha else None

    def _root(self, params: Array) -> Array:
        root = params[:, self.alpha_at]
        return np.copysign(np.clip(np.abs(root), 1e-25, 50), root)

    def row_derivatives(self, block: Block, params: Array, owners: Array) -> Derivatives:
        """Return each row's derivatives, without its weight and without the family's ``alpha_terms``."""
        y = of_owners(block.y, owners)
        return self.family.derivatives(y, block.predictors(params), self.alpha(params), block.trials)

    def _tile_sums(self, block: Block, params: Array, owners: Array) -> Evaluation:
        rows = self.row_derivatives(block, params, owners)
        return block.total(rows.value, owners), *assemble(block.designs, rows, block.stack_weights(owners))

    def _tile_size(self, block: Block) -> int:
        return max(1, TILE // block.n_rows)

    def _worth_threads(self, block: Block) -> bool:
        return True

    def _block_sums(self, params: Array, owners: Array, block: Block) -> Evaluation:
        count = -(-len(params) // self._tile_size(block))
        if count == 1:
            return self._tile_sums(block, params, owners)
        tiles = np.array_split(np.arange(len(params)), count)
        apply = thread_map if self._worth_threads(block) else map
        sums = apply(lambda tile: self._tile_sums(block, params[tile], owners[tile]), tiles)
        value, gradient, information = map(np.concatenate, zip(*sums, strict=True))
        return value, gradient, information

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        value, gradient, information = self.rows.sum(partial(self._block_sums, params, owners))
        if self.family.has_alpha:
            at, root = self.alpha_at, self._root(params)
            alpha = alpha_of(root)
            terms = self.family.alpha_terms(of_owners(self.totals.counts, owners), alpha[:, None])
            extra, score, curvature = np.vecdot(np.array(terms), of_owners(self.totals.count_weights, owners))
            value += extra
            score += gradient[:, at]
            information[:, at, at] += curvature
            # The chain rule from log α to τ.
            slope = 2 / np.tanh(root)
            gradient[:, at] = score * slope
            information[:, at] *= slope[:, None]
            information[:, :, at] *= slope[:, None]
            information[:, at, at] += 2 * score / alpha
        return value, gradient, information

    def __getstate__(self) -> dict[str, Any]:
        # A worker is sent its own block, never all the rows.
        return {name: value for name, value in vars(self).items() if name != "rows"}
