from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import skzinb as sz
from skzinb._analysis import reselection
from skzinb._analysis.binding import Model
from skzinb._analysis.null_models import Parametric
from tests.helpers import quiet

X, y = sz.datasets.make_caries(1200, curve_difference=2, random_state=0)
FORMULA = "hygiene + spline(sugar, by=age_group)"
MODEL = sz.ZINBMarginalRegressor(FORMULA, degree=2, n_knots=3).fit(X, y)


def run(model=MODEL, data=(X, y), **options):
    return sz.curve_equality_test(model, *data, "sugar", **{"n_resamples": 99, "random_state": 0} | options)


def test_a_curve_is_a_prediction_with_its_interval():
    table = sz.curve(MODEL, X, "sugar", scale="response", grid=7, at={"hygiene": 0.5})
    assert list(table) == ["sugar", "age_group", "estimate", "std_error", "ci_low", "ci_high", "band_low", "band_high"]
    rows = table.assign(hygiene=0.5)
    assert_allclose(table.iloc[:, 2:6], MODEL.predict_interval(rows), rtol=1e-6)
    zero = sz.curve(MODEL, X, "sugar", part="zero", scale="response", grid=7, at={"hygiene": 0.5})
    assert_allclose(zero["estimate"], MODEL.predict_distribution(rows).structural_zero_probability)
    ratio = sz.curve(MODEL, X, "sugar", scale="response", grid=[80], difference=("4-5", "2-3"))
    young, old = sz.curve(MODEL, X, "sugar", scale="response", grid=[80])["estimate"]
    assert ratio["estimate"].item() == pytest.approx(old / young)


def test_the_band_of_a_line_is_working_and_hotellings():
    table = sz.curve(sz.CountGLMRegressor("hygiene").fit(X, y), X, "hygiene", grid=np.sinh(np.linspace(-5, 5, 150)))
    assert_allclose(
        (table["band_high"] - table["estimate"]) / table["std_error"], np.sqrt(stats.chi2.ppf(0.95, 2)), rtol=0.02
    )


@pytest.mark.parametrize("studentize", [True, False])
def test_the_statistics_are_norms_of_the_difference(studentize):
    gap = sz.curve(MODEL, X, "sugar", difference=True, grid=101)
    values = gap["estimate"] / (gap["std_error"] if studentize else 1)
    assert run(statistic="sup", studentize=studentize).statistic == pytest.approx(values.abs().max(), rel=1e-5)
    assert run(studentize=studentize).statistic == pytest.approx(
        np.sqrt(np.trapezoid(values**2, gap["sugar"])), rel=1e-5
    )


@pytest.mark.parametrize("method", ["parametric", "relabel", "bootstrap"])
def test_a_shift_is_unequal_but_parallel(method):
    rng = np.random.default_rng(0)
    shifted = rng.poisson(np.exp(X["sugar"] / 200 + (X["age_group"] == "4-5")))
    model = sz.CountGLMRegressor(FORMULA, family="poisson", n_knots=3).fit(X, shifted)
    equal, parallel = (run(model, (X, shifted), method=method, up_to_constant=own) for own in (False, True))
    assert (equal.pvalue, equal.n_failed) == (0.01, 0)
    assert parallel.statistic < np.quantile(parallel.null_distribution, 0.99)
    assert "parallel" in str(parallel)


@pytest.mark.parametrize("method", ["parametric", "relabel", "bootstrap"])
@pytest.mark.parametrize("gaussian", [False, True])
def test_the_null_distribution_of_a_shift_is_half_normal(method, gaussian):
    model = (
        sz.GLMRegressor("sugar + age_group") if gaussian else sz.ZINBMarginalRegressor("sugar + age_group", "hygiene")
    )
    null = run(model.fit(X, y), by="age_group", statistic="sup", method=method, n_resamples=600).null_distribution
    assert stats.kstest(null, stats.halfnorm.cdf).pvalue > 0.01


def test_a_seed_gives_one_result_on_any_workers():
    assert_array_equal(run(n_resamples=150).null_distribution, run(n_resamples=150, n_jobs=2).null_distribution)


