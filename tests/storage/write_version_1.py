"""Write version-1.pkl. It ran once, with the code of commit 65f4419, and the file must never be written again."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from cases import outputs, rows
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skzinb as sz

X, y = rows()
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

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    models = {name: (clone(model).fit(X, y[column]), column) for name, (model, column) in MODELS.items()}
    marginal, hurdle = models["marginal"][0], models["hurdle"][0]
    features = sz.SplineFeatures(TERMS, extrapolation="linear").fit(X)
    results = {
        "summary": marginal.summary(),
        "side by side": sz.side_by_side([marginal, hurdle]),
        "test": sz.wald_test(marginal, "g"),
    }
    distributions = [model.predict_distribution(X[:5]) for model in (marginal, hurdle)]
    stored = {
        "models": {name: (model, column, outputs(model, X, y[column])) for name, (model, column) in models.items()},
        "unfitted": sz.HurdleRegressor("x + g", exposure="t", offset="z"),
        "features": (features, features.transform(X[:20]), features.get_feature_names_out().tolist()),
        "results": {name: (result, result.to_text()) for name, result in results.items()},
        "distributions": [(one, one.pmf(np.arange(4)[:, None]), one.rvs(random_state=0)) for one in distributions],
    }
    # The results hold frames, which only a like version of pandas opens, so they are a pickle of their own.
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored | {"results": pickle.dumps(stored["results"])}))
