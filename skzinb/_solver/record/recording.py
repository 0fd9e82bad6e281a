"""Turn maxima into the record of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, orth

from skzinb._core import Array
from skzinb._core.information import DenseInformation, Information, principal_axes
from skzinb._core.linalg import solve_positive, unit_columns
from skzinb._families import Layout
from skzinb._solver.likelihood.expansion import Expansion
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.boundary import Boundary, find_boundary, remaining_axes, well_determined
from skzinb._solver.problem.prior import Prior, log_priors
from skzinb._solver.problem.problem import Problem
from skzinb._solver.problem.statistics import statistics_of
from skzinb._solver.record.effects import effects_of
from skzinb._solver.record.fit import Fit, Observed, Selection, Smooth, Smoothing, Stabilisation
from skzinb._solver.strength.maxima import Maxima, allowance_for_skew
from skzinb._solver.strength.smoothing import with_positive_data

# A shape's constraint binds if it is within this share of a standard error of 0.
_BINDING = 1e-5


def _without_walls(problem: Problem, solution: Solution) -> Information:
    """Return the information that intervals rest on. A curve that is flat against a wall is not known there."""
    if problem.walls is None:
        return solution.information
    free = solution.information - problem.walls.information(solution.params)
    if (saddles := np.flatnonzero(~free.is_positive() & free.is_finite())).size:
        # Pressed hard against a wall, a likelihood need not curve downwards, so only the size of its curvature counts.
        axes = principal_axes(free.take(saddles), problem.metric)
        root = problem.metric.times(axes.vectors)
        free = free.put(saddles, DenseInformation((root * np.abs(axes.curvature)[:, None]) @ root.mT))
    return free


def record_stack(problem: Problem, maxima: Maxima) -> Fit:
    """Write down what resampling needs of a stack's fits, without examining any."""
    information, metric = _without_walls(problem, maxima.reference), problem.metric
    ridges = 1e-13 * np.abs(information.diagonal().sum(axis=1)) / metric.diagonal().sum() + 1e-100
    bread = (information + metric.scaled(ridges)).inverse_blocks()
    if (failed := (~bread.is_finite() & np.isfinite(maxima.solution.value)).nonzero()[0]).size:
        axes = principal_axes(information.take(failed), metric)
        bread = bread.put(failed, axes._replace(curvature=np.abs(axes.curvature) + ridges[failed, None]).inverse())
    fit = _record(problem, maxima, bread, _unpenalised_value(problem, maxima), slice(None))
    return with_statistics(problem, fit) if problem.family.scale.estimated else fit


def needs_no_examination(problem: Problem, maxima: Maxima) -> Array:
    """Say which fits of a stack ``record_stack`` describes as fully as ``record_one`` would."""
    solution, family = maxima.solution, problem.family
    if problem.is_smoothed or problem.random or problem.coordinates.matrix is not None or family.reports_expected:
        return np.zeros(problem.n_problems, bool)
    at_zero = (np.abs(solution.params[:, [at[0] for at in problem.layout.mirrored]]) <= 1e-2).any(axis=1)
    at_zero &= problem.held_dispersion is None
    interior = ~(at_zero | maxima.stabilised | bool(family.bound))
    return interior & solution.converged & well_determined(problem, solution.information, solution.value)


def with_statistics(problem: Problem, fit: Fit) -> Fit:
    """Return a stack's record with its ranges and deviances, which take one more pass over the rows."""
    return fit if fit.statistics else replace(fit, statistics=statistics_of(problem, fit.working, fit.value)[0])


def record_one(problem: Problem, maxima: Maxima, *, intercept: bool, is_restricted: bool = False) -> Fit:
    """Examine a single problem's maximum, and write down all that later work needs."""
    solution, priors, value = maxima.solution, maxima.priors, _unpenalised_value(problem, maxima)
    held = [prior.part for prior in priors]
    boundary = find_boundary(problem, solution.params[0], value.item(), _without_walls(problem, solution).take(0), held)
    working = np.where(boundary.at_zero, 0, solution.params[0])
    working = working if problem.walls is None else problem.walls.inside(working)
    statistics, reported = statistics_of(problem, working, value, boundary.threshold, intercept)

    information, penalty = _without_walls(problem, maxima.reference), problem.penalty(maxima.log_strengths)
    found = problem.laplace.expansion(working) if problem.random else None
    if found is not None and problem.family.is_normal:
        information = _as_linear_model(problem, information, found, penalty)
    elif reported is not None:
        information = reported.plus(penalty, log_priors(problem, priors, working[None])[1])
    elif penalty is not None and problem.layout.inflation is not None:
        information = with_positive_data(problem, information, maxima.log_strengths)
    bread, definite = _invert(problem, information.take(0), boundary)

    fit = _record(problem, maxima, bread.take(None), value, 0)
    stabilisation, coordinates = fit.stabilisation, problem.coordinates
    if stabilisation is not None:
        reference = np.where(boundary.at_zero, 0, stabilisation.reference)
        allowance = allowance_for_skew(problem, maxima, bread)
        stabilisation = replace(stabilisation, reference=reference, allowance=allowance)
    flat, at_end = boundary.flat.copy(), _at_end_of_range(problem.layout, working, boundary.at_zero)
    if problem.random:
        # A move in one entry of a Λ moves most of that term's standard deviations and correlations.
        span = problem.layout["random"]
        flat[span] = problem.layout.jacobian(working)[span] @ flat
    fit = replace(
        fit,
        params=coordinates.to_user(problem.layout.natural(working)),
        working=working,
        converged=bool(fit.converged and maxima.reference.converged[0]) and definite,
        diverging=_unit_length(coordinates.to_user(flat.T).T, coordinates.all_sizes),
        at_zero=np.append(np.zeros(fit.layout.n_coefficients, bool), at_end),
        effects=None if found is None else effects_of(problem, found, working, bread, is_restricted=is_restricted),
        statistics=statistics,
        stabilisation=stabilisation,
    )
    return _with_smooths(fit, problem, information.take(0))


