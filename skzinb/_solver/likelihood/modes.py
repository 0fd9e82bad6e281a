"""The likelihood of some rows given their random effects, and the effects at which it peaks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.elimination import Factor, Pattern, Structure
from skzinb._core.random_effects import RandomEffect, runs
from skzinb._core.threads import row_slices, thread_map
from skzinb._families import Derivatives, Family
from skzinb._families.base import Cells
from skzinb._solver.likelihood.rows import Block

# The Newton decrement at which a mode is found, and under which a step needs no check that it gains.
MODE_TOLERANCE, _SURE_STEP = 1e-11, 1e-6
_MAX_STEPS, _MAX_HALVINGS = 60, 16
# What the information may gain on its diagonal, in turn, until it is positive definite.
_SHIFTS = (0.0, *0.5 * 8.0 ** np.arange(8))
# The most that one effect may move a log-like predictor in one step.
_LONGEST_MOVE = 2.5
# The information is differenced over this change in a predictor, which leaves errors of a millionth.
_DIFFERENCE = 1e-6

NO_MODE = (
    "Some random effects run to the end of the link's range, where they have no estimate. Choose link='log' or "
    "'logit', or simplify the random terms."
)


def cell(cells: Cells, i: int, j: int) -> Any:
    """Return the information between two predictors, or None if it is zero."""
    return cells.get((min(i, j), max(i, j)))


def total(terms: Iterator[Array]) -> Any:
    """Add arrays up, without the copy with which ``sum`` starts."""
    return reduce(np.add, terms)


class RandomDesign:
    """Which effects each row has. A *slot* is one column of one term, with an effect for each level.

    Attributes
    ----------
    terms : list of slice
        The slots of each term.
    parts, codes, spans : list
        For each slot, its part, its level in each row, and where its effects stand among all of them.
    """

    def __init__(self, block: Block, effects: Sequence[RandomEffect]) -> None:
        assert block.levels is not None
        distinct: list[Array] = []
        groupings: list[int] = []
        for levels, effect in zip(block.levels, effects, strict=False):
            # Only the levels that these rows have get an effect.
            levels = levels - levels.min()
            codes = (np.cumsum(np.bincount(levels) > 0) - 1)[levels]
            same = next((k for k, other in enumerate(distinct) if np.array_equal(other, codes)), len(distinct))
            distinct[same : same + 1] = [codes]
            groupings += [same] * effect.width
        self.structure, self.terms = Structure(distinct, groupings), list(runs([effect.width for effect in effects]))
        self.parts = [effect.part for effect in effects for _ in range(effect.width)]
        self.codes, self.spans = [distinct[k] for k in groupings], self.structure.spans
        patterns = [Pattern(codes, np.arange(1, len(codes) + 1), codes.max() + 1) for codes in distinct]
        self._patterns = [patterns[k] for k in groupings]

    @property
    def width(self) -> int:
        return self.structure.width

    def span(self, term: int) -> slice:
        """Return where a term's effects stand, one slot after another."""
        return slice(self.spans[self.terms[term].start].start, self.spans[self.terms[term].stop - 1].stop)

    def in_rows(self, slot: int, effects: Array) -> Array:
        """Return each row's effect in one slot."""
        return effects[self.spans[slot]].take(self.codes[slot], axis=0)

    def by_level(self, slot: int, weights: Array, values: Any = None) -> Array:
        """Sum the weights within a slot's levels, or else the weighted rows of an array."""
        if values is None:
            return np.bincount(self.codes[slot], weights)
        sums = self._patterns[slot].transpose_dot(weights, values)
        return sums.toarray() if sp.issparse(sums) else sums

    def spread(self, values: Array) -> Array:
        """Give each effect the value that all its rows have."""
        out = np.empty(self.width)
        for span, codes in zip(self.spans, self.codes, strict=True):
            out[span][codes] = values
        return out


class Mode(NamedTuple):
    """The likelihood at some standardised effects v, which are at or near its peak."""

    effects: Array
    # The log-likelihood less v'v / 2.
    value: float
    eta: list[Array]
    # They include the rows' weights.
    rows: Derivatives
    # The gradient in v, the factorised information, and the Newton step that remains.
    gradient: Any = None
    factor: Any = None
    step: Any = None

    def precision(self) -> Factor:
        """Return the factor of the effects' precision given y, which even a flat peak keeps at half the prior's."""
        return self.factor.with_pivots(self.factor.pivots.clip(min=0.5))

    def log_pivots(self) -> Array:
        """Return the terms of the log determinant that Laplace's approximation takes."""
        return np.log(_eased(self.factor.pivots)[0])

    def determinant_slopes(self) -> Array:
        """Return the derivatives of their sum in the entries of H: mostly, the selected inverse."""
        eased, slopes = _eased(self.factor.pivots)
        return self.factor.selected_inverse(slopes / eased)


