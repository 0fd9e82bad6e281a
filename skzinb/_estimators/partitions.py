"""Rows that stay in the partitions of a Dask frame. A pass is sent to them, and only sums come back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar

import dask
import numpy as np
import pandas as pd
from dask.optimization import cull

from skzinb._core import Array
from skzinb._core.threads import numerics
from skzinb._estimators.sources import NO_ROWS, Source
from skzinb._families import Family
from skzinb._features.containers import is_partitioned
from skzinb._features.expressions import Scalings, column_name, columns_in, identity
from skzinb._features.levels import sort_levels
from skzinb._features.sample import Sample
from skzinb._features.splines import Basis, TensorBasis
from skzinb._features.table import Table
from skzinb._features.vectors import leak_error
from skzinb._model.reading import Observations, Reader, Roles, observe
from skzinb._solver import Block, LocalRows, Rows, add

T = TypeVar("T")


def _on_partition(
    family: Family, roles: Roles, function: Callable[[Observations], T], X: Any, y: Any, weights: Any = None
) -> T | None:
    with numerics():
        return function(observe(family, roles, Table(X), y, weights)) if len(X) else None


def _if_weighted(function: Callable[[Observations], T], seen: Observations) -> T | None:
    return function(seen) if seen.table.n_rows else None


def _mixes_partitions(collection: Any) -> bool:
    """Say whether the first and the last partition have a task in common, as after a shuffle, a merge or a sort."""
    pieces = collection.to_delayed(optimize_graph=False)
    first, last = (cull(dict(piece.dask), [piece.key])[0] for piece in (pieces[0], pieces[-1]))
    return bool(first.keys() & last.keys())


def _narrow_pieces(collection: Any) -> list[Any]:
    """Return the delayed partitions, which read no more columns from a file than they hold."""
    # The whole optimiser would merge a narrow y's partitions and not those of X.
    simpler = collection.simplify()
    return _shared_pieces(simpler if simpler.npartitions == collection.npartitions else collection)


def _shared_pieces(collection: Any) -> list[Any]:
    """Return the delayed partitions as they were written, so that the columns of one frame share its tasks."""
    return collection.to_delayed(optimize_graph=False)


@dataclass(frozen=True)
class Partitions:
    """A Dask frame, and the delayed pieces of y and any sample_weight."""

    family: Family
    roles: Roles
    X: Any
    vectors: list[list[Any]]
    pieces_of: Callable[[Any], list[Any]]

    @classmethod
    def of(cls, family: Family, roles: Roles, X: Any, vectors: list[Any]) -> Partitions:
        # A shuffle orders its rows anew each time, so X and y must not each get their own.
        pieces_of = _shared_pieces if any(map(_mixes_partitions, (X, *vectors))) else _narrow_pieces
        return cls(family, roles, X, list(map(pieces_of, vectors)), pieces_of)

    def map(self, function: Callable[[Observations], T], columns: Iterable[str] = ()) -> list[Any]:
        """Apply a function to these columns of each partition that has rows of any weight."""
        return self.map_all(partial(_if_weighted, function), columns)

    def map_all(self, function: Callable[[Observations], T], columns: Iterable[str] = ()) -> list[T]:
        """Apply it to those without weight too. Nothing is kept, so a lost worker costs only its tasks."""
        X, needed = self.X, {*columns, *vars(self.roles).values()}
        # Other headers are known by their position.
        if X.columns.is_unique and X.columns.inferred_type == "string":
            X = X[[name for name in X.columns if name in needed] or X.columns[:1].tolist()]
        task = dask.delayed(partial(_on_partition, self.family, self.roles, function), traverse=False)
        tasks = [task(*piece) for piece in zip(self.pieces_of(X), *self.vectors, strict=True)]
        return [result for result in dask.compute(*tasks) if result is not None]


def _is_response(name: str, seen: Observations) -> bool:
    return seen.table.kind(name) == "number" and np.array_equal(seen.table.numbers(name), seen.y)


def _categories(name: str, seen: Observations) -> pd.CategoricalDtype:
    return Sample(seen.table).categories(name)


def _merged_categories(dtypes: list[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """Return the partitions' levels: sorted if each one's are, and otherwise in the order of the fullest."""
    orders = sorted((dtype.categories.tolist() for dtype in dtypes), key=len, reverse=True)
    levels = list(dict.fromkeys(chain.from_iterable(orders)))
    is_sorted = all(order == sort_levels(order) for order in orders)
    return pd.CategoricalDtype(sort_levels(levels) if is_sorted else levels, dtypes[0].ordered)


def _counts(seen: Observations) -> Array:
    return np.array([seen.table.n_rows, Sample(seen.table, seen.frequency).n, seen.fractional])


def _distinct(values: Array, frequency: Array | None) -> tuple[Array, Array]:
    if frequency is None:
        return np.unique(values, return_counts=True)
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, frequency)


def _tally(node: ast.expr, scalings: Scalings, seen: Observations) -> tuple[Array, Array]:
    return _distinct(*Sample(seen.table, seen.frequency).numbers(node, scalings))


def _levels(node: ast.expr, scalings: Scalings, seen: Observations) -> list[Any]:
    return Sample(seen.table).levels(node, scalings)


def _level_counts(node: ast.expr, scalings: Scalings, levels: list[Any], seen: Observations) -> Array:
    sample = Sample(seen.table, seen.frequency)
    return sample.level_shares(node, scalings, levels) * sample.n


def _basis_sums(node: ast.expr, scalings: Scalings, basis: Basis | TensorBasis, seen: Observations) -> Array:
    sample = Sample(seen.table, seen.frequency)
    return sample.basis_means(node, scalings, basis) * sample.n


class PartitionedSample(Sample):
    """Levels and knots from all the partitions, so that the order of the rows does not matter."""

    def __init__(self, table: Table, partitions: Partitions, n_rows: int, n: float) -> None:
        self.table, self.partitions, self.n_rows, self.n = table, partitions, n_rows, n
        self._known: dict[Any, Any] = {}

    def _once(
        self, node: ast.expr, what: Any, function: Callable[[Observations], Any], merge: Callable[..., Any]
    ) -> Any:
        if (key := (identity(node), what)) not in self._known:
            self._known[key] = merge(self.partitions.map(function, columns_in(node)))
        return self._known[key]

    def numbers(self, node: ast.expr, scalings: Scalings) -> tuple[Array, Array | None]:
        # Exact quantile knots need the column's distinct values, the one thing of their size to come back.
        return self._once(
            node,
            "numbers",
            partial(_tally, node, scalings),
            lambda parts: _distinct(*map(np.concatenate, zip(*parts, strict=True))),
        )

    def levels(self, node: ast.expr, scalings: Scalings) -> list[Any]:
        present = self._once(node, "levels", partial(_levels, node, scalings), lambda parts: set().union(*parts))
        if (name := column_name(node)) is not None and self.table.kind(name) == "category":
            return [level for level in self.categories(name).categories.tolist() if level in present]
        return sort_levels(list(present))

    def categories(self, name: str) -> pd.CategoricalDtype:
        # Those of a file are not known until it is read.
        return self._once(ast.Name(name), "categories", partial(_categories, name), _merged_categories)

    def level_shares(self, node: ast.expr, scalings: Scalings, levels: list[Any]) -> Array:
        return self._once(node, tuple(levels), partial(_level_counts, node, scalings, levels), sum) / self.n

    def basis_means(self, node: ast.expr, scalings: Scalings, basis: Basis | TensorBasis) -> Array:
        return self._once(node, basis, partial(_basis_sums, node, scalings, basis), sum) / self.n


def _pass(
    reader: Reader, changes: tuple[Any, ...], function: Callable[[Block], T], whole: bool, seen: Observations
) -> T:
    block = reduce(lambda rows, change: change(rows), changes, reader.block(seen))
    seen.table.cache.clear()
    if whole:
        return function(block)
    # Rows with random effects are only scored here, and are not sorted by group.
    return (LocalRows(block) if block.levels is None else LocalRows.as_built(block)).sum(function)


@dataclass(frozen=True)
class PartitionedRows(Rows):
    """Each pass builds a partition's design anew, so memory does not grow with the data."""

    partitions: Partitions
    reader: Reader
    changes: tuple[Callable[[Block], Block], ...] = ()

    def _map(self, function: Callable[[Block], T], *, whole: bool) -> list[T]:
        return self.partitions.map(partial(_pass, self.reader, self.changes, function, whole), self.reader.columns_read)

    def sum(self, function: Callable[[Block], T], cost: float = 1) -> T:
        return reduce(add, self._map(function, whole=False))

    def transform(self, function: Callable[[Block], Block]) -> PartitionedRows:
        return replace(self, changes=(*self.changes, function))

    def sample(self, share: float) -> LocalRows:
        return LocalRows(Block.concatenate(self._map(partial(Block.thin, share=share), whole=True)))

    def local(self, purpose: str) -> LocalRows:
        raise _needs_memory(purpose)


