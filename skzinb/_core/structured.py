"""Symmetric matrices in which one large category has most of the columns, and their inverses.

Its columns share no rows, so their block is diagonal and the matrix needs O(p) numbers, not p².
Both classes stand in for an array: what the solver does often keeps the structure, and any other
operation sees the plain array.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from skzinb._core import Array

# A narrower diagonal block saves less than its bookkeeping costs.
MIN_RUN = 150


# Not an ABC, which would make the solver's many isinstance checks ten times slower.
class Structured(NDArrayOperatorsMixin):
    """A symmetric matrix, or a stack of them, that is not stored entry by entry."""

    @abstractmethod
    def toarray(self) -> Array: ...

    @abstractmethod
    def times(self, factor: Any) -> Structured:
        """Multiply each matrix by a number."""

    @abstractmethod
    def product(self, columns: Array) -> Array:
        """Multiply by a matrix."""

    def _structured_sum(self, ufunc: np.ufunc, other: Any) -> Structured | None:
        return self if np.isscalar(other) and other == 0 else None

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.toarray()

    def __getitem__(self, key: Any) -> Any:
        return self.toarray()[key]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if isinstance(options.get("out", [None])[0], Structured):
            # ``a += b`` rebinds a, since the result may have no structure.
            del options["out"]
        if method == "__call__" and len(inputs) == 2 and not options:
            first = inputs[0] is self
            other, found = inputs[first], None
            number = not isinstance(other, Structured) and np.shape(other)[-2:] in ((), (1, 1))
            if ufunc is np.matmul:
                other = np.asarray(other)
                if other.ndim == 1:
                    return self.product(other[:, None])[..., 0]
                return self.product(other) if first else self.product(other.mT).mT
            if number and (ufunc is np.multiply or (ufunc is np.divide and first)):
                found = self.times(other if ufunc is np.multiply else 1 / other)
            elif ufunc is np.add or (ufunc is np.subtract and first):
                found = self._structured_sum(ufunc, other)
            if found is not None:
                return found
        plain = [own.toarray() if isinstance(own, Structured) else own for own in inputs]
        return getattr(ufunc, method)(*plain, **options)


@dataclass(eq=False)
class Bordered(Structured):
    """Symmetric matrices with a diagonal block.

    Attributes
    ----------
    run : slice
        The columns of that block.
    inner : ndarray of shape (..., columns in the run)
        Its diagonal.
    border : ndarray of shape (..., other columns, p)
        The other rows, whole.
    """

    run: slice
    inner: Array
    border: Array

    @classmethod
    def of_diagonal(cls, diagonal: Array) -> Bordered:
        width = diagonal.shape[-1]
        return cls(slice(0, width), diagonal, np.zeros((*diagonal.shape[:-1], 0, width)))

    @cached_property
    def rest(self) -> Array:
        """The columns outside the run."""
        return np.concatenate([np.arange(self.run.start), np.arange(self.run.stop, self.border.shape[-1])])

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.inner.shape[:-1], self.border.shape[-1], self.border.shape[-1]

    def __len__(self) -> int:
        return self.shape[0]

    def toarray(self) -> Array:
        out, run = np.zeros(self.shape), np.arange(self.run.start, self.run.stop)
        out[..., self.rest, :], out[..., self.rest], out[..., run, run] = self.border, self.border.mT, self.inner
        return out

    def times(self, factor: Any) -> Bordered:
        return Bordered(self.run, self.inner * (factor[..., 0] if np.ndim(factor) else factor), self.border * factor)

    def product(self, columns: Array) -> Array:
        top = self.border @ columns
        out = np.empty((*top.shape[:-2], *columns.shape[-2:]))
        out[..., self.rest, :] = top
        out[..., self.run, :] = self.inner[..., None] * columns[..., self.run, :]
        out[..., self.run, :] += self.border[..., self.run].mT @ columns[..., self.rest, :]
        return out

    def _structured_sum(self, ufunc: np.ufunc, other: Any) -> Structured | None:
        if isinstance(other, Bordered) and other.run == self.run:
            return Bordered(self.run, ufunc(self.inner, other.inner), ufunc(self.border, other.border))
        return super()._structured_sum(ufunc, other)

    def __getitem__(self, key: Any) -> Any:
        if key is None or (self.inner.ndim > 1 and not isinstance(key, tuple)):
            return Bordered(self.run, self.inner[key], self.border[key])
        return super().__getitem__(key)

    def __setitem__(self, members: Array, other: Bordered) -> None:
        self.inner[members], self.border[members] = other.inner, other.border

    def diagonal(self, **axes: int) -> Array:
        """Return each matrix's diagonal."""
        out = np.empty(self.shape[:-1])
        out[..., self.run], out[..., self.rest] = self.inner, self.border[..., np.arange(len(self.rest)), self.rest]
        return out

    def sum(self, **axes: tuple[int, int]) -> Array:
        """Return the sum of each matrix's entries."""
        return self.inner.sum(axis=-1) + self.border.sum(axis=(-2, -1)) + self.border[..., self.run].sum(axis=(-2, -1))


