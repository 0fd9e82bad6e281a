"""Lay a formula's terms out as columns, and build the design for any table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.design import Design, Penalty
from skzinb._features.expressions import Scalings, column_name, columns_in
from skzinb._features.factors import Category, Factor, FactorLearner, Number, Spline, by_argument
from skzinb._features.formula import read_terms
from skzinb._features.limits import MAX_WIDTH
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Piece:
    """Adjacent columns: every product of some factors' columns, the first factor varying fastest.

    ``skips`` is 1 for a category that leaves its reference level out, and otherwise 0.
    """

    factors: tuple[Factor, ...]
    skips: tuple[int, ...]
    start: int
    sparse: bool

    @cached_property
    def labels(self) -> list[list[str]]:
        return [
            [f"{f.name}[{'T.' * skip}{level}]" for level in f.levels[skip:]]
            if isinstance(f, Category)
            else f.column_names
            for f, skip in zip(self.factors, self.skips, strict=True)
        ]

    @cached_property
    def width(self) -> int:
        return prod(map(len, self.labels))

    @property
    def names(self) -> list[str]:
        return [":".join(parts[::-1]) or INTERCEPT for parts in product(*self.labels[::-1])]

    @property
    def cells(self) -> list[int]:
        """The first column of each combination of levels."""
        out, stride = [0], 1
        for factor, labels in zip(self.factors, self.labels, strict=True):
            if isinstance(factor, Category):
                out = [cell + stride * code for code in range(len(labels)) for cell in out]
            stride *= len(labels)
        return out

    @cached_property
    def plain_column(self) -> str | None:
        """The column of X that this piece copies, if that is all it does."""
        return column_name(self.factors[0].node) if [type(f) for f in self.factors] == [Number] else None

    def entries(self, table: Table, scalings: Scalings) -> tuple[Array, Array, Array | None]:
        """Return the non-zeros: row i has ``values[j, i]`` in column ``cell[i] + shifts[j]`` if cell ≥ 0."""
        values, shifts, cell, stride = np.ones((1, 1)), np.zeros(1, np.intp), None, 1
        for factor, skip, labels in zip(self.factors, self.skips, self.labels, strict=True):
            if isinstance(factor, Category):
                codes = factor.codes(table, scalings) - skip
                cell = codes * stride if cell is None else np.where((cell < 0) | (codes < 0), -1, cell + codes * stride)
            else:
                own = factor.values(table, scalings)
                values = own if values.size == 1 == stride else (own[:, None] * values).reshape(-1, table.n_rows)
                shifts = (stride * np.arange(len(own))[:, None] + shifts).ravel()
            stride *= len(labels)
        return values, shifts, cell


@dataclass(frozen=True)
class Term:
    """A term of the formula and its columns."""

    name: str
    factors: tuple[Factor, ...]
    columns: slice

    @property
    def is_curve(self) -> bool:
        return any(isinstance(factor, Spline) for factor in self.factors)


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """A formula with all that it learned from the training rows. This is the one path to a design."""

    terms: tuple[Term, ...]
    pieces: tuple[Piece, ...]
    scalings: Scalings

    @classmethod
    def learn(cls, formula: Any, sample: Sample, options: SplineOptions, free: Sequence[str]) -> ModelMatrix:
        """Learn levels and knots. ``free`` are the columns that ``None`` and ``.`` stand for."""
        written = read_terms(formula, sample.table, free)
        _check_width(len(written), "The model")
        learner = FactorLearner(sample, options, [factor for term in written for factor in term])
        named: dict[frozenset[Factor], tuple[str, tuple[Factor, ...]]] = {}
        for term in written:
            name, factors = ":".join(f.text for f in term) or INTERCEPT, [learner.learn(f) for f in term]
            if len(term) > 1 and any(isinstance(f, Spline) and f.penalised for f in factors):
                raise ValueError(f"{name}: a penalised curve cannot be part of an interaction. Write s(x, by=g).")
            for by in (learner.by(node) for f in term if (node := by_argument(f.node)) is not None):
                named.setdefault(frozenset([by]), (by.name, (by,)))
                factors.append(by)
            named.setdefault(frozenset(factors), (name, tuple(dict.fromkeys(factors))))

        terms, pieces, spanned, start = [], [], set(), 0  # type: ignore[var-annotated]
        for name, own in sorted(named.values(), key=lambda item: len(item[1])):
            first = start
            for kept, skips in _codings(own, spanned):
                cells = prod(len(f.levels) for f in kept if isinstance(f, Category))
                sparse = cells > 100 or (cells >= 8 and cells * sample.n_rows > 50_000)
                copied = sample.table.is_sparse and Piece(kept, skips, start, sparse).plain_column is not None
                pieces.append(Piece(kept, skips, start, sparse or copied))
                start += pieces[-1].width
                _check_width(start, f"With the term {name!r} the model")
            terms.append(Term(name, own, slice(first, start)))
        return cls(tuple(terms), tuple(piece for piece in pieces if piece.width), learner.scalings)

    @cached_property
    def names(self) -> list[str]:
        return [name for piece in self.pieces for name in piece.names]

    @property
    def variables(self) -> set[str]:
        """The columns of X that the formula reads."""
        return {name for term in self.terms for factor in term.factors for name in columns_in(factor.node)}

    @property
    def width(self) -> int:
        return self.terms[-1].columns.stop

    @property
    def has_intercept(self) -> bool:
        return not self.terms[0].factors

    @property
    def penalties(self) -> list[Penalty]:
        """One roughness penalty for each curve of each s()."""
        out = []
        for piece in self.pieces:
            if piece.factors and isinstance(spline := piece.factors[0], Spline) and spline.penalised:
                # Shifting all coefficients changes no difference, so the last one can be held at 0.
                matrix, rank = spline.basis.roughness()
                size = len(spline.means)
                starts = range(piece.start, piece.start + piece.width, size)
                out += [Penalty(slice(start, start + size), matrix[:-1, :-1], rank) for start in starts]
        return out

    def build(self, table: Table) -> Design:
        """Return the design of a table's rows."""
        is_sparse = np.repeat([piece.sparse for piece in self.pieces], [piece.width for piece in self.pieces])
        # A column's position within its own storage.
        position = np.where(is_sparse, np.cumsum(is_sparse), np.cumsum(~is_sparse)) - 1
        dense = np.empty((np.count_nonzero(~is_sparse), table.n_rows))
        copies: dict[bool, dict[str, int]] = {False: {}, True: {}}
        scattered = []
        for piece in self.pieces:
            at = position[piece.start]
            if (name := piece.plain_column) is not None:
                copies[piece.sparse][name] = at
                continue
            values, shifts, cell = piece.entries(table, self.scalings)
            if cell is None:
                dense[at + shifts] = values
            elif piece.sparse:
                scattered.append((values * (cell >= 0), at + shifts[:, None] + cell.clip(min=0)))
            else:
                for base in piece.cells:
                    member = (cell == base).astype(float)
                    for row, shift in zip(values, shifts.tolist(), strict=True):
                        np.multiply(row, member, out=dense[at + base + shift])
        if copies[False]:
            table.copy_numbers(list(copies[False]), dense, np.array(list(copies[False].values())))
        if not is_sparse.any():
            return Design(dense)

        shape = table.n_rows, np.count_nonzero(is_sparse)
        parts = []
        if scattered:
            values = np.column_stack([row for own, _ in scattered for row in own])
            # scipy's products are quickest with 32-bit indices.
            kind = np.int32 if values.size < 2**31 else np.int64
            columns = np.column_stack([row.astype(kind) for _, own in scattered for row in own])
            starts = np.arange(table.n_rows + 1, dtype=kind) * values.shape[1]
            parts.append(sp.csr_array((values.ravel(), columns.ravel(), starts), shape=shape))
        if copies[True]:
            copied = table.sparse_numbers(list(copies[True]))
            columns = np.array(list(copies[True].values()))[copied.indices]
            parts.append(sp.csr_array((copied.data, columns, copied.indptr), shape=shape))
        return Design(dense, sum(parts[1:], parts[0]), is_sparse)


