"""Place knots, evaluate B-spline bases and build their penalties."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn.preprocessing import SplineTransformer

from skzinb._core import Array
from skzinb._core.options import check_choice, check_whole
from skzinb._core.threads import thread_map
from skzinb._features.limits import MAX_DEGREE, MAX_KNOTS

_ROWS_AT_ONCE = 16_384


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


@lru_cache(maxsize=256)
def _functions(knots: tuple[float, ...], degree: int, periodic: bool) -> BSpline:
    """Return SplineTransformer's basis as a function, which spares every call its input checks."""
    column = np.array(knots)[:, None]
    extrapolation = "periodic" if periodic else "continue"
    return SplineTransformer(knots=column, degree=degree, extrapolation=extrapolation).fit(column).bsplines_[0]


@dataclass(frozen=True)
class Basis:
    """A B-spline basis, whose functions sum to 1."""

    knots: tuple[float, ...]
    degree: int
    extrapolation: str

    @property
    def size(self) -> int:
        return len(self.knots) - 1 + (0 if self.extrapolation == "periodic" else self.degree)

    def __call__(self, values: Array) -> Array:
        """Return the functions as rows."""
        periodic = self.extrapolation == "periodic"
        functions, out = _functions(self.knots, self.degree, periodic), np.empty((self.size, len(values)))

        def fill(start: int) -> None:
            x = values[start : start + _ROWS_AT_ONCE]
            low, high = self.knots[0], self.knots[-1]
            inside = low + (x - low) % (high - low) if periodic else x.clip(low, high)
            own = functions(inside)
            if self.extrapolation == "linear":
                own += functions(inside, nu=1) * (x - inside)[:, None]
            out[:, start : start + _ROWS_AT_ONCE] = own.T

        list(thread_map(fill, range(0, len(values), _ROWS_AT_ONCE)))
        return out

    def roughness(self) -> tuple[Array, int]:
        """Return the second-difference penalty on the coefficients, and its rank."""
        identity = np.eye(self.size)
        if self.extrapolation == "periodic":
            differences = np.roll(identity, 1, axis=1) - 2 * identity + np.roll(identity, -1, axis=1)
            return differences.T @ differences, self.size - 1
        # Divided differences, so that a straight line is free on uneven knots too.
        knots = _functions(self.knots, self.degree, False).t
        gaps = np.diff(np.convolve(knots[1:-1], np.ones(self.degree) / self.degree, "valid"))
        differences = np.diff(np.diff(identity, axis=0) * (gaps.mean() / gaps)[:, None], axis=0)
        return differences.T @ differences, self.size - 2


def place_knots(
    name: str, values: Array, frequency: Array | None, options: SplineOptions, n_per_group: float, *, penalised: bool
) -> Basis:
    """Return the basis for these values, refusing one that they cannot support."""
    options.check()
    automatic = isinstance(options.n_knots, str)
    periodic = options.cyclic or options.period is not None
    # A few thousand rows nearly always show enough distinct values.
    distinct = len(np.unique(values[:: max(1, len(values) // 2000)]))
    if distinct < MAX_KNOTS + MAX_DEGREE and len(values) >= 4000:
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

    basis = Basis(tuple(map(float, knots)), int(options.degree), "periodic" if periodic else options.extrapolation)
    needed = 2 if penalised else max(basis.size, 2)
    if distinct < needed:
        raise ValueError(
            f"{name} needs {needed} distinct values, and its column has {distinct}. Lower n_knots or degree, write "
            "s() for a penalised curve, or enter the column as it is or in C()."
        )
    if basis.size < 3 and penalised:
        raise ValueError(f"{name} has nothing to smooth with so few knots. Raise n_knots.")
    if periodic and len(knots) <= options.degree + 1:
        raise ValueError(f"{name} is cyclic and needs at least {options.degree + 2} distinct knots. Raise n_knots.")
    return basis


def quantiles(values: Array, frequency: Array | None, shares: Array) -> Array:
    """Return the usual interpolated quantiles of the values repeated by their frequencies."""
    if frequency is None:
        return np.interp(shares * (len(values) - 1), np.arange(len(values)), np.sort(values))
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
    """Return the options after a term's own arguments."""
    for key in arguments.keys() - vars(defaults).keys():
        hint = " For R's k or df, set n_knots, which counts both ends." if key in ("k", "df") else ""
        raise ValueError(f"{name} has no option {key!r}. It takes by, {', '.join(vars(defaults))}.{hint}")
    if "n_knots" in arguments and not isinstance(defaults.knots, str):
        defaults = replace(defaults, knots="quantile")
    return replace(defaults, **arguments)
