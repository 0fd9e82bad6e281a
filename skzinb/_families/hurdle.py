"""Hurdle counts."""

from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Family, Predictors
from skzinb._families.count_distribution import HurdleDistribution
from skzinb._families.parameters import ZERO, Parameter
from skzinb._families.special import logistic
from skzinb._families.truncated import Truncated
from skzinb._families.wrappers import TwoPart, around_zero_part


class Hurdle(TwoPart):
    """A binary model of Y = 0, and otherwise a count truncated at zero."""

    name = "hurdle"

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"hurdle {self.base.label}"

    @property
    def is_proportional(self) -> bool:
        return False

    @property
    def _positives(self) -> Family:
        """The family of y given that it is not 0."""
        return Truncated(self.base)

    @property
    def _zero_sign(self) -> int:
        # With events arriving at a rate, it is P(Y > 0) whose cloglog is linear in the log exposure.
        return -1 if self.zero_link == "cloglog" else 1

    @property
    def _leading(self) -> tuple[Parameter, Parameter]:
        event = "{} = 0" if self._zero_sign > 0 else "{} > 0"
        zero = Parameter("zero", symbol="P(Y = 0)", quantity=event, exposure=-self._zero_sign)
        return self._positives.parameters[0], zero

    def _logit_derivatives(self, y: Array, logit: Array, eta: Predictors, trials: Array | None) -> Derivatives:
        zero, positive = y == 0, y > 0
        p, complement, softplus = logistic(logit)
        count = self._positives.derivatives(y + zero, eta, trials)
        score = [positive * counted for counted in count.score]
        score.insert(ZERO, np.where(zero, complement, -p))
        information = {(ZERO, ZERO): np.broadcast_to(p * complement, count.value.shape)}
        information |= around_zero_part({key: positive * cell for key, cell in count.information.items()})
        return Derivatives(positive * count.value + (zero * logit - softplus), score, information)

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        return (y > 0) * self._positives.saturated(y + (y == 0), self._split(eta)[1], trials)

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        logit, others = self._split(eta)
        return HurdleDistribution.of(self._positives.distribution(others, trials=trials), logit)

    def _explain_zero_part(self) -> str:
        if self._zero_sign < 0:
            return "The zero part is cloglog P(Y > 0): a positive estimate means fewer zeros."
        return f"The zero part is {self.zero_link} P(Y = 0); its signs are opposite to those of R's pscl::hurdle."

    def explanation(self) -> list[str]:
        mean, *others = self._positives.explanation()
        return [mean, self._explain_zero_part(), *others]
