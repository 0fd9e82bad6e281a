"""Where the training rows come from: one table, or the partitions of a Dask frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from skzinb._families import Family
from skzinb._features.sample import Sample
from skzinb._features.table import Table
from skzinb._features.vectors import refuse_leak
from skzinb._model.reading import Observations, Reader, Roles, observe, sorted_by_group
from skzinb._solver import LocalRows, Rows

T = TypeVar("T")

NO_ROWS = "There are no rows to fit: X is empty, or every weight, exposure or number of trials is zero."


class Source(ABC):
    """Checked rows."""

    family: Family
    # Has the names and kinds of all the columns.
    table: Table
    roles: Roles
    sample: Sample
    # How many values of y are not whole numbers.
    fractional: int

    @abstractmethod
    def rows(self, reader: Reader, *, for_fitting: bool = True) -> Rows:
        """Return the solver's rows; for fitting, with the sampling design, and perhaps with missing values."""

    @abstractmethod
    def map(self, function: Callable[[Observations], T]) -> list[T]:
        """Apply a function to the columns that have a role in each piece of X, even one without any weight."""

    def sum(self, function: Callable[[Observations], T], reader: Reader) -> T:
        """Add up what a function makes of the columns that a reader reads, in each piece that has any weight."""
        return self.map(function)[0]

    def require_memory(self, purpose: str) -> None:  # noqa: B027
        """Refuse what needs all the rows in memory, if they are not."""

    def refuse_missing(self, reader: Reader) -> None:  # noqa: B027
        """Name any missing or infinite value that ``rows`` let through."""


class InMemory(Source):
    """The rows of one table."""

    def __init__(self, family: Family, roles: Roles, table: Table, y: Any, sample_weight: Any) -> None:
        self.family, self.table, self.roles, self._y = family, table, roles, y
        self.seen = observe(family, roles, table, y, sample_weight)
        if not self.seen.table.n_rows:
            raise ValueError(NO_ROWS)
        self.sample, self.fractional = Sample(self.seen.table, self.seen.frequency), self.seen.fractional

    def rows(self, reader: Reader, *, for_fitting: bool = True) -> LocalRows:
        for matrix in (*reader.matrices, *(term.matrix for term in reader.random_terms)):
            refuse_leak(self._y, self.seen.y, self.seen.table, matrix.variables)
        if not for_fitting:
            return LocalRows.as_built(reader.block(self.seen, checked=False))
        block = reader.with_levels(self.sample, "cluster", "strata").block(self.seen, checked=False)
        # It holds the table, which the workers of a bootstrap should not be sent.
        block.check = None
        # The bases are in the designs now, and at a million rows their memory matters.
        self.seen.table.cache.clear()
        return LocalRows(sorted_by_group(block, reader))

    def refuse_missing(self, reader: Reader) -> None:
        reader.new_rows(self.seen.table)

    def map(self, function: Callable[[Observations], T]) -> list[T]:
        return [function(self.seen)]
