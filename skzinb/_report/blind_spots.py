"""Find what a covariance between sampling units cannot see.

If a direction of the coefficients moves only one unit's rows, as that unit's own dummy does, the fit
leaves the unit no residual along it. The units' scatter then says nothing of its error.
"""

from functools import partial

import numpy as np
from scipy import linalg

from skzinb._core import Array, thresholds
from skzinb._core.information import ArrowInformation, DenseInformation, Information
from skzinb._core.linalg import unit_columns
from skzinb._model.fingerprint import scattered
from skzinb._report.sampling import unit_codes
from skzinb._solver import Block, Fit, Problem

# An estimate has no standard error if more of its variance than this is unseen. Below it, one is at most 13% too small.
_UNSEEN_SHARE = 0.25
# The variance of the units' marks along a direction in one unit is 0, but for this rounding in a column and in a mix.
_COLUMN_ROUNDING, _MIX_ROUNDING = 1e-12, 1e-9
# A sandwich that is this far below its largest ratio to the model's variance may have none.
_NO_VARIANCE = 1e-6


def _moments(part: int, block: Block) -> Information:
    """Return the cross-products, weighted by a mark of each row's unit and by its square."""
    units = unit_codes(block)
    marks = scattered(np.arange(block.n_rows) if units is None else units)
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


def _blind_form(gram: Information, moments: Information) -> tuple[Array | None, int]:
    """Return one design's part of ``Covariance.blind``, and how many directions lie in single units."""
    single, mixed = _single_unit_directions(gram, moments)
    if not (count := len(single) + mixed.shape[1]):
        return None, 0
    unseen = mixed @ mixed.T
    unseen[np.ix_(single, single)] += np.linalg.inv(gram.block(single))
    return unseen - _UNSEEN_SHARE * gram.inverse_blocks().dense(), count


def sees_everything(robust: Information, fit: Fit) -> bool:
    """Say whether a sandwich has some variance in every direction, which at a plain maximum rules blind spots out."""
    if fit.priors or fit.smoothing is not None or not isinstance(robust, DenseInformation):
        return False
    floor = _NO_VARIANCE * np.max(robust.diagonal() / fit.bread.diagonal())
    return bool(floor > _NO_VARIANCE**2 * fit.scale and (robust - fit.bread.scaled(floor)).is_positive())


def blind_spots(problem: Problem) -> tuple[Array | None, int]:
    """Return any ``Covariance.blind``, and how many coefficients beyond a constant are nested in the units."""
    blind, nested = None, 0
    for k, (part, span) in enumerate(zip(problem.parts, problem.layout.spans, strict=True)):
        moments = problem.rows.sum(partial(_moments, k)).scaled(1 / problem.totals.weight[0])
        form, count = _blind_form(part.gram, moments)
        if form is not None:
            blind = np.zeros((problem.width, problem.width)) if blind is None else blind
            blind[span, span], nested = form, nested + count - 1
    return blind, nested


def blind_spots_of(block: Block) -> Array | None:
    """Return any ``Covariance.blind`` of some unweighted rows with one design, which has no aliased columns."""
    return _blind_form(block.designs[0].gram().take(0), _moments(0, block))[0]
