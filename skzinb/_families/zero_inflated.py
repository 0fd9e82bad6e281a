"""Zero-inflated counts, latent and marginal."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Family, Predictors
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.parameters import MEAN, ZERO, Parameter
from skzinb._families.special import LOGIT_LIMIT, probabilities
from skzinb._families.wrappers import TwoPart, around_zero_part, shift_mean_by_zero_part

_INFLATION = Parameter("zero", symbol="pi", quantity="a structural zero", latent=True)


@dataclass(frozen=True)
class ZeroInflated(TwoPart):
    """A structural zero with probability π, and otherwise a count with mean μ.

    The first predictor is log μ, or with ``marginal`` log E[Y] = log μ - softplus(logit π).
    """

    marginal: bool = False
    name = "zero_inflated"

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{'marginal' if self.marginal else 'latent'} zero-inflated {self.base.label}"

    @property
    def _leading(self) -> tuple[Parameter, Parameter]:
        mean, plain = self.base.parameters[MEAN], "GLMRegressor" if self.support.bounded else "CountGLMRegressor"
        inflation = replace(_INFLATION, boundary=f"There are no excess zeros: {plain} gives the same fit.")
        return mean if self.marginal else replace(mean, quantity="mean {} (count part)"), inflation

    def _logit_derivatives(self, y: Array, logit: Array, eta: Predictors, trials: Array | None) -> Derivatives:
        zero, extreme = (y == 0).astype(float), not np.abs(logit).max(initial=0) <= LOGIT_LIMIT
        pi, complement = probabilities(np.minimum(logit, LOGIT_LIMIT) if extreme else logit)
        excess = np.maximum(logit - LOGIT_LIMIT, 0) if extreme else 0
        eta = [eta[0] - np.log(complement) + excess, *eta[1:]] if self.marginal else eta
        count = self.base.derivatives(y, eta, trials)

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

        # Not knowing a zero's kind costs the information that is the variance of the score over the two kinds.
        doubt, pi_variance = structural * counted, pi * complement
        with_zero, cells = [doubt * score for score in count.score], {}
        for i, j in combinations_with_replacement(range(len(eta)), 2):
            cells[i, j] = counted * count.information.get((i, j), 0)
            cells[i, j] -= with_zero[i] * count.score[j]
        information = around_zero_part(cells) | {(MEAN, ZERO): with_zero[0], (ZERO, ZERO): pi_variance - doubt}
        information |= {(ZERO, k): cell for k, cell in enumerate(with_zero[1:], 2)}
        score = [counted * score for score in count.score]
        score.insert(ZERO, structural - pi)
        if self.marginal:
            shift_mean_by_zero_part(score, information, pi, pi_variance)
        return Derivatives(value, score, information)

    def mean_shift(self, zero_logit: Array) -> Array:
        return np.zeros(np.shape(zero_logit)) if self.marginal else super().mean_shift(zero_logit)

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        mean = self.base.mean(eta, trials)
        return mean if self.marginal else mean / (1 + np.exp(self.zero_logit(eta[ZERO])))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        logit, (mean, *others) = self._split(eta)
        log_mu = mean + super().mean_shift(logit) if self.marginal else mean
        return CountDistribution.of(self.base.distribution([log_mu, *others], trials=trials), logit)

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        return self.base.saturated(y, self._split(eta)[1], trials)

    def without_zero_part(self) -> Family:
        return self.base

    def explanation(self) -> list[str]:
        overall, ratios = ("logit(E[Y] / trials)", "odds") if self.support.bounded else ("log E[Y]", "means")
        mean = (
            f"The mean part is {overall}: exp(estimate) is a ratio of overall {ratios}."
            if self.marginal
            else f"The mean part is {self._mean_part}, the mean of the rows that are not structural zeros: "
            "exp(estimate) is not a ratio of overall means. marginal_effects gives those."
        )
        zero = f"The zero part is {self.zero_link} pi, and pi is the probability of a structural zero."
        return [mean, zero, *self.base.explanation()]
