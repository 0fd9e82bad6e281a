"""From an estimator's options and its training rows to the solver's problem, and on to the fitted model."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.options import check_choice, check_whole
from skzinb._estimators.design_checks import check_variance_options, has_survey_design, warn_of_sampling_weights
from skzinb._estimators.penalty_options import check_penalty, penalty_request
from skzinb._estimators.random_checks import check_random_terms, mixed_family, random_effect, written_random_terms
from skzinb._estimators.sources import Source
from skzinb._families import Family, Heteroscedastic
from skzinb._families.glm import PowerVariance
from skzinb._features.expansion import WrittenRandom
from skzinb._features.formula import read_random_terms, read_terms
from skzinb._features.limits import MAX_PENALISED_WIDTH, MAX_WIDTH
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.random_terms import learn_random_terms
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table
from skzinb._model.covariance import Covariance, model_covariance, no_covariance
from skzinb._model.fingerprint import fingerprint
from skzinb._model.fitted import FittedModel
from skzinb._model.reading import Reader, Roles
from skzinb._model.survey import Survey, SurveyOptions
from skzinb._report.bootstrap import bootstrap_covariance
from skzinb._report.sampling import check_units
from skzinb._report.sandwich import sandwich_covariance
from skzinb._solver import (
    Fit,
    Problem,
    Request,
    Settings,
    WideProblem,
    fit_penalised,
    fitting,
    nodes_for,
    predictor_unit,
)


def _has_dispersion_formula(estimator: Any, table: Table) -> bool:
    if (formula := estimator.dispersion) is None or (isinstance(formula, str) and formula == "1"):
        return False
    return bool(read_random_terms(formula, table)) or read_terms(formula, table, table.names) != ((),)


def _with_dispersion_part(family: Family) -> Family:
    """Return the family that has the dispersion as a parameter."""
    if isinstance(family, PowerVariance):
        return Heteroscedastic(family)
    if len(family.parameters) == family.dispersion_place:
        other = "betabinomial" if family.support.bounded else "negbin"
        raise ValueError(f"This model ({family.title}) has no dispersion to give a formula. Use family={other!r}.")
    return family


def _settings(estimator: Any, family: Family, *, has_dispersion_part: bool) -> Settings:
    prior, n_starts = estimator.prior, getattr(estimator, "n_starts", "auto")
    check_choice("prior", prior, ("auto", "weak", None))
    # Otherwise only a response with zeros, on a log-like scale, can need a prior.
    if not (has_dispersion_part or (family.link.unit_free and family.support.has_zeros)):
        if prior == "weak":
            raise ValueError(
                f"prior='weak' is for a response with zeros, under a logit, probit, cloglog or log link; this "
                f"model ({family.title}) has none. Leave prior='auto'."
            )
        prior = None
    n_starts = None if n_starts == "auto" else check_whole("n_starts (unless 'auto')", n_starts, 1, 10_000)
    check_choice("variance_components", method := getattr(estimator, "variance_components", "ml"), ("reml", "ml"))
    max_iter = check_whole("max_iter", estimator.max_iter, 1)
    are_sampled = estimator.weights is not None and estimator.cov_type not in ("model", "quasi")
    return Settings(prior, max_iter, n_starts, family.is_normal and method == "reml", are_sampled)


def _learn(estimator: Any, family: Family, roles: Roles, sample: Sample, random: list[list[WrittenRandom]]) -> Reader:
    """Learn levels and knots for each part. ``random`` has each one's random terms."""
    options = SplineOptions(estimator.n_knots, estimator.degree, estimator.knots)
    options.check()
    taken = {*vars(roles).values(), *(name for terms in random for term in terms for name in term.grouping)}
    free = [name for name in sample.table.names if name not in taken]
    unknown = estimator.handle_unknown
    most = MAX_WIDTH if estimator.penalty is None else MAX_PENALISED_WIDTH
    learn = partial(ModelMatrix.learn, sample=sample, options=options, free=free, handle_unknown=unknown, most=most)
    parts = family.parameters[: len(random)]
    matrices = [learn(estimator.mean)]
    for formula in (getattr(estimator, part.name) for part in parts[1:]):
        matrices.append(matrices[0].without_offsets() if formula is None else learn(formula))

    unit, is_survey = 1.0, estimator.cov_type == "survey"
    if is_survey and roles.weights is not None:
        weights, frequency = sample.numbers(ast.Name(roles.weights), {})
        unit = float(np.average(weights, weights=frequency))
    in_mean_only = getattr(estimator, "exposure_parts", "both") == "mean"
    exposures = tuple(0 if k and in_mean_only else part.exposure for k, part in enumerate(parts))
    are_precisions = family.without_scale().scale.estimated and not is_survey
    reader = Reader(roles, tuple(matrices), {}, unit, exposures, are_precisions)
    if not any(random):
        return reader
    check_random_terms(terms := learn_random_terms(random, sample, options, unknown), family, sample)
    return reader.with_random_terms(terms, sample.table)


