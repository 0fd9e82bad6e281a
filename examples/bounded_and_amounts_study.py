"""The coverage of 95% intervals, and the level of 5% tests, for bounded counts, amounts and dispersion formulas."""

import numpy as np
import pandas as pd
from family_study import covers
from scipy.special import expit
from studies import replicate, replicates_argument

import skzinb as sz

N_ROWS, TERMS, SLOPES = 300, "x + noise", np.array([0.3, 0.0])
X = pd.DataFrame({"x": np.tile(np.linspace(-1.5, 1.5, 10), N_ROWS // 10), "noise": np.sin(np.arange(N_ROWS) ** 2)})
X = X.assign(n=8 + np.arange(N_ROWS) % 13, t=0.5 + np.arange(N_ROWS) % 7 / 4, g=np.arange(N_ROWS) // 10 % 2)
SHARE, MEAN, ZERO = expit(0.3 * X["x"] - 1), np.exp(0.3 * X["x"] + 1), expit(0.4 * X["x"] - 1)


def successes(rng, share):
    return rng.binomial(X["n"], rng.beta(5 * share, 5 * (1 - share)))


def above_0(rng, share):
    out = successes(rng, share)
    while not out.all():
        out = np.where(out, out, successes(rng, share))
    return out


def counts(rng, alpha):
    return rng.poisson(rng.gamma(1 / alpha, alpha * MEAN))


def at_risk(rng):
    return rng.random(N_ROWS) > ZERO


def tweedie(rng, phi=2):
    return rng.gamma(rng.poisson(2 * MEAN**0.5 / phi)) * phi / 2 * MEAN**0.5


def bounded(kind, *parts):
    return kind(TERMS, *parts, family="betabinomial", trials="n")


# Each has an estimator, a way to draw y, and the true value of the last row of the summary.
SETTINGS = {
    "beta-binomial": (bounded(sz.GLMRegressor), lambda rng: successes(rng, SHARE), 0.2),
    "latent": (bounded(sz.ZeroInflatedRegressor, "x"), lambda rng: successes(rng, SHARE) * at_risk(rng), 0.2),
    "marginal": (
        bounded(sz.ZINBMarginalRegressor, "x"),
        lambda rng: successes(rng, SHARE / (1 - ZERO)) * at_risk(rng),
        0.2,
    ),
    "hurdle": (bounded(sz.HurdleRegressor, "x"), lambda rng: above_0(rng, SHARE) * at_risk(rng), 0.2),
    "Tweedie": (sz.GLMRegressor(TERMS, family="tweedie"), tweedie, 1.5),
    "two-part Gamma": (
        sz.HurdleRegressor(TERMS, "x", family="gamma"),
        lambda rng: rng.gamma(4, MEAN / 4) * at_risk(rng),
        0.5,
    ),
    "two-part lognormal": (
        sz.HurdleRegressor(TERMS, "x", family="lognormal"),
        lambda rng: MEAN * rng.lognormal(-0.5, 1, N_ROWS) * at_risk(rng),
        1,
    ),
    "events in an exposure": (
        sz.HurdleRegressor(TERMS, "x", family="gamma", exposure="t"),
        lambda rng: rng.gamma(4, MEAN / 4) * X["t"] / (some := -np.expm1(-X["t"])) * (rng.random(N_ROWS) < some),
        0.5,
    ),
    "NB, alpha by x": (
        sz.CountGLMRegressor(TERMS, dispersion="x"),
        lambda rng: counts(rng, np.exp(X["x"] / 2 - 1)),
        0.5,
    ),
    "NB, a tiny alpha": (
        sz.CountGLMRegressor(TERMS, dispersion="x"),
        lambda rng: counts(rng, np.exp(X["x"] / 2 - 4)),
        0.5,
    ),
    "Gaussian, variance by x": (
        sz.GLMRegressor(TERMS, dispersion="x"),
        lambda rng: rng.normal(0.3 * X["x"], np.exp(X["x"] / 4)),
        0.5,
    ),
}


def intervals(seed, name, means):
    (model, draw, last), rng = SETTINGS[name], np.random.default_rng([19, seed])
    y, new_y = np.asarray(draw(rng)), np.asarray(draw(rng))
    summary = model.fit(X, y).summary().table
    return [
        covers(summary[1:3], SLOPES).mean(),
        covers(summary[-1:], last)[0],
        covers(model.predict_interval(X[:10]), means).mean(),
        covers(model.predict_interval(X[:10], kind="prediction"), new_y[:10]).mean(),
        sz.drop1(model, X, y, terms="noise")["p_value"][1] < 0.05,
        model.converged_,
    ]


def null_p_values(seed):
    rng, seeded = np.random.default_rng([20, seed]), {"n_resamples": 39, "random_state": seed}
    wide, narrow, plain = counts(rng, np.full(N_ROWS, 0.5)), rng.poisson(MEAN), rng.binomial(X["n"], SHARE)
    inflated = (share := successes(rng, SHARE)) * (rng.random(N_ROWS) > 0.3)
    nested = [sz.CountGLMRegressor("x", dispersion=terms).fit(X, wide) for terms in ("1", "x")]
    marginal = bounded(sz.ZINBMarginalRegressor, "1").set_params(mean="spline(x, by=g)", n_knots=2, degree=2)
    return {
        "anova of a dispersion formula": sz.anova(nested, X, wide)["p_value"].iloc[1],
        "dispersion_test with a formula": sz.dispersion_test(nested[1].fit(X, narrow), X, narrow, **seeded).pvalue,
        "dispersion_test of a binomial": sz.dispersion_test(bounded(sz.GLMRegressor).fit(X, plain), X, plain).pvalue,
        "zero_inflation_test": sz.zero_inflation_test(bounded(sz.GLMRegressor).fit(X, share), X, share).pvalue,
        "curve test": sz.curve_equality_test(marginal.fit(X, inflated), X, inflated, "x", **seeded).pvalue,
    }


if __name__ == "__main__":
    count, rng, rows = replicates_argument(__doc__, 400), np.random.default_rng(0), {}
    for name, (_, draw, _) in SETTINGS.items():
        # The first ten rows' true means, to about a fifth of their standard errors.
        means = np.mean([np.asarray(draw(rng))[:10] for _ in range(4_000)], axis=0)
        rows[name] = replicate(intervals, count, name, means).mean(axis=0)
    print(pd.DataFrame(rows, ["slopes", "last", "mean", "new_y", "drop1", "converged"]).T.round(3).to_string())
    print((pd.DataFrame(list(replicate(null_p_values, count))) <= 0.05).mean().round(3).to_string())
