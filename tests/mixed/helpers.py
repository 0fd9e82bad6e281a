"""Simulated groups, and R's mixed models."""

import json

import numpy as np
import pandas as pd

import skzinb as sz
from tests.helpers import DATA, load, quiet

REFERENCES = json.loads((DATA / "mixed.json").read_text())


def reference_fit(name):
    entry = REFERENCES[name]
    X, params = load(entry["data"]), {key: value.replace("^", "**") for key, value in entry["params"].items()}
    y = X.eval(entry["response"]).to_numpy(float)
    with quiet():
        return getattr(sz, entry["estimator"])(**params, prior=None).fit(X, y), X, y


def schools(seed=0, n=600, n_schools=24):
    """Return rows with slopes by school, schools within districts, and raters across them."""
    rng, school = np.random.default_rng(seed), np.arange(n) % n_schools
    X = pd.DataFrame({"x": rng.normal(size=n), "school": school, "district": school // 3, "treated": school % 2})
    X = X.assign(rater=rng.choice(list("ABCDEFGH"), n), t=rng.uniform(0.5, 2, n), w=rng.integers(1, 4, n))
    effects = rng.normal(0, [[0.5], [0.3], [0.5], [0.4]], (4, n_schools))
    eta = 1 + (0.3 + effects[1, school]) * X["x"] + effects[0, school] + effects[2, X["district"]]
    eta += effects[3, pd.factorize(X["rater"], sort=True)[0]]
    y = rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, n))
    return X.assign(
        amount=eta + rng.normal(0, 0.7, n), inflated=y * (rng.logistic(size=n) > 2 * effects[1, school] - 1)
    ), y
