"""A fit record with its names and covariance, and how it is written up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.options import check_level
from skzinb._core.structured import rescaled
from skzinb._families import Family
from skzinb._features.matrix import ModelMatrix, Term
from skzinb._report.covariance import Covariance
from skzinb._report.findings import boundary_findings, stabilisation_note
from skzinb._report.summary import Summary, coefficient_table
from skzinb._solver.record import Fit

NOT_CONVERGED = (
    "The solver did not reach a verified maximum, so the estimates may be wrong. Raise max_iter, simplify the model, "
    "or choose a link whose range suits y."
)


def parameter_labels(
    family: Family, matrices: tuple[ModelMatrix, ...], group: str | None
) -> tuple[list[str], list[str]]:
    """Return the part and the name of each parameter."""
    scalars = ["alpha"] * family.has_alpha + [f"sd({group})"] * (group is not None)
    names = [*(matrix.names for matrix in matrices), scalars]
    parts = ([part] * len(own) for part, own in zip((*family.parts, "dispersion"), names, strict=True))
    return list(chain(*parts)), list(chain(*names))


@dataclass(frozen=True, eq=False)
class Result:
    """A fit with its covariance and the names of its parameters.

    Attributes
    ----------
    group : str or None
        The column of the random intercept.
    """

    fit: Fit
    covariance: Covariance
    matrices: tuple[ModelMatrix, ...]
    group: str | None = None

    @property
    def title(self) -> str:
        return self.fit.family.title + (f", random intercept by {self.group}" if self.fit.n_nodes else "")

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The part and the name of each parameter."""
        return parameter_labels(self.fit.family, self.matrices, self.group)

    @property
    def terms(self) -> list[tuple[str, Term, slice]]:
        """Each term with its part and its place among all the parameters."""
        return [
            (part, term, slice(span.start + term.columns.start, span.start + term.columns.stop))
            for part, matrix, span in zip(self.fit.family.parts, self.matrices, self.fit.spans, strict=True)
            for term in matrix.terms
        ]

    @property
    def curves(self) -> list[tuple[str, Term, slice]]:
        """The same for the spline terms."""
        return [own for own in self.terms if own[1].is_curve] if any(own.has_curves for own in self.matrices) else []

    @property
    def estimates(self) -> Array:
        return np.where(self.fit.estimable | self.fit.at_zero, self.fit.params, np.nan)

    @property
    def std_errors(self) -> Array:
        return np.where(self.fit.estimable, self.covariance.std_errors(), np.nan)

    @property
    def aic(self) -> float:
        df = self.fit.df
        if self.covariance.kind == "survey":
            # Lumley and Scott's design-based AIC counts each parameter by its design effect.
            model = self.fit.bread * np.outer(self.fit.slopes, self.fit.slopes) * self.fit.scale
            size = np.sqrt(model.diagonal()) + 1e-300
            design = self.covariance.inner - rescaled(self.fit.widened(np.zeros(model.shape)), self.fit.slopes)
            effects = np.linalg.pinv(model / np.outer(size, size), hermitian=True) * design / np.outer(size, size)
            df += effects.sum() - np.linalg.matrix_rank(model / np.outer(size, size))
        return -2 * self.fit.loglik + 2 * df

    @property
    def bic(self) -> float:
        return np.nan if self.covariance.kind == "survey" else -2 * self.fit.loglik + np.log(self.fit.n) * self.fit.df

    def zero_contrasts(self, columns: Any) -> tuple[Array, float]:
        """Return the rows of the hypothesis that some parameters are all 0, and their degrees of freedom.

        A penalised curve is tested in the directions that the data decide, and counts its edf.
        """
        places = np.arange(len(self.fit.params))
        chosen = np.zeros(len(places), bool)
        chosen[columns] = True
        rows, edf = [], 0.0
        for smooth in self.fit.smooths:
            if chosen[smooth.columns].all():
                chosen[smooth.columns] = False
                rows.append(smooth.contrasts @ (places[smooth.columns, None] == places))
                edf += smooth.edf
        return np.vstack([*rows, places[chosen, None] == places], dtype=float), edf + int(chosen.sum())

    def term_test(self, columns: Any) -> tuple[float, float, float]:
        """Return the df, Wald statistic and p-value of that hypothesis."""
        contrasts, df = self.zero_contrasts(columns)
        if not self.fit.determines(contrasts).all():
            return df, np.nan, np.nan
        statistic, _, p_value = self.covariance.wald(contrasts, contrasts @ self.fit.params)
        return df, statistic, p_value

    @np.errstate(all="ignore")
    def summary(self, level: float, exponentiate: bool) -> Summary:
        check_level(level)
        fit, family, covariance = self.fit, self.fit.family, self.covariance
        if exponentiate and family.ratio_names is None:
            raise ValueError(f"exp(coefficient) is no ratio in this model ({family.title}). Use marginal_effects.")
        in_curve, curves = np.zeros(len(fit.params), bool), []
        for part, term, columns in self.curves:
            in_curve[columns] = True
            pieces = [s.columns for s in fit.smooths if columns.start <= s.columns.start < columns.stop] or [columns]
            for piece in pieces:
                name = term.name if len(pieces) == 1 else self.labels[1][piece.start].replace("[1]:", ":", 1)
                curves.append((part, name, *self.term_test(piece)))
        notes = [*family.explanation(), f"Standard errors: {covariance.description}."]
        if curves:
            notes.append("Each curve is tested against a flat one; curve() gives its values.")
        notes += stabilisation_note(fit) + boundary_findings(fit, self.matrices) + self._cautions()
        return Summary(
            title=self.title,
            table=coefficient_table(*self.labels, self.estimates, self.std_errors, covariance, level, exponentiate),
            curve_tests=curves,
            statistics=self._statistics(),
            notes=notes,
            level=level,
            statistic_name="z" if covariance.df == np.inf else "t",
            estimate_names=dict(zip(family.parts, family.ratio_names or (), strict=True)) if exponentiate else {},
            in_curve=in_curve,
        )

    def _cautions(self) -> list[str]:
        fit, out = self.fit, [NOT_CONVERGED] * (not self.fit.converged)
        assumes_variance = not (fit.family.has_scale or fit.family.has_alpha) and self.covariance.kind == "model"
        # Both large enough to matter, and beyond chance.
        overdispersed = (
            fit.pearson_scale > 1.2 and special.chdtrc(fit.df_residual, fit.pearson_scale * fit.df_residual) < 1e-3
        )
        if assumes_variance and fit.family.is_count and overdispersed:
            out.append(
                f"The data are overdispersed (Pearson dispersion {fit.pearson_scale:.3g}), so these standard errors "
                "are too small. Use family='negbin', family='quasipoisson' or cov_type='HC3'."
            )
        return out

    def _statistics(self) -> dict[str, float]:
        fit = self.fit
        out = {"n": fit.n} | ({} if fit.effects is None else {"n_groups": len(fit.effects)})
        out |= {"loglik": fit.loglik, "df": fit.df, "aic": self.aic, "bic": self.bic}
        if fit.deviances is None:
            return out
        null, deviance, df_null = fit.deviances.null, fit.deviances.residual, fit.n - self.matrices[0].has_intercept
        out |= {"null_deviance": null, "df_null": df_null, "deviance": deviance, "df_residual": fit.df_residual}
        if not fit.family.has_alpha:
            out["dispersion"] = fit.scale
        if fit.family.is_least_squares and null > 0 and fit.df_residual > 0:
            out |= {"sigma": np.sqrt(fit.scale), "r_squared": 1 - deviance / null}
            out["adj_r_squared"] = 1 - fit.scale / (null / df_null)
            if (df := df_null - fit.df_residual) > 1e-8 and fit.scale > 0:
                statistic = (null - deviance) / df / fit.scale
                p_value = special.fdtrc(df, fit.df_residual, statistic)
                if self.covariance.kind not in ("model", "quasi"):
                    _, statistic, p_value = self.term_test(slice(int(self.matrices[0].has_intercept), None))
                    statistic /= df if np.isinf(self.covariance.df) else 1
                out |= {"f_statistic": statistic, "f_df": df, "f_p_value": p_value}
        return {key: float(value) for key, value in out.items()}
