"""The log-likelihood of a family and its rows, summed over blocks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.assembly import symmetric
from skzinb._core.design import Design
from skzinb._core.linalg import solve_factored
from skzinb._core.reductions import largest
from skzinb._core.structured import concatenate, substituted
from skzinb._core.threads import row_slices, thread_map
from skzinb._families import Derivatives, Family
from skzinb._solver.objective import Evaluation, Objective
from skzinb._solver.rows import TILE, Block, Rows, of_owners

# If no row's predictor moves further, neither does the information, relatively.
NEGLIGIBLE = 1e-5
_LEAST_ALPHA, _MOST_ALPHA = 1e-50, np.sinh(50.0) ** 2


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
    observation_weight : float
        The average weight of one observation, or of one row if that stands for less. Priors and
        the standard errors that call for them are in this unit, so the scale of the weights is free.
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
    has_zero_offset: bool
    log_weights: float
    observation_weight: float
    weight: Array
    response: Array
    zeros: Array
    size: Array
    constant: Array
    counts: Array
    count_weights: Array

    @property
    def has_sizes(self) -> bool:
        """Whether the rows have exposures or trials."""
        return self.has_offset or self.size[0] != self.weight[0]

    @classmethod
    def of(cls, family: Family, rows: Rows) -> Totals:
        n_rows, n, offsets, log_weights, (own_weight, units), sums, tables = rows.sum(partial(_block_totals, family))
        weight, response, zeros, size, constant = sums
        counts = weights = np.zeros((len(weight), 0))
        if family.is_count:
            distinct, weights = tables[0] if len(tables) == 1 else _tabulate(*map(np.hstack, zip(*tables, strict=True)))
            skip = int(distinct.size and distinct.item(0) == 0)
            counts, weights = distinct[:, skip:], weights[:, skip:]
            constant = weights @ family.constant(counts[0])
            if len(weights) > 1:
                # Each problem keeps only its own counts, padded with weights of 0.
                first = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights > 0).sum(axis=1).max()]
                counts, weights = counts[0, first], np.take_along_axis(weights, first, axis=1)
        figures = n_rows, n, bool(offsets[0]), bool(offsets[1]), log_weights, own_weight / units
        return cls(*figures, weight, response, zeros, size, constant, counts, weights)


def row_sizes(family: Family, block: Block) -> Array:
    """Return what each row's mean is proportional to: its trials, or its exposure under a log link."""
    if block.offsets[0] is not None and family.has_log_link:
        return np.exp(block.offsets[0].clip(-300, 300)) * block.filled(block.trials)
    return block.filled(block.trials)


def _block_totals(family: Family, block: Block) -> tuple[Any, ...]:
    y, repeats = block.y, block.repeats
    sums = np.zeros((5, max(len(y), 1 if repeats is None else len(repeats))))
    sums[0] = sums[3] = block.weighted_sum() if repeats is None else block.total(np.ones(y.shape))
    sums[1], sums[2] = block.total(y), block.total(y == 0)
    if block.offsets[0] is not None or block.trials is not None:
        sums[3] = block.total(row_sizes(family, block)[None])
    if not family.is_count:
        sums[4] = block.total(family.constant(y, block.trials))
    n, log_weights = float(block.n_rows), 0.0
    if block.weights is not None or repeats is not None:
        frequency = block.filled(block.frequency)
        n = frequency.sum() if repeats is None else (repeats @ frequency).mean()
        log_weights = float(frequency @ np.log(block.prior_weights))
    tables = [_tabulate(y, block.stack_weights())] if family.is_count else []
    units = block.n_rows if block.frequency is None else np.maximum(block.frequency, 1).sum()
    offsets = block.offsets[0] is not None, any(own is not None for own in block.offsets[1:])
    return block.n_rows, n, offsets, log_weights, (block.weighted_sum(), units), sums, tables


