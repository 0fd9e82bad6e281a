"""Regression for counts with many zeros, compatible with scikit-learn."""

from skzinb import datasets
from skzinb._estimators.glm import CountGLMRegressor, GLMRegressor
from skzinb._estimators.two_part import HurdleRegressor, ZeroInflatedRegressor, ZINBMarginalRegressor
from skzinb._features.transformer import SplineFeatures

__version__ = "0.1.0"
