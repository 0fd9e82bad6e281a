"""Ways to draw data under the hypothesis that curves are equal.

A scheme draws responses or resampling counts for a fixed list of rows, so that each candidate
model builds its design once and a whole batch of resamples is one stack.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from skzinb._analysis.binding import Bound, Model
from skzinb._analysis.scenarios import Scenarios
from skzinb._core import Array
from skzinb._families import MEAN, Family, Layout
from skzinb._model.holding import halfway
from skzinb._model.random_effects import draw_effects
from skzinb._report.sampling import Resampler
from skzinb._solver import Block


class Scheme(ABC):
    """Draws resamples.

    Attributes
    ----------
    copies : int
        How many times the scheme's rows run through the data's.
    centred : bool
        Whether resamples scatter around the estimate, not around the hypothesis.
    """

    copies = 1
    centred = False

    def block(self, model: Model, X: Any, y: Any) -> Block:
        """Return the scheme's rows in a candidate's columns."""
        return model.on(X, y).block

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Return ``y`` or ``repeats``, with one row for each resample."""


class Parametric(Scheme):
    """Simulate y from given parameters, with new random effects."""

    def __init__(self, family: Family, layout: Layout, block: Block, params: Array, scale: Any = 1.0) -> None:
        self.family, self.layout, self.rows, self.params = family, layout, block, params
        self.scale = scale / block.prior_weights
        self.eta = [eta[0] for eta in block.predictors(params[None])] + layout.constant_predictors(params)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        eta = list(self.eta)
        if self.layout.random:
            is_new = np.ones(len(self.layout.random), bool)
            for part, effects in draw_effects(self.rows, self.layout, self.params, is_new, rng, count).items():
                eta[part] = eta[part] + effects
            eta[MEAN] = eta[MEAN].clip(*halfway(self.family.valid_predictors, self.eta[MEAN]))
        distribution = self.family.distribution(eta, self.scale, self.rows.trials)
        return {"y": distribution.rvs(size=(count, self.rows.n_rows), random_state=rng).astype(float)}


class Bootstrap(Scheme):
    """Resample the units of the sampling design."""

    centred = True

    def __init__(self, resampler: Resampler) -> None:
        self.resampler = resampler

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return {"repeats": self.resampler.draw(count, rng)}


class Relabel(Scheme):
    """Resample rows, and give each a random group in the tested part.

    The rows stand once under each label, so that a resample is just a set of counts.
    """

    def __init__(self, bound: Bound, X: Any, y: Any, by: str, levels: list[Any], part: int, null_params: Array) -> None:
        scenarios = Scenarios(bound.model, X, bound.seen.keep)
        members = np.array([scenarios.member(by, level) for level in levels])
        labels = scenarios.table.series(by).to_numpy(object)
        changed = [np.where(members.any(axis=0), np.array([level], object), labels).tolist() for level in levels]
        self.frames = [scenarios.observed({by: column}) for column in changed]
        self.part, self.copies, self.tested = part, len(levels), members.sum(axis=0) > 0
        self.shares = members.sum(axis=1) / members.sum()
        # Under "parallel" the groups' levels may differ, and a row keeps its own.
        self.shifts = [np.zeros(len(self.tested))] * self.copies
        blocks = self.block(bound.model, X, y)
        original, relabelled = (block.predictors(null_params[None])[part][0] for block in (bound.block, blocks))
        self.shifts = list(original - relabelled.reshape(self.copies, -1))

    def block(self, model: Model, X: Any, y: Any) -> Block:
        original, part, blocks = model.on(X, y).block, self.part, []
        for frame, shift in zip(self.frames, self.shifts, strict=True):
            designs, offsets = list(original.designs), list(original.offsets)
            designs[part] = model.on(frame, original.y[0]).block.designs[part]
            offsets[part] = shift + original.offset(part)
            blocks.append(replace(original, designs=tuple(designs), offsets=tuple(offsets)))
        return Block.concatenate(blocks)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        n = len(self.tested)
        rows = rng.integers(n, size=(count, n))
        labels = rng.choice(self.copies, (count, n), p=self.shares) * self.tested[rows]
        cells = (np.arange(count)[:, None] * self.copies + labels) * n + rows
        return {
            "repeats": np.bincount(cells.ravel(), minlength=count * self.copies * n).reshape(count, -1).astype(float)
        }
