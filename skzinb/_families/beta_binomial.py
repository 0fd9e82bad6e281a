"""The beta-binomial, whose shapes are p / α and (1 - p) / α.

Its probabilities are those of two NB1 counts, the successes and the failures, given their sum. In that form nothing
large cancels, whatever the trials and down to α = 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.threads import row_slices
from skzinb._families.base import Derivatives, Loglik, Predictors
from skzinb._families.binomial import Proportion
from skzinb._families.count_distribution import CountDistribution, count_part
from skzinb._families.count_kernel import overdispersion_terms
from skzinb._families.discrete import Discrete, entries_of, quietly
from skzinb._families.linear_negative_binomial import LinearNegativeBinomial
from skzinb._families.parameters import Parameter, count_dispersion
from skzinb._families.series import MOST_TERMS, bulk_of, from_both_ends, series

_ALPHA = replace(
    count_dispersion("alpha"),
    boundary="There is no overdispersion (alpha = 0): family='binomial' gives the same fit.",
    undetermined="The data do not determine alpha, as when each row has one trial. Try family='binomial'.",
)
_SUCCESS, _FAILURE = np.eye(2)[..., None]
_LARGEST_START = 0.7


@dataclass(frozen=True)
class _Distribution(Discrete):
    logit: Array
    log_alpha: Array
    trials: Array

    @property
    def largest(self) -> Array:
        return self.trials

    def mean(self) -> Array:
        return self.trials * special.expit(self.logit)

    def var(self) -> Array:
        return self.mean() * special.expit(-self.logit) * (1 + (self.trials - 1) * special.expit(self.log_alpha))

    def logpmf(self, k: ArrayLike) -> Array:
        k, eta, family = np.asarray(k, float), [self.logit, self.log_alpha], BetaBinomial("logit")
        if not k.ndim and k == 0:
            return family.zero_derivatives(eta, self.trials).value
        y = np.minimum(k, self.trials)
        return np.where(k > y, -np.inf, family.derivatives(y, eta, self.trials).value + family.constant(y, self.trials))

    def bulk(self) -> tuple[Array, Array]:
        mean, variance, trials = self.mean(), self.var(), self.trials
        successes, failures = (np.fmin(bulk_of(own, variance)[1], trials) for own in (mean, trials - mean))
        return trials - failures, successes

    def _short_sums(self, first: Array, last: Array, steps: Array) -> Array:
        """Add up probabilities, each of which follows from the one before."""
        k, alpha = np.minimum(first + steps[:-1], last - 1), np.exp(self.log_alpha)
        left, (p, q) = self.trials - k, special.expit([self.logit, -self.logit]).clip(min=1e-290)
        logs = np.log(left / (k + 1) * (p + k * alpha) / (q + (left - 1) * alpha)).cumsum(axis=0)
        start = self.logpmf(first)
        return np.exp(start) + np.exp(start + logs).sum(axis=0, where=steps[1:] <= last - first)

    @quietly
    def sf(self, k: ArrayLike) -> Array:
        inside = np.floor(k) + np.zeros_like(self.logit) < self.trials
        some, first = entries_of(self, inside.shape, inside), np.broadcast_to(np.floor(k) + 1, inside.shape)[inside]
        low, high = some.bulk()
        first = np.maximum(first, low)
        last, sums = np.minimum(first + high - low, some.trials), np.zeros(len(first))
        short, long = (np.flatnonzero((last - first < MOST_TERMS / 2) == wanted) for wanted in (True, False))
        for at, steps, _ in series((last - first + 1)[short]):
            sums[short[at]] = entries_of(some, first.shape, rows := short[at])._short_sums(
                first[rows], last[rows], steps
            )
        for rows in (long[at] for at in row_slices(len(long), thresholds.CACHE_CELLS // MOST_TERMS) if at.stop):
            offsets, weights = from_both_ends((last - first + 1)[rows], np.arange(float(MOST_TERMS))[:, None])
            sums[rows] = (entries_of(some, first.shape, rows).pmf(first[rows] + offsets) * weights).sum(axis=(0, 1))
        out = np.zeros(inside.shape)
        out[inside] = sums
        return out.clip(max=1)

    def cdf(self, k: ArrayLike) -> Array:
        return np.where(np.less(k, self.trials), replace(self, logit=-self.logit).sf(self.trials - np.floor(k) - 1), 1)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        first, second = (special.expit([self.logit, -self.logit]) / np.exp(self.log_alpha).clip(min=1e-20)).clip(1e-300)
        return random_state.binomial(self.trials.round().astype(np.int64), random_state.beta(first, second, size))


class BetaBinomial(Proportion):
    """Its predictors are the link of p, and log α. Two trials of one row have a correlation of α / (1 + α)."""

    name, label, cost = "betabinomial", "beta-binomial", 10
    links = concave_links = "logit", "probit", "cloglog"

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return self.yardstick.parameters[0], _ALPHA

    @property
    def reports_expected(self) -> bool:
        return False

    def derivatives(self, y: Array, eta: Predictors, trials: Any = None) -> Derivatives:
        alpha, log_trials = np.exp(eta[1]), np.log(trials)
        if alpha.shape[-1] == 1 and (top := trials.max(initial=0)) < trials.size:
            # Gamma functions are slow, and the numbers of trials repeat.
            table = np.array(overdispersion_terms(np.arange(top + 2), alpha))
            value, by_alpha, twice_by_alpha = -table[..., trials.round().astype(np.intp)]
        else:
            value, by_alpha, twice_by_alpha = np.negative(overdispersion_terms(trials, alpha))
        by_mean = twice_by_mean = by_both = np.zeros(1)
        for counts, outcome in ((y, _SUCCESS), (trials - y, _FAILURE)):
            log_share, slope, bend = self.link.binomial(eta[0], *outcome)
            own, score, cells = LinearNegativeBinomial().derivatives(
                counts, [log_trials + log_share, log_trials + eta[1]]
            )
            value, by_mean, by_alpha = value + own, by_mean + score[0] * slope, by_alpha + score[1]
            twice_by_mean = twice_by_mean + cells[0, 0] * slope * slope + score[0] * bend
            by_both, twice_by_alpha = by_both + cells[0, 1] * slope, twice_by_alpha + cells[1, 1]
        return Derivatives(value, [by_mean, by_alpha], {(0, 0): twice_by_mean, (0, 1): by_both, (1, 1): twice_by_alpha})

    def distribution(self, eta: Predictors, scale: Any = 1.0, trials: Any = None) -> CountDistribution:
        logit = self.link.binomial(eta[0], np.ones(1), -np.ones(1))[0]
        return CountDistribution.of(_Distribution(*np.broadcast_arrays(logit, eta[1], trials)), None)

    def information_nodes(self, distribution: Any, loglik: Loglik) -> Iterator[tuple[Array, Array]]:
        low, high = count_part(distribution).bulk()
        yield np.zeros(low.shape), distribution.pmf(0)
        lengths = high - (low := np.maximum(low, 1)) + 1
        for step in range(min(int(np.ceil(lengths.max() / 2)), MOST_TERMS)):
            for offset, weight in zip(*from_both_ends(lengths, step), strict=True):
                yield (y := low + offset), weight * np.exp(loglik(y))

    def dispersion_moments(self, y: Array, mean: Array, trials: Any) -> list[Array]:
        variance = mean * (1 - mean / trials) / trials**2
        return [((y - mean) / trials) ** 2 - variance, (trials - 1) * variance]

    def starting_dispersion(self, moments: Array, mean_response: Array) -> Any:
        # α = 0 is a stationary point, so the start stays clear of it.
        correlation = np.fmin(np.fmax(moments[0] / moments[1], 0.1 / (1 + mean_response)), _LARGEST_START)
        return correlation / (1 - correlation)

    def explanation(self) -> list[str]:
        return [
            "alpha is the overdispersion: two trials of one row have a correlation of alpha / (1 + alpha) (glmmTMB's "
            "dispersion is 1 / alpha)."
        ]