def _needs_memory(purpose: str) -> ValueError:
    return ValueError(
        f"{purpose} cannot run on Dask partitions. Pass X.compute() and y.compute(), or use cov_type='cluster'."
    )


class Partitioned(Source):
    """The rows of a Dask frame."""

    def __init__(self, family: Family, roles: Roles, table: Table, X: Any, y: Any, sample_weight: Any) -> None:
        collections = [X, y] + [sample_weight] * (sample_weight is not None)
        if not all(
            is_partitioned(collection) and collection.npartitions == X.npartitions for collection in collections
        ):
            raise ValueError(
                "With a Dask X, y and sample_weight must be Dask series with the same partitions, such as its columns."
            )
        self.family, self.table, self.roles, self._response = family, table, roles, y.name
        self.partitions = Partitions.of(family, roles, X, collections[1:])
        if not (counts := self.partitions.map(_counts)):
            raise ValueError(NO_ROWS)
        n_rows, n, fractional = np.sum(counts, axis=0)
        self.sample, self.fractional = PartitionedSample(table, self.partitions, int(n_rows), n), int(fractional)

    def require_memory(self, purpose: str) -> None:
        raise _needs_memory(purpose)

    def rows(self, reader: Reader, *, for_fitting: bool = True) -> PartitionedRows:
        name, is_read = self._response, any(self._response in matrix.variables for matrix in reader.matrices)
        if is_read and all(self.partitions.map(partial(_is_response, name), [name])):
            raise leak_error(name)
        reader = reader.with_levels(self.sample, "cluster", "strata") if for_fitting else reader
        return PartitionedRows(self.partitions, reader)

    def map(self, function: Callable[[Observations], T]) -> list[T]:
        return self.partitions.map_all(function)

    def sum(self, function: Callable[[Observations], T], reader: Reader) -> T:
        return reduce(add, self.partitions.map(function, reader.columns_read))
