"""Linear algebra on stacks of symmetric matrices, where one bad member must not stop the rest."""

from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

import numpy as np
from scipy.linalg import lapack

from skzinb._core import Array
from skzinb._core.assembly import MIN_RUN, longest_run
from skzinb._core.structured import Bordered, by_level


def solve_positive(matrices: Any, targets: Array) -> Array:
    """Solve each system by Cholesky; one that is not positive definite gets NaN."""
    size, width = matrices.shape[:2]
    if isinstance(matrices, Bordered):
        return _solve_around(matrices, targets)
    if width > MIN_RUN and size and (bordered := _as_bordered(matrices)) is not None:
        return _solve_around(bordered, targets)
    if size > 2 * width and width <= 16:
        # For tiny systems the loop below costs more than factorising twice.
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(matrices)
            return np.linalg.solve(matrices, targets)
    out = np.empty((size, *targets.shape[-2:]))
    for i in range(size if out.size else 0):
        _, solution, failure = lapack.dposv(matrices[i].T, targets[i] if targets.ndim == 3 else targets, 1)
        out[i] = np.nan if failure else solution
    return out


def _as_bordered(matrices: Array) -> Bordered | None:
    """Find a run of most of the columns that do not touch one another, as a category's do not."""
    width = matrices.shape[1]
    # Such a run would hold the middle column.
    if np.count_nonzero(matrices[0, width // 2]) > width // 2 + 1:
        return None
    touching = matrices[0] != 0 if len(matrices) == 1 else matrices.any(axis=0)
    # In this view row i starts just right of the diagonal and ends on the next diagonal entry.
    nearest = np.arange(1, width) + touching.ravel()[1:].reshape(width - 1, width + 1).argmax(axis=1)
    run = longest_run(nearest.clip(max=width))
    if run.stop - run.start <= width // 2:
        return None
    return Bordered((run,), matrices.diagonal(axis1=1, axis2=2)[:, None, None, run], np.delete(matrices, run, axis=1))


def level_rotations(blocks: Array) -> Array:
    """Return the eigenvectors of each level's block, as the columns of blocks of the same shape."""
    if blocks.shape[-2] == 1:
        return np.ones(blocks.shape)
    # The smaller of the two angles keeps a tiny eigenvalue accurate beside a large one.
    between, apart = blocks[..., 0, 1, :], blocks[..., 0, 0, :] - blocks[..., 1, 1, :]
    angle = np.arctan2(2 * between * np.copysign(1, apart), np.abs(apart)) / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([np.stack([cos, -sin], -2), np.stack([sin, cos], -2)], -3)


def level_forms(blocks: Array, directions: Array) -> Array:
    """Return v' B v for each direction v of each level, with shape (..., directions, levels)."""
    return np.einsum("...acl,...abl,...bcl->...cl", directions, blocks, directions)


def level_inverse(directions: Array, curvature: Array) -> Array:
    """Return the inverse of blocks that have this curvature in these directions."""
    return np.einsum("...acl,...bcl->...abl", directions / curvature[..., None, :, :], directions)


def _eliminate_levels(matrices: Bordered) -> tuple[Array, Array, Array, Array]:
    """Return the levels' curvatures and inverse blocks, how they follow the other unknowns, and those ones' matrix."""
    curvature = level_forms(matrices.inner, directions := level_rotations(matrices.inner))
    inverse = level_inverse(directions, np.where(curvature > 0, curvature, np.nan))
    ratios = by_level(inverse, (beside := matrices.border[..., matrices.run]).mT)
    return curvature, inverse, ratios, matrices.border[..., matrices.rest] - beside @ ratios


def _without_downdate(matrices: Bordered) -> Bordered:
    return matrices if matrices.downdate is None else matrices.augmented(np.ones(matrices.downdate.shape[:-1]))


def _solve_around(matrices: Bordered, targets: Array) -> Array:
    """Eliminate the levels first, which leaves a small system."""
    width, matrices = matrices.shape[-1], _without_downdate(matrices)
    if extra := matrices.shape[-1] - width:
        targets = np.concatenate([targets, np.zeros((*targets.shape[:-2], extra, targets.shape[-1]))], axis=-2)
    run, rest, (_, inverse, ratios, remainder) = matrices.run, matrices.rest, _eliminate_levels(matrices)
    out = np.empty((len(matrices), *targets.shape[-2:]))
    out[:, rest] = solve_positive(remainder, targets[..., rest, :] - ratios.mT @ targets[..., run, :])
    out[:, run] = by_level(inverse, targets[..., run, :]) - ratios @ out[:, rest]
    return out[:, :width]


def log_determinant(matrices: Any) -> Array:
    """Return the logarithm of each determinant's absolute value."""
    if not isinstance(matrices, Bordered):
        return np.linalg.slogdet(matrices)[1]
    curvature, _, _, remainder = _eliminate_levels(_without_downdate(matrices))
    return np.log(np.abs(curvature)).sum(axis=(-2, -1)) + np.linalg.slogdet(remainder)[1]


def is_positive(matrices: Any) -> Array:
    """Say which matrices are positive definite."""
    return ~np.isnan(np.add.reduce(solve_positive(matrices, np.ones((matrices.shape[1], 1))), axis=(1, 2)))


def cholesky(matrix: Array) -> Array | None:
    """Return one matrix's lower factor, or None if it is not positive definite."""
    factor, failure = lapack.dpotrf(matrix.T, 1)
    return None if failure else factor


def solve_factored(factor: Array, rows: Array) -> Array:
    """Solve for each row, given a lower Cholesky factor."""
    return lapack.dpotrs(factor, rows.T, 1)[0].T


def inverse_of_positive(matrix: Array, factor: Array | None = None) -> Array | None:
    """Return the inverse of one matrix, whose factor may be known, or None if it is not positive definite."""
    if factor is None and len(matrix) > MIN_RUN and (bordered := _as_bordered(matrix[None])) is not None:
        inverse = _solve_around(bordered, np.eye(len(matrix)))[0]
    elif factor is None and (factor := cholesky(matrix)) is None:
        return None
    else:
        root = lapack.dtrtri(factor, 1)[0]
        inverse = root.T.dot(root)
    return inverse if isfinite(inverse.trace()) else None


def whiten(metric: Any) -> Array:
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
