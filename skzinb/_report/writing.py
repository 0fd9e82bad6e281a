"""Write a fitted model up as a summary."""

from dataclasses import replace
from functools import singledispatch
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from skzinb._core.options import check_level
from skzinb._families.support import COUNTS
from skzinb._model.fitted import FittedModel
from skzinb._model.varying import VaryingModel
from skzinb._report.findings import NOT_CONVERGED, boundary_findings, stabilisation_note
from skzinb._report.random_tables import effects_table, variance_tables
from skzinb._report.summary import Summary, coefficient_table

# Overdispersion is mentioned if it is both this large, and this far beyond chance.
_NOTABLE_DISPERSION, _NOTABLE_P_VALUE = 1.2, 1e-3


def parameter_table(model: FittedModel, level: float, exponentiate: bool) -> pd.DataFrame:
    """Return the tidy table of a model's parameters."""
    df, is_constant = model.covariance.reference_df(), model.fit.layout.is_constant
    return coefficient_table(*model.labels, model.estimates, model.std_errors, df, level, exponentiate, is_constant)


@singledispatch
@np.errstate(all="ignore")
def summarise(model: FittedModel, level: float, exponentiate: bool) -> Summary:
    """Return the summary of a model."""
    check_level(level)
    fit, covariance, ratios = model.fit, model.covariance, {part.name: part.ratio for part in model.fit.layout.parts}
    if exponentiate and ratios["mean"] is None:
        raise ValueError(f"exp(coefficient) is no ratio in this model ({fit.family.title}). Use marginal_effects.")
    in_curve, curves = np.zeros(len(fit.params), bool), list[tuple[str, str, float, float, float]]()
    ranks = []
    for part, term, columns in (item for item in model.terms if item[1].is_curve):
        in_curve[columns] = True
        if fit.selection is not None:
            curves += [(part, term.name, term.width, np.nan, np.nan)] * bool(fit.params[columns].any())
            continue
        pieces = [smooth.columns for smooth in fit.smooths if columns.start <= smooth.columns.start < columns.stop]
        for piece in pieces or [columns]:
            name = term.name if len(pieces) < 2 else model.labels[1][piece.start].replace("[1]:", ":", 1)
            curves.append((part, name, *model.term_test(piece)))
            ranks.append(model.reference_df(piece))
    notes = fit.family.explanation()
    if fit.layout.has_dispersion_part:
        notes.append(f"The dispersion part is log({fit.layout.parts[-1].quantity}).")
    notes.append(f"Standard errors: {covariance.description}." if fit.selection is None else _selection_note(model))
    if fit.selection is not None:
        in_curve |= (fit.params == 0) & ~fit.layout.is_constant
    elif curves:
        notes.append("Each curve is tested against a flat one; curve() gives its values.")
    notes += [
        f"The basis of {name}{f' in the {part} part' * (len(fit.layout.parts) > 1)} is too small for the data: the "
        "residuals have a pattern that it cannot follow. Raise its n_knots, and question any shape that it was given."
        for part, name in model.coarse_terms
    ]
    if fit.unrestricted is not None:
        notes.append("The variances are REML's. AIC and BIC are those of maximum likelihood, so that they compare.")
    summary = Summary(
        title=model.title,
        table=parameter_table(model, level, exponentiate),
        curve_tests=curves,
        curve_ranks=[rank or curve[2] for rank, curve in zip(ranks, curves, strict=False)] if any(ranks) else (),
        statistics=_statistics(model) | _deviances(model) | _design_df(model),
        notes=notes + stabilisation_note(fit) + boundary_findings(model) + _cautions(model) + _gaps(model, curves),
        level=level,
        statistic_name="" if fit.selection else "t" if covariance.uses_t else "z",
        estimate_names={part: ratio or "exp(estimate)" for part, ratio in ratios.items()} if exponentiate else {},
        in_curve=in_curve,
        n_coefficients=fit.layout.n_coefficients,
    )
    if not fit.random:
        return summary
    sds, correlations = variance_tables(model, summary.table)
    df = None if covariance.uncertainty is None else covariance.reference_df()
    return replace(
        summary,
        reference_df=df,
        random_sds=sds,
        random_correlations=correlations,
        group_effects=effects_table(model, level),
    )


def _selection_note(model: FittedModel) -> str:
    selection, parts = model.fit.selection, model.fit.layout.parts[: model.fit.family.dispersion_place]
    assert selection is not None
    each = []
    for part, strength, names in zip(parts, selection.strengths, selection.names, strict=False):
        kept = len({term.name for term in model.kept_terms(part.name)}.intersection(names))
        each.append(
            f"lam = {strength:.3g} kept {kept} of {len(names)} terms" + f" in the {part.name} part" * (len(parts) > 1)
        )
    chosen = {None: "", "cv": ", tuned by cross-validation", "ebic": ", tuned by the extended BIC"}[selection.criterion]
    prior = " A weak prior keeps the estimates finite; prior=None leaves it out." * selection.is_stabilised
    return (
        f"Penalty {selection.penalty!r}{chosen}: {', and '.join(each)}. The others are exactly 0, and not shown.{prior}"
    )


def _gaps(model: FittedModel, curves: list[tuple[str, str, float, float, float]]) -> list[str]:
    """Say why the covariance leaves standard errors or tests out."""
    untested = [df for *_, df, _, p_value in curves if np.isnan(p_value) and model.fit.estimable.all()]
    return [model.covariance.why_untestable(max(untested))] if untested else model.covariance.gaps


