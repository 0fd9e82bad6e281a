"""The maxima of a stack of problems, and how far their curvature can be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._families import Family
from skzinb._solver.newton import Solution
from skzinb._solver.prior import Prior, log_priors
from skzinb._solver.prior_width import widest
from skzinb._solver.problem import Problem
from skzinb._solver.rows import Block

# Up to this fraction, the likelihood is near enough to normal in the zero part.
_UNSKEWED = 0.1


@dataclass(eq=False)
class Maxima:
    """The fits of a stack of problems, with any priors that they needed.

    Attributes
    ----------
    solution : Solution
        The estimates.
    priors : tuple of Prior
        At most one for each part, with an infinite sd for the problems that do without it.
    reference : Solution
        The fits under ``widest``. The data say little about the width of the zero part's prior, so
        intervals and tests must not rest on a narrow one.
    separated : ndarray of bool of shape (stack, columns of the mean part) or None
        The user's coefficients that have no maximum-likelihood estimate.
    """

    solution: Solution
    reference: Solution
    priors: tuple[Prior, ...] = ()
    separated: Array | None = None

    @classmethod
    def plain(cls, solution: Solution) -> Maxima:
        return cls(solution, solution)

    @property
    def widest(self) -> tuple[Prior, ...]:
        return tuple(map(widest, self.priors))

    @property
    def stabilised(self) -> Array:
        return np.any([np.zeros(len(self.solution.value)), *(np.isfinite(own.sd) for own in self.priors)], axis=0)

    def aligned_reference(self, problem: Problem) -> Array:
        """Return the reference fits' parameters, with τ and σ, whose signs are free, signed as the estimates' are."""
        out, scalars = self.reference.params.copy(), slice(problem.n_coefficients, None)
        out[:, scalars] = np.copysign(out[:, scalars], self.solution.params[:, scalars])
        return out

    def single(self, index: int) -> Maxima:
        """Return one problem's fit, with only the priors that it has."""
        at = np.array([index])
        priors = tuple(own.take(at) for own in self.priors if np.isfinite(own.sd[index]))
        if not priors:
            return Maxima.plain(self.solution.take(at))
        separated = None if self.separated is None else self.separated[at]
        return Maxima(self.solution.take(at), self.reference.take(at), priors, separated)


def _inflation_sums(family: Family, params: Array, block: Block) -> tuple[Array, Array]:
    share, slope = family.inverse_link(block.predictors(params)[1], 1)
    weights = block.filled(block.weights)
    return share @ weights, block.designs[1].transpose_dot(slope * weights)


def inflation_error(problem: Problem, solution: Solution) -> Array:
    """Return the relative standard error of each mixture's average π."""
    total, slopes = problem.rows.sum(partial(_inflation_sums, problem.family, solution.params))
    gradient = np.zeros(solution.params.shape)
    gradient[:, problem.spans[1]] = slopes / total[:, None]
    information = (solution.information + problem.ridge) / problem.totals.observation_weight
    return np.sqrt(np.fmin(np.vecdot(gradient, solve_positive(information, gradient[..., None])[..., 0]), np.inf))


def allowance_for_skew(problem: Problem, maxima: Maxima, bread: Any, penalty: Array | None) -> Array | None:
    """Return what one stabilised mixture's covariance gains if its average π is poorly known.

    The data's information on the zero part falls with π. Curvature at the estimate therefore promises
    too much when a far smaller π is plausible, and it is discounted. The other parameters follow.
    """
    if not (problem.family.is_mixture and any(own.part for own in maxima.priors)):
        return None
    if not (kept := _UNSKEWED / inflation_error(problem, maxima.reference).item()) < 1:
        return None
    span, bread = problem.spans[1], np.asarray(bread)
    precision = np.asarray(log_priors(problem, maxima.widest, maxima.reference.params)[1])[0]
    precision = (precision if penalty is None else precision + penalty)[span, span]
    before = np.linalg.inv(bread[span, span])
    follow, after = bread[:, span] @ before, np.linalg.inv(kept * before + (1 - kept) * precision)
    return follow @ (after - bread[span, span]) @ follow.T
