"""Turn records and values into dicts, lists, arrays and text, and back."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from skzinb._families import FAMILIES, Family
from skzinb._storage.records import RECORDS
from skzinb._storage.values import VALUES

_PLAIN = {type(None), bool, int, float, str}
_KINDS = {cls: kind for kind, (cls, _) in RECORDS.items()}


def _family(name: str, options: dict[str, Any]) -> Family:
    if name not in FAMILIES:
        raise ValueError(f"The model's family {name!r} is not known. Import the module that defines it first.")
    return FAMILIES[name](**options)


_FAMILY: tuple[Any, dict[str, str]] = _family, {"name": "name", "options": "options"}


@dataclass(eq=False)
class Record:
    """A record by its stored names, which is how a migration describes one."""

    kind: str
    fields: dict[str, Any]


class Encoder:
    """Writes each record once, and by its ``id`` where it occurs again.

    A value of a type that the format does not know, such as a user's class, is left as it is.
    """

    def __init__(self) -> None:
        # Each record is kept, since a freed one's ``id`` could be reused.
        self._seen: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if type(value) in _PLAIN or (isinstance(value, np.ndarray) and value.dtype != object):
            return value
        if type(value) is list:
            return value if set(map(type, value)) <= _PLAIN else list(map(self, value))
        if isinstance(value, Record) or type(value) in _KINDS:
            return self._record(value)
        if isinstance(value, Family) and FAMILIES.get(getattr(value, "name", "")) is type(value):
            options = {field.name: getattr(value, field.name) for field in fields(value)}
            return self._record(Record("family", {"name": value.name, "options": options}))
        for kind, (types, items_of, _) in VALUES.items():
            if isinstance(value, types):
                return {"type": kind, "items": self(items_of(value))}
        return value.item() if isinstance(value, np.generic) else value

    def _record(self, value: Any) -> dict[str, Any]:
        if id(value) in self._seen:
            return {"same as": self._seen[id(value)][0]}
        number, record = len(self._seen), value
        self._seen[id(value)] = number, value
        if not isinstance(value, Record):
            kind = _KINDS[type(value)]
            record = Record(kind, {stored: getattr(value, name) for stored, name in RECORDS[kind][1].items()})
        return {
            "record": record.kind,
            "id": number,
            "fields": {name: self(item) for name, item in record.fields.items()},
        }


class Decoder:
    """Reads what an ``Encoder`` wrote. It calls only the classes of the format's two tables."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}

    def __call__(self, stored: Any) -> Any:
        if type(stored) is list:
            return list(stored) if set(map(type, stored)) <= _PLAIN else list(map(self, stored))
        if type(stored) is not dict:
            return stored
        if "same as" in stored:
            return self._seen[stored["same as"]]
        if "type" in stored:
            return VALUES[stored["type"]][2](*self(stored["items"]))
        cls, names = _FAMILY if stored["record"] == "family" else RECORDS[stored["record"]]
        self._seen[stored["id"]] = cls(**{names[name]: self(item) for name, item in stored["fields"].items()})
        return self._seen[stored["id"]]
