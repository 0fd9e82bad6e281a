"""The data as the solver sees them: blocks of rows, over which every pass is a sum."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from skzinb._core import Array, for_problems, thresholds
from skzinb._core.design import Design
from skzinb._core.threads import row_slices, thread_map

T = TypeVar("T")

# A part's likelihood costs about as much as this many of its columns.
_LIKELIHOOD_COLUMNS = 10


@dataclass(eq=False)
class Block:
    """Some rows of a stack of problems that share their designs.

    Attributes
    ----------
    designs, offsets : tuple
        One design, and an offset or None, for each part of the family.
    y : ndarray of shape (problems or 1, rows)
    weights : ndarray of shape (rows,) or None
        What multiplies a row's log-likelihood: ``frequency`` times the prior weight.
    frequency : ndarray of shape (rows,) or None
        How many observations a row stands for.
    precision : ndarray of shape (rows,) or None
        The prior weights, where they divide an estimated scale.
    repeats : ndarray of shape (problems, rows) or None
        How often each problem, a resample, drew the row (or its whole group).
    groups, clusters, strata : ndarray of int of shape (rows,) or None
        Codes of the grouping that holds all the random effects, unless they are crossed, and of the sampling design.
    levels : ndarray of int of shape (random terms, rows) or None
        Each term's level. One that the model does not know has a negative code of its own.
    random : ndarray of shape (their columns, rows) or None
        What multiplies the random effects.
    check : callable or None
        Refuses missing values in the designs, if that has not been done yet.
    """

    designs: tuple[Design, ...]
    offsets: tuple[Array | None, ...]
    y: Array
    weights: Array | None = None
    frequency: Array | None = None
    precision: Array | None = None
    trials: Array | None = None
    repeats: Array | None = None
    groups: Array | None = None
    levels: Array | None = None
    random: Array | None = None
    clusters: Array | None = None
    strata: Array | None = None
    check: Callable[[], Any] | None = None

    @property
    def n_rows(self) -> int:
        return self.y.shape[1]

    @property
    def prior_weights(self) -> Array:
        return self.filled(self.weights) / self.filled(self.frequency)

    @property
    def trials_or_precision(self) -> Array | None:
        """What a family's ``derivatives`` take as the rows' sizes."""
        return self.precision if self.trials is None else self.trials

    @property
    def finest_levels(self) -> Array:
        """Each row's level in the random term that has the most."""
        assert self.levels is not None
        return self.levels[self.levels.max(axis=1).argmax()]

    def filled(self, weights: Array | None) -> Array:
        """Return the weights, or ones if there are none."""
        return np.ones(self.n_rows) if weights is None else weights

    def offset(self, part: int) -> Array:
        """Return a part's offset, or zeros if it has none."""
        offset = self.offsets[part]
        return np.zeros(self.n_rows) if offset is None else offset

    def take(self, rows: slice | Array) -> Block:
        """Select rows."""
        taken = {design: design.take(rows) for design in dict.fromkeys(self.designs)}
        return self._with(rows, tuple(taken[design] for design in self.designs))

    def _with(self, rows: slice | Array, designs: tuple[Design, ...]) -> Block:
        return Block(
            designs,
            tuple(None if offset is None else offset[rows] for offset in self.offsets),
            **{name: values[..., rows] for name in _PER_ROW if (values := getattr(self, name)) is not None},
            check=self.check,
        )

    @staticmethod
    def concatenate(blocks: list[Block]) -> Block:
        """Put blocks under one another."""

        def join(pieces: Iterable[Any]) -> Any:
            pieces = list(pieces)
            return None if pieces[0] is None else np.concatenate(pieces, axis=-1)

        return Block(
            tuple(Design.concatenate(list(part)) for part in zip(*(b.designs for b in blocks), strict=True)),
            tuple(join(part) for part in zip(*(b.offsets for b in blocks), strict=True)),
            **{name: join(getattr(b, name) for b in blocks) for name in _PER_ROW},
        )

    def predictors(self, params: Array, *, offsets: bool = True) -> list[Array]:
        """Return each part's linear predictor for a stack of parameter vectors."""
        out, start = [], 0
        for design, offset in zip(self.designs, self.offsets, strict=True):
            eta = design.dot(params[:, start : start + design.width])
            if offsets and offset is not None:
                eta += offset
            out.append(eta)
            start += design.width
        return out

    def stack_weights(self, problems: Array | slice = slice(None)) -> Array | None:
        """Return the weights of the given problems, with shape (problems or 1, rows)."""
        if self.repeats is None:
            return None if self.weights is None else self.weights[None]
        repeats = for_problems(self.repeats, problems)
        return repeats if self.weights is None else repeats * self.weights

    def total(self, values: Array, problems: Array | slice = slice(None)) -> Array:
        """Return the weighted sum over the rows, for each problem."""
        if (weights := self.stack_weights(problems)) is None:
            return np.add.reduce(values, axis=-1)
        out = np.vecdot(values, weights)
        return (
            out if self.repeats is None or np.isfinite(out).all() else np.vecdot(self.drawn(values, problems), weights)
        )

    def drawn(self, values: Array, problems: Array | slice = slice(None)) -> Array:
        """Return the values with 0 in the rows that a resample left out, where a mean may be invalid."""
        return np.where(for_problems(self.repeats, problems) > 0, values, 0)

    def weighted_sum(self, values: Array | None = None) -> float:
        """Return the sum of the rows' values, by default 1, times their ``weights``."""
        if self.weights is None:
            return float(self.n_rows if values is None else values.sum())
        return float(self.weights.sum() if values is None else self.weights @ values)

    def map(self, function: Callable[[Any], T], pieces: Sequence[Any], cost: float = 1) -> Iterator[T]:
        """Apply a function to pieces of these rows, on threads if there is work enough to repay waking them."""
        work = self.n_rows * sum(design.width + _LIKELIHOOD_COLUMNS * cost for design in self.designs)
        threaded = work > thresholds.THREADED_CELLS or self.groups is not None
        return thread_map(function, pieces) if threaded else map(function, pieces)

    def even_slices(self, most: int = thresholds.TILE) -> list[slice]:
        """Cut the rows into pieces that stay in cache between their products."""
        in_cache = thresholds.BLOCK_CELLS // (self.designs[0].dense_width + 1)
        return row_slices(self.n_rows, max(min(most, in_cache), thresholds.BLOCK_ROWS))

    def slices(self) -> list[slice]:
        """Cut the rows into pieces that suit cross-products, and that no random effect straddles."""
        if self.levels is not None and self.groups is None:
            return [slice(0, self.n_rows)]
        if len(slices := self.even_slices(thresholds.TILE if self.groups is None else thresholds.TILE // 4)) == 1:
            return slices
        # A sparse cross-product has a fixed cost of width², which the rows must outweigh.
        if (least := max(design.scattered_width for design in self.designs) ** 2 // 8) > slices[0].stop:
            slices = row_slices(self.n_rows, least)
        if self.groups is None:
            return slices
        cuts = np.unique(np.searchsorted(self.groups, self.groups[[rows.start for rows in slices]]))
        return [slice(start, stop) for start, stop in pairwise([*cuts, self.n_rows])]

    def by_structure(self) -> Block:
        """Return the rows with any one-hot and mostly zero columns stored as such."""
        found = {design: design.by_structure() for design in dict.fromkeys(self.designs)}
        same = all(old is new for old, new in found.items())
        return self if same else replace(self, designs=tuple(map(found.__getitem__, self.designs)))

    def packed(self, slices: list[slice]) -> list[Block]:
        """Cut the rows up, with designs that are ready for many products."""
        packs = {design: design.packed(slices) for design in dict.fromkeys(self.designs)}
        return [self._with(rows, tuple(packs[design][k] for design in self.designs)) for k, rows in enumerate(slices)]

    def thin(self, share: float) -> Block:
        """Return a fixed pseudo-random share of the rows."""
        size = min(self.n_rows, int(np.ceil(share * self.n_rows)))
        return self.take(np.sort(np.random.default_rng(0).choice(self.n_rows, size, replace=False, shuffle=False)))


_PER_ROW = [field.name for field in fields(Block) if field.name not in ("designs", "offsets", "check")]


def add(left: Any, right: Any) -> Any:
    """Add two results of a pass: numbers, arrays, information or tuples of them. Lists are joined."""
    if isinstance(left, tuple):
        return tuple(add(a, b) for a, b in zip(left, right, strict=True))
    return left + right


class Rows(ABC):
    """All the rows, wherever they are kept."""

    in_memory = False

    @abstractmethod
    def sum(self, function: Callable[[Block], T], cost: float = 1) -> T:
        """Make one pass: apply a function to every block and ``add`` the results in order.

        ``cost`` is that of a row, in negative binomial likelihoods.
        """

    @abstractmethod
    def transform(self, function: Callable[[Block], Block]) -> Rows:
        """Return the rows with a row-wise change."""

    @abstractmethod
    def sample(self, share: float) -> LocalRows:
        """Return a share of the rows, in memory."""

    @abstractmethod
    def local(self, purpose: str) -> LocalRows:
        """Return the rows if they are in memory, or say that ``purpose`` needs them there."""


class LocalRows(Rows):
    """Rows in memory. They must be sorted by any ``groups``."""

    in_memory = True

    def __init__(self, whole: Block, blocks: list[Block] | None = None, slices: list[slice] | None = None) -> None:
        whole = whole.by_structure() if blocks is None else whole
        self._slices = whole.slices() if slices is None else slices
        blocks = whole.packed(self._slices) if blocks is None else blocks
        self._blocks, self.whole = blocks, blocks[0] if len(blocks) == 1 else whole

    @classmethod
    def as_built(cls, whole: Block) -> LocalRows:
        """Return rows in any order for a pass or two without cross-products, which no copy would repay."""
        slices = whole.even_slices()
        return cls(whole, [whole] if len(slices) == 1 else [whole.take(rows) for rows in slices], slices)

    def sum(self, function: Callable[[Block], T], cost: float = 1) -> T:
        if len(self._blocks) == 1:
            return function(self._blocks[0])
        return reduce(add, self.whole.map(function, self._blocks, cost))

    def transform(self, function: Callable[[Block], Block]) -> LocalRows:
        return LocalRows(function(self.whole))

    def sample(self, share: float) -> LocalRows:
        return self if share >= 1 else LocalRows(self.whole.thin(share))

    def local(self, purpose: str) -> LocalRows:
        return self

    def restack(self, **stacks: Any) -> LocalRows:
        """Give the same designs, with their cached products, other ``y`` or ``repeats``."""
        stacks = {name: values for name, values in stacks.items() if values is not None}
        blocks = [
            replace(block, **{name: values[:, rows] for name, values in stacks.items()})
            for block, rows in zip(self._blocks, self._slices, strict=True)
        ]
        return LocalRows(replace(self.whole, **stacks), blocks, self._slices)
