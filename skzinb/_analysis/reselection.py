"""Repeat a fitted search's choice in each resample, with every fit on the stacked solver."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import get_scorer

from skzinb._analysis.binding import Model
from skzinb._analysis.null_models import Scheme
from skzinb._analysis.refitting import check_refittable, refitted, rows_of, splits_of
from skzinb._analysis.scorers import Scorer
from skzinb._core import Array
from skzinb._model.covariance import Covariance
from skzinb._model.fitted import FittedModel
from skzinb._model.prediction import Prediction
from skzinb._model.scoring import explained_deviance, mean_deviance, mean_loglik
from skzinb._solver import Block, Fit, LocalRows, Problem, refit, restack, with_statistics
from skzinb.exceptions import SkzinbWarning

# The filters belong to the whole process, and batches run on threads.
_WARNING_FILTERS = threading.Lock()

Draws = dict[str, Array]
Split = tuple[Array, Array]
# Gives the working start for resamples of a model's problem, or None for its estimate.
Starter = Callable[[Model, Problem], Array | None]


@dataclass(frozen=True)
class Stacker:
    """Refits one model to resamples, on some of a scheme's rows."""

    problem: Problem
    rows: Array | slice
    start: Array | None
    fit: Fit

    @classmethod
    def of(cls, model: Model, original: Problem, block: Block, rows: Array | None, starter: Starter) -> Stacker:
        if block.groups is not None:
            rows = np.arange(block.n_rows) if rows is None else rows
            rows = rows[np.argsort(block.groups[rows], kind="stable")]
        problem = original.on_block(block if rows is None else block.take(rows))
        return cls(problem, slice(None) if rows is None else rows, starter(model, original), model.fit)

    def refit(self, draws: Draws, which: Array | slice = slice(None)) -> tuple[Problem, Fit]:
        stack = restack(self.problem, **{name: values[which][:, self.rows] for name, values in draws.items()})
        return stack, refit(stack, self.fit, self.start)


class _Predicted(RegressorMixin, BaseEstimator):
    """Hands predictions that are already made to a scikit-learn scorer."""

    def predict(self, X: Array) -> Array:
        return X


@dataclass(frozen=True)
class Fold:
    """One candidate on one split."""

    stacker: Stacker
    test: Block
    test_rows: Array

    def scores(self, draws: Draws, scorer: Any) -> Array:
        refits = with_statistics(*self.stacker.refit(draws))
        drawn: dict[str, Any] = {name: values[:, self.test_rows] for name, values in draws.items()}
        return np.where(refits.converged, _score(scorer, refits, replace(self.test, **drawn)), np.nan)


@dataclass(frozen=True)
class PlainFold:
    """One candidate on one split, for a user's own scorer. That may read anything, so it gets a real estimator."""

    template: Any
    X: Any
    y: Any
    # The rows that the draws are for, or None for all.
    keep: Array | None
    split: Split

    def scores(self, draws: Draws, scorer: Any) -> Array:
        if "y" not in draws:
            raise ValueError(
                "A scoring function of your own can be repeated only under method='parametric'. Search with a scorer "
                "from skzinb or from sklearn.metrics.make_scorer, or pass search.best_estimator_."
            )
        responses, (train, test) = np.zeros((len(draws["y"]), len(self.y))), self.split
        responses[:, slice(None) if self.keep is None else self.keep] = draws["y"]
        fits = ((_quietly_refitted(self.template, rows_of(self.X, train), y[train]), y) for y in responses)
        return np.array([scorer(model, rows_of(self.X, test), y[test]) for model, y in fits])


def _quietly_refitted(template: Any, X: Any, y: Any) -> Any:
    with _WARNING_FILTERS, warnings.catch_warnings():
        # The search has given these once.
        warnings.simplefilter("ignore", SkzinbWarning)
        return refitted(template, X, y)


def _one_of(scoring: Callable[..., dict[str, float]], key: str, *arguments: Any) -> float:
    return scoring(*arguments)[key]


def _score(scorer: Any, refits: Fit, test: Block) -> Array:
    def row_wise(quantity: Callable[[Prediction], Any]) -> Array:
        return quantity(Prediction.of(refits, test))

    if scorer is None:
        return explained_deviance(refits, LocalRows.as_built(test))
    if isinstance(scorer, Scorer):
        by_likelihood = scorer.name == "log_likelihood"
        return mean_loglik(refits, test, row_wise) if by_likelihood else -mean_deviance(test, row_wise)
    means, y = np.broadcast_arrays(row_wise(Prediction.mean), test.y)
    options = [{}] * len(y) if test.repeats is None else [{"sample_weight": row} for row in test.repeats]
    return np.array([scorer(_Predicted(), *pair, **extra) for *pair, extra in zip(means, y, options, strict=True)])


def _deciding_scorer(search: Any) -> tuple[Any, str]:
    """Return the scorer that chose the best candidate (None for ``score``), and its key in the results."""
    if callable(search.refit) or hasattr(search, "n_resources_"):
        raise ValueError(
            "The test can repeat the choice of a GridSearchCV or RandomizedSearchCV that takes the best mean score. "
            "For another rule, pass search.best_estimator_, which treats the choice as given."
        )
    scoring, key = search.scoring, search.refit if search.multimetric_ else "score"
    if search.multimetric_:
        scoring = (
            partial(_one_of, scoring, key) if callable(scoring) else scoring[key] if isinstance(scoring, dict) else key
        )
    return get_scorer(scoring), f"mean_test_{key}"


