"""A design matrix that stores each column densely or sparsely, and the products the solver needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array

# Column products pay once several problems share them, and only while they fit in cache.
_MIN_STACK_FOR_PRODUCTS = 6
_MAX_PRODUCT_CELLS = 3_000_000
_MIN_WIDTH_FOR_SYRK = 40
_MAX_PAIRED_ENTRIES = 6


def _product(left: Array, right: Array) -> Array:
    # matmul keeps the GIL when its result is small, however long the sums; dot copies a strided view.
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right


@dataclass(frozen=True, eq=False)
class Design:
    """An n × p matrix. Every product takes a stack: one row of the argument for each problem.

    Attributes
    ----------
    dense : ndarray of shape (dense columns, n)
        Transposed, so that a column is contiguous.
    sparse : csr_array of shape (n, sparse columns) or None
    is_sparse : ndarray of bool of shape (p,) or None
        Which of the two holds each column.
    """

    dense: Array
    sparse: Any = None
    is_sparse: Array | None = None
    _products: dict[Design | None, tuple[Array, Array, Array]] = field(default_factory=dict, repr=False)

    @property
    def n_rows(self) -> int:
        return self.dense.shape[1]

    @property
    def width(self) -> int:
        return len(self.dense if self.is_sparse is None else self.is_sparse)

    @cached_property
    def _positions(self) -> tuple[Array, Array]:
        mask = np.zeros(self.width, bool) if self.is_sparse is None else self.is_sparse
        return np.flatnonzero(~mask), np.flatnonzero(mask)

    @cached_property
    def _sparse_transpose(self) -> Any:
        return self.sparse.T

    def take(self, rows: slice | Array) -> Design:
        """Select rows."""
        dense = self.dense[:, rows] if isinstance(rows, slice) else self.dense.take(rows, axis=1)
        if len(dense) < _MIN_WIDTH_FOR_SYRK:
            dense = np.ascontiguousarray(dense)
        if self.sparse is None or not isinstance(rows, slice):
            return Design(dense, None if self.sparse is None else self.sparse[rows], self.is_sparse)
        # A view, where scipy's own slicing would copy.
        own, (start, stop, _) = self.sparse, rows.indices(self.n_rows)
        entries = slice(own.indptr[start], own.indptr[stop])
        view = own.data[entries], own.indices[entries], own.indptr[start : stop + 1] - entries.start
        return Design(dense, sp.csr_array(view, (stop - start, own.shape[1])), self.is_sparse)

    @staticmethod
    def concatenate(designs: list[Design]) -> Design:
        """Put designs with the same columns under one another."""
        first = designs[0]
        sparse = None if first.sparse is None else sp.vstack([d.sparse for d in designs], format="csr")
        return Design(np.hstack([d.dense for d in designs]), sparse, first.is_sparse)

    def toarray(self) -> Array:
        """Return the plain n × p array."""
        if self.sparse is None:
            return self.dense.T
        out = np.empty((self.n_rows, self.width))
        out[:, self._positions[0]], out[:, self._positions[1]] = self.dense.T, self.sparse.toarray()
        return out

    def dot(self, coef: Array) -> Array:
        """Return X b for each row b of ``coef``, with shape (stack, n)."""
        if self.sparse is None:
            return _product(coef, self.dense)
        dense_at, sparse_at = self._positions
        out = _product(coef[:, dense_at], self.dense)
        out += (self.sparse @ coef[:, sparse_at].T).T
        return out

    def transpose_dot(self, values: Array) -> Array:
        """Return X'v for each row v of ``values``, with shape (stack, p)."""
        if self.sparse is None:
            return _product(values, self.dense.T)
        out = np.empty((len(values), self.width))
        out[:, self._positions[0]] = _product(values, self.dense.T)
        out[:, self._positions[1]] = (self._sparse_transpose @ values.T).T
        return out

    def group_sums(self, values: Array, groups: Array, n_groups: int) -> Array:
        """Return the sums of ``v[i] * X[i]`` within groups for each row v, with shape (stack, groups, p)."""
        stack = len(values)
        cells = (groups[:, None] + n_groups * np.arange(stack)).ravel()
        starts = np.arange(self.n_rows + 1) * stack
        adder = sp.csc_array((values.T.ravel(), cells, starts), shape=(stack * n_groups, self.n_rows))
        out = np.empty((stack * n_groups, self.width))
        out[:, self._positions[0]] = adder @ self.dense.T
        if self.sparse is not None:
            out[:, self._positions[1]] = (adder @ self.sparse).toarray()
        return out.reshape(stack, n_groups, -1)

    def cross(self, other: Design, weights: Array) -> Array:
        """Return X' diag(w) Z for each row w of ``weights``, with shape (stack, p, q)."""
        if other is self and len(weights) == 1 and weights[0, 0] == weights[0, -1] and np.ptp(weights) == 0:
            # Least squares asks for the same products at every step.
            return self._gram * weights[0, 0]
        return self._cross(other, weights)

    @cached_property
    def _gram(self) -> Array:
        return self._cross(self, np.ones((1, self.n_rows)))

    def _cross(self, other: Design, weights: Array) -> Array:
        dense = self._dense_cross(other, weights)
        if self.sparse is None and other.sparse is None:
            return dense
        (dense_rows, sparse_rows), (dense_columns, sparse_columns) = self._positions, other._positions
        out = np.zeros((len(weights), self.width, other.width))
        out[:, dense_rows[:, None], dense_columns] = dense
        if self.sparse is not None:
            out[:, sparse_rows[:, None], dense_columns] = mixed = self._mixed_cross(other, weights)
        if other.sparse is not None:
            out[:, dense_rows[:, None], sparse_columns] = (
                mixed if other is self else other._mixed_cross(self, weights)
            ).mT
        if self.sparse is None or other.sparse is None:
            return out
        if other is self and self._sparse_pairs is not None:
            rows, columns, products = self._sparse_pairs
            out[:, rows, columns] = out[:, columns, rows] = (products @ weights.T).T
            return out
        for matrix, w in zip(out, weights, strict=True):
            product = (self._weighted_transpose(w).tocsr() @ other.sparse).tocoo()
            matrix[sparse_rows[product.row], sparse_columns[product.col]] = product.data
        return out

    def _weighted_transpose(self, w: Array) -> Any:
        own, size = self.sparse, self._entries_per_row
        scaled = (own.data.reshape(-1, size) * w[:, None]).ravel() if size else own.data * w.repeat(np.diff(own.indptr))
        return sp.csc_array((scaled, own.indices, own.indptr), own.shape[::-1])

    def _mixed_cross(self, other: Design, weights: Array) -> Array:
        """Return the products of these sparse columns with the other's dense ones."""
        if len(weights) == 1:
            return (self._weighted_transpose(weights[0]) @ other._dense_by_row)[None]
        scaled = (weights.T[:, :, None] * other._dense_by_row[:, None]).reshape(self.n_rows, -1)
        return (self._sparse_transpose @ scaled).reshape(self.sparse.shape[1], len(weights), -1).swapaxes(0, 1)

    @cached_property
    def _dense_by_row(self) -> Array:
        return np.ascontiguousarray(self.dense.T)

    @cached_property
    def _entries_per_row(self) -> int:
        """How many entries every sparse row stores, as those of categories do; 0 if that varies."""
        sizes = np.diff(self.sparse.indptr)
        return int(sizes[0]) if (sizes == sizes[0]).all() else 0

    @cached_property
    def _sparse_pairs(self) -> tuple[Array, Array, Any] | None:
        """The cells of S'S that are ever non-zero, and the matrix that takes row weights to them."""
        size, width = self._entries_per_row, self.sparse.shape[1]
        if not 0 < size <= _MAX_PAIRED_ENTRIES:
            return None
        columns, values = self.sparse.indices.reshape(-1, size), self.sparse.data.reshape(-1, size)
        pairs = list(combinations_with_replacement(range(size), 2))
        cells, entries = np.empty((self.n_rows, len(pairs)), np.intp), np.empty((self.n_rows, len(pairs)))
        for k, (i, j) in enumerate(pairs):
            cells[:, k] = np.minimum(columns[:, i], columns[:, j]) * width + np.maximum(columns[:, i], columns[:, j])
            np.multiply(values[:, i], values[:, j], out=entries[:, k])
        numbers = np.zeros(width * width, np.int32)
        numbers[cells.ravel()] = 1
        present = np.flatnonzero(numbers != 0)
        numbers[present] = np.arange(len(present))
        starts = np.arange(self.n_rows + 1, dtype=np.int32) * len(pairs)
        products = sp.csc_array((entries.ravel(), numbers[cells.ravel()], starts), (len(present), self.n_rows))
        return self._positions[1][present // width], self._positions[1][present % width], products

    def _dense_cross(self, other: Design, weights: Array) -> Array:
        left, right = self.dense, other.dense
        out = np.zeros((len(weights), len(left), len(right)))
        worthwhile = len(weights) >= (2 if self._key(other) in self._products else _MIN_STACK_FOR_PRODUCTS)
        if worthwhile and left.size * len(right) <= _MAX_PRODUCT_CELLS:
            rows, columns, products = self._column_products(other)
            out[:, rows, columns] = sums = weights @ products.T
            if other is self:
                out[:, columns, rows] = sums
            return out
        for matrix, w in zip(out, weights, strict=True):
            if other is self and len(left) >= _MIN_WIDTH_FOR_SYRK and w.min() >= 0:
                root = left * np.sqrt(w)
                matrix[...] = np.dot(root, root.T)
            else:
                matrix[...] = _product(left, (right * w).T)
        return out

    def _key(self, other: Design) -> Design | None:
        # A design that held itself would outlive its last use.
        return None if other is self else other

    def _column_products(self, other: Design) -> tuple[Array, Array, Array]:
        """Multiply the pairs of columns that are ever non-zero together, once for all later stacks."""
        if self._key(other) not in self._products:
            overlap = np.abs(self.dense) @ np.abs(other.dense).T
            rows, columns = np.nonzero(np.triu(overlap) if other is self else overlap)
            products = other.dense[columns]
            ends = np.searchsorted(rows, np.arange(len(self.dense) + 1))
            for column, start, stop in zip(self.dense, ends, ends[1:], strict=False):
                products[start:stop] *= column
            self._products[self._key(other)] = rows, columns, products
        return self._products[self._key(other)]

    def row_forms(self, matrix: Array, other: Design | None = None) -> Array:
        """Return x' M z for each row x of this design and z of ``other`` (by default the same)."""
        other = other or self
        out = np.empty(self.n_rows)
        step = max(1, 2**21 // max(other.width, 1))
        for start in range(0, self.n_rows, step):
            rows = slice(start, start + step)
            out[rows] = np.einsum("ji,ij->i", self.take(rows).dot(matrix.T), other.take(rows).toarray())
        return out

    def recombine(self, combinations: Array) -> Design:
        """Return X T. Columns that T merely copies keep their storage; the others become dense."""
        source = np.abs(combinations).argmax(axis=0)
        copied = (np.count_nonzero(combinations, axis=0) == 1) & (combinations.sum(axis=0) == 1)
        dense_at, sparse_at = self._positions
        stays_sparse = copied & np.isin(source, sparse_at)
        dense = np.empty(((~stays_sparse).sum(), self.n_rows))
        dense[copied[~stays_sparse]] = self.dense[np.searchsorted(dense_at, source[copied & ~stays_sparse])]
        if not copied.all():
            dense[~copied[~stays_sparse]] = self.dot(combinations[:, ~copied].T)
        if not stays_sparse.any():
            return Design(dense)
        return Design(dense, self.sparse[:, np.searchsorted(sparse_at, source[stays_sparse])], stays_sparse)

    def __getstate__(self) -> dict[str, Any]:
        # The caches are larger than the design, and quicker to rebuild than to send to a worker.
        return {"dense": self.dense, "sparse": self.sparse, "is_sparse": self.is_sparse, "_products": {}}


@dataclass(frozen=True)
class Penalty:
    """A quadratic penalty b' S b, of the given rank, on a run of a design's columns."""

    columns: slice
    matrix: Array
    rank: int
