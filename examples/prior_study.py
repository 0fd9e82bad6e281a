"""The coverage of the default 95% intervals with no, weak and strong inflation, and the level of two tests."""

import numpy as np
import pandas as pd
from studies import replicate, replicates_argument

import skzinb as sz

MODELS = {"marginal": sz.ZINBMarginalRegressor, "latent": sz.ZeroInflatedRegressor}
# The intercept and the coefficients of a treatment and of two normal columns.
MEAN = np.array([1.0, 0.4, -0.25, 0])
ZERO = {
    "none": np.array([-np.inf, 0, 0, 0]),
    "weak": np.array([-2.2, -0.4, 0, 0.6]),
    "strong": np.array([-0.4, 0.6, 0, -0.9]),
}


def simulate(seed, model, inflation, n):
    rng = np.random.default_rng([13, n, seed])
    X = pd.DataFrame({"treated": np.arange(n) % 2, "x": rng.normal(size=n), "z": rng.normal(size=n)})
    pi = 1 / (1 + np.exp(-ZERO[inflation][0] - X @ ZERO[inflation][1:]))
    mean = np.exp(MEAN[0] + X @ MEAN[1:]) / (1 - pi * (model == "marginal"))
    return X, rng.poisson(mean * rng.gamma(2.5, 0.4, n)) * (rng.random(n) > pi).to_numpy()


def coverage(seed, model, inflation, n):
    X, y = simulate(seed, model, inflation, n)
    fitted = MODELS[model]().fit(X, y)
    table, truth = fitted.summary().table[:8], np.append(MEAN, ZERO[inflation])
    # A missing interval counts as a miss.
    covered = (table["ci_low"] < truth) & (truth < table["ci_high"])
    rejected = sz.drop1(fitted, X, y, terms=["x", "z"])["p_value"][[2, 3]] < 0.05
    return [*covered, fitted.stabilized_, *rejected]


def curve_p_value(seed, inflation, n):
    X, y = simulate(seed, "marginal", inflation, n)
    # The groups are alike, and the true curve is a line.
    X["group"] = np.arange(n) // 2 % 2
    model = sz.ZINBMarginalRegressor("treated + spline(x, by=group)", "treated + z", degree=2, n_knots=3).fit(X, y)
    return sz.curve_equality_test(model, X, y, "x", n_resamples=39, random_state=seed).pvalue


if __name__ == "__main__":
    count, table = replicates_argument(__doc__, 1000), {}
    for model in MODELS:
        for inflation in ZERO:
            for n in (100, 300, 1000):
                shares = 100 * replicate(coverage, count, model, inflation, n).mean(axis=0)
                # Without inflation the zero part has no true intercept.
                mean, zero = shares[:4], shares[4 + (inflation == "none") : 8]
                table[model, inflation, n] = [shares[8], mean.mean(), mean.min(), zero.mean(), zero.min(), *shares[9:]]
                # The curve test is that of the marginal model.
                if model == "marginal":
                    table[model, inflation, n].append(
                        100 * np.mean(replicate(curve_p_value, count // 2, inflation, n) <= 0.05)
                    )
    columns = [
        "stabilized",
        "mean part",
        "mean, lowest",
        "zero part",
        "zero, lowest",
        "drop1 mean",
        "drop1 zero",
        "curve test",
    ]
    print(f"Percentages of {count} data sets, and of {count // 2} for the curve test")
    print(
        pd.DataFrame({key: pd.Series(row, columns[: len(row)]) for key, row in table.items()})
        .T[columns]
        .round(1)
        .to_string()
    )
