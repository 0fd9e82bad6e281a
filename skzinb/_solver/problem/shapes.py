"""Hold smooths to their shapes, by a stiff penalty on every difference of coefficients that has the wrong sign."""

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array
from skzinb._core.information import DenseInformation, Information
from skzinb._solver.optimiser.objective import Evaluation

# The multiples of the data's information that an ascent meets in turn. A stiff wall alone would make it zigzag.
STIFFNESSES = 1e1, 1e4, 1e7


@dataclass(frozen=True, eq=False)
class Walls:
    """The term -stiffness × Σ min(a'θ, 0)² / 2, over rows a that are scaled to the data's information."""

    rows: Array
    stiffness: float

    def information(self, params: Array) -> Information:
        """Return the curvature of the walls that each row of parameters presses against."""
        pressed = (params @ self.rows.T < 0) * self.stiffness
        return DenseInformation((self.rows.T * pressed[:, None]) @ self.rows)

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        depths = np.minimum(params @ self.rows.T, 0)
        value = -self.stiffness * np.vecdot(depths, depths) / 2
        return value, -self.stiffness * depths @ self.rows, self.information(params)

    def inside(self, params: Array) -> Array:
        """Return the nearest parameters that press against no wall, which differ in their last digits."""
        touching = np.zeros(len(self.rows), bool)
        while (beyond := (self.rows @ params < 0) & ~touching).any():
            rows = self.rows[touching := touching | beyond]
            params = params - np.linalg.lstsq(rows, rows @ params)[0]
        return params
