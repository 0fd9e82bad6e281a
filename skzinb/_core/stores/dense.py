"""Columns in a plain array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.stores.base import Index, Store, as_slice


def _product(left: Array, right: Array) -> Array:
    # matmul keeps the GIL when its result is small, however long the sums; dot copies a strided view.
    return left.dot(right) if left.flags.forc and right.flags.forc else left @ right


@dataclass(eq=False)
class Dense(Store):
    """Columns as the rows of an array with any strides, which may be a view of the user's."""

    values: Array
    rank = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def stands_alone(self) -> bool:
        return self.shape[0] >= thresholds.WIDE_STORE_COLUMNS and 8 in self.values.strides

    def take(self, rows: Index) -> Dense:
        # ``take`` is the quicker, but would first copy an array that is not contiguous.
        if isinstance(rows, slice) or not self.values.flags.c_contiguous:
            return Dense(self.values[:, rows])
        return Dense(self.values.take(rows, axis=1))

    def select(self, columns: Array) -> Dense:
        return Dense(self.values[as_slice(columns)])

    def joined(self, others: list[Dense]) -> Dense:
        return Dense(np.hstack([store.values for store in (self, *others)]))

    def magnitude(self) -> Dense:
        return Dense(np.abs(self.values))

    def scaled(self, factors: Array) -> Dense:
        return Dense(self.values * factors)

    def columns(self) -> Array:
        return self.values

    def by_row(self) -> Array:
        return np.ascontiguousarray(self.values.T)

    def dot(self, coef: Array) -> Array:
        return coef * self.values if len(self.values) == 1 else _product(coef, self.values)

    def transpose_dot(self, values: Array) -> Array:
        return _product(values, self.values.T)

    def row_forms(self, matrix: Array, other: Any) -> Array:
        if isinstance(other, Dense) and len(other.values) > 1 and other.values.flags.f_contiguous:
            # Sums run along memory.
            return np.vecdot(_product(self.values.T, matrix), other.values.T)
        return super().row_forms(matrix, other)

    def cross(self, other: Dense, weights: Array | None) -> Array:
        left, right = self.values, other.values
        if weights is None:
            keep = other is self and len(left) < thresholds.WIDE_STORE_COLUMNS
            return (self._gram.copy() if keep else self._one_cross(other, None))[None]
        if len(weights) == 1:
            if other is self and weights[0, 0] == weights[0, -1] and np.ptp(weights) == 0:
                # A Gamma model with a log link has such weights.
                return self.cross(self, None) * weights[0, 0]
            return self._one_cross(other, weights[0])[None]
        # A store that held itself would outlive its last use.
        key = None if other is self else other
        # Asking whether they are cached would make the rounding depend on how threads interleave.
        most = thresholds.COLUMN_PRODUCT_CELLS[len(weights) >= thresholds.COLUMN_PRODUCT_STACK]
        if left.size * len(right) > most:
            return np.array([self._one_cross(other, w) for w in weights])
        if key not in self._products:
            self._products[key] = self._column_products(other)
        cells, products = self._products[key]
        return (weights @ products.T).take(cells, axis=1)

    def _one_cross(self, other: Dense, w: Array | None) -> Array:
        left, right = self.values, other.values
        if len(left) < len(right):
            return other._one_cross(self, w).T
        narrow = len(right) < thresholds.BY_COLUMN_WIDTHS[other is not self]
        if narrow and left.shape[1] >= thresholds.BY_COLUMN_ROWS and left.flags.c_contiguous:
            out = np.empty((len(left), len(right)))
            for j, column in enumerate(right):
                first = j if other is self else 0
                out[first:, j] = sums = left[first:].dot(column if w is None else column * w)
                if other is self:
                    out[j, first:] = sums
            return out
        if w is None or other is not self or narrow or len(w) < thresholds.SQUARE_ROOT_ROWS:
            return _product(left, (right if w is None else right * w).T)
        # A product with its own transpose is half the work.
        root = left * np.sqrt(np.abs(w))
        out = np.dot(root, root.T)
        if w.min() < 0:
            root = Dense(root).take(np.flatnonzero(w < 0)).values
            out -= 2 * np.dot(root, root.T)
        return out

    @cached_property
    def _gram(self) -> Array:
        return self._one_cross(self, None)

    @cached_property
    def _products(self) -> dict[Dense | None, tuple[Array, Array]]:
        return {}

    def _column_products(self, other: Dense) -> tuple[Array, Array]:
        """Multiply the pairs of columns that are ever non-zero together, once for all later stacks.

        Return which product each cell of X'Z sums, and the products; the last is 0, for all the other pairs.
        """
        left, right = np.ascontiguousarray(self.values), np.ascontiguousarray(other.values)
        overlap = np.abs(left) @ np.abs(right).T
        rows, columns = np.nonzero(np.triu(overlap) if other is self else overlap)
        cells, products = np.full(overlap.shape, len(rows)), right.take(np.append(columns, 0), axis=0)
        cells[rows, columns], products[-1] = np.arange(len(rows)), 0
        ends = np.searchsorted(rows, np.arange(len(left) + 1))
        for column, start, stop in zip(left, ends, ends[1:], strict=False):
            products[start:stop] *= column
        return np.minimum(cells, cells.T) if other is self else cells, products


class Ones(Dense):
    """The intercept's column, which is written out only for a cross-product."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        return np.ones((1, self.n_rows))

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.n_rows

    def take(self, rows: Index) -> Ones:
        return Ones(len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows))

    def add_dot(self, coef: Array, out: Array) -> None:
        out += coef

    def transpose_dot(self, values: Array) -> Array:
        return np.add.reduce(values, axis=1, keepdims=True)
