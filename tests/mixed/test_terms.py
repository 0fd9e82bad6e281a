"""How random terms are written, refused and reported, and what a fit does not depend on."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skzinb as sz
from tests.helpers import load, quiet
from tests.mixed.helpers import schools

X, y = schools(n=360)
FIGURES = ["estimate", "std_error"]


def poisson(formula, **options):
    return sz.CountGLMRegressor(formula, family="poisson", **options)


def assert_same_fit(ours, theirs):
    assert_allclose(*(model.summary().table[FIGURES] for model in (ours, theirs)), rtol=2e-4, atol=1e-6)
    assert ours.loglik_ == pytest.approx(theirs.loglik_, abs=1e-6)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (poisson("x", random_intercept="school"), "x + (1 | school)"),
        (poisson("x + (1 | rater)", random_intercept="school"), "(1|school) + x + (1 | C(rater))"),
        (poisson("x + (x | school)"), "x + (1 + x | school)"),
        (poisson("x + (x || school)"), "x + (1 | school) + (x - 1 | school)"),
        (poisson("x + (1 | district/school)"), "x + (1 | district) + (1 | school)"),
        (poisson("x + (1 | treated:rater)"), "x + (1 | `rater`:treated)"),
        (poisson("0 + x + (1 | school)"), "(1 | school) + x - 1"),
    ],
    ids=str,
)
def test_spellings_agree(short, long):
    assert_same_fit(short.fit(X, y), poisson(long).fit(X, y))


def test_groups_are_no_predictors_and_stay_out_of_a_copied_zero_part():
    model = sz.HurdleRegressor(". + (1 | school)").fit(X[["x", "school"]], y)
    assert model.summary().table["term"].tolist() == ["Intercept", "x", "Intercept", "x", "alpha", "sd(school)"]
    assert sz.HurdleRegressor(zero="(1 | school)").fit(X[["x", "school"]], y).coef_names_.tolist() == ["x"]


def test_containers_and_pipelines():
    expected = poisson("x + (x | school) + (1 | rater)").fit(X, y)
    assert_same_fit(clone(expected).fit(pl.from_pandas(X), y), expected)
    steps = sz.SplineFeatures("x", passthrough=["school", "rater"]), poisson(". + (x | school) + (1 | rater)")
    assert_same_fit((pipeline := make_pipeline(*steps).fit(X, y))[-1], expected)
    assert_allclose(*(sz.marginal_effects(model, X, by="rater")[FIGURES] for model in (pipeline, expected)), rtol=1e-4)
    array = np.column_stack([X["x"], X["school"], pd.factorize(X["rater"])[0]])
    assert_same_fit(poisson("x0 + (x0 | x1) + (1 | x2)").fit(array, y), expected)
    frame = dd.from_pandas(X.assign(y=y), 2)
    assert_allclose(expected.predict(frame).compute(), expected.predict(X))
    assert expected.score(frame, frame["y"]) == pytest.approx(expected.score(X, y))


def test_frequencies_are_repeated_rows():
    rows = np.arange(len(X)).repeat(X["w"])
    for model, response in (
        (poisson("x + (x | school) + (1 | rater)"), y),
        (sz.GLMRegressor("x + (x | school)", weights="t"), X["amount"].to_numpy()),
    ):
        assert_same_fit(clone(model).fit(X, response, sample_weight=X["w"]), model.fit(X.iloc[rows], response[rows]))


@settings(derandomize=True, deadline=None, max_examples=6, database=None)
@given(st.integers(-9, 9), st.integers(-6, 6), st.integers(-6, 6), st.sampled_from([0, 2020]))
def test_units_and_origins_do_not_matter(y_power, x_power, weight_power, origin):
    model, y_unit, x_unit = sz.GLMRegressor("x + (x | school) + (1 | rater)", weights="w"), 10.0**y_power, 10.0**x_power
    order = np.random.default_rng(y_power + 9).permutation(len(X))
    moved = X.assign(x=(X["x"] + origin) * x_unit, w=X["w"] * 10.0**weight_power).iloc[order]
    with quiet():
        ours = clone(model).fit(moved, (X["amount"].iloc[order] + origin) * y_unit)
    model.fit(X, X["amount"])
    assert ours.converged_
    found, expected = ours.predict_interval(moved) / y_unit, model.predict_interval(X).iloc[order]
    assert_allclose(found[FIGURES] - [origin, 0], expected[FIGURES], rtol=1e-4, atol=1e-5)
    assert_allclose(ours.random_sds_["sd"][1] * x_unit / y_unit, model.random_sds_["sd"][1], rtol=1e-4)


@pytest.mark.parametrize("part", ["mean", "zero"])
def test_a_single_slope_is_integrated_exactly(part):
    options = {"mean": "1", "zero": "1"} | {part: "(0 + x | school)"}
    counts, nodes = (
        np.random.default_rng(1).poisson(3 * np.exp(X["x"] * np.sin(X["school"]) / 3)),
        np.linspace(-7, 7, 141)[:, None],
    )
    counts *= np.random.default_rng(2).logistic(size=len(X)) > np.array(2 * X["x"] * np.cos(X["school"]) - 1)
    model = sz.ZeroInflatedRegressor(family="poisson", prior=None, **options).fit(X, counts)
    shift = {part: nodes * model.random_sds_["sd"][0] * X["x"].to_numpy()}
    pi, mean = (
        special.expit(model.zero_intercept_ + shift.get("zero", 0)),
        np.exp(model.intercept_ + shift.get("mean", 0)),
    )
    rows = np.log(pi * (counts == 0) + (1 - pi) * stats.poisson.pmf(counts, mean))
    groups = rows @ pd.get_dummies(X["school"]).to_numpy(float) + stats.norm.logpdf(nodes) + np.log(0.1)
    assert model.loglik_ == pytest.approx(special.logsumexp(groups, axis=0).sum(), abs=1e-3)


def test_smooths_beside_random_effects():
    counts = np.random.default_rng(3).poisson(
        np.exp(1.5 + np.sin(2 * X["x"]) + np.cos(X["school"]) + (X["rater"] < "D"))
    )
    model = poisson("s(x) + (1 | school) + (1 | rater)").fit(X, counts)
    curve = sz.curve(model, X, "x", grid=np.linspace(-1.5, 1.5, 13))
    # The groups differ so much that their effects are hardly shrunk.
    fixed = sz.curve(poisson("s(x) + C(school) + rater").fit(X, counts), X, "x", grid=curve["x"])
    assert np.std(curve["estimate"] - fixed["estimate"]) < 0.01 < 0.5 < np.std(curve["estimate"])
    assert 3 < model.summary().curves["df"].item() < 9
    linear = sz.GLMRegressor("s(x) + (1 | school)")
    fits = [clone(linear).fit(X, unit * np.log1p(counts)).predict(X) / unit for unit in (1, 1e6)]
    assert_allclose(*fits, atol=2e-3)


def test_a_variance_of_zero_and_a_perfect_correlation_are_results():
    copies = pd.concat([X.assign(copy=k, y=y) for k in range(3)])
    with pytest.warns(
        sz.BoundaryWarning, match=r"do not differ in Intercept or x .* \(1 \+ x \| copy\) gives the same"
    ):
        model = poisson("x + (x | copy) + (1 | school) + (1 | rater)").fit(copies, copies["y"])
    assert model.random_sds_["sd"][:2].tolist() == [0, 0]
    assert model.random_correlations_["correlation"].isna().all()
    assert model.loglik_ == pytest.approx(poisson("x + (1 | school) + (1 | rater)").fit(copies, copies["y"]).loglik_)
    limits = sz.profile_intervals(model, copies, copies["y"], terms="sd(x | copy)")
    assert limits["ci_low"].item() == 0 < limits["ci_high"].item() < 0.2

    exact = np.round(20 * np.exp(np.sin(X["school"]) * (1 - 0.3 * X["x"])))
    with pytest.warns(sz.BoundaryWarning, match="Intercept and x have a correlation of -1"):
        model = poisson("x + (x | school)").fit(X, exact)
    assert model.converged_
    assert model.random_correlations_["correlation"].item() == pytest.approx(-1, abs=1e-12)
    assert np.isfinite(model.predict_interval(X)).all(axis=None)
    limits = sz.profile_intervals(model, X, exact, terms="cor(Intercept, x | school)")
    assert limits["ci_low"].item() == pytest.approx(-1)
    assert -1 < limits["ci_high"].item() < -0.98


@pytest.mark.parametrize("random", ["(1 | school) + (1 | twin)", "(treated | school)"])
def test_variances_that_trade_against_each_other_have_no_estimate(random):
    with pytest.warns(sz.BoundaryWarning, match="do not determine the variance"):
        model = poisson(f"x + treated + (1 | rater) + {random}").fit(rows := X.assign(twin=-X["school"]), y)
    simple = "(1 | school)" if "twin" in random else "(0 + C(treated) || school)"
    same = poisson(f"x + treated + (1 | rater) + {simple}").fit(rows, y)
    assert model.random_sds_["sd"].isna().iloc[[0, -1]].tolist() == [False, True]
    new = rows[:2].assign(school=-1, twin=1)
    assert_allclose(*(own.predict_interval(new)[FIGURES] for own in (model, same)), rtol=2e-3)


def test_effects_in_both_parts_keep_off_flat_peaks():
    # The plain approximation has no maximum here: glmmTMB stops on a spike, at -809.3.
    data = load("salamanders")
    model = sz.ZeroInflatedRegressor("spp + mined + (1 | site)", "mined + (1 | site)", prior=None).fit(
        data, data["count"]
    )
    assert model.converged_
    nodes, (mean_sd, zero_sd) = np.linspace(-5, 5, 31), model.random_sds_["sd"]
    mean = np.exp(
        model.intercept_ + sz.SplineFeatures("spp + mined").fit_transform(data) @ model.coef_ + mean_sd * nodes[:, None]
    )
    pi = special.expit(
        model.zero_intercept_ + model.zero_coef_ * (data["mined"] == "yes").to_numpy() + zero_sd * nodes[:, None, None]
    )
    counts, alpha = data["count"].to_numpy(), model.dispersion_
    rows = np.log(pi * (counts == 0) + (1 - pi) * stats.nbinom.pmf(counts, 1 / alpha, 1 / (1 + alpha * mean)))
    weights = np.outer(*[special.softmax(-(nodes**2) / 2)] * 2)[..., None]
    exact = special.logsumexp(rows @ pd.get_dummies(data["site"]).to_numpy(float), axis=(0, 1), b=weights).sum()
    assert model.loglik_ == pytest.approx(exact, abs=0.5)


def test_the_frames_and_the_summary(tmp_path):
    rows, counts = schools(1)
    model = sz.HurdleRegressor("x + (x | school)", "(1 | district:rater)").fit(rows, counts)
    assert model.random_sds_.columns.tolist() == ["part", "group", "term", "sd", "ci_low", "ci_high"]
    assert model.random_sds_.iloc[:, :3].to_numpy().tolist() == [
        ["mean", "school", "Intercept"],
        ["mean", "school", "x"],
        ["zero", "district:rater", "Intercept"],
    ]
    assert model.group_effects_["level"].iloc[[0, 1, 2, -1]].tolist() == [0, 0, 1, "7:H"]
    text, wide = model.summary().to_text(), model.summary(level=0.99)
    assert all(words in text for words in ("cor(Intercept, x | school)", "sd(zero: district:rater)", "Group effects"))
    assert (wide.random_sds["ci_high"] > model.random_sds_["ci_high"]).all()
    assert not hasattr(model, "random_effects_")
    sz.save(model, tmp_path / "model")
    loaded = sz.load(tmp_path / "model")
    assert loaded.summary().to_text() == text
    assert_allclose(loaded.predict_interval(X), model.predict_interval(X), 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (poisson("x + 1 | school"), r"stands in brackets"),
        (poisson("x:(1 | school)"), "a term on each side"),
        (poisson("x - (1 | school)"), "term of its own"),
        (poisson("(0 | school)"), "terms before its bar"),
        (poisson("(1 | shcool)"), "Did you mean 'school'"),
        (poisson("(1 | log(t))"), "a column of X"),
        (poisson("(s(x) | school)"), "use spline"),
        (poisson("(x + I(2 * x) | school)"), r"I\(2 \* x\) is constant or a combination"),
        (poisson("(x | school)", random_intercept="school"), "in the model twice"),
        (poisson("(C(school) * x | rater)"), "limit is 30"),
        (poisson("(1 | school) + (1 | rater)", cov_type="HC0"), "no independent units"),
        (poisson("(1 | district)", cov_type="cluster", cluster="school"), "must lie in one level"),
        (sz.CountGLMRegressor("(1 | school)", family="quasipoisson"), "need a likelihood"),
        (sz.GLMRegressor("(1 | t)"), "has one row"),
        (sz.GLMRegressor("(1 | school)", variance_components="REML"), "Did you mean 'reml'"),
        (sz.VaryingCoefficientRegressor("x + (1 | school)", time="t"), "subject="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cure(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("response", [X["x"] + X["school"], np.ones(len(X))])
def test_an_exact_fit_is_refused(response):
    with pytest.raises(ValueError, match="all but exactly"):
        sz.GLMRegressor("x + (1 | school)").fit(X, response)


def test_labels_as_they_are_typed():
    with pytest.warns(sz.DataWarning, match="differ only by case"):
        poisson("(1 | rater)").fit(X.assign(rater=X["rater"].where(X["x"] < 1, X["rater"].str.lower())), y)
    with pytest.raises(ValueError, match="'school' is missing"):
        poisson("(1 | school)").fit(X.assign(school=X["school"].where(X["x"] < 2)), y)
    with pytest.raises(ValueError, match="type that it had"):
        poisson("(1 | rater:school)").fit(X, y).predict(X.astype({"school": str}))


def test_only_crossed_levels_count_towards_the_limit():
    rng, child = np.random.default_rng(0), np.arange(24_000) // 2
    rows = pd.DataFrame({"child": child, "family": child // 2, "town": child // 40, "other": rng.permutation(child)})
    counts = rng.poisson(np.exp(1 + sum(rng.normal(0, 0.4, 12_000)[rows[name]] for name in rows.columns[:3])))
    assert_allclose(poisson("(1 | town/family/child)").fit(rows, counts).random_sds_["sd"], 0.4, atol=0.04)
    with pytest.raises(ValueError, match="12000 random effects, and the limit is 5000"):
        poisson("(1 | town/family/child) + (1 | other)").fit(rows, counts)
