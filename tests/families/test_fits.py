"""Fits of the further families against glmmTMB, and the ends of the count families."""

import json
from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import skzinb as sz
from tests.helpers import DATA, load, quiet

REFERENCES = json.loads((DATA / "families.json").read_text())
NAMES = ["negbin1", "genpoisson", "compoisson"]
RNG = np.random.default_rng(17)
X = pd.DataFrame({"x": RNG.normal(size=400), "g": np.arange(400) % 4})
NARROW = RNG.binomial(8, 1 / (1 + np.exp(-0.3 * X["x"])))
WIDE = RNG.negative_binomial(0.4, 0.4 / (0.4 + np.exp(1 + 0.3 * X["x"])))


@pytest.mark.parametrize("name", REFERENCES)
def test_against_glmmtmb(name, tmp_path):
    entry = REFERENCES[name]
    rows = load(entry["data"]).assign(teeth=8).query(f"{entry['response']} >= {int('truncated' in entry['params'])}")
    y = rows[entry["response"]]
    # No unmined site of this model has a structural zero, so its zero part has no estimate.
    is_limit = name == "inflated_negbin1_by_mining"
    with pytest.warns(sz.BoundaryWarning, match="zero part") if is_limit else nullcontext():
        sz.save(getattr(sz, entry["estimator"])(**entry["params"], prior=None).fit(rows, y), tmp_path / "model")
    model = sz.load(tmp_path / "model")
    coef, se = (entry[key][: -2 if is_limit else None] for key in ("coef", "se"))
    table = model.summary().table[: len(coef)]
    assert model.loglik_ == pytest.approx(entry["loglik"], abs=1e-4)
    assert_allclose((table["estimate"] - coef) / se, 0, atol=2e-3)
    assert_allclose(table["std_error"], se, rtol=2e-3)
    if "dispersion" not in entry["params"]:
        assert model.dispersion_ == pytest.approx(entry["dispersion"], rel=1e-3)
    assert_allclose(model.predict(rows.iloc[[0, 49, 199]]), entry["predicted"], rtol=1e-3)
    if "mixed" not in name:
        assert sz.log_likelihood_scorer(model, rows, y) * len(y) == pytest.approx(model.loglik_)


@pytest.mark.parametrize("family", NAMES)
def test_the_marginal_and_the_latent_fit_agree_when_the_zero_part_is_constant(family):
    y = np.random.default_rng(1).poisson(2 * NARROW) * (X["g"] > 0)
    kinds = sz.ZINBMarginalRegressor, sz.ZeroInflatedRegressor
    marginal, latent = (kind("x", "1", family=family).fit(X, y) for kind in kinds)
    assert marginal.loglik_ == pytest.approx(latent.loglik_)
    assert_allclose(marginal.predict_interval(X), latent.predict_interval(X), rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "y", "words", "limit"),
    [
        ("negbin1", NARROW, "no overdispersion", stats.poisson),
        ("genpoisson", NARROW, "no overdispersion", stats.poisson),
        ("compoisson", WIDE, "the geometric", lambda mean: stats.geom(1 / (1 + mean), loc=-1)),
    ],
)
def test_a_family_s_end_is_a_result(family, y, words, limit):
    with pytest.warns(sz.BoundaryWarning, match=words):
        model = sz.CountGLMRegressor("x", family=family).fit(X, y)
    assert model.converged_
    assert model.loglik_ == pytest.approx(limit(model.predict(X)).logpmf(y).sum())
    assert_allclose(model.predict_distribution(X).cdf(3), limit(model.predict(X)).cdf(3))


def test_the_com_poisson_s_test_of_dispersion_has_two_sides():
    y = np.random.default_rng(2).binomial(40, 0.12, 400)
    model, poisson = (sz.CountGLMRegressor("x", family=name).fit(X, y) for name in ("compoisson", "poisson"))
    test = sz.dispersion_test(model, X, y)
    assert model.dispersion_ < 1
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (model.loglik_ - poisson.loglik_), 1))


def test_a_truncated_model_is_a_hurdle_s_count_part_and_stays_above_1():
    y = np.random.default_rng(3).poisson(np.exp(X["x"] - 1))
    rows, positive, far = X[y > 0], y[y > 0], pd.DataFrame({"x": [-1.5, 0, 2]})
    model = sz.CountGLMRegressor("x", family="poisson", truncated=True).fit(rows, positive)
    assert_allclose(model.coef_, sz.HurdleRegressor("x", family="poisson").fit(X, y).coef_, rtol=1e-6)
    mu = np.exp(model.intercept_ + model.coef_ * far["x"])
    assert_allclose(model.predict(far), mu / -np.expm1(-mu))
    effects = sz.marginal_effects(model, rows, effect="prediction", at={"x": -1.5})
    for table in (model.predict_interval(far), effects):
        assert ((table["ci_low"] > 1) & (table["ci_low"] < table["estimate"])).all()
    assert (model.predict_interval(far, kind="prediction")["ci_low"] == 1).all()

    with pytest.raises(ValueError, match="HurdleRegressor"):
        sz.CountGLMRegressor("x", truncated=True).fit(X, y)
    with pytest.raises(ValueError, match="needs a likelihood"):
        sz.CountGLMRegressor("x", family="quasipoisson", truncated=True).fit(rows, positive)
    for function in (sz.zero_inflation_test, sz.compare_standard_errors):
        with pytest.raises(ValueError, match="truncat"):
            function(model, rows, positive)


def test_a_truncated_mean_that_rests_on_its_dispersion_has_a_usable_prediction_interval():
    y = np.random.default_rng(5).negative_binomial(0.1, 1 / 3001, 400).clip(min=1)
    with quiet():
        model = sz.CountGLMRegressor("x", family="negbin1", truncated=True).fit(X, y)
    high = model.predict_interval(X[:3], kind="prediction")["ci_high"]
    assert high.between(np.quantile(y, 0.95), 10 * y.max()).all()


@pytest.mark.parametrize("family", NAMES)
def test_a_truncated_fit_is_the_same_from_partitions_and_among_many(family):
    y = 1 + np.random.default_rng(6).negative_binomial(5, 0.5, 400)
    model, frame = sz.CountGLMRegressor("x", family=family, truncated=True), dd.from_pandas(X.assign(y=y), 3)
    expected = model.fit(X, y).summary().table[["estimate", "std_error"]]
    many = sz.fit_many(model, X, np.column_stack([y, WIDE]))
    assert many["status"].tolist() == ["ok"] * 3 + ["invalid"] * 3
    for table in (many[:3], model.fit(frame, frame["y"]).summary().table):
        assert_allclose(table[expected.columns], expected, rtol=1e-5)
