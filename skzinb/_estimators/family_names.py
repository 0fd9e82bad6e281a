"""Turn the name of a family into the family, or say which estimator has it."""

from typing import Any

from skzinb._core.options import check_choice
from skzinb._families import FAMILIES, Count, Family
from skzinb._families.base import family_names
from skzinb._families.binomial import Proportion
from skzinb._families.glm import Linked

# The positive families of a two-part model.
AMOUNTS = "gamma", "lognormal"


def check_family(name: Any, choices: list[str]) -> None:
    """Refuse a family that is not among an estimator's choices."""
    homes = {
        "CountGLMRegressor": family_names(Count),
        "GLMRegressor": family_names(Linked),
        "HurdleRegressor": AMOUNTS,
    }
    if name not in choices and (others := [f"{home}(family={name!r})" for home in homes if name in homes[home]]):
        raise ValueError(f"This estimator has no family={name!r}. Use {' or '.join(others)}.")
    check_choice("family", name, choices)


def check_trials(family: Family, trials: Any, *, are_needed: bool) -> None:
    """Refuse trials for a family that has none, and their absence where they ``are_needed``."""
    if trials is not None and not family.support.bounded:
        raise ValueError(
            f"trials is the denominator of family='binomial' or 'betabinomial'; the {family.label} family has none."
        )
    if trials is None and family.support.bounded and are_needed:
        raise ValueError(f"This {family.label} model needs trials=, the column of X that holds the most that y can be.")


def discrete_names() -> list[str]:
    """Return the families whose zeros can be inflated or replaced."""
    return [*(name for name in family_names(Count) if FAMILIES[name].scale.has_likelihood), *family_names(Proportion)]


def discrete_family(name: str, trials: Any) -> Family:
    """Return one of those."""
    check_family(name, discrete_names())
    kind = FAMILIES[name]
    check_trials(family := kind("logit") if kind.support.bounded else kind(), trials, are_needed=True)
    return family
