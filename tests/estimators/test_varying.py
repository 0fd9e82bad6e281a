import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import skzinb as sz
from skzinb._solver.selection.scad import ScadProblem
from tests.helpers import FITS, load

LINEAR, VARYING = [f"x{j}" for j in range(1, 9)], [f"z{k}" for k in range(1, 6)]
X, y = sz.datasets.make_varying_coefficient(random_state=0)


def model(**options):
    return sz.VaryingCoefficientRegressor(LINEAR, VARYING, "t", "subject", **options)


@pytest.mark.parametrize("name", ["cd4_partially_linear", "cd4_varying_all"])
def test_against_lme4(name):
    entry, data, terms = FITS[name], load("cd4"), "smoke + I(age - 34) + I(precd4 - 43)"
    parts = (terms, None) if "linear" in name else ([], terms)
    options = {"variance_components": "ml", "n_knots": 5, "knots": "uniform", "cov_type": "model"}
    fitted = sz.VaryingCoefficientRegressor(*parts, "time", "id", penalty=None, **options).fit(data, data["cd4"])
    assert_allclose([fitted.loglik_, fitted.aic_], [entry["loglik"], entry["aic"]], rtol=0, atol=1e-6)
    table, curves = fitted.summary().table, entry["curves"]
    assert_allclose(table["estimate"][-2:], [entry["random_sd"], entry["residual_sd"]], rtol=1e-6)
    for row in table[:-2].itertuples():
        assert_allclose([row.estimate, row.std_error], [entry["coef"][row.term], entry["se"][row.term]], rtol=1e-5)
    ours = sz.curve(fitted, data, "time", grid=curves["time"])
    for column, key in (("estimate", "estimate"), ("std_error", "se")):
        assert_allclose(ours[column], np.concatenate([own[key] for own in list(curves.values())[1:]]), rtol=1e-5)
    assert_allclose(fitted.random_effects_["Intercept"], list(entry["random_modes"].values()), rtol=1e-5)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_random_slopes_against_the_dense_likelihood(method):
    data = load("cd4")[:260]
    fitted = sz.VaryingCoefficientRegressor(
        "precd4", None, "time", "id", "1 + time", None, variance_components=method, n_knots=2
    )
    fitted.fit(data, data["cd4"])
    design = np.column_stack([SplineTransformer(n_knots=2).fit_transform(data[["time"]]), data["precd4"]])
    random, same = np.column_stack([np.ones(260), data["time"]]), np.equal.outer(*[data["id"].to_numpy()] * 2)

    def deviance(params):
        factor = np.array([[params[0], 0], params[1:3]])
        precision = np.linalg.inv(same * (random @ factor @ factor.T @ random.T) + params[3] ** 2 * np.eye(260))
        information = design.T @ precision @ design
        residuals = data["cd4"] - design @ np.linalg.solve(information, design.T @ precision @ data["cd4"])
        return (
            residuals @ precision @ residuals
            - np.linalg.slogdet(precision)[1]
            + (method == "reml") * np.linalg.slogdet(information)[1]
        )

    ours = np.append(np.linalg.cholesky(fitted.random_covariance_)[np.tril_indices(2)], np.sqrt(fitted.dispersion_))
    assert_allclose(ours, optimize.minimize(deviance, [6, 0, 2, 5]).x, rtol=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "cv"}, {"variance_components": "reml"}, {"variance_components": (2, 0.5)}]
)
def test_the_true_terms_are_selected_with_exact_zeros(options):
    fitted = model(**options).fit(X, y)
    assert fitted.selected_ == ["x1", "x2", "x5", "z1", "z2"] or options == {"criterion": "cv"}
    assert {"x1", "x2", "x5", "z1", "z2"} <= set(fitted.selected_)
    assert set(fitted.coef_names_[fitted.coef_ != 0]) == set(fitted.selected_) & set(LINEAR)
    assert set(sz.curve(fitted, X, "t").query("estimate != 0")["term"]) - {"Intercept"} == set(fitted.selected_) & set(
        VARYING
    )


