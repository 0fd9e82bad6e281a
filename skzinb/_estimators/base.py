"""The fit, predict and summary that every likelihood estimator shares."""

from abc import abstractmethod
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from skzinb._core.options import check_choice, check_level
from skzinb._core.threads import numerics
from skzinb._estimators.sources import InMemory, Source
from skzinb._estimators.stored import Coefficients, Stored, record_of
from skzinb._estimators.training import Training
from skzinb._families import MEAN, ZERO, Family
from skzinb._features.containers import is_partitioned
from skzinb._features.table import Table
from skzinb._features.vectors import recall_columns, remember_columns, response_name
from skzinb._model.basis_check import coarse_terms, score_sums
from skzinb._model.fingerprint import fingerprint
from skzinb._model.fitted import FittedModel
from skzinb._model.prediction import Prediction
from skzinb._model.reading import Roles
from skzinb._model.scoring import explained_deviance
from skzinb._report.findings import NOT_CONVERGED, boundary_findings
from skzinb._report.random_tables import effects_table, variance_tables
from skzinb._report.summary import Summary
from skzinb._report.writing import parameter_table, summarise
from skzinb._solver import MAX_ITER, Block
from skzinb.exceptions import BoundaryWarning, ConvergenceWarning, DataWarning, _warn

# The coverage of the intervals in fitted attributes.
_LEVEL = 0.95


