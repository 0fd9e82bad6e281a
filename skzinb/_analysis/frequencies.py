"""Observed against expected: the tables behind the plots of a model's fit."""

from typing import Any

import numpy as np
import pandas as pd

from skzinb._analysis.binding import Model
from skzinb._core.options import check_whole
from skzinb._core.threads import numerics

_MOST_BARS, _AMOUNT_BARS = 60, 20


@numerics()
def count_frequencies(model: Any, X: Any, y: Any, max_count: int | None, sample_weight: Any) -> pd.DataFrame:
    """Return the ``observed`` and ``expected`` number of rows at each ``count``, to which amounts are rounded up."""
    bound = Model.of(model).on(X, y, sample_weight)
    family, block = bound.model.fit.family, bound.block
    if not family.support.has_zeros:
        raise ValueError(f"This plot needs a model of counts or of amounts with zeros, not this one ({family.title}).")
    distributions = [prediction.distribution() for prediction in bound.given_y()]
    if family.support.discrete:
        if max_count is None:
            max_count = int(np.clip(np.quantile(block.y, 0.99), min(block.y.max(), 5), _MOST_BARS))
        counts = np.arange(check_whole("max_count", max_count, 0, 10_000) + 1)
        rows = (np.vstack([block.y == k, np.mean([one.pmf(k) for one in distributions], axis=0)]) for k in counts)
        totals = np.array(list(map(block.total, rows)))
    else:
        top = np.quantile(block.y[block.y > 0], 0.95) if max_count is None and block.y.any() else max_count or 1
        counts = np.linspace(0, top, _AMOUNT_BARS + 1)
        rows = (np.vstack([block.y <= k, np.mean([one.cdf(k) for one in distributions], axis=0)]) for k in counts)
        totals = np.diff(list(map(block.total, rows)), axis=0, prepend=0)
    return pd.DataFrame(totals, columns=["observed", "expected"]).assign(count=counts)


@numerics()
def binned_variances(model: Any, X: Any, y: Any, n_bins: int, sample_weight: Any) -> pd.DataFrame:
    """Return, in bins of the fitted ``mean``, the ``observed`` squared residual and the ``model``'s variance."""
    bound = Model.of(model).on(X, y, sample_weight)
    block, prediction = bound.block, bound.given_y()[0]
    mean, weights = prediction.mean(), block.filled(block.frequency)
    edges = np.quantile(mean, np.linspace(0, 1, min(check_whole("n_bins", n_bins, 1), max(len(mean) // 5, 1)) + 1))
    bins = np.unique(np.searchsorted(edges[1:-1], mean), return_inverse=True)[1]
    columns = {"mean": mean, "observed": (block.y[0] - mean) ** 2, "model": prediction.distribution().var()}
    totals = np.bincount(bins, weights)
    return pd.DataFrame({name: np.bincount(bins, values * weights) / totals for name, values in columns.items()})
