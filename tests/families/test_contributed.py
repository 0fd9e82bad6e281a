"""The family of the contributors' page works everywhere, with no other edit."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import skzinb as sz
from skzinb._families import FAMILIES, Hurdle, Truncated, ZeroInflated
from tests.helpers import ROOT

SOURCE = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "contributing.md").read_text("utf-8"), re.S)[1]
KINDS = sz.CountGLMRegressor, sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor, sz.HurdleRegressor
RNG = np.random.default_rng(4)
X = pd.DataFrame({"x": RNG.normal(size=600), "site": np.arange(600) // 20})
COUNTS = RNG.negative_binomial(np.exp(1.5 + 0.4 * X["x"] + RNG.normal(0, 0.2, 30)[X["site"]]) / 1.4, 1 / 2.4)
Y = COUNTS * (RNG.logistic(size=600) > -0.8 + 0.6 * X["x"]).to_numpy()


@pytest.fixture(autouse=True)
def family():
    exec(SOURCE, {"__name__": "contributed"})
    yield FAMILIES["linear_negbin"]()
    del FAMILIES["linear_negbin"]


def row_logliks(kind, params):
    mean, logit, phi = (
        np.exp(params[0] + params[1] * X["x"]),
        params[2:-1] @ [np.ones(600), X["x"]][: len(params) - 3],
        params[-1],
    )
    pi = 0 if kind is sz.CountGLMRegressor else special.expit(logit)
    counts = stats.nbinom(mean / (1 - pi * (kind is sz.ZINBMarginalRegressor)) / phi, 1 / (1 + phi))
    mass = counts.pmf(Y) * (Y > 0) / counts.sf(0) if kind is sz.HurdleRegressor else counts.pmf(Y)
    return np.log(pi * (Y == 0) + (1 - pi) * mass)


def test_it_is_one_short_file():
    assert len(SOURCE.splitlines()) < 60


@pytest.mark.parametrize("kind", KINDS)
def test_its_maximum_and_sandwich_are_those_of_scipy_s_mass(kind):
    model = kind("x", family="linear_negbin", cov_type="HC0").fit(X, Y)
    table = model.summary().table
    params = table["estimate"].to_numpy()

    def scores(at):
        steps = 1e-5 * np.eye(len(at))
        return np.array([row_logliks(kind, at + step) - row_logliks(kind, at - step) for step in steps]).T / 2e-5

    assert model.loglik_ == pytest.approx(row_logliks(kind, params).sum())
    assert_allclose(scores(params).sum(axis=0), 0, atol=1e-5)
    bread = np.linalg.inv(optimize.approx_fprime(params, lambda at: scores(at).sum(axis=0), 1e-5))
    assert_allclose(table["std_error"], np.linalg.norm(scores(params) @ bread, axis=0), rtol=1e-3)
    assert table["term"].iloc[-1] == "phi"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{"cov_type": "HC3"}, {"cov_type": "cluster", "cluster": "site"}, {"prior": "weak"}]
)
def test_its_loglik_is_that_of_its_distribution_with_any_option(kind, options):
    model = kind("s(x)", family="linear_negbin", **options).fit(X, Y)
    distribution = pickle.loads(pickle.dumps(model)).predict_distribution(X)
    assert model.converged_
    assert model.loglik_ == pytest.approx(distribution.logpmf(Y).sum())
    assert_allclose(model.predict(X), distribution.mean())
    assert np.isfinite(model.predict_interval(X[:5], kind="prediction")).all(axis=None)
    assert np.isfinite([sz.residuals(model, X, Y), sz.influence(model, X, Y)["leverage"]]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_analyses_take_it(kind):
    model = kind("x", family="linear_negbin").fit(X, Y)
    # The two tests agree only near the null.
    rows = X.assign(noise=np.sin(np.arange(600) ** 2))
    larger = kind("x + noise", family="linear_negbin").fit(rows, Y)
    ratio, score = (sz.drop1(larger, rows, Y, test=test, terms="noise")["statistic"][1:] for test in ("chi2", "score"))
    assert_allclose(score, ratio, rtol=0.1)
    assert sz.dispersion_test(model, X, Y).statistic == pytest.approx(
        2 * (model.loglik_ - kind("x", family="poisson").fit(X, Y).loglik_)
    )
    assert_allclose(sz.fit_many(model, X, Y[:, None])["std_error"], model.summary().table["std_error"], rtol=1e-5)
    assert np.isfinite(sz.profile_intervals(model, X, Y)[["ci_low", "ci_high"]]).all(axis=None)


def test_its_deviances_are_measured_from_the_best_means():
    model = sz.CountGLMRegressor("x", family="linear_negbin").fit(X, COUNTS)

    def best(y):
        def loss(log_mean):
            return -np.sum(stats.nbinom.logpmf(y, np.exp(log_mean) / model.dispersion_, 1 / (1 + model.dispersion_)))

        return -optimize.minimize_scalar(loss, bounds=(-40, 6), options={"xatol": 1e-9}).fun

    saturated = sum(best(y) * count for y, count in zip(*np.unique(COUNTS, return_counts=True), strict=True))
    assert_allclose([model.deviance_, model.null_deviance_], 2 * (saturated - np.array([model.loglik_, best(COUNTS)])))
    assert (sz.residuals(model, X, COUNTS) ** 2).sum() == pytest.approx(model.deviance_)


def test_a_random_intercept_s_likelihood_is_the_integral():
    model = sz.CountGLMRegressor("x", family="linear_negbin", random_intercept="site").fit(X, COUNTS)
    grid, phi = np.linspace(-8, 8, 801)[:, None], model.dispersion_
    mean = np.exp(model.intercept_ + model.coef_[0] * X["x"].to_numpy() + model.random_sd_ * grid)
    joint = stats.nbinom.logpmf(COUNTS, mean / phi, 1 / (1 + phi)).reshape(801, 30, 20).sum(axis=2)
    assert model.loglik_ == pytest.approx(special.logsumexp(joint, axis=0, b=0.02 * stats.norm.pdf(grid)).sum())


@pytest.mark.parametrize("wrap", [lambda base: base, ZeroInflated, Hurdle, Truncated])
@pytest.mark.parametrize("log_mean", [0.9, 6.0])
def test_the_default_expected_information_is_the_mean_squared_score(family, wrap, log_mean):
    family, y = wrap(family), np.arange(1.0 * (wrap is Truncated), 2000)
    eta = [np.full(1, {"mean": log_mean, "zero": -0.3, "dispersion": 0.5}[one.name]) for one in family.parameters]
    mass, scores = family.distribution(eta).pmf(y), family.derivatives(y, eta).score
    assert family.expected_information(eta)[0, 0] == pytest.approx(mass @ scores[0] ** 2, rel=1e-9)
