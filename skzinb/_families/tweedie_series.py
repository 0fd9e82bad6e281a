"""The Tweedie's density and tails, as Dunn and Smyth's sums over the number j of events.

An amount y at a mean of y expects λ = y^(2-p) / ((2 - p) φ) events, each of shape γ = (2 - p) / (p - 1). Its density
is the sum of P(j; λ) P(jγ; λγ) jγ / y, where P is the Poisson's probability. In that form nothing large cancels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array, thresholds
from skzinb._core.threads import row_slices
from skzinb._families.base import Derivatives
from skzinb._families.continuous import Continuous
from skzinb._families.count_kernel import poisson_value, saturated_poisson
from skzinb._families.discrete import LARGEST_DRAW, quietly
from skzinb._families.series import series
from skzinb._families.special import stirling_remainder

# A sum stops where its terms have fallen by this much in their logarithm.
_REACH = 32.0
# Rows share their terms if their λ are within about twice this many standard deviations of j.
_BIN = 2.0
# The steps to a standard deviation at which a sum of smooth terms has all its digits.
_STEPS = 1.5
_LARGEST_LOG_RATE = 36.0


def _window(low: Any, high: Any, spread: Any) -> tuple[Any, Any]:
    """Return the first and last j that matter for λ in a range, if j has a variance of ``spread`` × λ."""
    reach = _REACH * spread
    return np.maximum(np.floor(low - np.sqrt(2 * reach * low)), 1), np.ceil(
        high + np.sqrt(2 * reach * high) + reach / 2 + 1
    )


def _bin_moments(log_rate: Array, power: float, n_parameters: int) -> list[Array]:
    """Return, for nearby λ, the log of the sum and its derivatives in log λ and perhaps γ."""
    spread, shape, rate = power - 1, (2 - power) / (power - 1), np.exp(log_rate)
    (first, last), centre = _window(rate.min(), rate.max(), spread), np.maximum(rate.mean(), 1)
    stride = max(np.floor(np.sqrt(spread * first) / _STEPS), 1)
    events = np.arange(first, last + stride, stride)
    (kernel, gaps), (remainder, slope, curvature) = poisson_value(events, centre), stirling_remainder(events * shape)
    terms = kernel / spread + saturated_poisson(events) - remainder + np.log(events * shape / (2 * np.pi)) / 2
    shift = log_rate - np.log(centre)
    # The term at the j nearest to λ is about the largest, and is taken out so that none overflows.
    nearest = ((rate - first) / stride + 0.5).clip(min=0).astype(np.intp)
    top = gaps[nearest] * shift / spread + terms[nearest]
    logs = np.array([gaps / spread, terms, -np.ones(len(gaps))]).T @ np.array([shift, np.ones(len(top)), top])
    by_shape, twice = kernel - events * slope + 0.5 / shape, -(events**2) * curvature - 0.5 / shape**2
    columns = [np.ones(len(gaps)), gaps, gaps**2, by_shape, by_shape * gaps, by_shape**2 + twice]
    total, *sums = np.array(columns[: 3 * n_parameters]) @ np.exp(logs, out=logs)
    gap, square, *others = sums / total
    excess, variance = centre * (np.expm1(shift) - shift), square - gap**2
    residual = gap - (rate - centre)
    out = [top + np.log(total * stride) - excess / spread, residual / spread, (variance / spread - rate) / spread]
    if not others:
        return out
    mean, covariance = others[0], others[1] - others[0] * gap
    both = (covariance + shift * variance) / spread + residual
    return [*out, mean + shift * gap - excess, both, others[2] - mean**2 + shift * (2 * covariance + shift * variance)]


def log_series(y: Array, log_phi: Array, power: Array, n_parameters: int) -> Derivatives:
    """Return the log density of positive amounts at μ = y, with its derivatives in log φ and perhaps the power."""
    log_y = np.log(y)
    log_rate = ((2 - power) * log_y - log_phi - np.log(2 - power)).clip(max=_LARGEST_LOG_RATE)
    bins = np.floor(np.exp(log_rate / 2) / np.sqrt(power - 1) / _BIN)
    powers, out = np.broadcast_to(power, y.shape), np.full((3 * n_parameters, len(y)), np.nan)
    # Small whole numbers sort in linear time.
    keys = bins.astype(np.uint16) if bins.max(initial=0) < 2**16 else bins
    order = np.lexsort((keys, power) if power.size > 1 else (keys,))
    for alike in np.split(order, 1 + np.flatnonzero((np.diff(bins[order]) != 0) | (np.diff(powers[order]) != 0))):
        for rows in (alike[at] for at in row_slices(len(alike), thresholds.CACHE_CELLS // 32)):
            if np.isfinite(log_rate[rows]).all() and len(rows):
                out[:, rows] = _bin_moments(log_rate[rows], powers[rows[0]], n_parameters)
    value, by_rate, twice_by_rate, *of_shape = out
    if not of_shape:
        return Derivatives(value - log_y, [-by_rate], {(0, 0): -twice_by_rate})
    # These are the derivatives of log λ and of γ in the power.
    (by_shape, by_both, twice_by_shape), rate, shape = of_shape, 1 / (2 - power) - log_y, -1 / (power - 1) ** 2
    cross = twice_by_rate * rate + by_both * shape
    twice = cross * rate + (by_both * rate + twice_by_shape * shape) * shape
    twice += by_rate / (2 - power) ** 2 - 2 * by_shape * shape / (power - 1)
    information = {(0, 0): -twice_by_rate, (0, 1): cross, (1, 1): -twice}
    return Derivatives(value - log_y, [-by_rate, by_rate * rate + by_shape * shape], information)


@dataclass(frozen=True, eq=False)
class TweedieDistribution(Continuous):
    """An exact zero, or a sum of Gamma amounts."""

    mu: Array
    phi: Array
    power: Array

    def _events(self, mean: Array) -> Array:
        return mean ** (2 - self.power) / ((2 - self.power) * self.phi)

    def mean(self) -> Array:
        return self.mu

    def var(self) -> Array:
        return self.phi * self.mu**self.power

    @quietly
    def loglik(self, y: ArrayLike) -> Array:
        y, mu, phi, power = np.broadcast_arrays(np.asarray(y, float), self.mu, self.phi, self.power)
        expected, at_y, positive = self._events(mu), self._events(y), (y > 0) & (y < np.inf)
        out = at_y - expected + (y / mu * expected - at_y) * (2 - power) / (1 - power)
        out[positive] += log_series(y[positive], np.log(phi[positive]), power[positive], 1).value
        return np.where(positive | (y == 0), out, -np.inf)

    @quietly
    def _tail(self, y: ArrayLike, *, upper: bool) -> Array:
        """Sum the tail that lies away from the mean, whose terms peak where those of the density do."""
        y, mu, power = np.broadcast_arrays(np.asarray(y, float), self.mu, self.power)
        expected, is_above, inside = self._events(mu), y > mu, (y > 0) & (y < np.inf)
        shape, out = (2 - power) / (power - 1), np.where(y >= 0, np.exp(-expected), 0) * ~is_above
        for side, function in ((is_above & inside, special.gammaincc), (~is_above & inside, special.gammainc)):
            rate, shapes, peak = expected[side], shape[side], self._events(y)[side]
            (first, last), amounts, sums = _window(peak, peak, 1), (y / mu)[side] * rate * shapes, np.empty(len(rate))
            for rows, steps, weights in series(last - first + 1):
                masses = np.exp(poisson_value(events := first[rows] + steps, rate[rows])[0] + saturated_poisson(events))
                sums[rows] = (weights * masses * function(events * shapes[rows], amounts[rows])).sum(axis=0)
            out[side] += sums
        return np.where(is_above == upper, out, 1 - out).clip(0, 1)

    def cdf(self, k: ArrayLike) -> Array:
        return self._tail(k, upper=False)

    def sf(self, k: ArrayLike) -> Array:
        return self._tail(k, upper=True)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Array:
        """Draw y, with the rows along the last axis of ``size``."""
        rng, shape, expected = (
            np.random.default_rng(random_state),
            (2 - self.power) / (self.power - 1),
            self._events(self.mu),
        )
        events = rng.poisson(np.minimum(expected, LARGEST_DRAW), size)
        return rng.standard_gamma(events * shape) * (self.phi * (self.power - 1) * self.mu ** (self.power - 1))
