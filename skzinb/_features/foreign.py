"""Read polars and Arrow columns, where possible without a Python object for each row."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skzinb._core import Array


def as_series(values: Any) -> Any:
    """Turn a polars or Arrow column into a pandas one, keeping the order of an enum's levels."""
    if isinstance(values, pd.Series | np.ndarray):
        return values
    column = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series):
        return values
    if isinstance(column.dtype, nw.Enum | nw.Categorical):
        return pd.Series(pd.Categorical.from_codes(*encode(column)), name=column.name or None)
    return pd.Series(column.to_numpy(), name=column.name or None)


def encode(column: Any) -> tuple[Array, list[Any]]:
    """Return a column of text as codes, -1 where it is missing, and its levels: an enum's own, or sorted."""
    text = column.cast(nw.String)
    own = column.dtype.categories if isinstance(column.dtype, nw.Enum) else sorted(text.drop_nulls().unique().to_list())
    if not (levels := list(own)):
        return np.full(len(column), -1), levels
    codes = text.fill_null(levels[0]).replace_strict(levels, range(len(levels)), return_dtype=nw.Int32).to_numpy()
    return np.where(text.is_null().to_numpy(), -1, codes), levels
