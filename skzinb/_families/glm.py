"""The Gaussian, Gamma and inverse Gaussian families, with any link."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from skzinb._core import Array, cached_property
from skzinb._families.base import Cells, Derivatives, ExponentialFamily, Family, Predictors
from skzinb._families.links import LINKS, Jet
from skzinb._families.parameters import Parameter
from skzinb._families.special import stirling_remainder
from skzinb._families.support import FREE, POSITIVE, REAL, RESIDUAL_VARIANCE


@dataclass(frozen=True)
class Linked(Family):
    """A one-part family whose link is a choice."""

    link_name: str
    default_link: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = tuple(LINKS)
    # The other links under which the log-likelihood is concave.
    concave_links: ClassVar[tuple[str, ...]] = ()

    @property
    def title(self) -> str:
        return f"{super().title} GLM, {self.link_name} link"

    @property
    def yardstick(self) -> Family:
        return self

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        link = LINKS[self.link_name]
        return (Parameter("mean", link, ratio=link.ratio, exposure=1),)

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        mean = self.link.inverse(eta[0])
        return mean if trials is None else mean * trials

    @cached_property
    def valid_predictors(self) -> tuple[float, float]:
        lowest = self.support.lowest if self.link_name == "identity" else 0.0
        with np.errstate(all="ignore"):
            ends = self.link.forward(np.array([lowest, 1.0 if self.support.bounded else np.inf]))
        # A link for shares takes every predictor to one.
        low, high = sorted(np.where(np.isnan(ends), np.inf, ends).tolist())
        return low, high

    @property
    def has_false_maxima(self) -> bool:
        return self.link_name not in (self.default_link, *self.concave_links)

    @property
    def reports_expected(self) -> bool:
        return self.link_name != self.default_link


class PowerVariance(ExponentialFamily, Linked):
    """A continuous family with Var[Y] = φ μ^power."""

    power: ClassVar[int]
    support, scale = POSITIVE, FREE

    @abstractmethod
    def _deviance(self, y: Array, mean: Array) -> Array: ...

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        return self._deviance(y, mean)

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        if self.is_quadratic:
            residual = y - eta[0]
            return Derivatives(-0.5 * residual * residual, [residual], {(0, 0): np.ones(residual.shape)})
        mean, slope, curvature = self.link.jet(eta[0])
        if self.power and not mean.min(initial=1) > 0:
            mean = np.where(mean > 0, mean, np.nan)
        value, residual = self._deviance(y, mean), y - mean
        value *= -0.5
        information = slope * slope
        if self.power:
            variance = mean**self.power
            curvature = curvature - self.power * information / mean
            residual /= variance
            information /= variance
        return Derivatives(value, [residual * slope], {(0, 0): information - residual * curvature})

    def unit_deviance(self, y: Array, eta: Predictors, trials: Array | None = None) -> Array:
        return np.maximum(self._deviance(y, self.mean(eta)), 0)

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        mean, slope, _ = self.link.jet(eta[0])
        return {(0, 0): slope**2 / mean**self.power}

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        rate = response / size
        return rate if np.isfinite(self.link.forward(rate)).all() else np.abs(rate) + 1e-3

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        return -self.power / 2 * np.log(y) if self.power else np.zeros(y.shape)

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean**self.power

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        others = "family='gaussian'" if (y < 0).any() else "family='tweedie', or HurdleRegressor(family='gamma')"
        return y <= self.support.lowest, f"the {self.label} family needs values above 0. For these, use {others}"

    def normaliser(self, precision: Array) -> Jet:
        """Return what 1 / φ adds to the log-likelihood, with its derivatives in log(1 / φ)."""
        return np.log(precision / (2 * np.pi)) / 2, np.full(precision.shape, 0.5), np.zeros(precision.shape)

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        return -total_weight / 2 * (np.log(2 * np.pi * deviance / total_weight) + 1)


class Gaussian(PowerVariance):
    """Normal errors."""

    name, label, default_link, power = "gaussian", "Gaussian", "identity", 0
    support, scale = REAL, RESIDUAL_VARIANCE

    @property
    def is_quadratic(self) -> bool:
        return self.link_name == "identity"

    def _deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return stats.norm(self.mean(eta), np.sqrt(scale))

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        # R reads prior weights as precisions here, but as repeats in the other families.
        return super().profiled_loglik(deviance, n, n, 0) + log_weights / 2


class Gamma(PowerVariance):
    """A constant coefficient of variation."""

    name, label, default_link, power = "gamma", "Gamma", "inverse", 2
    concave_links = ("log",)

    def _deviance(self, y: Array, mean: Array) -> Array:
        ratio = y / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return stats.gamma(1 / scale, scale=self.mean(eta) * scale)

    def normaliser(self, precision: Array) -> Jet:
        (value, slope, _), (remainder, first, second) = super().normaliser(precision), stirling_remainder(precision)
        return value - remainder, slope - precision * first, -precision * (first + precision * second)

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        remainder = stirling_remainder(np.divide(total_weight, deviance))[0]
        return super().profiled_loglik(deviance, n, total_weight, log_weights) - total_weight * remainder


class InverseGaussian(PowerVariance):
    """A variance that grows as the cube of the mean."""

    name, label, default_link, power = "inverse_gaussian", "Inverse Gaussian", "inverse_squared", 3

    def _deviance(self, y: Array, mean: Array) -> Array:
        return (y / mean - 1) ** 2 / y

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return stats.invgauss(self.mean(eta) * scale, scale=1 / scale)
