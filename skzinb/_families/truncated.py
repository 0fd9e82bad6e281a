"""Counts that cannot be zero."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count_distribution import HurdleDistribution
from skzinb._families.links import LOG_MEAN_LIMIT
from skzinb._families.parameters import Parameter
from skzinb._families.wrappers import Wrapper


class Truncated(Wrapper):
    """A count family given that y is positive. Its mean part is that of the count before truncation."""

    name, least_count = "truncated", 1

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"zero-truncated {self.base.label}"

    @property
    def is_proportional(self) -> bool:
        return False

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return replace(self.base.parameters[0], quantity="mean {} (count part)"), *self.base.parameters[1:]

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        # Below the limit, log P(Y > 0) is linear in log μ.
        held = np.maximum(eta[0], -LOG_MEAN_LIMIT)
        count, zero = self.base.derivatives(y, eta, trials), self.base.zero_derivatives([held, *eta[1:]], trials)
        positive = -np.expm1(zero.value)
        odds = (1 - positive) / positive
        information = {
            (i, j): count.information.get((i, j), 0)
            + odds * zero.information.get((i, j), 0)
            - odds * zero.score[i] * (zero.score[j] / positive)
            for i, j in combinations_with_replacement(range(len(eta)), 2)
        }
        score = [counted + odds * lost for counted, lost in zip(count.score, zero.score, strict=True)]
        return Derivatives(count.value - np.log(positive) - (eta[0] - held), score, information)

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> HurdleDistribution:
        counts = self.base.distribution([np.maximum(eta[0], -LOG_MEAN_LIMIT), *eta[1:]], trials=trials)
        return HurdleDistribution.of(counts, None)

    def explanation(self) -> list[str]:
        return [
            f"The mean part is {self._mean_part} of the count before it is truncated at zero: exp(estimate) is not a "
            "ratio of overall means. marginal_effects gives those.",
            *self.base.explanation(),
        ]

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return y <= 0, "truncated counts are above 0. For counts with zeros, use HurdleRegressor, or truncated=False"
