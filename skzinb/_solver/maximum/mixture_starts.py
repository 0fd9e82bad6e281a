"""Starts that cover the ways in which a zero-inflated likelihood's maxima differ.

They are built from the rows in whitened coordinates, so they do not depend on the columns' units.
Every array of starts has the shape (problems, starts, p).
"""

from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array, cached_property, for_problems, thresholds
from skzinb._core.linalg import whiten
from skzinb._families import MEAN, ZERO
from skzinb._solver.problem.problem import Problem

# In standard deviations among the positive counts: the steep start's slope, and where its π passes a half.
_RAMP_SLOPE, _RAMP_EDGE = 3.0, 1.5


class MixtureStarts:
    """Starts for some problems of a stack, around ``base``: their parameters with no zero part."""

    def __init__(self, problem: Problem, problems: Array, base: Array) -> None:
        self.problem, self.problems, self.base = problem, problems, base
        self.block = problem.rows.local("the search for starts").whole
        self.zero = for_problems(self.block.y, problems) == 0
        self.zero_share = (problem.totals.zeros / problem.totals.weight)[problems].clip(0.01, 0.99)
        self.shares = self.block.filled(self.block.weights) / self.block.filled(self.block.weights).sum()
        self.level = self._project(ZERO, np.ones((1, self.block.n_rows)))[0]

    def _project(self, part: int, values: Array) -> Array:
        """Return least-squares coefficients for each row of ``values``."""
        return self.problem.parts[part].solve(self.block.designs[part].transpose_dot(values * self.shares))

    def _assemble(self, logits: Array, dispersion_factor: Any, *, keep_mean: bool = False) -> Array:
        """Return starts with these coefficients for logit π, and with any dispersion multiplied by the factors."""
        layout, family = self.problem.layout, self.problem.family
        out = np.repeat(self.base[:, None], logits.shape[-2], axis=1)
        # The base makes up for any offset.
        out[..., layout["zero"]] += logits / layout.parts[ZERO].link.logits_per_unit
        if keep_mean and family.mean_shift(np.zeros(1)).any():
            logit = self.block.designs[ZERO].dot(logits.reshape(-1, logits.shape[2]))
            lift = self._project(MEAN, family.mean_shift(np.minimum(logit, 2)))
            out[..., layout["mean"]] += lift.reshape(*out.shape[:2], -1)
        if layout.has_dispersion_part:
            level = self._project(family.dispersion_place, np.ones((1, self.block.n_rows)))
            out[..., layout["dispersion"]] += np.log(np.reshape(dispersion_factor, (-1, 1))) * level
        for at, parameter in layout.constants.items() if self.problem.held_dispersion is None else ():
            natural = np.maximum(parameter.coordinate.natural(out[..., at]), 0.01)
            out[..., at] = parameter.coordinate.working(natural * dispersion_factor)
        return out

    def _trend(self) -> Array:
        """Return the slopes of logit π that would explain the zeros beyond those of the counts."""
        mean = self.problem.family.link.inverse(self.block.predictors(self.base)[MEAN])
        mean *= self.block.filled(self.block.trials)
        share = 0.7 * self.zero_share[:, None]
        counted_zero = 1 / (1 + mean / (2 * (1 - share))) ** 2
        excess = (self.zero - counted_zero) * (1 - counted_zero)
        reach = (1 - counted_zero) ** 2
        total = (reach @ self.shares)[:, None]
        level = ((excess @ self.shares)[:, None] / total).clip(0.3 * share, 1.3 * share)
        slopes = self._project(ZERO, (excess - level * reach) / (total * (level * (1 - level)).clip(min=0.15)))
        return special.logit(level) * self.level + slopes

    def first(self) -> Array:
        """Return the start that the moments suggest."""
        return self._assemble(self._trend()[:, None], 0.4, keep_mean=True)

    def typical(self) -> Array:
        """Return starts with no trend in π: most zeros structural and little α, and the reverse."""
        levels = special.logit(self.zero_share[:, None] * [0.9, 0.2])[..., None] * self.level
        return self._assemble(levels, np.array([0.15, 1.0]), keep_mean=True)

    def few(self) -> Array:
        """Return the first start, one with most zeros structural, and one whose π rises steeply towards the zeros."""
        directions = self._project(ZERO, self.zero - self.zero_share[:, None])
        along, positive = self.block.designs[ZERO].dot(directions), ~self.zero * self.shares
        positive /= positive.sum(axis=1, keepdims=True) + 1e-300
        centre = np.vecdot(along, positive)[:, None]
        spread = np.sqrt(np.vecdot((along - centre) ** 2, positive))[:, None] + 1e-3
        ramp = _RAMP_SLOPE * ((directions - centre * self.level) / spread - _RAMP_EDGE * self.level)
        return np.hstack([self.first(), self.typical()[:, :1], self._assemble(ramp[:, None], 0.8)])


