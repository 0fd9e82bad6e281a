"""Generalised linear models."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

from skzinb._core.options import check_choice
from skzinb._estimators.base import LikelihoodRegressor
from skzinb._estimators.docstrings import with_shared_sections
from skzinb._estimators.family_names import check_family, check_trials
from skzinb._estimators.stored import estimator
from skzinb._families import FAMILIES, Count, Family, Truncated
from skzinb._families.base import family_names
from skzinb._families.glm import Linked
from skzinb._families.tweedie import ScaledTweedie, Tweedie


@estimator
@with_shared_sections
class CountGLMRegressor(LikelihoodRegressor):
    """Negative binomial, Poisson and other count regressions with a log link.

    Parameters
    ----------
    %(mean)s
    %(count_family)s
        Or ``"quasipoisson"``, with a variance of φμ and no likelihood.
    truncated : bool, default=False
        Whether y cannot be 0, as with the days of a hospital stay. The mean part is then that of
        the count before truncation, and ``predict`` gives E[Y], which is at least 1.
    %(dispersion)s
    %(prior)s
    %(penalty)s
    %(handle_unknown)s
    %(splines)s
    %(row_data)s
    %(random_intercept)s
    %(inference)s

    Attributes
    ----------
    %(coefficients)s
    %(fit)s
    %(deviances)s
    %(effects)s
    """

    _: KW_ONLY
    truncated: bool = False

    def _family(self) -> Family:
        check_family(self.family, family_names(Count))
        check_choice("truncated", self.truncated, (False, True))
        counts = FAMILIES[self.family]()
        if self.truncated and not counts.scale.has_likelihood:
            raise ValueError(f"truncated=True needs a likelihood, which {counts.title} lacks. Use family='negbin1'.")
        return Truncated(counts) if self.truncated else counts


@estimator
@with_shared_sections
class GLMRegressor(LikelihoodRegressor):
    """A generalised linear model with the conventions of R's ``glm``.

    Parameters
    ----------
    %(mean)s
    family : str, default="gaussian"
        ``"gaussian"``, ``"binomial"``, ``"betabinomial"``, ``"gamma"``, ``"inverse_gaussian"``, or
        ``"tweedie"`` for amounts with zeros. For counts use ``CountGLMRegressor``.
    link : str, optional
        ``"identity"``, ``"log"``, ``"logit"``, ``"probit"``, ``"cloglog"``, ``"inverse"``,
        ``"inverse_squared"`` or ``"sqrt"``. By default the family's canonical link, as in R. The
        Tweedie has the log link only.
    %(trials)s
    power : float or "auto", default="auto"
        The p, between 1 and 2, of the Tweedie's variance φ μ^p. ``"auto"`` estimates it.
    variance_components : {"reml", "ml"}, default="reml"
        How a Gaussian model with the identity link estimates the variances of its random effects.
        All other models, and any with a ``dispersion`` formula, use maximum likelihood.
    %(dispersion)s
    %(prior)s
    %(penalty)s
    %(handle_unknown)s
    %(splines)s
    %(row_data)s
    %(random_intercept)s
    %(inference)s

    Attributes
    ----------
    %(coefficients)s
    power_ : float
        The Tweedie's power.
    %(fit)s
    %(deviances)s
    %(effects)s
    """

    _: KW_ONLY
    family: str = "gaussian"
    link: str | None = None
    trials: str | None = None
    power: float | str = "auto"
    variance_components: str = "reml"

    def _family(self) -> Family:
        check_family(self.family, family_names(Linked))
        kind = FAMILIES[self.family]
        link = kind.default_link if self.link is None else self.link
        check_choice("link", link, kind.links)
        check_trials(family := kind(link), self.trials, are_needed=len(family.parameters) > 1)
        if self.power != "auto" and not (
            kind is Tweedie and isinstance(self.power, Real) and 1 < float(self.power) < 2
        ):
            raise ValueError(
                f"power={self.power!r} must be 'auto' or, for family='tweedie', a number between 1 and 2. Powers of 0, "
                "1, 2 and 3 are the Gaussian, Poisson, Gamma and inverse Gaussian families."
            )
        return (
            ScaledTweedie(Tweedie(link, None if self.power == "auto" else float(self.power)))
            if kind is Tweedie
            else family
        )

    def _attributes(self) -> dict[str, Any]:
        out, fit = super()._attributes(), self._record.fit
        if isinstance(fit.family, ScaledTweedie):
            out["power_"] = fit.family.base.power or fit.params[fit.layout["power"]].item()
        return out
