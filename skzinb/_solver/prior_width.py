"""Let the data choose how wide a prior is."""

from __future__ import annotations

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import log_determinant, solve_positive
from skzinb._solver.climbing import Climber
from skzinb._solver.newton import Solution
from skzinb._solver.prior import LogPrior, Prior
from skzinb._solver.rows import of_owners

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
    return prior.with_sd(np.maximum(prior.sd, PILOT_SD[1])) if prior.part else prior


def choose_sd(climber: Climber, prior: Prior, pilot: Solution, owners: Array) -> tuple[Array, Array]:
    """Return the sd with the highest marginal likelihood, and the maximum under it, from the pilots.

    The likelihood is replaced by its quadratic expansion (Laplace's approximation), so no rows are read.
    """
    problem, multiples = climber.problem, _MULTIPLES[prior.part]
    members = np.arange(len(owners)).repeat(len(multiples))
    factors = np.tile(multiples**-2, len(owners))[:, None, None]
    log_prior = LogPrior(problem, prior)
    precision, ridge = log_prior.normal_precision(owners[members]), problem.ridge
    away = (pilot.params - of_owners(log_prior.centre, owners))[members]
    pull = ((precision @ away[..., None]) * (factors - 1))[..., 0]
    # A mixture's expansion can rise without end under a wider prior, which is therefore judged at the pilot itself.
    information = pilot.information[members] + precision * (factors - 1).clip(min=0) + ridge
    step = (solve_positive(information, pull[..., None]) * (factors > 1))[..., 0]
    # A smooth's penalty is a prior too, and the two share their normalising constant.
    before = precision * factors + 1e3 * ridge
    if climber.penalty is not None:
        before = before + of_owners(climber.penalty, owners[members])
    evidence = np.vecdot(pull, step - away) / prior.unit - log_determinant(information) + log_determinant(before)
    evidence = np.nan_to_num(evidence, nan=-np.inf).reshape(len(owners), -1)
    sds = PILOT_SD[prior.part] * multiples
    evidence -= (np.minimum(sds, PILOT_SD[1]) / _SCALE_OF_SD) ** 2 if prior.part else 0
    best = (evidence - _TIE * np.abs(np.log2(multiples))).argmax(axis=1)
    steps = np.nan_to_num(step[best + len(multiples) * np.arange(len(owners))])
    return sds[best], pilot.params - steps
