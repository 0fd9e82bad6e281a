"""The one record of a fitted model, which is all that reports and analyses read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array, WithoutCaches, cached_property
from skzinb._core.information import DenseInformation
from skzinb._core.information.assembly import shifted
from skzinb._core.terms import Term
from skzinb._families import MEAN, Layout
from skzinb._features.model_matrix import INTERCEPT, ModelMatrix
from skzinb._features.table import Table
from skzinb._model.covariance import Covariance, on_natural_scale
from skzinb._model.fingerprint import fingerprint, same_fingerprint
from skzinb._model.holding import warn_of_doubts
from skzinb._model.prediction import Prediction
from skzinb._model.reading import Observations, Reader, observe
from skzinb._model.scoring import mean_deviance, mean_loglik
from skzinb._model.smooth_tests import wood_test
from skzinb._solver import Block, Fit, LocalRows, Smooth


def parameter_labels(layout: Layout, reader: Reader) -> tuple[list[str], list[str]]:
    """Return the part and the name of each parameter. Tables list the constants under "dispersion"."""
    parts = zip(layout.parts, reader.matrices, strict=True)
    rows = [(part.name, name) for part, matrix in parts for name in matrix.names]
    rows += [("dispersion", constant.symbol) for constant in layout.parameters[len(layout.parts) :]]
    for effect, term in zip(layout.random, reader.random_terms, strict=True):
        where, names = f"{layout.parts[term.part].name}: " * bool(term.part), term.names
        for j, a in zip(*effect.entries, strict=True):
            columns = "" if names == [INTERCEPT] else ", ".join(dict.fromkeys([names[a], names[j]])) + " | "
            rows.append(("dispersion", f"{'sd' if j == a else 'cor'}({where}{columns}{term.grouping.name})"))
    return [part for part, _ in rows], [name for _, name in rows]


@dataclass(frozen=True, eq=False)
class FittedModel(WithoutCaches):
    """A fit, or a stack of fits on one design, with its covariance and all that it learned about the columns."""

    reader: Reader
    fit: Fit
    covariance: Covariance
    # Those of the training rows.
    fingerprints: tuple[Array, ...] = ()
    # The name of y.
    response: str = "y"
    # The part and the name of each smooth whose basis is too small for the data.
    coarse_terms: tuple[tuple[str, str], ...] = ()

    @property
    def matrices(self) -> tuple[ModelMatrix, ...]:
        return self.reader.matrices

    @property
    def columns_read(self) -> set[Any]:
        return self.reader.columns_read

    @property
    def title(self) -> str:
        if not (terms := self.reader.random_terms):
            return self.fit.family.title
        groups = ", ".join(dict.fromkeys(term.grouping.name for term in terms))
        return f"{self.fit.family.title}, random {'intercept' if self.has_one_intercept else 'effects'} by {groups}"

    @property
    def has_one_intercept(self) -> bool:
        """Whether the random effects are just what ``random_intercept`` gives."""
        return [(term.part, term.names) for term in self.reader.random_terms] == [(MEAN, [INTERCEPT])]

    @cached_property
    def labels(self) -> tuple[list[str], list[str]]:
        """The part and the name of each parameter."""
        return parameter_labels(self.fit.layout, self.reader)

    @property
    def terms(self) -> list[tuple[str, Term, slice]]:
        """Each term with its part and its place among all the parameters."""
        layout = self.fit.layout
        parts = zip(layout.parts, layout.spans, self.reader.terms, strict=True)
        return [(part.name, term, shifted(term.columns, span.start)) for part, span, terms in parts for term in terms]

    def kept_terms(self, part: str) -> list[Term]:
        """Return a part's terms, less any that a penalty dropped."""
        k = [parameter.name for parameter in self.fit.layout.parts].index(part)
        if self.fit.selection is None:
            return list(self.reader.terms[k])
        n_used = np.append(0, np.cumsum(self.fit.params[self.fit.layout.spans[k]] != 0)).tolist()
        return [term for term in self.reader.terms[k] if n_used[term.columns.stop] > n_used[term.columns.start]]

    @property
    def estimates(self) -> Array:
        return np.where((self.fit.estimable | self.fit.at_zero) & ~self.fit.undefined, self.fit.params, np.nan)

    @property
    def std_errors(self) -> Array:
        return np.where(self.fit.estimable, self.covariance.std_errors(), np.nan)

    @property
    def scale(self) -> Any:
        """The factor on the variance that the standard errors use."""
        return self.fit.pearson_scale if self.covariance.kind == "quasi" else self.fit.scale

    @property
    def has_likelihood(self) -> bool:
        """Whether a distribution goes with that factor."""
        scale = self.fit.family.scale
        return scale.has_likelihood and (scale.estimated or self.covariance.kind != "quasi")

    @property
    def loglik(self) -> Any:
        return self.fit.loglik if self.has_likelihood else self.fit.loglik * np.nan

    @property
    def comparable_loglik(self) -> Any:
        """The log-likelihood that compares with other models', which REML's does not."""
        return self.loglik if self.fit.unrestricted is None else self.fit.unrestricted.loglik

    @property
    def df_residual(self) -> Any:
        """The degrees of freedom of the clusters or the survey if there are any, and otherwise those of the rows."""
        return self.covariance.df if self.covariance.kind in ("cluster", "survey") else self.fit.df_residual

    @property
    def aic(self) -> Any:
        fit, df = self.fit, self.fit.df
        if self.covariance.kind == "survey":
            # Lumley and Scott's design-based AIC counts each parameter by its design effect.
            model = fit.bread.rescaled(fit.natural_slopes).dense() * fit.scale
            design = self.covariance.inner - on_natural_scale(fit, DenseInformation(np.zeros(model.shape)))
            sizes = np.outer(size := np.sqrt(np.where(model.diagonal() > 1e-290, model.diagonal(), 1)), size)
            if not np.isfinite(model := model / sizes).all():
                return np.nan
            effects = np.linalg.pinv(model, hermitian=True) * design.dense() / sizes
            df = df + effects.sum() - np.linalg.matrix_rank(model, hermitian=True)
        return -2 * self.comparable_loglik + 2 * df

    @property
    def bic(self) -> Any:
        fit = self.fit
        if self.covariance.kind == "survey":
            return np.nan
        return -2 * self.comparable_loglik + np.log(fit.observed.n) * fit.df

    def _smooths_in(self, columns: Any) -> tuple[list[Smooth], Array]:
        """Return the smooths that lie within some parameters, and mark the others of those."""
        chosen = np.zeros(len(self.fit.params), bool)
        chosen[columns] = True
        smooths = [smooth for smooth in self.fit.smooths if chosen[smooth.columns].all()]
        for smooth in smooths:
            chosen[smooth.columns] = False
        return smooths, chosen

    def zero_contrasts(self, columns: Any) -> tuple[Array, float]:
        """Return the rows of the hypothesis that some parameters are all 0, and their degrees of freedom.

        A penalised curve is tested in the directions that the data decide, and counts its edf.
        """
        (smooths, others), places = self._smooths_in(columns), np.arange(len(self.fit.params))
        rows = [smooth.contrasts @ (places[smooth.columns, None] == places) for smooth in smooths]
        edf = sum(smooth.edf for smooth in smooths) + int(others.sum())
        return np.vstack([*rows, places[others, None] == places], dtype=float), edf

    def reference_df(self, columns: Any) -> float | None:
        """Return the rank of the test that they are 0, if it is Wood's."""
        smooths, others = self._smooths_in(columns)
        ranks = [smooth.reference_df for smooth in smooths if smooth.reference_df is not None]
        return sum(ranks) + int(others.sum()) if ranks else None

    def term_test(self, columns: Any) -> tuple[float, float, float]:
        """Return the df, Wald statistic and p-value of that hypothesis."""
        (contrasts, df), fit, covariance = self.zero_contrasts(columns), self.fit, self.covariance
        if not fit.determines(contrasts).all():
            return df, np.nan, np.nan
        if fit.smoothing is None or self.reference_df(columns) is None:
            statistic, _, p_value = covariance.wald(contrasts, contrasts @ fit.params)
            return df, statistic, p_value
        smooths = self._smooths_in(columns)[0]
        ends = np.cumsum([len(smooth.contrasts) for smooth in smooths]) - 1
        fractions = [
            (at, part) for at, smooth in zip(ends, smooths, strict=True) if (part := (smooth.reference_df or 0) % 1)
        ]
        return df, *wood_test(self._covariance_at_strengths, contrasts, contrasts @ fit.params, fractions)

    @cached_property
    def _covariance_at_strengths(self) -> Covariance:
        """The covariance at the chosen smoothness. The fractional rank already allows for that choice."""
        added = None if self.fit.smoothing is None else self.fit.smoothing.covariance
        if added is None or self.covariance.kind == "bootstrap":
            return self.covariance
        if self.fit.working_layout.constants:
            is_coefficient = 1.0 * ~self.fit.working_layout.is_constant
            added = added.rescaled(is_coefficient)
        return replace(self.covariance, inner=self.covariance.inner - added)

    def observe(self, table: Table, y: Any, sample_weight: Any = None) -> Observations:
        """Check some rows with their response."""
        return observe(self.fit.family, self.reader.roles, table, y, sample_weight)

    def is_training(self, block: Block) -> bool:
        """Say whether these are the training rows, in any order. This refuses missing values."""
        found, sizes = LocalRows.as_built(block).sum(fingerprint), np.concatenate(self.fit.coordinates.sizes)
        if block.check is not None and not np.isfinite(found).all():
            block.check()
        return any(same_fingerprint(found, known, sizes) for known in self.fingerprints)

    def has_training_columns(self, block: Block) -> bool:
        """Say whether some rows without a response are the training rows."""
        found = fingerprint(replace(block, y=np.zeros((1, block.n_rows))))
        # The second and third sums are those of y.
        found, known = (np.delete(sums, [1, 2], axis=0)[:, :1] for sums in (found, self.fingerprints[0]))
        return same_fingerprint(found, known, np.concatenate(self.fit.coordinates.sizes))

    def prediction(self, block: Block) -> Prediction:
        """Predict some rows at once, and warn of those that the data do not determine."""
        prediction = Prediction.of(self.fit, block)
        warn_of_doubts(np.count_nonzero(prediction.doubtful), block.n_rows)
        return prediction

    def row_wise(self, block: Block, quantity: Callable[[Prediction], Any]) -> Array:
        """Return what a prediction gives for each row, along the last axis, working through blocks on threads."""
        if len(slices := block.even_slices()) == 1:
            return quantity(self.prediction(block))

        def predict(rows: slice) -> tuple[Any, Any]:
            prediction = Prediction.of(self.fit, block.take(rows))
            return quantity(prediction), np.count_nonzero(prediction.doubtful)

        out, doubts = None, 0
        for rows, (values, count) in zip(slices, block.map(predict, slices), strict=True):
            out = np.empty((*np.shape(values)[:-1], block.n_rows)) if out is None else out
            out[..., rows], doubts = values, doubts + count
        warn_of_doubts(doubts, block.n_rows)
        return np.asarray(out)

    def mean_deviance(self, seen: Observations) -> float:
        """Return the deviance of the predicted means for each unit of weight."""
        block = self.reader.block(seen, checked=False)
        return mean_deviance(block, partial(self.row_wise, block)).item()

    def mean_loglik(self, seen: Observations) -> float:
        """Return the log-likelihood for each unit of weight. The rows of a group count together."""
        block, fit = self.reader.block(seen, checked=False), self.fit
        if fit.effects is not None and (fit.effects.inverse is None or self.is_training(block)):
            # The effects were estimated from these rows, which must not count twice.
            fit = replace(fit, effects=None)
        return mean_loglik(fit, block, partial(self.row_wise, block)).item()

    def under_names(self, matrices: tuple[ModelMatrix, ...]) -> FittedModel:
        """Return the model with other matrices of the same columns, whose names and terms it then reports."""
        return replace(self, reader=replace(self.reader, matrices=matrices))
