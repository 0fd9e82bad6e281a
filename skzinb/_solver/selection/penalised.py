"""Fit a problem under a lasso, ridge, elastic-net or SCAD penalty, from the choice of its strengths to the record."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._core.information import ArrowInformation
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.record.fit import Fit, Selection
from skzinb._solver.record.recording import record_penalised
from skzinb._solver.selection.descent import Descent, Points
from skzinb._solver.selection.objective import Objective, Request
from skzinb._solver.selection.path import Follower, Path, off_zero
from skzinb._solver.selection.standard import WideProblem

# A path has so many strengths, over this range; a ridge's runs between these multiples of the curvature.
_LENGTH, _RANGE, _RIDGE_RANGE = 50, 1e-4, (1e3, 1e-5)
# A convex penalty's minimum is the same on any way there, so that takes strides of so many steps.
_STRIDE = 3
# The fit's optimality conditions hold to this share of a score's standard deviation, or with random effects to that.
_TOLERANCE, _MIXED_TOLERANCE = 1e-8, 1e-5
# The weak prior stays if without it a standard coordinate moves this far.
_UNDETERMINED = 0.5
_NO_TERMS = 1e100


def _largest(objective: Objective, point: Points) -> Array:
    """Return for each part a strength that drops all its terms, or under a ridge shrinks them to next to nothing."""
    standard, share = objective.loss.standard, objective.request.l1_ratio
    out, ridge = np.zeros(len(objective.noise)), _RIDGE_RANGE[0] * objective.curvatures / objective.ridge_unit
    np.maximum.at(
        out, standard.parts, standard.blocks.sizes(point.gradient[0, standard.n_free :]) / np.sqrt(standard.ranks)
    )
    out = np.maximum(out, 1e-8 * objective.noise)
    return ridge if not share else np.minimum(out / share, ridge / max(1 - share, 1e-100))


def _shares(request: Request) -> Array:
    lowest = _RANGE * max(request.l1_ratio, _RIDGE_RANGE[1] / _RIDGE_RANGE[0] / _RANGE)
    return np.geomspace(1, lowest, _LENGTH)[:, None]


def _without(follower: Follower, strengths: Array, start: Array, parts: Array) -> Points:
    """Return the minimum with all the terms of some parts dropped."""
    descent, standard = follower.descents[0], follower.objective.loss.standard
    dropped = np.isin(standard.parts, parts)
    start = start * np.append(np.ones(standard.n_free), standard.blocks.spread(~dropped))
    charge = follower.objective.charge(strengths[None])
    charge = replace(charge, levels=np.where(dropped, _NO_TERMS, charge.levels))
    return descent.minimise(charge, off_zero(descent, descent.at(start[None])), follower.tolerance)[0]


def _choose(follower: Follower, null: Points) -> tuple[list[Path | None], Path]:
    """Return the last path along each part's strength, and the path that has the best point."""
    objective, request = follower.objective, follower.objective.request
    parts, is_given = np.unique(objective.loss.standard.parts), request.candidates is not None
    paths: list[Path | None] = [None] * len(objective.noise)
    # Together the parts meet the same threshold in standard errors, and then each finds its own.
    unit = objective.noise if request.l1_ratio else objective.curvatures
    strengths = _shares(request) * unit * (_largest(objective, null) / unit)[parts].max()
    if request.candidates is not None:
        strengths = request.candidates[:, None] * np.ones(len(unit))
    best = paths[parts[0]] = follower.follow(strengths, null.coordinates[0], to_the_end=is_given)
    for part in parts[::-1] if len(parts) > 1 else ():
        held = best.strengths[best.best]
        start = _without(follower, held, best.coordinates[best.best], part)
        own = strengths if is_given else _shares(request) * _largest(objective, start)
        own = np.where(np.arange(len(held)) == part, own, held)
        paths[part] = path = follower.follow(own, start.coordinates[0], to_the_end=is_given)
        best = path if path.scores.min() < best.scores.min() + 1e-6 else best
    return paths, best


def _approach(follower: Follower, null: Points, strengths: Array) -> Array:
    """Return the coordinates near the minimum at given strengths, reached from the model without any terms."""
    request, largest = follower.objective.request, _largest(follower.objective, null)
    way = (_shares(request) * largest)[:: 1 if request.name == "scad" else _STRIDE]
    way = np.maximum(way, strengths)[(way > strengths).any(axis=1)]
    if not (request.l1_ratio and len(way)):
        return null.coordinates[0]
    return follower.follow(way, null.coordinates[0], to_the_end=True).coordinates[-1]


def _finish(objective: Objective, descent: Descent, strengths: Array, start: Array) -> tuple[Points, bool]:
    tolerance = (_MIXED_TOLERANCE if objective.loss.problem.random else _TOLERANCE) * objective.noise.min()
    point, converged = descent.minimise(
        objective.charge(strengths[None]), off_zero(descent, descent.at(start[None])), tolerance
    )
    return point, bool(converged[0])


def _table(objective: Objective, part: int, path: Path | None) -> Array:
    """Return one part's strengths, the criterion and the sizes of that part's terms."""
    standard = objective.loss.standard
    if path is None:
        return np.zeros((0, 2 + np.count_nonzero(standard.parts == part)))
    sizes = standard.blocks.sizes(path.coordinates[:, standard.n_free :])[:, standard.parts == part]
    return np.column_stack([path.strengths[:, part], path.scores, sizes])


def fit_penalised(problem: WideProblem, request: Request) -> Fit:
    """Fit a single problem."""
    plain = Objective.of(problem, request)
    objective, strengths = plain.with_weak_prior(), request.strengths
    is_chosen = strengths is None and bool(plain.loss.standard.terms)
    follower = Follower.of(objective, request.criterion if is_chosen else None)
    strengths = np.zeros(len(problem.parts)) if strengths is None else strengths
    null = _without(follower, strengths, objective.start, np.arange(len(strengths)))
    paths: list[Path | None] = [None] * len(strengths)
    if not np.isfinite(null.value[0]):
        raise ValueError(
            f"A penalised fit starts from a constant, which is no valid mean here ({problem.family.title})."
        )
    if is_chosen:
        paths, best = _choose(follower, null)
        strengths, start = best.strengths[best.best], best.coordinates[best.best]
    else:
        start = _approach(follower, null, strengths)

    descent = follower.descents[0]
    point, converged = _finish(objective, descent, strengths, start)
    if objective is not plain and problem.settings.prior != "weak":
        free = Descent(plain.loss, descent.n_iter)
        found, arrived = _finish(plain, free, strengths, point.coordinates[0])
        if problem.settings.prior is None or (
            arrived and np.abs(found.coordinates - point.coordinates).max() < _UNDETERMINED
        ):
            objective, descent, point, converged = plain, free, found, arrived

    selection = Selection(
        penalty=request.name,
        criterion=request.criterion if is_chosen else None,
        strengths=strengths,
        names=tuple([term.name for term in terms] for terms in request.penalised),
        paths=tuple(_table(objective, part, path) for part, path in enumerate(paths)),
        is_stabilised=objective is not plain,
    )
    nothing = ArrowInformation.of_diagonal(np.zeros((1, problem.width)))
    solution = Solution(
        plain.loss.params(point.coordinates) + 0.0,
        point.loglik,
        nothing,
        np.array([converged]),
        np.array([descent.n_iter]),
    )
    df = descent.effective_df(point, objective.charge(strengths[None]))
    return record_penalised(problem, solution, df, selection, intercept=not request.terms[0][0].factors)
