import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import skzinb as sz
from skzinb._model.smooth_tests import _mixture_tail
from tests.helpers import COUNT_ESTIMATORS, DATA, quiet

MGCV = json.loads((DATA / "penalties.json").read_text())
ROWS = pd.DataFrame(MGCV["rows"])
KNOTS = "knots=[0, 0.25, 0.5, 0.75, 1]"
SAME_BASIS = {
    "plain": f"te(x, z, {KNOTS})",
    "by": f"g + te(x, z, by=g, {KNOTS})",
    "cyclic": f"te(x, z, {KNOTS}, cyclic=[False, True])",
    "weak": f"s(x, {KNOTS}) + s(z, {KNOTS})",
}
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def poisson(terms, **options):
    return sz.CountGLMRegressor(terms, family="poisson", **options)


def uniform_rows(rng, n_rows):
    return pd.DataFrame({"x": rng.random(n_rows), "z": rng.random(n_rows)})


@pytest.mark.parametrize("name", SAME_BASIS)
def test_smooths_and_their_tests_are_mgcvs(name):
    model, expected = poisson(SAME_BASIS[name]).fit(ROWS, ROWS["y"]), MGCV["surfaces"][name]
    assert (np.abs(np.log(model.predict(ROWS[:60])) - expected["fit"]) < 0.25 * np.array(expected["se.fit"])).all()
    tests = model.summary().curves[["df", "reference_df", "statistic"]]
    assert_allclose(tests.sum(), np.sum(expected["tests"], axis=0)[:3], rtol=0.1)


def test_a_surface_does_not_depend_on_the_order_or_the_units_of_its_margins():
    other = ROWS.assign(x=1e4 * ROWS["x"] - 7)
    expected = poisson("te(x, z, n_knots=[4, 6])").fit(ROWS, ROWS["y"]).predict(ROWS)
    assert_allclose(poisson("te(z, x, n_knots=[6, 4])").fit(other, ROWS["y"]).predict(other), expected, rtol=1e-3)


def test_each_margin_has_its_own_smoothness():
    rows = uniform_rows(rng := np.random.default_rng(0), 3000)
    model = poisson("te(x, z, n_knots=8)").fit(rows, rng.poisson(np.exp(2 + np.sin(9 * rows["x"]) * rows["z"])))
    line = np.linspace(0.05, 0.95, 9)
    along_x, along_z = (
        np.log(model.predict(pd.DataFrame(own))) for own in ({"x": line, "z": 0.9}, {"x": 0.2, "z": line})
    )
    assert np.abs(np.diff(along_z, 2)).max() < 0.02 * np.abs(np.diff(along_x, 2)).max()


def test_a_cyclic_margin_repeats():
    model = poisson("te(x, z, period=[None, 1])").fit(ROWS, ROWS["y"])
    assert_allclose(model.predict(ROWS.assign(z=ROWS["z"] + 3)), model.predict(ROWS), rtol=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(list(SHAPES)), st.sampled_from(COUNT_ESTIMATORS), st.booleans())
def test_a_curve_has_its_shape_everywhere_whatever_the_data_say(seed, shape, estimator, is_skewed):
    rows = uniform_rows(rng := np.random.default_rng(seed), 300) ** (3 if is_skewed else 1)
    y = rng.poisson(np.exp(1.5 + np.sin(rng.uniform(-9, 9) * rows["x"]))) * (rng.random(300) < 0.8)
    options = {} if estimator is sz.CountGLMRegressor else {"zero": "1"}
    with quiet():
        model = estimator(f"s(x, shape='{shape}')", **options).fit(rows, y)
        curve = sz.curve(model, rows, "x", grid=np.linspace(-0.5, 1.5, 400), scale="link")
    order, sign = SHAPES[shape]
    assert model.converged_
    assert (sign * np.diff(curve["estimate"], order)).min() > -1e-10


def test_a_shape_that_the_fit_has_anyway_changes_nothing():
    rows = uniform_rows(rng := np.random.default_rng(0), 1000)
    y = rng.poisson(np.exp(1 + rows["x"] + rows["x"] ** 2))
    free, shaped = (poisson(terms).fit(rows, y) for terms in ("s(x)", "s(x, shape='increasing')"))
    assert_allclose(shaped.predict(rows), free.predict(rows), rtol=1e-4)


def test_the_band_of_a_shaped_curve_covers_its_flat_stretch_too():
    rng, grid, covered = np.random.default_rng(0), np.linspace(0.05, 0.95, 10), []
    for _ in range(60):
        rows = uniform_rows(rng, 400)
        y = rng.poisson(np.exp(1 + 3 * (rows["x"] - 0.5).clip(lower=0) ** 2))
        band = sz.curve(poisson("s(x, shape='increasing')").fit(rows, y), rows, "x", grid=grid, scale="link")
        truth = 1 + 3 * (grid - 0.5).clip(min=0) ** 2
        covered.append((band["ci_low"] < truth) & (truth < band["ci_high"]))
    assert 0.92 < np.mean(covered) < 0.995


