"""Yang (2016), Table 4.1 and its four working models."""

import numpy as np
import pandas as pd
from studies import replicate, replicates_argument, thesis_model

import skzinb as sz

NAMES = ["beta1", "beta2", "beta3", "gamma1", "gamma2", "alpha"]
TRUTH = np.array([0.5, 1, -0.5, -1.5, 0.5, 1])
PRINTED = {
    500: [0.024, 0.019, 0.002, 0.147, 0.015, 0.032, -0.117],
    1000: [0.012, 0.009, 0.001, 0.065, 0.006, 0.014, -0.059],
    2000: [0.006, 0.005, 0.001, 0.032, 0.003, 0.006, -0.027],
}
SPLINE, LINE = "spline(s, by=group)", "s * group"
WORKING_MODELS = {
    "g, h linear": (LINE, LINE),
    "g spline": (SPLINE, LINE),
    "h spline": (LINE, SPLINE),
    "g, h spline": (SPLINE, SPLINE),
}


def estimates(seed, n, curves):
    model = thesis_model(*curves).fit(*sz.datasets.make_marginal_zinb(n, random_state=[n, seed]))
    table = model.summary().table
    return [*table.loc[table["term"].isin(["x1", "x2", "x3", "z1", "z2", "alpha"]), "estimate"], model.aic_]


if __name__ == "__main__":
    count, table = replicates_argument(__doc__, 1000), {}
    runs = {n: replicate(estimates, count, n, (SPLINE, SPLINE)) for n in PRINTED}
    for n, run in runs.items():
        if (separated := np.isnan(run).any(axis=1)).any():
            print(f"n = {n}: in {separated.sum()} replicates the maximum is a step in pi; they are left out")
        errors = run[~separated, :-1] - TRUTH
        table[n, "skzinb"], table[n, "printed"] = [*(errors**2).mean(axis=0), errors[:, -1].mean()], PRINTED[n]
    print(f"Mean squared errors, {count} replicates")
    print(pd.DataFrame(table, [*NAMES, "bias of alpha"]).T.round(3).to_string())

    runs = {
        name: runs[1000] if curves == (SPLINE, SPLINE) else replicate(estimates, count, 1000, curves)
        for name, curves in WORKING_MODELS.items()
    }
    for title, summary in (("Bias", lambda errors: errors), ("Mean squared error", np.square)):
        table = {name: np.nanmean(summary(run[:, :-1] - TRUTH), axis=0) for name, run in runs.items()}
        print(
            f"\n{title} of the four working models, n = 1000",
            pd.DataFrame(table, NAMES).T.round(3).to_string(),
            sep="\n",
        )
    print(
        "\nMean AIC", pd.Series({name: run[:, -1].mean() for name, run in runs.items()}).round(1).to_string(), sep="\n"
    )
