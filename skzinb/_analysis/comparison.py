"""Several models in one table."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.validation import check_is_fitted

from skzinb._analysis.binding import Model
from skzinb._analysis.refitting import check_refittable, for_prediction, refitted, rows_of, splits_of
from skzinb._core import Array
from skzinb._core.threads import numerics
from skzinb._families import Family, Poisson
from skzinb._families.support import COUNTS, SUCCESSES
from skzinb._features.table import Table
from skzinb._features.vectors import read_frequency
from skzinb._report.sampling import unit_codes
from skzinb._report.summary import SideBySide
from skzinb._report.writing import summarise


def named_models(models: Any) -> dict[str, Any]:
    """Name a list of fitted models by their families, numbering any repeats."""
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    models = list(models) if isinstance(models, list | tuple) else [models]
    titles = [Model.of(model, varying=True).fitted.title for model in models]
    return {
        title + f" ({titles[: i + 1].count(title)})" * (titles.count(title) > 1): model
        for i, (title, model) in enumerate(zip(titles, models, strict=True))
    }


def likelihood_measure(family: Family, *, has_zeros: bool) -> tuple[bool, bool]:
    """Say whether a likelihood takes the positive values by a probability, and whether it takes the data's zeros so."""
    return family.support.discrete, family.support.has_zeros and has_zeros


def side_by_side(models: Any, *, exponentiate: bool = False, level: float = 0.95) -> SideBySide:
    """Put the estimates of several models in one table.

    Parameters
    ----------
    models : dict or list
        Fitted estimators, Pipelines or searches; a dict's keys head the columns.
    exponentiate : bool, default=False
        Give rate ratios and odds ratios instead of coefficients.
    level : float, default=0.95
        The coverage of the intervals.

    Returns
    -------
    SideBySide
        It prints as text and HTML, and has ``to_markdown``, ``to_latex`` and a tidy ``table``. If
        some models are of counts and some of amounts, it leaves out the likelihoods, which do not compare.
    """
    named = {name: Model.of(model, varying=True).named for name, model in named_models(models).items()}
    summaries = {name: summarise(model, level, exponentiate) for name, model in named.items()}
    fits = [model.fit for model in named.values()]
    if len({likelihood_measure(fit.family, has_zeros=bool(fit.observed.zero_share)) for fit in fits}) == 1:
        return SideBySide(summaries)
    unknown = dict.fromkeys(("loglik", "aic", "bic"), np.nan)
    return SideBySide({name: replace(one, statistics=one.statistics | unknown) for name, one in summaries.items()})


