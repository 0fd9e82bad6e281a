"""The covariance of a fit's parameters, and the one that trusts the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.information import ArrowInformation, DenseInformation, Information
from skzinb._model.survey import Survey
from skzinb._solver import Coordinates, Fit, VarianceUncertainty
from skzinb.exceptions import BoundaryWarning, _warn

# scipy's t distribution is the normal one long before this many degrees of freedom, and fails at infinity.
_NORMAL_DF = 1e10
_BLIND = (
    "What rests on a single cluster or independent row, as its own level does, has no standard error or test "
    "(NaN): the scatter between units says nothing about it."
)
NO_INFERENCE = (
    "A penalised fit has no standard errors, intervals or tests (NaN), since the penalty biases its estimates and the "
    "data chose its terms. Select on half of the rows, and fit selected_ to the other half with penalty=None."
)
_NO_DF = (
    "The survey design leaves no degrees of freedom, so there are no tests or intervals (NaN). The analysed rows need "
    "more sampling units than strata, and under df='residual' more than strata and coefficients."
)


def critical_value(df: Any, level: float) -> Any:
    """Return the multiplier of a two-sided interval."""
    share = (1 + level) / 2
    return np.where(np.isinf(df), special.ndtri(share), special.stdtrit(np.minimum(df, _NORMAL_DF), share))[()]


def p_values(df: Any, statistics: Array) -> Array:
    """Return two-sided p-values."""
    lower = -np.abs(statistics)
    return 2 * (special.ndtr(lower) if np.isinf(df).all() else special.stdtr(np.minimum(df, _NORMAL_DF), lower))


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the parameters of one fit, or of each in a stack.

    It is kept in well-conditioned coordinates, since the variance of a prediction from a year and
    its square would lose its digits in the user's.
    """

    inner: Information
    coordinates: Coordinates
    kind: str = "model"
    # Degrees of freedom of the t reference distribution; infinite for the normal.
    df: Any = np.inf
    description: str = "model-based"
    # A form in the working parameters, positive for the combinations that rest too much on a single sampling unit.
    blind: Array | None = None
    survey: Survey | None = None
    # In a mixed model it gives each combination degrees of freedom of its own, in place of ``df``.
    uncertainty: VarianceUncertainty | None = None

    @property
    def uses_t(self) -> bool:
        return self.uncertainty is not None or bool(np.isfinite(self.df))

    @property
    def gaps(self) -> list[str]:
        """Sentences that say why some standard errors or tests are NaN."""
        if self.kind == "none":
            return [NO_INFERENCE]
        return [_NO_DF] if self.kind == "survey" and self.df <= 0 else [_BLIND] * (self.blind is not None)

    def explain(self, missing: Any) -> None:
        """Warn if results are missing, and the sampling design can be the cause."""
        if self.gaps and np.any(missing):
            _warn(self.gaps[0], BoundaryWarning)

    def why_untestable(self, df: float) -> str:
        """Say why a Wald test of so many hypotheses is NaN."""
        too_many = f"This covariance ({self.description}) has too low a rank for {df:g} hypotheses at once."
        return " ".join(self.gaps) or too_many

    def of(self, contrasts: Array) -> Array:
        """Return the covariance of combinations of the parameters, given as rows."""
        rows = self.coordinates.to_working(contrasts)
        return rows @ self.inner.times(rows.T)

    def std_errors(self, contrasts: Array | None = None) -> Array:
        """Return the standard errors of the combinations, by default of the parameters."""
        rows = self.coordinates.matrix if contrasts is None else self.coordinates.to_working(contrasts)
        variances = self.inner.diagonal() if rows is None else np.vecdot(self.inner.times(rows.T).mT, rows)
        if self.blind is not None:
            unseen = self.blind.diagonal() if rows is None else np.vecdot(rows @ self.blind, rows)
            variances = np.where(unseen > 0, np.nan, variances)
        return np.sqrt(np.maximum(variances, 0))

    def predictor_errors(self, design: Design, span: slice) -> Array:
        """Return one fit's standard errors for the rows of a design on some of the parameters."""
        if self.kind == "none":
            return np.full(design.n_rows, np.nan)
        block: Any = span, span
        if (matrix := self.coordinates.matrix) is not None:
            moved = matrix[span].any(axis=0)
            design, block = design.recombine(matrix[span][:, moved]), np.ix_(moved, moved)
        errors = np.sqrt(design.row_forms(self.inner.dense()[block]).clip(min=0))
        return errors if self.blind is None else np.where(design.row_forms(self.blind[block]) > 0, np.nan, errors)

    def joint_errors(self, rows: Array, added: Array) -> tuple[Array, Any]:
        """Return the errors of combinations of the working parameters with an added variance, and their df."""
        variances = self.inner.form(rows) + added
        unseen = False if self.blind is None else np.vecdot(rows @ self.blind, rows) > 0
        return np.where(unseen, np.nan, np.sqrt(variances.clip(min=0))), self._df(rows, variances)

    def _inverse_df(self, rows: Array, variances: Array, n_hypotheses: int = 1) -> Array:
        """Return Satterthwaite's 1 / df for some working combinations, and that with an allowance for bias."""
        assert self.uncertainty is not None
        rows, variances = rows[:, : len(self.uncertainty.bias)], np.where(variances > 0, variances, np.inf)
        forms = *self.uncertainty.forms, self.uncertainty.bias
        *changes, bias = (np.vecdot(rows @ form, rows) / variances for form in forms)
        # This moves the critical value at the 5% level as far as a variance that much larger would.
        allowance = 2 * bias.clip(min=0) / (special.chdtri(n_hypotheses, 0.05) - n_hypotheses + 2)
        return np.nan_to_num(np.sum(np.square(changes), axis=0) / 2 + allowance * [[0], [1]]).clip(1 / _NORMAL_DF, 1)

    def _df(self, rows: Array, variances: Array) -> Any:
        return self.df if self.uncertainty is None else 1 / self._inverse_df(rows, variances)[1]

    def reference_df(self, contrasts: Array | None = None) -> Any:
        """Return the degrees of freedom of the combinations' t distributions, by default of the parameters'."""
        if self.uncertainty is None:
            return self.df
        rows = self.coordinates.to_working(np.eye(len(self.coordinates.all_sizes)) if contrasts is None else contrasts)
        return self._df(rows, self.inner.form(rows))

    def joint_df(self, contrasts: Array) -> Array:
        """Return the denominator's df in a test of several contrasts, without and with the allowance for bias."""
        rows = self.coordinates.to_working(contrasts)
        rows = (rows / np.sqrt(variances := self.inner.form(rows))[:, None])[variances > 0]
        if self.uncertainty is None or not len(rows):
            return np.full(2, min(self.df, _NORMAL_DF))
        values, vectors = np.linalg.eigh(rows @ self.inner.times(rows.T))
        rows = (vectors / np.sqrt(values)).T[values > 1e-13] @ rows
        return 1 / self._inverse_df(rows, np.ones(len(rows)), len(rows)).mean(axis=1)

    def wald(self, contrasts: Array, differences: Array) -> tuple[float, int, float]:
        """Return the χ² (or where t is used, the F) statistic, its degrees of freedom and p-value."""
        errors = self.std_errors(contrasts)
        if not (len(errors) and np.isfinite(errors).all() and errors.all()):
            return np.nan, len(errors), np.nan
        values, vectors = np.linalg.eigh(self.of(contrasts) / np.outer(errors, errors))
        standardised = self.coordinates.to_working(contrasts) * np.sqrt(self.inner.diagonal()) / errors[:, None]
        rank, rows = np.linalg.matrix_rank(standardised, tol=1e-9), self.coordinates.to_working(contrasts)
        unseen = (
            np.zeros(1)
            if self.blind is None
            else np.linalg.eigvalsh(rows @ self.blind @ rows.T / np.outer(errors, errors))
        )
        # There are fewer clusters or resamples than hypotheses, or some mix of those rests on one unit.
        if values[-rank] < 1e-13 or self.df <= 0 or unseen[-1] > 1e-9 * np.abs(unseen).max():
            return np.nan, rank, np.nan
        statistic = float(((differences / errors @ vectors[:, -rank:]) ** 2 / values[-rank:]).sum())
        if not self.uses_t:
            return statistic, rank, float(special.chdtrc(rank, statistic))
        return statistic / rank, rank, float(special.fdtrc(rank, self.joint_df(contrasts)[1], statistic / rank))


