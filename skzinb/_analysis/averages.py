"""Averages of a prediction within groups of rows, and their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skzinb._analysis.binding import Bound, Model
from skzinb._core import Array
from skzinb._model.covariance import Covariance
from skzinb._model.prediction import Prediction
from skzinb._model.survey import Survey
from skzinb._report.bootstrap import Resamples
from skzinb._report.sampling import unit_codes
from skzinb._report.sandwich import centred, unit_scores
from skzinb._solver import Block, RowScores


class Average(NamedTuple):
    """Each group's average, its gradient or its bootstrap values, and the rows' values."""

    estimate: Array
    spread: Array
    rows: Array


@dataclass(frozen=True)
class Averager:
    """Averages a predicted quantity over the rows of any scenario."""

    model: Model
    quantity: Callable[[Prediction], Array]
    # Each row's group, and its share of that group's weight.
    groups: Array
    shares: Array
    resamples: Resamples | None = None
    # Whether a resample draws the averaged rows anew, too.
    redraws_rows: bool = False

    def block(self, frame: Any) -> Block:
        # With random effects the average is that of the population, over all its groups.
        return self.model.fitted.reader.for_population().new_rows(self.model.table(frame))

    def row_values(self, frame: Any) -> Array:
        """Return the quantity in each row, without a word of any doubt."""
        return self.quantity(Prediction.of(self.model.fit, self.block(frame)))

    def of(self, values: Array) -> Array:
        return np.bincount(self.groups, self.shares * values)

    def __call__(self, frame: Any, factors: Any = 1.0) -> Average:
        """Average the quantity times each row's factor."""
        prediction = self.model.fitted.prediction(block := self.block(frame))
        rows = self.quantity(prediction) * factors
        if self.resamples is not None:
            return Average(self.of(rows), self._resampled(block, factors, self.resamples), rows)
        derivatives, count = (
            [factors * slope for slope in prediction.sensitivities(self.quantity)],
            self.groups.max() + 1,
        )
        parts = [
            design.group_sums((self.shares * slope)[None], self.groups, count).toarray()
            for design, slope in zip(block.designs, derivatives, strict=False)
        ]
        return Average(self.of(rows), np.column_stack([*parts, *map(self.of, derivatives[len(parts) :])]), rows)

    def _resampled(self, block: Block, factors: Any, resamples: Resamples) -> Array:
        out, drawn = [], resamples.repeats() if self.redraws_rows else repeat(np.ones(1))
        for params, failed, repeats in zip(resamples.params, resamples.failed, drawn, strict=False):
            if not failed:
                values = self.quantity(Prediction.of(self.model.fit, block, params)) * factors
                out.append(self.of(values * repeats) / self.of(repeats))
        return np.transpose(out)


@dataclass(frozen=True)
class SampledRows:
    """The rows of a survey, whose own sampling adds to the error of an average over them."""

    survey: Survey
    # Each row's unit, and the share of the row that one such unit is.
    units: Array
    fractions: Array
    # Each unit's stratum and multiplicity.
    strata: Array
    counts: Array
    # What each unit adds to the parameters, less its stratum's centre. It takes y to know this.
    influence: Array | None

    @classmethod
    def of(cls, survey: Survey, block: Block, bound: Bound | None) -> SampledRows:
        """Read the design of the training rows. ``bound`` has their y, if it was given."""
        codes, frequency = unit_codes(block), block.filled(block.frequency)
        _, first, units = np.unique(np.arange(block.n_rows) if codes is None else codes, True, True)
        strata = np.zeros(len(first), np.intp) if block.strata is None else block.strata[first]
        counts, influence = frequency if codes is None else np.ones(len(first)), None
        if bound is not None:
            fit, problem = bound.model.fit, bound.problem
            scores = centred(unit_scores(problem, RowScores(problem, fit.reference))[2], strata, counts, survey)[0]
            influence = fit.coordinates.to_user(fit.bread.times(scores).T * fit.natural_slopes)
        return cls(survey, units, 1 / counts[units], strata, counts, influence)

    def variance(self, terms: Array, groups: Array, gradients: Array) -> Array:
        """Return what each group's variance gains, given its rows' centred and weighted terms."""
        survey, shape = self.survey, (len(gradients), len(self.counts))
        sums = sparse.csr_array((terms * self.fractions, (groups, self.units)), shape)
        weights = self.counts * survey.factors[self.strata]
        totals = sums @ sparse.csr_array((self.counts, (np.arange(shape[1]), self.strata)))
        out = sums**2 @ weights - totals**2 @ (survey.factors * survey.centring)
        if self.influence is None:
            return out
        return out + 2 * np.vecdot(sums @ (self.influence * weights[:, None]), gradients)


def delta_errors(covariance: Covariance, gradients: Array, added: Any = 0.0) -> Array:
    """Return standard errors from gradients in the parameters, with a variance from elsewhere."""
    return np.sqrt(np.maximum(covariance.std_errors(gradients) ** 2 + added, 0))
