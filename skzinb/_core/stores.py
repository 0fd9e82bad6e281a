"""The three ways in which a design keeps some of its columns, each with the products that suit it.

Every product takes a stack: one row of its argument for each problem.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.structured import Bordered, add_to_diagonal
from skzinb._core.threads import row_slices, thread_map

# Column products pay once several problems share them, and only while they fit in cache.
_MIN_STACK_FOR_PRODUCTS = 6
_MAX_PRODUCT_CELLS = 3_000_000
_MIN_WIDTH_FOR_SYRK = 16
_MAX_PAIRS_A_ROW = 32
# Dense columns that are this many are worth products of their own, so they stay in the user's array.
_MIN_WIDTH_TO_BORROW = 40

Index = slice | Array


def _product(left: Array, right: Array) -> Array:
    # matmul keeps the GIL when its result is small, however long the sums; dot copies a strided view.
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right


def as_slice(positions: Array) -> Index:
    """Return consecutive positions as a slice, which NumPy reads without gathering."""
    consecutive = len(positions) and (positions[1:] - positions[:-1] == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if consecutive else positions


class Store(ABC):
    """Some columns of a design. Of two stores, the one of higher ``rank`` forms their products."""

    rank: ClassVar[int]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of columns and of rows."""

    @property
    @abstractmethod
    def stands_alone(self) -> bool:
        """Whether its products are quicker as it is than as a copy among the other dense columns."""

    @abstractmethod
    def take(self, rows: Index) -> Self:
        """Select rows."""

    @abstractmethod
    def select(self, columns: Array) -> Self:
        """Select columns."""

    @abstractmethod
    def joined(self, others: list[Any]) -> Self:
        """Append the rows of stores with the same columns."""

    @abstractmethod
    def magnitude(self) -> Self:
        """Return a bound on the absolute values."""

    @abstractmethod
    def columns(self) -> Array:
        """Return the plain array, one row for each column."""

    @abstractmethod
    def dot(self, coef: Array) -> Array:
        """Return X b for each row b of ``coef``, with shape (stack, n)."""

    @abstractmethod
    def transpose_dot(self, values: Array) -> Array:
        """Return X'v for each row v of ``values``, with shape (stack, p)."""

    @abstractmethod
    def cross(self, other: Any, weights: Array | None) -> Any:
        """Return X' diag(w) Z for each row w of ``weights``, with shape (stack, p, q). None is one row of ones."""

    def add_dot(self, coef: Array, out: Array) -> None:
        out += self.dot(coef)

    def row_forms(self, matrix: Array, other: Any) -> Array:
        """Return x' M z for each row; ``other`` is the narrower."""
        return np.einsum("ji,ji->i", self.dot(matrix.T), other.columns())

    def __getstate__(self) -> dict[str, Any]:
        # The caches are larger than the store, and quicker to rebuild than to send to a worker.
        return {own.name: getattr(self, own.name) for own in fields(self)}  # type: ignore[arg-type]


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
            return _product(left, right.T)[None]
        if len(weights) == 1:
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


