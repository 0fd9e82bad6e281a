"""The immutable record of one fit, or of a stack of them. It holds no rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skzinb._core import Array, WithoutCaches, cached_property
from skzinb._core.design import Design
from skzinb._core.information import Information
from skzinb._core.random_effects import RandomEffect
from skzinb._families import ZERO, Family, Layout
from skzinb._solver.problem.prior import Prior
from skzinb._solver.problem.problem import Coordinates, Settings, layout_of
from skzinb._solver.problem.statistics import Statistics
from skzinb._solver.record.effects import Effects
from skzinb._solver.strength.prior_width import widest


@dataclass(frozen=True, eq=False)
class Smooth:
    """One penalised curve."""

    # Its place among all the parameters.
    columns: slice
    # Its effective degrees of freedom.
    edf: float
    # The combinations of its coefficients that its test takes, the most important first. Shape (rank, columns).
    contrasts: Array
    # How many of those count, the last in part. The first release counted all of them.
    reference_df: float | None = None


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The smoothing that was chosen."""

    log_strengths: Array
    penalty: Information
    # What the uncertainty of the strengths adds to that of the working parameters.
    covariance: Information | None
    smooths: tuple[Smooth, ...] = ()


@dataclass(frozen=True, eq=False)
class Stabilisation:
    """The priors that acted."""

    # In a stack, with an infinite sd for the fits that did without.
    priors: tuple[Prior, ...]
    # The working parameters that are best under the widest priors, and their objective with those priors.
    reference: Array
    log_posterior: Any
    # Marks the mean part's coefficients that have no maximum-likelihood estimate. It may be empty.
    separated: Array
    # What the covariance of the working parameters gains where the amount of inflation is poorly known.
    allowance: Information | None = None


@dataclass(frozen=True, eq=False)
class Selection:
    """The penalty of a fit. The tuples have an entry for each part."""

    penalty: str
    # What chose the strengths, unless they were given.
    criterion: str | None
    strengths: Array
    # The penalised terms.
    names: tuple[list[str], ...]
    # Rows of a strength, the criterion and each of those terms' sizes.
    paths: tuple[Array, ...]
    is_stabilised: bool


@dataclass(frozen=True, eq=False)
class Observed:
    """The size of the data, and weighted averages of y and of y = 0."""

    n: float
    n_rows: int
    total_weight: Any
    mean_response: Any
    zero_share: Any


