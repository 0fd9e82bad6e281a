"""The distributions of counts: the negative binomial, and any count distribution with other zeros."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array, cached_property
from skzinb._core.options import public
from skzinb._families.count_kernel import count_derivatives, log_probability_of_zero, saturated_count
from skzinb._families.discrete import LARGEST_DRAW, Discrete, entries_of, log_probability, quietly
from skzinb._families.links import LOG_MEAN_LIMIT
from skzinb._families.series import MOST_TERMS, bulk_of, strides
from skzinb._families.special import log_one_minus_exp

# An expectation leaves out a tail of this probability.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class _NegativeBinomial:
    """The methods of scipy's that ``CountDistribution`` needs, accurate for any mean and down to α = 0."""

    log_mu: Array
    alpha: Any

    @cached_property
    def _mu(self) -> Array:
        return np.exp(self.log_mu)

    @property
    def _overdispersion(self) -> Any:
        return self.alpha if np.ndim(self.alpha) or self.alpha else None

    def mean(self) -> Array:
        return self._mu

    def var(self) -> Array:
        return self._mu * (1 + self.alpha * self._mu)

    def loglik(self, y: Array) -> Array:
        if not np.ndim(y) and y == 0:
            return log_probability_of_zero(self._mu, self._overdispersion)
        return count_derivatives(y, self.log_mu, self._overdispersion).value + saturated_count(y, self._overdispersion)

    def _tail(self, k: Array, *, upper: bool) -> Array:
        k, mu, alpha = np.broadcast_arrays(np.floor(k).clip(0, 1e300) + 1, self._mu, self.alpha)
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

    def cdf(self, k: Array) -> Array:
        return self._tail(k, upper=False)

    def sf(self, k: Array) -> Array:
        return self._tail(k, upper=True)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        rate = np.broadcast_to(self._mu, size)
        if np.any(self.alpha):
            shape = 1 / np.maximum(self.alpha, 1e-20)
            rate = rate * random_state.standard_gamma(shape, size) / shape
        return random_state.poisson(np.minimum(rate, LARGEST_DRAW))