def _tabulate(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the distinct values as one row, and each problem's total weight on them."""
    index = y.astype(np.intp) if (top := largest(y)) < 2 * y.shape[1] + 1000 else None
    if index is not None and not np.count_nonzero(index != y):
        distinct = np.arange(top + 1.0)
    else:
        distinct, index = np.unique(y, return_inverse=True)
    stack = max(len(y), 1 if weights is None else len(weights))
    cells = index.reshape(y.shape) + len(distinct) * np.arange(stack)[:, None] if stack > 1 else index.reshape(y.shape)
    flat_weights = None if weights is None else np.broadcast_to(weights, cells.shape).ravel()
    table = np.bincount(cells.ravel(), flat_weights, stack * len(distinct)).reshape(stack, -1)
    present = np.flatnonzero(table[0] if stack == 1 else table.any(axis=0))
    return distinct[present][None], table.take(present, axis=1).astype(float)


def _project(designs: tuple[Design, ...], argument: int, values: Array) -> Array:
    """Arguments beyond the designs are scalars."""
    return designs[argument].transpose_dot(values) if argument < len(designs) else np.add.reduce(values, 1)[:, None]


def gradient_of(designs: tuple[Design, ...], scores: list[Array], weights: Array | None) -> Array:
    """Sum the rows' scores, one for each argument."""
    parts = [_project(designs, i, score if weights is None else score * weights) for i, score in enumerate(scores)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def information_of(designs: tuple[Design, ...], cells: dict[tuple[int, int], Array], weights: Array | None) -> Array:
    """Sum the rows' information, given for pairs of arguments."""
    if len(cells) == 1 == len(designs):
        return designs[0].cross(designs[0], cells[0, 0] if weights is None else cells[0, 0] * weights)
    edges = [0, *accumulate([design.width for design in designs] + [1] * (max(cells)[1] + 1 - len(designs)))]
    blocks = []
    for (i, j), cell in cells.items():
        cell = cell if weights is None else cell * weights
        if j < len(designs):
            blocks += designs[i].cross_blocks(designs[j], cell, (edges[i], edges[j]))
        else:
            blocks.append((slice(*edges[j : j + 2]), slice(*edges[i : i + 2]), _project(designs, i, cell)[:, None]))
    return symmetric(edges[-1], blocks)


def _largest_change(steps: Array, block: Block) -> list[Array]:
    return [np.abs(eta).max(axis=1) for eta in block.predictors(steps, offsets=False)]


class Likelihood(Objective):
    """The log-likelihood, less ``Totals.constant``, in the coefficients and then τ.

    Attributes
    ----------
    fixed_information : ndarray of shape (1, p, p) or None
        The information, where it is known to be the same at all parameters.
    fixed_factor : ndarray of shape (p, p) or None
        Its Cholesky factor, unless it is bordered.
    """

    fixed_information: Array | None = None
    fixed_factor: Array | None = None

    def __init__(self, family: Family, rows: Rows, totals: Totals, metric: Array) -> None:
        self.family, self.rows, self.totals, self.metric = family, rows, totals, metric
        self.radius = 2.0 if family.unit_free else np.inf
        # With many rows a negligible step comes a whole pass before the decrement vanishes.
        self.knows_negligible = family.unit_free and totals.n_rows > 5000
        self.alpha_at = len(metric) - 1
        self._mean_weight = largest(totals.weight) / totals.n_rows

    def unit(self, values: Array) -> Array | float:
        if self.family.has_scale and not self.family.is_count:
            return 2 * abs(values) / self.totals.n_rows
        return self._mean_weight

    def alpha(self, params: Array) -> Array | None:
        """Return α as a column, one row for each problem."""
        if not self.family.has_alpha:
            return None
        return np.minimum(np.maximum(alpha_of(params[:, self.alpha_at, None]), _LEAST_ALPHA), _MOST_ALPHA)

    def row_derivatives(self, block: Block, params: Array, owners: Array) -> Derivatives:
        """Return each row's derivatives, without its weight and without the family's ``alpha_terms``."""
        y = of_owners(block.y, owners)
        return self.family.derivatives(y, block.predictors(params), self.alpha(params), block.trials)

    def _tile_sums(self, block: Block, params: Array, owners: Array, curved: bool) -> tuple[Array, ...]:
        """Return the values, the gradients and, if ``curved``, the information."""
        rows, weights = self.row_derivatives(block, params, owners), block.stack_weights(owners)
        sums = block.total(rows.value, owners), gradient_of(block.designs, rows.score, weights)
        return (*sums, information_of(block.designs, rows.information, weights)) if curved else sums

    def _tile_size(self, block: Block) -> int:
        return max(1, 2 * TILE // block.n_rows)

    def _worth_threads(self, block: Block) -> bool:
        return True

    def _block_sums(self, params: Array, owners: Array, curved: bool, block: Block) -> tuple[Array, ...]:
        if len(params) <= self._tile_size(block):
            return self._tile_sums(block, params, owners, curved)
        tiles = row_slices(len(params), self._tile_size(block))
        apply = thread_map if self._worth_threads(block) else map
        sums = apply(lambda tile: self._tile_sums(block, params[tile], owners[tile], curved), tiles)
        return tuple(map(concatenate, zip(*sums, strict=True)))

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        if self.fixed_information is not None:
            return *self.slopes(params, owners), self.fixed_information[np.zeros(len(params), np.intp)]
        value, gradient, information = self._sums(params, owners, True)
        return value, gradient, information

    def slopes(self, params: Array, owners: Array) -> tuple[Array, Array]:
        value, gradient = self._sums(params, owners, False)[:2]
        return value, gradient

    def newton_steps(self, information: Array, gradient: Array) -> Array:
        factor = self.fixed_factor
        return super().newton_steps(information, gradient) if factor is None else solve_factored(factor, gradient)

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        if not (short := lengths < NEGLIGIBLE / 3).any():
            return False
        return short & (np.max(self.rows.sum(partial(_largest_change, steps)), axis=0) < NEGLIGIBLE)

    def _sums(self, params: Array, owners: Array, curved: bool) -> tuple[Array, ...]:
        value, gradient, *information = self.rows.sum(partial(self._block_sums, params, owners, curved))
        if (alpha := self.alpha(params)) is None:
            return value, gradient, *information
        terms = self.family.alpha_terms(of_owners(self.totals.counts, owners), alpha)
        extra, score, curvature = np.vecdot(np.array(terms), of_owners(self.totals.count_weights, owners))
        at, inverse = self.alpha_at, 1 / alpha[:, 0]
        score += gradient[:, at]
        # The chain rule from log α to τ.
        slope = np.copysign(2 * np.sqrt(1 + inverse), params[:, at])
        gradient[:, at], added = score * slope, curvature * slope * slope + 2 * score * inverse
        return value + extra, gradient, *[substituted(own, at, slope, added) for own in information]

    def __getstate__(self) -> dict[str, Any]:
        # A worker is sent its own block, never all the rows.
        return {name: value for name, value in vars(self).items() if name != "rows"}
