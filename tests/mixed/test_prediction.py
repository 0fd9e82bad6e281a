"""Known and new groups: means, distributions, draws, effects and scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import skzinb as sz
from tests.helpers import quiet
from tests.mixed.helpers import schools

X, y = schools()
NODES = np.linspace(-8, 8, 8001)
WEIGHTS = stats.norm.pdf(NODES) * (NODES[1] - NODES[0])


@pytest.fixture(scope="module")
def model():
    return sz.CountGLMRegressor("x + (x | school) + (1 | district) + (1 | rater)").fit(X, y)


def test_each_term_is_known_or_new_by_itself(model):
    effects, sds = model.group_effects_.set_index(["group", "level", "term"])["estimate"], model.random_sds_["sd"]
    rows = pd.DataFrame({"x": 2.0, "school": [5, 99, 5], "district": 1, "rater": ["A", "A", "Z"]})
    known = effects["school", 5, "Intercept"] + 2 * effects["school", 5, "x"], effects["rater", "A", "Intercept"]
    variance = sds[0] ** 2 + 4 * sds[1] ** 2 + 4 * sds[0] * sds[1] * model.random_correlations_["correlation"][0]
    added = (
        np.array([sum(known), known[1] + variance / 2, known[0] + sds[3] ** 2 / 2])
        + effects["district", 1, "Intercept"]
    )
    assert_allclose(np.log(model.predict(rows)), model.intercept_ + 2 * model.coef_[0] + added)
    assert_allclose(model.predict_distribution(rows).mean(), model.predict(rows))


def test_draws_share_a_new_groups_effects(model):
    rows = pd.DataFrame({"x": 0.0, "school": [98, 98, 99, 5], "district": 1, "rater": "A"})
    draws = model.predict_distribution(rows).rvs((40_000, 4), random_state=0)
    covariance, mean = np.cov(draws.T), model.predict(rows)
    assert_allclose(draws.mean(axis=0), mean, rtol=0.02)
    assert covariance[0, 1] == pytest.approx(mean[0] ** 2 * np.expm1(model.random_sds_["sd"][0] ** 2), rel=0.1)
    assert np.abs(covariance[0, 2:]).max() < 0.06 * covariance[0, 1]


@pytest.mark.parametrize("level", [0.5, 400, 1e6])
def test_a_new_groups_distribution_is_accurate_at_any_count(level):
    rng = np.random.default_rng(12)
    counts = rng.poisson(level * np.exp(rng.normal(0, 1, 24)[X["school"]]))
    model = sz.CountGLMRegressor("1 + (1 | school)", family="poisson").fit(X, counts)
    distribution = model.predict_distribution(new := pd.DataFrame({"school": [-1]}))
    k = np.exp(model.intercept_ + model.random_sd_ * np.linspace(-3, 4, 8)).round()[:, None]
    nodes = np.linspace(-8, 8, 80_001)
    given, weights = stats.poisson(np.exp(model.intercept_ + model.random_sd_ * nodes)), stats.norm.pdf(nodes) * 2e-4
    assert_allclose(distribution.pmf(k)[:, 0], given.pmf(k) @ weights, rtol=1e-5)
    assert_allclose(distribution.sf(k[2:6:3])[:, 0], given.sf(k[2:6:3]) @ weights, rtol=1e-5)
    limits = model.predict_interval(new, kind="prediction").iloc[0]
    assert limits["ci_low"] <= distribution.ppf(0.025) < distribution.ppf(0.975) <= limits["ci_high"]


@pytest.mark.parametrize("kind", [sz.ZINBMarginalRegressor, sz.ZeroInflatedRegressor, sz.HurdleRegressor])
@pytest.mark.parametrize("mean", ["1", "(1 | district)"])
def test_new_groups_in_the_zero_part(kind, mean):
    rng = np.random.default_rng(5)
    pi = special.expit(rng.normal(-0.5, 1, 24))[X["school"]]
    level = 150 * np.exp(0.2 * np.sin(X["district"]) * (mean != "1"))
    counts = rng.poisson(level * (0.6 / (1 - pi) if kind is sz.ZINBMarginalRegressor else 1)) * (
        rng.random(len(X)) > pi
    )
    model = kind(mean, "(1 | school)", family="poisson").fit(X, counts)
    *sd, zero_sd = model.random_sds_["sd"]
    step = 16 if sd else 1
    nodes, weights = NODES[::step], WEIGHTS[::step] * step
    pi = special.expit(model.zero_intercept_ + zero_sd * nodes)[:, None]
    mu = np.exp(model.intercept_ + (sd[0] * nodes if sd else np.zeros(1))) / (
        1 - pi * (kind is sz.ZINBMarginalRegressor)
    )

    def average(values):
        return weights @ values @ (weights if sd else np.ones(1))

    distribution = model.predict_distribution(row := pd.DataFrame({"school": [-1], "district": -1}))
    expected = [average(pi * (k == 0) + (1 - pi) * stats.poisson.pmf(k, mu)) for k in (0, 120, 150, 190)]
    assert_allclose(distribution.pmf(np.array([[0], [120], [150], [190]]))[:, 0], expected, rtol=1e-4)
    assert_allclose([model.predict(row), distribution.mean()], average((1 - pi) * mu), rtol=1e-6)
    assert_allclose(distribution.var(), average((1 - pi) * mu * (1 + mu)) - distribution.mean() ** 2, rtol=1e-4)
    assert_allclose(distribution.structural_zero_probability, weights @ pi)


def test_new_groups_of_other_families():
    row = pd.DataFrame({"school": [-1], "n": 300, "w": 4})
    normal = sz.GLMRegressor("(1 | school)", weights="w").fit(X, X["amount"])
    ours, exact = (
        normal.predict_distribution(row),
        stats.norm(normal.intercept_, np.hypot(normal.random_sd_, normal.dispersion_**0.5 / 2)),
    )
    assert_allclose(
        [ours.cdf(0.3), ours.pdf(0.3), ours.ppf(0.9)],
        np.c_[[exact.cdf(0.3), exact.pdf(0.3), exact.ppf(0.9)]],
        rtol=1e-6,
    )

    gamma = sz.GLMRegressor("(1 | school)", family="gamma", link="log").fit(X, np.exp(X["amount"]))
    given = stats.gamma(
        1 / gamma.dispersion_, scale=gamma.dispersion_ * np.exp(gamma.intercept_ + gamma.random_sd_ * NODES)
    )
    assert given.cdf(gamma.predict_distribution(row).ppf(0.99)) @ WEIGHTS == pytest.approx(0.99, abs=1e-6)

    successes = np.random.default_rng(0).binomial(300, special.expit(np.sin(X["school"]) * 2))
    binomial = sz.GLMRegressor("(1 | school)", family="binomial", trials="n").fit(X.assign(n=300), successes)
    given, k = (
        stats.binom(300, special.expit(binomial.intercept_ + binomial.random_sd_ * NODES)),
        np.c_[[0, 7, 150, 300]],
    )
    assert_allclose(binomial.predict_distribution(row).pmf(k)[:, 0], given.pmf(k) @ WEIGHTS, rtol=1e-4)
    assert binomial.predict(row).item() == pytest.approx(given.mean() @ WEIGHTS)


def test_marginal_effects_average_over_the_groups_that_are_not_named(model):
    def predictions(rows=X, **options):
        return sz.marginal_effects(model, rows, effect="prediction", **options)

    new = X.assign(school=-1, district=-1, rater="new")
    assert predictions()["estimate"].item() == pytest.approx(model.predict(new).mean())
    # A school brings its district along.
    named = [model.predict(new.assign(school=k, district=k // 3)).mean() for k in (2, 7)]
    assert_allclose(predictions(at={"school": [2, 7]})["estimate"], named)
    assert sz.marginal_effects(model, X, variables={"school": [2, 7]}, effect="ratio")[
        "estimate"
    ].item() == pytest.approx(named[1] / named[0])
    assert_allclose(
        predictions(by="rater")["estimate"],
        pd.Series(model.predict(new.assign(rater=X["rater"]))).groupby(X["rater"]).mean(),
    )
    one, figures = predictions(X[:1], by="school"), ["estimate", "std_error", "ci_low", "ci_high"]
    assert_allclose(one[figures], model.predict_interval(X[:1].assign(rater="new"))[figures], rtol=1e-6)
    # Within one row, a ratio of two raters' means rests on their effects alone.
    ratio = sz.marginal_effects(model, X[:1], variables={"rater": ["A", "B"]}, effect="ratio")
    assert 0.05 < ratio["std_error"].item() / ratio["estimate"].item() < 0.15
    for options, message in (
        ({"at": {"school": 77}}, "knows no group 77"),
        ({"by": "school", "method": "bootstrap"}, "method='delta'"),
    ):
        with pytest.raises(ValueError, match=message):
            predictions(**options)
    with pytest.raises(ValueError, match="same for every 'school'"):
        sz.curve(model, X, "x", by="school")
    with pytest.raises(ValueError, match="alone names no group of 'treated:rater'"):
        sz.marginal_effects(sz.CountGLMRegressor("x + (1 | treated:rater)").fit(X, y), X, by="rater")


def test_the_scorer_is_the_predictive_density_of_held_out_rows():
    train, test = (
        X[:480],
        X[480:].assign(school=lambda rows: rows["school"].where(rows["school"] < 12, rows["school"] + 50)),
    )
    model = sz.GLMRegressor("x + (x | school)", variance_components="ml").fit(train, train["amount"])
    sds, correlation = model.random_sds_["sd"].to_numpy(), model.random_correlations_["correlation"][0]
    covariance = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]

    def loglik(rows):
        Z = np.c_[np.ones(len(rows)), rows["x"]]
        V = Z @ covariance @ Z.T * np.equal.outer(*[rows["school"].to_numpy()] * 2) + model.dispersion_ * np.eye(
            len(rows)
        )
        return stats.multivariate_normal(model.intercept_ + model.coef_[0] * rows["x"], V).logpdf(rows["amount"])

    assert sz.log_likelihood_scorer(model, train, train["amount"]) * 480 == pytest.approx(loglik(train))
    assert sz.log_likelihood_scorer(model, test, test["amount"]) * 120 == pytest.approx(
        loglik(pd.concat([train, test])) - loglik(train)
    )


@pytest.mark.parametrize("cv", [KFold(3, shuffle=True, random_state=0), GroupKFold(3)])
def test_random_effects_win_on_held_out_rows_and_groups(cv):
    options = {
        "cv": list(cv.split(X, y, X["school"] if isinstance(cv, GroupKFold) else None)),
        "scoring": sz.log_likelihood_scorer,
    }
    with quiet():
        plain, mixed = (
            cross_val_score(sz.CountGLMRegressor(f"x {random}"), X, y, **options)
            for random in ("", "+ (x | school) + (1 | rater)")
        )
    assert (mixed > plain + 0.05).all()
