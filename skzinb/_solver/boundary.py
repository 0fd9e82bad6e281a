"""Recognise a maximum that is a limit, and find the directions that the data leave open."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from skzinb._core import Array
from skzinb._core.axes import Axes, principal_axes
from skzinb._core.linalg import is_positive
from skzinb._solver.likelihood import Likelihood
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block

# A row with less information than this is at its limit, provided that all such rows together have
# next to none. Otherwise they are just many rare events, and the next threshold is tried.
THRESHOLDS = (1e-5, 1e-7, 1e-9)
_NEXT_TO_NONE = 1e-3


@dataclass(frozen=True)
class Boundary:
    """How a fit is on a boundary.

    Attributes
    ----------
    at_zero : ndarray of bool
        For each scalar (τ, then σ), whether its maximum is at 0.
    flat : ndarray of shape (p, k)
        Other working directions without information, in which the coefficients diverge.
    threshold : float
        The information under which a row is at its limit; 0 if none is.
    """

    at_zero: Array
    flat: Array
    threshold: float = 0.0


def row_information(likelihood: Likelihood, params: Array, block: Block, owner: int = 0) -> list[Array]:
    """Return how much each row still says about each of its predictors."""
    rows = likelihood.row_derivatives(block, params[None], np.array([owner]))
    sizes = [np.abs(rows.score[k][0]) + np.abs(rows.information[k, k][0]) for k in range(len(block.designs))]
    if likelihood.family.has_scale and not likelihood.family.is_count:
        return [size / np.median(size[size > 0]) if size.any() else size for size in sizes]
    return sizes


def _informative_sums(
    likelihood: Likelihood, params: Array, owner: int, threshold: float, block: Block
) -> tuple[Array, ...]:
    weights, out, lost = block.stack_weights(np.array([owner])), [], 0.0
    weights = np.ones(block.n_rows) if weights is None else weights[0]
    for design, size in zip(block.designs, row_information(likelihood, params, block, owner), strict=True):
        out.append(design.cross(design, (weights * (size > threshold))[None])[0])
        lost += weights @ (size * (size <= threshold))
    return (*out, np.array(lost))


def well_determined(problem: Problem, information: Array, value: Array) -> Array:
    """Say, for a stack, which fits have too much information in every direction for a row to be at its limit."""
    likelihood = problem.likelihood
    if likelihood.fixed_information is not None:
        return np.ones(len(value), bool)
    if problem.family.unit_free:
        floor = np.asarray(THRESHOLDS[0] * problem.totals.n_rows * likelihood.unit(value))
    else:
        floor = 1e-12 * information.diagonal(axis1=1, axis2=2).sum(axis=1) / likelihood.metric.diagonal().sum()
    return is_positive(information - floor[..., None, None] * likelihood.metric)


def informative_grams(problem: Problem, params: Array, unit: float, owner: int = 0) -> tuple[list[Array], float]:
    """Return each part's cross-products over the rows that are not at their limit, and the threshold for that."""
    for threshold in THRESHOLDS:
        *grams, lost = problem.rows.sum(partial(_informative_sums, problem.likelihood, params, owner, threshold))
        if lost < _NEXT_TO_NONE * unit:
            break
    return grams, threshold


def find_boundary(
    problem: Problem, params: Array, value: float, information: Array, held: Collection[int] = ()
) -> Boundary:
    """Examine one converged fit. ``value`` is unpenalised, and ``held`` are the parts that a prior keeps finite."""
    likelihood, first = problem.likelihood, np.zeros(1, int)
    unit = np.asarray(likelihood.unit(np.array([value]))).item()
    at_zero = np.zeros(problem.n_scalars, bool)
    for k, at in enumerate(range(problem.n_coefficients, problem.width)):
        if abs(information.diagonal()[at]) * params[at] ** 2 < 1e-5 * unit:
            zeroed = np.where(np.arange(problem.width) == at, 0.0, params)
            at_zero[k] = likelihood.slopes(zeroed[None], first)[0][0] > value - 1e-6 * unit
    flat = np.zeros((problem.width, 0))
    if well_determined(problem, information[None], np.array([value]))[0]:
        return Boundary(at_zero, flat)

    threshold = 0.0
    if problem.family.unit_free:
        grams, threshold = informative_grams(problem, params, unit)
        flat = np.hstack([flat, *(unseen_directions(problem, k, own) for k, own in enumerate(grams) if k not in held)])

    # A ridge along which parts or α trade against each other shows in no single row.
    axes = remaining_axes(problem, information, at_zero, flat)
    floor = 1e-7 * unit * problem.family.unit_free
    rounding = 1e-15 * axes.curvature.max(initial=0, where=axes.curvature < np.inf)
    ridges = axes.below(max(floor * (1e-3 if flat.size or not problem.family.is_count else 1), rounding))
    return Boundary(at_zero, np.hstack([flat, ridges]), threshold if flat.size else 0.0)


def unseen_directions(problem: Problem, part: int, gram: Array) -> Array:
    """Return the directions of one part that move no informative row and no penalty."""
    conditioned = problem.parts[part]
    unseen = principal_axes(sum(conditioned.penalties, gram / problem.totals.weight[0]), conditioned.gram).below(1e-11)
    out = np.zeros((problem.width, unseen.shape[1]))
    out[problem.spans[part]] = unseen
    return out


def remaining_axes(problem: Problem, information: Array, at_zero: Array, flat: Array) -> Axes:
    """Return the information's principal axes in the directions that remain to be estimated."""
    scalars = np.eye(problem.width, problem.n_scalars, -problem.n_coefficients)
    return problem.likelihood.axes(information, np.hstack([flat, scalars[:, at_zero]]))
