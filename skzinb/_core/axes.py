"""The directions in which an information matrix is diagonal, for where Cholesky's method fails or is not enough."""

from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array
from skzinb._core.assembly import symmetric
from skzinb._core.linalg import level_forms, level_inverse, level_rotations, solve_positive, whiten
from skzinb._core.structured import Bordered, LowRank, by_level, joined


class Axes(NamedTuple):
    """Directions of unit length in a metric, in which a matrix (or each of a stack) is diagonal.

    Attributes
    ----------
    curvature : ndarray of shape (..., directions)
        That diagonal: for ``vectors`` first, then for any levels. It is infinite in a level's fixed direction.
    vectors : ndarray of shape (..., p, k)
    runs : tuple of slice
        Those of a bordered matrix.
    levels : ndarray of shape (..., runs, runs, levels)
        As columns, the directions that move one level.
    """

    curvature: Array
    vectors: Array
    runs: tuple[slice, ...] = ()
    levels: Array = np.zeros((0, 0, 0))

    def slopes(self, gradients: Array) -> Array:
        """Return the derivatives along the directions, for each column."""
        slopes = self.vectors.mT @ gradients
        if not self.runs:
            return slopes
        own = by_level(self.levels.swapaxes(-3, -2), gradients[..., joined(self.runs), :])
        return np.concatenate([slopes, own], -2)

    def steps(self, moves: Array) -> Array:
        """Return, for each column of moves along the directions, their sum."""
        count = self.vectors.shape[-1]
        out = self.vectors @ moves[..., :count, :]
        if self.runs:
            out[..., joined(self.runs), :] += by_level(self.levels, moves[..., count:, :])
        return out

    def below(self, floor: float) -> Array:
        """Return the directions with less curvature than this, as columns."""
        return self.steps(1.0 * (np.arange(len(self.curvature))[:, None] == np.flatnonzero(self.curvature < floor)))

    def row_root(self) -> Array:
        """Return R such that |x R|² is x' M⁻¹ x for a row x that is in at most one level. It has few columns."""
        count, levels = self.vectors.shape[-1], self.levels.shape[-1]
        # Since a row meets one level, all the levels can share a column.
        column = np.append(np.arange(count), count + np.arange(len(self.runs)).repeat(levels))
        return self.steps((column[:, None] == np.arange(column[-1] + 1)) / np.sqrt(self.curvature)[:, None])

    def inverse(self) -> Any:
        """Return the inverse on these directions, with each curvature taken as positive."""
        bend, (width, count), runs = np.abs(self.curvature), self.vectors.shape, self.runs
        out = LowRank(np.zeros(width), self.vectors / np.sqrt(bend[:count]))
        if not runs:
            return out.toarray()
        blocks = level_inverse(self.levels, bend[count:].reshape(len(runs), -1))
        out.inner[joined(runs)] = blocks.diagonal().T.ravel()
        out.pairs = (runs[0], runs[1], blocks[0, 1]) if len(runs) == 2 else None
        return out


def principal_axes(matrices: Any, metric: Any, whitener: Array | None = None, fixed: Array | None = None) -> Axes:
    """Diagonalise a stack, or one matrix on what the ``fixed`` directions leave.

    A plain matrix gets its eigenvectors in the metric. A bordered one gets those of each level and
    of what the levels leave, which is all that the solver needs and takes O(p) time.
    """
    if not isinstance(matrices, Bordered):
        return Axes(*_diagonalised(matrices, whiten(metric) if whitener is None else whitener, slice(None), fixed))
    if matrices.downdate is not None:
        return _downdated_axes(matrices, metric, fixed)
    sizes, held = np.sqrt(metric.diagonal()), None
    if fixed is not None:
        lone = ~fixed[matrices.rest].any(axis=0)
        held, fixed = fixed[matrices.run][:, lone], fixed[:, ~lone]
    levels, free = _level_directions(matrices, sizes, held)
    curvature = level_forms(matrices.inner, levels).reshape(*matrices.shape[:-2], free.size)
    basis = _conjugate_to_levels(matrices, levels, curvature, metric, sizes)
    values, vectors = _diagonalised(matrices, basis, matrices.rest, fixed)
    return Axes(np.concatenate([values, np.where(free, curvature, np.inf)], axis=-1), vectors, matrices.runs, levels)


