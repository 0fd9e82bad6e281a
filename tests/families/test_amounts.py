"""Amounts with exact zeros: the Tweedie and the two-part models."""

from functools import partial

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

import skzinb as sz
from skzinb._families import Scaled
from skzinb._families.amount_hurdle import AmountHurdle, EventHurdle
from skzinb._families.glm import Gamma
from skzinb._families.lognormal import Lognormal
from skzinb._families.tweedie import ScaledTweedie, Tweedie
from tests.families.exact import check_derivatives

TWEEDIE = ScaledTweedie(Tweedie("log"))
TWO_PARTS = [
    kind(base, link)
    for kind, link in ((AmountHurdle, "logit"), (EventHurdle, "cloglog"))
    for base in (Scaled(Gamma("log")), Lognormal())
]
MODELS = [
    sz.GLMRegressor("x", family="tweedie"),
    *(sz.HurdleRegressor("x", family=one) for one in ("gamma", "lognormal")),
]
RNG = np.random.default_rng(9)
X = pd.DataFrame({"x": RNG.normal(size=800), "t": RNG.uniform(0.2, 3, 800)})
Y = RNG.gamma(2 * RNG.poisson(X["t"] * np.exp(0.3 * X["x"] - 0.5))) * 50 * np.exp(0.2 * X["x"].to_numpy())


def exact_tweedie(y, log_mu, log_phi, power):
    mu, phi, shape = mp.exp(log_mu), mp.exp(log_phi), (2 - power) / (power - 1)
    rate, scale = mu ** (2 - power) / ((2 - power) * phi), phi * (power - 1) * mu ** (power - 1)
    if not y:
        return -rate
    peak, step = int(y ** (2 - power) / ((2 - power) * phi) + 0.3), mp.log(rate) + shape * mp.log(y / scale)
    reach = 15 + int(9 * (peak * round(float(power) - 1, 3)) ** 0.5)
    logs = [j * step - mp.loggamma(j + 1) - mp.loggamma(j * shape) for j in range(max(peak - reach, 1), peak + reach)]
    return mp.log(mp.fsum(map(mp.exp, logs)) / y) - rate - y / scale


# y, μ, φ and the power.
@pytest.mark.parametrize(
    "point",
    [
        (0, 3, 2, 1.4),
        (2.5, 3, 0.8, 1.5),
        (1e-9, 40, 5, 1.7),
        (3e7, 1e3, 2e4, 1.2),
        (7.2, 5, 1.1, 1.01),
        (2, 3, 0.7, 1.99),
    ],
    ids=str,
)
def test_the_tweedie_s_derivatives(point):
    y, arguments = point[0], [*np.log(point[1:3]), point[3]]
    check_derivatives(TWEEDIE, partial(exact_tweedie, mp.mpf(y)), y, arguments, slack=1e-8, digits=45)


def exact_two_part(family, y, log_mean, zero, log_dispersion):
    has_events, dispersion = isinstance(family, EventHurdle), mp.exp(log_dispersion)
    positive = -mp.expm1(-mp.exp(zero)) if has_events else mp.sigmoid(-zero)
    mean = mp.exp(log_mean) * (mp.exp(zero) / positive if has_events else 1)
    if not y:
        return mp.log(1 - positive)
    if isinstance(family.base, Lognormal):
        return mp.log(positive * mp.npdf(mp.log(y), mp.log(mean) - dispersion / 2, mp.sqrt(dispersion)) / y)
    ratio = y / (mean * dispersion)
    return mp.log(positive / y) + mp.log(ratio) / dispersion - ratio - mp.loggamma(1 / dispersion)


