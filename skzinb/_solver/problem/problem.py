"""A family, its rows and its penalties, in the coordinates that the solver works in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from skzinb._core import Array, WithoutCaches, cached_property
from skzinb._core.information import DenseInformation, Information, assemble
from skzinb._core.information.assembly import Placed
from skzinb._core.linalg import unit_columns
from skzinb._core.random_effects import RandomEffect
from skzinb._core.terms import QuadraticPenalty
from skzinb._families import MEAN, ZERO, Family, Layout
from skzinb._solver.likelihood.laplace import LaplaceLikelihood
from skzinb._solver.likelihood.quadrature import NODE_COUNTS, GroupedLikelihood
from skzinb._solver.likelihood.rows import Block, LocalRows, Rows
from skzinb._solver.likelihood.sums import Likelihood
from skzinb._solver.likelihood.totals import Totals
from skzinb._solver.optimiser.newton import MAX_ITER
from skzinb._solver.problem.conditioning import Conditioned, condition, in_coordinates
from skzinb._solver.problem.penalties import Penalties
from skzinb._solver.problem.shapes import STIFFNESSES, Walls

# A step of 1 in a dispersion's working value multiplies a large one by e², so it counts double.
_CONSTANT_METRIC = 4.0


@dataclass(frozen=True)
class Settings:
    """How a problem is to be solved."""

    # When a weak prior is added: ``"auto"``, always for ``"weak"``, or never.
    prior: str | None = None
    max_iter: int = MAX_ITER
    # The size of a wide search, if one is asked for.
    n_starts: int | None = None
    # Whether a normal model's variances are estimated by REML.
    restricted: bool = False
    # Whether the weights only say how the rows were sampled, so that their scale carries no information.
    has_sampling_weights: bool = False


@lru_cache(maxsize=64)
def layout_of(family: Family, widths: tuple[int, ...], random: tuple[RandomEffect, ...]) -> Layout:
    """Return the layout of a family with parts of these widths, and with these random terms."""
    return Layout(family.parameters, widths, random)


def nodes_for(family: Family, random: Sequence[RandomEffect]) -> int:
    """Return the quadrature nodes to start with, which a single scalar effect gets if every node has a valid mean."""
    # In a dispersion's effect the likelihood levels off like a step, and nodes that move make an ascent wander.
    is_scalar = [effect.width for effect in random] == [1] and random[0].part < family.dispersion_place
    return NODE_COUNTS[0] * (is_scalar and family.link.unit_free and np.isinf(family.valid_predictors).all().item())


@dataclass(frozen=True, eq=False)
class Coordinates(WithoutCaches):
    """How the solver's working coefficients, which leave aliased columns out, make the user's."""

    # For each part, the matrix that takes its working coefficients to the user's, or None for the identity.
    parts: tuple[Array | None, ...]
    # For each part, the root mean squares of the user's columns.
    sizes: tuple[Array, ...]
    n_constants: int

    @cached_property
    def matrix(self) -> Array | None:
        """The same for all the parameters."""
        if all(part is None for part in self.parts):
            return None
        pairs = zip(self.parts, self.sizes, strict=True)
        blocks = [np.eye(len(sizes)) if part is None else part for part, sizes in pairs]
        return block_diag(*blocks, np.eye(self.n_constants))

    @cached_property
    def all_sizes(self) -> Array:
        return np.concatenate([*self.sizes, np.ones(self.n_constants)])

    def to_user(self, working: Array) -> Array:
        """Turn rows of working parameters into the user's."""
        return working if self.matrix is None else working @ self.matrix.T

    def to_working(self, contrasts: Array) -> Array:
        """Write combinations of the user's parameters, given as rows, in the working ones."""
        return contrasts if self.matrix is None else contrasts @ self.matrix


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be maximised."""

    family: Family
    rows: Rows
    totals: Totals
    # One for each of the family's first parameters, which have designs.
    parts: tuple[Conditioned, ...]
    settings: Settings
    random: tuple[RandomEffect, ...] = ()
    # The nodes that integrate a single scalar effect. With 0, random effects get Laplace's approximation.
    n_nodes: int = 0
    # Whether the rows and their weights are still those that the parts' cross-products are from.
    as_conditioned: bool = True
    # A large change in the mean part.
    predictor_unit: float = 1.0
    # The logarithm at which each problem's constant dispersion is held, if it is not to be estimated.
    held_dispersion: Array | None = None
    # That of the walls which keep any smooths in their shapes.
    stiffness: float = STIFFNESSES[-1]

    @classmethod
    def of(
        cls,
        family: Family,
        rows: Rows,
        penalties: Sequence[Sequence[QuadraticPenalty]],
        settings: Settings,
        random: tuple[RandomEffect, ...] = (),
        n_nodes: int = 0,
        known: Sequence[Array | None] | None = None,
        totals: Totals | None = None,
    ) -> Problem:
        """Condition the designs. ``penalties`` has a list for each part; ``known`` are a fit's combinations."""
        totals = totals or Totals.of(family, rows)
        parts = tuple(condition(rows, part, given, totals.weight[0]) for part, given in enumerate(penalties))
        if known is not None:
            # Rows in another order round differently, and the earlier fit's parameters must still apply.
            parts = tuple(map(partial(in_coordinates, rows, totals.weight[0]), range(len(parts)), parts, known))
        combinations = [part.combinations for part in parts]
        if any(matrix is not None for matrix in combinations):
            rows = rows.transform(partial(_recombine, combinations))
        return cls(family, rows, totals, parts, settings, random, n_nodes, predictor_unit=predictor_unit(family, rows))

    def on(self, rows: Rows) -> Problem:
        """Return the problem on other rows or responses, in the same coordinates."""
        return replace(self, rows=rows, totals=Totals.of(self.family, rows), as_conditioned=False)

    def in_own_units(self) -> Problem:
        """Return the problem with the ``predictor_unit`` of its present response."""
        factor = (unit := predictor_unit(self.family, self.rows)) / self.predictor_unit
        random = tuple(replace(one, basis=one.basis * factor) if one.part == MEAN else one for one in self.random)
        return replace(self, predictor_unit=unit, random=random)

    def without_part(self, place: int, family: Family) -> Problem:
        """Return the problem of a family that lacks one of these parts."""
        kept = np.array([effect.part != place for effect in self.random], bool)
        slots = kept.repeat([effect.width for effect in self.random])
        random = tuple(replace(one, part=one.part - (one.part > place)) for one in compress(self.random, kept))
        return replace(
            self,
            family=family,
            rows=self.rows.transform(partial(_without_part, place, kept, slots)),
            parts=_without(self.parts, place),
            totals=replace(self.totals, has_offsets=np.delete(self.totals.has_offsets, place)),
            random=random,
            n_nodes=self.n_nodes * bool(random),
        )

    def without_zero_part(self) -> Problem:
        """Return the plain model that a mixture becomes at π = 0."""
        return self.without_part(ZERO, self.family.without_zero_part())

    def on_block(self, block: Block) -> Problem:
        """Return the problem on other rows that are in the user's columns."""
        return self.on(LocalRows(_recombine([part.combinations for part in self.parts], block)))

    @property
    def knows_gram(self) -> bool:
        """Whether each part's ``gram`` is just the mean cross-products of these rows."""
        return self.as_conditioned and not self.is_smoothed

    @property
    def is_smoothed(self) -> bool:
        return any(part.penalties for part in self.parts)

    @property
    def n_problems(self) -> int:
        return len(self.totals.weight)

    @property
    def overall_rate(self) -> Array:
        """Each response's mean for one trial or unit of exposure, kept off the edge of its range."""
        return self.family.starting_rate(self.totals.response, self.totals.size, self.totals.observation_weight)

    @cached_property
    def layout(self) -> Layout:
        """The layout of the working parameters."""
        return layout_of(self.family, tuple(part.width for part in self.parts), self.random)

    @cached_property
    def width(self) -> int:
        return self.layout.width

    @cached_property
    def coordinates(self) -> Coordinates:
        combinations, sizes = zip(*((part.combinations, part.sizes) for part in self.parts), strict=True)
        return Coordinates(combinations, sizes, len(self.layout.constants))

    @cached_property
    def metric(self) -> Information:
        """The mean squared change in the predictors, whose form the other matrices take if they can."""
        grams = [part.gram for part in self.parts]
        if len(grams) == 1 and not self.layout.constants:
            return grams[0]
        grams[0] = grams[0] if self.predictor_unit == 1 else grams[0].scaled(self.predictor_unit**-2)
        return self._block_diagonal(grams, np.array([_CONSTANT_METRIC]))

    def _block_diagonal(self, blocks: Sequence[Information], on_constants: Array) -> Information:
        placed, scalars = list(map(Placed, self.layout.spans, self.layout.spans, blocks)), self.layout.scalars
        corner = on_constants[..., None] * np.eye(len(self.layout.constants))
        return assemble(self.width, [*placed, Placed(scalars, scalars, corner)])

    def embedded(self, part: int, matrices: Information) -> Information:
        """Return a stack of matrices on one part, or on one of the family's constants, as one on all the parameters."""
        if isinstance(self.metric, DenseInformation):
            return self.metric.scaled(0.0).plus_block(self.layout.span(part), matrices.dense())
        nothing = np.zeros(len(matrices.diagonal()))
        blocks = [matrices if k == part else other.gram.scaled(nothing) for k, other in enumerate(self.parts)]
        is_own = np.arange(len(self.layout.constants)) == part - len(self.parts)
        return self._block_diagonal(blocks, matrices.diagonal()[:, :1] * is_own)

    @cached_property
    def ridge(self) -> Information:
        """An information too small to matter, which keeps a direction that has none from spoiling a solution."""
        return self.metric.scaled(1e-9 * self.totals.observation_weight)

    @cached_property
    def likelihood(self) -> Likelihood:
        arguments = self.family, self.layout, self.rows, self.totals, self.metric
        if self.random:
            return GroupedLikelihood(*arguments, self.n_nodes) if self.n_nodes else LaplaceLikelihood(*arguments)
        likelihood = Likelihood(*arguments)
        likelihood.held_dispersion = self.held_dispersion
        if self.family.is_quadratic and self.knows_gram:
            likelihood.fixed_information = self.metric.scaled(self.totals.weight[0])
        return likelihood

    @cached_property
    def laplace(self) -> LaplaceLikelihood:
        """Laplace's approximation, which describes the effects under quadrature too."""
        likelihood = self.likelihood
        if isinstance(likelihood, LaplaceLikelihood):
            return likelihood
        return LaplaceLikelihood(self.family, self.layout, self.rows, self.totals, self.metric)

    @cached_property
    def penalties(self) -> Penalties:
        """The penalties on all the parameters. At ρ = 0 each is worth the information of one unit a row."""
        given: list[QuadraticPenalty] = []
        working: list[QuadraticPenalty] = []
        start = 0
        for k, (span, part) in enumerate(zip(self.layout.spans, self.parts, strict=True)):
            weight = self.totals.weight.mean() / (self.predictor_unit**2 if k == MEAN else 1)
            for out, penalties, by in ((given, part.given_penalties, start), (working, part.penalties, span.start)):
                out += [penalty.shifted(by).scaled(weight) for penalty in penalties]
            start += len(part.sizes)
        return Penalties(given, working)

    @property
    def sampling_unit(self) -> float:
        """The weight that counts as one observation's information, where no scale is estimated."""
        is_relative = self.settings.has_sampling_weights and not (self.family.scale.estimated or self.random)
        return self.totals.observation_weight if is_relative else 1.0

    @property
    def typical_information(self) -> Array:
        """For each problem, a row's information on the mean part at a constant mean, if that has units; or else 1."""
        if not self.family.scale.in_units_of_y:
            return np.ones(self.n_problems)
        information = self.family.expected_information([self.family.link.forward(self.overall_rate)])[0, 0]
        return np.where(np.isfinite(information) & (information > 0), information, 1)

    @cached_property
    def walls(self) -> Walls | None:
        """What keeps the smooths in their shapes, if any has one."""
        shaped = (
            [penalty for penalty in self.penalties.given if penalty.constraints is not None] if self.is_smoothed else []
        )
        if not (shaped and self.stiffness):
            return None
        width = len(self.coordinates.all_sizes)
        rows = self.coordinates.to_working(
            np.vstack([one.constraints @ unit_columns(width, np.r_[one.columns]).T for one in shaped])
        )
        variances = np.vecdot(rows, self.metric.solve(rows.T).T) + 1e-300
        information = self.totals.weight.mean() * self.typical_information.mean()
        return Walls(rows * np.sqrt(information / variances)[:, None], self.stiffness)

    def easier_forms(self) -> list[Problem]:
        """Return the problems whose maxima are easier to reach, and lead one by one to this one's."""
        softer = [stiffness for stiffness in STIFFNESSES if self.walls is not None and stiffness < self.stiffness]
        out = [replace(self, family=family, stiffness=0) for family in self.family.easier_forms()]
        return out + [replace(self, stiffness=stiffness) for stiffness in softer]

    def penalty(self, log_strengths: Array) -> Information | None:
        """Return the smoothing penalty for each row of ρ, or None if there is nothing to smooth."""
        return self.penalties.information(log_strengths, self.metric) if self.is_smoothed else None


