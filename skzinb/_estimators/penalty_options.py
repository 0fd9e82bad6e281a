"""Read ``penalty``, ``lam``, ``l1_ratio`` and ``exempt``."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.options import check_choice, suggestion
from skzinb._core.terms import Term
from skzinb._features.table import Table
from skzinb._solver import Request

PENALTIES = None, "ridge", "lasso", "elasticnet", "scad"
# A dispersion part is never penalised.
_PARTS = "mean", "zero"
_CRITERIA = "ebic", "cv"


def check_penalty(estimator: Any) -> None:
    """Refuse the options that a penalty, or its absence, would ignore."""
    check_choice("penalty", estimator.penalty, PENALTIES)
    if estimator.penalty is not None and estimator.cov_type not in ("model", "cluster", "survey"):
        raise ValueError(
            f"A penalised fit has no standard errors, so cov_type={estimator.cov_type!r} has no meaning. Leave it out."
        )


def _by_part(name: str, given: Any, parts: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(parts, given)
    for part in given.keys() - set(parts):
        raise ValueError(f"{name} names the part {part!r}, but this model penalises {' and '.join(map(repr, parts))}.")
    return dict(given)


def _strengths(values: Any) -> Array:
    items = np.ravel(np.array(values, object))
    if not (items.size and all(isinstance(item, Real) and 0 <= float(item) < np.inf for item in items)):
        raise ValueError(
            f"lam={values!r} must be 'auto', 'ebic', 'cv', a number that is 0 or more, a list of those to choose from, "
            "or a dict with one for each part."
        )
    return items.astype(float)


def _exempt(given: Any, terms: dict[str, Sequence[Term]], table: Table) -> dict[str, set[str]]:
    """Return the names of each part's exempt terms."""

    def spelling(name: Any) -> str:
        return "".join(str(table.resolve(name) if isinstance(name, Integral) else name).split())

    out: dict[str, set[str]] = {part: set() for part in terms}
    for part, names in _by_part("exempt", [] if given is None else given, list(terms)).items():
        searched = [terms[part]] if isinstance(given, Mapping) else terms.values()
        for name in [names] if isinstance(names, str | Integral) else names:
            found = {term.name for own in searched for term in own if spelling(term.name) == spelling(name)}
            if not found:
                known = [term.name for own in searched for term in own]
                raise ValueError(f"exempt names {name!r}, which is no term of the model. {suggestion(name, known)}")
            out[part] |= found
    return out


def penalty_request(estimator: Any, terms: Mapping[str, Sequence[Term]], table: Table) -> Request:
    """Return what an estimator asks of its penalty, given the terms of each part."""
    name, lam, parts = estimator.penalty, estimator.lam, [part for part in terms if part in _PARTS]
    share = {"ridge": 0.0, "elasticnet": estimator.l1_ratio}.get(name, 1.0)
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise ValueError(f"l1_ratio={share!r} must be a number from 0 (a ridge) to 1 (a lasso).")
    for term in (term for own in terms.values() for term in own):
        if any(getattr(penalty, "constraints", None) is not None for penalty in term.penalties):
            raise ValueError(f"{term.name} has a shape, which a penalised fit cannot keep. Leave out one or the other.")
    exempt = _exempt(estimator.exempt, {part: terms[part] for part in parts}, table)
    penalised = [
        [term for term in own if term.factors and term.name not in exempt[part]] if part in parts else []
        for part, own in terms.items()
    ]
    # SCAD is for finding the terms, and the others are for predicting.
    criterion, strengths, candidates = "ebic" if name == "scad" else "cv", None, None
    if isinstance(lam, str):
        check_choice("lam (unless a number)", lam, ("auto", *_CRITERIA))
        criterion = criterion if lam == "auto" else lam
    elif isinstance(lam, Mapping) and len(lam) == 1 and lam.keys() <= set(_CRITERIA):
        ((criterion, values),) = lam.items()
        candidates = np.unique(_strengths(values))[::-1]
    elif isinstance(lam, Mapping) or np.ndim(lam) == 0:
        if (given := _by_part("lam", lam, parts)).keys() != set(parts) or any(map(np.ndim, given.values())):
            raise ValueError(f"lam={lam!r} needs one number for {' and one for '.join(map(repr, parts))}.")
        strengths = np.array([_strengths(given.get(part, 0))[0] for part in terms])
    else:
        candidates = np.unique(_strengths(lam))[::-1]
    seed = 0 if estimator.random_state is None else int(np.random.default_rng(estimator.random_state).integers(2**32))
    return Request(name, float(share), list(terms.values()), penalised, strengths, criterion, candidates, seed)