def _downdated_axes(matrices: Bordered, metric: Any, fixed: Array | None) -> Axes:
    """Diagonalise the augmented matrices, scaled so that the new unknowns move about as far as the others."""
    assert matrices.downdate is not None
    (rank, width), scales = matrices.downdate.shape[-2:], np.sqrt(matrices.downdate**2 @ (1 / metric.diagonal()))
    own, new = slice(0, width), slice(width, width + rank)
    metric = symmetric(new.stop, [(own, own, metric), (new, new, np.eye(rank))])
    fixed = None if fixed is None else np.pad(fixed, ((0, rank), (0, 0)))
    axes = principal_axes(matrices.augmented(np.where(scales > 0, scales, 1)), metric, fixed=fixed)
    return axes._replace(vectors=axes.vectors[..., own, :])


def trace_of_solution(matrices: Any, others: Any, metric: Any) -> Array:
    """Return trace(M⁻¹ S) for each M of a stack and its S, or one S for all. It is NaN unless M is positive."""
    if not (isinstance(matrices, Bordered) and isinstance(others, Bordered) and matrices.runs == others.runs):
        others = np.asarray(others)
        return solve_positive(matrices, others[0] if len(others) == 1 else others).trace(axis1=1, axis2=2)
    axes = principal_axes(matrices, metric)
    levels = level_forms(others.inner, axes.levels).reshape(len(matrices), -1)
    if others.downdate is not None:
        levels -= (axes.slopes(others.downdate.mT)[:, -levels.shape[1] :] ** 2).sum(axis=2)
    forms = np.hstack([(axes.vectors * (others @ axes.vectors)).sum(axis=1), levels])
    return (forms / np.where(axes.curvature > 0, axes.curvature, np.nan)).sum(axis=1)


def _diagonalised(matrices: Any, basis: Array, rows: Any, fixed: Array | None) -> tuple[Array, Array]:
    """Rotate a basis into eigenvectors, less the fixed directions, whose place in it ``rows`` tell."""
    if fixed is not None and fixed.size:
        basis = basis @ np.linalg.qr(np.linalg.solve(basis[rows], fixed[rows]), mode="complete")[0][:, fixed.shape[1] :]
    values, vectors = np.linalg.eigh(basis.mT @ (matrices @ basis))
    return values, basis @ vectors


def _level_directions(matrices: Bordered, sizes: Array, held: Array | None) -> tuple[Array, Array]:
    """Return each level's axes, which include any of its directions that is ``held``, and which are free."""
    own = sizes[matrices.run].reshape(len(matrices.runs), -1)
    rotations, free = level_rotations(matrices.inner / (own * own[:, None])), np.ones(own.size, bool)
    if held is not None and held.size:
        held = held.reshape(*own.shape, -1) * own[..., None]
        spans = np.vecdot(held, held[:, None])
        rotations = np.where(spans.any(axis=(0, 1)), level_rotations(spans), rotations)
        free = (level_forms(spans, rotations) < 1e-8).ravel()
    return rotations / own[:, None], free


def _conjugate_to_levels(matrices: Bordered, levels: Array, curvature: Array, metric: Any, sizes: Array) -> Array:
    """Return a basis, orthonormal in the metric, of the steps that leave the levels' slopes as they are."""
    run, rest = matrices.run, matrices.rest
    ratios = by_level(levels.swapaxes(-3, -2), matrices.border[..., run].mT) / curvature[..., None] / sizes[rest]
    basis = np.zeros((*matrices.shape[:-1], len(rest)))
    basis[..., rest, np.arange(len(rest))] = 1 / sizes[rest]
    # A direction with no curvature, or next to none where a mixture's cancels, is left uncoupled.
    basis[..., run, :] = by_level(levels, np.where((np.abs(ratios) < 1e4).all(axis=-1, keepdims=True), -ratios, 0))
    values, vectors = np.linalg.eigh(basis.mT @ (metric @ basis))
    return basis @ (vectors / np.sqrt(np.maximum(values, 1e-16 * values[..., -1:]))[..., None, :])
