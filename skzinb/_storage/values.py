"""How a stored state spells the values that options, levels and formulas can be, other than numbers and text."""

import ast
import datetime
import keyword
from collections.abc import Callable
from copy import deepcopy
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

_ROUTED_METHODS = ("fit", "predict", "score", "transform")
_BIT_GENERATORS = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}


def _write_expression(node: ast.expr) -> list[Any]:
    """Return an expression's text, and the names in it that Python could not read back, which it numbers."""
    if isinstance(node, ast.Name):
        return [None, node.id]
    node, hidden = deepcopy(node), list[str]()
    for name in (child for child in ast.walk(node) if isinstance(child, ast.Name)):
        if not (name.id.isidentifier() and name.id.isascii()) or keyword.iskeyword(name.id) or name.id[0] == "_":
            hidden.append(name.id)
            name.id = f"_{len(hidden) - 1}"
    return [ast.unparse(node), *hidden]


def _read_expression(text: str | None, *hidden: str) -> ast.expr:
    if text is None:
        return ast.Name(hidden[0])
    node = ast.parse(text, mode="eval").body
    for name in (child for child in ast.walk(node) if isinstance(child, ast.Name) and child.id[0] == "_"):
        name.id = hidden[int(name.id[1:])]
    return node


def _read_generator(state: dict[str, Any], seed: dict[str, Any] | None) -> np.random.Generator:
    # Resamples draw on children of the seed sequence, so that is part of the state.
    bits = _BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seed or {}))
    bits.state = state
    return np.random.Generator(bits)


def _read_random_state(state: dict[str, Any]) -> np.random.RandomState:
    out = np.random.RandomState(_read_generator(state, None).bit_generator)
    out.set_state(state)
    return out


def _read_requests(*by_method: dict[str, Any]) -> MetadataRequest:
    out = MetadataRequest(owner="a stored estimator")
    for method, requests in zip(_ROUTED_METHODS, by_method, strict=True):
        for name, alias in requests.items():
            getattr(out, method).add_request(param=name, alias=alias)
    return out


def _as_text(value: Any) -> list[Any]:
    return [str(value)]


# For each kind: its types, what takes a value to its items, and what takes those back. Subtypes come first.
VALUES: dict[str, tuple[Any, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda value: [list(value), list(value.values())], lambda *lists: dict(zip(*lists, strict=True))),
    "slice": (slice, lambda value: [value.start, value.stop], slice),
    "objects": (np.ndarray, lambda value: [value.tolist()], lambda items: np.array(items, object)),
    "list": ((pd.Index, pd.Series, range, set), lambda value: [list(value)], list),
    "expression": (ast.expr, _write_expression, _read_expression),
    "timestamp": (
        pd.Timestamp,
        lambda value: [value.isoformat(), value.unit],
        lambda at, unit: pd.Timestamp(at).as_unit(unit),
    ),
    "duration": (pd.Timedelta, lambda value: [value.to_timedelta64()], pd.Timedelta),
    "period": (
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda at, freq: pd.Period(ordinal=at, freq=freq),
    ),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "datetime": (datetime.datetime, _as_text, datetime.datetime.fromisoformat),
    "date": (datetime.date, _as_text, datetime.date.fromisoformat),
    "time": (datetime.time, _as_text, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda value: [value.days, value.seconds, value.microseconds],
        datetime.timedelta,
    ),
    "numpy time": ((np.datetime64, np.timedelta64), lambda value: [np.array([value])], lambda values: values[0]),
    "decimal": (Decimal, _as_text, Decimal),
    "uuid": (UUID, _as_text, UUID),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "generator": (
        np.random.Generator,
        lambda value: [value.bit_generator.state, getattr(value.bit_generator.seed_seq, "state", None)],
        _read_generator,
    ),
    "random state": (np.random.RandomState, lambda value: [value.get_state(legacy=False)], _read_random_state),
    "requests": (
        MetadataRequest,
        lambda value: [getattr(value, name).requests for name in _ROUTED_METHODS],
        _read_requests,
    ),
}
