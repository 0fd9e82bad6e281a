"""The partially linear varying-coefficient mixed model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from skzinb._core import Array
from skzinb._core.options import check_choice, check_level, with_stored_signature
from skzinb._core.threads import numerics
from skzinb._estimators.reading import fingerprint, same_fingerprint
from skzinb._estimators.varying_reading import VaryingReader, time_bases
from skzinb._estimators.varying_summary import summarise
from skzinb._features.matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table
from skzinb._features.values import recode
from skzinb._features.vectors import read_vector, recall_columns, refuse_leak, remember_columns, response_name
from skzinb._report.covariance import Covariance
from skzinb._report.summary import Summary
from skzinb._solver.mixed import Subjects
from skzinb._solver.rows import Block
from skzinb._solver.selection import Aliased, Candidate, Components, Selection, best_strength, choose, gaussian_loglik
from skzinb.exceptions import BoundaryWarning, ConvergenceWarning, _warn


class VaryingCoefficientRegressor(RegressorMixin, BaseEstimator):
    """Repeated Gaussian measurements with coefficients that vary over time, selected by SCAD.

    y = X'β + Z'a(t) + W'b + e, where each a(t) is a B-spline, b ~ (0, D) belongs to the subject
    and e ~ (0, σ²). SCAD sets single β and whole functions to exactly 0.

    Parameters
    ----------
    linear : str or list of str, optional
        X, as a formula or a list of columns. By default, every column with no other role.
    varying : str or list of str, optional
        Z. Its intercept is the unpenalised baseline curve, which ``"0 + z"`` leaves out. By default,
        the baseline alone.
    time : str
        The column t.
    subject : str, optional
        The column that says whose a row is. Without it, rows are independent.
    random : str, default="1"
        W: ``"1"`` is a random intercept, and ``"1 + t"`` adds a slope with a full D.
    penalty : {"scad", None}, default="scad"
        None is the plain fit.
    lam : float, optional
        The penalty's strength λ, which has no units. By default ``criterion`` chooses it.
    criterion : {"bic", "cv"}, default="bic"
        What chooses λ and the knots: the extended BIC, or leave-one-subject-out cross-validation.
    variance_components : str or tuple, default="moments"
        ``"moments"``, ``"ml"``, ``"reml"``, ``"independence"``, or the values ``(D, σ²)``.
    n_knots : int or "auto", default="auto"
        Knots of every function, both ends counted. ``"auto"`` lets ``criterion`` choose.
    degree : int, default=3
        Degree of the splines; lowered if ``time`` has too few distinct values for it.
    knots : {"quantile", "uniform"} or array-like, default="quantile"
        Where the knots go.
    cov_type : {"cluster", "model"}, default="cluster"
        Sandwich standard errors with the subject as the unit, or those of the fitted covariance.
        Neither allows for the selection.
    handle_unknown : {"error", "average"}, default="error"
        What a level that the training rows lack gets: an error, or the average of the levels'
        effects, weighted by their shares of the training rows.

    Attributes
    ----------
    selected_ : list of str
        The linear and varying columns that are kept.
    coef_ : ndarray
        β, with exact zeros.
    coef_names_ : ndarray of str
        Their names.
    intercept_ : float
        The constant of a model without a baseline curve, and otherwise 0.
    lam_, n_knots_
        The values used.
    path_ : DataFrame
        For each λ tried at those knots, the ``criterion`` and each term's root mean square.
    random_covariance_ : DataFrame
        D.
    dispersion_ : float
        σ².
    random_effects_ : DataFrame
        Each subject's predicted b.
    loglik_, aic_, bic_, df_ : float
        The Gaussian log-likelihood at the estimates, the criteria and the number of parameters.
    converged_ : bool
        Whether the variance components and the penalised fit both settled.
    n_iter_ : int
        Proximal steps of the final fit.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> import skzinb as sz
    >>> X, y = sz.datasets.load_cd4(return_X_y=True)
    >>> sz.VaryingCoefficientRegressor("precd4 + age", "smoke", "time", "id").fit(X, y).selected_
    ['precd4']
    """

    _title = "Varying-coefficient mixed model"
    # A stored model may lack it.
    handle_unknown = "error"

    @with_stored_signature
    def __init__(
        self,
        linear: Any = None,
        varying: Any = None,
        time: Any = None,
        subject: Any = None,
        random: Any = "1",
        penalty: str | None = "scad",
        *,
        lam: float | None = None,
        criterion: str = "bic",
        variance_components: Any = "moments",
        n_knots: int | str = "auto",
        degree: int = 3,
        knots: Any = "quantile",
        cov_type: str = "cluster",
        handle_unknown: str = "error",
    ) -> None:
        self.linear = linear
        self.varying = varying
        self.time = time
        self.subject = subject
        self.random = random
        self.penalty = penalty
        self.lam = lam
        self.criterion = criterion
        self.variance_components = variance_components
        self.n_knots = n_knots
        self.degree = degree
        self.knots = knots
        self.cov_type = cov_type
        self.handle_unknown = handle_unknown

    def _check_options(self) -> None:
        check_choice("penalty", self.penalty, ("scad", None))
        check_choice("criterion", self.criterion, ("bic", "cv"))
        check_choice("cov_type", self.cov_type, ("cluster", "model"))
        if not isinstance(self.variance_components, tuple | list):
            check_choice("variance_components", self.variance_components, ("moments", "ml", "reml", "independence"))
        if self.lam is not None and (self.penalty is None or not 0 <= self.lam < np.inf):
            raise ValueError(f"lam={self.lam!r} must be a number of at least 0, and needs penalty='scad'.")
        if self.time is None:
            raise ValueError("Name the column along which the coefficients vary: time='...'.")

    def _readers(self, sample: Sample) -> Iterator[VaryingReader]:
        """Yield a reader for each number of knots to try, the fewest first."""
        table, options = sample.table, SplineOptions(self.n_knots, self.degree, self.knots)
        options.check()
        time = table.resolve(self.time, "time column")
        subject = None if self.subject is None else table.resolve(self.subject, "subject column")
        varying = ModelMatrix.learn(
            "1" if self.varying is None else self.varying, sample, options, [], self.handle_unknown
        )
        free = [name for name in table.names if name not in {time, subject, *varying.variables}]
        linear, random = (
            ModelMatrix.learn(own, sample, options, free, self.handle_unknown) for own in (self.linear, self.random)
        )
        if any(matrix.has_curves for matrix in (linear, varying, random)):
            raise ValueError("This model's curves are its coefficient functions; its formulas take no spline() or s().")
        if any(matrix.offsets for matrix in (linear, varying, random)):
            raise ValueError("This model's formulas take no offset(). Subtract it from y.")
        for basis in time_bases(time, table.numbers(time), options):
            yield VaryingReader(linear, varying, random, time, subject, basis)

    def _method(self, subjects: Subjects, scale: Array) -> Any:
        given = self.variance_components
        if isinstance(given, str):
            return given if subjects.spectrum[1] else "independence"
        covariance, variance = np.atleast_2d(np.asarray(given[0], float)), float(given[-1])
        if len(given) != 2 or covariance.shape != scale.shape or variance <= 0 or np.linalg.eigvalsh(covariance)[0] < 0:
            raise ValueError(
                f"variance_components must be (D, sigma2): a {len(scale)} x {len(scale)} covariance and a variance."
            )
        inverse = np.linalg.inv(scale)
        return Components(inverse @ covariance @ inverse.T / variance, variance)

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the knots and λ, select the terms and estimate the variance components.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            One row for each visit, in any order.
        y : array-like of shape (n_samples,)
            The response.

        Returns
        -------
        self
        """
        self._check_options()
        table = Table(X)
        values, sample = read_vector(y, "y", table), Sample(table)
        if table.n_rows < 2:
            raise ValueError(f"X has {table.n_rows} sample(s), too few to fit.")
        with numerics():
            readers = list(self._readers(sample))
            first = readers[0]
            refuse_leak(y, values, table, first.linear.variables | first.varying.variables)
            labels, subjects, self._scale = first.subjects(sample)
            method, fixed = self._method(subjects, self._scale), self.lam
            if self.penalty is None or len(first.widths) == 1:
                fixed = 0.0
            candidates = (Candidate(own.columns(table, values), own.widths, subjects, method) for own in readers)
            try:
                position, candidate, (strengths, scores, path_params) = choose(candidates, fixed, self.criterion)
            except Aliased as error:
                raise first.aliasing_error(error.block) from None
            at = best_strength(scores)
            self._reader = reader = readers[position]
            self.lam_ = float(strengths[at])
            selection = candidate.finish(self.lam_, path_params[at])
            self._publish(selection, labels, estimated=not isinstance(method, Components), n=table.n_rows)
            self._fingerprint = fingerprint(self._block(table, values))
        sizes = np.sqrt(path_params**2 @ np.eye(len(reader.widths))[candidate.blocks])[:, 1:]
        self._path = strengths, np.column_stack([scores, sizes])
        self._response = response_name(y)
        remember_columns(self, table)
        self._report(subjects)
        return self

    def _publish(self, selection: Selection, labels: list[Any], *, estimated: bool, n: int) -> None:
        reader, components = self._reader, selection.components
        self._components, self._n = components, n
        self._params = selection.combinations @ selection.params * np.repeat(selection.kept, reader.widths)
        count = len(selection.effects)
        if self.cov_type == "cluster":
            self._covariance = Covariance(
                selection.sandwich, selection.combinations, "cluster", max(count - 1, 1), f"sandwich, {count} subjects"
            )
        else:
            self._covariance = Covariance(selection.model_covariance, selection.combinations)
        names, start = [*reader.linear_names, *reader.varying_names], reader.widths[0]
        self.selected_ = [name for name, kept in zip(names, selection.kept[1:], strict=True) if kept]
        self.coef_ = self._params[start : start + len(reader.linear_names)] + 0.0
        self.coef_names_ = np.array(reader.linear_names, object)
        self.intercept_ = float(self._params[0]) if start and not reader.varying.has_intercept else 0.0
        self._labels, self._effects = labels, selection.effects[: len(labels)] @ self._scale.T
        self.dispersion_, self.loglik_ = float(components.variance), selection.loglik
        self.n_knots_ = len(reader.basis.knots)
        has_d = reader.subject is not None and self.variance_components != "independence"
        self.df_ = selection.n_params + estimated * (1 + has_d * reader.random.width * (reader.random.width + 1) // 2)
        self.aic_, self.bic_ = (-2 * self.loglik_ + charge * self.df_ for charge in (2, float(np.log(n))))
        self.converged_, self.n_iter_ = selection.converged, selection.n_iter

    # The frames are built on demand, so that a stored model does not depend on pandas' internals.
    @property
    def path_(self) -> pd.DataFrame:
        """For each λ tried, the criterion and each term's root mean square."""
        (strengths, values), reader = self._path, self._reader
        columns = ["criterion", *reader.linear_names, *reader.varying_names]
        return pd.DataFrame(values, pd.Index(strengths, name="lam"), columns)

    @property
    def random_covariance_(self) -> pd.DataFrame:
        """The covariance D of the random effects."""
        return pd.DataFrame(self._random_covariance, self._reader.random.names, self._reader.random.names)

    @property
    def _random_covariance(self) -> Array:
        return self._scale @ self._components.ratio @ self._scale.T * self._components.variance

    @property
    def random_effects_(self) -> pd.DataFrame:
        """Each subject's predicted random effects."""
        return pd.DataFrame(self._effects, pd.Index(self._labels, name=self._reader.subject), self._reader.random.names)

    def _report(self, subjects: Subjects) -> None:
        estimated = isinstance(self.variance_components, str) and self.variance_components != "independence"
        values = np.linalg.eigvalsh(self._components.ratio)
        if not self.converged_:
            _warn("The fit did not settle. Simplify random=, or try variance_components='reml'.", ConvergenceWarning)
        elif estimated and self.subject is not None and values[0] <= 1e-10 * max(values[-1], 1):
            reason = (
                "have no variance in some direction"
                if subjects.spectrum[1]
                else "cannot be told from the noise with so few visits"
            )
            _warn(
                f"The random effects of {self._reader.subject!r} {reason}. A simpler random=, or "
                "variance_components='independence', describes the data as well.",
                BoundaryWarning,
            )

    def predict(self, X: Any) -> Array:
        """Predict y: a known subject's own mean, and the population's for a new one.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        table = self._table(X)
        reader = self._reader
        with numerics():
            mean = reader.design(table).dot(self._params[None])[0]
        if reader.subject is None:
            return mean
        codes = recode(table.labels(table.resolve(reader.subject, "subject column")), self._labels)
        return mean + (codes >= 0) * np.vecdot(reader.random.build(table).toarray(), self._effects[codes])

    def summary(self, *, level: float = 0.95) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals.

        Returns
        -------
        Summary
            Its ``table`` has the linear coefficients and the variance components, and its ``curves``
            the coefficient functions.
        """
        check_is_fitted(self)
        check_level(level)
        with numerics():
            return summarise(self, level)

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        return recall_columns(self, X)

    def _matrices(self) -> tuple[ModelMatrix, ...]:
        return self._reader.linear, self._reader.varying

    def _columns_read(self) -> set[Any]:
        reader = self._reader
        return (
            {reader.time, reader.subject} | reader.linear.variables | reader.varying.variables | reader.random.variables
        )

    def _block(self, table: Table, y: Array) -> Block:
        return Block((self._reader.design(table),), (None,), y[None])

    def _is_training(self, X: Any, y: Any) -> bool:
        table = self._table(X)
        block = self._block(table, read_vector(y, "y", table))
        sizes = block.designs[0].magnitude().transpose_dot(np.ones((1, table.n_rows)))[0] / max(table.n_rows, 1)
        return same_fingerprint(fingerprint(block), self._fingerprint, sizes)

    def _held_out(self, X: Any, y: Any) -> tuple[float, float]:
        """Return the mean log-likelihood, with each subject as a unit, and the mean squared error."""
        table = self._table(X)
        values = read_vector(y, "y", table)
        subjects = self._reader.subjects(Sample(table), self._scale)[1]
        residuals = values - self._reader.design(table).dot(self._params[None])[0]
        loglik = gaussian_loglik(subjects, self._components, residuals)
        return loglik / len(values), float(np.mean((values - self.predict(table)) ** 2))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_path")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
