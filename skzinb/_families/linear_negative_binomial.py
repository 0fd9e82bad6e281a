"""The negative binomial with a variance of μ(1 + α), known as NB1."""

from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._families.base import Derivatives, Predictors
from skzinb._families.count import LinearVarianceCount
from skzinb._families.count_distribution import CountDistribution
from skzinb._families.count_kernel import count_derivatives, overdispersion_terms
from skzinb._families.links import LOG_MEAN_LIMIT


def _held(eta: Predictors) -> tuple[Array, Array]:
    """Return log μ within the range where nothing overflows, and α / μ."""
    log_mu = np.clip(eta[0], np.maximum(eta[1], 0) - LOG_MEAN_LIMIT, LOG_MEAN_LIMIT)
    return log_mu, np.exp(eta[1] - log_mu)


def _in_own_predictors(usual: Derivatives) -> Derivatives:
    """Turn derivatives in log μ and log(α / μ) into those in log μ and log α."""
    value, (by_mean, by_ratio), cells = usual
    cross = cells[0, 1] - cells[1, 1]
    information = {(0, 0): cells[0, 0] - cells[0, 1] - cross, (0, 1): cross, (1, 1): cells[1, 1]}
    return Derivatives(value, [by_mean - by_ratio, by_ratio], information)


class LinearNegativeBinomial(LinearVarianceCount):
    """In each row it is the usual negative binomial, with α / μ for that one's α."""

    name, label, cost = "negbin1", "linear negative binomial", 4

    def derivatives(self, y: Array, eta: Predictors, trials: Array | None = None) -> Derivatives:
        log_mu, ratio = _held(eta)
        usual = count_derivatives(y, log_mu, ratio)
        # The gamma functions are most of the work, and a zero has none.
        y, ratio = np.broadcast_arrays(y, ratio)
        value, score, information = overdispersion_terms(y[positive := y > 0], ratio[positive])
        usual.value[positive] += value + np.broadcast_to(eta[0] - log_mu, y.shape)[positive].clip(max=0)
        usual.score[1][positive] += score
        usual.information[1, 1][positive] += information
        return _in_own_predictors(usual)

    def zero_derivatives(self, eta: Predictors, trials: Array | None = None) -> Derivatives:
        return _in_own_predictors(count_derivatives(np.zeros(1), *_held(eta), precise=True))

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Array | None = None) -> CountDistribution:
        return CountDistribution(*_held(eta))