@dataclass(frozen=True, eq=False)
class Fit(WithoutCaches):
    """A maximum and what is known about it. In a stack, whatever differs between the fits has a leading axis.

    Only a single fit is examined for a boundary. In a stack, a direction that a fit leaves open has a huge variance.
    """

    family: Family
    coordinates: Coordinates
    settings: Settings
    observed: Observed
    # The user's parameters, and the solver's, which leave aliased columns out and have a constant's working value.
    params: Array
    working: Array
    # The inverse information in working parameters at ``reference``, with no variance in the open directions.
    bread: Information
    # The solver's objective, without penalty or priors.
    value: Any
    loglik: Any
    # Parameters estimated, effective ones under a penalty or a prior, a free scale included.
    df: Any
    converged: Any
    n_iter: Any
    # The open directions in the user's parameters, of unit length in the columns' sizes. Shape (p, k).
    aliased: Array
    diverging: Array
    # Marks a constant whose maximum is at the end of its range, and a correlation that is then undefined. Shape (p,).
    at_zero: Array
    random: tuple[RandomEffect, ...] = ()
    n_nodes: int = 0
    # What a single fit says of each level's random effects.
    effects: Effects | None = None
    statistics: Statistics | None = None
    smoothing: Smoothing | None = None
    stabilisation: Stabilisation | None = None
    # Under REML, the maximum-likelihood fit, which is the one to compare with other models.
    unrestricted: Fit | None = None
    # A penalised fit has no ``bread``, since its estimates have no standard errors.
    selection: Selection | None = None

    @cached_property
    def layout(self) -> Layout:
        """The layout of the user's parameters."""
        return layout_of(self.family, tuple(map(len, self.coordinates.sizes)), self.random)

    @cached_property
    def working_layout(self) -> Layout:
        parts = zip(self.coordinates.parts, self.layout.widths, strict=True)
        widths = tuple(width if part is None else part.shape[1] for part, width in parts)
        return layout_of(self.family, widths, self.random)

    @property
    def by_maximum_likelihood(self) -> Fit:
        return self.unrestricted or self

    @property
    def natural_slopes(self) -> Array:
        """The derivative of each working parameter's natural form."""
        return self.working_layout.natural_slopes(self.working)

    @property
    def penalty(self) -> Information | None:
        return None if self.smoothing is None else self.smoothing.penalty

    @property
    def log_strengths(self) -> Array:
        return np.zeros(0) if self.smoothing is None else self.smoothing.log_strengths

    @property
    def smooths(self) -> tuple[Smooth, ...]:
        return () if self.smoothing is None else self.smoothing.smooths

    @property
    def priors(self) -> tuple[Prior, ...]:
        return () if self.stabilisation is None else self.stabilisation.priors

    @property
    def is_stabilised(self) -> bool:
        return bool(self.priors) or (self.selection is not None and self.selection.is_stabilised)

    @property
    def widest(self) -> tuple[Prior, ...]:
        """The priors under which intervals and tests are made."""
        return tuple(map(widest, self.priors))

    @property
    def reference(self) -> Array:
        """The working parameters around which the uncertainty is measured: under a prior, not the estimate's."""
        return self.working if self.stabilisation is None else self.stabilisation.reference

    @property
    def log_posterior(self) -> Any:
        """The objective at ``reference`` with its priors, but without any smoothing penalty."""
        return self.value if self.stabilisation is None else self.stabilisation.log_posterior

    @property
    def peak(self) -> Any:
        """That objective with the penalty."""
        return self.log_posterior - (0 if self.penalty is None else self.penalty.form(self.reference) / 2)

    def widened(self, covariance: Information) -> Information:
        """Turn a covariance of the working parameters around ``reference`` into one around the estimate."""
        if self.stabilisation is None:
            return covariance
        return covariance.plus(self.stabilisation.allowance).plus_outer((self.working - self.reference)[..., None, :])

    @property
    def df_tested(self) -> Any:
        """The parameters that a test counts: a prior, unlike smoothing, takes none away."""
        smoothed = 0 if self.penalty is None else self.bread.trace_with(self.penalty)
        return self.working.shape[-1] + self.family.scale.estimated - smoothed

    @property
    def df_coefficients(self) -> Any:
        return self.df - len(self.layout.constants) - self.family.scale.estimated

    @property
    def df_residual(self) -> Any:
        return self.observed.n - self.df_coefficients

    @property
    def deviance(self) -> Any:
        """The residual deviance of a GLM, and otherwise NaN."""
        return np.nan if self.statistics is None else self.statistics.deviance

    @property
    def is_glm(self) -> bool:
        """Whether there is one part and no random effect, so that a saturated model bounds this one."""
        return len(self.layout.parts) == 1 and not self.random

    @property
    def pearson_scale(self) -> Any:
        """Pearson's χ² over its degrees of freedom, or NaN where there are none."""
        pearson = np.nan if self.statistics is None else self.statistics.pearson
        return pearson / np.where(self.df_residual > 1e-8, self.df_residual, np.nan)

    @property
    def scale(self) -> Any:
        return self.family.scale.estimate(self.pearson_scale)

    @property
    def dispersion(self) -> float:
        """The family's dispersion, which is NaN if it has a design, or else its scale."""
        if "dispersion" in self.layout:
            constant = self.layout.constants.get(at := self.layout["dispersion"].start)
            with np.errstate(divide="ignore"):
                return np.nan if constant is None else float(self.params[at] ** constant.exponent)
        return float(self.scale if self.family.scale.estimated else self.family.fixed_dispersion)

    @property
    def at_limit(self) -> Array:
        return np.zeros((len(self.layout.parts), 2), int) if self.statistics is None else self.statistics.at_limit

    @property
    def n_at_bound(self) -> int:
        return 0 if self.statistics is None else self.statistics.n_at_bound

    @property
    def has_no_inflation(self) -> bool:
        return self.layout.inflation is not None and self.at_limit[ZERO, 0] == self.observed.n_rows

    @property
    def is_on_boundary(self) -> bool:
        """Whether it is a limit: a variance of 0, a perfect correlation, no inflation, a bound or a divergence."""
        return bool(self.at_zero.any() or self.diverging.size or any(self.singular_terms) or self.n_at_bound)

    @property
    def singular_terms(self) -> list[bool]:
        """Which random terms have no variance in some direction."""
        return [not self.working[span][: effect.width].all() for effect, span in self.working_layout.random_spans]

    @property
    def undefined(self) -> Array:
        """Marks the correlations of an effect that has no variance."""
        out = np.zeros(self.params.shape, bool)
        for effect, span in self.layout.random_spans:
            (rows, columns), is_zero = effect.entries, self.params[..., span] == 0
            out[..., span] = (rows != columns) & (is_zero[..., rows] | is_zero[..., columns])
        return out

    @cached_property
    def open_directions(self) -> Array:
        """The open directions that a prediction can rest on. One among the variances alone changes none."""
        others = self.diverging[: self.layout["random"].start] if self.random else self.diverging
        return np.hstack([self.aliased, self.diverging[:, others.any(axis=0)]])

    def moves(self, directions: Array) -> Array:
        """Say which parameters some of the directions move."""
        return np.abs(directions).max(axis=1, initial=0) * self.coordinates.all_sizes > 1e-6

    @cached_property
    def estimable(self) -> Array:
        """Which parameters have an estimate and a standard error."""
        return ~(self.moves(self.aliased) | self.moves(self.diverging) | self.at_zero)

    def determines(self, contrasts: Any, directions: Array | None = None, tolerance: float = 1e-6) -> Array:
        """Say which combinations of the parameters, the rows of a dense or sparse array, no open direction moves."""
        moved = np.abs(contrasts @ (self.open_directions if directions is None else directions))
        size = np.sqrt(contrasts**2 @ self.coordinates.all_sizes**-2.0)[..., None] if moved.size else 0
        return (moved <= tolerance * size).all(axis=-1)

    def undetermined_rows(self, part: int, design: Design, directions: Array) -> Array:
        """Say which rows' predictors move along some of the directions."""
        moves = directions[self.layout.spans[part]]
        moves = moves[:, moves.any(axis=0)].T
        rounding = 1e-6 * design.magnitude().dot(np.abs(moves))
        return (np.abs(design.dot(moves)) - rounding).max(axis=0, initial=0) > 1e-9
