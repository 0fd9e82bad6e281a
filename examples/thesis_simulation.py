"""Yang (2016), Table 4.1 and its four working models."""

import numpy as np
import pandas as pd
from scipy.special import logit
from studies import GRID, TRUE_CURVES, replicate, replicates_argument, thesis_model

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


# The rows at which the linear terms vanish, leaving the curves.
ON_GRID = pd.DataFrame({"s": np.tile(GRID, 2), "group": np.repeat([0, 1], len(GRID))}).assign(
    x1=0, x2=0, x3=0, z1=0, z2=0
)


def fit(seed, n, curves):
    return thesis_model(*curves).fit(*sz.datasets.make_marginal_zinb(n, random_state=[n, seed]))


def estimates(seed, n):
    table = fit(seed, n, (SPLINE, SPLINE)).summary().table
    return table.loc[table["term"].isin(["x1", "x2", "x3", "z1", "z2", "alpha"]), "estimate"].to_numpy()


def curve_errors(seed, curves):
    distribution = fit(seed, 2000, curves).predict_distribution(ON_GRID)
    fitted = np.concatenate([np.log(distribution.mean()), logit(distribution.structural_zero_probability)])
    return fitted.reshape(4, -1) - TRUE_CURVES


if __name__ == "__main__":
    count, table = replicates_argument(__doc__, 1000), {}
    for n, printed in PRINTED.items():
        errors = replicate(estimates, count, n) - TRUTH
        table[n, "skzinb"], table[n, "printed"] = [*(errors**2).mean(axis=0), errors[:, -1].mean()], printed
    print(f"Mean squared errors, {count} replicates")
    print(pd.DataFrame(table, [*NAMES, "bias of alpha"]).T.round(3).to_string())

    count, table = max(count // 4, 2), {}
    for name, curves in WORKING_MODELS.items():
        errors = replicate(curve_errors, count, curves)
        table["squared bias", name] = np.trapezoid(errors.mean(axis=0) ** 2, GRID)
        table["mean squared error", name] = np.trapezoid((errors**2).mean(axis=0), GRID)
    print(f"\nIntegrated errors of the four working models' curves, n = 2000, {count} replicates")
    print(pd.DataFrame(table, ["g0", "g1", "h0", "h1"]).T.sort_index().round(3).to_string())
