"""Choose smoothing parameters by REML, for a stack of problems.

The log-likelihood is replaced by its quadratic expansion at the current fit (Laplace's
approximation), the restricted likelihood of that is maximised in ρ = log λ, the coefficients are
refitted, and so on until they rest. Only the refits touch the rows, and the other steps see only the
penalised coefficients, with the rest at their best.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.information import DenseInformation, Information, principal_axes
from skzinb._core.linalg import unit_columns
from skzinb._solver.maximum.local import Maximiser
from skzinb._solver.optimiser.newton import Solution, maximise
from skzinb._solver.optimiser.objective import Evaluation, Objective, plain_metric
from skzinb._solver.problem.penalties import Penalties
from skzinb._solver.problem.problem import Problem
from skzinb._solver.problem.statistics import pearson_sum
from skzinb._solver.strength.maxima import Maxima

# With ρ = 0 a penalty is as strong as all the rows together; curves are mostly far less smooth.
_START = -4.0
# A diffuse normal prior on ρ, so that a straight line (λ = ∞) is a finite maximum.
_PRIOR_VARIANCE = 900.0
_MAX_ROUNDS = 60
_LOG_FACTORS = np.arange(-20, 6.0, 0.5)


def starting_strengths(problem: Problem) -> Array:
    """Return ρ for the first fit."""
    count = sum(len(part.penalties) for part in problem.parts)
    # The penalties have no units, so ρ takes up those of the information.
    return (
        _START + np.log(problem.typical_information)[:, None] + np.zeros(count)
        if count
        else np.zeros((problem.n_problems, 0))
    )


class _Profiled(NamedTuple):
    """A stack's quadratic expansions in the penalised coefficients alone."""

    # That of the data, made positive definite by adding ``repair``: a mixture's need not be. Shape (stack, q, q).
    information: Array
    repair: Array
    # Shape (stack, q, q).
    penalty: Array
    # How all the parameters move with these. Shape (stack, p, q).
    follow: Array

    @classmethod
    def of(cls, problem: Problem, information: Information, log_strengths: Array) -> _Profiled:
        """``information`` is the penalised one at this ρ."""
        at, axes = problem.penalties.positions, principal_axes(information, problem.metric)
        curvature = np.abs(axes.curvature)[..., None]
        curvature = np.maximum(curvature, 1e-14 * curvature.max(axis=1, keepdims=True) + 1e-100)
        covariance = axes.combine(axes.project(unit_columns(problem.width, at)) / curvature)
        precision, metric = np.linalg.inv(covariance[:, at]), problem.metric.block(at)
        penalty = problem.penalties.total(log_strengths)
        data = principal_axes(DenseInformation((precision + precision.mT) / 2 - penalty), DenseInformation(metric))
        root, raised = metric @ data.vectors, np.maximum(data.curvature, 1e-12 * data.curvature[:, -1:] + 1e-100)
        positive, repair = ((root * values[:, None]) @ root.mT for values in (raised, raised - data.curvature))
        return cls(positive, repair, penalty, covariance @ precision)


def with_positive_data(problem: Problem, information: Information, log_strengths: Array) -> Information:
    """Return a stack's penalised information, with the data's share of it made positive definite."""
    return information.plus_block(problem.penalties.positions, _Profiled.of(problem, information, log_strengths).repair)


class _Reml(Objective):
    """The restricted log-likelihood of a quadratic log-likelihood, in ρ."""

    radius = 3.0
    noise = 1e-7

    def __init__(self, penalties: Penalties, profiled: _Profiled, params: Array, scale: Array, centre: Array) -> None:
        self.metric, self.penalties = plain_metric(len(penalties)), penalties
        self.params, self.information, self.scale, self.centre = params, profiled.information, scale, centre
        # At a penalised maximum the log-likelihood's gradient is S θ.
        self.gradient = (profiled.penalty @ params[..., None])[..., 0]

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        penalty, scale, theta = self.penalties.total(params), self.scale[problems], self.params[problems]
        matrix = self.information[problems] + penalty
        inverse, pull = np.linalg.inv(matrix), (penalty @ theta[..., None])[..., 0]
        slope = self.gradient[problems] - pull
        step = (inverse @ slope[..., None])[..., 0]
        best, away, blocks = theta + step, params - self.centre[problems], self.penalties.blocks

        # The derivatives of log |S| are what a penalty may spend, and the others are what it does spend.
        log_determinant, allowed, allowed_hessian = self.penalties.log_determinant(params)
        value = (np.vecdot(slope, step) - np.vecdot(pull, theta)) / scale - np.linalg.slogdet(matrix)[1]
        value += log_determinant - (away**2).sum(axis=1) / _PRIOR_VARIANCE
        pulls, shrinkers = np.zeros((*params.shape, theta.shape[1])), []
        for j, (block, strength) in enumerate(zip(blocks, np.exp(params.T), strict=True)):
            pulls[:, j, block.columns] = best[:, block.columns] @ block.matrix * strength[:, None]
            shrinkers.append(inverse[:, :, block.columns] @ block.matrix * strength[:, None, None])
        spent = np.vecdot(pulls, best[:, None]) / scale[:, None]
        information = -2 * pulls @ inverse @ pulls.mT / scale[:, None, None] - allowed_hessian
        for j, (block, left) in enumerate(zip(blocks, shrinkers, strict=True)):
            spent[:, j] += np.trace(left[:, block.columns], axis1=1, axis2=2)
            information[:, j, j] += spent[:, j] + 2 / _PRIOR_VARIANCE
            for k, (other, right) in enumerate(zip(blocks, shrinkers, strict=True)):
                information[:, j, k] -= np.einsum("sab,sba->s", left[:, other.columns], right[:, block.columns])
        return value / 2, (allowed - spent) / 2 - away / _PRIOR_VARIANCE, DenseInformation(information / 2)


