"""Starting values for the mean part."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._families import Family
from skzinb._solver.likelihood import root_of, row_sizes
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block


def _weighted(block: Block, values: Array) -> Array:
    weights = block.stack_weights()
    return values if weights is None else values * weights


def _column_sums(part: int, block: Block) -> tuple[Array, float]:
    weights = block.filled(block.weights)
    return block.designs[part].transpose_dot(weights[None])[0], weights.sum()


def constant_direction(problem: Problem, part: int) -> Array:
    """Return the coefficients whose predictor is nearest to 1 in every row."""
    sums, total = problem.rows.sum(partial(_column_sums, part))
    return problem.parts[part].solve(sums[None] / total)[0]


def overall_rate(problem: Problem) -> Array:
    """Return the overall mean per trial or unit of exposure, kept off the edge of its range."""
    totals = problem.totals
    rate = totals.response / totals.size
    if problem.family.has_scale and not problem.family.is_count:
        return rate if np.isfinite(problem.family.link(rate)).all() else np.abs(rate) + 1e-3
    nudge = 0.1 * totals.observation_weight
    return (totals.response + nudge) / (totals.size + (0 if problem.family.is_count else 2 * nudge))


def _scoring_sums(family: Family, rate: Array, coefficients: Array | None, even: bool, block: Block) -> tuple[Any, ...]:
    """Return the normal equations of a scoring step and, from given coefficients, two moments for α.

    An ``even`` step gives the rows no weights but their own, so that its matrix is known already.
    """
    design, offset = block.designs[0], 0 if block.offsets[0] is None else block.offsets[0]
    moments = np.zeros(2)
    if coefficients is None:
        mean = (block.y + rate[:, None] * (1 if even else row_sizes(family, block))) / 2
        eta = family.link(mean if block.trials is None else mean / block.trials)
    else:
        eta = design.dot(coefficients) + offset
        mean = family.inverse_link(eta)[0]
    if family.is_count:
        # With no residual far out, and below weighted as if geometric, so that no outlier can dominate.
        relative = block.y / mean - 1
        target = eta - offset + np.minimum(relative, 3 + 3 / mean)
    else:
        slope = family.inverse_link(eta)[1] * (1 if block.trials is None else block.trials)
        target = eta - offset + (block.y - mean) / slope
    if even:
        return 0, design.transpose_dot(_weighted(block, target)), moments
    weights = mean / (1 + mean) if family.is_count else slope**2 / family.variance([eta], mean, None, block.trials)
    if family.is_count and coefficients is not None:
        moments = np.array([block.total((relative**2 - block.y / mean**2) * weights**2), block.total(weights**2)])
    weights = _weighted(block, weights)
    return design.cross(design, weights), design.transpose_dot(weights * target), moments


def _zero_offset_sum(block: Block) -> Array:
    return block.total(block.offset(1)[None])[:, None]


def first_guess(problem: Problem, penalty: Array | None) -> Array:
    """Return scoring steps from means halfway between y and its average, with no zero part.

    They cost a fraction of a Newton step on a model with α or a zero part, which gets three.
    """
    family, span, totals, gram = problem.family, problem.spans[0], problem.totals, problem.parts[0].gram
    params = np.zeros((problem.n_problems, problem.width))
    if family.is_linear:
        return params
    rate = overall_rate(problem)
    for step in range(3 if family.has_alpha or len(family.parts) > 1 else 1):
        # On a log or logit scale the first weights hardly differ, unless the rows' sizes do.
        even = not step and family.unit_free and problem.knows_gram and penalty is None and not totals.has_sizes
        sums = partial(_scoring_sums, family, rate, params[:, span] if step else None, even)
        matrix, target, (excess, size) = problem.rows.sum(sums)
        if even:
            found = problem.parts[0].solve(target / totals.weight[0])
        else:
            if family.unit_free:
                matrix += gram * (1e-10 * totals.weight[:, None, None])
            if penalty is not None:
                matrix += penalty[:, span, span]
            found = solve_positive(matrix, target[..., None])[..., 0]
        np.copyto(params[:, span], found, where=np.isfinite(found).all(axis=1, keepdims=True))
    if totals.has_zero_offset and len(problem.parts) > 1:
        # Start the zero part where its offset is of average size, whatever that one's units.
        average = problem.rows.sum(_zero_offset_sum) / totals.weight[:, None]
        params[:, problem.spans[1]] = -average * constant_direction(problem, 1)
    if family.has_alpha:
        smallest = 0.2 / (1 + totals.response / totals.weight)
        params[:, problem.n_coefficients] = root_of(np.fmin(np.fmax(excess / size, smallest), 3))
    return params


def flat_guess(problem: Problem) -> Array:
    """Return the model with a constant mean, which is valid under any link."""
    params = np.zeros((problem.n_problems, problem.width))
    params[:, problem.spans[0]] = problem.family.link(overall_rate(problem))[:, None] * constant_direction(problem, 0)
    params[:, problem.n_coefficients :] = 0.5
    return params
