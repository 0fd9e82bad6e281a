"""Random terms with what they learned from the training rows: their levels and their columns."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._features.expansion import WrittenRandom
from skzinb._features.levels import sort_levels, warn_of_twins
from skzinb._features.limits import MAX_RANDOM_COLUMNS
from skzinb._features.matching import recode, refuse_lookalikes
from skzinb._features.model_matrix import INTERCEPT, ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table


def _combined(codes: Sequence[Array]) -> Array:
    """Number the combinations of some codes that occur, in sorted order."""
    out = codes[0]
    for more in codes[1:]:
        out = np.unique(out * (more.max(initial=0) + 1) + more, return_inverse=True)[1]
    return out


@dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of some columns' labels that occurred in training. Without columns, no row is in any."""

    columns: tuple[str, ...] = ()
    # Each column's labels.
    labels: tuple[list[Any], ...] = ()
    # With several columns, each level's position among those. Shape (columns, levels).
    combinations: Array | None = None

    @classmethod
    def learn(cls, columns: tuple[str, ...], sample: Sample) -> Grouping:
        labels = tuple(sort_levels(sample.levels(ast.Name(name), {})) for name in columns)
        for name, own in zip(columns, labels, strict=True):
            if sample.table.kind(name) != "number":
                warn_of_twins(name, own)
        if len(columns) == 1:
            return cls(columns, labels)
        codes = np.array(cls(columns, labels)._label_codes(sample.table))
        return cls(columns, labels, codes[:, np.unique(_combined(list(codes)), return_index=True)[1]])

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def levels(self) -> list[Any]:
        """Each level's label, which for several columns is theirs, joined by colons."""
        if self.combinations is None:
            return self.labels[0]
        columns = ([str(labels[at]) for at in row] for labels, row in zip(self.labels, self.combinations, strict=True))
        return list(map(":".join, zip(*columns, strict=True)))

    @property
    def n_levels(self) -> int:
        return len(self.labels[0]) if self.combinations is None else self.combinations.shape[1]

    def _label_codes(self, table: Table) -> list[Array]:
        """Return each row's position among each column's labels. A new label gets one of its own after them."""
        out = []
        for column, labels in zip(self.columns, self.labels, strict=True):
            found = table.labels(name := table.resolve(column, "grouping column"))
            if (codes := recode(found, labels)).min(initial=0) < 0:
                refuse_lookalikes(name, found, codes, labels)
                codes = np.where(codes < 0, len(labels) + found.codes.astype(np.intp), codes)
            out.append(codes)
        return out

    def codes(self, table: Table) -> Array:
        """Return each row's level. Each new level has a negative code of its own."""
        if not self.columns:
            return np.full(table.n_rows, -1)
        codes = self._label_codes(table)
        if self.combinations is None:
            return np.where(codes[0] < self.n_levels, codes[0], self.n_levels - 1 - codes[0])
        both = _combined(list(np.hstack([self.combinations, codes])))
        levels = -1 - np.arange(both.max() + 1)
        levels[both[: self.n_levels]] = np.arange(self.n_levels)
        return levels[both[self.n_levels :]]


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Some columns of a matrix, on which each level of a grouping has correlated effects in one part."""

    part: int
    grouping: Grouping
    matrix: ModelMatrix
    columns: slice

    @property
    def names(self) -> list[str]:
        return self.matrix.names[self.columns]

    @property
    def text(self) -> str:
        """The term as a formula has it, with its columns written out."""
        names = ["1" if name == INTERCEPT else name for name in self.names]
        return f"({' + '.join(names if names[0] == '1' else ['0', *names])} | {self.grouping.name})"

    def values(self, table: Table) -> Array:
        """Return its columns as rows."""
        if self.matrix not in table.cache:
            table.cache[self.matrix] = self.matrix.build(table).columns()
        return table.cache[self.matrix][self.columns]


def learn_random_terms(
    written: Sequence[Sequence[WrittenRandom]], sample: Sample, options: SplineOptions, handle_unknown: str
) -> tuple[RandomTerm, ...]:
    """Learn each part's random terms. One with ``||`` becomes a term for each column."""
    out, groupings = list[RandomTerm](), dict[frozenset[str], Grouping]()
    for part, (terms, columns, is_correlated) in ((part, term) for part, own in enumerate(written) for term in own):
        columns = tuple(sample.table.resolve(name, "grouping column") for name in columns)
        if (key := frozenset(columns)) not in groupings:
            groupings[key] = Grouping.learn(columns, sample)
        matrix = ModelMatrix.of_terms(terms, sample, options, handle_unknown)
        if matrix.penalties or matrix.offsets:
            raise ValueError("A random effect cannot hold s() or offset(). For a curve in each group, use spline().")
        spans = [slice(0, matrix.width)] if is_correlated else [slice(j, j + 1) for j in range(matrix.width)]
        out += [RandomTerm(part, groupings[key], matrix, span) for span in spans]
        if (width := sum(len(term.names) for term in out)) > MAX_RANDOM_COLUMNS:
            raise ValueError(
                f"With those by {groupings[key].name!r} the random effects have {width} columns, and the limit is "
                f"{MAX_RANDOM_COLUMNS}. For one effect in each level of a category c, write (1 | g:c)."
            )
    return tuple(out)
