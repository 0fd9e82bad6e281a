"""Predictions for new rows: held to what the data determine, with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.reductions import largest, smallest
from skzinb._core.threads import row_slices
from skzinb._families.distributions import MixedDistribution, log_probability
from skzinb._report.covariance import Covariance, model_covariance
from skzinb._solver.record import Fit
from skzinb._solver.rows import Block

# A predictor is held to its fitted range if it is this far outside, and its standard error this large.
_FAR, _UNDETERMINED = 1.0, 1.0
# A probability of a zero this near to 1, in a direction that diverges, is 1.
_CERTAIN_LOGIT = 11.0
_LOG_OF_NOTHING = -745.0
_TINY = np.finfo(float).tiny


def held_predictors(fit: Fit, block: Block, params: Array | None = None) -> tuple[list[Array], Array, Array]:
    """Return the linear predictors, the rows that were held or are not determined, and those that rest on a limit."""
    etas = [eta[0] for eta in block.predictors((fit.params if params is None else params)[None], offsets=False)]
    doubtful, limits = np.zeros((2, block.n_rows), bool)
    for k, (eta, design) in enumerate(zip(etas, block.designs, strict=True)):
        if block.check is not None and not isfinite(smallest(eta) + largest(eta)):
            block.check()
        if k and fit.has_no_inflation:
            # Its slopes are arbitrary, and could put π = 1 on a row beyond the training range.
            eta[:] = _LOG_OF_NOTHING
            continue
        if fit.aliased.size:
            doubtful |= fit.undetermined_rows(k, design, fit.aliased)
        diverges = fit.undetermined_rows(k, design, fit.diverging) if fit.at_limit.any() else None
        doubtful |= _hold(fit, k, design, eta) if fit.family.has_log_link else False
        if block.offsets[k] is not None:
            eta += block.offsets[k]
        if diverges is not None and k:
            logit = fit.family.zero_logit(eta)
            # Where π has gone to 0 the count part alone gives the prediction.
            diverges &= logit > -_CERTAIN_LOGIT
            etas[0][diverges & (logit > _CERTAIN_LOGIT)] = _LOG_OF_NOTHING
        limits |= False if diverges is None else diverges
    return etas, doubtful | limits, limits


def _hold(fit: Fit, part: int, design: Design, eta: Array) -> Array | bool:
    """Hold a predictor, in place, to its fitted range where it is far outside and vague. Say which rows were."""
    low, high = fit.ranges[part].tolist()
    if part and fit.family.is_mixture:
        # However small π is, the count part still allows a zero.
        low = -np.inf
    if not (len(eta) and (smallest(eta) < low - _FAR or largest(eta) > high + _FAR)):
        return False
    outside, held = ((eta > high + _FAR) | (eta < low - _FAR)).nonzero()[0], np.zeros(len(eta), bool)
    rows, values = design.take(outside), eta[outside]
    diverges = fit.undetermined_rows(part, rows, fit.diverging) if fit.diverging.size else np.zeros(len(outside), bool)
    vague = model_covariance(fit).predictor_errors(rows, fit.spans[part]) > _UNDETERMINED
    # A mean that diverges downwards, or a probability either way, is the limit that was fitted.
    held[outside] = np.where(diverges, (values > high) & (part == 0) & np.isfinite(high), vague)
    if part == 0 and fit.family.is_count and np.isfinite(low):
        # Still 0 for every purpose, but one count in such a row no longer swamps a fold's deviance.
        values = np.maximum(values, min(low, 0) - 25)
    eta[outside] = np.where(held[outside], np.where(values > high, high, low), values)
    return held


@dataclass(eq=False)
class Prediction:
    """What a fit says about some rows.

    Attributes
    ----------
    eta : list of ndarray
        The linear predictors, with the intercepts of known groups.
    scalars : ndarray
        α and σ, as far as the model has them.
    doubtful, at_limit : ndarray of bool
        The rows that the data do not determine, and those among them that rest on a diverging coefficient.
    new_group : ndarray of bool or None
        The rows whose random intercept is averaged over.
    precision : ndarray or None
        What divides a free scale: the prior weights.
    """

    fit: Fit
    block: Block
    eta: list[Array]
    scalars: Array
    doubtful: Array
    at_limit: Array
    new_group: Array | None = None
    precision: Array | None = None

    @classmethod
    def of(cls, fit: Fit, block: Block, params: Array | None = None, precision: Array | None = None) -> Prediction:
        """Predict with the fitted parameters, or with others such as a resample's."""
        eta, doubtful, at_limit = held_predictors(fit, block, params)
        new_group = None
        if fit.effects is not None:
            new_group = np.ones(block.n_rows, bool) if block.groups is None else block.groups < 0
            eta[0] += 0 if block.groups is None else np.where(new_group, 0, fit.effects[block.groups])
        scalars = (fit.params if params is None else params)[fit.spans[-1].stop :]
        return cls(fit, block, eta, scalars, doubtful, at_limit, new_group, precision)

    @property
    def alpha(self) -> float:
        return self.scalars[0] if self.fit.family.has_alpha else 0.0

    @property
    def _spread(self) -> Any:
        """The standard deviation of each row's unknown random intercept, or None if there is none."""
        return self.scalars[-1] * self.new_group if self.new_group is not None and self.new_group.any() else None

    def _shifted(self, shift: Any) -> list[Array]:
        return [self.eta[0] + shift, *self.eta[1:]]

    def mean(self) -> Array:
        """Return E[Y]."""
        family, spread = self.fit.family, self._spread
        if spread is not None and not family.has_log_link:
            return self.distribution().mean()
        mean = family.mean(self.eta if spread is None else self._shifted(spread**2 / 2), self.alpha, self.block.trials)
        return np.maximum(mean, _TINY) if family.is_count else mean

    def zero_probability(self) -> Array:
        """Return P(Y = 0)."""
        return self.distribution().pmf(0)

    def _given(self, shift: Any) -> Any:
        fit = self.fit
        dispersion = (
            fit.scale / (1 if self.precision is None else self.precision) if fit.family.has_scale else self.alpha
        )
        return fit.family.distribution(self._shifted(shift), dispersion, self.block.trials)

    def distribution(self) -> Any:
        """Return the distribution of each row's y."""
        spread = self._spread
        return self._given(0) if spread is None else MixedDistribution(lambda node: self._given(node * spread))

    def loglik(self, y: Array) -> Array:
        """Return each row's log-likelihood."""
        return log_probability(self.distribution(), y)

    def sensitivities(self, quantity: Callable[[Prediction], Array]) -> list[Array]:
        """Return the derivatives of a row-wise quantity in each predictor and then each scalar."""
        out = []
        for k, eta in enumerate(self.eta):
            step = 1e-5 * (1 if self.fit.family.unit_free else np.abs(eta) + 1e-3 * np.abs(eta).mean() + 1e-100)
            up, down = (replace(self, eta=[*self.eta[:k], eta + sign * step, *self.eta[k + 1 :]]) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step))
        for step in 1e-5 * np.diag(self.scalars):
            up, down = (replace(self, scalars=self.scalars + sign * step) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step.sum() or 1))
        return out

    def std_errors(self, covariance: Covariance, quantity: Callable[[Prediction], Array]) -> Array:
        """Return delta-method standard errors of a row-wise quantity; NaN where it is not determined."""
        slopes, designs, n_rows = self.sensitivities(quantity), self.block.designs, self.block.n_rows
        scalars = [Design.of(own[None]) for own in slopes[len(designs) :]]
        (gradients,) = Design.side_by_side([*map(Design.scaled, designs, slopes), *scalars]).packed([slice(0, n_rows)])
        errors = covariance.predictor_errors(gradients, slice(0, gradients.width))
        if count := self.fit.open_directions.shape[1]:
            matrix = gradients.tocsr() if gradients.dense_width < gradients.width else gradients.toarray()
            for rows in row_slices(n_rows, 2**20 // count):
                errors[rows][~self.fit.determines(matrix[rows])] = np.nan
            # At a limit every slope can round to 0, which is no certainty.
            errors[self.at_limit] = np.nan
        return errors

    def confidence_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard error of E[Y] and its limits, which are symmetric on the link's scale."""
        family, size = self.fit.family, self.block.filled(self.block.trials)
        errors, centre = self.std_errors(covariance, Prediction.mean), family.link(self.mean() / size)
        reach = covariance.critical(level) * errors / np.abs(family.inverse_link(centre)[1] * size)
        limits = size * family.inverse_link(centre + reach * np.array([[-1], [1]]))[0]
        return errors, limits.min(axis=0), limits.max(axis=0)

    def prediction_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard deviation of a new y and its limits, allowing for the error in E[Y]."""
        family, mean = self.fit.family, self.mean()
        errors = np.nan_to_num(self.std_errors(covariance, Prediction.mean))
        spread = np.sqrt(self.distribution().var() + errors**2)
        if family.is_least_squares:
            reach = covariance.critical(level) * spread
            return spread, mean - reach, mean + reach
        slope = np.abs(self.sensitivities(Prediction.mean)[0])
        blur = np.hypot(np.where(slope > 0, errors / slope, 0), 0 if self._spread is None else self._spread)
        if not family.unit_free:
            # Keep the nodes inside the link's domain.
            blur = np.minimum(blur, np.abs(self.eta[0]) / 5)
        mixed = MixedDistribution(lambda node: self._given(node * blur), 9 if self._spread is None else 41)
        if not family.has_scale or family.is_count:
            return tuple(np.where(self.at_limit, np.nan, (spread, *mixed.interval(level))))
        low, high = (_positive_quantile(mixed, mean, share) for share in ((1 - level) / 2, (1 + level) / 2))
        return spread, low, high


def _positive_quantile(distribution: Any, mean: Array, share: float) -> Array:
    low, high = np.log(mean) - 100, np.log(mean) + 30
    for _ in range(36):
        middle = (low + high) / 2
        reached = distribution.cdf(np.exp(middle)) >= share
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.exp(high)
