"""Predictions for new rows: held to what the data determine, with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._core.design import Design
from skzinb._core.threads import row_slices
from skzinb._families import MEAN
from skzinb._families.discrete import MixedDistribution, log_probability
from skzinb._families.support import COUNTS, REAL
from skzinb._model.covariance import Covariance, model_covariance
from skzinb._solver import Block, Fit
from skzinb.exceptions import ExtrapolationWarning, _warn

# A predictor is held to its fitted range if it is this far outside, and its standard error this large.
_FAR, _UNDETERMINED = 1.0, 1.0
# So is one that is outside, and within this many standard errors of where the mean becomes invalid.
_ERRORS_FROM_LIMIT = 2.0
# A probability of a zero this near to 1, in a direction that diverges, is 1.
_CERTAIN_LOGIT = 11.0
_LOG_OF_NOTHING = -745.0
_TINY = np.finfo(float).tiny


def warn_of_doubts(count: Any, n_rows: int) -> None:
    """Warn if the data do not determine some rows."""
    if count:
        _warn(
            f"The training data do not determine the prediction for {count} of {n_rows} rows: they lie in a "
            "sparse tail or near the end of the link's range, combine columns that were aliased, or rest on a "
            "coefficient that diverged. Those far outside the fitted range were held to it. Fewer knots, quantile "
            "knots, s(), link='log' or prior='auto' usually help.",
            ExtrapolationWarning,
        )


def _held_predictors(fit: Fit, block: Block, params: Array) -> tuple[list[Array], Array, Array]:
    """Return a stack's linear predictors, the rows that were held or are not determined, and those at a limit."""
    etas = block.predictors(params, offsets=False)
    doubtful, limits = np.zeros((2, block.n_rows), bool)
    for k, (part, eta, design) in enumerate(zip(fit.layout.parts, etas, block.designs, strict=True)):
        lowest, highest = eta.min(axis=1, initial=np.inf), eta.max(axis=1, initial=-np.inf)
        if block.check is not None and not np.isfinite(lowest + highest).all():
            block.check()
        if part.latent and fit.has_no_inflation:
            # Its slopes are arbitrary, and could put π = 1 on a row beyond the training range.
            eta[:] = _LOG_OF_NOTHING
            continue
        if fit.aliased.size:
            doubtful |= fit.undetermined_rows(k, design, fit.aliased)
        is_limited = k == MEAN and np.isfinite(valid_predictors(fit)).any()
        if fit.family.link.is_multiplicative and fit.statistics is not None and not is_limited:
            lows, highs = fit.statistics.ranges[..., k, :].reshape(-1, 2).T
            # However small π is, the count part still allows a zero.
            lows = np.where(part.latent, -np.inf, lows)
            for i in ((lowest < lows - _FAR) | (highest > highs + _FAR)).nonzero()[0]:
                doubtful |= _hold(fit, i, k, design, eta[i], lows[i], highs[i])
        if block.offsets[k] is not None:
            eta += block.offsets[k]
        if is_limited:
            doubtful |= _keep_valid(fit, design, eta)
        if fit.at_limit.any():
            diverges = fit.undetermined_rows(k, design, fit.diverging)
            if part.name == "zero":
                logit = fit.family.zero_logit(eta[0])
                # Where π has gone to 0 the count part alone gives the prediction.
                diverges &= logit > -_CERTAIN_LOGIT
                etas[MEAN][:, diverges & (logit > _CERTAIN_LOGIT)] = _LOG_OF_NOTHING
            limits |= diverges
    return etas, doubtful | limits, limits


def valid_predictors(fit: Fit) -> tuple[float, float]:
    """Return the limits of the mean part's predictor. If y may be negative, a pole is one unless rows lie past it."""
    low, high = fit.family.valid_predictors
    if fit.family.support is REAL and fit.family.link.name == "inverse" and fit.statistics is not None:
        ranges = fit.statistics.ranges
        return (low, high) if ranges.min() > 0 else (-high, -low) if ranges.max() < 0 else (-np.inf, np.inf)
    return low, high


def mean_limits(fit: Fit, predictors: Array) -> Array:
    """Return the lower and upper means of intervals in the predictor, which are cut off where its range ends."""
    low, high = valid_predictors(fit)
    # The nearest numbers inside keep their sign at a pole.
    means = fit.family.link.inverse(np.clip(predictors, np.nextafter(low, high), np.nextafter(high, low)))
    ends = np.array([means.min(axis=0), means.max(axis=0)])
    if fit.family.link.name == "inverse":
        ends[:, predictors.prod(axis=0) * np.isinf([low, high]).all() < 0] = [[-np.inf], [np.inf]]
    return ends


