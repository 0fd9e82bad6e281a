"""The coverage of 95% intervals, and the level of 5% tests, for each further count family in each form."""

import numpy as np
import pandas as pd
from scipy import optimize, special
from studies import replicate, replicates_argument

import skzinb as sz

N_ROWS, COEFFICIENTS, COUNTS = 300, np.array([0.9, 0.3, 0.0]), np.arange(120.0)
X = pd.DataFrame({"x": np.tile(np.linspace(-1.5, 1.5, 10), N_ROWS // 10), "noise": np.sin(np.arange(N_ROWS) ** 2)})
MEANS, ZERO_SHARE = np.exp(COEFFICIENTS[0] + COEFFICIENTS[1] * X["x"].to_numpy()), 0.3


def masses(family, mean):
    """Return the probabilities of ``COUNTS`` from the textbook's formula, with α = 1 or ν = 2."""
    factorials = special.gammaln(COUNTS + 1)
    if family == "negbin1":
        return special.softmax(special.gammaln(COUNTS + mean) - factorials - COUNTS * np.log(2))
    if family == "genpoisson":
        rates = mean / 2**0.5 + (1 - 2**-0.5) * COUNTS
        return special.softmax((COUNTS - 1) * np.log(rates) - rates - factorials)
    tilt = optimize.brentq(lambda own: special.softmax(own * COUNTS - 2 * factorials) @ COUNTS - mean, -5, 9)
    return special.softmax(tilt * COUNTS - 2 * factorials)


def setting(family, form):
    """Return the estimator, and each row's probabilities."""
    share, terms = ZERO_SHARE * (form in ("marginal", "hurdle")), "x + noise"
    table = np.array([masses(family, mean / (1 - share * (form == "marginal"))) for mean in MEANS])
    table[:, 0] *= form in ("plain", "marginal")
    table = (1 - share) * table / table.sum(axis=1, keepdims=True) + share * (COUNTS == 0)
    if share:
        return (sz.HurdleRegressor if form == "hurdle" else sz.ZINBMarginalRegressor)(terms, "x", family=family), table
    return sz.CountGLMRegressor(terms, family=family, truncated=form == "truncated"), table


def covers(table, truth):
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).to_numpy()


def intervals(seed, model, table):
    rng = np.random.default_rng([17, seed])
    y, new_y = (rng.random((2, N_ROWS, 1)) > table.cumsum(axis=1)).sum(axis=2)
    summary = model.fit(X, y).summary().table
    return [
        *covers(summary[:3], COEFFICIENTS),
        covers(summary[-1:], 2 if model.family == "compoisson" else 1)[0],
        covers(model.predict_interval(X[:10]), table[:10] @ COUNTS).mean(),
        covers(model.predict_interval(X[:10], kind="prediction"), new_y[:10]).mean(),
        sz.drop1(model, X, y, terms="noise")["p_value"][1] < 0.05,
        model.converged_,
    ]


def dispersion_p_value(seed, family):
    y = np.random.default_rng([18, seed]).poisson(MEANS)
    return sz.dispersion_test(sz.CountGLMRegressor("x", family=family).fit(X, y), X, y).pvalue


if __name__ == "__main__":
    count, families = replicates_argument(__doc__, 400), ("negbin1", "genpoisson", "compoisson")
    names = ["intercept", "x", "noise", "dispersion", "mean", "new_y", "drop1", "converged"]
    rows = {
        (family, form): pd.DataFrame(replicate(intervals, count, *setting(family, form)), columns=names).mean()
        for family in families
        for form in ("plain", "marginal", "hurdle", "truncated")
    }
    print(pd.DataFrame(rows).T.round(3).to_string())
    for family in families:
        print(f"dispersion_test of {family} rejects {np.mean(replicate(dispersion_p_value, count, family) < 0.05):.3f}")
