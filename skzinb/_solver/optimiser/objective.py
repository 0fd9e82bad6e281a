"""Functions for the solver to maximise, and ways to modify one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._core.information import DenseInformation, Information

# Values (stack,), gradients (stack, p) and minus the Hessians.
Evaluation = tuple[Array, Array, Information]


class Objective(ABC):
    """A stack of smooth functions of the same parameters."""

    # The squared length of a step: the mean squared change in the linear predictors. Damping in this metric makes the
    # solver's path independent of the columns' units and order.
    metric: Information
    # The longest first step.
    radius: float = 2.0
    # How far a value may be off, in units.
    noise: float = 1e-9
    # Whether ``negligible`` is worth asking.
    knows_negligible: bool = False

    @abstractmethod
    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        """Evaluate problem ``problems[i]`` at ``params[i]``."""

    def value_and_gradient(self, params: Array, problems: Array) -> tuple[Array, Array]:
        """Leave out the information, which may be most of the work."""
        return self.evaluate(params, problems)[:2]

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        """Say which Newton steps, of these lengths, are known to be too small to change the information."""
        return False

    def unit(self, values: Array) -> Array | float:
        """Return the change in value that amounts to one unit of log-likelihood."""
        return 1.0


def plain_metric(width: int) -> Information:
    """Return the metric of parameters that all have the same scale."""
    return DenseInformation(np.eye(width))


class LogPenalty(Protocol):
    """A term that is added to a log-likelihood: minus a penalty, which is the logarithm of a prior."""

    def evaluate(self, params: Array, problems: Array) -> Evaluation: ...


@dataclass(frozen=True)
class Quadratic:
    """The term -θ'Sθ / 2, with one S for each problem or for all."""

    matrix: Information

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        matrix = self.matrix.for_problems(problems)
        gradient = -matrix.apply(params)
        return np.vecdot(gradient, params) / 2, gradient, matrix


class Modified(Objective):
    """An objective that wraps another."""

    def __init__(self, inner: Objective, metric: Information | None = None) -> None:
        self.inner, self.radius, self.noise = inner, inner.radius, inner.noise
        self.metric, self.knows_negligible = metric or inner.metric, metric is None and inner.knows_negligible

    def unit(self, values: Array) -> Array | float:
        return self.inner.unit(values)

    def negligible(self, steps: Array, lengths: Array) -> Array | bool:
        return self.inner.negligible(steps, lengths)


class Penalised(Modified):
    """An objective with smoothing penalties and priors."""

    def __init__(self, inner: Objective, penalties: Sequence[LogPenalty]) -> None:
        super().__init__(inner)
        self.penalties = penalties

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        value, gradient, information = self.inner.evaluate(params, problems)
        for penalty in self.penalties:
            added = penalty.evaluate(params, problems)
            value, gradient, information = value + added[0], gradient + added[1], information + added[2]
        return value, gradient, information

    def value_and_gradient(self, params: Array, problems: Array) -> tuple[Array, Array]:
        value, gradient = self.inner.value_and_gradient(params, problems)
        for penalty in self.penalties:
            added = penalty.evaluate(params, problems)
            value, gradient = value + added[0], gradient + added[1]
        return value, gradient


class Reindexed(Modified):
    """An objective whose problem i is problem ``sources[i]`` of another, so that one can stand in a stack twice."""

    def __init__(self, inner: Objective, sources: Array) -> None:
        super().__init__(inner)
        self.sources = sources

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        return self.inner.evaluate(params, self.sources[problems])


class Secant(Modified):
    """One problem with a guess for its information, corrected by BFGS at each step.

    It only comes near the maximum cheaply: the exact information still has to verify that.
    """

    def __init__(self, inner: Objective, guess: Information) -> None:
        super().__init__(inner, inner.metric)
        self.guess = guess.as_dense()
        self._best: tuple[Array, float, Array] | None = None

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        value, gradient = self.inner.value_and_gradient(params, problems)
        if self._best is None or value[0] > self._best[1] - self.noise:
            if self._best is not None:
                step, fall = params[0] - self._best[0], self._best[2] - gradient[0]
                changes = np.array([fall, self.guess.apply(step)])
                if (curvatures := changes @ step).min() > 0:
                    self.guess = self.guess.plus_outer(changes, np.array([1, -1]) / curvatures)
            self._best = params[0].copy(), value[0], gradient[0].copy()
        return value, gradient, self.guess.scaled(np.ones(1))


class Restricted(Modified):
    """An objective on θ = origin + basis z, for linear constraints. Both may differ by problem."""

    def __init__(self, inner: Objective, origin: Array, basis: Array) -> None:
        super().__init__(inner, plain_metric(basis.shape[-1]))
        self.origin, self.basis = origin, basis

    def expand(self, params: Array, problems: Array) -> Array:
        moves = (for_problems(self.basis, problems) @ params[..., None])[..., 0]
        return for_problems(self.origin, problems) + moves

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        value, gradient, information = self.inner.evaluate(self.expand(params, problems), np.zeros_like(problems))
        basis = for_problems(self.basis, problems)
        return value, (gradient[:, None] @ basis)[:, 0], DenseInformation(basis.mT @ information.times(basis))


def free_directions(constraints: Array, whitener: Array) -> Array:
    """Return a basis, orthonormal in the metric, of the steps that keep independent constraints."""
    rotation = np.linalg.qr((constraints @ whitener).mT, mode="complete")[0]
    return whitener @ rotation[..., constraints.shape[-2] :]