def _centre(problem: Problem, information: Information, log_strengths: Array, problems: Array) -> Array:
    """Return the centre of ρ's prior. Where the predictor has y's units, it follows the information of a row."""
    if problem.family.link.unit_free:
        return starting_strengths(problem)[problems]
    penalties = problem.penalties
    data = information.diagonal()[:, penalties.positions] - penalties.total(log_strengths).diagonal(axis1=1, axis2=2)
    ratios = [np.abs(data[:, block.columns]).sum(axis=1) / block.matrix.trace() for block in penalties.blocks]
    return _START + np.log(ratios).T


def _scales(problem: Problem, profiled: _Profiled, params: Array, problems: Array) -> Array:
    """Return each fit's scale, which is Pearson's if the family estimates one."""
    if not problem.family.scale.estimated:
        return np.full(len(problems), problem.sampling_unit)
    shrunk = np.linalg.solve(profiled.information + profiled.penalty, profiled.penalty)
    df_residual = problem.totals.n - problem.width + np.trace(shrunk, axis1=1, axis2=2)
    return pearson_sum(problem, params, problems) / np.maximum(df_residual, 1) + 1e-300


def smooth(problem: Problem, maxima: Maxima, tolerance: float) -> tuple[Solution, Array, Information]:
    """Improve ρ, given rough maxima. Their widest priors count as data.

    Returns the fits, ρ, and the covariance that the uncertainty of ρ adds to the parameters.
    """
    log_strengths, solution, priors = maxima.log_strengths.copy(), maxima.reference.copy(), maxima.widest
    scales, active = np.ones(len(log_strengths)), np.flatnonzero(np.isfinite(solution.value))
    previous, damping = np.zeros_like(log_strengths), np.ones_like(log_strengths)
    for _ in range(_MAX_ROUNDS):
        if not active.size:
            break
        params, information, current = solution.params[active], solution.information.take(active), log_strengths[active]
        profiled, centre = _Profiled.of(problem, information, current), _centre(problem, information, current, active)
        scales[active] = _scales(problem, profiled, params, active)
        reml = _Reml(problem.penalties, profiled, params[:, problem.penalties.positions], scales[active], centre)
        move = maximise(reml, current, tolerance=1e-6, max_iter=30).params - current
        # The quadratic ignores how the information moves with ρ, which can make the rounds oscillate.
        damping[active] *= np.where(move * previous[active] < -0.5 * previous[active] ** 2, 0.5, 1)
        previous[active] = move
        log_strengths[active] += move * damping[active]

        maximiser = Maximiser(problem, problem.penalty(log_strengths), priors)
        refitted = maximiser.maximise(params, max(tolerance, 1e-3), active)
        distance = refitted.information.form(refitted.params - params) / scales[active]
        solution.put(active, replace(refitted, n_iter=refitted.n_iter + solution.n_iter[active]))
        active = active[distance > max(10 * tolerance, 1e-4)]

    if tolerance < 1e-3:
        polished = Maximiser(problem, problem.penalty(log_strengths), priors).maximise(solution.params, tolerance)
        solution = replace(polished, n_iter=polished.n_iter + solution.n_iter)
    solution.converged[active] = False
    return solution, log_strengths, _added_covariance(problem, solution, log_strengths, scales)


def _added_covariance(problem: Problem, solution: Solution, log_strengths: Array, scales: Array) -> Information:
    """Average the posterior over each λ in turn, and return what that adds to the covariance.

    The prior is flat in λ^(-1/4): flat in λ^(-1/2), intervals over-covered in simulation. Unlike an
    expansion at the estimate, this still widens the band of a curve that was shrunk to a line.
    """
    usable, penalties = np.isfinite(solution.value), problem.penalties
    out, log_strengths = np.zeros((len(usable), problem.width, problem.width)), log_strengths[usable]
    profiled = _Profiled.of(problem, solution.information.take(usable), log_strengths)
    covariance = np.linalg.inv(profiled.information + profiled.penalty)
    params, scale = solution.params[usable][:, None, penalties.positions], scales[usable, None, None]
    for j, block in enumerate(penalties.blocks):
        root = np.zeros((*covariance.shape[:2], block.rank))
        root[:, block.columns] = block.root() * np.exp(log_strengths[:, j, None, None] / 2)
        # Along these axes the penalty supplies a share of the precision, and multiplying λ has a closed form.
        shares, rotation = np.linalg.eigh(root.mT @ covariance @ root)
        shares, root = shares.clip(1e-12, 1 - 1e-12)[:, None], root @ rotation
        axes, position = profiled.follow @ (covariance @ root / np.sqrt(shares)), params @ root / np.sqrt(shares)
        precision = 1 + np.expm1(_LOG_FACTORS)[:, None] * shares
        shift = position * (1 - 1 / precision)
        tried = log_strengths[:, None] + _LOG_FACTORS[:, None] * (np.arange(len(penalties)) == j)
        log_prior = penalties.log_determinant(tried)[0] - _LOG_FACTORS / 2
        mass = special.softmax((log_prior - (np.log(precision) + position * shift / scale).sum(axis=2)) / 2, axis=1)
        wider = (mass[..., None] * (1 / precision - 1)).sum(axis=1, keepdims=True).clip(min=0) * scale
        out[usable] += axes @ (wider * np.eye(block.rank) + shift.mT @ (mass[..., None] * shift)) @ axes.mT
    return DenseInformation(out)
