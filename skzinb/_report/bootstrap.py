"""The bootstrap covariance."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.structured import rescaled
from skzinb._report.covariance import Covariance, prior_share
from skzinb._report.sampling import Resampler, in_batches, unit_codes
from skzinb._solver.conditioning import kept_columns
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.refit import Refits, refit, restack
from skzinb.exceptions import ResamplingWarning, _warn


def open_parameters(refits: Refits, fit: Fit) -> Array:
    """Say which parameters a resample leaves without an estimate, with shape (resamples, p)."""
    rows = fit.combinations
    own, theirs = (
        np.diagonal(bread, axis1=-2, axis2=-1) if rows is None else np.vecdot(rows @ bread, rows)
        for bread in (fit.bread, refits.bread)
    )
    lost = ~(theirs < 1e4 * own)
    lost[:, fit.spans[-1].stop :] = False
    return lost & fit.estimable | ~refits.converged[:, None]


def _bootstrap_batch(
    problem: Problem, fit: Fit, resampler: Resampler, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    # The tolerance must be tight enough for a diverging coefficient to show itself.
    refits = refit(restack(problem, repeats=resampler.draw(count, rng)), fit, tolerance=2e-5)
    return refits.params, open_parameters(refits, fit)


def bootstrap_draws(
    problem: Problem, fit: Fit, n_resamples: int, random_state: Any, n_jobs: int | None, *, survey: bool = False
) -> tuple[Array, Array]:
    """Return the parameters of each resample, and which of them are without an estimate."""
    resampler = Resampler.of(problem.rows.local("the bootstrap").whole, survey=survey)
    batch = partial(_bootstrap_batch, problem, fit, resampler)
    results = in_batches(batch, n_resamples, problem.totals.n_rows + problem.width**2, random_state, n_jobs)
    draws, lost = map(np.concatenate, zip(*results, strict=True))
    return draws, lost


def bootstrap_covariance(
    problem: Problem, fit: Fit, n_resamples: int, random_state: Any, n_jobs: int | None
) -> Covariance:
    """Return the covariance of the estimates over resamples of rows or clusters."""
    block = problem.rows.local("the bootstrap").whole
    units = unit_codes(block)
    # Strata often hold two or three clusters, where drawing as many again would halve the variance.
    draws, lost = bootstrap_draws(
        problem, fit, n_resamples, random_state, n_jobs, survey=units is not None and block.strata is not None
    )
    if affected := np.count_nonzero(lost.any(axis=1)):
        _warn(
            f"In {affected} of {n_resamples} bootstrap resamples a coefficient had no finite estimate, as when a level "
            "is left with only zeros. Its standard error comes from the other resamples and may be too small.",
            ResamplingWarning,
        )
    counts = (~lost).sum(axis=0)
    centred = np.where(lost, 0, draws - np.where(lost, 0, draws).sum(axis=0) / counts) / np.sqrt(counts - 1)
    centred[:, counts < 2] = np.nan
    if fit.combinations is not None:
        # Each working coefficient is the user's last one that it moves, less the later ones' shares.
        kept = kept_columns(fit.combinations)
        centred = linalg.solve_triangular(fit.combinations[kept], centred[:, kept].T, check_finite=False).T
    description = f"bootstrap, {n_resamples} resamples of {'rows' if units is None else 'clusters'}"
    description += "" if block.strata is None else " within strata"
    inner = centred.T @ centred
    if fit.stabilisation is not None:
        inner += rescaled(fit.widened(prior_share(problem, fit)), fit.slopes)
    return Covariance(inner, fit.combinations, "bootstrap", np.inf, description)
