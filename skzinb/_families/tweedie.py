"""The Tweedie with a power p between 1 and 2: a Poisson number of Gamma amounts, with a variance of φ μ^p."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from skzinb._core import Array, cached_property
from skzinb._families.base import Cells, Derivatives, ExponentialFamily, Family, Predictors
from skzinb._families.glm import Linked
from skzinb._families.links import LINKS, LOG_MEAN_LIMIT, Jet
from skzinb._families.parameters import DISPERSION, Coordinate, Logarithm, Parameter
from skzinb._families.scaled import Scaled
from skzinb._families.support import AMOUNTS, FREE
from skzinb._families.tweedie_series import TweedieDistribution, log_series

# An estimate stays between these. Nearer to 1 the density is a comb, and whole numbers would have no maximum.
_LOWEST, _HIGHEST, _MIDDLE = 1.01, 1.99, 1.5
# An amount counts for at most this many times its mean in the steps that lead to a start.
_LARGEST_RATIO = 10.0


class _Between(Coordinate):
    """The power, by the logit of its place in its range."""

    is_symmetric: ClassVar[bool] = False

    def natural(self, working: Array) -> Array:
        return _LOWEST + (_HIGHEST - _LOWEST) * special.expit(working)

    def slope(self, working: Array) -> Array:
        return (_HIGHEST - _LOWEST) * special.expit(working) * special.expit(-working)

    def working(self, natural: Any) -> Array:
        return special.logit((natural - _LOWEST) / (_HIGHEST - _LOWEST))

    def predictor(self, working: Array) -> Jet:
        return self.natural(working), self.slope(working), -self.slope(working) * np.tanh(working / 2)


_POWER = Parameter(
    "power",
    LINKS["identity"],
    symbol="power",
    start=_MIDDLE,
    coordinate=_Between(),
    undetermined=f"The power has reached an end of its range, {_LOWEST} to {_HIGHEST}. Near 1, as for whole numbers, "
    "use CountGLMRegressor; near 2, as without zeros, family='gamma'. Or give power= a number.",
)


def _powers(exponent: Array, log_ratio: Array, start: Any) -> Jet:
    """Return (exp(exponent × log ratio) - start) / exponent, and its derivatives in the exponent."""
    grown = np.expm1(exponent * log_ratio)
    value = (grown + (1 - start)) / exponent
    slope = ((moment := log_ratio * (grown + 1)) - value) / exponent
    return value, slope, (log_ratio * moment - 2 * slope) / exponent


@dataclass(frozen=True)
class Tweedie(ExponentialFamily, Linked):
    """The deviance, at a scale of 1. A power of None is the third predictor."""

    power: float | None = None
    name, label, default_link, support, scale = "tweedie", "Tweedie", "log", AMOUNTS, FREE
    links = ("log",)

    @property
    def title(self) -> str:
        return super().title + ("" if self.power is None else f", power {self.power:g}")

    @property
    def yardstick(self) -> Family:
        return FOR_COMPARISON

    def power_at(self, eta: Predictors) -> Array:
        return eta[2] if len(eta) > 2 else np.full(1, self.power or _MIDDLE)

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        power, log_mu = self.power_at(eta), eta[0].clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT)
        expected, at_y = np.exp((2 - power) * log_mu), y ** (2 - power)
        observed = y * expected * np.exp(-log_mu)
        value = (observed - at_y) / (1 - power) - (expected - at_y) / (2 - power)
        return Derivatives(value, [observed - expected], {(0, 0): (2 - power) * expected + (power - 1) * observed})

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        return FOR_COMPARISON.unit_deviance(y, [np.log(mean)])

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> TweedieDistribution:
        mu = np.exp(eta[0].clip(-LOG_MEAN_LIMIT, LOG_MEAN_LIMIT))
        mu, phi = np.broadcast_arrays(mu, scale)
        return TweedieDistribution(mu, phi, self.power_at(eta))

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean ** self.power_at(eta)

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return (
            y < 0,
            "amounts cannot be negative. If these are refunds or the like, use GLMRegressor(family='gaussian')",
        )

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        return np.where(response > 0, response, unit) / size


FOR_COMPARISON = Tweedie("log", _MIDDLE)


class ScaledTweedie(Scaled):
    """The likelihood. Its predictors are log μ, log φ and, unless it is fixed, the power."""

    name, cost = "scaled_tweedie", 5

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        phi = replace(DISPERSION, start=1.0, coordinate=Logarithm())
        return *self.base.parameters, phi, *[_POWER] * (self.base.power is None)

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        power, inverse, kernel = self.base.power_at(eta), np.exp(-eta[1]), self.base.derivatives(y, eta)
        value, score = kernel.value * inverse, kernel.score[0] * inverse
        scores: list[Array] = [score, -value]
        cells: Cells = {(0, 0): kernel.information[0, 0] * inverse, (0, 1): score, (1, 1): -value}
        if len(eta) > 2:
            by_power, twice = (term * inverse for term in _deviance_slopes(y, eta[0], power))
            scores.append(by_power)
            cells |= {(0, 2): score * eta[0], (1, 2): by_power.copy(), (2, 2): -twice}
        # The solver multiplies each row by its precision, which the series must undo.
        y, precision, log_phi, _ = np.broadcast_arrays(y, 1.0 if trials is None else trials, eta[1], value)
        precision = precision[positive := np.nonzero(y)]
        own_power = power.ravel() if power.size == 1 else np.broadcast_to(power, y.shape)[positive]
        series = log_series(y[positive], log_phi[positive] - np.log(precision), own_power, len(eta) - 1)
        value[positive] += series.value / precision
        for k, term in enumerate(series.score, 1):
            scores[k][positive] += term / precision
        for (i, j), term in series.information.items():
            cells[i + 1, j + 1][positive] += term / precision
        return Derivatives(value, scores, cells)

    def scoring_step(self, y: Array, eta: Array, mean: Array, trials: Array | None) -> tuple[Array, Array]:
        return np.minimum(y / mean, _LARGEST_RATIO) - 1, np.ones(np.shape(y / mean))

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return super().starting_dispersion(moments, mean_response) ** 2

    def explanation(self) -> list[str]:
        return ["An amount with mean mu has variance phi mu^power."]


def _deviance_slopes(y: Array, log_mu: Array, power: Array) -> tuple[Array, Array]:
    """Return the first two derivatives of minus half the unit deviance in the power."""
    log_y = np.where(positive := y > 0, np.log(y), log_mu)
    log_ratio = log_mu - log_y
    value, slope, curvature = np.subtract(_powers(1 - power, log_ratio, 1), _powers(2 - power, log_ratio, positive))
    size = np.exp((2 - power) * log_y)
    return -size * (slope + log_y * value), size * (curvature + log_y * (2 * slope + log_y * value))
