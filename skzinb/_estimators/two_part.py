"""Estimators with a part of their own for the zeros."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from skzinb._core.options import check_choice
from skzinb._estimators.base import LikelihoodRegressor
from skzinb._estimators.docstrings import with_shared_sections
from skzinb._estimators.family_names import AMOUNTS, check_family, check_trials, discrete_family, discrete_names
from skzinb._estimators.stored import estimator
from skzinb._families import Family, Hurdle, Scaled, ZeroInflated
from skzinb._families.amount_hurdle import AmountHurdle, EventHurdle
from skzinb._families.bounded_marginal import BoundedMarginal
from skzinb._families.glm import Gamma
from skzinb._families.lognormal import Lognormal


def _link(zero_link: str, automatic: str = "logit") -> str:
    check_choice("zero_link", zero_link, ("auto", "logit", "probit", "cloglog"))
    return automatic if zero_link == "auto" else zero_link


@dataclass(repr=False, eq=False)
class _Mixture(LikelihoodRegressor):
    zero: Any = None
    _: KW_ONLY
    zero_link: str = "auto"
    trials: str | None = None
    n_starts: int | str = "auto"


@estimator
@with_shared_sections
class ZINBMarginalRegressor(_Mixture):
    """Zero-inflated regression of the overall mean.

    With probability π a row is a structural zero, and otherwise a count with mean μ. The mean part
    is log E[Y] = log((1 - π) μ), so exp(coefficient) is a ratio of overall means. The zero part is
    logit π. With ``trials`` the mean part is logit(E[Y] / trials), and gives ratios of overall odds.

    Parameters
    ----------
    %(mean)s
    %(zero)s
    %(count_family)s
        Or, with ``trials``, ``"binomial"`` or ``"betabinomial"``.
    %(trials)s
    %(zero_link)s
    %(dispersion)s
    %(prior)s
    %(penalty)s
    %(handle_unknown)s
    %(splines)s
    %(row_data)s
    %(random_intercept)s
    %(inference)s
    %(n_starts)s

    Attributes
    ----------
    %(coefficients)s
    %(zero_coefficients)s
    %(fit)s
    %(effects)s

    Examples
    --------
    >>> import skzinb as sz
    >>> X, y = sz.datasets.load_nmes(return_X_y=True)
    >>> model = sz.ZINBMarginalRegressor("chronic + spline(age, by=gender)", "chronic").fit(X, y)
    >>> model.converged_
    True
    """

    def _family(self) -> Family:
        base = discrete_family(self.family, self.trials)
        return (BoundedMarginal if base.support.bounded else ZeroInflated)(
            base, marginal=True, zero_link=_link(self.zero_link)
        )


@estimator
@with_shared_sections
class ZeroInflatedRegressor(_Mixture):
    """The usual, latent zero-inflated regression, as in R's ``pscl::zeroinfl``.

    With probability π a row is a structural zero, and otherwise a count with mean μ. The mean part
    is log μ and the zero part logit π, so exp(coefficient) describes only the rows at risk;
    ``marginal_effects`` gives overall effects.

    Parameters
    ----------
    %(mean)s
    %(zero)s
    %(count_family)s
        Or, with ``trials``, ``"binomial"`` or ``"betabinomial"``.
    %(trials)s
    %(zero_link)s
    %(dispersion)s
    %(prior)s
    %(penalty)s
    %(handle_unknown)s
    %(splines)s
    %(row_data)s
    %(random_intercept)s
    %(inference)s
    %(n_starts)s

    Attributes
    ----------
    %(coefficients)s
    %(zero_coefficients)s
    %(fit)s
    %(effects)s
    """

    def _family(self) -> Family:
        return ZeroInflated(discrete_family(self.family, self.trials), zero_link=_link(self.zero_link))


@estimator
@with_shared_sections
class HurdleRegressor(LikelihoodRegressor):
    """A binary regression of Y = 0, and a truncated count or a positive amount for the rest.

    The zero part is logit P(Y = 0), so its signs are opposite to those of R's ``pscl::hurdle``.
    An ``exposure`` acts on both parts, and the zero part is then cloglog P(Y > 0), with the log
    exposure as its offset. The ``offset`` column acts on the mean part only.

    For amounts the mean part is log E[Y | Y > 0]. With an exposure in both parts it is the log mean
    of one event, such as a claim, so that E[Y] is proportional to the exposure.

    Parameters
    ----------
    %(mean)s
    %(zero)s
    %(count_family)s
        Or, with ``trials``, ``"binomial"`` or ``"betabinomial"``.
        Or ``"gamma"`` or ``"lognormal"``, for amounts such as costs.
    %(trials)s
    %(zero_link)s
    %(dispersion)s
    %(prior)s
    %(penalty)s
    %(handle_unknown)s
    %(splines)s
    %(row_data)s
    exposure_parts : {"both", "mean"}, default="both"
        The parts that the exposure acts on. With ``"mean"``, the share of zeros does not depend on it.
    %(random_intercept)s
    %(inference)s

    Attributes
    ----------
    %(coefficients)s
    %(zero_coefficients)s
    %(fit)s
    %(effects)s
    """

    zero: Any = None
    _: KW_ONLY
    zero_link: str = "auto"
    trials: str | None = None
    exposure_parts: str = "both"

    def _family(self) -> Family:
        check_choice("exposure_parts", self.exposure_parts, ("both", "mean"))
        check_family(self.family, [*discrete_names(), *AMOUNTS])
        has_events = self.exposure is not None and self.exposure_parts == "both"
        link = _link(self.zero_link, "cloglog" if has_events else "logit")
        if self.family not in AMOUNTS:
            return Hurdle(discrete_family(self.family, self.trials), link)
        base = Scaled(Gamma("log")) if self.family == "gamma" else Lognormal()
        check_trials(base, self.trials, are_needed=False)
        return (EventHurdle if has_events else AmountHurdle)(base, link)
