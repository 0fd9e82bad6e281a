"""Elementary functions in forms that neither overflow nor cancel."""

import numpy as np
from scipy import special

from skzinb._core import Array

LOGIT_LIMIT = 700.0
_SERIES_FROM = 12.0
_HALF_LOG_TWO_PI = np.log(2 * np.pi) / 2
# B(2k) / (2k (2k - 1)) for k = 1, ..., 6, and the matching coefficients of the two derivatives.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_ODD = np.arange(1, 12, 2)
_SERIES = np.array([_STIRLING, -_STIRLING * _ODD, _STIRLING * _ODD * (_ODD + 1)])


def stirling_remainder(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, and its first two derivatives, along a new first axis."""
    flat = x.ravel()
    inverse = 1 / flat
    powers = np.empty((len(_STIRLING), len(flat)))
    powers[0], powers[1:] = inverse, inverse * inverse
    out = _SERIES @ np.multiply.accumulate(powers, out=powers)
    out[1:] *= inverse
    out[2] *= inverse
    # The series fails for a small x, where the difference loses no digits.
    if (small := (flat < _SERIES_FROM).nonzero()[0]).size:
        z, inverse = flat[small], inverse[small]
        log, half = np.log(z), inverse / 2
        out[0, small] = special.gammaln(z) - (z - 0.5) * log + (z - _HALF_LOG_TWO_PI)
        out[1, small] = special.digamma(z) - log + half
        out[2, small] = special.zeta(2, z) - inverse * (1 + half)
    return out.reshape(3, *x.shape)


def probabilities(x: Array) -> tuple[Array, Array]:
    """Return p = expit(x) and 1 - p, from one exponential, for x up to ``LOGIT_LIMIT``."""
    p = np.exp(x)
    complement = p + 1
    np.reciprocal(complement, out=complement)
    p *= complement
    return p, complement


def logistic(x: Array) -> tuple[Array, Array, Array]:
    """Return p = expit(x), 1 - p and log(1 + exp(x))."""
    p, complement = probabilities(np.minimum(x, LOGIT_LIMIT))
    softplus = np.log(complement)
    np.negative(softplus, out=softplus)
    return p, complement, np.maximum(softplus, x, out=softplus)


def log_one_minus_exp(x: Array) -> Array:
    """Return log(1 - exp(x)) for x ≤ 0."""
    return np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))
