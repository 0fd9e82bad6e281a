"""What the solver asks of a family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array

Predictors = Sequence[Array]


class Derivatives(NamedTuple):
    """A log-likelihood and its derivatives, row by row.

    The arguments are the linear predictors in the order of ``Family.parts``, then log α if the
    family has one. ``information`` holds the upper triangle of minus the second derivatives; a
    missing pair is zero.
    """

    value: Array
    score: list[Array]
    information: dict[tuple[int, int], Array]


class Family(ABC):
    """A distribution of y given one linear predictor for each of its parts.

    The log-likelihood is the sum of ``derivatives``, ``constant`` and, with an α, ``alpha_terms``.
    The first is minus half the unit deviance, which stays accurate for huge y. The other two are
    free of the predictors, so the solver evaluates them once for each distinct y.

    Attributes
    ----------
    title : str
        The name that summaries show.
    parts : tuple of str
        The names of the linear predictors.
    has_alpha : bool
        Whether a dispersion α is fitted along with the coefficients.
    has_scale : bool
        Whether the likelihood has a free scale, estimated from Pearson residuals as in R.
    is_count : bool
        Whether y is an unbounded count.
    is_mixture : bool
        Whether the likelihood can have several maxima.
    marginal : bool
        Whether the first predictor alone gives E[Y].
    has_log_link : bool
    is_least_squares : bool
        Whether the deviance is a sum of squares, so that R² and F have a meaning.
    is_linear : bool
        Whether it is also quadratic in the predictor, so that the information is X'X.
    reports_expected_information : bool
        Whether standard errors use the expected information, and it is not the observed one.
    zero_link : str
        The link of any zero part.
    zero_sign : int
        1 if the zero part's predictor rises with the probability of a zero, and -1 if it falls.
    unit_free : bool
        Whether the predictors are on a log or logit scale, where a change of 1 is a large one.
    ratio_names : tuple of str or None
        What exp(coefficient) is in each part, or None if it has no meaning.
    """

    title: str
    parts: tuple[str, ...] = ("mean",)
    has_alpha: bool = False
    has_scale: bool = False
    is_count: bool = False
    is_mixture: bool = False
    marginal: bool = True
    has_log_link: bool = True
    is_least_squares: bool = False
    is_linear: bool = False
    reports_expected_information: bool = False
    zero_link: str = "logit"
    zero_sign: int = 1
    unit_free: bool = True
    ratio_names: tuple[str, ...] | None = None

    @abstractmethod
    def derivatives(self, y: Array, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Derivatives:
        """Return the part of the log-likelihood that depends on the predictors, with its derivatives."""

    @abstractmethod
    def constant(self, y: Array, trials: Array | None = None) -> Array:
        """Return the part of the log-likelihood that depends on y alone."""

    def alpha_terms(self, y: Array, alpha: Any) -> tuple[Array, Array, Array]:
        """Return the part that depends on y and α alone, with its score and information in log α."""
        raise NotImplementedError

    @abstractmethod
    def inverse_link(self, eta: Array, part: int = 0) -> tuple[Array, Array]:
        """Return one predictor on its natural scale, and the slope of that transformation."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """Return the first predictor of a one-part model with this mean (per trial)."""

    @abstractmethod
    def distribution(self, eta: Predictors, dispersion: Any, trials: Array | None = None) -> Any:
        """Return the distribution of y, with the methods of a frozen scipy distribution."""

    @abstractmethod
    def variance(self, eta: Predictors, mean: Array, alpha: Any = None, trials: Array | None = None) -> Array:
        """Return Var[Y] at a scale of 1, given the predictors and their E[Y]."""

    @abstractmethod
    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        """Return which values of y are impossible, and the rule that they break."""

    @abstractmethod
    def mean(self, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        """Return E[Y]."""

    @abstractmethod
    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        """Return the unit deviances by which predicted means compare: the Poisson's for all count models."""

    def zero_logit(self, eta: Array) -> Array:
        """Return the logit of a (structural) zero, given the zero part's predictor."""
        return eta

    def unit_deviance(self, y: Array, eta: Predictors, alpha: Any = None, trials: Array | None = None) -> Array:
        """Return twice the log-likelihood lost against the best predictors for each row alone."""
        return np.maximum(-2 * self.derivatives(y, eta, alpha, trials).value, 0)

    def expected_information(
        self, eta: Predictors, alpha: Any = None, trials: Array | None = None
    ) -> dict[tuple[int, int], Array]:
        """Return the expected information of the predictors, with α held fixed."""
        # In an exponential family the observed information is linear in y.
        return {(0, 0): self.derivatives(self.mean(eta, alpha, trials), eta, alpha, trials).information[0, 0]}

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        """Return the log-likelihood, less ``constant``, at R's estimate of a free scale."""
        return -deviance / 2

    def explanation(self) -> list[str]:
        """Return the sentences with which a summary says what the parameters mean."""
        return []
