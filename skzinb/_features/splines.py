"""Place knots, let scikit-learn make the B-spline basis on them, evaluate it as a band, and build its penalty."""

from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from math import factorial, frexp, prod
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from sklearn.preprocessing import SplineTransformer

from skzinb._core import Array, thresholds
from skzinb._core.options import check_choice, check_whole
from skzinb._core.stores import Band, BandLayout
from skzinb._core.terms import QuadraticPenalty
from skzinb._core.threads import row_slices, thread_map
from skzinb._features.limits import MAX_DEGREE, MAX_KNOTS

# For each shape, the order of the coefficients' differences that decide it, and their sign.
_SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
# Even knots would miss most of the rows if the range is this many times that of all but this share at either end.
_STRETCHED, _TAIL = 2.5, 0.025


@dataclass(frozen=True)
class SplineOptions:
    """What a user may say about a spline."""

    n_knots: Any = "auto"
    degree: Any = 3
    knots: Any = "quantile"
    extrapolation: str = "constant"
    cyclic: bool = False
    period: float | None = None
    shape: str | None = None

    def check(self) -> None:
        if not (isinstance(self.n_knots, str) and self.n_knots == "auto"):
            check_whole("n_knots (unless 'auto')", self.n_knots, 2, MAX_KNOTS)
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        check_choice("extrapolation", self.extrapolation, ("constant", "linear"))
        if isinstance(self.knots, str):
            check_choice("knots", self.knots, ("quantile", "uniform", "auto"))
        else:
            positions = np.ravel(np.asarray(self.knots, float))
            if not (
                2 <= len(positions) <= MAX_KNOTS and np.isfinite(positions).all() and np.all(np.diff(positions) > 0)
            ):
                raise ValueError(f"knots must be 2 to {MAX_KNOTS} increasing positions, both ends included.")
        check_choice("shape", self.shape, (None, *_SHAPES))
        if self.shape is not None and (self.cyclic or self.period is not None):
            raise ValueError(
                f"A cyclic curve ends where it starts, so it cannot be {self.shape}. Leave one of them out."
            )
        if self.period is not None and not (isinstance(self.period, int | float) and self.period > 0):
            raise ValueError(f"period must be a positive number, not {self.period!r}.")


SMOOTH_DEFAULTS, MARGIN_DEFAULTS = SplineOptions(n_knots=8, knots="auto"), SplineOptions(n_knots=5, knots="auto")


