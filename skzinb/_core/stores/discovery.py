"""Find the structure in columns that came as plain numbers, such as one-hot ones."""

from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, thresholds
from skzinb._core.information.assembly import longest_category
from skzinb._core.stores.band import Band, BandLayout
from skzinb._core.stores.base import Store
from skzinb._core.stores.dense import Dense
from skzinb._core.stores.sparse import Sparse
from skzinb._core.threads import row_slices, thread_map


def by_structure(store: Store) -> list[tuple[Store, Array]] | None:
    """Split a store into full columns, a large category and sparse columns, each with its positions; or return None."""
    (width, n_rows), sampled = store.shape, thresholds.SAMPLED_ROWS
    if width < thresholds.WIDE_STORE_COLUMNS or n_rows < 4 * sampled or not store.stands_alone:
        return None
    # A few rows show how full the columns are, and a wrong guess costs only time.
    if isinstance(store, Dense):
        shares = (store.values[:, :: n_rows // sampled] != 0).mean(axis=1)
        thin = shares < thresholds.SPARSE_SHARE
        too_few = thin.sum() < max(thresholds.WIDE_STORE_COLUMNS, width / 2)
        if too_few or shares @ thin > thresholds.SPARSE_ENTRIES_PER_ROW:
            return None
        entries = _entries(store.values, thin)
    elif isinstance(store, Sparse) and store.matrix.has_canonical_format:
        first = store.matrix[:sampled]
        thin = np.bincount(first.indices, minlength=width) < thresholds.SPARSE_SHARE * sampled
        if thin.all() and _large_category(first) is None:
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
        piece = values[:, rows]
        order: Any = "F" if piece.strides[0] < piece.strides[1] else "C"
        found = np.unravel_index(np.flatnonzero((piece != 0).ravel(order)), piece.shape, order)
        columns, at = (index[chosen[found[0]]].astype(np.int32) for index in found)
        shape = piece.shape[1], place[-1] + 1
        return sp.csr_array((piece[columns, at], (at, place[columns].astype(np.int32))), shape)

    pieces = row_slices(values.shape[1], 2 * thresholds.MEMORY_CELLS // len(values))
    return sp.vstack(list(thread_map(of, pieces)), format="csr")


def _large_category(entries: Any) -> slice | None:
    """Return a long run of a CSR array's columns in which no row has two entries, if there is one."""
    if entries.shape[1] <= thresholds.ARROW_LEVELS:
        return None
    run = longest_category(entries.tocoo(copy=False).row, entries.indices, entries.shape[1])
    return run if run.stop - run.start > thresholds.ARROW_LEVELS else None


def _split(entries: Any, positions: Array) -> list[tuple[Store, Array]]:
    if (run := _large_category(entries)) is None:
        return [(Sparse(entries), positions)] * bool(positions.size)
    levels, rest = entries[:, run].tocoo(), np.delete(np.arange(len(positions)), run)
    # Code 0 is for the rows without an entry.
    codes, values = np.zeros(levels.shape[0], np.intp), np.ones((1, levels.shape[0]))
    codes[levels.row], values[0, levels.row] = levels.col + 1, levels.data
    band = Band(codes, None if (values == 1).all() else values, BandLayout(levels.shape[1] + 1, 1, slice(1, None)))
    return [(band, positions[run]), *_split(entries[:, rest], positions[rest])]
