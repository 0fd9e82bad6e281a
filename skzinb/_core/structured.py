"""Symmetric matrices in which one large category has most of the columns, and their inverses.

Its columns share no rows, so their block is diagonal and the matrix needs O(p) numbers, not p². If
it has two runs of columns, as in both parts of a model, each level has a 2 × 2 block instead. Both
classes stand in for an array: what the solver does often keeps the structure, and any other
operation sees the plain array.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from skzinb._core import Array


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


def joined(runs: tuple[slice, ...]) -> Any:
    """Return the index of the columns in some runs."""
    return runs[0] if len(runs) == 1 else np.r_[*runs]


def by_level(blocks: Array, columns: Array) -> Array:
    """Multiply columns (..., runs × levels, q) by a block for each level, given as (..., runs, runs, levels)."""
    runs, levels = blocks.shape[-2:]
    if runs == 1:
        return blocks[..., 0, 0, :, None] * columns
    out = blocks[..., 0, :, None] * columns[..., None, :levels, :]
    out += blocks[..., 1, :, None] * columns[..., None, levels:, :]
    return out.reshape(*out.shape[:-3], runs * levels, columns.shape[-1])


@dataclass(eq=False)
class Bordered(Structured):
    """Symmetric matrices in which the columns of different levels do not touch.

    Attributes
    ----------
    runs : tuple of slice
        One or two runs of columns, each with a column for every level.
    inner : ndarray of shape (..., runs, runs, levels)
        Each level's block.
    border : ndarray of shape (..., other columns, p)
        The other rows, whole.
    downdate : ndarray of shape (..., q, p) or None
        Rows D of a matrix D'D that is subtracted. A prior that shrinks the levels towards their
        average ties them together in just this way.
    """

    runs: tuple[slice, ...]
    inner: Array
    border: Array
    downdate: Array | None = None

    @classmethod
    def of_diagonal(cls, diagonal: Array) -> Bordered:
        width = diagonal.shape[-1]
        return cls((slice(0, width),), diagonal[..., None, None, :], np.zeros((*diagonal.shape[:-1], 0, width)))

    @property
    def n_levels(self) -> int:
        return self.inner.shape[-1]

    @property
    def run(self) -> Any:
        """The columns of all the runs."""
        return joined(self.runs)

    @cached_property
    def rest(self) -> Array:
        """The columns outside the runs."""
        outside = np.ones(self.border.shape[-1], bool)
        for run in self.runs:
            outside[run] = False
        return outside.nonzero()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.border.shape[:-2], self.border.shape[-1], self.border.shape[-1]

    def __len__(self) -> int:
        return self.shape[0]

    def toarray(self) -> Array:
        out = np.zeros(self.shape)
        out[..., self.rest, :], out[..., self.rest] = self.border, self.border.mT
        for (a, rows), (b, columns) in product(enumerate(self.runs), repeat=2):
            out[..., np.r_[rows], np.r_[columns]] = self.inner[..., a, b, :]
        return out if self.downdate is None else out - self.downdate.mT @ self.downdate

    def augmented(self, scales: Array) -> Bordered:
        """Return a matrix without a downdate, with one more row for each of that one's, times its scale.

        Eliminating the new unknowns gives this matrix back, so the two have the same solutions.
        """
        assert self.downdate is not None
        rows = self.downdate * scales[..., None]
        corner = scales[..., None] ** 2 * np.eye(scales.shape[-1])
        return Bordered(self.runs, self.inner, np.block([[self.border, rows[..., self.rest].mT], [rows, corner]]))

    def times(self, factor: Any) -> Bordered:
        downdate = None if self.downdate is None else self.downdate * np.sqrt(factor)
        return Bordered(self.runs, self.inner * np.asarray(factor)[..., None], self.border * factor, downdate)

    def product(self, columns: Array) -> Array:
        top, run = self.border @ columns, self.run
        out = np.empty((*top.shape[:-2], *columns.shape[-2:]))
        out[..., self.rest, :] = top
        out[..., run, :] = by_level(self.inner, columns[..., run, :])
        out[..., run, :] += self.border[..., run].mT @ columns[..., self.rest, :]
        return out if self.downdate is None else out - self.downdate.mT @ (self.downdate @ columns)

    def _structured_sum(self, ufunc: np.ufunc, other: Any) -> Structured | None:
        if isinstance(other, Bordered) and other.runs == self.runs and (ufunc is np.add or other.downdate is None):
            inner, border = ufunc(self.inner, other.inner), ufunc(self.border, other.border)
            return Bordered(self.runs, inner, border, _stacked_downdates(border, self, other))
        if isinstance(other, np.ndarray) and other.shape[-2:] == self.shape[-2:] and not other[..., self.run, :].any():
            # A penalty on other columns.
            border = ufunc(self.border, other[..., self.rest, :])
            inner = self.inner + np.zeros((*border.shape[:-2], 1, 1, 1))
            return Bordered(self.runs, inner, border, _stacked_downdates(border, self))
        return super()._structured_sum(ufunc, other)

    def __getitem__(self, key: Any) -> Any:
        if key is None or (self.border.ndim > 2 and not isinstance(key, tuple)):
            downdate = None if self.downdate is None else self.downdate[key]
            return Bordered(self.runs, self.inner[key], self.border[key], downdate)
        return super().__getitem__(key)

    def __setitem__(self, members: Array, other: Bordered) -> None:
        self.inner[members], self.border[members] = other.inner, other.border
        if self.downdate is not None or other.downdate is not None:
            rank = max(own.downdate.shape[-2] for own in (self, other) if own.downdate is not None)
            self.downdate = self._padded_downdate(rank)
            self.downdate[members] = other._padded_downdate(rank)

    def _padded_downdate(self, rank: int) -> Array:
        out = np.zeros((*self.shape[:-2], rank, self.shape[-1]))
        if self.downdate is not None:
            out[..., : self.downdate.shape[-2], :] = self.downdate
        return out

    def diagonal(self, **axes: int) -> Array:
        """Return each matrix's diagonal."""
        out = np.empty(self.shape[:-1])
        out[..., self.rest] = self.border[..., np.arange(len(self.rest)), self.rest]
        for a, run in enumerate(self.runs):
            out[..., run] = self.inner[..., a, a, :]
        return out if self.downdate is None else out - (self.downdate**2).sum(axis=-2)

    def sum(self, **axes: tuple[int, int]) -> Array:
        """Return the sum of each matrix's entries."""
        outer = self.border.sum(axis=(-2, -1)) + self.border[..., self.run].sum(axis=(-2, -1))
        if self.downdate is not None:
            outer -= (self.downdate.sum(axis=-1) ** 2).sum(axis=-1)
        return self.inner.sum(axis=(-3, -2, -1)) + outer