class WideStarts(MixtureStarts):
    """Starts with the inflation at one side of the zero part's columns, for a single problem.

    With weak inflation the highest maximum is often a step: π is 1 beyond a plane that has only
    zeros behind it, and 0 elsewhere. A plane can be scored without fitting, by the likelihood that
    the plain count model loses on those zeros, so hundreds are screened and the best are climbed.
    """

    def __init__(self, problem: Problem, problems: Array, base: Array) -> None:
        super().__init__(problem, problems, base)
        self.rng, self.whitener = np.random.default_rng(0), whiten(problem.parts[ZERO].gram.dense())
        block, zero = self.block, self.zero[0]
        eta = problem.likelihood.predictors(block, problem.likelihood.arguments(base)[0])
        del eta[ZERO]
        value = problem.family.without_zero_part().derivatives(np.zeros((1, 1)), eta, block.trials).value
        # Zeros in a fixed order, so that the draws below do not depend on the order of the rows.
        surprise = (-value[0] * self.shares)[zero]
        order = np.argsort(-surprise, kind="stable")
        self.surprise = surprise[order].astype(np.float32)
        self.centre = block.designs[ZERO].transpose_dot(self.shares[None])[0] @ self.whitener
        points = (block.designs[ZERO].dot(self.whitener.T) - self.centre[:, None]).astype(np.float32)
        self.zeros, self.positives = points[:, zero][:, order], points[:, ~zero]
        # Directions are drawn towards a zero in proportion to its surprise and its squared distance.
        self.cumulative_weights = ((self.surprise * (self.zeros**2).sum(axis=0)).astype(float) + 1e-30).cumsum()

    def _unit(self, directions: Array) -> Array:
        length = np.sqrt(np.einsum("ij,ij->i", directions, directions))
        return (directions / length[:, None]).compress(length > 1e-5, axis=0)

    def _directions(self, coefficients: Array) -> Array:
        """Return the unit directions of rows of coefficients, less any level."""
        directions = self.problem.parts[ZERO].gram.apply(coefficients) @ self.whitener
        directions -= np.outer(directions @ self.centre, self.centre) * (self.centre @ self.centre > 0.999)
        return self._unit(directions).astype(np.float32)

    @cached_property
    def _columns(self) -> Array:
        directions = self._directions(np.eye(len(self.centre)))
        return np.vstack([directions, -directions])

    def _toward_zeros(self, count: int) -> Array:
        """Return directions that point at one, two or three surprising and outlying zeros."""
        picks = self.cumulative_weights.searchsorted(self.rng.random((3, count)) * self.cumulative_weights[-1])
        mix = self.rng.random((3, count), np.float32) * (np.arange(3)[:, None] <= np.arange(count) % 3)
        return self._unit((self.zeros.take(picks, axis=1) * mix).sum(axis=1).T)

    def _gain(self, directions: Array, softness: float) -> Array:
        beyond = self.zeros.T @ directions.T
        beyond -= (self.positives.T @ directions.T).max(axis=0)
        return self.surprise @ beyond.clip(-softness, 0, out=beyond)

    def _best(self, directions: Array, softness: float, count: int, likeness: float) -> Array:
        ranked = directions[np.argsort(-self._gain(directions, softness), kind="stable")]
        chosen: list[Array] = []
        while len(ranked) and len(chosen) < count:
            chosen.append(ranked[0])
            ranked = ranked[ranked @ ranked[0] < likeness]
        return np.array(chosen).reshape(-1, len(self.centre))

    def _planes(self, count: int) -> Array:
        """Screen directions, then refine the best by ever smaller random moves."""
        tries = int(np.clip(thresholds.SCREENED_ROWS / self.block.n_rows, 10, 15)) * count
        if len(self.centre) <= 2:
            return self._best(self._columns, 0.5, count, 0.9)
        planes = self._best(np.vstack([self._columns, self._toward_zeros(tries)]), 0.5, count, 0.9)
        # With two slopes the directions are a circle, which the first draws already cover.
        for size in (0.5, 0.3, 0.15, 0.08) if len(self.centre) > 3 else (0.08,):
            moves = self._toward_zeros(tries)
            moves *= self.rng.normal(0, size, (len(moves), 1))
            planes = np.vstack([planes, self._unit(planes[np.arange(len(moves)) % len(planes)] + moves)])
            planes = self._best(planes, size / 2, count, 0.9)
        return planes

    def _ramps(self, directions: Array, slope: float, share: float) -> Array:
        """Return starts whose logit π rises along each direction, and is -2 past a share of the positives."""
        rank = int(share * (self.positives.shape[1] - 1))
        edges = np.partition(directions @ self.positives, rank)[:, rank] + 2 / slope
        offsets = (edges + directions @ self.centre)[:, None] * self.level
        return self._assemble(slope * (directions @ self.whitener.T - offsets)[None], 0.8)

    def many(self, count: int) -> Array:
        """Return about three starts for each of ``count`` planes: a step, a steep ramp and a gentler one."""
        planes = self._planes(count)
        others = self._best(np.vstack([self._columns, self._toward_zeros(count // 2)]), 1.0, count, 0.99)
        steps = self._ramps(planes[: -(-count // 2)], 25, 1)
        return np.hstack([self._ramps(planes, 10, 0.98), steps, self._ramps(others, 4, 0.9)])
