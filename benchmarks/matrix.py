"""Every estimator and function, through each interface, at several sizes and shapes."""

import subprocess
import sys
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
from harness import Cell, run_r, send_to_r
from scipy import special
from sklearn.base import clone
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import skzinb as sz

NEWTON = {"solver": "newton-cholesky"}
# Each job's estimator, its response, its family in R, and scikit-learn's estimator.
GLMS = {
    "Gaussian": (sz.GLMRegressor, "gaussian", "gaussian", LinearRegression()),
    "binomial": (
        partial(sz.GLMRegressor, family="binomial"),
        "binomial",
        "binomial",
        LogisticRegression(C=np.inf, **NEWTON),
    ),
    "Gamma": (
        partial(sz.GLMRegressor, family="gamma", link="log"),
        "gamma",
        'Gamma("log")',
        GammaRegressor(alpha=0, **NEWTON),
    ),
    "Poisson": (
        partial(sz.CountGLMRegressor, family="poisson"),
        "poisson",
        "poisson",
        PoissonRegressor(alpha=0, **NEWTON),
    ),
}


def simulate(n, numeric, levels, seed):
    """Return numeric columns x0..., categories g0..., and one response of each kind."""
    rng = np.random.default_rng([n, numeric, seed])
    values = rng.normal(size=(n, numeric))
    data = pd.DataFrame(values).add_prefix("x")
    eta = 0.8 + values @ np.resize([0.5, -0.4, 0.3], numeric) / np.sqrt(numeric)
    for k, count in enumerate(levels):
        codes = rng.permutation(n) % count
        data[f"g{k}"] = pd.Categorical.from_codes(codes, [f"level{j:04}" for j in range(count)])
        eta += rng.normal(0, 0.2, count)[codes]
    negbin = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 0.7)))
    responses = {"gaussian": eta + rng.normal(size=n), "binomial": 1 * (rng.random(n) < special.expit(eta - 0.8))}
    responses |= {"gamma": rng.gamma(3, np.exp(eta) / 3), "poisson": rng.poisson(np.exp(eta)), "negbin": negbin}
    return pd.concat(
        [data, pd.DataFrame(responses | {"inflated": negbin * (rng.logistic(size=n) > values[:, 0] / 2 - 0.7)})], axis=1
    )


def first_slope(model, X, y):
    return lambda: float(np.ravel(model.fit(X, y).coef_)[0])


def glum_slope(family, X, y):
    glum = import_module("glum")
    return first_slope(glum.GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True), X, y)()


def frame_fits(n, shape, numeric, levels, seed):
    data = simulate(n, numeric, levels, seed)
    X, label = data.iloc[:, : numeric + len(levels)], f"{n:,} rows, {shape}"
    plain, terms = " + ".join(X.columns[:numeric]), " + ".join(X.columns)
    absorbed = plain + (" | " + " + ".join(X.columns[numeric:]) if levels else "")
    in_r, dense = n * numeric < 10**8, n * (numeric + sum(levels)) ** 2 < 10**9
    if in_r:
        send_to_r(data)
    for name, (ours, y, family, _) in GLMS.items():
        if shape != "narrow" and name not in ("Gaussian", "Poisson"):
            continue
        peers = {"glum": partial(glum_slope, y, X, data[y])}
        call = f"feols({y} ~ {absorbed}, d)" if name == "Gaussian" else f"feglm({y} ~ {absorbed}, d, {family})"
        peers |= {"fixest": f'coef({call})["x0"]'} if in_r else {}
        call = f"lm({y} ~ {terms}, d)" if name == "Gaussian" else f"glm({y} ~ {terms}, {family}, d)"
        peers |= {"R stats": f'coef({call})["x0"]'} if dense else {}
        yield Cell(f"{name} fit, frame, {label}", first_slope(ours(terms), X, data[y]), peers, rtol=2e-3)
    peers = {"fixest": f'coef(fenegbin(negbin ~ {absorbed}, d))["x0"]'} if in_r else {}
    peers |= {"MASS": f'coef(glm.nb(negbin ~ {terms}, d))["x0"]'} if dense else {}
    yield Cell(f"NB fit, frame, {label}", first_slope(sz.CountGLMRegressor(terms), X, data["negbin"]), peers, rtol=2e-3)
    for name, kind, call in (
        ("ZINB", sz.ZeroInflatedRegressor, "zeroinfl"),
        ("Marginal ZINB", sz.ZINBMarginalRegressor, "zeroinfl"),
        ("Hurdle NB", sz.HurdleRegressor, "hurdle"),
    ):
        if shape != "narrow" and name != "ZINB":
            continue
        # pscl needs minutes beyond these sizes.
        peers = {"pscl": f'logLik({call}(inflated ~ {terms} | x0 + x1, d, dist = "negbin"))'} if dense else {}
        job = partial(lambda model: model.fit(X, data["inflated"]).loglik_, kind(terms, "x0 + x1"))
        yield Cell(f"{name} fit, frame, {label}", job, peers, compare=kind is not sz.ZINBMarginalRegressor)


