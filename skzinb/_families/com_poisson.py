"""The Conway-Maxwell-Poisson, by its mean as in Huang (2017).

The probability of y is the Poisson's to the power ν, times exp(t y), with the tilt t that makes the mean μ. The
derivatives are moments of Y and of R, the part of that Poisson's log-probability that no line in Y explains.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count import LOG_MEAN, ExponentialCount
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.count_kernel import poisson_value, saturated_poisson
from skzinb._families.discrete import quietly
from skzinb._families.links import LOG_MEAN_LIMIT
from skzinb._families.parameters import DISPERSION
from skzinb._families.series import REACH, Summed, series

_NU = replace(
    DISPERSION,
    symbol="nu",
    quantity="1 / nu",
    exponent=-1,
    start=1.0,
    poisson=1.0,
    boundary="The counts scatter more than a COM-Poisson can (nu = 0, the geometric). Use family='negbin'.",
    undetermined="The data do not determine nu, as when the counts take just two values. Try a binomial GLMRegressor.",
)
# Newton's method stops at a step of this many standard deviations, which leaves an error of its square.
_LAST_STEP, _MOST_STEPS = 1e-7, 80
# Past this log μ, floats no longer tell neighbouring counts apart.
_LARGEST_LOG_MEAN = 34.0
# A log ν at which the counts are geometric to every digit.
_LOG_OF_0 = -120.0
# Past this ν / (1 + μ), nearly all the probability is on two counts.
_TWO_POINTS = 2.0
_STARTS = 0.1, 20.0


def _poisson(y: Array, mu: Array) -> Array:
    """Return a Poisson's log-probability, plus 1. It is small where y is likely, so that nothing large cancels."""
    return poisson_value(y, np.maximum(mu, 1))[0] + saturated_poisson(y) + 1


def _first_tilt(mu: Array, nu: Array) -> Array:
    """Return a tilt that is exact for the Poisson, for the geometric, and as μ vanishes."""
    return nu * np.log1p(np.minimum(mu, 1 / mu)) - np.log1p(1 / mu)


def _two_point_tilt(mu: Array, nu: Array) -> Array:
    """Return the tilt for so large a ν that Y is one of the two counts around μ."""
    below = np.floor(mu)
    # At a whole μ both neighbours matter, and the tilt lies halfway between their steps.
    log_odds = special.logit(mu - below).clip(-nu / 2 * np.log1p(1 / below), nu / 2 * np.log1p(1 / (below + 1)))
    return log_odds + nu * np.log((below + 1) / np.maximum(mu, 1))


def _bulk(mu: Array, nu: Array) -> tuple[Array, Array]:
    reach, tilt = REACH / nu, _first_tilt(mu, nu)
    half_width = np.sqrt(2 * reach * (mu + 1))
    high = mu + 2 + np.minimum(half_width + 2 * reach / 3, REACH * (mu + 1))
    # The log-probability is concave, so a Newton step towards the end of the bulk stays outside it.
    room = nu * (_poisson(mu + 1, mu) - _poisson(high, mu)) - tilt * (high - mu - 1) - REACH
    high -= room.clip(min=0) / (nu * np.log((high + 0.5) / np.maximum(mu, 1)) - tilt)
    return np.floor(mu - 1 - half_width).clip(min=0), np.ceil(np.maximum(high, mu + 2))


def _masses(logs: Array, weights: Any) -> tuple[Array, Array, Array]:
    """Return the probabilities, and the log of their total in two terms, which keep the digits of a tiny P(Y > 0)."""
    masses = np.exp(logs - (top := logs.max(axis=0))) * weights
    rest = masses[1:].sum(axis=0)
    return masses / (masses[0] + rest), top, np.log1p(masses[0] - 1 + rest)


def _mean_of(masses: Array, *factors: Array) -> Array:
    return np.einsum(",".join(["jn"] * (1 + len(factors))) + "->n", masses, *factors)


def _tilt(mu: Array, nu: Array, gaps: Array, powers: Array, weights: Any) -> Array:
    """Solve for the tilt by Newton's method on log E[Y], within a bracket, since for a large ν that is a staircase."""
    narrowness = nu / (1 + mu)
    tilt, longest = np.where(narrowness > _TWO_POINTS, _two_point_tilt(mu, nu), _first_tilt(mu, nu)), 2 + narrowness
    low, high = np.full(len(mu), -np.inf), np.full(len(mu), np.inf)
    for _ in range(_MOST_STEPS):
        masses = _masses(powers + tilt * gaps, weights)[0]
        excess = _mean_of(masses, gaps)
        variance = _mean_of(masses, gaps, gaps) - excess**2
        step = np.nan_to_num(-np.log1p(excess / mu) * (mu + excess) / np.abs(variance), nan=0).clip(-longest, longest)
        step = np.where(excess <= -mu, longest, step)
        if not (is_open := np.abs(step) * np.sqrt(1 + variance) > _LAST_STEP).any():
            return tilt + step
        low, high = np.where(excess < 0, tilt, low), np.where(excess > 0, tilt, high)
        tilt = tilt + step
        tilt = np.where(is_open & ((tilt <= low) | (tilt >= high)), (low + high) / 2, tilt)
    return tilt


