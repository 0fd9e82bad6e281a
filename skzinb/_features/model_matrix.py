"""Lay a formula's terms out as columns, and build the design for any table."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from skzinb._core import Array, WithoutCaches, cached_property
from skzinb._core.design import Design
from skzinb._core.options import check_choice
from skzinb._core.stores import Band, BandLayout, Dense, Index, Ones, Store, as_slice
from skzinb._core.terms import QuadraticPenalty, Term
from skzinb._features.expansion import Terms
from skzinb._features.expressions import Scalings, column_name, columns_in, numbers
from skzinb._features.factors import Category, Factor, FactorLearner, Number, Spline, by_argument
from skzinb._features.formula import listed_terms, read_terms, split_offsets
from skzinb._features.limits import MAX_PENALISED_WIDTH, MAX_WIDTH
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Piece(WithoutCaches):
    """Adjacent columns: every product of some factors' columns, the first factor varying fastest.

    ``skips`` is 1 for a category that leaves its reference level out, and otherwise 0.
    """

    factors: tuple[Factor, ...]
    skips: tuple[int, ...]
    start: int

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
        return prod(map(_size, self.factors, self.skips))

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.width)

    @property
    def names(self) -> list[str]:
        return [":".join(parts[::-1]) or INTERCEPT for parts in product(*self.labels[::-1])]

    @cached_property
    def plain_column(self) -> str | None:
        """The column of X that this piece copies, if that is all it does."""
        return column_name(self.factors[0].node) if [type(f) for f in self.factors] == [Number] else None

    @cached_property
    def _layout(self) -> BandLayout:
        """Where the columns are when each combination of levels has the numeric ones side by side."""
        size = prod(_size(factor) for factor in self.factors if not isinstance(factor, Category))
        kept, strides = np.zeros(1, np.intp), {True: size, False: 1}
        for factor, skip in zip(self.factors, self.skips, strict=True):
            kind = isinstance(factor, Category)
            kept = (strides[kind] * np.arange(skip, _size(factor))[:, None] + kept).ravel()
            strides[kind] *= _size(factor)
        return BandLayout(strides[True] // size, size, as_slice(kept))

    def penalties(self) -> list[QuadraticPenalty]:
        """Return the roughness penalties of each curve, if this is an s() or a te()."""
        if not (self.factors and isinstance(spline := self.factors[0], Spline) and spline.penalised):
            return []
        # Shifting all coefficients changes no difference, so the last one can be held at 0.
        size, penalties = len(spline.means), spline.basis.roughness()
        return [
            replace(
                own,
                columns=slice(start, start + size),
                matrix=own.matrix[:-1, :-1],
                constraints=None if own.constraints is None else own.constraints[:, :-1],
            )
            for start in range(self.start, self.start + self.width, size)
            for own in penalties
        ]

    def store(self, table: Table, scalings: Scalings) -> Store:
        """Return the columns for a table's rows, without the zeros of categories and of a lone spline."""
        layout, values, curve = self._layout, None, None
        cell, blend = _cells([f for f in self.factors if isinstance(f, Category)], table, scalings)
        layout = layout if blend is None else replace(layout, blend=blend)
        for factor in self.factors:
            if isinstance(factor, Category):
                continue
            if curve is None and isinstance(factor, Spline) and _size(factor) == layout.size:
                curve = factor.band(table, scalings)
                columns: Any = curve.values
            else:
                columns = factor.values(table, scalings)
            if values is not None:
                columns = (columns[:, None] * values).reshape(len(columns) * len(values), table.n_rows)
            values = columns
        if curve is not None:
            first = curve.first if cell is None else curve.first + curve.layout.size * cell
            return Band(first, values, replace(layout, size=curve.layout.size, mixing=curve.layout.mixing))
        if cell is None:
            return Ones(table.n_rows) if values is None else Dense(values)
        return Band(cell if layout.size == 1 else cell * layout.size, values, layout)


def _cells(categories: list[Category], table: Table, scalings: Scalings) -> tuple[Array | None, Any]:
    """Return each row's combination of levels and, if some have an unknown level, the ``blend`` for it."""
    codes, cell, stride = [category.codes(table, scalings) for category in categories], None, 1
    unknown = [found.min(initial=0) < 0 for found in codes]
    blend = sparse.eye_array(1) if any(unknown) else None
    for category, found, extra in zip(categories, codes, unknown, strict=True):
        count = len(category.levels)
        # An unknown level is one more, whose columns are the average of the others'.
        found = np.where(found < 0, count, found) if extra else found
        cell, stride = found if cell is None else cell + stride * found, stride * (count + extra)
        if blend is not None:
            rows = [sparse.eye_array(count), *([sparse.csr_array([category.shares])] if extra else [])]
            blend = sparse.kron(sparse.vstack(rows), blend, "csr")
    return cell, blend


