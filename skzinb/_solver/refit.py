"""The one interface through which inference fits a model again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._solver.climbing import compete
from skzinb._solver.fitting import loglik_of, natural, natural_slopes, settled, solve
from skzinb._solver.newton import MAX_ITER, TOLERANCE, Solution, maximise
from skzinb._solver.objective import Objective, Penalised, Restricted
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.search import find_maximum
from skzinb._solver.smoothing import smooth, total_penalty
from skzinb._solver.statistics import pearson_sum

# The last Newton step squares this, which leaves errors of about a thousandth of a standard error.
RESAMPLE_TOLERANCE = 2e-3


@dataclass(frozen=True, eq=False)
class Refits:
    """A stack of fits, with only what resampling needs."""

    problem: Problem
    solution: Solution
    penalty: Array | None = None
    smoothing_covariance: Array | None = None

    @property
    def working(self) -> Array:
        return self.solution.params

    @property
    def converged(self) -> Array:
        return self.solution.converged

    @cached_property
    def params(self) -> Array:
        return natural(self.problem, self.working)

    @property
    def slopes(self) -> Array:
        return natural_slopes(self.problem, self.working)

    @property
    def value(self) -> Array:
        if self.penalty is None:
            return self.solution.value
        return self.solution.value + np.vecdot((self.penalty @ self.working[..., None])[..., 0], self.working) / 2

    @property
    def loglik(self) -> Array:
        return loglik_of(self.problem, self.value)

    @cached_property
    def bread(self) -> Array:
        """The inverse information. A direction that a resample leaves open gets a huge variance."""
        metric, information = self.problem.likelihood.metric, self.solution.information
        ridges = 1e-13 * np.abs(np.trace(information, axis1=1, axis2=2)) / np.trace(metric) + 1e-100
        out = solve_positive(information + ridges[:, None, None] * metric, np.eye(len(metric)))
        for i in np.flatnonzero(np.isnan(out[:, 0, 0]) & np.isfinite(self.solution.value)):
            values, root = linalg.eigh(information[i], metric)
            out[i] = root / (np.abs(values) + ridges[i]) @ root.T
        return out

    @property
    def df(self) -> Array:
        shrinkage = 0 if self.penalty is None else (self.bread * self.penalty).sum(axis=(1, 2))
        return np.full(len(self.working), float(self.problem.width + self.problem.family.has_scale)) - shrinkage

    @property
    def pearson_scale(self) -> Array:
        problem = self.problem
        residual_df = problem.totals.n - self.df + problem.n_scalars + problem.family.has_scale
        return pearson_sum(problem, self.working, np.arange(len(self.working))) / residual_df


def restack(problem: Problem, y: Array | None = None, repeats: Array | None = None) -> Problem:
    """Return the stack of problems with these responses or resampling counts, one row for each."""
    stack = problem.on(problem.rows.local("resampling").restack(y=y, repeats=repeats))
    return replace(stack, as_conditioned=problem.as_conditioned and repeats is None)


def refit(stack: Problem, start: Array, smoothness: Array, tolerance: float = RESAMPLE_TOLERANCE) -> Refits:
    """Fit every problem of a stack from one working start, choosing any smoothing anew."""
    starts = np.tile(start, (stack.n_problems, 1))
    scalars = starts[:, stack.n_coefficients :]
    scalars[scalars == 0] = 0.1 / np.sqrt(1 + np.mean(stack.totals.response / stack.totals.weight))
    if not stack.ranks:
        return Refits(stack, maximise(stack.likelihood, starts, tolerance=tolerance))
    smoothness = np.tile(smoothness, (stack.n_problems, 1))
    rough = maximise(Penalised(stack.likelihood, total_penalty(stack, smoothness)), starts, tolerance=0.1)
    solution, smoothness, added = smooth(stack, rough, smoothness, tolerance, MAX_ITER)
    return Refits(stack, solution, total_penalty(stack, smoothness), added)


def search(stack: Problem, smoothness: Array, tolerance: float = TOLERANCE) -> Refits:
    """Fit every problem of a stack from scratch, with the starts that a first fit gets and fixed smoothing."""
    penalty = total_penalty(stack, smoothness[None, : len(stack.ranks)]) if stack.ranks else None
    return Refits(stack, find_maximum(stack, penalty, tolerance, MAX_ITER), penalty)


def fit_anew(problem: Problem, max_iter: int) -> Refits:
    """Fit one problem as an estimator would, without the examination that only its record needs."""
    solution, smoothness, added = solve(problem, max_iter, None)
    problem, solution = settled(problem, solution, smoothness[0], max_iter)
    return Refits(problem, solution, total_penalty(problem, smoothness) if problem.ranks else None, added)


def objective_of(problem: Problem, fit: Fit) -> Objective:
    """Return what the fit maximised."""
    return problem.likelihood if fit.penalty is None else Penalised(problem.likelihood, fit.penalty[None])


def to_working(problem: Problem, contrasts: Array) -> Array:
    """Write combinations of the user's coefficients, given as rows, in working ones."""
    return contrasts if problem.combinations is None else contrasts @ problem.combinations


def constrained(problem: Problem, fit: Fit, contrasts: Array, *, ridge: float = 0.0) -> Refits:
    """Fit the model under the hypothesis that the contrasts, rows on the user's parameters, are 0.

    A small ``ridge`` keeps the result off any boundary, to serve as a start for other responses.
    """
    likelihood, whitener = problem.likelihood, problem.likelihood.whitener
    _, singular, rotation = np.linalg.svd(np.linalg.qr(to_working(problem, contrasts) @ whitener, mode="r"))
    basis = whitener @ rotation[np.count_nonzero(singular > 1e-9 * singular[0]) :].T
    objective = objective_of(problem, fit)
    if ridge:
        objective = Penalised(objective, ridge * likelihood.unit(np.array([fit.value])) * likelihood.metric[None])
    restricted = Restricted(objective, np.zeros((1, problem.width)), basis[None])

    # Start from the nearest points that obey it: in the information, in the predictors, and with no trends.
    information = objective.evaluate(fit.working[None], np.zeros(1, int))[2][0]
    information = information + 1e-8 * np.trace(information) / np.trace(likelihood.metric) * likelihood.metric
    nearest = np.linalg.solve(basis.T @ information @ basis, basis.T @ information @ fit.working)
    projected = basis.T @ likelihood.metric @ fit.working
    starts = [nearest, projected]
    if fit.diverging.size:
        starts += [projected / max(1, np.linalg.norm(projected) / 3)]
    best = compete(restricted, np.array(starts)[None], np.zeros(1, int), 1e-8, MAX_ITER)
    solution = replace(best, params=best.params @ basis.T)
    return Refits(problem, solution, None if fit.penalty is None else fit.penalty[None])
