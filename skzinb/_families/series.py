"""Sums over the counts, for distributions whose tails or totals have no closed form."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array, thresholds
from skzinb._core.threads import row_slices
from skzinb._families.discrete import LARGEST_DRAW, Discrete, entries_of, quietly

# A sum stops where its terms have fallen by this much in their logarithm.
REACH = 42.0
# A sum of more terms takes strides. They widen around a certain step, by a factor of e in every few.
MOST_TERMS, _WIDENING_AT, _WIDENING_OVER = 256, 160, 3.0
# A tail under this is summed itself, rather than taken from 1.
_SMALL_TAIL = 1e-6


def strides(lengths: Array, steps: Any, count: int) -> tuple[Array, Any]:
    """Return how far from 0 some of ``count`` steps lie, and their weights, in sums of at least these many terms.

    Past ``MOST_TERMS``, the steps are 1 at first and then widen smoothly. For terms that are smooth too, that is the
    same trapezoidal rule in another variable, and agrees with the full sum to about ten digits.
    """
    if count < MOST_TERMS:
        return steps, 1.0
    gain, ramp = (lengths - count).clip(min=0) / (count - _WIDENING_AT), (steps - _WIDENING_AT) / _WIDENING_OVER
    return steps + gain * _WIDENING_OVER * np.logaddexp(0, ramp), 1 + gain * special.expit(ramp)


def series(lengths: Array) -> Iterator[tuple[Array, Array, Any]]:
    """Yield the rows whose sums are about equally long, with their ``strides``."""
    lengths = np.nan_to_num(lengths, posinf=1).clip(min=2)
    counts = np.minimum(np.ceil(2 ** (np.ceil(2 * np.log2(lengths)) / 2)), MOST_TERMS).astype(int)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for at in row_slices(len(alike), thresholds.CACHE_CELLS // count):
            yield alike[at], *strides(lengths[alike[at]], np.arange(float(count))[:, None], count)


def from_both_ends(lengths: Array, steps: Any) -> tuple[Array, Array]:
    """Return the ``strides`` of sums whose terms need not fade at either end, from the first and from the last."""
    # The two halves meet half a stride after their last steps.
    wide = MOST_TERMS - _WIDENING_AT
    offsets, weights = strides(MOST_TERMS + (lengths / 2 - MOST_TERMS) * wide / (wide - 0.5), steps, MOST_TERMS)
    middle = (lengths - 1) / 2
    is_used = np.array([offsets <= middle, offsets < middle])
    return np.array([offsets, lengths - 1 - offsets]) * is_used, weights * is_used


def bulk_of(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Return the counts outside which the probabilities have fallen by ``REACH``, if no tail outlasts Consul's."""
    # His log-probability is under -(y - μ)² μ / (2 variance max(y, μ)).
    reach = REACH * np.fmax(variance / mean, 1)
    low, high = mean - np.sqrt(2 * reach * mean), mean + reach + np.sqrt(reach * (reach + 2 * mean))
    return np.floor(low.clip(min=0)), np.ceil(high)


class Summed(Discrete):
    """A dataclass of arrays, one distribution for each entry, whose tails are sums of its probabilities."""

    @abstractmethod
    def loglik(self, y: Array) -> Array:
        """Return log P(Y = y), continued smoothly between the counts."""

    def bulk(self) -> tuple[Array, Array]:
        return bulk_of(self.mean(), self.var())

    def logpmf(self, k: ArrayLike) -> Array:
        return self.loglik(np.asarray(k, float))

    def _sum(self, k: Array, chosen: Array, direction: int) -> Array:
        """Return, for the chosen entries, P(Y > k) if the direction is 1, and P(Y ≤ k) if it is -1."""
        some, k = entries_of(self, k.shape, chosen), k[chosen]
        (low, high), out = some.bulk(), np.empty(len(k))
        first = np.maximum(k + 1, low) if direction > 0 else np.minimum(k, high)
        for rows, steps, weights in series(np.minimum(high - low, np.inf if direction > 0 else first) + 1):
            counts = first[rows] + direction * steps
            masses = np.exp(entries_of(some, k.shape, rows).loglik(counts.clip(min=0)))
            out[rows] = (masses * weights).sum(axis=0, where=counts > -0.5)
        return out.clip(max=1)

    @quietly
    def _tail(self, k: ArrayLike, direction: int) -> Array:
        k = np.floor(k).clip(0, 1e300) + np.zeros_like(self.mean())
        # Downwards, a sum can only take strides if it never meets the end at 0.
        is_other = (k < MOST_TERMS) == (direction > 0)
        out = np.zeros(k.shape)
        out[is_other] = 1 - self._sum(k, is_other, -direction)
        is_own = out < _SMALL_TAIL
        out[is_own] = self._sum(k, is_own, direction)
        return out

    def cdf(self, k: ArrayLike) -> Array:
        return self._tail(k, -1)

    def sf(self, k: ArrayLike) -> Array:
        return self._tail(k, 1)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        return self.ppf(random_state.random(size)).clip(0, LARGEST_DRAW).astype(np.int64)
