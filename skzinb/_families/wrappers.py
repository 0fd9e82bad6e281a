"""What the families that change another family's zeros have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._families.base import Cells, Derivatives, Family, Loglik, Predictors
from skzinb._families.links import LINKS, Jet
from skzinb._families.parameters import MEAN, ZERO, Parameter
from skzinb._families.special import logistic
from skzinb._families.support import Support


@dataclass(frozen=True)
class Wrapper(Family):
    """A family with other zeros. What does not concern them is the base family's."""

    base: Family

    @property
    def support(self) -> Support:  # type: ignore[override]
        return self.base.support

    @property
    def fixed_dispersion(self) -> float:  # type: ignore[override]
        return self.base.fixed_dispersion

    @property
    def cost(self) -> float:  # type: ignore[override]
        return self.base.cost

    @property
    def yardstick(self) -> Family:
        return self.base.yardstick

    @property
    def _mean_part(self) -> str:
        """What the base family's mean part is."""
        return "logit p" if self.support.bounded else "log mu"

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        return self.base.constant(y, trials)

    def dispersion_terms(self, y: Array, eta: Array) -> tuple[Array, Array, Array] | None:
        return self.base.dispersion_terms(y, eta)

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        return self.base.invalid(y, trials)

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        return self.base.starting_rate(response, size, unit)

    def scoring_step(self, y: Array, eta: Array, mean: Array, trials: Array | None) -> tuple[Array, Array]:
        return self.base.scoring_step(y, eta, mean, trials)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return self.base.dispersion_moments(y, mean, trials)

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return self.base.starting_dispersion(moments, mean_response)

    def information_nodes(self, distribution: Any, loglik: Loglik) -> Iterator[tuple[Array, Array]]:
        return self.base.information_nodes(distribution, loglik)

    def dispersion_pair(self) -> tuple[Family, Family]:
        without, with_it = self.base.dispersion_pair()
        return replace(self, base=without), replace(self, base=with_it)


@dataclass(frozen=True)
class TwoPart(Wrapper):
    """A wrapper with a second predictor for its zeros. Subclasses work on the logit of a zero, whatever its link."""

    zero_link: str = "logit"

    @property
    @abstractmethod
    def _leading(self) -> tuple[Parameter, Parameter]:
        """The parameters of the mean and the zero part, less the latter's link."""

    @abstractmethod
    def _logit_derivatives(self, y: Array, logit: Array, eta: Predictors, trials: Array | None) -> Derivatives:
        """Return ``derivatives`` with the logit of a zero as the second predictor. ``eta`` are the others."""

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        (mean, zero), link = self._leading, LINKS[self.zero_link]
        return mean, replace(zero, link=link, ratio=link.ratio or "exp(estimate)"), *self.base.parameters[1:]

    @property
    def _zero_sign(self) -> int:
        """1 if the zero part's predictor rises with the probability of a zero, and -1 if it falls."""
        return 1

    def _split(self, eta: Predictors) -> tuple[Array, Predictors]:
        """Return the logit of a zero, and the other predictors."""
        return self.zero_logit(eta[ZERO]), [eta[0], *eta[2:]]

    def zero_logit(self, eta: Array) -> Array:
        return eta if self.zero_link == "logit" else self._zero_logit_jet(eta)[0]

    def _zero_logit_jet(self, eta: Array) -> Jet:
        # The logit is log p - log(1 - p): the binomial log-likelihood of one success and minus one failure.
        sign = np.full(1, self._zero_sign)
        value, slope, information = LINKS[self.zero_link].binomial(eta, sign, -sign)
        return value, slope, -information

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        if self.zero_link == "logit":
            return self._logit_derivatives(y, *self._split(eta), trials)
        logit, slope, curvature = self._zero_logit_jet(eta[ZERO])
        value, score, information = self._logit_derivatives(y, logit, [eta[0], *eta[2:]], trials)
        information = {key: cell * slope ** key.count(ZERO) for key, cell in information.items()}
        information[ZERO, ZERO] -= score[ZERO] * curvature
        return Derivatives(value, [score[0], score[ZERO] * slope, *score[2:]], information)

    def mean_shift(self, zero_logit: Array) -> Array:
        return logistic(zero_logit)[2]


def around_zero_part(cells: Cells) -> Cells:
    """Renumber a base family's cells, to leave the second place to the zero part."""
    return {(i + (i > 0), j + (j > 0)): cell for (i, j), cell in cells.items()}


def shift_mean_by_zero_part(score: list[Array], information: Cells, slope: Array, curvature: Array) -> None:
    """Apply, in place, the chain rule for a base predictor of η + f(logit), given the derivatives of f."""
    latent = information[MEAN, ZERO]
    information[MEAN, ZERO] = slope * information[MEAN, MEAN]
    information[MEAN, ZERO] += latent
    latent += information[MEAN, ZERO]
    latent *= slope
    information[ZERO, ZERO] += latent
    information[ZERO, ZERO] -= curvature * score[MEAN]
    score[ZERO] += slope * score[MEAN]
    for k in range(2, len(score)):
        information[ZERO, k] += slope * information[MEAN, k]
