"""Fetch columns by position from each kind of X, without a copy or a Python object for each row where possible."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse as sp
from sklearn.utils import check_array

from skzinb._core import Array, cached_property, thresholds
from skzinb._features.values import Kind, Labels, is_plain


def is_partitioned(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "map_partitions")


class Container(ABC):
    """X as it was passed. ``rows`` is None for all the rows, or their positions."""

    def __init__(self, data: Any, headers: Sequence[Any] = (), index: Any = None) -> None:
        self.data, self.headers, self.index = data, headers, index

    @staticmethod
    def of(X: Any) -> Container:
        if type(X) in (np.ndarray, sp.csr_array, sp.csr_matrix) and X.ndim == 2 and all(X.shape) and X.dtype == float:
            # check_array would return it as it is, in a twentieth of a search's time.
            return Matrix(X)
        if isinstance(X, np.ma.MaskedArray):
            return Container.of(as_series(X))
        if isinstance(X, pd.DataFrame):
            return PandasFrame(X, X.columns.tolist(), X.index)
        if is_partitioned(X) or isinstance(frame := nw.from_native(X, pass_through=True), nw.LazyFrame):
            raise ValueError("X is a lazy frame, and this needs its rows in memory: pass X.collect() or X.compute().")
        if isinstance(frame, nw.DataFrame):
            return OtherFrame(frame, frame.columns)
        return Matrix(check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite=False))

    @abstractmethod
    def series(self, j: int, name: str) -> pd.Series:
        """Return a whole column. What the other methods do not know, they leave to this."""

    @abstractmethod
    def kind(self, j: int) -> Kind | None:
        """Say what a column holds, if that is known without reading it."""

    def numbers(self, run: slice) -> Array | None:
        """Return neighbouring numeric columns as the rows of one array, if that is quicker than through series."""
        return None

    def labels(self, j: int, rows: Array | None) -> Labels | None:
        """Return a column as codes, if that is quicker than through its series."""
        return None


class Matrix(Container):
    """An array or a CSR matrix of floats."""

    def series(self, j: int, name: str) -> pd.Series:
        column = self.data[:, [j]].toarray()[:, 0] if sp.issparse(self.data) else self.data[:, j]
        return pd.Series(column, name=name, copy=False)

    def kind(self, j: int) -> Kind:
        return "number"

    def numbers(self, run: slice) -> Array | None:
        return self.data[:, run].T if isinstance(self.data, np.ndarray) else None


class PandasFrame(Container):
    """A pandas DataFrame."""

    def __init__(self, data: Any, headers: Sequence[Any], index: Any) -> None:
        super().__init__(data, headers, index)
        self._shortest_run = thresholds.FRAME_BLOCK_COLUMNS if len(index) < thresholds.FRAME_BLOCK_ROWS else 2

    @cached_property
    def _plain(self) -> list[bool]:
        return list(map(is_plain, self.data.dtypes.tolist()))

    def series(self, j: int, name: str) -> pd.Series:
        return as_series(self.data[self.headers[j]])

    def kind(self, j: int) -> Kind | None:
        return "number" if len(self.headers) >= self._shortest_run and self._plain[j] else None

    def numbers(self, run: slice) -> Array | None:
        if (count := run.stop - run.start) < self._shortest_run or not all(self._plain[run]):
            return None
        return (self.data if count == len(self.headers) else self.data.iloc(axis=1)[run]).to_numpy(float).T


class OtherFrame(Container):
    """A polars or Arrow table, through narwhals."""

    @cached_property
    def _types(self) -> list[Any]:
        return self.data.schema.dtypes()

    def series(self, j: int, name: str) -> pd.Series:
        return as_series(self.data.get_column(self.headers[j]).to_native())

    def kind(self, j: int) -> Kind | None:
        dtype = self._types[j]
        return "number" if dtype.is_integer() or dtype.is_float() else "text" if dtype == nw.String else None

    def numbers(self, run: slice) -> Array | None:
        if run.stop - run.start > 1 or self.kind(run.start) != "number":
            return None
        return np.asarray(self.data.get_column(self.headers[run.start]).to_numpy(), float)[None]

    def labels(self, j: int, rows: Array | None) -> Labels | None:
        if self.kind(j) != "text":
            return None
        column = self.data.get_column(self.headers[j])
        return _encode(column if rows is None else column[rows])


def as_series(values: Any) -> Any:
    """Turn a polars or Arrow column into the pandas one that means the same, and masked values into NaN."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, values.data.astype(float if values.dtype.kind in "biuf" else object))
    if isinstance(values, pd.Series) and hasattr(getattr(values.dtype, "pyarrow_dtype", None), "index_type"):
        return as_series(values.array.__arrow_array__()).set_axis(values.index).rename(values.name)
    if isinstance(values, pd.Series | np.ndarray):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return values
    if column.dtype.is_integer() and column.null_count():
        # As floats, long identifiers would run together.
        whole = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
        return pd.Series(whole, name=column.name or None)
    if column.implementation.is_pyarrow():
        return values.to_pandas().rename(column.name or None)
    if isinstance(column.dtype, nw.Enum | nw.Categorical):
        codes = pd.Categorical.from_codes(*_encode(column), ordered=isinstance(column.dtype, nw.Enum))
        return pd.Series(codes, name=column.name or None)
    series = pd.Series(column.to_numpy(), name=column.name or None)
    if zone := getattr(column.dtype, "time_zone", None):
        return series.dt.tz_localize("UTC").dt.tz_convert(zone)
    return series.dt.date if column.dtype == nw.Date else series


def _encode(column: Any) -> Labels:
    """Return a column of text as codes, -1 where it is missing, and its levels: an enum's own, or sorted."""
    text = column.cast(nw.String)
    is_enum = isinstance(column.dtype, nw.Enum)
    present = column.dtype.categories if is_enum else sorted(text.drop_nulls().unique().to_list())
    if not (levels := list(present)):
        return Labels(np.full(len(column), -1), levels)
    codes = text.fill_null(levels[0]).replace_strict(levels, range(len(levels)), return_dtype=nw.Int32).to_numpy()
    return Labels(np.where(text.is_null().to_numpy(), -1, codes), levels)
