"""Scorers for model selection, and the splitter that AIC and BIC need."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.metadata_routing import MetadataRequest

from skzinb._analysis.binding import Model
from skzinb._core import Array
from skzinb._core.options import public
from skzinb._core.threads import numerics


@public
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


@public
class Scorer:
    """A scikit-learn scorer: ``scorer(model, X, y, sample_weight=None)``, where higher is better.

    It is the class of ``log_likelihood_scorer`` and the other three, and has a public name for stored searches.
    """

    def __init__(self, name: str, doc: str) -> None:
        self.name, self.__doc__ = name, doc

    @numerics()
    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        bound = Model.of(estimator, varying=True).on(X, y, sample_weight)
        fitted, name = bound.model.fitted, self.name.removeprefix("neg_")
        if name not in ("aic", "bic"):
            return fitted.mean_loglik(bound.seen) if name == "log_likelihood" else -fitted.mean_deviance(bound.seen)
        if not bound.is_training:
            raise ValueError(
                f"{name.upper()} judges a model on its training rows, and these are other rows. Search with "
                "cv=skzinb.InSample(), or score held-out rows with skzinb.log_likelihood_scorer."
            )
        if np.isnan(value := getattr(fitted, name)):
            raise ValueError(f"This model has no {name.upper()}. Cross-validate it with skzinb.neg_deviance_scorer.")
        return -float(value)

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


log_likelihood_scorer = Scorer("log_likelihood", "Score by the mean log-likelihood of the given rows.")
neg_aic_scorer = Scorer("neg_aic", "Score by minus AIC. Use it with ``cv=InSample()``; it refuses other rows.")
neg_bic_scorer = Scorer("neg_bic", "Score by minus BIC. Use it with ``cv=InSample()``; it refuses other rows.")
neg_deviance_scorer = Scorer("neg_deviance", "Score by minus the mean deviance, which is the one that ``score`` uses.")
