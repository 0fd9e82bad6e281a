"""The parameters of a model, and where each one's numbers stand in a vector."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.random_effects import RandomEffect, runs
from skzinb._families.links import LINKS, Jet, Link

# The mean is every family's first parameter. Any zero part is its second, and any dispersion comes next.
MEAN, ZERO = 0, 1
_LARGEST_ROOT, _SMALLEST_DISPERSION = 50.0, 1e-50


@dataclass(frozen=True)
class Coordinate:
    """How the solver reaches a standard deviation, which cannot be negative, without a bound to enforce.

    It multiplies a symmetric variable, so its working value has a free sign, and 0 is an ordinary stationary point.
    """

    # Whether a working value and its negative are the same model.
    is_symmetric: ClassVar[bool] = True

    def natural(self, working: Array) -> Array:
        return np.abs(working)

    def slope(self, working: Array) -> Array:
        """Return the derivative of ``natural``."""
        return np.copysign(1, working)

    def working(self, natural: Any) -> Array:
        return np.abs(natural)

    def predictor(self, working: Array) -> Jet:
        """Return the value on the scale of the link, and its first two derivatives."""
        return working, np.ones(working.shape), np.zeros(working.shape)


class SinhSquared(Coordinate):
    """A dispersion as sinh²(τ). That is like climbing in its logarithm where it is large, yet 0 is stationary too."""

    def natural(self, working: Array) -> Array:
        return np.sinh(np.minimum(np.abs(working), _LARGEST_ROOT)) ** 2

    def slope(self, working: Array) -> Array:
        return np.sinh(2 * np.clip(working, -_LARGEST_ROOT, _LARGEST_ROOT))

    def working(self, natural: Any) -> Array:
        return np.arcsinh(np.sqrt(natural))

    def predictor(self, working: Array) -> Jet:
        inverse = 1 / np.maximum(self.natural(working), _SMALLEST_DISPERSION)
        return -np.log(inverse), np.copysign(np.sqrt(4 + 4 * inverse), working), -2 * inverse


class Logarithm(Coordinate):
    """A scale, which cannot be 0, by its logarithm."""

    is_symmetric = False

    def natural(self, working: Array) -> Array:
        return np.exp(working)

    def slope(self, working: Array) -> Array:
        return np.exp(working)

    def working(self, natural: Any) -> Array:
        return np.log(natural)


@dataclass(frozen=True)
class Parameter:
    """One argument of a likelihood. With a design it is a linear predictor, and without one a constant."""

    # ``"mean"``, ``"zero"``, ``"dispersion"`` or another, under which a ``Layout`` finds it.
    name: str
    # Takes its natural value to its predictor.
    link: Link = LINKS["log"]
    # How tables and messages write it.
    symbol: str = "mu"
    # What it is, in the words of a plot's axis, with ``{}`` for the response.
    quantity: str = "mean {}"
    # What exp(coefficient) is, if it has a meaning.
    ratio: str | None = None
    # The natural value from which a constant starts.
    start: float = 0.25
    # The natural value at which a count family is the Poisson.
    poisson: float = 0.0
    # What to tell the user if its estimate is 0, and if the data leave it open.
    boundary: str = ""
    undetermined: str = "The data do not determine the dispersion. Try a simpler model."
    # Whether it is the probability of a class that is not observed, which can give the likelihood several maxima.
    latent: bool = False
    # The multiple of a log exposure that its predictor gets.
    exposure: int = 0
    coordinate: Coordinate = SinhSquared()  # noqa: RUF009
    # The power of a constant's natural value that is the dispersion, whose logarithm the likelihood takes.
    exponent: int = 1

    def predictor(self, natural: Any) -> Array:
        """Return the likelihood's argument at a natural value."""
        return self.exponent * self.link.forward(natural)

    def jet(self, working: Array) -> Jet:
        """Return that argument at a constant's working value, with its first two derivatives."""
        value, slope, curvature = self.coordinate.predictor(working)
        return self.exponent * value, self.exponent * slope, self.exponent * curvature


DISPERSION = Parameter("dispersion", symbol="phi", quantity="phi", ratio="dispersion ratio")


def count_dispersion(symbol: str) -> Parameter:
    """Return the dispersion of a count family that is the Poisson where it is 0."""
    return replace(
        DISPERSION,
        symbol=symbol,
        quantity=symbol,
        boundary=f"There is no overdispersion ({symbol} = 0): family='poisson' gives the same fit.",
        undetermined=f"The data do not determine {symbol}. Try family='poisson' or a simpler model.",
    )


