"""Li (2016): selection and accuracy under the estimated, the true and the independence covariance."""

import numpy as np
import pandas as pd
from studies import replicate, replicates_argument

import skzinb as sz

LINEAR, VARYING = [f"x{j}" for j in range(1, 9)], [f"z{k}" for k in range(1, 6)]
BETA, TRUE_TERMS = np.array([3, 1.5, 0, 0, 2, 0, 0, 0]), {"x1", "x2", "x5", "z1", "z2"}
CORRELATION = 0.5 ** np.abs(np.subtract.outer(range(8), range(8)))
TIMES = np.linspace(0.025, 0.975, 20)
TRUE_CURVES = np.concatenate([2 * np.sin(2 * np.pi * TIMES), 8 * TIMES * (1 - TIMES), np.zeros(3 * len(TIMES))])


def assess(seed, visits, variance, components):
    X, y = sz.datasets.make_varying_coefficient(
        n_visits=visits, subject_variance=variance, random_state=[visits, variance, seed]
    )
    model = sz.VaryingCoefficientRegressor(LINEAR, VARYING, "t", "subject", variance_components=components).fit(X, y)
    error, kept = model.coef_ - BETA, set(model.selected_)
    curves = sz.curve(model, X, "t", grid=TIMES).query("term != 'Intercept'")["estimate"]
    rase = np.sqrt(((curves - TRUE_CURVES) ** 2).sum() / len(TIMES))
    return kept == TRUE_TERMS, 8 - len(kept - TRUE_TERMS), len(TRUE_TERMS - kept), error @ CORRELATION @ error, rase


if __name__ == "__main__":
    count, table = replicates_argument(__doc__, 200), {}
    for visits in (3, 4):
        for variance in (2, 1):
            for name, components in {
                "estimated": "moments",
                "true": (variance, 0.5),
                "independence": "independence",
            }.items():
                table[visits, variance, name] = replicate(assess, count, visits, variance, components).mean(axis=0)
    table = pd.DataFrame(table, ["true model", "correct zeros (8)", "wrong zeros", "GMSE", "RASE"]).T
    print(
        f"50 subjects, {count} runs",
        table.rename_axis(["visits", "subject variance", "V"]).round(4).to_string(),
        sep="\n",
    )
