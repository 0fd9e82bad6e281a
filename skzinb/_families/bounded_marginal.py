"""The zero-inflated model of the overall share m = (1 - π) p of some trials.

p must stay under 1, and so m under 1 - π. In the predictors that is the linear bound logit m + logit π < 0. The
likelihood is exact up to a narrow margin inside it, and there meets a smooth wall, so that it is finite everywhere.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Family, Predictors
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.links import Jet
from skzinb._families.parameters import MEAN, ZERO
from skzinb._families.special import logistic
from skzinb._families.wrappers import shift_mean_by_zero_part
from skzinb._families.zero_inflated import ZeroInflated

# In logits. Within it, p is over 0.997.
_MARGIN = 3e-3
# At the bound itself, the wall costs a row half of this. Only the pull of some 100,000 rows could take it there.
_STIFFNESS = 100.0
# An ascent would zigzag between the rows' walls, which it cannot see coming. It first sinks into softer ones.
_SOFTER = 1e-4, 1e-2


def _stretch(total: Array) -> Jet:
    """Return -log(1 - exp(total)) and its derivatives, continued as a parabola past the margin."""
    inside = np.minimum(total, -_MARGIN)
    slope, past = 1 / np.expm1(-inside), total - inside
    curvature = slope * (1 + slope)
    return np.log1p(slope) + past * (slope + past * curvature / 2), slope + past * curvature, curvature


def _wall(total: Array, stiffness: float) -> Jet:
    """Return what a row loses for passing the margin, and its derivatives."""
    u = np.maximum(total / _MARGIN + 1, 0)
    share = u / (1 + u)
    slope, curvature = share * share * (2 * u + 3) / _MARGIN, 2 * (1 - (1 - share) ** 3) / _MARGIN**2
    return stiffness * u * u * share, stiffness * slope, stiffness * curvature


@dataclass(frozen=True)
class BoundedMarginal(ZeroInflated):
    """Its first predictor is logit m, and logit p = logit m + softplus(logit π) - log(1 - exp(logit m + logit π))."""

    stiffness: float = _STIFFNESS
    name = "bounded_marginal"
    bound = (
        "the overall share has reached its limit, 1 - pi, so that every trial succeeds unless the zero is structural. "
        "Standard errors take that limit as given. Add the zero part's terms to the mean part, simplify the zero part, "
        "or use ZeroInflatedRegressor."
    )

    def easier_forms(self) -> list[Family]:
        return [replace(self, stiffness=stiffness) for stiffness in _SOFTER]

    def at_bound(self, eta: Predictors) -> Array:
        return eta[MEAN] + self.zero_logit(eta[ZERO]) > -_MARGIN

    def _logit_derivatives(self, y: Array, logit: Array, eta: Predictors, trials: Array | None) -> Derivatives:
        (pi, complement, softplus), (stretch, slope, curvature) = logistic(logit), _stretch(total := eta[0] + logit)
        latent = [eta[0] + softplus + stretch, *eta[1:]]
        value, score, information = ZeroInflated(self.base)._logit_derivatives(y, logit, latent, trials)
        shift_mean_by_zero_part(score, information, pi + slope, pi * complement)
        loss, push, resistance = _wall(total, self.stiffness)
        shared = resistance - curvature * score[MEAN]
        information = {key: cell * (1 + slope) ** key.count(MEAN) for key, cell in information.items()}
        for key in ((MEAN, MEAN), (MEAN, ZERO), (ZERO, ZERO)):
            information[key] += shared
        return Derivatives(
            value - loss, [score[MEAN] * (1 + slope) - push, score[ZERO] - push, *score[2:]], information
        )

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        # A new row can lie beyond the bound. It keeps its overall mean, and gets the largest π that allows that.
        logit = np.minimum(self.zero_logit(eta[ZERO]), -_MARGIN - eta[MEAN])
        latent = eta[MEAN] + logistic(logit)[2] + _stretch(eta[MEAN] + logit)[0]
        return CountDistribution.of(self.base.distribution([latent, *eta[2:]], trials=trials), logit)