def _check_width(width: int, subject: str) -> None:
    if width > MAX_WIDTH:
        raise ValueError(f"{subject} has {width} columns, and the limit is {MAX_WIDTH}. Use fewer terms or levels.")


def _codings(factors: tuple[Factor, ...], spanned: set[Any]) -> list[tuple[tuple[Factor, ...], tuple[int, ...]]]:
    """Return the pieces that add a term to what earlier ones span, without redundant columns.

    A product of categories is the sum, over the subsets of them, of the products of their
    contrasts. Subsets that are spanned are left out, and a subset is merged into one that has one
    more category by giving that category all its levels.
    """
    categories = [f for f in factors if isinstance(f, Category)]
    numeric = frozenset(factors) - set(categories)
    codings: list[dict[Factor, int]] = []
    for subset in (subset for size in range(len(categories) + 1) for subset in combinations(categories, size)):
        if (key := numeric | set(subset)) in spanned:
            continue
        spanned.add(key)
        coding: dict[Factor, int] = dict.fromkeys(subset, 1)
        while True:
            smaller = (
                (other, extra)
                for other in codings
                for extra in coding
                if coding[extra] and other == {f: skip for f, skip in coding.items() if f is not extra}
            )
            if (merge := next(smaller, None)) is None:
                break
            codings.remove(merge[0])
            coding[merge[1]] = 0
        codings.append(coding)
    kept = [tuple(f for f in factors if f in numeric or f in coding) for coding in codings]
    return [(own, tuple(coding.get(f, 0) for f in own)) for own, coding in zip(kept, codings, strict=True)]
