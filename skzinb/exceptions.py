"""The warnings that skzinb gives."""

import sys
import warnings


class SkzinbWarning(UserWarning):
    """Base class of every warning that skzinb gives."""


class BoundaryWarning(SkzinbWarning):
    """The best fit is a limit, or columns are aliased, so some parameters have no estimate."""


class ConvergenceWarning(SkzinbWarning):
    """The solver stopped at a point that it could not verify as a maximum."""


class DataWarning(SkzinbWarning):
    """The data were used as given, but they look like a mistake."""


class ExtrapolationWarning(SkzinbWarning):
    """The training data do not determine some predictions."""


class ResamplingWarning(SkzinbWarning):
    """Some resamples gave no usable refit."""


def _warn(message: str, category: type[SkzinbWarning]) -> None:
    """Warn at the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("skzinb."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
