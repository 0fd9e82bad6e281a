"""The Poisson and negative binomial families."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Family, Predictors
from skzinb._families.count_kernel import (
    LOG_MEAN_LIMIT,
    count_derivatives,
    overdispersion_terms,
    poisson_value,
    saturated_poisson,
)
from skzinb._families.distributions import CountDistribution
from skzinb._families.special import logistic


@dataclass(frozen=True)
class Count(Family):
    """Counts with a log link: negative binomial with an α, Poisson without."""

    has_alpha: bool = True
    is_count = True
    ratio_names: tuple[str, ...] | None = ("rate ratio",)

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Negative binomial" if self.has_alpha else "Poisson"

    def derivatives(self, y: Array, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Derivatives:
        return count_derivatives(y, eta[0], alpha if self.has_alpha else None)

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        return saturated_poisson(y)

    def alpha_terms(self, y: Array, alpha: Any) -> tuple[Array, Array, Array]:
        return overdispersion_terms(y, alpha)

    def inverse_link(self, eta: Array, part: int = 0) -> tuple[Array, Array]:
        if part:
            p, complement, _ = logistic(eta)
            return p, p * complement
        mean = np.exp(np.minimum(eta, LOG_MEAN_LIMIT))
        return mean, mean

    def mean(self, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        return self.inverse_link(eta[0])[0]

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        return -2 * poisson_value(y, np.maximum(mean, 1e-290))[0]

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def distribution(self, eta: Predictors, dispersion: Any, trials: Array | None = None) -> CountDistribution:
        return CountDistribution(eta[0], self._alpha(dispersion))

    def variance(self, eta: Predictors, mean: Array, alpha: Any = None, trials: Array | None = None) -> Array:
        return mean * (1 + alpha * mean) if self.has_alpha else mean

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return y < 0, "counts cannot be negative. If these are codes for missing values, remove the rows"

    def explanation(self) -> list[str]:
        if not self.has_alpha:
            return []
        return [
            "alpha is the overdispersion: a count with mean mu has variance mu + alpha mu^2 (R's theta is 1 / alpha)."
        ]

    def _alpha(self, dispersion: Any) -> Any:
        return dispersion if self.has_alpha else 0.0


@dataclass(frozen=True)
class QuasiPoisson(Count):
    """Poisson estimates with a variance of φμ. It has no likelihood."""

    has_alpha: bool = False
    has_scale = True

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Quasi-Poisson"

    def distribution(self, eta: Predictors, dispersion: Any, trials: Array | None = None) -> CountDistribution:
        # Only two moments are specified; this negative binomial has them (a Poisson if φ ≤ 1).
        return CountDistribution(eta[0], np.maximum(dispersion - 1, 0) / self.mean(eta).clip(min=1e-100))

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        return deviance * np.nan


@dataclass(frozen=True)
class TwoPartCount(Count):
    """A count with a second, logit-scale predictor for its zeros."""

    parts = ("mean", "zero")

    def mean(self, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        return self.distribution(eta, alpha).mean()

    def variance(self, eta: Predictors, mean: Array, alpha: Any = None, trials: Array | None = None) -> Array:
        return self.distribution(eta, alpha).var()

    def expected_information(
        self, eta: Predictors, alpha: Any = None, trials: Array | None = None
    ) -> dict[tuple[int, int], Array]:
        # Among positive counts the observed information is linear in y, so two points give its mean.
        distribution = self.distribution(eta, alpha)
        positive = distribution.sf(0)
        typical = np.maximum(distribution.mean() / positive.clip(min=1e-300), 1)
        at_zero = self.derivatives(np.zeros_like(typical), eta, alpha).information
        above = self.derivatives(typical, eta, alpha).information
        return {key: (1 - positive) * at_zero[key] + positive * above[key] for key in above if key[1] < 2}
