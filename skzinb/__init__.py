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
    from skzinb._analysis import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "BoundaryWarning", "ConvergenceWarning", "CountDistribution", "CountGLMRegressor", "DataWarning",
    "ExtrapolationWarning", "GLMRegressor", "HurdleRegressor", "HypothesisTest", "InSample", "ResamplingWarning",
    "Scorer", "SideBySide", "SkzinbWarning", "SplineFeatures", "Summary", "VaryingCoefficientRegressor",
    "ZINBMarginalRegressor", "ZeroInflatedRegressor", "anova", "compare_models", "compare_standard_errors", "curve",
    "curve_equality_test", "datasets", "dispersion_test", "drop1", "fit_many", "influence", "load",
    "log_likelihood_scorer", "marginal_effects", "neg_aic_scorer", "neg_bic_scorer", "neg_deviance_scorer",
    "profile_intervals", "residuals", "save", "side_by_side", "wald_test", "zero_inflation_test",
]  # fmt: skip

version1.install()


def __getattr__(name: str) -> object:
    # These load on first use: a script that only fits should not wait for model selection or matplotlib.
    if name in ("datasets", "plotting"):
        return import_module(f"skzinb.{name}")
    if name in __all__:
        return getattr(import_module("skzinb._analysis"), name)
    raise AttributeError(f"module 'skzinb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
