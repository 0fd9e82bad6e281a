"""Profile-likelihood limits, all of them as one stack of constrained fits."""

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._core.linalg import whiten
from skzinb._solver.optimiser.newton import maximise
from skzinb._solver.optimiser.objective import Objective, Restricted, free_directions
from skzinb._solver.problem.problem import Problem
from skzinb._solver.record.fit import Fit
from skzinb._solver.refitting.refit import objective_of
from skzinb._solver.refitting.variance_profile import variance_limits

# A profile that is still under the level this many Wald half-widths out has no limit.
_FARTHEST = 1e3
_MAX_ROUNDS = 60


def profile_limits(problem: Problem, fit: Fit, which: Array, drop: float) -> Array:
    """Return, for the parameters ``which``, the two values at which the objective has fallen by ``drop``.

    A limit is infinite if the profile never falls that far, and NaN if its refits failed.
    """
    estimates, fit = fit.params[which], fit.by_maximum_likelihood
    at_once = max(1, thresholds.MEMORY_CELLS // problem.width**2)
    objective, limits = objective_of(problem, fit, fit.widest), np.empty((len(which), 2))
    top = fit.peak
    # The parameters of random terms come last.
    first = fit.layout.span(-1).stop
    linear = np.flatnonzero(which < first)
    for chunk in (linear[i : i + at_once] for i in range(0, len(linear), at_once)):
        limits[chunk] = _limits(problem, objective, fit, which[chunk], top, drop)
    for i in np.flatnonzero(which >= first):
        limits[i] = variance_limits(objective, fit, which[i] + problem.width - fit.layout.width, top, drop)
    # A narrower prior than the widest, or REML, may have drawn the estimate beyond the profile.
    return np.column_stack([np.minimum(limits[:, 0], estimates), np.maximum(limits[:, 1], estimates)])


def _limits(problem: Problem, objective: Objective, fit: Fit, which: Array, top: float, drop: float) -> Array:
    rows = fit.coordinates.to_working(np.eye(len(fit.params))[which]).repeat(2, axis=0)
    is_mirrored = np.isin(which, [at[0] for at in fit.layout.mirrored]).repeat(2)
    signs = np.tile([-1.0, 1.0], len(which)) * np.where(is_mirrored, np.copysign(1, rows @ fit.reference), 1)
    # One unit of `reach` along a path is the Wald limit, with the other parameters following.
    paths = fit.bread.times(rows.T).T
    at_zero = fit.at_zero[which].repeat(2)
    paths[at_zero] = rows[at_zero] * 0.01
    paths *= (signs * np.sqrt(2 * drop / np.vecdot(paths, rows)))[:, None]
    speed = np.vecdot(paths, rows)
    # A count's dispersion ends at 0.
    inward = is_mirrored & np.tile([True, False], len(which))
    end = np.where(inward, np.abs(rows @ fit.reference / speed), _FARTHEST)

    bases = free_directions(rows[:, None], whiten(problem.metric.dense()))
    size = len(rows)
    reach, low, high = np.minimum(1, end), np.zeros(size), np.full(size, np.inf)
    last_reach, last_root = np.zeros((2, size))
    outcome = np.where(end > 0, np.nan, 0.0)
    active = np.flatnonzero(end > 0)
    for _ in range(_MAX_ROUNDS):
        if not active.size:
            break
        now = reach[active]
        origins = fit.reference + paths[active] * now[:, None]
        restricted = Restricted(objective, origins, bases[active])
        found = maximise(restricted, np.zeros((len(active), problem.width - 1)), tolerance=1e-6)
        valid = np.isfinite(found.value)
        ends = restricted.expand(found.params, np.arange(len(active)))
        paths[active[valid]] = ((ends - fit.reference) / now[:, None])[valid]

        # The signed root of the fall is nearly linear in the reach, so secant steps suit it.
        root = np.sqrt(np.maximum(top - found.value, 0) / drop)
        low[active], high[active] = np.where(root < 1, now, low[active]), np.where(root < 1, high[active], now)
        secant = now + (1 - root) * (now - last_reach[active]) / (root - last_root[active])
        inside = (secant > low[active]) & (secant < np.minimum(high[active], 4 * now))
        fallback = np.where(np.isfinite(high[active]), (low[active] + high[active]) / 2, 4 * now)
        reach[active] = np.minimum(np.where(inside, secant, fallback), end[active])
        last_reach[active], last_root[active] = now, root

        open_ended = (root < 1) & (now >= end[active])
        met = (np.abs(root - 1) < 1e-6) | (high[active] - low[active] < 1e-9)
        outcome[active[open_ended]] = np.where(inward[active], now, np.inf)[open_ended]
        outcome[active[met]] = np.where(found.converged | ~valid, np.where(inside, secant, now), np.nan)[met]
        active = active[~(open_ended | met)]

    finite = np.isfinite(outcome)
    ends = problem.layout.natural(fit.reference + paths * np.where(finite, outcome, 0)[:, None])
    limits = fit.coordinates.to_user(ends)[np.arange(size), which.repeat(2)]
    limits = np.where(finite, limits, outcome * np.tile([-1, 1], len(which)))
    for i in np.flatnonzero(np.isinf(limits) & ~is_mirrored & (which.repeat(2) >= fit.layout.n_coefficients)):
        limits[i] = fit.layout.constants[which[i // 2]].coordinate.natural(limits[i])
    return np.where(inward & (outcome >= end), 0, limits).reshape(-1, 2)
