"""Crossed, nested and correlated random effects, with standard errors."""

import json
import re
from importlib import import_module
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from gpboost_peer import quiet_gpboost, with_constant, zinb_job
from harness import Cell, measure, peak_megabytes, send_to_r

import skzinb as sz

DATA = Path(__file__).parents[1] / "tests" / "data"
COLUMNS = ["x0", "x1", "x2"]
CROSSED, SLOPES = "x0 + x1 + x2 + (1 | a) + (1 | b)", "x0 + x1 + x2 + (1 + x0 | a)"
R_FAMILIES = {
    "negbin": "nbinom2",
    "negbin1": "nbinom1",
    "genpoisson": "genpois",
    "compoisson": "compois",
    "gamma": "ziGamma('log')",
}
REFERENCES = "nested", "three_terms", "slope", "independent_slope", "crossed", "both_parts", "hurdle"


def simulate(n, n_a, n_b, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=COLUMNS)
    a, b = rng.integers(n_a, size=n), rng.integers(n_b, size=n)
    first = rng.normal(size=n_a)
    eta = 0.5 + 0.3 * data["x0"] - 0.2 * data["x1"] + 0.5 * first[a]
    slopes, crossed = 0.1 * first + rng.normal(0, 0.25, n_a), eta + rng.normal(0, 0.3, n_b)[b]
    counts, sloped = (
        rng.negative_binomial(2, 2 / (2 + np.exp(own))) for own in (crossed, eta + slopes[a] * data["x0"])
    )
    inflated = counts * (rng.logistic(size=n) > 0.7 * data["x1"] - 1)
    return data.assign(a=a, b=b, y=counts, sloped=sloped, inflated=inflated, amount=rng.normal(crossed))


def fitting(model, data, response):
    return lambda: model.fit(data, data[response]).loglik_


def glmmtmb_call(response, estimator, params):
    """Return the line of R that fits one of our models."""
    family = R_FAMILIES.get(name := params.get("family", "negbin"), name)
    family = "truncated_" * ("truncated" in params or (estimator == "HurdleRegressor" and name != "gamma")) + family
    left = f"cbind({response}, {params['trials']} - {response})" if "trials" in params else response
    others = f"~ {params.get('zero', 0)}, ~ {params.get('dispersion', 1)}"
    return f"logLik(glmmTMB({left} ~ {params['mean']}, d, {family}, {others}))"


def glmm_job(data, formula, family):
    frame = data.astype({"a": str, "b": str})
    return lambda: float(import_module("glmm").fit(frame, formula, family).loglik)


def gpboost_job(data, response, **groups):
    design = with_constant(data[COLUMNS])

    def job():
        model = quiet_gpboost().GPModel(likelihood="negative_binomial", **groups)
        model.fit(y=data[response].to_numpy(float), X=design)
        model.get_coef(std_err=True)
        return -model.get_current_neg_log_likelihood()

    return job


def large(seed):
    send_to_r(data := simulate(100_000, 2000, 200, seed))
    ours, groups = fitting(sz.CountGLMRegressor(CROSSED), data, "y"), data[["a", "b"]].to_numpy()
    name = "NB, 100,000 rows, 2,000 x 200 crossed"
    yield Cell(name, ours, {"glmmTMB": f"logLik(glmmTMB(y ~ {CROSSED}, d, nbinom2))"})
    yield Cell(name, ours, {"glmm": glmm_job(data, f"y ~ {CROSSED}", "negativebinomial")})
    # gpboost estimates the determinant of crossed effects from random probes.
    yield Cell(name, ours, {"gpboost": gpboost_job(data, "y", group_data=groups)}, rtol=1e-4)
    # Its default method stops with an error here, and these are the two ways around that.
    ways = {"Fisher": {"variant": "_fisher_laplace"}, "Cholesky": {"matrix_inversion_method": "cholesky"}}
    peer = {f"gpboost ({way})": zinb_job(data[COLUMNS], data["inflated"], groups, **own) for way, own in ways.items()}
    yield Cell(f"ZI{name}", fitting(sz.ZeroInflatedRegressor(CROSSED), data, "inflated"), peer, rtol=1e-4)
    peers = {"lme4": f"logLik(lmer(amount ~ {CROSSED}, d))", "glmm": glmm_job(data, f"amount ~ {CROSSED}", "gaussian")}
    yield Cell(name.replace("NB", "Gaussian"), fitting(sz.GLMRegressor(CROSSED), data, "amount"), peers)

    send_to_r(data := simulate(50_000, 5000, 1, seed))
    ours, name = fitting(sz.CountGLMRegressor(SLOPES), data, "sloped"), "NB, 50,000 rows, 5,000 correlated slopes"
    yield Cell(name, ours, {"glmmTMB": f"logLik(glmmTMB(sloped ~ {SLOPES}, d, nbinom2))"})
    # gpboost has no correlated slopes.
    yield Cell(name, ours, {"glmm": glmm_job(data, f"sloped ~ {SLOPES}", "negativebinomial")})


def references():
    entries = json.loads((DATA / "mixed.json").read_text())
    for name in REFERENCES:
        entry = entries[name]
        send_to_r(data := pd.read_csv(DATA / f"{entry['data']}.csv"))
        params, response = entry["params"], entry["response"]
        peer = glmmtmb_call(response, entry["estimator"], params)
        model = getattr(sz, entry["estimator"])(**params, prior=None)
        yield Cell(f"{entry['data']}, {name.replace('_', ' ')}", fitting(model, data, response), {"glmmTMB": peer})


def scaling(seed):
    print("\n| Crossed NB: rows | Levels | Time | Peak MB |\n|--:|--:|--:|--:|")
    for n, n_a, n_b in ((10**5, 5000, 100), (10**5, 5000, 1000), (10**5, 50_000, 1000), (10**6, 50_000, 1000)):
        job = fitting(sz.CountGLMRegressor(CROSSED), simulate(n, n_a, n_b, seed), "y")
        print(
            f"| {n:,} | {n_a:,} x {n_b:,} | {measure(job, hopeless=20)[0]:.2f} s | {peak_megabytes(job):,.0f} |",
            flush=True,
        )


def report(seed, only):
    harness.report((cell for cells in (references(), large(seed)) for cell in cells), only)
    if re.search(only, "scaling"):
        scaling(seed)
