"""Order a category's levels, and catch text columns that were not meant as categories."""

import re
from collections import defaultdict
from typing import Any

from skzinb._core.options import listing
from skzinb._features.limits import MAX_LEVELS
from skzinb.exceptions import DataWarning, _warn

_NUMBER = re.compile(r"[-+−(]?\s*[$€£¥]?\s*[-−]?[.,]?\d[\d\s.,'’_]*(?:[eE][-+]?\d+)?\s*[%$€£¥)]?")
_DATE = re.compile(r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/. ])(?:\d\d?|[A-Za-z]{3,9})\2(?:\d{4}|\d\d))(?:[ T]\d.*)?")
_MISSING_MARKS = {"", "n/a", "#n/a", "nan", "null", "?", ".", "-", "na"}
_FEW_LEVELS = 12
_MANY_LEVELS = 20


def sort_levels(levels: list[Any]) -> list[Any]:
    """Sort levels, as text if they are of several types."""
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


def check_levels(name: str, levels: list[Any], n_rows: float, *, kind: str, declared: bool) -> None:
    """Refuse or question a column's levels. ``declared`` means that the formula says ``C()``."""
    column = f"Column {name!r}"
    spelling = f"C({name})" if name.isidentifier() else f"C(`{name}`)"
    keep = f"If it is a category, write {spelling} in the formula."
    text = [str(level).strip() for level in levels[:MAX_LEVELS]]
    if not declared:
        if kind == "date" or (kind == "text" and 2 * sum(bool(_DATE.fullmatch(t)) for t in text) > len(text)):
            raise ValueError(
                f"{column} holds dates or times, such as {text[0]!r}. Turn them into numbers, such as the days "
                f"since a start. {keep}"
            )
        if kind == "text":
            _check_numbers_as_text(column, text, keep)
        if len(levels) > max(_MANY_LEVELS, n_rows / 2):
            raise ValueError(
                f"{column} has {len(levels)} distinct values in {n_rows:.0f} rows and looks like an identifier. "
                f"Leave it out of the model. {keep}"
            )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{column} has {len(levels)} levels, and the limit is {MAX_LEVELS}. Merge the rare ones, or use it as "
            f"cluster= or in a random effect, (1 | {name})."
        )
    spellings = warn_of_twins(name, levels)
    if kind == "text" and not declared and (marks := [same[0] for t, same in spellings.items() if t in _MISSING_MARKS]):
        _warn(
            f"{column} has the level {listing(marks)}, which looks like a missing value and is fitted as a level. "
            f"Drop those rows, or write {spelling} to keep it.",
            DataWarning,
        )


def warn_of_twins(name: str, levels: list[Any]) -> dict[str, list[Any]]:
    """Question levels that differ only in how they were typed, and return the levels by their plain spelling."""
    spellings = defaultdict(list)
    for level in levels:
        spellings[" ".join(str(level).casefold().split())].append(level)
    if twins := [same for same in spellings.values() if len(same) > 1]:
        _warn(
            f"Column {name!r} has levels that differ only by case or spaces: {listing(twins[0])}. They are fitted as "
            "different levels; if they are the same, clean the column with .str.strip().str.lower().",
            DataWarning,
        )
    return spellings


def _check_numbers_as_text(column: str, text: list[str], keep: str) -> None:
    numbers = [t for t in text if _NUMBER.fullmatch(t)]
    if 2 * len(numbers) <= len(text):
        return
    if len(text) <= _FEW_LEVELS and all(t.isdigit() for t in numbers):
        _warn(
            f"{column} holds numbers as text ({listing(text)}) and is fitted as a category. If they are amounts, "
            f"convert it with pandas.to_numeric. {keep}",
            DataWarning,
        )
        return
    odd = [t for t in text if not re.fullmatch(r"-?\d*\.?\d+", t)] or text
    raise ValueError(
        f"{column} holds numbers as text, such as {listing(odd[:3])}. Convert it with pandas.to_numeric, or read "
        f"the file with the right decimal=, thousands= and na_values=. {keep}"
    )
