"""The distributions of columns, which is all that learning levels and knots needs."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.stores import Band
from skzinb._features import expressions
from skzinb._features.expressions import Scalings
from skzinb._features.matching import recode
from skzinb._features.splines import Basis, TensorBasis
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

    def categories(self, name: str) -> pd.CategoricalDtype:
        """Return the levels that a categorical column declares."""
        return self.table.series(name).dtype

    def level_shares(self, node: ast.expr, scalings: Scalings, levels: list[Any]) -> Array:
        """Return each level's share of the observations."""
        codes = recode(expressions.labels(node, self.table, scalings), levels)
        return np.bincount(codes, self.frequency, len(levels)) / self.n

    def basis_means(self, node: ast.expr, scalings: Scalings, basis: Basis | TensorBasis) -> Array:
        """Return the mean of each basis function."""
        return basis_band(node, self.table, scalings, basis).column_sums(self.frequency) / self.n


def margin_values(node: ast.expr, table: Table, scalings: Scalings) -> list[Array]:
    """Return the values of a curve's expression, or of each of a surface's, which stand in a tuple."""
    return [expressions.numbers(own, table, scalings) for own in (node.elts if isinstance(node, ast.Tuple) else [node])]


def basis_band(node: ast.expr, table: Table, scalings: Scalings, basis: Basis | TensorBasis) -> Band:
    """Evaluate a basis once for a table, however many terms and parts use it."""
    key = expressions.identity(node), basis, tuple(scalings.values())
    if key not in table.cache:
        table.cache[key] = basis.band(*margin_values(node, table, scalings))
    return table.cache[key]