@dataclass(eq=False)
class LowRank(Structured):
    """The matrix diag(inner) + root root', which is the form of a bordered matrix's inverse."""

    inner: Array
    root: Array

    def __len__(self) -> int:
        return len(self.inner)

    def toarray(self) -> Array:
        out = self.root @ self.root.T
        out.flat[:: len(out) + 1] += self.inner
        return out

    def times(self, factor: Any) -> LowRank:
        return LowRank(self.inner * factor, self.root * np.sqrt(factor))

    def product(self, columns: Array) -> Array:
        return self.inner[:, None] * columns + self.root @ (self.root.T @ columns)

    def diagonal(self) -> Array:
        return self.inner + np.vecdot(self.root, self.root)


def rescaled(matrices: Any, factors: Array) -> Any:
    """Multiply each row and each column by its factor."""
    if isinstance(matrices, LowRank):
        return LowRank(matrices.inner * factors**2, matrices.root * factors[:, None])
    return matrices * (factors[..., None, :] * factors[..., None])


def add_to_diagonal(matrices: Any, values: Array) -> Any:
    """Return the matrices with these values added to their diagonals."""
    if isinstance(matrices, Bordered):
        border = matrices.border.copy()
        border[..., np.arange(len(matrices.rest)), matrices.rest] += values[..., matrices.rest]
        return Bordered(matrices.run, matrices.inner + values[..., matrices.run], border)
    out = matrices.copy()
    out.reshape(*out.shape[:-2], -1)[..., :: out.shape[-1] + 1] += values
    return out


def substituted(matrices: Any, at: int, slopes: Array, added: Array) -> Any:
    """Return a stack with one row and column, outside any run, times the slopes, and ``added`` where they meet."""
    if isinstance(matrices, Bordered):
        rows, row = matrices.border.copy(), at - matrices.inner.shape[-1] * (at >= matrices.run.stop)
    else:
        rows, row = matrices.copy(), at
    rows[:, row] *= slopes[:, None]
    rows[:, :, at] *= slopes[:, None]
    rows[:, row, at] += added
    return Bordered(matrices.run, matrices.inner, rows) if isinstance(matrices, Bordered) else rows


def concatenate(stacks: Sequence[Any]) -> Any:
    """Join stacks of the same kind."""
    if not isinstance(stacks[0], Bordered):
        return np.concatenate(stacks)
    inner, border = (np.concatenate([getattr(own, name) for own in stacks]) for name in ("inner", "border"))
    return Bordered(stacks[0].run, inner, border)


def block_index(rows: slice | Array, columns: slice | Array) -> tuple[Any, ...]:
    """Return the index of a block of a matrix, or of each matrix in a stack."""
    return ..., rows if isinstance(rows, slice) or isinstance(columns, slice) else rows[:, None], columns


def symmetric(width: int, blocks: Sequence[tuple[slice | Array, slice | Array, Any]]) -> Any:
    """Build symmetric matrices from the rows, columns and values of the blocks in one triangle.

    The result is ``Bordered`` if a block is, with a run that has most of the columns.
    """
    if len(blocks) == 1 and isinstance(blocks[0][2], np.ndarray) and isinstance(blocks[0][0], slice):
        return blocks[0][2]
    stack = blocks[0][2].shape[:-2]
    for rows, _, block in blocks:
        if isinstance(block, Bordered) and isinstance(rows, slice) and block.inner.shape[-1] > max(MIN_RUN, width / 2):
            run = slice(rows.start + block.run.start, rows.start + block.run.stop)
            return _around(Bordered(run, block.inner, np.zeros((*stack, width - block.inner.shape[-1], width))), blocks)
    out = np.zeros((*stack, width, width))
    for rows, columns, block in blocks:
        out[block_index(rows, columns)] = block
        if rows is not columns:
            out[block_index(columns, rows)] = block.mT
    return out


def _around(out: Bordered, blocks: Sequence[tuple[Any, Any, Any]]) -> Bordered:
    """Fill the border."""
    border_row = np.full(out.shape[-1], -1)
    border_row[out.rest] = np.arange(len(out.rest))
    for rows, columns, block in blocks:
        if isinstance(block, Bordered) and block.inner is out.inner:
            out.border[block_index(border_row[rows][block.rest], columns)] = block.border
            continue
        block = np.asarray(block)
        for i, j, values in [(rows, columns, block), (columns, rows, block.mT)][: 1 + (rows is not columns)]:
            if (outside := border_row[i] >= 0).any():
                out.border[block_index(border_row[i][outside], j)] = values[..., outside, :]
    return out