# The entries of a random term's Λ, on its diagonal and below it.
RANDOM_SD = Parameter("random", LINKS["identity"], symbol="sd", start=0.5, coordinate=Coordinate())
_BELOW_DIAGONAL = replace(RANDOM_SD, symbol="cor", start=0.0)


@dataclass(frozen=True)
class Layout:
    """The place of each parameter in a vector: the coefficients of the parts, and then one number for each constant."""

    # The family's.
    parameters: tuple[Parameter, ...]
    # The columns of each part. The parts are the first parameters, and the others are constants.
    widths: tuple[int, ...]
    # Their parameters are the last constants, which together are called "random".
    random: tuple[RandomEffect, ...] = ()

    @cached_property
    def _slices(self) -> dict[str, slice]:
        sizes = [*self.widths, *[1] * (len(self.parameters) - len(self.widths))]
        out = dict(zip((parameter.name for parameter in self.parameters), runs(sizes), strict=True))
        return out | ({"random": slice(sum(sizes), self.width)} if self.random else {})

    def __getitem__(self, name: str) -> slice:
        return self._slices[name]

    def __contains__(self, name: str) -> bool:
        return name in self._slices

    @cached_property
    def parts(self) -> tuple[Parameter, ...]:
        return self.parameters[: len(self.widths)]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """The slice of each part."""
        return tuple(self[part.name] for part in self.parts)

    def span(self, place: int) -> slice:
        """Return the slice of one of the family's parameters, whether it is a part or a constant."""
        return self[self.parameters[place].name]

    @cached_property
    def has_dispersion_part(self) -> bool:
        """Whether the dispersion has a formula."""
        return self.parts[-1].name == "dispersion"

    @cached_property
    def constants(self) -> dict[int, Parameter]:
        """The constants by their position."""
        entries = (np.equal(*effect.entries) for effect in self.random)
        random = [RANDOM_SD if is_diagonal else _BELOW_DIAGONAL for diagonal in entries for is_diagonal in diagonal]
        return dict(enumerate([*self.parameters[len(self.widths) :], *random], self.n_coefficients))

    @cached_property
    def _family_constants(self) -> list[tuple[int, Parameter]]:
        return list(enumerate(self.parameters[len(self.widths) :], self.n_coefficients))

    @cached_property
    def random_spans(self) -> list[tuple[RandomEffect, slice]]:
        """Each random term with the slice of its parameters."""
        sizes = [effect.n_parameters for effect in self.random]
        return list(zip(self.random, runs(sizes, self.width - sum(sizes)), strict=True))

    @cached_property
    def mirrored(self) -> list[Array]:
        """The sets of constants whose working values can change sign together, so that all are stationary at 0.

        Each is a dispersion, or a column of a Λ from its diagonal down.
        """
        out = [np.array([at]) for at, parameter in self._family_constants if parameter.coordinate.is_symmetric]
        for effect, span in self.random_spans:
            out += [span.start + np.flatnonzero(effect.entries[1] == column) for column in range(effect.width)]
        return out

    @cached_property
    def n_coefficients(self) -> int:
        return sum(self.widths)

    @cached_property
    def width(self) -> int:
        return self.n_coefficients + len(self.constants)

    @cached_property
    def scalars(self) -> slice:
        """The slice of all the constants."""
        return slice(self.n_coefficients, self.width)

    @property
    def is_constant(self) -> Array:
        return np.arange(self.width) >= self.n_coefficients

    @cached_property
    def inflation(self) -> slice | None:
        """The slice of the part that is the probability of a latent class, if there is one."""
        return next((self[part.name] for part in self.parts if part.latent), None)

    def natural(self, working: Array) -> Array:
        """Return parameters with each constant on its natural scale."""
        out = working.copy()
        for at, parameter in self.constants.items():
            out[..., at] = parameter.coordinate.natural(working[..., at])
        for effect, span in self.random_spans:
            out[..., span] = effect.natural(working[..., span])
        return out

    def natural_slopes(self, working: Array) -> Array:
        """Return the derivatives of ``natural``, but 1 for the random terms, whose parameters mix."""
        out = np.ones(working.shape)
        for at, parameter in self._family_constants:
            out[..., at] = parameter.coordinate.slope(working[..., at])
        return out

    def jacobian(self, working: Array) -> Array:
        """Return all the derivatives of ``natural``, with a column for each working parameter."""
        out = self.natural_slopes(working)[..., None] * np.eye(self.width)
        for effect, span in self.random_spans:
            out[..., span, span] = effect.jacobian(working[..., span])
        return out

    def constant_predictors(self, natural: Array) -> list[Array]:
        """Return the predictor of each of the family's constants as a column, given the natural parameters."""
        return [parameter.predictor(natural[..., at, None]) for at, parameter in self._family_constants]
