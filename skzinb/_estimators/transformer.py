"""The formula as a scikit-learn transformer."""

import re
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from skzinb._core import Array
from skzinb._core.threads import numerics
from skzinb._estimators.stored import Stored, estimator, record_of
from skzinb._features.formula import refuse_random_terms
from skzinb._features.model_matrix import FittedFeatures, ModelMatrix
from skzinb._features.sample import Sample
from skzinb._features.splines import SplineOptions
from skzinb._features.table import Table
from skzinb._features.vectors import read_frequency, recall_columns, remember_columns


@estimator
class SplineFeatures(TransformerMixin, Stored):
    """Turn a frame into the columns of a formula, without the intercept.

    Parameters
    ----------
    formula : str or list of str, optional
        A right-hand side such as ``"hygiene + spline(sugar, by=age_group)"``, or a list of columns.
        By default, every column that is not passed through.
    n_knots : int or "auto", default="auto"
        Knots of each ``spline()``, both ends counted. ``"auto"`` is round((n / groups)^(1/5)) + 2.
    degree : int, default=3
        Degree of each ``spline()``.
    knots : {"quantile", "uniform"} or array-like, default="quantile"
        Where the knots go. Tied quantiles are merged.
    extrapolation : {"constant", "linear"}, default="constant"
        How a curve continues beyond its end knots.
    passthrough : str or list of str, optional
        Columns to append unchanged, such as an exposure or a cluster. With any, the output is a
        DataFrame, so that the next step can name them.
    sparse_output : bool, default=False
        Return a CSR array, which saves time and memory with a category of many levels.
    handle_unknown : {"error", "average"}, default="error"
        What a level that the training rows lack gets: an error, or the average of the levels'
        columns, weighted by their shares of the training rows.

    Attributes
    ----------
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from skzinb import SplineFeatures, datasets
    >>> X, y = datasets.load_nmes(return_X_y=True)
    >>> SplineFeatures("chronic + spline(age, by=gender)", n_knots=3).fit_transform(X).shape
    (4406, 10)
    """

    formula: Any = None
    _: KW_ONLY
    n_knots: int | str = "auto"
    degree: int = 3
    knots: Any = "quantile"
    extrapolation: str = "constant"
    passthrough: Any = None
    sparse_output: bool = False
    handle_unknown: str = "error"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the levels and knots.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many observations each row stands for.

        Returns
        -------
        self
        """
        table = X if isinstance(X, Table) else Table(X)
        frequency = read_frequency(sample_weight, table)
        if frequency is not None and not frequency.all():
            table, frequency = table.take(frequency > 0), frequency[frequency > 0]
        if not table.n_rows:
            raise ValueError("There are no rows to learn from: X is empty, or every sample_weight is zero.")
        given = [self.passthrough] if isinstance(self.passthrough, str | int) else self.passthrough
        passed = [table.resolve(column, "passthrough column") for column in ([] if given is None else given)]
        if passed and self.sparse_output:
            raise ValueError("A sparse array has no names for passthrough columns. Set sparse_output=False.")
        options = SplineOptions(self.n_knots, self.degree, self.knots, self.extrapolation)
        options.check()
        free = [name for name in table.names if name not in passed]
        cure = "Name their columns in passthrough=, and give the estimator a formula such as '. + (1 | g)'."
        refuse_random_terms(self.formula, table, cure)
        with numerics():
            matrix = ModelMatrix.learn(self.formula, Sample(table, frequency), options, free, self.handle_unknown)
            # This refuses missing values.
            table.stores(matrix.plain_columns)
        if matrix.penalties:
            raise ValueError(
                "A matrix cannot carry the penalty of s() to the next step. Put s() in the estimator's mean= or "
                "zero=, or use spline() here."
            )
        if matrix.offsets:
            raise ValueError(
                "A matrix cannot carry offset() to the next step. Name its column in passthrough=, and in the "
                "estimator's exposure= or offset=."
            )
        if twice := set(passed) & set(matrix.names):
            raise ValueError(f"Column {twice.pop()!r} is both a term and passed through. Write it as I(column).")
        self._keep(FittedFeatures(matrix, passed))
        remember_columns(self, table)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit and transform the same rows, evaluating each basis once.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many observations each row stands for.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features_out)
        """
        table = Table(X)
        return self.fit(table, y, sample_weight)._columns(table)

    def transform(self, X: Any) -> Any:
        """Build the columns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns that the formula names.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features_out)
        """
        record_of(self)
        return self._columns(recall_columns(self, X))

    def _columns(self, table: Table) -> Any:
        matrix, passed = self._record.matrix, self._record.passed
        skip = int(matrix.has_intercept)
        with numerics():
            design = matrix.build(table)
            values = (design.tocsr() if self.sparse_output else design.toarray())[:, skip:]
        if not passed:
            return values
        frame = pd.DataFrame(values, index=table.index, columns=matrix.names[skip:], copy=False)
        for name in passed:
            frame[name] = table.series(name).array
        return frame

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of X's columns. They must match any that ``fit`` saw, and otherwise replace x0, x1 and so on.

        Returns
        -------
        ndarray of str
        """
        matrix, passed = record_of(self).matrix, self._record.passed
        names = [*matrix.names[matrix.has_intercept :], *passed]
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
            if not np.array_equal(getattr(self, "feature_names_in_", input_features), input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if not hasattr(self, "feature_names_in_"):
                given = {f"x{j}": str(name) for j, name in enumerate(input_features)}
                names = [re.sub(r"\bx\d+\b", lambda found: given.get(found[0], found[0]), name) for name in names]
        return np.array(names, object)

    def _attributes(self) -> dict[str, Any]:
        return {}
