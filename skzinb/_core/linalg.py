"""Linear algebra on stacks of symmetric matrices, where one bad member must not stop the rest."""

from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from skzinb._core import Array
from skzinb._core.structured import MIN_RUN, Bordered, LowRank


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
    ends = np.minimum.accumulate(nearest.clip(max=width)[::-1])[::-1]
    first = int((ends - np.arange(width - 1)).argmax())
    if ends[first] - first <= width // 2:
        return None
    run = slice(first, int(ends[first]))
    return Bordered(run, matrices.diagonal(axis1=1, axis2=2)[:, run], np.delete(matrices, run, axis=1))


def _solve_around(matrices: Bordered, targets: Array) -> Array:
    """Eliminate the diagonal block first, which leaves a small system."""
    run, rest, border = matrices.run, matrices.rest, matrices.border
    diagonal = np.where(matrices.inner > 0, matrices.inner, np.nan)[..., None]
    ratios = border[..., run].mT / diagonal
    out = np.empty((len(border), *targets.shape[-2:]))
    out[:, rest] = solve_positive(
        border[..., rest] - border[..., run] @ ratios, targets[..., rest, :] - ratios.mT @ targets[..., run, :]
    )
    out[:, run] = targets[..., run, :] / diagonal - ratios @ out[:, rest]
    return out


def is_positive(matrices: Any) -> Array:
    """Say which matrices are positive definite."""
    return ~np.isnan(np.add.reduce(solve_positive(matrices, np.ones((matrices.shape[1], 1))), axis=(1, 2)))


def inverse_of_positive(matrix: Array) -> Array | None:
    """Return the inverse of one matrix, or None if it is not positive definite."""
    if len(matrix) > MIN_RUN and (bordered := _as_bordered(matrix[None])) is not None:
        inverse = _solve_around(bordered, np.eye(len(matrix)))[0]
    else:
        factor, failure = lapack.dpotrf(matrix.T, 1)
        if failure:
            return None
        root = lapack.dtrtri(factor, 1, overwrite_c=True)[0]
        inverse = root.T.dot(root)
    return inverse if isfinite(inverse.trace()) else None


def whiten(metric: Any) -> Array:
    """Return W with W' metric W = I."""
    return lapack.dtrtri(np.linalg.cholesky(metric).T)[0] if len(metric) else metric


class Axes(NamedTuple):
    """Directions of unit length in a metric, in which a matrix (or each of a stack) is diagonal.

    Attributes
    ----------
    curvature : ndarray of shape (..., directions)
        That diagonal: for ``vectors`` first, then for ``singles``.
    vectors : ndarray of shape (..., p, k)
    singles, steps : ndarray
        The directions that move one parameter, as those of a bordered matrix's run do: which, and how far.
    """

    curvature: Array
    vectors: Array
    singles: Array
    steps: Array

    def slopes(self, gradient: Array) -> Array:
        """Return the derivatives along the directions."""
        slopes = (gradient[..., None, :] @ self.vectors)[..., 0, :]
        return np.concatenate([slopes, gradient[..., self.singles] * self.steps], -1) if self.singles.size else slopes

    def step(self, moves: Array) -> Array:
        """Return the sum of moves along the directions."""
        count = self.vectors.shape[-1]
        out = (self.vectors @ moves[..., :count, None])[..., 0]
        if self.singles.size:
            out[..., self.singles] += moves[..., count:] * self.steps
        return out

    def below(self, floor: float) -> Array:
        """Return the directions with less curvature than this, as columns."""
        chosen, (width, count) = self.curvature < floor, self.vectors.shape
        singles = (np.arange(width)[:, None] == self.singles[chosen[count:]]) * self.steps[chosen[count:]]
        return np.hstack([self.vectors[:, chosen[:count]], singles])

    def inverse(self) -> Any:
        """Return the inverse on these directions, with each curvature taken as positive."""
        spread, (width, count) = 1 / np.sqrt(np.abs(self.curvature)), self.vectors.shape
        inner = np.zeros(width)
        inner[self.singles] = (spread[count:] * self.steps) ** 2
        out = LowRank(inner, self.vectors * spread[:count])
        return out if self.singles.size else out.toarray()


def principal_axes(matrices: Any, metric: Any, whitener: Array | None = None, fixed: Array | None = None) -> Axes:
    """Diagonalise a stack, or one matrix on what the ``fixed`` directions leave.

    A plain matrix gets its eigenvectors in the metric. A bordered one gets its run's own columns and
    the eigenvectors of what they leave, which is all that the solver needs and takes O(p) time.
    """
    singles, steps, curvature = np.zeros(0, np.intp), np.zeros(0), None
    rest: Any = slice(None)
    if isinstance(matrices, Bordered):
        basis, rest, run = _conjugate_to_run(matrices, metric), matrices.rest, matrices.run
        free = np.ones(run.stop - run.start, bool)
        if fixed is not None:
            lone = ~fixed[rest].any(axis=0)
            free[fixed[run, lone].nonzero()[0]], fixed = False, fixed[:, ~lone]
        singles = np.flatnonzero(free) + run.start
        steps = 1 / np.sqrt(metric.diagonal()[singles])
        curvature = matrices.inner[..., free] * steps**2
    else:
        basis = whiten(metric) if whitener is None else whitener
    if fixed is not None and fixed.size:
        basis = basis @ np.linalg.qr(np.linalg.solve(basis[rest], fixed[rest]), mode="complete")[0][:, fixed.shape[1] :]
    values, vectors = np.linalg.eigh(basis.mT @ (matrices @ basis))
    values = values if curvature is None else np.concatenate([values, curvature], axis=-1)
    return Axes(values, basis @ vectors, singles, steps)


def _conjugate_to_run(matrices: Bordered, metric: Any) -> Array:
    """Return a basis, orthonormal in the metric, of the steps that leave the run's slopes as they are."""
    run, rest = matrices.run, matrices.rest
    sizes = np.sqrt(metric.diagonal())
    ratios = matrices.border[..., run].mT / matrices.inner[..., None] / sizes[rest]
    basis = np.zeros((*matrices.shape[:-1], len(rest)))
    basis[..., rest, np.arange(len(rest))] = 1 / sizes[rest]
    # A column with no curvature, or next to none where a mixture's cancels, is left uncoupled.
    basis[..., run, :] = np.where((np.abs(ratios) * sizes[run, None] < 1e4).all(axis=-1, keepdims=True), -ratios, 0)
    values, vectors = np.linalg.eigh(basis.mT @ (metric @ basis))
    return basis @ (vectors / np.sqrt(np.maximum(values, 1e-16 * values[..., -1:]))[..., None, :])


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """Join matrices along a diagonal, several times quicker than scipy does for small ones."""
    out = np.zeros((sum(block.shape[0] for block in blocks), sum(block.shape[1] for block in blocks)))
    row = column = 0
    for block in blocks:
        out[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return out
