"""Columns in a plain array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.stores.base import Index, Store, as_slice, cached_property

# Column products pay once several problems share them, and only while they fit in cache.
_MIN_STACK_FOR_PRODUCTS = 6
_MAX_PRODUCT_CELLS = 3_000_000
_MIN_WIDTH_FOR_SYRK = 16
# Dense columns that are this many are worth products of their own, so they stay in the user's array.
_MIN_WIDTH_TO_BORROW = 40


def _product(left: Array, right: Array) -> Array:
    # matmul keeps the GIL when its result is small, however long the sums; dot copies a strided view.
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right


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
        return self.shape[0] >= _MIN_WIDTH_TO_BORROW and 8 in self.values.strides

    def take(self, rows: Index) -> Dense:
        # ``take`` is the quicker, but would first copy an array that is not contiguous.
        if isinstance(rows, slice) or not self.values.flags.c_contiguous:
            return Dense(self.values[:, rows])
        return Dense(self.values.take(rows, axis=1))

    def select(self, columns: Array) -> Dense:
        return Dense(self.values[as_slice(columns)])

    def joined(self, others: list[Dense]) -> Dense:
        return Dense(np.hstack([own.values for own in (self, *others)]))

    def magnitude(self) -> Dense:
        return Dense(np.abs(self.values))

    def columns(self) -> Array:
        return self.values

    def by_row(self) -> Array:
        return np.ascontiguousarray(self.values.T)

    def dot(self, coef: Array) -> Array:
        return coef * self.values if len(self.values) == 1 else _product(coef, self.values)

    def transpose_dot(self, values: Array) -> Array:
        return _product(values, self.values.T)

    def cross(self, other: Dense, weights: Array | None) -> Array:
        left, right = self.values, other.values
        if weights is None:
            return (
                self._gram.copy()
                if other is self and len(left) < _MIN_WIDTH_TO_BORROW
                else _product(left, right.T)[None]
            )
        if len(weights) == 1:
            if other is self and weights[0, 0] == weights[0, -1] and np.ptp(weights) == 0:
                # A Gamma model with a log link has such weights.
                return self.cross(self, None) * weights[0, 0]
            return self._weighted_cross(other, weights[0])[None]
        # A store that held itself would outlive its last use.
        key = None if other is self else other
        worthwhile = key in self._products or len(weights) >= _MIN_STACK_FOR_PRODUCTS
        if not worthwhile or left.size * len(right) > _MAX_PRODUCT_CELLS:
            return np.array([self._weighted_cross(other, w) for w in weights])
        if key not in self._products:
            self._products[key] = self._column_products(other)
        rows, columns, products = self._products[key]
        out = np.zeros((len(weights), len(left), len(right)))
        out[:, rows, columns] = sums = weights @ products.T
        if other is self:
            out[:, columns, rows] = sums
        return out

    def _weighted_cross(self, other: Dense, w: Array) -> Array:
        left, right = self.values, other.values
        if other is not self or len(left) < _MIN_WIDTH_FOR_SYRK or len(w) < 500:
            return _product(left, (right * w).T) if len(right) <= len(left) else _product(left * w, right.T)
        # A product with its own transpose is half the work.
        root = left * np.sqrt(np.abs(w))
        out = np.dot(root, root.T)
        if w.min() < 0:
            root = Dense(root).take(np.flatnonzero(w < 0)).values
            out -= 2 * np.dot(root, root.T)
        return out

    @cached_property
    def _gram(self) -> Array:
        return _product(self.values, self.values.T)[None]

    @cached_property
    def _products(self) -> dict[Dense | None, tuple[Array, Array, Array]]:
        return {}

    def _column_products(self, other: Dense) -> tuple[Array, Array, Array]:
        """Multiply the pairs of columns that are ever non-zero together, once for all later stacks."""
        left, right = np.ascontiguousarray(self.values), np.ascontiguousarray(other.values)
        overlap = np.abs(left) @ np.abs(right).T
        rows, columns = np.nonzero(np.triu(overlap) if other is self else overlap)
        products = right[columns]
        ends = np.searchsorted(rows, np.arange(len(left) + 1))
        for column, start, stop in zip(left, ends, ends[1:], strict=False):
            products[start:stop] *= column
        return rows, columns, products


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

    def __getstate__(self) -> dict[str, Any]:
        return {"n_rows": self.n_rows}
