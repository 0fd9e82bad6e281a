"""The fit, predict and summary that every likelihood estimator shares."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import signature
from math import isfinite
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from skzinb._core import Array
from skzinb._core.options import check_choice, check_level, check_whole
from skzinb._core.reductions import largest
from skzinb._core.threads import numerics
from skzinb._estimators.prediction import Prediction
from skzinb._estimators.reading import Observations, Reader, Roles, fingerprint, observe
from skzinb._estimators.sources import InMemory, Source, source_of
from skzinb._estimators.variance import check_variance_options, estimate_covariance
from skzinb._families import Family
from skzinb._features.containers import is_partitioned
from skzinb._features.matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table
from skzinb._features.vectors import recall_columns, remember_columns, response_name
from skzinb._report.findings import boundary_findings
from skzinb._report.frames import number_frame
from skzinb._report.result import NOT_CONVERGED, Result
from skzinb._report.summary import Summary
from skzinb._solver import fitting
from skzinb._solver.grouped import NODE_COUNTS
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.rows import Block
from skzinb._solver.statistics import null_deviance
from skzinb.exceptions import BoundaryWarning, ConvergenceWarning, DataWarning, ExtrapolationWarning, _warn


class LikelihoodRegressor(RegressorMixin, BaseEstimator):
    """Base of the estimators that maximise a family's likelihood."""

    mean: Any
    family: str
    n_knots: Any
    degree: int
    knots: Any
    cov_type: str
    max_iter: int
    prior: str | None
    handle_unknown: str
    n_resamples: int
    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def _family(self) -> Family: ...

    def _learn(self, family: Family, roles: Roles, sample: Sample) -> Reader:
        """Learn levels and knots."""
        options = SplineOptions(self.n_knots, self.degree, self.knots)
        options.check()
        taken, names = set(vars(roles).values()) - {None}, sample.table.names
        free = [name for name in names if name not in taken] if taken else names
        learn = partial(
            ModelMatrix.learn, sample=sample, options=options, free=free, handle_unknown=self.handle_unknown
        )
        matrices = [learn(self.mean)]
        if len(family.parts) > 1:
            zero = getattr(self, "zero", None)
            matrices.append(matrices[0].without_offsets() if zero is None else learn(zero))
        unit = 1.0
        if self.cov_type == "survey" and roles.weights is not None:
            weights, frequency = sample.numbers(ast.Name(roles.weights), {})
            unit = float(np.average(weights, weights=frequency))
        # More exposure means fewer zeros in a hurdle, but says nothing of a structural zero.
        zero_exposure = -family.zero_sign * (len(family.parts) > 1 and not family.is_mixture)
        return Reader(roles, tuple(matrices), {}, unit, zero_exposure).with_levels(sample, "random_intercept")

    def _n_starts(self) -> int | None:
        n_starts = getattr(self, "n_starts", "auto")
        return None if n_starts == "auto" else check_whole("n_starts (unless 'auto')", n_starts, 1, 10_000)

    def _prior(self, family: Family) -> str | None:
        """Return the rule for a prior, which only counts and proportions on a log-like scale can need."""
        check_choice("prior", self.prior, ("auto", "weak", None))
        if family.unit_free and (family.is_count or not family.has_scale):
            return self.prior
        if self.prior == "weak":
            raise ValueError(
                f"prior='weak' is for counts, and for the binomial with a logit, probit, cloglog or log link; this "
                f"model ({family.title}) has none. Leave prior='auto'."
            )
        return None

    def _problem(self, family: Family, source: Source) -> tuple[Reader, Problem, Array]:
        """Return the reader, the problem and the rows' fingerprint."""
        roles = source.roles
        check_whole("max_iter", self.max_iter, 1)
        check_variance_options(self.cov_type, family, roles)
        if roles.exposure is not None and not family.has_log_link:
            raise ValueError("An exposure multiplies the mean, which needs link='log'. Use offset= otherwise.")
        reader = self._learn(family, roles, source.sample)
        if roles.random_intercept is not None and len(reader.levels["random_intercept"]) < 2:
            raise ValueError(
                f"random_intercept={roles.random_intercept!r} needs two or more groups, and has one in "
                f"{source.sample.n_rows} sample(s). Leave it out."
            )
        rows, n_nodes = source.rows(reader), 0 if roles.random_intercept is None else NODE_COUNTS[0]
        if not isfinite(largest(abs(known := rows.sum(fingerprint)))):
            source.refuse_missing(reader)
        penalties = [matrix.penalties for matrix in reader.matrices]
        return reader, Problem.of(family, rows, penalties, n_nodes, prior=self._prior(family)), known

    def _result_of(self, problem: Problem, fit: Fit, source: Source, reader: Reader) -> Result:
        covariance = estimate_covariance(self, problem, fit, source, reader)
        return Result(fit, covariance, reader.matrices, source.roles.random_intercept)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Maximise the likelihood, with a weak prior where ``prior`` calls for one.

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
        family = self._family()
        with numerics():
            source = source_of(self, family, X, y, sample_weight)
            reader, problem, known = self._problem(family, source)
            intercept, roles = reader.matrices[0].has_intercept, source.roles
            fit = fitting.fit(problem, intercept=intercept, max_iter=self.max_iter, n_starts=self._n_starts())
            self._reader, self._result = reader, self._result_of(problem, fit, source, reader)
            self._fingerprints, self._response = [known], response_name(y)
            if isinstance(source, InMemory) and source.seen.keep is not None and sample_weight is not None:
                # A scorer may be handed the training rows without their weights.
                with suppress(ValueError):
                    self._fingerprints.append(fingerprint(reader.block(observe(family, roles, source.table, y, None))))
            remember_columns(self, source.table)
            self._publish()
        self._report(source.fractional)
        return self

    def _publish(self) -> None:
        result = self._result
        fit = result.fit
        for name in ("random_sd_", "deviance_", "null_deviance_"):
            self.__dict__.pop(name, None)
        for prefix, span, matrix in zip(("", "zero_"), fit.spans, result.matrices, strict=False):
            skip, coefficients = int(matrix.has_intercept), fit.params[span]
            setattr(self, f"{prefix}intercept_", float(coefficients[0]) if skip else 0.0)
            setattr(self, f"{prefix}coef_", coefficients[skip:].copy())
            setattr(self, f"{prefix}coef_names_", np.array(matrix.names[skip:], object))
        self.dispersion_, self.loglik_, self.aic_, self.bic_ = fit.dispersion, fit.loglik, result.aic, result.bic
        self.df_, self.df_residual_, self.n_obs_ = fit.df, fit.df_residual, fit.n
        self.converged_, self.n_iter_, self.stabilized_ = fit.converged, fit.n_iter, bool(fit.priors)
        if fit.deviances is not None:
            self.deviance_, self.null_deviance_ = fit.deviances.residual, fit.deviances.null
        if fit.effects is not None:
            self.random_sd_ = fit.random_sd

    @property
    def random_effects_(self) -> pd.Series:
        """Each group's conditional mode. Built on demand, so that a stored model holds nothing of pandas."""
        if self._result.fit.effects is None:
            raise AttributeError("Only a model with random_intercept has random_effects_.")
        groups = pd.Index(self._reader.levels["random_intercept"], name=self._result.group)
        return pd.Series(self._result.fit.effects, groups, name="intercept")

    def _report(self, fractional: int) -> None:
        fit = self._result.fit
        if fractional:
            cure = (
                "For rates, pass the counts as y and name the denominator with exposure=."
                if fit.family.is_count
                else "For proportions, pass the successes as y and name the denominator with trials=."
            )
            _warn(
                f"y is not an integer in {fractional} rows, so the likelihood, AIC and standard errors are not those "
                f"of counts. {cure}",
                DataWarning,
            )
        findings = boundary_findings(fit, self._result.matrices)
        if fit.family.has_scale and np.isnan(fit.scale):
            findings.append(
                f"The {fit.n:g} observations (the sum of any sample_weight) leave no degrees of freedom for the "
                "dispersion, so there are no standard errors. Pass relative weights as the weights= column."
            )
        if not fit.converged:
            _warn(" ".join([NOT_CONVERGED, *findings]), ConvergenceWarning)
        elif findings:
            _warn(" ".join(findings), BoundaryWarning)

    @property
    def _title(self) -> str:
        return self._result.title

    def _matrices(self) -> tuple[ModelMatrix, ...]:
        return self._reader.matrices

    def _columns_read(self) -> set[str]:
        return set(vars(self._reader.roles).values()).union(*(matrix.variables for matrix in self._matrices()))

    def _check_fitted(self) -> None:
        # scikit-learn's check builds the tags first, which is a tenth of a small prediction.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _table(self, X: Any) -> Table:
        self._check_fitted()
        return recall_columns(self, X)

    def _observe(self, X: Any, y: Any, sample_weight: Any = None) -> Observations:
        table = self._table(X)
        return observe(self._result.fit.family, self._reader.roles, table, y, sample_weight)

    def _precision(self, table: Table) -> Array | None:
        """Return the prior weights, where they divide a free scale."""
        roles, result = self._reader.roles, self._result
        divides = result.fit.family.has_scale and roles.weights in table.names and result.covariance.kind != "survey"
        return roles.amounts("weights", table) if divides else None

    def _prediction(self, table: Table, block: Block | None = None) -> Prediction:
        block = self._reader.new_rows(table, checked=False) if block is None else block
        prediction = Prediction.of(self._result.fit, block, precision=self._precision(table))
        _warn_of_doubts(np.count_nonzero(prediction.doubtful), table.n_rows)
        return prediction

    def _row_wise(self, table: Table, quantity: Callable[[Prediction], Any], block: Block | None = None) -> Array:
        """Return what a prediction gives for each row, along the last axis, working through blocks on threads."""
        block = self._reader.new_rows(table, checked=False) if block is None else block
        if len(slices := block.even_slices()) == 1:
            return quantity(self._prediction(table, block))
        fit, precision = self._result.fit, self._precision(table)

        def predict(rows: slice) -> tuple[Any, Any]:
            own = Prediction.of(fit, block.take(rows), precision=None if precision is None else precision[rows])
            return quantity(own), np.count_nonzero(own.doubtful)

        out, doubts = None, 0
        for rows, (values, count) in zip(slices, block.map(predict, slices), strict=True):
            out = np.empty((*np.shape(values)[:-1], block.n_rows)) if out is None else out
            out[..., rows], doubts = values, doubts + count
        _warn_of_doubts(doubts, table.n_rows)
        return np.asarray(out)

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
            self._check_fitted()
            return X.map_partitions(_predict_partition, self, meta=("prediction", float))
        table = self._table(X)
        with numerics(table.n_rows * len(self._result.fit.params)):
            return self._row_wise(table, Prediction.mean)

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
            ``var``. That of a count model also has ``structural_zero_probability``.
        """
        with numerics():
            return self._prediction(self._table(X)).distribution()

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
        table = self._table(X)
        interval = Prediction.confidence_interval if kind == "confidence" else Prediction.prediction_interval
        with numerics():
            columns = self._row_wise(table, lambda own: (own.mean(), *interval(own, self._result.covariance, level)))
        return number_frame(columns, ("estimate", "std_error", "ci_low", "ci_high"), table.index)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D², the share of the deviance that the model explains.

        All count models use the Poisson deviance, so that their scores compare. The null model is
        a constant with the exposure and the mean part's offsets, fitted to these rows.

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
        self._check_fitted()
        family = self._result.fit.family
        with numerics():
            source = source_of(self, family, X, y, sample_weight, self._reader.roles)
            rows = source.rows(self._reader, for_fitting=False)
            model, (null,) = rows.sum(partial(_deviance_sum, self._result.fit)), null_deviance(family, rows)
        return float(1 - model / null) if null > 0 else float(model == 0)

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
        self._check_fitted()
        return self._result.summary(level, exponentiate)

    def covariance(self) -> pd.DataFrame:
        """Return the covariance of the estimates under ``cov_type``.

        Returns
        -------
        DataFrame
            Indexed both ways by part and term. What is not estimable is NaN.
        """
        self._check_fitted()
        result = self._result
        labels, known = pd.MultiIndex.from_arrays(result.labels, names=["part", "term"]), result.fit.estimable
        return pd.DataFrame(
            np.where(np.outer(known, known), result.covariance.of(np.eye(len(known))), np.nan), labels, labels
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model stored by the first release lacks the later parameters, and was plain maximum likelihood.
        added = {"prior": None, "handle_unknown": "error", "zero_link": "logit"}
        added = {name: value for name, value in added.items() if name in signature(type(self)).parameters}
        super().__setstate__(added | ({"stabilized_": False} if "_result" in state else {}) | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


def _predict_partition(frame: pd.DataFrame, model: LikelihoodRegressor) -> pd.Series:
    return pd.Series(model.predict(frame), frame.index, name="prediction")


def _warn_of_doubts(count: Any, n_rows: int) -> None:
    if count:
        _warn(
            f"The training data do not determine the prediction for {count} of {n_rows} rows: they lie in a "
            "sparse tail, combine columns that were aliased, or rest on a coefficient that diverged. Those far "
            "outside the fitted range were held to it. Fewer knots, quantile knots, s() or prior='auto' usually help.",
            ExtrapolationWarning,
        )


def _deviance_sum(fit: Fit, block: Block) -> float:
    return block.total(fit.family.comparable_deviance(block.y, Prediction.of(fit, block).mean(), block.trials))[0]