def record_penalised(problem: Problem, solution: Solution, df: float, selection: Selection, *, intercept: bool) -> Fit:
    """Write down a single penalised fit, whose solution has the plain log-likelihood and no information."""
    maxima, working = Maxima(solution, solution, np.zeros((1, 0))), solution.params[0]
    fit = _record(problem, maxima, solution.information, solution.value, 0)
    statistics = statistics_of(problem, working, solution.value, intercept=intercept)[0]
    found = problem.laplace.expansion(working) if problem.random else None
    effects = None if found is None else effects_of(problem, found, working, fit.bread, is_restricted=False)
    df += problem.family.scale.estimated
    return replace(
        fit, df=df, converged=bool(fit.converged), statistics=statistics, effects=effects, selection=selection
    )


def _record(problem: Problem, maxima: Maxima, bread: Information, value: Array, members: Any) -> Fit:
    """Return the record of a stack's ``members``: all of them, or one without the leading axis."""
    family, totals, coordinates, solution = problem.family, problem.totals, problem.coordinates, maxima.solution
    penalty, smoothing, stabilisation = problem.penalty(maxima.log_strengths), None, None
    shrinkage = np.zeros(len(value)) if penalty is None else bread.trace_with(penalty)
    if penalty is not None:
        added = maxima.smoothing_covariance and maxima.smoothing_covariance.take(members)
        smoothing = Smoothing(maxima.log_strengths[members], penalty.take(members), added)
    if maxima.priors:
        shrinkage = np.where(maxima.stabilised, _shrinkage_under_priors(problem, maxima, penalty), shrinkage)
        reference = maxima.reference
        log_posterior = reference.value + (0 if penalty is None else penalty.form(reference.params) / 2)
        separated = np.zeros(0, bool) if maxima.separated is None else maxima.separated[members]
        aligned = maxima.aligned_reference(problem)[members]
        stabilisation = Stabilisation(maxima.priors, aligned, log_posterior[members], separated)
    loglik = totals.constant + family.profiled_loglik(-2 * value, totals.n, totals.weight, totals.log_weights)
    averages = [totals.weight[members], *(np.array([totals.response, totals.zeros]) / totals.weight)[:, members]]
    aliased = np.zeros((len(coordinates.all_sizes), 0))
    if any(part.aliases.size for part in problem.parts):
        aliased = block_diag(*(part.aliases for part in problem.parts), np.zeros((coordinates.n_constants, 0)))
    return Fit(
        family=family,
        coordinates=coordinates,
        settings=problem.settings,
        observed=Observed(totals.n, totals.n_rows, *averages),
        params=coordinates.to_user(problem.layout.natural(solution.params[members])),
        working=solution.params[members],
        bread=bread.take(members),
        value=value[members],
        loglik=loglik[members],
        df=(problem.width + family.scale.estimated - shrinkage)[members],
        converged=solution.converged[members],
        n_iter=solution.n_iter[members],
        aliased=_unit_length(aliased, coordinates.all_sizes),
        diverging=aliased[:, :0],
        at_zero=np.zeros(len(aliased), bool),
        random=problem.random,
        n_nodes=problem.n_nodes,
        smoothing=smoothing,
        stabilisation=stabilisation,
    )


def _unpenalised_value(problem: Problem, maxima: Maxima) -> Array:
    working, penalty = maxima.solution.params, problem.penalty(maxima.log_strengths)
    value = maxima.solution.value - log_priors(problem, maxima.priors, working)[0]
    return value if penalty is None else value + penalty.form(working) / 2


