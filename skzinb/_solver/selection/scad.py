"""A quadratic loss with SCAD penalties on blocks of coefficients, for a stack of penalty levels."""

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.terms import ScadPenalty
from skzinb._solver.selection.proximal import Blocks, Charge, descend


@dataclass(frozen=True)
class ScadProblem:
    """Minimise θ'Hθ / 2 - b'θ + Σ SCAD(‖θ_j‖; λ / ‖unpenalised θ_j‖)."""

    curvature: Array
    target: Array
    # The block of each coefficient.
    blocks: Array
    penalty: ScadPenalty = ScadPenalty()  # noqa: RUF009

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks(self.blocks)

    def sizes(self, params: Array) -> Array:
        return self._blocks.sizes(params)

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

    def _charge(self, strengths: Array) -> Charge:
        return Charge(self.penalty, self._blocks, levels := self.levels(strengths), 0 * levels)

    def solve(self, strengths: Array, tolerance: float, max_iter: int, start: Array | None = None) -> tuple[Array, int]:
        """Return the minimum at each strength, and the iterations taken."""
        steps = np.full(len(self._blocks.widths), 1 / np.linalg.eigvalsh(self.curvature)[-1])
        start = np.tile(self.unpenalised if start is None else start, (len(strengths), 1))
        return descend(
            self.curvature.__rmatmul__, self.target, self._charge(strengths), steps, start, tolerance, max_iter
        )

    def ridge(self, params: Array, strength: float) -> Array:
        """Return the diagonal of the quadratic that touches the penalty at the non-zero coefficients."""
        return self._charge(np.array([strength])).touching_ridge(params)[0, self.blocks]
