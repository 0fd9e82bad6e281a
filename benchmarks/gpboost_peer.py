"""gpboost's zero-inflated negative binomial, which takes the same columns in both parts."""

import logging
from importlib import import_module

import numpy as np

_SILENT = logging.Logger("gpboost", logging.CRITICAL)


def quiet_gpboost():
    gpboost = import_module("gpboost")
    # Its remarks would land in the tables.
    gpboost.register_logger(_SILENT)
    return gpboost


def with_constant(columns):
    return np.column_stack([np.ones(len(columns)), columns])


def fit_zinb(design, y, groups=None, variant="", **options):
    """Fit with standard errors, as we do. Return the log-likelihood, both parts' coefficients and 1 / alpha."""
    rows = {"num_data": len(y)} if groups is None else {"group_data": np.asarray(groups)}
    model = quiet_gpboost().GPModel(
        likelihood=f"zero_inflated_regression_negative_binomial{variant}", **rows, **options
    )
    model.fit(y=np.asarray(y, float), X=design)
    coefficients = model.get_coef(std_err=True).to_numpy()[0].reshape(2, -1)
    return -model.get_current_neg_log_likelihood(), coefficients, model.get_aux_pars().to_numpy().item()


def zinb_job(columns, y, groups=None, **options):
    """Return a job for a cell. The columns are built beforehand, which favours the peer."""
    design = with_constant(columns)
    return lambda: fit_zinb(design, y, groups, **options)[0]
