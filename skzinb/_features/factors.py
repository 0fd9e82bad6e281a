"""The learned factors of a term: numbers, categories, polynomials and splines."""

import ast
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.options import check_whole, listing, suggestion
from skzinb._core.stores import Band, BandLayout
from skzinb._features import expressions
from skzinb._features.expansion import Written
from skzinb._features.expressions import Scalings, column_name, function_name, identity
from skzinb._features.levels import check_levels, sort_levels
from skzinb._features.limits import MAX_DEGREE, MAX_MARGINS, MAX_SURFACE, MAX_WIDTH
from skzinb._features.matching import recode, refuse_lookalikes
from skzinb._features.sample import Sample, basis_band
from skzinb._features.splines import (
    SMOOTH_DEFAULTS,
    Basis,
    SplineOptions,
    TensorBasis,
    margin_options,
    place_knots,
    with_arguments,
)
from skzinb._features.table import Table

# A numeric `by` column with at most this many values, all whole, holds group codes.
_MOST_GROUP_CODES = 20


@dataclass(frozen=True, eq=False)
class Number:
    """A numeric column or expression."""

    name: str
    node: ast.expr

    @property
    def column_names(self) -> list[str]:
        return [self.name]

    def values(self, table: Table, scalings: Scalings) -> Array:
        """Return the factor's columns as rows."""
        return expressions.numbers(self.node, table, scalings)[None]


@dataclass(frozen=True, eq=False)
class Polynomial(Number):
    """Polynomials that are orthonormal on the training rows, from their three-term recurrence."""

    centres: tuple[float, ...]
    norms: tuple[float, ...]

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{j + 1}]" for j in range(len(self.centres))]

    def values(self, table: Table, scalings: Scalings) -> Array:
        x = expressions.numbers(self.node, table, scalings)
        rows = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for centre, before, norm in zip(self.centres, self.norms, self.norms[1:], strict=False):
            rows.append(((x - centre) * rows[-1] - before * rows[-2]) / norm)
        return np.array(rows[2:])


@dataclass(frozen=True, eq=False)
class Spline(Number):
    """A basis less its last function, centred so that the term's level is the curve's average."""

    basis: Basis | TensorBasis
    means: Array
    penalised: bool

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{j + 1}]" for j in range(len(self.means))]

    def values(self, table: Table, scalings: Scalings) -> Array:
        return self.band(table, scalings).columns()

    def band(self, table: Table, scalings: Scalings) -> Band:
        """Return the factor's columns as a band."""
        band = basis_band(self.node, table, scalings, self.basis)
        assert band.layout.mixing is not None
        # The functions sum to 1, so centring them only mixes them.
        centred = band.layout.mixing[:, :-1] - self.means
        return Band(band.first, band.values, BandLayout(1, band.layout.size, mixing=centred))


@dataclass(frozen=True, eq=False)
class Category:
    """A column of labels. Its first level is the reference."""

    name: str
    node: ast.expr
    levels: tuple[Any, ...]
    # Each level's share of the training rows, if an unknown level is to get their average.
    shares: tuple[float, ...] | None = None

    def codes(self, table: Table, scalings: Scalings) -> Array:
        """Return each row's position among the levels, or -1 for an unknown level that is to be averaged."""
        found = expressions.labels(self.node, table, scalings)
        codes = recode(found, self.levels)
        if set(found.levels) <= set(self.levels) or codes.min(initial=0) >= 0:
            return codes
        if self.shares is not None:
            refuse_lookalikes(column_name(self.node) or self.name, found, codes, list(self.levels))
        else:
            unseen = [found.levels[code] for code in np.unique(found.codes[codes < 0])]
            raise ValueError(
                f"Column {column_name(self.node) or self.name!r} has the level {listing(unseen)}, which the model did "
                f"not see in training. {suggestion(unseen[0], self.levels)} To give such a level the average effect of "
                "the others, as cross-validation with rare levels needs, fit with handle_unknown='average'."
            )
        return codes


Factor = Number | Category


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(
            f"{ast.unparse(node)} must be written out in the formula, which cannot see variables. An f-string can "
            "put a value there."
        ) from None


def _arguments(call: ast.Call) -> dict[str, Any]:
    return {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords if keyword.arg != "by"}


def by_argument(node: ast.expr) -> ast.expr | None:
    """Return the ``by`` of a spline(), s() or te()."""
    if isinstance(node, ast.Call) and function_name(node) in ("spline", "s", "te"):
        return next((keyword.value for keyword in node.keywords if keyword.arg == "by"), None)
    return None


@lru_cache(maxsize=512)
def _without_by(call: ast.Call) -> Written:
    node = ast.Call(call.func, call.args, [keyword for keyword in call.keywords if keyword.arg != "by"])
    return Written(ast.unparse(node), node)