def _shrinkage_under_priors(problem: Problem, maxima: Maxima, penalty: Information | None) -> Array:
    """Return how many parameters' worth of each estimate its priors and penalty supply, not the data."""

    def supplied(solution: Solution, priors: tuple[Prior, ...]) -> Array:
        precision = log_priors(problem, priors, solution.params)[1]
        assert precision is not None
        covariance = (solution.information + problem.ridge).inverse_blocks()
        return np.nan_to_num(covariance.trace_with(precision.plus(penalty)))

    # Choosing a narrower prior from the data costs one parameter, but never more than it saves.
    shrinkage = np.maximum(supplied(maxima.solution, maxima.priors) - 1, supplied(maxima.reference, maxima.widest))
    # A mixture's likelihood can curve upwards, which would count for less than no parameter.
    most = sum(prior.centre.shape[1] for prior in maxima.priors)
    return shrinkage.clip(0, most if penalty is None else most + problem.penalties.rank)


def _unit_length(directions: Array, sizes: Array) -> Array:
    """Scale the directions, and clear the rounding from the parameters that they do not move."""
    if not directions.size:
        return directions
    directions = directions / np.linalg.norm(directions * sizes[:, None], axis=0)
    return directions * (np.abs(directions) * sizes[:, None] > 1e-9)


def _invert(problem: Problem, information: Information, boundary: Boundary) -> tuple[Information, bool]:
    """Invert the information on the directions that the data determine; say if it is positive there."""
    if not (boundary.flat.size or boundary.at_zero.any()) and (inverse := information.inverse_blocks()).is_finite():
        return inverse, True
    axes = remaining_axes(problem, information, boundary.at_zero, boundary.flat)
    return axes.inverse(), bool((axes.curvature > 0).all())


def _lost_to_shape(constraints: Array | None, params: Array, root: Array, data: Array) -> float:
    """Return the degrees of freedom along the constraints that bind. ``data`` is their share of the precision."""
    if constraints is None:
        return 0.0
    rows = constraints @ root
    binding = constraints @ params < _BINDING * np.linalg.norm(rows, axis=1)
    held = orth(rows[binding].T) if binding.any() else rows[:0].T
    return float(np.trace(held.T @ data @ held))


def _with_smooths(fit: Fit, problem: Problem, information: Information) -> Fit:
    """Describe each smooth as Wood (2013) tests it, by the main axes of its fitted values' covariance."""
    if (smoothing := fit.smoothing) is None:
        return fit
    bread, df = fit.bread, fit.df
    out, coordinates = [], problem.coordinates
    data = (information - smoothing.penalty).dense()
    for group in problem.penalties.groups:
        columns, matrices = problem.penalties.on_group(group)
        rows = coordinates.to_working(unit_columns(len(fit.params), np.r_[columns]).T)
        values, vectors = np.linalg.eigh(rows @ bread.times(rows.T))
        seen = values > 1e-13 * values[-1]
        root, whitener = vectors[:, seen] * np.sqrt(values[seen]), vectors[:, seen] / np.sqrt(values[seen])
        # Along these axes the penalty supplies a share of the precision, and the data the rest.
        penalty = root.T @ np.tensordot(np.exp(smoothing.log_strengths[group]), matrices, 1) @ root
        shares, constraints = np.linalg.eigvalsh(penalty), problem.penalties.given[group[0]].constraints
        lost = _lost_to_shape(constraints, fit.params[columns], root, np.eye(len(shares)) - penalty)
        # The working columns that make the curve, whose weighted cross-products measure its values.
        own = np.flatnonzero(rows.any(axis=0))
        moves = np.linalg.lstsq(rows[:, own], root)[0]
        axes = np.linalg.eigh(moves.T @ data[np.ix_(own, own)] @ moves)[1][:, ::-1]
        rank = float(np.clip((1 - shares**2).sum(), 1, max(len(shares), 1)))
        contrasts, df = (whitener @ axes[:, : int(np.ceil(rank))]).T, df - lost
        out.append(Smooth(columns, max(float((1 - shares).sum()) - lost, 0.0), contrasts, rank))
    return replace(fit, df=df, smoothing=replace(smoothing, smooths=tuple(out)))


def _as_linear_model(problem: Problem, information: Information, found: Expansion, penalty: Any) -> Information:
    """Return a normal model's information as lme4 has it: the coefficients' is that at the estimated variances."""
    width, out = problem.layout.n_coefficients, information.dense()[0].copy()
    out[width:, width:] -= out[width:, :width] @ solve_positive(out[:width, :width], out[:width, width:])
    out[:width], out[:, :width] = 0, 0
    out[:width, :width] = found.coefficient_information + (0 if penalty is None else penalty.dense()[0, :width, :width])
    return DenseInformation(out[None])


def _at_end_of_range(layout: Layout, working: Array, at_zero: Array) -> Array:
    """Say which natural constants are on a boundary, given the working ones that are 0."""
    out, natural = at_zero.copy(), layout.natural(working)
    for effect, span in layout.random_spans:
        (rows, columns), sds = effect.entries, natural[span][: effect.width]
        is_perfect = (rows != columns) & (np.abs(natural[span]) > 1 - 1e-14)
        out[span] = at_zero[span].any() & ((sds[rows] * sds[columns] == 0) | is_perfect)
    return out[layout.scalars]
