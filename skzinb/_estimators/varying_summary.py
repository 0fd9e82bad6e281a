"""The summary of a varying-coefficient model."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from skzinb._report.summary import Summary, coefficient_table


def summarise(model: Any, level: float) -> Summary:
    """Write a fitted VaryingCoefficientRegressor up."""
    reader, params, covariance = model._reader, model._params, model._covariance
    constant = reader.linear.has_intercept and not reader.varying.has_intercept
    names = reader.linear.names if constant else reader.linear_names
    at = np.arange(len(names)) + (0 if constant else reader.widths[0])
    random, matrix = reader.random.names, model._random_covariance
    spreads = np.sqrt(matrix.diagonal())
    components = {f"sd({name} | {reader.subject})": sd for name, sd in zip(random, spreads, strict=True)}
    for (i, first), (j, second) in combinations(enumerate(random), 2):
        components[f"cor({first}, {second} | {reader.subject})"] = matrix[i, j] / (spreads[i] * spreads[j])
    components = ({} if reader.subject is None else components) | {"sd(residual)": np.sqrt(model.dispersion_)}
    table = coefficient_table(
        ["mean"] * len(names) + ["dispersion"] * len(components),
        [*names, *components],
        np.append(params[at] + 0.0, list(components.values())),
        np.append(np.where(params[at] != 0, covariance.std_errors()[at], np.nan), np.full(len(components), np.nan)),
        covariance,
        level,
        False,
    )
    curves = []
    for name, columns in reader.function_columns().items():
        rows = np.eye(len(params))[columns]
        statistic, df, p_value = (
            covariance.wald(rows, params[columns]) if params[columns].any() else (np.nan, 0, np.nan)
        )
        curves.append(("mean", f"{name}({reader.time})", df, statistic, p_value))
    method = model.variance_components if isinstance(model.variance_components, str) else "given"
    notes = [
        f"Splines of degree {reader.basis.degree} on {model.n_knots_} knots. Variance components: {method}. "
        f"Standard errors: {covariance.description}.",
        "Each curve is tested against zero; curve() gives its values.",
    ]
    if model.lam_:
        notes.append(
            f"SCAD with lam = {model.lam_:.3g} kept {', '.join(model.selected_) or 'no term'}; the rest are exactly 0. "
            "Standard errors and tests do not allow for this selection."
        )
    statistics = {
        "n": model._n,
        "n_groups": len(model._effects) or np.nan,
        "loglik": model.loglik_,
        "df": model.df_,
    }
    return Summary(
        title=model._title,
        table=table,
        curve_tests=curves,
        statistics=statistics | {"aic": model.aic_, "bic": model.bic_},
        notes=notes,
        level=level,
        statistic_name="z" if np.isinf(covariance.df) else "t",
        estimate_names={},
        in_curve=np.zeros(len(table), bool),
    )
