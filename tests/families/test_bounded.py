"""Successes out of some trials: the binomial and the beta-binomial in all their forms."""

from functools import partial

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import skzinb as sz
from skzinb._families import Hurdle, ZeroInflated
from skzinb._families.beta_binomial import BetaBinomial
from skzinb._families.binomial import Binomial
from skzinb._families.bounded_marginal import BoundedMarginal
from tests.families.exact import check_derivatives

FORMS = {
    "plain": lambda base: base,
    "latent": ZeroInflated,
    "marginal": partial(BoundedMarginal, marginal=True),
    "hurdle": Hurdle,
}
BASES = Binomial("logit"), BetaBinomial("logit")
RNG = np.random.default_rng(8)
X = pd.DataFrame({"x": RNG.normal(size=500), "z": RNG.normal(size=500), "n": RNG.integers(4, 21, 500)})
X["g"] = np.arange(500) % 2
SUCCESSES = RNG.binomial(X["n"], RNG.beta(4 * (share := special.expit(0.4 * X["x"] - 0.5)), 4 * (1 - share)))
Y = SUCCESSES * (RNG.random(500) > 0.3)


def predictors(family, logit, zero, alpha):
    return [{"mean": logit, "zero": zero, "dispersion": np.log(alpha)}[one.name] for one in family.parameters]


def exact_mass(y, n, p, log_alpha=None):
    if log_alpha is None:
        return mp.binomial(n, y) * p**y * (1 - p) ** (n - y)
    first, second = p * mp.exp(-log_alpha), (1 - p) * mp.exp(-log_alpha)
    return mp.binomial(n, y) * mp.beta(y + first, n - y + second) / mp.beta(first, second)


def exact_loglik(form, y, n, logit, *others):
    p = mp.sigmoid(logit)
    if form == "plain":
        return mp.log(exact_mass(y, n, p, *others))
    pi, mass = mp.sigmoid(others[0]), lambda k: exact_mass(k, n, p / (1 - pi * (form == "marginal")), *others[1:])
    return mp.log(pi * (y == 0) + (1 - pi) * (mass(y) if form != "hurdle" else (y > 0) * mass(y) / (1 - mass(0))))


# y, the trials, the mean part, the zero part and α.
@pytest.mark.parametrize(
    "point",
    [
        (0, 20, -0.7, 0.2, 0.3),
        (7, 20, 0.4, -0.41, 1e-12),
        (20, 20, 25.0, -30.0, 40.0),
        (1, 6, -35.0, 1.0, 0.5),
        (2, 9, -11.0, 3.0, 1e4),
        (3 * 10**8, 10**9, -0.85, -9.0, 1e-9),
    ],
    ids=str,
)
@pytest.mark.parametrize("base", BASES, ids=lambda base: base.name)
@pytest.mark.parametrize("form", FORMS)
def test_derivatives(form, base, point):
    (y, n, *values), family = point, FORMS[form](base)
    # Under a logit of -12, a hurdle's curvature in α is continued along a line, which is right to six digits.
    slack, curvature = 1e-9 + 1e-14 * n, 1e-5 if form == "hurdle" and values[0] < -12 else 1e-7
    check_derivatives(
        family,
        partial(exact_loglik, form, y, n),
        y,
        predictors(family, *values),
        n,
        slack=slack,
        digits=90,
        of_information=curvature,
    )


@pytest.mark.parametrize(("link", "inverse"), [("probit", mp.ncdf), ("cloglog", lambda eta: -mp.expm1(-mp.exp(eta)))])
def test_the_beta_binomial_s_other_links(link, inverse):
    check_derivatives(
        BetaBinomial(link), lambda eta, *alpha: mp.log(exact_mass(3, 8, inverse(eta), *alpha)), 3, [0.6, -1], 8
    )


def test_the_wall_at_the_bound_has_its_own_derivatives():
    family, y, n = FORMS["marginal"](BASES[1]), np.array([0.0, 3, 9]), np.full(3, 9.0)
    for at in np.array([[0.5, -0.502, -1], [0.5, -0.495, -1]])[..., None]:
        rows = family.derivatives(y, at, n)
        for j, step in enumerate(1e-7 * np.eye(3)[..., None]):
            up, down = family.derivatives(y, at + step, n), family.derivatives(y, at - step, n)
            assert_allclose((up.value - down.value) / 2e-7, rows.score[j], rtol=1e-5, atol=1e-5)
            assert_allclose((down.score[0] - up.score[0]) / 2e-7, rows.information[0, j], rtol=1e-5, atol=1e-3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from(BASES),
    st.sampled_from([1, 2, 20, 127, 300, 513, 4000]),
    *(st.floats(-limit, limit) for limit in (12, 6, 9)),
)
def test_the_masses_sum_to_1_with_the_stated_moments_and_tails(form, base, n, logit, zero, log_alpha):
    family, trials, k = FORMS[form](base), np.array([float(n)]), np.arange(n + 1.0)
    eta = list(np.array(predictors(family, logit, zero, np.exp(log_alpha)))[:, None])
    with np.errstate(all="ignore"):
        distribution, mean = family.distribution(eta, trials=trials), family.mean(eta, trials)
        mass, at = distribution.pmf(k), np.unique(np.linspace(0, n, 9).astype(int))
        assert_allclose([mass.sum(), mass @ k], [1, mean[0]], rtol=1e-8)
        assert_allclose(distribution.var(), mass @ (k - mean) ** 2, rtol=1e-6, atol=1e-8)
        assert_allclose(distribution.cdf(at), mass.cumsum()[at], rtol=1e-7, atol=1e-9)
        assert_allclose(distribution.sf(at - 1), mass[::-1].cumsum()[::-1][at], rtol=1e-7, atol=1e-200)
        assert distribution.ppf(1 - 1e-12) <= distribution.ppf(1) == n
        if form != "marginal" or logit + zero < -0.01:
            scores = family.derivatives(k, eta, trials).score[0]
            assert_allclose(family.expected_information(eta, trials)[0, 0], mass @ scores**2, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "betabinomial"])
