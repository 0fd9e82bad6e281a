"""Choose well-conditioned coordinates for a design, and find its aliased columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import isfinite

import numpy as np
from scipy import linalg

from skzinb._core import Array, cached_property
from skzinb._core.design import Penalty
from skzinb._core.linalg import cholesky, is_positive, solve_factored, solve_positive
from skzinb._core.reductions import largest, smallest
from skzinb._core.structured import Bordered, add_to_diagonal
from skzinb._solver.rows import Block, Rows

# A column with less than this share of its sum of squares left by the earlier ones is replaced by
# its residual, since cross-products would lose its digits. A year beside its square is one.
_TROUBLED = 1e-4
# A residual this small against the columns that made it is rounding: the column is aliased.
_ALIASED = 1e-11


@dataclass(frozen=True)
class Conditioned:
    """Working coordinates for one part: the user's coefficients are ``combinations @ working``.

    Attributes
    ----------
    combinations : ndarray of shape (p, rank) or None
        None if the columns serve as they are.
    gram : ndarray of shape (rank, rank)
        The working columns' mean cross-products, plus the penalties.
    aliases : ndarray of shape (p, p - rank)
        Combinations of the user's columns that are zero.
    sizes : ndarray of shape (p,)
        Root mean squares of the user's columns.
    own_penalties : list of Penalty
        The user's, each scaled to the size of its columns' cross-products.
    penalties : list of ndarray of shape (rank, rank)
        The same in working coordinates.
    given_gram : ndarray of shape (p, p)
        ``gram`` in the user's columns.
    """

    combinations: Array | None
    gram: Array
    aliases: Array
    sizes: Array
    own_penalties: list[Penalty]
    penalties: list[Array]
    given_gram: Array

    @cached_property
    def factor(self) -> Array | None:
        """The Cholesky factor of ``gram``, unless that is bordered or singular."""
        return None if isinstance(self.gram, Bordered) else cholesky(self.gram)

    def moved_by(self, directions: Array) -> Array:
        """Say which of the user's coefficients some working directions, given as columns, move."""
        moves = (
            np.abs(directions if self.combinations is None else self.combinations @ directions) * self.sizes[:, None]
        )
        return (moves > 1e-6 * moves.max(axis=0)).any(axis=1)

    def solve(self, sums: Array) -> Array:
        """Return the least-squares coefficients for each row of mean products with the columns."""
        factor = self.factor
        return solve_positive(self.gram[None], sums.T)[0].T if factor is None else solve_factored(factor, sums)


def _gram(part: int, combinations: Array | None, block: Block) -> Array:
    design = block.designs[part] if combinations is None else block.designs[part].recombine(combinations)
    return design.cross(design, None if block.weights is None else block.weights[None])[0]


def condition(rows: Rows, part: int, penalties: list[Penalty], total_weight: float) -> Conditioned:
    """Keep the columns from left to right, dropping each that the earlier ones already span."""
    gram = rows.sum(partial(_gram, part, None)) / total_weight
    if not isfinite(largest(squares := gram.diagonal())):
        raise ValueError("A column is too large to square in floating point (beyond 1e150). Change its units.")
    width = len(gram)
    matrices = [np.zeros_like(gram) for _ in penalties]
    penalties = [
        replace(own, matrix=own.matrix * (np.trace(gram[own.columns, own.columns]) or 1.0) / np.trace(own.matrix))
        for own in penalties
    ]
    for matrix, own in zip(matrices, penalties, strict=True):
        matrix[own.columns, own.columns] = own.matrix
    if penalties:
        gram = sum(matrices, gram)
        squares = gram.diagonal()
    sizes = np.sqrt(np.abs(squares))
    as_given = Conditioned(None, gram, np.zeros((width, 0)), sizes, penalties, matrices, gram)
    if _is_clear_bordered(gram) or _is_sound(as_given.factor, gram):
        return as_given

    combinations, aliases = np.eye(width), []
    for _ in range(width + 1):
        vanished = np.sqrt(gram.diagonal().clip(min=0)) <= _ALIASED * (sizes @ np.abs(combinations))
        aliases.append(combinations[:, vanished])
        if vanished.any():
            combinations, gram = combinations[:, ~vanished], gram[np.ix_(~vanished, ~vanished)]
        if not len(gram):
            raise ValueError("Every column of a formula is 0 in all rows. Keep its intercept, or use other columns.")
        if _is_clear_bordered(gram) or (residuals := _residual_combinations(gram)) is None:
            break
        changed = np.flatnonzero(np.count_nonzero(residuals, axis=0) > 1)
        combinations[:, changed] = combinations[:, : len(residuals)] @ residuals[:, changed]
        gram = _working_gram(rows, total_weight, part, combinations, penalties)
    if np.array_equal(combinations, np.eye(width)):
        return as_given
    working = _working_penalties(combinations, penalties)
    sizes = np.where(sizes > 0, sizes, 1)
    return Conditioned(combinations, gram, np.hstack(aliases), sizes, penalties, working, as_given.gram)


