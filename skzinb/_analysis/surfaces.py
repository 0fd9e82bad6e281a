"""A part's predictor on a grid of two columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from skzinb._analysis.binding import Model
from skzinb._analysis.scenarios import Scenarios
from skzinb._core.options import check_choice, check_whole
from skzinb._core.threads import numerics

# A point is far from the data if no row is within this share of the columns' ranges.
_FAR = 0.1


@numerics()
def surface(
    model: Any,
    X: Any,
    variables: Any,
    part: str,
    scale: str,
    grid: int,
    at: Mapping[Any, Any] | None,
    sample_weight: Any,
) -> pd.DataFrame:
    """Return the two columns, the ``estimate`` and its ``std_error``, with NaN at points far from any row."""
    check_choice("scale", scale, ("link", "response"))
    check_whole("grid", grid, 2, 300)
    unwrapped = Model.of(model)
    index, fit = unwrapped.part_index(part), unwrapped.fit
    scenarios = Scenarios(unwrapped, X, unwrapped.weighted_rows(X, sample_weight), sample_weight)
    names = [] if isinstance(variables, str) else [scenarios.table.resolve(name) for name in variables]
    if len(set(names)) != 2 or not set(names) <= set(scenarios.names) - {"estimate", "std_error"}:
        raise ValueError(f"A surface runs over two of the model's columns, as in ('east', 'north'), not {variables!r}.")
    observed = np.column_stack([scenarios.table.numbers(name) for name in names])
    low, width = observed.min(axis=0), np.ptp(observed, axis=0)
    shares = np.reshape(np.meshgrid(*[np.linspace(0, 1, grid)] * 2), (2, -1)).T
    points = dict(zip(names, (low + shares * width).T, strict=True))
    rows = unwrapped.table(scenarios.typical(len(shares), scenarios.settings(at) | points))
    design, span = unwrapped.fitted.matrices[index].build(rows), fit.layout.spans[index]
    estimate, errors = design.dot(fit.params[None, span])[0], unwrapped.fitted.covariance.predictor_errors(design, span)
    is_unknown = fit.undetermined_rows(index, design, fit.open_directions)
    is_unknown |= KDTree((observed - low) / np.where(width > 0, width, 1)).query(shares)[0] > _FAR
    if scale == "response":
        estimate, slope, _ = fit.layout.parts[index].link.jet(estimate)
        errors = errors * np.abs(slope)
    estimate, errors = np.where(is_unknown, np.nan, [estimate, errors])
    return pd.DataFrame(points | {"estimate": estimate, "std_error": errors})
