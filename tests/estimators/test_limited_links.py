"""Links whose predictor can leave the range of the mean."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import skzinb as sz
from tests.helpers import quiet


def amounts(n, seed, slope=0.4):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n)})
    return X, rng.gamma(5, np.exp(0.5 + slope * X["x"]) / 5)


@pytest.mark.parametrize(
    ("family", "link"),
    [("gamma", None), ("gamma", "identity"), ("inverse_gaussian", None), ("gaussian", "sqrt"), ("binomial", "log")],
)
@pytest.mark.parametrize("offset", [None, "shift"])
def test_new_rows_get_a_valid_mean_inside_its_interval(family, link, offset):
    X, y = amounts(1000, 0)
    X["shift"], new = (
        -0.02 * (family == "binomial") + 0.01 * (X.index % 2),
        pd.DataFrame({"x": np.arange(-30, 31), "shift": 0}),
    )
    with quiet():
        model = sz.GLMRegressor("x", family=family, link=link, offset=offset).fit(
            X, y > 3 if family == "binomial" else y
        )
    model.predict(X)
    for kind in ("confidence", "prediction"):
        with pytest.warns(sz.ExtrapolationWarning, match="link's range"):
            table = model.predict_interval(new, kind=kind)
        assert table["estimate"].between(1e-300, max(model.predict(X).max() * 1.01, 1e3 * (family != "binomial"))).all()
        assert table.notna().all(axis=None)
    with quiet():
        table, line = model.predict_interval(new), sz.curve(model, X, "x", scale="response", grid=new["x"]).dropna()
    for rows in (table, line):
        assert (np.diff(rows[["ci_low", "estimate", "ci_high"]]) >= 0).all()
        assert rows[["ci_low", "ci_high"]].stack().between(0, 1 if family == "binomial" else np.inf).all()


def test_an_interval_that_crosses_the_pole_has_no_upper_end_and_covers():
    ends, covered = [], []
    for rng in map(np.random.default_rng, range(200)):
        X = pd.DataFrame({"x": rng.random(30)})
        table = sz.GLMRegressor("x", family="gamma").fit(X, rng.gamma(2, 0.5 / (1.1 - X["x"]))).predict_interval(X)
        ends.append(table["ci_high"].max())
        covered.append((1 / (1.1 - X["x"])).between(table["ci_low"], table["ci_high"]))
    assert np.isinf(ends).any()
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize(("n", "seed"), [*((2000, seed) for seed in range(6)), (13_000, 3)])
def test_a_gaussian_with_a_pole_reaches_the_least_squares(n, seed):
    X, y = amounts(n, seed, 0.3)
    best = optimize.least_squares(lambda b: y - 1 / (b[0] + b[1] * X["x"]), [1 / y.mean(), 0], xtol=1e-12)
    assert sz.GLMRegressor("x", link="inverse").fit(X, y).deviance_ <= 2 * best.cost * (1 + 1e-7)


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_rows_that_a_resample_leaves_out_bind_nothing(seed):
    X, y = amounts(3000, seed)
    model = sz.GLMRegressor("x", family="gamma", cov_type="bootstrap", n_resamples=150, random_state=0).fit(X, y)
    draws = np.random.default_rng(1).integers(3000, size=(150, 3000))
    loop = [sz.GLMRegressor("x", family="gamma").fit(X.iloc[rows], y[rows]).coef_[0] for rows in draws]
    assert model.summary().table["std_error"][1] == pytest.approx(np.std(loop), rel=0.3)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_start_from_a_sample_that_is_invalid_elsewhere_is_no_end_on_partitions(seed):
    X, y = amounts(60_000, seed, 0.3)
    frame, model = dd.from_pandas(X.assign(y=y), 2), sz.GLMRegressor("x", family="gamma")
    assert_allclose(model.fit(frame, frame["y"]).coef_, model.fit(X, y).coef_, 1e-6)


def test_a_bootstrap_whose_refits_all_fail_says_so(monkeypatch):
    model = sz.GLMRegressor("x", family="gamma").fit(*(data := amounts(100, 0)))
    monkeypatch.setattr("skzinb._report.bootstrap.open_parameters", lambda refits, fit: np.isfinite(refits.params))
    with pytest.raises(ValueError, match="5 of 5 refits failed"):
        sz.marginal_effects(model, *data, method="bootstrap", n_resamples=5)
