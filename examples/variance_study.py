"""Bias and stability of six standard errors of a Poisson regression's slope.

Counts have mean 2 in both levels of a binary covariate, and variance μ, 2μ or μ + μ²/2.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from studies import replicate, replicates_argument

import skzinb as sz

SIZES = [20, 40, 80, 160, 320, 640, 1280]
ESTIMATORS = ["poisson", "quasi_poisson", "sandwich", "bootstrap", "conditional_bootstrap", "negative_binomial"]
# With one mean, variances of 2μ and μ + μ²/2 are the same negative binomial. So that the second
# mechanism is one of its own, its counts are Poisson many clusters of geometric size.
MECHANISMS = {
    "poisson": lambda rng, n: rng.poisson(2, n),
    "quasi_poisson": lambda rng, n: (
        (clusters := rng.poisson(4 / 3, n)) + rng.negative_binomial(clusters + 1e-12, 2 / 3)
    ),
    "negative_binomial": lambda rng, n: rng.negative_binomial(2, 0.5, n),
}


def standard_errors(seed, mechanism, n):
    rng = np.random.default_rng([list(MECHANISMS).index(mechanism), n, seed])
    X, y = np.arange(n)[:, None] % 2.0, MECHANISMS[mechanism](rng, n)
    model = sz.CountGLMRegressor(family="poisson").fit(X, y)
    errors = sz.compare_standard_errors(model, X, y, strata=0, random_state=rng).iloc[1]
    return [model.coef_[0], *errors[ESTIMATORS]]


def draw(table, path):
    panels = {
        "bias": "Bias (share of the empirical SE)",
        "sd": "SD of the estimated SE",
        "to_poisson": "SD over the Poisson estimator's",
        "to_correct": "SD over the correct estimator's",
    }
    colours = ["#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]
    figure, axes = plt.subplots(4, 3, figsize=(11, 12), sharex=True, sharey="row", layout="constrained")
    for row, (measure, label) in zip(axes, panels.items(), strict=True):
        for ax, mechanism in zip(row, MECHANISMS, strict=True):
            for name, colour, marker in zip(ESTIMATORS, colours, "os^vDx", strict=True):
                ax.plot(
                    table.loc[mechanism, measure][name],
                    color=colour,
                    marker=marker,
                    markersize=4,
                    label=name.replace("_", " "),
                )
            ax.set(xscale="log", yscale="log" if measure == "sd" else "linear")
            ax.set_xticks(SIZES, SIZES)
            ax.tick_params(axis="x", which="minor", bottom=False)
        row[0].set_ylabel(label)
    for top, bottom, mechanism in zip(axes[0], axes[-1], MECHANISMS, strict=True):
        top.set_title(f"{mechanism.replace('_', ' ').capitalize()} data")
        bottom.set_xlabel("Rows")
    axes[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    count, rows = replicates_argument(__doc__, 500), {}
    for mechanism in MECHANISMS:
        for n in SIZES:
            runs = pd.DataFrame(replicate(standard_errors, count, mechanism, n), columns=["slope", *ESTIMATORS])
            if undefined := runs.isna().any(axis=1).sum():
                print(f"{mechanism}, n = {n}: {undefined} data sets have a level of only zeros, and so no slope")
            errors, spread = runs.dropna()[ESTIMATORS], runs.dropna().std()
            rows[mechanism, "bias", n] = errors.mean() / spread["slope"] - 1
            rows[mechanism, "sd", n] = spread[ESTIMATORS]
            rows[mechanism, "to_poisson", n] = spread[ESTIMATORS] / spread["poisson"]
            rows[mechanism, "to_correct", n] = spread[ESTIMATORS] / spread[mechanism]
    table = pd.DataFrame(rows).T.rename_axis(["mechanism", "measure", "n"]).sort_index()
    print(table.query("measure in ['bias', 'to_poisson'] and n in [20, 160, 1280]").round(2).to_string())
    draw(table, "variance_study.png")
    print("Saved variance_study.png")
