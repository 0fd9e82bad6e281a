"""The record of a varying-coefficient model."""

from dataclasses import dataclass
from typing import Any

from skzinb._core import Array
from skzinb._features.sample import Sample
from skzinb._model.fitted import FittedModel
from skzinb._model.reading import Observations
from skzinb._model.varying_reading import VaryingReader
from skzinb._solver import Components, gaussian_loglik


@dataclass(frozen=True, eq=False, kw_only=True)
class VaryingModel(FittedModel):
    """A Gaussian fit whose terms SCAD selected, with the covariance of its random effects."""

    reader: VaryingReader
    # The variance components, on the columns of W times ``whitener``, which are orthonormal.
    components: Components
    whitener: Array
    # How they were found.
    method: str
    # The λ that was used.
    strength: float
    # For each λ that was tried, a row with that λ, the criterion and each term's root mean square.
    path: Array

    @property
    def title(self) -> str:
        return "Varying-coefficient mixed model"

    @property
    def random_covariance(self) -> Array:
        """The covariance D of the random effects."""
        return self.whitener @ self.components.ratio @ self.whitener.T * self.components.variance

    @property
    def selected(self) -> list[str]:
        return [term.name for _, term, columns in self.terms[1:] if self.fit.params[columns].any()]

    def observe(self, table: Any, y: Any, sample_weight: Any = None) -> Observations:
        if sample_weight is not None:
            raise ValueError("VaryingCoefficientRegressor takes no sample_weight.")
        return super().observe(table, y)

    def mean_loglik(self, seen: Observations) -> float:
        subjects = self.reader.subjects(Sample(seen.table), self.whitener)[1]
        residuals = seen.y - self.reader.design(seen.table).dot(self.fit.params[None])[0]
        return gaussian_loglik(subjects, self.components, residuals) / len(residuals)
