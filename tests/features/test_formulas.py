import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import skzinb as sz


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    columns = {"x": rng.gamma(2, size=300), "z": rng.normal(size=300), "g": rng.choice(list("abc"), 300)}
    return pd.DataFrame(
        columns | {"h": rng.choice(["u", "v"], 300), "k": rng.integers(3, size=300), "a b": rng.random(300)}
    )


def columns(formula, X, **options):
    return sz.SplineFeatures(formula, **options).set_output(transform="pandas").fit_transform(X)


@pytest.mark.parametrize(
    "formula",
    [
        *("x + g", "g * h * x", "g:x", "0 + g + h", "g / h", "(x + z + g)**2", "C(k) + log(x)", "`a b`:z + I(x ** 2)"),
        *("scale(x) + center(z)", "poly(x, 3)", "C(g, contr.treatment('b'))", "np.sqrt(x) + {x * z}"),
    ],
)
def test_columns_and_names_are_formulaics(X, formula):
    expected = pd.DataFrame(formulaic.model_matrix(formula, X)).drop(columns="Intercept", errors="ignore")
    ours = columns(formula, X)
    assert list(ours) == list(expected)
    assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize(("formula", "rank"), [("g:h", 6), ("h + g:h:C(k)", 18), ("x:g + x:h + g:h", 10)])
def test_interactions_without_main_effects_have_full_rank(X, formula, rank):
    design = columns(formula, X).assign(one=1)
    assert np.linalg.matrix_rank(design) == design.shape[1] == rank


@pytest.mark.parametrize(
    "formula", ["g + spline(x, by=g)", "spline(x, by=C(g)) + g", "g * spline(x)", "spline(x) + spline(x, by=g)"]
)
def test_each_group_has_its_own_curve_and_level(X, formula):
    basis = SplineTransformer(n_knots=4, knots="quantile").fit_transform(X[["x"]])
    expected = np.hstack([basis * (X[["g"]] == level).to_numpy() for level in "abc"])
    ours = columns(formula, X, n_knots=4).assign(one=1)
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == np.linalg.matrix_rank(np.hstack([ours, expected])) == 18


def test_whole_numbers_are_groups_unless_wrapped(X):
    assert columns("k + spline(x, by=k)", X, n_knots=2).shape[1] == 11
    assert (
        columns("k + spline(x, by=I(k))", X, n_knots=2).shape[1]
        == columns("spline(x, by=z)", X, n_knots=2).shape[1]
        == 4
    )


def test_auto_knots_follow_the_rows_of_a_group(X):
    assert columns("spline(x)", X).shape[1] == (round(300**0.2) + 2) + 1
    assert columns("spline(x, by=C(k > 0))", X[:60]).shape[1] == 1 + 2 * ((round(30**0.2) + 2) + 1)


def test_tied_quantiles_are_merged(X):
    X["x"] = X["x"].clip(*X["x"].quantile([0.3, 0.6]))
    design = columns("spline(x)", X, n_knots=8).assign(one=1)
    assert np.linalg.matrix_rank(design) == design.shape[1] < 10


@pytest.mark.parametrize("extrapolation", ["constant", "linear"])
def test_extrapolation_is_spline_transformers(X, extrapolation):
    new = pd.DataFrame({"x": [-5, 1, 50.0]})
    stock = SplineTransformer(n_knots=4, knots="quantile", extrapolation=extrapolation, include_bias=False).fit(
        X[["x"]]
    )
    ours = sz.SplineFeatures("spline(x)", n_knots=4, extrapolation=extrapolation).fit(X)
    assert_allclose(ours.transform(new), stock.transform(new) - stock.transform(X[["x"]]).mean(axis=0), atol=1e-10)


def test_formula_pipeline_and_stock_routes_give_one_fit():
    X, y = sz.datasets.make_caries(random_state=0)
    stock = make_column_transformer(
        ("passthrough", ["hygiene"]), (SplineTransformer(n_knots=4, knots="quantile", include_bias=False), ["sugar"])
    )
    direct = sz.ZINBMarginalRegressor("hygiene + spline(sugar)", n_knots=4).fit(X, y)
    for step in (sz.SplineFeatures("hygiene + spline(sugar)", n_knots=4), stock):
        pipe = make_pipeline(step, sz.ZINBMarginalRegressor()).fit(X, y)
        assert pipe[-1].loglik_ == pytest.approx(direct.loglik_, abs=1e-7)
        assert_allclose(pipe.predict(X), direct.predict(X), rtol=1e-6)
        assert_allclose(sz.curve(pipe, X, "sugar"), sz.curve(direct, X, "sugar"), atol=2e-2)


def test_an_exposure_survives_a_cross_validated_pipeline(X):
    X["hours"] = np.exp(2 * X["z"])
    y = np.random.default_rng(0).poisson(X["hours"] * np.exp(X["a b"]))
    pipe = make_pipeline(
        sz.SplineFeatures("`a b`", passthrough="hours"), sz.CountGLMRegressor(family="poisson", exposure="hours")
    )
    assert cross_val_score(pipe, X, y, scoring="neg_mean_poisson_deviance").mean() > -1.2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | z", "mean='x', zero='z'"),
        ("x + offset(z)", "cannot carry offset"),
        ("x:offset(z)", "a term of its own"),
        ("0 + offset(z)", "Keep the intercept"),
        ("I(2 * offset(z))", "a whole term"),
        ("x + (1 | g)", "cannot have random effects here"),
        ("factor(k)", r"C\(column\)"),
        ("as.factor(k)", r"C\(column\)"),
        ("bs(x, df=4)", r"spline\(x"),
        ("x + x^2", r"I\(x\*\*2\)"),
        ("I(x^2)", r"Write \*\*"),
        ("spline(x, df=4)", "n_knots"),
        ("x + a b", "backticks"),
        ("G", "Did you mean 'g'"),
        ("log(z)", r"log\(z\) is not finite"),
        ("spline(k)", "distinct values"),
        ("spline(g)", "'g' must hold numbers"),
        ("spline(x, knots=[1, 2])", "both end knots"),
        ("spline(x, n_knots=count)", "cannot see variables"),
        ("I(x * pytest)", "no column 'pytest'"),
        ("I(__import__('os').getpid())", "no function"),
        ("I(x.__class__)", "no column"),
        ("log(x, z)", "takes 1 argument"),
        ("s(x)", "penalty"),
        ("spline(x, n_knots=100000)", "2 to 200"),
        ("C(x):C(z)", "limit is 5000"),
        ("*".join(f"I(x + {j})" for j in range(20)), "too many interactions"),
        ("x +", "Cannot read"),
    ],
)
def test_errors_name_the_cure(X, formula, message):
    with pytest.raises(ValueError, match=message):
        columns(formula, X)
