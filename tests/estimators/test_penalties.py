import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.model_selection import GridSearchCV

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, DATA, load, quiet

GLMNET = json.loads((DATA / "penalties.json").read_text())["lasso"]


def simulated(seed=0, n_rows=600, n_columns=8):
    """Columns 0 and 1 move the mean, and column 2 the zeros."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    X = pd.DataFrame(stats.zscore(X)).add_prefix("x")
    mean, zeros = np.exp(1 + 0.5 * X["x0"] - 0.4 * X["x1"]), special.expit(-0.8 + 1.2 * X["x2"])
    return X, rng.negative_binomial(4, 4 / (4 + mean / (1 - zeros))) * (rng.random(n_rows) > zeros)


X, y = simulated()


@pytest.mark.parametrize("case", GLMNET, ids=lambda case: "{family}-{l1_ratio}-{lam}".format(**case))
def test_coefficients_are_glmnets(case):
    data = load("biochemists").assign(w=lambda d: 1 + d.index % 3, years=lambda d: 1 + d.index % 5 / 4)
    options = {key: case[key] for key in ("family", "l1_ratio", "lam")} | {"penalty": "elasticnet", "weights": "w"}
    terms = "fem + mar + kid5 + phd + ment + I(ment**2) + phd:ment"
    if case["family"] == "poisson":
        model = sz.CountGLMRegressor(terms, exposure="years", **options)
    else:
        model = sz.GLMRegressor(terms, **options)
    model.fit(data, data["art"] > 0 if case["family"] == "binomial" else data["art"])
    assert_allclose([model.intercept_, *model.coef_], case["params"], atol=1e-5)
    assert_allclose(model.coef_ == 0, np.array(case["params"][1:]) == 0)


def _log_likelihood(estimator, params):
    """Return the mean log-likelihood, written with SciPy alone."""
    mean, zero = (own[0] + X.to_numpy() @ own[1:] for own in params[:-1].reshape(2, -1))
    mean, zero, size = np.exp(mean), special.expit(zero), 1 / params[-1]
    mean = mean / (1 - zero) if estimator is sz.ZINBMarginalRegressor else mean
    count = stats.nbinom(size, size / (size + mean))
    return np.log(zero * (y == 0) + (1 - zero) * count.pmf(y)).mean()


@pytest.mark.parametrize("estimator", [sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor])
@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elasticnet", "scad"])
def test_a_mixtures_solution_meets_its_optimality_conditions(estimator, penalty):
    lam, share = {"mean": 0.06, "zero": 0.02}, {"ridge": 0, "elasticnet": 0.5}.get(penalty, 1)
    model = estimator(list(X), list(X), penalty=penalty, lam=lam, l1_ratio=0.5).fit(X, y)
    params = np.r_[model.intercept_, model.coef_, model.zero_intercept_, model.zero_coef_, model.dispersion_]
    steps = 1e-6 * np.eye(len(params))
    score = np.array([_log_likelihood(estimator, params + h) - _log_likelihood(estimator, params - h) for h in steps])
    levels = np.r_[0, [lam["mean"]] * 8, 0, [lam["zero"]] * 8, 0]
    slopes = np.clip((3.7 * levels - np.abs(params)) / 2.7, 0, levels) if penalty == "scad" else share * levels
    remaining = score / 2e-6 - (1 - share) * levels * params - slopes * np.sign(params)
    assert_allclose(remaining[params != 0], 0, atol=1e-6)
    assert (np.abs(remaining) <= slopes)[params == 0].all()
    assert (params == 0).any() == (penalty != "ridge")


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_without_strength_a_penalty_gives_the_plain_fit(estimator):
    plain, penalised = (estimator("x0 + x1", **own).fit(X, y) for own in ({}, {"penalty": "lasso", "lam": 0}))
    assert_allclose(penalised.predict(X), plain.predict(X), rtol=1e-4)
    assert_allclose([penalised.loglik_, penalised.df_], [plain.loglik_, plain.df_], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_scad_finds_the_terms_of_both_parts_and_fits_them_without_bias(seed):
    X, y = simulated(seed, 1000, 60)
    model = sz.ZINBMarginalRegressor(penalty="scad").fit(X, y)
    assert {"x0", "x1"} <= set(model.selected_)
    assert "x2" in model.zero_selected_
    assert len(model.selected_) + len(model.zero_selected_) <= 5
    oracle = sz.ZINBMarginalRegressor("x0 + x1", "x2").fit(X, y)
    assert_allclose(model.coef_[:2], oracle.coef_, atol=0.03)


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "scad"])
def test_more_columns_than_rows(penalty):
    (X, y), (new_X, new_y) = simulated(1, 200, 400), simulated(2, 2000, 400)
    model, constant = sz.CountGLMRegressor(penalty=penalty).fit(X, y), sz.CountGLMRegressor("1").fit(X, y)
    assert model.converged_
    assert np.abs(model.coef_).argmax() < 2
    gain = sz.log_likelihood_scorer(model, new_X, new_y) - sz.log_likelihood_scorer(constant, new_X, new_y)
    assert gain > (-0.01 if penalty == "ridge" else 0.01)


def test_sparse_columns_give_what_dense_ones_give():
    columns = X.where(X > 0.8, 0).to_numpy()
    dense, thin = (
        sz.ZINBMarginalRegressor(penalty="lasso", lam=0.01).fit(own, y) for own in (columns, sparse.csr_array(columns))
    )
    assert_allclose(np.r_[thin.coef_, thin.zero_coef_], np.r_[dense.coef_, dense.zero_coef_], atol=1e-5)


def test_a_category_or_a_curve_is_kept_or_dropped_whole():
    data = X.assign(real=pd.cut(X["x0"], [-9, -1, 0, 1, 9], labels=list("abcd")), noise=list("pqrs") * 150)
    model = sz.CountGLMRegressor("real + noise + s(x1) + s(x4) + te(x5, x6)", penalty="scad").fit(data, y)
    assert model.selected_ == ["real", "s(x1)"]
    assert np.count_nonzero(model.coef_) == 3 + 9


def test_a_smooth_is_charged_for_its_effective_parameters_and_not_its_columns():
    counts = np.random.default_rng(1).poisson(np.exp(1 + 0.7 * np.tanh(X["x0"]) * np.tanh(X["x1"])))
    model = sz.CountGLMRegressor("te(x0, x1) + x2", family="poisson", penalty="scad").fit(X, counts)
    assert "te(x0, x1)" in model.selected_


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-50, 50), st.permutations("abc"), st.sampled_from(["ridge", "lasso", "scad"]))
def test_units_and_the_reference_level_do_not_matter(log_unit, shift, names, penalty):
    codes = np.digitize(X["x1"], [-0.5, 0.5])
    one = X.assign(g=np.array(list("abc"))[codes])
    other = X.assign(x0=(X["x0"] + shift) * 10**log_unit, g=np.array(names)[codes])
    model = sz.CountGLMRegressor("x0 + x3 + g", penalty=penalty, lam=0.03)
    assert_allclose(model.fit(one, y).predict(one), model.fit(other, y).predict(other), rtol=1e-5)


def test_a_weight_is_a_repeated_row():
    counts, model = 1 + np.arange(len(y)) % 3, sz.HurdleRegressor(penalty="lasso", lam="ebic")
    repeated = model.fit(X.loc[X.index.repeat(counts)], y.repeat(counts)).predict(X)
    assert_allclose(model.fit(X, y, sample_weight=counts).predict(X), repeated, rtol=1e-4)


def test_exempt_terms_are_fitted_freely():
    model = sz.ZINBMarginalRegressor(penalty="lasso", lam=10, exempt={"mean": ["x0", "x5"], "zero": "x2"}).fit(X, y)
    assert_allclose(model.predict(X), sz.ZINBMarginalRegressor("x0 + x5", "x2").fit(X, y).predict(X), rtol=1e-4)


def test_the_chosen_strength_is_the_paths_best_and_gives_the_same_fit():
    model = sz.CountGLMRegressor(penalty="lasso").fit(X, y)
    assert model.lam_ == model.path_["criterion"].idxmin()
    assert_allclose(sz.CountGLMRegressor(penalty="lasso", lam=model.lam_).fit(X, y).coef_, model.coef_, atol=1e-6)
    search = GridSearchCV(sz.CountGLMRegressor(penalty="lasso"), {"lam": [model.lam_, 5]}).fit(X, y)
    assert search.best_params_ == {"lam": model.lam_}


def test_a_penalised_fit_offers_no_naive_inference():
    model = sz.ZINBMarginalRegressor(penalty="scad").fit(X, y)
    assert model.summary().table[["std_error", "p_value"]].isna().all(axis=None)
    assert "Select on half of the rows" in " ".join(str(model.summary()).split())
    with pytest.raises(ValueError, match="penalised fit"):
        sz.drop1(model, X, y)


def test_a_penalty_beside_random_effects():
    rng = np.random.default_rng(0)
    data = X.assign(site=np.arange(len(X)) % 30)
    counts = rng.poisson(np.exp(0.5 * X["x0"] + rng.normal(0, 0.6, 30)[data["site"]]))
    model = sz.CountGLMRegressor("x0 + x1 + x2 + (1 | site)", family="poisson", penalty="scad").fit(data, counts)
    oracle = sz.CountGLMRegressor("x0 + (1 | site)", family="poisson").fit(data, counts)
    assert model.selected_ == ["x0"]
    assert_allclose(model.predict(data), oracle.predict(data), rtol=0.01)


def test_a_saved_model_keeps_its_selection(tmp_path):
    model = sz.HurdleRegressor(penalty="scad").fit(X, y)
    sz.save(model, tmp_path / "model")
    loaded = sz.load(tmp_path / "model")
    assert (loaded.selected_, loaded.zero_lam_) == (model.selected_, model.zero_lam_)
    assert loaded.path_.equals(model.path_)
    assert (loaded.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l1"}, "penalty"),
        ({"lam": -1}, "0 or more"),
        ({"lam": {"mean": 1}}, "needs one number"),
        ({"lam": {"mean": 1, "dispersion": 1}}, "names the part"),
        ({"exempt": ["x11"]}, "no term of the model"),
        ({"penalty": "elasticnet", "l1_ratio": 2}, "from 0"),
        ({"cov_type": "HC0"}, "no standard errors"),
        ({"mean": "s(x0, shape='convex')"}, "has a shape"),
    ],
)
def test_bad_options_are_named(options, message):
    with quiet(), pytest.raises(ValueError, match=message):
        sz.ZINBMarginalRegressor(**{"penalty": "lasso"} | options).fit(X, y)
