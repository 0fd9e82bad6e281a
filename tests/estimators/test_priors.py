"""The weak prior: when it acts, what it is, and that everything after the fit works under it."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import skzinb as sz
from skzinb._analysis.binding import Model
from skzinb._core.threads import numerics
from skzinb._solver.refitting.refit import refit, restack
from tests.helpers import COUNT_ESTIMATORS, load, quiet

MIXTURES = [sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor]
allow_separation = pytest.mark.filterwarnings("ignore::skzinb.BoundaryWarning")


def weakly_inflated(seed, n=150, n_levels=3):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.random(n), "site": np.arange(n) % 15})
    X["g"], X["t"] = [f"g{i}" for i in rng.permutation(n) % n_levels], rng.uniform(0.5, 2, n)
    mean = np.exp(0.8 + 0.4 * X["x"] + rng.normal(0, 0.4, 15)[X["site"]]) * rng.gamma(2, 0.5, n)
    return X, rng.poisson(mean) * (rng.random(n) > 0.08)


def with_empty_level(seed, **options):
    X, y = weakly_inflated(seed, **options)
    return X, y * (X["g"] != "g1").to_numpy()


@pytest.mark.parametrize("kind", MIXTURES)
@pytest.mark.parametrize("response", ["emergency", "hospital", "ovisits", "nvisits"])
def test_cross_validation_is_no_worse_than_the_plain_negative_binomial(kind, response):
    data, terms = load("nmes1988"), "health + chronic + adl + age + school"
    ours, plain = (
        cross_val_score(own(terms), data, data[response], scoring=sz.log_likelihood_scorer).mean()
        for own in (kind, sz.CountGLMRegressor)
    )
    assert ours > plain - 0.02


def test_aic_seldom_chooses_inflation_that_is_not_there():
    rng, chosen = np.random.default_rng(2), []
    for _ in range(100):
        X = pd.DataFrame({"t": np.arange(100) % 2, "x": rng.normal(size=100), "z": rng.normal(size=100)})
        y = rng.poisson(np.exp(0.7 - 0.3 * X["t"] + 0.3 * X["x"]) * rng.gamma(2, 0.5, 100))
        with quiet():
            chosen.append([kind().fit(X, y).aic_ < sz.CountGLMRegressor().fit(X, y).aic_ for kind in MIXTURES])
    assert np.mean(chosen, axis=0).max() <= 0.2


def test_no_new_row_is_a_certain_zero_and_the_rate_ratio_is_the_overall_one():
    data = load("biochemists")
    train = data.sample(120, random_state=1)
    model = sz.ZINBMarginalRegressor("fem + mar + kid5 + ment").fit(train, train["art"])
    assert model.stabilized_
    assert sum("Stabilized by a weak prior on the zero part" in note for note in model.summary().notes) == 1
    assert model.predict_interval(data.drop(train.index))["ci_low"].min() > 0.1
    overall = sz.marginal_effects(model, train, variables="mar", effect="ratio")["estimate"].item()
    assert overall == pytest.approx(np.exp(model.coef_[1]), rel=1e-6)


def test_levels_without_events_do_not_ruin_cross_validation():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"zone": [f"z{i % 150}" for i in range(4500)], "x": rng.normal(size=4500)})
    y = rng.poisson(np.exp(-2.3 + 0.3 * X["x"]))
    with pytest.warns(sz.BoundaryWarning, match="Separation.*'zone'.*weak prior"):
        ours = cross_val_score(sz.CountGLMRegressor(), X, y, scoring="neg_mean_poisson_deviance").mean()
    with quiet():
        assert ours > 1.3 * cross_val_score(sz.CountGLMRegressor("x"), X, y, scoring="neg_mean_poisson_deviance").mean()


@pytest.mark.parametrize("n", [120, 600, 6000])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_level_without_events_gets_under_one_and_leaves_the_rest_alone(family, n):
    X, y = with_empty_level(0, n=n)
    y = y > 0 if family == "binomial" else y
    model = (sz.GLMRegressor if family == "binomial" else sz.CountGLMRegressor)("x + g", family=family)
    with pytest.warns(sz.BoundaryWarning, match=r"g\[T.g1\]"):
        ours, limit = model.fit(X, y).summary().table, clone(model).set_params(prior=None).fit(X, y).summary().table
    assert 0.02 < model.predict(X[X["g"] == "g1"]).sum() < 1
    assert ours.notna().all(axis=None)
    assert (np.abs(ours["estimate"] - limit["estimate"]) / limit["std_error"]).max() < 0.1
    assert (ours["std_error"] / limit["std_error"]).dropna().between(0.9, 1.02).all()


def posterior_of(model, X, y):
    """Write out the log-posterior that docs/mathematics.md states, for the columns x and z in both parts."""
    design = np.column_stack([np.ones(len(X)), X[["x", "z"]]])
    leverage = np.vecdot(design @ np.linalg.inv(design.T @ design), design) / 3

    def log_posterior(params, sd):
        logit = design @ params[3:6]
        pi, level, size = special.expit(logit), leverage @ logit, 1 / params[6]
        mu = np.exp(design @ params[:3]) / (1 - pi * isinstance(model, sz.ZINBMarginalRegressor))
        loglik = np.log(pi * (y == 0) + (1 - pi) * stats.nbinom.pmf(y, size, size / (size + mu))).sum()
        prior = (
            special.log_expit(level) / 4 + special.log_expit(-level) / 2 - leverage @ (logit - level) ** 2 / 2 / sd**2
        )
        return loglik + prior, loglik

    return log_posterior


def highest(function, start):
    return optimize.minimize(lambda own: -function(own), start, method="BFGS", jac="3-point", options={"gtol": 1e-7})


@pytest.mark.parametrize("kind", MIXTURES)
def test_the_estimate_its_tests_and_its_profile_follow_the_stated_posterior(kind):
    X, y = weakly_inflated(3)
    model = kind("x + z").fit(X, y)
    params, posterior = model.summary().table["estimate"].to_numpy(), posterior_of(model, X, y)
    (prior,) = model._record.fit.priors
    assert prior.sd.item() < 1.5
    assert posterior(params, 1)[1] == pytest.approx(model.loglik_)
    assert_allclose(highest(lambda own: posterior(own, prior.sd.item())[0], params + 0.01).x, params, atol=1e-4)
    assert 5 < model.df_ < 7
    assert model.aic_ == pytest.approx(2 * (model.df_ - model.loglik_))

    def fall(index, value):
        fixed = highest(lambda own: posterior(np.insert(own, index, value), 1.5)[0], np.delete(params, index))
        return 2 * (fixed.fun - highest(lambda own: posterior(own, 1.5)[0], params).fun)

    dropped = sz.drop1(model, X, y)[1:]
    assert_allclose(dropped["statistic"], [fall(index, 0) for index in (1, 2, 4, 5)], atol=1e-4)
    assert_allclose(dropped["df"], 1)
    assert dropped["aic"].iloc[-1] == pytest.approx(kind("x + z", "x").fit(X, y).aic_)
    table = sz.anova([kind("x + z", "x").fit(X, y), model], X, y)
    assert table["statistic"].iloc[1] == pytest.approx(dropped["statistic"].iloc[-1], abs=1e-6)
    for limit in sz.profile_intervals(model, X, y, terms="x").iloc[0][["ci_low", "ci_high"]]:
        assert fall(1, limit) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@allow_separation
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from(COUNT_ESTIMATORS),
    st.sampled_from([3, 8]),
    st.sampled_from(["z + x + {}", "z + x * {}", "spline(z, n_knots=2) + {}"]),
    st.sampled_from(["auto", "weak"]),
)
def test_nothing_depends_on_units_order_reference_level_or_route(seed, kind, n_levels, terms, prior):
    X, y = with_empty_level(seed, n=240, n_levels=n_levels)
    order, options = np.random.default_rng(seed).permutation(240), {"prior": prior, "exposure": "t"}
    model = kind(terms.format("g"), **options).fit(X, y)
    other = X.assign(x=1e4 * X["x"] + 3e6, z=X["z"] / 1e5, t=365 * X["t"], w=250.0)
    with pytest.warns(sz.DataWarning, match="look like sampling weights"):
        recoded = kind(terms.format("C(g, reference='g1')"), weights="w", **options).fit(other.iloc[order], y[order])
    pipe = make_pipeline(sz.SplineFeatures(terms.format("g"), passthrough="t"), kind(**options)).fit(X, y)
    assert model.stabilized_
    assert model.converged_
    assert recoded.df_ == pytest.approx(model.df_, abs=1e-3)
    with quiet():
        assert_allclose(recoded.predict(other), model.predict(X), rtol=1e-4)
        assert_allclose(pipe.predict(X), model.predict(X), rtol=1e-6)


@allow_separation
def test_grouping_binary_rows_changes_nothing():
    X = pd.DataFrame({"g": list("aabbcc"), "x": [0, 1] * 3, "n": [5, 30, 2, 9, 12, 4], "k": [2, 20, 0, 0, 3, 3]})
    rows = X.loc[X.index.repeat(X["n"])]
    grouped = sz.GLMRegressor("g + x", family="binomial", trials="n").fit(X, X["k"])
    single = sz.GLMRegressor("g + x", family="binomial").fit(rows, rows.groupby(level=0).cumcount() < rows["k"])
    assert_allclose(*(own.summary().table[["estimate", "std_error"]] for own in (grouped, single)), rtol=1e-5)


@allow_separation
def test_hundreds_of_alike_levels_do_not_shrink_the_slope_beside_them():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6000), "g": pd.Categorical(np.arange(6000) % 600)})
    model = sz.HurdleRegressor("x", "x + g", family="poisson")
    model.fit(X, (1 + rng.poisson(2, 6000)) * (rng.logistic(size=6000) > X["x"]))
    assert model.stabilized_
    assert model.zero_coef_[0] == pytest.approx(1, abs=0.12)
    assert len(pickle.dumps(model)) < 8 * 600**2 / 4


def test_a_steep_zero_part_widens_its_prior_and_is_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000)})
    y = rng.poisson(np.exp(1 + 0.3 * X["x"])) * (rng.logistic(size=3000) > -9 - 8 * X["x"])
    row = sz.ZeroInflatedRegressor(family="poisson", prior="weak").fit(X, y).summary().table.iloc[3]
    assert row["ci_low"] < -8 < row["ci_high"] < -6


@pytest.mark.parametrize("kind", MIXTURES)
@pytest.mark.parametrize("zero", ["1", None])
def test_no_inflation_and_no_overdispersion_are_still_reported(kind, zero):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=400)})
    y = rng.binomial(4, special.expit(X["x"] / 3))
    with pytest.warns(sz.BoundaryWarning, match="no excess zeros.*no overdispersion"):
        model = kind("x", zero).fit(X, y)
    assert not model.stabilized_
    assert model.loglik_ == pytest.approx(sz.CountGLMRegressor(family="poisson").fit(X, y).loglik_)


def test_weak_always_acts_and_is_refused_where_it_has_no_meaning():
    X, y = sz.datasets.make_marginal_zinb(2000, random_state=0)
    for kind in COUNT_ESTIMATORS:
        plain, weak = (kind(prior=prior).fit(X, y) for prior in ("auto", "weak"))
        assert (plain.stabilized_, weak.stabilized_) == (False, True)
        assert 0 < plain.loglik_ - weak.loglik_ < 1.5
    with pytest.raises(ValueError, match="Leave prior='auto'"):
        sz.GLMRegressor(prior="weak").fit(X, y)
    with pytest.raises(ValueError, match="Did you mean 'weak'"):
        sz.CountGLMRegressor(prior="Weak").fit(X, y)


OPTIONS = [
    {},
    {"mean": "x + g + s(z)"},
    {"family": "poisson", "exposure": "t"},
    {"zero_link": "probit", "cov_type": "HC3"},
    {"zero_link": "cloglog", "zero": "x + offset(z)", "prior": "weak"},
    {"cov_type": "cluster", "cluster": "site", "handle_unknown": "average"},
    {"cov_type": "survey", "cluster": "site", "weights": "t"},
    {"cov_type": "bootstrap", "n_resamples": 30, "random_state": 0},
    {"random_intercept": "site"},
    {"n_starts": 10},
]


@pytest.mark.filterwarnings("ignore::skzinb.BoundaryWarning", "ignore::skzinb.ExtrapolationWarning")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (kind, own)
        for i, own in enumerate(OPTIONS)
        # The two mixtures share all this code, so they take turns.
        for kind in (sz.CountGLMRegressor, MIXTURES[i % 2], sz.HurdleRegressor)
        if own.keys() <= kind().get_params().keys()
    ],
    ids=str,
)
def test_everything_works_on_a_stabilised_fit(kind, options):
    (X, y), options = with_empty_level(1), {"mean": "x + g + spline(z, n_knots=2, degree=2)"} | options
    model = pickle.loads(pickle.dumps(kind(**options).fit(X, y)))
    assert model.stabilized_
    assert model.converged_
    table = model.summary().table.query("part != 'dispersion'")
    frames = [table, model.predict_interval(X), sz.curve(model, X, "z"), sz.marginal_effects(model, X)]
    frames.append(sz.marginal_effects(model, X, y, variables="g", method="bootstrap", n_resamples=20, random_state=0))
    trusting = model.cov_type == "model"
    frames += [sz.profile_intervals(model, X, y, terms="g")] if trusting else []
    for frame in frames:
        assert ((frame["ci_low"] <= frame["estimate"]) & (frame["estimate"] <= frame["ci_high"])).all()
    dropped = sz.drop1(model, X, y)
    assert dropped["p_value"][1:].between(0, 1).all()
    small = clone(model).set_params(mean="g + x").fit(X, y)
    for test in ("auto", "wald", "score") if trusting and "s(" not in model.mean else ("auto",):
        assert 0 <= sz.anova([small, model], X, y, test=test)["p_value"].iloc[1] <= 1
    resampling = {"n_resamples": 9, "random_state": 0}
    assert not sz.curve_equality_test(model, X, y, "z", by="g", between=["g0", "g2"], **resampling).n_failed
    if trusting:
        assert 0 <= sz.dispersion_test(model, X, y).pvalue <= 1
    if trusting and kind is not sz.HurdleRegressor:
        assert not sz.zero_inflation_test(model, X, y, **resampling).n_failed
    if "random_intercept" not in options:
        assert sz.influence(model, X, y).notna().all(axis=None)
    many = sz.fit_many(model, X, pd.DataFrame({"other": weakly_inflated(2)[1], "y": y})).query("response == 'y'")
    assert many["stabilized"].all()
    assert_allclose(*(own[["estimate", "std_error"]][: len(table)] for own in (many, table)), rtol=0.02, atol=2e-3)


@allow_separation
@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_partitions_give_the_stabilised_fit(kind):
    X, y = with_empty_level(4, n=300, n_levels=7)
    frame, model = dd.from_pandas(X.assign(y=y), npartitions=3), kind("x + g", exposure="t", cov_type="HC1")
    ours, theirs = clone(model).fit(frame, frame["y"]), model.fit(X, y)
    assert ours.stabilized_
    assert_allclose(*(own.summary().table[["estimate", "std_error"]] for own in (ours, theirs)), rtol=1e-4, atol=1e-5)


@allow_separation
@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_a_resample_is_refitted_as_the_data_were(kind):
    X, y = with_empty_level(5)
    model, responses = kind("x + g").fit(X, y), np.array([with_empty_level(5)[1], weakly_inflated(5)[1], np.roll(y, 1)])
    stack = restack(Model.of(model).on(X, y).problem, y=responses.astype(float))
    refits = numerics()(refit)(stack, model._record.fit)
    anew = [clone(model).fit(X, own) for own in responses]
    assert_allclose(refits.loglik, [own.loglik_ for own in anew], atol=0.02)
    assert_allclose(refits.df, [own.df_ for own in anew], atol=0.1)


def test_a_knot_search_and_its_curve_test_work_under_the_prior():
    X, y = weakly_inflated(6, n=300, n_levels=2)
    model = sz.ZINBMarginalRegressor("x + spline(z, by=g)", degree=2)
    for scoring, cv in ((sz.neg_aic_scorer, sz.InSample()), (sz.log_likelihood_scorer, 3), (None, 3)):
        with quiet():
            search = GridSearchCV(model, {"n_knots": [2, 4]}, scoring=scoring, cv=cv, error_score="raise").fit(X, y)
        assert search.best_estimator_.stabilized_
        assert search.best_params_ == {"n_knots": 2}
        assert sz.curve_equality_test(search, X, y, "z", n_resamples=39, random_state=0).pvalue > 0.05


@allow_separation
def test_compare_models_shows_priors_and_boundaries():
    X, y = weakly_inflated(3)
    models = [sz.CountGLMRegressor("x"), *(sz.ZeroInflatedRegressor("x + z + g", prior=own) for own in ("auto", None))]
    with pytest.warns(sz.ExtrapolationWarning):
        table = sz.compare_models(models, X, y, cv=None)
    assert table[["stabilized", "boundary"]].to_numpy().tolist() == [[False, False], [True, False], [False, True]]
