"""Score the predictions of one fit, or of each in a stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._model.prediction import Prediction
from skzinb._model.random_effects import loadings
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
    """Return the log-likelihood for each unit of weight, with any random effects integrated out.

    A level whose effects the fit knows has them within their errors, and any other has the whole spread.
    """
    if not fit.family.scale.has_likelihood:
        raise ValueError("A quasi-Poisson model has no likelihood. Score it with skzinb.neg_deviance_scorer.")
    # Weights that divide the scale have their say in the distribution.
    counted = block if block.precision is None else replace(block, weights=block.frequency)
    if not fit.random:
        return _average(counted, row_wise(Prediction.loglik))
    predictors, totals = [np.atleast_2d(eta) for eta in Prediction.of(fit, block).predictors], []
    for i, params in enumerate(np.atleast_2d(fit.params)):
        repeats = None if block.repeats is None else for_problems(block.repeats, [i])
        rows, eta = replace(block, y=for_problems(block.y, [i]), repeats=repeats), [stack[i] for stack in predictors]
        spread = loadings(block, fit.layout, params, fit.effects)
        totals.append(integrated_loglik(fit.family, rows, eta, fit.random, spread, fit.n_nodes))
    return np.array(totals) / counted.total(np.ones((1, block.n_rows)))
