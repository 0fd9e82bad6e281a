"""What a design asks of a store. Every product takes a stack: one row of its argument for each problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from skzinb._core import Array, WithoutCaches

Index = slice | Array


def as_slice(positions: Array) -> Index:
    """Return consecutive positions as a slice, which NumPy reads without gathering."""
    consecutive = len(positions) and not np.count_nonzero(positions[1:] - positions[:-1] - 1)
    return slice(positions.item(0), positions.item(-1) + 1) if consecutive else positions


class Store(WithoutCaches, ABC):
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
    def scaled(self, factors: Array) -> Store:
        """Multiply each row by its factor."""

    @abstractmethod
    def columns(self) -> Array:
        """Return the plain array, one row for each column."""

    @abstractmethod
    def by_row(self) -> Any:
        """Return an array or a CSR array, with one row for each row."""

    @abstractmethod
    def dot(self, coef: Array) -> Array:
        """Return X b for each row b of ``coef``, with shape (stack, n)."""

    @abstractmethod
    def transpose_dot(self, values: Array) -> Array:
        """Return X'v for each row v of ``values``, with shape (stack, p)."""

    @abstractmethod
    def cross(self, other: Any, weights: Array | None) -> Any:
        """Return X' diag(w) Z for each row w of ``weights``, with shape (stack, p, q). None is one row of ones.

        It is an array, or an ``Information`` if it is diagonal.
        """

    def add_dot(self, coef: Array, out: Array) -> None:
        out += self.dot(coef)

    def row_forms(self, matrix: Array, other: Any) -> Array:
        """Return x' M z for each row; ``other`` is the narrower."""
        return np.einsum("ji,ji->i", self.dot(matrix.T), other.columns())