def array_jobs(n, seed):
    data, label = simulate(n, 10, (), seed), f"{n:,} rows"
    X, counts = data.iloc[:, :10].to_numpy().copy(), data["poisson"].to_numpy()
    for name, (ours, y, _, theirs) in GLMS.items():
        y = data[y].to_numpy()
        yield Cell(
            f"{name} fit, array, {label}",
            first_slope(ours(), X, y),
            {"scikit-learn": first_slope(theirs, X, y)},
            rtol=5e-3,
        )
    models = GLMS["Poisson"][0]().fit(X, counts), GLMS["Poisson"][3].fit(X, counts)
    pipes = [
        make_pipeline(sz.SplineFeatures("spline(x0) + spline(x1)", n_knots=4, knots="uniform"), clone(models[0])),
        make_pipeline(SplineTransformer(n_knots=4, include_bias=False), clone(models[1])),
    ]
    searches = [GridSearchCV(pipe, {f"{pipe.steps[0][0]}__n_knots": [2, 3, 4]}, cv=3) for pipe in pipes]
    for name, job, pair in [
        ("predict, array", lambda model: model.predict(X)[0], models),
        ("score, array", lambda model: float(model.score(X, counts)), models),
        ("fit, spline Pipeline", lambda pipe: pipe.fit(X[:, :2], counts).predict(X[:1, :2])[0], pipes),
        ("GridSearchCV", lambda search: search.fit(X[:, :2], counts).best_score_, searches),
    ]:
        yield Cell(
            f"Poisson {name}, {label}", partial(job, pair[0]), {"scikit-learn": partial(job, pair[1])}, rtol=0.05
        )


def functions(n, seed):
    data = simulate(n, 4, (5,), seed).assign(unit=np.arange(n) % 50)
    terms, y, zeros = "x0 + x1 + x2 + x3 + g0", data["poisson"], data["inflated"]
    poisson = partial(sz.CountGLMRegressor, family="poisson")
    model, small = poisson(terms).fit(data, y), poisson("x0").fit(data, y)
    zinb = sz.ZeroInflatedRegressor(terms, "x0").fit(data, zeros)
    send_to_r(data)
    glm, heavy = f"glm(poisson ~ {terms}, poisson, d)", n <= 10_000
    run_r(f"m <- {glm}; small <- glm(poisson ~ x0, poisson, d); 0")
    run_r(f'z <- zeroinfl(inflated ~ {terms} | x0, d, dist = "negbin"); 0' if heavy else "z <- NULL")

    def error(**options):
        return np.sqrt(poisson(terms, **options).fit(data, y).covariance().iloc[1, 1])

    jobs = [
        ("summary", lambda: model.summary().table["std_error"][1], "R stats", "coef(summary(m))[2, 2]"),
        ("ZINB summary", lambda: zinb.summary().table["std_error"][1], "pscl", "coef(summary(z))$count[2, 2]"),
        ("ZINB predict", lambda: zinb.predict(data)[0], "pscl", "predict(z, d)[1]"),
        (
            "predict_interval",
            lambda: model.predict_interval(data)["std_error"][0],
            "R stats",
            'predict(m, d, "response", TRUE)$se.fit[1]',
        ),
        ("Fit with HC3", partial(error, cov_type="HC3"), "sandwich", f"sqrt(vcovHC({glm})[2, 2])"),
        (
            "Fit with clusters",
            partial(error, cov_type="cluster", cluster="unit"),
            "fixest",
            f"se(fepois(poisson ~ {terms}, d, ~unit))[2]",
        ),
        ("drop1", lambda: sz.drop1(model, data, y)["statistic"][1], "R stats", 'drop1(m, test = "LRT")$LRT[2]'),
        ("anova", lambda: sz.anova([small, model], data, y)["statistic"][1], "R stats", "anova(small, m)$Deviance[2]"),
        ("residuals", lambda: sz.residuals(model, data, y)[0], "R stats", "residuals(m)[1]"),
        ("influence", lambda: sz.influence(model, data, y)["cooks_distance"][0], "R stats", "cooks.distance(m)[1]"),
        ("wald_test", lambda: sz.wald_test(model, "g0"), None, None),
        ("curve", lambda: sz.curve(zinb, data, "x0"), None, None),
        ("marginal_effects", lambda: sz.marginal_effects(zinb, data, variables="x0"), None, None),
        ("dispersion_test", lambda: sz.dispersion_test(model, data, y), None, None),
    ]
    jobs += heavy * [
        ("profile_intervals", lambda: sz.profile_intervals(model, data, y)["ci_low"][1], "R stats", "confint(m)[2, 1]"),
        ("zero_inflation_test", lambda: sz.zero_inflation_test(model, data, y), None, None),
        ("compare_standard_errors", lambda: sz.compare_standard_errors(model, data, y, strata="g0"), None, None),
        ("compare_models", lambda: sz.compare_models([zinb], data, zeros), None, None),
    ]
    for name, job, peer, code in jobs:
        yield Cell(f"{name}, {n:,} rows", job, {peer: code} if peer and (heavy or peer != "pscl") else {}, rtol=5e-3)


def importing(module):
    if subprocess.run([sys.executable, "-c", f"import {module}"], capture_output=True).returncode:
        raise ImportError(module)


def cells(seed):
    modules = ("sklearn.linear_model", "glum", "statsmodels.api")
    yield Cell("Import", partial(importing, "skzinb"), {module: partial(importing, module) for module in modules})
    for n in (200, 10_000, 1_000_000):
        yield from frame_fits(n, "narrow", 8, (4, 5) if n == 200 else (10, 30), seed)
        if n > 200:
            yield from frame_fits(n, "200 columns", 200, (), seed)
            yield from frame_fits(n, "1,000 levels", 8, (1000,), seed)
        yield from array_jobs(n, seed)
        yield from functions(n, seed)
