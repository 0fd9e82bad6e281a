"""The distributions of columns, which is all that learning levels and knots needs."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._features import expressions
from skzinb._features.expressions import Scalings
from skzinb._features.table import Table


class Sample:
    """Training rows in memory.

    Attributes
    ----------
    table : Table
        Gives the names and kinds of the columns.
    n : float
        The number of observations, counting frequency weights.
    """

    def __init__(self, table: Table, frequency: Array | None = None) -> None:
        self.table, self.frequency, self.n_rows = table, frequency, table.n_rows
        self.n = float(table.n_rows if frequency is None else frequency.sum())

    def numbers(self, node: ast.expr, scalings: Scalings) -> tuple[Array, Array | None]:
        """Return an expression's values, and their frequencies unless all are 1."""
        return expressions.numbers(node, self.table, scalings), self.frequency

    def levels(self, node: ast.expr, scalings: Scalings) -> list[Any]:
        """Return the distinct values that occur; a categorical's are in its own order."""
        codes, levels = expressions.labels(node, self.table, scalings)
        if (name := expressions.column_name(node)) is None or self.table.kind(name) != "category":
            return list(levels)
        return [level for level, count in zip(levels, np.bincount(codes, minlength=len(levels)), strict=True) if count]


def quantiles(values: Array, frequency: Array | None, shares: Array) -> Array:
    """Return the usual interpolated quantiles of the values repeated by their frequencies."""
    if frequency is None:
        return np.interp(shares * (len(values) - 1), np.arange(len(values)), np.sort(values))
    order = np.argsort(values)
    ends = np.cumsum(frequency[order] / min(frequency.mean(), 1))
    position = shares * (ends[-1] - 1)
    below = np.floor(position)
    low, high = (values[order[np.searchsorted(ends, at, "right").clip(max=len(ends) - 1)]] for at in (below, below + 1))
    out = low + (position - below) * (high - low)
    return np.where(shares == 1, values.max(), np.where(shares == 0, values.min(), out))