# Equal factors are one object, so that a refit finds its layout in the cache.
_number = lru_cache(maxsize=MAX_WIDTH)(Number)


@lru_cache(maxsize=64)
def _category(name: str, node: ast.expr, levels: tuple[Any, ...], spelling: str) -> Category:
    """``spelling`` tells apart levels that are equal but print differently, as 1 and True do."""
    return Category(name, node, levels)


def _unwrapped(node: ast.expr, function: str) -> ast.expr | None:
    return node.args[0] if isinstance(node, ast.Call) and function_name(node) == function and node.args else None


class FactorLearner:
    """Learns each factor of one formula once."""

    def __init__(self, sample: Sample, options: SplineOptions, written: list[Written], handle_unknown: str) -> None:
        self.sample, self.options, self.handle_unknown = sample, options, handle_unknown
        self.scalings: Scalings = {}
        self._factors: dict[str, Factor] = {}
        calls = [factor.node for factor in written if not isinstance(factor.node, ast.Name)]
        for node in calls:
            self._learn_scalings(node)
        # A column that defines a spline's groups is one category wherever the formula names it.
        self._groups: dict[str, Category] = {}
        self.by_arguments = list(filter(None, map(by_argument, calls)))
        for by in self.by_arguments:
            inner = _unwrapped(by, "C") or by
            if identity(inner) not in self._groups and (inner is not by or self._holds_groups(by)):
                same = (node for node in calls if identity(_unwrapped(node, "C") or node) == identity(inner))
                node = next(same, by)
                self._groups[identity(inner)] = self._category(column_name(node) or ast.unparse(node), node)

    def _learn_scalings(self, node: ast.expr) -> None:
        for comparison in filter(expressions.is_inequality, expressions.comparisons_in(node)):
            for side in (comparison.left, *comparison.comparators):
                if (name := column_name(side)) is not None and self.sample.table.kind(name) == "category":
                    self._learn_order(name, side)
        for call in expressions.scalers_in(node):
            if len(call.args) == 1:
                values, frequency = self.sample.numbers(call.args[0], self.scalings)
                mean, n = np.average(values, weights=frequency), max(self.sample.n, 2)
                spread = np.sqrt(np.average((values - mean) ** 2, weights=frequency) * n / (n - 1))
                self.scalings[identity(call)] = mean, (spread or 1.0) if function_name(call) == "scale" else 1.0

    def _learn_order(self, name: str, node: ast.expr) -> None:
        """Keep an order that is not the values' own, since new rows may come as plain text."""
        dtype = self.sample.categories(name)
        if (levels := dtype.categories.tolist()) == sort_levels(levels):
            return
        if not dtype.ordered:
            raise ValueError(
                f"Column {name!r} is compared by < or >, but its categories are not marked as ordered. Call "
                ".cat.as_ordered() on it, or compare with == and |."
            )
        self.scalings[identity(node)] = tuple(levels)

    def is_boolean(self, factor: Factor) -> bool:
        """Say whether a factor is 0 and 1 here, where R has a category of FALSE and TRUE."""
        node = _unwrapped(factor.node, "I") or factor.node
        if type(factor) is not Number:
            return False
        if (name := column_name(node)) is not None:
            return pd.api.types.infer_dtype(self.sample.table.series(name)) == "boolean"
        return isinstance(node, ast.Compare) or isinstance(
            getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert
        )

    def _holds_groups(self, by: ast.expr) -> bool:
        if (name := column_name(by)) is None:
            return isinstance(_unwrapped(by, "I") or by, ast.Compare)
        if self.sample.table.kind(name) != "number":
            return True
        levels = self.sample.levels(by, self.scalings)
        return len(levels) == 2 or (len(levels) <= _MOST_GROUP_CODES and all(v == round(v) for v in levels))

    def by(self, node: ast.expr) -> Factor:
        """Learn the ``by`` of a spline."""
        if (inner := _unwrapped(node, "I")) is not None and (name := column_name(inner)) is not None:
            return self.learn(Written(name, inner))
        return self.learn(Written(column_name(node) or ast.unparse(node), node))

    def learn(self, written: Written) -> Factor:
        text, node = written
        if self._groups and (key := identity(_unwrapped(node, "C") or node)) in self._groups:
            return self._groups[key]
        groups = 1
        if isinstance(node, ast.Call) and (by := by_argument(node)) is not None:
            groups = len(getattr(self.by(by), "levels", [0]))
            text, node = _without_by(node)
        if (key := identity(node)) not in self._factors:
            self._factors[key] = self._learn(text, node, groups)
        return self._factors[key]

    def _learn(self, text: str, node: ast.expr, groups: int) -> Factor:
        if (name := column_name(node)) is not None:
            return _number(text, node) if self.sample.table.kind(name) == "number" else self._category(text, node)
        function = function_name(node)
        if not isinstance(node, ast.Call) or function not in expressions.TERM_FUNCTIONS:
            return _number(text, node)
        if function == "te":
            return self._surface(text, node)
        if not 1 <= len(node.args) <= (2 if function in ("C", "poly") else 1):
            raise ValueError(
                f"{text} takes one column; give its options by name, as in spline(x, by=g, n_knots=4). For a surface, "
                "write te(x, z)."
            )
        if function == "C":
            return self._category(text, node)
        values, frequency = self.sample.numbers(node.args[0], self.scalings)
        if function == "poly":
            return _polynomial(text, node, values, frequency)
        penalised = function == "s"
        options = with_arguments(SMOOTH_DEFAULTS if penalised else self.options, text, _arguments(node))
        if options.shape is not None and not penalised:
            raise ValueError(f"{text}: only a smooth can have a shape. Write s() for spline().")
        basis = place_knots(text, values, frequency, options, self.sample.n / groups, penalised=penalised)
        means = self.sample.basis_means(node.args[0], self.scalings, basis)
        return Spline(text, node.args[0], basis, means[:-1], penalised)

    def _surface(self, text: str, call: ast.Call) -> Spline:
        if not 2 <= len(set(map(identity, call.args))) == len(call.args) <= MAX_MARGINS:
            raise ValueError(f"{text} takes 2 to {MAX_MARGINS} different columns, as in te(x, z). For one, write s(x).")
        options = margin_options(text, _arguments(call), len(call.args))
        if any(own.shape is not None for own in options):
            raise ValueError(f"{text}: only a curve of one column can have a shape. Write s(x, shape=...).")
        columns = (self.sample.numbers(node, self.scalings) for node in call.args)
        margins = (
            place_knots(text, *own, given, self.sample.n, penalised=True)
            for own, given in zip(columns, options, strict=True)
        )
        if (basis := TensorBasis(tuple(margins))).size > MAX_SURFACE:
            raise ValueError(f"{text} has {basis.size} functions, and the limit is {MAX_SURFACE}. Lower n_knots.")
        node = ast.Tuple(call.args, ast.Load())
        return Spline(text, node, basis, self.sample.basis_means(node, self.scalings, basis)[:-1], True)

    def _category(self, text: str, node: ast.expr) -> Category:
        inner = _unwrapped(node, "C") or node
        name = column_name(inner)
        kind = "number" if name is None else self.sample.table.kind(name)
        levels = self.sample.levels(inner, self.scalings)
        levels = levels if kind == "category" else sort_levels(levels)
        n_rows = max(self.sample.n, self.sample.n_rows)
        check_levels(name or text, levels, n_rows, kind=kind, declared=inner is not node)
        if isinstance(node, ast.Call) and inner is not node and (reference := _reference(text, node)) is not None:
            if reference not in levels:
                raise ValueError(f"{text} has no level {reference!r}. {suggestion(reference, levels)}")
            levels.insert(0, levels.pop(levels.index(reference)))
        if self.handle_unknown == "average":
            shares = self.sample.level_shares(inner, self.scalings, levels)
            return Category(text, inner, tuple(levels), tuple(shares.tolist()))
        return _category(text, inner, tuple(levels), repr(levels))


