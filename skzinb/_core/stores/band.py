"""Categories as codes and splines as bands."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.information import ArrowInformation
from skzinb._core.stores.base import Index, Store, as_slice
from skzinb._core.stores.dense import Dense
from skzinb._core.stores.sparse import Sparse
from skzinb._core.threads import row_slices, thread_map


@dataclass(frozen=True, eq=False)
class BandLayout:
    """How a band's stored columns, ``size`` for each of its cells, make the design's."""

    cells: int
    size: int
    # Which columns the design has, after any mixing.
    kept: Index = field(default_factory=lambda: slice(None))
    # Combines the columns within each cell, as centring a spline does. Shape (size, mixed size).
    mixing: Array | None = None
    # Makes the stored cells out of the design's, where some are averages of others. Shape (stored cells, cells).
    blend: Any = None

    @property
    def stored_cells(self) -> int:
        return self.cells if self.blend is None else self.blend.shape[0]

    @property
    def _mixed_width(self) -> int:
        return self.cells * (self.size if self.mixing is None else self.mixing.shape[1])

    @cached_property
    def positions(self) -> Array:
        return np.arange(self._mixed_width)[self.kept]

    def expand(self, coef: Array) -> Array:
        """Turn rows of coefficients into those of the stored columns."""
        out = np.zeros((len(coef), self._mixed_width))
        out[:, self.kept] = coef
        if self.mixing is not None:
            out = (out.reshape(-1, self.mixing.shape[1]) @ self.mixing.T).reshape(len(coef), self.cells * self.size)
        return out if self.blend is None else out @ self.column_blend.T

    @cached_property
    def column_blend(self) -> Any:
        """``blend`` for each of a cell's columns."""
        return sp.kron(self.blend, sp.eye_array(self.size), "csr")

    def reduce(self, sums: Array) -> Array:
        """Turn the stored columns, along the last axis but one, into the design's."""
        if self.blend is not None:
            blended = [self.column_blend.T @ matrix for matrix in sums.reshape(-1, *sums.shape[-2:])]
            sums = np.reshape(blended, (*sums.shape[:-2], self.cells * self.size, sums.shape[-1]))
        if self.mixing is not None:
            *stack, _, last = sums.shape
            mixed = self.mixing.T @ sums.reshape(*stack, self.cells, self.size, last)
            sums = mixed.reshape(*stack, self._mixed_width, last)
        return sums[..., self.kept, :]


