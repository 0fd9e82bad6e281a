"""Read named columns from a pandas or polars frame, an array or a sparse matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import lru_cache
from math import isfinite
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse as sp
from sklearn.utils import check_array

from skzinb._core import Array
from skzinb._core.options import listing, suggestion
from skzinb._core.stores import Dense, Sparse, Store
from skzinb._core.threads import row_slices, thread_map
from skzinb._features.foreign import as_series, encode

Kind = Literal["number", "text", "category", "date"]
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}


class Labels(NamedTuple):
    """A column as codes into its distinct values."""

    codes: Array
    levels: list[Any]


def is_partitioned(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "map_partitions")


def kind_of(series: pd.Series) -> Kind:
    """Say what a column holds."""
    if isinstance(dtype := series.dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in "biuf":
        return "number"
    inferred = "date" if dtype.kind in "mM" else pd.api.types.infer_dtype(series)
    if inferred == "complex":
        raise ValueError(f"Complex data not supported: {series.name!r} holds complex numbers.")
    return "number" if inferred in _NUMBERS else "date" if inferred in _DATES else "text"


def refuse_rows(bad: Array, subject: str, fault: str, cure: str, values: Any = None) -> None:
    """Raise an error that counts the bad rows, if there are any."""
    if count := np.count_nonzero(bad):
        example = "" if values is None else f" (such as {listing(np.asarray(values)[bad][:1])})"
        raise ValueError(f"{subject} {fault} in {count} row{'s' if count > 1 else ''}{example}. {cure}")


def check_finite(values: Array, subject: str) -> Array:
    """Refuse missing and infinite values."""
    if np.count_nonzero(np.isfinite(values)) < values.size:
        refuse_rows(np.isnan(values), subject, "is missing (NaN)", "Drop those rows or impute the values.")
        refuse_rows(np.isinf(values), subject, "is infinite (inf)", "Drop those rows or correct the values.")
    return values


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def numbers_of(series: pd.Series, subject: str) -> Array:
    """Return a column as floats, with NaN where it is missing."""
    if _is_plain(series.dtype):
        return series.to_numpy(float)
    kind = kind_of(series)
    if kind == "category" and series.cat.categories.dtype.kind in "biuf":
        return np.asarray(series, float)
    if kind == "date":
        raise ValueError(f"{subject} holds dates or times. Turn them into numbers, such as the days since a start.")
    if kind != "number":
        text = series.dropna().astype(object)
        odd = text[pd.to_numeric(text, errors="coerce").isna()]
        raise ValueError(
            f"{subject} must hold numbers but holds text, such as {listing((odd if len(odd) else text).unique()[:3])}. "
            "Convert it with pandas.to_numeric, or read the file with the right decimal=, thousands= and na_values=."
        )
    return series.to_numpy(float, na_value=np.nan)


def _labels_of(series: pd.Series) -> Labels:
    if isinstance(dtype := series.dtype, pd.CategoricalDtype):
        return Labels(series.array.codes, dtype.categories.tolist())
    codes, levels = pd.factorize(series.to_numpy() if isinstance(dtype, np.dtype) else series.array)
    return Labels(codes, levels.tolist())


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
    if columns.size < 5000:
        return isfinite(np.add.reduce(columns, axis=None))
    ones = np.ones((1, width))

    def total(rows: slice) -> float:
        return Dense(columns[:, rows]).dot(ones).sum()

    return isfinite(sum(thread_map(total, row_slices(n_rows, 2**19 // width + 1), least=4)))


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
        self._frame: Any = None
        self._matrix: Any = None
        self._rows: Any = None
        self._foreign_types: list[Any] = []
        self.cache: dict[Any, Any] = {}
        self.index, own = None, []
        if type(X) in (np.ndarray, sp.csr_array, sp.csr_matrix) and X.ndim == 2 and all(X.shape) and X.dtype == float:
            # check_array would return it as it is, in a tenth of a small fit's time.
            self._matrix = X
        elif isinstance(X, pd.DataFrame):
            self._frame, self.index, own = X, X.index, X.columns.tolist()
        elif is_partitioned(X) or isinstance(frame := nw.from_native(X, pass_through=True), nw.LazyFrame):
            raise ValueError("X is a lazy frame, and this needs its rows in memory: pass X.collect() or X.compute().")
        elif isinstance(frame, nw.DataFrame):
            self._frame, own, self._foreign_types = frame, frame.columns, frame.schema.dtypes()
        else:
            self._matrix = check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite=False)
        shape = (self._frame if self._matrix is None else self._matrix).shape
        self.n_rows: int = shape[0]
        self.named = any(isinstance(name, str) for name in own)
        self._own: list[Any] = own
        self.rename(map(str, own) if self.named else _numbered(shape[1]))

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
            if not self.named and column in self._own:
                return self.names[self._own.index(column)]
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

    def series(self, name: str) -> pd.Series:
        """Return a column as it is stored."""
        if ("series", name) not in self.cache:
            j = self._positions[self.resolve(name)]
            if self._matrix is not None:
                column = self._matrix[:, [j]].toarray()[:, 0] if sp.issparse(self._matrix) else self._matrix[:, j]
                series = pd.Series(column, name=name, copy=False)
            elif isinstance(self._frame, pd.DataFrame):
                series = self._frame[self._own[j]]
            else:
                series = as_series(self._frame[self._own[j]].to_native())
            self.cache["series", name] = series if self._rows is None else series.iloc[self._rows]
        return self.cache["series", name]

    @property
    def holds_only_numbers(self) -> bool:
        return self._matrix is not None

    @property
    def _shortest_run(self) -> int:
        """A block of a frame's columns takes as long to get as a dozen single ones, which only many rows repay."""
        return 12 if self.n_rows < 20_000 else 2

    @property
    def _plain(self) -> list[bool]:
        """Which columns are known to be machine numbers without being read."""
        if "plain" not in self.cache:
            at_once = isinstance(self._frame, pd.DataFrame) and len(self.names) >= self._shortest_run
            known = [self._matrix is not None] * len(self.names)
            if self._foreign_types:
                known = [dtype.is_integer() or dtype.is_float() for dtype in self._foreign_types]
            self.cache["plain"] = list(map(_is_plain, self._frame.dtypes.tolist())) if at_once else known
        return self.cache["plain"]

    def _is_foreign_text(self, name: str) -> bool:
        return bool(self._foreign_types) and self._foreign_types[self._positions[self.resolve(name)]] == nw.String

    def _foreign(self, name: str) -> Any:
        column = self._frame.get_column(self._own[self._positions[self.resolve(name)]])
        return column if self._rows is None else column[self._rows]

    def kind(self, name: str) -> Kind:
        if name in self._positions and self._plain[self._positions[name]]:
            return "number"
        if self._is_foreign_text(name):
            return "text"
        if ("kind", name) not in self.cache:
            self.cache["kind", name] = kind_of(self.series(name))
        return self.cache["kind", name]

    def numbers(self, name: str) -> Array:
        """Return a column as finite floats."""
        if ("numbers", name) not in self.cache:
            subject = f"Column {name!r}"
            if isinstance(self._matrix, np.ndarray):
                values = self._matrix[
                    slice(None) if self._rows is None else self._rows, self._positions[self.resolve(name)]
                ]
            elif self._foreign_types and self.kind(name) == "number" and self._plain[self._positions[name]]:
                values = np.asarray(self._foreign(name).to_numpy(), float)
            else:
                values = numbers_of(self.series(name), subject)
            self.cache["numbers", name] = check_finite(values, subject)
        return self.cache["numbers", name]

    def labels(self, name: str) -> Labels:
        """Return a column as codes. A categorical keeps its order of levels; the rest are unsorted."""
        if ("labels", name) not in self.cache:
            found = (
                Labels(*encode(self._foreign(name))) if self._is_foreign_text(name) else _labels_of(self.series(name))
            )
            refuse_rows(
                found.codes < 0, f"Column {name!r}", "is missing (NaN)", "Drop those rows, or give them a level."
            )
            if self.kind(name) == "number":
                self.numbers(name)  # refuses an infinite label
            self.cache["labels", name] = found
        return self.cache["labels", name]

    def stores(self, names: tuple[str, ...], *, checked: bool = True) -> list[Store]:
        """Return numeric columns in order, several to a store where X has them side by side.

        Unless ``checked``, the caller has to notice values that are not finite.
        """
        if (runs := _runs(self.names, names)) is None:
            self.resolve(next(name for name in names if name not in self._positions or name in self._repeated))
        if not runs:
            return []
        if sp.issparse(self._matrix):
            return [self._sparse_store(names, runs, checked)]
        out: list[Store] = []
        for run in runs:
            if self._matrix is not None:
                columns = self._matrix[:, run].T
            elif run.stop - run.start >= self._shortest_run and not self._foreign_types and all(self._plain[run]):
                whole = run.stop - run.start == len(self.names)
                columns = (self._frame if whole else self._frame.iloc(axis=1)[run]).to_numpy(float).T
            else:
                out += [Dense(self.numbers(name)[None]) for name in self.names[run]]
                continue
            out.append(own := Dense(columns) if self._rows is None else Dense(columns).take(self._rows))
            if checked and not _all_finite(own.values):
                for name in self.names[run]:
                    self.numbers(name)
        return out

    def _sparse_store(self, names: tuple[str, ...], runs: list[slice], checked: bool) -> Sparse:
        store = Sparse(self._matrix)
        store = store if runs == [slice(0, len(self.names))] else store.select(np.r_[*runs])
        store = store if self._rows is None else store.take(self._rows)
        if checked and not (finite := np.isfinite(store.matrix.data)).all():
            self.numbers(names[store.matrix.indices[finite.argmin()]])
        return store
