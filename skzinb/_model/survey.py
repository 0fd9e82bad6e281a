"""A survey's strata: how many units each has, and what their scatter is worth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.options import check_choice, listing


@dataclass(frozen=True)
class SurveyOptions:
    """The entries of ``survey_options``."""

    fpc: Any = None
    lonely_psu: str = "fail"
    df: str = "design"

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Read and check an estimator's."""
        if (given := getattr(estimator, "survey_options", None)) is None:
            return cls()
        if not isinstance(given, Mapping):
            raise ValueError(f"survey_options must be a dict such as {{'lonely_psu': 'adjust'}}, not {given!r}.")
        for key in given:
            check_choice("The key of survey_options", key, list(cls.__annotations__))
        out = cls(**given)
        check_choice("lonely_psu", out.lonely_psu, ("fail", "adjust", "average", "certainty", "remove"))
        check_choice("df", out.df, ("design", "residual"))
        return out


@dataclass(frozen=True, eq=False)
class Survey:
    """The strata that have analysed rows, by their codes."""

    # Each one's sampling units, with those whose rows have no weight.
    n_units: Array
    # The share of its population's units that were not sampled.
    unsampled: Array
    lonely_psu: str = "fail"
    df_rule: str = "design"

    @classmethod
    def of(
        cls, pieces: list[pd.DataFrame], labels: list[Any] | None, column: str | None, options: SurveyOptions
    ) -> Self:
        """Count the ``Reader.sampling_units`` of each partition. ``labels`` are those of the strata in ``column``."""

        def refuse(bad: Array, fault: str) -> None:
            if bad.any():
                named = listing(label for label, chosen in zip(labels or [], bad, strict=False) if chosen)
                raise ValueError(f"{'The sample' if labels is None else f'Stratum {named} of {column!r}'} {fault}")

        units = pd.concat(pieces)
        units = units.drop_duplicates().assign(count=1.0) if "unit" in units else units
        strata, sizes, counts = (units[name].to_numpy()[units["stratum"] >= 0] for name in ("stratum", "fpc", "count"))
        n_units = np.bincount(strata, counts)
        population = np.zeros(len(n_units))
        population[strata] = sizes
        refuse(np.bincount(strata, sizes != population[strata]) > 0, f"has several values of the fpc {options.fpc!r}.")
        sampled = population if (population <= 1).all() else n_units / population
        cure = "It is the number of units in the stratum's population, or the share of them that was sampled."
        refuse(~((sampled >= 0) & (sampled <= 1)), f"has an impossible fpc in {options.fpc!r}. {cure}")
        out = cls(n_units, 1 - sampled, options.lonely_psu, options.df)
        if options.lonely_psu == "fail" or (options.lonely_psu == "average" and out.lonely.all()):
            refuse(
                out.lonely,
                "has only one sampling unit, so no variance. Merge it with a similar stratum, or set "
                "survey_options={'lonely_psu': 'adjust'}. For a subpopulation, keep all the rows and give the others a "
                "weight of 0.",
            )
        return out

    @property
    def lonely(self) -> Array:
        """Which strata have a single unit that is not their whole population."""
        return (self.n_units < 2) & (self.unsampled > 0)

    @property
    def centring(self) -> Array:
        """What takes a stratum's total to the centre that its units scatter around. A lone unit's is 0."""
        return np.where(self.n_units < 2, 0, 1 / self.n_units)

    @property
    def factors(self) -> Array:
        """What multiplies each stratum's sum of squares."""
        several = self.n_units / np.maximum(self.n_units - 1, 1)
        out = self.unsampled * np.where(self.n_units < 2, self.lonely_psu == "adjust", several)
        return out / (1 - self.lonely.mean()) if self.lonely_psu == "average" else out
