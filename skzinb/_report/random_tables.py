"""A mixed model's standard deviations, correlations and effects as tidy frames."""

from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._model.covariance import critical_value
from skzinb._model.fitted import FittedModel

_KEYS, _SIDES = ["part", "group"], np.array([[-1], [1]])


def _keys(model: FittedModel) -> list[tuple[str, str]]:
    return [(model.fit.layout.parts[term.part].name, term.grouping.name) for term in model.reader.random_terms]


def variance_tables(model: FittedModel, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the standard deviations and the correlations, from the rows of the summary's table."""
    sds, correlations, figures = [], [], table[["estimate", "ci_low", "ci_high"]].to_numpy()
    terms = zip(_keys(model), model.reader.random_terms, model.fit.layout.random_spans, strict=True)
    for keys, term, (effect, span) in terms:
        for j, a, numbers in zip(*effect.entries, figures[span], strict=True):
            if j == a:
                sds.append((*keys, term.names[j], *numbers))
            else:
                correlations.append((*keys, term.names[a], term.names[j], *numbers))
    return (
        pd.DataFrame(sds, columns=[*_KEYS, "term", "sd", "ci_low", "ci_high"]),
        pd.DataFrame(correlations, columns=[*_KEYS, "term", "other_term", "correlation", "ci_low", "ci_high"]),
    )


def effect_errors(model: FittedModel, term: int) -> tuple[Array, Any]:
    """Return the standard errors of a term's modes, one level after another, and their degrees of freedom."""
    assert model.fit.effects is not None
    effects = model.fit.effects.terms[term]
    if effects.covariances is None or effects.slopes is None:
        return np.full(effects.modes.size, np.nan), np.inf
    variances = effects.covariances.diagonal(axis1=1, axis2=2).ravel()
    return model.covariance.joint_errors(effects.slopes.reshape(len(variances), -1), variances)


@np.errstate(all="ignore")
def effects_table(model: FittedModel, level: float) -> pd.DataFrame:
    """Return each level's effects, with errors that include those of the parameters."""
    assert model.fit.effects is not None
    frames = []
    for t, (keys, term) in enumerate(zip(_keys(model), model.reader.random_terms, strict=True)):
        modes, (errors, df) = model.fit.effects.terms[t].modes, effect_errors(model, t)
        labels = {
            "level": pd.Series(term.grouping.levels, dtype=object).repeat(modes.shape[1]).array,
            "term": term.names * len(modes),
        }
        low, high = modes.ravel() + critical_value(df, level) * errors * _SIDES
        figures = {"estimate": modes.ravel(), "std_error": errors, "ci_low": low, "ci_high": high}
        frames.append(pd.DataFrame(dict(zip(_KEYS, keys, strict=True)) | labels | figures))
    return pd.concat(frames, ignore_index=True)
