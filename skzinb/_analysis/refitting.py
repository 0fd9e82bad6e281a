"""Fit a user's estimator, Pipeline or search again on some of its rows."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from skzinb._core import Array
from skzinb._estimators.design_checks import has_survey_design
from skzinb._estimators.stored import Stored
from skzinb._features.table import Table
from skzinb._features.vectors import read_frequency
from skzinb._report.sampling import check_repeats


def rows_of(values: Any, rows: Array | None) -> Any:
    """Select rows of any container. Either may be None, for no container and for all the rows."""
    return values if values is None or rows is None else _safe_indexing(values, rows)


def repeated_rows(X: Any, sample_weight: Any) -> Array | None:
    """Return the positions that write frequency weights out as rows, which a simulation then draws one by one."""
    if (frequency := read_frequency(sample_weight, Table(X))) is None:
        return None
    check_repeats(frequency)
    return np.arange(len(frequency)).repeat(frequency.astype(int))


@contextmanager
def _offering_groups() -> Iterator[None]:
    # Only a splitter itself knows whether it reads them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        yield


def splits_of(cv: Any, X: Any, y: Any, groups: Any) -> list[tuple[Array, Array]]:
    """Return the positions of each split's training and test rows, for any ``cv`` that scikit-learn takes."""
    with _offering_groups():
        splits, rows = list(check_cv(cv).split(X, y, groups)), np.arange(len(y))
    if not splits:
        raise ValueError("cv gives no splits. A generator is used up by its first use: pass list(cv.split(X)) instead.")
    return [(rows[train], rows[test]) for train, test in splits]


def _layers(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a model and each one inside it down to ours, with the prefix that sends it an argument of ``fit``."""
    yield prefix, model
    if isinstance(model, Pipeline):
        yield from _layers(model.steps[-1][1], f"{prefix}{model.steps[-1][0]}__")
    elif not isinstance(model, Stored) and hasattr(model, "estimator"):
        yield from _layers(model.estimator, prefix)


def check_refittable(template: Any) -> None:
    """Refuse a model that holds a search whose folds are positions in all the rows."""
    for cv in (getattr(layer, "cv", None) for _, layer in _layers(template)):
        if isinstance(cv, PredefinedSplit) or (hasattr(cv, "__iter__") and not hasattr(cv, "split")):
            raise ValueError(
                "This search's folds are fixed positions, so it cannot be repeated on part of the rows. Give it a "
                "splitter such as GroupKFold, or pass its best_estimator_."
            )


def refitted(template: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
    """Fit a clone, sending any weights to our estimator and any groups to the searches around it."""
    layers = list(_layers(model := clone(template)))
    prefix, estimator = layers[-1]
    arguments = {f"{prefix}sample_weight": sample_weight}
    arguments |= {f"{prefix}groups": groups for prefix, layer in layers if hasattr(layer, "cv")}
    if get_config()["enable_metadata_routing"] and len(layers) > 1:
        alias = estimator.get_metadata_routing().fit.requests.get("sample_weight")
        offered = {"sample_weight": sample_weight, "groups": groups}
        wanted = get_routing_for_object(model).consumes("fit", offered)
        arguments = {name: offered[name] for name in wanted}
        arguments[alias if isinstance(alias, str) else "sample_weight"] = sample_weight
    with _offering_groups():
        return model.fit(X, y, **{name: values for name, values in arguments.items() if values is not None})


def for_prediction(template: Any, *, is_mixed: bool) -> Any:
    """Return a clone that fits any part of a survey, in which a stratum may be left with one unit."""
    estimator = list(_layers(model := clone(template)))[-1][1]
    if has_survey_design(estimator.cov_type, estimator, is_mixed=is_mixed):
        estimator.survey_options = {**(estimator.survey_options or {}), "lonely_psu": "adjust"}
    return model
