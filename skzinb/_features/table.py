"""Read named columns from a pandas or polars frame, an array or a sparse matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse as sp
from sklearn.utils import check_array

from skzinb._core import Array
from skzinb._core.options import listing, suggestion
from skzinb._core.threads import thread_map

Kind = Literal["number", "text", "category", "date"]
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}


class Labels(NamedTuple):
    """A column as codes into its distinct values."""

    codes: Array
    levels: list[Any]


def as_series(values: Any) -> Any:
    """Turn a polars or Arrow column into a pandas one, keeping the order of an enum's levels."""
    if isinstance(values, pd.Series | np.ndarray):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return values
    if isinstance(column.dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_numpy(), list(column.dtype.categories)), name=column.name)
    series = pd.Series(column.to_numpy(), name=column.name or None)
    return series.astype("category") if isinstance(column.dtype, nw.Categorical) else series


def is_partitioned(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "map_partitions")


def kind_of(series: pd.Series) -> Kind:
    """Say what a column holds."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "category"
    if series.dtype.kind in "biuf":
        return "number"
    inferred = "date" if series.dtype.kind in "mM" else pd.api.types.infer_dtype(series)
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
    if not np.isfinite(values).all():
        refuse_rows(np.isnan(values), subject, "is missing (NaN)", "Drop those rows or impute the values.")
        refuse_rows(np.isinf(values), subject, "is infinite (inf)", "Drop those rows or correct the values.")
    return values


def numbers_of(series: pd.Series, subject: str) -> Array:
    """Return a column as floats, with NaN where it is missing."""
    if series.dtype.kind in "biuf" and isinstance(series.dtype, np.dtype):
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


def _as_slice(positions: list[int]) -> Any:
    """Return consecutive positions as a slice, which NumPy copies without gathering."""
    first = positions[0]
    return (
        slice(first, first + len(positions)) if positions == list(range(first, first + len(positions))) else positions
    )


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
        own: list[Any]
        self.cache: dict[Any, Any] = {}
        self.index = X.index if isinstance(X, pd.DataFrame) else None
        ready = isinstance(X, pd.DataFrame | np.ndarray) or is_partitioned(X)
        frame: Any = X if ready else nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame) or is_partitioned(X):
            raise ValueError("X is a lazy frame, and this needs its rows in memory: pass X.collect() or X.compute().")
        if isinstance(frame, pd.DataFrame | nw.DataFrame):
            self._frame, own = frame, frame.columns.tolist() if isinstance(frame, pd.DataFrame) else frame.columns
        elif type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == float:
            # check_array would return it as it is, in a tenth of a small fit's time.
            self._matrix, own = X, []
        else:
            self._matrix, own = check_array(X, accept_sparse=["csr", "csc"], dtype=float, ensure_all_finite=False), []
        shape = (self._frame if self._matrix is None else self._matrix).shape
        self.n_rows: int = shape[0]
        self.named = any(isinstance(name, str) for name in own)
        self._own: list[Any] = own
        self.rename([str(name) for name in own] if self.named else [f"x{j}" for j in range(shape[1])])

    def rename(self, names: Sequence[str]) -> None:
        """Give the columns these names, by position."""
        self.names = list(names)
        self._positions = {name: j for j, name in enumerate(self.names)}
        repeated = len(self._positions) < len(self.names)
        self._repeated = {name for name, count in Counter(self.names).items() if count > 1} if repeated else set()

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

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self._matrix)

    def series(self, name: str) -> pd.Series:
        """Return a column as it is stored."""
        if ("series", name) not in self.cache:
            j = self._positions[self.resolve(name)]
            if self._matrix is not None:
                column = self._matrix[:, [j]].toarray()[:, 0] if self.is_sparse else self._matrix[:, j]
                series = pd.Series(column, name=name, copy=False)
            elif isinstance(self._frame, pd.DataFrame):
                series = self._frame[self._own[j]]
            else:
                series = as_series(self._frame[self._own[j]].to_native())
            self.cache["series", name] = series if self._rows is None else series.iloc[self._rows]
        return self.cache["series", name]

    def kind(self, name: str) -> Kind:
        if self._matrix is not None and name in self._positions:
            return "number"
        if ("kind", name) not in self.cache:
            self.cache["kind", name] = kind_of(self.series(name))
        return self.cache["kind", name]

    def numbers(self, name: str) -> Array:
        """Return a column as finite floats."""
        if ("numbers", name) not in self.cache:
            subject = f"Column {name!r}"
            self.cache["numbers", name] = check_finite(numbers_of(self.series(name), subject), subject)
        return self.cache["numbers", name]

    def labels(self, name: str) -> Labels:
        """Return a column as codes. A categorical keeps its order of levels; the rest are unsorted."""
        if ("labels", name) not in self.cache:
            series = self.series(name)
            if isinstance(series.dtype, pd.CategoricalDtype):
                codes, levels = series.array.codes, series.dtype.categories
            else:
                codes, levels = pd.factorize(series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array)
            refuse_rows(codes < 0, f"Column {name!r}", "is missing (NaN)", "Drop those rows, or give them a level.")
            if series.dtype.kind == "f":
                self.numbers(name)  # refuses an infinite label
            self.cache["labels", name] = Labels(codes, levels.tolist())
        return self.cache["labels", name]

    def copy_numbers(self, names: list[str], out: Array, at: Array) -> None:
        """Write numeric columns into the rows ``at`` of a transposed design."""
        if self._matrix is None or self._rows is not None or self.is_sparse:
            for name, row in zip(names, at, strict=True):
                out[row] = self.numbers(name)
            return
        columns, rows = _as_slice([self._positions[self.resolve(name)] for name in names]), _as_slice(at.tolist())
        # Transposing in cache-sized pieces is several times quicker than column by column.
        step = max(64, 2**16 // self._matrix.shape[1])

        def copy_piece(start: int) -> bool:
            piece = self._matrix[start : start + step, columns]
            out[rows, start : start + step] = piece.T
            return bool(np.isfinite(piece).all())

        starts = range(0, self.n_rows, step)
        finite = list(thread_map(copy_piece, starts)) if len(starts) > 8 else [copy_piece(start) for start in starts]
        if not all(finite):
            for name in names:
                self.numbers(name)

    def sparse_numbers(self, names: list[str]) -> Any:
        """Return numeric columns as a sparse matrix."""
        if not self.is_sparse:
            return sp.csr_array(np.column_stack([self.numbers(name) for name in names]))
        matrix = sp.csr_array(self._matrix)[:, [self._positions[self.resolve(name)] for name in names]]
        matrix = matrix if self._rows is None else matrix[self._rows]
        if not np.isfinite(matrix.data).all():
            self.numbers(names[matrix.indices[np.isfinite(matrix.data).argmin()]])
        return matrix
