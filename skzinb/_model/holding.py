"""Hold predictors to what the training rows determine, and to where they give a valid mean."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._families import MEAN
from skzinb._families.links import LOG_DISPERSION_LIMIT
from skzinb._families.support import AMOUNTS, COUNTS, REAL
from skzinb._model.covariance import model_covariance
from skzinb._solver import Block, Fit
from skzinb.exceptions import ExtrapolationWarning, _warn

# A predictor is held to its fitted range if it is this far outside, and its standard error this large.
_FAR, _UNDETERMINED = 1.0, 1.0
# So is one that is outside, and within this many standard errors of where the mean becomes invalid.
_ERRORS_FROM_LIMIT = 2.0
# A probability of a zero this near to 1, in a direction that diverges, is 1.
_CERTAIN_LOGIT = 11.0
_LOG_OF_NOTHING = -745.0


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


def held_predictors(fit: Fit, block: Block, params: Array) -> tuple[list[Array], Array, Array]:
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
        is_logarithm = fit.family.link.is_multiplicative or part.name == "dispersion"
        if is_logarithm and fit.statistics is not None and not is_limited:
            lows, highs = fit.statistics.ranges[..., k, :].reshape(-1, 2).T
            # However small π is, the count part still allows a zero.
            lows = np.where(part.latent, -np.inf, lows)
            for i in ((lowest < lows - _FAR) | (highest > highs + _FAR)).nonzero()[0]:
                doubtful |= _hold(fit, i, k, design, eta[i], lows[i], highs[i])
        if block.offsets[k] is not None:
            eta += block.offsets[k]
        if part.name == "dispersion":
            eta.clip(-LOG_DISPERSION_LIMIT, LOG_DISPERSION_LIMIT, out=eta)
        if is_limited:
            doubtful |= _keep_valid(fit, design, eta)
        # At either end of a dispersion's range the mean is still known.
        if fit.at_limit.any() and part.name != "dispersion":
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


def halfway(limits: tuple[float, float], predictors: Array) -> tuple[float, float]:
    """Return how far random effects may take the mean part: halfway from its extremes to any limits of its link."""
    low, high = limits
    # A row can owe its valid mean to its group's effect.
    valid = predictors[(predictors > low) & (predictors < high)]
    return ((low + valid.min()) / 2, (high + valid.max()) / 2) if valid.size else limits


def limits_with_effects(fit: Fit) -> tuple[float, float]:
    """Return that for a fit, from its training rows."""
    if fit.effects is not None and fit.effects.extremes is not None:
        return halfway(valid_predictors(fit), fit.effects.extremes)
    return halfway(
        valid_predictors(fit), np.zeros(1) if fit.statistics is None else fit.statistics.ranges[..., MEAN, :]
    )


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
    if fit.selection is not None:
        # The penalty has already drawn in what the data leave uncertain.
        return np.zeros(rows.n_rows)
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
    # What diverges downwards, or a probability either way, is the limit that was fitted.
    has_no_top = fit.layout.parts[part].name != "zero"
    held[outside] = np.where(diverges, (values > high) & has_no_top & np.isfinite(high), uncertain)
    if part == MEAN and fit.family.support in (COUNTS, AMOUNTS) and np.isfinite(low):
        # Still 0 for every purpose, but one count in such a row no longer swamps a fold's deviance.
        values = np.maximum(values, min(low, 0) - 25)
    eta[outside] = np.where(held[outside], np.where(values > high, high, low), values)
    return held
