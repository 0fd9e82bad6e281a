"""Matrices in which one large category has most of the columns.

Its columns share no rows, so their block is diagonal and the matrix needs O(p) numbers, not p². If it
has two runs of columns, as in both parts of a model, each level has a 2 × 2 block instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.information.base import DenseInformation, Information, block_index, substituted_rows
from skzinb._core.linalg import solve_positive, unit_columns, whiten


def joined(runs: tuple[slice, ...]) -> Any:
    """Return the index of the columns in some runs."""
    return runs[0] if len(runs) == 1 else np.r_[*runs]


def by_level(blocks: Array, columns: Array) -> Array:
    """Multiply columns (..., runs × levels, q) by a block for each level, given as (..., runs, runs, levels)."""
    runs, levels = blocks.shape[-2:]
    if runs == 1:
        return blocks[..., 0, 0, :, None] * columns
    out = blocks[..., 0, :, None] * columns[..., None, :levels, :]
    out += blocks[..., 1, :, None] * columns[..., None, levels:, :]
    return out.reshape(*out.shape[:-3], runs * levels, columns.shape[-1])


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
    """Return v'Bv for each direction v of each level, with shape (..., directions, levels)."""
    return np.einsum("...acl,...abl,...bcl->...cl", directions, blocks, directions)


def level_inverse(directions: Array, curvature: Array) -> Array:
    """Return the inverse of blocks that have this curvature in these directions."""
    return np.einsum("...acl,...bcl->...abl", directions / curvature[..., None, :, :], directions)


class _Elimination(NamedTuple):
    """The levels' curvatures and inverse blocks, how they follow the other unknowns, and those unknowns' matrix."""

    curvature: Array
    inverse: Array
    ratios: Array
    remainder: Array


