"""Positive amounts whose logarithm is normal, by their mean."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from skzinb._core import Array
from skzinb._families.base import Cells, Derivatives, Family, Predictors
from skzinb._families.glm import Gamma
from skzinb._families.parameters import DISPERSION, Logarithm
from skzinb._families.support import POSITIVE

_GAMMA = Gamma("log")
_SIGMA = replace(DISPERSION, symbol="sd(log y)", quantity="var(log y)", start=1.0, coordinate=Logarithm(), exponent=2)


class Lognormal(Family):
    """Its predictors are log E[Y] and the log of σ², the variance of log Y."""

    name, label, support = "lognormal", "lognormal", POSITIVE
    parameters = _GAMMA.parameters[0], _SIGMA

    @property
    def yardstick(self) -> Family:
        return _GAMMA

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        log_y, variance = np.log(y), np.exp(eta[1])
        gap = log_y - eta[0]
        half_square, score = gap * gap / (2 * variance), gap / variance
        value = -half_square - (gap + eta[1] + np.log(2 * np.pi)) / 2 - variance / 8 - log_y
        information = {(0, 0): np.ones(gap.shape) / variance, (0, 1): score, (1, 1): half_square + variance / 8}
        return Derivatives(value, [score + 0.5, half_square - 0.5 - variance / 8], information)

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        return {(0, 0): np.ones(np.shape(eta[0])) * np.exp(-eta[1])}

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return stats.lognorm(np.exp(eta[1] / 2), scale=np.exp(eta[0] - np.exp(eta[1]) / 2))

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return y <= 0, "the lognormal family needs values above 0"

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return [np.log(y / mean) ** 2, np.log(y / mean), np.ones(y.shape)]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return np.sqrt(np.fmax(moments[0] / moments[2] - (moments[1] / moments[2]) ** 2, 1e-20))
