"""What the solver asks of an information matrix, and the dense form of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive, whiten


def block_index(rows: slice | Array, columns: slice | Array) -> tuple[Any, ...]:
    """Return the index of a block of a matrix, or of each matrix in a stack."""
    return ..., rows if isinstance(rows, slice) or isinstance(columns, slice) else rows[:, None], columns


def substituted_rows(rows: Array, row: int, column: int, slopes: Array, added: Array) -> Array:
    """Return ``Information.substituted`` for a stack of some of its rows."""
    out = rows.copy()
    out[:, row] *= slopes[:, None]
    out[:, :, column] *= slopes[:, None]
    out[:, row, column] += added
    return out


class Information(ABC):
    """A symmetric matrix, or a stack of them along a leading axis. Penalties and inverses have the same forms.

    It is no array, and NumPy refuses it. A result is dense only through ``dense``, or where two forms meet.
    """

    __array_ufunc__ = None

    @abstractmethod
    def dense(self) -> Array:
        """Return every entry."""

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def block(self, positions: Array) -> Array:
        """Return the entries where these rows and columns meet."""

    @abstractmethod
    def leading(self, width: int) -> Information:
        """Return the matrix of the first columns, which cut no category in two."""

    @abstractmethod
    def times(self, columns: Array) -> Array:
        """Multiply by a matrix."""

    @abstractmethod
    def scaled(self, factor: Any) -> Self:
        """Multiply by a number, or by one for each member of a stack."""

    @abstractmethod
    def rescaled(self, factors: Array) -> Self:
        """Multiply each row and each column by its factor."""

    @abstractmethod
    def substituted(self, at: int, slopes: Array, added: Array) -> Self:
        """Multiply a stack's row and column ``at``, which is in no category, by the slopes, and add where they meet."""

    @abstractmethod
    def plus_outer(self, rows: Array, weights: Any = 1.0) -> Self:
        """Add Σ w r r' over a few rows."""

    @abstractmethod
    def plus_block(self, positions: Any, values: Array) -> Information:
        """Add a symmetric block where these rows and columns meet."""

    @abstractmethod
    def take(self, members: Any) -> Self:
        """Index the stack as NumPy would: an integer gives one matrix, and None makes one a stack."""

    @abstractmethod
    def is_finite(self) -> Array: ...

    @abstractmethod
    def solve(self, targets: Array) -> Array:
        """Solve for some columns. A matrix that is not positive definite gets NaN."""

    @abstractmethod
    def logdet(self) -> Array:
        """Return the logarithm of the determinant's absolute value."""

    @abstractmethod
    def inverse_blocks(self) -> Self:
        """Return the inverse in this form, in which it takes no more room. It is NaN where ``solve`` is."""

    @abstractmethod
    def with_entries(self, matrix: Array) -> Information:
        """Return one plain matrix in this form, or dense if it does not have this form's zeros."""

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many numbers one matrix holds."""

    @property
    @abstractmethod
    def _form(self) -> Any:
        """What two matrices must share to be combined entry by entry."""

    @abstractmethod
    def _add(self, other: Self) -> Self: ...

    @abstractmethod
    def _put(self, members: Any, other: Self) -> Self: ...

    @abstractmethod
    def _join(self, others: Sequence[Self]) -> Self: ...

    @abstractmethod
    def _trace_with(self, other: Self) -> Array: ...

    def as_dense(self) -> DenseInformation:
        return DenseInformation(self.dense())

    def _in_one_form(self, other: Information) -> tuple[Any, Any]:
        return (self, other) if self._form == other._form else (self.as_dense(), other.as_dense())

    def __add__(self, other: Information) -> Information:
        left, right = self._in_one_form(other)
        return left._add(right)

    def plus(self, *others: Information | None) -> Information:
        """Add those of the others that there are."""
        return sum((other for other in others if other is not None), self)

    def __sub__(self, other: Information) -> Information:
        return self + other.scaled(-1.0)

    def put(self, members: Any, other: Information) -> Information:
        """Replace some members of a stack, in place if the forms allow it, and return the stack."""
        left, right = self._in_one_form(other)
        return left._put(members, right)

    @staticmethod
    def concatenate(stacks: Sequence[Information]) -> Information:
        """Join stacks of one form."""
        return stacks[0]._join(stacks[1:])

    def trace_with(self, other: Information) -> Array:
        """Return the trace of the product."""
        left, right = self._in_one_form(other)
        return left._trace_with(right)

    def for_problems(self, problems: Array) -> Self:
        """Select some problems' members of a stack whose single member may serve them all."""
        return self if len(self.diagonal()) == 1 else self.take(problems)

    def apply(self, vectors: Array) -> Array:
        """Multiply by one vector, or by each row of a stack of them."""
        return self.times(vectors[..., None])[..., 0]

    def form(self, vectors: Array) -> Array:
        """Return v'Mv."""
        return np.vecdot(self.apply(vectors), vectors)

    def is_positive(self) -> Array:
        """Say which matrices are positive definite."""
        return ~np.isnan(self.solve(np.ones((self.diagonal().shape[-1], 1))).sum(axis=(-2, -1)))


