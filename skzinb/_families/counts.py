"""The Poisson and negative binomial families."""

from abc import abstractmethod
from dataclasses import dataclass, field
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
from skzinb._families.links import LINKS, Jet


@dataclass(frozen=True)
class Count(Family):
    """Counts with a log link: negative binomial with an α, Poisson without."""

    has_alpha: bool = True
    is_count = True

    @property
    def ratio_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("rate ratio",)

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
    """A count with a second predictor for its zeros. Subclasses work on the logit of a zero, whatever its link."""

    zero_link: str = field(default="logit", kw_only=True)
    parts = ("mean", "zero")

    @property
    def ratio_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return "rate ratio", {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(self.zero_link, "exp(estimate)")

    @abstractmethod
    def _logit_derivatives(self, y: Array, eta: Predictors, alpha: Any) -> Derivatives:
        """Return ``derivatives`` with the logit of a zero as the second predictor."""

    def zero_logit(self, eta: Array) -> Array:
        return eta if self.zero_link == "logit" else self._zero_logit_jet(eta)[0]

    def _zero_logit_jet(self, eta: Array) -> Jet:
        # The logit is log p - log(1 - p): the binomial log-likelihood of one success and minus one failure.
        sign = np.full(1, self.zero_sign)
        value, slope, information = LINKS[self.zero_link].binomial(eta, sign, -sign)
        return value, slope, -information

    def derivatives(self, y: Array, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Derivatives:
        if self.zero_link == "logit":
            return self._logit_derivatives(y, eta, alpha)
        logit, slope, curvature = self._zero_logit_jet(eta[1])
        value, score, information = self._logit_derivatives(y, [eta[0], logit], alpha)
        information = {key: cell * slope ** key.count(1) for key, cell in information.items()}
        information[1, 1] -= score[1] * curvature
        return Derivatives(value, [score[0], score[1] * slope, *score[2:]], information)

    def inverse_link(self, eta: Array, part: int = 0) -> tuple[Array, Array]:
        return LINKS[self.zero_link].jet(eta)[:2] if part else super().inverse_link(eta)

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