def test_the_marginal_and_the_latent_fit_agree_when_both_parts_are_saturated(family):
    # The logit of (1 - π) p is not linear where that of p is, so with a slope they are different models.
    kinds = sz.ZINBMarginalRegressor, sz.ZeroInflatedRegressor
    marginal, latent = (kind("g", "1", family=family, trials="n").fit(X, Y) for kind in kinds)
    assert marginal.loglik_ == pytest.approx(latent.loglik_)
    assert_allclose(marginal.predict_interval(X), latent.predict_interval(X), rtol=1e-4)
    assert_allclose(marginal.predict(X), X["n"] * special.expit(marginal.intercept_ + marginal.coef_ * X["g"]))


def test_a_maximum_on_the_bound_is_that_of_a_constrained_optimiser():
    y = np.random.default_rng(1).binomial(X["n"], 0.8) * (X["z"] < -0.5) * (X["g"] | (X["z"] < -1))
    with pytest.warns(sz.BoundaryWarning, match="reached its limit"):
        model = sz.ZINBMarginalRegressor("x", "z", family="binomial", trials="n", prior=None).fit(X, y)
    columns = np.array([np.ones(500), X["x"], np.ones(500), X["z"]]).T

    def loss(params):
        overall, pi = special.expit((columns * params).reshape(500, 2, 2).sum(axis=2).T)
        return -np.log(
            pi * (y == 0) + (1 - pi) * stats.binom.pmf(y, X["n"], (overall / (1 - pi)).clip(0, 0.9999))
        ).sum()

    bound = optimize.LinearConstraint(columns, ub=0)
    best = optimize.minimize(loss, [-0.5, 0, -0.5, 0], method="SLSQP", constraints=bound)
    ours = model.summary().table["estimate"].to_numpy()
    assert model.converged_
    assert (columns @ ours).max() < 0
    assert_allclose([model.loglik_, -loss(ours)], -best.fun, atol=0.3)
    assert_allclose(ours, best.x, atol=0.01)

    # A new row beyond the bound keeps its mean, and still has a distribution.
    far = pd.DataFrame({"x": [0.0], "z": [30.0], "n": [9]})
    mass = model.predict_distribution(far).pmf(np.arange(10))
    assert_allclose([mass.sum(), mass @ np.arange(10)], [1, model.predict(far)[0]])
    assert mass.min() > 0


def test_bounded_and_unbounded_counts_share_a_table_and_a_deviance():
    bounded = sz.ZINBMarginalRegressor("x", "1", family="betabinomial", trials="n").fit(X, Y)
    unbounded = sz.ZINBMarginalRegressor("x", "1", exposure="n").fit(X, Y)
    table = sz.compare_models([bounded, unbounded], X, Y, cv=2)
    assert table["cv_loglik"].argmax() == table["aic"].argmin() == 0
    assert_allclose(*table["cv_deviance"], rtol=0.02)
    assert (bounded.predict_interval(X, kind="prediction")["ci_high"] <= X["n"]).all()


def test_the_boundary_tests_compare_the_binomial_s_forms():
    plain, wide = (sz.GLMRegressor("x", family=name, trials="n").fit(X, Y) for name in ("binomial", "betabinomial"))
    inflated = sz.ZeroInflatedRegressor("x", "1", family="betabinomial", trials="n").fit(X, Y)
    assert sz.dispersion_test(plain, X, Y).statistic == pytest.approx(2 * (wide.loglik_ - plain.loglik_))
    assert sz.zero_inflation_test(wide, X, Y).statistic == pytest.approx(2 * (inflated.loglik_ - wide.loglik_))
    with pytest.warns(sz.BoundaryWarning, match="family='binomial' gives the same fit"):
        sz.GLMRegressor("1", family="betabinomial", trials="n").fit(X, X["n"] // 2)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (sz.HurdleRegressor("x", family="binomial"), "needs trials="),
        (sz.GLMRegressor("x", family="betabinomial"), "needs trials="),
        (sz.ZeroInflatedRegressor("x", trials="n"), "'betabinomial'; the negative binomial family has none"),
        (sz.CountGLMRegressor("x", family="betabinomial"), r"Use GLMRegressor\(family='betabinomial'\)"),
        (sz.HurdleRegressor("x", family="betabinomial", trials="g"), "family='negbin'"),
    ],
)
def test_a_mismatch_names_what_to_use(estimator, words):
    with pytest.raises(ValueError, match=words):
        estimator.fit(X, Y)
