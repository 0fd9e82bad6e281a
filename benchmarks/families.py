"""NB1, the generalised Poisson, the COM-Poisson and truncated counts, with standard errors."""

import json
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from harness import Cell, send_to_r
from mixed import fitting

import skzinb as sz

DATA = Path(__file__).parents[1] / "tests" / "data"
TERMS = "x0 + x1 + x2"
R_NAMES = {"negbin": "nbinom2", "negbin1": "nbinom1", "genpoisson": "genpois", "compoisson": "compois"}


def cell(name, data, response, estimator, params):
    truncated = "truncated_" * (estimator == "HurdleRegressor" or "truncated" in params)
    family = truncated + R_NAMES.get(params["family"], params["family"])
    peer = f"logLik(glmmTMB({response} ~ {params['mean']}, d, {family}, ~ {params.get('zero', 0)}))"
    send_to_r(data)
    return Cell(name, fitting(getattr(sz, estimator)(**params), data, response), {"glmmTMB": peer})


def references():
    for name, entry in json.loads((DATA / "families.json").read_text()).items():
        data = pd.read_csv(DATA / f"{entry['data']}.csv")
        data = data[data[entry["response"]] >= ("truncated" in entry["params"])]
        title = f"{entry['data']}, {name.replace('_', ' ')}"
        # A default zero-inflated fit may take a prior, and its answer is then not glmmTMB's.
        yield cell(title, data, entry["response"], entry["estimator"], entry["params"])


def large(seed):
    rng, n = np.random.default_rng(seed), 100_000
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=TERMS.split(" + "))
    data["y"] = rng.negative_binomial(np.exp(1 + 0.3 * data["x0"] - 0.2 * data["x1"]) / 0.8, 1 / 1.8)
    data["inflated"] = data["y"] * (rng.logistic(size=n) > 0.7 * data["x1"] - 1)
    for family in ("negbin1", "genpoisson", "compoisson"):
        # glmmTMB takes many minutes over the COM-Poisson on all the rows.
        rows, params = data[: 10_000 if family == "compoisson" else n], {"mean": TERMS, "family": family}
        yield cell(f"{family}, {len(rows):,} rows", rows, "y", "CountGLMRegressor", params)
        for kind, estimator in (("inflated", "ZeroInflatedRegressor"), ("hurdle", "HurdleRegressor")):
            yield cell(f"{kind} {family}, {len(rows):,} rows", rows, "inflated", estimator, params | {"zero": "x1"})
    params, positive = {"mean": TERMS, "family": "negbin", "truncated": True}, data[data["y"] > 0]
    yield cell(f"truncated negbin, {len(positive):,} rows", positive, "y", "CountGLMRegressor", params)


def report(seed, only):
    harness.report((cell for cells in (references(), large(seed)) for cell in cells), only)
