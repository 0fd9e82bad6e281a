"""Say what one column holds, and turn it into checked numbers or codes."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.options import listing

Kind = Literal["number", "text", "category", "date"]
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}


class Labels(NamedTuple):
    """A column as codes into its distinct values."""

    codes: Array
    levels: list[Any]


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


def is_plain(dtype: Any) -> bool:
    """Say whether a type is one of NumPy's real numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def numbers_of(series: pd.Series, subject: str) -> Array:
    """Return a column as floats, with NaN where it is missing."""
    if is_plain(series.dtype):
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


def labels_of(series: pd.Series) -> Labels:
    """Return a column as codes, with -1 where it is missing."""
    if isinstance(dtype := series.dtype, pd.CategoricalDtype):
        return Labels(series.array.codes, dtype.categories.tolist())
    # NumPy would turn nanoseconds into plain integers.
    in_numpy = isinstance(dtype, np.dtype) and dtype.kind not in "mM"
    codes, levels = pd.factorize(series.to_numpy() if in_numpy else series.array)
    return Labels(codes, levels.tolist())
