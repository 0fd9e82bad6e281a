"""What one pass over the rows tells about the responses."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families import MEAN, Family
from skzinb._families.support import COUNTS
from skzinb._solver.likelihood.rows import Block, Rows


@dataclass(frozen=True)
class Totals:
    """Sums over the rows, each array with one entry (or row) for each problem."""

    # Rows, and observations counting ``frequency`` (on average, in a stack of resamples).
    n_rows: int
    n: float
    # One for each part.
    has_offsets: Array
    # The sum of the log prior weights, where they are precisions.
    log_weights: float
    # The average weight of one observation, or of one row if that stands for less. Priors and the standard errors that
    # call for them are in this unit, so the scale of the weights is free.
    observation_weight: float
    # Weighted sums of 1, y, y = 0 and the trials or exposure.
    weight: Array
    response: Array
    zeros: Array
    size: Array
    # The part of the log-likelihood that depends on y alone.
    constant: Array
    # The distinct values of y, or in few rows all of them, and their total weights; empty where nothing reads them.
    distinct: Array
    distinct_weights: Array

    @property
    def average_precision(self) -> Array:
        """The weight of one observation, even where it divides a scale."""
        return self.weight / self.n

    @property
    def has_sizes(self) -> bool:
        """Whether the rows have exposures or trials."""
        return self.has_offsets[MEAN] or self.size[0] != self.weight[0]

    @classmethod
    def of(cls, family: Family, rows: Rows) -> Totals:
        n_rows, n, offsets, log_weights, (row_weight, units), sums, tables = rows.sum(partial(_block_totals, family))
        weight, response, zeros, size, constant = sums
        distinct = weights = np.zeros((len(weight), 0))
        if tables:
            if len(tables) > 1:
                heights = max(len(values) for values, _ in tables)
                tables = [(np.broadcast_to(values, (heights, values.shape[1])), counts) for values, counts in tables]
            distinct, weights = tables[0] if len(tables) == 1 else _tabulate(*map(np.hstack, zip(*tables, strict=True)))
            distinct, weights = (table.compress(distinct.any(axis=0), axis=1) for table in (distinct, weights))
            constant = np.vecdot(weights, family.constant(distinct))
            if len(weights) > len(distinct):
                # Each problem keeps only the values that it has, padded with weights of 0.
                first = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights > 0).sum(axis=1).max()]
                distinct, weights = distinct[0, first], np.take_along_axis(weights, first, axis=1)
        figures = n_rows, n, offsets, log_weights, row_weight / units
        return cls(*figures, weight, response, zeros, size, constant, distinct, weights)


def row_sizes(family: Family, block: Block) -> Array:
    """Return what each row's mean is proportional to: its trials, or its exposure under a log link."""
    if (offset := block.offsets[MEAN]) is not None and family.link.is_multiplicative:
        return np.exp(offset.clip(-300, 300)) * block.filled(block.trials)
    return block.filled(block.trials)


def _block_totals(family: Family, block: Block) -> tuple[Any, ...]:
    y, repeats = block.y, block.repeats
    sums = np.zeros((5, max(len(y), 1 if repeats is None else len(repeats))))
    sums[0] = sums[3] = block.weighted_sum() if repeats is None else block.total(np.ones(y.shape))
    sums[1], sums[2] = block.total(y), block.total(y == 0)
    if block.offsets[MEAN] is not None or block.trials is not None:
        sums[3] = block.total(row_sizes(family, block)[None])
    # Counts repeat, and a dispersion has terms that are needed at every step.
    tabulated = family.support is COUNTS or family.dispersion_terms(np.ones(1), np.zeros(1)) is not None
    if not tabulated:
        sums[4] = block.total(family.constant(y, block.trials))
    n, log_weights = float(block.n_rows), 0.0
    if block.weights is not None or repeats is not None:
        frequency = block.filled(block.frequency)
        n = frequency.sum() if repeats is None else (repeats @ frequency).mean()
        log_weights = 0.0 if block.precision is None else float(frequency @ np.log(block.precision))
    tables = [_tabulate(y, block.stack_weights())] if tabulated else []
    units = block.n_rows if block.frequency is None else np.maximum(block.frequency, 1).sum()
    # Where the scale is a parameter, precisions only divide it, and leave the likelihood's unit alone.
    row_weight = block.weighted_sum(1 / block.precision if family.is_scaled and block.precision is not None else None)
    offsets = np.array([offset is not None for offset in block.offsets])
    return block.n_rows, n, offsets, log_weights, (row_weight, units), sums, tables


def _tabulate(y: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the distinct values as one row, and each problem's total weight on them; or y, if that is smaller."""
    # Whole numbers that would fill a table no longer than the data need no sorting.
    index = np.abs(y).astype(np.intp) if (top := y.max(initial=0)) < 2 * y.shape[1] + 1000 else None
    if index is not None and not np.count_nonzero(index != y):
        distinct = np.arange(top + 1.0)
    else:
        distinct, index = np.unique(y, return_inverse=True)
    if len(y) > 1 and len(distinct) > y.shape[1]:
        return y, np.ones(y.shape) * (1 if weights is None else weights)
    stack = max(len(y), 1 if weights is None else len(weights))
    cells = index.reshape(y.shape) + len(distinct) * np.arange(stack)[:, None] if stack > 1 else index.reshape(y.shape)
    flat_weights = None if weights is None else np.broadcast_to(weights, cells.shape).ravel()
    table = np.bincount(cells.ravel(), flat_weights, stack * len(distinct)).reshape(stack, -1)
    present = np.flatnonzero(table.any(axis=0))
    return distinct[present][None], table.take(present, axis=1).astype(float)