@dataclass(eq=False)
class Band(Store):
    """Columns in which each row has a few adjacent entries: one for a category, degree + 1 for a spline."""

    # The stored column of each row's first entry. Shape (n,).
    first: Array
    # None is one entry of 1. Shape (entries, n).
    values: Array | None
    layout: BandLayout
    rank = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.layout.positions), len(self.first)

    @property
    def _stored(self) -> int:
        return self.layout.stored_cells * self.layout.size

    @property
    def _entries(self) -> int:
        return 1 if self.values is None else len(self.values)

    @property
    def is_diagonal(self) -> bool:
        """Whether no row has two entries."""
        return self._entries == 1 and self.layout.mixing is None and self.layout.blend is None

    @property
    def stands_alone(self) -> bool:
        saving, (large, small) = self.shape[0] / self._entries, thresholds.BAND_SAVINGS
        return saving > large or (saving >= small and saving * len(self.first) > thresholds.BAND_SAVED_PRODUCTS)

    def take(self, rows: Index) -> Band:
        return Band(self.first[rows], None if self.values is None else self.values[:, rows], self.layout)

    def select(self, columns: Array) -> Band:
        return replace(self, layout=replace(self.layout, kept=as_slice(self.layout.positions[columns])))

    def joined(self, others: list[Band]) -> Band:
        bands = self, *others
        values = None if self.values is None else np.hstack([band.values for band in bands if band.values is not None])
        return Band(np.concatenate([band.first for band in bands]), values, self.layout)

    def magnitude(self) -> Band:
        layout = self.layout if self.layout.mixing is None else replace(self.layout, mixing=np.abs(self.layout.mixing))
        return Band(self.first, None if self.values is None else np.abs(self.values), layout)

    def scaled(self, factors: Array) -> Band:
        return Band(self.first, self._weighted(factors[None]), self.layout)

    def columns(self) -> Array:
        n_rows = len(self.first)
        out, at = np.zeros(self._stored * n_rows), self.first * n_rows + np.arange(n_rows)
        for j in range(self._entries):
            out[j * n_rows :][at] = 1 if self.values is None else self.values[j]
        return self.layout.reduce(out.reshape(self._stored, n_rows))

    def by_row(self) -> Any:
        n_rows, entries, layout = len(self.first), self._entries, self.layout
        kind = _index_type(entries * n_rows)
        stored = self._weighted(None).T.ravel(), (self.first[:, None] + np.arange(entries)).ravel().astype(kind)
        out = sp.csr_array((*stored, entries * np.arange(n_rows + 1, dtype=kind)), (n_rows, self._stored))
        if layout.blend is not None:
            out = out @ layout.column_blend
        if layout.mixing is not None:
            out = out @ sp.kron(sp.eye_array(layout.cells), layout.mixing, "csr")
        return out[:, layout.kept]

    def dot(self, coef: Array) -> Array:
        table = self.layout.expand(coef)
        out = table.take(self.first, axis=1)
        if self.values is not None:
            out *= self.values[0]
            for j in range(1, len(self.values)):
                out += table[:, j:].take(self.first, axis=1) * self.values[j]
        return out

    def _weighted(self, weights: Array | None) -> Array:
        """Return each entry times each row of weights, with shape (stack × entries, n)."""
        if weights is None:
            return np.ones((1, len(self.first))) if self.values is None else self.values
        return weights if self.values is None else (weights[:, None] * self.values).reshape(-1, len(self.first))

    def _shifted(self, sums: Array) -> Array:
        """Add sums of shape (stack × entries, first column, q) up by stored column."""
        sums = sums.reshape(-1, self._entries, *sums.shape[1:])
        out = sums[:, 0]
        for j in range(1, self._entries):
            out[:, j:] += sums[:, j, :-j]
        return out

    def transpose_dot(self, values: Array | None) -> Array:
        sums = _sum_by(self.first, self._stored, self._weighted(values), None)
        return self.layout.reduce(self._shifted(sums))[..., 0]

    def column_sums(self, weights: Array | None) -> Array:
        """Return the weighted sum of each column, in blocks on threads."""

        def total(rows: slice) -> Array:
            return self.take(rows).transpose_dot(None if weights is None else weights[None, rows])[0]

        return np.sum(list(thread_map(total, row_slices(len(self.first), 4 * thresholds.LIGHT_ROWS))), axis=0)

    def cross(self, other: Dense | Sparse | Band, weights: Array | None) -> Any:
        weighted, stored = self._weighted(weights), self._stored
        if not isinstance(other, Band):
            return self.layout.reduce(self._shifted(_sum_by(self.first, stored, weighted, other.by_row())))
        theirs = None if other.values is None else np.ascontiguousarray(other.values.T)
        if self.is_diagonal and (other is self or self._has_levels_of(other)):
            diagonal = self.layout.reduce(_sum_by(self.first, stored, weighted, theirs))[..., 0]
            return ArrowInformation.of_diagonal(diagonal)
        # Rows that start in the same two columns add to the same entries.
        if other is self:
            left = right = np.arange(stored - self._entries + 1)
            pairs = self.first
        else:
            left, right = np.ogrid[: stored - self._entries + 1, : other._stored - other._entries + 1]
            pairs = self.first * right.size + other.first
        grid = np.broadcast_shapes(left.shape, right.shape)
        sums = _sum_by(pairs, int(np.prod(grid)), weighted, theirs).reshape(-1, self._entries, *grid, other._entries)
        out = np.zeros((len(sums), stored, other._stored))
        for i, j in np.ndindex(self._entries, other._entries):
            at = (left + i, right + j) if other is self else (slice(i, i + grid[0]), slice(j, j + grid[1]))
            out[:, *at] += sums[:, i, ..., j]
        return other.layout.reduce(self.layout.reduce(out).mT).mT

    def _has_levels_of(self, other: Band) -> bool:
        """Say whether the other is diagonal too, with each row in the same column."""
        same_columns = self._stored == other._stored and np.array_equal(self.layout.positions, other.layout.positions)
        return other.is_diagonal and same_columns and np.array_equal(self.first, other.first)

    def row_forms(self, matrix: Array, other: Any) -> Array:
        if not isinstance(other, Band):
            return super().row_forms(matrix, other)
        table, out = self.layout.expand(other.layout.expand(matrix).T), np.zeros(len(self.first))
        for i, ours in enumerate(self._weighted(None)):
            for j, theirs in enumerate(other._weighted(None)):
                out += table[j:, i:][other.first, self.first] * ours * theirs
        return out


def _sum_by(groups: Array, n_groups: int, weights: Array, rows: Any) -> Array:
    """Sum w[i] × rows[i] within groups for each row w, with shape (stack, groups, q). None is a column of ones."""
    if rows is None:
        return np.array([np.bincount(groups, w, n_groups) for w in weights], float)[..., None]
    sums = summing(groups, n_groups, weights) @ rows
    return (sums.toarray() if sp.issparse(sums) else sums).reshape(len(weights), n_groups, -1)


def _index_type(most: int) -> type[np.signedinteger]:
    """Return 32 bits if they will do: scipy's products are quickest with them, and some estimators take no others."""
    return np.int32 if most < 2**31 else np.int64


def summing(groups: Array, n_groups: int, weights: Array) -> Any:
    """Return the sparse matrix that sums weighted rows within groups, for one row of weights after another."""
    stack, n_rows = weights.shape
    kind = _index_type(stack * max(n_rows, n_groups))
    cells = groups.astype(kind)
    if stack > 1:
        cells = np.ascontiguousarray((cells + np.arange(0, stack * n_groups, n_groups, dtype=kind)[:, None]).T).ravel()
    starts = np.arange(0, (n_rows + 1) * stack, stack, dtype=kind)
    return sp.csc_array((weights.T.ravel(), cells, starts), (stack * n_groups, n_rows))
