"""Likelihoods as functions of y and linear predictors. This layer never sees a design matrix."""

from importlib import import_module
from pkgutil import iter_modules

from skzinb._families.base import FAMILIES, Derivatives, Family, Predictors
from skzinb._families.count import Count, Poisson
from skzinb._families.hurdle import Hurdle
from skzinb._families.negative_binomial import NegativeBinomial
from skzinb._families.parameters import MEAN, ZERO, Layout, Parameter
from skzinb._families.scaled import Heteroscedastic, Scaled
from skzinb._families.truncated import Truncated
from skzinb._families.zero_inflated import ZeroInflated

# A family enters ``FAMILIES`` when its class is defined, so a new file here needs no other edit.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