@pytest.mark.parametrize(
    ("family", "link", "unit"),
    [
        ("gaussian", "log", 1e-5),
        ("gamma", "identity", 1e7),
        ("gamma", None, 1e-5),
        ("inverse_gaussian", "identity", 100),
    ],
)
def test_a_smooth_does_not_depend_on_the_units_of_y(family, link, unit):
    rows = uniform_rows(rng := np.random.default_rng(0), 1000)
    y, model = rng.gamma(5, np.exp(0.4 * np.sin(5 * rows["x"])) / 5), sz.GLMRegressor("s(x)", family=family, link=link)
    assert_allclose(model.fit(rows, y * unit).predict(rows) / unit, model.fit(rows, y).predict(rows), rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_a_smooth_does_not_depend_on_the_scale_of_sampling_weights(unit):
    rows = ROWS.assign(w=1 + ROWS.index % 3, school=ROWS.index % 50)
    model = poisson("s(z)", weights="w", cov_type="cluster", cluster="school")
    one, other = (model.fit(own, rows["y"]).summary().curves for own in (rows, rows.assign(w=rows["w"] * unit)))
    assert_allclose(one[["df", "statistic"]], other[["df", "statistic"]], rtol=1e-3)


def test_one_far_value_does_not_spoil_a_smooth():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.r_[200, rng.uniform(0, 3, 1499)]})
    truth = 1 + 0.9 * np.exp(-(((rows["x"] - 1) / 0.6) ** 2))
    errors = np.log(poisson("s(x)").fit(rows, rng.poisson(np.exp(truth))).predict(rows)) - truth
    assert np.sqrt(np.mean(errors**2)) < 0.05


def test_the_curve_test_takes_a_smooth_with_a_free_scale():
    model = sz.GLMRegressor("s(z, by=g)").fit(ROWS, ROWS["y"])
    assert sz.curve_equality_test(model, ROWS, ROWS["y"], "z", n_resamples=39, random_state=0).pvalue < 0.05


def test_many_by_levels_fit_in_little_memory():
    rows = uniform_rows(rng := np.random.default_rng(0), 4000).assign(g=np.arange(4000) % 40)
    tracemalloc.start()
    poisson("s(x, by=C(g))").fit(rows, rng.poisson(3, 4000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20


def test_the_test_of_a_smooth_holds_its_level():
    rows = uniform_rows(rng := np.random.default_rng(1), 200)
    p_values = [poisson("s(x)").fit(rows, rng.poisson(3, 200)).summary().curves["p_value"].item() for _ in range(300)]
    assert 0.025 < np.mean(np.less(p_values, 0.05)) < 0.085
    assert 0.4 < np.mean(np.less(p_values, 0.5)) < 0.6


@pytest.mark.parametrize("rank", [1.3, 2.5, 6.9])
def test_the_reference_distribution_of_a_fractional_rank(rank):
    whole, fraction = divmod(rank, 1)
    larger = (fraction + 1 + np.sqrt(1 - fraction**2)) / 2
    weights = np.r_[np.ones(int(whole) - 1), larger, fraction + 1 - larger]
    draws, points = (
        np.random.default_rng(0).chisquare(1, (400_000, len(weights))) @ weights,
        stats.chi2.isf([0.5, 0.05], rank),
    )
    assert_allclose(_mixture_tail(points, rank, np.inf), (draws[:, None] > points).mean(axis=0), rtol=0.03)


@pytest.mark.parametrize(("terms", "is_small"), [("s(x)", True), ("s(x, n_knots=40)", False), ("s(z)", False)])
def test_the_summary_says_when_a_basis_is_too_small(terms, is_small):
    rows = uniform_rows(rng := np.random.default_rng(0), 1500)
    model = sz.CountGLMRegressor(terms).fit(
        rows, rng.poisson(np.exp(1 + 0.6 * np.sin(45 * rows["x"])) * rng.gamma(8, 1 / 8, 1500))
    )
    assert any("n_knots" in note for note in model.summary().notes) == is_small
    assert "ref. df" in str(model.summary())


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("te(x)", "2 to 3 different columns"),
        ("te(x, x)", "2 to 3 different columns"),
        ("s(x, z)", r"write te\(x, z\)"),
        ("te(x, z, n_knots=50)", "Lower n_knots"),
        ("te(x, z, shape='convex')", "one column"),
        ("spline(x, shape='convex')", "only a smooth"),
        ("s(x, shape='rising')", "increasing"),
        ("s(x, shape='convex', cyclic=True)", "cyclic curve"),
    ],
)
def test_a_wrong_term_is_named(terms, message):
    with pytest.raises(ValueError, match=message):
        poisson(terms).fit(ROWS, ROWS["y"])


def test_a_curve_that_its_shape_holds_flat_counts_as_a_constant():
    rows = uniform_rows(rng := np.random.default_rng(0), 500)
    y = rng.poisson(np.exp(2 - 2 * rows["x"] ** 2))
    shaped, constant = (poisson(terms).fit(rows, y) for terms in ("s(x, shape='increasing')", "1"))
    assert_allclose([shaped.df_, shaped.aic_], [1, constant.aic_], atol=0.01)
