"""Predictive distributions of counts, one for each row, with scipy's method names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, reduce, wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array
from skzinb._families.count_kernel import LOG_MEAN_LIMIT, count_derivatives, log_probability_of_zero, saturated_count
from skzinb._families.special import log_one_minus_exp

# NumPy's Poisson sampler refuses rates near 2**63.
_LARGEST_RATE = 1e18


def _quiet(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return method(*args, **kwargs)

    return wrapper


def log_probability(distribution: Any, y: Array) -> Array:
    """Return the log mass or log density of y, whichever the distribution has."""
    if isinstance(distribution, CountDistribution):
        return distribution.loglik(y)
    discrete = hasattr(getattr(distribution, "dist", distribution), "logpmf")
    return distribution.logpmf(y) if discrete else distribution.logpdf(y)


class Discrete(ABC):
    """What follows from the mass and tail functions of a distribution on 0, 1, 2, and so on."""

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

    def pmf(self, k: ArrayLike) -> Array:
        """Return P(Y = k)."""
        return np.exp(self.logpmf(k))

    def std(self) -> Array:
        """Return the standard deviation of Y."""
        return np.sqrt(self.var())

    @_quiet
    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest k with P(Y ≤ k) ≥ q."""
        q, mean = np.broadcast_arrays(np.asarray(q, float), self.mean())
        inside = (q > 0) & (q < 1)
        # The slack makes ppf(cdf(k)) equal k despite rounding.
        target = np.where(inside, q, 0.5) * (1 - 1e-14)
        low, high = np.full(q.shape, -1.0), np.floor(mean)
        while (short := (self.cdf(high) < target) & (high < 1e300)).any():
            low, high = np.where(short, high, low), np.where(short, 2 * high + 1, high)
        while (((middle := np.floor((low + high) / 2)) > low) & (middle < high)).any():
            reached = self.cdf(middle) >= target
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.select([inside, q == 0, q == 1], [high, -1.0, np.inf], np.nan)

    def interval(self, confidence: float) -> tuple[Array, Array]:
        """Return equal-tailed limits that hold at least this probability."""
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)


class CountDistribution(Discrete):
    """A Poisson or negative binomial for each row, with or without structural zeros.

    Arguments broadcast against the rows, as in scipy: ``pmf(np.arange(5)[:, None])`` has one
    column for each row of X.

    Parameters
    ----------
    log_mu : ndarray
        Log mean of the count part.
    alpha : float or ndarray
        Its variance is μ + αμ².
    inflation : ndarray, optional
        Logit of the probability of a structural zero.
    """

    def __init__(self, log_mu: Array, alpha: Any, inflation: Array | None = None) -> None:
        self._log_mu = np.minimum(np.maximum(log_mu, -1e4), LOG_MEAN_LIMIT)
        self._mu = np.exp(self._log_mu)
        self._alpha = alpha
        self._logit = np.full(1, -np.inf) if inflation is None else inflation

    @property
    def structural_zero_probability(self) -> Array:
        """The probability π that each row is a structural zero."""
        return special.expit(self._logit) + np.zeros_like(self._mu)

    @cached_property
    def _log_count_zero(self) -> Array:
        return log_probability_of_zero(self._mu, self._overdispersion)

    @property
    def _overdispersion(self) -> Any:
        return self._alpha if np.ndim(self._alpha) or self._alpha else None

    @cached_property
    def _log_share(self) -> Array:
        """The log of the factor on the count part's positive probabilities."""
        return special.log_expit(-self._logit)

    @cached_property
    def _log_zero(self) -> Array:
        counted = self._log_share + self._log_count_zero
        return counted if np.isneginf(self._logit).all() else np.logaddexp(special.log_expit(self._logit), counted)

    @_quiet
    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k)."""
        k = np.asarray(k, float)
        return np.where(k == np.floor(k), self.loglik(k), -np.inf)

    @_quiet
    def loglik(self, y: Array) -> Array:
        """Return ``logpmf`` continued to non-integer y through the gamma function."""
        impossible, y = np.less(y, 0), np.maximum(np.atleast_1d(y), 0)
        value = count_derivatives(y, self._log_mu, self._overdispersion).value
        value = np.where(y == 0, self._log_zero, value + (saturated_count(y, self._overdispersion) + self._log_share))
        return np.where(impossible, -np.inf, value) if impossible.any() else value

    def _count_tail(self, k: Array, *, upper: bool) -> Array:
        k, mu, alpha = np.broadcast_arrays(np.floor(k).clip(0, 1e300) + 1, self._mu, self._alpha)
        excess = alpha * mu
        out = np.empty(k.shape)
        at = excess < 1e-14
        out[at] = (special.gammainc if upper else special.gammaincc)(k[at], mu[at])
        # Each form takes whichever of p and 1 - p is small, so neither is rounded to 1.
        at = (excess >= 1e-14) & (excess < 1e-3)
        out[at] = (special.betainc if upper else special.betaincc)(k[at], 1 / alpha[at], excess[at] / (1 + excess[at]))
        at = ~(excess < 1e-3)
        out[at] = (special.betaincc if upper else special.betainc)(1 / alpha[at], k[at], 1 / (1 + excess[at]))
        return out

    @_quiet
    def sf(self, k: ArrayLike) -> Array:
        """Return P(Y > k)."""
        k = np.asarray(k, float)
        return np.where(k < 0, 1.0, np.exp(self._log_share) * self._count_tail(k, upper=True))

    @_quiet
    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        k = np.asarray(k, float)
        counted = np.exp(self._log_share) * self._count_tail(k, upper=False)
        return np.where(k < 0, 0.0, np.minimum(special.expit(self._logit) + counted, 1))

    @_quiet
    def mean(self) -> Array:
        """Return E[Y]."""
        return np.exp(self._log_share + self._log_mu)

    @_quiet
    def var(self) -> Array:
        """Return Var[Y]."""
        return self.mean() * (1 + self._mu * (self._alpha - np.expm1(self._log_share)))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        counted = rng.random(shape) >= special.expit(self._logit)
        rate = np.broadcast_to(self._mu, shape)[counted]
        if np.any(self._alpha):
            size = 1 / np.maximum(self._alpha, 1e-20)
            size = np.broadcast_to(size, shape)[counted] if size.ndim else size
            rate = rate * rng.standard_gamma(size, rate.shape) / size
        out = np.zeros(shape, np.int64)
        out[counted] = rng.poisson(np.minimum(rate, _LARGEST_RATE))
        return out

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw counts.

        Parameters
        ----------
        size : int or tuple of int, optional
            Shape of the result, with the rows last. By default one draw for each row.
        random_state : int or numpy.random.Generator, optional
        """
        shape = self._mu.shape if size is None else tuple(np.atleast_1d(size))
        return self._draw(shape, np.random.default_rng(random_state))


