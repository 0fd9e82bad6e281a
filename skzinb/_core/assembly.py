"""Put the blocks of symmetric matrices together, keeping the structure of a large category."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.structured import Bordered

# A narrower diagonal block saves less than its bookkeeping costs.
MIN_RUN = 150
# The rows and the columns, each a slice or positions, and an array or a ``Bordered``.
Placed = tuple[Any, Any, Any]


def block_index(rows: slice | Array, columns: slice | Array) -> tuple[Any, ...]:
    """Return the index of a block of a matrix, or of each matrix in a stack."""
    return ..., rows if isinstance(rows, slice) or isinstance(columns, slice) else rows[:, None], columns


def shifted(index: Any, by: int) -> Any:
    """Return the positions moved on."""
    return slice(index.start + by, index.stop + by) if isinstance(index, slice) else index + by


def longest_run(nearest: Array) -> slice:
    """Return the longest run of columns that do not touch, given the next column that each one touches."""
    ends = np.minimum.accumulate(nearest[::-1])[::-1]
    first = int((ends - np.arange(len(ends))).argmax())
    return slice(first, int(ends[first]))


def symmetric(width: int, blocks: Sequence[Placed]) -> Any:
    """Build symmetric matrices from the blocks in one triangle. They are ``Bordered`` if runs have most columns."""
    if len(blocks) == 1 and isinstance(blocks[0][2], np.ndarray) and isinstance(blocks[0][0], slice):
        return blocks[0][2]
    stack = blocks[0][2].shape[:-2]
    if width > MIN_RUN:
        blocks = [piece for block in blocks for piece in _pieces(*block)]
        runs = _runs(blocks)
        if sum(run.stop - run.start for run in runs) > width / 2:
            return _around(runs, stack, width, blocks)
    out = np.zeros((*stack, width, width))
    for rows, columns, block in blocks:
        out[block_index(rows, columns)] = block = np.asarray(block)
        if rows is not columns:
            out[block_index(columns, rows)] = block.mT
    return out


def _pieces(rows: Any, columns: Any, block: Any) -> list[Placed]:
    """Split a bordered block into diagonal and plain ones."""
    if not (isinstance(block, Bordered) and isinstance(rows, slice) and isinstance(columns, slice)):
        return [(rows, columns, np.asarray(block))]
    if block.n_levels == block.shape[-1]:
        return [(rows, columns, block)]
    runs = combinations_with_replacement(enumerate(shifted(run, rows.start) for run in block.runs), 2)
    diagonals = [(i, j, Bordered.of_diagonal(block.inner[..., a, b, :])) for (a, i), (b, j) in runs]
    return [*diagonals, (block.rest + rows.start, columns, block.border)]


def _is(index: Any, run: slice) -> bool:
    return isinstance(index, slice) and index == run


def _runs(blocks: Sequence[Placed]) -> tuple[slice, ...]:
    """Return the longest diagonal block's columns, and those of another that touches it only level by level."""
    lengths = [(own.n_levels, i) for i, j, own in blocks if isinstance(own, Bordered) and i == j]
    longest = max((length for length, _ in lengths), default=0)
    if longest <= MIN_RUN:
        return ()
    first, *others = sorted((rows for length, rows in lengths if length == longest), key=lambda run: run.start)
    plain = [(rows, columns) for rows, columns, own in blocks if not isinstance(own, Bordered)]
    for other in others:
        if not any(_is(i, a) and _is(j, b) for i, j in plain for a, b in ((first, other), (other, first))):
            return first, other
    return (first,)


def _around(runs: tuple[slice, ...], stack: tuple[int, ...], width: int, blocks: Sequence[Placed]) -> Bordered:
    count, levels = len(runs), runs[0].stop - runs[0].start
    out = Bordered(runs, np.zeros((*stack, count, count, levels)), np.zeros((*stack, width - count * levels, width)))
    border_row = np.full(width, -1)
    border_row[out.rest] = np.arange(len(out.rest))
    for rows, columns, block in blocks:
        if isinstance(block, Bordered) and rows in runs and columns in runs:
            a, b = runs.index(rows), runs.index(columns)
            out.inner[..., a, b, :] = out.inner[..., b, a, :] = block.inner[..., 0, 0, :]
            continue
        block = np.asarray(block)
        for i, j, values in [(rows, columns, block), (columns, rows, block.mT)][: 1 + (rows is not columns)]:
            if (outside := border_row[i] >= 0).any():
                out.border[block_index(border_row[i][outside], j)] = values[..., outside, :]
    return out
