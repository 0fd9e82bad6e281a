"""The columns of a varying-coefficient model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._features.matrix import ModelMatrix
from skzinb._features.splines import Basis
from skzinb._features.table import Table


@dataclass(frozen=True, eq=False)
class VaryingReader:
    """Builds the baseline, then the linear columns, then the other coefficient functions.

    Without a baseline curve, the linear part's intercept (if any) takes its place.
    """

    linear: ModelMatrix
    varying: ModelMatrix
    random: ModelMatrix
    time: str
    subject: str | None
    basis: Basis

    @property
    def linear_names(self) -> list[str]:
        return self.linear.names[self.linear.has_intercept :]

    @property
    def varying_names(self) -> list[str]:
        return self.varying.names[self.varying.has_intercept :]

    @property
    def widths(self) -> list[int]:
        """The number of columns of each block."""
        baseline = self.basis.size if self.varying.has_intercept else int(self.linear.has_intercept)
        return [baseline] + [1] * len(self.linear_names) + [self.basis.size] * len(self.varying_names)

    def design(self, table: Table) -> Design:
        for matrix in {self.linear, self.varying} - table.cache.keys():
            table.cache[matrix] = matrix.build(table).toarray().T
        linear, varying = table.cache[self.linear], table.cache[self.varying]
        functions = (varying[:, None] * self.basis(table.numbers(self.time))).reshape(-1, table.n_rows)
        if not self.varying.has_intercept:
            return Design(np.vstack([linear, functions]))
        size = self.basis.size
        return Design(np.vstack([functions[:size], linear[int(self.linear.has_intercept) :], functions[size:]]))

    def function_columns(self) -> dict[str, slice]:
        """Return where each coefficient function's basis is."""
        size, start = self.basis.size, self.widths[0] + len(self.linear_names)
        own = {name: slice(start + k * size, start + (k + 1) * size) for k, name in enumerate(self.varying_names)}
        return ({self.varying.names[0]: slice(0, size)} if self.varying.has_intercept else {}) | own

    def function_rows(self, times: Array) -> dict[str, Array]:
        """Return, for each coefficient function, the rows that give its values."""
        out = {}
        for name, columns in self.function_columns().items():
            out[name] = np.zeros((len(times), sum(self.widths)))
            out[name][:, columns] = self.basis(times).T
        return out