class HurdleDistribution(CountDistribution):
    """A zero with a given probability, and otherwise a count truncated at zero."""

    def __init__(self, log_mu: Array, alpha: Any, zero_logit: Array) -> None:
        super().__init__(np.maximum(log_mu, -LOG_MEAN_LIMIT), alpha, zero_logit)

    @cached_property
    def _log_share(self) -> Array:
        return special.log_expit(-self._logit) - log_one_minus_exp(self._log_count_zero)

    @cached_property
    def _log_zero(self) -> Array:
        return special.log_expit(self._logit)

    @_quiet
    def mean(self) -> Array:
        """Return E[Y]."""
        return self._mu / np.expm1(self._log_count_zero) / (-1 - np.exp(self._logit))

    @_quiet
    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        k = np.asarray(k, float)
        return np.where(k < 0, 0.0, np.maximum(1 - self.sf(k), np.exp(self._log_zero)))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        positive = rng.random(shape) >= special.expit(self._logit)
        out = positive * CountDistribution(self._log_mu, self._alpha)._draw(shape, rng)
        again = positive & (out == 0)
        log_mu, alpha = (np.broadcast_to(values, shape)[again] for values in (self._log_mu, self._alpha))
        if again.any():
            truncated = HurdleDistribution(log_mu, alpha, np.full(1, -np.inf))
            out[again] = truncated.ppf(rng.random(len(log_mu))).clip(1, _LARGEST_RATE)
        return out


class MixedDistribution(Discrete):
    """A distribution for each row whose first predictor has a normal random effect.

    Parameters
    ----------
    given : callable
        Maps a standard normal value of the effect to the rows' distributions.
    n_nodes : int
        Gauss-Hermite nodes.
    """

    def __init__(self, given: Callable[[Any], Any], n_nodes: int = 81) -> None:
        nodes, weights = special.roots_hermitenorm(n_nodes)
        self._given, self._weights = given, weights / weights.sum()
        self._components = [given(node) for node in nodes]

    def _average(self, value: Callable[[Any], Array]) -> Array:
        return reduce(np.add, (w * value(own) for w, own in zip(self._weights, self._components, strict=True)))

    @property
    def structural_zero_probability(self) -> Array:
        """The probability π that each row is a structural zero."""
        return self._components[0].structural_zero_probability

    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k)."""
        logs = np.stack([component.logpmf(k) for component in self._components], axis=-1)
        return special.logsumexp(logs + np.log(self._weights), axis=-1)

    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        return self._average(lambda component: component.cdf(k))

    def sf(self, k: ArrayLike) -> Array:
        """Return P(Y > k)."""
        return self._average(lambda component: component.sf(k))

    def mean(self) -> Array:
        """Return E[Y]."""
        return self._average(lambda component: component.mean())

    def var(self) -> Array:
        """Return Var[Y]."""
        mean = self.mean()
        return self._average(lambda component: component.var() + (component.mean() - mean) ** 2)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw counts, each with a random effect of its own."""
        rng = np.random.default_rng(random_state)
        effects = rng.standard_normal(self._components[0].mean().shape if size is None else size)
        return self._given(effects).rvs(size=effects.shape, random_state=rng)
