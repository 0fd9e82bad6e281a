"""Say in plain words what is unusual about a fit, and what to do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skzinb._core import Array
from skzinb._core.options import listing
from skzinb._features.matrix import INTERCEPT, ModelMatrix
from skzinb._solver.record import Fit


def _terms(matrix: ModelMatrix, moved: Array) -> str:
    """Name the terms with a moved coefficient; of a category, the levels if they are few."""
    names = []
    for term in matrix.terms:
        own = np.flatnonzero(moved[term.columns]) + term.columns.start
        names += [matrix.names[j] for j in own] if len(own) <= 2 and not term.is_curve else [term.name] * bool(len(own))
    return listing([name for name in names if name != INTERCEPT] or names, 20)


def _rows(count: int) -> str:
    return f"{count} row{'' if count == 1 else 's'}"


def boundary_findings(fit: Fit, matrices: Sequence[ModelMatrix]) -> list[str]:
    """Return one finding for each way in which the fit is a limit or is not identified."""
    family, out = fit.family, []
    if fit.zero_share == 1 and family.unit_free:
        return ["y is 0 in every row, so the model predicts 0 and no coefficient has an estimate. Check y."]
    if fit.stabilisation is not None and (separated := fit.stabilisation.separated).any():
        out.append(
            f"Separation{' in the mean part' * (len(matrices) > 1)}: the data do not determine "
            f"{_terms(matrices[0], separated)}, as when a level has no events, so those estimates and their intervals "
            "rest on a weak prior. Merge sparse levels, use fewer knots or drop the term."
        )
    if not (fit.aliased.size or fit.diverging.size or fit.has_no_inflation or fit.at_zero.any()):
        return out
    aliased, diverging = fit.moves(fit.aliased), fit.moves(fit.diverging) & fit.converged
    for k, (part, span, matrix) in enumerate(zip(family.parts, fit.spans, matrices, strict=True)):
        where = f" in the {part} part" if len(matrices) > 1 else ""
        if aliased[span].any():
            out.append(
                f"Aliased columns{where}: {_terms(matrix, aliased[span])} (constant, or a combination of one "
                "another). Their separate effects are not estimable; the fit and its predictions are unaffected. "
                "Remove the redundant column (in scikit-learn steps, drop='first' or include_bias=False)."
            )
        if k == 1 and fit.has_no_inflation:
            out.append("There are no excess zeros: CountGLMRegressor gives the same fit.")
        elif diverging[span].any():
            out.append(
                f"Separation{where}: {_terms(matrix, diverging[span])} cannot be estimated, because the likelihood "
                f"rises without end as the coefficients grow{_limit_description(fit, k)}. The other estimates are "
                "those of the limit. Merge sparse levels, use fewer knots or drop the term."
            )
    at = fit.spans[-1].stop
    if family.has_alpha and fit.at_zero[at]:
        out.append("There is no overdispersion (alpha = 0): family='poisson' gives the same fit.")
    elif family.has_alpha and diverging[at]:
        out.append("The data do not determine alpha. Try family='poisson' or a simpler model.")
    if fit.n_nodes and fit.at_zero[-1]:
        out.append("The groups do not differ (their variance is 0): leaving out random_intercept gives the same fit.")
    elif fit.n_nodes and diverging[-1]:
        out.append("The data do not determine the variance of the random intercept. Leave it out.")
    return out


def stabilisation_note(fit: Fit) -> list[str]:
    """Return the line that says what any prior did."""
    if not fit.priors:
        return []
    parts = " and the ".join(f"{fit.family.parts[own.part]} part (sd {own.sd.item():.2g})" for own in fit.priors)
    reason = "prior='weak' asks for one" if fit.prior == "weak" else "the data alone do not determine the fit"
    return [f"Stabilized by a weak prior on the {parts}, because {reason}; prior=None gives maximum likelihood."]


def _limit_description(fit: Fit, part: int) -> str:
    low, high = fit.at_limit[part]
    if part == 0:
        if len(fit.spans) > 1 or not low + high:
            return ""
        return f" and fit {_rows(low + high)} exactly" + (", all of them zeros" if fit.family.is_count else "")
    quantity = "pi" if fit.family.is_mixture else "P(Y = 0)"
    limits = [f"to 0 in {_rows(low)}"] * bool(low) + [f"to 1 in {_rows(high)}, which are predicted 0"] * bool(high)
    caveat = "; exp(coefficient) in the mean part describes only the other rows" if high else ""
    return f": {quantity} goes {' and '.join(limits)}{caveat}" if limits else ""
