"""The Poisson and negative binomial log-likelihood.

With u = (y - μ) / (1 + αμ), the log-probability is

    y log(1 - u / y) + log(1 + αu) / α  +  (its value at μ = y),

and no two large terms cancel in that form, whether y is 1e11 or α is 1e-12.
"""

from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._families.base import Derivatives
from skzinb._families.links import LOG_MEAN_LIMIT
from skzinb._families.special import stirling_remainder

_SMALL_ALPHA = 1e-3
_SMALLEST_ALPHA = 1e-60
# Below the first count the plain formulas lose no digits that matter; above the second they lose many.
_SMALL_COUNT, _LARGE_COUNT = 100, 1e4


def count_derivatives(y: Array, log_mu: Array, alpha: Any, *, precise: bool = False) -> Derivatives:
    """Return minus half the unit deviance and its derivatives in log μ and log α.

    ``alpha=None`` is the Poisson. ``precise`` keeps relative accuracy where the value is tiny.
    """
    overshoot = None
    if not np.abs(log_mu).max(initial=0) <= LOG_MEAN_LIMIT:
        held = np.clip(log_mu, -LOG_MEAN_LIMIT, LOG_MEAN_LIMIT)
        overshoot, log_mu = log_mu - held, held
    mu = np.exp(log_mu)
    if alpha is None:
        value, u = poisson_value(y, mu)
        out = Derivatives(value, [u], {(0, 0): mu})
    else:
        alpha = np.maximum(alpha, _SMALLEST_ALPHA)
        out = _negative_binomial(y, mu, alpha, precise)
    if overshoot is not None:
        out.value[...] += y * np.minimum(overshoot, 0)
        if alpha is not None:
            loss = np.maximum(overshoot, 0) / alpha
            out.value[...] -= loss
            out.score[1] += loss
            out.information[1, 1] += loss
    return out


def poisson_value(y: Array, mu: Array) -> tuple[Array, Array]:
    """Return minus half the Poisson's unit deviance, and y - μ."""
    u = y - mu
    value = count_term(y, mu, u)
    value += u
    return value, u


def count_term(y: Array, target: Array, u: Array) -> Array:
    """Return y log(target / y), where target = y - u."""
    # Where y is 0 any finite logarithm will do.
    divisor = np.maximum(y, 1e-150)
    log = target / divisor
    np.log(log, out=log)
    if y.max(initial=0) > _LARGE_COUNT:
        excess = -u / divisor
        np.log1p(excess, out=log, where=np.abs(excess) < 0.5)
    log *= y
    return log


def _negative_binomial(y: Array, mu: Array, alpha: Array, precise: bool) -> Derivatives:
    shrink = alpha * mu
    shrink += 1
    np.reciprocal(shrink, out=shrink)
    u = y - mu
    u *= shrink
    alpha_y = alpha * y
    spread = alpha_y + 1
    ratio = spread * shrink
    log_ratio = np.log(ratio)
    near_poisson = alpha.min() < _SMALL_ALPHA
    if near_poisson or precise:
        x = alpha * u
        np.log1p(x, out=log_ratio, where=x > -0.5)
    log_ratio *= 1 / alpha
    ratio *= mu
    value = count_term(y, ratio, u)
    value += log_ratio

    alpha_score = u - log_ratio
    if near_poisson or precise:
        np.copyto(alpha_score, u * x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))), where=np.abs(x) < 5e-4)
    ratio *= shrink
    damped = shrink * mu
    damped *= alpha
    cross = damped * u
    alpha_information = damped - alpha_y / spread
    alpha_information *= u
    alpha_information += alpha_score
    return Derivatives(value, [u, alpha_score], {(0, 0): ratio, (0, 1): cross, (1, 1): alpha_information})


def saturated_poisson(y: Array) -> Array:
    """Return the Poisson log-probability of y at μ = y."""
    if y.max(initial=0) < _SMALL_COUNT:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)
    positive = y > 0
    safe = np.where(positive, y, 1.0)
    return positive * (-stirling_remainder(safe)[0] - 0.5 * np.log(2 * np.pi * safe))


def saturated_count(y: Array, alpha: Any) -> Array:
    """Return the log-probability of y at μ = y; ``alpha=None`` is the Poisson."""
    top = y.max(initial=0)
    if np.ndim(alpha) == 0 and top + 1 < y.size and ((whole := y.astype(np.intp)) == y).all():
        # Gamma functions are slow, and counts repeat.
        return saturated_count(np.arange(top + 1), alpha).take(whole)
    return saturated_poisson(y) + (0 if alpha is None else overdispersion_terms(y, alpha)[0])


def log_probability_of_zero(mu: Array, alpha: Any) -> Array:
    """Return log P(Y = 0); ``alpha=None`` is the Poisson."""
    if alpha is None:
        return -mu
    alpha = np.maximum(alpha, _SMALLEST_ALPHA)
    return np.log1p(alpha * mu) / -alpha


def overdispersion_terms(y: Array, alpha: Any) -> tuple[Array, Array, Array]:
    """Return what α adds to the Poisson's saturated log-probability, with its score and information."""
    size = 1 / np.maximum(alpha, _SMALLEST_ALPHA)
    total = y + size
    # One call for both arguments: on a table of distinct counts the overhead is the cost.
    both = stirling_remainder(np.concatenate([total.ravel(), np.ravel(size)]))
    start = both[:, total.size :].reshape(3, *[1] * (total.ndim - np.ndim(size)), *np.shape(size))
    remainder, slope, curvature = both[:, : total.size].reshape(3, *total.shape) - start
    share = y / total
    slope *= size
    value = remainder - 0.5 * np.log1p(y / size)
    return value, -slope - 0.5 * share, 0.5 * share * (1 - share) - slope - size * size * curvature
