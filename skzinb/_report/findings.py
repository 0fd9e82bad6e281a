"""Say in plain words what is unusual about a fit, and what to do."""

import numpy as np

from skzinb._core import Array
from skzinb._core.options import listing
from skzinb._families.support import COUNTS
from skzinb._features.model_matrix import INTERCEPT, ModelMatrix
from skzinb._model.fitted import FittedModel
from skzinb._solver import Fit

NOT_CONVERGED = (
    "The solver did not reach a verified maximum, so the estimates may be wrong. Raise max_iter, simplify the model, "
    "or choose a link whose range suits y."
)


def _terms(matrix: ModelMatrix, moved: Array) -> str:
    """Name the terms with a moved coefficient; of a category, the levels if they are few."""
    names = []
    for term in matrix.terms:
        columns = np.flatnonzero(moved[term.columns]) + term.columns.start
        few = len(columns) <= 2 and not term.is_curve
        names += [matrix.names[j] for j in columns] if few else [term.name] * bool(len(columns))
    return listing([name for name in names if name != INTERCEPT] or names, 20)


def _rows(count: int) -> str:
    return f"{count} row{'' if count == 1 else 's'}"


def boundary_findings(model: FittedModel) -> list[str]:
    """Return one finding for each way in which the fit is a limit or is not identified."""
    fit, matrices, layout, out = model.fit, model.matrices, model.fit.layout, []
    if fit.observed.zero_share == 1 and fit.family.link.unit_free:
        return ["y is 0 in every row, so the model predicts 0 and no coefficient has an estimate. Check y."]
    if fit.stabilisation is not None and (separated := fit.stabilisation.separated).any():
        out.append(
            f"Separation{' in the mean part' * (len(matrices) > 1)}: the data do not determine "
            f"{_terms(matrices[0], separated)}, as when a level has no events, so those estimates and their intervals "
            "rest on a weak prior. Merge sparse levels, use fewer knots or drop the term."
        )
    if not (fit.aliased.size or fit.diverging.size or fit.has_no_inflation or fit.is_on_boundary):
        return out
    aliased, diverging = fit.moves(fit.aliased), fit.moves(fit.diverging) & fit.converged
    for k, (part, span, matrix) in enumerate(zip(layout.parts, layout.spans, matrices, strict=True)):
        where = f" in the {part.name} part" if len(matrices) > 1 else ""
        if aliased[span].any():
            out.append(
                f"Aliased columns{where}: {_terms(matrix, aliased[span])} (constant, or a combination of one "
                "another). Their separate effects are not estimable; the fit and its predictions are unaffected. "
                "Remove the redundant column (in scikit-learn steps, drop='first' or include_bias=False)."
            )
        if part.latent and fit.has_no_inflation:
            out.append(part.boundary)
        elif diverging[span].any() and part.name == "dispersion":
            out.append(
                f"The data do not determine {_terms(matrix, diverging[span])} in the dispersion part: {part.quantity} "
                "goes to 0 or to infinity in some rows. Simplify that formula, or leave prior='auto'."
            )
        elif diverging[span].any():
            out.append(
                f"Separation{where}: {_terms(matrix, diverging[span])} cannot be estimated, because the likelihood "
                f"rises without end as the coefficients grow{_limit_description(fit, k)}. The other estimates are "
                "those of the limit. Merge sparse levels, use fewer knots or drop the term."
            )
    if fit.n_at_bound:
        out.append(f"In {_rows(fit.n_at_bound)} {fit.family.bound}")
    for at, constant in enumerate(layout.parameters[len(layout.parts) :], layout.n_coefficients):
        if fit.at_zero[at] or diverging[at]:
            out.append(constant.boundary if fit.at_zero[at] else constant.undetermined)
    for t, (_, span) in enumerate(layout.random_spans):
        if diverging[span].any():
            out.append(
                f"The data do not determine the variance of {_spelling(model, t)}, as when two groupings are the "
                "same, or a slope's column does not vary within groups. Simplify it, or leave it out."
            )
        elif fit.singular_terms[t]:
            out.append(_singular_term(model, t))
    return out


def _spelling(model: FittedModel, t: int) -> str:
    """Return a random term as the user gave it."""
    term = model.reader.random_terms[t]
    if not t and model.reader.roles.random_intercept is not None:
        return "random_intercept"
    return term.text + f" in the {model.fit.layout.parts[term.part].name} part" * (len(model.matrices) > 1)


def _singular_term(model: FittedModel, t: int) -> str:
    """Say what it means that a random term has no variance in some direction."""
    (effect, span), term, spelling = model.fit.layout.random_spans[t], model.reader.random_terms[t], _spelling(model, t)
    if not (values := model.fit.params[span])[: effect.width].any():
        how = "" if term.names == [INTERCEPT] else f" in {' or '.join(term.names)}"
        return f"The groups do not differ{how} (their variance is 0): leaving out {spelling} gives the same fit."
    ends = zip(*effect.entries, values, model.fit.at_zero[span] & ~model.fit.undefined[span], strict=True)
    pairs = [
        f"{term.names[a]} and {term.names[j]} have a correlation of {value:+.0f}"
        for j, a, value, end in ends
        if end and j != a
    ]
    return (
        f"In {spelling}, {', '.join(pairs) or 'one effect is a combination of the others'}: the groups differ in fewer "
        "ways than the term has columns. The fit is valid, and a simpler term, or || for |, may do as well."
    )


def stabilisation_note(fit: Fit) -> list[str]:
    """Return the line that says what any prior did."""
    if not fit.priors:
        return []
    parts = " and the ".join(
        f"{fit.layout.parts[prior.part].name} part (sd {prior.sd.item():.2g})"
        if prior.part < len(fit.layout.parts)
        else "dispersion"
        for prior in fit.priors
    )
    reason = "prior='weak' asks for one" if fit.settings.prior == "weak" else "the data alone do not determine the fit"
    return [f"Stabilized by a weak prior on the {parts}, because {reason}; prior=None gives maximum likelihood."]


def _limit_description(fit: Fit, part: int) -> str:
    low, high = fit.at_limit[part]
    if fit.layout.parts[part].name != "zero":
        if fit.family.has_zero_part or not low + high:
            return ""
        kind = f", all of them {'ones' if fit.family.least_count else 'zeros'}" * (fit.family.support is COUNTS)
        return f" and fit {_rows(low + high)} exactly{kind}"
    quantity = fit.layout.parts[part].symbol
    limits = [f"to 0 in {_rows(low)}"] * bool(low) + [f"to 1 in {_rows(high)}, which are predicted 0"] * bool(high)
    caveat = "; exp(coefficient) in the mean part describes only the other rows" if high else ""
    return f": {quantity} goes {' and '.join(limits)}{caveat}" if limits else ""