class Reselection:
    """The candidates of a search, or the one model that was passed, ready for resamples."""

    def __init__(
        self, model: Model, X: Any, y: Any, scheme: Scheme, starter: Starter, splits: Callable[[], list[Split]]
    ) -> None:
        self.models, self.scorer = [model], None
        self.folds: list[list[Fold | PlainFold]] = []
        search = model.search
        if search is not None and len(search.cv_results_["params"]) > 1:
            self.scorer, key = _deciding_scorer(search)
            usable = np.flatnonzero(np.isfinite(search.cv_results_[key]))
            settings = [clone(search.cv_results_["params"][i], safe=False) for i in usable]
            templates = [clone(search.estimator).set_params(**options) for options in settings]
            check_refittable(search.estimator)
            before = Model(model.steps[: model.steps_before_search], None)
            inner = before.transform(X)

            def fitted(template: Any, rows: Array | None) -> Model:
                candidate = Model.of(_quietly_refitted(template, rows_of(inner, rows), rows_of(y, rows)))
                return Model((*before.steps, *candidate.steps), candidate.estimator)

            self.models = [
                model if i == search.best_index_ else fitted(t, None) for i, t in zip(usable, templates, strict=True)
            ]
            if not (self.scorer is None or isinstance(self.scorer, Scorer | type(get_scorer("r2")))):
                folds, keep = splits(), model.on(X, y).seen.keep
                self.folds = [[PlainFold(template, inner, y, keep, split) for split in folds] for template in templates]
            elif getattr(self.scorer, "name", None) not in ("neg_aic", "neg_bic"):
                folds = splits()
                self.folds = [[_fold(fitted(t, s[0]), X, y, s, scheme, starter) for s in folds] for t in templates]
        self.problems = [candidate.on(X, y).problem for candidate in self.models]
        self.stackers = [
            Stacker.of(candidate, problem, scheme.block(candidate, X, y), None, starter)
            for candidate, problem in zip(self.models, self.problems, strict=True)
        ]
        if len({stacker.problem.totals.n_rows for stacker in self.stackers}) > 1:
            raise ValueError("The search's candidates use different rows. Pass search.best_estimator_ instead.")

    def statistics(self, draws: Draws, measures: list[Callable[[Problem, Fit], Array]]) -> Array:
        """Return, for each resample, the measure of the candidate that the search would choose."""
        size = len(next(iter(draws.values())))
        out = np.full(size, np.nan)
        if self.folds:
            scores = np.mean([[fold.scores(draws, self.scorer) for fold in folds] for folds in self.folds], axis=1)
            winners = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
            for k in np.unique(winners):
                stack, refits = self.stackers[k].refit(draws, winners == k)
                out[winners == k] = np.where(refits.converged, measures[k](stack, refits), np.nan)
            return out
        best = np.full(size, np.inf)
        for candidate, stacker, measure in zip(self.models, self.stackers, measures, strict=True):
            stack, refits = stacker.refit(draws)
            criterion = np.zeros(size)
            if self.scorer is not None:
                # Every resample counts as a sample of the data's size, under the model's covariance.
                fits = replace(refits, observed=candidate.fit.observed)
                model = FittedModel(candidate.fitted.reader, fits, Covariance(fits.bread, fits.coordinates))
                criterion = getattr(model, self.scorer.name.removeprefix("neg_"))
            wins = refits.converged & (criterion < best)
            out[wins], best[wins] = measure(stack, refits)[wins], criterion[wins]
        return out


def search_splits(model: Model, X: Any, y: Any, groups: Any, origin: Array | None) -> list[Split]:
    """Return the splits that a search made of X, as positions among the rows with this ``origin``."""
    cv = model.search.cv
    if getattr(cv, "shuffle", True) and getattr(cv, "random_state", 0) is None:
        # Unseeded folds would make the p-value depend on more than the test's seed.
        cv = copy(cv)
        cv.random_state = 0
    if (
        groups is None
        and hasattr(cv, "get_metadata_routing")
        and cv.get_metadata_routing().consumes("split", ["groups"])
    ):
        raise ValueError(f"The search's {type(cv).__name__} needs its groups again. Pass them as cv_groups=.")
    splits = splits_of(cv, Model(model.steps[: model.steps_before_search], None).transform(X), y, groups)
    return splits if origin is None else [(_among(origin, train), _among(origin, test)) for train, test in splits]


def _among(origin: Array, rows: Array) -> Array:
    """Return the positions whose origin is one of the rows, as often as it is."""
    return np.arange(len(origin)).repeat(np.bincount(rows, minlength=origin.max() + 1)[origin])


def _fold(model: Model, X: Any, y: Any, split: Split, scheme: Scheme, starter: Starter) -> Fold:
    problem = model.on(rows_of(X, split[0]), rows_of(y, split[0])).problem
    block, seen = scheme.block(model, X, y), model.on(X, y).seen
    kept = np.arange(seen.table.n_rows) if seen.keep is None else np.flatnonzero(seen.keep)
    train, test = (_among(np.tile(kept, scheme.copies), rows) for rows in split)
    return Fold(Stacker.of(model, problem, block, train, starter), block.take(test), test)
