"""Match labels to the levels that a model knows, whichever container they come from."""

import datetime
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._features.values import Labels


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
    if set(map(type, chain(unknown, levels))) in ({str}, {int}):
        return
    known = {_as_text(level): level for level in levels}
    for label in unknown:
        if (twin := known.get(_as_text(label))) is not None and _type(twin) != _type(label):
            raise ValueError(
                f"Column {name!r} has the label {label!r} where the training rows had {twin!r}. Give the column the "
                "type that it had then."
            )
