"""Tell where the data leave a dispersion open, and give it a weak prior around what the moments suggest."""

from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._core.information import DenseInformation
from skzinb._solver.maximum.local import Maximiser, predictor_error
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.prior import Prior
from skzinb._solver.problem.prior_shapes import Spread
from skzinb._solver.problem.problem import Problem
from skzinb._solver.strength.maxima import Maxima

# The data determine a dispersion part's predictor, or a constant's working value, with a standard error under this.
_DETERMINED = 1.0
# A constant under this working value (a dispersion of 13) is not running away, and 0 is a proper estimate.
_LARGE = 2.0
# The prior's standard deviations of a slope in the log dispersion, and of its average.
_SLOPE_SD, _LEVEL_SD = 1.0, 2.5


def is_determined(problem: Problem, solution: Solution, slack: float = 1.0) -> Array:
    """Say which fits determine their dispersion, or nearly do if the limit is given some slack."""
    place, unit = problem.family.dispersion_place, problem.totals.observation_weight
    return solution.converged & (predictor_error(problem, place, solution.information, unit) < _DETERMINED * slack)


def prior_on_part(maximiser: Maximiser) -> Prior:
    """Return the prior on a dispersion part. Unlike a zero part's, it is normal in the average row too."""
    problem = maximiser.problem
    prior = Spread.of(problem, problem.family.dispersion_place).prior(_SLOPE_SD)
    prior.weights[0] -= (_SLOPE_SD / _LEVEL_SD) ** 2
    return replace(prior, centre=maximiser.guess[:, problem.layout["dispersion"]])


def prior_on_constant(maximiser: Maximiser, maxima: Maxima) -> Prior | None:
    """Return a prior for the fits whose constant dispersion runs to infinity without one, or None if none does."""
    problem, layout, solution = maximiser.problem, maximiser.problem.layout, maxima.solution
    if "dispersion" not in layout or layout.has_dispersion_part or problem.held_dispersion is not None:
        return None
    place, span = problem.family.dispersion_place, layout["dispersion"]
    found = np.abs(solution.params[:, span.start])
    needed = (found > _LARGE) & layout.parameters[place].coordinate.is_symmetric & (problem.totals.response > 0)
    needed &= np.all([np.isinf(prior.sd) for prior in maxima.priors if prior.part == place], axis=0)
    if not (needed.any() and (needed := needed & ~is_determined(problem, solution)).any()):
        return None
    # A large dispersion's logarithm is twice its working value.
    centre = maximiser.guess[:, span]
    sd, one = np.where(needed & (found > centre[:, 0]), _LEVEL_SD / 2, np.inf), DenseInformation(np.ones((1, 1, 1)))
    prior = Prior(place, one, np.zeros((0, 1)), np.zeros(0), centre, sd, problem.totals.observation_weight)
    return prior if np.isfinite(sd).any() else None