def _cautions(model: FittedModel) -> list[str]:
    fit, out = model.fit, [NOT_CONVERGED] * (not model.fit.converged)
    fixed_variance = not (fit.family.scale.estimated or "dispersion" in fit.layout) and model.covariance.kind == "model"
    if fixed_variance and fit.family.support is COUNTS and (dispersion := fit.pearson_scale) > _NOTABLE_DISPERSION:
        beyond_chance = special.chdtrc(fit.df_residual, dispersion * fit.df_residual) < _NOTABLE_P_VALUE
        families = "family='negbin'" + ", family='quasipoisson'" * (not fit.family.least_count)
        out += beyond_chance.item() * [
            f"The data are overdispersed (Pearson dispersion {dispersion:.3g}), so these standard errors "
            f"are too small. Use {families} or cov_type='HC3'."
        ]
    return out


def _statistics(model: FittedModel) -> dict[str, float]:
    fit = model.fit
    out = {"n": fit.observed.n}
    if fit.effects is not None and len({term.grouping for term in model.reader.random_terms}) < 2:
        out["n_groups"] = len(fit.effects.terms[0].modes) or np.nan
    return out | {"loglik": float(model.loglik), "df": float(fit.df), "aic": float(model.aic), "bic": float(model.bic)}


def _design_df(model: FittedModel) -> dict[str, float]:
    is_survey = model.covariance.kind == "survey" and model.covariance.survey is not None
    return {"df_residual": float(model.df_residual), "df_null": np.nan} if is_survey else {}


def _deviances(model: FittedModel) -> dict[str, float]:
    """Return what R's summary of a GLM adds."""
    fit, has_intercept = model.fit, model.matrices[0].has_intercept
    if not fit.is_glm or fit.statistics is None:
        return {}
    null, deviance, df_null = fit.statistics.null_deviance, fit.deviance, fit.observed.n - has_intercept
    out = {"null_deviance": null, "df_null": df_null, "deviance": deviance, "df_residual": fit.df_residual}
    if "dispersion" not in fit.layout:
        out["dispersion"] = model.scale
    if fit.family.scale.is_residual_variance and null > 0 and fit.df_residual > 0:
        out |= {"sigma": np.sqrt(fit.scale), "r_squared": 1 - deviance / null}
        out["adj_r_squared"] = 1 - fit.scale / (null / df_null)
        if (df := df_null - fit.df_residual) > 1e-8 and fit.scale > 0 and fit.selection is None:
            statistic = (null - deviance) / df / fit.scale
            p_value = special.fdtrc(df, fit.df_residual, statistic)
            if model.covariance.kind not in ("model", "quasi"):
                _, statistic, p_value = model.term_test(slice(int(has_intercept), None))
                statistic /= df if np.isinf(model.covariance.df) else 1
            out |= {"f_statistic": statistic, "f_df": df, "f_p_value": p_value}
    return {key: float(value) for key, value in out.items()}


def _variance_components(model: VaryingModel) -> dict[str, float]:
    names, subject, matrix = model.reader.random.names, model.reader.subject, model.random_covariance
    spreads = np.sqrt(matrix.diagonal())
    out = {f"sd({name} | {subject})": sd for name, sd in zip(names, spreads, strict=True)}
    for (i, first), (j, second) in combinations(enumerate(names), 2):
        out[f"cor({first}, {second} | {subject})"] = matrix[i, j] / (spreads[i] * spreads[j])
    return ({} if subject is None else out) | {"sd(residual)": np.sqrt(model.components.variance)}


@summarise.register
@np.errstate(all="ignore")
def _summarise_varying(model: VaryingModel, level: float, exponentiate: bool) -> Summary:
    check_level(level)
    if exponentiate:
        raise ValueError("exp(coefficient) is no ratio in a VaryingCoefficientRegressor.")
    params, covariance, basis, (terms,) = model.fit.params, model.covariance, model.reader.basis, model.reader.terms
    linear, components = [term for term in terms if term.width and not term.is_curve], _variance_components(model)
    at = np.array([term.columns.start for term in linear], int)
    errors = np.append(np.where(params[at] != 0, model.std_errors[at], np.nan), np.full(len(components), np.nan))
    parts = ["mean"] * len(linear) + ["dispersion"] * len(components)
    names, estimates = [*(term.name for term in linear), *components], np.append(params[at], list(components.values()))
    curves: list[tuple[str, str, float, float, float]] = []
    for term in (term for term in terms if term.is_curve):
        test = model.term_test(term.columns) if params[term.columns].any() else (0, np.nan, np.nan)
        curves.append(("mean", f"{term.name}({model.reader.time})", int(test[0]), *test[1:]))
    notes = [
        f"Splines of degree {basis.degree} on {len(basis.knots)} knots. Variance components: {model.method}. "
        f"Standard errors: {covariance.description}.",
        "Each curve is tested against zero; curve() gives its values.",
    ]
    if model.strength:
        notes.append(
            f"SCAD with lam = {model.strength:.3g} kept {', '.join(model.selected) or 'no term'}; the rest are exactly "
            "0. Standard errors and tests do not allow for this selection."
        )
    return Summary(
        title=model.title,
        table=coefficient_table(
            parts, names, estimates, errors, covariance.df, level, False, np.equal(parts, "dispersion")
        ),
        curve_tests=curves,
        statistics=_statistics(model),
        notes=notes + covariance.gaps,
        level=level,
        statistic_name="z" if np.isinf(covariance.df) else "t",
        estimate_names={},
        in_curve=np.zeros(len(names), bool),
    )
