"""The bootstrap covariance."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.information import DenseInformation
from skzinb._model.covariance import Covariance, on_natural_scale
from skzinb._report.sampling import Resampler, in_batches, unit_codes
from skzinb._report.sandwich import prior_share
from skzinb._solver import Fit, Problem, Settings, kept_columns, refit, restack
from skzinb.exceptions import ResamplingWarning, _warn

# A resample has no estimate of a coefficient whose standard error is this many times the fit's.
_LOST = 100


def open_parameters(refits: Fit, fit: Fit) -> Array:
    """Say which parameters a resample leaves without an estimate, with shape (resamples, p)."""
    fitted, refitted = (Covariance(bread, fit.coordinates).std_errors() for bread in (fit.bread, refits.bread))
    lost = ~(refitted < _LOST * fitted)
    lost[:, fit.layout.scalars] = False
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
    batch = partial(_bootstrap_batch, replace(problem, settings=Settings(fit.settings.prior)), fit, resampler)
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
    survey = units is not None and block.strata is not None
    draws, lost = bootstrap_draws(problem, fit, n_resamples, random_state, n_jobs, survey=survey)
    if affected := np.count_nonzero(lost.any(axis=1)):
        _warn(
            f"In {affected} of {n_resamples} bootstrap resamples a coefficient had no finite estimate, as when a level "
            "is left with only zeros. Its standard error comes from the other resamples and may be too small.",
            ResamplingWarning,
        )
    counts = (~lost).sum(axis=0)
    centred = np.where(lost, 0, draws - np.where(lost, 0, draws).sum(axis=0) / counts) / np.sqrt(counts - 1)
    centred[:, counts < 2] = np.nan
    if (matrix := fit.coordinates.matrix) is not None:
        # Each working coefficient is the user's last one that it moves, less the later ones' shares.
        kept = kept_columns(matrix)
        centred = linalg.solve_triangular(matrix[kept], centred[:, kept].T, check_finite=False).T
    description = f"bootstrap, {n_resamples} resamples of {'rows' if units is None else 'clusters'}"
    description += "" if block.strata is None else " within strata"
    share = prior_share(problem, fit)
    inner = DenseInformation(centred.T @ centred).plus(share and on_natural_scale(fit, share))
    return Covariance(inner, fit.coordinates, "bootstrap", np.inf, description)
