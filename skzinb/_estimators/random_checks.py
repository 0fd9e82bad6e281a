"""Find an estimator's random terms, and refuse those that the model or the rows cannot support."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from skzinb._core.random_effects import RandomEffect
from skzinb._families import MEAN, Family, Scaled
from skzinb._families.glm import PowerVariance
from skzinb._features.expansion import WrittenRandom
from skzinb._features.formula import read_random_terms
from skzinb._features.random_terms import RandomTerm
from skzinb._features.sample import Sample
from skzinb._features.table import Table
from skzinb._model.reading import Roles

# A column of which the earlier ones leave less than this share is their combination.
_ALIASED = 1e-11


def written_random_terms(formulas: list[Any], roles: Roles, table: Table) -> list[list[WrittenRandom]]:
    """Return each part's random terms. A zero part that copies the mean part leaves them out."""
    mean, *others = (read_random_terms(formula, table) for formula in formulas)
    shorthand = [] if roles.random_intercept is None else [WrittenRandom(((),), (roles.random_intercept,))]
    return [[*shorthand, *mean], *others]


def mixed_family(family: Family) -> Family:
    """Return the family whose likelihood the random effects are integrated out of."""
    if not family.scale.has_likelihood:
        raise ValueError(f"Random effects need a likelihood, which {family.title} lacks. Use family='negbin'.")
    return Scaled(family) if isinstance(family, PowerVariance) else family


def check_random_terms(terms: tuple[RandomTerm, ...], family: Family, sample: Sample) -> None:
    """Refuse a term whose variance nothing could tell."""
    seen = set()
    for term in terms:
        name, count = term.grouping.name, term.grouping.n_levels
        if count < 2:
            raise ValueError(
                f"The random effect {term.text} needs two or more groups, and {name!r} has one in {sample.n_rows} "
                "sample(s). Leave it out."
            )
        if family.is_scaled and term.part == MEAN and count >= max(sample.n, sample.n_rows):
            raise ValueError(
                f"Each level of {name!r} has one row, so {term.text} cannot be told from y's own scatter. Drop it."
            )
        for key in ((term.part, term.grouping, column) for column in term.names):
            if key in seen:
                raise ValueError(
                    f"The random effect of {key[-1]} by {name!r} is in the model twice. Keep one: a second term "
                    f"leaves out its intercept as (0 + x | {name}), and random_intercept= counts as (1 | {name})."
                )
            seen.add(key)


def random_effect(term: RandomTerm, table: Table, unit: float) -> RandomEffect:
    """Return a term as the solver has it, in a basis of orthogonal columns. The mean part's have this size."""
    columns, unit = term.values(table), unit if term.part == MEAN else 1.0
    root = np.linalg.qr(columns.T, mode="r") / np.sqrt(table.n_rows)
    left = np.pad(np.abs(root.diagonal()), (0, len(columns) - len(root)))
    if (aliased := ~(left > _ALIASED * np.abs(columns).max(axis=1))).any():
        raise ValueError(
            f"In the random effect {term.text}, {term.names[aliased.argmax()]} is constant or a combination of the "
            "other columns. Leave it out."
        )
    return RandomEffect(term.part, solve_triangular(root, np.diag(np.sign(root.diagonal()) * unit)))