@dataclass(eq=False)
class DenseInformation(Information):
    """Matrices that are stored entry by entry."""

    values: Array

    def dense(self) -> Array:
        return self.values

    def diagonal(self) -> Array:
        return self.values.diagonal(axis1=-2, axis2=-1)

    def block(self, positions: Array) -> Array:
        return self.values[block_index(positions, positions)]

    def leading(self, width: int) -> DenseInformation:
        return DenseInformation(self.values[..., :width, :width])

    def times(self, columns: Array) -> Array:
        return self.values @ columns

    def scaled(self, factor: Any) -> DenseInformation:
        return DenseInformation(self.values * np.asarray(factor)[..., None, None])

    def rescaled(self, factors: Array) -> DenseInformation:
        values = self.values * factors[..., None]
        values *= factors[..., None, :]
        return DenseInformation(values)

    def substituted(self, at: int, slopes: Array, added: Array) -> DenseInformation:
        return DenseInformation(substituted_rows(self.values, at, at, slopes, added))

    def plus_outer(self, rows: Array, weights: Any = 1.0) -> DenseInformation:
        return DenseInformation(self.values + rows.mT @ (rows * np.asarray(weights)[..., None]))

    def plus_block(self, positions: Any, values: Array) -> DenseInformation:
        out = self.values + np.zeros((*values.shape[:-2], 1, 1))
        out[block_index(positions, positions)] += values
        return DenseInformation(out)

    def take(self, members: Any) -> DenseInformation:
        return DenseInformation(self.values[members])

    def is_finite(self) -> Array:
        return np.isfinite(np.add.reduce(self.values, axis=(-2, -1)))

    def solve(self, targets: Array) -> Array:
        return solve_positive(self.values, targets)

    def logdet(self) -> Array:
        return np.linalg.slogdet(self.values)[1]

    def inverse_blocks(self) -> DenseInformation:
        root = whiten(self.values)
        return DenseInformation(root @ root.mT)

    def with_entries(self, matrix: Array) -> DenseInformation:
        return DenseInformation(matrix)

    @property
    def size(self) -> int:
        return self.values.shape[-1] ** 2

    @property
    def _form(self) -> None:
        return None

    def _add(self, other: DenseInformation) -> DenseInformation:
        return DenseInformation(self.values + other.values)

    def _put(self, members: Any, other: DenseInformation) -> DenseInformation:
        self.values[members] = other.values
        return self

    def _join(self, others: Sequence[DenseInformation]) -> DenseInformation:
        return DenseInformation(np.concatenate([stack.values for stack in (self, *others)]))

    def _trace_with(self, other: DenseInformation) -> Array:
        return np.vecdot(self.values, other.values).sum(axis=-1)
