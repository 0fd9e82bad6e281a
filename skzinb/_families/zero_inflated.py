"""Zero-inflated counts, latent and marginal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.reductions import largest
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count_kernel import count_derivatives
from skzinb._families.counts import TwoPartCount
from skzinb._families.distributions import CountDistribution
from skzinb._families.special import LOGIT_LIMIT, logistic, probabilities


@dataclass(frozen=True)
class ZeroInflated(TwoPartCount):
    """A structural zero with probability π, and otherwise a count with mean μ.

    The first predictor is log μ, or with ``marginal`` log E[Y] = log μ - softplus(logit π).
    """

    marginal: bool = False
    is_mixture = True

    @property
    def title(self) -> str:  # type: ignore[override]
        count = "negative binomial" if self.has_alpha else "Poisson"
        return f"{'Marginal' if self.marginal else 'Latent'} zero-inflated {count}"

    def _logit_derivatives(self, y: Array, eta: Predictors, alpha: Any) -> Derivatives:
        logit, zero = eta[1], (y == 0).astype(float)
        extreme = not largest(np.abs(logit)) <= LOGIT_LIMIT
        pi, complement = probabilities(np.minimum(logit, LOGIT_LIMIT) if extreme else logit)
        excess = np.maximum(logit - LOGIT_LIMIT, 0) if extreme else 0
        log_mu = eta[0] - np.log(complement) + excess if self.marginal else eta[0]
        count = count_derivatives(y, log_mu, alpha if self.has_alpha else None)

        # P(y) is exp(value) × (structural + counted), where for a positive count the first term is 0.
        counted, structural = count.value * zero, pi * zero
        value = count.value - counted
        if extreme:
            # Both terms of a zero could underflow.
            shift = np.where(logit < -LOGIT_LIMIT, np.maximum(logit, counted), 0) * zero
            structural = np.where(shift < 0, np.exp(logit - shift), structural)
            counted, value = counted - shift, value + shift - excess * (1 - zero)
        np.exp(counted, out=counted)
        counted *= complement
        total = structural + counted
        # From here on they are the probabilities, given y, of the two kinds of row.
        counted /= total
        structural = structural / total
        value += np.log(total, out=total)
        doubt, pi_variance = structural * counted, pi * complement

        u = count.score[0]
        cross = doubt * u
        score = [counted * u, structural - pi]
        information = {(0, 0): counted * count.information[0, 0], (0, 1): cross, (1, 1): pi_variance - doubt}
        information[0, 0] -= cross * u
        if self.has_alpha:
            v = count.score[1]
            score.append(counted * v)
            doubt *= v
            information[1, 2] = doubt
            for key, source, product in (((0, 2), (0, 1), cross), ((2, 2), (1, 1), doubt)):
                information[key] = count.information[source]
                information[key] *= counted
                information[key] -= product * v
        if self.marginal:
            # The chain rule for log μ = η + softplus(logit π).
            score[1] += pi * score[0]
            information[0, 1] = pi * information[0, 0]
            information[0, 1] += cross
            cross += information[0, 1]
            cross *= pi
            information[1, 1] += cross
            information[1, 1] -= pi_variance * score[0]
            if self.has_alpha:
                information[1, 2] += pi * information[0, 2]
        return Derivatives(value, score, information)

    def mean(self, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        mean = self.inverse_link(eta[0])[0]
        return mean if self.marginal else mean / (1 + np.exp(self.zero_logit(eta[1])))

    def distribution(self, eta: Predictors, dispersion: Any, trials: Array | None = None) -> CountDistribution:
        logit = self.zero_logit(eta[1])
        log_mu = eta[0] + logistic(logit)[2] if self.marginal else eta[0]
        return CountDistribution(log_mu, self._alpha(dispersion), inflation=logit)

    def explanation(self) -> list[str]:
        mean = (
            "The mean part is log E[Y]: exp(estimate) is a ratio of overall means."
            if self.marginal
            else "The mean part is log mu, the mean of the rows that are not structural zeros: exp(estimate) is "
            "not a ratio of overall means. marginal_effects gives those."
        )
        zero = f"The zero part is {self.zero_link} pi, and pi is the probability of a structural zero."
        return [mean, zero, *super().explanation()]
