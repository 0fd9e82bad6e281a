"""A quadratic loss with SCAD penalties on blocks of coefficients, for a stack of penalty levels."""

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.terms import ScadPenalty


@dataclass(frozen=True)
class ScadProblem:
    """Minimise θ'Hθ / 2 - b'θ + Σ SCAD(‖θ_j‖; λ / ‖unpenalised θ_j‖)."""

    curvature: Array
    target: Array
    # The block of each coefficient.
    blocks: Array
    penalty: ScadPenalty = ScadPenalty()  # noqa: RUF009

    @cached_property
    def _members(self) -> Array:
        return np.eye(self.blocks.max() + 1)[self.blocks]

    def sizes(self, params: Array) -> Array:
        return np.sqrt((params * params) @ self._members)

    @cached_property
    def unpenalised(self) -> Array:
        return np.linalg.solve(self.curvature, self.target)

    def levels(self, strengths: Array) -> Array:
        """Return each block's own λ, with shape (strengths, blocks)."""
        return strengths[:, None] / np.maximum(self.sizes(self.unpenalised), 1e-100)

    @property
    def largest_strength(self) -> float:
        """A λ at which every block is 0."""
        sizes = self.sizes(self.unpenalised)
        return float((np.maximum(self.sizes(self.target), sizes) * sizes).max())

    def solve(self, strengths: Array, tolerance: float, max_iter: int, start: Array | None = None) -> tuple[Array, int]:
        """Descend by accelerated proximal gradient steps, which give exact zeros. Return the iterations too."""
        step = 1 / np.linalg.eigvalsh(self.curvature)[-1]
        advance, shift = np.eye(len(self.target)) - step * self.curvature, step * self.target
        shrunk = self.penalty.thresholding(self.levels(strengths), step)
        params = ahead = np.tile(self.unpenalised if start is None else start, (len(strengths), 1))
        run = np.zeros((len(strengths), 1))
        for iteration in range(1, max_iter + 1):
            moved = ahead @ advance + shift
            sizes = self.sizes(moved)
            moved *= (shrunk(sizes) / (sizes + 1e-300))[:, self.blocks]
            pull, change, params = moved - ahead, moved - params, moved
            if iteration % 4 == 0 and np.abs(pull).max() < tolerance * step:
                break
            # Momentum starts afresh whenever it points uphill.
            run = (run + 1) * (np.vecdot(pull, change) > 0)[:, None]
            ahead = params + change * (run / (run + 3))
        return params + 0.0, iteration

    def ridge(self, params: Array, strength: float) -> Array:
        """Return the diagonal of the quadratic that touches the penalty at the non-zero coefficients."""
        sizes = self.sizes(params)
        slope = self.penalty.slope(sizes, self.levels(np.array([strength]))[0])
        return (slope / np.maximum(sizes, 1e-300))[self.blocks]
