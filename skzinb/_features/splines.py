"""Place knots, let scikit-learn make the B-spline basis on them, evaluate it as a band, and build its penalty."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import factorial, frexp
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from sklearn.preprocessing import SplineTransformer

from skzinb._core import Array, thresholds
from skzinb._core.options import check_choice, check_whole
from skzinb._core.stores import Band, BandLayout
from skzinb._core.threads import row_slices, thread_map
from skzinb._features.limits import MAX_DEGREE, MAX_KNOTS


@dataclass(frozen=True)
class SplineOptions:
    """What a user may say about a spline."""

    n_knots: Any = "auto"
    degree: Any = 3
    knots: Any = "quantile"
    extrapolation: str = "constant"
    cyclic: bool = False
    period: float | None = None

    def check(self) -> None:
        if not (isinstance(self.n_knots, str) and self.n_knots == "auto"):
            check_whole("n_knots (unless 'auto')", self.n_knots, 2, MAX_KNOTS)
        check_whole("degree", self.degree, 1, MAX_DEGREE)
        check_choice("extrapolation", self.extrapolation, ("constant", "linear"))
        if isinstance(self.knots, str):
            check_choice("knots", self.knots, ("quantile", "uniform"))
        else:
            positions = np.ravel(np.asarray(self.knots, float))
            if not (
                2 <= len(positions) <= MAX_KNOTS and np.isfinite(positions).all() and np.all(np.diff(positions) > 0)
            ):
                raise ValueError(f"knots must be 2 to {MAX_KNOTS} increasing positions, both ends included.")
        if self.period is not None and not (isinstance(self.period, int | float) and self.period > 0):
            raise ValueError(f"period must be a positive number, not {self.period!r}.")


SMOOTH_DEFAULTS = SplineOptions(n_knots=8, knots="uniform")


@dataclass(frozen=True)
class Basis:
    """The B-splines that a SplineTransformer has learned, whose functions sum to 1."""

    # The knots, with ``degree`` more at each end.
    extended_knots: tuple[float, ...]
    degree: int
    extrapolation: str

    @property
    def knots(self) -> tuple[float, ...]:
        return self.extended_knots[self.degree : -self.degree]

    @property
    def size(self) -> int:
        return len(self.knots) - 1 + (0 if self.extrapolation == "periodic" else self.degree)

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

    def roughness(self) -> tuple[Array, int]:
        """Return the second-difference penalty on the coefficients, and its rank."""
        identity = np.eye(self.size)
        if self.extrapolation == "periodic":
            differences = np.roll(identity, 1, axis=1) - 2 * identity + np.roll(identity, -1, axis=1)
            return differences.T @ differences, self.size - 1
        # Divided differences, so that a straight line is free on uneven knots too.
        knots = np.array(self.extended_knots)
        gaps = np.diff(np.convolve(knots[1:-1], np.ones(self.degree) / self.degree, "valid"))
        differences = np.diff(np.diff(identity, axis=0) * (gaps.mean() / gaps)[:, None], axis=0)
        return differences.T @ differences, self.size - 2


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
    elif options.knots == "uniform":
        knots = np.linspace(low, high, count)
    else:
        knots = quantiles(values, frequency, np.linspace(0, 1, count))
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
    return _learn_basis(tuple(map(float, knots)), int(options.degree), extrapolation)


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
    return replace(defaults, **arguments)
