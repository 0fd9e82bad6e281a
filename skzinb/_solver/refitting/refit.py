"""The one interface through which inference fits a model again."""

from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import whiten
from skzinb._solver.fitting import smoothed, solve, unshaped, verified
from skzinb._solver.maximum.local import Maximiser, best_of_starts
from skzinb._solver.maximum.search import short_search
from skzinb._solver.maximum.starts import flat_guess
from skzinb._solver.optimiser.newton import MAX_ITER, TOLERANCE
from skzinb._solver.optimiser.objective import Objective, Restricted
from skzinb._solver.problem.prior import Prior, penalised
from skzinb._solver.problem.problem import Problem
from skzinb._solver.record.fit import Fit
from skzinb._solver.record.recording import record_stack, with_statistics
from skzinb._solver.strength.maxima import Maxima
from skzinb._solver.strength.stabilising import Stabiliser

# The last Newton step squares this, which leaves errors of about a thousandth of a standard error.
RESAMPLE_TOLERANCE = 2e-3
# The tolerance of a resample's fit before its smoothing is chosen.
_BEFORE_SMOOTHING = 0.1


def restack(problem: Problem, y: Array | None = None, repeats: Array | None = None) -> Problem:
    """Return the stack of problems with these responses or resampling counts, one row for each."""
    stack = problem.on(problem.rows.local("resampling").restack(y=y, repeats=repeats))
    return replace(stack, as_conditioned=problem.as_conditioned and repeats is None)


def refit(stack: Problem, fit: Fit, start: Array | None = None, tolerance: float = RESAMPLE_TOLERANCE) -> Fit:
    """Fit every problem of a stack as ``fit`` was, from its estimate or another working start.

    Smoothing is chosen anew, and so is whether a prior is needed, and how wide.
    """
    starts = np.tile(fit.working if start is None else start, (stack.n_problems, 1))
    # A constant of 0 is a stationary point, which no resample could leave.
    level = np.mean(stack.totals.response / stack.totals.weight) * stack.family.support.discrete
    for at, *_ in stack.layout.mirrored:
        starts[starts[:, at] == 0, at] = 0.1 / np.sqrt(1 + level)
    first = _BEFORE_SMOOTHING if stack.is_smoothed else tolerance
    stabiliser = Stabiliser(unshaped(stack), np.tile(fit.log_strengths, (stack.n_problems, 1)), first)
    if stack.settings.prior is not None and fit.has_no_inflation and start is None:
        # No ascent could leave that boundary either.
        maxima = stabiliser.from_scratch()
    elif fit.priors:
        maxima = stabiliser.anew(starts)
    else:
        maxima = stabiliser.review(stabiliser.maximiser.maximise(starts, first), starts=starts)
    return record_stack(stack, smoothed(stack, maxima, tolerance))


def search(
    stack: Problem, log_strengths: Array, tolerance: float = TOLERANCE, priors: tuple[Prior, ...] | None = None
) -> Fit:
    """Fit every problem of a stack from scratch with fixed smoothing: as an estimator would, or under given priors."""
    log_strengths = log_strengths[None]
    if priors is None:
        return record_stack(stack, Stabiliser(stack, log_strengths, tolerance).from_scratch())
    solution = short_search(Maximiser(stack, stack.penalty(log_strengths), priors), tolerance)
    return record_stack(stack, Maxima(solution, solution, log_strengths, priors))


def fit_anew(problem: Problem) -> tuple[Problem, Fit]:
    """Fit one problem as an estimator would, but leave it unexamined, as a stack of one."""
    problem, maxima = verified(problem, solve(problem).single(0))
    fit = record_stack(problem, maxima)
    return problem, with_statistics(problem, fit) if fit.is_glm else fit


def objective_of(problem: Problem, fit: Fit, priors: tuple[Prior, ...]) -> Objective:
    """Return a single fit's objective under some priors."""
    return penalised(problem.likelihood, problem, priors, fit.penalty and fit.penalty.take(None))


def constrained(problem: Problem, fit: Fit, contrasts: Array, *, ridge: float = 0.0) -> Fit:
    """Fit the model, as a stack of one, under the hypothesis that some contrasts of the user's parameters are 0.

    A small ``ridge`` keeps the result off any boundary, to serve as a start for other responses.
    """
    metric, whitener, first = problem.metric, whiten(problem.metric.dense()), np.zeros(1, int)
    _, singular, rotation = np.linalg.svd(np.linalg.qr(fit.coordinates.to_working(contrasts) @ whitener, mode="r"))
    basis = whitener @ rotation[np.count_nonzero(singular > 1e-9 * singular[0]) :].T
    objective = objective_of(problem, fit, fit.priors)
    if ridge:
        strength = ridge * problem.likelihood.unit(np.array([fit.value])) * np.ones(1)
        objective = penalised(objective, problem, (), metric.scaled(strength))

    # Start from the nearest points that obey it: in the information, in the predictors, and with no trends.
    information = objective.evaluate(fit.working[None], first)[2].take(0)
    information += metric.scaled(1e-8 * information.diagonal().sum() / metric.diagonal().sum())
    nearest = np.linalg.solve(basis.T @ information.times(basis), information.apply(fit.working) @ basis)
    projected = metric.apply(fit.working) @ basis
    starts = [nearest, projected] + [projected / max(1, np.linalg.norm(projected) / 3)] * bool(fit.diverging.size)
    if problem.family.has_false_maxima or np.isfinite(problem.family.valid_predictors).any():
        # Those may give some row an invalid mean, which a constant does not.
        starts.append(metric.apply(flat_guess(problem)[0]) @ basis)
    restricted = Restricted(objective, np.zeros((1, problem.width)), basis[None])
    best = best_of_starts(restricted, np.array(starts)[None], first, 1e-8, MAX_ITER)
    params = best.params @ basis.T
    solution = replace(best, params=params, information=objective.evaluate(params, first)[2])
    return record_stack(problem, Maxima(solution, solution, fit.log_strengths[None], fit.priors))
