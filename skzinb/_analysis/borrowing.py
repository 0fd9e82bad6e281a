"""Let responses with few rows borrow their dispersion from the others, by empirical Bayes.

The log dispersions scatter around a trend in the responses' means, with a t distribution, so that an outlier can
keep its own. The trend and the scatter maximise the likelihood of all the responses together.
"""

from collections.abc import Callable

import numpy as np
from scipy import interpolate, optimize, special, stats

from skzinb._core import Array
from skzinb._solver import Problem, adjusted_profiles, moment_dispersions

# A response borrows if it has fewer positive values than this beyond its coefficients.
_ENOUGH_DF = 40
# Nothing is borrowed among fewer responses than the first. The second many lend if there are, and the third at most.
_FEWEST_RESPONSES, _ENOUGH_LENDERS, _MOST_LENDERS = 10, 50, 2000
# The profiles are found at steps of this in the log dispersion, so far beyond the moments, and then interpolated.
_STEP, _MARGIN, _FINE_STEP = 1.25, 3.0, 0.1
_PRIOR_DF, _SCALES = 5.0, (0.2, 5.0)
# The trend gains a degree for each of these numbers of responses.
_DEGREES = 20, 100, 300
_QUANTILES = special.ndtr([-1, 0, 1])

# Applies a function to the stacks of some responses, and joins the results.
InStacks = Callable[[Callable[[Problem], Array], Array], Array]


def can_borrow(problem: Problem, cov_type: str) -> bool:
    """Say whether this model's standard errors rest on a count's constant dispersion, and the default prior rules."""
    is_constant = "dispersion" in problem.layout and not problem.layout.has_dispersion_part
    is_default = (problem.settings.prior, cov_type) == ("auto", "model")
    return is_constant and is_default and problem.family.support.discrete and not problem.random


def _log_prior(params: Array, basis: Array, grid: Array) -> tuple[Array, Array]:
    """Return the log probabilities of the grid for each response, and its standardised distances from the trend."""
    distance = (grid - (basis @ params[1:])[:, None]) * np.exp(-params[0])
    return special.log_softmax(-(_PRIOR_DF + 1) / 2 * np.log1p(distance**2 / _PRIOR_DF), axis=1), distance


def _loss(params: Array, basis: Array, grid: Array, profiles: Array) -> tuple[float, Array]:
    log_prior, distance = _log_prior(params, basis, grid)
    joint = np.exp(log_prior + profiles)
    pull = (joint / (total := joint.sum(axis=1, keepdims=True)) - np.exp(log_prior)) * distance
    pull *= (_PRIOR_DF + 1) / (_PRIOR_DF + distance**2)
    return -np.log(total).sum(), -np.append(np.vdot(pull, distance), pull.sum(axis=1) @ basis * np.exp(-params[0]))


def _posterior_quantiles(coarse: Array, profiles: Array, means: Array) -> Array:
    grid = np.arange(coarse[0], coarse[-1], _FINE_STEP)
    # Far under its peak a profile is exponential in the log dispersion, and a spline through that would ring.
    depth = np.fmin(np.nanmax(profiles, axis=1, keepdims=True) - profiles, 1e6)
    profiles = 4 - np.exp(interpolate.CubicSpline(coarse, np.log(4 + depth), axis=1)(grid))
    profiles -= profiles.max(axis=1, keepdims=True)
    position = 2 * stats.rankdata(means) / (len(means) + 1) - 1
    basis = np.polynomial.legendre.legvander(position, np.searchsorted(_DEGREES, len(means)))
    start = np.append([0.0, np.median(grid[profiles.argmax(axis=1)])], np.zeros(basis.shape[1] - 1))
    lenders = np.argsort(means, kind="stable")[:: -(-len(means) // _MOST_LENDERS)]
    bounds = [np.log(_SCALES), (grid[0], grid[-1]), *[(-np.ptp(grid), np.ptp(grid))] * (basis.shape[1] - 1)]
    best = optimize.minimize(_loss, start, (basis[lenders], grid, profiles[lenders]), "L-BFGS-B", True, bounds=bounds)
    mass = special.softmax(_log_prior(best.x, basis, grid)[0] + profiles, axis=1)
    below = mass.cumsum(axis=1) - mass
    # Each point of the grid spreads its mass evenly over one step.
    shares = [((quantile - below) / (mass + 1e-300)).clip(0, 1).sum(axis=1) for quantile in _QUANTILES]
    return grid[0] + _FINE_STEP * (np.array(shares) - 0.5)


def borrowed_dispersions(problem: Problem, y: Array, in_stacks: InStacks) -> Array:
    """Return each response's log dispersion between the values one standard deviation off, or NaN if it needs no loan.

    ``y`` has a row for each response, and the result has the shape (3, responses).
    """
    block, out = problem.rows.local("fit_many").whole, np.full((3, len(y)), np.nan)
    positives = (y > problem.family.least_count) @ block.filled(block.frequency)
    usable = np.flatnonzero(positives > 0)
    borrowers = usable[positives[usable] < problem.parts[0].width + _ENOUGH_DF]
    if len(usable) < _FEWEST_RESPONSES or not len(borrowers):
        return out
    # Those nearest to needing a loan are the most like the borrowers.
    lenders = usable[np.argsort(positives[usable], kind="stable")[: max(len(borrowers), _ENOUGH_LENDERS)]]
    low, high = np.nanquantile(in_stacks(moment_dispersions, lenders), [0.01, 0.99])
    grid = np.arange(low - _MARGIN / 2, high + _MARGIN + _STEP, _STEP)
    profiles = in_stacks(lambda stack: adjusted_profiles(stack, grid), lenders)
    lenders, profiles = lenders[known := np.isfinite(profiles).any(axis=1)], profiles[known]
    out[:, lenders] = _posterior_quantiles(grid, profiles, y[lenders].mean(axis=1))
    return np.where(np.isin(np.arange(len(y)), borrowers), out, np.nan)
