"""The partially linear varying-coefficient mixed model."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.information import Information
from skzinb._core.options import check_choice
from skzinb._core.threads import numerics
from skzinb._estimators.stored import Coefficients, Stored, estimator, record_of
from skzinb._families import MEAN
from skzinb._features.formula import refuse_random_terms
from skzinb._features.model_matrix import ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table
from skzinb._features.vectors import read_vector, recall_columns, refuse_leak, remember_columns, response_name
from skzinb._model.covariance import Covariance
from skzinb._model.fingerprint import fingerprint
from skzinb._model.prediction import Prediction
from skzinb._model.reading import Roles
from skzinb._model.varying import VaryingModel
from skzinb._model.varying_reading import VaryingReader, time_bases
from skzinb._report.blind_spots import blind_spots_of
from skzinb._report.summary import Summary
from skzinb._report.writing import summarise
from skzinb._solver import (
    Aliased,
    Block,
    Candidate,
    Components,
    Effects,
    Fit,
    Subjects,
    TermEffects,
    best_strength,
    choose,
)
from skzinb.exceptions import BoundaryWarning, ConvergenceWarning, _warn


def _with_blind_spots(model: VaryingModel, block: Block) -> Covariance:
    """Mark what rests on one subject, among the terms that were kept."""
    matrix, kept = model.fit.coordinates.matrix, np.flatnonzero(model.fit.params)
    if (
        not kept.size
        or (form := blind_spots_of(replace(block, designs=(Design.of(block.designs[0].columns()[kept]),)))) is None
    ):
        return model.covariance
    to_user = np.linalg.inv(np.eye(len(model.fit.params)) if matrix is None else matrix)[:, kept]
    return replace(model.covariance, blind=to_user @ form @ to_user.T)


@estimator
class VaryingCoefficientRegressor(RegressorMixin, Stored):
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
    lam : float or "auto", optional
        The penalty's strength λ, which has no units. By default, or for ``"auto"``, ``criterion`` chooses it.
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

    linear: Any = None
    varying: Any = None
    time: Any = None
    subject: Any = None
    random: Any = "1"
    penalty: str | None = "scad"
    _: KW_ONLY
    lam: float | None = None
    criterion: str = "bic"
    variance_components: Any = "moments"
    n_knots: int | str = "auto"
    degree: int = 3
    knots: Any = "quantile"
    cov_type: str = "cluster"
    handle_unknown: str = "error"

    coef_ = Coefficients()

    def _check_options(self) -> None:
        check_choice("penalty", self.penalty, ("scad", None))
        check_choice("criterion", self.criterion, ("bic", "cv"))
        check_choice("cov_type", self.cov_type, ("cluster", "model"))
        if not isinstance(self.variance_components, tuple | list):
            check_choice("variance_components", self.variance_components, ("moments", "ml", "reml", "independence"))
        if self.lam not in (None, "auto") and (self.penalty is None or not 0 <= self.lam < np.inf):
            raise ValueError(f"lam={self.lam!r} must be a number of at least 0, and needs penalty='scad'.")
        if self.time is None:
            raise ValueError("Name the column along which the coefficients vary: time='...'.")

    def _readers(self, sample: Sample) -> Iterator[VaryingReader]:
        """Yield a reader for each number of knots to try, the fewest first."""
        table, options = sample.table, SplineOptions(self.n_knots, self.degree, self.knots)
        options.check()
        time = table.resolve(self.time, "time column")
        subject = None if self.subject is None else table.resolve(self.subject, "subject column")
        for formula in (self.linear, self.varying, self.random):
            refuse_random_terms(formula, table, "Name their groups in subject=, and their terms in random=.")
        learn = partial(ModelMatrix.learn, sample=sample, options=options, handle_unknown=self.handle_unknown)
        varying = learn("1" if self.varying is None else self.varying, free=[])
        free = [name for name in table.names if name not in {time, subject, *varying.variables}]
        linear, random = learn(self.linear, free=free), learn(self.random, free=free)
        if any(term.is_curve for matrix in (linear, varying, random) for term in matrix.terms):
            raise ValueError("This model's curves are its coefficient functions; its formulas take no spline() or s().")
        if any(matrix.offsets for matrix in (linear, varying, random)):
            raise ValueError("This model's formulas take no offset(). Subtract it from y.")
        for basis in time_bases(time, table.numbers(time), options):
            roles = Roles(random_intercept=subject)
            yield VaryingReader(roles, (linear, varying), {}, random=random, time=time, basis=basis)

    def _method(self, subjects: Subjects, whitener: Array) -> Any:
        given = self.variance_components
        if isinstance(given, str):
            return given if subjects.spectrum[1] else "independence"
        covariance, variance = np.atleast_2d(np.asarray(given[0], float)), float(given[-1])
        if (
            len(given) != 2
            or covariance.shape != whitener.shape
            or variance <= 0
            or np.linalg.eigvalsh(covariance)[0] < 0
        ):
            raise ValueError(
                f"variance_components must be (D, sigma2): a {len(whitener)} x {len(whitener)} covariance and a "
                "variance."
            )
        inverse = np.linalg.inv(whitener)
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
            refuse_leak(y, values, table, readers[0].linear.variables | readers[0].varying.variables)
            labels, subjects, whitener = readers[0].subjects(sample)
            model = self._select(readers, table, values, subjects, whitener)
            if labels:
                model = replace(model, reader=replace(model.reader, levels={"random_intercept": labels}))
            known = fingerprint(block := model.reader.new_rows(table, values))
            if self.cov_type == "cluster":
                model = replace(model, covariance=_with_blind_spots(model, block))
        assert model.fit.effects is not None
        modes = model.fit.effects.terms[0].modes[: len(labels)] @ whitener.T
        fit = replace(model.fit, effects=Effects((TermEffects(MEAN, modes),)))
        remember_columns(self, table)
        self._keep(replace(model, fit=fit, fingerprints=(known,), response=response_name(y)))
        self._report(subjects)
        return self

    def _select(
        self, readers: list[VaryingReader], table: Table, y: Array, subjects: Subjects, whitener: Array
    ) -> VaryingModel:
        """Choose among the readers' knots and along the path of λ."""
        first, method = readers[0], self._method(subjects, whitener)
        fixed = 0.0 if self.penalty is None or len(first.terms[0]) == 1 else None if self.lam == "auto" else self.lam
        candidates = (Candidate(reader.columns(table, y), reader.terms[0], subjects, method) for reader in readers)
        try:
            position, candidate, (strengths, scores, path_params) = choose(candidates, fixed, self.criterion)
        except Aliased as error:
            raise first.aliasing_error(error.block) from None
        name = self.variance_components if isinstance(self.variance_components, str) else "given"
        width = first.random.width if first.subject is not None and name != "independence" else 0
        at, n_variances = best_strength(scores), 0 if name == "given" else 1 + width * (width + 1) // 2
        fit, components, sandwich = candidate.finish(float(strengths[at]), path_params[at], n_variances)
        sizes = np.sqrt(path_params**2 @ np.eye(len(first.terms[0]))[candidate.blocks])[:, 1:]
        return VaryingModel(
            reader=readers[position],
            fit=fit,
            covariance=self._covariance(fit, components, sandwich, len(subjects.sizes)),
            components=components,
            whitener=whitener,
            method=name,
            strength=float(strengths[at]),
            path=np.column_stack([strengths, scores, sizes]),
        )

    def _covariance(self, fit: Fit, components: Components, sandwich: Information, count: int) -> Covariance:
        if self.cov_type == "model":
            return Covariance(fit.bread.scaled(components.variance), fit.coordinates)
        return Covariance(sandwich, fit.coordinates, "cluster", max(count - 1, 1), f"sandwich, {count} subjects")

    def _attributes(self) -> dict[str, Any]:
        model = self._record
        fit, (baseline, *terms) = model.fit, model.reader.terms[0]
        linear = [term for term in terms if not term.is_curve]
        return {
            "selected_": model.selected,
            "coef_": fit.params[[term.columns.start for term in linear]],
            "coef_names_": np.array([term.name for term in linear], object),
            "intercept_": float(fit.params[0]) if baseline.width and not baseline.is_curve else 0.0,
            "lam_": model.strength,
            "n_knots_": len(model.reader.basis.knots),
            "dispersion_": float(model.components.variance),
            "loglik_": fit.loglik,
            "aic_": model.aic,
            "bic_": float(model.bic),
            "df_": fit.df,
            "converged_": fit.converged,
            "n_iter_": fit.n_iter,
        }

    @property
    def path_(self) -> pd.DataFrame:
        """For each λ tried, the criterion and each term's root mean square."""
        path, columns = self._record.path, ["criterion", *(term.name for term in self._record.reader.terms[0][1:])]
        return pd.DataFrame(path[:, 1:], pd.Index(path[:, 0], name="lam"), columns)

    @property
    def random_covariance_(self) -> pd.DataFrame:
        """The covariance D of the random effects."""
        names = self._record.reader.random.names
        return pd.DataFrame(self._record.random_covariance, names, names)

    @property
    def random_effects_(self) -> pd.DataFrame:
        """Each subject's predicted random effects."""
        reader = self._record.reader
        subjects = pd.Index(reader.levels.get("random_intercept", []), name=reader.subject)
        return pd.DataFrame(self._record.fit.effects.terms[0].modes, subjects, reader.random.names)

    def _report(self, subjects: Subjects) -> None:
        estimated = isinstance(self.variance_components, str) and self.variance_components != "independence"
        values = np.linalg.eigvalsh(self._record.components.ratio)
        if not self._record.fit.converged:
            _warn("The fit did not settle. Simplify random=, or try variance_components='reml'.", ConvergenceWarning)
        elif estimated and self.subject is not None and values[0] <= 1e-10 * max(values[-1], 1):
            reason = (
                "have no variance in some direction"
                if subjects.spectrum[1]
                else "cannot be told from the noise with so few visits"
            )
            _warn(
                f"The random effects of {self._record.reader.subject!r} {reason}. A simpler random=, or "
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
        model = record_of(self)
        with numerics():
            return model.row_wise(model.reader.new_rows(recall_columns(self, X)), Prediction.mean)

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
        return summarise(record_of(self), level, False)
