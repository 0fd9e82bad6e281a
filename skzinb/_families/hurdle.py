"""Hurdle counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count_kernel import LOG_MEAN_LIMIT, count_derivatives
from skzinb._families.counts import TwoPartCount
from skzinb._families.distributions import HurdleDistribution
from skzinb._families.special import logistic


@dataclass(frozen=True)
class Hurdle(TwoPartCount):
    """A binary model of Y = 0, and otherwise a count truncated at zero."""

    marginal = False

    @property
    def zero_sign(self) -> int:  # type: ignore[override]
        # With events arriving at a rate, it is P(Y > 0) whose cloglog is linear in the log exposure.
        return -1 if self.zero_link == "cloglog" else 1

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Hurdle {'negative binomial' if self.has_alpha else 'Poisson'}"

    def _logit_derivatives(self, y: Array, eta: Predictors, alpha: Any) -> Derivatives:
        zero, positive = y == 0, y > 0
        p, complement, softplus = logistic(eta[1])
        count = self._truncated(y, eta[0], alpha)
        position = (0, 2)
        return Derivatives(
            positive * count.value + (zero * eta[1] - softplus),
            [
                positive * count.score[0],
                np.where(zero, complement, -p),
                *(positive * score for score in count.score[1:]),
            ],
            {(1, 1): np.broadcast_to(p * complement, count.value.shape)}
            | {(position[i], position[j]): positive * cell for (i, j), cell in count.information.items()},
        )

    def _truncated(self, y: Array, log_mu: Array, alpha: Any) -> Derivatives:
        alpha = alpha if self.has_alpha else None
        held = np.maximum(log_mu, -LOG_MEAN_LIMIT)
        count = count_derivatives(y, log_mu, alpha)
        at_zero = count_derivatives(np.zeros(1), held, alpha, precise=True)
        mass = -np.expm1(at_zero.value)
        odds = (1 - mass) / mass
        return Derivatives(
            count.value - np.log(mass) - (log_mu - held),
            [own + odds * other for own, other in zip(count.score, at_zero.score, strict=True)],
            {
                (i, j): cell + odds * at_zero.information[i, j] - odds * at_zero.score[i] * (at_zero.score[j] / mass)
                for (i, j), cell in count.information.items()
            },
        )

    def unit_deviance(self, y: Array, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        # A truncated count is likeliest where its mean, not μ, equals y.
        distinct, index = np.unique(np.maximum(y, 1), return_inverse=True)
        low, high = np.full(distinct.shape, -60.0), np.log(distinct)
        for _ in range(40):
            middle = (low + high) / 2
            rising = self._truncated(distinct, middle, alpha).score[0] > 0
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        best = (y > 0) * self._truncated(distinct, low, alpha).value[index]
        return np.maximum(2 * (best - self.derivatives(y, eta, alpha).value), 0)

    def distribution(self, eta: Predictors, dispersion: Any, trials: Array | None = None) -> HurdleDistribution:
        return HurdleDistribution(eta[0], self._alpha(dispersion), self.zero_logit(eta[1]))

    def explanation(self) -> list[str]:
        return [
            "The mean part is log mu of the count before it is truncated at zero: exp(estimate) is not a ratio of "
            "overall means. marginal_effects gives those.",
            "The zero part is cloglog P(Y > 0): a positive estimate means fewer zeros."
            if self.zero_sign < 0
            else f"The zero part is {self.zero_link} P(Y = 0); its signs are opposite to those of R's pscl::hurdle.",
            *super().explanation(),
        ]
