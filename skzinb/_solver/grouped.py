"""Any family's likelihood with a normal random intercept, by adaptive Gauss-Hermite quadrature."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._families import Derivatives, Family
from skzinb._solver.likelihood import Likelihood, Totals, gradient_of, information_of
from skzinb._solver.rows import TILE, Block, Rows, of_owners

NODE_COUNTS = (11, 25, 61, 151)


@cache
def _rule(n_nodes: int) -> tuple[Array, Array]:
    nodes, weights = special.roots_hermitenorm(n_nodes)
    return nodes[:, None], (np.log(weights / weights.sum()) + nodes**2 / 2)[:, None]


class Posterior(NamedTuple):
    """The groups of one block, at standardised intercepts u = b / σ."""

    loglik: Array  # (groups,)
    modes: Array  # (groups,)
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
    family: Family, block: Block, y: Array, eta: list[Array], alpha: Array | None, sd: float, n_nodes: int
) -> Posterior:
    """Integrate each group's intercept out, on nodes placed around its mode."""
    grouping = Grouping(block)

    def at(u: Array) -> Derivatives:
        return family.derivatives(y, [eta[0] + (sd * u)[:, grouping.index], *eta[1:]], alpha, block.trials)

    modes = trial = step = np.zeros((1, len(grouping.starts)))
    height, precision = np.full_like(modes, -np.inf), np.ones_like(modes)
    longest = 2 / np.abs(sd)
    for _ in range(100):
        rows = at(trial)
        new_height = grouping.sum(rows.value) - trial**2 / 2
        better = new_height >= height - 1e-9 * (1 + np.abs(new_height))
        modes, height = np.where(better, trial, modes), np.where(better, new_height, height)
        precision = np.where(better, 1 + sd**2 * grouping.sum(rows.information[0, 0]).clip(min=0), precision)
        newton = np.clip((sd * grouping.sum(rows.score[0]) - trial) / precision, -longest, longest)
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
    return Posterior(top + np.log(total), trial[0], nodes, mass / total, rows)


class GroupedLikelihood(Likelihood):
    """The likelihood in the coefficients, τ and last σ.

    σ is the coefficient of u in the mean part. Its sign is free, so σ = 0 is an ordinary point too.
    """

    def __init__(self, family: Family, rows: Rows, totals: Totals, metric: Array, n_nodes: int) -> None:
        super().__init__(family, rows, totals, metric)
        self.alpha_at -= 1
        self.n_nodes = n_nodes
        # The nodes move with the parameters and the derivatives ignore that: a quadrature-sized error.
        self.noise = 1e-4 if n_nodes >= NODE_COUNTS[0] else 1e-2

    def posterior(self, block: Block, params: Array, owners: Array) -> Posterior:
        y, eta = of_owners(block.y, owners), block.predictors(params)
        return posterior(self.family, block, y, eta, self.alpha(params), params[0, -1], self.n_nodes)

    def row_derivatives(self, block: Block, params: Array, owners: Array) -> Derivatives:
        return _averaged(self.posterior(block, params, owners), Grouping(block))

    def _tile_size(self, block: Block) -> int:
        return 1

    def _worth_threads(self, block: Block) -> bool:
        # On small arrays, threads only fight over the GIL.
        return block.n_rows * self.n_nodes >= TILE // 2

    def _tile_sums(self, block: Block, params: Array, owners: Array, curved: bool) -> tuple[Array, ...]:
        grouping, found = Grouping(block), self.posterior(block, params, owners)
        rows, own_weights = _averaged(found, grouping), block.stack_weights(owners)
        gradient = gradient_of(block.designs, rows.score, own_weights)
        information = information_of(block.designs, rows.information, own_weights)
        repeats = np.ones(1) if block.repeats is None else of_owners(block.repeats, owners)[0, grouping.starts]

        # Louis's identity: take off the posterior variance of each group's score.
        index, n_groups, parts = grouping.index, found.nodes.shape[1], len(block.designs)
        roots, weights = np.sqrt(found.probability * repeats), block.filled(block.weights)
        pieces = [
            design.group_sums((score - mean) * (roots[:, index] * weights), index, n_groups)
            for design, score, mean in zip(block.designs, found.rows.score, rows.score, strict=False)
        ]
        sums = [*map(grouping.sum, found.rows.score[parts:]), grouping.sum(found.rows.score[0]) * found.nodes]
        scalars = np.array([((own - (own * found.probability).sum(axis=0)) * roots).ravel() for own in sums])
        scores = Design.side_by_side([*pieces, Design.of(scalars)])
        information = np.asarray(information) - scores.cross(scores, None)
        return (found.loglik * repeats).sum(keepdims=True), gradient, information


def _averaged(found: Posterior, grouping: Grouping) -> Derivatives:
    """Return posterior means of the row derivatives, with σ as one more argument."""
    rows, last = found.rows, len(found.rows.score)
    weights = [(found.probability * found.nodes**power)[:, grouping.index] for power in range(3)]

    def mean(values: Array, power: int = 0) -> Array:
        return np.einsum("kn,kn->n", weights[power], values)[None]

    information = {key: mean(cell) for key, cell in rows.information.items()}
    information |= {(j, last): mean(cell, 1) for (i, j), cell in rows.information.items() if i == 0}
    information[last, last] = mean(rows.information[0, 0], 2)
    return Derivatives(mean(rows.value), [*map(mean, rows.score), mean(rows.score[0], 1)], information)


def integrated_loglik(family: Family, block: Block, eta: list[Array], alpha: float, sd: float, n_nodes: int) -> float:
    """Return the log-likelihood, with its constants, of one response sorted by group."""
    column = np.full((1, 1), alpha) if family.has_alpha else None
    loglik = posterior(family, block, block.y, [own[None] for own in eta], column, sd, n_nodes).loglik
    rest = family.constant(block.y, block.trials) + (0 if column is None else family.alpha_terms(block.y, column)[0])
    repeats = 1 if block.repeats is None else block.repeats[0, Grouping(block).starts]
    return float((loglik * repeats).sum() + block.total(rest)[0])
