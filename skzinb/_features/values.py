"""Say what one column holds, and turn it into checked numbers or codes."""

import datetime
from contextlib import suppress
from decimal import Decimal
from itertools import chain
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
    codes, levels = pd.factorize(series.to_numpy() if is_plain(dtype) else series.array)
    return Labels(codes, levels.tolist())


def _meaning(level: Any) -> Any:
    """Return what a label is, whichever type a container gave it: for a time, its nanoseconds."""
    if isinstance(level, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        time = (pd.Timedelta if isinstance(level, datetime.timedelta | np.timedelta64) else pd.Timestamp)(level)
        return time.value if time.unit == "ns" else int(time.as_unit("us").asm8.astype(np.int64)) * 1000
    return level


def recode(found: Labels, levels: Any) -> Array:
    """Return each row's position among the levels, or -1."""
    if found.levels == list(levels):
        return found.codes.astype(np.intp)
    position = {level: code for code, level in enumerate(levels)}
    places = [position.get(level, -1) for level in found.levels]
    if -1 in places and not set(map(type, chain(levels, found.levels))) <= {str, int}:
        position = {_meaning(level): code for code, level in enumerate(levels)}
        places = [
            position.get(_meaning(level), -1) if at < 0 else at for level, at in zip(found.levels, places, strict=True)
        ]
    return np.array(places, np.intp).take(found.codes)


def _as_text(level: Any) -> Any:
    """Return a label as it would be typed, without what a file or a cast adds to a number or a date."""
    if isinstance(level, datetime.datetime):
        level = level.replace(tzinfo=None)
    text = str(level).strip().casefold().removesuffix(" 00:00:00").removesuffix("t00:00:00")
    with suppress(ArithmeticError, ValueError):
        return f"{Decimal(text).normalize():.7g}" if Decimal(text) % 1 else int(Decimal(text))
    return text


def _type(level: Any) -> tuple[bool, ...]:
    fraction = isinstance(level, float) and not level.is_integer()
    is_single = fraction and float(np.float32(level)) == level
    return isinstance(level, str), getattr(level, "tzinfo", None) is None, isinstance(level, Decimal), is_single


def refuse_lookalikes(name: str, found: Labels, codes: Array, levels: list[Any]) -> None:
    """Refuse a label that ``recode`` did not find, if it is a known one in another type."""
    unknown = [found.levels[code] for code in np.unique(found.codes[codes < 0])]
    if len(set(map(_type, chain(unknown, levels)))) < 2:
        return
    known = {_as_text(level): level for level in levels}
    for label in unknown:
        if (twin := known.get(_as_text(label))) is not None and _type(twin) != _type(label):
            raise ValueError(
                f"Column {name!r} has the label {label!r} where the training rows had {twin!r}. Give the column the "
                "type that it had then."
            )
