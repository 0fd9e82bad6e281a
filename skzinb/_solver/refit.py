"""The one interface through which inference fits a model again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._solver.climbing import Climber, compete
from skzinb._solver.fitting import (
    Solved,
    climber_at,
    loglik_of,
    natural,
    natural_slopes,
    settled,
    shrinkage_of,
    smoothed,
    solve,
    unpenalised_value,
)
from skzinb._solver.maxima import Maxima
from skzinb._solver.newton import MAX_ITER, TOLERANCE, Solution
from skzinb._solver.objective import Objective, Penalised, Restricted
from skzinb._solver.prior import Prior
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.search import best_of_few
from skzinb._solver.smoothing import total_penalty
from skzinb._solver.stabilising import Stabiliser
from skzinb._solver.statistics import pearson_sum

# The last Newton step squares this, which leaves errors of about a thousandth of a standard error.
RESAMPLE_TOLERANCE = 2e-3


@dataclass(frozen=True, eq=False)
class Refits:
    """A stack of fits, with only what resampling needs."""

    problem: Problem
    maxima: Maxima
    penalty: Array | None = None
    smoothing_covariance: Array | None = None

    @classmethod
    def of(cls, problem: Problem, solved: Solved) -> Refits:
        penalty = total_penalty(problem, solved.smoothness) if problem.ranks else None
        return cls(problem, solved.maxima, penalty, solved.smoothing_covariance)

    @property
    def solution(self) -> Solution:
        return self.maxima.solution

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
        return unpenalised_value(self.problem, self.maxima, self.penalty)

    @property
    def log_posterior(self) -> Array:
        """The objective of the reference fits with their priors, but without any smoothing penalty."""
        reference = self.maxima.reference
        return unpenalised_value(self.problem, Maxima.plain(reference), self.penalty)

    @property
    def loglik(self) -> Array:
        return loglik_of(self.problem, self.value)

    @cached_property
    def bread(self) -> Array:
        """The inverse information of the reference fits. A direction that one leaves open gets a huge variance."""
        metric, information = self.problem.likelihood.metric, self.maxima.reference.information
        ridges = 1e-13 * np.abs(np.trace(information, axis1=1, axis2=2)) / np.trace(metric) + 1e-100
        out = solve_positive(information + ridges[:, None, None] * metric, np.eye(len(metric)))
        for i in np.flatnonzero(np.isnan(out[:, 0, 0]) & np.isfinite(self.solution.value)):
            values, root = linalg.eigh(information[i], metric)
            out[i] = root / (np.abs(values) + ridges[i]) @ root.T
        return out

    @property
    def shifts(self) -> Array:
        """How far a narrower prior moved each estimate from its reference fit."""
        return self.working - self.maxima.aligned_reference(self.problem)

    @property
    def df_without_priors(self) -> Array:
        shrinkage = 0 if self.penalty is None else (self.bread * self.penalty).sum(axis=(1, 2))
        return np.full(len(self.working), float(self.problem.width + self.problem.family.has_scale)) - shrinkage

    @property
    def df(self) -> Array:
        if not self.maxima.priors:
            return self.df_without_priors
        effective = (
            self.problem.width + self.problem.family.has_scale - shrinkage_of(self.problem, self.maxima, self.penalty)
        )
        return np.where(self.maxima.stabilised, effective, self.df_without_priors)

    @property
    def pearson_scale(self) -> Array:
        problem = self.problem
        residual_df = problem.totals.n - self.df + problem.n_scalars + problem.family.has_scale
        return pearson_sum(problem, self.working, np.arange(len(self.working))) / residual_df


def restack(problem: Problem, y: Array | None = None, repeats: Array | None = None) -> Problem:
    """Return the stack of problems with these responses or resampling counts, one row for each."""
    stack = problem.on(problem.rows.local("resampling").restack(y=y, repeats=repeats))
    return replace(stack, as_conditioned=problem.as_conditioned and repeats is None)


def refit(stack: Problem, fit: Fit, start: Array | None = None, tolerance: float = RESAMPLE_TOLERANCE) -> Refits:
    """Fit every problem of a stack as ``fit`` was, from its estimate or another working start.

    Smoothing is chosen anew, and so is whether a prior is needed, and how wide.
    """
    starts = np.tile(fit.working if start is None else start, (stack.n_problems, 1))
    scalars = starts[:, stack.n_coefficients :]
    scalars[scalars == 0] = 0.1 / np.sqrt(1 + np.mean(stack.totals.response / stack.totals.weight))
    smoothness = np.tile(fit.smoothness, (stack.n_problems, 1))
    climber, first = climber_at(stack, smoothness), 0.1 if stack.ranks else tolerance
    stabiliser = Stabiliser(climber, first)
    if stack.prior is not None and fit.has_no_inflation and start is None:
        # No climb could leave that boundary.
        maxima = stabiliser.from_scratch()
    elif fit.priors:
        maxima = stabiliser.anew(starts)
    else:
        maxima = stabiliser.review(climber.climb(starts, first), starts=starts)
    return Refits.of(stack, smoothed(stack, maxima, smoothness, tolerance, MAX_ITER))


def search(
    stack: Problem, smoothness: Array, tolerance: float = TOLERANCE, priors: tuple[Prior, ...] | None = None
) -> Refits:
    """Fit every problem of a stack from scratch with fixed smoothing: as an estimator would, or under given priors."""
    climber = climber_at(stack, smoothness[None, : len(stack.ranks)], MAX_ITER, priors or ())
    if priors is None:
        return Refits(stack, Stabiliser(climber, tolerance).from_scratch(), climber.penalty)
    solution = best_of_few(climber, tolerance)
    return Refits(stack, Maxima(solution, solution, priors), climber.penalty)


def fit_anew(problem: Problem, max_iter: int, n_starts: int | None) -> tuple[Refits, Array]:
    """Fit one problem as an estimator would, but for the examination of its record. Return its smoothness too."""
    problem, solved = settled(problem, solve(problem, max_iter, n_starts).single(0), max_iter)
    return Refits.of(problem, solved), solved.smoothness[0]


def objective_of(problem: Problem, fit: Fit, priors: tuple[Prior, ...]) -> Objective:
    """Return the fit's objective under some priors."""
    return Climber(problem, None if fit.penalty is None else fit.penalty[None], MAX_ITER, priors).objective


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
    objective = objective_of(problem, fit, fit.priors)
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
    return Refits(problem, Maxima(solution, solution, fit.priors), None if fit.penalty is None else fit.penalty[None])
