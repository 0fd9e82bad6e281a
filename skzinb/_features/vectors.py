"""Read what is passed beside X, and remember which columns X had."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

from skzinb._core import Array
from skzinb._features.containers import as_series
from skzinb._features.table import Table
from skzinb._features.values import check_finite, numbers_of, refuse_rows


def describe(values: Any, role: str) -> str:
    """Name a vector for a message: its role, and its own name if it has one."""
    name = getattr(values, "name", None)
    return f"{role} ({name!r})" if isinstance(name, str) and name not in ("", role) else role


def response_name(y: Any) -> str:
    """Return the name that plots give the response."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else "y"


def read_vector(values: Any, role: str, table: Table, keep: Array | None = None) -> Array:
    """Return one finite number for each row of X, or for each that is to be kept."""
    values = as_series(values)
    subject = describe(values, role)
    if isinstance(values, pd.Series | pd.DataFrame) and len(values) == table.n_rows:
        check_index(values.index, subject, table)
    if not isinstance(values, pd.Series):
        array = np.asarray(values)
        if array.ndim != 1 and role != "y":
            raise ValueError(f"{role} must have one value for each row of X, not the shape {array.shape}.")
        values = array if array.ndim == 1 else column_or_1d(array, warn=True)
    if len(values) != table.n_rows:
        raise ValueError(
            f"X has {table.n_rows} rows, but {subject} has {len(values)}: inconsistent numbers of samples."
        )
    values = values if keep is None else values[keep]
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return check_finite(np.asarray(values, float), subject)
    return check_finite(numbers_of(values if isinstance(values, pd.Series) else pd.Series(values), subject), subject)


def check_index(index: pd.Index, subject: str, table: Table) -> None:
    """Refuse pandas objects whose rows may be in another order than those of X."""
    if table.index is not None and not index.equals(table.index):
        raise ValueError(
            f"The index of {subject} differs from that of X, so their rows may not match. Align them with "
            ".loc[X.index], or pass .to_numpy() if they are in the same order."
        )


def refuse_leak(y: Any, values: Array, table: Table, used: Collection[str]) -> None:
    """Refuse a response that is also one of the columns that the model reads."""
    name = response_name(y)
    if table.named and name in used and table.kind(name) == "number" and np.array_equal(table.numbers(name), values):
        raise leak_error(name)


def leak_error(name: str) -> ValueError:
    """Return the error for a response among the predictors."""
    return ValueError(
        f"The response {name!r} is also a predictor. Drop it from X, or name the predictors in a formula."
    )


def read_frequency(sample_weight: Any, table: Table) -> Array | None:
    """Return ``sample_weight``: how many observations each row stands for."""
    if sample_weight is None:
        return None
    scalar = isinstance(sample_weight, int | float | np.number)
    values = read_vector(np.full(table.n_rows, sample_weight) if scalar else sample_weight, "sample_weight", table)
    subject = describe(sample_weight, "sample_weight")
    refuse_rows(values < 0, subject, "is negative", "Weights must be 0 or more.", values)
    return values


def remember_columns(estimator: Any, table: Table) -> None:
    """Set scikit-learn's record of the training columns."""
    estimator.n_features_in_ = len(table.names)
    vars(estimator).pop("feature_names_in_", None)
    if table.named:
        estimator.feature_names_in_ = np.array(table.names, object)


def recall_columns(estimator: Any, X: Any) -> Table:
    """Read new rows: by name where both they and the training rows have names, else by position."""
    table = X if isinstance(X, Table) else Table(X)
    trained = getattr(estimator, "feature_names_in_", None)
    if table.named and trained is not None:
        return table
    name, width = type(estimator).__name__, estimator.n_features_in_
    if len(table.names) != width:
        raise ValueError(f"X has {len(table.names)} features, but {name} is expecting {width} features as input.")
    if trained is not None:
        warnings.warn(f"X does not have valid feature names, but {name} was fitted with feature names", stacklevel=3)
    if trained is not None or table.named:
        table.rename([f"x{j}" for j in range(width)] if trained is None else trained)
    return table