def _size(factor: Factor, skip: int = 0) -> int:
    return len(factor.levels) - skip if isinstance(factor, Category) else len(factor.column_names)


@dataclass(frozen=True, eq=False)
class ModelMatrix(WithoutCaches):
    """A formula with all that it learned from the training rows. This is the one path to a design."""

    # The name, the factors and the columns of each term.
    outline: tuple[tuple[str, tuple[Factor, ...], slice], ...]
    pieces: tuple[Piece, ...]
    scalings: Scalings
    # The arguments of its offset() terms, which have no columns.
    offsets: tuple[ast.expr, ...] = ()

    @classmethod
    def learn(
        cls,
        formula: Any,
        sample: Sample,
        options: SplineOptions,
        free: Sequence[str],
        handle_unknown: str = "error",
        most: int = MAX_WIDTH,
    ) -> ModelMatrix:
        """Learn levels and knots. ``free`` are the columns that ``None`` and ``.`` stand for; ``most`` limits all."""
        check_choice("handle_unknown", handle_unknown, ("error", "average"))
        if formula is None and sample.table.holds_only_numbers:
            return _of_numbers(tuple(free), most)
        return cls.of_terms(read_terms(formula, sample.table, free), sample, options, handle_unknown, most)

    @classmethod
    def of_terms(
        cls, written: Terms, sample: Sample, options: SplineOptions, handle_unknown: str, most: int = MAX_WIDTH
    ) -> ModelMatrix:
        """Learn the levels and knots of some terms."""
        _check_width(len(written), "The model", most)
        learner = FactorLearner(sample, options, [factor for term in written for factor in term], handle_unknown)
        written, offsets = split_offsets(written)
        learned = tuple([tuple([learner.learn(factor) for factor in term]) for term in written])
        groups = tuple((node, learner.by(node)) for node in learner.by_arguments)
        booleans = frozenset(
            filter(learner.is_boolean, {f for factors in learned if len(factors) > 1 for f in factors})
        )
        matrix = _lay_out(written, learned, groups, tuple(learner.scalings.items()), most, booleans)
        return replace(matrix, offsets=offsets) if offsets else matrix

    def without_offsets(self) -> ModelMatrix:
        return replace(self, offsets=()) if self.offsets else self

    def offset_values(self, table: Table) -> list[Array]:
        """Return the values of each offset() term."""
        return [numbers(node, table, self.scalings) for node in self.offsets]

    @cached_property
    def names(self) -> list[str]:
        return [name for piece in self.pieces for name in piece.names]

    @cached_property
    def variables(self) -> frozenset[str]:
        """The columns of X that the formula reads."""
        nodes = [*(factor.node for term in self.terms for factor in term.factors), *self.offsets]
        return frozenset(name for node in nodes for name in columns_in(node))

    @property
    def width(self) -> int:
        return self.terms[-1].columns.stop

    @property
    def has_intercept(self) -> bool:
        return not self.terms[0].factors

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        out = []
        for name, factors, columns in self.outline:
            is_curve = any(isinstance(factor, Spline) for factor in factors)
            pieces = [piece for piece in self.pieces if columns.start <= piece.start < columns.stop] if is_curve else []
            penalties = tuple(penalty for piece in pieces for penalty in piece.penalties())
            n_levels = len(factors[0].levels) if len(factors) == 1 and isinstance(factors[0], Category) else 0
            out.append(Term(name, columns, factors, is_curve, penalties, n_levels))
        return tuple(out)

    @cached_property
    def penalties(self) -> list[QuadraticPenalty]:
        return [penalty for term in self.terms for penalty in term.penalties if isinstance(penalty, QuadraticPenalty)]

    @cached_property
    def plain_columns(self) -> tuple[str, ...]:
        """The columns of X that are taken as they are."""
        return tuple(piece.plain_column for piece in self.pieces if piece.plain_column is not None)

    @cached_property
    def _plan(self) -> tuple[Array, list[Piece]]:
        """The places of the plain columns, and the other pieces."""
        places = np.array([piece.start for piece in self.pieces if piece.plain_column is not None])
        return places, [piece for piece in self.pieces if piece.plain_column is None]

    def build(self, table: Table, *, checked: bool = True) -> Design:
        """Return the design of a table's rows. It may share memory with X, and unless ``checked`` its NaNs too."""
        places, others = self._plan
        stores: list[tuple[Store, Index]] = []
        start = 0
        for store in table.stores(self.plain_columns, checked=checked):
            stores.append((store, as_slice(places[start : start + store.shape[0]])))
            start += store.shape[0]
        stores += [(piece.store(table, self.scalings), piece.columns) for piece in others]
        return Design(stores, self.width)


