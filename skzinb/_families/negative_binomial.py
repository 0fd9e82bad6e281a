"""The negative binomial with a variance of μ + αμ²."""

from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count import LOG_MEAN, ExponentialCount
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.count_kernel import count_derivatives, overdispersion_terms
from skzinb._families.parameters import count_dispersion

_LARGEST_START = 3.0


class NegativeBinomial(ExponentialCount):
    """Its predictors are log μ and log α."""

    name, label, parameters = "negbin", "negative binomial", (LOG_MEAN, count_dispersion("alpha"))

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        return count_derivatives(y, eta[0], np.exp(eta[1]))

    def zero_derivatives(self, eta: Predictors, trials: Array | None = None) -> Derivatives:
        return count_derivatives(np.zeros(1), eta[0], np.exp(eta[1]), precise=True)

    def dispersion_terms(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        return overdispersion_terms(y, np.exp(eta))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        alpha = np.exp(eta[1])
        return CountDistribution(eta[0], alpha.item() if alpha.size == 1 else alpha)

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean * (1 + np.exp(eta[1]) * mean)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        weights = (mean / (1 + mean)) ** 2
        return [((y / mean - 1) ** 2 - y / mean**2) * weights, weights]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        # α = 0 is a stationary point, so the start stays clear of it.
        return np.fmin(np.fmax(moments[0] / moments[1], 0.2 / (1 + mean_response)), _LARGEST_START)

    def explanation(self) -> list[str]:
        return [
            "alpha is the overdispersion: a count with mean mu has variance mu + alpha mu^2 (R's theta is 1 / alpha)."
        ]