class _Moments(NamedTuple):
    """What the derivatives need. R is the Poisson's log-probability, less ``level`` and ``slope`` × (Y - μ)."""

    level: Array
    slope: Array
    # The expectations of (Y - μ)³, (Y - μ)² R and (Y - μ) R², each over the variance, and that of R².
    skew: Array
    bend: Array
    drift: Array
    scatter: Array


@dataclass(frozen=True)
class _Distribution(Summed):
    mu: Array
    nu: Array
    tilt: Array
    top: Array
    log_total: Array
    variance: Array

    def mean(self) -> Array:
        return self.mu

    def var(self) -> Array:
        return self.variance

    def loglik(self, y: Array) -> Array:
        return self.tilted(_poisson(y, self.mu), y - self.mu)

    def tilted(self, poisson: Array, gap: Array) -> Array:
        """Return the log-probability of a count, given its ``_poisson`` and its distance from μ."""
        return self.nu * poisson + self.tilt * gap - self.top - self.log_total

    def bulk(self) -> tuple[Array, Array]:
        return _bulk(self.mu, self.nu)


@quietly
def _solve(eta: Predictors) -> tuple[_Distribution, _Moments]:
    both = np.broadcast_arrays(np.clip(eta[0], -LOG_MEAN_LIMIT, _LARGEST_LOG_MEAN), np.maximum(-eta[1], _LOG_OF_0))
    # Rows of the same categories share their sums.
    distinct, index = np.unique(both[0] + 1j * both[1], return_inverse=True)
    all_mu, all_nu = np.exp([distinct.real, distinct.imag])
    (low, high), out = _bulk(all_mu, all_nu), np.empty((10, len(distinct)))
    for rows, steps, weights in series(high - low + 1):
        mu, nu, counts = all_mu[rows], all_nu[rows], steps + low[rows] if low[rows].any() else steps
        gaps, poisson = counts - mu, _poisson(counts, mu)
        tilt = _tilt(mu, nu, gaps, nu * poisson, weights)
        masses, top, log_total = _masses(nu * poisson + tilt * gaps, weights)
        variance, level = _mean_of(masses, gaps, gaps), _mean_of(masses, poisson)
        shares, poisson = masses * gaps / variance, poisson - level
        rest = poisson - (slope := _mean_of(shares, poisson)) * gaps
        thirds = (_mean_of(shares, *pair) for pair in ((gaps, gaps), (gaps, rest), (rest, rest)))
        out[:, rows] = tilt, top, log_total, variance, level, slope, *thirds, _mean_of(masses, rest, rest)
    columns = np.vstack([all_mu, all_nu, out])[:, index.reshape(both[0].shape)]
    return _Distribution(*columns[:6]), _Moments(*columns[6:])


class ComPoisson(ExponentialCount):
    """Its predictors are log μ and log(1 / ν). The variance is about μ / ν."""

    name, label, parameters, cost = "compoisson", "COM-Poisson", (LOG_MEAN, _NU), 50

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        counts, moments = _solve(eta)
        mu, nu, gap, ratio = counts.mu, counts.nu, y - counts.mu, counts.mu / counts.variance
        poisson = _poisson(y, mu)
        score = [ratio * gap, nu * (moments.level + moments.slope * gap - poisson)]
        information = {
            (0, 0): ratio * mu + score[0] * (ratio * moments.skew - 1),
            (0, 1): -score[0] * nu * moments.bend,
            (1, 1): nu**2 * (moments.scatter + gap * moments.drift) + score[1],
        }
        value = counts.tilted(poisson, gap) - saturated_poisson(y) + y * np.minimum(eta[0] + LOG_MEAN_LIMIT, 0)
        return Derivatives(value, score, information)

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        return self.derivatives(y, [np.log(np.maximum(y, np.exp(-LOG_MEAN_LIMIT))), eta[1]]).value

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        return CountDistribution.of(_solve(eta)[0], None)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        return [(y - mean) ** 2 / (1 + mean), mean / (1 + mean)]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return np.fmin(np.fmax(moments[1] / moments[0], _STARTS[0]), _STARTS[1])

    def explanation(self) -> list[str]:
        return [
            "nu is 1 for the Poisson: a count with mean mu has a variance of about mu / nu (glmmTMB's dispersion is "
            "1 / nu)."
        ]