def _reference(text: str, call: ast.Call) -> Any:
    """Read C(g, reference='b'), or formulaic's and patsy's spellings of it."""
    given = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    if len(given) == 1 and isinstance(coding := given[0], ast.Call):
        if function_name(coding) in ("contr.treatment", "Treatment"):
            return next((_literal(node) for node in [*coding.args, *(k.value for k in coding.keywords)]), None)
    elif not call.args[1:] and all(keyword.arg == "reference" for keyword in call.keywords):
        return _literal(given[0]) if given else None
    raise ValueError(f"{text}: categories have treatment coding, and the one option is C(column, reference='level').")


def _polynomial(text: str, call: ast.Call, x: Array, frequency: Array | None) -> Polynomial:
    arguments = _arguments(call) | ({"degree": _literal(call.args[1])} if call.args[1:] else {})
    if set(arguments) != {"degree"}:
        raise ValueError(f"{text} takes a column and a degree, as in poly(x, 2). For raw powers write I(x**2).")
    degree = check_whole(f"The degree of {text}", arguments["degree"], 1, MAX_DEGREE)
    if (distinct := len(np.unique(x))) <= degree:
        raise ValueError(f"{text} needs {degree + 1} distinct values, and its column has {distinct}.")
    weights = np.ones_like(x) if frequency is None else frequency
    centres, norms = [], [float(np.sqrt(weights.sum()))]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        centres.append(float(weights @ (x * current**2)))
        raised = (x - centres[-1]) * current - norms[-1] * before
        norms.append(float(np.sqrt(weights @ raised**2)))
        before, current = current, raised / norms[-1]
    return Polynomial(text, call.args[0], tuple(centres), tuple(norms))
