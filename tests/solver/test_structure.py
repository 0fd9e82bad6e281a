"""Designs that use their structure, and large ones, give the answers of plain dense algebra."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import skzinb as sz
from skzinb._core import stores, thresholds
from skzinb._core.design import Design
from skzinb._core.information import ArrowInformation, DenseInformation
from skzinb._features.model_matrix import ModelMatrix


def poisson(formula=None, **options):
    return sz.CountGLMRegressor(formula, family="poisson", **options)


def use_plain_numpy(monkeypatch):
    """Make every design one array, whose products are NumPy's, and let no arrow or band take part in a fit."""
    build = ModelMatrix.build

    def cross(self, other, weights):
        return np.array([(self.values * w) @ other.values.T for w in ([1.0] if weights is None else weights)])

    def refuse(*arguments):
        raise AssertionError("The reference used the structure that it is there to check.")

    monkeypatch.setattr(ModelMatrix, "build", lambda *given, **options: Design.of(build(*given, **options).columns()))
    monkeypatch.setattr(Design, "by_structure", lambda self: self)
    monkeypatch.setattr(stores.Dense, "cross", cross)
    for kind, method in [(stores.Band, "cross"), (stores.Band, "dot"), (ArrowInformation, "solve")]:
        monkeypatch.setattr(kind, method, refuse)


def assert_is_poisson_maximum(model, X, design, y, rtol=1e-5):
    mean = model.predict(X)
    covariance = np.linalg.inv((design.T * mean) @ design)
    errors = np.sqrt(covariance.diagonal())
    assert model.converged_
    assert_allclose(mean, np.exp(design @ np.append(model.intercept_, model.coef_)), rtol=1e-9)
    assert_allclose(covariance @ design.T @ (y - mean) / errors, 0, atol=1e-6)
    assert_allclose(model.summary().table["std_error"], errors, rtol=rtol)


@pytest.fixture(scope="module")
def levels():
    """A category of 200 uneven levels, some with only zeros, the first among them."""
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(200).repeat(3), rng.integers(20, 200, 1900))
    X = pd.DataFrame({"x": rng.normal(size=2500), "year": rng.integers(2000, 2010, 2500), "unit": np.arange(2500) % 40})
    X["g"], X["of_level"] = pd.Categorical(codes), rng.normal(size=200)[codes]
    mean = np.exp(0.7 + 0.3 * X["x"] + rng.normal(0, 0.4, 200)[codes])
    return X, rng.negative_binomial(4, 4 / (4 + mean)) * (rng.random(2500) > 0.15) * (codes % 7 > 0)


def test_a_large_category_gives_the_dense_maximum_and_a_small_model(levels):
    X, y = levels[0], levels[1] + 1
    model = poisson("x + g").fit(X, y)
    assert_is_poisson_maximum(model, X, np.column_stack([np.ones(2500), X["x"], pd.get_dummies(X["g"]).iloc[:, 1:]]), y)
    assert len(pickle.dumps(model)) < 8 * 200**2 / 4


@pytest.mark.filterwarnings("ignore::skzinb.exceptions.SkzinbWarning")
@pytest.mark.parametrize(
    "model",
    [
        sz.GLMRegressor("x + year + g"),
        poisson("x + g", cov_type="cluster", cluster="unit"),
        poisson("x + g", prior=None),
        poisson("of_level + year + g + x", prior=None),
        sz.CountGLMRegressor("x + g", prior="weak"),
        sz.HurdleRegressor("x + g", prior=None),
        sz.ZINBMarginalRegressor("x + g", "x", prior=None),
        sz.CountGLMRegressor("x + g + spline(year, n_knots=3)", cov_type="HC1"),
        sz.HurdleRegressor("x + g", "x", family="poisson"),
        sz.ZINBMarginalRegressor("x + g", "x"),
        sz.HurdleRegressor("x + g"),
        sz.HurdleRegressor("g + x + year", "x + g", family="poisson", cov_type="HC0"),
        sz.GLMRegressor("year + x * g"),
        poisson("s(x) + g"),
        sz.ZeroInflatedRegressor("s(x) + g", "x"),
    ],
    ids=repr,
)
def test_arrow_information_changes_no_result(levels, model, monkeypatch):
    def results():
        table = model.fit(*levels).summary().table
        rows = model.predict_interval(levels[0][levels[1] > 0])
        return np.concatenate([[model.loglik_], table["estimate"], table["std_error"], rows.to_numpy().ravel()])

    ours = results()
    assert isinstance(model._record.fit.bread, ArrowInformation)
    use_plain_numpy(monkeypatch)
    assert_allclose(ours, results(), rtol=1e-4, atol=1e-6)
    assert isinstance(model._record.fit.bread, DenseInformation)