@pytest.mark.parametrize("point", [(0, 1, 0.5, -1), (4, 1, 0.5, -1), (1e-9, 9, -25, 3), (1e8, 18.42, 3, -12)], ids=str)
@pytest.mark.parametrize("family", TWO_PARTS, ids=lambda family: f"{family.name} {family.base.label}")
def test_the_two_part_derivatives(family, point):
    check_derivatives(family, partial(exact_two_part, family, mp.mpf(point[0])), point[0], point[1:], slack=1e-8)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from([TWEEDIE] * 3 + TWO_PARTS),
    st.floats(-9, 9),
    st.floats(-3, 7),
    st.floats(1.05, 1.8),
    st.floats(-4, 1),
)
def test_the_density_integrates_to_1_with_the_stated_moments_and_tails(family, log_mu, log_rate, power, log_dispersion):
    eta = [log_mu, min(log_rate, 2), log_dispersion]
    eta = [log_mu, (2 - power) * log_mu - log_rate, power] if family is TWEEDIE else eta
    eta, shares = list(np.array(eta)[:, None]), np.array([1e-9, 0.1, 0.5, 0.9, 1 - 1e-9])
    with np.errstate(all="ignore"):
        distribution, mean = family.distribution(eta), family.mean(eta)[0]
        zero = distribution.pmf(0)[0]
        quantiles = distribution.ppf(zero + (1 - zero) * shares)
        assert_allclose(distribution.cdf(quantiles), zero + (1 - zero) * shares, atol=1e-9)
        logs = np.linspace(*np.log(quantiles[[0, -1]]), 4001)
        mass = distribution.pdf(y := np.exp(logs)) * y * (logs[1] - logs[0])
        assert_allclose([zero + mass.sum(), mass @ y], [1, mean], rtol=2e-5)
        assert_allclose(mass @ y**2 - mean**2, distribution.var(), rtol=5e-3)
        assert_allclose(distribution.sf(y[::500]), (mass[::-1].cumsum()[::-1] - mass / 2)[::500], atol=1e-4)
        assert_allclose(family.derivatives(y[::500], eta).value, distribution.logpdf(y[::500]), rtol=1e-8, atol=1e-8)
        if family is not TWEEDIE:
            scores = np.array(family.derivatives(np.append(0, y), eta).score[:2])
            expected, cells = scores * np.append(zero, mass) @ scores.T, family.expected_information(eta)
            assert_allclose(np.ravel([cells[0, 0], cells[0, 1], cells[1, 1]]), expected[np.triu_indices(2)], 1e-4, 1e-5)


def test_a_fixed_power_gives_scikit_learn_s_fit_and_weights_are_precisions():
    rates, options = Y / X["t"], {"power": 1.3, "sample_weight": X["t"]}
    model = sz.GLMRegressor("x", family="tweedie", power=1.3, weights="t").fit(X, rates)
    theirs = TweedieRegressor(power=1.3, alpha=0, solver="newton-cholesky", tol=1e-10).fit(X[["x"]], rates, X["t"])
    assert_allclose(mean := model.predict(X), theirs.predict(X[["x"]]), rtol=1e-6)
    assert model.deviance_ == pytest.approx(mean_tweedie_deviance(rates, mean, **options) * X["t"].sum())
    assert 1 - model.deviance_ / model.null_deviance_ == pytest.approx(d2_tweedie_score(rates, mean, **options))
    assert model.score(X, rates) == pytest.approx(d2_tweedie_score(rates, mean, **options | {"power": 1.5}))
    distribution = model.predict_distribution(X)
    assert_allclose(distribution.var(), model.dispersion_ * mean**model.power_ / X["t"])
    assert distribution.logpdf(rates).sum() == pytest.approx(model.loglik_)
    rescaled = sz.GLMRegressor("x", family="tweedie", power=1.3, weights="t").fit(X.assign(t=X["t"] * 1e-3), rates)
    assert_allclose(rescaled.summary().table["std_error"][:2], model.summary().table["std_error"][:2], rtol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.family)
def test_the_mean_is_proportional_to_the_exposure_and_to_the_units(model):
    model = type(model)(**model.get_params() | {"exposure": "t"})
    mean, score, table = model.fit(X, Y).predict(X), model.score(X, Y), model.summary().table
    assert_allclose(model.predict(X.assign(t=X["t"] / 100)), mean / 100)
    # These amounts are not lognormal.
    assert model.family == "lognormal" or mean.sum() == pytest.approx(Y.sum(), rel=0.05)
    null = X["t"] * (Y / X["t"] ** 0.5).sum() / (X["t"] ** 0.5).sum()
    assert score == pytest.approx(1 - np.divide(*(mean_tweedie_deviance(Y, one, power=1.5) for one in (mean, null))))
    for factor in (1e-8, 1e8):
        assert_allclose(model.fit(X, Y * factor).predict(X), mean * factor, rtol=1e-5)
        assert_allclose(model.summary().table["std_error"][:2], table["std_error"][:2], rtol=1e-4)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.family)
