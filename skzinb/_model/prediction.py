"""Predictions for new rows, with their uncertainty."""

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
from skzinb._model.covariance import Covariance
from skzinb._model.holding import held_predictors, mean_limits, valid_predictors
from skzinb._solver import Block, Fit

_TINY = np.finfo(float).tiny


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
        eta, doubtful, at_limit = held_predictors(fit, block, np.atleast_2d(params))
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
