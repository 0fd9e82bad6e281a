"""Choose well-conditioned coordinates for a design, and find its aliased columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.information import ArrowInformation, Information
from skzinb._core.linalg import cholesky
from skzinb._core.terms import QuadraticPenalty
from skzinb._solver.likelihood.rows import Block, Rows

# A column with less than this share of its sum of squares left by the earlier ones is replaced by
# its residual, since cross-products would lose its digits. A year beside its square is one.
_TROUBLED = 1e-4
# A residual this small against the columns that made it is rounding: the column is aliased.
_ALIASED = 1e-11


@dataclass(frozen=True)
class Conditioned:
    """Working coordinates for one part: the user's coefficients are ``combinations @ working``."""

    # None if the columns serve as they are. Shape (p, rank).
    combinations: Array | None
    # The working columns' mean cross-products, plus the penalties.
    gram: Information
    # Combinations of the user's columns that are zero. Shape (p, p - rank).
    aliases: Array
    # Root mean squares of the user's columns. Shape (p,).
    sizes: Array
    # Each is scaled to the size of its columns' cross-products.
    penalties: list[QuadraticPenalty]
    # The same in the user's columns.
    given_gram: Information
    given_penalties: list[QuadraticPenalty]

    @property
    def width(self) -> int:
        return len(self.sizes) if self.combinations is None else self.combinations.shape[1]

    def moved_by(self, directions: Array) -> Array:
        """Say which of the user's coefficients some working directions, given as columns, move."""
        moves = directions if self.combinations is None else self.combinations @ directions
        moves = np.abs(moves) * self.sizes[:, None]
        return (moves > 1e-6 * moves.max(axis=0)).any(axis=1)

    def solve(self, sums: Array) -> Array:
        """Return the least-squares coefficients for each row of mean products with the columns."""
        return self.gram.solve(sums.T).T


def with_penalties(gram: Information, penalties: Sequence[QuadraticPenalty]) -> Information:
    """Add working penalties to some cross-products."""
    for penalty in penalties:
        gram = gram.plus_block(penalty.columns, penalty.matrix)
    return gram


def _block_gram(part: int, combinations: Array | None, block: Block) -> Information:
    design = block.designs[part] if combinations is None else block.designs[part].recombine(combinations)
    return design.gram(None if block.weights is None else block.weights[None]).take(0)


def _mean_gram(rows: Rows, total_weight: float, part: int, combinations: Array | None) -> Information:
    return rows.sum(partial(_block_gram, part, combinations)).scaled(1 / total_weight)


def condition(rows: Rows, part: int, penalties: Sequence[QuadraticPenalty], total_weight: float) -> Conditioned:
    """Keep the columns from left to right, dropping each that the earlier ones already span."""
    gram = _mean_gram(rows, total_weight, part, None)
    if not np.isfinite(squares := gram.diagonal()).all():
        raise ValueError("A column is too large to square in floating point (beyond 1e150). Change its units.")
    factors = [(squares[penalty.columns].sum() or 1) / penalty.matrix.trace() for penalty in penalties]
    given = list(map(QuadraticPenalty.scaled, penalties, factors))
    width, working = len(squares), _working_penalties(None, given)
    gram = with_penalties(gram, working)
    sizes = np.sqrt(np.abs(gram.diagonal()))
    as_given = Conditioned(None, gram, np.zeros((width, 0)), sizes, working, gram, given)

    combinations, aliases = None, [as_given.aliases]
    for _ in range(width + 1):
        if _is_sound(gram, sizes, combinations):
            break
        combinations = np.eye(width) if combinations is None else combinations
        if (vanished := _vanished(gram, sizes, combinations)).all():
            raise ValueError("Every column of a formula is 0 in all rows. Keep its intercept, or use other columns.")
        if vanished.any():
            aliases.append(combinations[:, vanished])
            combinations = combinations[:, ~vanished]
        elif (residuals := _residual_combinations(gram)) is None:
            break
        else:
            changed = np.flatnonzero(np.count_nonzero(residuals, axis=0) > 1)
            combinations[:, changed] = combinations[:, : len(residuals)] @ residuals[:, changed]
        gram = in_coordinates(rows, total_weight, part, as_given, combinations).gram
    if combinations is None or np.array_equal(combinations, np.eye(width)):
        return as_given
    working, sizes = _working_penalties(combinations, given), np.where(sizes > 0, sizes, 1)
    return Conditioned(combinations, gram, np.hstack(aliases), sizes, working, as_given.gram, given)


def in_coordinates(
    rows: Rows, total_weight: float, part: int, conditioned: Conditioned, combinations: Array | None
) -> Conditioned:
    """Return the part under other combinations."""
    if conditioned.combinations is combinations:
        return conditioned
    penalties = _working_penalties(combinations, conditioned.given_penalties)
    gram = with_penalties(_mean_gram(rows, total_weight, part, combinations), penalties)
    return replace(conditioned, combinations=combinations, gram=gram, penalties=penalties)


def kept_columns(combinations: Array) -> Array:
    """Return the user's column that each working one stands for: the last that it combines."""
    return len(combinations) - 1 - (combinations[::-1] != 0).argmax(axis=0)


def _working_penalties(combinations: Array | None, penalties: Sequence[QuadraticPenalty]) -> list[QuadraticPenalty]:
    if combinations is None:
        return [replace(penalty, columns=np.r_[penalty.columns]) for penalty in penalties]
    out = []
    for penalty in penalties:
        # Through a root, so that a combination in the penalty's null space squares its rounding.
        root = combinations[penalty.columns].T @ penalty.root()
        columns = np.flatnonzero(root.any(axis=1))
        out.append(replace(penalty, columns=columns, matrix=root[columns] @ root[columns].T))
    return out


def _vanished(gram: Information, sizes: Array, combinations: Array | None) -> Array:
    """Say which working columns are only the rounding of those that made them."""
    made_of = sizes if combinations is None else sizes @ np.abs(combinations)
    return np.sqrt(gram.diagonal().clip(min=0)) <= _ALIASED * made_of


def _is_sound(gram: Information, sizes: Array, combinations: Array | None) -> bool:
    """Say whether it is plain that the earlier columns leave enough of each."""
    if _vanished(gram, sizes, combinations).any():
        return False
    if not isinstance(gram, ArrowInformation):
        return _leaves_enough(gram.dense())
    # An arrow's smallest eigenvalue over the threshold clears every column. Only the reference level's few rows
    # tell the intercept from a large category, so less is asked of those.
    shift = -_TROUBLED * gram.diagonal()
    shift[gram.inside] /= gram.n_levels
    shift[0] /= gram.n_levels
    return bool(gram.plus_diagonal(shift).is_positive())


def _leaves_enough(gram: Array) -> bool:
    factor = cholesky(gram)
    return factor is not None and (factor.diagonal() ** 2 / gram.diagonal()).min() > _TROUBLED


def _residual_combinations(information: Information) -> Array | None:
    """Return the matrix that replaces troubled columns, among the first or all, by their residuals; or None."""
    # The few columns before a large category are the likely trouble.
    count = information.runs[0].start if isinstance(information, ArrowInformation) else 0
    if isinstance(information, ArrowInformation) and count and not _leaves_enough(information.border[:count, :count]):
        gram = information.border[:count, :count]
    elif _leaves_enough(gram := information.dense()):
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
    out, kept = np.eye(width), np.ix_(sound, sound)
    out[np.ix_(sound, ~sound)] = -linalg.solve_triangular(factor[kept].T, factor[np.ix_(~sound, sound)].T)
    return out
