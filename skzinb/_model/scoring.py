"""Score the predictions of one fit, or of each in a stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._model.prediction import Prediction
from skzinb._solver import Block, Fit, Rows, comparable_null_deviance, integrated_loglik

# Evaluates a quantity of the prediction for each of a block's rows.
RowWise = Callable[[Callable[[Prediction], Any]], Array]


def _average(block: Block, values: Array) -> Array:
    return block.total(np.atleast_2d(values)) / block.total(np.ones((1, block.n_rows)))


def mean_deviance(block: Block, row_wise: RowWise) -> Array:
    """Return the deviance by which predicted means compare, for each unit of weight."""
    return _average(block, row_wise(Prediction.deviance))


def _deviance_sum(fit: Fit, block: Block) -> Array:
    return block.total(np.atleast_2d(Prediction.of(fit, block).deviance()))


def explained_deviance(fit: Fit, rows: Rows) -> Array:
    """Return D²: the share of that deviance, under the best constant with the same offsets, that a fit removes."""
    residual = rows.sum(partial(_deviance_sum, fit))
    null = comparable_null_deviance(fit.family, rows)
    return np.where(null > 0, 1 - residual / null, residual == 0)


def mean_loglik(fit: Fit, block: Block, row_wise: RowWise) -> Array:
    """Return the log-likelihood for each unit of weight, with any random intercept integrated out of each group."""
    if not fit.family.scale.has_likelihood:
        raise ValueError("A quasi-Poisson model has no likelihood. Score it with skzinb.neg_deviance_scorer.")
    if not fit.n_nodes:
        # Weights that divide the scale have had their say in the distribution.
        counted = block if block.precision is None else replace(block, weights=block.frequency)
        return _average(counted, row_wise(Prediction.loglik))
    assert block.groups is not None
    block = block.take(np.argsort(block.groups, kind="stable"))
    prediction, totals = Prediction.of(fit, replace(block, groups=None)), []
    for i, sd in enumerate(np.ravel(prediction.params[..., fit.layout["random"]])):
        repeats = None if block.repeats is None else for_problems(block.repeats, [i])
        rows = replace(block, y=for_problems(block.y, [i]), repeats=repeats)
        eta = [np.atleast_2d(predictor)[[i]] for predictor in prediction.predictors]
        totals.append(integrated_loglik(fit.family, rows, eta, sd, fit.n_nodes))
    return np.array(totals) / block.total(np.ones((1, block.n_rows)))
