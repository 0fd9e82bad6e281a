"""Problems that lie inside one another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._families import Family
from skzinb._solver.likelihood.rows import Block, LocalRows
from skzinb._solver.problem.prior import Prior, penalised
from skzinb._solver.problem.problem import Problem
from skzinb._solver.problem.statistics import expected_information


def without_columns(problem: Problem, block: Block, part: int, columns: slice) -> Problem:
    """Return the problem with some of the user's columns of one part left out. ``block`` is in the user's columns."""
    designs, penalties = list(block.designs), [conditioned.given_penalties for conditioned in problem.parts]
    designs[part] = designs[part].select(np.delete(np.arange(designs[part].width), columns))
    penalties[part] = [
        penalty.shifted(columns.start - columns.stop) if penalty.columns.start >= columns.stop else penalty
        for penalty in penalties[part]
        if not columns.start <= penalty.columns.start < columns.stop
    ]
    rows = LocalRows(replace(block, designs=tuple(designs)))
    return Problem.of(
        problem.family, rows, penalties, problem.settings, problem.random, problem.n_nodes, totals=problem.totals
    )


def with_constant_part(problem: Problem, block: Block, family: Family, place: int) -> Problem:
    """Return a family's problem that has one more part, an intercept alone. ``block`` is in the user's columns."""

    def inserted(items: Iterable[Any], item: Any) -> tuple[Any, ...]:
        return (*(items := list(items))[:place], item, *items[place:])

    ones = Design.of(np.ones((1, block.n_rows)))
    rows = LocalRows(replace(block, designs=inserted(block.designs, ones), offsets=inserted(block.offsets, None)))
    penalties = inserted((part.given_penalties for part in problem.parts), [])
    random = tuple(replace(effect, part=effect.part + (effect.part >= place)) for effect in problem.random)
    known = inserted(problem.coordinates.parts, None)
    return Problem.of(family, rows, penalties, problem.settings, random, problem.n_nodes, known)


def embedding(small: Problem, large: Problem) -> tuple[Array, Array] | None:
    """Return M and m with which θ of the small problem is M θ + m in the large, or None if it is not nested."""
    inner, outer = (problem.rows.local("comparing models").whole for problem in (small, large))
    shares = outer.filled(outer.weights)[None] / large.totals.weight[0]
    maps: list[Array] = []
    shifts: list[Array] = []
    for k, (narrow, wide) in enumerate(zip(inner.designs, outer.designs, strict=True)):
        gram = wide.gram(shares).take(0)
        size = np.sqrt(gram.diagonal())[:, None] + 1e-150
        for design, out in ((narrow, maps), (Design.of((inner.offset(k) - outer.offset(k))[None]), shifts)):
            cross, squares = wide.cross(design, shares)[0], design.gram(shares).diagonal()[0]
            # Only a smooth's columns can be singular, and a large category's are slow without their structure.
            if large.parts[k].penalties:
                out.append(np.linalg.lstsq(gram.dense() / size / size.T, cross / size)[0] / size)
            else:
                out.append(gram.solve(cross))
            if (squares - (cross * out[-1]).sum(axis=0) > 1e-9 * squares + 1e-24).any():
                return None
    count = len(small.layout.constants)
    return linalg.block_diag(*maps, np.eye(count)), np.append(np.vstack(shifts), np.zeros(count))


def priors_within(small: Problem, large: Problem, priors: Sequence[Prior]) -> tuple[tuple[Prior, ...], float]:
    """Return a large problem's priors on a small one inside it, and how much lower their peak is there."""
    if not priors:
        return (), 0.0
    found = embedding(small, large)
    assert found is not None
    out, drop = [], 0.0
    for prior in priors:
        if prior.part >= len(large.parts):
            out.append(prior)
            continue
        outer, inner = large.layout.spans[prior.part], small.layout.spans[prior.part]
        sizes = [np.sqrt(problem.parts[prior.part].gram.diagonal()) for problem in (large, small)]
        # It mostly selects columns, and without its rounding it is sparse.
        matrix = found[0][outer, inner]
        matrix = sparse.csr_array(matrix * (np.abs(matrix) * sizes[0][:, None] > 1e-11 * sizes[1]))
        within, lower = prior.pulled_back(matrix, found[1][outer], small.parts[prior.part].gram)
        out.append(within)
        drop += lower
    return tuple(out), drop


def score_statistic(problem: Problem, working: Array, priors: Sequence[Prior]) -> float:
    """Return U' I⁻¹ U at a point, with the expected information where R uses it."""
    objective = penalised(problem.likelihood.precise(), problem, priors)
    _, (gradient,), information = objective.evaluate(working[None], np.zeros(1, int))
    matrix, size = information.dense()[0], np.sqrt(problem.metric.diagonal())
    if problem.family.is_orthogonal and not (problem.random or problem.layout.has_dispersion_part):
        # That has no information on the constants, so the pseudo-inverse holds them fixed.
        matrix = expected_information(problem, working, priors).dense()
    inverse = np.linalg.pinv(matrix / np.outer(size, size), rtol=1e-12, hermitian=True)
    statistic = float(gradient / size @ inverse @ (gradient / size))
    return statistic if statistic >= 0 else np.nan