@dataclass(frozen=True)
class Basis:
    """The B-splines that a SplineTransformer has learned, whose functions sum to 1."""

    # The knots, with ``degree`` more at each end.
    extended_knots: tuple[float, ...]
    degree: int
    extrapolation: str
    shape: str | None = None

    @property
    def knots(self) -> tuple[float, ...]:
        return self.extended_knots[self.degree : -self.degree]

    @property
    def size(self) -> int:
        return len(self.knots) - 1 + (0 if self.extrapolation == "periodic" else self.degree)

    @property
    def margins(self) -> tuple["Basis", ...]:
        return (self,)

    def band(self, values: Array) -> Band:
        """Return the functions at these values, of which degree + 1 are not 0 at any."""
        pieces, low, high = _polynomials(self), self.knots[0], self.knots[-1]
        first, out = np.empty(len(values), np.intp), np.empty((self.degree + 1, len(values)))

        def fill(rows: slice) -> None:
            x = low + (values[rows] - low) % (high - low) if self.extrapolation == "periodic" else values[rows]
            # Counting is quicker than a binary search, whose branches cannot be predicted.
            at = (x >= pieces.starts[1:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
            distance, piece = (x - pieces.starts.take(at)) * pieces.scale, out[:, rows]
            piece[...], first[rows] = pieces.coefficients[0].take(at, axis=1), pieces.first.take(at)
            for coefficients in pieces.coefficients[1:]:
                piece *= distance
                piece += coefficients.take(at, axis=1)

        list(thread_map(fill, row_slices(len(values), thresholds.LIGHT_ROWS), thresholds.THREADED_PIECES))
        return Band(first, out, pieces.layout)

    def __call__(self, values: Array) -> Array:
        """Return the functions as rows."""
        return self.band(values).columns()

    def _differences(self, order: int) -> Array:
        identity = np.eye(self.size)
        if self.extrapolation == "periodic":
            return np.roll(identity, 1, axis=1) - 2 * identity + np.roll(identity, -1, axis=1)
        # Divided differences, so that a straight line is free on uneven knots too.
        knots = np.array(self.extended_knots)
        gaps = np.diff(np.convolve(knots[1:-1], np.ones(self.degree) / self.degree, "valid"))
        return np.diff(np.diff(identity, axis=0) * (gaps.mean() / gaps)[:, None], order - 1, axis=0)

    def roughness(self) -> list[QuadraticPenalty]:
        """Return the penalty on the coefficients' differences, with the constraints of any shape."""
        order, sign = _SHAPES.get(self.shape or "", (0, 0))
        # A convex or concave curve is known to bend, so it is drawn towards a parabola and not a line.
        penalised = 3 if order == 2 and self.size > 3 else 2
        differences = self._differences(penalised)
        rank = self.size - (1 if self.extrapolation == "periodic" else penalised)
        constraints = sign * self._differences(order) if order else None
        return [QuadraticPenalty(slice(0, self.size), differences.T @ differences, rank, constraints=constraints)]

    def cells(self, values: Array, count: int) -> Array:
        """Return which of so many parts of the knots' range each value is in. Each interval has an equal share."""
        low, high = self.knots[0], self.knots[-1]
        values = low + (values - low) % (high - low) if self.extrapolation == "periodic" else values
        return np.interp(values, self.knots, np.linspace(0, count, len(self.knots))).astype(np.intp).clip(max=count - 1)


@dataclass(frozen=True)
class TensorBasis:
    """All the products of one function from each margin, the last margin varying fastest. They too sum to 1."""

    margins: tuple[Basis, ...]

    @property
    def size(self) -> int:
        return prod(margin.size for margin in self.margins)

    def band(self, *values: Array) -> Band:
        """Return the functions at these values of each margin."""
        return reduce(_product, (margin.band(own) for margin, own in zip(self.margins, values, strict=True)))

    def roughness(self) -> list[QuadraticPenalty]:
        """Return for each margin its penalty on every curve that runs along it."""
        out, sizes = [], [margin.size for margin in self.margins]
        for k, margin in enumerate(self.margins):
            (own,), repeats = margin.roughness(), self.size // sizes[k]
            matrix = np.kron(np.kron(np.eye(prod(sizes[:k])), own.matrix), np.eye(prod(sizes[k + 1 :])))
            out.append(QuadraticPenalty(slice(0, self.size), matrix, own.rank * repeats, repeats))
        return out


def _product(slow: Band, fast: Band) -> Band:
    """Return the products of two bands' functions. The entries between the runs that are not 0 are stored too."""
    assert slow.values is not None and fast.values is not None
    stride, count = fast.layout.size, len(fast.values)
    values = np.zeros((stride * (len(slow.values) - 1) + count, len(slow.first)))
    for k, row in enumerate(slow.values):
        np.multiply(row, fast.values, out=values[k * stride : k * stride + count])
    mixing = np.kron(np.asarray(slow.layout.mixing), np.asarray(fast.layout.mixing))
    return Band(slow.first * stride + fast.first, values, BandLayout(1, len(mixing), mixing=mixing))


class _Polynomials(NamedTuple):
    """A basis in pieces: one below the knots, and one from each knot on."""

    starts: Array
    # The first function that is not 0 in each piece.
    first: Array
    # For each power of the distance from a piece's start, the highest first, and each such function. Shape (degree + 1,
    # degree + 1, pieces).
    coefficients: Array
    # What multiplies that distance, so that no unit can make a power overflow.
    scale: float
    layout: BandLayout


@lru_cache(maxsize=256)
def _polynomials(basis: Basis) -> _Polynomials:
    degree, count = basis.degree, len(basis.knots) - 1 + basis.degree
    scale, starts = 2.0 ** -frexp(basis.knots[-1] - basis.knots[0])[1], np.array([basis.knots[0], *basis.knots])
    functions = BSpline.construct_fast(np.array(basis.extended_knots) * scale, np.eye(count), degree)
    pieces, first = np.arange(len(starts)), np.array([0, *range(count - degree), count - degree - 1])
    taylor = np.array([functions(starts * scale, nu=power) / factorial(power) for power in range(degree, -1, -1)])
    coefficients = np.ascontiguousarray(taylor[:, pieces, first + np.arange(degree + 1)[:, None]])
    coefficients[: degree - (basis.extrapolation == "linear"), :, :: len(starts) - 1] = 0
    # A periodic basis's last functions are its first ones again.
    layout = BandLayout(1, count, mixing=np.eye(basis.size)[np.arange(count) % basis.size])
    return _Polynomials(starts, first, coefficients, scale, layout)


def place_knots(
    name: str, values: Array, frequency: Array | None, options: SplineOptions, n_per_group: float, *, penalised: bool
) -> Basis:
    """Return the basis for these values, refusing one that they cannot support."""
    options.check()
    automatic = isinstance(options.n_knots, str)
    periodic = options.cyclic or options.period is not None
    distinct = len(np.unique(values[:: (stride := max(1, len(values) // thresholds.DISTINCT_VALUES_ROWS))]))
    if distinct < MAX_KNOTS + MAX_DEGREE and stride > 1:
        distinct = len(np.unique(values))
    count = options.n_knots
    if automatic:
        count = max(min(round(n_per_group**0.2) + 2, distinct + 1 - options.degree), 2)
        count = max(count, options.degree + 2) if periodic else count
    low, high = values.min(), values.max()
    if options.period is not None:
        values, high = low + (values - low) % options.period, low + options.period

    if not isinstance(options.knots, str):
        knots = np.ravel(np.asarray(options.knots, float))
        if knots[0] >= high or knots[-1] <= low or (not periodic and _mostly_outside(values, knots)):
            raise ValueError(
                f"The knots of {name} run from {knots[0]:g} to {knots[-1]:g}, but its values from {low:g} to {high:g}. "
                "Give both end knots as well as the interior ones."
            )
    elif options.knots == "uniform" or (options.knots == "auto" and (periodic or not _is_stretched(values, frequency))):
        knots = np.linspace(low, high, count)
    else:
        # Ties would leave a smooth few knots, and its penalty needs no rows between them.
        own = (np.unique(values), None) if options.knots == "auto" else (values, frequency)
        knots = quantiles(*own, np.linspace(0, 1, count))
        knots[-1] = high
        # Tied knots would cost the basis its rank, or zero its rows at the maximum.
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-10 * (high - low)]
        knots[-1] = high

    size = len(knots) - 1 + (0 if periodic else options.degree)
    needed = 2 if penalised else max(size, 2)
    if distinct < needed:
        raise ValueError(
            f"{name} needs {needed} distinct values, and its column has {distinct}. Lower n_knots or degree, write "
            "s() for a penalised curve, or enter the column as it is or in C()."
        )
    if size < 3 and penalised:
        raise ValueError(f"{name} has nothing to smooth with so few knots. Raise n_knots.")
    if periodic and len(knots) <= options.degree + 1:
        raise ValueError(f"{name} is cyclic and needs at least {options.degree + 2} distinct knots. Raise n_knots.")
    extrapolation = "periodic" if periodic else options.extrapolation
    basis = _learn_basis(tuple(map(float, knots)), int(options.degree), extrapolation)
    return basis if options.shape is None else replace(basis, shape=options.shape)


def _is_stretched(values: Array, frequency: Array | None) -> bool:
    """Say whether a few values, or a long tail, take up most of the range."""
    n = len(values) if frequency is None else frequency.sum() / min(frequency.mean(), 1)
    tail = min(max(_TAIL, 1 / max(n - 1, 1)), 0.25)
    return bool(np.ptp(values) > _STRETCHED * np.ptp(quantiles(values, frequency, np.array([tail, 1 - tail]))))


@lru_cache(maxsize=256)
def _learn_basis(knots: tuple[float, ...], degree: int, extrapolation: str) -> Basis:
    positions = np.array(knots)[:, None]
    transformer = SplineTransformer(knots=positions, degree=degree, extrapolation=extrapolation)
    (functions,) = transformer.fit(positions).bsplines_
    return Basis(tuple(functions.t.tolist()), functions.k, extrapolation)


def quantiles(values: Array, frequency: Array | None, shares: Array) -> Array:
    """Return the usual interpolated quantiles of the values repeated by their frequencies."""
    if frequency is None:
        return np.quantile(values, shares)
    order = np.argsort(values)
    ends = np.cumsum(frequency[order] / min(frequency.mean(), 1))
    position = shares * (ends[-1] - 1)
    below = np.floor(position)
    low, high = (values[order[np.searchsorted(ends, at, "right").clip(max=len(ends) - 1)]] for at in (below, below + 1))
    out = low + (position - below) * (high - low)
    return np.where(shares == 1, values.max(), np.where(shares == 0, values.min(), out))


def _mostly_outside(values: Array, knots: Array) -> bool:
    """Say whether these look like R's interior knots, which would flatten the curve at both ends."""
    return bool(np.mean((values < knots[0]) | (values > knots[-1])) > 0.1)


def with_arguments(defaults: SplineOptions, name: str, arguments: dict[str, Any]) -> SplineOptions:
    """Return the options after a term's piece arguments."""
    for key in arguments.keys() - vars(defaults).keys():
        hint = " For R's k or df, set n_knots, which counts both ends." if key in ("k", "df") else ""
        raise ValueError(f"{name} has no option {key!r}. It takes by, {', '.join(vars(defaults))}.{hint}")
    if "n_knots" in arguments and not isinstance(defaults.knots, str):
        defaults = replace(defaults, knots="quantile")
    if arguments.get("shape") in ("convex", "concave"):
        # A curve that turned flat past its ends would bend the other way there.
        defaults = replace(defaults, extrapolation="linear")
    return replace(defaults, **arguments)


def margin_options(name: str, arguments: dict[str, Any], count: int) -> list[SplineOptions]:
    """Return the options of each margin of a te(). An argument is for all of them, or has an entry for each."""
    by_margin: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, value in arguments.items():
        is_each = isinstance(value, list | tuple) and not (key == "knots" and isinstance(value[0], int | float))
        if (is_each and len(value) != count) or (key in ("period", "cyclic") and not is_each):
            raise ValueError(
                f"In {name}, {key} needs an entry for each of the {count} margins, as in period=(None, 12)."
            )
        for own, entry in zip(by_margin, value if is_each else [value] * count, strict=True):
            own[key] = entry
    return [with_arguments(MARGIN_DEFAULTS, name, own) for own in by_margin]
