"""The maxima of a stack of problems, and how far their curvature can be trusted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skzinb._core import Array
from skzinb._core.information import DenseInformation, Information
from skzinb._families import ZERO
from skzinb._families.links import Link
from skzinb._solver.likelihood.rows import Block
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.prior import Prior, log_priors
from skzinb._solver.problem.problem import Problem
from skzinb._solver.strength.prior_width import widest

# Up to this fraction, the likelihood is near enough to normal in the zero part.
_UNSKEWED = 0.1


@dataclass(eq=False)
class Maxima:
    """The fits of a stack of problems, with the smoothing and any priors that they are under."""

    # The estimates.
    solution: Solution
    # The fits under ``widest``. The data say little about the width of the zero part's prior, so intervals and tests
    # must not rest on a narrow one.
    reference: Solution
    log_strengths: Array
    # A problem has at most one on each part, and an infinite sd in any other.
    priors: tuple[Prior, ...] = ()
    # The user's coefficients that have no maximum-likelihood estimate. Shape (stack, columns of the mean part).
    separated: Array | None = None
    # What the uncertainty of the smoothing adds to each covariance.
    smoothing_covariance: Information | None = None

    @property
    def widest(self) -> tuple[Prior, ...]:
        return tuple(map(widest, self.priors))

    @property
    def stabilised(self) -> Array:
        return np.any([np.zeros(len(self.solution.value)), *(np.isfinite(prior.sd) for prior in self.priors)], axis=0)

    def aligned_reference(self, problem: Problem) -> Array:
        """Return the reference fits' parameters, with the free signs of the constants as the estimates have them."""
        out = self.reference.params.copy()
        for at in problem.layout.mirrored:
            out[:, at] *= np.copysign(1, np.vecdot(out[:, at], self.solution.params[:, at]))[:, None]
        return out

    def single(self, index: int) -> Maxima:
        """Return one problem's fit, with only the priors that it has."""
        at = np.array([index])
        priors = tuple(prior.take(at) for prior in self.priors if np.isfinite(prior.sd[index]))
        solution, added = self.solution.take(at), self.smoothing_covariance and self.smoothing_covariance.take(at)
        plain = Maxima(solution, solution, self.log_strengths[at], smoothing_covariance=added)
        if not priors:
            return plain
        separated = None if self.separated is None else self.separated[at]
        return replace(plain, reference=self.reference.take(at), priors=priors, separated=separated)


def _inflation_sums(link: Link, params: Array, block: Block) -> tuple[Array, Array]:
    share, slope, _ = link.jet(block.predictors(params)[ZERO])
    weights = block.filled(block.weights)
    return share @ weights, block.designs[ZERO].transpose_dot(slope * weights)


def inflation_error(problem: Problem, solution: Solution) -> Array:
    """Return the relative standard error of each mixture's average π."""
    total, derivatives = problem.rows.sum(partial(_inflation_sums, problem.layout.parts[ZERO].link, solution.params))
    gradient = np.zeros(solution.params.shape)
    gradient[:, problem.layout["zero"]] = derivatives / total[:, None]
    variance = np.vecdot(gradient, (solution.information + problem.ridge).solve(gradient[..., None])[..., 0])
    return np.sqrt(np.fmin(variance * problem.totals.observation_weight, np.inf))


def allowance_for_skew(problem: Problem, maxima: Maxima, bread: Information) -> Information | None:
    """Return what one stabilised mixture's covariance gains if its average π is poorly known.

    The data's information on the zero part falls with π. Curvature at the estimate therefore promises
    too much when a far smaller π is plausible, and it is discounted. The other parameters follow.
    """
    if (span := problem.layout.inflation) is None or not any(prior.part == ZERO for prior in maxima.priors):
        return None
    if not (kept := _UNSKEWED / inflation_error(problem, maxima.reference).item()) < 1:
        return None
    priors, covariance = log_priors(problem, maxima.widest, maxima.reference.params)[1], bread.dense()
    assert priors is not None
    precision = priors.plus(problem.penalty(maxima.log_strengths)).dense()[0, span, span]
    before = np.linalg.inv(covariance[span, span])
    follow, after = covariance[:, span] @ before, np.linalg.inv(kept * before + (1 - kept) * precision)
    return DenseInformation(follow @ (after - covariance[span, span]) @ follow.T)
