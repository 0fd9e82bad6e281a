"""Regression for counts with many zeros, compatible with scikit-learn."""

from importlib import import_module

from skzinb import datasets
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
    log_likelihood_scorer,
    neg_aic_scorer,
    neg_bic_scorer,
    neg_deviance_scorer,
)
from skzinb._estimators.glm import CountGLMRegressor, GLMRegressor
from skzinb._estimators.two_part import HurdleRegressor, ZeroInflatedRegressor, ZINBMarginalRegressor
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._families.distributions import CountDistribution
from skzinb._features.transformer import SplineFeatures
from skzinb._report.summary import SideBySide, Summary
from skzinb.exceptions import (
    BoundaryWarning,
    ConvergenceWarning,
    DataWarning,
    ExtrapolationWarning,
    ResamplingWarning,
    SkzinbWarning,
)

__version__ = "0.1.0"

__all__ = [
    "BoundaryWarning",
    "ConvergenceWarning",
    "CountDistribution",
    "CountGLMRegressor",
    "DataWarning",
    "ExtrapolationWarning",
    "GLMRegressor",
    "HurdleRegressor",
    "HypothesisTest",
    "InSample",
    "ResamplingWarning",
    "SideBySide",
    "SkzinbWarning",
    "SplineFeatures",
    "Summary",
    "VaryingCoefficientRegressor",
    "ZINBMarginalRegressor",
    "ZeroInflatedRegressor",
    "anova",
    "compare_models",
    "compare_standard_errors",
    "curve",
    "curve_equality_test",
    "datasets",
    "dispersion_test",
    "drop1",
    "fit_many",
    "influence",
    "log_likelihood_scorer",
    "marginal_effects",
    "neg_aic_scorer",
    "neg_bic_scorer",
    "neg_deviance_scorer",
    "profile_intervals",
    "residuals",
    "side_by_side",
    "wald_test",
    "zero_inflation_test",
]


def __getattr__(name: str) -> object:
    # matplotlib is optional and slow to import, so skzinb.plotting loads on first use.
    if name == "plotting":
        return import_module("skzinb.plotting")
    raise AttributeError(f"module 'skzinb' has no attribute {name!r}")
