"""Regression for counts with many zeros, compatible with scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING

from skzinb._estimators.files import load, save
from skzinb._estimators.glm import CountGLMRegressor, GLMRegressor
from skzinb._estimators.transformer import SplineFeatures
from skzinb._estimators.two_part import HurdleRegressor, ZeroInflatedRegressor, ZINBMarginalRegressor
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._families.count_distribution import CountDistribution
from skzinb._report.summary import SideBySide, Summary
from skzinb._storage import version1
from skzinb.exceptions import (
    BoundaryWarning,
    ConvergenceWarning,
    DataWarning,
    ExtrapolationWarning,
    ResamplingWarning,
    SkzinbWarning,
)

if TYPE_CHECKING:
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
        Scorer,
        log_likelihood_scorer,
        neg_aic_scorer,
        neg_bic_scorer,
        neg_deviance_scorer,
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
    "Scorer",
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
    "load",
    "log_likelihood_scorer",
    "marginal_effects",
    "neg_aic_scorer",
    "neg_bic_scorer",
    "neg_deviance_scorer",
    "profile_intervals",
    "residuals",
    "save",
    "side_by_side",
    "wald_test",
    "zero_inflation_test",
]


# These load on first use: a script that only fits should not wait for model selection or matplotlib.
_SUBPACKAGES = ("datasets", "plotting")
_ANALYSIS = {
    "boundary_tests": ("dispersion_test", "zero_inflation_test"),
    "comparison": ("compare_models", "side_by_side"),
    "curve_test": ("curve_equality_test",),
    "curves": ("curve",),
    "diagnostics": ("influence", "residuals"),
    "effects": ("marginal_effects",),
    "inference": ("compare_standard_errors", "profile_intervals", "wald_test"),
    "many": ("fit_many",),
    "nested": ("anova", "drop1"),
    "results": ("HypothesisTest",),
    "scorers": (
        "InSample",
        "Scorer",
        "log_likelihood_scorer",
        "neg_aic_scorer",
        "neg_bic_scorer",
        "neg_deviance_scorer",
    ),
}


version1.install()


def __getattr__(name: str) -> object:
    if name in _SUBPACKAGES:
        return import_module(f"skzinb.{name}")
    for module, names in _ANALYSIS.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"skzinb._analysis.{module}"), name))
    raise AttributeError(f"module 'skzinb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
