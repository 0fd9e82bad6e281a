"""Repeat a fitted search's choice in each resample, with every fit on the stacked solver."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from skzinb._analysis.binding import Model, refitted
from skzinb._analysis.null_models import Scheme
from skzinb._analysis.scorers import InSample, Scorer
from skzinb._core import Array
from skzinb._families.distributions import log_probability
from skzinb._solver.grouped import integrated_loglik
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.refit import Refits, refit, restack
from skzinb._solver.rows import Block, LocalRows, of_owners
from skzinb._solver.statistics import null_deviance
from skzinb.exceptions import SkzinbWarning

Draws = dict[str, Array]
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
    def of(cls, model: Model, own: Problem, block: Block, rows: Array | None, starter: Starter) -> Stacker:
        if block.groups is not None:
            rows = np.arange(block.n_rows) if rows is None else rows
            rows = rows[np.argsort(block.groups[rows], kind="stable")]
        problem = own.on_block(block if rows is None else block.take(rows))
        return cls(problem, slice(None) if rows is None else rows, starter(model, own), model.fit)

    def refit(self, draws: Draws, which: Array | slice = slice(None)) -> Refits:
        stack = restack(self.problem, **{name: values[which][:, self.rows] for name, values in draws.items()})
        return refit(stack, self.fit, self.start)


class _Predicted(RegressorMixin, BaseEstimator):
    """Hands predictions that are already made to a scikit-learn scorer."""

    def predict(self, X: Array) -> Array:
        return X


@dataclass(frozen=True)
class Fold:
    """One candidate on one split. ``test`` is in working columns."""

    stacker: Stacker
    test: Block
    test_rows: Array

    def scores(self, draws: Draws, scorer: Any) -> Array:
        refits = self.stacker.refit(draws)
        drawn: dict[str, Any] = {name: values[:, self.test_rows] for name, values in draws.items()}
        test = replace(self.test, **drawn)
        family, params = refits.problem.family, refits.working
        eta = test.predictors(params, offsets=False)
        if family.has_log_link:
            # Like predict, do not follow a sparse tail far out of the fitted range.
            trained = refits.problem.rows.local("resampling").whole.predictors(params, offsets=False)
            eta = [
                new.clip(old.min(1, keepdims=True) - 1, old.max(1, keepdims=True) + 1)
                for new, old in zip(eta, trained, strict=True)
            ]
        eta = [own if offset is None else own + offset for own, offset in zip(eta, test.offsets, strict=True)]
        scores = _score(scorer, refits, test, eta)
        return np.where(refits.converged, scores, np.nan)


def _score(scorer: Any, refits: Refits, test: Block, eta: list[Array]) -> Array:
    problem, size = refits.problem, len(refits.working)
    family, alpha = problem.family, problem.likelihood.alpha(refits.working)
    total, name = test.total(np.ones((size, test.n_rows))), scorer.name if isinstance(scorer, Scorer) else None
    if name == "log_likelihood" and problem.n_nodes:
        singles = [
            replace(test, y=of_owners(test.y, [i]), repeats=None if test.repeats is None else test.repeats[[i]])
            for i in range(size)
        ]
        return (
            np.array(
                [
                    integrated_loglik(
                        family,
                        own,
                        [e[i] for e in eta],
                        0 if alpha is None else alpha[i, 0],
                        refits.working[i, -1],
                        problem.n_nodes,
                    )
                    for i, own in enumerate(singles)
                ]
            )
            / total
        )
    if name == "log_likelihood":
        dispersion = refits.pearson_scale[:, None] if family.has_scale else alpha
        return test.total(log_probability(family.distribution(eta, dispersion, test.trials), test.y)) / total
    if problem.n_nodes and family.has_log_link:
        eta[0] = eta[0] + refits.working[:, -1:] ** 2 / 2
    mean = family.mean(eta, alpha, test.trials)
    if name == "neg_deviance" or scorer is None:
        deviance = test.total(family.comparable_deviance(test.y, mean, test.trials))
        return -deviance / (total if name else null_deviance(family, LocalRows.as_built(test)))
    mean, y = np.broadcast_arrays(np.maximum(mean, 1e-300) if family.is_count else mean, test.y)
    weights = [{}] * size if test.repeats is None else [{"sample_weight": own} for own in test.repeats]
    return np.array([scorer(_Predicted(), *own[:2], **own[2]) for own in zip(mean, y, weights, strict=True)])


def _deciding_scorer(search: Any) -> tuple[Any, str]:
    """Return the scorer that chose the best candidate (None for ``score``), and its key in the results."""
    if callable(search.refit) or hasattr(search, "n_resources_"):
        raise ValueError(
            "The test can repeat the choice of a GridSearchCV or RandomizedSearchCV that takes the best mean score. "
            "For another rule, pass search.best_estimator_, which treats the choice as given."
        )
    scorer, key = (search.scorer_[search.refit], search.refit) if search.multimetric_ else (search.scoring, "score")
    return get_scorer(scorer), f"mean_test_{key}"


class Reselection:
    """The candidates of a search, or the one model that was passed, ready for resamples."""

    def __init__(self, model: Model, X: Any, y: Any, scheme: Scheme, starter: Starter, cv_groups: Any) -> None:
        self.models, self.scorer = [model], None
        self.folds: list[list[Fold]] = []
        search = model.search
        if search is not None and len(search.cv_results_["params"]) > 1:
            self.scorer, key = _deciding_scorer(search)
            usable = np.flatnonzero(np.isfinite(search.cv_results_[key]))
            settings = [clone(search.cv_results_["params"][i], safe=False) for i in usable]
            templates = [clone(search.estimator).set_params(**own) for own in settings]
            before = Model(model.steps[: model.steps_before_search], None)
            inner = before.transform(X)

            def fitted(template: Any, rows: Array | None) -> Model:
                data = (inner, y) if rows is None else (_safe_indexing(inner, rows), _safe_indexing(y, rows))
                with warnings.catch_warnings():
                    # The search has given these once.
                    warnings.simplefilter("ignore", SkzinbWarning)
                    own = Model.of(refitted(template, *data))
                return Model((*before.steps, *own.steps), own.estimator)

            self.models = [
                model if i == search.best_index_ else fitted(t, None) for i, t in zip(usable, templates, strict=True)
            ]
            if getattr(self.scorer, "name", None) not in ("neg_aic", "neg_bic"):
                splits = list(_splitter(search).split(inner, y, cv_groups))
                self.folds = [[_fold(fitted(t, s[0]), X, y, s, scheme, starter) for s in splits] for t in templates]
        self.problems = [own.on(X, y).problem for own in self.models]
        self.stackers = [
            Stacker.of(own, problem, scheme.block(own, X, y), None, starter)
            for own, problem in zip(self.models, self.problems, strict=True)
        ]
        if len({stacker.problem.totals.n_rows for stacker in self.stackers}) > 1:
            raise ValueError("The search's candidates use different rows. Pass search.best_estimator_ instead.")

    def statistics(self, draws: Draws, measures: list[Callable[[Refits], Array]]) -> Array:
        """Return, for each resample, the measure of the candidate that the search would choose."""
        size = len(next(iter(draws.values())))
        out = np.full(size, np.nan)
        if self.folds:
            scores = np.array(
                [np.mean([fold.scores(draws, self.scorer) for fold in own], axis=0) for own in self.folds]
            )
            winners = np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)
            for k in np.unique(winners):
                refits = self.stackers[k].refit(draws, winners == k)
                out[winners == k] = np.where(refits.converged, measures[k](refits), np.nan)
            return out
        best = np.full(size, np.inf)
        for stacker, measure in zip(self.stackers, measures, strict=True):
            refits = stacker.refit(draws)
            criterion = np.zeros(size)
            if self.scorer is not None:
                n = self.problems[0].totals.n
                criterion = -2 * refits.loglik + refits.df * (2 if self.scorer.name == "neg_aic" else np.log(n))
            wins = refits.converged & (criterion < best)
            out[wins], best[wins] = measure(refits)[wins], criterion[wins]
        return out


def _splitter(search: Any) -> Any:
    splitter = check_cv(search.cv)
    if (
        not isinstance(splitter, InSample)
        and getattr(splitter, "shuffle", True)
        and getattr(splitter, "random_state", 0) is None
    ):
        # Unseeded folds would make the p-value depend on more than the test's seed.
        splitter = copy(splitter)
        splitter.random_state = 0
    return splitter


def _fold(model: Model, X: Any, y: Any, split: tuple[Array, Array], scheme: Scheme, starter: Starter) -> Fold:
    own = model.on(_safe_indexing(X, split[0]), _safe_indexing(y, split[0])).problem
    block, seen = scheme.block(model, X, y), model.on(X, y).seen
    if block.groups is not None:
        block = replace(block, groups=seen.table.labels(model.result.group or "").codes)
    kept = np.arange(seen.table.n_rows) if seen.keep is None else np.flatnonzero(seen.keep)
    train, test = (np.flatnonzero(np.tile(np.isin(kept, rows), scheme.copies)) for rows in split)
    test = test if block.groups is None else test[np.argsort(block.groups[test], kind="stable")]
    return Fold(Stacker.of(model, own, block, train, starter), own.recombine(block.take(test)), test)
