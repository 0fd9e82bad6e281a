"""Factorise the information of random effects, and invert it where rows need that.

Effects come in *slots*: one effect for each level of a grouping. No row has two effects of one slot, so a slot's own
block is diagonal, and it can be eliminated in one step. That leaves the next slot's block diagonal if its grouping is
the same or a coarser one. The slots that are crossed with such a chain form a dense remainder.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.linalg import lapack, solve_triangular

from skzinb._core import Array, thresholds
from skzinb._core.linalg import unit_columns
from skzinb._core.threads import row_slices

# The remainder then takes 200 MB, and a second or two to invert.
MAX_CROSSED_EFFECTS = 5000


class Pattern:
    """The places of a CSR matrix's entries, whose values change from one product to the next."""

    def __init__(self, columns: Array, ends: Array, width: int) -> None:
        kind = np.int32 if max(width, len(columns)) < 2**31 else np.int64
        places = columns.astype(kind, copy=False), np.append(0, ends).astype(kind)
        self._matrix = sp.csr_array((np.broadcast_to(0.0, len(columns)), *places), (len(ends), width))
        self._transpose = self._matrix.T
        # NumPy would widen 32-bit positions at each use.
        self.columns = columns

    def dot(self, values: Array, other: Any) -> Any:
        return _filled(self._matrix, values) @ other

    def transpose_dot(self, values: Array, other: Any) -> Any:
        return _filled(self._transpose, values) @ other


def _filled(matrix: Any, values: Array) -> Any:
    # scipy's constructor would check the places again, which takes longer than a small product.
    out = object.__new__(type(matrix))
    vars(out).update(vars(matrix), data=values)
    return out


def parents(finer: Array, coarser: Array) -> Array | None:
    """Return the coarser level that holds each finer one, or None if the groupings are not nested."""
    out = np.zeros(finer.max(initial=0) + 1, np.intp)
    out[finer] = coarser
    return out if np.array_equal(out[finer], coarser) else None


def _longest_chain(codes: Sequence[Array], sizes: Array, n_effects: Array) -> list[int]:
    """Return the nested groupings, from the finest, that have the most effects between them."""
    order, chains = np.argsort(-sizes, kind="stable").tolist(), dict[int, list[int]]()
    for k, finer in reversed(list(enumerate(order))):
        above = [chains[coarser] for coarser in order[k + 1 :] if parents(codes[finer], codes[coarser]) is not None]
        chains[finer] = [finer, *max(above, key=lambda chain: n_effects[chain].sum(), default=[])]
    return max(chains.values(), key=lambda chain: n_effects[chain].sum())


