"""Plots, as Display classes in scikit-learn's manner.

``from_estimator`` computes and draws. The display keeps its numbers in ``data``, and ``plot`` draws
them again on other axes.
"""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("skzinb.plotting needs the 'plot' extra. Install it with: python -m pip install matplotlib")

from skzinb.plotting._counts import HistogramDisplay, MeanVarianceDisplay, RootogramDisplay
from skzinb.plotting._estimates import CurveDisplay, ForestDisplay, NullDistributionDisplay, RegularizationPathDisplay
from skzinb.plotting._groups import CaterpillarDisplay
from skzinb.plotting._residuals import DiagnosticsDisplay, HalfNormalDisplay, QuantileResidualDisplay
from skzinb.plotting._surfaces import SurfaceDisplay

__all__ = [
    "CaterpillarDisplay",
    "CurveDisplay",
    "DiagnosticsDisplay",
    "ForestDisplay",
    "HalfNormalDisplay",
    "HistogramDisplay",
    "MeanVarianceDisplay",
    "NullDistributionDisplay",
    "QuantileResidualDisplay",
    "RegularizationPathDisplay",
    "RootogramDisplay",
    "SurfaceDisplay",
]
