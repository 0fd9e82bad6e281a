"""Predictions for new rows, with their uncertainty."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._core.design import Design
from skzinb._core.threads import row_slices
from skzinb._families import MEAN, ZERO
from skzinb._families.discrete import log_probability
from skzinb._families.mixed_distribution import MixedDistribution, averaged_zero_part
from skzinb._families.support import AMOUNTS, COUNTS, REAL
from skzinb._model.covariance import Covariance, critical_value
from skzinb._model.holding import held_predictors, limits_with_effects, mean_limits, valid_predictors
from skzinb._model.random_effects import draw_effects, effect_gradients, known_effects, loadings, spreads
from skzinb._solver import Block, Fit, effect_draws

_TINY = np.finfo(float).tiny
# A truncated mean can hardly depend on log μ, and its error is then the dispersion's, which no shift in log μ mimics.
_WIDEST_BLUR = 3.0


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
    # For each random term, the rows in which its effects are averaged over. Shape (terms, rows).
    is_new: Array

    @classmethod
    def of(cls, fit: Fit, block: Block, params: Array | None = None) -> Prediction:
        """Predict with the fitted parameters, or with others such as a resample's."""
        params = fit.params if params is None else params
        eta, doubtful, at_limit = held_predictors(fit, block, np.atleast_2d(params))
        is_new = np.full((len(fit.random), block.n_rows), block.levels is not None)
        if fit.effects is not None and block.levels is not None:
            for part, values in known_effects(block, fit.effects):
                eta[part] += values
            is_new &= block.levels < 0
            eta[MEAN] = eta[MEAN].clip(*limits_with_effects(fit))
        eta = eta if params.ndim > 1 else [stack[0] for stack in eta]
        return cls(fit, block, eta, params, doubtful, at_limit, is_new)

    @property
    def predictors(self) -> list[Array]:
        """The predictor of each of the family's parameters."""
        return [*self.eta, *self.fit.layout.constant_predictors(self.params)]

    @property
    def _spreads(self) -> dict[int, Array]:
        return spreads(self.block, self.fit.layout, self.params, self.is_new) if self.is_new.any() else {}

    def mean(self) -> Array:
        """Return E[Y]."""
        family, eta, unknown = self.fit.family, self.predictors, self._spreads
        has_closed_form = family.is_normal or (family.is_proportional and not family.support.bounded)
        is_curved = not has_closed_form and (MEAN in unknown or family.dispersion_place in unknown)
        if is_curved or (family.has_events and ZERO in unknown):
            mean = self._mixed(unknown).mean()
        else:
            eta = averaged_zero_part(family, eta, unknown)
            eta[MEAN] = eta[MEAN] + unknown[MEAN] ** 2 / 2 if MEAN in unknown and family.is_proportional else eta[MEAN]
            mean = family.mean(eta, self.block.trials)
        return np.maximum(mean, _TINY) if family.support in (COUNTS, AMOUNTS) else mean

    def zero_probability(self) -> Array:
        """Return P(Y = 0)."""
        return self.distribution().pmf(0)

    @property
    def _scale(self) -> Any:
        scale = self.fit.scale if np.ndim(self.fit.scale) == 0 else self.fit.scale[:, None]
        return scale if self.block.precision is None else scale / self.block.precision

    def _mixed(self, unknown: dict[int, Array]) -> MixedDistribution:
        fit, block = self.fit, self.block
        limits = limits_with_effects(fit) if fit.random else (-np.inf, np.inf)
        draw = partial(draw_effects, block, fit.layout, self.params, self.is_new)
        return MixedDistribution(fit.family, self.predictors, unknown, self._scale, block.trials, limits, draw)

    def distribution(self) -> Any:
        """Return the distribution of each row's y."""
        if unknown := self._spreads:
            return self._mixed(unknown)
        return self.fit.family.distribution(self.predictors, self._scale, self.block.trials)

    def given_y(self, rng: np.random.Generator) -> Iterator[Prediction]:
        """Yield, without end, the prediction at random effects that are drawn given these rows' y.

        Under the true model y has just that distribution, whereas around the modes it scatters too little.
        """
        fit, block = self.fit, self.block
        if not fit.random:
            yield from repeat(self)
        fixed = Prediction.of(fit, replace(block, levels=None))
        spread = loadings(block, fit.layout, self.params)
        for eta in effect_draws(fit.family, block, fixed.predictors, fit.random, spread, rng):
            yield replace(fixed, eta=eta[: len(self.eta)])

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
            link = self.fit.layout.parts[k].link
            step: Any = 1e-5 * (1 if link.unit_free else np.abs(eta) + 1e-3 * np.abs(eta).mean() + 1e-100)
            if k == MEAN and valid_predictors(self.fit)[0] == 0 and link.name != "identity":
                step = 1e-5 * eta
            up, down = (replace(self, eta=[*self.eta[:k], eta + sign * step, *self.eta[k + 1 :]]) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step))
        for at in self.fit.layout.constants:
            step = 1e-5 * self.params * (np.arange(len(self.params)) == at)
            up, down = (replace(self, params=self.params + sign * step) for sign in (1, -1))
            out.append((quantity(up) - quantity(down)) / (2 * step[at] or 1))
        return out

    def errors(self, covariance: Covariance, quantity: Callable[[Prediction], Array]) -> tuple[Array, Any]:
        """Return delta-method standard errors of a row-wise quantity, NaN where it is not determined, and their df."""
        derivatives, designs, n_rows = self.sensitivities(quantity), self.block.designs, self.block.n_rows
        constants = [Design.of(derivative[None]) for derivative in derivatives[len(designs) :]]
        whole = Design.side_by_side([*map(Design.scaled, designs, derivatives), *constants])
        (gradients,) = whole.packed([slice(0, n_rows)])
        if (effects := self.fit.effects) is None or effects.inverse is None:
            errors, df = covariance.predictor_errors(gradients, slice(0, gradients.width)), covariance.df
        else:
            (errors, df), of_effects = np.empty((2, n_rows)), effect_gradients(self.block, effects, derivatives)
            for rows in row_slices(n_rows, thresholds.BLOCK_CELLS // gradients.width):
                variances, slopes = effects.errors(of_effects[rows])
                slopes += covariance.coordinates.to_working(gradients.take(rows).toarray())
                errors[rows], df[rows] = covariance.joint_errors(slopes, variances)
        if count := self.fit.open_directions.shape[1]:
            matrix = gradients.tocsr() if gradients.dense_width < gradients.width else gradients.toarray()
            for rows in row_slices(n_rows, thresholds.BLOCK_CELLS // count):
                errors[rows][~self.fit.determines(matrix[rows])] = np.nan
            # At a limit every derivative can round to 0, which is no certainty.
            errors[self.at_limit] = np.nan
        return errors, df

    def confidence_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard error of E[Y] and its limits, which are symmetric on the link's scale."""
        link, size, mean = self.fit.family.link, self.block.filled(self.block.trials), self.mean()
        (errors, df), least = self.errors(covariance, Prediction.mean), self.fit.family.least_count
        is_own_link = not (self.is_new.any() or self.fit.family.has_zero_part or least)
        centre = self.eta[MEAN] if is_own_link else link.forward((mean - least) / size)
        reach = critical_value(df, level) * np.where(errors == 0, 0, errors / np.abs(link.jet(centre)[1] * size))
        low, high = least + size * mean_limits(self.fit, centre + reach * np.array([[-1], [1]]))
        # Through the link and back, rounding could leave the mean just outside.
        return errors, np.minimum(low, mean), np.maximum(high, mean)

    def prediction_interval(self, covariance: Covariance, level: float) -> tuple[Array, Array, Array]:
        """Return the standard deviation of a new y and its limits, allowing for the error in E[Y]."""
        family, mean, unknown = self.fit.family, self.mean(), self._spreads
        errors, df = self.errors(covariance, Prediction.mean)
        errors = np.nan_to_num(errors)
        spread = np.sqrt(self.distribution().var() + errors**2)
        if family.support is REAL and (family.is_normal or not unknown):
            reach = critical_value(df, level) * spread
            return spread, mean - reach, mean + reach
        slope = np.abs(self.sensitivities(Prediction.mean)[0])
        # The nodes must stay where the mean is valid.
        lowest, highest = valid_predictors(self.fit)
        room = np.minimum(self.eta[MEAN] - lowest, highest - self.eta[MEAN])
        blur = np.minimum(np.where(slope > 0, errors / slope, 0), room / 5)
        if family.link.is_multiplicative and not family.is_proportional:
            blur = np.minimum(blur, _WIDEST_BLUR)
        limits = self._mixed(unknown | {MEAN: np.hypot(blur, unknown.get(MEAN, 0))}).interval(level)
        return tuple(np.where(self.at_limit & family.support.has_zeros, np.nan, (spread, *limits)))