def kept_columns(combinations: Array) -> Array:
    """Return the user's column that each working one stands for: the last that it combines."""
    return len(combinations) - 1 - (combinations[::-1] != 0).argmax(axis=0)


def _is_sound(factor: Array | None, gram: Array) -> bool:
    """Say whether the earlier columns leave enough of each."""
    return factor is not None and smallest(factor.diagonal() ** 2 / gram.diagonal()) > _TROUBLED


def _is_clear_bordered(gram: Array) -> bool:
    """Say whether a bordered matrix's smallest eigenvalue is over the threshold, which clears every column."""
    if not isinstance(gram, Bordered):
        return False
    shift = -_TROUBLED * gram.diagonal()
    # Only the reference level's few rows tell the intercept from a large category.
    shift[gram.run] /= gram.n_levels
    shift[0] /= gram.n_levels
    return is_positive(add_to_diagonal(gram, shift)[None])[0]


def in_coordinates(
    rows: Rows, total_weight: float, part: int, own: Conditioned, combinations: Array | None
) -> Conditioned:
    """Return the part under given combinations instead of its own."""
    if own.combinations is combinations:
        return own
    matrix = np.eye(len(own.sizes)) if combinations is None else combinations
    gram = _working_gram(rows, total_weight, part, matrix, own.own_penalties)
    return replace(own, combinations=combinations, gram=gram, penalties=_working_penalties(matrix, own.own_penalties))


def _working_penalties(combinations: Array, penalties: list[Penalty]) -> list[Array]:
    out = []
    for own in penalties:
        # Through a root, so that a combination in the penalty's null space squares its rounding.
        values, vectors = np.linalg.eigh(own.matrix)
        root = combinations[own.columns].T @ (vectors * np.sqrt(values.clip(min=0)))[:, len(values) - own.rank :]
        out.append(root @ root.T)
    return out


def _working_gram(rows: Rows, total_weight: float, part: int, combinations: Array, penalties: list[Penalty]) -> Array:
    return sum(_working_penalties(combinations, penalties), rows.sum(partial(_gram, part, combinations)) / total_weight)


def _residual_combinations(gram: Array) -> Array | None:
    """Return the matrix that replaces troubled columns, among the first or all, by their residuals; or None."""
    if isinstance(gram, Bordered) and (count := gram.runs[0].start):
        # The few columns before a large category are the likely trouble.
        leading = _residual_combinations(gram.border[:count, :count])
        if leading is not None:
            return leading
    gram = np.asarray(gram)
    if _is_sound(cholesky(gram), gram):
        return None
    width = len(gram)
    factor, sound = np.zeros((width, width)), np.zeros(width, bool)
    for j in range(width):
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        sound[j] = column[0] > _TROUBLED * gram[j, j]
        if sound[j]:
            factor[j:, j] = column / np.sqrt(column[0])
    if sound.all():
        return None
    out = np.eye(width)
    out[np.ix_(sound, ~sound)] = -linalg.solve_triangular(
        factor[np.ix_(sound, sound)].T, factor[np.ix_(~sound, sound)].T
    )
    return out
