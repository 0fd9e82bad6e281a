"""Choose smoothing parameters by REML, for a stack of problems.

The log-likelihood is replaced by its quadratic expansion at the current fit (Laplace's
approximation), the restricted likelihood of that is maximised in ρ = log λ, the coefficients are
refitted, and so on until they rest. Only the refits touch the rows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._solver.newton import Solution, maximise
from skzinb._solver.objective import Evaluation, Objective, Penalised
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


class _Reml(Objective):
    """The restricted log-likelihood of a quadratic log-likelihood, in ρ."""

    radius = 3.0
    noise = 1e-7

    def __init__(self, problem: Problem, params: Array, information: Array, penalty: Array, scale: Array) -> None:
        self.metric = np.eye(len(problem.ranks))
        self.problem, self.params, self.information, self.scale = problem, params, information, scale
        # At a penalised maximum the log-likelihood's gradient is S θ.
        self.gradient = (penalty @ params[..., None])[..., 0]
        self.supports = [np.flatnonzero(matrix.any(axis=0)) for matrix in problem.penalties]
        self.centre = _START + np.log(_typical_information(problem, information))

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        penalty, weights = total_penalty(self.problem, params), np.exp(params)
        scale, theta = self.scale[owners], self.params[owners]
        matrix = self.information[owners] + penalty
        inverse = np.linalg.inv(matrix)
        pull = (penalty @ theta[..., None])[..., 0]
        slope = self.gradient[owners] - pull
        step = (inverse @ slope[..., None])[..., 0]
        best = theta + step
        ranks, away = np.array(self.problem.ranks), params - self.centre[owners]
        value = (np.vecdot(slope, step) - np.vecdot(pull, theta)) / scale - np.linalg.slogdet(matrix)[1]
        value += params @ ranks - (away**2).sum(axis=1) / _PRIOR_VARIANCE

        pulls = np.einsum("jpq,sq->sjp", self.problem.penalties, best) * weights[..., None]
        shrinkers = [
            inverse[:, :, at] @ full[np.ix_(at, at)] * weights[:, j, None, None]
            for j, (at, full) in enumerate(zip(self.supports, self.problem.penalties, strict=True))
        ]
        spent = np.vecdot(pulls, best[:, None]) / scale[:, None]
        information = -2 * pulls @ inverse @ pulls.mT / scale[:, None, None]
        for j, (own, left) in enumerate(zip(self.supports, shrinkers, strict=True)):
            spent[:, j] += np.trace(left[:, own], axis1=1, axis2=2)
            information[:, j, j] += spent[:, j] + 2 / _PRIOR_VARIANCE
            for k, (other, right) in enumerate(zip(self.supports, shrinkers, strict=True)):
                information[:, j, k] -= np.einsum("sab,sba->s", left[:, other], right[:, own])
        return value / 2, (ranks - spent) / 2 - away / _PRIOR_VARIANCE, information / 2


def _typical_information(problem: Problem, information: Array) -> Array:
    """Return the information of a row in each smooth's columns, where that has y's units; else 1."""
    if problem.family.unit_free:
        return np.ones((len(information), len(problem.ranks)))
    support = problem.penalties.any(axis=1).T
    return information.diagonal(axis1=1, axis2=2) @ support / np.trace(problem.penalties, axis1=1, axis2=2)


def data_information(problem: Problem, information: Array, penalty: Array) -> Array:
    """Return the unpenalised information, made positive definite: a mixture's need not be."""
    whitener = problem.likelihood.whitener
    values, vectors = np.linalg.eigh(whitener.T @ (information - penalty) @ whitener)
    root = problem.likelihood.metric @ whitener @ vectors
    return (root * np.maximum(values, 1e-12 * values[:, -1:] + 1e-100)[:, None]) @ root.mT


