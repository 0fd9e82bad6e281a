"""The families beyond the negative binomial, and dispersion formulas, with standard errors."""

import json
from importlib import import_module
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from gpboost_peer import quiet_gpboost, with_constant
from harness import Cell, send_to_r
from mixed import fitting, glmmtmb_call
from scipy.special import expit

import skzinb as sz

DATA = Path(__file__).parents[1] / "tests" / "data"
COLUMNS = ["x0", "x1", "x2"]
TERMS = " + ".join(COLUMNS)
PLAIN, GLM, INFLATED, HURDLE = "CountGLMRegressor", "GLMRegressor", "ZeroInflatedRegressor", "HurdleRegressor"


def cell(name, data, response, estimator, params, **peers):
    send_to_r(data)
    peers["glmmTMB"] = glmmtmb_call(response, estimator, params)
    return Cell(name, fitting(getattr(sz, estimator)(**params), data, response), peers)


def references():
    for name, entry in json.loads((DATA / "families.json").read_text()).items():
        data = sz.datasets.load_nmes() if entry["data"] == "nmes1988" else pd.read_csv(DATA / f"{entry['data']}.csv")
        data = data[data[entry["response"]] >= ("truncated" in entry["params"])].assign(teeth=8)
        title = f"{entry['data']}, {name.replace('_', ' ')}"
        # A default zero-inflated fit may take a prior, and its answer is then not glmmTMB's.
        yield cell(title, data, entry["response"], entry["estimator"], entry["params"])


def gpboost_job(data, y, likelihood, **options):
    design = with_constant(data[COLUMNS])

    def job():
        model = quiet_gpboost().GPModel(num_data=len(y), likelihood=likelihood, **options)
        model.fit(y=np.asarray(y, float), X=design)
        model.get_coef(std_err=True)
        return -model.get_current_neg_log_likelihood()

    return job


def counts(rng, data):
    data["y"] = rng.negative_binomial(np.exp(1 + 0.3 * data["x0"] - 0.2 * data["x1"]) / 0.8, 1 / 1.8)
    data["inflated"] = data["y"] * data["at_risk"]
    for family in ("negbin1", "genpoisson", "compoisson"):
        # glmmTMB takes many minutes over the COM-Poisson on all the rows.
        rows, params = data[: 10_000 if family == "compoisson" else None], {"mean": TERMS, "family": family}
        peers = {"gpboost": gpboost_job(rows, rows["y"], "negative_binomial_1")} if family == "negbin1" else {}
        yield f"{family}, {len(rows):,} rows", rows, "y", PLAIN, params, peers
        for kind, estimator in (("inflated", INFLATED), ("hurdle", HURDLE)):
            yield f"{kind} {family}, {len(rows):,} rows", rows, "inflated", estimator, params | {"zero": "x1"}, {}
    params, positive = {"mean": TERMS, "family": "negbin"}, data[data["y"] > 0]
    yield f"truncated negbin, {len(positive):,} rows", positive, "y", PLAIN, params | {"truncated": True}, {}
    yield "negbin with a dispersion formula, 100,000 rows", data, "y", PLAIN, params | {"dispersion": "x0"}, {}


def bounded(rng, data):
    share, data["n"] = expit(0.3 * data["x0"] - 0.2 * data["x1"] - 1), rng.integers(5, 21, len(data))
    data["y"] = rng.binomial(data["n"], rng.beta(4 * share, 4 * (1 - share)))
    data["inflated"], params = data["y"] * data["at_risk"], {"mean": TERMS, "family": "betabinomial", "trials": "n"}
    peer = gpboost_job(data, data["y"] / data["n"], "beta_binomial", weights=data["n"].to_numpy(float))
    yield "betabinomial, 100,000 rows", data, "y", GLM, params, {"gpboost": peer}
    for family in ("binomial", "betabinomial"):
        yield (
            f"inflated {family}, 100,000 rows",
            data,
            "inflated",
            INFLATED,
            params | {"family": family, "zero": "x1"},
            {},
        )


def amounts(rng, data):
    root = np.exp(0.15 * data["x0"] - 0.1 * data["x1"])
    data["y"], params = 100 * root * rng.gamma(1.5 * rng.poisson(root)), {"mean": TERMS, "family": "tweedie"}
    yield "tweedie, 100,000 rows", data, "y", GLM, params, {"gpboost": gpboost_job(data, data["y"], "tweedie")}
    peers, params = {"gpboost": gpboost_job(data, data["y"], "hurdle_regression_gamma")}, {"mean": TERMS, "zero": TERMS}
    yield "two-part gamma, 100,000 rows", data, "y", HURDLE, params | {"family": "gamma"}, peers


def without_glmmtmb(data):
    """Yield the amounts' models that only other peers have. glum leaves φ to Pearson, so a slope is compared."""
    model, y = sz.GLMRegressor(TERMS, family="tweedie", power=1.4), data["y"]

    def glum():
        fitted = import_module("glum").GeneralizedLinearRegressor(family="tweedie (1.4)", alpha=0).fit(data[COLUMNS], y)
        fitted.std_errors(data[COLUMNS], y, robust=False)
        return fitted.coef_[0]

    yield Cell("tweedie of a given power, 100,000 rows", lambda: model.fit(data, y).coef_[0], {"glum": glum}, rtol=1e-3)
    job, peer = fitting(sz.HurdleRegressor(TERMS, family="lognormal"), data, "y"), "hurdle_regression_lognormal"
    yield Cell("two-part lognormal, 100,000 rows", job, {"gpboost": gpboost_job(data, y, peer)})


def large(seed):
    rng, n = np.random.default_rng(seed), 100_000
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=COLUMNS)
    data["at_risk"] = 1 * (rng.logistic(size=n) > 0.7 * data["x1"] - 1)
    for kind in (counts, bounded, amounts):
        for *job, peers in kind(rng, data):
            # Each peer has a row of its own, since each has its own target.
            yield cell(*job)
            yield from (Cell(f"{job[0]}, {name}", cell(*job).ours, {name: peer}) for name, peer in peers.items())
    yield from without_glmmtmb(data)


def report(seed, only):
    harness.report((cell for cells in (references(), large(seed)) for cell in cells), only)
