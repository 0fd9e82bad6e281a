"""Elementary functions in forms that neither overflow nor cancel."""

from itertools import pairwise

import numpy as np

from skzinb._core import Array

LOGIT_LIMIT = 700.0
_SERIES_FROM = 12.0
_STEPS = np.arange(_SERIES_FROM)[:, None]
# B(2k) / (2k (2k - 1)) for k = 1, ..., 6, and the matching coefficients of the two derivatives.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_ODD = np.arange(1, 12, 2)
_SERIES = np.array([_STIRLING, -_STIRLING * _ODD, _STIRLING * _ODD * (_ODD + 1)])


def stirling_remainder(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, and its first two derivatives, along a new first axis."""
    flat = x.ravel()
    small = (flat < _SERIES_FROM).nonzero()[0]
    raised = flat.copy()
    raised[small] += _SERIES_FROM
    inverse = 1 / raised
    square = inverse * inverse
    powers = np.empty((len(_SERIES[0]), len(flat)))
    powers[0] = inverse
    for before, power in pairwise(powers):
        np.multiply(before, square, out=power)
    out = _SERIES @ powers
    out[1] *= inverse
    out[2] *= square
    if small.size:
        # Γ(z + 1) = z Γ(z) leads back down, in a tenth of the time that scipy's trigamma takes.
        z, top = flat[small], inverse[small]
        steps = 1 / (z + _STEPS)
        ratios, log = steps / top, np.log(z * top)
        out[:, small] += (
            np.log(np.multiply.reduce(ratios)) - (z - 0.5) * log - _SERIES_FROM,
            (steps[0] - top) / 2 - log - np.add.reduce(steps),
            top * (1 + top / 2) - steps[0] * (1 + steps[0] / 2) + np.add.reduce(steps * steps),
        )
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