def _predictor_errors(fit: Fit, member: int, part: int, rows: Design) -> Array:
    covariance = model_covariance(fit)
    if fit.params.ndim > 1:
        covariance = replace(covariance, inner=covariance.inner.take(member))
    return covariance.predictor_errors(rows, fit.layout.spans[part])


def _keep_valid(fit: Fit, design: Design, eta: Array) -> Array:
    """Hold a stack's predictors, in place, to their fitted range where the mean may be invalid. Say where."""
    assert fit.statistics is not None
    (low, high), held = valid_predictors(fit), np.zeros(eta.shape[1], bool)
    for i, (lowest, highest) in enumerate(fit.statistics.ranges[..., MEAN, :].reshape(-1, 2)):
        # The first release stored the range without the offset, so it may be invalid itself.
        lowest, highest = np.clip([lowest, highest], low + 1e-12 * abs(lowest), high - 1e-12 * abs(highest))
        room, slack = np.minimum(eta[i] - low, high - eta[i]), 1e-9 * (highest - lowest)
        beyond = (eta[i] < lowest - slack) & np.isfinite(low) | (eta[i] > highest + slack) & np.isfinite(high)
        if (at := np.flatnonzero(beyond | (room <= 0))).size:
            at = at[~(room[at] > _ERRORS_FROM_LIMIT * _predictor_errors(fit, i, MEAN, design.take(at)))]
            eta[i, at], held[at] = eta[i, at].clip(lowest, highest), beyond[at] | held[at]
    return held


def _hold(fit: Fit, member: int, part: int, design: Design, eta: Array, low: float, high: float) -> Array:
    """Hold one fit's predictor, in place, to its fitted range where it is far outside and uncertain. Say where."""
    outside, held = ((eta > high + _FAR) | (eta < low - _FAR)).nonzero()[0], np.zeros(len(eta), bool)
    rows, values = design.take(outside), eta[outside]
    uncertain = _predictor_errors(fit, member, part, rows) > _UNDETERMINED
    diverges = fit.undetermined_rows(part, rows, fit.diverging) if fit.diverging.size else False
    # A mean that diverges downwards, or a probability either way, is the limit that was fitted.
    held[outside] = np.where(diverges, (values > high) & (part == MEAN) & np.isfinite(high), uncertain)
    if part == MEAN and fit.family.support is COUNTS and np.isfinite(low):
        # Still 0 for every purpose, but one count in such a row no longer swamps a fold's deviance.
        values = np.maximum(values, min(low, 0) - 25)
    eta[outside] = np.where(held[outside], np.where(values > high, high, low), values)
    return held


