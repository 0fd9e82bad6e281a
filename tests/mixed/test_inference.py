"""Tests, residuals and plots of mixed models. examples/mixed_study.py has the long simulations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut

import skzinb as sz
from skzinb import plotting
from tests.helpers import quiet
from tests.mixed.helpers import schools

X, y = schools(n=360)


def fitted(formula, response=y, kind=sz.CountGLMRegressor, **options):
    with quiet():
        return kind(formula, **options).fit(X, response)


def test_a_variance_is_tested_on_its_boundary():
    rng, site = np.random.default_rng(13), np.repeat(np.arange(12), 15)
    rows = pd.DataFrame({"site": site, "x": rng.normal(size=180)})
    counts = rng.poisson(np.exp(1 + 0.3 * rows["x"] + rng.normal(0, 0.25, 12)[site]))
    formulas = "x", "x + (1 | site)", "x + (x || site)", "x + (x | site)"
    with quiet():
        models = [sz.CountGLMRegressor(formula, family="poisson").fit(rows, counts) for formula in formulas]
    table, skipping = sz.anova(models[::-1], rows, counts), sz.anova(models[1::2], rows, counts).iloc[1]
    statistics = table["statistic"].to_numpy()
    # lme4's Laplace approximation gives 7.5497.
    assert statistics[1] == pytest.approx(7.5497, rel=0.005)
    assert_allclose(
        table["p_value"][1:], np.where(statistics[1:] > 0, stats.chi2.sf(statistics[1:], 1) * [0.5, 0.5, 1], 1)
    )
    assert skipping["statistic"] == pytest.approx(statistics[2:].sum(), abs=1e-5)
    assert skipping["p_value"] == pytest.approx(stats.chi2.sf(skipping["statistic"], [1, 2]).mean())


def test_quadrature_and_laplace_do_not_differ_by_a_variance():
    pairs = pd.DataFrame({"pair": np.arange(600) // 2, "side": np.arange(600) % 2})
    rng = np.random.default_rng(0)
    agree = (rng.logistic(size=(300, 2)) < rng.normal(0, 2, (300, 1))) * 1.0
    pairs, outcome = pd.concat([pairs, pairs.assign(pair=pairs["pair"] + 300)]), np.append(agree, agree[:, ::-1])
    with quiet():
        models = [
            sz.GLMRegressor(f"(1 | pair) {more}", family="binomial").fit(pairs, outcome)
            for more in ("", "+ (1 | side)")
        ]
    assert models[0].loglik_ > models[1].loglik_ + 5
    assert sz.anova(models, pairs, outcome).iloc[1][["statistic", "p_value"]].tolist() == [0, 1]


def test_a_gaussian_variance_against_a_plain_model():
    models = [fitted(formula, X["amount"], sz.GLMRegressor) for formula in ("1", "x", "x + (1 | school)")]
    table = sz.anova(models, X, X["amount"])
    assert table["statistic"][2] == pytest.approx(2 * np.diff(table["loglik"])[1])
    assert_allclose(table[:2], sz.anova(models[:2], X, X["amount"]))


def test_what_anova_refuses():
    small, large = fitted("x + (1 | school)"), fitted("x + (1 | rater) + (1 | district)")
    with pytest.raises(ValueError, match="not nested"):
        sz.anova([small, large], X, y)
    with pytest.raises(ValueError, match="boundary"):
        sz.anova([fitted("x"), small], X, y, test="wald")


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_balanced_groups_get_the_t_test_of_their_means(method):
    rows = X.query("school < 10")
    response = rows["amount"] + 0.9 * rows["treated"]
    model = sz.GLMRegressor("treated + (1 | school)", variance_components=method).fit(rows, response)
    means = response.groupby(rows["school"]).mean()
    exact, tolerance = stats.ttest_ind(means[::2], means[1::2]).pvalue, 1e-4 if method == "reml" else 0.15
    assert 0.01 < exact < 0.2
    found = [
        model.summary().table["p_value"][1],
        sz.wald_test(model, "treated").pvalue,
        sz.marginal_effects(model, rows)["p_value"][0],
    ]
    assert_allclose(found, exact, rtol=tolerance)
    small = clone(model).set_params(mean="(1 | school)").fit(rows, response)
    assert_allclose(
        [sz.drop1(model, rows, response)["p_value"][1], sz.anova([small, model], rows, response)["p_value"][1]],
        exact,
        rtol=0.15,
    )
    assert sz.drop1(model, rows, response, test="chi2")["p_value"][1] < 0.75 * exact


def test_the_level_with_ten_groups():
    rng, group = np.random.default_rng(0), np.arange(200) // 20
    rows = pd.DataFrame({"g": group, "t": group % 2})
    counts = rng.poisson(np.exp(1.5 + rng.normal(0, 0.5, (10, 150))[group]))
    table = sz.fit_many(sz.CountGLMRegressor("t + (1 | g)", family="poisson"), rows, counts).query("term == 't'")
    assert (table["p_value"] < 0.05).mean() < 0.08
    assert (table["p_value"] < 0.05).sum() < (table["statistic"].abs() > 1.96).sum() - 3


@pytest.mark.parametrize("level", [-1, 2])
def test_small_groups_have_normal_residuals_and_their_expected_zeros(level):
    rng, person = np.random.default_rng(3), np.arange(4000) // 2
    rows = pd.DataFrame({"person": person, "day": rng.integers(20, size=4000)})
    counts = rng.poisson(np.exp(level + rng.normal(0, 1, 2000)[person] + rng.normal(0, 0.3, 20)[rows["day"]]))
    model = sz.CountGLMRegressor("(1 | person) + (1 | day)", family="poisson").fit(rows, counts)
    assert stats.kstest(sz.residuals(model, rows, counts, kind="quantile", random_state=0), "norm").pvalue > 0.05
    zeros = sz.compare_models([model], rows, counts, cv=None).iloc[0]
    assert abs(zeros["expected_zeros"] - zeros["observed_zeros"]) < 1.5 * zeros["observed_zeros"] ** 0.5


def test_sandwiches_and_bootstraps_take_the_outermost_groups():
    rows, counts = schools(1, 900, 150)
    model = sz.CountGLMRegressor("x + (x | school) + (1 | district)", family="poisson", n_resamples=30, random_state=0)
    robust, resampled = (
        clone(model).set_params(cov_type=kind).fit(rows, counts).summary() for kind in ("HC1", "bootstrap")
    )
    assert "49 degrees of freedom" in " ".join(robust.notes)
    assert_allclose(robust.table["std_error"][:5], resampled.table["std_error"][:5], rtol=0.35)


def test_many_responses_get_their_single_fits():
    for model, Y in (
        (sz.HurdleRegressor("x + (1 | school) + (1 | rater)", "(1 | school)"), X[["inflated"]].assign(y=y)),
        (sz.GLMRegressor("x + (x | school)"), X[["amount"]].assign(large=1e7 * y)),
    ):
        table = sz.fit_many(model, X, Y).set_index("response")
        for name in Y:
            with quiet():
                single = model.fit(X, Y[name]).summary().table
            assert_allclose(table.loc[name, single.columns[2:]], single.iloc[:, 2:], rtol=2e-3, atol=1e-5)


def test_the_curve_test_repeats_a_search_over_crossed_groups():
    model = sz.CountGLMRegressor("spline(x, by=treated) + (1 | school) + (1 | rater)", family="poisson", degree=1)
    counts = np.random.default_rng(0).poisson(
        np.exp(1 + np.sin(X["school"]) / 2 + np.cos(X["rater"].map(ord)) / 2 + X["x"] * X["treated"] / 2)
    )
    search = GridSearchCV(model, {"n_knots": [2, 3]}, scoring=sz.log_likelihood_scorer, cv=GroupKFold(2))
    with quiet():
        result = sz.curve_equality_test(
            search.fit(X, counts, groups=X["district"]),
            X,
            counts,
            "x",
            n_resamples=4,
            cv_groups=X["district"],
            random_state=0,
        )
    assert result.n_failed == 0
    assert result.statistic > result.null_distribution.max()


def test_every_diagnostic_plot_draws():
    model = fitted("x + (x | school)", X["inflated"], sz.ZINBMarginalRegressor, zero="(1 | rater)")
    for name in ("Diagnostics", "HalfNormal", "QuantileResidual", "Rootogram", "Histogram", "MeanVariance"):
        display = getattr(plotting, f"{name}Display").from_estimator(model, X, X["inflated"])
        assert len(display.data) > 5
        assert np.isfinite(display.data.select_dtypes("number")).all(axis=None)


def test_the_caterpillar_ranks_each_effect():
    model = sz.CountGLMRegressor("x + (x | school) + (1 | rater)").fit(
        rows := X.assign(rater="$" + X["rater"] + "^$"), y
    )
    display = plotting.CaterpillarDisplay.from_estimator(model)
    assert [ax.get_title() for ax in display.ax_] == ["Intercept | school", "x | school", "Intercept | rater"]
    one = plotting.CaterpillarDisplay.from_estimator(model, group="rater")
    one.figure_.canvas.draw()
    assert_allclose(one.ax_.lines[0].get_xdata(), np.sort(model.group_effects_["estimate"][-rows["rater"].nunique() :]))
    with pytest.raises(ValueError, match="3 panels"):
        display.plot(one.ax_)


def test_fewer_groups_than_folds_are_left_out_one_at_a_time():
    rows, counts = schools(2, 400, 12)
    models = [sz.CountGLMRegressor("x + (1 | district)").fit(rows, counts)]
    assert_allclose(*(sz.compare_models(models, rows, counts, cv=cv)["cv_loglik"] for cv in (5, LeaveOneGroupOut())))
    with pytest.raises(ValueError, match="two or more groups"):
        sz.compare_models(models, rows, counts, groups=np.zeros(400))
