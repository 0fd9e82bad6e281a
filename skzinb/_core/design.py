"""A design matrix whose columns are kept in several stores, and the products the solver needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array, thresholds
from skzinb._core.information import ArrowInformation, Information, assemble
from skzinb._core.information.assembly import Placed, entries, shifted
from skzinb._core.information.base import block_index
from skzinb._core.stores import Band, Dense, Index, Ones, Sparse, Store, as_slice
from skzinb._core.stores.band import summing
from skzinb._core.stores.discovery import by_structure
from skzinb._core.threads import row_slices, thread_map


@dataclass(eq=False)
class Design:
    """An n × p matrix. Every product takes a stack: one row of the argument for each problem."""

    # Each store with the positions of its columns.
    stores: Sequence[tuple[Store, Index]]
    width: int

    @classmethod
    def of(cls, columns: Array) -> Design:
        """Return the design whose columns are the rows of an array."""
        return cls([(Dense(columns), slice(0, len(columns)))], len(columns))

    @classmethod
    def side_by_side(cls, designs: Sequence[Design]) -> Design:
        """Return the columns of several designs."""
        *starts, width = accumulate((design.width for design in designs), initial=0)
        pairs = zip(designs, starts, strict=True)
        return cls([(store, shifted(at, by)) for design, by in pairs for store, at in design.stores], width)

    @property
    def n_rows(self) -> int:
        return self.stores[0][0].shape[1]

    @property
    def dense_width(self) -> int:
        return sum(store.shape[0] for store, _ in self.stores if isinstance(store, Dense))

    @property
    def scattered_width(self) -> int:
        """The number of columns whose cross-products fill a matrix, though few are in any row."""
        diagonal = [store.shape[0] for store, _ in self.stores if isinstance(store, Band) and store.is_diagonal]
        return self.width - self.dense_width - max(diagonal, default=0)

    @property
    def _whole(self) -> Store | None:
        """The store that is the whole design, if there is one."""
        return self.stores[0][0] if len(self.stores) == 1 and isinstance(self.stores[0][1], slice) else None

    def take(self, rows: Index) -> Design:
        """Select rows."""
        return Design([(store.take(rows), at) for store, at in self.stores], self.width)

    def select(self, columns: Array) -> Design:
        """Select distinct columns."""
        position, stores = np.full(self.width, -1), []
        position[columns] = np.arange(len(columns))
        for store, at in self.stores:
            if len(kept := np.flatnonzero(position[at] >= 0)):
                selected = store if len(kept) == store.shape[0] else store.select(kept)
                stores.append((selected, as_slice(position[at][kept])))
        return Design(stores, len(columns))

    def magnitude(self) -> Design:
        """Return a bound on the absolute values."""
        return Design([(store.magnitude(), at) for store, at in self.stores], self.width)

    def scaled(self, factors: Array) -> Design:
        """Multiply each row by its factor."""
        return Design([(store.scaled(factors), at) for store, at in self.stores], self.width)

    @staticmethod
    def concatenate(designs: list[Design]) -> Design:
        """Put designs with the same columns under one another."""
        first, *rest = designs
        places = np.arange(first.width)
        if len({tuple((type(store), places[at].tobytes()) for store, at in design.stores) for design in designs}) > 1:
            # Partitions are packed one by one.
            whole = Sparse(sp.vstack([design.tocsr() for design in designs], "csr"))
            return Design([(whole, slice(0, first.width))], first.width)
        stores = [(store.joined([d.stores[k][0] for d in rest]), at) for k, (store, at) in enumerate(first.stores)]
        return Design(stores, first.width)

    def by_structure(self) -> Design:
        """Return the design with its one-hot and mostly zero columns stored as such."""
        if not any(found := [by_structure(store) for store, _ in self.stores]):
            return self
        stores: list[tuple[Store, Index]] = []
        for (store, at), split in zip(self.stores, found, strict=True):
            places = np.arange(self.width)[at]
            stores += [(piece, as_slice(places[where])) for piece, where in split] if split else [(store, at)]
        return Design(stores, self.width)

    def packed(self, slices: list[slice]) -> list[Design]:
        """Cut the rows up, with the narrow stores copied into one dense array, which pays when many products follow."""
        alone = [(store, at) for store, at in self.stores if store.stands_alone]
        narrow = [(store, at) for store, at in self.stores if not store.stands_alone]
        if len(slices) == 1 and not alone:
            ready = isinstance(whole := self._whole, Dense) and whole.values.flags.forc
            return [self if ready else Design.of(self.columns())]
        if not narrow or (len(narrow) == 1 and isinstance(narrow[0][0], Ones)):
            return [self] if len(slices) == 1 else [self.take(rows) for rows in slices]
        merged = np.sort(np.concatenate([np.arange(self.width)[at] for _, at in narrow]))
        places = [as_slice(merged.searchsorted(np.arange(self.width)[at])) for _, at in narrow]
        # One allocation gets huge pages, which makes it several times quicker to fill than many.
        memory, width, where = np.empty(len(merged) * self.n_rows), len(merged), as_slice(merged)
        by_row = any(isinstance(store, Band) for store, _ in alone)

        def pack(rows: slice) -> Design:
            # A band's products with dense columns read them by rows.
            out = memory[width * rows.start : width * rows.stop].reshape(width, -1, order="F" if by_row else "C")
            Design([(store.take(rows), at) for (store, _), at in zip(narrow, places, strict=True)], width).columns(out)
            return Design([(Dense(out), where), *((store.take(rows), at) for store, at in alone)], self.width)

        return list(thread_map(pack, slices, least=thresholds.THREADED_PIECES))

    def _slices(self, width: int) -> list[slice]:
        return row_slices(self.n_rows, max(thresholds.SAMPLED_ROWS, thresholds.CACHE_CELLS // width))

    def columns(self, into: Array | None = None) -> Array:
        """Return a new array, or fill one, with one row for each column."""
        out, slices = np.empty((self.width, self.n_rows)) if into is None else into, self._slices(self.width)
        if len(slices) > 1:
            least = 2 * thresholds.THREADED_PIECES
            list(thread_map(lambda rows: self.take(rows).columns(out[:, rows]), slices, least))
            return out
        for store, at in self.stores:
            out[at] = store.columns()
        return out

    def toarray(self) -> Array:
        """Return a new n × p array."""
        return self.columns().T

    def tocsr(self) -> Any:
        """Return a new n × p sparse array."""
        order = np.argsort(np.concatenate([np.arange(self.width)[at] for _, at in self.stores]))
        out = sp.hstack([sp.csr_array(store.by_row()) for store, _ in self.stores], format="csr")[:, order]
        out.sort_indices()
        return out

    def dot(self, coef: Array) -> Array:
        """Return X b for each row b of ``coef``, with shape (stack, n)."""
        if not np.count_nonzero(coef):
            # Least squares starts here.
            return np.zeros((len(coef), self.n_rows))
        (store, at), *rest = self.stores
        out = store.dot(coef[:, at])
        for store, at in rest:
            store.add_dot(coef[:, at], out)
        return out

    def transpose_dot(self, values: Array) -> Array:
        """Return X'v for each row v of ``values``, with shape (stack, p)."""
        if whole := self._whole:
            return whole.transpose_dot(values)
        out = np.empty((len(values), self.width))
        for store, at in self.stores:
            out[:, at] = store.transpose_dot(values)
        return out

    def sums_of_squares(self, weights: Array) -> Array:
        """Return the diagonal of X' diag(w) X."""
        out = np.empty(self.width)
        for store, at in self.stores:
            if isinstance(store, Dense):
                out[at] = np.einsum("jn,jn,n->j", store.values, store.values, weights)
            else:
                out[at] = weights @ (entries := store.by_row()).multiply(entries)
        return out

    def group_sums(self, values: Array, groups: Array, n_groups: int) -> Design:
        """Return the sums of ``v[i] * X[i]`` within groups as rows, for one row v after another."""
        if n_groups == 1:
            return Design.of(self.transpose_dot(values).T)
        adding = summing(groups, n_groups, values)
        stores: list[tuple[Store, Index]] = []
        for store, at in self.stores:
            sums = adding @ store.by_row()
            if store.shape[0] > thresholds.ARROW_LEVELS and sp.issparse(sums):
                stores.append((Sparse(sums.tocsr()), at))
            else:
                stores.append((Dense(sums.toarray().T if sp.issparse(sums) else sums.T), at))
        return Design(stores, self.width)

    def gram(self, weights: Array | None = None) -> Information:
        """Return X' diag(w) X for each row w of ``weights``. None is one row of ones."""
        return assemble(self.width, self.cross_blocks(self, weights))

    def cross(self, other: Design, weights: Array | None) -> Array:
        """Return X' diag(w) Z for each row w of ``weights``, with shape (stack, p, q)."""
        if other is self:
            return self.gram(weights).dense()
        out = np.empty((1 if weights is None else len(weights), self.width, other.width))
        for rows, columns, block in self.cross_blocks(other, weights):
            out[block_index(rows, columns)] = entries(block)
        return out

    def cross_blocks(self, other: Design, weights: Array | None, corner: tuple[int, int] = (0, 0)) -> list[Placed]:
        """Return ``cross`` store by store, placed in a larger matrix. On its diagonal, X'WX gives one triangle."""
        top, left = corner
        if other is not self:
            pairs = product(self.stores, other.stores)
            return [Placed(shifted(i, top), shifted(j, left), _cross(a, b, weights)) for (a, i), (b, j) in pairs]
        out = []
        for (a, i), (b, j) in combinations_with_replacement(self.stores, 2):
            rows, block = shifted(i, top), _cross(a, b, weights)
            out.append(Placed(rows, rows if a is b and top == left else shifted(j, left), block))
            if a is not b and top != left:
                mirrored = block.mT if isinstance(block, np.ndarray) else block
                out.append(Placed(shifted(j, top), shifted(i, left), mirrored))
        return out

    def row_forms(self, matrix: Array, other: Design | None = None) -> Array:
        """Return x' M z for each row x of this design and z of ``other`` (by default the same)."""
        other = other or self
        out = np.zeros(self.n_rows)
        for (a, i), (b, j) in product(self.stores, other.stores):
            block = matrix[block_index(i, j)]
            if b.shape[0] > a.shape[0]:
                a, b, block = b, a, block.T
            for rows in self._slices(1 if a.rank == b.rank == Band.rank else b.shape[0]):
                out[rows] += a.take(rows).row_forms(block, b.take(rows))
        return out

    def forms(self, matrix: Information) -> Array:
        """Return x'Mx for each row x, where M is the inverse of these columns' cross-products."""
        if not isinstance(matrix, ArrowInformation):
            return self.row_forms(matrix.dense())
        terms = zip(*matrix.row_roots(), strict=True)
        return sum((weight * self.dot(row[None])[0] ** 2 for row, weight in terms), np.zeros(self.n_rows))

    def recombine(self, combinations: Array) -> Design:
        """Return X T. Columns that T merely copies keep their storage; the others become dense."""
        copied = (np.count_nonzero(combinations, axis=0) == 1) & (combinations.sum(axis=0) == 1)
        kept, positions = self.select(combinations.argmax(axis=0)[copied]), np.flatnonzero(copied)
        stores = [(store, as_slice(positions[at])) for store, at in kept.stores]
        if not copied.all():
            stores.append((Dense(self.dot(combinations[:, ~copied].T)), as_slice(np.flatnonzero(~copied))))
        return Design(stores, len(copied))


def _cross(left: Store, right: Store, weights: Array | None) -> Any:
    return left.cross(right, weights) if left.rank >= right.rank else right.cross(left, weights).mT
