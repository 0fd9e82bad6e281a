"""Find what a covariance between sampling units cannot see.

If a direction of the coefficients moves only one unit's rows, as that unit's own dummy does, the fit
leaves the unit no residual along it. The units' scatter then says nothing of its error.
"""

from functools import partial

import numpy as np
from scipy import linalg

from skzinb._core import Array, thresholds
from skzinb._core.information import ArrowInformation, Information
from skzinb._core.linalg import unit_columns
from skzinb._model.reading import scattered
from skzinb._report.sampling import unit_codes
from skzinb._solver import Block, Problem

# An estimate has no standard error if more of its variance than this is unseen. Below it, one is at most 13% too small.
_UNSEEN_SHARE = 0.25
# The variance of the units' marks along a direction in one unit is 0, but for this rounding in a column and in a mix.
_COLUMN_ROUNDING, _MIX_ROUNDING = 1e-12, 1e-9


def _moments(part: int, block: Block) -> Information:
    """Return the cross-products, weighted by a mark of each row's unit and by its square."""
    units = unit_codes(block)
    marks = scattered(np.arange(block.n_rows) if units is None else units) - 0.5
    first = marks * block.filled(block.weights)
    return block.designs[part].gram(np.array([first, first * marks]))


def _single_unit_directions(gram: Information, moments: Information) -> tuple[Array, Array]:
    """Return the columns that lie in one unit, and the other such directions as columns of unit length in ``gram``."""
    first, second = moments.diagonal() / gram.diagonal()
    single = second - first**2 < _COLUMN_ROUNDING
    others = np.flatnonzero(~single)
    if len(others) > thresholds.BLIND_SPOT_COLUMNS:
        others = np.intersect1d(others, gram.outside if isinstance(gram, ArrowInformation) else others[:1])
    basis = gram.solve(unit_columns(len(single), others))
    if others.size:
        # Where the mark is the same in every row that a direction moves, that is an eigenvector.
        marks, vectors = linalg.eigh(basis.T @ moments.take(0).times(basis), basis[others])
        basis = basis @ vectors
        basis = basis[:, moments.take(1).form(basis.T) - marks**2 < _MIX_ROUNDING]
    return np.flatnonzero(single), basis


def blind_spots(problem: Problem) -> tuple[Array | None, int]:
    """Return any ``Covariance.blind``, and how many coefficients beyond a constant are nested in the units."""
    blind, nested = None, 0
    for k, (part, span) in enumerate(zip(problem.parts, problem.layout.spans, strict=True)):
        if not part.width:
            continue
        moments = problem.rows.sum(partial(_moments, k)).scaled(1 / problem.totals.weight[0])
        single, mixed = _single_unit_directions(part.gram, moments)
        if count := len(single) + mixed.shape[1]:
            unseen, nested = mixed @ mixed.T, nested + count - 1
            unseen[np.ix_(single, single)] += np.linalg.inv(part.gram.block(single))
            blind = np.zeros((problem.width, problem.width)) if blind is None else blind
            blind[span, span] = unseen - _UNSEEN_SHARE * part.gram.inverse_blocks().dense()
    return blind, nested
