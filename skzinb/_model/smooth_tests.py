"""Wood's (2013) test of smooths: a Wald statistic whose rank need not be a whole number."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._model.covariance import Covariance

_NODES = 96


def _tail(statistics: Array, df: float, df_residual: float) -> Array:
    if np.isinf(df_residual):
        return special.chdtrc(df, statistics)
    return special.fdtrc(df, df_residual, statistics / df)


def _mixture_tail(statistics: Array, rank: float, df_residual: float) -> Array:
    """Return the tail of χ²(k - 1) + ν₁χ²(1) + ν₂χ²(1), which has the mean and variance of a χ² of that rank."""
    whole, fraction = divmod(rank, 1)
    nodes, weights = special.roots_legendre(_NODES)
    shares, weights = (nodes + 1) / 2, weights / 2
    # That is χ²(k + 1) times a factor that depends only on the direction of the normal vector.
    last_two = (fraction + 1 + np.sqrt(1 - fraction**2) * np.cos(np.pi * shares)) / 2
    their_share = 1 - shares ** (2 / (whole - 1)) if whole > 1 else np.ones(_NODES)
    factors = 1 - np.outer(their_share, 1 - last_two)
    return _tail(statistics[:, None, None] / factors, whole + 1, df_residual) @ weights @ weights


def wood_test(
    covariance: Covariance, contrasts: Array, values: Array, fractions: Sequence[tuple[int, float]]
) -> tuple[float, float]:
    """Return the χ² (or where t is used, the F) statistic and its p-value.

    ``fractions`` has, for each smooth of a fractional rank, the row of its last contrast and how much that counts.
    """
    if np.isnan(covariance.wald(contrasts, values)[0]):
        return np.nan, np.nan
    errors = covariance.std_errors(contrasts)
    eigenvalues, vectors = np.linalg.eigh(covariance.of(contrasts) / np.outer(errors, errors))
    scores = vectors @ (values / errors @ vectors / np.sqrt(eigenvalues.clip(min=1e-13)))
    statistic, rank, cross = scores @ scores, float(len(scores)), 0.0
    for at, fraction in fractions:
        statistic, rank = statistic - (1 - fraction) * scores[at] ** 2, rank - (1 - fraction)
        cross += np.sqrt(2 * fraction * (1 - fraction)) * scores[at] * scores[at - 1]
    df_residual = covariance.joint_df(contrasts)[1] if covariance.uses_t else np.inf
    if len(fractions) == 1:
        # The sign of an axis is arbitrary, and so is that of the cross term.
        p_value = _mixture_tail(statistic + np.array([cross, -cross]), rank, df_residual).mean()
    else:
        p_value = _tail(statistic, rank, df_residual)
    return float(statistic / (rank if covariance.uses_t else 1)), float(np.clip(p_value, 0, 1))
