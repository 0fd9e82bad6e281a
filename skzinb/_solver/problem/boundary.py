"""Recognise a maximum that is a limit, and find the directions that the data leave open."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.information import Axes, Information, principal_axes
from skzinb._core.linalg import cholesky, unit_columns
from skzinb._families.parameters import RANDOM_SD
from skzinb._families.support import AMOUNTS, COUNTS
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.likelihood.sums import Likelihood
from skzinb._solver.problem.conditioning import with_penalties
from skzinb._solver.problem.problem import Problem

# A row with less information than this is at its limit, provided that all such rows together have
# next to none. Otherwise they are just many rare events, and the next threshold is tried.
THRESHOLDS = (1e-5, 1e-7, 1e-9)
_NEXT_TO_NONE = 1e-3
# A mix of variances with this share of their separate information has none.
_RIDGE_SHARE = 1e-2


@dataclass(frozen=True)
class Boundary:
    """How a fit is on a boundary."""

    # For each working parameter, whether it is a constant whose maximum is at 0.
    at_zero: Array
    # Other working directions without information, in which the coefficients diverge. Shape (p, k).
    flat: Array
    # The information under which a row is at its limit; 0 if none is.
    threshold: float = 0.0


def row_information(likelihood: Likelihood, arguments: Array, block: Block, member: int = 0) -> list[Array]:
    """Return how much each row still says about each of its predictors."""
    rows = likelihood.row_derivatives(block, arguments, np.array([member]))
    sizes = [np.abs(rows.score[k][0]) + np.abs(rows.information[k, k][0]) for k in range(len(block.designs))]
    if likelihood.family.scale.in_units_of_y:
        return [size / np.median(size[size > 0]) if size.any() else size for size in sizes]
    return sizes


def _informative_sums(
    likelihood: Likelihood, arguments: Array, member: int, threshold: float, block: Block
) -> tuple[Any, ...]:
    weights, out, lost = block.stack_weights(np.array([member])), [], 0.0
    weights = np.ones(block.n_rows) if weights is None else weights[0]
    for design, size in zip(block.designs, row_information(likelihood, arguments, block, member), strict=True):
        out.append(design.gram((weights * (size > threshold))[None]).take(0))
        lost += weights @ (size * (size <= threshold))
    return (*out, np.array(lost))


def well_determined(problem: Problem, information: Information, value: Array) -> Array:
    """Say, for a stack, which fits have too much information in every direction for a row to be at its limit."""
    if problem.likelihood.fixed_information is not None:
        return np.ones(len(value), bool)
    if problem.family.link.unit_free:
        floor = THRESHOLDS[0] * problem.totals.n_rows * problem.likelihood.unit(value)
    else:
        floor = 1e-12 * information.diagonal().sum(axis=1) / problem.metric.diagonal().sum()
    return (information + problem.metric.scaled(-floor)).is_positive()


def informative_grams(problem: Problem, params: Array, unit: float, member: int = 0) -> tuple[list[Information], float]:
    """Return each part's cross-products over the rows that are not at their limit, and the threshold for that."""
    arguments = problem.likelihood.arguments(params[None])[0]
    for threshold in THRESHOLDS:
        *grams, lost = problem.rows.sum(partial(_informative_sums, problem.likelihood, arguments, member, threshold))
        if lost < _NEXT_TO_NONE * unit:
            break
    return grams, threshold


def find_boundary(
    problem: Problem, params: Array, value: float, information: Information, held: Collection[int] = ()
) -> Boundary:
    """Examine one converged fit. ``value`` is unpenalised, and ``held`` are the parts that a prior keeps finite."""
    likelihood, unit_free = problem.likelihood, problem.family.link.unit_free
    unit = np.asarray(likelihood.unit(np.array([value]))).item()
    at_zero, flat = np.zeros(problem.width, bool), np.zeros((problem.width, 0))

    def value_at(point: Array) -> float:
        return likelihood.value_and_gradient(point[None], np.zeros(1, int))[0][0]

    for at in problem.layout.mirrored:
        parameter = problem.layout.constants[at[0]]
        may_vanish = parameter.boundary or parameter is RANDOM_SD
        if may_vanish and np.abs(information.diagonal()[at]) @ params[at] ** 2 < 1e-5 * unit:
            zeroed = np.where(np.isin(np.arange(problem.width), at), 0.0, params)
            # Under REML the value has a further term.
            at_zero[at] = value_at(zeroed) > (value_at(params) if problem.settings.restricted else value) - 1e-6 * unit
    if problem.random:
        flat = _variance_ridges(problem, params, information, at_zero)
    if not flat.size and well_determined(problem, information.take(None), np.array([value]))[0]:
        return Boundary(at_zero, flat)

    threshold = 0.0
    if unit_free:
        grams, threshold = informative_grams(problem, params, unit)
        unseen = [unseen_directions(problem, k, gram) for k, gram in enumerate(grams) if k not in held]
        flat = np.hstack([flat, *unseen])

    # A ridge along which the parts or a dispersion trade against each other shows in no single row.
    axes = remaining_axes(problem, information, at_zero, flat)
    floor = 1e-7 * unit * unit_free * (1e-3 if flat.size or problem.family.support not in (COUNTS, AMOUNTS) else 1)
    rounding = 1e-15 * axes.curvature.max(initial=0, where=axes.curvature < np.inf)
    return Boundary(at_zero, np.hstack([flat, axes.below(max(floor, rounding))]), threshold if flat.size else 0.0)


def _variance_ridges(problem: Problem, params: Array, information: Information, at_zero: Array) -> Array:
    """Return the directions in which variances trade against each other, as do those of two equal groupings.

    Differences of the gradient are too rough to show that alone, but the average information is singular there too.
    """
    free = np.setdiff1d(np.r_[problem.layout["random"]], np.flatnonzero(at_zero))
    out, exact = np.zeros((problem.width, len(free))), information.block(free)
    if not (exact.diagonal() > 0).all() or cholesky(exact - _RIDGE_SHARE * np.diag(exact.diagonal())) is not None:
        return out[:, :0]
    sizes, average = np.sqrt(exact.diagonal()), problem.laplace.expansion(params).information[np.ix_(free, free)]
    values, vectors = np.linalg.eigh(np.nan_to_num(average / np.outer(sizes, sizes)))
    out[free] = vectors * (np.abs(vectors) > _RIDGE_SHARE) / sizes[:, None]
    return out[:, (np.abs(values) < _RIDGE_SHARE**2) & (np.abs(information.form(out.T)) < _RIDGE_SHARE)]


def unseen_directions(problem: Problem, part: int, gram: Information) -> Array:
    """Return the directions of one part that move no informative row and no penalty."""
    conditioned = problem.parts[part]
    seen = with_penalties(gram.scaled(1 / problem.totals.weight[0]), conditioned.penalties)
    unseen = principal_axes(seen, conditioned.gram).below(1e-11)
    out = np.zeros((problem.width, unseen.shape[1]))
    out[problem.layout.spans[part]] = unseen
    return out


def remaining_axes(problem: Problem, information: Information, at_zero: Array, flat: Array) -> Axes:
    """Return the information's principal axes in the directions that remain to be estimated."""
    fixed = np.hstack([flat, unit_columns(problem.width, np.flatnonzero(at_zero))])
    return principal_axes(information, problem.metric, fixed)