def _eased(pivots: Array) -> tuple[Array, Array]:
    """Return the pivots with any under 1, the prior's own, raised smoothly; and the derivatives of that.

    Only a likelihood that curves upwards gives such a pivot, as a mixture's can. Near 0 the peak is flat on top and
    about to split, and log|H| falls without bound though the peak grows little wider. An ascent would seek that out,
    so here it meets a barrier instead.
    """
    out, slopes, at = pivots.copy(), np.ones(len(pivots)), np.flatnonzero(pivots < 1)
    d = pivots[at]
    out[at] = (1 + d**2) / 2 + (1 - d) ** 4 / d
    slopes[at] = d - (1 - d) ** 3 * (1 + 3 * d) / d**2
    return out, slopes


@dataclass(frozen=True, eq=False)
class Conditional:
    """One response as a function of its standardised effects, which move each part by loadings times effects."""

    family: Family
    block: Block
    y: Array
    design: RandomDesign
    # The family's predictors without the effects.
    fixed: list[Array]
    # One array of the rows for each slot.
    loadings: list[Array]

    def moves(self, effects: Array) -> dict[int, Array]:
        """Return what a vector of effects, or each column of them, adds to each part that has any."""
        out: dict[int, Array] = {}
        for slot, part in enumerate(self.design.parts):
            move = self.design.in_rows(slot, effects)
            move.T[...] *= self.loadings[slot]
            out[part] = np.add(out[part], move, out=move) if part in out else move
        return out

    def sums(self, values: Any) -> Array:
        """Return the transpose of ``moves``, applied to an array of the rows for each part."""
        out = np.empty(self.design.width)
        for slot, part in enumerate(self.design.parts):
            out[self.design.spans[slot]] = self.design.by_level(slot, self.loadings[slot] * values[part])
        return out

    def derivatives(self, eta: list[Array]) -> Derivatives:
        """Return the rows' derivatives times their weights."""
        block = self.block
        if len(tiles := row_slices(block.n_rows, thresholds.TILE)) == 1:
            return self._tile(eta, tiles[0])
        values, scores, cells = zip(*thread_map(partial(self._tile, eta), tiles), strict=True)
        information = {key: np.concatenate([tile[key] for tile in cells]) for key in cells[0]}
        return Derivatives(np.concatenate(values), list(map(np.concatenate, zip(*scores, strict=True))), information)

    def _tile(self, eta: list[Array], rows: slice) -> Derivatives:
        sizes, y = self.block.trials_or_precision, self.y[rows]
        eta = [predictor[rows] if len(predictor) > 1 else predictor for predictor in eta]
        sizes = None if sizes is None else sizes[rows]
        value, scores, cells = self.family.row_derivatives(y, eta, sizes, len(self.block.designs))
        if self.block.weights is None:
            return Derivatives(value, scores, cells)
        weights = self.block.weights[rows]
        cells = {key: values * weights for key, values in cells.items()}
        return Derivatives(value * weights, [score * weights for score in scores], cells)

    def at(self, effects: Array) -> Mode:
        moves = self.moves(effects)
        eta = [predictor + moves[k] if k in moves else predictor for k, predictor in enumerate(self.fixed)]
        rows = self.derivatives(eta)
        value = rows.value.sum() - effects @ effects / 2
        return Mode(effects, value if np.isfinite(value) else -np.inf, eta, rows)

    def information(self, cells: Cells) -> Array:
        """Return the information of the effects, with their prior's, as a flat array."""
        design, out = self.design, self.design.structure.identity()
        for (a, b), (index, places) in design.structure.pairs.items():
            if (weights := cell(cells, design.parts[a], design.parts[b])) is not None:
                out[places] += np.bincount(index, weights * self.loadings[a] * self.loadings[b])
        return out

    def factorise(self, cells: Cells) -> tuple[Factor | None, float]:
        """Factorise the information. Return what its diagonal had to gain, as a mixture's may away from its peak."""
        unshifted = self.information(cells)
        for shift in _SHIFTS:
            values = unshifted.copy()
            values[self.design.structure.diagonal] += shift
            if (factor := self.design.structure.factorise(values)) is not None:
                break
        return factor, shift

    def mode(self, starts: Sequence[Array], tolerance: float = MODE_TOLERANCE) -> Mode | None:
        """Ascend from the best of some starts, or else from 0. Return None if no maximum is found."""
        point = max(map(self.at, starts), key=lambda start: start.value, default=None)
        if point is None or point.value == -np.inf:
            point = self.at(np.zeros(self.design.width))
        factor, shift = None, 0.0
        for _ in range(_MAX_STEPS if point.value > -np.inf else 0):
            gradient = self.sums(point.rows.score) - point.effects
            if factor is None or not self.family.is_normal:
                factor, shift = self.factorise(point.rows.information)
            if factor is None:
                return None
            step = factor.solve(gradient)
            decrement = gradient @ step
            if (decrement < tolerance and not shift) or (better := self._along(point, step, decrement)) is None:
                arrived = not shift and decrement < max(tolerance, 10 * _SURE_STEP)
                return point._replace(gradient=gradient, factor=factor, step=step) if arrived else None
            # Where it curves upwards, the likelihood can be nearly level for a long way.
            while shift and (further := self.at(2 * better.effects - point.effects)).value > better.value:
                better = further
            # Rounding can keep the decrement from falling any further.
            point, tolerance = better, tolerance * (100 if decrement < _SURE_STEP and not shift else 1)
        return None

    def _along(self, point: Mode, step: Array, decrement: float) -> Mode | None:
        """Return a better point. One level that would overshoot is held back alone, before all are."""
        trial = step.clip(-self._reach, self._reach) if decrement > 1 and self.family.link.unit_free else step
        share = np.abs(trial).max() / np.abs(step).max()
        for halving in range(1, _MAX_HALVINGS):
            if (found := self.at(point.effects + trial)).value > (point.value if decrement > _SURE_STEP else -np.inf):
                return found
            trial = step * (share / 2**halving)
        return None

    @cached_property
    def _reach(self) -> Array:
        out = np.empty(self.design.width)
        for span, loadings in zip(self.design.spans, self.loadings, strict=True):
            out[span] = _LONGEST_MOVE / np.sqrt(loadings @ loadings / len(loadings))
        return out

    def covariances(self, inverse: Array) -> list[dict[int, Array]]:
        """Return in each row the covariance of each slot's effect with each part, given the selected inverse."""
        design, out = self.design, [dict[int, Array]() for _ in self.loadings]
        for (a, b), (index, places) in design.structure.pairs.items():
            between = inverse.take(places).take(index)
            for slot, other in dict.fromkeys([(a, b), (b, a)]):
                term, part = between * self.loadings[other], design.parts[other]
                out[slot][part] = np.add(out[slot][part], term, out=term) if part in out[slot] else term
        return out

    def predictor_covariances(self, covariances: list[dict[int, Array]]) -> Cells:
        """Return from those the covariance of each pair of parts, in both orders."""
        parts = self.design.parts
        return {
            (k, other): total(self.loadings[a] * covariances[a][other] for a, part in enumerate(parts) if part == k)
            for k in set(parts)
            for other in set(parts)
        }

    def determinant_scores(self, mode: Mode, variances: Cells) -> list[Array]:
        """Return the derivative of -log|H| / 2 in each predictor of each row, for these ``predictor_covariances``.

        Third derivatives are symmetric, so one difference along each part that has effects gives all that are needed.
        """
        out, cells = [np.zeros(self.block.n_rows) for _ in mode.eta], mode.rows.information
        for k in set(self.design.parts):
            size = 1 if self.family.parameters[k].link.unit_free else np.abs(mode.eta[k]) + mode.eta[k].std() + 1e-100
            # A normal likelihood's information is linear in its mean, so a long step only saves rounding.
            step = size * (1 if self.family.is_normal else _DIFFERENCE)
            moved = self.derivatives([*mode.eta[:k], mode.eta[k] + step, *mode.eta[k + 1 :]]).information
            for other in set(self.design.parts):
                weights = variances[k, other] / (-2 * step)
                for j, score in enumerate(out):
                    if (before := cell(cells, other, j)) is not None:
                        score += weights * (cell(moved, other, j) - before)
        return out
