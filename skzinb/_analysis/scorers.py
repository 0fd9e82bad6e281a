"""Scorers for model selection, and the splitter that AIC and BIC need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.metadata_routing import MetadataRequest

from skzinb._analysis.binding import Bound, Model, numerical
from skzinb._core import Array
from skzinb._estimators.prediction import Prediction
from skzinb._estimators.varying import VaryingCoefficientRegressor
from skzinb._features.sample import Sample
from skzinb._solver.grouped import integrated_loglik


class InSample(BaseCrossValidator):
    """One split that trains and scores on all the rows, for choosing by AIC or BIC.

    Examples
    --------
    >>> import skzinb as sz
    >>> from sklearn.model_selection import GridSearchCV
    >>> X, y = sz.datasets.load_nmes(return_X_y=True)
    >>> model = sz.CountGLMRegressor("spline(age)")
    >>> search = GridSearchCV(model, {"n_knots": [2, 5]}, scoring=sz.neg_bic_scorer, cv=sz.InSample())
    >>> search.fit(X, y).best_params_
    {'n_knots': 2}
    """

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield all the rows as both the training and the test set."""
        rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
        yield rows, rows

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return 1."""
        return 1


class Scorer:
    """A scikit-learn scorer: ``scorer(model, X, y, sample_weight=None)``, where higher is better."""

    def __init__(self, name: str, doc: str) -> None:
        self.name, self.__doc__ = name, doc

    @numerical
    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        model = Model.of(estimator, varying=True)
        if sample_weight is not None and isinstance(model.estimator, VaryingCoefficientRegressor):
            raise ValueError("VaryingCoefficientRegressor takes no sample_weight.")
        if self.name in ("neg_aic", "neg_bic"):
            return -_criterion(model, self.name.removeprefix("neg_"), X, y, sample_weight)
        if isinstance(model.estimator, VaryingCoefficientRegressor):
            loglik, squared_error = model.estimator._held_out(model.transform(X), y)
            return loglik if self.name == "log_likelihood" else -squared_error
        bound = model.on(X, y, sample_weight)
        return mean_loglik(bound) if self.name == "log_likelihood" else -mean_deviance(bound)

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight`` when metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        # What a search asks each of several scorers when routing is off.
        return True

    def __repr__(self) -> str:
        return f"{self.name}_scorer"


def _criterion(model: Model, name: str, X: Any, y: Any, sample_weight: Any) -> float:
    estimator = model.estimator
    if isinstance(estimator, VaryingCoefficientRegressor):
        same = estimator._is_training(model.transform(X), y)
    else:
        same = model.on(X, y, sample_weight).is_training
    if not same:
        raise ValueError(
            f"{name.upper()} judges a model on its training rows, and these are other rows. Search with "
            "cv=skzinb.InSample(), or score held-out rows with skzinb.log_likelihood_scorer."
        )
    if np.isnan(value := getattr(estimator, f"{name}_")):
        raise ValueError(f"This model has no {name.upper()}. Cross-validate it with skzinb.neg_deviance_scorer.")
    return float(value)


def mean_loglik(bound: Bound) -> float:
    """Return the log-likelihood for each unit of weight."""
    model, block = bound.model, bound.unchecked
    family = model.fit.family
    if family.has_scale and family.is_count:
        raise ValueError("A quasi-Poisson model has no likelihood. Score it with skzinb.neg_deviance_scorer.")
    if not model.fit.n_nodes:
        weights = block.weights if model.estimator._precision(bound.seen.table) is None else block.frequency
        return float(np.average(bound.row_wise(lambda own: own.loglik(own.block.y[0])), weights=weights))
    # A group is the unit: its rows share one intercept, which is integrated out.
    reader = model.estimator._reader.with_levels(Sample(bound.seen.table), "random_intercept")
    groups = reader.codes("random_intercept", bound.seen.table)
    block = replace(block, groups=groups).take(np.argsort(groups, kind="stable"))
    prediction = Prediction.of(model.fit, replace(block, groups=None))
    total = integrated_loglik(family, block, prediction.eta, prediction.alpha, model.fit.random_sd, model.fit.n_nodes)
    return total / block.filled(block.weights).sum()


def mean_deviance(bound: Bound) -> float:
    """Return the deviance of the predicted means for each unit of weight."""
    deviance = bound.model.fit.family.comparable_deviance
    values = bound.row_wise(lambda own: deviance(own.block.y[0], own.mean(), own.block.trials))
    return float(np.average(values, weights=bound.unchecked.weights))


log_likelihood_scorer = Scorer("log_likelihood", "Score by the mean log-likelihood of the given rows.")
neg_aic_scorer = Scorer("neg_aic", "Score by minus AIC. Use it with ``cv=InSample()``; it refuses other rows.")
neg_bic_scorer = Scorer("neg_bic", "Score by minus BIC. Use it with ``cv=InSample()``; it refuses other rows.")
neg_deviance_scorer = Scorer("neg_deviance", "Score by minus the mean deviance, the Poisson's for all count models.")
