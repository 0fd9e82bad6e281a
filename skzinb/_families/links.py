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
    """A link, its inverse, and the binomial log-likelihood where its tails need care.

    ``slopes`` takes a predictor and its mean to the inverse's first two derivatives.
    """

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slopes: Callable[[Array, Array], tuple[Array, Array]]
    unit_free: bool = False
    careful_binomial: Callable[[Array, Array, Array], Jet] | None = None

    def jet(self, eta: Array) -> Jet:
        """Return the mean and its first two derivatives."""
        mean = self.inverse(eta)
        return mean, *self.slopes(eta, mean)

    def binomial(self, eta: Array, successes: Array, failures: Array) -> Jet:
        """Return successes × log p + failures × log(1 - p), its score and its information."""
        if self.careful_binomial:
            return self.careful_binomial(eta, successes, failures)
        p, slope, curvature = self.jet(eta)
        return _weigh(successes, _log(p, slope, curvature), failures, _log(1 - p, -slope, -curvature))


def _weigh(successes: Array, log_p: Jet, failures: Array, log_q: Jet) -> Jet:
    value, score, curvature = (successes * own + failures * other for own, other in zip(log_p, log_q, strict=True))
    return value, score, -curvature


def _log(value: Array, slope: Array, curvature: Array) -> Jet:
    ratio = slope / value
    return np.log(value), ratio, curvature / value - ratio**2


def _power(forward: Callable[[Array], Array], exponent: float, *, positive: bool = True) -> Link:
    def slopes(eta: Array, mean: Array) -> tuple[Array, Array]:
        slope = exponent * mean / eta
        return slope, (exponent - 1) * slope / eta

    return Link(forward, lambda eta: (np.where(eta > 0, eta, np.nan) if positive else eta) ** exponent, slopes)


def _expit_slopes(eta: Array, p: Array) -> tuple[Array, Array]:
    slope = p * special.expit(-eta)
    return slope, slope * (1 - 2 * p)


def _logit_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    p, complement, softplus = logistic(eta)
    trials = successes + failures
    return successes * eta - trials * softplus, successes * complement - failures * p, trials * p * complement


def _normal_slopes(eta: Array, p: Array) -> tuple[Array, Array]:
    density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    return density, -eta * density


def _probit_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    def lower(x: Array, sign: int) -> Jet:
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        return special.log_ndtr(x), sign * hazard, -hazard * (x + hazard)

    return _weigh(successes, lower(eta, 1), failures, lower(-eta, -1))


def _gumbel_slopes(eta: Array, p: Array) -> tuple[Array, Array]:
    rate = np.exp(np.minimum(eta, 300))
    density = rate * np.exp(-rate)
    return density, density * (1 - rate)


def _cloglog_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    rate = np.exp(np.minimum(eta, 300))
    slope = 1 / special.exprel(rate)
    log_p = np.where(eta < -30, eta, np.log(-np.expm1(-rate)))
    return _weigh(successes, (log_p, slope, slope * (1 - rate - slope)), failures, (-rate, -rate, -rate))


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, lambda eta, _: (np.ones(eta.shape), np.zeros(eta.shape))),
    "log": Link(np.log, np.exp, lambda _, mean: (mean, mean), unit_free=True),
    "logit": Link(
        lambda mean: np.log(mean / (1 - mean)),
        special.expit,
        _expit_slopes,
        unit_free=True,
        careful_binomial=_logit_binomial,
    ),
    "probit": Link(special.ndtri, special.ndtr, _normal_slopes, unit_free=True, careful_binomial=_probit_binomial),
    "cloglog": Link(
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-np.exp(eta)),
        _gumbel_slopes,
        unit_free=True,
        careful_binomial=_cloglog_binomial,
    ),
    "inverse": _power(lambda mean: 1 / mean, -1, positive=False),
    "inverse_squared": _power(lambda mean: 1 / mean**2, -0.5),
    "sqrt": _power(np.sqrt, 2),
}