@pytest.mark.filterwarnings("ignore::skzinb.exceptions.BoundaryWarning")
@pytest.mark.parametrize(
    ("kind", "zero", "prior"),
    [
        (sz.ZeroInflatedRegressor, None, None),
        (sz.ZeroInflatedRegressor, "g", "auto"),
        (sz.ZINBMarginalRegressor, None, "auto"),
        (sz.ZINBMarginalRegressor, "g", None),
    ],
)
def test_a_large_category_in_both_parts_gives_the_dense_fit(kind, zero, prior, monkeypatch):
    rng, codes = np.random.default_rng(8), np.arange(4000) % 160
    X = pd.DataFrame({"x": rng.normal(size=4000), "g": pd.Categorical(codes)})
    y = rng.poisson(np.exp(1.5 + 0.3 * X["x"] + rng.normal(0, 0.3, 160)[codes]))
    # Level 3 has no zeros, and level 5 nothing else.
    y = np.where(codes == 3, y + 1, y * (rng.random(4000) > 0.3) * (codes != 5))

    def results():
        model = kind("x + g", zero, family="poisson", n_starts=1, prior=prior).fit(X, y)
        errors = model.predict_interval(X[codes > 5])["std_error"]
        return np.concatenate([[model.loglik_], *model.summary().table[["estimate", "std_error"]].T.to_numpy(), errors])

    ours = results()
    use_plain_numpy(monkeypatch)
    assert 0 < np.isnan(ours).sum() < 10 if prior is None else np.isfinite(ours).all()
    assert_allclose(ours, results(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("n", "width"), [(250_000, 3), (20_000, 50)])
def test_steps_on_gradients_end_at_the_verified_maximum(n, width, two_threads):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, width))
    # So rare that the sample misjudges it.
    X[:, 0] = np.arange(n) < 12
    y = rng.poisson(np.exp(0.5 + 2 * X[:, 0] + X[:, 1:].sum(axis=1) / width))
    assert_is_poisson_maximum(poisson().fit(X, y), X, np.column_stack([np.ones(n), X]), y)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("skzinb")]


@pytest.mark.parametrize("order", ["C", "F", "frame"])
def test_a_wide_array_is_neither_copied_nor_changed(order):
    rng = np.random.default_rng(2)
    values = np.asarray(rng.normal(size=(150_000, 60)), order="C" if order == "C" else "F")
    values.flags.writeable = False
    X, y = pd.DataFrame(values, copy=False) if order == "frame" else values, rng.normal(size=150_000) + values[:, 3]
    tracemalloc.start()
    model = sz.GLMRegressor().fit(X, y)
    predictions, score = model.predict(X), model.score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
    design = np.column_stack([np.ones(len(y)), values])
    assert_allclose(predictions, design @ np.linalg.solve(design.T @ design, design.T @ y), atol=1e-10)
    assert_allclose(score, 1 - np.var(y - predictions) / np.var(y))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_a_bad_value_is_named_in_any_block_of_a_prediction(form, bad):
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(70_000, 3)), rng.poisson(2, 70_000)
    model = sz.HurdleRegressor(["x0", "x1"], ["x2"], family="poisson").fit(X[:500], y[:500])
    X[[5, 69_000], 2] = bad
    for method in (model.predict, model.predict_interval, model.predict_distribution, lambda X: model.score(X, y)):
        with pytest.raises(ValueError, match=r"'x2' is (missing|infinite) .* in 2 rows"):
            method(form(X))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_matrix, sparse.csc_array, "unsorted"])