def _survey(estimator: Any, source: Source, reader: Reader) -> Survey:
    reader = reader.with_levels(source.sample, "strata")
    units = source.map(replace(reader, matrices=()).sampling_units)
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
    request: Request | None = None

    @classmethod
    def of(cls, estimator: Any, source: Source) -> Training:
        family, roles = source.family, source.roles
        if has_dispersion_part := _has_dispersion_formula(estimator, source.table):
            family = _with_dispersion_part(family)
        parts = family.parameters[: family.dispersion_place + has_dispersion_part]
        formulas = [getattr(estimator, part.name) for part in parts]
        if is_mixed := any(random := written_random_terms(formulas, roles, source.table)):
            source.require_memory("A random effect")
            family = mixed_family(family)
        settings = _settings(estimator, family, has_dispersion_part=has_dispersion_part)
        check_penalty(estimator)
        check_variance_options(estimator, family, roles, is_mixed=is_mixed)
        warn_of_sampling_weights(estimator, source)
        if roles.exposure is not None and not family.link.is_multiplicative:
            raise ValueError("An exposure multiplies the mean, which needs link='log'. Use offset= otherwise.")
        reader = _learn(estimator, family, roles, source.sample, random)
        rows = source.rows(reader)
        if not np.isfinite(known := rows.sum(fingerprint)).all():
            source.refuse_missing(reader)
        if is_mixed and estimator.cov_type != "model":
            check_units(rows.local("A random effect").whole)
        unit = predictor_unit(family, rows)
        effects = tuple(random_effect(term, source.sample.table, unit) for term in reader.random_terms)
        if estimator.penalty is not None:
            wide = WideProblem.unconditioned(
                family, rows, replace(settings, restricted=False), effects, nodes_for(family, effects)
            )
            terms = {part.name: own for part, own in zip(parts, reader.terms, strict=True)}
            return cls(estimator, source, reader, wide, known, None, penalty_request(estimator, terms, source.table))
        penalties = [matrix.penalties for matrix in reader.matrices]
        problem = Problem.of(family, rows, penalties, settings, effects, nodes_for(family, effects))
        is_survey = has_survey_design(estimator.cov_type, roles, is_mixed=is_mixed)
        survey = _survey(estimator, source, reader) if is_survey else None
        return cls(estimator, source, reader, problem, known, survey)

    def fit(self, problem: Problem) -> Fit:
        """Fit these rows, or a single other response on them."""
        if self.request is not None and isinstance(problem, WideProblem):
            return fit_penalised(problem, self.request)
        return fitting.fit(problem, intercept=self.reader.matrices[0].has_intercept)

    def model(self, problem: Problem, fit: Fit) -> FittedModel:
        """Return the model of a fit to these rows, with the covariance that ``cov_type`` asks for."""
        return FittedModel(self.reader, fit, self._covariance(problem, fit), (self.fingerprint,))

    def _covariance(self, problem: Problem, fit: Fit) -> Covariance:
        estimator, kind = self.estimator, self.estimator.cov_type
        if fit.selection is not None:
            return no_covariance(fit)
        if kind in ("model", "quasi"):
            return model_covariance(fit, kind)
        if kind == "bootstrap":
            resampling = estimator.n_resamples, estimator.random_state, estimator.n_jobs
            return bootstrap_covariance(problem, fit, *resampling, self.survey)
        return sandwich_covariance(problem, fit, kind, self.survey)
