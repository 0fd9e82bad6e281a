"""A problem's quadratic penalties, stored by block."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from skzinb._core import Array
from skzinb._core.information import Information
from skzinb._core.information.base import block_index
from skzinb._core.terms import QuadraticPenalty


class Penalties:
    """The sum S = Σ λ_j S_j on the working parameters, where ρ = log λ. The S_j may share columns.

    Parameters
    ----------
    given, working : sequence of QuadraticPenalty
        Each penalty on the user's parameters, and on the working ones.

    Attributes
    ----------
    positions : ndarray of int
        The working parameters that some penalty touches. The columns of ``blocks`` count among these.
    groups : list of ndarray of int
        The penalties of each curve or surface: those that share some of the user's columns.
    """

    def __init__(self, given: Sequence[QuadraticPenalty], working: Sequence[QuadraticPenalty]) -> None:
        self.given, self.ranks = given, np.array([penalty.rank for penalty in given])
        self.positions = np.unique(np.concatenate([np.zeros(0, int), *(penalty.columns for penalty in working)]))
        self.blocks = [replace(block, columns=self.positions.searchsorted(block.columns)) for block in working]
        starts, stops = np.reshape([(penalty.columns.start, penalty.columns.stop) for penalty in given], (-1, 2)).T
        overlap = (starts[:, None] < stops) & (starts < stops[:, None])
        labels = connected_components(overlap)[1] if overlap.sum() > len(given) else np.arange(len(given))
        self.groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self._shared = [(group, _diagonals(self.on_group(group)[1])) for group in self.groups if len(group) > 1]

    def __len__(self) -> int:
        return len(self.given)

    @property
    def rank(self) -> int:
        """The rank of the sum."""
        return self.ranks.sum() - sum(self.ranks[group].sum() - parts.shape[-1] for group, parts in self._shared)

    def on_group(self, group: Array) -> tuple[slice, Array]:
        """Return the user's columns that some penalties cover, and each one's matrix on all of those."""
        spans = np.array([(self.given[j].columns.start, self.given[j].columns.stop) for j in group])
        start, stop = spans[:, 0].min().item(), spans[:, 1].max().item()
        padded = map(np.pad, (self.given[j].matrix for j in group), np.abs(spans - [start, stop]))
        return slice(start, stop), np.array(list(padded))

    def total(self, log_strengths: Array) -> Array:
        """Return S among ``positions``, for each row of ρ."""
        out, strengths = np.zeros((*log_strengths.shape[:-1], *[len(self.positions)] * 2)), np.exp(log_strengths)
        for j, block in enumerate(self.blocks):
            out[block_index(block.columns, block.columns)] += strengths[..., j, None, None] * block.matrix
        return out

    def information(self, log_strengths: Array, form: Information) -> Information:
        """Return S on all the parameters, in the form of a given matrix if it can be."""
        return form.scaled(0.0).plus_block(self.positions, self.total(log_strengths))

    def log_determinant(self, log_strengths: Array) -> tuple[Array, Array, Array]:
        """Return log |S| on the directions that it penalises, up to a constant, with its gradient and Hessian in ρ."""
        gradient, hessian = self.ranks + 0 * log_strengths, np.zeros((*log_strengths.shape, len(self)))
        value = log_strengths @ self.ranks
        for group, parts in self._shared:
            terms = np.exp(log_strengths[..., group, None]) * parts
            shares = terms / (total := terms.sum(axis=-2))[..., None, :]
            value = value + np.log(total).sum(axis=-1) - log_strengths[..., group] @ self.ranks[group]
            gradient[..., group], products = shares.sum(axis=-1), shares @ shares.mT
            hessian[block_index(group, group)] = gradient[..., group, None] * np.eye(len(group)) - products
        return value, gradient, hessian


def _diagonals(matrices: Array) -> Array:
    """Return the matrices' diagonals, in a basis of what they penalise in which all of them are diagonal.

    Any two have such a basis, and so do the margins of a surface.
    """
    values, vectors = np.linalg.eigh(matrices.sum(axis=0))
    seen = values > 1e-10 * values[-1]
    basis = vectors[:, seen] / np.sqrt(values[seen])
    # With unrelated weights, equal eigenvalues of the mixture are equal in each matrix too.
    mixture = np.tensordot(np.log(np.pi + np.arange(len(matrices))), matrices, 1)
    basis = basis @ np.linalg.eigh(basis.T @ mixture @ basis)[1]
    diagonals = (matrices @ basis * basis).sum(axis=1)
    return diagonals * (diagonals > 1e-11)
