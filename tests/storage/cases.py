"""The rows and models behind the guard files, and all that is asked of a stored model. None of it may change."""

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skzinb as sz

ZINB = sz.ZINBMarginalRegressor("g + spline(x, by=flag, n_knots=3)", "z", degree=2)
TERMS = "`odd name` + I(x > 0) + scale(z):g + poly(log(t), 2) + C(day) + C(band) + spline(hour, period=24, n_knots=6)"
MODELS = {
    "marginal": (ZINB, "count"),
    "step": (sz.ZeroInflatedRegressor("x + z"), "plain"),
    "no inflation": (sz.ZeroInflatedRegressor("x", "1", family="poisson"), "events"),
    "smooth": (sz.ZeroInflatedRegressor("s(x, by=flag)", "s(z)", cov_type="HC1"), "count"),
    "grouped": (sz.ZINBMarginalRegressor("x", "z", random_intercept="site", n_starts=2), "count"),
    "hurdle": (sz.HurdleRegressor("x + g", exposure="t", offset="z"), "count"),
    "hurdle of a list": (sz.HurdleRegressor(["x", "z"], family="poisson", exposure="t or none"), "exposed"),
    "levels in both parts": (sz.HurdleRegressor("x + many", family="poisson"), "count"),
    "terms": (sz.CountGLMRegressor(TERMS), "count"),
    "separated": (sz.CountGLMRegressor("x + g"), "separated"),
    "aliased": (sz.CountGLMRegressor("x + I(2 * x) + year + I(year**2)", family="poisson"), "count"),
    "quasi": (sz.CountGLMRegressor("x", family="quasipoisson", weights="t"), "count"),
    "levels": (sz.CountGLMRegressor("x + many", family="poisson", cov_type="cluster", cluster="site"), "events"),
    "survey": (sz.CountGLMRegressor("x", cov_type="survey", weights="t", strata="g", cluster="site"), "count"),
    "bootstrap": (sz.CountGLMRegressor("x", cov_type="bootstrap", n_resamples=30, random_state=0), "count"),
    "gaussian": (sz.GLMRegressor("s(x) + g", weights="t"), "amount"),
    "gamma": (sz.GLMRegressor("x", family="gamma", link="log"), "amount"),
    "inverse gaussian": (sz.GLMRegressor("x", family="inverse_gaussian", link="log"), "amount"),
    "binomial": (sz.GLMRegressor("x", family="binomial", link="probit", trials="trials"), "successes"),
    "varying": (sz.VaryingCoefficientRegressor("x + g", "z + flag", "hour", "site", "1 + x"), "amount"),
    "varying, plain": (sz.VaryingCoefficientRegressor("x", "0 + z", "hour", penalty=None, cov_type="model"), "amount"),
    "pipeline": (
        make_pipeline(sz.SplineFeatures("g + spline(x)", passthrough="t"), sz.HurdleRegressor(exposure="t")),
        "count",
    ),
    "search": (GridSearchCV(ZINB, {"degree": [1, 2]}, scoring=sz.neg_aic_scorer, cv=sz.InSample()), "count"),
}


def rows():
    # The legacy generator's stream is frozen.
    rng, n = np.random.RandomState(14), 960
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "odd name"])
    X = X.assign(g=rng.choice(list("abc"), n), flag=rng.randint(2, size=n), site=np.arange(n) // 24, trials=6)
    X = X.assign(t=rng.uniform(0.5, 2, n), hour=rng.uniform(0, 24, n), year=2000 + rng.randint(12, size=n))
    X["many"], X["t or none"] = pd.Categorical(np.arange(n) % 160), X["t"].where(X.index % 50 > 0, 0)
    X["day"] = pd.Timestamp("2020-03-01", tz="UTC") + pd.to_timedelta(rng.randint(3, size=n), "D")
    X["band"] = pd.cut(rng.uniform(size=n), [0, 0.4, 1])
    mean = np.exp(1 + 0.3 * np.sin(2 * X["x"]) + 0.3 * (X["g"] == "b") + rng.normal(0, 0.3, 40)[X["site"]])
    y = pd.DataFrame({"plain": rng.negative_binomial(1, 1 / (1 + np.exp(0.3 * X["x"])))})
    y["count"] = rng.negative_binomial(3, 3 / (3 + mean)) * (rng.logistic(size=n) > X["z"] - 0.7)
    y["events"], y["amount"] = 1 + rng.poisson(mean), mean * rng.gamma(8, 1 / 8, n) + X["x"].clip(0)
    y["separated"], y["exposed"] = y["count"] * (X["g"] != "c"), y["count"] * (X["t or none"] > 0)
    y["successes"] = rng.binomial(6, 1 / (1 + np.exp(-X["x"])))
    return X, y


def outputs(model, X, y):
    """Return, as text and arrays, each result that the model can give."""
    estimator = getattr(model, "best_estimator_", model[-1] if hasattr(model, "steps") else model)
    new = X[:30].assign(site=np.arange(30) * 2)
    seen = model[:-1].transform(new) if hasattr(model, "steps") else new
    attributes = ("coef_", "intercept_", "zero_coef_", "dispersion_", "loglik_", "aic_", "bic_", "df_", "n_iter_")
    attributes += ("deviance_", "null_deviance_", "random_sd_", "random_effects_", "random_covariance_", "path_")
    jobs = {name: lambda name=name: getattr(estimator, name) for name in attributes} | {
        "predict": lambda: model.predict(new),
        "summary": lambda: estimator.summary().to_text(),
        "table": lambda: estimator.summary().table[:12],
        "interval": lambda: estimator.predict_interval(seen),
        "mass": lambda: estimator.predict_distribution(seen).cdf(2),
        "loglik": lambda: sz.log_likelihood_scorer(model, X, y),
        "aic": lambda: sz.neg_aic_scorer(model, X, y),
        "residuals": lambda: sz.residuals(model, X, y)[:30],
        "influence": lambda: sz.influence(model, X, y)[:30],
        "effects": lambda: sz.marginal_effects(model, X, variables="x"),
        "curve": lambda: sz.curve(model, X, "x", grid=5).iloc[:, :-2],
        "functions": lambda: sz.curve(model, X, "hour", grid=5).iloc[:, :-2],
        "profile": lambda: sz.profile_intervals(model, X, y, terms="x"),
        "drop1": lambda: sz.drop1(model, X, y, terms="x"),
        "wald": lambda: sz.wald_test(model, "x").pvalue,
    }
    out = {}
    for name, job in jobs.items():
        try:
            result = job()
        except (AttributeError, ValueError):
            continue
        numbers = result.select_dtypes("number") if isinstance(result, pd.DataFrame) else result
        out[name] = result if isinstance(result, str) else np.array(numbers, float)
    return out
