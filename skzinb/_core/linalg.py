"""Cholesky's method on stacks of plain matrices, where one that is not positive definite must not stop the rest."""

from contextlib import suppress
from math import prod

import numpy as np
from scipy.linalg import lapack

from skzinb._core import Array, thresholds


def _small_factors(matrices: Array) -> Array | None:
    """Return the lower factors of many small matrices, or None if they are not such or one has no factor."""
    width = matrices.shape[-1]
    if width <= thresholds.BATCHED_SOLVE_WIDTH and prod(matrices.shape[:-2]) > 2 * width:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    return None


def solve_positive(matrices: Array, targets: Array) -> Array:
    """Solve for columns that are the same for all the matrices, or for each one's. A failure gets NaN."""
    if matrices.ndim == 2:
        return solve_positive(matrices[None], targets)[0]
    if _small_factors(matrices) is not None:
        return np.linalg.solve(matrices, targets)
    out = np.empty((len(matrices), *targets.shape[-2:]))
    for i in range(len(out) if out.size else 0):
        _, solution, failure = lapack.dposv(matrices[i].T, targets[i] if targets.ndim == 3 else targets, 1)
        out[i] = np.nan if failure else solution
    return out


def whiten(matrices: Array) -> Array:
    """Return for each M the upper triangular W with W'MW = I, so that WW' is its inverse. A failure gets NaN."""
    if matrices.ndim == 2:
        return whiten(matrices[None])[0]
    if (factors := _small_factors(matrices)) is not None:
        return np.linalg.inv(factors.mT)
    out = np.empty(matrices.shape)
    for i in range(len(out) if out.size else 0):
        factor, failure = lapack.dpotrf(matrices[i].T, 1)
        out[i] = np.nan if failure else lapack.dtrtri(factor, 1)[0].T
    return out


def cholesky(matrix: Array) -> Array | None:
    """Return one matrix's lower factor, or None if it is not positive definite."""
    factor, failure = lapack.dpotrf(matrix.T, 1)
    return None if failure else factor


def unit_columns(width: int, positions: Array) -> Array:
    """Return some columns of the identity."""
    return 1.0 * (np.arange(width)[:, None] == positions)