@dataclass(eq=False)
class Prediction:
    """What a fit says about some rows. For a stack of fits, each quantity has a leading axis."""

    fit: Fit
    block: Block
    # The parts' linear predictors, with the effects of known groups.
    eta: list[Array]
    # The parameters, of which only the constants are read.
    params: Array
    # The rows that the data do not determine, and those among them that rest on a diverging coefficient.
    doubtful: Array
    at_limit: Array
    # The rows whose random intercept is averaged over.
    new_group: Array

    @classmethod
    def of(cls, fit: Fit, block: Block, params: Array | None = None) -> Prediction:
        """Predict with the fitted parameters, or with others such as a resample's."""
        params = fit.params if params is None else params
        eta, doubtful, at_limit = _held_predictors(fit, block, np.atleast_2d(params))
        new_group = np.full(block.n_rows, "random" in fit.layout)
        if fit.effects is not None and block.groups is not None:
            effects, known = fit.effects[block.groups], block.groups >= 0
            eta[MEAN] += known * (effects if block.random is None else np.vecdot(block.random.T, effects))
            new_group &= ~known
        eta = eta if params.ndim > 1 else [stack[0] for stack in eta]
        return cls(fit, block, eta, params, doubtful, at_limit, new_group)

    @property
    def predictors(self) -> list[Array]:
        """The predictor of each of the family's parameters."""
        return [*self.eta, *self.fit.layout.constant_predictors(self.params)][: len(self.fit.family.parameters)]

    @property
    def _spread(self) -> Any:
        """The standard deviation of each row's unknown random intercept, or None if there is none."""
        return self.params[..., self.fit.layout["random"]] * self.new_group if self.new_group.any() else None

    def _shifted(self, shift: Any) -> list[Array]:
        return [self.eta[MEAN] + shift, *self.predictors[1:]]

    def mean(self) -> Array:
        """Return E[Y]."""
        family, spread = self.fit.family, self._spread
        if spread is not None and not family.link.is_multiplicative:
            return self.distribution().mean()
        mean = family.mean(self.predictors if spread is None else self._shifted(spread**2 / 2), self.block.trials)
        return np.maximum(mean, _TINY) if family.support is COUNTS else mean

    def zero_probability(self) -> Array:
        """Return P(Y = 0)."""
        return self.distribution().pmf(0)

    def _given(self, shift: Any) -> Any:
        scale = self.fit.scale if np.ndim(self.fit.scale) == 0 else self.fit.scale[:, None]
        scale = scale if self.block.precision is None else scale / self.block.precision
        return self.fit.family.distribution(self._shifted(shift), scale, self.block.trials)

    def distribution(self) -> Any:
        """Return the distribution of each row's y."""
        spread = self._spread
        return self._given(0) if spread is None else MixedDistribution(lambda node: self._given(node * spread))

    @property
    def y(self) -> Array:
        return self.block.y if self.params.ndim > 1 else self.block.y[0]

    def loglik(self) -> Array:
        """Return the log-likelihood of each row's y."""
        return log_probability(self.distribution(), self.y)

    def deviance(self) -> Array:
        """Return the unit deviance by which predicted means compare."""
        return self.fit.family.comparable_deviance(self.y, self.mean(), self.block.trials)

    def sensitivities(self, quantity: Callable[[Prediction], Array]) -> list[Array]:
        """Return the derivatives of a row-wise quantity in each linear predictor and then each constant."""
        out = []
        for k, eta in enumerate(self.eta):
            step: Any = 1e-5 * (
                1 if self.fit.family.link.unit_free else np.abs(eta) + 1e-3 * np.abs(eta).mean() + 1e-100
            )
            if valid_predictors(self.fit)[0] == 0 and self.fit.family.link.name != "identity":
                step = 1e-5 * eta
            up, down = (replace(self, eta=[*self.eta[:k], eta + sign * step, *self.eta[k + 1 :]]) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step))
        for at in self.fit.layout.constants:
            step = 1e-5 * self.params * (np.arange(len(self.params)) == at)
            up, down = (replace(self, params=self.params + sign * step) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step[at] or 1))
        return out

    def std_errors(self, covariance: Covariance, quantity: Callable[[Prediction], Array]) -> Array:
        """Return delta-method standard errors of a row-wise quantity; NaN where it is not determined."""
        derivatives, designs, n_rows = self.sensitivities(quantity), self.block.designs, self.block.n_rows
        constants = [Design.of(derivative[None]) for derivative in derivatives[len(designs) :]]
        whole = Design.side_by_side([*map(Design.scaled, designs, derivatives), *constants])
        (gradients,) = whole.packed([slice(0, n_rows)])
        errors = covariance.predictor_errors(gradients, slice(0, gradients.width))
        if count := self.fit.open_directions.shape[1]:
            matrix = gradients.tocsr() if gradients.dense_width < gradients.width else gradients.toarray()
            for rows in row_slices(n_rows, thresholds.BLOCK_CELLS // count):
                errors[rows][~self.fit.determines(matrix[rows])] = np.nan
            # At a limit every derivative can round to 0, which is no certainty.
            errors[self.at_limit] = np.nan
        return errors

    def confidence_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard error of E[Y] and its limits, which are symmetric on the link's scale."""
        link, size, mean = self.fit.family.link, self.block.filled(self.block.trials), self.mean()
        errors = self.std_errors(covariance, Prediction.mean)
        centre = link.forward(mean / size) if self._spread is not None or len(self.eta) > 1 else self.eta[MEAN]
        reach = covariance.critical(level) * np.where(errors == 0, 0, errors / np.abs(link.jet(centre)[1] * size))
        low, high = size * mean_limits(self.fit, centre + reach * np.array([[-1], [1]]))
        # Through the link and back, rounding could leave the mean just outside.
        return errors, np.minimum(low, mean), np.maximum(high, mean)

    def prediction_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard deviation of a new y and its limits, allowing for the error in E[Y]."""
        family, mean = self.fit.family, self.mean()
        errors = np.nan_to_num(self.std_errors(covariance, Prediction.mean))
        spread = np.sqrt(self.distribution().var() + errors**2)
        if family.support is REAL:
            reach = covariance.critical(level) * spread
            return spread, mean - reach, mean + reach
        slope = np.abs(self.sensitivities(Prediction.mean)[0])
        blur = np.hypot(np.where(slope > 0, errors / slope, 0), 0 if self._spread is None else self._spread)
        # The nodes must stay where the mean is valid.
        lowest, highest = valid_predictors(self.fit)
        blur = np.minimum(blur, np.minimum(self.eta[MEAN] - lowest, highest - self.eta[MEAN]) / 5)
        mixed = MixedDistribution(lambda node: self._given(node * blur), 9 if self._spread is None else 41)
        if family.support.discrete:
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
