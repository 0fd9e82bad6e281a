"""What the other layers ask of a family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skzinb._core import Array
from skzinb._families.links import LOG_DISPERSION_LIMIT, Link
from skzinb._families.parameters import Parameter
from skzinb._families.support import FIXED, Scale, Support

# One array for each of a family's parameters, on the scale of its link. They broadcast against y.
Predictors = Sequence[Array]
# Minus the second derivatives, for the pairs of predictors in the upper triangle. A missing pair is zero.
Cells = dict[tuple[int, int], Array]
# Takes values of y to their log-likelihoods, with every constant.
Loglik = Callable[[Array], Array]

FAMILIES: dict[str, type[Any]] = {}

# A row's best mean is sought this far below and above y on the link's scale, until a step gains no more than this.
_BRACKET, _LEAST_GAIN, _MOST_STEPS = (-60.0, 10.0), 1e-14, 60


class Derivatives(NamedTuple):
    """A log-likelihood and its derivatives in the predictors, row by row."""

    value: Array
    score: list[Array]
    information: Cells


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of y, given one predictor for each of its parameters.

    The log-likelihood is the sum of ``derivatives``, ``constant`` and ``dispersion_terms``. A family
    may put all of it in the first. The methods that are not abstract are right for any family, and a
    subclass overrides them where it knows a quicker way.
    """

    # What ``family=`` and stored models call it. A subclass that sets one enters ``FAMILIES``.
    name: ClassVar[str]
    # What a sentence calls it.
    label: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    support: ClassVar[Support]
    scale: ClassVar[Scale] = FIXED
    # The ``dispersion_`` of a family that estimates none.
    fixed_dispersion: ClassVar[float] = 1.0
    # What every y has at least, so that the mean's intervals are symmetric in the link of the excess over it.
    least_count: ClassVar[int] = 0
    # Whether its zero part is a rate of events, each of which adds to y. An exposure then acts on that part alone.
    has_events: ClassVar[bool] = False
    # About how many negative binomial likelihoods a row of this one costs, which decides when threads pay.
    cost: ClassVar[float] = 1
    # What to tell the user if some rows are ``at_bound``.
    bound: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @abstractmethod
    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        """Return the log-likelihood, less the two terms below, with its derivatives."""

    @abstractmethod
    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        """Return the distribution of y, with the methods of a frozen scipy distribution."""

    @abstractmethod
    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        """Return which values of y are impossible, and the rule that they break."""

    @property
    @abstractmethod
    def yardstick(self) -> Family:
        """The family of one parameter by whose deviance predicted means compare: the Poisson for all counts."""

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        """Return those unit deviances. A family that is its own yardstick overrides this."""
        return self.yardstick.comparable_deviance(y, mean, trials)

    def zero_derivatives(self, eta: Predictors, trials: Array | None = None) -> Derivatives:
        """Return log P(Y = 0) and its derivatives, with all their digits even where that probability is near 1."""
        return self.derivatives(np.zeros(1), eta, trials)

    def at_bound(self, eta: Predictors) -> Array:
        """Say which rows press against a bound that ties the predictors together. Only one with ``bound`` has any."""
        raise NotImplementedError

    def easier_forms(self) -> list[Family]:
        """Return any families whose maxima are easier to reach, and lead one by one to this family's."""
        return []

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        """Return any part of the log-likelihood that depends on y alone. It is 0 where y is."""
        return np.zeros(y.shape)

    def dispersion_terms(self, y: Array, eta: Array) -> tuple[Array, Array, Array] | None:
        """Return any part that depends on y and the last predictor alone, with its score and information.

        It is 0 where y is. For a constant dispersion the solver evaluates it once for each distinct y.
        """
        return None

    def row_derivatives(self, y: Array, eta: Predictors, trials: Array | None, n_parts: int) -> Derivatives:
        """Return ``derivatives``, with the ``dispersion_terms`` too if their predictor is one of the parts."""
        if (place := self.dispersion_place) >= n_parts:
            return self.derivatives(y, eta, trials)
        eta = [*eta[:place], eta[place].clip(-LOG_DISPERSION_LIMIT, LOG_DISPERSION_LIMIT), *eta[place + 1 :]]
        rows, last = self.derivatives(y, eta, trials), len(eta) - 1
        y, dispersion, _ = np.broadcast_arrays(y, eta[last], rows.value)
        if (terms := self.dispersion_terms(y[nonzero := y != 0], dispersion[nonzero])) is not None:
            for total, term in zip((rows.value, rows.score[last], rows.information[last, last]), terms, strict=True):
                total[nonzero] += term
        return rows

    def omitted_terms(self, y: Array, eta: Predictors, trials: Array | None, n_parts: int) -> Array:
        """Return what the value of ``row_derivatives`` lacks of the log-likelihood."""
        terms = None if n_parts == len(eta) else self.dispersion_terms(y, eta[-1])
        return self.constant(y, trials) + (0 if terms is None else terms[0])

    @property
    def has_zero_part(self) -> bool:
        return any(parameter.name == "zero" for parameter in self.parameters)

    @property
    def dispersion_place(self) -> int:
        """The place of any dispersion among the parameters. The mean and any zero part come before it."""
        return 1 + self.has_zero_part

    @property
    def title(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def link(self) -> Link:
        """The link of the mean part."""
        return self.parameters[0].link

    @property
    def needs_whole_numbers(self) -> bool:
        return self.support.discrete and not self.scale.estimated

    @property
    def gives_zero_probability(self) -> bool:
        return self.support.has_zeros and not self.scale.estimated

    def explanation(self) -> list[str]:
        """Return the sentences with which a summary says what the parameters mean."""
        return []

    def mean(self, eta: Predictors, trials: Array | None = None) -> Array:
        """Return E[Y]."""
        return self.distribution(eta, trials=trials).mean()

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        """Return Var[Y] at a scale of 1, given the predictors and their E[Y]."""
        return self.distribution(eta, trials=trials).var()

    def mean_shift(self, zero_logit: Array) -> Array:
        """Return what the mean part must gain to keep E[Y] when a zero part has this logit."""
        return np.zeros(np.shape(zero_logit))

    def zero_logit(self, eta: Array) -> Array:
        """Return the logit of a (structural) zero, given the zero part's predictor."""
        return eta

    def without_zero_part(self) -> Family:
        """Return the family that is left when no zero is structural."""
        return self

    def without_scale(self) -> Family:
        """Return the family whose scale is left to Pearson's residuals, if this one has it as a parameter."""
        return self

    @property
    def is_scaled(self) -> bool:
        """Whether its scale is a parameter."""
        return self.without_scale() is not self

    def dispersion_pair(self) -> tuple[Family, Family]:
        """Return the family's forms without and with overdispersion."""
        raise NotImplementedError

    def starting_rate(self, response: Array, size: Array, unit: float) -> Array:
        """Return the mean for each trial or unit of exposure, kept off the edge of its range."""
        return (response + 0.1 * unit) / (size + 0.2 * unit * self.support.bounded)

    def scoring_step(self, y: Array, eta: Array, mean: Array, trials: Array | None) -> tuple[Array, Array]:
        """Return the working residuals and weights that lead to a start for the mean part."""
        slope = self.link.jet(eta)[1] * (1 if trials is None else trials)
        others = [parameter.predictor(np.full(1, parameter.start)) for parameter in self.parameters[1:]]
        return (y - mean) / slope, slope**2 / self.variance([eta, *others], mean, trials)

    def dispersion_moments(self, y: Array, mean: Array, trials: Array | None) -> list[Array]:
        """Return, row by row, any terms whose sums ``starting_dispersion`` needs."""
        return []

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        return self.parameters[-1].start

    def best_constant(self, rate: Array) -> Array | None:
        """Return the mean part that fits best if it is constant, given the mean of y; None if it has to be sought."""
        return None

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        """Return the highest value of ``derivatives`` that any mean part could give each row."""
        alike = all(np.size(predictor) == 1 for predictor in eta[1:])
        values, trials, index = distinct_rows(y, trials) if alike else (y, trials, ...)
        rates = np.maximum(values, self.support.discrete) if trials is None else values.clip(0.5, trials - 0.5) / trials
        at = self.link.forward(rates)
        others = [np.ravel(predictor) if alike else predictor for predictor in eta[1:]]
        # The least count, and the most, are fitted best in the limit.
        low, is_least = at + _BRACKET[0], self.support.discrete & (values == self.least_count)
        at, high = np.where(is_least, low, [at, at + _BRACKET[1]])
        if trials is not None:
            low, at, high = np.where((values == trials) & ~is_least, at - _BRACKET[0], [low, at, high])
        for _ in range(_MOST_STEPS):
            value, (score, *_), information = self.derivatives(values, [at, *others], trials)
            low, high = np.where(score > 0, at, low), np.where(score > 0, high, at)
            with np.errstate(all="ignore"):
                newton = at + score / information[0, 0]
            last, at = at, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if not (np.abs(score * (at - last)) > _LEAST_GAIN).any():
                break
        return value[index]

    def unit_deviance(self, y: Array, eta: Predictors, trials: Array | None = None) -> Array:
        """Return twice the log-likelihood lost against the best predictors for each row alone."""
        return np.maximum(2 * (self.saturated(y, eta, trials) - self.derivatives(y, eta, trials).value), 0)

    def information_nodes(self, distribution: Any, loglik: Loglik) -> Iterator[tuple[Array, Array]]:
        """Yield values of y, with weights, over which this family's information averages to its expectation."""
        raise NotImplementedError

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        """Return the expectation of the information, at least among the mean and any zero part."""
        # A node's weight and its information come from the same derivatives.
        last: list[Any] = [None, None]

        def rows_at(y: Array) -> Derivatives:
            if y is not last[0]:
                last[:] = y, self.derivatives(y, eta, trials)
            return last[1]

        def loglik(y: Array) -> Array:
            return rows_at(y).value + self.omitted_terms(y, eta, trials, 1)

        out: Cells = {}
        for y, weight in self.information_nodes(self.distribution(eta, trials=trials), loglik):
            for key, cell in rows_at(y).information.items():
                out[key] = out.get(key, 0) + weight * cell
        return out

    @property
    def reports_expected(self) -> bool:
        """Whether standard errors rest on the expected information, and it is not the observed one."""
        return False

    @property
    def is_quadratic(self) -> bool:
        """Whether the log-likelihood is minus half a sum of squares in the predictor, so that one step fits it."""
        return False

    @property
    def is_normal(self) -> bool:
        """Whether it is normal around its predictor, of unknown variance. Laplace's approximation is then exact."""
        return False

    @property
    def is_proportional(self) -> bool:
        """Whether adding to the mean part multiplies E[Y]."""
        return self.link.is_multiplicative

    @property
    def valid_predictors(self) -> tuple[float, float]:
        """The limits of the mean part's predictor, between which it gives a mean that y can have."""
        return -np.inf, np.inf

    @property
    def has_false_maxima(self) -> bool:
        """Whether the mean part alone can have a maximum below the best constant's, or beyond a pole of its link."""
        return False

    @property
    def is_orthogonal(self) -> bool:
        """Whether the mean's estimate is independent of the other parameters', so that tests may hold those fixed."""
        return len(self.parameters) == 1

    def profiled_loglik(self, deviance: Any, n: float, total_weight: Any, log_weights: float) -> Any:
        """Return the log-likelihood, less ``constant``, at R's estimate of a free scale."""
        return -deviance / 2


class ExponentialFamily(Family):
    """A family whose score in the mean part is linear in y.

    Its ``derivatives`` are of minus half the unit deviance, unless it has a ``saturated`` of its own.
    """

    def best_constant(self, rate: Array) -> Array:
        return self.link.forward(rate)

    def saturated(self, y: Array, eta: Predictors, trials: Array | None = None) -> Any:
        return 0.0

    def expected_information(self, eta: Predictors, trials: Array | None = None) -> Cells:
        return self.derivatives(self.mean(eta, trials), eta, trials).information

    def information_nodes(self, distribution: Any, loglik: Loglik) -> Iterator[tuple[Array, Array]]:
        return zero_and_mean(distribution)

    @property
    def is_orthogonal(self) -> bool:
        return True


def distinct_rows(y: Array, trials: Array | None) -> tuple[Array, Array | None, Array]:
    """Return the distinct pairs of y and any trials, and which of them each entry of y is."""
    pairs, index = np.unique(y if trials is None else y + 1j * trials, return_inverse=True)
    return pairs.real.copy(), None if trials is None else pairs.imag.copy(), index.reshape(y.shape)


def zero_and_mean(distribution: Any) -> Iterator[tuple[Array, Array]]:
    """Yield 0 and the mean of the positive values, with their weights, for an information that is linear there."""
    positive = distribution.sf(0)
    yield np.zeros(positive.shape), 1 - positive
    yield np.where(positive > 1e-300, distribution.mean() / positive, 1), positive


def family_names(kind: type) -> list[str]:
    """Return the names of the families of one kind."""
    return sorted(name for name, family in FAMILIES.items() if issubclass(family, kind))
