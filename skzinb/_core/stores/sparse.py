"""Columns in a scipy sparse array."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.stores.base import Index, Store
from skzinb._core.stores.dense import Dense


@dataclass(eq=False)
class Sparse(Store):
    """Columns of a scipy CSR array."""

    matrix: Any
    rank = 1
    _kept: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[::-1]

    @property
    def stands_alone(self) -> bool:
        return self.matrix.nnz < thresholds.SPARSE_SHARE * self.shape[0] * self.shape[1]

    def take(self, rows: Index) -> Sparse:
        if not isinstance(rows, slice):
            return Sparse(self.matrix[rows])
        matrix, (start, stop, _) = self.matrix, rows.indices(self.shape[1])
        entries = slice(matrix.indptr[start], matrix.indptr[stop])
        view = matrix.data[entries], matrix.indices[entries], matrix.indptr[start : stop + 1] - entries.start
        return Sparse(_sharing(sp.csr_array((stop - start, matrix.shape[1])), *view))

    def select(self, columns: Array) -> Sparse:
        return Sparse(self.matrix[:, columns])

    def joined(self, others: list[Sparse]) -> Sparse:
        return Sparse(sp.vstack([store.matrix for store in (self, *others)], format="csr"))

    def magnitude(self) -> Sparse:
        # scipy's abs would sort the user's entries in place.
        return Sparse(abs(self.matrix.copy()))

    def scaled(self, factors: Array) -> Sparse:
        matrix = self.matrix
        values = matrix.data * factors.repeat(np.diff(matrix.indptr))
        return Sparse(_sharing(copy(matrix), values, matrix.indices, matrix.indptr))

    def columns(self) -> Array:
        return self.matrix.toarray().T

    def by_row(self) -> Any:
        return self.matrix

    def dot(self, coef: Array) -> Array:
        return (vars(self).get("_by_column", self.matrix) @ coef.T).T

    @cached_property
    def _by_column(self) -> Any:
        """A copy for fitting. Products over long columns take a third of the time of those over short rows."""
        return self.matrix.tocsc()

    @cached_property
    def _transpose(self) -> Any:
        return self._by_column.T

    def transpose_dot(self, values: Array) -> Array:
        if len(values) < thresholds.SPARSE_VECTORS:
            return np.array([self._transpose @ row for row in values])
        return (self._transpose @ values.T).T

    def cross(self, other: Dense | Sparse, weights: Array | None) -> Array:
        width, n_rows = self.shape
        if other is self and self._has_few_pairs:
            if weights is None:
                _, cells, products = pairs = self._pair_products()
                # Least squares never asks again, so many pairs are not kept.
                self._kept = pairs if len(cells) < thresholds.CACHE_CELLS else None
                half, weights = np.bincount(cells, products, width * width), np.ones((1, n_rows))
            else:
                half = np.array([self._pairs @ w for w in weights])
            half = half.reshape(-1, width, width)
            out = np.add(half, half.mT, dtype=float)
            out.reshape(len(out), -1)[:, :: width + 1] = (self._squares @ weights.T).T
            return out
        weights = np.ones((1, n_rows)) if weights is None else weights
        if isinstance(other, Dense):
            scaled = (weights[:, None] * other.values).reshape(-1, n_rows)
            return self.transpose_dot(scaled).reshape(len(weights), -1, width).mT
        return np.array([(self.scaled(w).matrix.T.tocsr() @ other.matrix).toarray() for w in weights])

    @cached_property
    def _has_few_pairs(self) -> bool:
        sizes = np.diff(self.matrix.indptr).astype(float)
        pairs = (sizes @ sizes + sizes.sum()) / 2
        return self.matrix.has_canonical_format and pairs <= thresholds.SPARSE_PAIRS_PER_ROW * len(sizes)

    def _pair_products(self) -> tuple[list[tuple[Array, int]], Array, Array]:
        """Multiply the pairs of different entries in each row, taking rows of one length at a time.

        Return those rows with their number of pairs, and the pairs' cells in X'X and their products.
        """
        matrix, width = self.matrix, self.shape[0]
        sizes = np.diff(matrix.indptr).astype(np.uint16)
        order, counts = np.argsort(sizes, kind="stable"), np.bincount(sizes)
        lengths, ends = np.arange(len(counts)), counts.cumsum()
        total = counts @ (lengths * (lengths - 1) // 2)
        runs, cells, products, at = [], np.empty(total, matrix.indices.dtype), np.empty(total), 0
        for size in counts[2:].nonzero()[0] + 2:
            rows, (i, j) = order[ends[size - 1] : ends[size]], _triangle(size, 1)
            entries, span = matrix.indptr.take(rows) + lengths[:size, None], slice(at, at + len(i) * len(rows))
            columns, values = matrix.indices.take(entries), matrix.data.take(entries)
            np.add((columns * width)[i], columns[j], out=cells[span].reshape(len(i), -1))
            np.multiply(values[i], values[j], out=products[span].reshape(len(i), -1))
            runs.append((rows, len(i)))
            at = span.stop
        return runs, cells, products

    @cached_property
    def _squares(self) -> Any:
        matrix = self._transpose
        return _sharing(copy(matrix), matrix.data**2, matrix.indices, matrix.indptr)

    @cached_property
    def _pairs(self) -> Any:
        """The matrix that takes row weights to what lies on one side of the diagonal of X'WX."""
        (runs, cells, products), (width, n_rows) = self._kept or self._pair_products(), self.shape
        rows = np.concatenate([cells[:0], *(np.tile(run.astype(cells.dtype), count) for run, count in runs)])
        return sp.coo_array((products, (cells, rows)), (width * width, n_rows))


def _sharing(target: Any, data: Array, indices: Array, indptr: Array) -> Any:
    """Fill a compressed array with views, which scipy's constructors and slicing would copy."""
    target.data, target.indices, target.indptr = data, indices, indptr
    return target


_triangle = lru_cache(maxsize=64)(np.triu_indices)
