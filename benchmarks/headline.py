"""The jobs that the library exists for."""

from pathlib import Path

import numpy as np
import pandas as pd
from gpboost_peer import zinb_job
from harness import Cell, run_r, send_to_r
from simulated import simulate

import skzinb as sz

ZINB = {
    "mean": "x1 + x2 + x3 + spline(s, by=group)",
    "zero": "z1 + z2 + spline(s, by=group)",
    "n_knots": 5,
    "knots": "uniform",
}
# gpboost has one set of columns for both parts.
SHARED = "x1 + x2 + x3 + z1 + z2 + spline(s, by=group)"
R_CURVE = "factor(group) * bs(s, knots = min(s) + diff(range(s)) * 1:3 / 4)"
ZINB_PEERS = {
    "pscl": f'logLik(zeroinfl(y ~ x1 + x2 + x3 + {R_CURVE} | z1 + z2 + {R_CURVE}, d, dist = "negbin"))',
    "glmmTMB": f"logLik(glmmTMB(y ~ x1 + x2 + x3 + {R_CURVE}, d, nbinom2, ~ z1 + z2 + {R_CURVE}))",
}


def fitting(model, X, y):
    return lambda: model.fit(X, y).loglik_


def zero_inflated(seed):
    for n in (1000, 100_000):
        X, y = sz.datasets.make_marginal_zinb(n, random_state=seed)
        send_to_r(X.assign(y=y))
        marginal = sz.ZINBMarginalRegressor(**ZINB).fit(X, y)
        both = sz.ZeroInflatedRegressor(**ZINB | {"mean": SHARED, "zero": None})
        gpboost = {"gpboost": zinb_job(sz.SplineFeatures(SHARED, n_knots=5, knots="uniform").fit_transform(X), y)}
        latent = fitting(sz.ZeroInflatedRegressor(**ZINB), X, y)
        yield Cell(f"Spline ZINB, latent, {n:,} rows", latent, ZINB_PEERS | gpboost)
        yield Cell(f"Spline ZINB, latent, all columns in both parts, {n:,} rows", fitting(both, X, y), gpboost)
        peers = {"pscl": ZINB_PEERS["pscl"]} | gpboost
        yield Cell(f"Spline ZINB, marginal (peer latent), {n:,} rows", fitting(marginal, X, y), peers, compare=False)
        if n == 1000:
            test = lambda: sz.curve_equality_test(marginal, X, y, "s", random_state=0)  # noqa: B023, E731
            yield Cell("Curve test, 999 resamples (peer: 999 fits)", test, peers, repeat=999)
    yield Cell(
        "Spline ZINB, marginal, 1,000,000 rows",
        fitting(marginal, *sz.datasets.make_marginal_zinb(10**6, random_state=seed)),
    )


def inference(seed):
    data = simulate(1000, 10, (), seed).rename(columns={"poisson": "y"})
    send_to_r(data)
    terms = " + ".join(data.columns[:10])
    model, boot = (
        sz.CountGLMRegressor(terms, family="poisson", cov_type=own).fit(data, data["y"])
        for own in ("model", "bootstrap")
    )
    run_r(f"m <- glm(y ~ {terms}, poisson, d); 0")
    job = lambda: boot.fit(data, data["y"]).summary().table["std_error"][1]  # noqa: E731
    yield Cell(
        "Poisson bootstrap, 500 resamples, 1,000 x 10", job, {"sandwich": "sqrt(vcovBS(m, R = 500)[2, 2])"}, rtol=0.2
    )
    job = lambda: sz.profile_intervals(model, data, data["y"])["ci_low"][1]  # noqa: E731
    yield Cell("Profile intervals, 1,000 x 10", job, {"confint": "confint(m)[2, 1]"}, rtol=1e-3)


def smooths(seed):
    nmes, terms = (
        sz.datasets.load_nmes(),
        "hospital + health + gender + insurance + s(age{0}) + s(chronic{0}) + s(school{0})",
    )
    rng = np.random.default_rng(seed)
    model = sz.CountGLMRegressor(terms.format("")).fit(nmes, nmes["visits"])
    large = nmes.sample(200_000, replace=True, random_state=seed, ignore_index=True)
    large["age"] += rng.uniform(0, 0.1, len(large))
    large["visits"] = model.predict_distribution(large).rvs(random_state=rng)
    formula = "visits ~ " + terms.format(', bs = "ps", k = 10')
    peers = {
        "mgcv::bam": f"logLik(bam({formula}, nb(), d, discrete = TRUE))",
        "mgcv::gam": f'logLik(gam({formula}, nb(), d, method = "REML"))',
    }
    for data in (nmes, large):
        send_to_r(data)
        own = peers if data is nmes else {"mgcv::bam": peers["mgcv::bam"]}
        yield Cell(f"NB with three smooths, {len(data):,} rows", fitting(model, data, data["visits"]), own, rtol=1e-4)