def test_sparse_input_gives_the_dense_maximum(form):
    rng = np.random.default_rng(4)
    X = sparse.csr_array((rng.normal(size=120_000), rng.integers(40, size=120_000), 3 * np.arange(40_001)))
    dense, indices = X.toarray(), X.indices.copy()
    y, given = rng.poisson(np.exp(dense[:, :5].sum(axis=1) / 5)), X if form == "unsorted" else form(dense)
    assert_is_poisson_maximum(poisson().fit(given, y), given, np.column_stack([np.ones(40_000), dense]), y)
    assert np.array_equal(X.indices, indices)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("height", [1, "varies"])
def test_one_hot_columns_are_found_in_a_plain_matrix(form, height):
    rng = np.random.default_rng(9)
    few, many = np.eye(30)[rng.integers(30, size=5000), 1:], np.eye(200)[rng.permutation(5000) % 200, 1:]
    many *= 1 if height == 1 else rng.uniform(1, 2, (5000, 1))
    X = np.column_stack([rng.normal(size=5000), few, many, rng.normal(size=5000)])
    y = rng.poisson(np.exp(1 + 0.3 * X[:, 0]))
    model = poisson().fit(form(X), y)
    assert_is_poisson_maximum(model, X, np.column_stack([np.ones(5000), X]), y)
    assert isinstance(model._record.fit.bread, ArrowInformation)
    X[4001, 100] = np.nan
    with pytest.raises(ValueError, match=r"'x100' is missing \(NaN\) in 1 row"):
        poisson().fit(form(X), y)


def test_sparse_features_are_the_dense_ones(levels):
    X, y = levels[0], levels[1] + 1
    features = sz.SplineFeatures("x + g + spline(year, n_knots=3)", sparse_output=True)
    ours, dense = features.fit_transform(X), clone(features).set_params(sparse_output=False).fit_transform(X)
    assert_allclose(ours.toarray(), dense, atol=1e-14)
    assert ours.nnz <= 6 * len(X)
    assert ours.indices.dtype == np.int32
    pipe, bare = make_pipeline(features, poisson()).fit(X, y), poisson(features.formula).fit(X, y)
    pd.testing.assert_frame_equal(sz.curve(pipe, X, "year"), sz.curve(bare, X, "year"), rtol=1e-4)
    with pytest.raises(ValueError, match="sparse_output=False"):
        features.set_params(passthrough="unit").fit(X)


@pytest.mark.parametrize("n_clusters", [40, 300, 1000])
def test_cluster_errors_with_a_large_category_are_the_textbook_ones(levels, n_clusters):
    X, y = levels[0].assign(unit=np.arange(2500) % n_clusters), levels[1] + 1
    model = poisson("x + g", cov_type="cluster", cluster="unit").fit(X, y)
    design, mean = np.column_stack([np.ones(2500), X["x"], pd.get_dummies(X["g"]).iloc[:, 1:]]), model.predict(X)
    half = np.eye(n_clusters)[X["unit"]].T * (y - mean) @ design @ np.linalg.inv((design.T * mean) @ design)
    factor = n_clusters / (n_clusters - 1) * 2499 / (2500 - 201)
    assert_allclose(model.covariance(), factor * half.T @ half, rtol=1e-4, atol=1e-7)


def test_a_random_intercept_beside_a_large_category_gives_the_dense_fit(levels, monkeypatch):
    X, rng = levels[0], np.random.default_rng(10)
    y = 1 + rng.poisson(np.exp(1 + rng.normal(0, 0.5, 40)[X["unit"]]))
    ours = poisson("x + g", random_intercept="unit").fit(X, y).summary().table
    use_plain_numpy(monkeypatch)
    pd.testing.assert_frame_equal(ours, poisson("x + g", random_intercept="unit").fit(X, y).summary().table, atol=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-120, 1e120])