def test_pipelines_and_weights_give_the_same_test():
    pipe = make_pipeline(sz.SplineFeatures(FORMULA, degree=2, n_knots=3), sz.ZINBMarginalRegressor()).fit(X, y)
    assert_allclose(run(pipe).null_distribution, run().null_distribution, rtol=1e-4)
    weights = np.arange(len(y)) % 3
    rows = X.index.repeat(weights)
    weighted, repeated = clone(MODEL).fit(X, y, weights), clone(MODEL).fit(X.loc[rows], y[rows])
    assert_allclose(
        run(weighted, sample_weight=weights).null_distribution,
        run(repeated, (X.loc[rows], y[rows])).null_distribution,
        rtol=1e-3,
    )


def test_many_groups_and_two_parts():
    data = X.assign(g=np.where(X["age_group"] == "4-5", "c", np.resize(["a", "b"], len(X))))
    model = sz.ZINBMarginalRegressor("spline(sugar, by=g)", degree=1, n_knots=2).fit(data, y)
    assert run(model, (data, y)).pvalue == 0.01
    assert run(model, (data, y), between=("a", "b")).pvalue > 0.05
    assert run(model, (data, y), part=("mean", "zero"), between=("c", "c")).pvalue == 0.01


@pytest.mark.parametrize(
    ("scoring", "cv"),
    [
        (sz.neg_aic_scorer, sz.InSample()),
        *((own, KFold(2)) for own in (sz.log_likelihood_scorer, sz.neg_deviance_scorer, None, "r2")),
        (lambda model, X, y: model.score(X, y) - model.df_ / 1000, list(KFold(2).split(X))),
    ],
)
def test_each_resample_chooses_as_the_search_would(scoring, cv):
    model = sz.CountGLMRegressor("spline(hygiene)", degree=1)
    search = GridSearchCV(model, {"n_knots": [2, 3, 5]}, scoring=scoring, cv=cv).fit(X, y)
    unwrapped = Model.of(search)
    scheme = Parametric(unwrapped.fit.family, unwrapped.fit.layout, unwrapped.on(X, y).block, unwrapped.fit.params)
    splits = partial(reselection.search_splits, unwrapped, X, y, None, None)
    selection = reselection.Reselection(unwrapped, X, y, scheme, lambda own, problem: own.fit.working, splits)
    draws = scheme.draw(10, np.random.default_rng(0))
    chosen = selection.statistics(draws, [lambda stack, refits, k=k: np.full(len(refits.working), k) for k in range(3)])
    assert_array_equal(chosen, [clone(search).fit(X, own).best_index_ for own in draws["y"]])
    assert len(set(chosen)) > 1


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "cluster", "cluster": "school"},
        {"random_intercept": "school"},
        {"cov_type": "survey", "cluster": "school"},
    ],
)
def test_clusters_are_respected(options):
    rng = np.random.default_rng(5)
    school = np.arange(800) // 20
    data = pd.DataFrame({"sugar": rng.random(800), "school": school, "arm": school % 2})
    counts = rng.poisson(np.exp(2 + rng.normal(0, 0.6, 40)[school]))
    naive = sz.CountGLMRegressor("spline(sugar, by=arm)", family="poisson", n_knots=2, degree=1)
    assert run(clone(naive).fit(data, counts), (data, counts)).pvalue == 0.01
    model = naive.set_params(**options).fit(data, counts)
    assert run(model, (data, counts)).pvalue > 0.05
    with pytest.raises(ValueError, match="break up clusters"):
        run(model, (data, counts), method="relabel")


def test_penalised_curves():
    with quiet():
        model = sz.ZINBMarginalRegressor("s(sugar, by=age_group)", "s(hygiene)").fit(X, y)
    assert run(model).pvalue == 0.01


def test_failed_refits_are_reported_and_count_against_rejection(monkeypatch):
    refit = reselection.refit

    def failing(*arguments):
        refits = refit(*arguments)
        refits.converged[:2] = False
        return refits

    monkeypatch.setattr(reselection, "refit", failing)
    with pytest.warns(sz.ResamplingWarning, match="2 of 49"):
        result = run(n_resamples=49)
    assert (result.n_failed, result.pvalue) == (2, 3 / 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"between": ("2-3", "4-6")}, "no level '4-6'"),
        ({"by": "employed"}, "by construction"),
        ({"part": ("mean", "zero")}, "two of each"),
        ({"statistic": "L1"}, "not known"),
        ({"data": (X[1:], y[1:])}, "training data"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
