"""Frames as people have them: the clean result, or a message that names the column and the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import skzinb as sz


@pytest.fixture
def data():
    X, y = sz.datasets.make_caries(500, random_state=3)
    return X.assign(hours=np.linspace(1, 2, 500)), y


def model():
    return sz.ZINBMarginalRegressor(
        "employed + spline(sugar, by=age_group, n_knots=2, degree=2)", "hygiene", exposure="hours"
    )


FORMS = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "boolean": lambda X: X.astype({"employed": bool}),
    "unused and reordered categories": lambda X: X.assign(
        age_group=pd.Categorical(X["age_group"], ["9", "4-5", "2-3"])
    ),
    "other columns and order": lambda X: X.assign(note=None, day=pd.Timestamp(0)).iloc[:, ::-1],
    "polars": pl.from_pandas,
    "polars enum": lambda X: pl.from_pandas(X).cast({"age_group": pl.Enum(["4-5", "2-3"]), "employed": pl.Boolean}),
    "polars categorical": lambda X: pl.from_pandas(X).cast({"age_group": pl.Categorical}),
    "arrow table": pa.Table.from_pandas,
    "arrow dictionary": lambda X: pa.Table.from_pandas(X.astype({"age_group": "category"})),
}


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_a_null_in_another_library_is_missing_unless_its_row_has_no_weight(make):
    columns, y = {"g": ["b", "a", None, "c"] * 6, "x": [1, None, 4, 2, 3, 7] * 4}, np.arange(24) % 5
    for name, count in (("g", 6), ("x", 4)):
        with pytest.raises(ValueError, match=rf"'{name}' is missing \(NaN\) in {count} rows"):
            sz.GLMRegressor(name).fit(make(columns), y)
    frame = pd.DataFrame(columns)
    used = (frame.notna().all(axis=1) & (frame["g"] != "a")).to_numpy()
    ours, clean = sz.GLMRegressor().fit(make(columns), y, 1.0 * used), sz.GLMRegressor().fit(frame[used], y[used])
    assert list(ours.coef_names_) == ["g[T.c]", "x"]
    assert_allclose(ours.coef_, clean.coef_)


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_result(data, form):
    (X, y), change = data, FORMS[form]
    clean, other = model().fit(X, y), model().fit(change(X), pl.Series(y) if "polars" in form else y.astype("Int64"))
    expected = clean.predict(X)
    for ours in (other.predict(X), clean.predict(change(X)), other.predict(change(X))):
        assert_allclose(ours, expected, rtol=1e-6)
    assert_allclose(other.predict(change(X[7:8])), expected[7], rtol=1e-6)
    curves = [
        sz.curve(*own, "sugar").sort_values(["age_group", "sugar"], key=lambda s: s.astype(str))["estimate"]
        for own in ((clean, X), (other, change(X)))
    ]
    assert_allclose(*curves, atol=1e-6)


@pytest.mark.parametrize("name", ["sugar (g)", "açúcar", "<b>$x_1$|&", "a+b", "1st", "class"])
def test_any_column_name(data, name):
    X, y = data
    expected = sz.CountGLMRegressor("sugar + log(sugar)").fit(X, y).coef_
    X = X.rename(columns={"sugar": name})
    assert_allclose(sz.CountGLMRegressor(f"`{name}` + log(`{name}`)").fit(X, y).coef_, expected)
    assert sz.CountGLMRegressor([name]).fit(X, y).summary().table["term"][1] == name


def test_arrays_and_sparse_matrices(data):
    X, y = data
    X = X.drop(columns="age_group")
    expected = sz.ZeroInflatedRegressor(zero=["hygiene"], exposure="hours").fit(X, y).predict(X)
    for values in (
        X.to_numpy(),
        X.to_numpy().tolist(),
        sparse.csr_matrix(X),
        sparse.csc_array(X),
        pd.DataFrame(X.to_numpy()),
    ):
        assert_allclose(
            sz.ZeroInflatedRegressor(zero=[0], exposure=3).fit(values, y.to_numpy()).predict(values),
            expected,
            rtol=1e-6,
        )


def first_row(value):
    return lambda column: column.astype(object if isinstance(value, str) else column.dtype).where(
        column.index > 0, value
    )


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("hygiene", first_row(np.nan), "missing .* in 1 row"),
        ("hygiene", lambda own: own.astype("Float64").where(own.index > 1), "missing .* in 2 rows"),
        ("sugar", first_row(np.inf), "infinite"),
        ("age_group", lambda own: own.where(own.index > 0), "missing"),
        ("hours", lambda own: -own, "negative"),
        ("hours", lambda own: 0 * own, "is 0 while"),
        ("hygiene", lambda own: own.map("{:.1f}".format).str.replace(".", ","), "numbers as text"),
        ("hygiene", lambda own: own.map("{:.0f} %".format), "numbers as text"),
        ("hygiene", first_row("n/a"), "numbers as text, such as 'n/a'"),
        ("sugar", first_row("lots"), "text, such as 'lots'"),
        ("hygiene", lambda own: pd.date_range("2020", periods=len(own)), "dates"),
        ("hygiene", lambda own: [f"0{i % 9 + 1}/02/2021" for i in own.index], "dates"),
        ("hygiene", lambda own: [f"child {i}" for i in own.index], "identifier"),
    ],
)
def test_errors_name_the_column(data, column, change, message):
    X, y = data
    with pytest.raises(ValueError, match=f"'{column}'.*{message}"):
        model().fit(X.assign(**{column: change(X[column])}), y)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["yes", "Yes ", "no"], "case or spaces"),
        (["0", "1", "2"], "numbers as text"),
        (["a", "b", "?"], "missing value"),
    ],
)
def test_doubtful_levels_warn(data, levels, message):
    X, y = data
    with pytest.warns(sz.DataWarning, match=f"'g'.*{message}"):
        sz.CountGLMRegressor("g").fit(X.assign(g=np.resize(levels, len(X))), y)


def test_errors_at_prediction(data):
    X, y = data
    fitted = model().fit(X, y)
    for new, message in [
        (X.assign(age_group="4 - 5"), "'age_group' has the level '4 - 5'.*Did you mean '4-5'"),
        (X.drop(columns="hours"), "no exposure column 'hours'"),
        (X.assign(sugar=np.nan), "'sugar' is missing"),
        (X.assign(employed="yes"), "'employed' must hold numbers"),
        (pd.concat([X, X["sugar"]], axis=1), "more than one column named 'sugar'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(new)


def test_errors_about_y_and_weights(data):
    X, y = data
    with pytest.raises(ValueError, match="index of y"):
        model().fit(X, y[::-1])
    with pytest.raises(ValueError, match="index of sample_weight"):
        model().fit(X, y, sample_weight=X["hours"][::-1])
    with pytest.raises(ValueError, match=r"y \('simulated_dft'\) is missing"):
        model().fit(X, y.where(y < 9))
    with pytest.raises(ValueError, match="must name a column"):
        model().set_params(exposure=X["hours"].to_numpy()).fit(X, y)
    with pytest.warns(sz.DataWarning, match="not an integer.*exposure="):
        model().fit(X, y / X["hours"])
    assert model().fit(X, y * 0.1 * 10).loglik_ == model().fit(X, y).loglik_


@pytest.mark.parametrize("estimator", [sz.CountGLMRegressor(), sz.VaryingCoefficientRegressor(time="sugar")])
def test_a_response_left_in_x_is_refused(data, estimator):
    frame = data[0].join(data[1])
    with pytest.raises(ValueError, match="'simulated_dft' is also a predictor"):
        estimator.fit(frame, frame["simulated_dft"])


def test_too_many_levels_are_refused():
    X = pd.DataFrame({"site": pd.Categorical(np.arange(12_000) % 4000)})
    with pytest.raises(ValueError, match="'site' has 4000 levels, and the limit is 3000"):
        sz.CountGLMRegressor().fit(X, np.ones(len(X)))
