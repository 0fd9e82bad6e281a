"""Let the data choose how wide a prior is."""

import numpy as np

from skzinb._core import Array, for_problems
from skzinb._families import ZERO
from skzinb._solver.maximum.local import Maximiser
from skzinb._solver.optimiser.newton import Solution
from skzinb._solver.problem.prior import LogPrior, Prior

# For the mean and the zero part, the prior's standard deviation in the pilot, and the multiples that it may take.
PILOT_SD = (5.0, 1.5)
_MULTIPLES = (2.0 ** np.arange(-2, 1), 2.0 ** np.arange(-4, 3))
# Where the data say nothing, this much evidence a step keeps the pilot's width, so that rounding does not choose.
_TIE = 0.01
# The zero part's sd has a half-normal prior of this scale, which is flat beyond the pilot's so that a steep part can
# have its way. In a small sample the marginal likelihood alone often prefers a width that predicts badly.
_SCALE_OF_SD = 0.6


def widest(prior: Prior) -> Prior:
    """Return the prior under which intervals and tests are made."""
    return prior.with_sd(np.maximum(prior.sd, PILOT_SD[ZERO])) if prior.level is not None else prior


def choose_sd(maximiser: Maximiser, prior: Prior, pilot: Solution, problems: Array) -> tuple[Array, Array]:
    """Return the sd with the highest marginal likelihood, and the maximum under it, from the pilots.

    The likelihood is replaced by its quadratic expansion (Laplace's approximation), so no rows are read.
    """
    problem, multiples = maximiser.problem, _MULTIPLES[prior.part]
    members = np.arange(len(problems)).repeat(len(multiples))
    factors, log_prior = np.tile(multiples**-2, len(problems)), LogPrior(problem, prior)
    precision, ridge = log_prior.normal_precision(problems[members]), problem.ridge
    away = (pilot.params - for_problems(log_prior.centre, problems))[members]
    pull = precision.apply(away) * (factors - 1)[:, None]
    # A mixture's expansion can rise without end under a wider prior, which is therefore judged at the pilot itself.
    information = pilot.information.take(members) + precision.scaled((factors - 1).clip(min=0)) + ridge
    step = information.solve(pull[..., None])[..., 0] * (factors > 1)[:, None]
    # A smooth's penalty is a prior too, and the two share their normalising constant.
    penalty = maximiser.penalty and maximiser.penalty.for_problems(problems[members])
    before = precision.scaled(factors).plus(ridge.scaled(1e3), penalty)
    evidence = np.vecdot(pull, step - away) / prior.unit - information.logdet() + before.logdet()
    evidence = np.nan_to_num(evidence, nan=-np.inf).reshape(len(problems), -1)
    sds = PILOT_SD[prior.part] * multiples
    evidence -= (np.minimum(sds, PILOT_SD[ZERO]) / _SCALE_OF_SD) ** 2 if prior.part == ZERO else 0
    best = (evidence - _TIE * np.abs(np.log2(multiples))).argmax(axis=1)
    steps = np.nan_to_num(step[best + len(multiples) * np.arange(len(problems))])
    return sds[best], pilot.params - steps
