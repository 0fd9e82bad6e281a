"""Adjust p-values for the number of tests."""

import numpy as np
from scipy import stats

from skzinb._core import Array

ADJUSTMENTS = "fdr", "holm"


def adjusted(p_values: Array, method: str) -> Array:
    """Return Benjamini and Hochberg's or Holm's p-values. A NaN is no test, and stays NaN."""
    out, known = p_values.copy(), np.flatnonzero(~np.isnan(p_values))
    if method == "fdr":
        out[known] = stats.false_discovery_control(p_values[known])
    else:
        order = known[np.argsort(p_values[known])]
        out[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return out
