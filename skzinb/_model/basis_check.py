"""Find the smooths whose basis is too small, by a pattern in the scores on a finer grid than their knots."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._features.factors import Category, Spline
from skzinb._features.model_matrix import ModelMatrix, Piece
from skzinb._features.sample import margin_values
from skzinb._features.table import Table
from skzinb._model.fitted import FittedModel
from skzinb._model.prediction import Prediction
from skzinb._model.reading import Observations

# The grid has this many cells for each basis function.
_FINER = 5
# The rows that are looked at. A pattern that so many do not show is too faint to matter.
_MOST_ROWS = 10_000
# A pattern must be both this far beyond chance, and this many times the noise.
_P_VALUE, _EXCESS = 1e-4, 1.5


def _smooths(model: FittedModel) -> Iterator[tuple[int, ModelMatrix, Piece]]:
    for k, matrix in enumerate(model.matrices):
        for piece in matrix.pieces:
            if piece.factors and isinstance(piece.factors[0], Spline) and piece.factors[0].penalised:
                yield k, matrix, piece


def _cells(matrix: ModelMatrix, piece: Piece, table: Table) -> tuple[Array, int, Array | float]:
    """Return each row's cell, the number of cells, and any number that multiplies the curve."""
    spline, *others = piece.factors
    assert isinstance(spline, Spline)
    margins, cells, total, factor = spline.basis.margins, np.zeros(table.n_rows, np.intp), 1, np.ones(1)
    for margin, values in zip(margins, margin_values(spline.node, table, matrix.scalings), strict=True):
        count = round(margin.size * _FINER ** (1 / len(margins)))
        cells, total = cells * count + margin.cells(values, count), total * count
    for other in others:
        if isinstance(other, Category):
            cells, total = cells * len(other.levels) + other.codes(table, matrix.scalings), total * len(other.levels)
        else:
            factor = factor * other.values(table, matrix.scalings)[0]
    return cells, total, factor


def score_sums(model: FittedModel, seen: Observations) -> tuple[Array, ...]:
    """Return for each smooth the sums, in each cell, of the scores, their squares and their information."""
    if seen.table.n_rows > (most := int(_MOST_ROWS * seen.table.n_rows / model.fit.observed.n_rows) + 1):
        kept = np.zeros(seen.table.n_rows, bool)
        kept[np.random.default_rng(0).choice(len(kept), most, replace=False)] = True
        frequency = None if seen.frequency is None else seen.frequency[kept]
        seen = replace(seen, table=seen.table.take(kept), y=seen.y[kept], frequency=frequency)
    block, out = model.reader.block(seen), []
    eta, frequency = Prediction.of(model.fit, block).predictors, block.filled(block.frequency)
    rows = model.fit.family.row_derivatives(seen.y, eta, block.trials_or_precision, len(block.designs))
    for k, matrix, piece in _smooths(model):
        cells, total, factor = _cells(matrix, piece, seen.table)
        score, weights = rows.score[k] * (factor := factor * block.prior_weights), factor**2
        weights = weights if block.precision is None else weights / block.precision
        terms = score, score**2, np.abs(rows.information[k, k]) * weights
        out.append(np.array([np.bincount(cells, term * frequency, total) for term in terms]))
    return tuple(out)


def coarse_terms(model: FittedModel, sums: tuple[Array, ...]) -> tuple[tuple[str, str], ...]:
    """Return the part and the name of each smooth whose ``score_sums`` show a pattern."""
    out = []
    for (k, matrix, piece), (scores, squares, information) in zip(_smooths(model), sums, strict=True):
        seen = information > 0
        # A cell's own squares guard against an outlier, and the pooled ones against a run of zeros.
        variances = np.maximum(squares, information * squares.sum() / information.sum())
        statistic, df = (scores[seen] ** 2 / variances[seen]).sum(), np.count_nonzero(seen)
        if df > piece.width and statistic > _EXCESS * df and special.chdtrc(df, statistic) < _P_VALUE:
            term = next(term for term in matrix.terms if term.columns.start <= piece.start < term.columns.stop)
            out.append((model.fit.layout.parts[k].name, term.name))
    return tuple(out)