@pytest.mark.parametrize("degree", [1, 3, 6])
@pytest.mark.parametrize("extrapolation", ["constant", "linear", "periodic"])
def test_a_band_is_the_stock_basis(extrapolation, degree, unit):
    rng = np.random.default_rng(5)
    knots, x = np.sort(np.append(rng.random(20), [0, 1])), np.append(rng.random(70_000), [0, 1])
    new = np.concatenate([x, knots, [-0.3, 1.4]])
    option = "cyclic=True" if extrapolation == "periodic" else f"extrapolation={extrapolation!r}"
    ours = sz.SplineFeatures(f"spline(x0, {option})", knots=knots * unit, degree=degree).fit(x[:, None] * unit)
    # For degree 1 the stock "linear" is its "continue".
    kind = "continue" if (degree, extrapolation) == (1, "linear") else extrapolation
    stock = SplineTransformer(knots=knots[:, None], degree=degree, extrapolation=kind, include_bias=False)
    means = stock.fit_transform(x[:, None]).mean(axis=0)
    assert_allclose(ours.transform(new[:, None] * unit), stock.transform(new[:, None]) - means, atol=1e-10)


def test_banded_curves_give_the_dense_maximum():
    rng = np.random.default_rng(6)
    X = pd.DataFrame(rng.random((15_000, 3)), columns=["x", "t", "z"]).assign(g=rng.choice(list("abcdef"), 15_000))
    y, formula = rng.poisson(np.exp(1 + np.sin(6 * X["x"]))), "spline(x, n_knots=30) + spline(t, by=g, n_knots=4) + z:g"
    design = np.column_stack([np.ones(15_000), sz.SplineFeatures(formula).fit_transform(X)])
    assert_is_poisson_maximum(poisson(formula).fit(X, y), X, design, y)


def test_no_rows_give_no_predictions(levels):
    model = poisson("x:g + spline(year, n_knots=3):x").fit(levels[0], levels[1] + 1)
    assert model.predict(levels[0][:0]).shape == (0,)


def test_equal_names_do_not_make_models_nested(levels):
    X, y = levels
    small, large = poisson("spline(x)", n_knots=4).fit(X, y), poisson("spline(x)", n_knots=5).fit(X, y)
    with pytest.raises(ValueError, match="not nested"):
        sz.anova([small, large], X, y)
    with pytest.raises(ValueError, match="not nested"):
        sz.anova([poisson("x", offset="of_level").fit(X, y), poisson("x + year").fit(X, y)], X, y)


def test_levels_that_are_equal_but_print_differently_keep_their_names():
    y = np.arange(40) % 5
    for values, name in [([0, 1], "C(g)[T.1]"), ([False, True], "C(g)[T.True]"), ([0.0, 1.0], "C(g)[T.1.0]")]:
        assert list(poisson("C(g)").fit(pd.DataFrame({"g": values * 20}), y).coef_names_) == [name]


@pytest.mark.parametrize("sampled_sd", [0.0, 0.6])
def test_a_start_from_some_groups_changes_no_random_intercept_fit(sampled_sd, monkeypatch):
    rng, subject = np.random.default_rng(7), np.arange(52_000) // 13
    X = pd.DataFrame({"x": rng.normal(size=52_000), "subject": subject})
    effects = rng.normal(size=4000) * np.where(np.arange(4000) % 16, 0.6, sampled_sd)
    y = rng.poisson(np.exp(0.3 * X["x"] + effects[subject]))
    ours = poisson("x", random_intercept="subject").fit(X, y)
    monkeypatch.setattr(thresholds, "START_SAMPLE_GROUPS", np.inf)
    plain = poisson("x", random_intercept="subject").fit(X, y)
    assert_allclose(
        ours.summary().table[["estimate", "std_error"]], plain.summary().table[["estimate", "std_error"]], 1e-4
    )
    assert_allclose(ours.random_sd_, 0.6, atol=0.05)
