"""Every form of folds, groups, routing and backend that scikit-learn takes."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skzinb as sz
from skzinb._analysis.binding import Model
from skzinb._analysis.reselection import search_splits

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=300), "z": RNG.normal(size=300), "site": np.arange(300) % 20}).eval(
    "b = index // 20 % 2"
)
Y, TIMES = RNG.poisson(np.exp(0.5 + 0.6 * X["x"])), RNG.integers(1, 4, 300)
MODEL = sz.CountGLMRegressor("spline(x, by=b)", family="poisson", degree=1)


def search(**options):
    return GridSearchCV(MODEL, {"n_knots": [2, 3]}, **options)


def null_draws(model, **options):
    return sz.curve_equality_test(model, X, Y, "x", n_resamples=6, random_state=0, **options).null_distribution


class BySite:
    def split(self, X, y, groups):
        return GroupKFold(4, shuffle=True, random_state=0).split(X, y, groups)


def test_groups_reach_any_splitter_and_an_inner_search():
    scores = [
        sz.compare_models([MODEL], X, Y, cv=cv, groups=groups)["cv_loglik"].item()
        for cv, groups in ((4, X["site"]), (np.int64(4), "site"), (BySite(), X["site"].tolist()))
    ]
    assert_allclose(scores, scores[0])
    for routing in (False, True):
        with sklearn.config_context(enable_metadata_routing=routing):
            inner = make_pipeline("passthrough", search(cv=GroupKFold(2)))
            assert sz.compare_models([inner], X, Y, cv=2, groups="site")["cv_loglik"].notna().all()
    with pytest.raises(ValueError, match="fixed positions"):
        sz.compare_models([search(cv=PredefinedSplit(X.index % 3))], X, Y)


@pytest.mark.parametrize("request_", [True, "times"])
def test_routed_weights_reach_the_estimator(request_):
    def pipeline():
        return make_pipeline(sz.SplineFeatures("x"), sz.CountGLMRegressor(family="poisson"))

    expected = sz.compare_models([pipeline()], X, Y, sample_weight=TIMES)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = pipeline()
        routed[0].set_fit_request(sample_weight=request_), routed[1].set_fit_request(sample_weight=request_)
        pd.testing.assert_frame_equal(sz.compare_models([routed], X, Y, sample_weight=TIMES), expected)


def test_each_form_of_scoring_and_cv_repeats_the_same_choice():
    expected = null_draws(search(cv=KFold(3), scoring="r2").fit(X, Y))
    for options in (
        {"cv": list(KFold(3).split(X)), "scoring": ["r2", "neg_mean_absolute_error"], "refit": "r2"},
        {"cv": PredefinedSplit(X.index // 100), "scoring": {"a": "r2", "b": sz.neg_deviance_scorer}, "refit": "a"},
        {"cv": 3, "scoring": lambda model, X, y: {"a": -np.mean((y - model.predict(X)) ** 2) / y.var()}, "refit": "a"},
    ):
        assert_allclose(null_draws(search(**options).fit(X, Y)), expected)
    by_aic = (
        search(cv=sz.InSample(), scoring=sz.neg_aic_scorer),
        search(cv=sz.InSample(), scoring=lambda m, X, y: -m.aic_),
    )
    assert_allclose(*(null_draws(own.fit(X, Y)) for own in by_aic))


def test_what_cannot_be_repeated_says_what_to_pass():
    with pytest.raises(ValueError, match=r"list\(cv.split"):
        null_draws(search(cv=KFold(3).split(X)).fit(X, Y))
    with pytest.raises(ValueError, match="cv_groups="):
        null_draws(search(cv=GroupKFold(3)).fit(X, Y, groups=X["site"]))
    with pytest.raises(ValueError, match="only under method='parametric'"):
        null_draws(search(scoring=lambda model, X, y: -model.aic_).fit(X, Y), method="bootstrap")
    with pytest.raises(ValueError, match="from 2 to 1000000"):
        sz.curve_equality_test(sklearn.clone(MODEL).fit(X, Y), X, Y, "x", n_resamples=10**12)


def test_a_row_s_repeats_stay_in_its_fold():
    fitted, origin = (
        search(cv=PredefinedSplit(X.index % 3)).fit(X, Y, sample_weight=TIMES),
        np.arange(300).repeat(TIMES),
    )
    for k, (train, test) in enumerate(search_splits(Model.of(fitted), X, Y, None, origin)):
        assert_array_equal(test, np.flatnonzero(origin % 3 == k))
        assert_array_equal(train, np.flatnonzero(origin % 3 != k))
    assert np.isfinite(null_draws(fitted, sample_weight=TIMES)).all()


@pytest.mark.filterwarnings("ignore:This process.*fork")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "sequential"])
def test_each_joblib_backend_gives_the_same_bootstrap(backend):
    model = sz.CountGLMRegressor("x", family="poisson", cov_type="bootstrap", n_resamples=1000, random_state=0)
    expected = model.fit(X, Y).covariance()
    with joblib.parallel_config(backend=backend):
        assert_array_equal(model.set_params(n_jobs=2).fit(X, Y).covariance(), expected)


def test_feature_names_come_from_the_step_before():
    assert list(make_pipeline(StandardScaler(), sz.SplineFeatures()).fit(X).get_feature_names_out()) == list(X)
    features = sz.SplineFeatures("x1:log(x0 + 9)").fit(X[["x", "z"]].to_numpy())
    assert list(features.get_feature_names_out(["x1", "b"])) == ["b:log(x1 + 9)"]


@pytest.mark.parametrize(
    "select",
    [lambda model: SelectFromModel(model, max_features=1), lambda model: RFE(model, step=3, n_features_to_select=1)],
)
def test_selectors_keep_the_right_column_or_are_refused(select):
    rows = X[["z", "site", "x"]].assign(site=X["site"] + 1)
    assert list(select(sz.CountGLMRegressor(family="poisson")).fit(rows, Y).get_feature_names_out()) == ["x"]
    for options in ({"mean": [2, 1, 0]}, {"weights": 1}, {"mean": [0]}):
        with pytest.raises(ValueError, match="A selector reads coef_"):
            select(sz.CountGLMRegressor(family="poisson", **options)).fit(rows, Y).get_support()


def test_elimination_cannot_renumber_the_columns_of_a_zero_part():
    with pytest.raises(ValueError, match="A selector reads coef_"):
        RFE(sz.HurdleRegressor(zero="x0", family="poisson")).fit(X[["z", "x"]].to_numpy(), Y)
