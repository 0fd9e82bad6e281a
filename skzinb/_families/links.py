"""Link functions of the GLM families."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families.special import logistic

# A function's value and its first two derivatives.
Jet = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Link:
    """A link, with its inverse, and log p and log(1 - p) for the binomial where they need care."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Jet]
    unit_free: bool = False
    tails: Callable[[Array], tuple[Jet, Jet]] | None = None

    def log_probabilities(self, eta: Array) -> tuple[Jet, Jet]:
        if self.tails:
            return self.tails(eta)
        p, slope, curvature = self.inverse(eta)
        return _log(p, slope, curvature), _log(1 - p, -slope, -curvature)


def _log(value: Array, slope: Array, curvature: Array) -> Jet:
    ratio = slope / value
    return np.log(value), ratio, curvature / value - ratio**2


def _power(exponent: float, *, positive: bool = True) -> Callable[[Array], Jet]:
    def inverse(eta: Array) -> Jet:
        eta = np.where(eta > 0, eta, np.nan) if positive else eta
        mean = eta**exponent
        slope = exponent * mean / eta
        return mean, slope, (exponent - 1) * slope / eta

    return inverse


def _exp(eta: Array) -> Jet:
    mean = np.exp(eta)
    return mean, mean, mean


def _expit(eta: Array) -> Jet:
    p, complement, _ = logistic(eta)
    return p, p * complement, p * complement * (complement - p)


def _logit_tails(eta: Array) -> tuple[Jet, Jet]:
    p, complement, softplus = logistic(eta)
    curvature = -p * complement
    return (eta - softplus, complement, curvature), (-softplus, -p, curvature)


def _normal_cdf(eta: Array) -> Jet:
    density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    return special.ndtr(eta), density, -eta * density


def _probit_tails(eta: Array) -> tuple[Jet, Jet]:
    def lower(x: Array, sign: int) -> Jet:
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        return special.log_ndtr(x), sign * hazard, -hazard * (x + hazard)

    return lower(eta, 1), lower(-eta, -1)


def _gumbel_cdf(eta: Array) -> Jet:
    rate = np.exp(np.minimum(eta, 300))
    density = rate * np.exp(-rate)
    return -np.expm1(-rate), density, density * (1 - rate)


def _cloglog_tails(eta: Array) -> tuple[Jet, Jet]:
    rate = np.exp(np.minimum(eta, 300))
    slope = 1 / special.exprel(rate)
    log_p = np.where(eta < -30, eta, np.log(-np.expm1(-rate)))
    return (log_p, slope, slope * (1 - rate - slope)), (-rate, -rate, -rate)


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: (eta, np.ones_like(eta), np.zeros_like(eta))),
    "log": Link(np.log, _exp, unit_free=True),
    "logit": Link(special.logit, _expit, unit_free=True, tails=_logit_tails),
    "probit": Link(special.ndtri, _normal_cdf, unit_free=True, tails=_probit_tails),
    "cloglog": Link(lambda mean: np.log(-np.log1p(-mean)), _gumbel_cdf, unit_free=True, tails=_cloglog_tails),
    "inverse": Link(lambda mean: 1 / mean, _power(-1, positive=False)),
    "inverse_squared": Link(lambda mean: 1 / mean**2, _power(-0.5)),
    "sqrt": Link(np.sqrt, _power(2)),
}
