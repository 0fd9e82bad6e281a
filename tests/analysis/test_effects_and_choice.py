import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, FITS, load, quiet

X, y = sz.datasets.make_caries(2000, random_state=2)
FORMULA = "hygiene + employed + age_group"


@pytest.mark.parametrize("outcome", ["mean", "zero"])
@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_effects_are_brute_force_predictions(kind, outcome):
    model = kind(FORMULA).fit(X, y)

    def average(rows=X, **changes):
        distribution = model.predict_distribution(rows.assign(**changes))
        return (distribution.mean() if outcome == "mean" else distribution.pmf(0)).mean()

    def effects(**options):
        return sz.marginal_effects(model, X, outcome=outcome, **options)["estimate"]

    slope = (average(hygiene=X["hygiene"] + 1e-4) - average(hygiene=X["hygiene"] - 1e-4)) / 2e-4
    young, old = average(age_group="2-3"), average(age_group="4-5")
    assert_allclose(effects(), [slope, average(employed=1) - average(employed=0), old - young], rtol=1e-6)
    assert_allclose(effects(variables="age_group", effect="ratio"), old / young)
    assert_allclose(effects(variables={"hygiene": (-1, 2)}), average(hygiene=2) - average(hygiene=-1))
    assert_allclose(effects(effect="prediction", at={"hygiene": [0, 1]}), [average(hygiene=0), average(hygiene=1)])
    assert_allclose(effects(effect="prediction", by="age_group"), [average(rows) for _, rows in X.groupby("age_group")])


@pytest.mark.parametrize(
    "options", [{}, {"effect": "ratio"}, {"effect": "prediction", "at": "typical"}, {"outcome": "zero"}]
)
def test_delta_intervals_agree_with_the_bootstrap(options):
    model = sz.ZeroInflatedRegressor(FORMULA).fit(X, y)
    delta = sz.marginal_effects(model, X, **options)
    resampled = sz.marginal_effects(model, X, y, method="bootstrap", n_resamples=400, random_state=0, **options)
    assert_allclose(resampled["std_error"], delta["std_error"], rtol=0.15)
    for limit in ("ci_low", "ci_high"):
        assert ((resampled[limit] - delta[limit]).abs() < 0.5 * delta["std_error"]).all()


def test_the_marginal_models_ratios_are_its_coefficients():
    steps = make_column_transformer(
        (StandardScaler(), ["hygiene"]), ("passthrough", ["employed"]), (OneHotEncoder(drop="first"), ["age_group"])
    )
    pipe, columns = (
        make_pipeline(steps, sz.ZINBMarginalRegressor()).fit(X, y),
        ["estimate", "std_error", "ci_low", "ci_high"],
    )
    expected = sz.ZINBMarginalRegressor(FORMULA).fit(X, y).summary(exponentiate=True).table[1:4]
    assert_allclose(
        sz.marginal_effects(pipe, X, variables=["hygiene", "employed", "age_group"], effect="ratio")[columns],
        expected[columns],
        rtol=1e-5,
    )


def test_the_interval_of_a_small_mean_is_positive():
    model = sz.CountGLMRegressor("1", family="poisson").fit(np.zeros((50, 1)), np.arange(50) == 0)
    row = sz.marginal_effects(model, np.zeros((50, 1)), effect="prediction").iloc[0]
    assert row["ci_low"] == pytest.approx(np.exp(-1.959964) / 50, rel=1e-5)


def test_compare_models():
    models = {
        "Poisson": sz.CountGLMRegressor(FORMULA, family="poisson").fit(X, y),
        "hurdle": sz.HurdleRegressor(FORMULA),
    }
    table = sz.compare_models(models, X, y, cv=KFold(4))
    assert table.loc["Poisson", "aic"] == models["Poisson"].aic_
    assert table.loc["Poisson", "expected_zeros"] == pytest.approx(np.exp(-models["Poisson"].predict(X)).sum())
    assert_allclose(table.loc["hurdle", ["observed_zeros", "expected_zeros"]], (y == 0).sum())
    for column, scoring, sign in (
        ("cv_loglik", sz.log_likelihood_scorer, 1),
        ("cv_deviance", "neg_mean_poisson_deviance", -1),
    ):
        assert table.loc["hurdle", column] == pytest.approx(
            sign * len(y) * cross_val_score(models["hurdle"], X, y, cv=4, scoring=scoring).mean()
        )


