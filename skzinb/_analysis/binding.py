"""Reach the estimator inside a Pipeline or a search, and give it its training rows back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import isclose
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skzinb._core import Array, cached_property
from skzinb._estimators.base import LikelihoodRegressor
from skzinb._estimators.stored import record_of
from skzinb._estimators.transformer import SplineFeatures
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.table import Table
from skzinb._features.vectors import read_frequency, recall_columns
from skzinb._model.covariance import NO_INFERENCE
from skzinb._model.fitted import FittedModel
from skzinb._model.prediction import Prediction
from skzinb._model.reading import Observations, Roles, group_order, sorted_by_group, weighted_rows
from skzinb._report.sampling import Resampler
from skzinb._solver import Block, Fit, LocalRows, Problem, Settings

_EFFECT_DRAWS = 8


@dataclass(frozen=True)
class Model:
    """A fitted estimator with the steps that lead to it."""

    steps: tuple[Any, ...]
    estimator: Any
    # The outermost fitted search, which comes after ``steps[:steps_before_search]``.
    search: Any = None
    steps_before_search: int = 0

    @classmethod
    def of(cls, model: Any, *, varying: bool = False) -> Model:
        """Unwrap a model. ``varying`` says whether a VaryingCoefficientRegressor will do."""
        steps: list[Any] = []
        search, before = None, 0
        while not isinstance(model, LikelihoodRegressor | VaryingCoefficientRegressor):
            if isinstance(model, Pipeline):
                steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
                model = model.steps[-1][1]
            elif hasattr(model, "best_estimator_"):
                search, before = (model, len(steps)) if search is None else (search, before)
                model = model.best_estimator_
            else:
                raise ValueError(
                    f"Expected a fitted skzinb estimator, a Pipeline that ends in one, or a search fitted with "
                    f"refit, not {'an unfitted ' * hasattr(model, 'refit')}{type(model).__name__}."
                )
        if isinstance(model, VaryingCoefficientRegressor) and not varying:
            raise ValueError("This needs a count model or a GLM; it has no meaning for VaryingCoefficientRegressor.")
        record_of(model)
        return cls(tuple(steps), model, search, before)

    def transform(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return X

    def table(self, X: Any) -> Table:
        """Return what the estimator sees of X."""
        return recall_columns(self.estimator, self.transform(X))

    @cached_property
    def fitted(self) -> FittedModel:
        return record_of(self.estimator)

    @property
    def fit(self) -> Fit:
        return self.fitted.fit

    @property
    def first_reader(self) -> Any:
        """The record of what reads the user's X, if that is one of ours: the first step, or else the estimator."""
        first = self.steps[0] if self.steps else self.estimator
        return record_of(first) if first is self.estimator or isinstance(first, SplineFeatures) else None

    def formula_matrix(self, part: int) -> ModelMatrix:
        """Return the terms of a part: those of a SplineFeatures step if the estimator takes all its columns."""
        ours = self.fitted.matrices[part]
        features = self.steps[-1] if self.steps else None
        if not isinstance(features, SplineFeatures):
            return ours
        theirs = record_of(features).matrix
        plain = [piece.plain_column for piece in ours.pieces[1:]]
        same = plain in (theirs.names[1:], [f"x{j}" for j in range(theirs.width - 1)])
        return theirs if same and ours.has_intercept and theirs.has_intercept else ours

    @property
    def named(self) -> FittedModel:
        """The fitted model under the names of ``formula_matrix``."""
        if isinstance(self.estimator, VaryingCoefficientRegressor):
            return self.fitted
        return self.fitted.under_names(tuple(map(self.formula_matrix, range(len(self.fitted.matrices)))))

    def weighted_rows(self, X: Any, sample_weight: Any) -> Array | None:
        """Say which rows have any weight, or return None if all have. Rows without the weights' column all count."""
        name = self.fitted.reader.roles.weights
        table, frequency = Table(X) if name is None else self.table(X), read_frequency(sample_weight, Table(X))
        return weighted_rows(Roles(weights=name if name in table.names else None), table, frequency)

    def part_index(self, part: str) -> int:
        parts = [parameter.name for parameter in self.fit.layout.parts]
        if part not in parts:
            raise ValueError(f"part={part!r} is not in this model, which has {' and '.join(map(repr, parts))}.")
        return parts.index(part)

    def on(self, X: Any, y: Any, sample_weight: Any = None) -> Bound:
        """Attach rows, which need not be the training ones."""
        return Bound(self, self.fitted.observe(self.table(X), y, sample_weight))

    def on_training_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Bound:
        """Attach rows, refusing any but those that the model was fitted to."""
        bound = self.on(X, y, sample_weight)
        for role in ("cluster", "strata"):
            if (name := getattr(self.fitted.reader.roles, role)) is not None:
                bound.seen.table.resolve(name, f"{role} column")
        block, observed = bound.unchecked, self.fit.observed
        if not bound.is_training:
            raise ValueError("These X and y are not the rows that the model was fitted to. Pass its training data.")
        found = block.weighted_sum(), block.weighted_sum(block.y[0])
        known = observed.total_weight, observed.mean_response * observed.total_weight
        if not all(map(partial(isclose, abs_tol=1e-9), found, known)):
            raise ValueError("The weights are not those that the model was fitted with. Pass the same sample_weight.")
        return bound


