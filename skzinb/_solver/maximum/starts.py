"""Starting values for the mean part and the constants."""

from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.information import Information
from skzinb._families import MEAN, Family
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.likelihood.totals import row_sizes
from skzinb._solver.problem.problem import Problem


def _weighted(block: Block, values: Array) -> Array:
    weights = block.stack_weights()
    return values if weights is None else values * weights


def _column_sums(part: int, block: Block) -> tuple[Array, float]:
    weights = block.filled(block.weights)
    return block.designs[part].transpose_dot(weights[None])[0], weights.sum()


def average_row(problem: Problem, part: int) -> Array:
    """Return the weighted average of each of a part's columns."""
    sums, total = problem.rows.sum(partial(_column_sums, part))
    return sums / total


def constant_direction(problem: Problem, part: int) -> Array:
    """Return the coefficients whose predictor is nearest to 1 in every row."""
    return problem.parts[part].solve(average_row(problem, part)[None])[0]


def _scoring_sums(family: Family, rate: Array, coefficients: Array | None, even: bool, block: Block) -> tuple[Any, ...]:
    """Return the normal equations of a scoring step and, from given coefficients, the dispersion's moments.

    An ``even`` step gives the rows no weights but the user's, so that its matrix is known already.
    """
    design, offset, moments = block.designs[MEAN], 0 if block.offsets[MEAN] is None else block.offsets[MEAN], []
    if coefficients is None:
        mean = (block.y + rate[:, None] * (1 if even else row_sizes(family, block))) / 2
        eta = family.link.forward(mean if block.trials is None else mean / block.trials)
    else:
        eta = design.dot(coefficients) + offset
        mean = family.link.inverse(eta) * (1 if block.trials is None else block.trials)
        moments = [block.total(term) for term in family.dispersion_moments(block.y, mean, block.trials_or_precision)]
    residuals, weights = family.scoring_step(block.y, eta, mean, block.trials)
    target = eta - offset + residuals
    if even:
        return 0, design.transpose_dot(_weighted(block, target)), np.array(moments)
    weights = _weighted(block, weights)
    return design.gram(weights), design.transpose_dot(weights * target), np.array(moments)


def offset_sum(part: int, block: Block) -> Array:
    return block.total(block.offset(part)[None])[:, None]


def first_guess(problem: Problem, penalty: Information | None) -> Array:
    """Return scoring steps from means halfway between y and its average, with no zero part.

    They cost a fraction of a Newton step on a model with further parameters, which gets three.
    """
    family, layout, totals, part = problem.family, problem.layout, problem.totals, problem.parts[MEAN]
    params, span, unit_free = np.zeros((problem.n_problems, problem.width)), layout["mean"], family.link.unit_free
    if family.is_quadratic:
        return params
    rate, mean_penalty = problem.overall_rate, penalty and penalty.leading(span.stop)
    for step in range(3 if len(family.parameters) > 1 else 1):
        # On a log or logit scale the first weights hardly differ, unless the rows' sizes do.
        even = not step and unit_free and problem.knows_gram and penalty is None and not totals.has_sizes
        sums = partial(_scoring_sums, family, rate, params[:, span] if step else None, even)
        matrix, target, moments = problem.rows.sum(sums)
        if even:
            found = part.solve(target / totals.weight[0])
        else:
            ridge = part.gram.scaled(1e-10 * totals.weight) if unit_free else None
            found = matrix.plus(ridge, mean_penalty).solve(target[..., None])[..., 0]
        np.copyto(params[:, span], found, where=np.isfinite(found).all(axis=1, keepdims=True))
    for k, parameter in enumerate(family.parameters[1:], 1):
        if parameter.name == "dispersion":
            _set_constant(problem, params, k, family.starting_dispersion(moments, totals.response / totals.weight))
        elif k >= len(layout.parts):
            _set_constant(problem, params, k, parameter.start)
        if k < len(layout.parts) and totals.has_offsets[k]:
            # The part starts where its offset is of average size, whatever that one's units.
            average = problem.rows.sum(partial(offset_sum, k)) / totals.weight[:, None]
            params[:, layout.spans[k]] -= average * constant_direction(problem, k)
    return at_held_dispersion(problem, params)


def at_held_dispersion(problem: Problem, params: Array) -> Array:
    """Return a stack's parameters, with any dispersion that is held at its value."""
    if problem.held_dispersion is None:
        return params
    out, place = params.copy(), problem.family.dispersion_place
    _set_constant(problem, out, place, np.exp(problem.held_dispersion / problem.family.parameters[place].exponent))
    return out


def _set_constant(problem: Problem, params: Array, k: int, natural: Any) -> None:
    """Give the k-th parameter the same natural value in every row, whether or not it has a design."""
    parameter, natural = problem.layout.parameters[k], np.reshape(natural, (-1, 1))
    if k < len(problem.parts):
        params[:, problem.layout[parameter.name]] = parameter.predictor(natural) * constant_direction(problem, k)
    else:
        params[:, problem.layout[parameter.name]] = parameter.coordinate.working(natural)


def flat_guess(problem: Problem) -> Array:
    """Return the model with a constant mean, which is valid under any link."""
    params, layout = np.zeros((problem.n_problems, problem.width)), problem.layout
    _set_constant(problem, params, MEAN, problem.overall_rate)
    for at, parameter in layout.constants.items():
        params[:, at] = parameter.coordinate.working(parameter.start)
    return params
