"""Choose smoothing parameters by REML, for a stack of problems.

The log-likelihood is replaced by its quadratic expansion at the current fit (Laplace's
approximation), the restricted likelihood of that is maximised in ρ = log λ, the coefficients are
refitted, and so on until they rest. Only the refits touch the rows, and the other steps see only the
penalised coefficients, with the rest at their best.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.axes import principal_axes
from skzinb._solver.newton import Solution, maximise
from skzinb._solver.objective import Evaluation, Objective, Penalised
from skzinb._solver.prior import Prior, with_priors
from skzinb._solver.problem import Problem
from skzinb._solver.statistics import pearson_sum

# With ρ = 0 a penalty is as strong as all the rows together; curves are mostly far less smooth.
_START = -4.0
# A vague normal prior on ρ, so that a straight line (λ = ∞) is a finite maximum.
_PRIOR_VARIANCE = 900.0
_MAX_ROUNDS = 60
_LOG_FACTORS = np.arange(-20, 6.0, 0.5)


def starting_smoothness(problem: Problem) -> Array:
    """Return ρ for the first fit."""
    return np.full((problem.n_problems, len(problem.ranks)), _START)


def total_penalty(problem: Problem, smoothness: Array) -> Array:
    """Return S = Σ λ_j S_j for each row of ρ."""
    return np.tensordot(np.exp(smoothness), problem.penalties, 1)


class _Profiled(NamedTuple):
    """A stack's quadratic expansions in the penalised coefficients alone.

    Attributes
    ----------
    information : ndarray of shape (stack, q, q)
        That of the data, made positive definite by adding ``repair``: a mixture's need not be.
    penalty : ndarray of shape (stack, q, q)
    penalties : ndarray of shape (smooths, q, q)
        Each smooth's own, for λ = 1.
    follow : ndarray of shape (stack, p, q)
        How all the parameters move with these.
    """

    information: Array
    repair: Array
    penalty: Array
    penalties: Array
    follow: Array

    @classmethod
    def of(cls, problem: Problem, information: Any, smoothness: Array) -> _Profiled:
        """``information`` is the penalised one at this ρ."""
        at, axes = problem.penalised, problem.likelihood.axes(information)
        bend = np.abs(axes.curvature)[..., None]
        bend = np.maximum(bend, 1e-14 * bend.max(axis=1, keepdims=True) + 1e-100)
        chosen = 1.0 * (np.arange(problem.width)[:, None] == at)
        covariance = axes.steps(axes.slopes(chosen) / bend)
        precision, penalties = np.linalg.inv(covariance[:, at]), problem.penalties[:, at[:, None], at]
        penalty, metric = np.tensordot(np.exp(smoothness), penalties, 1), (problem.likelihood.metric @ chosen)[at]
        own = principal_axes((precision + precision.mT) / 2 - penalty, metric)
        root, raised = metric @ own.vectors, np.maximum(own.curvature, 1e-12 * own.curvature[:, -1:] + 1e-100)
        data, repair = ((root * values[:, None]) @ root.mT for values in (raised, raised - own.curvature))
        return cls(data, repair, penalty, penalties, covariance @ precision)


def with_positive_data(problem: Problem, information: Any, smoothness: Array) -> Any:
    """Return one fit's penalised information, with the data's share of it made positive definite."""
    repair, at = np.zeros(information.shape), problem.penalised
    repair[at[:, None], at] = _Profiled.of(problem, information[None], smoothness[None]).repair[0]
    return information + repair


class _Reml(Objective):
    """The restricted log-likelihood of a quadratic log-likelihood, in ρ."""

    radius = 3.0
    noise = 1e-7

    def __init__(self, ranks: tuple[int, ...], profiled: _Profiled, params: Array, scale: Array, centre: Array) -> None:
        self.metric, self.ranks, self.penalties = np.eye(len(ranks)), np.array(ranks), profiled.penalties
        self.params, self.information, self.scale, self.centre = params, profiled.information, scale, centre
        # At a penalised maximum the log-likelihood's gradient is S θ.
        self.gradient = (profiled.penalty @ params[..., None])[..., 0]
        self.supports = [np.flatnonzero(matrix.any(axis=0)) for matrix in self.penalties]

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        weights = np.exp(params)
        penalty, scale, theta = np.tensordot(weights, self.penalties, 1), self.scale[owners], self.params[owners]
        matrix = self.information[owners] + penalty
        inverse = np.linalg.inv(matrix)
        pull = (penalty @ theta[..., None])[..., 0]
        slope = self.gradient[owners] - pull
        step = (inverse @ slope[..., None])[..., 0]
        best = theta + step
        ranks, away = self.ranks, params - self.centre[owners]
        value = (np.vecdot(slope, step) - np.vecdot(pull, theta)) / scale - np.linalg.slogdet(matrix)[1]
        value += params @ ranks - (away**2).sum(axis=1) / _PRIOR_VARIANCE

        pulls = np.einsum("jpq,sq->sjp", self.penalties, best) * weights[..., None]
        shrinkers = [
            inverse[:, :, at] @ full[np.ix_(at, at)] * weights[:, j, None, None]
            for j, (at, full) in enumerate(zip(self.supports, self.penalties, strict=True))
        ]
        spent = np.vecdot(pulls, best[:, None]) / scale[:, None]
        information = -2 * pulls @ inverse @ pulls.mT / scale[:, None, None]
        for j, (own, left) in enumerate(zip(self.supports, shrinkers, strict=True)):
            spent[:, j] += np.trace(left[:, own], axis1=1, axis2=2)
            information[:, j, j] += spent[:, j] + 2 / _PRIOR_VARIANCE
            for k, (other, right) in enumerate(zip(self.supports, shrinkers, strict=True)):
                information[:, j, k] -= np.einsum("sab,sba->s", left[:, other], right[:, own])
        return value / 2, (ranks - spent) / 2 - away / _PRIOR_VARIANCE, information / 2


def _centre(problem: Problem, information: Any, smoothness: Array) -> Array:
    """Return the centre of ρ's prior. Where the predictor has y's units, it follows the information of a row."""
    if problem.family.unit_free:
        return np.full(smoothness.shape, _START)
    diagonals = problem.penalties.diagonal(axis1=1, axis2=2)
    data = information.diagonal(axis1=1, axis2=2) - np.exp(smoothness) @ diagonals
    return _START + np.log(np.abs(data) @ (diagonals > 0).T / diagonals.sum(axis=1))


def smooth(
    problem: Problem, solution: Solution, smoothness: Array, tolerance: float, max_iter: int, priors: Sequence[Prior]
) -> tuple[Solution, Array, Array]:
    """Improve ρ, given the fits at ``smoothness``. Any priors count as data.

    Returns the fits, ρ, and the covariance that the uncertainty of ρ adds to the parameters.
    """
    smoothness, solution = smoothness.copy(), solution.take(np.arange(len(smoothness)))
    scales, unpenalised = np.ones(len(smoothness)), with_priors(problem.likelihood, problem, priors)
    active = np.flatnonzero(np.isfinite(solution.value))
    previous, damping = np.zeros_like(smoothness), np.ones_like(smoothness)
    for _ in range(_MAX_ROUNDS):
        if not active.size:
            break
        params, information = solution.params[active], solution.information[active]
        profiled, scale = _Profiled.of(problem, information, smoothness[active]), np.ones(len(active))
        if problem.family.has_scale:
            shrunk = np.linalg.solve(profiled.information + profiled.penalty, profiled.penalty)
            edf = problem.width - np.trace(shrunk, axis1=1, axis2=2)
            scale = pearson_sum(problem, params, active) / np.maximum(problem.totals.n - edf, 1) + 1e-300
        scales[active] = scale
        centre = _centre(problem, information, smoothness[active])
        reml = _Reml(problem.ranks, profiled, params[:, problem.penalised], scale, centre)
        found = maximise(reml, smoothness[active], tolerance=1e-6, max_iter=30)
        move = found.params - smoothness[active]
        # The quadratic ignores how the information moves with ρ, which can make the rounds oscillate.
        damping[active] *= np.where(move * previous[active] < -0.5 * previous[active] ** 2, 0.5, 1)
        previous[active] = move
        smoothness[active] += move * damping[active]

        objective = Penalised(unpenalised, total_penalty(problem, smoothness))
        refitted = maximise(objective, params, active, tolerance=max(tolerance, 1e-3), max_iter=max_iter)
        change = refitted.params - params
        distance = np.vecdot((refitted.information @ change[..., None])[..., 0], change) / scale
        solution.put(active, replace(refitted, n_iter=refitted.n_iter + solution.n_iter[active]))
        active = active[distance > max(10 * tolerance, 1e-4)]

    if tolerance < 1e-3:
        objective = Penalised(unpenalised, total_penalty(problem, smoothness))
        polished = maximise(objective, solution.params, tolerance=tolerance, max_iter=max_iter)
        solution = replace(polished, n_iter=polished.n_iter + solution.n_iter)
    solution.converged[active] = False
    return solution, smoothness, _added_covariance(problem, solution, smoothness, scales)


def _added_covariance(problem: Problem, solution: Solution, smoothness: Array, scales: Array) -> Array:
    """Average the posterior over each λ in turn, and return what that adds to the covariance.

    The prior is flat in λ^(-1/4): flat in λ^(-1/2), intervals over-covered in simulation. Unlike an
    expansion at the estimate, this still widens the band of a curve that was shrunk to a line.
    """
    usable, out = np.isfinite(solution.value), np.zeros(solution.information.shape)
    profiled = _Profiled.of(problem, solution.information[usable], smoothness[usable])
    covariance, params = np.linalg.inv(profiled.information + profiled.penalty), solution.params[:, problem.penalised]
    factors, scale = np.exp(_LOG_FACTORS)[:, None], scales[usable, None, None]
    for matrix, rank, weight in zip(profiled.penalties, problem.ranks, np.exp(smoothness[usable].T), strict=True):
        values, vectors = np.linalg.eigh(matrix)
        root = (vectors[:, -rank:] * np.sqrt(values[-rank:].clip(min=0))) * np.sqrt(weight)[:, None, None]
        # Along these axes the penalty supplies a share of the precision, and multiplying λ has a closed form.
        shares, rotation = np.linalg.eigh(root.mT @ covariance @ root)
        shares, root = shares.clip(1e-12, 1 - 1e-12)[:, None], root @ rotation
        axes = profiled.follow @ (covariance @ root / np.sqrt(shares))
        position = params[usable, None] @ root / np.sqrt(shares)
        precision = 1 + (factors - 1) * shares
        shift = position * (1 - 1 / precision)
        log_mass = ((rank - 0.5) * _LOG_FACTORS - (np.log(precision) + position * shift / scale).sum(axis=2)) / 2
        mass = special.softmax(log_mass, axis=1)[..., None]
        wider = (mass * (1 / precision - 1)).sum(axis=1, keepdims=True).clip(min=0) * scale
        out[usable] += axes @ (wider * np.eye(rank) + shift.mT @ (mass * shift)) @ axes.mT
    return out
