"""Turn X, y and the columns that have a role into the solver's rows."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.elimination import parents
from skzinb._core.terms import Term
from skzinb._families import Family
from skzinb._features.levels import sort_levels
from skzinb._features.matching import recode, refuse_lookalikes
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.random_terms import Grouping, RandomTerm
from skzinb._features.sample import Sample
from skzinb._features.table import Table
from skzinb._features.values import refuse_rows
from skzinb._features.vectors import describe, read_frequency, read_vector
from skzinb._model.survey import SurveyOptions
from skzinb._solver import Block

_TINY = np.finfo(float).tiny
# Passed as y, it stands for any response that the family accepts, where only the rest of the rows is wanted.
STAND_IN = object()


@dataclass(frozen=True)
class Roles:
    """The columns of X that hold row data rather than predictors."""

    exposure: str | None = None
    offset: str | None = None
    trials: str | None = None
    weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    fpc: str | None = None
    random_intercept: str | None = None

    @classmethod
    def of(cls, estimator: Any, table: Table) -> Roles:
        given = {role: getattr(estimator, role, None) for role in cls.__annotations__}
        given["fpc"] = SurveyOptions.of(estimator).fpc
        return cls(**{role: table.resolve(name, f"{role} column") for role, name in given.items() if name is not None})

    def amounts(self, role: str, table: Table) -> Array | None:
        """Return the exposure, trials or weights, none of which can be negative."""
        if (name := getattr(self, role)) is None:
            return None
        values, subject = table.numbers(table.resolve(name, f"{role} column")), f"The {role} column {name!r}"
        hint = " If it is already a logarithm, pass it as offset=." if role == "exposure" else ""
        refuse_rows(values < 0, subject, "is negative", f"It must be 0 or more.{hint}", values)
        if role == "trials":
            refuse_rows(np.abs(values - values.round()) > 1e-8, subject, "is fractional", "Trials are counts.", values)
        return values

    def design_is_in(self, table: Table) -> bool:
        """Say whether a table has the columns of any clusters and strata."""
        return {self.cluster, self.strata} <= {None, *table.names}

    def log_exposure(self, table: Table) -> Array | None:
        """Return the exposure's logarithm, which is finite even where there is none."""
        exposure = self.amounts("exposure", table)
        return None if exposure is None else np.log(np.maximum(exposure, _TINY))


@dataclass(frozen=True)
class Observations:
    """The rows that carry information, checked."""

    table: Table
    y: Array
    frequency: Array | None
    # Which rows of X they are; None if all.
    keep: Array | None
    # How many values of y are not whole numbers.
    fractional: int
    # All the rows of X, which a survey's design counts.
    whole: Table
    whole_frequency: Array | None


def _all_positive(*amounts: Array | None) -> Array | None:
    """Say in which rows the amounts that there are exceed 0, or return None if they do in all."""
    positive = [values > 0 for values in amounts if values is not None]
    return None if all(map(np.all, positive)) else reduce(np.logical_and, positive)


def weighted_rows(roles: Roles, table: Table, frequency: Array | None) -> Array | None:
    """Say which rows have any weight, or return None if all have."""
    return _all_positive(frequency, roles.amounts("weights", table))


