"""The coverage of a mixed model's 95% intervals, and the level of its tests, with 30 groups and with 10."""

import numpy as np
import pandas as pd
from scipy import special
from studies import replicate, replicates_argument

import skzinb as sz

FIXED, COEFFICIENTS = "treated + x + noise", np.array([0.7, 0.0, 0.3, 0.0])
# The standard deviations of each term's effects, and the correlation of an intercept with its slope.
SDS, CORRELATION = {"group": 0.5, "slope": 0.3, "rater": 0.3, "plot": 0.3, "zero": 0.8}, 0.4
SETTINGS = {
    "NB, intercept": (sz.CountGLMRegressor(f"{FIXED} + (1 | group)"), ["group"]),
    "NB, slopes": (sz.CountGLMRegressor(f"{FIXED} + (1 + x | group)"), ["group", "slope"]),
    "NB, crossed": (sz.CountGLMRegressor(f"{FIXED} + (1 | group) + (1 | rater)"), ["group", "rater"]),
    "Binomial, nested": (
        sz.GLMRegressor(f"{FIXED} + (1 | group/plot)", family="binomial", trials="n"),
        ["group", "plot"],
    ),
    "Gaussian, slopes": (sz.GLMRegressor(f"{FIXED} + (1 + x | group)"), ["group", "slope"]),
    "Gamma, crossed": (
        sz.GLMRegressor(f"{FIXED} + (1 | group) + (1 | rater)", family="gamma", link="log"),
        ["group", "rater"],
    ),
    "Marginal ZINB, both parts": (sz.ZINBMarginalRegressor(f"{FIXED} + (1 | group)", "(1 | group)"), ["group", "zero"]),
    "Hurdle, both parts": (sz.HurdleRegressor(f"{FIXED} + (1 | group)", "(1 | group)"), ["group", "zero"]),
}


def simulate(rng, name, terms, n_groups):
    """Return the rows, y, each row's true mean, and each group's true intercept."""
    group = np.repeat(np.arange(n_groups), rng.integers(6, 30, n_groups))
    n = len(group)
    X = pd.DataFrame({"group": group, "treated": group % 2, "x": rng.normal(size=n), "noise": rng.normal(size=n)})
    X = X.assign(rater=rng.integers(15, size=n), plot=rng.integers(3, size=n), n=5)
    sd, draws = {term: SDS[term] * (term in terms) for term in SDS}, rng.normal(size=(3, n_groups))
    slopes = sd["slope"] * (CORRELATION * draws[0] + np.sqrt(1 - CORRELATION**2) * draws[1])
    eta = (
        COEFFICIENTS[0]
        + X[FIXED.split(" + ")] @ COEFFICIENTS[1:]
        + sd["group"] * draws[0, group]
        + slopes[group] * X["x"]
    )
    eta += rng.normal(0, sd["rater"], 15)[X["rater"]] + rng.normal(0, sd["plot"], (n_groups, 3))[group, X["plot"]]
    return (
        X,
        *response(rng, name, eta.to_numpy(), special.expit(sd["zero"] * draws[2, group] - 0.8)),
        sd["group"] * draws[0],
    )


def response(rng, name, eta, zero_share):
    def counts(mean):
        return rng.poisson(mean * rng.gamma(3, 1 / 3, len(eta)))

    mean, is_counted = np.exp(eta), rng.random(len(eta)) > zero_share
    match name.split(",")[0]:
        case "Binomial":
            return rng.binomial(5, special.expit(eta)), 5 * special.expit(eta)
        case "Gaussian":
            return rng.normal(eta, 0.8), eta
        case "Gamma":
            return mean * rng.gamma(3, 1 / 3, len(eta)), mean
        case "Marginal ZINB":
            return is_counted * counts(mean / (1 - zero_share)), mean
        case "Hurdle":
            y = counts(mean)
            while not y.all():
                y = np.where(y > 0, y, counts(mean))
            return is_counted * y, (1 - zero_share) * mean / (1 - (1 + mean / 3) ** -3)
    return counts(mean), mean


def covers(table, truth):
    # A missing interval counts as a miss.
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).to_numpy()


def intervals(seed, name, n_groups):
    rng, (model, terms) = np.random.default_rng([16, n_groups, seed]), SETTINGS[name]
    X, y, mean, intercepts = simulate(rng, name, terms, n_groups)
    table, (new, new_y, *_) = model.fit(X, y).summary().table, simulate(rng, name, terms, 10)
    new, effects = new.assign(group=-1, rater=-1)[::20], model.group_effects_.query("term == 'Intercept'")[:n_groups]
    correlations = model.random_correlations_.dropna(subset="ci_low")
    return [
        *covers(table[:4], COEFFICIENTS),
        covers(model.predict_interval(X), mean).mean(),
        covers(effects, intercepts).mean(),
        covers(model.random_sds_[:1], SDS["group"])[0],
        covers(correlations, CORRELATION)[0] if len(correlations) else np.nan,
        covers(model.predict_interval(new, kind="prediction"), new_y[::20]).mean(),
        sz.drop1(model, X, y, terms="treated")["p_value"][1] < 0.05,
        sz.residuals(model, X, y, kind="quantile", random_state=seed).std(),
        model.converged_,
    ]


def variance_p_value(seed, smaller, larger, terms):
    X, y, *_ = simulate(np.random.default_rng([17, seed]), "NB", terms, 30)
    models = [sz.CountGLMRegressor(FIXED + random).fit(X, y) for random in (smaller, larger)]
    return sz.anova(models, X, y)["p_value"].iloc[1]


def curve_p_value(seed):
    X, y, *_ = simulate(np.random.default_rng([18, seed]), "NB", ["group", "slope"], 30)
    model = sz.CountGLMRegressor("spline(x, by=treated) + (1 + x | group)", n_knots=2, degree=2).fit(X, y)
    return sz.curve_equality_test(model, X, y, "x", n_resamples=19, random_state=seed).pvalue


if __name__ == "__main__":
    count = replicates_argument(__doc__, 600)
    names = ["intercept", *FIXED.split(" + "), "known_mean", "effect", "sd", "correlation", "new_y"]
    names += ["drop1", "residual_sd", "converged"]
    for n_groups in (30, 10):
        rows = {
            name: pd.DataFrame(replicate(intervals, count, name, n_groups), columns=names).mean() for name in SETTINGS
        }
        print(f"{n_groups} groups", pd.DataFrame(rows).T.round(3).to_string(), "", sep="\n", flush=True)
    tests = {
        "an intercept": ("", " + (1 | group)", []),
        "a crossed intercept": (" + (1 | group)", " + (1 | group) + (1 | rater)", ["group"]),
        "a correlated slope": (" + (1 | group)", " + (1 + x | group)", ["group"]),
        "two intercepts": ("", " + (1 | group) + (1 | rater)", []),
    }
    for name, arguments in tests.items():
        print(f"anova of {name} rejects {np.mean(replicate(variance_p_value, count, *arguments) < 0.05):.3f}")
    print(f"The curve test rejects {np.mean(replicate(curve_p_value, count) <= 0.05):.3f}")
