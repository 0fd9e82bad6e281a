"""A family, its rows and its penalties, in the coordinates that the solver works in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.assembly import symmetric
from skzinb._core.design import Penalty
from skzinb._core.linalg import block_diagonal
from skzinb._core.structured import Bordered
from skzinb._families import Family
from skzinb._solver.conditioning import Conditioned, condition, in_coordinates
from skzinb._solver.grouped import GroupedLikelihood
from skzinb._solver.likelihood import Likelihood, Totals
from skzinb._solver.rows import Block, LocalRows, Rows

# A step of 1 in τ multiplies a large α by e², so it counts double.
_SCALAR_METRIC = 4.0


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be maximised. The parameters are each part's coefficients, then τ, then σ.

    Attributes
    ----------
    parts : tuple of Conditioned
    ranks : tuple of int
        The rank of each penalty.
    n_nodes : int
        Quadrature nodes of the random intercept, or 0 without one.
    as_conditioned : bool
        Whether the rows and their weights are still those that the parts' cross-products are from.
    prior : str or None
        When a weak prior is added: ``"auto"``, always for ``"weak"``, or never.
    """

    family: Family
    rows: Rows
    totals: Totals
    parts: tuple[Conditioned, ...]
    ranks: tuple[int, ...] = ()
    n_nodes: int = 0
    as_conditioned: bool = True
    prior: str | None = None

    @classmethod
    def of(
        cls,
        family: Family,
        rows: Rows,
        penalties: Sequence[list[Penalty]],
        n_nodes: int = 0,
        known: Sequence[Array | None] | None = None,
        totals: Totals | None = None,
        prior: str | None = None,
    ) -> Problem:
        """Condition the designs. ``penalties`` has a list for each part; ``known`` are a fit's combinations."""
        totals = totals or Totals.of(family, rows)
        parts = tuple(condition(rows, part, own, totals.weight[0]) for part, own in enumerate(penalties))
        if known is not None:
            # Rows in another order round differently, and the earlier fit's parameters must still apply.
            parts = tuple(map(partial(in_coordinates, rows, totals.weight[0]), range(len(parts)), parts, known))
        combinations = [part.combinations for part in parts]
        if any(matrix is not None for matrix in combinations):
            rows = rows.transform(partial(_recombine, combinations))
        ranks = tuple(penalty.rank for own in penalties for penalty in own)
        return cls(family, rows, totals, parts, ranks, n_nodes, prior=prior)

    def on(self, rows: Rows) -> Problem:
        """Return the problem on other rows or responses, in the same coordinates."""
        return replace(self, rows=rows, totals=Totals.of(self.family, rows), as_conditioned=False)

    def on_block(self, block: Block) -> Problem:
        """Return the problem on other rows that are in the user's columns."""
        return self.on(LocalRows(self.recombine(block)))

    def recombine(self, block: Block) -> Block:
        """Turn the user's columns into the working ones."""
        return _recombine([part.combinations for part in self.parts], block)

    @property
    def knows_gram(self) -> bool:
        """Whether each part's ``gram`` is just the mean cross-products of these rows."""
        return self.as_conditioned and not self.ranks

    @property
    def n_problems(self) -> int:
        return len(self.totals.weight)

    @property
    def n_scalars(self) -> int:
        return self.family.has_alpha + bool(self.n_nodes)

    @property
    def without_scalars(self) -> Problem:
        """The layout of the coefficients alone."""
        family: Any = self.family
        return replace(self, family=replace(family, has_alpha=False) if family.has_alpha else family, n_nodes=0)

    @cached_property
    def spans(self) -> list[slice]:
        """Where each part's working coefficients are."""
        return [slice(*ends) for ends in pairwise(accumulate((len(part.gram) for part in self.parts), initial=0))]

    @cached_property
    def n_coefficients(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def width(self) -> int:
        return self.n_coefficients + self.n_scalars

    @cached_property
    def likelihood(self) -> Likelihood:
        metric, at = self.metric_of_coefficients, slice(0, self.n_coefficients)
        if self.n_scalars:
            scalars = slice(at.stop, self.width)
            metric = symmetric(
                self.width, [(at, at, metric), (scalars, scalars, _SCALAR_METRIC * np.eye(self.n_scalars))]
            )
        if self.n_nodes:
            return GroupedLikelihood(self.family, self.rows, self.totals, metric, self.n_nodes)
        likelihood = Likelihood(self.family, self.rows, self.totals, metric)
        if self.family.is_linear and self.knows_gram:
            weight, factor = self.totals.weight[0], self.parts[0].factor
            likelihood.fixed_information = metric[None] * weight
            likelihood.fixed_factor = None if factor is None else factor * weight**0.5
        return likelihood

    @cached_property
    def metric_of_coefficients(self) -> Array:
        if len(self.parts) == 1:
            return self.parts[0].gram
        return symmetric(
            self.n_coefficients, [(at, at, own.gram) for at, own in zip(self.spans, self.parts, strict=True)]
        )

    @cached_property
    def ridge(self) -> Any:
        """An information too small to matter, which keeps a direction that has none from spoiling a solution."""
        return (1e-9 * self.totals.observation_weight) * self.likelihood.metric

    def embedded(self, part: int, matrices: Any) -> Any:
        """Return a stack of matrices on one part as one on all parameters, in the structure of the information."""
        span, metric = self.spans[part], self.likelihood.metric
        if not isinstance(metric, Bordered):
            out = np.zeros((len(matrices), self.width, self.width))
            out[:, span, span] = np.asarray(matrices)
            return out
        nothing, scalars = np.zeros((len(matrices), 1, 1)), slice(self.n_coefficients, self.width)
        blocks = [(at, at, own.gram[None] * nothing) for at, own in zip(self.spans, self.parts, strict=True)]
        blocks[part] = span, span, matrices
        return symmetric(self.width, [*blocks, (scalars, scalars, nothing * np.eye(self.n_scalars))])

    @cached_property
    def penalties(self) -> Array:
        """The penalty matrices on all parameters, each worth the information of one unit a row."""
        out = np.zeros((len(self.ranks), self.width, self.width))
        located = [
            (span, matrix) for span, part in zip(self.spans, self.parts, strict=True) for matrix in part.penalties
        ]
        for full, (span, matrix) in zip(out, located, strict=True):
            full[span, span] = matrix * self.totals.weight.mean()
        return out

    @cached_property
    def penalised(self) -> Array:
        """The parameters that some penalty touches."""
        return np.flatnonzero(self.penalties.diagonal(axis1=1, axis2=2).any(axis=0))

    @cached_property
    def combinations(self) -> Array | None:
        """The matrix that takes working parameters to the user's, or None for the identity."""
        if all(part.combinations is None for part in self.parts):
            return None
        blocks = [np.eye(len(part.gram)) if part.combinations is None else part.combinations for part in self.parts]
        return block_diagonal([*blocks, np.eye(self.n_scalars)])


def _recombine(combinations: list[Array | None], block: Block) -> Block:
    pairs = zip(block.designs, combinations, strict=True)
    return replace(block, designs=tuple(d if matrix is None else d.recombine(matrix) for d, matrix in pairs))