def _stacked_downdates(border: Array, *terms: Bordered) -> Array | None:
    """Return the downdate of a sum whose border is given."""
    rows = [own.downdate + np.zeros((*border.shape[:-2], 1, 1)) for own in terms if own.downdate is not None]
    return np.concatenate(rows, axis=-2) if rows else None


@dataclass(eq=False)
class LowRank(Structured):
    """The matrix diag(inner) + root root', which is the form of a bordered matrix's inverse.

    Attributes
    ----------
    pairs : tuple or None
        With two runs, those runs and what is added where a level's two columns meet.
    """

    inner: Array
    root: Array
    pairs: tuple[slice, slice, Array] | None = None

    def __len__(self) -> int:
        return len(self.inner)

    def toarray(self) -> Array:
        out = self.root @ self.root.T
        out.flat[:: len(out) + 1] += self.inner
        for rows, columns, values in self._off_diagonals():
            out[np.r_[rows], np.r_[columns]] += values
        return out

    def _off_diagonals(self) -> list[tuple[slice, slice, Array]]:
        return [] if self.pairs is None else [self.pairs, (self.pairs[1], self.pairs[0], self.pairs[2])]

    def rescaled(self, factors: Array) -> LowRank:
        """Multiply each row and each column by its factor."""
        pairs = self.pairs and (*self.pairs[:2], self.pairs[2] * factors[self.pairs[0]] * factors[self.pairs[1]])
        return LowRank(self.inner * factors**2, self.root * factors[:, None], pairs)

    def times(self, factor: Any) -> LowRank:
        return self.rescaled(np.full(len(self), np.sqrt(factor)))

    def product(self, columns: Array) -> Array:
        out = self.inner[:, None] * columns + self.root @ (self.root.T @ columns)
        for rows, others, values in self._off_diagonals():
            out[..., rows, :] += values[:, None] * columns[..., others, :]
        return out

    def diagonal(self) -> Array:
        return self.inner + np.vecdot(self.root, self.root)


