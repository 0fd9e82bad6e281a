"""Draw a data set, a model and its options from a seed. A new option or family joins the sweep here."""

from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import special
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import skzinb as sz

MEANS = [
    *(
        "1",
        "x",
        "x + g",
        "x * g",
        "g / x",
        "x * flag",
        "0 + g + x",
        "x + C(day)",
        "x + I(o >= 'mid')",
        "poly(x, 2) + z",
    ),
    *("x + log(size)", "x + I(z > 0.5)", "spline(x)", "g + spline(x, by=flag)", "s(x)", "s(x, by=flag)", "x + C(site)"),
    *("te(x, z, n_knots=2)", "s(x, shape='increasing')", "s(x, by=flag, shape='concave')"),
]
COUNTS = ["negbin", "poisson"] * 3 + ["negbin1", "genpoisson", "compoisson"]
# What else the estimators with a zero part take, and how often.
BOUNDED, AMOUNTS, BOUNDED_SHARE, AMOUNT_SHARE = ["binomial", "betabinomial"], ["gamma", "lognormal"], 0.25, 0.4
MIXED_SHARE, DISPERSION_SHARE = 0.2, 0.3
DISPERSIONS = [*["z", "g", "x + flag"] * 2, "0 + g", "s(x)", "z + offset(log(t))", "(1 | site)"]
PENALTY_SHARE, PENALTIES = 0.2, ["ridge", "lasso", "elasticnet", "scad"]
WITHOUT_DISPERSION = "poisson", "quasipoisson", "binomial"
RANDOM = [
    *("(1 | site)", "(0 + z | site)", "(1 + x | site)", "(x || site)", "(g | site)", "(1 | stratum/site)"),
    *("(1 | site) + (1 | rater)", "(z | site) + (1 | day:flag)"),
]
LINKS = {
    "gaussian": ["identity", "log", "inverse", "sqrt"],
    "gamma": ["inverse", "log", "identity"],
    "inverse_gaussian": ["inverse_squared", "log", "inverse"],
    "binomial": ["logit", "probit", "cloglog", "log", "identity"],
    "betabinomial": ["logit", "logit", "probit", "cloglog"],
    "tweedie": ["log"],
}
DESIGNS = [
    *[{}] * 5,
    *({"cov_type": kind} for kind in ("quasi", "HC0", "HC3")),
    {"weights": "w"},
    {"cov_type": "cluster", "cluster": "site", "weights": "w"},
    {"cov_type": "bootstrap", "n_resamples": 12, "random_state": 0},
    {"cov_type": "bootstrap", "n_resamples": 12, "random_state": 0, "cluster": "site", "strata": "stratum"},
    {"cov_type": "survey", "weights": "w"},
    {"cov_type": "survey", "weights": "w", "cluster": "site", "strata": "stratum"},
    {"cov_type": "survey", "weights": "w", "cluster": "site", "strata": "stratum", "survey_options": {"fpc": "fpc"}},
    {"cov_type": "survey", "weights": "w", "cluster": "site", "survey_options": {"df": "residual"}},
    {"cov_type": "survey", "cluster": "site", "strata": "uneven", "survey_options": {"lonely_psu": "adjust"}},
    {"random_intercept": "site"},
]
CONTAINERS = {
    "pandas": lambda X: X,
    "polars": lambda X: pl.from_pandas(X).with_columns(
        pl.col("o").cast(pl.String).cast(pl.Enum(["low", "mid", "high"]))
    ),
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "arrow in pandas": lambda X: pa.Table.from_pandas(X, preserve_index=False).to_pandas(types_mapper=pd.ArrowDtype),
    "nanoseconds": lambda X: X.astype({"day": "M8[ns]", "g": "category"}),
}


@dataclass
class Case:
    estimator: Any
    wrapper: str
    container: str
    X: pd.DataFrame
    y: np.ndarray
    sample_weight: Any

    def fit(self, X=None, y=None, sample_weight=None):
        """Fit to other rows, or by default to the case's in its container."""
        X, y, sample_weight = (self.rows, self.y, self.sample_weight) if X is None else (X, y, sample_weight)
        model, key = type(self.estimator)(**self.estimator.get_params()), "sample_weight"
        if self.wrapper == "pipeline":
            model, key = Pipeline([("nothing", "passthrough"), ("model", model)]), "model__sample_weight"
        if self.wrapper == "search":
            options = {"scoring": sz.neg_deviance_scorer, "cv": sz.InSample(), "error_score": "raise"}
            model = GridSearchCV(model, {"n_knots": [2]}, **options)
        return model.fit(X, y, **({} if sample_weight is None else {key: sample_weight}))

    @property
    def rows(self):
        return CONTAINERS[self.container](self.X)

    def partitioned(self):
        frame = dd.from_pandas(self.X.assign(y=self.y, f=1 if self.sample_weight is None else self.sample_weight), 2)
        return frame, frame["y"], None if self.sample_weight is None else frame["f"]


def pick(rng, items):
    return list(items)[rng.integers(len(items))]