def test_boundary_tests_use_rs_likelihoods_and_half_a_chi_square():
    data, terms = load("dmft"), "gender + ethnic + treatment"
    for test, model, names in [
        (sz.dispersion_test, sz.ZeroInflatedRegressor(terms, "1"), ("dmft_zip_latent_const", "dmft_zinb_latent_const")),
        (sz.dispersion_test, sz.CountGLMRegressor(terms, family="poisson"), ("dmft_poisson", "dmft_nb")),
        (sz.zero_inflation_test, sz.CountGLMRegressor(terms), ("dmft_nb", "dmft_zinb_latent_const")),
        (sz.zero_inflation_test, sz.ZINBMarginalRegressor(terms, "1"), ("dmft_nb", "dmft_zinb_latent_const")),
    ]:
        result = test(model.fit(data, data["dmft_end"]), data, data["dmft_end"])
        ratio = 2 * (FITS[names[1]]["loglik"] - FITS[names[0]]["loglik"])
        assert_allclose([result.statistic, result.pvalue], [ratio, stats.chi2.sf(ratio, 1) / 2], rtol=1e-5)


@pytest.mark.parametrize("test", [sz.dispersion_test, sz.zero_inflation_test])
def test_the_bootstrap_reproduces_the_mixture(test):
    counts = np.random.default_rng(0).poisson(2, 600)
    model = sz.CountGLMRegressor("hygiene", family="poisson").fit(X[:600], counts)
    result = test(model, X[:600], counts, method="bootstrap", n_resamples=300, random_state=0)
    assert result.n_failed == 0
    assert (result.null_distribution == 0).mean() == pytest.approx(0.5, abs=0.1)
    assert (result.null_distribution > 2.706).mean() == pytest.approx(0.05, abs=0.03)


def test_a_zero_part_with_slopes_is_bootstrapped():
    model = sz.ZeroInflatedRegressor("hygiene", "age_group").fit(X, y)
    assert sz.zero_inflation_test(model, X, y, n_resamples=19, random_state=0).pvalue == 0.05
    with pytest.raises(ValueError, match="not identified"):
        sz.zero_inflation_test(model, X, y, method="mixture")


@pytest.mark.parametrize(
    "model",
    [
        sz.ZeroInflatedRegressor(FORMULA, "hygiene"),
        sz.CountGLMRegressor("s(sugar) + employed", cov_type="HC1"),
        sz.CountGLMRegressor("hygiene", random_intercept="school", family="poisson"),
        sz.GLMRegressor(FORMULA),
    ],
    ids=lambda model: type(model).__name__,
)
def test_many_responses_get_their_single_fits(model):
    rng, data = np.random.default_rng(0), X[:400].assign(school=np.arange(400) % 25)
    Y = pd.DataFrame(
        {
            "real": y[:400],
            "thin": rng.binomial(3, 0.5, 400),
            "one level": y[:400] * data["employed"],
            "gap": y[:400].where(y < 5),
        }
    )
    table = sz.fit_many(model, data, Y).set_index("response")
    assert set(table.loc["gap", "status"]) == {"invalid"}
    for name in Y.columns[:3]:
        with quiet():
            single = model.fit(data, Y[name])
        assert_allclose(table.loc[name, "loglik"], single.loglik_, atol=1e-2 if "s(" in model.mean else 1e-6)
        assert_allclose(
            table.loc[name].iloc[:, 2:8],
            single.summary().table.iloc[:, 2:],
            rtol=1e-3,
            atol=5e-3 if "s(" in model.mean else 1e-6,
        )
