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
    # How many curves along one margin of a surface it covers.
    repeats: int = 1
    # Rows A such that the curve has its shape if Ab ≥ 0.
    constraints: Array | None = None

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
class LassoPenalty(Penalty):
    """The proximal penalty λ times the size of a term, which drops small terms and shrinks the others."""

    # A proximal step must be shorter than this to have one solution.
    longest_step = np.inf

    def value(self, sizes: Array, strengths: Array) -> Array:
        return strengths * sizes

    def slope(self, sizes: Array, strengths: Array) -> Array:
        """Return the penalty's derivative."""
        return strengths + 0 * sizes

    def curvature(self, sizes: Array, strengths: Array) -> Array:
        """Return its second derivative."""
        return 0 * sizes

    def thresholding(self, strengths: Array, step: Any) -> Callable[[Array], Array]:
        """Return what a proximal step of this length makes of the sizes."""
        soft = step * strengths
        return lambda sizes: np.maximum(sizes - soft, 0)


@dataclass(frozen=True)
class ScadPenalty(LassoPenalty):
    """Fan and Li's penalty, which starts as the lasso and leaves large terms alone."""

    shape: float = 3.7

    @property
    def longest_step(self) -> float:  # type: ignore[override]
        return self.shape - 1

    def value(self, sizes: Array, strengths: Array) -> Array:
        sizes = np.minimum(sizes, self.shape * strengths)
        return strengths * sizes - np.maximum(sizes - strengths, 0) ** 2 / (2 * (self.shape - 1))

    def slope(self, sizes: Array, strengths: Array) -> Array:
        return np.clip((self.shape * strengths - sizes) / (self.shape - 1), 0, strengths)

    def curvature(self, sizes: Array, strengths: Array) -> Array:
        return ((strengths < sizes) & (sizes < self.shape * strengths)) / (1 - self.shape)

    def thresholding(self, strengths: Array, step: Any) -> Callable[[Array], Array]:
        # That is a soft threshold, then a steeper one, and then none.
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
    # If they are the levels of one category, how many it has, with any reference level.
    n_levels: int = 0

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start