@dataclass(frozen=True)
class Bound:
    """A fitted model with checked rows."""

    model: Model
    seen: Observations
    # The rows of a model that has all this one's random terms, if ``rows`` are to be in their order.
    within: Bound | None = None

    @cached_property
    def unchecked(self) -> Block:
        """``block`` with any missing values, which a prediction refuses at no cost."""
        reader = self.model.fitted.reader
        roles = ("cluster", "strata") if reader.roles.design_is_in(self.seen.table) else ()
        return reader.with_levels(Sample(self.seen.table), *roles).block(self.seen, checked=False)

    @cached_property
    def is_training(self) -> bool:
        return self.model.fitted.is_training(self.unchecked)

    @cached_property
    def block(self) -> Block:
        """The rows in the order of X, in the user's columns, with the sampling design."""
        # Asking this refuses missing values.
        _ = self.is_training
        return replace(self.unchecked, check=None)

    @cached_property
    def rows(self) -> LocalRows:
        """The rows in the user's columns, sorted by any groups and ready for many products."""
        if self.within is not None and (outer := self.within.block).levels is not None:
            return LocalRows(replace(self.block, groups=outer.groups).take(group_order(outer)))
        return LocalRows(sorted_by_group(self.block, self.model.fitted.reader))

    @cached_property
    def problem(self) -> Problem:
        """The problem that the estimator solved, in the same working coordinates."""
        if (fit := self.model.fit).selection is not None:
            raise ValueError(NO_INFERENCE.replace(" (NaN)", ""))
        penalties = [matrix.penalties for matrix in self.model.fitted.matrices]
        settings = Settings(fit.settings.prior, has_sampling_weights=fit.settings.has_sampling_weights)
        return Problem.of(fit.family, self.rows, penalties, settings, fit.random, fit.n_nodes, fit.coordinates.parts)

    def resampler(self) -> Resampler:
        """Return what draws ``rows`` again as they were sampled."""
        covariance = self.model.fitted.covariance
        resampler = Resampler.of(self.rows.whole, covariance.survey)
        return resampler.rescaled() if covariance.kind == "survey" else resampler

    def row_wise(self, quantity: Callable[[Prediction], Any]) -> Array:
        """Return what a prediction gives for each row."""
        return self.model.fitted.row_wise(self.unchecked, quantity)

    def prediction(self) -> Prediction:
        """Predict all the rows at once."""
        return self.model.fitted.prediction(self.unchecked)

    def given_y(self) -> list[Prediction]:
        """Return the predictions whose average distribution y should have: a few draws of any random effects."""
        draws = self.prediction().given_y(np.random.default_rng(0))
        return list(islice(draws, _EFFECT_DRAWS if self.model.fit.random else 1))

    def spread_out(self, values: Array) -> Array:
        """Return one value for each row of X: NaN in rows that have no weight or exposure."""
        if self.seen.keep is None:
            return values
        out = np.full(len(self.seen.keep), np.nan)
        out[self.seen.keep] = values
        return out
