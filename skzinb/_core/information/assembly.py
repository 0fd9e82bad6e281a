"""Put an information matrix together from its blocks, as an arrow if a large category allows it."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._core.information.arrow import ArrowInformation
from skzinb._core.information.base import DenseInformation, Information, block_index


class Placed(NamedTuple):
    """A block, as an array or an ``Information``, with its rows and columns as slices or positions."""

    rows: Any
    columns: Any
    block: Any


def entries(block: Array | Information) -> Array:
    """Return a block as an array."""
    return block if isinstance(block, np.ndarray) else block.dense()


def shifted(index: Any, by: int) -> Any:
    """Return the positions moved on."""
    return slice(index.start + by, index.stop + by) if isinstance(index, slice) else index + by


def longest_category(rows: Array, columns: Array, width: int) -> slice:
    """Return the longest run of columns that share no row, given where the entries are, row by row from the left.

    This is how a category is recognised wherever it came as plain columns.
    """
    neighbours, nearest = rows[1:] == rows[:-1], np.full(width, width)
    np.minimum.at(nearest, columns[:-1][neighbours], columns[1:][neighbours])
    ends = np.minimum.accumulate(nearest[::-1])[::-1]
    first = int((ends - np.arange(width)).argmax())
    return slice(first, int(ends[first]))


def assemble(width: int, blocks: Sequence[Placed]) -> Information:
    """Build symmetric matrices from the blocks in one triangle."""
    rows, _, first = blocks[0]
    if len(blocks) == 1 and isinstance(first, np.ndarray) and isinstance(rows, slice):
        return DenseInformation(first)
    stack = first.shape[:-2] if isinstance(first, np.ndarray) else first.diagonal().shape[:-1]
    if width > thresholds.ARROW_LEVELS:
        blocks = [piece for block in blocks for piece in _pieces(*block)]
        runs = _runs(blocks)
        if sum(run.stop - run.start for run in runs) > width / 2:
            return _arrow(runs, stack, width, blocks)
    out = np.zeros((*stack, width, width))
    for rows, columns, block in blocks:
        out[block_index(rows, columns)] = block = entries(block)
        if rows is not columns:
            out[block_index(columns, rows)] = block.mT
    return DenseInformation(out)


def _pieces(rows: Any, columns: Any, block: Any) -> list[Placed]:
    """Split a block into diagonal ones, which stay arrows, and arrays."""
    in_runs = isinstance(rows, slice) and isinstance(columns, slice)
    if not (in_runs and isinstance(block, ArrowInformation) and not block.weights.size):
        return [Placed(rows, columns, entries(block))]
    if block.n_levels == block.width:
        return [Placed(rows, columns, block)]
    runs = combinations_with_replacement(enumerate(shifted(run, rows.start) for run in block.runs), 2)
    diagonals = [Placed(i, j, ArrowInformation.of_diagonal(block.blocks[..., a, b, :])) for (a, i), (b, j) in runs]
    return [*diagonals, Placed(block.outside + rows.start, columns, block.border)]


def _runs(pieces: Sequence[Placed]) -> tuple[slice, ...]:
    """Return the longest diagonal block's columns, and those of another that touches it only level by level."""
    lengths = [(block.n_levels, i) for i, j, block in pieces if isinstance(block, ArrowInformation) and i == j]
    longest = max((length for length, _ in lengths), default=0)
    if longest <= thresholds.ARROW_LEVELS:
        return ()
    first, *others = sorted((rows for length, rows in lengths if length == longest), key=lambda run: run.start)
    in_runs = (piece for piece in pieces if isinstance(piece.rows, slice) and isinstance(piece.columns, slice))
    filled = [(rows, columns) for rows, columns, block in in_runs if isinstance(block, np.ndarray)]
    return (first, *[run for run in others if (first, run) not in filled and (run, first) not in filled][:1])


def _arrow(runs: tuple[slice, ...], stack: tuple[int, ...], width: int, pieces: Sequence[Placed]) -> ArrowInformation:
    out = ArrowInformation.of(runs, np.zeros((*stack, len(runs), len(runs), runs[0].stop - runs[0].start)), None, width)
    border_row = np.full(width, -1)
    border_row[out.outside] = np.arange(len(out.outside))
    for rows, columns, block in pieces:
        if isinstance(block, ArrowInformation) and rows in runs and columns in runs:
            a, b = runs.index(rows), runs.index(columns)
            out.blocks[..., a, b, :] = out.blocks[..., b, a, :] = block.blocks[..., 0, 0, :]
            continue
        block = entries(block)
        for i, j, values in [(rows, columns, block), (columns, rows, block.mT)][: 1 + (rows is not columns)]:
            if (outside := border_row[i] >= 0).any():
                out.border[block_index(border_row[i][outside], j)] = values[..., outside, :]
    return out
