"""The immutable record of one fit. It holds no rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.structured import plus_outer
from skzinb._families import Family
from skzinb._solver.prior import Prior
from skzinb._solver.statistics import Deviances


@dataclass(frozen=True)
class Smooth:
    """One penalised curve.

    Attributes
    ----------
    columns : slice
        Its place among all the parameters.
    edf : float
        Its effective degrees of freedom.
    contrasts : ndarray of shape (rank, columns)
        The combinations of its coefficients that the data, rather than the penalty, decide.
    """

    columns: slice
    edf: float
    contrasts: Array


@dataclass(frozen=True, eq=False)
class Stabilisation:
    """The priors that acted on a fit.

    Attributes
    ----------
    priors, widest : tuple of Prior
        Those of the estimate, and those under which intervals and tests are made.
    reference, reference_height : ndarray, float
        The working parameters that are best under ``widest``, and their objective with priors and penalty.
    separated : ndarray of bool
        Marks the mean part's coefficients that have no maximum-likelihood estimate. It may be empty.
    allowance : ndarray or None
        What the covariance of the working parameters gains where the amount of inflation is poorly known.
    """

    priors: tuple[Prior, ...]
    widest: tuple[Prior, ...]
    reference: Array
    reference_height: float
    separated: Array
    allowance: Array | None


@dataclass(frozen=True, eq=False)
class Fit:
    """A maximum and what is known about it.

    The user's parameters are each part's coefficients, then α, then the random intercept's σ. The
    solver's *working* parameters leave aliased columns out and have τ for α.

    Attributes
    ----------
    spans : tuple of slice
        Each part's coefficients within ``params``.
    combinations : ndarray or None
        Takes working coefficients to the user's; None is the identity.
    part_combinations : tuple
        The same for each part.
    slopes : ndarray
        The derivative of each working parameter's natural form: 1, or dα/dτ.
    bread : ndarray
        The inverse information in working parameters at ``reference``, with no variance in the open directions.
    smoothing_covariance : ndarray or None
        What the uncertainty of the smoothing parameters adds, in working parameters.
    aliased, diverging : ndarray of shape (p, k)
        The open directions in the user's parameters, of unit length in ``sizes``.
    at_zero : ndarray of bool of shape (p,)
        Marks an α or σ whose maximum is at 0.
    ranges : ndarray of shape (parts, 2)
        The range of each predictor, without its offset, where the training rows determine it.
    at_limit : ndarray of shape (parts, 2)
        For each predictor, the rows in which it has gone to minus and to plus infinity.
    df : float
        Parameters estimated, effective ones for a penalised curve, a free scale included.
    value : float
        The solver's objective, without penalty or priors.
    effects : ndarray or None
        The posterior mode of each group's intercept.
    prior : str or None
        The rule by which a prior was added or not, and by which refits are.
    """

    family: Family
    spans: tuple[slice, ...]
    params: Array
    working: Array
    combinations: Array | None
    part_combinations: tuple[Array | None, ...]
    slopes: Array
    bread: Array
    smoothness: Array
    penalty: Array | None
    smoothing_covariance: Array | None
    smooths: tuple[Smooth, ...]
    sizes: Array
    aliased: Array
    diverging: Array
    at_zero: Array
    ranges: Array
    at_limit: Array
    value: float
    loglik: float
    df: float
    n: float
    n_rows: int
    total_weight: float
    zero_share: float
    mean_response: float
    deviances: Deviances | None
    n_nodes: int
    effects: Array | None
    converged: bool
    n_iter: int
    prior: str | None = None
    stabilisation: Stabilisation | None = None

    @property
    def priors(self) -> tuple[Prior, ...]:
        return () if self.stabilisation is None else self.stabilisation.priors

    @property
    def widest(self) -> tuple[Prior, ...]:
        return () if self.stabilisation is None else self.stabilisation.widest

    @property
    def reference(self) -> Array:
        """The working parameters around which the uncertainty is measured: under a prior, not the estimate's."""
        return self.working if self.stabilisation is None else self.stabilisation.reference

    def widened(self, covariance: Any) -> Any:
        """Turn a covariance of the working parameters around ``reference`` into one around the estimate."""
        if self.stabilisation is None:
            return covariance
        allowance = self.stabilisation.allowance
        return plus_outer(covariance if allowance is None else covariance + allowance, self.working - self.reference)

    @property
    def reference_height(self) -> float:
        """The objective at ``reference``, with its penalty and priors."""
        if self.stabilisation is not None:
            return self.stabilisation.reference_height
        return self.value - (0 if self.penalty is None else self.working @ self.penalty @ self.working / 2)

    @property
    def alpha(self) -> float:
        return float(self.params[self.spans[-1].stop]) if self.family.has_alpha else 0.0

    @property
    def random_sd(self) -> float:
        return float(self.params[-1]) if self.n_nodes else 0.0

    @property
    def df_coefficients(self) -> float:
        return self.df - self.family.has_alpha - self.family.has_scale - bool(self.n_nodes)

    @property
    def df_residual(self) -> float:
        return self.n - self.df_coefficients

    @property
    def pearson_scale(self) -> float:
        """Pearson's χ² over its degrees of freedom, or NaN where there are none."""
        return self.deviances.pearson / self.df_residual if self.deviances and self.df_residual > 1e-8 else np.nan

    @property
    def scale(self) -> float:
        return self.pearson_scale if self.family.has_scale else 1.0

    @property
    def dispersion(self) -> float:
        """The α of a count family and the φ of any other."""
        return self.scale if self.family.has_scale or not self.family.is_count else self.alpha

    @property
    def has_no_inflation(self) -> bool:
        return self.family.is_mixture and self.at_limit[1, 0] == self.n_rows

    @property
    def is_on_boundary(self) -> bool:
        """Whether the fit is a limit: a variance of 0, no inflation, or coefficients that diverge."""
        return bool(self.at_zero.any() or self.diverging.size)

    @cached_property
    def open_directions(self) -> Array:
        return np.hstack([self.aliased, self.diverging])

    def moves(self, directions: Array) -> Array:
        """Say which parameters some of the directions move."""
        return np.abs(directions).max(axis=1, initial=0) * self.sizes > 1e-6

    @cached_property
    def estimable(self) -> Array:
        """Which parameters have an estimate and a standard error."""
        return ~self.moves(self.open_directions) & ~self.at_zero

    def determines(self, contrasts: Any, directions: Array | None = None, tolerance: float = 1e-6) -> Array:
        """Say which combinations of the parameters, the rows of a dense or sparse array, no open direction moves."""
        moved = np.abs(contrasts @ (self.open_directions if directions is None else directions))
        size = np.sqrt(contrasts**2 @ self.sizes**-2.0)[..., None] if moved.size else 0
        return (moved <= tolerance * size).all(axis=-1)

    def undetermined_rows(self, part: int, design: Design, directions: Array) -> Array:
        """Say which rows' predictors move along some of the directions."""
        own = directions[self.spans[part]]
        own = own[:, own.any(axis=0)].T
        rounding = 1e-6 * design.magnitude().dot(np.abs(own))
        return (np.abs(design.dot(own)) - rounding).max(axis=0, initial=0) > 1e-9
