"""Elementary functions in forms that neither overflow nor cancel."""

from itertools import pairwise

import numpy as np
from scipy import special

from skzinb._core import Array

LOGIT_LIMIT = 700.0
_HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi)
_SERIES_FROM = 12.0
# B(2k) / (2k (2k - 1)) for k = 1, ..., 6, and the matching coefficients of the two derivatives.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_ODD = np.arange(1, 12, 2)
_SERIES = np.array([_STIRLING, -_STIRLING * _ODD, _STIRLING * _ODD * (_ODD + 1)])


def stirling_remainder(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, and its first two derivatives, along a new first axis."""
    flat = x.ravel()
    inverse = 1 / flat
    square = inverse * inverse
    powers = np.empty((len(_SERIES[0]), len(flat)))
    powers[0] = inverse
    for before, power in pairwise(powers):
        np.multiply(before, square, out=power)
    out = _SERIES @ powers
    out[1] *= inverse
    out[2] *= square
    small = (flat < _SERIES_FROM).nonzero()[0]
    if small.size:
        z, inverse = flat[small], inverse[small]
        log = np.log(z)
        half = 0.5 * inverse
        out[:, small] = (
            special.gammaln(z) - (z - 0.5) * log + z - _HALF_LOG_TWO_PI,
            special.psi(z) - log + half,
            special.zeta(2, z) - inverse * (1 + half),
        )
    return out.reshape(3, *x.shape)


def largest(values: Array) -> float:
    """Return the maximum, or 0 if that is more, without the overhead of ``max``."""
    return np.maximum.reduce(values, axis=None, initial=0)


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
