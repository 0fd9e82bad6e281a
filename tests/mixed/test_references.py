"""Mixed models against glmmTMB, lme4 and lmerTest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skzinb as sz
from tests.mixed.helpers import REFERENCES, reference_fit

ROWS = [0, 49, 199]


@pytest.mark.parametrize("name", REFERENCES)
def test_fits(name):
    expected, (model, X, y) = REFERENCES[name], reference_fit(name)
    summary, is_linear = model.summary(), "sigma" in expected
    table, predicted = summary.table.query("part != 'dispersion'"), model.predict_interval(X.iloc[ROWS])
    # glmmTMB stops sooner than lmer was told to.
    tolerance = 1e-5 if is_linear else 3e-4
    assert model.converged_
    assert model.loglik_ == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(table["estimate"], expected["coef"], rtol=tolerance)
    assert_allclose(table["std_error"], expected["se"], rtol=tolerance)
    assert_allclose(np.sort(model.random_sds_["sd"]), np.sort(np.ravel(expected["sds"])), rtol=tolerance, atol=1e-7)
    assert_allclose(model.random_correlations_["correlation"].to_numpy(float), expected["correlations"], rtol=tolerance)
    assert_allclose(predicted["estimate"], expected["predicted"], rtol=tolerance)
    if is_linear:
        assert_allclose([model.dispersion_**0.5, model.aic_], [expected["sigma"], expected["aic"]], rtol=1e-6)
        assert_allclose(sz.influence(model, X, y)["leverage"][ROWS], expected["leverage"], rtol=1e-5)
    else:
        effects = model.group_effects_.agg({"estimate": ["min", "max"], "std_error": ["min", "max"]})
        assert_allclose(effects.T, [expected["effect_range"], expected["error_range"]], rtol=tolerance)
        assert_allclose(predicted["std_error"], expected["predicted_se"], rtol=tolerance)
    if name.startswith("reml"):
        assert_allclose(summary.reference_df[: len(table)], expected["df"], rtol=2e-3)


def test_profiles_are_lme4s():
    model, X, y = reference_fit("ml_slope")
    # R lists an intercept's sd, the slope's, their correlation, the residual's and then the coefficients.
    ours = sz.profile_intervals(model, X, y).iloc[[5, 6, 7, 4, 0, 1, 2, 3]]
    assert_allclose(ours[["ci_low", "ci_high"]], REFERENCES["ml_slope"]["profile"], rtol=1e-5)


def test_reml_fits_are_compared_by_maximum_likelihood():
    (restricted, X, y), plain = reference_fit("reml_slope"), reference_fit("ml_slope")[0]
    small = sz.GLMRegressor("time + (1 + time | id)").fit(X, y)
    tables = [sz.anova([small, model], X, y) for model in (restricted, plain)]
    assert_allclose(*tables, rtol=1e-5)
    assert_allclose(*(sz.drop1(model, X, y).iloc[:, 2:] for model in (restricted, plain)), rtol=1e-5)
    assert sz.compare_models([restricted], X, y, cv=None)["loglik"].item() == pytest.approx(plain.loglik_)
