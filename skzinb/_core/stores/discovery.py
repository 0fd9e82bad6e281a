"""Find the structure in columns that came as plain numbers, such as one-hot ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.assembly import MIN_RUN, longest_run
from skzinb._core.stores.band import Band, Layout
from skzinb._core.stores.base import Store
from skzinb._core.stores.dense import Dense
from skzinb._core.stores.sparse import FULL, Sparse
from skzinb._core.threads import row_slices, thread_map

# Rows that show how full the columns are. A wrong guess costs only time.
_GLANCE = 256
_FEWEST_THIN_COLUMNS, _MOST_ENTRIES_A_ROW = 40, 7


def by_structure(store: Store) -> list[tuple[Store, Array]] | None:
    """Split a store into full columns, a large category and sparse columns, each with its positions; or return None."""
    width, n_rows = store.shape
    if width < _FEWEST_THIN_COLUMNS or n_rows < 4 * _GLANCE or not store.stands_alone:
        return None
    if isinstance(store, Dense):
        shares = (store.values[:, :: n_rows // _GLANCE] != 0).mean(axis=1)
        thin = shares < FULL
        if thin.sum() < max(_FEWEST_THIN_COLUMNS, width / 2) or shares @ thin > _MOST_ENTRIES_A_ROW:
            return None
        entries = _entries(store.values, thin)
    elif isinstance(store, Sparse) and store.matrix.has_canonical_format:
        indices, ends = store.matrix.indices, store.matrix.indptr[: _GLANCE + 1]
        thin = np.bincount(indices[: ends[-1]], minlength=width) < FULL * _GLANCE
        if thin.all() and _category(indices[: ends[-1]], ends, width) is None:
            return None
        entries = store.matrix[:, thin]
    else:
        return None
    full, out = np.flatnonzero(~thin), _split(entries, np.flatnonzero(thin))
    return [(Dense(np.ascontiguousarray(store.select(full).columns())), full), *out] if full.size else out


def _entries(values: Array, chosen: Array) -> Any:
    """Return some columns of a dense store as a CSR array, in a fraction of the time that scipy takes."""
    place = chosen.cumsum() - 1

    def of(rows: slice) -> Any:
        own = values[:, rows]
        order: Any = "F" if own.strides[0] < own.strides[1] else "C"
        found = np.unravel_index(np.flatnonzero((own != 0).ravel(order)), own.shape, order)
        columns, at = (index[chosen[found[0]]].astype(np.int32) for index in found)
        return sp.csr_array((own[columns, at], (at, place[columns].astype(np.int32))), (own.shape[1], place[-1] + 1))

    return sp.vstack(list(thread_map(of, row_slices(values.shape[1], 2**22 // len(values)))), format="csr")


def _category(indices: Array, ends: Array, width: int) -> slice | None:
    """Return a long run of a CSR array's columns in which no row has two entries, if there is one."""
    if width <= MIN_RUN:
        return None
    following, nearest = np.append(indices[1:], [width, width]), np.full(width, width)
    following[ends[1:] - 1] = width
    np.minimum.at(nearest, indices, following[: len(indices)])
    run = longest_run(nearest)
    return run if run.stop - run.start > MIN_RUN else None


def _split(entries: Any, positions: Array) -> list[tuple[Store, Array]]:
    if (run := _category(entries.indices, entries.indptr, len(positions))) is None:
        return [(Sparse(entries), positions)] * bool(positions.size)
    own, rest = entries[:, run].tocoo(), np.delete(np.arange(len(positions)), run)
    # Code 0 is for the rows without an entry.
    codes, values = np.zeros(own.shape[0], np.intp), np.ones((1, own.shape[0]))
    codes[own.row], values[0, own.row] = own.col + 1, own.data
    band = Band(codes, None if (values == 1).all() else values, Layout(own.shape[1] + 1, 1, slice(1, None)))
    return [(band, positions[run]), *_split(entries[:, rest], positions[rest])]
