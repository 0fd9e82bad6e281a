"""Distributions, one for each row, with scipy's method names; and those among them on 0, 1, 2 and so on."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skzinb._core import Array

quietly = np.errstate(all="ignore")
# NumPy's Poisson sampler refuses rates near 2**63.
LARGEST_DRAW = 1e18


def entries_of(distribution: Any, shape: tuple[int, ...], chosen: Array) -> Any:
    """Return some entries of a distribution of this shape: scipy's, or a dataclass of its parameters."""

    def take(values: Any) -> Any:
        return np.broadcast_to(values, shape)[chosen] if np.ndim(values) else values

    if not hasattr(distribution, "dist"):
        return type(distribution)(*(take(getattr(distribution, field.name)) for field in fields(distribution)))
    named = {name: take(values) for name, values in distribution.kwds.items()}
    return distribution.dist(*map(take, distribution.args), **named)


def log_probability(distribution: Any, y: Array) -> Array:
    """Return the log mass or log density of y, whichever the distribution has."""
    if hasattr(distribution, "loglik"):
        return distribution.loglik(y)
    discrete = hasattr(getattr(distribution, "dist", distribution), "logpmf")
    return distribution.logpmf(y) if discrete else distribution.logpdf(y)


class Distribution(ABC):
    """What follows from the mass and tail functions of any distribution."""

    @abstractmethod
    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k)."""

    @abstractmethod
    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""

    @abstractmethod
    def sf(self, k: ArrayLike) -> Array:
        """Return P(Y > k)."""

    @abstractmethod
    def mean(self) -> Array:
        """Return E[Y]."""

    @abstractmethod
    def var(self) -> Array:
        """Return Var[Y]."""

    @abstractmethod
    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest y with P(Y ≤ y) ≥ q."""

    def pmf(self, k: ArrayLike) -> Array:
        """Return P(Y = k)."""
        return np.exp(self.logpmf(k))

    def std(self) -> Array:
        """Return the standard deviation of Y."""
        return np.sqrt(self.var())

    def interval(self, confidence: float) -> tuple[Array, Array]:
        """Return equal-tailed limits that hold at least this probability."""
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)


class Discrete(Distribution):
    """A distribution on 0, 1, 2, and so on."""

    @property
    def largest(self) -> Any:
        """The most that Y can be."""
        return np.inf

    @quietly
    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest k with P(Y ≤ k) ≥ q."""
        q, mean = np.broadcast_arrays(np.asarray(q, float), self.mean())
        inside = (q > 0) & (q < 1)
        # The slack makes ppf(cdf(k)) equal k despite rounding.
        target = np.where(inside, q, 0.5) * (1 - 1e-14)
        low, high = np.full(q.shape, -1.0), np.floor(mean)
        while (short := (self.cdf(high) < target) & (high < np.minimum(self.largest, 1e300))).any():
            low, high = np.where(short, high, low), np.where(short, np.minimum(2 * high + 1, self.largest), high)
        while (((middle := np.floor((low + high) / 2)) > low) & (middle < high)).any():
            reached = self.cdf(middle) >= target
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.select([inside, q == 0, q == 1], [high, -1.0, self.largest], np.nan)
