"""Any family's likelihood with one normal random effect for each group, by adaptive Gauss-Hermite quadrature."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array, for_problems, thresholds
from skzinb._core.design import Design
from skzinb._core.information import Information
from skzinb._families import Derivatives, Family, Layout
from skzinb._solver.likelihood.rows import Block, Rows
from skzinb._solver.likelihood.sums import Likelihood, gradient_of, information_of
from skzinb._solver.likelihood.totals import Totals

NODE_COUNTS = (11, 25, 61, 151)


@cache
def _rule(n_nodes: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(n_nodes)
    return nodes[:, None], (np.log(weights / weights.sum()) + nodes**2 / 2)[:, None]


class Posterior(NamedTuple):
    """The groups of one block, at standardised effects u = b / σ."""

    loglik: Array  # (groups,)
    nodes: Array  # (nodes, groups)
    probability: Array  # (nodes, groups)
    rows: Derivatives  # (nodes, rows)


class Grouping:
    """The runs of equal group codes in a block."""

    def __init__(self, block: Block) -> None:
        assert block.groups is not None
        new = np.diff(block.groups, prepend=block.groups[0] - 1) != 0
        self.starts, self.index, self.weights = np.flatnonzero(new), np.cumsum(new) - 1, block.weights

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values if self.weights is None else values * self.weights, self.starts, axis=-1)


def posterior(
    family: Family, block: Block, y: Array, eta: list[Array], part: int, loadings: Any, n_nodes: int
) -> Posterior:
    """Integrate out each group's effect, which adds the loadings to a part, on nodes placed around its mode."""
    grouping, sizes = Grouping(block), block.trials_or_precision

    def at(u: Array) -> Derivatives:
        move = u[:, grouping.index] * loadings
        moved = [np.broadcast_to(own, move.shape) for own in eta[:part]] + [eta[part] + move, *eta[part + 1 :]]
        return family.row_derivatives(y, moved, sizes, len(block.designs))

    modes = trial = step = np.zeros((1, len(grouping.starts)))
    height, precision = np.full_like(modes, -np.inf), np.ones_like(modes)
    longest = 2 / np.abs(loadings).max()
    for _ in range(100):
        rows = at(trial)
        new_height = grouping.sum(rows.value) - trial**2 / 2
        better = new_height >= height - 1e-9 * (1 + np.abs(new_height))
        modes, height = np.where(better, trial, modes), np.where(better, new_height, height)
        curvature = grouping.sum(rows.information[part, part] * loadings**2).clip(min=0)
        precision = np.where(better, 1 + curvature, precision)
        newton = np.clip((grouping.sum(rows.score[part] * loadings) - trial) / precision, -longest, longest)
        step = np.where(better, newton, step / 3)
        trial = modes + step
        if not (step**2 * precision).max() > 1e-8:
            break

    standard, log_weights = _rule(n_nodes)
    nodes = trial + standard / np.sqrt(precision)
    rows = at(nodes)
    joint = grouping.sum(rows.value) + log_weights - (nodes**2 + np.log(precision)) / 2
    top = joint.max(axis=0)
    mass = np.exp(joint - top)
    total = mass.sum(axis=0)
    return Posterior(top + np.log(total), nodes, mass / total, rows)


class GroupedLikelihood(Likelihood):
    """The likelihood of a layout that ends in σ.

    σ is the coefficient of u times the term's column. Its sign is free, so σ = 0 is an ordinary point too.
    """

    def __init__(
        self, family: Family, layout: Layout, rows: Rows, totals: Totals, metric: Information, n_nodes: int
    ) -> None:
        super().__init__(family, layout, rows, totals, metric)
        self.n_nodes, (self.effect,) = n_nodes, layout.random
        # The nodes move with the parameters and the derivatives ignore that: a quadrature-sized error.
        self.noise = 1e-4 if n_nodes >= NODE_COUNTS[0] else 1e-2

    def _column(self, block: Block) -> Any:
        assert block.random is not None
        column = block.random[0]
        # An intercept's is one number, which saves many products.
        return self.effect.basis.item() * (column if np.ptp(column) else column[0])

    def posterior(self, block: Block, arguments: Array, problems: Array) -> Posterior:
        y, eta = for_problems(block.y, problems), self.predictors(block, arguments)
        loadings = arguments[0, -1] * self._column(block)
        return posterior(self.family, block, y, eta, self.effect.part, loadings, self.n_nodes)

    def row_derivatives(self, block: Block, arguments: Array, problems: Array) -> Derivatives:
        found = self.posterior(block, arguments, problems)
        return _averaged(found, Grouping(block), self.effect.part, self._column(block))

    def _tile_size(self, block: Block) -> int:
        return 1

    def _worth_threads(self, block: Block) -> bool:
        # On small arrays, threads only fight over the GIL.
        return block.n_rows * self.n_nodes >= thresholds.TILE // 2

    def _tile_sums(self, block: Block, arguments: Array, problems: Array, curved: bool) -> tuple[Any, ...]:
        grouping, found = Grouping(block), self.posterior(block, arguments, problems)
        part, column = self.effect.part, self._column(block)
        rows, row_weights = _averaged(found, grouping, part, column), block.stack_weights(problems)
        gradient = gradient_of(block.designs, rows.score, row_weights)
        information = information_of(block.designs, rows.information, row_weights)
        repeats = np.ones(1) if block.repeats is None else for_problems(block.repeats, problems)[0, grouping.starts]

        # Louis's identity: take off the posterior variance of each group's score.
        index, n_groups, parts = grouping.index, found.nodes.shape[1], len(block.designs)
        roots, weights = np.sqrt(found.probability * repeats), block.filled(block.weights)
        pieces = [
            design.group_sums((score - mean) * (roots[:, index] * weights), index, n_groups)
            for design, score, mean in zip(block.designs, found.rows.score, rows.score, strict=False)
        ]
        of_sd = grouping.sum(found.rows.score[part] * column) * found.nodes
        sums = [*map(grouping.sum, found.rows.score[parts:]), of_sd]
        scalars = np.array([((score - (score * found.probability).sum(axis=0)) * roots).ravel() for score in sums])
        scores = Design.side_by_side([*pieces, Design.of(scalars)])
        information = information.as_dense() - scores.gram()
        return (found.loglik * repeats).sum(keepdims=True), gradient, information


def _averaged(found: Posterior, grouping: Grouping, part: int, column: Any) -> Derivatives:
    """Return posterior means of the row derivatives, with σ as one more argument."""
    rows, last = found.rows, len(found.rows.score)
    weights = [(found.probability * found.nodes**power)[:, grouping.index] for power in range(3)]

    def mean(values: Array, power: int = 0) -> Array:
        return np.einsum("kn,kn->n", weights[power], values)[None] * column**power

    information = {key: mean(cell) for key, cell in rows.information.items()}
    information |= {(sum(key) - part, last): mean(cell, 1) for key, cell in rows.information.items() if part in key}
    information[last, last] = mean(rows.information[part, part], 2)
    return Derivatives(mean(rows.value), [*map(mean, rows.score), mean(rows.score[part], 1)], information)
