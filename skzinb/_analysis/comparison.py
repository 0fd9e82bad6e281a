"""Several models in one table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from skzinb._analysis.binding import Model, refitted
from skzinb._core import Array
from skzinb._core.threads import numerics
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
        It prints as text and HTML, and has ``to_markdown``, ``to_latex`` and a tidy ``table``.
    """
    named = {name: Model.of(model, varying=True).named for name, model in named_models(models).items()}
    return SideBySide({name: summarise(model, level, exponentiate) for name, model in named.items()})


def _ensure_fitted(model: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return refitted(model, X, y, sample_weight)
    return model


@numerics()
def _held_out(model: Any, data: tuple[Any, Any, Any], train: Array, test: Array) -> Array:
    """Return the summed log-likelihood and deviance of one fold."""
    trained = Model.of(refitted(model, *(None if rows is None else _safe_indexing(rows, train) for rows in data)))
    bound = trained.on(*(None if rows is None else _safe_indexing(rows, test) for rows in data))
    block = bound.block
    count = block.frequency if trained.fit.family.scale.estimated else block.weights
    mean = np.nan if np.isnan(trained.fit.loglik) else trained.fitted.mean_loglik(bound.seen)
    loglik = mean * block.filled(count).sum()
    return np.array([loglik, trained.fitted.mean_deviance(bound.seen) * block.filled(block.weights).sum()])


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
        together. None skips cross-validation.
    groups : array-like, optional
        By default, the clusters or the random intercept's groups of the first model that has any.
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
    if isinstance(models, Mapping):
        models = {name: _ensure_fitted(model, X, y, sample_weight) for name, model in models.items()}
    else:
        models = [_ensure_fitted(model, X, y, sample_weight) for model in models]
    models, rows = named_models(models), {}
    bounds = {name: Model.of(model).on_training_rows(X, y, sample_weight) for name, model in models.items()}
    discrete = {bound.model.fit.family.support.discrete for bound in bounds.values()}
    if len(discrete) > 1:
        raise ValueError("A density and a probability are on different scales, so these likelihoods do not compare.")
    for name, bound in bounds.items():
        fitted, fit, block = bound.model.fitted, bound.model.fit, bound.block
        rows[name] = {"loglik": fit.loglik, "df": fit.df, "aic": fitted.aic, "bic": fitted.bic}
        rows[name] |= {"cv_loglik": np.nan, "cv_deviance": np.nan, "observed_zeros": block.total(block.y == 0)[0]}
        expected = bound.prediction().zero_probability() if True in discrete else np.zeros(block.n_rows)
        rows[name]["expected_zeros"] = block.total(expected[None])[0]
        rows[name] |= {"stabilized": bool(fit.priors), "boundary": fit.is_on_boundary}
        units = block.groups if block.clusters is None else block.clusters
        if groups is None and units is not None:
            groups = np.nan_to_num(bound.spread_out(units), nan=-1)

    if cv is not None:
        if isinstance(cv, int):
            cv = (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=random_state)
        splits = list(check_cv(cv).split(X, y, groups if "Group" in type(cv).__name__ else None))
        data = X, y, sample_weight
        jobs = (delayed(_held_out)(model, data, *split) for model in models.values() for split in splits)
        folds = Parallel(n_jobs)(jobs)
        # Repeated splitters test each row several times.
        passes = sum(len(test) for _, test in splits) / len(np.asarray(y))
        for name, sums in zip(models, np.reshape(folds, (len(models), -1, 2)).sum(axis=1) / passes, strict=True):
            rows[name] |= {"cv_loglik": sums[0], "cv_deviance": sums[1]}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
