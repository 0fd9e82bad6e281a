import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, FITS, load, quiet

X = load("biochemists")
y = X.pop("art")


@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_a_profile_limit_costs_the_critical_deviance(kind):
    zero = {} if kind is sz.CountGLMRegressor else {"zero": "ment", "prior": None}
    model = kind("fem + ment", **zero).fit(X, y)
    for limit in sz.profile_intervals(model, X, y, terms="fem")[["ci_low", "ci_high"]].iloc[0]:
        fixed = kind("ment", offset="held", **zero).fit(X.assign(held=limit * X["fem"]), y)
        assert 2 * (model.loglik_ - fixed.loglik_) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4)


def test_the_profile_of_alpha_ends_at_zero():
    data = load("dmft")
    model = sz.ZeroInflatedRegressor("gender + ethnic + treatment", "1").fit(data, data["dmft_end"])
    row = sz.profile_intervals(model, data, data["dmft_end"], terms="alpha").iloc[0]
    assert 0 == row["ci_low"] < row["estimate"] < row["ci_high"] < 1


def test_drop1_respects_marginality_in_both_parts_and_through_a_pipeline():
    model = sz.HurdleRegressor("fem * mar + C(kid5 > 0) + spline(phd, by=fem, n_knots=2)", "ment").fit(X, y)
    table = sz.drop1(model, X, y).set_index("term")
    assert list(table.index) == ["<none>", "C(kid5 > 0)", "spline(phd, by=fem, n_knots=2)", "fem:mar", "ment"]
    assert table.loc["ment", "aic"] == pytest.approx(clone(model).set_params(zero="1").fit(X, y).aic_)
    pipe = make_pipeline(sz.SplineFeatures(model.mean), sz.CountGLMRegressor()).fit(X, y)
    pd.testing.assert_frame_equal(sz.drop1(pipe, X, y), sz.drop1(sz.CountGLMRegressor(model.mean).fit(X, y), X, y))


def test_drop1_of_a_smooth_keeps_the_other_penalties():
    model = sz.CountGLMRegressor("s(phd) + s(ment)").fit(X, y)
    table = sz.drop1(model, X, y)
    assert_allclose(
        table["aic"][1:], [sz.CountGLMRegressor(own).fit(X, y).aic_ for own in ("s(ment)", "s(phd)")], atol=1e-3
    )
    assert table["p_value"][1] > 0.05 > table["p_value"][2]


def test_the_three_tests_agree_roughly_and_wald_exactly():
    small, large = (
        sz.ZINBMarginalRegressor(terms, "ment", prior=None).fit(X, y) for terms in ("fem", "fem + mar + kid5")
    )
    statistics = {
        test: sz.anova([large, small], X, y, test=test).loc[0, "statistic"] for test in ("chi2", "score", "wald")
    }
    assert statistics["chi2"] == pytest.approx(2 * (large.loglik_ - small.loglik_))
    assert statistics["score"] == pytest.approx(statistics["chi2"], rel=0.1)
    assert statistics["wald"] == pytest.approx(sz.wald_test(large, ["mar", "kid5"]).statistic)


def test_anova_refuses_what_it_cannot_compare():
    base = sz.CountGLMRegressor("fem").fit(X, y)
    for other, message in [
        (sz.CountGLMRegressor("fem + mar").fit(X[1:], y[1:]), "same rows"),
        (sz.CountGLMRegressor("mar + phd").fit(X, y), "not nested"),
        (sz.CountGLMRegressor("fem", family="poisson").fit(X, y), "dispersion_test"),
    ]:
        with pytest.raises(ValueError, match=message):
            sz.anova([base, other], X, y)


def test_wald_hypotheses():
    model = sz.ZeroInflatedRegressor("C(mar) + fem", "ment", cov_type="HC0").fit(X, y)
    table, row = model.summary().table, np.array([0, 1, -2, 0, 1, 0])
    expected = (row @ table["estimate"] - 0.1) ** 2 / (row @ model.covariance() @ row)
    assert sz.wald_test(model, "C(mar)[T.1] + zero:ment = 2 * fem + 0.1").statistic == pytest.approx(expected)
    assert sz.wald_test(model, row, value=0.1).statistic == pytest.approx(expected)
    assert sz.wald_test(model, "ment", part="zero").pvalue == pytest.approx(table["p_value"][4])
    for hypothesis, message in (("femm", "Did you mean 'fem'"), ("fem * fem = 0", "linear equation")):
        with pytest.raises(ValueError, match=message):
            sz.wald_test(model, hypothesis)


def test_six_standard_errors():
    table = sz.compare_standard_errors(sz.CountGLMRegressor().fit(X, y), X, y, strata="fem", random_state=0)
    expected = {
        "poisson": FITS["biochemists_poisson"]["se"],
        "quasi_poisson": FITS["biochemists_quasipoisson"]["se"],
        "sandwich": FITS["biochemists_poisson"]["se_sandwich"]["HC0"],
        "negative_binomial": FITS["biochemists_nb"]["se_observed"],
    }
    for name, values in expected.items():
        assert_allclose(table[name], list(values.values()), rtol=1e-5)
    for name in ("bootstrap", "conditional_bootstrap"):
        assert_allclose(table[name], table["sandwich"], rtol=0.15)