@dataclass(eq=False)
class Sparse(Store):
    """Columns of a scipy CSR array."""

    matrix: Any
    rank = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[::-1]

    @property
    def stands_alone(self) -> bool:
        return self.matrix.nnz < 0.15 * self.shape[0] * self.shape[1]

    def take(self, rows: Index) -> Sparse:
        if not isinstance(rows, slice):
            return Sparse(self.matrix[rows])
        own, (start, stop, _) = self.matrix, rows.indices(self.shape[1])
        entries = slice(own.indptr[start], own.indptr[stop])
        view = own.data[entries], own.indices[entries], own.indptr[start : stop + 1] - entries.start
        return Sparse(_sharing(sp.csr_array((stop - start, own.shape[1])), *view))

    def select(self, columns: Array) -> Sparse:
        return Sparse(self.matrix[:, columns])

    def joined(self, others: list[Sparse]) -> Sparse:
        return Sparse(sp.vstack([own.matrix for own in (self, *others)], format="csr"))

    def magnitude(self) -> Sparse:
        # scipy's abs would sort the user's entries in place.
        return Sparse(abs(self.matrix.copy()))

    def columns(self) -> Array:
        return self.matrix.toarray().T

    def by_row(self) -> Any:
        return self.matrix

    def dot(self, coef: Array) -> Array:
        return (self.matrix @ coef.T).T

    @cached_property
    def _transpose(self) -> Any:
        return _sharing(sp.csc_array(self.shape), self.matrix.data, self.matrix.indices, self.matrix.indptr)

    def transpose_dot(self, values: Array) -> Array:
        return (self._transpose @ values.T).T

    def cross(self, other: Dense | Sparse, weights: Array | None) -> Array:
        width, n_rows = self.shape
        if other is self and self._has_few_pairs:
            if weights is None:
                # Least squares never asks again, so its pairs are not kept.
                _, cells, products = self._pair_products()
                half = np.bincount(cells, products, width * width).reshape(1, width, width)
            else:
                half = np.array([self._pairs @ w for w in weights]).reshape(-1, width, width)
            return add_to_diagonal(half + half.mT, -half.diagonal(axis1=1, axis2=2))
        weights = np.ones((1, n_rows)) if weights is None else weights
        if isinstance(other, Dense):
            scaled = (weights[:, None] * other.values).reshape(-1, n_rows)
            return self.transpose_dot(scaled).reshape(len(weights), -1, width).mT
        own, sizes = self.matrix, np.diff(self.matrix.indptr)
        lefts = [sp.csc_array((own.data * w.repeat(sizes), own.indices, own.indptr), self.shape) for w in weights]
        return np.array([(left.tocsr() @ other.matrix).toarray() for left in lefts])

    @cached_property
    def _has_few_pairs(self) -> bool:
        sizes = np.diff(self.matrix.indptr).astype(float)
        return self.matrix.has_canonical_format and sizes @ sizes + sizes.sum() <= 2 * _MAX_PAIRS_A_ROW * len(sizes)

    def _pair_products(self) -> tuple[list[tuple[Array, int]], Array, Array]:
        """Multiply the pairs of entries in each row, taking rows of one length at a time.

        Return those rows with their number of pairs, and the pairs' cells in X'X and their products.
        """
        own, width = self.matrix, self.shape[0]
        sizes = np.diff(own.indptr).astype(np.uint16)
        order, counts = np.argsort(sizes, kind="stable"), np.bincount(sizes)
        lengths, ends = np.arange(len(counts)), counts.cumsum()
        total = counts @ (lengths * (lengths + 1) // 2)
        runs, cells, products, at = [], np.empty(total, own.indices.dtype), np.empty(total), 0
        for size in counts[1:].nonzero()[0] + 1:
            rows, (i, j) = order[ends[size - 1] : ends[size]], _triangle(size)
            entries, span = own.indptr.take(rows) + lengths[:size, None], slice(at, at + len(i) * len(rows))
            columns, values = own.indices.take(entries), own.data.take(entries)
            np.add((columns * width)[i], columns[j], out=cells[span].reshape(len(i), -1))
            np.multiply(values[i], values[j], out=products[span].reshape(len(i), -1))
            runs.append((rows, len(i)))
            at = span.stop
        return runs, cells, products

    @cached_property
    def _pairs(self) -> Any:
        """The matrix that takes row weights to a triangle of X'WX."""
        (runs, cells, products), (width, n_rows) = self._pair_products(), self.shape
        rows = np.concatenate([cells[:0], *(np.tile(own.astype(cells.dtype), count) for own, count in runs)])
        return sp.coo_array((products, (cells, rows)), (width * width, n_rows))


def _sharing(empty: Any, data: Array, indices: Array, indptr: Array) -> Any:
    """Fill a compressed array with views, which scipy's constructors and slicing would copy."""
    empty.data, empty.indices, empty.indptr = data, indices, indptr
    return empty


_triangle = lru_cache(maxsize=64)(np.triu_indices)


@dataclass(frozen=True, eq=False)
class Layout:
    """How a band's stored columns, ``size`` for each of its cells, make the design's.

    Attributes
    ----------
    kept : slice or ndarray of int
        Which columns the design has, after any mixing.
    mixing : ndarray of shape (size, mixed size) or None
        Combines the columns within each cell, as centring a spline does.
    """

    cells: int
    size: int
    kept: Index = field(default_factory=lambda: slice(None))
    mixing: Array | None = None

    @cached_property
    def positions(self) -> Array:
        return np.arange(self.cells * (self.size if self.mixing is None else self.mixing.shape[1]))[self.kept]

    def expand(self, coef: Array) -> Array:
        """Turn rows of coefficients into those of the stored columns."""
        out = np.zeros((len(coef), self.cells * (self.size if self.mixing is None else self.mixing.shape[1])))
        out[:, self.kept] = coef
        if self.mixing is None:
            return out
        return (out.reshape(-1, self.mixing.shape[1]) @ self.mixing.T).reshape(len(coef), self.cells * self.size)

    def reduce(self, sums: Array) -> Array:
        """Turn the stored columns, along the last axis but one, into the design's."""
        if self.mixing is not None:
            *stack, _, last = sums.shape
            mixed = self.mixing.T @ sums.reshape(*stack, self.cells, self.size, last)
            sums = mixed.reshape(*stack, self.cells * self.mixing.shape[1], last)
        return sums[..., self.kept, :]


@dataclass(eq=False)
class Band(Store):
    """Columns in which each row has a few adjacent entries: one for a category, degree + 1 for a spline.

    Attributes
    ----------
    first : ndarray of int of shape (n,)
        The stored column of each row's first entry.
    values : ndarray of shape (entries, n) or None
        None is one entry of 1.
    """

    first: Array
    values: Array | None
    layout: Layout
    rank = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.layout.positions), len(self.first)

    @property
    def _stored(self) -> int:
        return self.layout.cells * self.layout.size

    @property
    def _entries(self) -> int:
        return 1 if self.values is None else len(self.values)

    @property
    def is_diagonal(self) -> bool:
        """Whether no row has two entries."""
        return self._entries == 1 and self.layout.mixing is None

    @property
    def stands_alone(self) -> bool:
        saving = self.shape[0] / self._entries
        return saving > 100 or (saving >= 7 and saving * len(self.first) > 50_000)

    def take(self, rows: Index) -> Band:
        return Band(self.first[rows], None if self.values is None else self.values[:, rows], self.layout)

    def select(self, columns: Array) -> Band:
        return replace(self, layout=replace(self.layout, kept=as_slice(self.layout.positions[columns])))

    def joined(self, others: list[Band]) -> Band:
        bands = self, *others
        values = None if self.values is None else np.hstack([own.values for own in bands if own.values is not None])
        return Band(np.concatenate([own.first for own in bands]), values, self.layout)

    def magnitude(self) -> Band:
        layout = self.layout if self.layout.mixing is None else replace(self.layout, mixing=np.abs(self.layout.mixing))
        return Band(self.first, None if self.values is None else np.abs(self.values), layout)

    def columns(self) -> Array:
        n_rows = len(self.first)
        out, at = np.zeros(self._stored * n_rows), self.first * n_rows + np.arange(n_rows)
        for j in range(self._entries):
            out[j * n_rows :][at] = 1 if self.values is None else self.values[j]
        return self.layout.reduce(out.reshape(self._stored, n_rows))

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

        return np.sum(list(thread_map(total, row_slices(len(self.first), 2**16))), axis=0)

    def cross(self, other: Dense | Sparse | Band, weights: Array | None) -> Any:
        weighted, stored = self._weighted(weights), self._stored
        if not isinstance(other, Band):
            return self.layout.reduce(self._shifted(_sum_by(self.first, stored, weighted, other.by_row())))
        theirs = None if other.values is None else np.ascontiguousarray(other.values.T)
        if other is self and self.is_diagonal:
            return Bordered.of_diagonal(self.layout.reduce(_sum_by(self.first, stored, weighted, theirs))[..., 0])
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

    def row_forms(self, matrix: Array, other: Any) -> Array:
        if not isinstance(other, Band):
            return super().row_forms(matrix, other)
        table, out = self.layout.expand(other.layout.expand(matrix).T), np.zeros(len(self.first))
        for i, own in enumerate(self._weighted(None)):
            for j, theirs in enumerate(other._weighted(None)):
                out += table[j:, i:][other.first, self.first] * own * theirs
        return out


def _sum_by(groups: Array, n_groups: int, weights: Array, rows: Any) -> Array:
    """Sum w[i] × rows[i] within groups for each row w, with shape (stack, groups, q). None is a column of ones."""
    if rows is None:
        return np.array([np.bincount(groups, w, n_groups) for w in weights], float)[..., None]
    stack, n_rows = weights.shape
    # scipy's products are quickest with 32-bit indices.
    kind = np.int32 if stack * max(n_rows, n_groups) < 2**31 else np.int64
    cells = groups.astype(kind)
    if stack > 1:
        cells = np.ascontiguousarray((cells + np.arange(0, stack * n_groups, n_groups, dtype=kind)[:, None]).T).ravel()
    starts = np.arange(0, (n_rows + 1) * stack, stack, dtype=kind)
    sums = sp.csc_array((weights.T.ravel(), cells, starts), (stack * n_groups, n_rows)) @ rows
    return (sums.toarray() if sp.issparse(sums) else sums).reshape(stack, n_groups, -1)
