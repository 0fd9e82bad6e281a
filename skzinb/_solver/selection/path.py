"""Follow a penalised fit along falling strengths, and score each by the extended BIC or by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array
from skzinb._core.threads import thread_map
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.selection.descent import Descent, Points
from skzinb._solver.selection.objective import Objective

N_FOLDS = 5
# A path's fits are this share of a standard error from their minima.
_PATH_ERROR = 0.01
# So many strengths share their passes, as long as there are so many rows for each kept coefficient.
_TOGETHER, _ROWS_EACH = 8, 8
# A path ends so many strengths after its best one, if by then the criterion has lost this much.
_PATIENCE, _CLEAR_LOSS = 6, 10.0
# A constant of 0 is a stationary point, so each stretch of a path starts this far from it.
_OFF_ZERO = 0.02


class Path(NamedTuple):
    """The parts' strengths, the criterion and the coordinates at each step."""

    strengths: Array
    scores: Array
    coordinates: Array

    @property
    def best(self) -> int:
        """The best step. Of those that are as good, the weakest strength shrinks least."""
        return int(np.flatnonzero(self.scores <= self.scores.min() + 1e-6)[-1])


def _outside_fold(fold: int, seed: int, block: Block) -> Array:
    """Mark a block's training rows. A cluster stays together, wherever its rows are."""
    if block.clusters is None:
        return np.random.default_rng(seed).permutation(block.n_rows) % N_FOLDS != fold
    # Each run of five codes has one cluster in each fold.
    turns = np.random.default_rng(seed).integers(N_FOLDS, size=block.clusters.max() // N_FOLDS + 1)
    return (block.clusters + turns[block.clusters // N_FOLDS]) % N_FOLDS != fold


def off_zero(descent: Descent, point: Points) -> Points:
    """Return a point whose dispersion and variances can move."""
    standard, layout = descent.loss.standard, descent.loss.problem.layout
    places = [standard.n_free - layout.width + at[0] for at in layout.mirrored]
    if not (stuck := [at for at in places if abs(point.coordinates[0, at]) < _OFF_ZERO / 10]):
        return point
    coordinates = point.coordinates.copy()
    coordinates[0, stuck] = _OFF_ZERO
    return descent.at(coordinates)


@dataclass(eq=False)
class Follower:
    """Follows paths on all the rows, which come first, and on the training rows of any folds."""

    objective: Objective
    descents: list[Descent]

    @classmethod
    def of(cls, objective: Objective, criterion: str | None) -> Follower:
        masks = [partial(_outside_fold, fold, objective.request.seed) for fold in range(N_FOLDS * (criterion == "cv"))]
        losses = [objective.loss, *map(objective.loss.on_some_rows, masks)]
        return cls(objective, list(map(Descent, losses)))

    @property
    def tolerance(self) -> float:
        return _PATH_ERROR * self.objective.noise.min() / np.sqrt(self.objective.loss.problem.totals.n)

    def _advance(self, strengths: Array, place: tuple[Descent, Points]) -> tuple[Points, Array, Any]:
        """Return the minima, which of them converged, and for a fold the log-likelihood of its other rows."""
        descent, start = place
        points, converged = descent.minimise(self.objective.charge(strengths), off_zero(descent, start), self.tolerance)
        if descent is self.descents[0]:
            return points, converged, None
        return points, converged, self.objective.loss.evaluate(points.coordinates)[2] - points.loglik

    def _deviances(self, loglik: Array) -> Array:
        """Return minus twice the log-likelihood, up to a constant, in units of one observation."""
        totals = self.objective.loss.problem.totals
        if self.objective.loss.problem.family.scale.estimated:
            return totals.n * np.log(np.maximum(-loglik, 1e-300))
        return -2 * loglik / totals.observation_weight

    def _counts(self, strengths: Array, coordinates: Array) -> tuple[Array, Array]:
        """Return the number of kept terms, and about how many parameters they are worth."""
        standard, charge = self.objective.loss.standard, self.objective.charge(strengths)
        params, curvatures = coordinates[:, standard.n_free :], self.objective.curvatures[standard.parts]
        kept = standard.blocks.sizes(params) > 0
        shares = 1 / (curvatures + charge.ridges) + (standard.ranks - 1) / (curvatures + charge.touching_ridge(params))
        return kept.sum(axis=1), (kept * curvatures * shares).sum(axis=1)

    def _ebic(self, strengths: Array, points: Points) -> Array:
        n, candidates = self.objective.loss.problem.totals.n, max(len(self.objective.loss.standard.terms), 2)
        terms, df = self._counts(strengths, points.coordinates)
        # Chen and Chen's weight on the search among the terms grows as they come to outnumber the rows.
        search = max(2 * np.log(candidates) - np.log(n), np.log(candidates) / 2) * (self.objective.request.l1_ratio > 0)
        return np.where(df < n / 2, self._deviances(points.loglik) + np.log(n) * df + search * terms, np.inf)

    def follow(self, strengths: Array, start: Array, *, to_the_end: bool) -> Path:
        """Follow some strengths from one start, by default only until the criterion has clearly passed its best."""
        standard, n = self.objective.loss.standard, self.objective.loss.problem.totals.n_rows
        starts = [descent.at(start[None].copy()) for descent in self.descents]
        scores, coordinates = np.zeros(0), np.zeros((0, standard.width))
        while len(scores) < len(strengths):
            n_kept = np.count_nonzero(starts[0].coordinates)
            some = strengths[len(scores) :][: _TOGETHER if n > _ROWS_EACH * (n_kept + _TOGETHER) else 1]
            found = list(thread_map(partial(self._advance, some), list(zip(self.descents, starts, strict=True))))
            (points, converged, _), *folds = found
            added = self._deviances(np.sum([fold[2] for fold in folds], axis=0)) if folds else self._ebic(some, points)
            scores = np.append(scores, np.where(converged & ~np.isnan(added), added, np.inf))
            coordinates, starts = np.vstack([coordinates, points.coordinates]), [own[0].take([-1]) for own in found]
            is_past = len(scores) - scores.argmin() > _PATIENCE and scores[-1] > scores.min() + _CLEAR_LOSS
            if is_past and not to_the_end:
                break
        return Path(strengths[: len(scores)], scores, coordinates)