@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_the_cluster_bootstrap_is_near_the_cluster_sandwich(kind):
    data, counts = sz.datasets.make_caries(1500, random_state=0)
    data, counts = pd.concat([data] * 3).rename_axis("child").reset_index(), np.tile(counts, 3)
    models = [
        kind("hygiene + I(sugar + 1e6)", cov_type=own, cluster="child", random_state=0, n_resamples=250)
        for own in ("cluster", "bootstrap")
    ]
    assert_allclose(*(model.fit(data, counts).summary().table["std_error"] for model in models), rtol=0.2)


def test_a_stratified_bootstrap_keeps_the_strata_sizes():
    data = pd.DataFrame({"g": np.arange(200) % 2})
    values = 10 * data["g"] + np.random.default_rng(0).normal(size=200)
    errors = [
        sz.GLMRegressor("1", cov_type="bootstrap", strata=own, random_state=0)
        .fit(data, values)
        .summary()
        .table["std_error"][0]
        for own in (None, "g")
    ]
    assert_allclose(errors, np.array([values.std(), (values - 10 * data["g"]).std()]) / np.sqrt(200), rtol=0.1)


def test_resamples_without_an_estimate_are_reported():
    with pytest.warns(sz.ResamplingWarning, match="of 500 bootstrap"):
        model = sz.CountGLMRegressor(family="poisson", prior=None, cov_type="bootstrap", random_state=0)
        model.fit(np.arange(20)[:, None] % 2, [0, 2] * 8 + [1, 3, 2, 1])
    assert model.summary().table["std_error"].max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "kid5"}, "would ignore cluster"),
        ({"cov_type": "cluster", "cluster": "kid5", "strata": "fem"}, "would ignore strata"),
        ({"cov_type": "cluster"}, "needs cluster="),
        ({"cov_type": "survey"}, "needs a design"),
        ({"cov_type": "survey", "strata": "fem", "cluster": "fem"}, "only one sampling unit"),
        ({"cov_type": "quasi"}, "fits its own"),
        ({"cov_type": "HC3", "random_intercept": "kid5"}, "no meaning"),
        ({"cov_type": "hc3"}, "Did you mean 'HC3'"),
    ],
)
def test_combinations_without_a_meaning_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sz.CountGLMRegressor("ment", **options).fit(X, y)


def test_a_robust_covariance_rules_likelihood_methods_out():
    model = sz.CountGLMRegressor("ment", family="poisson", cov_type="HC3").fit(X, y)
    assert sz.drop1(model, X, y)["p_value"][1] == pytest.approx(model.summary().table["p_value"][1], rel=1e-9, abs=0)
    for call in (lambda: sz.drop1(model, X, y, test="chi2"), lambda: sz.profile_intervals(model, X, y)):
        with pytest.raises(ValueError, match="trusts the likelihood"):
            call()


def test_quasi_covariance_is_the_quasi_poisson_model():
    models = sz.CountGLMRegressor(family="poisson", cov_type="quasi"), sz.CountGLMRegressor(family="quasipoisson")
    pd.testing.assert_frame_equal(*(model.fit(X, y).summary().table for model in models))


def test_the_weights_of_the_fit_must_be_given_again():
    with pytest.raises(ValueError, match="same sample_weight"):
        sz.drop1(sz.CountGLMRegressor("ment").fit(X, y, 1 + X["fem"]), X, y)


@pytest.mark.parametrize(
    "model", [*(kind() for kind in COUNT_ESTIMATORS), sz.GLMRegressor(family="gamma", link="log")], ids=str
)
def test_quantile_residuals_and_prediction_intervals_of_a_true_model(model):
    X, y = sz.datasets.make_marginal_zinb(2000, random_state=0)
    X = X[["x1", "x2", "x3", "z1", "z2"]]
    with quiet():
        simulated = clone(model).fit(X, y + (model.family == "gamma")).predict_distribution(X).rvs(random_state=0)
        model = clone(model).fit(X, simulated)
    assert stats.kstest(sz.residuals(model, X, simulated, kind="quantile", random_state=1), "norm").pvalue > 0.05
    limits = model.predict_interval(X, kind="prediction", level=0.8)
    covered = ((limits["ci_low"] <= simulated) & (simulated <= limits["ci_high"])).mean()
    assert 0.77 < covered < (0.84 if model.family == "gamma" else 0.97)
    assert sz.influence(model, X, simulated).filter(like="leverage").to_numpy().sum() == pytest.approx(
        6 * (1 + hasattr(model, "zero"))
    )


def test_quantile_residuals_stay_finite_in_the_tails():
    model = sz.CountGLMRegressor("1", family="poisson").fit(np.zeros((2, 1)), [5000, 5000])
    data = np.zeros((2, 1)), [1, 20_000]
    assert_allclose(sz.residuals(model, *data, kind="quantile", random_state=0), sz.residuals(model, *data), rtol=1e-3)