@public
class CountDistribution(Discrete):
    """A count distribution for each row, with or without structural zeros.

    Arguments broadcast against the rows, as in scipy: ``pmf(np.arange(5)[:, None])`` has one
    column for each row of X. The constructor makes a Poisson or a negative binomial.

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
        self._counts: Any = _NegativeBinomial(np.minimum(np.maximum(log_mu, -1e4), LOG_MEAN_LIMIT), alpha)
        self._logit = np.full(1, -np.inf) if inflation is None else inflation

    @classmethod
    def of(cls, counts: Any, logit: Array | None) -> Self:
        """Give other zeros to any counts.

        Parameters
        ----------
        counts : CountDistribution or frozen scipy distribution
            The count part.
        logit : ndarray or None
            Logit of the probability of such a zero.

        Returns
        -------
        CountDistribution
        """
        out = cls(np.zeros(1), 0.0, logit)
        out._counts = count_part(counts)
        return out

    @property
    def structural_zero_probability(self) -> Array:
        """The probability π that each row is a structural zero."""
        return special.expit(self._logit) + np.zeros_like(self._counts.mean())

    @property
    def largest(self) -> Any:
        """The most that Y can be."""
        counts = self._counts
        return counts.support()[1] if hasattr(counts, "dist") else getattr(counts, "largest", np.inf)

    @cached_property
    def _log_count_zero(self) -> Array:
        return log_probability(self._counts, np.zeros(()))

    @cached_property
    def _log_share(self) -> Array:
        """The log of the factor on the count part's positive probabilities."""
        return special.log_expit(-self._logit)

    @cached_property
    def _log_zero(self) -> Array:
        counted = self._log_share + self._log_count_zero
        return counted if np.isneginf(self._logit).all() else np.logaddexp(special.log_expit(self._logit), counted)

    @quietly
    def logpmf(self, k: ArrayLike) -> Array:
        """Return log P(Y = k)."""
        k = np.asarray(k, float)
        return np.where(k == np.floor(k), self.loglik(k), -np.inf)

    @quietly
    def loglik(self, y: Array) -> Array:
        """Return ``logpmf`` continued to non-integer y through the gamma function."""
        impossible, y = np.less(y, 0), np.maximum(np.atleast_1d(y), 0)
        value = np.where(y == 0, self._log_zero, log_probability(self._counts, y) + self._log_share)
        return np.where(impossible, -np.inf, value) if impossible.any() else value

    @quietly
    def sf(self, k: ArrayLike) -> Array:
        """Return P(Y > k)."""
        k = np.asarray(k, float)
        return np.where(k < 0, 1.0, np.exp(self._log_share) * self._counts.sf(k))

    @quietly
    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        k = np.asarray(k, float)
        counted = np.exp(self._log_share) * self._counts.cdf(k)
        return np.where(k < 0, 0.0, np.minimum(special.expit(self._logit) + counted, 1))

    @quietly
    def mean(self) -> Array:
        """Return E[Y]."""
        return np.exp(self._log_share) * self._counts.mean()

    @quietly
    def var(self) -> Array:
        """Return Var[Y]."""
        between = self.mean() * (self._counts.mean() * np.expm1(self._log_share))
        return np.exp(self._log_share) * self._counts.var() - between

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        counted, out = rng.random(shape) >= special.expit(self._logit), np.zeros(shape, np.int64)
        out[counted] = entries_of(self._counts, shape, counted).rvs(size=(np.count_nonzero(counted),), random_state=rng)
        return out

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw counts.

        Parameters
        ----------
        size : int or tuple of int, optional
            Shape of the result, with the rows last. By default one draw for each row.
        random_state : int or numpy.random.Generator, optional
        """
        shape = self._counts.mean().shape if size is None else tuple(np.atleast_1d(size))
        return self._draw(shape, np.random.default_rng(random_state))


class HurdleDistribution(CountDistribution):
    """A zero with a given probability, and otherwise a count truncated at zero."""

    @cached_property
    def _log_share(self) -> Array:
        return special.log_expit(-self._logit) - log_one_minus_exp(self._log_count_zero)

    @cached_property
    def _log_zero(self) -> Array:
        return special.log_expit(self._logit)

    @quietly
    def mean(self) -> Array:
        """Return E[Y]."""
        return self._counts.mean() / np.expm1(self._log_count_zero) / (-1 - np.exp(self._logit))

    @quietly
    def cdf(self, k: ArrayLike) -> Array:
        """Return P(Y ≤ k)."""
        k = np.asarray(k, float)
        return np.where(k < 0, 0.0, np.maximum((k >= 1) * (1 - self.sf(k)), np.exp(self._log_zero)))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        positive = rng.random(shape) >= special.expit(self._logit)
        out = positive * CountDistribution.of(self._counts, None)._draw(shape, rng)
        if (again := positive & (out == 0)).any():
            truncated = HurdleDistribution.of(entries_of(self._counts, shape, again), None)
            out[again] = truncated.ppf(rng.random(np.count_nonzero(again))).clip(1, LARGEST_DRAW)
        return out


def count_part(distribution: Any) -> Any:
    """Return the counts as they were before they got other zeros."""
    return distribution._counts if isinstance(distribution, CountDistribution) else distribution


def weighted_counts(distribution: Any, loglik: Callable[[Array], Array]) -> Iterator[tuple[Array, Array]]:
    """Yield values of y with weights, over which a function that is smooth above 0 sums to its expectation.

    They need not be whole numbers, so ``loglik`` has to continue the log-probabilities between those.
    """
    counts = count_part(distribution)
    (low, high), left = bulk_of(counts.mean(), counts.var()), 1 - distribution.pmf(0)
    yield np.zeros(low.shape), 1 - left
    for step, weight in (strides(high - low, at, MOST_TERMS) for at in np.arange(MOST_TERMS)):
        yield (y := np.maximum(low, 1) + step), (mass := weight * np.exp(loglik(y)))
        if not ((left := left - mass) > _NEGLIGIBLE).any():
            return
