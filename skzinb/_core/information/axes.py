"""The directions in which an information matrix is diagonal, for where Cholesky's method fails or is not enough."""

from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array
from skzinb._core.information.arrow import (
    ArrowInformation,
    by_level,
    joined,
    level_forms,
    level_inverse,
    level_rotations,
)
from skzinb._core.information.assembly import Placed, assemble
from skzinb._core.information.base import DenseInformation, Information
from skzinb._core.linalg import unit_columns, whiten

# A level that would follow the other unknowns by more than this has no curvature but for rounding.
_LARGEST_RATIO = 1e4


class Axes(NamedTuple):
    """Directions of unit length in a metric, in which a matrix (or each of a stack) is diagonal."""

    # That diagonal: for ``vectors`` first, then for any levels. It is infinite in a level's fixed direction. Shape
    # (..., directions).
    curvature: Array
    # Shape (..., p, k).
    vectors: Array
    # Those of an arrow.
    runs: tuple[slice, ...] = ()
    # As columns, the directions that move one level. Shape (..., runs, runs, levels).
    levels: Array = np.zeros((0, 0, 0))

    def project(self, gradients: Array) -> Array:
        """Return the derivatives along the directions, for each column."""
        along = self.vectors.mT @ gradients
        if not self.runs:
            return along
        along_levels = by_level(self.levels.swapaxes(-3, -2), gradients[..., joined(self.runs), :])
        return np.concatenate([along, along_levels], -2)

    def combine(self, moves: Array) -> Array:
        """Return, for each column of moves along the directions, their sum."""
        count = self.vectors.shape[-1]
        out = self.vectors @ moves[..., :count, :]
        if self.runs:
            out[..., joined(self.runs), :] += by_level(self.levels, moves[..., count:, :])
        return out

    def below(self, floor: float) -> Array:
        """Return the directions with less curvature than this, as columns."""
        return self.combine(unit_columns(len(self.curvature), np.flatnonzero(self.curvature < floor)))

    def inverse(self) -> Information:
        """Return the inverse on these directions, with each curvature taken as positive."""
        curvature, (width, count) = np.abs(self.curvature), self.vectors.shape[-2:]
        root = self.vectors / np.sqrt(curvature[..., None, :count])
        if not self.runs:
            return DenseInformation(root @ root.mT)
        blocks = level_inverse(self.levels, curvature[..., count:].reshape(*root.shape[:-2], len(self.runs), -1))
        return ArrowInformation.of(self.runs, blocks, None, width).plus_outer(root.mT)


def principal_axes(matrices: Information, metric: Information, fixed: Array | None = None) -> Axes:
    """Diagonalise a stack, or one matrix on what the ``fixed`` directions leave.

    A dense matrix gets its eigenvectors in the metric. An arrow gets those of each level and of what
    the levels leave, which is all that the solver needs and takes O(p) time.
    """
    if not isinstance(matrices, ArrowInformation):
        return Axes(*_diagonalised(matrices, whiten(metric.dense()), slice(None), fixed))
    if matrices.weights.size:
        return _augmented_axes(matrices, metric, fixed)
    sizes, held = np.sqrt(metric.diagonal()), None
    if fixed is not None:
        of_levels = ~fixed[matrices.outside].any(axis=0)
        held, fixed = fixed[matrices.inside][:, of_levels], fixed[:, ~of_levels]
    levels, free = _level_directions(matrices, sizes, held)
    curvature = level_forms(matrices.blocks, levels).reshape(*matrices.border.shape[:-2], free.size)
    basis = _conjugate_to_levels(matrices, levels, curvature, metric, sizes)
    values, vectors = _diagonalised(matrices, basis, matrices.outside, fixed)
    return Axes(np.concatenate([values, np.where(free, curvature, np.inf)], axis=-1), vectors, matrices.runs, levels)


def _augmented_axes(matrices: ArrowInformation, metric: Information, fixed: Array | None) -> Axes:
    """Diagonalise the augmented matrices, scaled so that the new unknowns move about as far as the others."""
    rank, width = matrices.rows.shape[-2:]
    scales = np.sqrt(np.abs(matrices.weights) * (matrices.rows**2 @ (1 / metric.diagonal())))
    old, new = slice(0, width), slice(width, width + rank)
    metric = assemble(new.stop, [Placed(old, old, metric), Placed(new, new, np.eye(rank))])
    fixed = None if fixed is None else np.pad(fixed, ((0, rank), (0, 0)))
    axes = principal_axes(matrices.augmented(np.where(scales > 0, scales, 1)), metric, fixed)
    return axes._replace(vectors=axes.vectors[..., old, :])


def _diagonalised(matrices: Information, basis: Array, rows: Any, fixed: Array | None) -> tuple[Array, Array]:
    """Rotate a basis into eigenvectors, less the fixed directions, whose place in it ``rows`` tell."""
    if fixed is not None and fixed.size:
        basis = basis @ np.linalg.qr(np.linalg.solve(basis[rows], fixed[rows]), mode="complete")[0][:, fixed.shape[1] :]
    values, vectors = np.linalg.eigh(basis.mT @ matrices.times(basis))
    return values, basis @ vectors


def _level_directions(matrices: ArrowInformation, sizes: Array, held: Array | None) -> tuple[Array, Array]:
    """Return each level's axes, which include any of its directions that is ``held``, and which are free."""
    sizes = sizes[matrices.inside].reshape(len(matrices.runs), -1)
    rotations, free = level_rotations(matrices.blocks / (sizes * sizes[:, None])), np.ones(sizes.size, bool)
    if held is not None and held.size:
        held = held.reshape(*sizes.shape, -1) * sizes[..., None]
        spans = np.vecdot(held, held[:, None])
        rotations = np.where(spans.any(axis=(0, 1)), level_rotations(spans), rotations)
        free = (level_forms(spans, rotations) < 1e-8).ravel()
    return rotations / sizes[:, None], free


def _conjugate_to_levels(
    matrices: ArrowInformation, levels: Array, curvature: Array, metric: Information, sizes: Array
) -> Array:
    """Return a basis, orthonormal in the metric, of the steps that leave the levels' gradients as they are."""
    inside, outside = matrices.inside, matrices.outside
    ratios = by_level(levels.swapaxes(-3, -2), matrices.border[..., inside].mT) / curvature[..., None] / sizes[outside]
    basis = np.zeros(matrices.border.mT.shape)
    basis[..., outside, np.arange(len(outside))] = 1 / sizes[outside]
    coupled = (np.abs(ratios) < _LARGEST_RATIO).all(axis=-1, keepdims=True)
    basis[..., inside, :] = by_level(levels, np.where(coupled, -ratios, 0))
    values, vectors = np.linalg.eigh(basis.mT @ metric.times(basis))
    return basis @ (vectors / np.sqrt(np.maximum(values, 1e-16 * values[..., -1:]))[..., None, :])
