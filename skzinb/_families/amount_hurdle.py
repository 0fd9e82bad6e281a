"""Two-part models of amounts such as costs: whether there is any, and then how much."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families.base import Cells, Derivatives, Family, Predictors
from skzinb._families.continuous import TwoPartDistribution
from skzinb._families.hurdle import Hurdle
from skzinb._families.links import Jet
from skzinb._families.parameters import MEAN, ZERO, Parameter
from skzinb._families.special import LOGIT_LIMIT
from skzinb._families.support import AMOUNTS
from skzinb._families.tweedie import FOR_COMPARISON
from skzinb._families.wrappers import shift_mean_by_zero_part


class AmountHurdle(Hurdle):
    """The base family is positive, with a log link, and its mean part is log E[Y | Y > 0]."""

    name, support = "amount_hurdle", AMOUNTS
    _mean_part = "log E[Y | Y > 0], so exp(estimate) is a ratio of means among the positive amounts"

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"two-part {self.base.label}"

    @property
    def yardstick(self) -> Family:
        return FOR_COMPARISON

    @property
    def is_proportional(self) -> bool:
        return True

    @property
    def _positives(self) -> Family:
        return self.base

    @property
    def _leading(self) -> tuple[Parameter, Parameter]:
        mean, zero = super()._leading
        return replace(mean, quantity="mean positive {}"), zero

    def _shift(self, logit: Array) -> Jet:
        """Return log E[Y | Y > 0] less the mean part, with its derivatives in the logit of a zero."""
        return (np.zeros(1),) * 3

    def _logit_derivatives(self, y: Array, logit: Array, eta: Predictors, trials: Array | None) -> Derivatives:
        shift, slope, curvature = self._shift(logit)
        rows = super()._logit_derivatives(y, logit, [eta[0] + shift, *eta[1:]], trials)
        if slope.any():
            zeros = {key: np.zeros(rows.value.shape) for key in ((MEAN, ZERO), (ZERO, self.dispersion_place))}
            rows.information.update(zeros | {(ZERO, ZERO): rows.information[ZERO, ZERO].copy()})
            rows.score[ZERO] = rows.score[ZERO] + zeros[MEAN, ZERO]
            shift_mean_by_zero_part(rows.score, rows.information, slope, curvature)
        return rows

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        logit, others = self._split(eta)
        (shift, slope, _), positive = self._shift(logit), special.expit(-logit)
        of_mean = positive * self.base.expected_information([others[0] + shift, *others[1:]])[MEAN, MEAN]
        by_zero = self._zero_logit_jet(eta[ZERO])[1]
        of_zero = (positive * special.expit(logit) + of_mean * slope**2) * by_zero**2
        return {(MEAN, MEAN): of_mean, (MEAN, ZERO): of_mean * slope * by_zero, (ZERO, ZERO): of_zero}

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        logit = self.zero_logit(eta[ZERO])
        return np.exp(eta[MEAN] + self._shift(logit)[0] + special.log_expit(-logit))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> TwoPartDistribution:
        logit, (mean, *others) = self._split(eta)
        # scipy takes no scale of 0, which the limit of a row that is always 0 would give.
        log_mean = np.maximum(mean + self._shift(logit)[0], -LOGIT_LIMIT / 2)
        return TwoPartDistribution(self.base.distribution([log_mean, *others]), logit)

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return self.yardstick.invalid(y)

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        return self.yardstick.starting_rate(response, size, unit)

    def scoring_step(self, y: Array, eta: Array, mean: Array, trials: Array | None) -> tuple[Array, Array]:
        # Above the mean, a logarithm keeps a step from overshooting.
        return np.where(y > mean, np.log(y / mean), y / mean - 1) * (y > 0), 1.0 * (y > 0)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return [(y > 0) * term for term in self.base.dispersion_moments(np.where(y > 0, y, mean), mean, None)]

    def explanation(self) -> list[str]:
        mean = f"The mean part is {self._mean_part}. marginal_effects gives overall effects."
        return [mean, self._explain_zero_part()]


class EventHurdle(AmountHurdle):
    """The amount is a sum over events, of which -log P(Y = 0) are expected. The mean part is that of one event.

    An exposure in the zero part alone then multiplies E[Y], whether events are rare or common.
    """

    name, has_events = "event_hurdle", True
    _mean_part = "the log of the mean amount of one event, and -log P(Y = 0) is the expected number of events"

    @property
    def _leading(self) -> tuple[Parameter, Parameter]:
        mean, zero = super()._leading
        return replace(mean, quantity="mean {} of one event", exposure=0), zero

    def _shift(self, logit: Array) -> Jet:
        logit = np.minimum(logit, LOGIT_LIMIT)
        zero, positive = special.expit([logit, -logit])
        share = positive / np.logaddexp(0, -logit)
        return -np.log(share), zero - share, zero * positive + share * (zero - share)
