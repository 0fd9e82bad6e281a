"""The coordinates of a penalised fit, in which each term's size is the norm of its coefficients.

A number is divided by its standard deviation, and a curve's size is its root mean square. A category has a coordinate
for every level, its reference too, so that rare levels shrink more and no coding matters.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, cached_property
from skzinb._core.information import ArrowInformation, Information
from skzinb._core.terms import Term
from skzinb._families import Family
from skzinb._solver.likelihood.rows import Block, Rows
from skzinb._solver.likelihood.totals import Totals
from skzinb._solver.problem.conditioning import Conditioned
from skzinb._solver.problem.problem import Problem, Settings, predictor_unit
from skzinb._solver.selection.proximal import Blocks

# A column whose variance is under this share of its mean square is constant.
_CONSTANT = 1e-13
# A direction of a curve that few rows see counts as if it had this share of the average one's variance.
_FAINTEST = 1e-3
# A wider term is not decorrelated, which would cost the cube of its width.
_WIDEST_DECORRELATED = 500


def _moments(block: Block) -> tuple[Array, ...]:
    weights = block.filled(block.weights) * block.filled(block.trials)
    sums = {
        one: np.array([one.transpose_dot(weights[None])[0], one.sums_of_squares(weights)]) for one in set(block.designs)
    }
    return np.array(weights.sum()), *(sums[design] for design in block.designs)


def _products(part: int, columns: list[Array], block: Block) -> tuple[Array, ...]:
    weights = (block.filled(block.weights) * block.filled(block.trials))[None]
    return tuple(block.designs[part].select(own).gram(weights).dense()[0] for own in columns)


def _selected(columns: list[Array], block: Block) -> Block:
    pairs = zip(block.designs, columns, strict=True)
    return replace(block, designs=tuple(one if len(own) == one.width else one.select(own) for one, own in pairs))


def _as_given(squares: Array) -> Conditioned:
    gram = ArrowInformation.of_diagonal(squares + 1e-300)
    return Conditioned(None, gram, np.zeros((len(squares), 0)), np.sqrt(squares) + 1e-150, [], gram, [])


@dataclass(frozen=True, eq=False)
class WideProblem(Problem):
    """A problem in the user's own columns, which may be more than the rows. It never forms all their cross-products."""

    # For each part, its columns' means; and what those are over, which is the weight of all the rows or trials.
    means: tuple[Array, ...] = ()
    total: float = 1.0

    @classmethod
    def unconditioned(
        cls, family: Family, rows: Rows, settings: Settings, random: tuple[Any, ...], n_nodes: int
    ) -> WideProblem:
        total, *sums = rows.sum(_moments)
        parts, means = tuple(_as_given(own[1] / total) for own in sums), tuple(own[0] / total for own in sums)
        if not all(np.isfinite(own).all() for own in sums):
            raise ValueError("A column is too large to square in floating point (beyond 1e150). Change its units.")
        figures = {"as_conditioned": False, "predictor_unit": predictor_unit(family, rows), "total": total.item()}
        return cls(family, rows, Totals.of(family, rows), parts, settings, random, n_nodes, means=means, **figures)

    @cached_property
    def metric(self) -> Information:
        squares = [part.sizes**2 for part in self.parts]
        squares[0] = squares[0] / self.predictor_unit**2
        return ArrowInformation.of_diagonal(np.concatenate([*squares, np.ones(len(self.layout.constants))]))

    def among(self, chosen: Array) -> tuple[WideProblem, Array]:
        """Return the problem with at least the parameters that are marked, and the positions of those that it has."""
        chosen = chosen | self.layout.is_constant
        chosen[[span.start for span in self.layout.spans]] = True
        if chosen.all():
            return self, np.arange(self.width)
        columns = [np.flatnonzero(chosen[span]) for span in self.layout.spans]
        parts = tuple(_as_given(part.sizes[own] ** 2) for part, own in zip(self.parts, columns, strict=True))
        return replace(self, rows=self.rows.transform(partial(_selected, columns)), parts=parts), np.flatnonzero(chosen)


def _inverse_root(gram: Array, floor: float) -> Array:
    """Return W with W'GW near I. With no floor it leaves out the directions that are aliased."""
    sizes = np.sqrt(gram.diagonal().clip(min=0)) + 1e-150
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    kept = values > (-np.inf if floor else _CONSTANT * 100)
    return vectors[:, kept] / np.sqrt(np.maximum(values[kept], floor)) / sizes[:, None]


def _of_category(term: Term, shares: Array) -> Any:
    """Return the map from an effect for each level. Two levels get the scale of a standardised 0-1 column."""
    shares = np.append(1 - shares.sum(), shares)[-term.n_levels :]
    identity = sp.eye_array(term.n_levels, format="csr") * np.sqrt(
        (term.n_levels - 1) / max(1 - shares @ shares, 1e-12)
    )
    return identity if term.width == term.n_levels else identity[1:] - identity[[0] * term.width]


