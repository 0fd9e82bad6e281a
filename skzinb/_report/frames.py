"""Build result frames. For a small model, pandas' handling of text labels would cost more than the statistics."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

_MOST_CACHED = 500


@lru_cache(maxsize=128)
def _cached_index(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(labels)


def _index(labels: Sequence[str]) -> pd.Index:
    return _cached_index(tuple(labels)).view() if len(labels) <= _MOST_CACHED else pd.Index(labels)


def number_frame(columns: Any, names: Sequence[str], index: Any = None) -> pd.DataFrame:
    """Return a frame that takes over an array with one row for each column."""
    return pd.DataFrame(np.asarray(columns, float).T, index, _index(names), copy=False)


def labelled_frame(labels: dict[str, Sequence[str]], columns: Any, names: Sequence[str]) -> pd.DataFrame:
    """Return a frame of text columns followed by numeric ones."""
    texts = [_index(own).array.copy() for own in labels.values()]
    frame = pd.DataFrame(dict(enumerate([*texts, *np.array(columns, float)])), pd.RangeIndex(len(texts[0])), copy=False)
    frame.columns = _index([*labels, *names])
    return frame
