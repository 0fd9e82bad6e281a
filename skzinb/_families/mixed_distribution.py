"""A family's distribution averaged over normal effects in its predictors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array, thresholds
from skzinb._families.base import Family
from skzinb._families.continuous import Continuous
from skzinb._families.discrete import Discrete, log_probability, quietly
from skzinb._families.parameters import MEAN, ZERO
from skzinb._families.support import Support

# Gauss-Hermite nodes for a moment, for a probability that changes slowly with the effect, and for one that hardly does.
_MOMENT_NODES, _SLOW_NODES, _FEW_NODES = 81, 31, 9
# Otherwise there are three Gauss-Legendre panels. The middle one reaches this many widths from where the change is.
_PANEL_NODES, _PANEL_REACH, _NORMAL_REACH = 32, 6.0, 8.5
# A normal density has underflowed this far out.
_FARTHEST = 40.0
# The slow rule serves a change that is at least this wide, and at most this far out.
_SLOW_WIDTH, _SLOW_DISTANCE = 0.7, 1.5

Rule = tuple[Array, Array]


@cache
def _hermite(count: int) -> Rule:
    nodes, weights = special.roots_hermitenorm(count)
    return nodes, np.log(weights / weights.sum())


def _fixed_rule(count: int, ndim: int) -> Rule:
    nodes, log_weights = _hermite(count)
    return nodes.reshape(-1, *[1] * ndim), log_weights.reshape(-1, *[1] * ndim)


def _adapted_rule(centre: Array, width: Array) -> Rule:
    """Return standard normal nodes and log weights for a function that changes within a width of a centre.

    At a large count that width is tiny, and any fixed nodes would make a comb of the probabilities.
    """
    known = np.isfinite(centre + width)
    peak = np.where(known, centre / (1 + width**2), 0).clip(-_FARTHEST, _FARTHEST)
    scale = np.where(known, width / np.hypot(1, width), 1)
    if scale.min(initial=1) > _SLOW_WIDTH and np.abs(peak).max(initial=0) < _SLOW_DISTANCE:
        return _fixed_rule(_SLOW_NODES, peak.ndim)
    low, high = peak - _PANEL_REACH * scale, peak + _PANEL_REACH * scale
    edges = np.array([np.minimum(low - 3, -_NORMAL_REACH), low, high, np.maximum(high + 3, _NORMAL_REACH)])[:, None]
    standard, weights = (values.reshape(-1, *[1] * peak.ndim) for values in special.roots_legendre(_PANEL_NODES))
    halves = np.diff(edges, axis=0) / 2
    nodes = edges[:-1] + halves * (1 + standard)
    log_weights = np.log(halves * weights) - (nodes**2 + np.log(2 * np.pi)) / 2
    return nodes.reshape(-1, *peak.shape), log_weights.reshape(-1, *peak.shape)


def averaged_zero_part(family: Family, eta: list[Array], spreads: dict[int, Array]) -> list[Array]:
    """Return the predictors with the zero part that gives the average probability over its effects."""
    if not (family.has_zero_part and ZERO in spreads):
        return eta
    link, (nodes, log_weights) = family.parameters[ZERO].link, _hermite(_MOMENT_NODES)
    shares = (link.inverse(eta[ZERO] + node * spreads[ZERO]) for node in nodes)
    average = link.forward(reduce(np.add, map(np.multiply, np.exp(log_weights), shares)).clip(1e-300, 1 - 1e-16))
    return [eta[MEAN], np.where(spreads[ZERO] > 0, average, eta[ZERO]), *eta[2:]]


@dataclass(frozen=True, eq=False)
class MixedDistribution(Discrete, Continuous):
    """The distribution of y in each row, where some parts have a normal effect that is not known.

    It has the methods of a frozen scipy distribution, discrete or continuous as the family is.
    """

    family: Family
    eta: list[Array]
    # The standard deviation of the effect in each row, by part.
    spreads: dict[int, Array]
    scale: Any = 1.0
    trials: Array | None = None
    # The mean part is held between these, where its link has limits.
    limits: tuple[float, float] = (-np.inf, np.inf)
    # Takes a generator and a number of draws to each part's effects, which the rows of a group share.
    draw: Callable[[np.random.Generator, int], dict[int, Array]] | None = None
    # Fixed nodes for the mean part, if they are known to be enough.
    n_nodes: int | None = None

    @property
    def support(self) -> Support:
        return self.family.support

    @property
    def largest(self) -> Any:
        return (1.0 if self.trials is None else self.trials) if self.support.bounded else np.inf

    def _moved(self, eta: list[Array], part: int, shift: Any) -> list[Array]:
        moved = eta[part] + shift
        return [*eta[:part], moved.clip(*self.limits) if part == MEAN else moved, *eta[part + 1 :]]

    def _change(self, k: Array, eta: list[Array]) -> tuple[Array, Array]:
        """Return the mean part under which k is a typical value, and within what distance of that it stays one."""
        family, size = self.family, 1.0 if self.trials is None else self.trials
        y = np.maximum(k, 1.0) if family.support.discrete else k
        y = np.clip(k, 0.5, size - 0.5) if family.support.bounded else y
        share = special.expit(-family.zero_logit(eta[ZERO])) if self._zero_part_moves_counts else 1
        if family.has_events:
            share = special.expit(-family.zero_logit(eta[ZERO])) * np.exp(eta[MEAN]) / family.mean(eta)
        centre = family.link.forward(share * y / size)
        y, centre, _ = np.broadcast_arrays(y, centre, eta[MEAN])
        information = family.derivatives(y, [centre, *eta[1:]], self.trials).information[MEAN, MEAN]
        return centre, np.sqrt(self.scale / information)

    @property
    def _zero_part_moves_counts(self) -> bool:
        """Whether the mean part is the overall mean, so that more zeros make the other counts larger."""
        return any(part.latent for part in self.family.parameters) and not self.family.mean_shift(np.zeros(1)).any()

    def _other_parts(self, k: Array | None) -> Iterator[tuple[list[Array], Any]]:
        """Yield the predictors at each node of the effects outside the mean part, with its log weight."""
        place = self.family.dispersion_place
        for eta, log_weight in self._zero_parts(k):
            if place not in self.spreads:
                yield eta, log_weight
                continue
            for node, own in zip(*_hermite(_FEW_NODES), strict=True):
                yield self._moved(eta, place, node * self.spreads[place]), log_weight + own

    def _zero_parts(self, k: Array | None) -> Iterator[tuple[list[Array], Any]]:
        """Yield those of the zero part's effect alone. A ``k`` of None asks for a moment."""
        if ZERO not in self.spreads or not (self._zero_part_moves_counts or self.family.has_events):
            yield averaged_zero_part(self.family, self.eta, self.spreads), 0.0
            return
        rule, link, spread = _hermite(_SLOW_NODES), self.family.parameters[ZERO].link, self.spreads[ZERO]
        if k is not None and not self.family.has_events:
            share = 1 - self.family.mean(self.eta, self.trials) / np.maximum(k, 1)
            width = np.hypot(self._change(k, self.eta)[1], self.spreads.get(MEAN, 0)) / share / link.logits_per_unit
            rule = _adapted_rule((link.forward(share) - self.eta[ZERO]) / spread, width / spread)
        for node, log_weight in zip(*rule, strict=True):
            yield self._moved(self.eta, ZERO, node * spread), log_weight

    def _components(self, k: Array | None) -> Iterator[tuple[list[Array], Array]]:
        """Yield the predictors at several nodes, along a first axis, with their log weights."""
        shape, spread = np.broadcast_shapes(() if k is None else k.shape, self.eta[MEAN].shape), self.spreads.get(MEAN)
        at_once = max(thresholds.CACHE_CELLS // max(prod(shape), 1), 1)
        for eta, log_weight in self._other_parts(k):
            if spread is None or k is None or self.n_nodes:
                nodes, log_weights = _fixed_rule(1 if spread is None else self.n_nodes or _MOMENT_NODES, len(shape))
            else:
                centre, width = self._change(k, eta)
                nodes, log_weights = _adapted_rule((centre - eta[MEAN]) / spread, width / spread)
            for at in (slice(start, start + at_once) for start in range(0, len(nodes), at_once)):
                shift = np.broadcast_to(nodes[at] * (0 if spread is None else spread), (len(nodes[at]), *shape))
                yield self._moved(eta, MEAN, shift), log_weights[at] + log_weight

    def _given(self, eta: list[Array]) -> Any:
        return self.family.distribution(eta, self.scale, self.trials)

    @quietly
    def _average(self, value: Callable[[list[Array]], Array], k: Array | None = None) -> Array:
        terms = (np.exp(log_weights) * value(eta) for eta, log_weights in self._components(k))
        return reduce(np.add, (term.sum(axis=0) for term in terms))

    @property
    def structural_zero_probability(self) -> Array:
        """The probability π that each row is a structural zero."""
        return self._given(averaged_zero_part(self.family, self.eta, self.spreads)).structural_zero_probability

    @quietly
    def loglik(self, y: ArrayLike) -> Array:
        """Return the log mass, continued to fractions, or the log density."""
        y = np.asarray(y, float)
        logs = (log_probability(self._given(eta), y) + log_weights for eta, log_weights in self._components(y))
        return reduce(np.logaddexp, (special.logsumexp(log, axis=0) for log in logs))

    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k)."""
        if not self.support.discrete:
            return Continuous.logpmf(self, k)
        return np.where(np.floor(k) == k, self.loglik(k), -np.inf)

    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        return np.minimum(self._average(lambda eta: self._given(eta).cdf(k), np.asarray(k, float)), 1)

    def sf(self, k: ArrayLike) -> Array:
        """Return P(Y > k)."""
        return np.minimum(self._average(lambda eta: self._given(eta).sf(k), np.asarray(k, float)), 1)

    def mean(self) -> Array:
        """Return E[Y]."""
        return self._average(lambda eta: self.family.mean(eta, self.trials))

    def var(self) -> Array:
        """Return Var[Y]."""
        mean = self.mean()
        return self._average(lambda eta: (given := self._given(eta)).var() + (given.mean() - mean) ** 2)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest y with P(Y ≤ y) ≥ q."""
        return Discrete.ppf(self, q) if self.support.discrete else Continuous.ppf(self, q)

    @quietly
    def interval(self, confidence: float) -> tuple[Array, Array]:
        """Return equal-tailed limits that hold at least this probability."""
        out, given = np.empty((2, len(self.eta[MEAN]))), self.family.mean(self.eta, self.trials)
        # Where the effect is small beside the scatter of y itself, few nodes are enough.
        is_small = self.spreads.get(MEAN, 0) < self._change(given, self.eta)[1] / 2
        for rows, n_nodes in ((is_small, _FEW_NODES), (~is_small, None)):
            if rows.any():
                out[:, rows] = Discrete.interval(replace(self._take(rows), n_nodes=n_nodes), confidence)
        return out[0], out[1]

    def _take(self, rows: Array) -> MixedDistribution:
        def take(values: Any) -> Any:
            return values[rows] if np.shape(values) == rows.shape else values

        spreads = {part: take(spread) for part, spread in self.spreads.items()}
        eta, scale, trials = list(map(take, self.eta)), take(self.scale), take(self.trials)
        return replace(self, eta=eta, spreads=spreads, scale=scale, trials=trials)

    @quietly
    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw y. In each draw of all the rows, those of one new group share its effects.

        Parameters
        ----------
        size : int or tuple of int, optional
            Shape of the result, with the rows last. By default one draw for each row.
        random_state : int or numpy.random.Generator, optional
        """
        assert self.draw is not None
        rng, eta, n_rows = np.random.default_rng(random_state), self.eta, len(self.eta[MEAN])
        shape = (n_rows,) if size is None else tuple(np.atleast_1d(size))
        for part, shift in self.draw(rng, prod(shape) // n_rows).items():
            eta = self._moved(eta, part, shift.reshape(shape))
        return self._given(eta).rvs(size=shape, random_state=rng)
