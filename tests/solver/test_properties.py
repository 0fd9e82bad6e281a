"""Invariances, on seeded random data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS, quiet

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
seeds, kinds = st.integers(0, 10**6), st.sampled_from(COUNT_ESTIMATORS)


def simulate(seed, n=250):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.random(n), "g": rng.choice(list("abc"), n)})
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + 0.4 * X["x"] + 0.3 * (X["g"] == "b"))))
    return X, counts * (rng.random(n) > 0.2 + 0.3 * X["z"].to_numpy()), rng


def fit(model, *data):
    with quiet():
        return clone(model).fit(*data)


@seeded
@given(seeds, kinds, st.sampled_from(["model", "HC1", "HC3"]), st.sampled_from(["spline", "s"]))
def test_weights_equal_repeated_rows(seed, kind, cov_type, curve):
    X, y, rng = simulate(seed)
    weights, model = rng.integers(4, size=len(y)), kind(f"g + {curve}(x, n_knots=3)", cov_type=cov_type)
    model = model if kind is sz.CountGLMRegressor else model.set_params(zero="z")
    rows = np.arange(len(y)).repeat(weights)
    weighted, repeated = fit(model, X, y, weights), fit(model, X.iloc[rows], y[rows])
    assert weighted.bic_ == pytest.approx(repeated.bic_, abs=1e-6 if curve == "spline" else 0.02)
    assert_allclose(
        *(own.summary().table[["estimate", "std_error"]] for own in (weighted, repeated)),
        atol=1e-5 if curve == "spline" else 0.01,
    )


@seeded
@given(seeds, kinds, st.integers(-8, 8), st.integers(-8, 8), st.booleans())
def test_units_and_order_change_nothing(seed, kind, power, other_power, empty_level):
    X, y, rng = simulate(seed)
    y = y * ((X["g"] != "c") | (not empty_level)).to_numpy()
    order, scaled = rng.permutation(len(y)), X.assign(x=X["x"] * 10.0**power, z=(X["z"] + 1000) * 10.0**other_power)
    plain, other = fit(kind("x + z + g"), X, y), fit(kind("g + z + x"), scaled.iloc[order], y[order])
    assert other.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    assert_allclose(other.predict(scaled), plain.predict(X), rtol=1e-4, atol=1e-6)
    tables = [own.summary().table.query("term != 'Intercept'").sort_values(["part", "term"]) for own in (plain, other)]
    assert_allclose(*(table["statistic"] for table in tables), atol=1e-3)


@seeded
@given(seeds, st.sampled_from([sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor]), st.booleans())
def test_a_larger_nested_model_is_never_less_likely(seed, kind, inflated):
    X, y, rng = simulate(seed, 150)
    y = y if inflated else rng.negative_binomial(1, 0.4, len(y))
    chain = [
        sz.CountGLMRegressor("x", family="poisson"),
        sz.CountGLMRegressor("x"),
        kind("x", "1"),
        kind("x", "z"),
        kind("x + g", "z + x"),
    ]
    assert (np.diff([fit(model.set_params(prior=None), X, y).loglik_ for model in chain]) > -1e-6).all()


@seeded
@given(seeds, st.sampled_from(["negbin", "poisson"]))
def test_latent_and_marginal_agree_when_the_zero_part_is_constant(seed, family):
    X, y, _ = simulate(seed)
    latent, marginal = (
        fit(kind(zero="1", family=family), X, y) for kind in (sz.ZeroInflatedRegressor, sz.ZINBMarginalRegressor)
    )
    assert marginal.loglik_ == pytest.approx(latent.loglik_, abs=1e-7)
    assert_allclose(marginal.coef_, latent.coef_, atol=1e-6)
    assert_allclose(marginal.predict(X), latent.predict(X), rtol=1e-6)


CELLS = [
    st.floats(-1e6, 1e6, width=32),
    st.integers(0, 2),
    st.booleans(),
    st.sampled_from(["a", "b", "c"]),
    st.sampled_from([1.0, 2.5, 1e-9, 1e12, np.nan, np.inf]),
    st.sampled_from(["1,5", "2", "", None]),
]


@settings(seeded, max_examples=400)
@given(
    st.data(), kinds, st.sampled_from([None, "a * b", "spline(a, degree=1)", "s(a) + b", "0 + a"]), st.integers(1, 14)
)
def test_any_frame_gives_a_finite_fit_or_our_message(data, kind, formula, n):
    X = pd.DataFrame(
        {name: data.draw(st.lists(data.draw(st.sampled_from(CELLS)), min_size=n, max_size=n)) for name in "ab"}
    )
    y = data.draw(st.lists(st.sampled_from([0, 0, 1, 2, 7, 10**6]), min_size=n, max_size=n))
    try:
        model = fit(kind(formula), X, y)
    except ValueError as error:
        assert type(error) is ValueError
        assert any(word in str(error) for word in ("'a'", "'b'", "(a", "column"))
        return
    with quiet():
        assert np.isfinite(model.predict(X)).all()
    assert np.isfinite(model.loglik_)
    assert str(model.summary())