@dataclass(repr=False, eq=False)
class LikelihoodRegressor(RegressorMixin, Stored):
    """Base of the estimators that maximise a family's likelihood."""

    mean: Any = None
    _: KW_ONLY
    family: str = "negbin"
    dispersion: Any = "1"
    prior: str | None = "auto"
    penalty: str | None = None
    lam: Any = "auto"
    l1_ratio: float = 0.5
    exempt: Any = None
    handle_unknown: str = "error"
    n_knots: int | str = "auto"
    degree: int = 3
    knots: Any = "quantile"
    exposure: str | None = None
    offset: str | None = None
    weights: str | None = None
    cluster: str | None = None
    strata: str | None = None
    random_intercept: str | None = None
    cov_type: str = "model"
    survey_options: dict[str, Any] | None = None
    n_resamples: int = 500
    random_state: Any = None
    n_jobs: int | None = None
    max_iter: int = MAX_ITER

    coef_ = Coefficients()

    @abstractmethod
    def _family(self) -> Family: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Maximise the likelihood, less any ``penalty``, with a weak prior where ``prior`` calls for one.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The predictors, and any column that a parameter such as ``exposure`` names. A pandas,
            polars or Dask frame will do.
        y : array-like of shape (n_samples,)
            The response.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row was observed. For R's prior weights, set ``weights``.

        Returns
        -------
        self

        Warns
        -----
        BoundaryWarning
            If the best fit is a limit, the mean part is separated, or columns are aliased.
        """
        with numerics():
            training = Training.of(self, source := source_of(self, self._family(), X, y, sample_weight))
            fit = training.fit(training.problem)
            model = replace(training.model(training.problem, fit), response=response_name(y))
            # Within a cluster the residuals are alike whatever the basis.
            if fit.smooths and source.roles.cluster is None:
                sums = source.sum(partial(score_sums, model), model.reader)
                model = replace(model, coarse_terms=coarse_terms(model, sums))
            if isinstance(source, InMemory) and source.seen.keep is not None and sample_weight is not None:
                # A scorer may be handed the training rows without their weights.
                with suppress(ValueError):
                    unweighted = fingerprint(model.reader.block(model.observe(source.table, y)))
                    model = replace(model, fingerprints=(*model.fingerprints, unweighted))
            remember_columns(self, source.table)
            self._keep(model)
        self._report(source.fractional)
        return self

    def _attributes(self) -> dict[str, Any]:
        model, out = self._record, dict[str, Any]()
        fit, layout = model.fit, model.fit.layout
        for part, matrix in zip(layout.parts, model.matrices, strict=True):
            skip, coefficients = int(matrix.has_intercept), fit.params[layout[part.name]]
            prefix = "" if part.name == "mean" else f"{part.name}_"
            out[f"{prefix}intercept_"] = float(coefficients[0]) if skip else 0.0
            out[f"{prefix}coef_"] = coefficients[skip:].copy()
            out[f"{prefix}coef_names_"] = np.array(matrix.names[skip:], object)
            if fit.selection is not None and part.name != "dispersion":
                out[f"{prefix}lam_"] = float(fit.selection.strengths[layout.parts.index(part)])
                out[f"{prefix}selected_"] = [term.name for term in model.kept_terms(part.name) if term.factors]
        dispersion = model.scale if model.covariance.kind == "quasi" else fit.dispersion
        figures = {"dispersion_": dispersion, "loglik_": model.loglik, "aic_": model.aic, "bic_": model.bic}
        figures |= {"df_": fit.df, "df_residual_": model.df_residual, "n_obs_": fit.observed.n}
        if fit.is_glm and fit.statistics is not None:
            figures |= {"deviance_": fit.deviance, "null_deviance_": fit.statistics.null_deviance}
        if model.has_one_intercept:
            figures["random_sd_"] = fit.params[layout["random"]].item()
        out |= {"converged_": bool(fit.converged), "n_iter_": int(fit.n_iter), "stabilized_": fit.is_stabilised}
        return out | {name: float(figure) for name, figure in figures.items()}

    def _path(self, part: int) -> pd.DataFrame:
        selection = self._record.fit.selection if self.__sklearn_is_fitted__() else None
        if (
            selection is None
            or part >= self._record.fit.family.dispersion_place
            or not len(path := selection.paths[part])
        ):
            raise AttributeError("Only a penalised part whose lam was chosen has a path.")
        return pd.DataFrame(path[:, 1:], pd.Index(path[:, 0], name="lam"), ["criterion", *selection.names[part]])

    @property
    def path_(self) -> pd.DataFrame:
        """For each ``lam`` that was tried in the mean part, the ``criterion`` and each penalised term's size."""
        return self._path(MEAN)

    @property
    def zero_path_(self) -> pd.DataFrame:
        """The same for the zero part."""
        return self._path(ZERO)

    def _mixed_model(self, attribute: str) -> FittedModel:
        if not self.__sklearn_is_fitted__() or not (model := self._record).fit.random:
            raise AttributeError(f"Only a fitted model with random effects, such as (1 | g), has {attribute}.")
        return model

    @property
    def random_sds_(self) -> pd.DataFrame:
        """The ``part``, ``group``, ``term``, ``sd``, ``ci_low`` and ``ci_high`` of each random effect."""
        model = self._mixed_model("random_sds_")
        return variance_tables(model, parameter_table(model, _LEVEL, False))[0]

    @property
    def random_correlations_(self) -> pd.DataFrame:
        """The ``correlation`` of each ``term`` of a random effect with each ``other_term``, and its interval."""
        model = self._mixed_model("random_correlations_")
        return variance_tables(model, parameter_table(model, _LEVEL, False))[1]

    @property
    def group_effects_(self) -> pd.DataFrame:
        """The ``estimate`` of each ``term`` in each ``level`` of each ``group``, with its error and interval."""
        return effects_table(self._mixed_model("group_effects_"), _LEVEL)

    @property
    def random_effects_(self) -> pd.Series:
        """Each group's conditional mode, in a model with a single random intercept."""
        model = self._mixed_model("random_effects_")
        if not model.has_one_intercept or model.fit.effects is None:
            raise AttributeError(
                "random_effects_ is for a single random intercept. This model's are in group_effects_."
            )
        grouping, modes = model.reader.random_terms[0].grouping, model.fit.effects.terms[0].modes
        return pd.Series(modes[:, 0], pd.Index(grouping.levels, name=grouping.name), name="intercept")

    def _report(self, fractional: int) -> None:
        fit = self._record.fit
        if fractional:
            _warn(
                f"y is not an integer in {fractional} rows, so the likelihood, AIC and standard errors are not those "
                f"of counts. {fit.family.support.cure}",
                DataWarning,
            )
        findings = boundary_findings(self._record)
        if np.isnan(fit.scale):
            findings.append(
                f"The {fit.observed.n:g} observations (the sum of any sample_weight) leave no degrees of freedom "
                "for the dispersion, so there are no standard errors. Pass relative weights as the weights= column."
            )
        if self._record.covariance.df <= 0 and self._record.covariance.kind == "survey":
            findings += self._record.covariance.gaps
        if not fit.converged:
            _warn(" ".join([NOT_CONVERGED, *findings]), ConvergenceWarning)
        elif findings:
            _warn(" ".join(findings), BoundaryWarning)

    def _new_rows(self, X: Any) -> tuple[Block, Any]:
        """Return the rows to predict, and their index."""
        reader, table = record_of(self).reader, recall_columns(self, X)
        return reader.new_rows(table, checked=False), table.index

    def predict(self, X: Any) -> Any:
        """Predict E[Y], on the scale of y.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that the formulas name, and any exposure, offset or trials.

        Returns
        -------
        ndarray of shape (n_samples,)
            For a Dask frame, a lazy Dask series. A count's mean is never below the smallest
            positive float, so that deviances are finite.
        """
        if is_partitioned(X):
            record_of(self)
            # The copy keeps a later fit from changing what is computed.
            return X.map_partitions(_predict_partition, copy(self), meta=("prediction", float))
        with numerics():
            return record_of(self).row_wise(self._new_rows(X)[0], Prediction.mean)

    def predict_distribution(self, X: Any) -> Any:
        """Predict the distribution of y in each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As in ``predict``.

        Returns
        -------
        distribution
            With scipy's ``pmf``, ``logpmf``, ``cdf``, ``sf``, ``ppf``, ``rvs``, ``mean`` and
            ``var``. That of a count or a two-part model also has ``structural_zero_probability``. One
            of amounts with zeros has ``pdf`` and ``logpdf``, and ``pmf(0)`` is the chance of a zero.
        """
        with numerics():
            return record_of(self).prediction(self._new_rows(X)[0]).distribution()

    def predict_interval(self, X: Any, *, kind: str = "confidence", level: float = 0.95) -> pd.DataFrame:
        """Predict E[Y] with an interval.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As in ``predict``.
        kind : {"confidence", "prediction"}, default="confidence"
            An interval for the mean, or for a new observation.
        level : float, default=0.95
            The coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``std_error``, ``ci_low`` and ``ci_high`` for each row.
        """
        check_choice("kind", kind, ("confidence", "prediction"))
        check_level(level)
        interval = Prediction.confidence_interval if kind == "confidence" else Prediction.prediction_interval
        with numerics():
            model, (block, index) = record_of(self), self._new_rows(X)
            columns = model.row_wise(block, lambda rows: (rows.mean(), *interval(rows, model.covariance, level)))
        model.covariance.explain(np.isnan(columns))
        return pd.DataFrame(np.transpose(columns), index, ["estimate", "std_error", "ci_low", "ci_high"], copy=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D², the share of the deviance that the model explains.

        All count models use the Poisson deviance, so that their scores compare; all with ``trials``
        the binomial's, and all of amounts with zeros the Tweedie's at a power of 1.5. The null model
        is a constant with the exposure and the mean part's offsets, fitted to these rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As in ``predict``, with any ``weights`` column.
        y : array-like of shape (n_samples,)
            The response.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row was observed.

        Returns
        -------
        float
        """
        model = record_of(self)
        with numerics():
            source = source_of(self, model.fit.family, X, y, sample_weight, model.reader.roles)
            return explained_deviance(model.fit, source.rows(model.reader, for_fitting=False)).item()

    def summary(self, *, exponentiate: bool = False, level: float = 0.95) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        exponentiate : bool, default=False
            Give rate ratios and odds ratios instead of coefficients.
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text and HTML; its ``table`` is a tidy DataFrame.
        """
        return summarise(record_of(self), level, exponentiate)

    def covariance(self) -> pd.DataFrame:
        """Return the covariance of the estimates under ``cov_type``.

        Returns
        -------
        DataFrame
            Indexed both ways by part and term. What is not estimable is NaN.
        """
        model = record_of(self)
        labels, known = pd.MultiIndex.from_arrays(model.labels, names=["part", "term"]), np.isfinite(model.std_errors)
        values = np.where(np.outer(known, known), model.covariance.of(np.eye(len(known))), np.nan)
        return pd.DataFrame(values, labels, labels)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


def source_of(estimator: Any, family: Family, X: Any, y: Any, sample_weight: Any, roles: Roles | None = None) -> Source:
    """Check the data. ``roles`` are those of a fitted estimator, whose columns X must then match."""
    first = X._meta_nonempty if is_partitioned(X) else X
    table = Table(first) if roles is None else recall_columns(estimator, first)
    roles = roles or Roles.of(estimator, table)
    if not is_partitioned(X):
        return InMemory(family, roles, table, y, sample_weight)
    # Dask is an extra, so it is imported only for its own frames.
    from skzinb._estimators.partitions import Partitioned

    return Partitioned(family, roles, table, X, y, sample_weight)


def _predict_partition(frame: pd.DataFrame, model: LikelihoodRegressor) -> pd.Series:
    return pd.Series(model.predict(frame), frame.index, name="prediction")


def family_of(estimator: LikelihoodRegressor) -> Family:
    """Return the family that an estimator's options ask for."""
    return estimator._family()
