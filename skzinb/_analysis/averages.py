"""Averages of a prediction within groups of rows, and their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skzinb._analysis.binding import Bound, Model
from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._features.sample import Sample
from skzinb._model.fitted import FittedModel
from skzinb._model.prediction import Prediction
from skzinb._model.random_effects import effect_gradients
from skzinb._model.reading import STAND_IN
from skzinb._model.survey import Survey
from skzinb._report.bootstrap import Resamples
from skzinb._report.sandwich import centred, unit_scores
from skzinb._solver import Block, RowScores


class Average(NamedTuple):
    """Each group's average, its gradient or its bootstrap values, and the rows' values."""

    estimate: Array
    spread: Array
    rows: Array
    # The gradient in the random effects, as a sparse array, if any are known.
    of_effects: Any = None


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
    # The columns whose groups keep their own effects. Any other random effect is averaged over.
    named: frozenset[str] = frozenset()

    def block(self, frame: Any) -> Block:
        return self.model.fitted.reader.for_population(self.named).new_rows(self.model.table(frame))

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
        gradients = np.column_stack([*parts, *map(self.of, derivatives[len(parts) :])])
        if not self.named or (effects := self.model.fit.effects) is None or effects.inverse is None:
            return Average(self.of(rows), gradients, rows)
        averaging = sparse.csr_array((self.shares, (self.groups, np.arange(block.n_rows))))
        return Average(self.of(rows), gradients, rows, averaging @ effect_gradients(block, effects, derivatives))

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
    def of(cls, model: Model, X: Any, y: Any, sample_weight: Any, keep: Array | None) -> SampledRows | None:
        """Return the design of the rows to ``keep``, if X is the model's survey. Any other rows are taken as fixed."""
        reader, survey = model.fitted.reader, model.fitted.covariance.survey
        if survey is None or model.fitted.covariance.kind != "survey":
            return None
        bound = model.on(X, STAND_IN, sample_weight)
        if not (reader.roles.design_is_in(bound.seen.table) and model.fitted.has_training_columns(bound.block)):
            return None
        seen, keep = bound.seen, np.ones(bound.seen.whole.n_rows, bool) if keep is None else keep
        table, rows = seen.whole.take(keep), np.arange(np.count_nonzero(keep))
        strata = reader.with_levels(Sample(seen.table), "strata").codes("strata", table)
        strata, cluster = 0 * rows if strata is None else strata, reader.roles.cluster
        _, first, units = np.unique(
            rows if cluster is None else strata * len(keep) + table.labels(cluster).codes, True, True
        )
        counts = (
            np.ones(len(first)) if cluster is not None or seen.whole_frequency is None else seen.whole_frequency[keep]
        )
        # Rows without exposure or trials are averaged over, but the fit knows no stratum that has only those.
        out = cls(survey, units, (strata >= 0) / counts[units], strata[first].clip(min=0), counts, None)
        if y is None:
            return out
        fitted_units = units if seen.keep is None else units[seen.keep[keep]]
        return replace(out, influence=out.influence_of(model.on_training_rows(X, y, sample_weight), fitted_units))

    def influence_of(self, bound: Bound, units: Array) -> Array:
        """Return what each unit adds to the parameters, given the ``units`` of the rows that were fitted."""
        fit, problem, codes = bound.model.fit, bound.problem, bound.block.clusters
        scores = np.zeros((problem.width, len(self.counts)))
        order = units if codes is None else units[np.unique(codes, return_index=True)[1]]
        scores[:, order] = unit_scores(problem, RowScores(problem, fit.reference))[2].columns()
        scores = centred(Design.of(scores), self.strata, self.counts, self.survey)[0]
        return fit.coordinates.to_user(fit.bread.times(scores).T * fit.natural_slopes)

    def variance(self, terms: Array, groups: Array, gradients: Array) -> Array:
        """Return what each group's variance gains, given its rows' centred and weighted terms."""
        survey, shape = self.survey, (len(gradients), len(self.counts))
        sums = sparse.csr_array((terms * self.fractions, (groups, self.units)), shape)
        weights = self.counts * survey.factors[self.strata]
        totals = sums @ sparse.csr_array(
            (self.counts, (np.arange(shape[1]), self.strata)), (shape[1], len(survey.n_units))
        )
        out = sums**2 @ weights - totals**2 @ (survey.factors * survey.centring)
        if self.influence is None:
            return out
        return out + 2 * np.vecdot(sums @ (self.influence * weights[:, None]), gradients)


def delta_errors(fitted: FittedModel, gradients: Array, of_effects: Any, added: Any) -> tuple[Array, Any]:
    """Return standard errors and their df, from gradients in the parameters and any effects, and a further variance."""
    covariance = fitted.covariance
    if of_effects is None or fitted.fit.effects is None:
        return np.sqrt(np.maximum(covariance.std_errors(gradients) ** 2 + added, 0)), covariance.reference_df(gradients)
    variances, slopes = fitted.fit.effects.errors(of_effects)
    return covariance.joint_errors(covariance.coordinates.to_working(gradients) + slopes, variances)