def _combinations(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return each row's position among the pairs of levels that occur, and those pairs."""
    if (above := parents(left, right)) is not None:
        return left, np.arange(len(above)), above
    pairs, index = np.unique(left * (size := right.max() + 1) + right, return_inverse=True)
    return index, *np.divmod(pairs, size)


class Structure:
    """Where the entries of the matrix are, in one flat array: the chain's diagonal, its rows, and the remainder.

    Parameters
    ----------
    codes : sequence of ndarray
        Each grouping's level in each row. Every level occurs.
    groupings : sequence of int
        The grouping of each slot.

    Attributes
    ----------
    spans : list of slice
        Where each slot's effects stand among all of them.
    pairs : dict
        For two slots, each row's pair of levels, and where in the flat array each such pair is.
    """

    def __init__(self, codes: Sequence[Array], groupings: Sequence[int]) -> None:
        sizes = np.array([levels.max() + 1 for levels in codes])
        n_effects = sizes * np.bincount(groupings)
        chain = _longest_chain(codes, sizes, n_effects)
        self.width, self.n_chained = int(n_effects.sum()), int(n_effects[chain].sum())
        self.n_crossed = self.width - self.n_chained
        if self.n_crossed > MAX_CROSSED_EFFECTS:
            raise ValueError(
                f"Beside the largest grouping and those that hold it, the crossed groupings have {self.n_crossed} "
                f"random effects, and the limit is {MAX_CROSSED_EFFECTS}. Merge their rare levels, or drop a term."
            )
        ranks = chain + [grouping for grouping in range(len(codes)) if grouping not in chain]
        order = sorted(range(len(groupings)), key=lambda slot: ranks.index(groupings[slot]))
        stops = dict(zip(order, np.cumsum([sizes[groupings[slot]] for slot in order]).tolist(), strict=True))
        self.spans = [slice(stops[slot] - int(sizes[g]), stops[slot]) for slot, g in enumerate(groupings)]

        combined = {(g, h): _combinations(codes[g], codes[h]) for g, h in combinations_with_replacement(ranks, 2)}
        cells = {}
        for a, b in combinations_with_replacement(order, 2):
            index, left, right = combined[groupings[a], groupings[b]]
            cells[a, b] = index, left + self.spans[a].start, right + self.spans[b].start
        chained = [slot for slot in order if groupings[slot] in chain]
        keys = [rows * self.width + columns for (a, b), (_, rows, columns) in cells.items() if a in chained and a != b]
        self.keys = np.sort(np.concatenate([np.zeros(0, np.intp), *keys]), kind="stable")
        self.remainder = slice(start := self.n_chained + len(self.keys), start + self.n_crossed**2)
        self.pairs = {pair: (index, self.places(rows, columns)) for pair, (index, rows, columns) in cells.items()}
        self.diagonal = self.places(np.arange(self.width), np.arange(self.width))
        self.stages = [_Stage(self, self.spans[slot]) for slot in chained]

    def places(self, rows: Array, columns: Array) -> Array:
        """Return where in the flat array some entries of the upper triangle are."""
        out = rows * self.n_crossed + columns + (self.remainder.start - self.n_chained * (self.n_crossed + 1))
        chained = np.flatnonzero(rows < self.n_chained)
        rows, columns = rows[chained], columns[chained]
        beside = self.n_chained + self.keys.searchsorted(rows * self.width + columns)
        out[chained] = np.where(rows == columns, rows, beside)
        return out

    def identity(self) -> Array:
        out = np.zeros(self.remainder.stop)
        out[self.diagonal] = 1
        return out

    def factorise(self, values: Array) -> Factor | None:
        """Factorise a flat array, which is overwritten. Return None if the matrix is not positive definite."""
        remainder, multipliers = values[self.remainder].reshape(self.n_crossed, self.n_crossed), []
        for stage in self.stages:
            if not values[stage.effects].min() > 0:
                return None
            multipliers.append(stage.eliminate(values, remainder))
        root, failure = lapack.dpotrf(remainder.T, lower=1) if self.n_crossed else (remainder, 0)
        pivots = np.append(values[: self.n_chained], root.diagonal() ** 2)
        return None if failure or not np.isfinite(pivots.sum()) else Factor(self, pivots, multipliers, root)


class _Stage:
    """The elimination of one slot: each pair of entries in one of its rows changes one later entry."""

    def __init__(self, structure: Structure, effects: slice) -> None:
        width, n_chained, self.n_crossed = structure.width, structure.n_chained, structure.n_crossed
        first, last = structure.keys.searchsorted([effects.start * width, effects.stop * width])
        self.effects, self.entries = effects, slice(n_chained + first, n_chained + last)
        self.levels, columns = np.divmod(structure.keys[first:last] - effects.start * width, width)
        self.n_levels, crossed = effects.stop - effects.start, columns >= n_chained
        ends = np.bincount(self.levels, minlength=self.n_levels).cumsum()
        self.rows, counts = Pattern(columns, ends, width), ends[self.levels] - np.arange(len(columns))

        # Where the rows are full enough, matrix products serve the pairs that lie in the remainder.
        listed = counts[crossed].sum()
        is_full = self.n_levels * self.n_crossed**2 < thresholds.PRODUCTS_PER_LISTED_PAIR * listed
        self._full = np.flatnonzero(crossed & (is_full or listed > thresholds.LISTED_PAIRS))
        self._full_cells = self.levels[self._full] * self.n_crossed + columns[self._full] - n_chained
        counts[self._full], self._is_listed = 0, np.ones(len(columns))
        self._is_listed[self._full], ends = 0, counts.cumsum()
        partners = np.arange(counts.sum()) - (ends - counts - np.arange(len(columns))).repeat(counts)
        targets = structure.places(columns.repeat(counts), columns[partners])
        self._partners = Pattern(partners, ends, len(columns))
        self._targets = Pattern(targets, ends, structure.remainder.stop)
        self._squares = structure.diagonal[columns]

    def _full_rows(self, values: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield some levels' entries in the remainder's columns as an array, their places in it, and which they are."""
        most = max(thresholds.MEMORY_CELLS // max(self.n_crossed, 1), 1)
        for levels in row_slices(self.n_levels, most) if self._full.size else ():
            start, stop = levels.start * self.n_crossed, levels.stop * self.n_crossed
            at = slice(*self._full_cells.searchsorted([start, stop]))
            out, cells = np.zeros(stop - start), self._full_cells[at] - start
            out[cells] = values[self._full[at]]
            yield out.reshape(-1, self.n_crossed), cells, self._full[at]

    def eliminate(self, values: Array, remainder: Array) -> Array:
        """Update the later entries in place, and return the multipliers."""
        entries, pivots = values[self.entries], values[self.effects][self.levels]
        multipliers = entries / pivots
        if self._partners.columns.size:
            values -= self._targets.transpose_dot(entries.take(self._partners.columns), multipliers)
        for rows, _, _ in self._full_rows(entries / np.sqrt(pivots)):
            remainder -= rows.T @ rows
        return multipliers

    def invert(self, inverse: Array, remainder: Array, seeds: Array, multipliers: Array) -> None:
        """Fill in this slot's entries of the inverse, given the later ones (Takahashi's recurrence)."""
        out = inverse[self._squares] * self._is_listed * multipliers
        if self._partners.columns.size:
            later = inverse.take(self._targets.columns)
            out -= self._partners.dot(later, multipliers) + self._partners.transpose_dot(later, multipliers)
        for rows, cells, entries in self._full_rows(multipliers):
            out[entries] -= (rows @ remainder).take(cells)
        inverse[self.entries] = out
        inverse[self.effects] = seeds - np.bincount(self.levels, out * multipliers, self.n_levels)


@dataclass(frozen=True, eq=False)
class Factor:
    """A matrix as L D L', where the remainder's part of that is a plain Cholesky factor."""

    structure: Structure
    # The diagonal D, whose logarithms add up to that of the determinant.
    pivots: Array
    # For each stage, its entries of L'.
    multipliers: list[Array]
    root: Array

    def solve(self, targets: Array) -> Array:
        """Solve for a vector, or for columns."""
        out, n_chained = targets.copy(), self.structure.n_chained
        for stage, multipliers in zip(self.structure.stages, self.multipliers, strict=True):
            if multipliers.size:
                out -= stage.rows.transpose_dot(multipliers, out[stage.effects])
        out[:n_chained].T[...] /= self.pivots[:n_chained]
        if self.root.size:
            out[n_chained:] = lapack.dpotrs(self.root, out[n_chained:], lower=1)[0]
        return self._substitute_back(out)

    def _substitute_back(self, out: Array) -> Array:
        for stage, multipliers in zip(self.structure.stages[::-1], self.multipliers[::-1], strict=True):
            if multipliers.size:
                out[stage.effects] -= stage.rows.dot(multipliers, out)
        return out

    def correlated(self, normals: Array) -> Array:
        """Turn independent standard normals into a draw whose covariance is the inverse."""
        out, n_chained = normals / np.sqrt(self.pivots), self.structure.n_chained
        out[n_chained:] = solve_triangular(self.root, normals[n_chained:], trans="T", lower=True)
        return self._substitute_back(out)

    def with_pivots(self, pivots: Array) -> Factor:
        """Return the factor of the matrix that has the same L and another D."""
        ratios = (pivots / self.pivots)[self.structure.n_chained :]
        return replace(self, pivots=pivots, root=self.root if (ratios == 1).all() else self.root * np.sqrt(ratios))

    def selected_inverse(self, seeds: Array | None = None) -> Array:
        """Return the inverse's entries in the places that the matrix has, as a flat array.

        Those are the derivatives of the log determinant. Any other function of the pivots has them from ``seeds``,
        its derivatives in the pivots.
        """
        structure, seeds = self.structure, 1 / self.pivots if seeds is None else seeds
        out = np.zeros(structure.remainder.stop)
        remainder = out[structure.remainder].reshape(self.root.shape)
        if self.root.size:
            lower = lapack.dpotri(self.root, lower=1)[0]
            np.add(lower, lower.T, out=remainder)
            np.fill_diagonal(remainder, lower.diagonal())
            excess = (seeds * self.pivots - 1)[structure.n_chained :]
            if (at := np.flatnonzero(np.abs(excess) > 1e-12)).size:
                columns = solve_triangular(self.root, unit_columns(len(excess), at), trans="T", lower=True)
                remainder += columns * excess[at] @ columns.T
        for stage, multipliers in zip(structure.stages[::-1], self.multipliers[::-1], strict=True):
            stage.invert(out, remainder, seeds[stage.effects], multipliers)
        return out

    def inverse(self) -> FactoredInverse:
        """Return the whole inverse, in a form that can be stored."""
        structure, n_chained = self.structure, self.structure.n_chained
        rows, columns = np.divmod(structure.keys, structure.width)
        starts, multipliers = rows.searchsorted(np.arange(structure.width + 1)), np.concatenate(self.multipliers)
        whitener = lapack.dtrtri(self.root, lower=1)[0].T if self.root.size else self.root
        return FactoredInverse(multipliers, columns.astype(np.int32), starts, self.pivots[:n_chained], whitener)


@dataclass(frozen=True, eq=False)
class FactoredInverse:
    """The inverse of a ``Factor``'s matrix."""

    # The entries of L' above its diagonal, as in a CSR array.
    multipliers: Array
    columns: Array
    starts: Array
    # Those of the chain.
    pivots: Array
    # Its product with its own transpose is the remainder's inverse.
    whitener: Array

    def forms(self, rows: Any) -> Array:
        """Return r'Mr for each row r of a CSR array."""
        n_chained, width = len(self.pivots), len(self.starts) - 1
        upper = sp.csr_array((self.multipliers, self.columns, self.starts), (width, width))
        out = np.empty(rows.shape[0])
        for at in row_slices(rows.shape[0], max(thresholds.MEMORY_CELLS // (len(self.whitener) + 1), 1)):
            total = term = rows[at]
            # The series for the inverse of L ends with the chain.
            while (term := -(term @ upper)).nnz:
                total = total + term
            crossed = total[:, n_chained:] @ self.whitener
            out[at] = total[:, :n_chained] ** 2 @ (1 / self.pivots) + np.vecdot(crossed, crossed)
        return out
