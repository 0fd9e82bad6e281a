"""How often fit_many rejects true and false nulls on few samples: python examples/few_samples.py [RESPONSES].

Each setting is a table of genes by samples in two groups, a tenth of which differ fourfold.
"""

import sys

import numpy as np
import pandas as pd

import skzinb as sz

# Each takes a generator and the genes' means to their dispersions.
DISPERSIONS = {
    "0.2 for all": lambda rng, mean: np.full(len(mean), 0.2),
    "falls with the mean": lambda rng, mean: (0.05 + 2 / mean) * rng.lognormal(0, 0.5, len(mean)),
    "widely scattered": lambda rng, mean: rng.lognormal(-1.5, 1.2, len(mean)),
    "a few outliers": lambda rng, mean: np.where(rng.random(len(mean)) < 0.05, 1.5, 0.05),
    "none (Poisson)": lambda rng, mean: np.full(len(mean), 1e-9),
}


def study(setting, each, n_responses, rng):
    X = pd.DataFrame({"treated": np.repeat([0, 1], each), "depth": rng.uniform(0.6, 1.6, 2 * each)})
    mean, differs = rng.lognormal(3.5, 1.8, n_responses), np.arange(n_responses) % 10 == 0
    shape = 1 / DISPERSIONS[setting](rng, mean)
    expected = np.outer(X["depth"], mean) * 4.0 ** np.outer(X["treated"], differs)
    Y, row = rng.poisson(rng.gamma(shape, expected / shape)), {"dispersion": setting, "samples": f"{each} v {each}"}
    for prior, name in ((None, "alone"), ("auto", "borrowing")):
        table = sz.fit_many(sz.CountGLMRegressor("treated", exposure="depth", prior=prior), X, Y)
        table = table[table["term"] == "treated"]
        row[f"level, {name}"] = (table["p_value"][~differs] < 0.05).mean()
    found = (table["p_adjusted"] < 0.05).to_numpy()
    covered = (table["ci_low"] < np.log(4)) & (table["ci_high"] > np.log(4))
    row |= {"power": (table["p_value"][differs] < 0.05).mean(), "coverage": covered[differs].mean()}
    return row | {"discoveries": found.sum(), "false ones": (found & ~differs).sum()}


if __name__ == "__main__":
    count, rng = int(sys.argv[1]) if sys.argv[1:] else 10_000, np.random.default_rng(2026)
    rows = [study(setting, each, count, rng) for setting in DISPERSIONS for each in (2, 3, 8)]
    print(pd.DataFrame(rows).round(3).to_string(index=False))
