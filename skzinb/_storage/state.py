"""The state that pickle, skops and ``save`` all store."""

from collections.abc import Collection
from typing import Any

from skzinb._storage import version1
from skzinb._storage.encoding import Decoder, Encoder

FORMAT_VERSION = 2


def write_state(attributes: dict[str, Any], record: Any, version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Return the state of an estimator with these options and attributes, and this fitted record or None."""
    encode = Encoder()
    return {"format_version": version, "attributes": encode(attributes), "record": encode(record)}


def check_version(version: Any) -> None:
    """Refuse a format that this code cannot know."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was stored by a newer skzinb, in format {version}, and this one reads formats up to "
            f"{FORMAT_VERSION}. Upgrade skzinb."
        )


def read_state(state: dict[str, Any], options: Collection[str]) -> tuple[dict[str, Any], Any]:
    """Return the attributes and the record of a state in any released format. ``options`` are the estimator's."""
    if "format_version" not in state:
        state = write_state(*version1.migrate(state, options), version=2)
    check_version(state["format_version"])
    decode = Decoder()
    try:
        return decode(state["attributes"]), decode(state["record"])
    except (AttributeError, LookupError, SyntaxError, TypeError) as error:
        raise ValueError(
            f"The stored model is damaged ({error!r}). Restore it from a copy, or fit it again."
        ) from error
