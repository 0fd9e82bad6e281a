"""Inputs of the kinds that break other packages."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import skzinb as sz
from tests.helpers import DATA, quiet

CASES = json.loads((DATA / "hard_cases" / "cases.json").read_text())["cases"]


def prepare(case, inflated=sz.ZeroInflatedRegressor):
    spec = case["model"]
    X = pd.read_csv(DATA / "hard_cases" / f"{case['name']}.csv").astype(dict.fromkeys(spec["categorical"], "category"))
    options = {"mean": spec["mean_columns"], "exposure": spec["exposure"], "prior": None}
    if spec["family"] in ("gamma", "binomial"):
        model = sz.GLMRegressor(family=spec["family"], link="log" if spec["family"] == "gamma" else "logit", **options)
    else:
        options["family"] = "negbin" if "nb" in spec["family"] else "poisson"
        two_part = spec["family"].startswith("zi")
        model = inflated(zero=spec["zero_columns"] or [], **options) if two_part else sz.CountGLMRegressor(**options)
    return model, (X, X.pop("y"), X[spec["weights"]] if spec["weights"] else None)


def check_predictions(model, case, X, y):
    with quiet():
        mean = model.predict(X)
    assert np.isfinite(mean).all()
    for column in case["model"]["categorical"]:
        assert (mean[y.groupby(X[column], observed=True).transform("max") == 0] < 1e-6).all()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_right_or_loud(case):
    expect, (model, data) = case["expect"], prepare(case)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(*data)
            outcome, said = "fit_with_warning" if caught else "fit", " ".join(str(w.message) for w in caught)
        except ValueError as error:
            outcome, said = "error", str(error)
    assert outcome in (expect["outcome"], expect["also_acceptable"])
    assert len(caught) <= 1
    assert all(issubclass(w.category, sz.SkzinbWarning) for w in caught)
    assert all(re.search(rf"\b{name}\b", said) for name in expect["must_name"])
    if expect["outcome"] == "error":
        return

    assert model.converged_
    check_predictions(model, case, *data[:2])
    gamma = case["model"]["family"] == "gamma"
    assert gamma or model.loglik_ == pytest.approx(expect["loglik"], abs=0.01)
    table = model.summary().table.query("part == 'mean'")
    table.index = table["term"].str.replace("[T.", "[")
    for term, value in expect["coef"].items():
        error = (expect.get("se") or {}).get(term)
        assert table.loc[term, "estimate"] == pytest.approx(
            value, abs=0.05 * error if error else 0.01 * max(abs(value), 1)
        )
        if error and not gamma:
            assert table.loc[term, "std_error"] == pytest.approx(error, rel=0.01)
    # What the case does not list has no estimate.
    assert table.drop(list(expect["coef"]))["estimate"].isna().all()


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["expect"].get("loglik_marginal")], ids=lambda case: case["name"]
)
def test_marginal_model(case):
    model, data = prepare(case, sz.ZINBMarginalRegressor)
    with quiet():
        model.fit(*data)
    assert model.converged_
    assert model.loglik_ > case["expect"]["loglik_marginal"] - 0.01
    check_predictions(model, case, *data[:2])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_default_refuses_the_same_inputs_and_gives_every_row_some_probability(case):
    expect, (model, data) = case["expect"], prepare(case)
    with quiet():
        try:
            plain = clone(model).fit(*data)
        except ValueError as error:
            with pytest.raises(ValueError, match=re.escape(str(error))):
                model.set_params(prior="auto").fit(*data)
            return
        mean = model.set_params(prior="auto").fit(*data).predict(data[0])
    assert model.converged_
    assert model.stabilized_ or model.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    if expect["flag"] == "separation":
        assert model.stabilized_
        assert mean.min() > 1e-6
