"""The columns of a varying-coefficient model."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.linalg import solve_positive, whiten
from skzinb._core.stores import Layout
from skzinb._features.levels import sort_levels
from skzinb._features.matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import Basis, SplineOptions, place_knots
from skzinb._features.table import Table
from skzinb._features.values import recode
from skzinb._solver.mixed import Subjects

_KNOT_COUNTS = (2, 3, 4, 6, 10, 15, 22, 30)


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
        """Return the design, with the curves as bands."""
        # Each number of knots has its own reader, with the same other columns.
        for matrix in {self.linear, self.varying} - table.cache.keys():
            table.cache[matrix] = matrix.build(table)
        linear, basis, size = table.cache[self.linear], self.basis.band(table.numbers(self.time)), self.basis.size
        curve = Design([(replace(basis, layout=Layout(1, size)), slice(0, size))], size)
        curves = list(map(curve.scaled, table.cache[self.varying].columns()[self.varying.has_intercept :]))
        if not self.varying.has_intercept:
            return Design.side_by_side([linear, *curves])
        linear = linear.select(np.arange(self.linear.has_intercept, linear.width))
        return Design.side_by_side([curve, linear, *curves])

    def columns(self, table: Table, y: Array) -> Array:
        """Return the design as an array with one row for each column, and a last one for y."""
        return Design.side_by_side([self.design(table), Design.of(y[None])]).columns()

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

    def subjects(self, sample: Sample, scale: Array | None = None) -> tuple[list[Any], Subjects, Array]:
        """Return the subjects' labels, their rows with W made orthonormal, and the matrix that did that."""
        table = sample.table
        labels = [] if self.subject is None else sort_levels(sample.levels(ast.Name(self.subject), {}))
        codes = np.arange(table.n_rows) if self.subject is None else recode(table.labels(self.subject), labels)
        random = self.random.build(table).toarray()
        if scale is None:
            gram = random.T @ random / len(random)
            if (
                len(labels) == 1
                or not (solve_positive(gram[None], np.diag(gram.diagonal()))[0].diagonal() < 1e12).all()
            ):
                raise ValueError("Random effects need two or more subjects, and no aliased column in random=.")
            scale = whiten(gram)
        return labels, Subjects(codes, scale.T @ random.T), scale

    def aliasing_error(self, block: int) -> ValueError:
        name = ["the baseline", *map(repr, self.linear_names), *map(repr, self.varying_names)][block]
        return ValueError(
            f"The data do not determine the coefficient of {name}: it is constant, a combination of other terms or "
            f"a function of {self.time!r}, or there are too few rows. Drop it, or lower n_knots or degree."
        )


def time_bases(name: str, times: Array, options: SplineOptions) -> list[Basis]:
    """Return the bases to choose among: one if the knots are given, else those that the times can support."""
    distinct = len(np.unique(times))
    options = replace(options, degree=max(min(options.degree, distinct - 1), 1))
    counts = [options.n_knots]
    if isinstance(options.n_knots, str) and isinstance(options.knots, str):
        counts = [count for count in _KNOT_COUNTS if count <= max(distinct + 1 - options.degree, 2)]
    subject = f"A curve in {name!r}"
    return [place_knots(subject, times, None, replace(options, n_knots=own), 1, penalised=False) for own in counts]
