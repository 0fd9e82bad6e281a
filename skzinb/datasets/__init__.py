"""Two public data sets, and simulators."""

from skzinb.datasets._real import load_cd4, load_nmes
from skzinb.datasets._simulated import make_caries, make_marginal_zinb, make_varying_coefficient

__all__ = ["load_cd4", "load_nmes", "make_caries", "make_marginal_zinb", "make_varying_coefficient"]