def _deviations(centre: Any, power: int, block: Block) -> tuple[int, Array, Array]:
    """Return the number of rows, and the sums of a power of y less a centre and of its size."""
    values = (block.y - centre) ** power
    return block.n_rows, values.sum(axis=1, keepdims=True), np.abs(values).sum(axis=1)


def predictor_unit(family: Family, rows: Rows) -> float:
    """Return the spread of y on the scale of the link, if that has units and the likelihood has none."""
    if family.link.unit_free or not family.is_scaled:
        return 1.0
    count, total, size = rows.sum(partial(_deviations, 0.0, 1))
    spread, level = np.sqrt(rows.sum(partial(_deviations, total / count, 2))[1] / count).mean(), size.mean() / count
    slope = family.link.jet(family.link.forward(np.array([level or 1])))[1].item()
    return float((spread or level or 1) / abs(slope))


def _without(items: tuple[Any, ...], place: int) -> tuple[Any, ...]:
    return items[:place] + items[place + 1 :]


def _without_part(place: int, terms: Array, slots: Array, block: Block) -> Block:
    block = replace(block, designs=_without(block.designs, place), offsets=_without(block.offsets, place))
    if block.levels is None or block.random is None or not terms.any():
        return block
    # The rows may have further terms, which the problem does not read.
    return replace(block, levels=block.levels[np.flatnonzero(terms)], random=block.random[np.flatnonzero(slots)])


def _recombine(combinations: list[Array | None], block: Block) -> Block:
    pairs = zip(block.designs, combinations, strict=True)
    designs = tuple(design if matrix is None else design.recombine(matrix) for design, matrix in pairs)
    return replace(block, designs=designs)
