"""Likelihoods as functions of y and linear predictors. This layer never sees a design matrix."""

from skzinb._families.base import Derivatives, Family
from skzinb._families.counts import Count, QuasiPoisson
from skzinb._families.glm import GLM_FAMILIES, Binomial, Gaussian
from skzinb._families.hurdle import Hurdle
from skzinb._families.zero_inflated import ZeroInflated

__all__ = [
    "GLM_FAMILIES",
    "Binomial",
    "Count",
    "Derivatives",
    "Family",
    "Gaussian",
    "Hurdle",
    "QuasiPoisson",
    "ZeroInflated",
]
