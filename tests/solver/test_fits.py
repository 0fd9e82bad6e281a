"""Boundaries, scale, large data, smoothing and random intercepts."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, load, quiet


def test_a_year_beside_its_square_and_cube():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.integers(1990, 2025, 400)})
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + np.sin(X["year"] / 9))))
    raw, tidy = (sz.CountGLMRegressor(terms).fit(X, y) for terms in ("year + I(year**2) + I(year**3)", "poly(year, 3)"))
    assert raw.loglik_ == pytest.approx(tidy.loglik_, abs=1e-6)
    assert_allclose(raw.predict_interval(X), tidy.predict_interval(X), rtol=1e-5)
    assert raw.summary().table["statistic"][3] == pytest.approx(tidy.summary().table["statistic"][3], rel=1e-5)


@pytest.mark.parametrize(("mean", "alpha"), [(1e11, 1e-10), (1e11, 0.3), (1e5, 300)])
def test_extreme_counts_and_dispersions(mean, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    model = sz.CountGLMRegressor().fit(X, rng.poisson(mean * np.exp(0.1 * X[:, 0]) * rng.gamma(1 / alpha, alpha, 4000)))
    table = model.summary().table
    assert (np.abs(table["estimate"] - [np.log(mean), 0.1, alpha]) < 4 * table["std_error"]).all()


def test_rare_events_are_not_taken_for_separation():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300_000)})
    y = X.index.isin([5, 6]).astype(int)
    assert sz.CountGLMRegressor(family="poisson").fit(X, y).summary().table["std_error"].notna().all()


def test_many_rows_and_levels_match_scikit_learn():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=70_000), "g": pd.Categorical(rng.integers(120, size=70_000))})
    y = rng.poisson(np.exp(0.3 * X["x"] + np.sin(X["g"].astype(int))))
    design = pd.get_dummies(X, drop_first=True, dtype=float)
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(design, y)
    assert_allclose(sz.CountGLMRegressor(family="poisson").fit(X, y).coef_, expected.coef_, atol=1e-7)


def test_large_data_that_lack_inflation_or_have_a_rare_empty_level():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=40_000), "rare": np.arange(40_000) < 3})
    y = rng.binomial(6, special.expit(X["x"] / 3)) * ~X["rare"]
    with pytest.warns(sz.BoundaryWarning, match="'rare'.*no excess zeros.*no overdispersion"):
        model = sz.ZeroInflatedRegressor(zero="1", prior=None).fit(X, y)
    assert model.loglik_ == pytest.approx(
        sz.CountGLMRegressor("x", family="poisson").fit(X[3:], y[3:]).loglik_, abs=1e-5
    )


@pytest.mark.parametrize("kind", [sz.ZINBMarginalRegressor, sz.ZeroInflatedRegressor, sz.HurdleRegressor])
def test_rows_whose_pi_goes_to_one_are_predicted_zero(kind):
    X, y = sz.datasets.make_caries(random_state=0)
    X["none"] = (y == 0) & (X.index < 60)
    with pytest.warns(sz.BoundaryWarning, match="'none'.*predicted 0"):
        model = kind("hygiene", "none", prior=None).fit(X, y)
    with pytest.warns(sz.ExtrapolationWarning, match="coefficient that diverged"):
        assert model.predict(X[X["none"]]).max() < 1e-10
    for interval in ("confidence", "prediction"):
        with pytest.warns(sz.ExtrapolationWarning, match=f"for {X['none'].sum()} of"):
            assert_array_equal(model.predict_interval(X, kind=interval)["ci_high"].isna(), X["none"])
    rest = kind("hygiene", "1").fit(X[~X["none"]], y[~X["none"]])
    assert_allclose(*(own.summary().table.dropna()[["estimate", "std_error"]] for own in (model, rest)), rtol=1e-5)


def test_running_out_of_steps_is_not_convergence():
    X, y = sz.datasets.make_marginal_zinb(random_state=0)
    with pytest.warns(sz.ConvergenceWarning, match="max_iter"):
        assert not sz.ZINBMarginalRegressor(max_iter=1, n_starts=1).fit(X, y).converged_


@pytest.mark.parametrize("n_knots", [4, 7])
@pytest.mark.parametrize("through_pipeline", [False, True])
def test_a_sparse_tail_stays_on_the_scale_of_the_data(n_knots, through_pipeline):
    X, y = sz.datasets.make_caries(1500, random_state=4)
    X.loc[:5, "sugar"], options = [480, 560, 700, 900, 1000, 1100], {"n_knots": n_knots, "knots": "uniform"}
    formula = "hygiene + spline(sugar, by=age_group)"
    model = make_pipeline(sz.SplineFeatures(formula, **options), sz.ZINBMarginalRegressor())
    with quiet():
        predicted = cross_val_predict(
            model if through_pipeline else sz.ZINBMarginalRegressor(formula, **options),
            X,
            y,
            cv=KFold(shuffle=True, random_state=0),
        )
    assert predicted.max() < 10 * y.max()


def test_a_well_determined_slope_is_extrapolated_and_a_vague_one_is_held():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 1))
    model = sz.CountGLMRegressor(family="poisson").fit(X, rng.poisson(np.exp(1 + X[:, 0])))
    assert_allclose(np.log(model.predict([[8]])), model.intercept_ + 8 * model.coef_)
    with pytest.warns(sz.ExtrapolationWarning, match="1 of 1 rows"):
        assert_allclose(model.predict([[500]]), model.predict(X).max())


def test_rows_without_exposure_add_nothing():
    X = load("ships")
    model, exposed = sz.CountGLMRegressor("type", family="poisson", exposure="service"), X.query("service > 0")
    full, part = clone(model).fit(X, X["incidents"]), clone(model).fit(exposed, exposed["incidents"])
    assert (full.bic_, full.n_obs_) == (part.bic_, 34)
    assert full.predict(X.query("service == 0")).max() < 1e-300


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_gaussian_smoothing_maximises_the_restricted_likelihood(unit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(150)})
    y = np.sin(5 * X["x"]) + rng.normal(0, 0.4, 150)
    basis = SplineTransformer(n_knots=8).fit_transform(X)
    differences = np.diff(np.eye(10), 2, axis=0)

    def at(log_lambda):
        matrix = basis.T @ basis + np.exp(log_lambda) * differences.T @ differences
        fitted = basis @ np.linalg.solve(matrix, basis.T @ y)
        return 148 * np.log(y @ (y - fitted)) + np.linalg.slogdet(matrix)[1] - 8 * log_lambda, fitted

    expected = at(optimize.minimize_scalar(lambda own: at(own)[0], bounds=(-10, 10)).x)[1]
    assert_allclose(sz.GLMRegressor("s(x)").fit(X, y * unit).predict(X) / unit, expected, atol=2e-3)


def test_cyclic_and_varying_smooths_recover_their_curves():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"hour": rng.integers(24, size=4000), "t": rng.random(4000), "z": rng.normal(size=4000)})
    truth = 1 + 0.5 * np.sin(X["hour"] * np.pi / 12) + X["z"] * np.sin(3 * X["t"]) / 2
    model = sz.CountGLMRegressor("s(hour, period=24) + s(t, by=z)", family="poisson").fit(X, rng.poisson(np.exp(truth)))
    assert np.std(np.log(model.predict(X)) - truth) < 0.1 * truth.std()
    assert_allclose(model.predict(X.assign(hour=X["hour"] + 24)), model.predict(X))


def test_a_smooth_needs_only_two_values():
    X = load("biochemists")
    assert sz.CountGLMRegressor("s(fem)").fit(X, X["art"]).aic_ == pytest.approx(
        sz.CountGLMRegressor("fem").fit(X, X["art"]).aic_, abs=1e-4
    )


@pytest.mark.parametrize("kind", ["marginal", "latent", "binomial"])
def test_random_intercepts_against_direct_integration(kind):
    X = load("salamanders").query("sample < 3")
    y, options = X["count"], {"mean": "mined", "random_intercept": "site"}
    if kind == "binomial":
        model, y = sz.GLMRegressor(family="binomial", **options), y > 0
    else:
        model = (sz.ZINBMarginalRegressor if kind == "marginal" else sz.ZeroInflatedRegressor)(
            zero="cover", family="poisson", **options
        )
    table, nodes = model.fit(X, y).summary().table, np.linspace(-7, 7, 281)[:, None]

    def loglik(params):
        eta = params[0] + params[1] * (X["mined"] == "yes").to_numpy() + params[-1] * nodes
        if kind == "binomial":
            rows = stats.bernoulli.logpmf(y, special.expit(eta))
        else:
            pi = special.expit(params[2] + params[3] * X["cover"].to_numpy())
            rows = np.log(
                pi * (y == 0).to_numpy()
                + (1 - pi) * stats.poisson.pmf(y, np.exp(eta) / (1 - pi * (kind == "marginal")))
                + 1e-300
            )
        groups = np.exp(rows @ pd.get_dummies(X["site"]).to_numpy(float))
        return np.log(integrate.trapezoid(groups * stats.norm.pdf(nodes), nodes[:, 0], axis=0)).sum()

    best, steps = table["estimate"].to_numpy(), 1e-3 * np.eye(len(table))
    assert model.loglik_ == pytest.approx(loglik(best), abs=1e-4)
    assert_allclose([(loglik(best + a) - loglik(best - a)) / 2e-3 for a in steps], 0, atol=2e-3)
    hessian = [
        [loglik(best + a + b) - loglik(best + a - b) - loglik(best - a + b) + loglik(best - a - b) for a in steps]
        for b in steps
    ]
    assert_allclose(table["std_error"], np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / 4e-6))), rtol=2e-3)


def test_known_and_new_groups():
    X = load("epil")
    model = sz.CountGLMRegressor("spline(lbase, n_knots=2)", exposure="age", random_intercept="subject").fit(
        X, X["seizures"]
    )
    new = X.assign(subject=-1)
    assert_allclose(
        np.log(model.predict(X) / model.predict(new)), model.random_effects_[X["subject"]] - model.random_sd_**2 / 2
    )
    assert_allclose(model.predict_distribution(new).mean(), model.predict(new))


def test_a_group_variance_of_zero_is_a_boundary():
    X = load("epil")
    X = pd.concat([X.assign(copy=k) for k in range(3)])
    with pytest.warns(sz.BoundaryWarning, match="leaving out random_intercept"):
        model = sz.CountGLMRegressor("lbase", random_intercept="copy").fit(X, X["seizures"])
    assert model.random_sd_ == 0
    assert model.loglik_ == pytest.approx(sz.CountGLMRegressor("lbase").fit(X, X["seizures"]).loglik_)


def test_models_survive_a_new_process_and_keep_no_rows(tmp_path):
    X, y = sz.datasets.make_caries(20_000, random_state=0)
    models = [kind("scale(hygiene) + spline(sugar, by=age_group, n_knots=3)").fit(X, y) for kind in COUNT_ESTIMATORS]
    joblib.dump(models, tmp_path / "models")
    assert (tmp_path / "models").stat().st_size < 80_000
    X[:5].to_pickle(tmp_path / "X")
    script = (
        "import joblib, pandas; joblib.dump([m.predict(pandas.read_pickle('X')) for m in joblib.load('models')], 'out')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(joblib.load(tmp_path / "out"), [model.predict(X[:5]) for model in models])


def test_concurrent_fits_agree_with_serial_ones():
    def coefficients(n):
        return (
            sz.ZINBMarginalRegressor("x1 + x2 + spline(s, n_knots=3)", "z1")
            .fit(*sz.datasets.make_marginal_zinb(n, random_state=n))
            .coef_
        )

    sizes = [800, 40_000, 900, 41_000]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(coefficients, sizes)), list(map(coefficients, sizes)))
