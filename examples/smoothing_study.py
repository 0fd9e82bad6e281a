"""Penalised curves against fixed knots on the design of Yang (2016): error and coverage."""

import numpy as np
import pandas as pd
from studies import GRID, TRUE_CURVES, fitted_curves, replicate, replicates_argument, thesis_model

import skzinb as sz

COLUMNS = ["estimate", "ci_low", "ci_high", "band_low", "band_high"]


def assess(seed, n, term):
    X, y = sz.datasets.make_marginal_zinb(n, random_state=[n, seed])
    estimate, low, high, band_low, band_high = fitted_curves(thesis_model(term, term).fit(X, y), X, COLUMNS)
    pointwise = ((low <= TRUE_CURVES) & (high >= TRUE_CURVES)).mean(axis=1)
    simultaneous = ((band_low <= TRUE_CURVES) & (band_high >= TRUE_CURVES)).all(axis=1)
    return np.trapezoid((estimate - TRUE_CURVES) ** 2, GRID), pointwise, simultaneous


if __name__ == "__main__":
    count, table = replicates_argument(__doc__, 500), {}
    for n in (1000, 2000):
        for term in ("spline(s, by=group)", "s(s, by=group)"):
            error, pointwise, simultaneous = np.nanmean(replicate(assess, count, n, term), axis=0)
            table[n, term] = [*error, error.sum(), pointwise.mean(), simultaneous.mean(), simultaneous.min()]
    columns = ["g0", "g1", "h0", "h1", "sum", "pointwise", "band", "worst band"]
    print(f"Integrated mean squared error, and coverage at 95%, in {count} replicates")
    print(pd.DataFrame(table, columns).T.round(3).to_string())
