"""The bootstrap covariance."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import linalg

from skzinb._core import Array
from skzinb._core.information import DenseInformation
from skzinb._model.covariance import Covariance, on_natural_scale
from skzinb._model.survey import Survey
from skzinb._report.blind_spots import blind_spots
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
) -> tuple[Array, Array, tuple[int, np.random.Generator]]:
    seed = count, deepcopy(rng)
    # The tolerance must be tight enough for a diverging coefficient to show itself.
    refits = refit(restack(problem, repeats=resampler.draw(count, rng)), fit, tolerance=2e-5)
    return refits.params, open_parameters(refits, fit), seed


@dataclass(frozen=True)
class Resamples:
    """The parameters of each resample, and which of them are without an estimate."""

    params: Array
    lost: Array
    resampler: Resampler
    # The size and the generator of each batch, which take far less room than what they drew.
    seeds: tuple[tuple[int, np.random.Generator], ...]

    @classmethod
    def of(cls, problem: Problem, fit: Fit, resampler: Resampler, resampling: tuple[int, Any, int | None]) -> Self:
        """Draw and refit. ``resampling`` is their number, the seed and the workers."""
        batch = partial(_bootstrap_batch, replace(problem, settings=Settings(fit.settings.prior)), fit, resampler)
        cells = problem.totals.n_rows + problem.width**2
        params, lost, seeds = zip(*in_batches(batch, resampling[0], cells, *resampling[1:]), strict=True)
        return cls(np.concatenate(params), np.concatenate(lost), resampler, seeds)

    @property
    def failed(self) -> Array:
        """Which resamples have no estimate at all."""
        return np.asarray(self.lost.all(axis=1))

    def repeats(self) -> Iterator[Array]:
        """Yield what multiplied the rows' weights in each resample."""
        for count, rng in self.seeds:
            yield from self.resampler.draw(count, deepcopy(rng))


def bootstrap_covariance(
    problem: Problem, fit: Fit, n_resamples: int, random_state: Any, n_jobs: int | None, survey: Survey | None = None
) -> Covariance:
    """Return the covariance of the estimates over resamples of rows or clusters."""
    block = problem.rows.local("the bootstrap").whole
    units, resampler = unit_codes(block), Resampler.of(block, survey)
    # Strata often hold two or three clusters, where drawing as many again would halve the variance.
    resampler = resampler if units is None or block.strata is None else resampler.rescaled()
    resamples = Resamples.of(problem, fit, resampler, (n_resamples, random_state, n_jobs))
    draws, lost = resamples.params, resamples.lost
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
    blind = blind_spots(problem)[0]
    df = sum(len(stratum) - 1 for stratum in resampler.members) if fit.random else np.inf
    return Covariance(inner, fit.coordinates, "bootstrap", df, description, blind, survey)