@dataclass(eq=False)
class ArrowInformation(Information):
    """Matrices in which the columns of different levels do not touch, plus Σ w r r' over a few rows r."""

    # One or two runs of columns, each with a column for every level.
    runs: tuple[slice, ...]
    # Each level's block. Shape (..., runs, runs, levels).
    blocks: Array
    # The rows outside the runs, whole. Shape (..., other columns, p).
    border: Array
    # A prior that shrinks the levels towards their average ties them together with negative weights, and an inverse
    # with positive ones. Only a matrix without positive ones can be solved. Shapes (..., q, p) and (..., q).
    rows: Array
    weights: Array

    @classmethod
    def of(cls, runs: tuple[slice, ...], blocks: Array, border: Array | None, width: int) -> ArrowInformation:
        """Return the matrices without any rows r. A border of None is zero."""
        stack = blocks.shape[:-3]
        border = np.zeros((*stack, width - len(runs) * blocks.shape[-1], width)) if border is None else border
        return cls(runs, blocks, border, np.zeros((*stack, 0, width)), np.zeros((*stack, 0)))

    @classmethod
    def of_diagonal(cls, diagonal: Array) -> ArrowInformation:
        width = diagonal.shape[-1]
        return cls.of((slice(0, width),), diagonal[..., None, None, :], None, width)

    @property
    def width(self) -> int:
        return self.border.shape[-1]

    @property
    def n_levels(self) -> int:
        return self.blocks.shape[-1]

    @cached_property
    def inside(self) -> Any:
        """The index of the columns in the runs."""
        return joined(self.runs)

    @cached_property
    def outside(self) -> Array:
        """The other columns."""
        chosen = np.ones(self.width, bool)
        chosen[self.inside] = False
        return chosen.nonzero()[0]

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.blocks, self.border, self.rows, self.weights

    def dense(self) -> Array:
        out = np.zeros((*self.border.shape[:-2], self.width, self.width))
        out[..., self.outside, :], out[..., self.outside] = self.border, self.border.mT
        for (a, rows), (b, columns) in product(enumerate(self.runs), repeat=2):
            np.einsum("...ii->...i", out[..., rows, columns])[...] = self.blocks[..., a, b, :]
        return out + self.rows.mT @ (self.rows * self.weights[..., None]) if self.weights.size else out

    def diagonal(self) -> Array:
        out = (self.rows**2 * self.weights[..., None]).sum(axis=-2)
        out[..., self.outside] += self.border[..., np.arange(len(self.outside)), self.outside]
        for a, run in enumerate(self.runs):
            out[..., run] += self.blocks[..., a, a, :]
        return out

    def block(self, positions: Array) -> Array:
        return self.times(unit_columns(self.width, positions))[..., positions, :]

    def leading(self, width: int) -> Information:
        if not (count := sum(run.stop <= width for run in self.runs)):
            return DenseInformation(self.block(np.arange(width)))
        blocks, border = self.blocks[..., :count, :count, :], self.border[..., self.outside < width, :width]
        return ArrowInformation(self.runs[:count], blocks, border, self.rows[..., :width], self.weights)

    def times(self, columns: Array) -> Array:
        top, inside = self.border @ columns, self.inside
        out = np.empty((*top.shape[:-2], *columns.shape[-2:]))
        out[..., self.outside, :] = top
        out[..., inside, :] = by_level(self.blocks, columns[..., inside, :])
        out[..., inside, :] += self.border[..., inside].mT @ columns[..., self.outside, :]
        return out + self.rows.mT @ (self.rows @ columns * self.weights[..., None]) if self.weights.size else out

    def scaled(self, factor: Any) -> ArrowInformation:
        factor = np.asarray(factor)[..., None, None]
        rows, weights = self.rows + np.zeros(factor.shape), self.weights * factor[..., 0]
        return ArrowInformation(self.runs, self.blocks * factor[..., None], self.border * factor, rows, weights)

    def rescaled(self, factors: Array) -> ArrowInformation:
        levels = factors[..., self.inside].reshape(*factors.shape[:-1], len(self.runs), 1, -1)
        border = self.border * factors[..., None, :] * factors[..., self.outside, None]
        blocks, rows = self.blocks * levels * levels.swapaxes(-3, -2), self.rows * factors[..., None, :]
        return ArrowInformation(self.runs, blocks, border, rows, self.weights)

    def substituted(self, at: int, slopes: Array, added: Array) -> ArrowInformation:
        assert not self.weights.size
        row = int(self.outside.searchsorted(at))
        return replace(self, border=substituted_rows(self.border, row, at, slopes, added))

    def plus_diagonal(self, values: Array) -> ArrowInformation:
        blocks, border = self.blocks.copy(), self.border.copy()
        border[..., np.arange(len(self.outside)), self.outside] += values[..., self.outside]
        for a, run in enumerate(self.runs):
            blocks[..., a, a, :] += values[..., run]
        return replace(self, blocks=blocks, border=border)

    def plus_outer(self, rows: Array, weights: Any = 1.0) -> ArrowInformation:
        rows = rows + np.zeros((*self.weights.shape[:-1], 1, 1))
        weights = np.concatenate([self.weights, weights + np.zeros(rows.shape[:-1])], axis=-1)
        return replace(self, rows=np.concatenate([self.rows, rows], axis=-2), weights=weights)

    def plus_block(self, positions: Array, values: Array) -> Information:
        if not np.isin(positions, self.outside).all():
            return self.as_dense().plus_block(positions, values)
        out = self.scaled(np.ones(values.shape[:-2]))
        out.border[block_index(self.outside.searchsorted(positions), positions)] += values
        return out

    def take(self, members: Any) -> ArrowInformation:
        return ArrowInformation(self.runs, *(values[members] for values in self._arrays))

    def is_finite(self) -> Array:
        return np.isfinite(self.blocks.sum((-3, -2, -1)) + self.border.sum((-2, -1)) + self.rows.sum((-2, -1)))

    def augmented(self, scales: Array | float = 1.0) -> ArrowInformation:
        """Return the matrix with each row r turned into one more unknown, times its scale.

        Eliminating the new unknowns gives this matrix back, so the two have the same solutions.
        """
        if not self.weights.size:
            return self
        scales = scales + np.zeros(self.weights.shape)
        rows = self.rows * (np.sqrt((-self.weights).clip(min=0)) * scales)[..., None]
        corner = scales[..., None] ** 2 * np.eye(scales.shape[-1])
        border = np.block([[self.border, rows[..., self.outside].mT], [rows, corner]])
        return ArrowInformation.of(self.runs, self.blocks, border, border.shape[-1])

    def _eliminate_levels(self) -> _Elimination:
        curvature = level_forms(self.blocks, directions := level_rotations(self.blocks))
        inverse = level_inverse(directions, np.where(curvature > 0, curvature, np.nan))
        ratios = by_level(inverse, (beside := self.border[..., self.inside]).mT)
        return _Elimination(curvature, inverse, ratios, self.border[..., self.outside] - beside @ ratios)

    def solve(self, targets: Array) -> Array:
        matrix = self.augmented()
        inside, outside, (_, inverse, ratios, remainder) = matrix.inside, matrix.outside, matrix._eliminate_levels()
        out = np.zeros((*self.border.shape[:-2], matrix.width, targets.shape[-1]))
        out[..., : self.width, :] = targets
        out[..., outside, :] = solve_positive(remainder, out[..., outside, :] - ratios.mT @ out[..., inside, :])
        out[..., inside, :] = by_level(inverse, out[..., inside, :]) - ratios @ out[..., outside, :]
        return out[..., : self.width, :]

    def logdet(self) -> Array:
        curvature, _, _, remainder = self.augmented()._eliminate_levels()
        return np.log(np.abs(curvature)).sum(axis=(-2, -1)) + np.linalg.slogdet(remainder)[1]

    def inverse_blocks(self) -> ArrowInformation:
        matrix = self.augmented()
        _, inverse, ratios, remainder = matrix._eliminate_levels()
        root, rows = whiten(remainder).mT, np.empty(matrix.border.shape)
        rows[..., matrix.outside], rows[..., matrix.inside] = root, -root @ ratios.mT
        return ArrowInformation.of(self.runs, inverse, None, self.width).plus_outer(rows[..., : self.width])

    def row_roots(self) -> tuple[Array, Array]:
        """Return a few rows r and weights w with x'Mx = Σ w (x r)², for an inverse and an x in at most one level."""
        directions = level_rotations(self.blocks)
        roots = directions * np.sqrt(level_forms(self.blocks, directions).clip(min=0))
        # Since x meets one level, all the levels can share a row.
        shared = np.zeros((len(self.runs), self.width))
        shared[:, self.inside] = roots.swapaxes(0, 1).reshape(len(self.runs), -1)
        return np.vstack([shared, self.rows]), np.append(np.ones(len(shared)), self.weights)

    def with_entries(self, matrix: Array) -> Information:
        blocks = np.array([[matrix[rows, columns].diagonal() for columns in self.runs] for rows in self.runs])
        out = ArrowInformation.of(self.runs, blocks, matrix[self.outside], self.width)
        # One product with a random vector shows any entry that the form left out.
        probe = np.random.default_rng(0).random(self.width) / np.sqrt(self.diagonal())
        expected = matrix @ probe
        same = np.abs(out.apply(probe) - expected) @ probe <= 1e-9 * np.abs(expected) @ probe
        return out if same else self.as_dense().with_entries(matrix)

    @property
    def size(self) -> int:
        return (self.border.shape[-2] + len(self.runs)) * self.width

    @property
    def _form(self) -> tuple[slice, ...]:
        return self.runs

    def _add(self, other: ArrowInformation) -> ArrowInformation:
        out = ArrowInformation.of(self.runs, self.blocks + other.blocks, self.border + other.border, self.width)
        for term in (self, other):
            out = out.plus_outer(term.rows, term.weights) if term.weights.size else out
        return out

    def _put(self, members: Any, other: ArrowInformation) -> ArrowInformation:
        rank = max(self.rows.shape[-2], other.rows.shape[-2])
        stack, other = (m.plus_outer(np.zeros((rank - m.rows.shape[-2], self.width)), 0.0) for m in (self, other))
        for values, new in zip(stack._arrays, other._arrays, strict=True):
            values[members] = new
        return stack

    def _join(self, others: Sequence[ArrowInformation]) -> ArrowInformation:
        arrays = zip(*(stack._arrays for stack in (self, *others)), strict=True)
        return ArrowInformation(self.runs, *map(np.concatenate, arrays))

    def _trace_with(self, other: ArrowInformation) -> Array:
        borders, bare = self.border * other.border, ArrowInformation.of(self.runs, self.blocks, self.border, self.width)
        out = (self.blocks * other.blocks).sum(axis=(-3, -2, -1))
        out = out + borders.sum(axis=(-2, -1)) + borders[..., self.inside].sum(axis=(-2, -1))
        for term, matrix in ((self, other), (other, bare)):
            out = out + np.vecdot(np.vecdot(matrix.times(term.rows.mT).mT, term.rows), term.weights)
        return out