def test_cd4_keeps_a_falling_baseline_and_precd4():
    data = load("cd4")
    data[["precd4", "age"]] = stats.zscore(data[["precd4", "age"]])
    fitted = sz.VaryingCoefficientRegressor("precd4 * age + I(precd4**2) + I(age**2)", "smoke", "time", "id").fit(
        data, data["cd4"]
    )
    assert fitted.selected_ == ["precd4"]
    assert (np.diff(sz.curve(fitted, data, "time", grid=6).query("term == 'Intercept'")["estimate"]) < 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_scad_solutions_are_stationary(seed):
    rng, blocks = np.random.default_rng(seed), np.repeat(range(6), [1, 1, 1, 3, 3, 4])
    design = rng.normal(size=(60, 13)) + rng.normal(size=(60, 1))
    curvature = design.T @ design / 120
    target = curvature @ (rng.normal(size=13) * rng.choice([0.05, 0.3, 1], 6)[blocks])
    strengths, plain = np.geomspace(1e-3, 1, 12), np.linalg.solve(curvature, target)
    for strength, params in zip(
        strengths, ScadProblem(curvature, target, blocks).solve(strengths, 1e-11, 10**5)[0], strict=True
    ):
        for own in (blocks == j for j in range(6)):
            pull, size, level = (
                (target - curvature @ params)[own],
                np.linalg.norm(params[own]),
                strength / np.linalg.norm(plain[own]),
            )
            if size:
                slope = level if size <= level else max(3.7 * level - size, 0) / 2.7
                assert_allclose(pull, slope * params[own] / size, atol=1e-8)
            else:
                assert np.linalg.norm(pull) <= level + 1e-9


def test_units_order_and_unbalanced_visits():
    rows = np.random.default_rng(0).permutation(len(y))[:140]
    assert (X.iloc[rows]["subject"].value_counts() == 1).any()
    plain = model().fit(X.iloc[np.sort(rows)], y.iloc[np.sort(rows)])
    other = X.assign(
        x1=X["x1"] * 1e6,
        x3=X["x3"] * 1e-7,
        z1=X["z1"] * 1e-4 + 1,
        t=X["t"] * 365 + 2000,
        subject="s" + X["subject"].astype(str),
    )
    scaled = model().fit(other.iloc[rows], (y * 1e-5 + 3).iloc[rows])
    assert scaled.selected_ == plain.selected_
    assert_allclose((scaled.predict(other) - 3) * 1e5, plain.predict(X), atol=1e-5)


def test_known_and_new_subjects_and_the_sandwich():
    fitted = sz.VaryingCoefficientRegressor("x1", None, "t", "subject", penalty=None, n_knots=3).fit(X, y)
    assert_allclose(
        fitted.predict(X) - fitted.predict(X.assign(subject=-1)),
        fitted.random_effects_["Intercept"][X["subject"]],
        atol=1e-10,
    )
    independent = clone(fitted).set_params(variance_components="independence").fit(X, y)
    glm = sz.GLMRegressor("x1 + spline(t, n_knots=3)", cov_type="cluster", cluster="subject").fit(X, y)
    pd.testing.assert_series_equal(independent.summary().table.iloc[0], glm.summary().table.iloc[1], check_names=False)
    assert sz.marginal_effects(fitted, X)["estimate"].item() == pytest.approx(fitted.coef_[0])


def test_leaving_a_subject_out_is_exact_without_a_penalty():
    fitted = sz.VaryingCoefficientRegressor(
        "x1", None, "t", "subject", penalty=None, criterion="cv", variance_components=(2, 0.5), knots=[0, 1]
    )
    covariance, squares = 4 + np.eye(4), 0
    for subject in range(50):
        out = X["subject"] == subject
        errors = y[out] - clone(fitted).fit(X[~out], y[~out]).predict(X[out])
        squares += errors @ np.linalg.solve(covariance, errors)
    expected = 200 * np.log(squares / 200) + 50 * np.linalg.slogdet(covariance)[1]
    assert fitted.fit(X, y).path_["criterion"].item() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::skzinb.BoundaryWarning")
@pytest.mark.parametrize("scoring", [None, sz.log_likelihood_scorer])
def test_a_search_over_subjects(scoring):
    search = GridSearchCV(model(n_knots=3), {"lam": [0.05, 20]}, cv=GroupKFold(3), scoring=scoring).fit(
        X, y, groups=X["subject"]
    )
    assert search.best_params_ == {"lam": 0.05}
    assert sz.neg_bic_scorer(search, X, y) == -search.best_estimator_.bic_


def test_a_wiggly_baseline_gets_its_knots():
    wave = 2 * np.sin(8 * np.pi * X["t"])
    noise = np.random.default_rng(0).normal(size=250)
    fitted = sz.VaryingCoefficientRegressor([], None, "t", "subject").fit(
        X, wave + noise[:200] + noise[200:][X["subject"]]
    )
    assert fitted.n_knots_ >= 10


def test_messages():
    with pytest.raises(ValueError, match="coefficient of 'z1'"):
        sz.VaryingCoefficientRegressor("z1", "z1", "t", "subject").fit(X, y)
    with pytest.warns(sz.BoundaryWarning, match="so few visits"):
        model().fit(X.assign(subject=X.index), y)


@pytest.mark.filterwarnings("ignore::skzinb.SkzinbWarning")
@parametrize_with_checks([sz.VaryingCoefficientRegressor(time=0, subject=-1, degree=1)])
def test_estimator_checks(estimator, check):
    check(estimator)
