"""Dispersion formulas, and the prior on a dispersion that the data leave open."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import skzinb as sz
from tests.helpers import quiet

RNG = np.random.default_rng(21)
X = pd.DataFrame({"x": RNG.normal(size=400), "z": RNG.normal(size=400), "g": np.arange(400) % 2, "n": 60})
X["site"] = np.arange(400) // 20
MEAN, ALPHA = np.exp(1.5 + 0.3 * X["x"]), np.exp(0.8 * X["z"] - 1)
COUNTS, POISSON = RNG.poisson(RNG.gamma(1 / ALPHA, ALPHA * MEAN)), RNG.poisson(MEAN)
AMOUNTS = RNG.gamma(1 / ALPHA, ALPHA * MEAN)
MODELS = {
    "negbin": (sz.CountGLMRegressor("x"), COUNTS),
    "marginal": (sz.ZINBMarginalRegressor("x", "1", family="genpoisson"), COUNTS * (X["site"] > 5)),
    "betabinomial": (sz.GLMRegressor("x", family="betabinomial", trials="n"), COUNTS.clip(max=60)),
    "gaussian": (sz.GLMRegressor("x"), AMOUNTS * 1e6),
    "two-part": (sz.HurdleRegressor("x", "1", family="gamma"), AMOUNTS * X["g"]),
    "tweedie": (sz.GLMRegressor("x", family="tweedie"), RNG.gamma(2 * RNG.poisson(1 / ALPHA)) * ALPHA * MEAN),
}


def with_formula(model, formula, **options):
    return type(model)(**model.get_params() | {"dispersion": formula} | options)


@pytest.mark.parametrize("name", MODELS)
def test_a_formula_is_tested_against_a_constant_and_fits_from_partitions(name):
    model, y = MODELS[name]
    constant, varying = (with_formula(model, formula).fit(X, y) for formula in ("1", "z"))
    table, frame = sz.anova([varying, constant], X, y), dd.from_pandas(X.assign(y=y), 2)
    dropped = sz.drop1(varying, X, y, terms="z").iloc[1]
    assert_allclose([table["statistic"][0], dropped["statistic"]], 2 * (varying.loglik_ - constant.loglik_), rtol=1e-6)
    assert (table["df"][0], dropped["part"]) == (1, "dispersion")
    assert np.isnan(varying.dispersion_)
    assert sz.log_likelihood_scorer(varying, X, y) * 400 == pytest.approx(varying.loglik_)
    assert_allclose(with_formula(model, "z").fit(frame, frame["y"]).dispersion_coef_, varying.dispersion_coef_, 1e-5)
    assert_allclose(
        sz.fit_many(varying, X, np.c_[y, y])["estimate"][: len(varying.covariance())],
        varying.summary().table["estimate"],
        1e-4,
    )


def test_a_level_s_dispersion_is_that_of_its_own_fit():
    for model, y in (MODELS["negbin"], (sz.CountGLMRegressor(family="compoisson"), POISSON)):
        both = with_formula(model, "0 + C(g)", mean="g").fit(X, y)
        alone = [with_formula(model, "1", mean="1").fit(X[X["g"] == g], y[X["g"] == g]).dispersion_ for g in (0, 1)]
        assert_allclose(np.exp(both.dispersion_coef_), alone, rtol=1e-6)


def test_the_summary_tests_its_coefficients_and_curves_but_not_its_constants():
    model = sz.CountGLMRegressor("x + (1 | g)", dispersion="x + s(z)")
    with quiet():
        summary = model.fit(X, COUNTS).summary(exponentiate=True)
    rows = summary.shown.query("part == 'dispersion'")
    assert rows["p_value"].notna().tolist() == [True, True, False]
    assert_allclose(rows["estimate"][:2], np.exp([model.dispersion_intercept_, model.dispersion_coef_[0]]))
    assert summary.curves.query("part == 'dispersion'")["p_value"].item() < 1e-4
    for text in (summary.to_text(), sz.side_by_side([model], exponentiate=True).to_text()):
        assert text.index("Dispersion part") < text.index("sd(g)")
        assert "dispersion ratio" in text
    curve = sz.curve(model, X, "z", part="dispersion", scale="response", grid=[0, 1], at={"x": 0})
    assert ((curve["ci_low"] < (truth := np.exp([-1, -0.2]))) & (truth < curve["ci_high"])).all()


def test_without_overdispersion_a_formula_is_stabilised_or_else_a_boundary():
    y = np.random.default_rng(0).binomial(12, np.minimum(MEAN, 11) / 12)
    model, poisson = (
        sz.CountGLMRegressor("x", dispersion="z").fit(X, y),
        sz.CountGLMRegressor("x", family="poisson").fit(X, y),
    )
    far = pd.DataFrame({"x": [0.0, 0], "z": [-4.0, 4]})
    assert model.stabilized_
    assert_allclose(model.predict_distribution(far).var(), poisson.predict(far), rtol=0.25)
    assert sz.dispersion_test(model, X, y, n_resamples=9, random_state=0).pvalue > 0.5
    with pytest.warns(sz.BoundaryWarning, match="in the dispersion part"):
        model.set_params(prior=None).fit(X, y)
    assert_allclose(model.predict_interval(X[:5]), poisson.predict_interval(X[:5]), rtol=1e-4)


def test_the_boundary_tests_keep_or_drop_a_formula_with_its_smoothing():
    model, y = sz.ZeroInflatedRegressor("x", "s(x)", dispersion="s(z)"), COUNTS * (X["site"] > 5)
    model.fit(X, y)
    for test in (sz.zero_inflation_test, sz.dispersion_test):
        assert test(model, X, y, n_resamples=2, random_state=0).statistic > 20
    plain, inflated = sz.CountGLMRegressor("x", dispersion="z").fit(X, y), with_formula(model, "z", zero="1").fit(X, y)
    assert sz.zero_inflation_test(plain, X, y).statistic == pytest.approx(2 * (inflated.loglik_ - plain.loglik_))


def test_a_new_group_s_distribution_averages_over_the_dispersion_s_effects():
    alpha = np.exp(np.random.default_rng(1).normal(-1, 1, 20))[X["site"]]
    y = np.random.default_rng(2).negative_binomial(1 / alpha, 1 / (1 + alpha * MEAN))
    model, new = sz.CountGLMRegressor("x", dispersion="(1 | site)").fit(X, y), X[:1].assign(site=-1)
    grid, k = np.linspace(-7, 7, 281)[:, None], np.arange(9)
    size = np.exp(-model.dispersion_intercept_ - model.random_sds_["sd"].item() * grid)
    expected = special.softmax(-(grid[:, 0] ** 2) / 2) @ stats.nbinom.pmf(k, size, size / (size + model.predict(new)))
    assert_allclose(model.predict_distribution(new).pmf(k[:, None])[:, 0], expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["genpoisson", "negbin"])
def test_a_runaway_dispersion_gets_a_prior_and_predicts_the_data_s_mean(family, seed):
    y = np.random.default_rng(seed).negative_binomial(0.1, 1 / 3001, 400).clip(min=1)
    with quiet():
        model = sz.CountGLMRegressor("x", family=family, truncated=True).fit(X, y)
    assert model.converged_
    assert 0.5 < model.predict(X).mean() / y.mean() < 2
    assert family == "genpoisson" or "weak prior on the dispersion" in " ".join(model.summary().notes)


def test_a_family_without_a_dispersion_refuses_a_formula():
    with pytest.raises(ValueError, match=r"no dispersion to give a formula\. Use family='negbin'"):
        sz.HurdleRegressor("x", family="poisson", dispersion="z").fit(X, COUNTS)
    assert sz.CountGLMRegressor("x", dispersion="~ 1").fit(X, COUNTS).dispersion_ > 0
