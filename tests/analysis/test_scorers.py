import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import skzinb as sz
from tests.helpers import load

X, y = sz.datasets.make_caries(random_state=1)
FORMULA = "hygiene + spline(sugar)"


@pytest.mark.parametrize("name", ["aic", "bic"])
def test_a_search_scores_each_candidate_by_its_criterion(name):
    expected = [-getattr(sz.CountGLMRegressor(FORMULA, n_knots=k).fit(X, y), f"{name}_") for k in (2, 4)]
    pipe = make_pipeline(sz.SplineFeatures(FORMULA), make_pipeline("passthrough", sz.CountGLMRegressor()))
    for model, key in ((sz.CountGLMRegressor(FORMULA), "n_knots"), (pipe, "splinefeatures__n_knots")):
        search = GridSearchCV(model, {key: [2, 4]}, scoring=getattr(sz, f"neg_{name}_scorer"), cv=sz.InSample()).fit(
            X, y
        )
        assert_allclose(search.cv_results_["mean_test_score"], expected)
        assert search.score(X[::-1], y[::-1]) == pytest.approx(max(expected))
        assert np.isfinite(cross_val_score(search, X, y, scoring=sz.log_likelihood_scorer, cv=2)).all()


@pytest.mark.parametrize(
    "other", [(X[1:], y[1:]), (X, y.to_numpy()[::-1]), (X.assign(sugar=X["sugar"] + 0.01), y), (X, y + (y.index == 3))]
)
def test_criteria_refuse_other_rows(other):
    with pytest.raises(ValueError, match="InSample"):
        sz.neg_aic_scorer(sz.CountGLMRegressor(FORMULA).fit(X, y), *other)


def test_held_out_scores():
    model, weights = sz.CountGLMRegressor(FORMULA).fit(X[:600], y[:600]), np.arange(274) % 3
    data, mean, alpha = (X[600:], y[600:], weights), model.predict(X[600:]), model.dispersion_
    expected = np.average(stats.nbinom.logpmf(y[600:], 1 / alpha, 1 / (1 + alpha * mean)), weights=weights)
    assert sz.log_likelihood_scorer(model, *data) == pytest.approx(expected)
    assert sz.neg_deviance_scorer(model, *data) == pytest.approx(
        -mean_poisson_deviance(y[600:], mean, sample_weight=weights)
    )
    assert model.score(*data) == pytest.approx(d2_tweedie_score(y[600:], mean, sample_weight=weights, power=1))


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_several_scorers(routing):
    weights, scoring = np.arange(len(y)) % 3, {"aic": sz.neg_aic_scorer, "loglik": sz.log_likelihood_scorer}
    with sklearn.config_context(enable_metadata_routing=routing):
        model = sz.CountGLMRegressor(FORMULA)
        model = model.set_fit_request(sample_weight=True) if routing else model
        search = GridSearchCV(model, {"n_knots": [3]}, scoring=scoring, refit="aic", cv=sz.InSample()).fit(
            X, y, sample_weight=weights
        )
    best = search.best_estimator_
    assert search.cv_results_["mean_test_loglik"][0] == pytest.approx(best.loglik_ / weights.sum())
    assert search.best_score_ == sz.neg_aic_scorer(best, X, y) == -best.aic_


def test_a_group_is_the_unit_of_a_held_out_likelihood():
    data = load("epil")
    model, options = (
        sz.CountGLMRegressor("lbase", family="poisson"),
        {"scoring": sz.log_likelihood_scorer, "cv": GroupKFold(3)},
    )
    plain, mixed = (
        cross_val_score(own, data, data["seizures"], groups=data["subject"], **options)
        for own in (model, clone(model).set_params(random_intercept="subject"))
    )
    assert mixed.mean() > plain.mean() + 0.5


@pytest.mark.parametrize("scorer", [sz.neg_aic_scorer, sz.log_likelihood_scorer])
def test_quasi_poisson_has_no_likelihood(scorer):
    with pytest.raises(ValueError, match="neg_deviance_scorer"):
        scorer(sz.CountGLMRegressor(family="quasipoisson").fit(X, y), X, y)
