"""The log-likelihood of a family and its rows, summed over blocks."""

from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np

from skzinb._core import Array, for_problems, thresholds
from skzinb._core.design import Design
from skzinb._core.information import Information, assemble
from skzinb._core.information.assembly import Placed
from skzinb._core.threads import row_slices, thread_map
from skzinb._families import Derivatives, Family, Layout
from skzinb._families.base import Cells
from skzinb._families.links import Jet
from skzinb._solver.likelihood.rows import Block, Rows
from skzinb._solver.likelihood.totals import Totals
from skzinb._solver.optimiser.objective import Evaluation, Objective

# If no row's predictor moves further, neither does the information, relatively.
NEGLIGIBLE = 1e-5
# The information with which a dispersion is held, for each unit of weight. It leaves the parameter in its place.
_HOLD = 1e7


def _project(designs: tuple[Design, ...], argument: int, values: Array) -> Array:
    """Return X'v. The arguments beyond the designs are constants, whose design is one column of ones."""
    return designs[argument].transpose_dot(values) if argument < len(designs) else np.add.reduce(values, 1)[:, None]


def gradient_of(designs: tuple[Design, ...], scores: list[Array], weights: Array | None) -> Array:
    """Sum the rows' scores, one for each argument."""
    parts = [_project(designs, i, score if weights is None else score * weights) for i, score in enumerate(scores)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def information_of(designs: tuple[Design, ...], cells: Cells, weights: Array | None) -> Information:
    """Sum the rows' information, given for pairs of arguments."""
    edges = [0, *accumulate([design.width for design in designs] + [1] * (max(cells)[1] + 1 - len(designs)))]
    blocks = []
    for (i, j), cell in cells.items():
        cell = cell if weights is None else cell * weights
        if j < len(designs):
            blocks += designs[i].cross_blocks(designs[j], cell, (edges[i], edges[j]))
        else:
            row = _project(designs, i, cell)[:, None]
            blocks.append(Placed(slice(*edges[j : j + 2]), slice(*edges[i : i + 2]), row))
    return assemble(edges[-1], blocks)


def _largest_change(steps: Array, block: Block) -> list[Array]:
    return [np.abs(eta).max(axis=1) for eta in block.predictors(steps, offsets=False)]


class Likelihood(Objective):
    """The log-likelihood, less ``Totals.constant``, in the working parameters of a layout."""

    # The information, where it is known to be the same at all parameters.
    fixed_information: Information | None = None
    # Each problem's log dispersion, where that is given.
    held_dispersion: Array | None = None

    def __init__(self, family: Family, layout: Layout, rows: Rows, totals: Totals, metric: Information) -> None:
        self.family, self.layout, self.rows, self.totals, self.metric = family, layout, rows, totals, metric
        # With its scale as a parameter, a likelihood has no units, whatever those of y and of the weights.
        self.radius = 2.0 if family.link.unit_free or family.is_scaled else np.inf
        self.knows_negligible = family.link.unit_free and totals.n_rows > thresholds.NEGLIGIBLE_STEP_ROWS
        self._mean_weight = 1.0 if family.is_scaled else totals.weight.max() / totals.n_rows
        # Where the family's last parameter stands, which its ``dispersion_terms`` depend on.
        self.last = layout.span(-1)

    def precise(self) -> Self:
        """Return the likelihood whose information is exact, where that costs more than an ascent needs."""
        return self

    def unit(self, values: Array) -> Array | float:
        return 2 * abs(values) / self.totals.n_rows if self.family.scale.in_units_of_y else self._mean_weight

    def arguments(self, params: Array) -> tuple[Array, list[Jet]]:
        """Return the parameters with each constant's predictor in place of its working value, and those ones' jets."""
        out, constants = params.copy(), self.layout.constants.items()
        jets = [parameter.jet(params[:, at]) for at, parameter in constants]
        for (at, _), jet in zip(constants, jets, strict=True):
            out[:, at] = jet[0]
        return out, jets

    def predictors(self, block: Block, arguments: Array, *, offsets: bool = True) -> list[Array]:
        """Return the predictor of each of the family's parameters."""
        constants = [arguments[:, at, None] for at in range(self.layout.n_coefficients, self.last.stop)]
        return block.predictors(arguments, offsets=offsets) + constants

    def row_derivatives(self, block: Block, arguments: Array, problems: Array) -> Derivatives:
        """Return each row's derivatives, without its weight and without the ``dispersion_terms`` of a constant."""
        y, eta = for_problems(block.y, problems), self.predictors(block, arguments)
        rows = self.family.row_derivatives(y, eta, block.trials_or_precision, len(block.designs))
        if block.repeats is None or np.isfinite(rows.value.sum()):
            return rows
        drawn = partial(block.drawn, problems=problems)
        information = {key: drawn(cell) for key, cell in rows.information.items()}
        return Derivatives(drawn(rows.value), list(map(drawn, rows.score)), information)

    def _tile_sums(self, block: Block, arguments: Array, problems: Array, curved: bool) -> tuple[Any, ...]:
        """Return the values, the gradients and, if ``curved``, the information."""
        rows, weights = self.row_derivatives(block, arguments, problems), block.stack_weights(problems)
        sums = block.total(rows.value, problems), gradient_of(block.designs, rows.score, weights)
        return (*sums, information_of(block.designs, rows.information, weights)) if curved else sums

    def _tile_size(self, block: Block) -> int:
        return max(1, 2 * thresholds.TILE // block.n_rows)

    def _worth_threads(self, block: Block) -> bool:
        return True

    def _block_sums(self, arguments: Array, problems: Array, curved: bool, block: Block) -> tuple[Any, ...]:
        if len(arguments) <= self._tile_size(block):
            return self._tile_sums(block, arguments, problems, curved)
        tiles = row_slices(len(arguments), self._tile_size(block))
        apply = thread_map if self._worth_threads(block) else map
        sums = apply(lambda tile: self._tile_sums(block, arguments[tile], problems[tile], curved), tiles)
        values, gradients, *information = zip(*sums, strict=True)
        return np.concatenate(values), np.concatenate(gradients), *map(Information.concatenate, information)

    def dispersion_sums(self, arguments: Array, problems: Array) -> Array | None:
        """Sum any ``dispersion_terms`` of a constant over the distinct values of y, with their two derivatives."""
        if self.last.start not in self.layout.constants:
            return None
        distinct = for_problems(self.totals.distinct, problems)
        weights = for_problems(self.totals.distinct_weights, problems)
        terms = self.family.dispersion_terms(distinct, arguments[:, self.last])
        return None if terms is None else np.vecdot(np.array(terms), weights)

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        if self.fixed_information is not None:
            return *self.value_and_gradient(params, problems), self.fixed_information.scaled(np.ones(len(params)))
        value, gradient, information = self._sums(params, problems, True)
        return value, gradient, information

    def value_and_gradient(self, params: Array, problems: Array) -> tuple[Array, Array]:
        value, gradient = self._sums(params, problems, False)[:2]
        return value, gradient

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        if not (short := lengths < NEGLIGIBLE / 3).any():
            return False
        return short & (np.max(self.rows.sum(partial(_largest_change, steps)), axis=0) < NEGLIGIBLE)

    def _sums(self, params: Array, problems: Array, curved: bool) -> tuple[Any, ...]:
        arguments, jets = self.arguments(params)
        sums = self.rows.sum(partial(self._block_sums, arguments, problems, curved), self.family.cost)
        return self._completed(arguments, jets, problems, *sums)

    def _completed(self, arguments: Array, jets: list[Jet], problems: Array, *sums: Any) -> tuple[Any, ...]:
        """Add the ``dispersion_terms`` to the rows' sums, and turn those to working parameters."""
        value, gradient, *information = sums
        tabulated: dict[int, Any] = dict.fromkeys(self.layout.constants, 0)
        if (terms := self.dispersion_sums(arguments, problems)) is not None:
            value += terms[0]
            gradient[:, self.last.start] += terms[1]
            tabulated[self.last.start] = terms[2]
        if self.held_dispersion is not None:
            strength, gap = _HOLD * self._mean_weight, arguments[:, self.last.start] - self.held_dispersion[problems]
            value -= strength * gap**2 / 2
            gradient[:, self.last.start] -= strength * gap
            tabulated[self.last.start] += strength
        # The chain rule leads from each constant's predictor to its working value.
        for (at, added), (_, slope, curvature) in zip(tabulated.items(), jets, strict=True):
            added = added * slope * slope - gradient[:, at] * curvature
            information = [matrix.substituted(at, slope, added) for matrix in information]
            gradient[:, at] *= slope
        return value, gradient, *information

    def __getstate__(self) -> dict[str, Any]:
        # A worker is sent its own block, never all the rows.
        return {name: value for name, value in vars(self).items() if name != "rows"}
