"""Exposures, offset() terms, zero links, the null model of score, and levels that training lacked."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, DATA, by_r_name, load


@pytest.fixture(scope="module")
def exposed():
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"x": rng.normal(size=3000), "years": rng.uniform(0.05, 2, 3000)})
    X["g"], X["h"] = rng.choice(list("abcd"), 3000, p=[0.1, 0.2, 0.3, 0.4]), rng.choice(list("uv"), 3000)
    mean = X["years"] * np.exp(0.5 + 0.4 * X["x"] + 0.5 * (X["g"] == "b"))
    return X, rng.poisson(mean * rng.gamma(4, 0.25, 3000)) * (rng.random(3000) > 0.3)


PSCL = pd.read_csv(DATA / "zero_links.csv").groupby(["model", "link"])


@pytest.mark.parametrize(("name", "link"), PSCL.groups)
def test_links_and_offsets_against_pscl(name, link):
    data, expected = load("nmes1988"), PSCL.get_group((name, link))
    if name == "hurdle":
        model = sz.HurdleRegressor("chronic + school", exposure="age", zero_link=link)
    else:
        model = sz.ZeroInflatedRegressor(
            "chronic + school + offset(log(age))", "chronic + offset(-age / 9)", zero_link=link
        )
    table = model.fit(data, data["visits"]).summary().table
    # pscl's hurdle models P(Y > 0) under every link.
    table.loc[table["part"] == "zero", "estimate"] *= -1 if name == "hurdle" and link != "cloglog" else 1
    assert model.loglik_ == pytest.approx(expected["loglik"].iloc[0], abs=1e-5)
    for row in expected.itertuples():
        assert by_r_name(table, "estimate", row.part)[row.term] == pytest.approx(row.estimate, abs=2e-3 * row.std_error)
        assert by_r_name(table, "std_error", row.part)[row.term] == pytest.approx(row.std_error, rel=2e-3)


@pytest.mark.parametrize("link", ["auto", "logit", "probit"])
def test_no_exposure_predicts_no_events_in_a_hurdle(exposed, link):
    X, rng = exposed[0], np.random.default_rng(0)
    y = rng.poisson(X["years"] * np.exp(-0.3 + 0.4 * X["x"]) * rng.gamma(2, 0.5, len(X)))
    model = sz.HurdleRegressor("x", exposure="years", zero_link=link).fit(X, y)
    new = pd.DataFrame({"x": 0.0, "years": [0, 0.1]})
    assert model.predict(new)[0] < 1e-300
    assert model.predict_distribution(new).pmf(0)[0] == 1
    assert link == "probit" or model.predict(new)[1] == pytest.approx(0.1 * np.exp(-0.3), rel=0.3)


@pytest.mark.parametrize("kind", COUNT_ESTIMATORS)
def test_an_offset_term_is_the_offset_column_and_zero_none_does_not_repeat_it(exposed, kind):
    X, y = exposed
    term = kind("x + offset(log(years) / 2) + offset(0.5 * log(years))").fit(X, y)
    column = kind("x", offset="o").fit(X.assign(o=np.log(X["years"])), y)
    pd.testing.assert_frame_equal(term.summary().table, column.summary().table)
    frame = dd.from_pandas(X.assign(y=y), npartitions=2)
    assert clone(term).fit(frame, frame["y"]).score(frame, frame["y"]) == pytest.approx(term.score(X, y))
    assert list(sz.marginal_effects(term, X)["variable"]) == ["x"]
    with pytest.raises(ValueError, match="not the rows"):
        sz.drop1(term, X.assign(years=2 * X["years"]), y)


def test_offsets_in_the_zero_part_tell_models_apart(exposed):
    X, y = exposed
    small, large = sz.HurdleRegressor("x", "offset(x)").fit(X, y), sz.HurdleRegressor("x").fit(X, y)
    table = sz.anova([small, large], X, y)
    assert table["statistic"].iloc[1] == pytest.approx(2 * (large.loglik_ - small.loglik_))
    with pytest.raises(ValueError, match="not nested"):
        sz.anova([sz.HurdleRegressor("x", "offset(years)").fit(X, y), large], X, y)


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (sz.CountGLMRegressor("1", family="poisson", exposure="years"), lambda y: y),
        (sz.GLMRegressor("offset(x)"), lambda y: y),
        (sz.GLMRegressor("1", family="gamma", link="log", exposure="years"), lambda y: y + 0.5),
        (sz.GLMRegressor("1", family="binomial", offset="x", weights="years"), lambda y: y > 0),
    ],
    ids=lambda own: getattr(own, "family", ""),
)
def test_the_null_model_of_score_keeps_the_exposure_and_offset(exposed, model, response):
    X, y = exposed[0], response(exposed[1])
    assert model.fit(X, y).score(X, y) == pytest.approx(0, abs=1e-8)
    model.set_params(mean=f"x + g + {model.mean}").fit(X, y)
    assert model.score(X, y) == pytest.approx(1 - model.deviance_ / model.null_deviance_)


def test_the_score_of_new_rows_against_scikit_learn(exposed):
    X, y = exposed[0][2000:], exposed[1][2000:]
    model = sz.ZINBMarginalRegressor("x", exposure="years").fit(exposed[0][:2000], exposed[1][:2000])
    null = mean_poisson_deviance(y, X["years"] * y.sum() / X["years"].sum())
    assert model.score(X, y) == pytest.approx(1 - mean_poisson_deviance(y, model.predict(X)) / null)


@pytest.mark.parametrize(
    "terms", ["x + g", "x * g + h", "g * h", "0 + g:x", "h + spline(x, by=g, n_knots=2)", "s(x, by=g)"]
)
def test_an_unknown_level_gets_the_average_linear_predictor(exposed, terms):
    (X, y), weights = exposed, np.arange(3000) % 3
    model = sz.CountGLMRegressor(terms, handle_unknown="average").fit(X, y, sample_weight=weights)
    rows, shares = X[:6], pd.Series(weights).groupby(X["g"]).sum() / weights.sum()
    average = sum(share * np.log(model.predict(rows.assign(g=level))) for level, share in shares.items())
    mixed = pd.concat([rows.assign(g="new"), rows])
    assert_allclose(np.log(model.predict(mixed)), np.append(average, np.log(model.predict(rows))), atol=1e-10)
    intervals = model.predict_interval(mixed)
    assert_allclose(intervals[6:], model.predict_interval(rows), rtol=1e-6)
    assert (intervals["std_error"] > 0).all()
    with pytest.raises(ValueError, match=r"'g' has the level 'new'.*handle_unknown='average'"):
        clone(model).set_params(handle_unknown="error").fit(X, y).predict(mixed)


@pytest.mark.parametrize("sparse", [False, True])
def test_unknown_levels_in_a_pipeline_on_partitions_and_in_two_columns(exposed, sparse):
    X, y = exposed
    new, options = X[:50].assign(g=["a", "new"] * 25, h="w"), {"handle_unknown": "average"}
    model = sz.HurdleRegressor("x + C(g, reference='c') * h", **options)
    pipe = make_pipeline(sz.SplineFeatures("x + g * h", sparse_output=sparse, **options), sz.HurdleRegressor())
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    expected = pipe.fit(X, y).predict(new)
    assert_allclose(model.fit(X, y).predict(new), expected, rtol=1e-6)
    assert_allclose(clone(model).fit(frame, frame["y"]).predict(new), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="'g' is missing"):
        model.predict(new.assign(g=None))


def test_one_rare_level_no_longer_spoils_a_cross_validation(exposed):
    X, y = exposed[0].assign(g=np.where(np.arange(3000) == np.argmax(exposed[1]), "rare", exposed[0]["g"])), exposed[1]
    model = sz.CountGLMRegressor("x + g", handle_unknown="average")
    assert np.isfinite(cross_val_score(model, X, y, scoring=sz.log_likelihood_scorer, error_score="raise")).all()
    data = load("cd4").assign(site=lambda own: np.where(own["id"] % 2, "north", "south"))
    varying = sz.VaryingCoefficientRegressor("precd4", "site", "time", "id", penalty=None, handle_unknown="average")
    varying.fit(data, data["cd4"])
    north, south, new = (varying.predict(data[:5].assign(site=own)) for own in ("north", "south", "east"))
    assert_allclose(new, south + (north - south) * (data["site"] == "north").mean())
