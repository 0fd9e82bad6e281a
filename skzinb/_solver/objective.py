"""Functions for the solver to maximise, and ways to modify one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from skzinb._core import Array
from skzinb._core.axes import Axes, principal_axes
from skzinb._core.linalg import solve_positive, whiten
from skzinb._core.structured import Bordered
from skzinb._solver.rows import of_owners

# Values (stack,), gradients (stack, p) and minus the Hessians (stack, p, p).
Evaluation = tuple[Array, Array, Array]


class Objective(ABC):
    """A stack of smooth functions of the same parameters.

    Attributes
    ----------
    metric : ndarray of shape (p, p)
        The squared length of a step: the mean squared change in the linear predictors. Damping in
        this metric makes the solver's path independent of the columns' units and order.
    radius : float
        The longest first step.
    noise : float
        How far a value may be off, in units.
    knows_negligible : bool
        Whether ``negligible`` is worth asking.
    """

    metric: Array
    radius: float = 2.0
    noise: float = 1e-9
    knows_negligible: bool = False

    @abstractmethod
    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        """Evaluate problem ``owners[i]`` at ``params[i]``."""

    def slopes(self, params: Array, owners: Array) -> tuple[Array, Array]:
        """Return the values and gradients alone, which may be much less work."""
        return self.evaluate(params, owners)[:2]

    def newton_steps(self, information: Array, gradient: Array) -> Array:
        """Return the plain steps, which are NaN where the information is not positive definite."""
        return solve_positive(information, gradient[..., None])[..., 0]

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        """Say which Newton steps, of these lengths, are known to be too small to change the information."""
        return False

    def unit(self, values: Array) -> Array | float:
        """Return the change in value that amounts to one unit of log-likelihood."""
        return 1.0

    @cached_property
    def whitener(self) -> Array:
        """A matrix W with W' metric W = I."""
        return whiten(self.metric)

    def axes(self, information: Array, fixed: Array | None = None) -> Axes:
        """Return the principal axes of the information in the metric, apart from any fixed directions."""
        whitener = None if isinstance(information, Bordered) else self.whitener
        return principal_axes(information, self.metric, whitener, fixed)


class Modified(Objective):
    """An objective that wraps another."""

    def __init__(self, inner: Objective, metric: Array) -> None:
        self.inner, self.metric, self.radius, self.noise = inner, metric, inner.radius, inner.noise

    def unit(self, values: Array) -> Array | float:
        return self.inner.unit(values)


class Penalised(Modified):
    """An objective less θ' S θ / 2, with one S for each problem or for all."""

    def __init__(self, inner: Objective, penalty: Array) -> None:
        super().__init__(inner, inner.metric)
        self.penalty, self.knows_negligible = penalty, inner.knows_negligible

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        value, gradient, information = self.inner.evaluate(params, owners)
        return *self._pulled(params, owners, value, gradient), information + of_owners(self.penalty, owners)

    def slopes(self, params: Array, owners: Array) -> tuple[Array, Array]:
        return self._pulled(params, owners, *self.inner.slopes(params, owners))

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        return self.inner.negligible(steps, lengths)

    def _pulled(self, params: Array, owners: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        pull = (of_owners(self.penalty, owners) @ params[..., None])[..., 0]
        return value - np.vecdot(pull, params) / 2, gradient - pull


class Reindexed(Modified):
    """An objective whose problem i is problem ``owners[i]`` of another, so that one can stand in a stack twice."""

    def __init__(self, inner: Objective, owners: Array) -> None:
        super().__init__(inner, inner.metric)
        self.owners, self.knows_negligible = owners, inner.knows_negligible

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        return self.inner.evaluate(params, self.owners[owners])

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        return self.inner.negligible(steps, lengths)


class Secant(Modified):
    """One problem with a guess for its information, corrected by BFGS as the climb goes on.

    It only brings a climb near the top cheaply: the exact information still has to verify that.
    """

    def __init__(self, inner: Objective, guess: Array) -> None:
        super().__init__(inner, inner.metric)
        self.guess = guess
        self._best: tuple[Array, float, Array] | None = None

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        value, gradient = self.inner.slopes(params, owners)
        if self._best is None or value[0] > self._best[1] - self.noise:
            if self._best is not None:
                step, fall = params[0] - self._best[0], self._best[2] - gradient[0]
                expected = self.guess @ step
                if min(step @ fall, step @ expected) > 0:
                    self.guess = self.guess + np.outer(fall, fall / (step @ fall))
                    self.guess -= np.outer(expected, expected / (step @ expected))
            self._best = params[0].copy(), value[0], gradient[0].copy()
        return value, gradient, self.guess[None].copy()


class Restricted(Modified):
    """An objective on θ = origin + basis z, for linear constraints. Both may differ by problem."""

    def __init__(self, inner: Objective, origin: Array, basis: Array, owners: Array | None = None) -> None:
        super().__init__(inner, np.eye(basis.shape[-1]))
        self.origin, self.basis, self.owners = origin, basis, owners

    def expand(self, params: Array, owners: Array) -> Array:
        return of_owners(self.origin, owners) + (of_owners(self.basis, owners) @ params[..., None])[..., 0]

    def evaluate(self, params: Array, owners: Array) -> Evaluation:
        inner_owners = owners if self.owners is None else self.owners[owners]
        value, gradient, information = self.inner.evaluate(self.expand(params, owners), inner_owners)
        basis = of_owners(self.basis, owners)
        return value, (gradient[:, None] @ basis)[:, 0], basis.mT @ information @ basis


def free_directions(constraints: Array, whitener: Array) -> Array:
    """Return a basis, orthonormal in the metric, of the steps that keep independent constraints."""
    rotation = np.linalg.qr((constraints @ whitener).mT, mode="complete")[0]
    return whitener @ rotation[..., constraints.shape[-2] :]
