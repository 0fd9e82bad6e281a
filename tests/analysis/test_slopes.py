"""Average slopes at any scale, jumps, and the memory of many groups."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skzinb as sz

RNG = np.random.default_rng(4)
NORMAL, AGES = RNG.normal(size=1500), RNG.integers(18, 80, 1500)
Y = RNG.poisson(np.exp(0.3 + 0.3 * NORMAL + 0.5 * (AGES >= 65)))


def poisson(formula=None):
    return sz.CountGLMRegressor(formula, family="poisson")


@pytest.mark.parametrize(
    ("x", "formula", "derivative"),
    [
        *((np.exp(spread * NORMAL), "log(x)", np.reciprocal) for spread in (1, 3, 6)),
        (1e-20 * np.exp(3 * NORMAL), "log(x)", np.reciprocal),
        (5 + np.exp(3 * NORMAL), "log(x - 5)", lambda x: 1 / (x - 5)),
        (-np.exp(3 * NORMAL), "sqrt(-x)", lambda x: -0.5 / np.sqrt(-x)),
        (1e9 + NORMAL, "I(x - 1e9)", np.ones_like),
        (1e7 + NORMAL, "x", np.ones_like),
        (1e12 * NORMAL, "x", np.ones_like),
    ],
)
def test_a_slope_is_the_derivative(x, formula, derivative):
    model = poisson(formula).fit(X := pd.DataFrame({"x": x}), Y)
    mean, slope, basis = model.predict(X), derivative(x), sz.SplineFeatures(formula).fit_transform(X)[:, 0]
    found = sz.marginal_effects(model, X)
    assert found["estimate"].item() == pytest.approx(model.coef_[0] * np.mean(mean * slope), rel=1e-3)
    if formula != "x":
        gradient = np.mean(mean * slope * np.array([np.full(1500, model.coef_[0]), 1 + model.coef_[0] * basis]), axis=1)
        assert found["std_error"].item() == pytest.approx(np.sqrt(gradient @ model.covariance() @ gradient), rel=1e-3)


def test_a_slope_through_a_pipeline_s_own_step():
    model = make_pipeline(FunctionTransformer(np.log), poisson()).fit(X := pd.DataFrame({"x": np.exp(4 * NORMAL)}), Y)
    expected = model[-1].coef_[0] * np.mean(model.predict(X) / X["x"])
    assert sz.marginal_effects(model, X)["estimate"].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("term", "edge"), [("age >= 65", 65), ("64 < age", 64), ("age / 10 >= 6.5", 65)])
def test_a_threshold_is_a_jump_and_no_part_of_the_slope(term, edge):
    X = pd.DataFrame({"age": AGES})
    alone = sz.marginal_effects(poisson(f"I({term})").fit(X, Y), X)
    assert alone["contrast"].item() == f"jump at {edge}"
    assert alone["estimate"].item() == pytest.approx(Y[AGES >= 65].mean() - Y[AGES < 65].mean())
    model = poisson(f"age + I({term})").fit(X, Y)
    jump = np.exp(model.intercept_ + edge * model.coef_[0]) * np.expm1(model.coef_[1])
    assert_allclose(sz.marginal_effects(model, X)["estimate"], [model.coef_[0] * Y.mean(), jump], rtol=1e-4)


def test_a_spike_at_zero_a_hinge_and_steps():
    X = pd.DataFrame({"x": np.maximum(NORMAL, 0), "age": AGES})
    found = sz.marginal_effects(model := poisson("x + I(x == 0)").fit(X, Y), X)
    assert found["contrast"].tolist() == ["slope", "jump at 0"]
    assert found["estimate"][0] == pytest.approx(model.coef_[0] * model.predict(X + 1e-9).mean(), rel=1e-4)
    assert sz.marginal_effects(poisson("I((age > 50) * (age - 50))").fit(X, Y), X)["contrast"].item() == "slope"
    assert sz.marginal_effects(poisson("floor(age / 10)").fit(X, Y), X)["contrast"].item() == "(x + 1) - x"


def peak_of(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_groups_cost_no_product_of_rows_and_groups():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=40_000), "c": np.arange(40_000) % 2000, "w": 1.5})
    model = poisson("x").set_params(cov_type="survey", weights="w").fit(X, y := rng.poisson(np.exp(X["x"] / 3)))
    found, peak = peak_of(lambda: sz.marginal_effects(model, X, y, by="c"))
    assert_allclose(found["estimate"], pd.Series(model.predict(X)).groupby(X["c"]).mean() * model.coef_[0], 1e-6)
    assert peak < 8 * 40_000 * 2000 / 20

    X = X[:6000].assign(c=X["c"] % 30)
    model = poisson("spline(x, by=C(c), n_knots=3)").fit(X, y[:6000])
    _, peak = peak_of(lambda: sz.curve_equality_test(model, X, y[:6000], "x", n_resamples=3, random_state=0))
    assert peak < 8 * (30 * 29 / 2 * 101) * len(model.coef_) / 2
