"""Observed against expected: the tables behind the plots of a model's fit."""

from typing import Any

import numpy as np
import pandas as pd

from skzinb._analysis.binding import Model
from skzinb._core.options import check_whole
from skzinb._core.threads import numerics

_MOST_BARS = 60


@numerics()
def count_frequencies(model: Any, X: Any, y: Any, max_count: int | None, sample_weight: Any) -> pd.DataFrame:
    """Return the ``observed`` and ``expected`` number of rows at each ``count``."""
    bound = Model.of(model).on(X, y, sample_weight)
    family, block = bound.model.fit.family, bound.block
    if not family.support.discrete:
        raise ValueError(f"This plot needs a model of counts, which this one ({family.title}) is not.")
    if max_count is None:
        max_count = int(np.clip(np.quantile(block.y, 0.99), min(block.y.max(), 5), _MOST_BARS))
    counts = np.arange(check_whole("max_count", max_count, 0, 10_000) + 1)
    distributions = [prediction.distribution() for prediction in bound.given_y()]
    expected = (np.mean([distribution.pmf(count) for distribution in distributions], axis=0) for count in counts)
    totals = [block.total(np.vstack([block.y == k, shares])) for k, shares in zip(counts, expected, strict=True)]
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