def _maps(problem: WideProblem, part: int, terms: Sequence[Term], free: Array) -> list[Any]:
    """Return the map from standard coordinates to the free columns, and then to those of each wide term."""
    means, variances = problem.means[part], _variances(problem, part)
    whitened = [term for term in terms if not term.n_levels and term.width <= _WIDEST_DECORRELATED]
    columns = [free] * bool(free.size) + [np.r_[term.columns] for term in whitened]
    grams = [gram / problem.total for gram in problem.rows.sum(partial(_products, part, columns))] if columns else []
    out = [_inverse_root(grams.pop(0), 0) if free.size else np.zeros((0, 0))]
    for term in terms:
        if term.n_levels:
            out.append(_of_category(term, means[term.columns]))
        elif not (variance := variances[term.columns].mean()):
            out.append(np.zeros((term.width, 1)))
        elif term.width > _WIDEST_DECORRELATED:
            out.append(sp.eye_array(term.width) / np.sqrt(variance))
        else:
            varies = variances[term.columns] > 0
            gram = (grams[whitened.index(term)] - np.outer(*[means[term.columns]] * 2))[np.ix_(varies, varies)]
            out.append(np.eye(term.width)[:, varies] @ _inverse_root(gram, _FAINTEST))
    return out


def _variances(problem: WideProblem, part: int) -> Array:
    squares = problem.parts[part].sizes ** 2
    variances = squares - problem.means[part] ** 2
    return variances * (variances > _CONSTANT * squares + 1e-290)


@dataclass(frozen=True, eq=False)
class Standard:
    """The parameters are ``matrix`` times the coordinates: first the free ones, and then a block for each term."""

    matrix: Any
    n_free: int
    blocks: Blocks
    # For each block, its part, its term and how many parameters that is worth.
    parts: Array
    terms: list[Term]
    ranks: Array

    @classmethod
    def of(cls, problem: WideProblem, penalised: Sequence[Sequence[Term]], intercepts: Sequence[bool]) -> Standard:
        """``penalised`` has some terms of each part, and ``intercepts`` says whether its first column is one."""
        free_maps, maps, widths = [], [], []
        for part, (terms, has_intercept) in enumerate(zip(penalised, intercepts, strict=True)):
            width, variances = problem.parts[part].width, _variances(problem, part)
            starts, stops = np.reshape([(term.columns.start, term.columns.stop) for term in terms], (-1, 2)).T.astype(
                int
            )
            is_wide = stops - starts > 1
            free = np.flatnonzero(
                np.cumsum(np.bincount(starts, None, width + 1) - np.bincount(stops, None, width + 1))[:-1] == 0
            )
            of_free, *of_wide = _maps(problem, part, list(compress(terms, is_wide)), free)
            counts = np.ones(len(terms), int)
            counts[is_wide] = [own.shape[1] for own in of_wide]
            firsts, sds = counts.cumsum() - counts, np.sqrt(variances[starts[~is_wide]])
            entries = [(np.where(sds > 0, 1 / sds, 0), starts[~is_wide], firsts[~is_wide])]
            for own, start, first in zip(map(sp.coo_array, of_wide), starts[is_wide], firsts[is_wide], strict=True):
                entries.append((own.data, own.row + start, own.col + first))
            values, *places = map(np.concatenate, zip(*entries, strict=True))
            matrix = sp.csr_array((values, tuple(places)), (width, counts.sum()))
            if has_intercept:
                # The intercept takes up each term's mean.
                matrix = sp.vstack([sp.csr_array(-problem.means[part][None] @ matrix), matrix[1:]])
            free_maps.append(sp.eye_array(width, format="csc")[:, free] @ sp.csr_array(of_free))
            maps.append(matrix)
            widths.append(counts)
        constants = sp.eye_array(len(problem.layout.constants))
        free_part = sp.block_diag([*free_maps, constants])
        matrix = sp.hstack([free_part, sp.block_diag([*maps, sp.csr_array((constants.shape[0], 0))])], "csc")
        counts, parts = np.concatenate(widths), np.arange(len(widths)).repeat(list(map(len, widths)))
        blocks = Blocks(np.arange(len(counts)).repeat(counts))
        flat = [term for terms in penalised for term in terms]
        return cls(matrix, free_part.shape[1], blocks, parts, flat, np.array([term.width for term in flat], float))

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def places(self, blocks: Array) -> Array:
        """Return the positions of the free coordinates, and of those in the blocks that are marked."""
        return np.flatnonzero(np.append(np.ones(self.n_free, bool), self.blocks.spread(blocks)))