def repeated_measures(seed):
    rng = np.random.default_rng(seed)
    large = simulate(100_000, 3, (), seed).assign(site=rng.integers(2000, size=100_000))
    large["count"] = rng.negative_binomial(
        2, 2 / (2 + np.exp(1 + 0.3 * large["x0"] + rng.normal(0, 0.5, 2000)[large["site"]]))
    )
    large["inflated"] = large["count"] * (rng.random(len(large)) > 0.2 + 0.2 * (large["x1"] > 0))
    small = pd.read_csv(Path(__file__).parents[1] / "tests" / "data" / "salamanders.csv").eval("inflated = count")
    for data, terms, zero in ((small, "spp + mined", "mined"), (large, "x0 + x1 + x2", "x1")):
        send_to_r(data)
        # glmmTMB's Laplace approximation is a little off the integral.
        job = fitting(sz.CountGLMRegressor(terms, random_intercept="site"), data, data["count"])
        peer = f"logLik(glmmTMB(count ~ {terms} + (1 | site), d, nbinom2))"
        yield Cell(f"Random-intercept NB, {len(data):,} rows", job, {"glmmTMB": peer}, rtol=3e-4)
        # The salamanders' default fit is stabilised, so its answer is not glmmTMB's.
        job = fitting(sz.ZeroInflatedRegressor(terms, zero, random_intercept="site"), data, data["inflated"])
        peer = f"logLik(glmmTMB(inflated ~ {terms} + (1 | site), d, nbinom2, ~ {zero}))"
        name = f"Random-intercept ZINB, {len(data):,} rows"
        yield Cell(name, job, {"glmmTMB": peer}, rtol=3e-4, compare=data is large)
        job = fitting(sz.ZeroInflatedRegressor(zero, random_intercept="site"), data, data["inflated"])
        peer = zinb_job(sz.SplineFeatures(zero).fit_transform(data), data["inflated"], pd.factorize(data["site"])[0])
        name = f"Random-intercept ZINB, one column in both parts, {len(data):,} rows"
        yield Cell(name, job, {"gpboost": peer}, rtol=1e-3)
    cd4 = sz.datasets.load_cd4()
    cd4[["precd4", "age"]] = (cd4[["precd4", "age"]] - cd4[["precd4", "age"]].mean()) / cd4[["precd4", "age"]].std()
    send_to_r(cd4)
    terms = "precd4 * age + I(precd4**2) + I(age**2)"
    peer = f"logLik(lmer(cd4 ~ {terms} + smoke * bs(time) + (1 | id), d, REML = FALSE))"
    job = fitting(sz.VaryingCoefficientRegressor(terms, "smoke", "time", "id"), cd4, cd4["cd4"])
    yield Cell("Tuned SCAD fit on CD4 (peer: one plain fit)", job, {"lme4": peer}, compare=False)


def many_responses(seed):
    rng, (n, count, sampled) = np.random.default_rng(seed), (500, 2000, 40)
    X = pd.DataFrame({"x1": rng.normal(size=n), "x2": rng.integers(2, size=n), "z": rng.normal(size=n)})
    mean = np.exp(rng.uniform(1, 3, count) + X[["x1", "x2"]].to_numpy() @ rng.normal(0, 0.3, (2, count)))
    logit = rng.uniform(-1.5, 0.5, count) + X[["z"]].to_numpy() * rng.normal(0, 0.5, count)
    size = 1 / rng.uniform(0.2, 1, count)
    Y = pd.DataFrame(
        rng.negative_binomial(size, size / (size + mean)) * (rng.logistic(size=mean.shape) > logit)
    ).add_prefix("y")
    send_to_r(X.join(Y.iloc[:, :sampled]))
    gpboost = [zinb_job(X, Y[name]) for name in Y.columns[:sampled]]
    peers = {
        "pscl": 'sum(sapply(d[-(1:3)], function(y) logLik(zeroinfl(y ~ x1 + x2 + z, d, dist = "negbin"))))',
        "gpboost": lambda: sum(job() for job in gpboost),
    }

    def job():
        table = sz.fit_many(sz.ZeroInflatedRegressor(), X, Y)
        return table.drop_duplicates("response")["loglik"][:sampled].sum()

    name = f"2,000 ZINB responses of 500 rows (peer: {sampled}, scaled)"
    yield Cell(name, job, peers, repeat=count // sampled, rtol=1e-4)


def cells(seed):
    for group in (zero_inflated, inference, smooths, repeated_measures, many_responses):
        yield from group(seed)
