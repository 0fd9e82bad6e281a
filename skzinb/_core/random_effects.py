"""The covariance of one term's random effects, in the solver's parameters and in the user's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from skzinb._core import Array, cached_property

_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """Each level of a grouping has the effects ``basis @ Λ @ v`` on some columns, where v is standard normal.

    The solver's parameters are the entries of the lower triangular Λ, and the user's are the standard deviations and
    then the correlations. Both list the diagonal first. Since no entry of Λ is bounded, a variance of 0 and a
    correlation of ±1 are ordinary stationary points.
    """

    part: int
    # It makes the columns orthonormal, so that neither their units nor their origins matter to the solver.
    basis: Array

    @property
    def width(self) -> int:
        return len(self.basis)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and the column of each parameter."""
        columns, rows = np.triu_indices(self.width, 1)
        return np.append(np.arange(self.width), rows), np.append(np.arange(self.width), columns)

    @property
    def n_parameters(self) -> int:
        return len(self.entries[0])

    def triangle(self, values: Array) -> Array:
        """Return the lower triangular matrices that have these parameters as entries."""
        out = np.zeros((*values.shape[:-1], self.width, self.width))
        out[..., *self.entries] = values
        return out

    def natural(self, working: Array) -> Array:
        """Return the standard deviations and the correlations, which are 0 where they are undefined."""
        root = self.basis @ self.triangle(working)
        sds = np.sqrt(np.vecdot(root, root))
        unit = root / np.where(sds > 0, sds, 1)[..., None]
        out = (unit @ unit.mT)[..., *self.entries].clip(-1, 1)
        out[..., : self.width] = sds
        return out

    def jacobian(self, working: Array) -> Array:
        """Return the derivatives of ``natural``, with a column for each working parameter."""
        step = _STEP * np.abs(working).max(axis=-1)[..., None, None] + 1e-100
        up, down = (self.natural(working[..., None, :] + sign * step * np.eye(self.n_parameters)) for sign in (1, -1))
        return ((up - down) / (2 * step)).mT

    def covariance(self, natural: Array) -> Array:
        """Return the covariance of one level's effects."""
        sds, lower = natural[..., : self.width], np.tril(self.triangle(natural), -1)
        return (lower + lower.mT + np.eye(self.width)) * sds[..., None] * sds[..., None, :]


def runs(sizes: Sequence[int], start: int = 0) -> Iterator[slice]:
    """Yield adjacent slices of these sizes."""
    return (slice(*ends) for ends in pairwise(accumulate(sizes, initial=start)))


def square_root(covariances: Array) -> Array:
    """Return for each covariance C, which may be singular, an R with RR' = C."""
    sds = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1).clip(min=0))[..., None]
    sizes = np.where(sds > 0, sds, 1)
    values, vectors = np.linalg.eigh(covariances / sizes / sizes.mT)
    return sds * vectors * np.sqrt(values.clip(min=0))[..., None, :]
