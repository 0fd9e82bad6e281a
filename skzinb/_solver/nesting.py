"""Problems that lie inside one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from skzinb._core import Array
from skzinb._core.design import Design, Penalty
from skzinb._core.linalg import block_diagonal, solve_positive
from skzinb._solver.prior import Prior, with_priors
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block, LocalRows
from skzinb._solver.statistics import expected_information


def without_columns(
    problem: Problem, block: Block, columns: slice, part: int, penalties: list[list[Penalty]]
) -> Problem:
    """Return the problem with some of the user's columns of one part left out."""
    width = block.designs[part].width
    designs, penalties = list(block.designs), list(penalties)
    designs[part] = designs[part].select(np.delete(np.arange(width), columns))
    shift = columns.stop - columns.start
    penalties[part] = [
        replace(own, columns=slice(own.columns.start - shift, own.columns.stop - shift))
        if own.columns.start >= columns.stop
        else own
        for own in penalties[part]
        if not columns.start <= own.columns.start < columns.stop
    ]
    rows = LocalRows(replace(block, designs=tuple(designs)))
    return Problem.of(problem.family, rows, penalties, problem.n_nodes, totals=problem.totals, prior=problem.prior)


def embedding(small: Problem, large: Problem) -> tuple[Array, Array] | None:
    """Return M and m with which θ of the small problem is M θ + m in the large, or None if it is not nested."""
    inner, outer = (problem.rows.local("comparing models").whole for problem in (small, large))
    shares = outer.stack_weights()
    shares = (np.ones((1, outer.n_rows)) if shares is None else shares) / large.totals.weight[0]
    maps: list[Array] = []
    shifts: list[Array] = []
    for k, (own, other) in enumerate(zip(inner.designs, outer.designs, strict=True)):
        gram = other.cross(other, shares)[0]
        size = np.sqrt(gram.diagonal())[:, None] + 1e-150
        for design, out in ((own, maps), (Design.of((inner.offset(k) - outer.offset(k))[None]), shifts)):
            cross, squares = other.cross(design, shares)[0], design.cross(design, shares)[0].diagonal()
            # Only a smooth's columns can be singular, and a large category's are slow without their structure.
            singular = bool(large.parts[k].penalties)
            out.append(
                np.linalg.lstsq(gram / size / size.T, cross / size)[0] / size
                if singular
                else solve_positive(gram[None], cross)[0]
            )
            if (squares - (cross * out[-1]).sum(axis=0) > 1e-9 * squares + 1e-24).any():
                return None
    scalars = np.eye(small.n_scalars)
    return block_diagonal([*maps, scalars]), np.concatenate(
        [*(shift[:, 0] for shift in shifts), np.zeros(len(scalars))]
    )


def priors_within(small: Problem, large: Problem, priors: Sequence[Prior]) -> tuple[tuple[Prior, ...], float]:
    """Return a large problem's priors on a small one inside it, and how much lower their peak is there."""
    if not priors:
        return (), 0.0
    found = embedding(small, large)
    assert found is not None
    out, drop = [], 0.0
    for prior in priors:
        outer, inner = large.spans[prior.part], small.spans[prior.part]
        sizes = [np.sqrt(own.parts[prior.part].gram.diagonal()) for own in (large, small)]
        # It mostly selects columns, and without its rounding it is sparse.
        matrix = found[0][outer, inner]
        matrix = sparse.csr_array(matrix * (np.abs(matrix) * sizes[0][:, None] > 1e-11 * sizes[1]))
        own, lower = prior.pulled_back(matrix, found[1][outer], small.parts[prior.part].gram)
        out.append(own)
        drop += lower
    return tuple(out), drop


def score_statistic(problem: Problem, working: Array, priors: Sequence[Prior]) -> float:
    """Return U' I⁻¹ U at a point, with the expected information where R uses it."""
    objective = with_priors(problem.likelihood, problem, priors)
    _, (gradient,), (information,) = objective.evaluate(working[None], np.zeros(1, int))
    if len(problem.parts) == 1 and not problem.n_nodes:
        information, gradient = expected_information(problem, working, priors), gradient[: problem.n_coefficients]
    size = np.sqrt(problem.likelihood.metric.diagonal()[: len(gradient)])
    inverse = np.linalg.pinv(information / np.outer(size, size), rtol=1e-12, hermitian=True)
    statistic = float(gradient / size @ inverse @ (gradient / size))
    return statistic if statistic >= 0 else np.nan
