"""Checks of users' options, and the wording that error messages share."""

from collections.abc import Collection, Hashable, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


def listing(items: Iterable[Any], most: int = 6) -> str:
    """Quote a few items for a message."""
    quoted = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def suggestion(wanted: Any, known: Iterable[Any]) -> str:
    """Name the nearest of the known things, or else list them."""
    known = list(known)
    folded = {str(item).strip().casefold(): item for item in known}
    near = get_close_matches(str(wanted).strip().casefold(), folded, n=1)
    return f"Did you mean {listing([folded[near[0]]])}?" if near else f"Choose from {listing(known, 12)}."


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not one of the choices."""
    if not (isinstance(value, Hashable) and value in choices):
        raise ValueError(f"{name}={value!r} is not known. {suggestion(value, choices)}")


def check_whole(name: str, value: Any, least: int, most: float = float("inf")) -> int:
    """Refuse a value that is not a whole number in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def check_level(level: float) -> None:
    """Refuse a confidence level that is not a share."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def public(kind: T) -> T:
    """Make pickles and help call a class ``skzinb.Name``, so that its module is free to move."""
    kind.__module__ = "skzinb"
    return kind
