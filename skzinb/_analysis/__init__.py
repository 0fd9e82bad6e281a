"""Inference, diagnostics and model selection: functions of a fitted model and data."""

from skzinb._analysis.boundary_tests import dispersion_test, zero_inflation_test
from skzinb._analysis.comparison import compare_models, side_by_side
from skzinb._analysis.curve_test import curve_equality_test
from skzinb._analysis.curves import curve
from skzinb._analysis.diagnostics import influence, residuals
from skzinb._analysis.effects import marginal_effects
from skzinb._analysis.inference import compare_standard_errors, profile_intervals, wald_test
from skzinb._analysis.many import fit_many
from skzinb._analysis.nested import anova, drop1
from skzinb._analysis.results import HypothesisTest
from skzinb._analysis.scorers import (
    InSample,
    Scorer,
    log_likelihood_scorer,
    neg_aic_scorer,
    neg_bic_scorer,
    neg_deviance_scorer,
)