def _ensure_fitted(model: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return refitted(model, X, y, sample_weight, groups)
    return model


@numerics()
def _held_out(template: Any, data: tuple[Any, ...], yardstick: Family | None, train: Array, test: Array) -> Array:
    """Return the summed log-likelihood and deviance of one fold. ``data`` are X, y, the weights and the groups."""
    trained = Model.of(refitted(template, *(rows_of(values, train) for values in data)))
    bound = trained.on(*(rows_of(values, test) for values in data[:3]))
    if not bound.seen.table.n_rows:
        return np.zeros(2)
    block = bound.block
    count = block.frequency if trained.fit.family.without_scale().scale.estimated else block.weights
    mean = np.nan if np.isnan(trained.fitted.loglik) else trained.fitted.mean_loglik(bound.seen)
    loglik = mean * block.filled(count).sum()
    deviance = (yardstick or trained.fit.family).comparable_deviance
    return np.array(
        [loglik, block.weighted_sum(bound.row_wise(lambda rows: deviance(rows.y, rows.mean(), rows.block.trials)))]
    )


def _splits(cv: Any, X: Any, y: Any, groups: Any, counted: Array, random_state: Any) -> list[tuple[Array, Array]]:
    """Return the folds, without the rows that have no weight."""
    if not isinstance(cv, Integral):
        return [(train[counted[train]], test[counted[test]]) for train, test in splits_of(cv, X, y, groups)]
    rows = np.flatnonzero(counted)
    groups = rows_of(groups, rows)
    n_units = len(rows) if groups is None else len(pd.unique(np.asarray(groups)))
    if n_units < 2:
        raise ValueError("Cross-validation needs two or more groups. Pass other groups=, or cv=None.")
    splitter = (KFold if groups is None else GroupKFold)(min(int(cv), n_units), shuffle=True, random_state=random_state)
    return [(rows[train], rows[test]) for train, test in splits_of(splitter, rows, rows, groups)]


@numerics()
def compare_models(
    models: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Compare models of the same rows by their fit, their predictions and their zeros.

    Parameters
    ----------
    models : dict or list
        Estimators, Pipelines or searches. One that is not fitted is cloned and fitted.
    X, y : array-like
        The training data.
    cv : int, splitter or None, default=5
        The folds, the same for every model. A number gives shuffled folds that keep ``groups``
        together, or one for each group if those are fewer. None skips cross-validation.
    groups : str or array-like, optional
        A column of X, or a label for each row. A search inside a model gets them too. By default,
        the clusters, or the outermost groups of nested random effects, of the first model that has any.
    random_state : int, default=0
        Seed of the shuffling.
    n_jobs : int, optional
        joblib workers.
    sample_weight : array-like, optional
        How many times each row was observed.

    Returns
    -------
    DataFrame
        One row for each model: ``loglik``, ``df``, ``aic``, ``bic``, ``cv_loglik`` and
        ``cv_deviance`` (totals over the held-out rows), ``observed_zeros``, ``expected_zeros``,
        and whether the fit was ``stabilized`` by a prior or lies on a ``boundary``.
    """
    sample_weight = read_frequency(sample_weight, Table(X))
    if isinstance(groups, str):
        groups = Table(X).labels(groups).codes
    if isinstance(models, Mapping):
        models = {name: _ensure_fitted(model, X, y, sample_weight, groups) for name, model in models.items()}
    else:
        models = [_ensure_fitted(model, X, y, sample_weight, groups) for model in models]
    models, rows = named_models(models), {}
    bounds = {name: Model.of(model).on_training_rows(X, y, sample_weight) for name, model in models.items()}
    families = [bound.model.fit.family for bound in bounds.values()]
    has_zeros = any((bound.seen.y == 0).any() for bound in bounds.values())
    if len({likelihood_measure(family, has_zeros=has_zeros) for family in families}) > 1:
        raise ValueError(
            "A density and a probability are on different scales, so these likelihoods do not compare. Compare the "
            "models' predictions with cross_val_score and a metric such as the squared error."
        )
    # Counts with and without a limit share only the Poisson's deviance.
    yardstick = Poisson() if {family.support for family in families} == {COUNTS, SUCCESSES} else None
    for name, bound in bounds.items():
        fitted, fit, block = bound.model.fitted, bound.model.fit, bound.block
        rows[name] = {"loglik": fitted.comparable_loglik, "df": fit.df, "aic": fitted.aic, "bic": fitted.bic}
        rows[name] |= {"cv_loglik": np.nan, "cv_deviance": np.nan, "observed_zeros": block.total(block.y == 0)[0]}
        draws = bound.given_y() if fit.family.support.has_zeros else []
        expected = [draw.zero_probability() for draw in draws] or [np.zeros(block.n_rows)]
        rows[name]["expected_zeros"] = block.total(np.array(expected)).mean()
        rows[name] |= {"stabilized": fit.is_stabilised, "boundary": fit.is_on_boundary}
        units = unit_codes(block)
        if groups is None and units is not None:
            groups = np.nan_to_num(bound.spread_out(units), nan=-1)

    if cv is not None:
        for model in models.values():
            check_refittable(model)
        counted = np.any([np.isfinite(bound.spread_out(bound.seen.y)) for bound in bounds.values()], axis=0)
        splits = _splits(cv, X, y, groups, counted, random_state)
        data = X, y, sample_weight, groups
        templates = [for_prediction(models[name], is_mixed=bool(bounds[name].model.fit.random)) for name in models]
        folds = Parallel(n_jobs)(
            delayed(_held_out)(template, data, yardstick, *split) for template in templates for split in splits
        )
        # Repeated splitters test each row several times.
        passes = sum(len(test) for _, test in splits) / np.count_nonzero(counted)
        for name, sums in zip(models, np.reshape(folds, (len(models), -1, 2)).sum(axis=1) / passes, strict=True):
            rows[name] |= {"cv_loglik": sums[0], "cv_deviance": sums[1]}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