@dataclass(frozen=True)
class FittedFeatures:
    """What a transformer has learned: its matrix, and the columns that it passes through."""

    matrix: ModelMatrix
    passed: list[str]

    @property
    def matrices(self) -> tuple[ModelMatrix, ...]:
        return (self.matrix,)

    @property
    def columns_read(self) -> set[str]:
        return {*self.matrix.variables, *self.passed}


@lru_cache(maxsize=16)
def _of_numbers(names: tuple[str, ...], most: int) -> ModelMatrix:
    """Return the model of some numeric columns, from which there is nothing to learn."""
    written = listed_terms(names)
    _check_width(len(written), "The model", most)
    return _lay_out(written, tuple(tuple(Number(*factor) for factor in term) for term in written), (), (), most)


@lru_cache(maxsize=16)
def _lay_out(
    written: Terms,
    learned: tuple[tuple[Factor, ...], ...],
    groups: tuple[tuple[ast.expr, Factor], ...],
    scalings: tuple[tuple[str, tuple[Any, ...]], ...],
    most: int,
    booleans: frozenset[Factor] = frozenset(),
) -> ModelMatrix:
    """Order the terms and give each its columns. ``groups`` has the factor of each spline's ``by``."""
    named: dict[frozenset[Factor], tuple[str, tuple[Factor, ...]]] = {}
    for term, factors in zip(written, learned, strict=True):
        name = ":".join(f.text for f in term) or INTERCEPT
        if len(term) > 1 and any(isinstance(f, Spline) and f.penalised for f in factors):
            raise ValueError(f"{name}: a penalised curve cannot be part of an interaction. Write s(x, by=g).")
        for by in (dict(groups)[node] for f in term if (node := by_argument(f.node)) is not None):
            named.setdefault(frozenset([by]), (by.name, (by,)))
            factors += (by,)
        named.setdefault(frozenset(factors), (name, tuple(dict.fromkeys(factors))))

    terms, pieces, spanned, start = [], [], set(), 0  # type: ignore[var-annotated]
    for name, factors in sorted(named.values(), key=lambda item: len(item[1])):
        first = start
        if len(factors) > 1:
            _check_interaction(name, factors, spanned, booleans)
        for kept, skips in _codings(factors, spanned):
            pieces.append(Piece(kept, skips, start))
            start += pieces[-1].width
            _check_width(start, f"With the term {name!r} the model", most)
        terms.append((name, factors, slice(first, start)))
    return ModelMatrix(tuple(terms), tuple(piece for piece in pieces if piece.width), dict(scalings))


def _check_width(width: int, subject: str, most: int = MAX_WIDTH) -> None:
    if width > most:
        cure = f", or in a count model or GLM a penalty, which takes {MAX_PENALISED_WIDTH}" * (most == MAX_WIDTH)
        raise ValueError(f"{subject} has {width} columns, and the limit is {most}. Use fewer terms or levels{cure}.")


def _check_interaction(name: str, factors: tuple[Factor, ...], spanned: set[Any], booleans: frozenset[Factor]) -> None:
    # With its margins it has this many columns, which is known before their many subsets are listed.
    _check_width(prod(max(_size(f), 2 * isinstance(f, Category)) for f in factors), f"With the term {name!r} the model")
    for factor in factors:
        if factor in booleans and frozenset(factors) - {factor} not in spanned:
            rest = ":".join(other.name for other in factors if other is not factor)
            raise ValueError(
                f"{name}: {factor.name} is True or False, and the model lacks {rest}. R would fit {rest} for "
                f"both values: for that, write C({factor.name}). For the True rows alone, write I(1 * {factor.name})."
            )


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
    return [(members, tuple(coding.get(f, 0) for f in members)) for members, coding in zip(kept, codings, strict=True)]
