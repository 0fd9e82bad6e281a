"""Distributions with a density, and perhaps with exact zeros besides."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array
from skzinb._families.discrete import Distribution, quietly
from skzinb._families.support import AMOUNTS, Support

# A quantile is sought between these positions, until a step is this short.
_POSITIONS, _LAST_STEP, _MOST_STEPS = (-100.0, 30.0), 1e-7, 60


class Continuous(Distribution):
    """Where 0 has a probability, that stands in for its density."""

    @property
    def support(self) -> Support:
        return AMOUNTS

    @abstractmethod
    def loglik(self, y: ArrayLike) -> Array:
        """Return the log density, or the log probability of an exact 0."""

    def logpdf(self, y: ArrayLike) -> Array:
        """Return the log density, or the log probability of an exact 0."""
        return self.loglik(y)

    def pdf(self, y: ArrayLike) -> Array:
        """Return the density, or the probability of an exact 0."""
        return np.exp(self.loglik(y))

    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k), which only a 0 can have."""
        return np.where(np.equal(k, 0) & self.support.has_zeros, self.loglik(0), -np.inf)

    @quietly
    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest y with P(Y ≤ y) ≥ q."""
        zero = self.pmf(0) if self.support.has_zeros else 0.0
        q, zero, mean, spread = np.broadcast_arrays(np.asarray(q, float), zero, self.mean(), self.std())
        is_positive, inside = self.support.lowest == 0, (q > zero) & (q < 1)
        target = special.ndtri(np.where(inside, (q - zero) / (1 - zero), 0.5))

        def value(position: Array) -> Array:
            # Either map takes the line to the support, with the bulk near 0.
            return mean / (1 - zero) * np.exp(position) if is_positive else mean + spread * np.sinh(position)

        position, (low, high) = np.zeros(q.shape), np.multiply.outer(_POSITIONS, np.ones(q.shape))
        for _ in range(_MOST_STEPS):
            # Newton's method on the normal score of the values other than 0, which is nearly linear.
            score = special.ndtri(((self.cdf(y := value(position)) - zero) / (1 - zero)).clip(0, 1))
            slope = np.exp(self.loglik(y) + score**2 / 2) * (y if is_positive else spread * np.cosh(position))
            low, high = np.where(score < target, position, low), np.where(score < target, high, position)
            newton = position + (target - score) * (1 - zero) / (slope * np.sqrt(2 * np.pi))
            halved = ((low + high) / 2).clip(-1 - 2 * np.abs(position), 1 + 2 * np.abs(position))
            last, position = position, np.where((low <= newton) & (newton <= high), newton, halved)
            if not (inside & (np.abs(position - last) > _LAST_STEP)).any():
                break
        return np.select(
            [inside, (q >= 0) & (q <= zero), q == 1], [value(position), self.support.lowest, np.inf], np.nan
        )


@dataclass(frozen=True, eq=False)
class TwoPartDistribution(Continuous):
    """A zero with a given probability, and otherwise a draw from one of scipy's positive distributions."""

    amounts: Any
    logit: Array

    @property
    def structural_zero_probability(self) -> Array:
        """The probability of a zero in each row."""
        return special.expit(self.logit) + np.zeros_like(self.amounts.mean())

    @quietly
    def loglik(self, y: ArrayLike) -> Array:
        positive = special.log_expit(-self.logit) + self.amounts.logpdf(y)
        return np.where(np.equal(y, 0), special.log_expit(self.logit), positive)

    def cdf(self, k: ArrayLike) -> Array:
        return np.greater_equal(k, 0) * special.expit(self.logit) + special.expit(-self.logit) * self.amounts.cdf(k)

    def sf(self, k: ArrayLike) -> Array:
        return np.where(np.less(k, 0), 1.0, special.expit(-self.logit) * self.amounts.sf(k))

    def mean(self) -> Array:
        return special.expit(-self.logit) * self.amounts.mean()

    def var(self) -> Array:
        return special.expit(-self.logit) * (self.amounts.var() + special.expit(self.logit) * self.amounts.mean() ** 2)

    @quietly
    def ppf(self, q: ArrayLike) -> Array:
        share = np.where(np.less(q, 0), np.nan, np.minimum(np.subtract(1, q) / special.expit(-self.logit), 1))
        return self.amounts.isf(share)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw y, with the rows along the last axis of ``size``."""
        rng, shape = np.random.default_rng(random_state), self.mean().shape if size is None else size
        return self.amounts.rvs(shape, rng) * (rng.random(shape) >= special.expit(self.logit))
