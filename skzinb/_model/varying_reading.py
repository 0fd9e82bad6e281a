"""The columns of a varying-coefficient model."""

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.design import Design
from skzinb._core.linalg import solve_positive, whiten
from skzinb._core.stores import BandLayout
from skzinb._core.terms import ScadPenalty, Term
from skzinb._features.levels import sort_levels
from skzinb._features.matching import recode
from skzinb._features.model_matrix import INTERCEPT, ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import Basis, SplineOptions, place_knots
from skzinb._features.table import Table
from skzinb._model.reading import Reader
from skzinb._solver import Block, Subjects

_KNOT_COUNTS = (2, 3, 4, 6, 10, 15, 22, 30)


@dataclass(frozen=True, eq=False, kw_only=True)
class VaryingReader(Reader):
    """Builds the baseline, then the linear columns, then the other coefficient functions.

    Its ``matrices`` are those of the linear and of the varying terms, and its groups are the subjects.
    Without a baseline curve, the linear part's intercept (if any) takes its place.
    """

    random: ModelMatrix
    time: str
    basis: Basis

    @property
    def linear(self) -> ModelMatrix:
        return self.matrices[0]

    @property
    def varying(self) -> ModelMatrix:
        return self.matrices[1]

    @property
    def subject(self) -> str | None:
        return self.roles.random_intercept

    @cached_property
    def terms(self) -> list[tuple[Term, ...]]:
        """The baseline, which may have no columns, and then a term for each column that SCAD may drop."""
        has_curve = self.varying.has_intercept
        baseline = slice(0, self.basis.size if has_curve else int(self.linear.has_intercept))
        out = [Term(INTERCEPT, baseline, is_curve=has_curve)]
        for matrix, width, is_curve in ((self.linear, 1, False), (self.varying, self.basis.size, True)):
            for name in matrix.names[matrix.has_intercept :]:
                start = out[-1].columns.stop
                out.append(Term(name, slice(start, start + width), (), is_curve, (ScadPenalty(),)))
        return [tuple(out)]

    @property
    def columns_read(self) -> set[Any]:
        return super().columns_read | self.random.variables | {self.time}

    def new_rows(self, table: Table, y: Array | None = None, *, checked: bool = True, **row_data: Any) -> Block:
        block = Block((self.design(table),), (None,), np.empty((0, table.n_rows)) if y is None else y[None])
        if "random_intercept" in self.levels:
            table.resolve(self.subject, "subject column")
            block.groups = self.codes("random_intercept", table)
            block.levels, block.random = np.array([block.groups]), self.random.build(table).columns()
        return block

    def design(self, table: Table) -> Design:
        """Return the design, with the curves as bands."""
        # Each number of knots has its own reader, with the same other columns.
        for matrix in {self.linear, self.varying} - table.cache.keys():
            table.cache[matrix] = matrix.build(table)
        linear, basis, size = table.cache[self.linear], self.basis.band(table.numbers(self.time)), self.basis.size
        curve = Design([(replace(basis, layout=BandLayout(1, size)), slice(0, size))], size)
        curves = list(map(curve.scaled, table.cache[self.varying].columns()[self.varying.has_intercept :]))
        if not self.varying.has_intercept:
            return Design.side_by_side([linear, *curves])
        linear = linear.select(np.arange(self.linear.has_intercept, linear.width))
        return Design.side_by_side([curve, linear, *curves])

    def columns(self, table: Table, y: Array) -> Array:
        """Return the design as an array with one row for each column, and a last one for y."""
        return Design.side_by_side([self.design(table), Design.of(y[None])]).columns()

    def function_rows(self, times: Array) -> dict[str, Array]:
        """Return, for each coefficient function, the rows that give its values."""
        (terms,), out = self.terms, {}
        for term in (term for term in terms if term.is_curve):
            out[term.name] = np.zeros((len(times), terms[-1].columns.stop))
            out[term.name][:, term.columns] = self.basis(times).T
        return out

    def subjects(self, sample: Sample, whitener: Array | None = None) -> tuple[list[Any], Subjects, Array]:
        """Return the subjects' labels, their rows with W made orthonormal, and the matrix that did that."""
        table = sample.table
        labels = [] if self.subject is None else sort_levels(sample.levels(ast.Name(self.subject), {}))
        codes = np.arange(table.n_rows) if self.subject is None else recode(table.labels(self.subject), labels)
        random = self.random.build(table).toarray()
        if whitener is None:
            gram = random.T @ random / len(random)
            if len(labels) == 1 or not (solve_positive(gram, np.diag(gram.diagonal())).diagonal() < 1e12).all():
                raise ValueError("Random effects need two or more subjects, and no aliased column in random=.")
            whitener = whiten(gram)
        return labels, Subjects(codes, whitener.T @ random.T), whitener

    def aliasing_error(self, block: int) -> ValueError:
        name = repr(self.terms[0][block].name) if block else "the baseline"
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
    return [place_knots(subject, times, None, replace(options, n_knots=count), 1, penalised=False) for count in counts]