def _predictors(rng, n):
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.random(n), "size": rng.lognormal(2, 2, n)})
    X = X.assign(
        g=rng.choice(list("abc"), n), flag=rng.random(n) < 0.5, site=np.arange(n) % 12, t=rng.uniform(0.5, 2, n)
    )
    X["o"] = pd.Categorical.from_codes(rng.integers(3, size=n), ["low", "mid", "high"], ordered=True)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(3, size=n), "D")
    X = X.assign(stratum=X["site"] // 3, uneven=(X["site"] + 2) // 3, fpc=10, trials=rng.integers(1, 8, n))
    return X.assign(w=rng.uniform(0.5, 1.5, n), rater=rng.choice(list("ABCDEFG"), n))


def _varying(rng, X, y):
    options = {
        "subject": pick(rng, ["site", None]),
        "random": pick(rng, ["1", "1 + z"]),
        "penalty": pick(rng, ["scad", None]),
    }
    options |= {"variance_components": pick(rng, ["moments", "reml"]), "cov_type": pick(rng, ["cluster", "model"])}
    estimator = sz.VaryingCoefficientRegressor(pick(rng, MEANS[1:6]), pick(rng, [None, "t"]), "z", n_knots=2, **options)
    return Case(estimator, pick(rng, ["bare", "pipeline"]), pick(rng, CONTAINERS), X, y.to_numpy(), None)


def _successes(rng, X, eta):
    return rng.binomial(X["trials"], special.expit(0.7 * eta - 1 + rng.normal(0, pick(rng, [0, 1]), len(X))))


def _amounts(rng, mean):
    return rng.gamma(2 * rng.poisson(np.sqrt(mean))) * np.sqrt(mean) * pick(rng, [1e-4, 1, 1e4])


def draw(rng):
    X = _predictors(rng, n := pick(rng, [60, 150, 400]))
    eta = pick(rng, [-1, 0.5, 2]) + 0.4 * X["x"] + 0.3 * (X["g"] == "b") + rng.normal(0, 0.3, 12)[X["site"]]
    options, mean = {"mean": pick(rng, MEANS), "n_knots": 2} | pick(rng, DESIGNS), np.exp(eta.to_numpy())
    if rng.random() < 0.06:
        return _varying(rng, X, eta + rng.normal(size=n))
    kinds = [sz.CountGLMRegressor, sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor, sz.HurdleRegressor]
    if (kind := pick(rng, [*kinds, *[sz.GLMRegressor] * 3])) is sz.GLMRegressor:
        options |= {"family": (family := pick(rng, LINKS)), "link": pick(rng, LINKS[family])}
        y = mean * rng.gamma(6, 1 / 6, n)
        if family == "binomial":
            options["trials"] = pick(rng, ["trials", None])
            y = rng.binomial(X["trials"] if options["trials"] else 1, special.expit(0.7 * eta - 1.5))
        if family == "betabinomial":
            options["trials"], y = "trials", _successes(rng, X, eta)
        if family == "tweedie":
            options |= {"power": pick(rng, ["auto", "auto", 1.3]), "exposure": pick(rng, ["t", None])}
            y = _amounts(rng, mean)
    else:
        options["family"] = pick(rng, [*COUNTS, *["quasipoisson"] * 2 * (kind is sz.CountGLMRegressor)])
        options |= {
            "exposure": pick(rng, ["t", None, None]),
            "prior": pick(rng, ["auto", "auto", "auto", "weak", None]),
        }
        y = rng.poisson(mean * rng.gamma(shape := pick(rng, [2, 1e6]), 1 / shape, n))
        y *= rng.random(n) > pick(rng, [0, 0.3])
        if kind is not sz.CountGLMRegressor and rng.random() < BOUNDED_SHARE:
            options |= {"family": pick(rng, BOUNDED), "trials": "trials", "exposure": None}
            y = _successes(rng, X, eta) * (rng.random(n) > pick(rng, [0, 0.3]))
        elif kind is sz.HurdleRegressor and rng.random() < AMOUNT_SHARE:
            options["family"], y = pick(rng, AMOUNTS), _amounts(rng, mean)
        if kind is sz.CountGLMRegressor and rng.random() < 0.3:
            options["truncated"], y = True, y.clip(min=1)
        if kind is not sz.CountGLMRegressor:
            options |= {
                "zero": pick(rng, ["1", "z", "g"]),
                "zero_link": pick(rng, ["auto", "auto", "probit", "cloglog"]),
            }
    if options["family"] not in WITHOUT_DISPERSION and rng.random() < DISPERSION_SHARE:
        options["dispersion"] = pick(rng, DISPERSIONS)
    if rng.random() < MIXED_SHARE and options.get("cov_type") not in ("survey", "quasi", "HC3"):
        for part in pick(rng, [["mean"], ["mean"], ["zero"], ["mean", "zero"]]) if "zero" in options else ["mean"]:
            options[part] += " + " + pick(rng, RANDOM)
    if options.get("cov_type") in (None, "cluster", "survey") and rng.random() < PENALTY_SHARE:
        options |= {"penalty": pick(rng, PENALTIES), "lam": pick(rng, [0.03, 0.03, "ebic", [0.3, 0.03]])}
    y = np.array(y, float)
    if "weights" in options and rng.random() < 0.6:
        # A subpopulation, outside which nothing is known.
        outside = (rng.random(n) < 0.2) | (X["site"] == pick(rng, [0, -1])).to_numpy()
        X.loc[outside, ["w", "x", "g"]], y[outside] = [0, np.nan, "outside"], np.nan
    sample_weight = pick(rng, [None, None, None, rng.integers(0, 3, n)])
    wrapper = pick(rng, ["bare", "bare", "pipeline", *["search"] * bool(np.isfinite(y).all())])
    return Case(kind(**options), wrapper, pick(rng, CONTAINERS), X, y, sample_weight)
