"""Read named columns from a pandas or polars frame, an array or a sparse matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import lru_cache
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from skzinb._core import Array, thresholds
from skzinb._core.options import suggestion
from skzinb._core.stores import Dense, Sparse, Store
from skzinb._core.threads import row_slices, thread_map
from skzinb._features.containers import Container, Matrix
from skzinb._features.values import Kind, Labels, check_finite, kind_of, labels_of, numbers_of, refuse_rows


@lru_cache(maxsize=64)
def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(width))


@lru_cache(maxsize=64)
def _lookup(names: tuple[str, ...]) -> tuple[dict[str, int], set[str]]:
    """Return each name's position, and the names that are repeated."""
    return {name: j for j, name in enumerate(names)}, {name for name, count in Counter(names).items() if count > 1}


@lru_cache(maxsize=64)
def _runs(names: tuple[str, ...], wanted: tuple[str, ...]) -> list[slice] | None:
    """Return the positions of some columns as runs of neighbours; None if one is absent or repeated."""
    positions, repeated = _lookup(names)
    if not positions.keys() - repeated >= set(wanted):
        return None
    runs: list[slice] = []
    for j in map(positions.__getitem__, wanted):
        runs.append(slice(runs.pop().start if runs and runs[-1].stop == j else j, j + 1))
    return runs


def _all_finite(columns: Array) -> bool:
    """Say no if a value is not finite, and perhaps if one is huge. A sum is quicker than a test of each."""
    width, n_rows = columns.shape
    ones = np.ones((1, width))

    def total(rows: slice) -> float:
        return Dense(columns[:, rows]).dot(ones).sum()

    pieces = row_slices(n_rows, 4 * thresholds.CACHE_CELLS // width + 1)
    return isfinite(sum(thread_map(total, pieces, thresholds.THREADED_PIECES)))


class Table:
    """The rows of X that count, by column name. An array's columns are x0, x1, and so on.

    Attributes
    ----------
    named : bool
        Whether X brought its own column names.
    cache : dict
        What has been computed from these rows, so that both parts of a model share it.
    """

    def __init__(self, X: Any) -> None:
        self._container = container = Container.of(X)
        self._rows: Any = None
        self.cache: dict[Any, Any] = {}
        self.index, (self.n_rows, width) = container.index, container.data.shape
        self.named = any(isinstance(name, str) for name in container.headers)
        self.rename(map(str, container.headers) if self.named else _numbered(width))

    def rename(self, names: Iterable[str]) -> None:
        """Give the columns these names, by position."""
        self.names = tuple(names)
        self._positions, self._repeated = _lookup(self.names)

    def take(self, keep: Array) -> Table:
        """Return the rows where ``keep`` is true."""
        out = copy(self)
        out._rows = np.flatnonzero(keep) if self._rows is None else self._rows[keep]
        out.n_rows, out.cache = len(out._rows), {}
        return out

    def resolve(self, column: Any, role: str = "column") -> str:
        """Return the name of a column given by name or by position."""
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            if not self.named and column in (headers := self._container.headers):
                return self.names[headers.index(column)]
            if -len(self.names) <= column < len(self.names):
                return self.names[column]
        elif not isinstance(column, str):
            raise ValueError(
                f"{role} must name a column of X, not be a {type(column).__name__}. Put the values in X, "
                "where cross-validation keeps them with their rows."
            )
        if column not in self._positions:
            hint = "" if self.named else " X has no column names; in a Pipeline, call set_output(transform='pandas')."
            raise ValueError(f"X has no {role} {column!r}. {suggestion(column, self.names)}{hint}")
        if column in self._repeated:
            raise ValueError(f"X has more than one column named {column!r}. Rename or drop the others.")
        return str(column)

    @property
    def holds_only_numbers(self) -> bool:
        return isinstance(self._container, Matrix)

    def _position(self, name: str) -> int:
        return self._positions[name if name in self._positions and not self._repeated else self.resolve(name)]

    def series(self, name: str) -> pd.Series:
        """Return a column as it is stored."""
        if ("series", name) not in self.cache:
            series = self._container.series(self._position(name), name)
            self.cache["series", name] = series if self._rows is None else series.iloc[self._rows]
        return self.cache["series", name]

    def kind(self, name: str) -> Kind:
        if ("kind", name) not in self.cache:
            known = None if ("series", name) in self.cache else self._container.kind(self._position(name))
            self.cache["kind", name] = known or kind_of(self.series(name))
        return self.cache["kind", name]

    def numbers(self, name: str, *, checked: bool = True) -> Array:
        """Return a column as floats, which if ``checked`` are finite."""
        if (values := self.cache.get(("numbers", name))) is None:
            subject, j = f"Column {name!r}", self._position(name)
            store = self._side_by_side(slice(j, j + 1))
            values = numbers_of(self.series(name), subject) if store is None else store.values[0]
            if checked:
                self.cache["numbers", name] = check_finite(values, subject)
        return values

    def labels(self, name: str) -> Labels:
        """Return a column as codes. A categorical keeps its order of levels; the rest are in none."""
        if ("labels", name) not in self.cache:
            found = self._container.labels(self._position(name), self._rows) or labels_of(self.series(name))
            cure = "Drop those rows, or give them a level."
            refuse_rows(found.codes < 0, f"Column {name!r}", "is missing (NaN)", cure)
            if self.kind(name) == "number":
                self.numbers(name)  # refuses an infinite label
            self.cache["labels", name] = found
        return self.cache["labels", name]

    def _side_by_side(self, run: slice) -> Dense | None:
        if (columns := self._container.numbers(run)) is None:
            return None
        return Dense(columns) if self._rows is None else Dense(columns).take(self._rows)

    def stores(self, names: tuple[str, ...], *, checked: bool = True) -> list[Store]:
        """Return numeric columns in order, several to a store where X has them side by side.

        Unless ``checked``, the caller has to notice values that are not finite.
        """
        if (runs := _runs(self.names, names)) is None:
            self.resolve(next(name for name in names if name not in self._positions or name in self._repeated))
        if not runs:
            return []
        if sp.issparse(self._container.data):
            return [self._sparse_store(names, runs, checked)]
        out: list[Store] = []
        for run in runs:
            if (store := self._side_by_side(run)) is None:
                out += [Dense(self.numbers(name, checked=checked)[None]) for name in self.names[run]]
                continue
            out.append(store)
            if checked and not _all_finite(store.values):
                for name in self.names[run]:
                    self.numbers(name)
        return out

    def _sparse_store(self, names: tuple[str, ...], runs: list[slice], checked: bool) -> Sparse:
        store = Sparse(self._container.data)
        store = store if runs == [slice(0, len(self.names))] else store.select(np.r_[*runs])
        store = store if self._rows is None else store.take(self._rows)
        if checked and not (finite := np.isfinite(store.matrix.data)).all():
            self.numbers(names[store.matrix.indices[finite.argmin()]])
        return store
