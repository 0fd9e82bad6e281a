"""What every estimator and transformer shares: one fitted record, and a state that outlives the code."""

import sys
from abc import abstractmethod
from dataclasses import dataclass
from inspect import signature
from typing import Any, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skzinb._core.options import listing, public
from skzinb._storage.state import read_state, write_state

T = TypeVar("T", bound=type)


@dataclass_transform(kw_only_default=False)
def estimator(kind: T) -> T:
    """Give a public estimator the constructor that its annotations describe."""
    kind = dataclass(repr=False, eq=False)(kind)  # type: ignore[assignment]
    # scikit-learn would work the signature out anew for each clone, in a tenth of a small search's time.
    kind.__init__.__signature__ = signature(kind.__init__)  # type: ignore[misc]
    return public(kind)


class Coefficients:
    """``coef_``, which is kept from scikit-learn's selectors unless it has just one entry for each column of X."""

    def __get__(self, fitted: Any, owner: type) -> Any:
        if fitted is None or "coef_" not in vars(fitted):
            raise AttributeError("Only a fitted estimator has coef_.")
        # They read it by position without a check, and offer no other place to object.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            columns = getattr(fitted, "feature_names_in_", [f"x{j}" for j in range(fitted.n_features_in_)])
            # RFE renumbers an array's columns, so a zero part that names some would come to read others.
            by_number = not hasattr(fitted, "feature_names_in_") and getattr(fitted, "zero", None) not in (None, "1")
            if by_number or list(columns) != list(fitted.coef_names_):
                raise ValueError(
                    f"A selector reads coef_ as one number for each column of X, in order, but this model's are "
                    f"{listing(fitted.coef_names_)}. Build the columns in an earlier SplineFeatures step, and give the "
                    "estimator no formula and no column roles."
                )
        return vars(fitted)["coef_"]

    def __set__(self, fitted: Any, values: Any) -> None:
        vars(fitted)["coef_"] = values


class Stored(BaseEstimator):
    """An estimator that keeps all that it learns in one record, from which its fitted attributes follow."""

    @abstractmethod
    def _attributes(self) -> dict[str, Any]:
        """Return the fitted attributes that the record gives."""

    def _keep(self, record: Any) -> None:
        for name in self._attributes() if self.__sklearn_is_fitted__() else ():
            self.__dict__.pop(name, None)
        self._record = record
        self.__dict__.update(self._attributes())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_record")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        derived = {"_record", *(self._attributes() if self.__sklearn_is_fitted__() else ())}
        attributes = {name: value for name, value in vars(self).items() if name not in derived}
        return write_state(attributes, getattr(self, "_record", None))

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, record = read_state(state, signature(type(self)).parameters)
        self.__dict__.update(attributes)
        if record is not None:
            self._keep(record)


def record_of(fitted: Stored) -> Any:
    """Return a fitted estimator's record, which is all that the analyses may know of it."""
    check_is_fitted(fitted)
    return fitted._record
