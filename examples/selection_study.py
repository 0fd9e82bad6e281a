"""What SCAD finds in a marginal ZINB of 1,000 rows and 150 columns, and how it predicts beside the true terms' fit."""

import numpy as np
import pandas as pd
from scipy.special import expit
from studies import replicate, replicates_argument

import skzinb as sz

N_ROWS, N_COLUMNS = 1000, 150
MEAN, ZERO = ["x0", "x10", "x20"], ["x0", "x30"]
# The correlation of neighbouring columns, the slopes in the mean and the zero part, and the mean's intercept.
SETTINGS = {
    "independent": (0.0, [0.4, -0.3, 0.3], [0.8, -0.8], 0.7),
    "correlated": (0.5, [0.5, -0.4, 0.3], [-1.0, 0.8], 0.3),
    "large counts": (0.3, [0.3, -0.3, 0.2], [0.6, -0.6], 2.5),
}


def draw(rng, n_rows, correlation, mean_slopes, zero_slopes, intercept):
    columns = rng.normal(size=(N_COLUMNS, n_rows))
    for j in range(1, N_COLUMNS):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    X = pd.DataFrame(columns.T).add_prefix("x")
    pi = expit(X[ZERO] @ zero_slopes - 0.7)
    mu = np.exp(X[MEAN] @ mean_slopes + intercept) / (1 - pi)
    return X, rng.poisson(rng.gamma(2, mu / 2)) * (rng.random(n_rows) > pi)


def outcome(seed, setting):
    rng = np.random.default_rng([23, seed])
    (X, y), new = draw(rng, N_ROWS, *setting), draw(rng, 10_000, *setting)
    model, oracle = sz.ZINBMarginalRegressor(penalty="scad").fit(X, y), sz.ZINBMarginalRegressor(MEAN, ZERO).fit(X, y)
    pairs = (set(model.selected_), MEAN), (set(model.zero_selected_), ZERO)
    found = sum(len(kept.intersection(true)) for kept, true in pairs) / (len(MEAN) + len(ZERO))
    loss = sz.log_likelihood_scorer(oracle, *new) - sz.log_likelihood_scorer(model, *new)
    return found, *(len(kept.difference(true)) for kept, true in pairs), loss, model.converged_


if __name__ == "__main__":
    count, names = replicates_argument(__doc__, 100), ["found", "false, mean", "false, zero", "loss a row", "converged"]
    for name, setting in SETTINGS.items():
        table = pd.DataFrame(replicate(outcome, count, setting), columns=names)
        print(name, table.agg(["mean", "min", "max"]).round(3), sep="\n")
