"""Consul's generalised Poisson, with a variance of μ(1 + α).

With s = √(1 + α) and m = (μ + (s - 1) y) / s, the probability of y is the Poisson's at a mean of m, times μ / (s m).
Below α = 0 those would not add up to 1, so the family stops there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count import LinearVarianceCount
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.count_kernel import count_term, saturated_poisson
from skzinb._families.discrete import LARGEST_DRAW
from skzinb._families.links import LOG_MEAN_LIMIT
from skzinb._families.series import Summed


def _kernel(y: Array, mu: Array, alpha: Array) -> tuple[Array, Array, Array, Array]:
    """Return the log-probability less the saturated Poisson's, and with it s, (s - 1) y and y - m."""
    root = np.sqrt(1 + alpha)
    added, residual = alpha / (1 + root) * y, (y - mu) / root
    return count_term(y, (mu + added) / root, residual) + residual - np.log1p(added / mu), root, added, residual


def _natural(eta: Predictors) -> tuple[Array, Array]:
    return np.exp(np.clip(eta[0], -LOG_MEAN_LIMIT, LOG_MEAN_LIMIT)), np.exp(eta[1])


@dataclass(frozen=True)
class _Distribution(Summed):
    mu: Array
    alpha: Array

    def mean(self) -> Array:
        return self.mu

    def var(self) -> Array:
        return self.mu * (1 + self.alpha)

    def loglik(self, y: Array) -> Array:
        return _kernel(y, self.mu, self.alpha)[0] + saturated_poisson(y)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        # It counts a branching process: a Poisson number of founders, each with a Poisson number of children.
        kept = np.broadcast_to((1 + self.alpha) ** -0.5, size)
        total = random_state.poisson(np.minimum(self.mu, LARGEST_DRAW) * kept)
        alive = np.nonzero(total)
        born = total[alive]
        while len(born):
            total[alive] += (born := random_state.poisson(born * (1 - kept[alive])))
            alive, born = tuple(axis[born > 0] for axis in alive), born[born > 0]
        return total


class GeneralisedPoisson(LinearVarianceCount):
    """It has fewer zeros and a longer tail than the negative binomial of the same mean and variance."""

    name, label = "genpoisson", "generalised Poisson"

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        mu, alpha = _natural(eta)
        value, root, added, residual = _kernel(y, mu, alpha)
        total = mu + added
        share, rest, founders = mu / total, added / total, mu / root
        # These are the derivative of s in log α, and the score in s times that.
        slope = alpha / (2 * root)
        score = (residual * (residual / total) - y / total) * slope
        information = {
            (0, 0): share * (founders - (residual - 1) * rest),
            (0, 1): share * (2 * residual * slope / root + score),
            (1, 1): 2 * (residual * slope) ** 2 / (root * total) + score * (slope * y / total + slope / root - 1),
        }
        value += (y > 0) * np.minimum(eta[0] + LOG_MEAN_LIMIT, 0)
        return Derivatives(value, [residual * share + rest, score], information)

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        return CountDistribution.of(_Distribution(*np.broadcast_arrays(*_natural(eta))), None)
