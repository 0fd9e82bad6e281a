"""The terms of a model as runs of a design's columns, and the penalties that they can carry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skzinb._core import Array
from skzinb._core.information.assembly import shifted


class Penalty:
    """What a term's coefficients are charged. The solver chooses its strength, unless it is given one."""


@dataclass(frozen=True, eq=False)
class QuadraticPenalty(Penalty):
    """The penalty λ b'Sb / 2 on some of a design's columns. Several may share columns, as a tensor's margins do."""

    columns: Any
    matrix: Array
    rank: int

    def scaled(self, factor: float) -> Self:
        return replace(self, matrix=self.matrix * factor)

    def shifted(self, by: int) -> Self:
        """Return the penalty on the columns that stand so much further on."""
        return replace(self, columns=shifted(self.columns, by))

    def root(self) -> Array:
        """Return the R with RR' = S that has ``rank`` columns."""
        values, vectors = np.linalg.eigh(self.matrix)
        return (vectors * np.sqrt(values.clip(min=0)))[:, len(values) - self.rank :]


@dataclass(frozen=True)
class ScadPenalty(Penalty):
    """Fan and Li's proximal penalty on the size of a term, which drops small terms and leaves large ones alone."""

    shape: float = 3.7

    def slope(self, sizes: Array, strengths: Array) -> Array:
        """Return the penalty's derivative."""
        return np.clip((self.shape * strengths - sizes) / (self.shape - 1), 0, strengths)

    def thresholding(self, strengths: Array, step: float) -> Callable[[Array], Array]:
        """Return what a proximal step of this length makes of the sizes: a soft threshold, a steeper one, then none."""
        bend = step / (self.shape - 1)
        soft, middle, stretch = step * strengths, bend * self.shape * strengths, 1 / (1 - bend)
        return lambda sizes: np.minimum(np.maximum(np.maximum(sizes - soft, (sizes - middle) * stretch), 0), sizes)


@dataclass(frozen=True, eq=False)
class Term:
    """A named run of a design's columns. A constraint, such as a curve's centring, is already in those columns."""

    name: str
    columns: slice
    # What the formula multiplies to make them; the intercept has none.
    factors: tuple[Any, ...] = ()
    # Whether they are a basis, whose coefficients mean nothing one at a time.
    is_curve: bool = False
    penalties: tuple[Penalty, ...] = ()

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start
