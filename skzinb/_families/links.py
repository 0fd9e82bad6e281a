"""Link functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families.special import logistic

# A function's value and its first two derivatives.
Jet = tuple[Array, Array, Array]
# Beyond this |log μ| a count's log-likelihood is linear in it (or hopeless), so exp need not go further.
LOG_MEAN_LIMIT = 300.0
# A dispersion part that diverges is at its limit long before this, past which products would overflow.
LOG_DISPERSION_LIMIT = 200.0


@dataclass(frozen=True, eq=False)
class Link:
    """A link, its inverse, and the binomial log-likelihood where its tails need care."""

    name: str
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    # Takes a predictor and its mean to the inverse's first two derivatives.
    derivatives: Callable[[Array, Array], tuple[Array, Array]]
    # Whether the predictor is on a scale like the log or the logit, where a change of 1 is a large one.
    unit_free: bool = False
    careful_binomial: Callable[[Array, Array, Array], Jet] | None = None
    # What exp(coefficient) is, if it has a meaning.
    ratio: str | None = None
    # About how far a logit moves for one unit of this predictor.
    logits_per_unit: float = 1.0

    @property
    def is_multiplicative(self) -> bool:
        """Whether adding to the predictor multiplies the mean."""
        return self.name == "log"

    def __reduce__(self) -> tuple[Callable[[str], "Link"], tuple[str]]:
        # A worker has the same links, so it is sent only which one this is.
        return _link_named, (next(key for key, link in _ALL.items() if link is self),)

    def jet(self, eta: Array) -> Jet:
        """Return the mean and its first two derivatives."""
        mean = self.inverse(eta)
        return mean, *self.derivatives(eta, mean)

    def binomial(self, eta: Array, successes: Array, failures: Array) -> Jet:
        """Return successes × log p + failures × log(1 - p), its score and its information."""
        if self.careful_binomial:
            return self.careful_binomial(eta, successes, failures)
        p, slope, curvature = self.jet(eta)
        return _weigh(successes, _log(p, slope, curvature), failures, _log(1 - p, -slope, -curvature))


def _weigh(successes: Array, log_p: Jet, failures: Array, log_q: Jet) -> Jet:
    value, score, curvature = (successes * p + failures * q for p, q in zip(log_p, log_q, strict=True))
    return value, score, -curvature


def _log(value: Array, slope: Array, curvature: Array) -> Jet:
    ratio = slope / value
    return np.log(value), ratio, curvature / value - ratio**2


def _power(name: str, forward: Callable[[Array], Array], exponent: float, *, positive: bool = True) -> Link:
    def derivatives(eta: Array, mean: Array) -> tuple[Array, Array]:
        slope = exponent * mean / eta
        return slope, (exponent - 1) * slope / eta

    return Link(
        name, forward, lambda eta: (np.where(eta > 0, eta, np.nan) if positive else eta) ** exponent, derivatives
    )


def _expit_derivatives(eta: Array, p: Array) -> tuple[Array, Array]:
    slope = p * special.expit(-eta)
    return slope, slope * (1 - 2 * p)


def _logit_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    p, complement, softplus = logistic(eta)
    trials = successes + failures
    return successes * eta - trials * softplus, successes * complement - failures * p, trials * p * complement


def _normal_derivatives(eta: Array, p: Array) -> tuple[Array, Array]:
    density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    return density, -eta * density


def _probit_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    def lower(x: Array, sign: int) -> Jet:
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        return special.log_ndtr(x), sign * hazard, -hazard * (x + hazard)

    return _weigh(successes, lower(eta, 1), failures, lower(-eta, -1))


def _gumbel_derivatives(eta: Array, p: Array) -> tuple[Array, Array]:
    rate = np.exp(np.minimum(eta, 300))
    density = rate * np.exp(-rate)
    return density, density * (1 - rate)


def _cloglog_binomial(eta: Array, successes: Array, failures: Array) -> Jet:
    rate = np.exp(np.minimum(eta, 300))
    slope = 1 / special.exprel(rate)
    log_p = np.where(eta < -30, eta, np.log(-np.expm1(-rate)))
    return _weigh(successes, (log_p, slope, slope * (1 - rate - slope)), failures, (-rate, -rate, -rate))


def _logit(mean: Array) -> Array:
    return np.log(mean / (1 - mean))


LINKS = {
    link.name: link
    for link in (
        Link("identity", np.positive, np.positive, lambda eta, _: (np.ones(eta.shape), np.zeros(eta.shape))),
        Link("log", np.log, np.exp, lambda _, mean: (mean, mean), True, ratio="mean ratio"),
        Link("logit", _logit, special.expit, _expit_derivatives, True, _logit_binomial, "odds ratio"),
        Link("probit", special.ndtri, special.ndtr, _normal_derivatives, True, _probit_binomial, None, 1.6),
        Link(
            "cloglog",
            lambda mean: np.log(-np.log1p(-mean)),
            lambda eta: -np.expm1(-np.exp(eta)),
            _gumbel_derivatives,
            True,
            _cloglog_binomial,
            "hazard ratio",
            1.6,
        ),
        _power("inverse", lambda mean: 1 / mean, -1, positive=False),
        _power("inverse_squared", lambda mean: 1 / mean**2, -0.5),
        _power("sqrt", np.sqrt, 2),
    )
}
COUNT_LOG = replace(LINKS["log"], inverse=lambda eta: np.exp(np.minimum(eta, LOG_MEAN_LIMIT)))
_ALL = LINKS | {"count log": COUNT_LOG}


def _link_named(key: str) -> Link:
    return _ALL[key]
