"""What the families of successes in a known number of trials share, and the binomial."""

from typing import Any

import numpy as np
from scipy import special, stats

from skzinb._core import Array
from skzinb._families.base import FAMILIES, Derivatives, ExponentialFamily, Family, Predictors
from skzinb._families.count_kernel import saturated_poisson
from skzinb._families.glm import Linked
from skzinb._families.support import SUCCESSES

_TINY = np.finfo(float).tiny
# Under this logit, log P(Y = 0) is a quadratic in the odds to ten digits, and its own formula has no more.
_SMALL_LOGIT = -12.0


class Proportion(Linked):
    """Successes out of known trials. Under the logit, each such family has zero-inflated and hurdle forms."""

    default_link, support = "logit", SUCCESSES

    @property
    def yardstick(self) -> Family:
        return Binomial(self.link_name)

    def constant(self, y: Array, trials: Array | None = None) -> Array:
        y, size = np.broadcast_arrays(y, 1.0 if trials is None else trials)
        out, mixed = np.zeros(y.shape), (y > 0) & (y < size)
        y, size = y[mixed], size[mixed]
        out[mixed] = saturated_poisson(y) + saturated_poisson(size - y) - saturated_poisson(size)
        return out

    def zero_derivatives(self, eta: Predictors, trials: Array | None = None) -> Derivatives:
        held = np.maximum(eta[0], _SMALL_LOGIT)
        value, score, information = self.derivatives(np.zeros(1), [held, *eta[1:]], trials)
        odds = np.exp(eta[0] - held)

        def continued(term: Array, slope: Array, order: int) -> Array:
            """Return a derivative in the logit of the quadratic through 0 that has this value and slope."""
            return odds * (2 * term - slope + 2**order * odds * (slope - term))

        cells = {(0, 0): np.where(odds < 1, -continued(value, score[0], 2), information[0, 0])}
        scores = [continued(value, score[0], 1)]
        if len(eta) > 1:
            # The curvature in a dispersion has no slope at hand, so it keeps only six digits.
            scores.append(continued(score[1], -information[0, 1], 0))
            cells |= {(0, 1): -continued(score[1], -information[0, 1], 1), (1, 1): odds * information[1, 1]}
        return Derivatives(continued(value, score[0], 0), scores, cells)

    def dispersion_pair(self) -> tuple[Family, Family]:
        return Binomial(self.link_name), FAMILIES["betabinomial"](self.link_name)

    def invalid(self, y: Array, trials: Array | None = None) -> tuple[Array, str]:
        if trials is None:
            return (y < 0) | (y > 1), "it must be 0 or 1. For counts of successes, name the denominator with trials="
        rule = "successes must lie between 0 and the number of trials. Counts without a limit take family='negbin'"
        return (y < 0) | (y > trials), rule


def _saturated(successes: Array, failures: Array) -> Array | float:
    """Return the binomial log-likelihood, less its constant, at each row's own share."""
    if not (successes * failures).any():
        return 0.0
    size = successes + failures
    return special.xlogy(successes, successes / size) + special.xlogy(failures, failures / size)


class Binomial(ExponentialFamily, Proportion):
    """Independent trials."""

    name, label = "binomial", "binomial"
    concave_links = "probit", "cloglog", "log", "identity"

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        size = 1.0 if trials is None else trials
        failures = size - y
        value, score, information = self.link.binomial(eta[0], y, failures)
        value -= _saturated(y, failures)
        return Derivatives(value, [score], {(0, 0): information})

    def comparable_deviance(self, y: Array, mean: Array, trials: Array | None = None) -> Array:
        size = 1.0 if trials is None else trials
        p, failures = np.minimum(np.maximum(mean / size, _TINY), 1 - 1e-16), size - y
        return 2 * (_saturated(y, failures) - y * np.log(p) - failures * np.log(1 - p))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> Any:
        return stats.binom(1 if trials is None else trials.round().astype(np.int64), self.mean(eta).clip(0, 1))

    def variance(self, eta: Predictors, mean: Array, trials: Array | None = None) -> Array:
        return mean * np.maximum(1 - (mean if trials is None else mean / trials), 1e-17)
