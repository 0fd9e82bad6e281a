"""Minimise θ'Hθ / 2 - b'θ plus penalties on the sizes of blocks of θ, for a stack of penalty levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.linalg import solve_positive
from skzinb._core.terms import LassoPenalty

_NEWTON_STEPS, _HALVINGS = 12, 8


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of coefficients that are kept or dropped together."""

    # The block of each coefficient, in order.
    index: Array

    @cached_property
    def widths(self) -> Array:
        return np.bincount(self.index)

    @cached_property
    def _starts(self) -> Array | None:
        return None if (self.widths == 1).all() else self.widths.cumsum() - self.widths

    def sums(self, values: Array) -> Array:
        return values if self._starts is None else np.add.reduceat(values, self._starts, axis=-1)

    def sizes(self, params: Array) -> Array:
        return np.abs(params) if self._starts is None else np.sqrt(self.sums(params * params))

    def spread(self, values: Array) -> Array:
        """Give each coefficient its block's value."""
        return values if self._starts is None else values[..., self.index]


@dataclass(frozen=True, eq=False)
class Charge:
    """What each block costs: the penalty at a level, plus a ridge times half its squared size."""

    penalty: LassoPenalty
    blocks: Blocks
    # Shape (stack, blocks).
    levels: Array
    ridges: Array

    def take(self, members: Any) -> "Charge":
        return Charge(self.penalty, self.blocks, self.levels[members], self.ridges[members])

    def among(self, chosen: Array) -> "Charge":
        """Return the charge on some of the blocks."""
        blocks = Blocks(np.arange(np.count_nonzero(chosen)).repeat(self.blocks.widths[chosen]))
        return Charge(self.penalty, blocks, self.levels[..., chosen], self.ridges[..., chosen])

    def value(self, params: Array) -> Array:
        sizes = self.blocks.sizes(params)
        return (self.penalty.value(sizes, self.levels) + self.ridges * sizes**2 / 2).sum(axis=-1)

    def touching_ridge(self, params: Array) -> Array:
        """Return for each block the ridge that has the charge's slope there, or 0 if it is dropped."""
        sizes = self.blocks.sizes(params)
        return (sizes > 0) * (self.penalty.slope(sizes, self.levels) / (sizes + 1e-300) + self.ridges)

    def violations(self, params: Array, gradient: Array) -> Array:
        """Return how far each block is from its optimality condition, given the gradient of what is not penalised."""
        remaining = self.blocks.sizes(gradient + params * self.blocks.spread(self.touching_ridge(params)))
        return np.where(self.blocks.sizes(params) > 0, remaining, remaining - self.levels).clip(min=0)


def descend(
    times: Callable[[Array], Array], target: Array, charge: Charge, steps: Any, start: Array, tolerance: Any, most: int
) -> tuple[Array, int]:
    """Take accelerated proximal gradient steps, which give exact zeros. Return their number too.

    ``times`` multiplies rows by H, and ``steps`` has each block's step length.
    """
    blocks, damping = charge.blocks, 1 / (1 + steps * charge.ridges)
    shrunk, step = charge.penalty.thresholding(charge.levels, steps * damping), blocks.spread(steps)
    params, ahead, run = start, start, np.zeros((len(start), 1))
    for iteration in range(1, most + 1):
        moved = ahead + step * (target - times(ahead))
        sizes = blocks.sizes(moved)
        moved *= blocks.spread(shrunk(sizes * damping) / (sizes + 1e-300))
        pull, change, params = (moved - ahead) / step, moved - params, moved
        if iteration % 4 == 0 and (np.abs(pull) < tolerance).all():
            break
        # Momentum starts afresh whenever it points uphill.
        run = (run + 1) * (np.vecdot(pull, change) > 0)[:, None]
        ahead = params + change * (run / (run + 3))
    return params + 0.0, iteration


def polish(curvature: Array, target: Array, charge: Charge, params: Array) -> Array:
    """Take Newton steps among one member's kept blocks, which finish what is too ill-conditioned to descend."""

    def value(point: Array) -> float:
        return point @ (curvature @ point / 2 - target) + charge.value(point)

    blocks, best = charge.blocks, value(params)
    for _ in range(_NEWTON_STEPS):
        sizes, ridge = blocks.sizes(params), charge.touching_ridge(params)
        kept = np.flatnonzero(blocks.spread(sizes) > 0)
        index, point, matrix = blocks.index[kept], params[kept], curvature[np.ix_(kept, kept)]
        slope, step = matrix @ point - target[kept] + ridge[index] * point, np.zeros(len(params))
        matrix[np.diag_indices_from(matrix)] += ridge[index] + 1e-10 * matrix.diagonal().max(initial=0)
        # Along a block's own direction the penalty is straight, or even bends down.
        for bend in (charge.penalty.curvature(sizes, charge.levels), 0):
            radial = ((bend + charge.ridges - ridge) / (sizes**2 + 1e-300))[index] * point
            whole = matrix + np.outer(radial, point) * (index[:, None] == index)
            step[kept] = -solve_positive(whole, slope[:, None])[:, 0]
            if np.isfinite(step).all():
                break
        # The step may carry blocks through 0, where they stay. At worst it stops at the first of them.
        inward = -blocks.sums(step * params)
        crossings = np.where((inward > 0) & (charge.levels > 0), sizes**2 / inward, np.inf)
        first = min(crossings.min(initial=1), 1)
        for length in [*(own for own in 0.5 ** np.arange(_HALVINGS) if own > first), first]:
            if (found := value(trial := (params + length * step) * blocks.spread(crossings > length))) < best:
                break
        else:
            return params
        params, best = trial + 0.0, found
        if first == 1:
            break
    return params