def plus_outer(matrix: Any, vector: Array) -> Any:
    """Return a covariance plus v v'."""
    if isinstance(matrix, LowRank):
        return LowRank(matrix.inner, np.column_stack([matrix.root, vector]), matrix.pairs)
    return matrix + np.outer(vector, vector)


def rescaled(matrix: Any, factors: Array) -> Any:
    """Multiply each row and each column of a covariance by its factor."""
    return matrix.rescaled(factors) if isinstance(matrix, LowRank) else matrix * (factors[:, None] * factors)


def substituted(matrices: Any, at: int, slopes: Array, added: Array) -> Any:
    """Return a stack with one row and column, outside any run, times the slopes, and ``added`` where they meet."""
    bordered = isinstance(matrices, Bordered)
    rows, row = (matrices.border.copy(), matrices.rest.searchsorted(at)) if bordered else (matrices.copy(), at)
    rows[:, row] *= slopes[:, None]
    rows[:, :, at] *= slopes[:, None]
    rows[:, row, at] += added
    return Bordered(matrices.runs, matrices.inner, rows) if bordered else rows


def add_to_diagonal(matrix: Bordered, values: Array) -> Bordered:
    """Return the matrix with these values added to its diagonal."""
    inner, border = matrix.inner.copy(), matrix.border.copy()
    border[np.arange(len(matrix.rest)), matrix.rest] += values[matrix.rest]
    for a, run in enumerate(matrix.runs):
        inner[a, a] += values[run]
    return Bordered(matrix.runs, inner, border)


def concatenate(stacks: Sequence[Any]) -> Any:
    """Join stacks of the same kind."""
    if not isinstance(stacks[0], Bordered):
        return np.concatenate(stacks)
    inner, border = (np.concatenate([getattr(own, name) for own in stacks]) for name in ("inner", "border"))
    return Bordered(stacks[0].runs, inner, border)


def assigned(stack: Any, members: Array, other: Any) -> Any:
    """Replace some members of a stack and return it, as a plain array if the two differ in structure."""
    if getattr(stack, "runs", None) != getattr(other, "runs", None):
        stack, other = np.asarray(stack), np.asarray(other)
    stack[members] = other
    return stack


def downdated(matrices: Any, rows: Array, weights: Array) -> Any:
    """Subtract Σ w r r' from a stack, with one row of weights a member. If bordered, they must not be negative."""
    if not isinstance(matrices, Bordered):
        return matrices - (rows.T * weights[:, None]) @ rows
    return Bordered(matrices.runs, matrices.inner, matrices.border, np.sqrt(weights.clip(min=0))[..., None] * rows)


def structured_like(template: Any, matrix: Array) -> Any:
    """Return one symmetric matrix in the template's bordered form if it has that form, and otherwise as it is."""
    if not isinstance(template, Bordered):
        return matrix
    inner = np.array([[matrix[rows, columns].diagonal() for columns in template.runs] for rows in template.runs])
    out = Bordered(template.runs, inner, matrix[template.rest])
    probe = np.random.default_rng(0).random((len(matrix), 1)) / np.sqrt(template.diagonal())[:, None]
    expected = matrix @ probe
    return (
        out
        if np.abs((out.product(probe) - expected) * probe).sum() <= 1e-9 * np.abs(expected * probe).sum()
        else matrix
    )
