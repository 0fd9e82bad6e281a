"""What values a response can take, and whether its likelihood has a scale that Pearson's residuals estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Support:
    """The values that y can take."""

    discrete: bool
    # The limit of a mean from below.
    lowest: float
    # Whether a y of exactly 0 has a probability.
    has_zeros: bool
    # Whether the trials limit y from above.
    bounded: bool = False
    # What to do about fractions.
    cure: str = ""


COUNTS = Support(
    True,
    0.0,
    True,
    cure="For rates, pass the counts as y and name the denominator with exposure=. For amounts such as costs, use "
    "HurdleRegressor(family='gamma') or GLMRegressor(family='tweedie').",
)
SUCCESSES = Support(
    True, 0.0, True, True, "For proportions, pass the successes as y and name the denominator with trials=."
)
# Exact zeros, and otherwise continuous.
AMOUNTS = Support(False, 0.0, True)
POSITIVE = Support(False, 0.0, False)
REAL = Support(False, -np.inf, False)


@dataclass(frozen=True)
class Scale:
    """The factor φ on a family's variance. If it is estimated, that happens after the fit, as in R."""

    estimated: bool
    # Whether a distribution goes with any φ.
    has_likelihood: bool = True
    # Whether φ has units, so that the solver's objective has them too.
    in_units_of_y: bool = False
    # Whether the deviance is a sum of squares, so that R² and F have a meaning.
    is_residual_variance: bool = False

    def estimate(self, pearson_scale: Any) -> Any:
        return pearson_scale if self.estimated else 1.0

    def reference_df(self, df_residual: Any) -> Any:
        """Return the degrees of freedom of the t distribution that tests refer to."""
        return df_residual if self.estimated else np.inf


FIXED = Scale(estimated=False)
QUASI = Scale(estimated=True, has_likelihood=False)
FREE = Scale(estimated=True, in_units_of_y=True)
RESIDUAL_VARIANCE = Scale(estimated=True, in_units_of_y=True, is_residual_variance=True)