def smooth(
    problem: Problem, solution: Solution, smoothness: Array, tolerance: float, max_iter: int
) -> tuple[Solution, Array, Array]:
    """Improve ρ, given the fits at ``smoothness``.

    Returns the fits, ρ, and the covariance that the uncertainty of ρ adds to the parameters.
    """
    smoothness, solution = smoothness.copy(), solution.take(np.arange(len(smoothness)))
    scales = np.ones(len(smoothness))
    active = np.flatnonzero(np.isfinite(solution.value))
    previous, damping = np.zeros_like(smoothness), np.ones_like(smoothness)
    for _ in range(_MAX_ROUNDS):
        if not active.size:
            break
        penalty, params = total_penalty(problem, smoothness[active]), solution.params[active]
        information = data_information(problem, solution.information[active], penalty)
        scale = np.ones(len(active))
        if problem.family.has_scale:
            edf = np.trace(np.linalg.solve(information + penalty, information), axis1=1, axis2=2)
            scale = pearson_sum(problem, params, active) / np.maximum(problem.totals.n - edf, 1) + 1e-300
        scales[active] = scale
        reml = _Reml(problem, params, information, penalty, scale)
        found = maximise(reml, smoothness[active], tolerance=1e-6, max_iter=30)
        move = found.params - smoothness[active]
        # The quadratic ignores how the information moves with ρ, which can make the rounds oscillate.
        damping[active] *= np.where(move * previous[active] < -0.5 * previous[active] ** 2, 0.5, 1)
        previous[active] = move
        smoothness[active] += move * damping[active]

        objective = Penalised(problem.likelihood, total_penalty(problem, smoothness))
        refitted = maximise(objective, params, active, tolerance=max(tolerance, 1e-3), max_iter=max_iter)
        change = refitted.params - params
        distance = np.vecdot((refitted.information @ change[..., None])[..., 0], change) / scale
        solution.put(active, replace(refitted, n_iter=refitted.n_iter + solution.n_iter[active]))
        active = active[distance > max(10 * tolerance, 1e-4)]

    if tolerance < 1e-3:
        objective = Penalised(problem.likelihood, total_penalty(problem, smoothness))
        polished = maximise(objective, solution.params, tolerance=tolerance, max_iter=max_iter)
        solution = replace(polished, n_iter=polished.n_iter + solution.n_iter)
    solution.converged[active] = False
    return solution, smoothness, _added_covariance(problem, solution, smoothness, scales)


def _added_covariance(problem: Problem, solution: Solution, smoothness: Array, scales: Array) -> Array:
    """Average the posterior over each λ in turn, and return what that adds to the covariance.

    The prior is flat in λ^(-1/4): flat in λ^(-1/2), intervals over-covered in simulation. Unlike an
    expansion at the estimate, this still widens the band of a curve that was shrunk to a line.
    """
    usable, out = np.isfinite(solution.value), np.zeros_like(solution.information)
    penalty, scale = total_penalty(problem, smoothness[usable]), scales[usable, None, None]
    covariance = np.linalg.inv(data_information(problem, solution.information[usable], penalty) + penalty)
    factors = np.exp(_LOG_FACTORS)[:, None]
    for matrix, rank, weight in zip(problem.penalties, problem.ranks, np.exp(smoothness[usable].T), strict=True):
        values, vectors = np.linalg.eigh(matrix)
        root = (vectors[:, -rank:] * np.sqrt(values[-rank:].clip(min=0))) * np.sqrt(weight)[:, None, None]
        # Along these axes the penalty supplies a share of the precision, and multiplying λ has a closed form.
        shares, rotation = np.linalg.eigh(root.mT @ covariance @ root)
        shares, root = shares.clip(1e-12, 1 - 1e-12)[:, None], root @ rotation
        axes, position = covariance @ root / np.sqrt(shares), solution.params[usable, None] @ root / np.sqrt(shares)
        precision = 1 + (factors - 1) * shares
        shift = position * (1 - 1 / precision)
        log_mass = ((rank - 0.5) * _LOG_FACTORS - (np.log(precision) + position * shift / scale).sum(axis=2)) / 2
        mass = special.softmax(log_mass, axis=1)[..., None]
        wider = (mass * (1 / precision - 1)).sum(axis=1, keepdims=True).clip(min=0) * scale
        out[usable] += axes @ (wider * np.eye(rank) + shift.mT @ (mass * shift)) @ axes.mT
    return out
