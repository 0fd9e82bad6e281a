"""The sampling design: which rows are drawn together, and how to draw them again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from skzinb._core import Array, thresholds
from skzinb._core.options import check_whole
from skzinb._core.threads import numerics, thread_map
from skzinb._model.survey import Survey
from skzinb._solver import Block

T = TypeVar("T")

# Seconds before a progress bar appears.
_PATIENCE = 2
_MAX_RESAMPLES = 1_000_000
# The batches that each worker gets between two reports of progress.
_ROUND = 16


def unit_codes(block: Block) -> Array | None:
    """Return the codes of the independent units, or None if each row is one."""
    return block.groups if block.clusters is None else block.clusters


def check_units(block: Block) -> None:
    """Refuse rows that have no independent units to compare or to resample."""
    if block.levels is not None and unit_codes(block) is None:
        raise ValueError(
            "Crossed random effects tie all the rows together, so there are no independent units for a sandwich or a "
            "bootstrap. Use cov_type='model' and the default method, or name a cluster= that holds all the groups."
        )


def check_repeats(frequency: Array) -> None:
    """Refuse frequency weights that cannot be drawn one observation at a time."""
    if (frequency != frequency.round()).any():
        raise ValueError("To resample, sample_weight must hold whole numbers of repeats. Use weights= for others.")


@dataclass(frozen=True)
class Resampler:
    """Draws units with replacement within strata, and counts how often each row came up."""

    # Each row's unit.
    units: Array | None
    # The units of each stratum.
    members: list[Array]
    # How many observations each unit stands for.
    frequency: Array | None
    # With a design, one unit fewer is drawn and scaled up (Rao and Wu), which is unbiased with two a stratum.
    survey: Survey | None

    @classmethod
    def of(cls, block: Block, survey: Survey | None = None) -> Resampler:
        check_units(block)
        units, strata, frequency = unit_codes(block), block.strata, block.frequency
        size = block.n_rows
        if units is not None:
            _, first, units = np.unique(units, return_index=True, return_inverse=True)
            size, strata, frequency = len(first), None if strata is None else strata[first], None
        if frequency is not None:
            check_repeats(frequency)
        if survey is not None and survey.lonely_psu == "average" and survey.lonely.any():
            raise ValueError(
                "Resamples cannot give a lone unit the other strata's variance. Set lonely_psu to 'adjust'."
            )
        if strata is None:
            return cls(units, [np.arange(size)], frequency, survey)
        order = np.argsort(strata, kind="stable")
        return cls(units, np.split(order, np.flatnonzero(np.diff(strata[order])) + 1), frequency, survey)

    def rescaled(self) -> Resampler:
        """Return the resampler of a survey: by default, one of just these units."""
        sizes = np.array(list(map(self._size, self.members)))
        return replace(self, survey=self.survey or Survey(sizes, np.ones(len(sizes))))

    def _size(self, stratum: Array) -> int:
        return len(stratum) if self.frequency is None else int(self.frequency[stratum].sum())

    def _times(self, stratum: Array, size: int, draws: int, count: int, rng: np.random.Generator) -> Array:
        """Return how often each of a stratum's units comes up. The rest of its ``size`` have no rows."""
        if self.frequency is None:
            picks = rng.integers(size, size=(count, draws)) + size * np.arange(count)[:, None]
            return np.bincount(picks.ravel(), minlength=count * size).reshape(count, size)[:, : len(stratum)]
        shares = np.append(self.frequency[stratum] / size, [0] * (size > self._size(stratum)))
        return rng.multinomial(draws, shares, count)[:, : len(stratum)] / self.frequency[stratum]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return what multiplies each row's weight, with shape (count, rows)."""
        out, survey = np.empty((count, sum(map(len, self.members)))), self.survey
        for k, stratum in enumerate(self.members):
            if survey is None:
                times = self._times(stratum, size := self._size(stratum), size, count, rng)
            elif (size := int(survey.n_units[k])) > 1:
                times = self._times(stratum, size, size - 1, count, rng) * (size / (size - 1))
                times += (1 - times) * (1 - survey.unsampled[k] ** 0.5)
            else:
                times = 1 + rng.choice([-1, 1], (count, 1)) * survey.factors[k] ** 0.5
            out[:, stratum if len(self.members) > 1 else slice(None)] = times
        return out if self.units is None else out[:, self.units]


def _run_batch(function: Callable[[int, np.random.Generator], T], batch: tuple[int, Any]) -> T:
    with numerics():
        return function(batch[0], np.random.default_rng(batch[1]))


def in_batches(
    function: Callable[[int, np.random.Generator], T],
    n_resamples: int,
    cells: int,
    random_state: Any,
    n_jobs: int | None,
) -> list[T]:
    """Call ``function(count, rng)`` until the counts add up to ``n_resamples``.

    The batches and their seeds depend on ``cells``, the numbers that one resample holds, and never
    on ``n_jobs``, so a seed gives the same result however the work is spread.
    """
    check_whole("n_resamples", n_resamples, 2, _MAX_RESAMPLES)
    usual, most = (size // cells for size in thresholds.RESAMPLE_BATCH_CELLS)
    largest = max(usual, min(thresholds.RESAMPLE_BATCH_COUNT, most), 1)
    counts = [len(part) for part in np.array_split(np.arange(n_resamples), -(-n_resamples // largest))]
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31, size=4)
    batches = list(zip(counts, np.random.default_rng(random_state).spawn(len(counts)), strict=True))
    run = partial(_run_batch, function)
    with numerics():
        if effective_n_jobs(n_jobs) > 1 and len(batches) > 1:
            results = _on_workers(run, batches, n_jobs)
        else:
            results = thread_map(run, batches)
        with closing(results):  # type: ignore[type-var]
            return list(_with_progress(results, counts))


def _on_workers(run: Callable[[Any], T], batches: list[Any], n_jobs: int | None) -> Iterator[T]:
    # Not every backend can yield results as they come.
    with Parallel(n_jobs) as parallel:
        for start in range(0, len(batches), size := _ROUND * effective_n_jobs(n_jobs)):
            yield from parallel(map(delayed(run), batches[start : start + size]))


def _with_progress(results: Iterator[T], counts: list[int]) -> Iterator[T]:
    """Show a bar on a terminal or in a notebook if the run is long."""
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        yield from results
        return
    from tqdm import tqdm

    with tqdm(total=sum(counts), desc="Resampling", unit="fit", delay=_PATIENCE, leave=False) as bar:
        for count, result in zip(counts, results, strict=True):
            bar.update(count)
            yield result
