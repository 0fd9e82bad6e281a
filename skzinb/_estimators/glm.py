"""Generalised linear models."""

from dataclasses import KW_ONLY

from skzinb._core.options import check_choice
from skzinb._estimators.base import LikelihoodRegressor
from skzinb._estimators.docstrings import with_shared_sections
from skzinb._estimators.stored import estimator
from skzinb._families import FAMILIES, Count, Family, Truncated
from skzinb._families.base import family_names
from skzinb._families.glm import Linked
from skzinb._families.links import LINKS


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
        check_choice("family", self.family, family_names(Count))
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
    family : {"gaussian", "binomial", "gamma", "inverse_gaussian"}, default="gaussian"
        The distribution. For counts use ``CountGLMRegressor``.
    link : str, optional
        ``"identity"``, ``"log"``, ``"logit"``, ``"probit"``, ``"cloglog"``, ``"inverse"``,
        ``"inverse_squared"`` or ``"sqrt"``. By default the family's canonical link, as in R.
    trials : str, optional
        The column of the binomial's denominators. y is then the number of successes.
    variance_components : {"reml", "ml"}, default="reml"
        How a Gaussian model with the identity link estimates the variances of its random effects.
        All other models, and any with a ``dispersion`` formula, use maximum likelihood.
    %(dispersion)s
    %(prior)s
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
    family: str = "gaussian"
    link: str | None = None
    trials: str | None = None
    variance_components: str = "reml"

    def _family(self) -> Family:
        if self.family in family_names(Count):
            raise ValueError(f"For counts use CountGLMRegressor(family={self.family!r}).")
        check_choice("family", self.family, family_names(Linked))
        kind = FAMILIES[self.family]
        link = kind.default_link if self.link is None else self.link
        check_choice("link", link, LINKS)
        if not kind.support.bounded and self.trials is not None:
            raise ValueError(f"trials is the denominator of family='binomial'; family={self.family!r} has none.")
        return kind(link)
