"""A continuous family whose scale is a parameter of the likelihood, as random effects or a formula for it need."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._families.base import Cells, Derivatives, Family, Predictors
from skzinb._families.parameters import DISPERSION, Logarithm, Parameter
from skzinb._families.support import Support


@dataclass(frozen=True)
class Scaled(Family):
    """Its second predictor is log φ. The rows' precisions, which divide φ, come in place of trials."""

    base: Any

    name = "scaled"

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.base.label

    @property
    def title(self) -> str:
        return self.base.title

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.base.support

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        symbol = "sd(residual)" if self.base.scale.is_residual_variance else "sqrt(phi)"
        return *self.base.parameters, replace(DISPERSION, symbol=symbol, start=1.0, coordinate=Logarithm(), exponent=2)

    @property
    def valid_predictors(self) -> tuple[float, float]:
        return self.base.valid_predictors

    @property
    def has_false_maxima(self) -> bool:
        return self.base.has_false_maxima

    @property
    def is_normal(self) -> bool:
        return self.base.is_quadratic

    @property
    def is_orthogonal(self) -> bool:
        return True

    @property
    def yardstick(self) -> Family:
        return self.base.yardstick

    def without_scale(self) -> Family:
        return self.base

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        # The solver multiplies each row by its precision, which the normalising term must undo.
        precision, inverse = 1.0 if trials is None else trials, np.exp(-eta[1])
        kernel = self.base.derivatives(y, eta)
        value, score = kernel.value * inverse, kernel.score[0] * inverse
        added, slope, curvature = (term / precision for term in self.base.normaliser(inverse * precision))
        information = {(0, 0): kernel.information[0, 0] * inverse, (0, 1): score, (1, 1): -value - curvature}
        added = added + self.base.constant(y) / precision
        return Derivatives(value + added, [score, -value - slope], information)

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        return {(0, 0): self.base.expected_information(eta)[0, 0] * np.exp(-eta[1])}

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return self.base.distribution(eta, scale * np.exp(eta[1]))

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        return self.base.mean(eta)

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return self.base.variance(eta, mean) * np.exp(eta[1])

    def unit_deviance(self, y: Array, eta: Predictors, trials: Array | None = None) -> Array:
        return self.base.unit_deviance(y, eta)

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return self.base.invalid(y)

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        return self.derivatives(y, [self.link.forward(y), *eta[1:]], trials).value

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        return self.base.starting_rate(response, size, unit)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return [(y - mean) ** 2 / self.base.variance([], mean), np.ones(y.shape) / (1 if trials is None else trials)]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return np.sqrt(np.fmax(moments[0] / moments[1], 1e-200))


class Heteroscedastic(Scaled):
    """The same with a formula for φ. Even normal errors then make no linear model, and have no REML."""

    name = "heteroscedastic"

    @property
    def is_normal(self) -> bool:
        return False
