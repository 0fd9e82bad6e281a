"""Linear algebra on stacks of small symmetric matrices, where one bad member must not stop the rest."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from skzinb._core import Array


def solve_positive(matrices: Array, targets: Array) -> Array:
    """Solve each system by Cholesky; one that is not positive definite gets NaN."""
    size, width = matrices.shape[:2]
    out = np.full((size, *targets.shape[-2:]), np.nan)
    if not out.size:
        return out
    if width > 150 and (run := _diagonal_run(matrices)).stop - run.start > width // 2:
        return _solve_around(matrices, np.broadcast_to(targets, out.shape), run)
    if size > 2 * width and width <= 16:
        # For tiny systems the loop below costs more than factorising twice.
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(matrices)
            return np.linalg.solve(matrices, targets)
    for i in range(size):
        _, solution, failure = lapack.dposv(matrices[i].T, targets[i] if targets.ndim == 3 else targets, lower=1)
        if not failure:
            out[i] = solution
    return out


def _diagonal_run(matrices: Array) -> slice:
    """Return the longest run of columns that do not touch one another, as a category's do not."""
    width = matrices.shape[1]
    touching = matrices[0] != 0 if len(matrices) == 1 else matrices.any(axis=0)
    # In this view row i starts just right of the diagonal and ends on the next diagonal entry.
    nearest = np.arange(1, width) + touching.ravel()[1:].reshape(width - 1, width + 1).argmax(axis=1)
    ends = np.minimum.accumulate(nearest.clip(max=width)[::-1])[::-1]
    first = int((ends - np.arange(width - 1)).argmax())
    return slice(first, int(ends[first]))


def _solve_around(matrices: Array, targets: Array, run: slice) -> Array:
    """Eliminate a diagonal block first, which leaves a small system."""
    rest = np.delete(np.arange(matrices.shape[1]), run)
    diagonal = matrices.diagonal(axis1=1, axis2=2)[:, run, None]
    diagonal, rows = np.where(diagonal > 0, diagonal, np.nan), matrices[:, rest]
    ratios = rows[:, :, run].mT / diagonal
    out = np.empty(targets.shape)
    out[:, rest] = solve_positive(
        rows[:, :, rest] - rows[:, :, run] @ ratios, targets[:, rest] - ratios.mT @ targets[:, run]
    )
    out[:, run] = targets[:, run] / diagonal - ratios @ out[:, rest]
    return out


def is_positive(matrices: Array) -> Array:
    """Say which matrices are positive definite."""
    return ~np.isnan(solve_positive(matrices, np.ones((matrices.shape[1], 1))).sum(axis=(1, 2)))


def whiten(metric: Array) -> Array:
    """Return W with W' metric W = I."""
    return lapack.dtrtri(np.linalg.cholesky(metric).T)[0] if len(metric) else metric


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """Join matrices along a diagonal, several times quicker than scipy does for small ones."""
    out = np.zeros((sum(block.shape[0] for block in blocks), sum(block.shape[1] for block in blocks)))
    row = column = 0
    for block in blocks:
        out[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return out
