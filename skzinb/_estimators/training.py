"""From an estimator's options and its training rows to the solver's problem, and on to the fitted model."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.options import check_choice, check_whole
from skzinb._estimators.design_checks import check_variance_options, has_survey_design, warn_of_sampling_weights
from skzinb._estimators.sources import Source
from skzinb._families import Family
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._model.covariance import Covariance, model_covariance
from skzinb._model.fingerprint import fingerprint
from skzinb._model.fitted import FittedModel
from skzinb._model.reading import Reader, Roles
from skzinb._model.survey import Survey, SurveyOptions
from skzinb._report.bootstrap import bootstrap_covariance
from skzinb._report.sandwich import sandwich_covariance
from skzinb._solver import NODE_COUNTS, Fit, Problem, Settings


def _settings(estimator: Any, family: Family) -> Settings:
    prior, n_starts = estimator.prior, getattr(estimator, "n_starts", "auto")
    check_choice("prior", prior, ("auto", "weak", None))
    # Only counts and proportions on a log-like scale can need a prior.
    if not (family.link.unit_free and family.support.discrete):
        if prior == "weak":
            raise ValueError(
                f"prior='weak' is for counts, and for the binomial with a logit, probit, cloglog or log link; this "
                f"model ({family.title}) has none. Leave prior='auto'."
            )
        prior = None
    n_starts = None if n_starts == "auto" else check_whole("n_starts (unless 'auto')", n_starts, 1, 10_000)
    return Settings(prior, check_whole("max_iter", estimator.max_iter, 1), n_starts)


def _learn(estimator: Any, family: Family, roles: Roles, sample: Sample) -> Reader:
    """Learn levels and knots for each of the family's parameters that the estimator has a formula for."""
    options = SplineOptions(estimator.n_knots, estimator.degree, estimator.knots)
    options.check()
    taken = set(vars(roles).values())
    free = [name for name in sample.table.names if name not in taken]
    unknown = estimator.handle_unknown
    learn = partial(ModelMatrix.learn, sample=sample, options=options, free=free, handle_unknown=unknown)
    parts = [parameter for parameter in family.parameters if hasattr(estimator, parameter.name)]
    matrices = [learn(estimator.mean)]
    for formula in (getattr(estimator, part.name) for part in parts[1:]):
        matrices.append(matrices[0].without_offsets() if formula is None else learn(formula))

    unit, is_survey = 1.0, estimator.cov_type == "survey"
    if is_survey and roles.weights is not None:
        weights, frequency = sample.numbers(ast.Name(roles.weights), {})
        unit = float(np.average(weights, weights=frequency))
    in_mean_only = getattr(estimator, "exposure_parts", "both") == "mean"
    exposures = tuple(0 if k and in_mean_only else part.exposure for k, part in enumerate(parts))
    reader = Reader(roles, tuple(matrices), {}, unit, exposures, family.scale.estimated and not is_survey)
    return reader.with_levels(sample, "random_intercept")


def _survey(estimator: Any, source: Source, reader: Reader) -> Survey:
    reader = reader.with_levels(source.sample, "strata")
    units = source.map(Reader(reader.roles, (), reader.levels).sampling_units)
    return Survey.of(units, reader.levels.get("strata"), reader.roles.strata, SurveyOptions.of(estimator))


@dataclass(frozen=True, eq=False)
class Training:
    """An estimator with its training rows, as the solver's problem."""

    estimator: Any
    source: Source
    reader: Reader
    problem: Problem
    fingerprint: Array
    survey: Survey | None

    @classmethod
    def of(cls, estimator: Any, source: Source) -> Training:
        family, roles, settings = source.family, source.roles, _settings(estimator, source.family)
        check_variance_options(estimator, family, roles)
        warn_of_sampling_weights(estimator, source)
        if roles.exposure is not None and not family.link.is_multiplicative:
            raise ValueError("An exposure multiplies the mean, which needs link='log'. Use offset= otherwise.")
        reader = _learn(estimator, family, roles, source.sample)
        if roles.random_intercept is not None and len(reader.levels["random_intercept"]) < 2:
            raise ValueError(
                f"random_intercept={roles.random_intercept!r} needs two or more groups, and has one in "
                f"{source.sample.n_rows} sample(s). Leave it out."
            )
        rows, n_nodes = source.rows(reader), 0 if roles.random_intercept is None else NODE_COUNTS[0]
        if not np.isfinite(known := rows.sum(fingerprint)).all():
            source.refuse_missing(reader)
        problem = Problem.of(family, rows, [matrix.penalties for matrix in reader.matrices], settings, n_nodes)
        survey = _survey(estimator, source, reader) if has_survey_design(estimator.cov_type, roles) else None
        return cls(estimator, source, reader, problem, known, survey)

    def model(self, problem: Problem, fit: Fit) -> FittedModel:
        """Return the model of a fit to these rows, with the covariance that ``cov_type`` asks for."""
        return FittedModel(self.reader, fit, self._covariance(problem, fit), (self.fingerprint,))

    def _covariance(self, problem: Problem, fit: Fit) -> Covariance:
        estimator, kind = self.estimator, self.estimator.cov_type
        if kind in ("model", "quasi"):
            return model_covariance(fit, kind)
        if kind == "bootstrap":
            resampling = estimator.n_resamples, estimator.random_state, estimator.n_jobs
            return bootstrap_covariance(problem, fit, *resampling, self.survey)
        return sandwich_covariance(problem, fit, kind, self.survey)
