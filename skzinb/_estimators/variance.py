"""Choose the covariance that ``cov_type`` asks for, and refuse combinations without a meaning."""

from __future__ import annotations

from typing import Any

from skzinb._core.options import check_choice
from skzinb._estimators.reading import Reader, Roles
from skzinb._estimators.sources import InMemory, Source
from skzinb._families import Family
from skzinb._report.bootstrap import bootstrap_covariance
from skzinb._report.covariance import COV_TYPES, Covariance, model_covariance, sandwich_covariance
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit

_USES = {"cluster": ("cluster", "survey", "bootstrap"), "strata": ("survey", "bootstrap")}


def check_variance_options(cov_type: str, family: Family, roles: Roles) -> None:
    """Refuse a design column that the covariance would ignore, and the reverse."""
    check_choice("cov_type", cov_type, COV_TYPES)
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
    if cov_type == "quasi" and (family.has_alpha or len(family.parts) > 1):
        raise ValueError(
            f"cov_type='quasi' rescales a fixed variance function, and this model ({family.title}) fits its own. Use "
            "cov_type='HC0' to 'HC3'."
        )
    if roles.random_intercept is not None:
        if family.has_scale:
            raise ValueError(f"random_intercept needs a count or binomial likelihood, which {family.title} is not.")
        if cov_type in ("quasi", "HC2", "HC3", "survey"):
            raise ValueError(
                f"cov_type={cov_type!r} has no meaning with random_intercept. Use 'model', 'HC0' or 'HC1' (which treat "
                "a group as the unit), 'cluster' or 'bootstrap'."
            )


def estimate_covariance(estimator: Any, problem: Problem, fit: Fit, source: Source, reader: Reader) -> Covariance:
    """Return the covariance that the estimator's options ask for."""
    kind = estimator.cov_type
    if kind == "model":
        return model_covariance(fit)
    if kind == "quasi":
        return model_covariance(fit, kind, fit.pearson_scale)
    if kind == "bootstrap":
        return bootstrap_covariance(problem, fit, estimator.n_resamples, estimator.random_state, estimator.n_jobs)
    if kind != "survey":
        return sandwich_covariance(problem, fit, kind)
    problem.rows.local("cov_type='survey'")
    assert isinstance(source, InMemory)
    return sandwich_covariance(problem, fit, kind, source.idle_units(reader))