def test_diagnostics_of_the_true_model(model):
    y = type(model)(**model.get_params()).fit(X, Y).predict_distribution(X).rvs(random_state=0)
    model = type(model)(**model.get_params()).fit(X, y)
    assert stats.kstest(sz.residuals(model, X, y, kind="quantile", random_state=0), "norm").pvalue > 0.05
    limits = model.predict_interval(X[:300], kind="prediction", level=0.8)
    assert np.mean(y[:300] > limits["ci_high"]) == pytest.approx(0.1, abs=0.04)
    zeros = sz.marginal_effects(model, X, effect="prediction", outcome="zero")["estimate"].item()
    assert zeros == pytest.approx(np.mean(y == 0), abs=0.02)
    table = sz.compare_models([model], X, y, cv=None)
    assert table["expected_zeros"].item() == pytest.approx(800 * zeros)


def test_a_new_group_s_mean_averages_over_its_rate_of_events():
    rng, rows = np.random.default_rng(3), X.assign(site=np.arange(800) // 40)
    y = rng.gamma(2 * rng.poisson(rows["t"] * rng.lognormal(-1, 1, 20)[rows["site"]]))
    model = sz.HurdleRegressor("1", "(1 | site)", family="gamma", exposure="t").fit(rows, y)
    expected = 2 * np.exp(model.intercept_ + model.zero_intercept_ + model.random_sds_["sd"].item() ** 2 / 2)
    assert model.predict(rows[:1].assign(site=-1, t=2)).item() == pytest.approx(expected, rel=1e-6)


def test_a_level_of_zeros_is_stabilised_and_a_power_at_its_end_is_reported():
    rows = X.assign(none=(Y == 0) & (X["x"] > 1))
    for model in MODELS:
        with pytest.warns(sz.BoundaryWarning, match="Separation"):
            fitted = type(model)(**model.get_params() | {"mean": "x + none"}).fit(rows, Y)
        assert fitted.stabilized_
        assert np.isfinite(fitted.predict_interval(rows)).all(axis=None)
    with pytest.warns(sz.BoundaryWarning, match="end of its range"):
        model = sz.GLMRegressor("x", family="tweedie").fit(X, np.random.default_rng(0).lognormal(X["x"]))
    assert model.converged_
    assert model.power_ == pytest.approx(1.99)


def test_counts_and_amounts_are_never_ranked_together():
    y = np.round(Y / 50)
    counts, amounts = (sz.HurdleRegressor("x", family=name).fit(X, y) for name in ("negbin", "gamma"))
    for other in (counts, sz.GLMRegressor("x").fit(X, y)):
        with pytest.raises(ValueError, match="do not compare"):
            sz.compare_models([amounts, other], X, y)
        assert "AIC" not in sz.side_by_side([amounts, other]).to_text()


@pytest.mark.parametrize(
    ("estimator", "shift", "words"),
    [
        (sz.GLMRegressor("x", family="gamma"), 0, "use family='tweedie', or HurdleRegressor"),
        (sz.HurdleRegressor("x", family="lognormal"), -1, "family='gaussian'"),
        (sz.ZeroInflatedRegressor("x", family="gamma"), 0, r"HurdleRegressor\(family='gamma'\)"),
        (sz.GLMRegressor("x", family="tweedie", power=2), 0, "between 1 and 2"),
        (sz.GLMRegressor("x", power=1.5), 0, "for family='tweedie'"),
    ],
)
def test_a_mismatch_names_what_to_use(estimator, shift, words):
    with pytest.raises(ValueError, match=words):
        estimator.fit(X, Y + shift)
