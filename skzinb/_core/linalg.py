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