def observe(family: Family, roles: Roles, table: Table, y: Any, sample_weight: Any) -> Observations:
    """Check y and the row data, and set aside rows with no weight, exposure or trials."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    subject, whole, frequency = describe(y, "y"), table, read_frequency(sample_weight, table)
    keep = weighted_rows(roles, table, frequency)
    table = table if keep is None else table.take(keep)
    if y is STAND_IN:
        values = np.full(table.n_rows, float(family.least_count if family.support.discrete else 1))
    else:
        values = read_vector(y, "y", whole, keep)
    trials = roles.amounts("trials", table)
    bad, rule = family.invalid(values, trials)
    refuse_rows(bad, subject, "is out of range", rule[0].upper() + rule[1:] + ".", values)
    if (exposure := roles.amounts("exposure", table)) is not None:
        cure = "No exposure can give no events: correct those rows or drop them."
        bad = (exposure == 0) & (values != 0) & (y is not STAND_IN)
        refuse_rows(bad, f"The exposure {roles.exposure!r}", f"is 0 while {subject} is not", cure)
    if (sized := _all_positive(trials, exposure)) is not None:
        keep = np.ones(whole.n_rows, bool) if keep is None else keep
        table, values, keep[keep] = table.take(sized), values[sized], sized
    kept_frequency = frequency if keep is None or frequency is None else frequency[keep]

    fractional, whole_numbers = 0, getattr(getattr(y, "dtype", None), "kind", "f") in "biu"
    if family.needs_whole_numbers and not whole_numbers and (values != (rounded := np.rint(values))).any():
        # A count that went through a division or a spreadsheet may be off in its last digits.
        near = np.abs(values - rounded) <= 1e-9 * np.maximum(rounded, 1e-3)
        values, fractional = np.where(near, rounded, values), int((~near).sum())
    return Observations(table, values, kept_frequency, keep, fractional, whole, frequency)


@dataclass(frozen=True, eq=False)
class Reader:
    """All that is needed to turn a table into the solver's rows."""

    roles: Roles
    matrices: tuple[ModelMatrix, ...]
    # While fitting, the labels of clusters and strata.
    levels: dict[str, list[Any]]
    # What divides the prior weights: a survey's are scaled to average 1.
    weight_unit: float = 1.0
    # The multiple of the log exposure that is added to each part.
    exposures: tuple[int, ...] = (1,)
    # Whether the prior weights divide an estimated scale, and so belong to a row's distribution.
    weights_are_precisions: bool = False
    random_terms: tuple[RandomTerm, ...] = ()
    # The one whose groups hold those of all the others, and so are independent. Crossed terms have none.
    outermost: int | None = None
    # The pairs of grouping columns in which each label of the first lies within one of the second.
    nesting: tuple[tuple[str, str], ...] = ()

    @property
    def terms(self) -> list[tuple[Term, ...]]:
        """The terms of each part."""
        return [matrix.terms for matrix in self.matrices]

    @property
    def columns_read(self) -> set[Any]:
        matrices = *self.matrices, *(term.matrix for term in self.random_terms)
        return set(vars(self.roles).values()).union(self.grouping_columns, *(matrix.variables for matrix in matrices))

    @property
    def grouping_columns(self) -> set[str]:
        return {name for term in self.random_terms for name in term.grouping.columns}

    @property
    def only_grouping(self) -> set[str]:
        """The grouping columns that are no predictors besides."""
        return self.grouping_columns.difference(*(matrix.variables for matrix in self.matrices))

    def for_population(self, named: Collection[str] = ()) -> Reader:
        """Return a reader that knows only the named columns' groups, so that predictions average over the rest."""
        terms = (
            term if set(term.grouping.columns) <= set(named) else replace(term, grouping=Grouping())
            for term in self.random_terms
        )
        return replace(self, levels={}, random_terms=tuple(terms))

    def with_random_terms(self, terms: tuple[RandomTerm, ...], table: Table) -> Reader:
        """Return the reader of a model with these terms, and find in its training rows how they nest."""
        codes = [term.grouping.codes(table) for term in terms]
        coarsest = np.argmin([term.grouping.n_levels for term in terms])
        is_nested = all(parents(finer, codes[coarsest]) is not None for finer in codes)
        pairs = permutations(dict.fromkeys(name for term in terms for name in term.grouping.columns), 2)
        nesting = tuple(pair for pair in pairs if parents(*(table.labels(name).codes for name in pair)) is not None)
        return replace(self, random_terms=terms, outermost=int(coarsest) if is_nested else None, nesting=nesting)

    def with_levels(self, sample: Sample, *roles: str) -> Reader:
        """Return a reader that knows these columns' labels too."""
        names = {role: name for role in roles if (name := getattr(self.roles, role)) is not None}
        found = {role: sort_levels(sample.levels(ast.Name(name), {})) for role, name in names.items()}
        return replace(self, levels=self.levels | found) if found else self

    def codes(self, role: str, table: Table) -> Array | None:
        """Return each row's position among the known labels, or -1."""
        if role not in self.levels:
            return None
        found = table.labels(name := table.resolve(getattr(self.roles, role), f"{role} column"))
        if (codes := recode(found, self.levels[role])).min(initial=0) < 0:
            refuse_lookalikes(name, found, codes, self.levels[role])
        return codes

    def sampling_units(self, seen: Observations) -> pd.DataFrame:
        """Return the ``stratum``, ``fpc`` and ``unit`` of every sampling unit, also those without weight.

        Rows that are units of their own are added up instead, as a ``count``.
        """
        table, roles, strata = seen.whole, self.roles, self.codes("strata", seen.whole)
        frame = pd.DataFrame({"stratum": np.zeros(table.n_rows, np.intp) if strata is None else strata})
        frame["fpc"], counts = 0.0 if roles.fpc is None else table.numbers(roles.fpc), np.ones(table.n_rows)
        if roles.cluster is None and self.outermost is not None:
            return frame.assign(unit=self.random_terms[self.outermost].grouping.codes(table)).drop_duplicates()
        if roles.cluster is not None:
            codes, labels = table.labels(roles.cluster)
            frame = frame.assign(unit=codes).drop_duplicates()
            return frame.assign(unit=[labels[code] for code in frame["unit"]])
        if seen.whole_frequency is not None:
            counts = np.where(seen.whole_frequency > 0, seen.whole_frequency, 1)
        return frame.assign(count=counts).groupby(["stratum", "fpc"], as_index=False).sum()

    def offsets(self, table: Table) -> tuple[Array | None, ...]:
        """Return what is added to each part's predictor."""
        roles, exposure = self.roles, self.roles.log_exposure(table)
        column = None if roles.offset is None else table.numbers(table.resolve(roles.offset, "offset column"))
        out = []
        for k, (matrix, multiple) in enumerate(zip(self.matrices, self.exposures, strict=True)):
            terms = [] if exposure is None or not multiple else [multiple * exposure]
            terms += ([] if column is None or k else [column]) + matrix.offset_values(table)
            out.append(reduce(np.add, terms) if terms else None)
        return tuple(out)

    def new_rows(self, table: Table, y: Array | None = None, *, checked: bool = True, **row_data: Any) -> Block:
        """Return rows in the table's order, by default without a response.

        Unless ``checked``, missing values are refused once they show in a prediction, which saves reading X twice.
        """
        # Parts that differ only in their offsets share a design.
        distinct = {matrix.pieces: matrix for matrix in self.matrices}
        designs = {pieces: matrix.build(table, checked=checked) for pieces, matrix in distinct.items()}
        has_precision = self.weights_are_precisions and self.roles.weights in table.names
        if self.random_terms:
            levels = np.array([term.grouping.codes(table) for term in self.random_terms])
            row_data |= {"levels": levels, "random": np.vstack([term.values(table) for term in self.random_terms])}
            row_data["groups"] = None if self.outermost is None else levels[self.outermost]
        return Block(
            designs=tuple(designs[matrix.pieces] for matrix in self.matrices),
            offsets=self.offsets(table),
            y=np.empty((0, table.n_rows)) if y is None else y[None],
            precision=self.roles.amounts("weights", table) if has_precision else None,
            trials=self.roles.amounts("trials", table),
            check=None if checked else partial(self.new_rows, table),
            **row_data,
        )

    def block(self, seen: Observations, *, checked: bool = True) -> Block:
        """Return the observations in the table's order."""
        weights = self.roles.amounts("weights", seen.table)
        if weights is not None:
            weights = weights / self.weight_unit * (1 if seen.frequency is None else seen.frequency)
        clusters, strata = self.codes("cluster", seen.table), self.codes("strata", seen.table)
        if clusters is not None and strata is not None:
            # Surveys number their clusters anew in each stratum.
            clusters = strata * len(self.levels["cluster"]) + clusters
        weights = seen.frequency if weights is None else weights
        row_data = {"weights": weights, "frequency": seen.frequency, "clusters": clusters, "strata": strata}
        return self.new_rows(seen.table, seen.y, checked=checked, **row_data)


def group_order(block: Block) -> Array:
    """Return the order that puts each independent group's rows together, or else those of the largest grouping."""
    return np.argsort(block.groups if block.groups is not None else block.finest_levels, kind="stable")


def sorted_by_group(block: Block, reader: Reader) -> Block:
    """Put each group's rows together, and check that no group is split between sampling units."""
    if block.levels is None:
        return block
    for role, codes in (("cluster", block.clusters), ("strata", block.strata)):
        for term, levels in zip(reader.random_terms, block.levels, strict=False):
            if codes is not None and parents(levels, codes) is None:
                column = getattr(reader.roles, role)
                raise ValueError(f"Each group of {term.grouping.name!r} must lie in one level of {role}={column!r}.")
    return block.take(group_order(block))
