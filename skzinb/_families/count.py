"""What all count families share, and the Poisson."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import FAMILIES, Derivatives, ExponentialFamily, Family, Loglik, Predictors
from skzinb._families.count_distribution import CountDistribution, weighted_counts
from skzinb._families.count_kernel import count_derivatives, poisson_value, saturated_poisson
from skzinb._families.links import COUNT_LOG
from skzinb._families.parameters import Parameter, count_dispersion
from skzinb._families.support import COUNTS, QUASI

LOG_MEAN = Parameter("mean", COUNT_LOG, ratio="rate ratio", exposure=1)


class Count(Family):
    """Counts whose first parameter is ``LOG_MEAN``. Each such family has zero-inflated, hurdle and truncated forms."""

    support, fixed_dispersion = COUNTS, 0.0

    @property
    def yardstick(self) -> Family:
        return Poisson()

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        return self.link.inverse(eta[0])

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        rule = "counts cannot be negative. If these are codes for missing values, remove the rows"
        return y < 0, f"{rule}; otherwise use GLMRegressor(family='gaussian')"

    def scoring_step(self, y: Array, eta: Array, mean: Array, trials: Array | None) -> tuple[Array, Array]:
        # No residual is far out, and the weights are a geometric count's, so that no outlier can dominate.
        return np.minimum(y / mean - 1, 3 + 3 / mean), mean / (1 + mean)

    def information_nodes(self, distribution: Any, loglik: Loglik) -> Iterator[tuple[Array, Array]]:
        return weighted_counts(distribution, loglik)

    def dispersion_pair(self) -> tuple[Family, Family]:
        return Poisson(), self if len(self.parameters) > 1 else FAMILIES["negbin"]()


class LinearVarianceCount(Count):
    """A count family with a variance of μ(1 + α). Its predictors are log μ and log α."""

    parameters = LOG_MEAN, count_dispersion("alpha")

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        return saturated_poisson(y)

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean * (1 + np.exp(eta[1]))

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return [((y - mean) ** 2 - y) / (1 + mean), mean / (1 + mean)]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        # α = 0 is a stationary point, so the start stays clear of it.
        return np.fmin(np.fmax(moments[0] / moments[1], 0.2), 3 * (1 + mean_response))

    def explanation(self) -> list[str]:
        return ["alpha is the overdispersion: a count with mean mu has variance mu (1 + alpha)."]


class ExponentialCount(ExponentialFamily, Count):
    """A count family that is an exponential one at any given dispersion."""

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        return saturated_poisson(y)


class Poisson(ExponentialCount):
    """A variance equal to the mean."""

    name, label, parameters = "poisson", "Poisson", (LOG_MEAN,)

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        return count_derivatives(y, eta[0], None)

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        return -2 * poisson_value(y, np.maximum(mean, 1e-290))[0]

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        return CountDistribution(eta[0], 0.0)

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean


class QuasiPoisson(Poisson):
    """Poisson estimates with a variance of φμ. It has no likelihood."""

    name, label, scale = "quasipoisson", "quasi-Poisson", QUASI

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        # Only two moments are specified; this negative binomial has them (a Poisson if φ ≤ 1).
        return CountDistribution(eta[0], np.maximum(scale - 1, 0) / self.mean(eta).clip(min=1e-100))

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        return deviance * np.nan