def on_natural_scale(fit: Fit, working: Information) -> Information:
    """Turn a covariance of the working parameters around the reference fit into ``Covariance.inner``."""
    working = fit.widened(working)
    if fit.random:
        jacobian = fit.working_layout.jacobian(fit.working)
        return DenseInformation(jacobian @ working.times(jacobian.mT))
    return working.rescaled(fit.natural_slopes) if fit.layout.constants else working


def no_covariance(fit: Fit) -> Covariance:
    """Return the covariance of a penalised fit, in which everything is NaN."""
    return Covariance(
        ArrowInformation.of_diagonal(np.full(len(fit.params), np.nan)), fit.coordinates, "none", description="none"
    )


def model_covariance(fit: Fit, kind: str = "model") -> Covariance:
    """Return the inverse information times the scale: the family's own, or Pearson's for "quasi"."""
    scale, df, description = fit.scale, fit.family.scale.reference_df(fit.df_residual), "model-based"
    if kind == "quasi":
        scale, df = fit.pearson_scale, fit.df_residual
        description = f"quasi-likelihood, dispersion {np.mean(scale):.4g}"
    uncertainty = None if fit.effects is None else fit.effects.uncertainty
    working = fit.bread.scaled(scale).plus(None if fit.smoothing is None else fit.smoothing.covariance)
    return Covariance(on_natural_scale(fit, working), fit.coordinates, kind, df, description, uncertainty=uncertainty)
