"""Copies of the user's X with some columns set to chosen values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skzinb._analysis.binding import Model
from skzinb._core import Array
from skzinb._core.options import suggestion
from skzinb._features.levels import sort_levels
from skzinb._features.matching import recode
from skzinb._features.table import Table
from skzinb._features.values import Labels, labels_of
from skzinb._features.vectors import read_frequency


class Scenarios:
    """The columns of X that a model reads, in the rows to ``keep`` and in a form that it accepts again."""

    def __init__(self, model: Model, X: Any, keep: Array | None = None, sample_weight: Any = None) -> None:
        self.table = Table(X)
        self.frequency = read_frequency(sample_weight, self.table)
        if keep is not None:
            self.table, self.frequency = self.table.take(keep), None if self.frequency is None else self.frequency[keep]
        if not self.table.n_rows:
            raise ValueError("There are no rows to use: X is empty, or every weight is zero.")
        first = model.steps[0] if model.steps else model.estimator
        self.names, self._typical = list(self.table.names), dict[str, int]()
        if self.table.named and hasattr(first, "feature_names_in_") and model.first_reader is not None:
            needed = model.first_reader.columns_read
            self.names = [name for name in self.names if name in needed]
        reader = model.fitted.reader
        self._nesting = [pair for pair in reader.nesting if set(pair) <= reader.only_grouping & set(self.names)]

    def levels(self, name: str) -> list[Any]:
        """Return the values that occur in a column, in the order of a model's levels."""
        codes, levels = self.table.labels(name)
        present = [levels[code] for code in np.unique(codes)]
        return present if self.table.kind(name) == "category" else sort_levels(present)

    def member(self, name: str, level: Any) -> Array:
        """Say which rows have a level."""
        codes, levels = self.table.labels(name)
        if not (found := recode(Labels(codes, levels), [level]) == 0).any():
            raise ValueError(f"Column {name!r} has no level {level!r}. {suggestion(level, self.levels(name))}")
        return found

    def _typical_row(self, name: str) -> int:
        """Return a row that holds the column's median or its commonest level."""
        series = self.table.series(name)
        present = np.flatnonzero(series.notna())
        if not present.size:
            return 0
        weights = None if self.frequency is None else self.frequency[present]
        if self.table.kind(name) == "number":
            values = series.to_numpy(float, na_value=np.nan)[present]
            if weights is not None:
                return present[np.argmax(values == np.quantile(values, 0.5, method="inverted_cdf", weights=weights))]
            middle = (len(present) - 1) // 2
            return present[np.argpartition(values, middle)[middle]]
        codes, levels = pd.factorize(series)
        counts = np.bincount(codes[present], weights)
        return int(np.argmax(codes == min(np.flatnonzero(counts == counts.max()), key=lambda code: str(levels[code]))))

    def typical(self, n_rows: int, changes: Mapping[str, Any]) -> Any:
        """Return rows that are typical in every column that is not changed."""
        kept = [name for name in self.names if name not in changes]
        self._typical |= {name: self._typical_row(name) for name in kept if name not in self._typical}
        rows = {name: np.full(n_rows, self._typical[name]) for name in kept}
        return self._frame({name: self.table.series(name).array.take(at) for name, at in rows.items()}, changes, n_rows)

    def observed(self, changes: Mapping[str, Any], rows: Array | None = None) -> Any:
        """Return the rows of X, or some of them, with changes."""
        columns = {name: self.table.series(name).array for name in self.names}
        if rows is not None:
            columns = {name: values.take(rows) for name, values in columns.items()}
        return self._frame(columns, changes, self.table.n_rows if rows is None else len(rows))

    def _frame(self, columns: dict[str, Any], changes: Mapping[str, Any], n_rows: int) -> Any:
        for name, value in changes.items():
            column = self.table.series(name)
            values = pd.Series(value if np.ndim(value) else [value] * n_rows)
            for outer in (outer for inner, outer in self._nesting if inner == name and outer not in changes):
                columns[outer] = self.table.series(outer).array.take(self._rows_with(name, values))
            # A category keeps its dtype, which an encoder in a Pipeline may rely on.
            fits = self.table.kind(name) == "category" and values.isin(column.cat.categories).all()
            columns[name] = values.astype(column.dtype).array if fits else values.array
        # A constant model reads no column, but a table needs one.
        columns = {name: columns[name] for name in self.names} or {self.table.names[0]: np.zeros(n_rows)}
        frame = pd.DataFrame(columns, pd.RangeIndex(n_rows), copy=False)
        return frame if self.table.named else frame.to_numpy()

    def _rows_with(self, name: str, values: pd.Series) -> Array:
        """Return for each value a row of X that has it, where the groups that hold its group can be read."""
        wanted, rows = labels_of(values), np.full(len(values) + 1, -1)
        rows[recode(self.table.labels(name), wanted.levels)] = np.arange(self.table.n_rows)
        if (rows[wanted.codes] < 0).any():
            raise ValueError(f"X needs a row of each group of {name!r} that is named, to tell which groups hold it.")
        return rows[wanted.codes]

    def settings(self, at: Mapping[Any, Any] | None) -> dict[str, Any]:
        """Check the names of ``at``."""
        return {self.table.resolve(name): value for name, value in (at or {}).items()}
