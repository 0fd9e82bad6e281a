"""scikit-learn's own checks."""

import pytest
from sklearn.utils import estimator_checks

import skzinb as sz
from tests.helpers import COUNT_ESTIMATORS

ESTIMATORS = [
    *(kind(family=family) for kind in COUNT_ESTIMATORS for family in ("negbin", "poisson")),
    sz.CountGLMRegressor(family="quasipoisson"),
    sz.CountGLMRegressor(family="poisson", random_intercept=0),
    sz.ZINBMarginalRegressor(zero="1", family="poisson", random_intercept=0),
    sz.GLMRegressor(),
    sz.GLMRegressor(family="gamma", link="log"),
    sz.SplineFeatures(),
]


@pytest.mark.filterwarnings("ignore::skzinb.SkzinbWarning")
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_transformer_output_checks(check):
    check("SplineFeatures", sz.SplineFeatures())
