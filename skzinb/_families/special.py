"""Elementary functions in forms that neither overflow nor cancel."""

import numpy as np

from skzinb._core import Array

LOGIT_LIMIT = 700.0
_SERIES_FROM = 12.0
# The factors z + k that move z there pair up from both ends, as z (z + 11) plus these.
_PAIRS = np.array([k * (_SERIES_FROM - 1 - k) for k in range(int(_SERIES_FROM) // 2)])[:, None]
# B(2k) / (2k (2k - 1)) for k = 1, ..., 6, and the matching coefficients of the two derivatives.
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_ODD = np.arange(1, 12, 2)
_SERIES = np.array([_STIRLING, -_STIRLING * _ODD, _STIRLING * _ODD * (_ODD + 1)])


def stirling_remainder(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula, and its first two derivatives, along a new first axis."""
    flat = x.ravel()
    # The series fails for a small x, so that is moved up by Γ(x + 1) = x Γ(x). Such differences lose no digits.
    moved = flat + _SERIES_FROM * (is_small := flat < _SERIES_FROM)
    inverse = 1 / moved
    powers = np.empty((len(_STIRLING), len(flat)))
    powers[0], square = inverse, inverse * inverse
    for k in range(1, len(powers)):
        np.multiply(powers[k - 1], square, out=powers[k])
    out = _SERIES @ powers
    out[1] *= inverse
    out[2] *= square
    if (small := is_small.nonzero()[0]).size:
        z, near, far = flat[small], 1 / flat[small], inverse[small]
        passed, log_ratio = np.add(_PAIRS, z * (end := z + (_SERIES_FROM - 1))), np.log(moved[small] * near)
        first, total = np.reciprocal(passed, out=passed).sum(axis=0), z + end
        value = (z + 0.5) * log_ratio + np.log(passed[1:].prod(axis=0) / end) - (_SERIES_FROM - 1) * np.log(far)
        slope = log_ratio + (near - far) / 2 - total * first
        curvature = total * total * np.einsum("jn,jn->n", passed, passed) - 2 * first
        curvature -= (near - far) * (1 + (near + far) / 2)
        value -= _SERIES_FROM
        out[:, small] += value, slope, curvature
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
