"""Check that the covariance that was asked for suits the family and the sampling design."""

from functools import partial
from typing import Any

import numpy as np

from skzinb._core.options import check_choice
from skzinb._estimators.sources import Source
from skzinb._families import Family
from skzinb._model.reading import Observations, Roles
from skzinb._report.sandwich import COV_TYPES
from skzinb.exceptions import DataWarning, _warn

_USES = {"cluster": ("cluster", "survey", "bootstrap"), "strata": ("survey", "bootstrap")}
# Sampling weights are people a row. Counts of repeats this large on average would have a few small ones among them.
_LARGE_AVERAGE, _SMALL_COUNT = 100, 10
# No count of repeats has fractions, and weights of this average overstate the sample that many times.
_FRACTIONAL_AVERAGE = 2


def has_survey_design(cov_type: str, roles: Any, *, is_mixed: bool) -> bool:
    """Say whether the covariance draws units within strata as a survey does."""
    has_units = is_mixed or roles.cluster is not None
    return cov_type == "survey" or (cov_type == "bootstrap" and has_units and roles.strata is not None)


def _weight_figures(name: str | None, seen: Observations) -> tuple[float, int, float, bool]:
    """Return the sum, the number and the least of a column's weights, or of sample_weight, and if any is fractional."""
    weights = seen.frequency if name is None else seen.table.numbers(name)
    weights = np.zeros(0) if weights is None else weights
    return weights.sum(), len(weights), weights.min(initial=np.inf), bool((weights != weights.round()).any())


def warn_of_sampling_weights(estimator: Any, source: Source) -> None:
    """Warn if weights that look like a survey's are about to count as that many observations, or as precisions."""
    names: list[str | None] = [] if source.roles.weights is None else [source.roles.weights]
    if source.sample.n != source.sample.n_rows:
        names.append(None)
    for name in names if estimator.cov_type in ("model", "quasi") else ():
        sums, counts, least, fractional = zip(*source.map(partial(_weight_figures, name)), strict=True)
        average, are_repeats = sum(sums) / sum(counts), name is None or not source.family.scale.estimated
        is_fractional = are_repeats and any(fractional) and average >= _FRACTIONAL_AVERAGE and not source.fractional
        if is_fractional or (average >= _LARGE_AVERAGE and min(least) >= _SMALL_COUNT):
            subject = "The values of sample_weight" if name is None else f"The weights in {name!r}"
            _warn(
                f"{subject} look like sampling weights (their average is {average:.3g}), but "
                f"cov_type={estimator.cov_type!r} reads them as {'repeats' if are_repeats else 'precisions'}, which "
                "gives wrong standard errors. If they are a survey's, name their column in weights= and set "
                "cov_type='survey'.",
                DataWarning,
            )


def check_variance_options(estimator: Any, family: Family, roles: Roles, *, is_mixed: bool) -> None:
    """Refuse a design column that the covariance would ignore, and the reverse."""
    check_choice("cov_type", cov_type := estimator.cov_type, COV_TYPES)
    if estimator.survey_options and not has_survey_design(cov_type, roles, is_mixed=is_mixed):
        raise ValueError(f"cov_type={cov_type!r} would ignore survey_options. Set it to 'survey'.")
    for role, users in _USES.items():
        if getattr(roles, role) is not None and cov_type not in users:
            choices = " or ".join(map(repr, users))
            raise ValueError(
                f"cov_type={cov_type!r} would ignore {role}={getattr(roles, role)!r}. Set it to {choices}."
            )
    if cov_type == "cluster" and roles.cluster is None:
        raise ValueError("cov_type='cluster' needs cluster=, the column of X that says which rows belong together.")
    if cov_type == "survey" and (roles.weights, roles.strata, roles.cluster) == (None, None, None):
        raise ValueError("cov_type='survey' needs a design: name weights=, strata= or cluster= among X's columns.")
    if cov_type == "quasi" and len(family.parameters) > 1:
        raise ValueError(
            f"cov_type='quasi' rescales a fixed variance function, and this model ({family.title}) fits its own. Use "
            "cov_type='HC0' to 'HC3'."
        )
    if is_mixed and cov_type in ("quasi", "HC2", "HC3", "survey"):
        raise ValueError(
            f"cov_type={cov_type!r} has no meaning with random effects. Use 'model', 'HC0' or 'HC1' (which treat a "
            "group as the unit), 'cluster' or 'bootstrap'."
        )
