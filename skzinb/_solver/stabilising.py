"""Keep a maximum-likelihood fit where the data determine it, and add a weak prior where they do not.

The zero part comes first. A *pilot* is fitted under a wide prior. If the plain likelihood, climbed
from there, determines the zero part or finds no excess zeros, that is the fit. Otherwise the marginal
likelihood chooses the prior's width. Then any direction in which the mean part diverges gets a prior of
its own, which leaves the other coefficients as the data have them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.linalg import is_positive, solve_positive
from skzinb._solver.boundary import informative_grams, unseen_directions, well_determined
from skzinb._solver.climbing import Climber, vagueness, zero_part_error
from skzinb._solver.maxima import Maxima, inflation_error
from skzinb._solver.newton import TOLERANCE, Solution, maximise
from skzinb._solver.objective import Reindexed
from skzinb._solver.prior import LogPrior, Prior, with_priors
from skzinb._solver.prior_shapes import Spread
from skzinb._solver.prior_width import PILOT_SD, choose_sd
from skzinb._solver.search import best_of_few, find_maximum, needs_no_rival

# The data determine a zero part whose predictor has a standard error under this, as a root mean square.
_DETERMINED = 1.0
# With slopes, a mixture's average π must also be known to within this fraction of itself. Otherwise chance
# inflation passes, and its intervals are far too narrow.
_EVIDENT = 0.3
# A rough fit this far over those limits will not come under them.
_SLACK = 1.25
# The tolerance of a fit that only guides the next one.
_ROUGH = 1e-2
# Steps of the first look at the plain likelihood.
_GLANCE = 6
# A climb that stops earlier than this cannot tell a diverging coefficient from a weak one.
_REVEALING_TOLERANCE = 1e-6
# With less information than this share of one event, a level may be diverging.
_SUSPECT = 0.02
# The zero part's predictor at which there is no inflation for any purpose.
_NO_INFLATION = -40.0
# Under this many rows × parameters × problems, a few starts at once cost little more than one.
_FEW_CELLS = 25_000


class Stabiliser:
    """Fits a stack of problems, under a fixed smoothing penalty, by the rule that ``problem.prior`` names."""

    def __init__(self, climber: Climber, tolerance: float, n_starts: int | None = None) -> None:
        self.climber, self.problem, self.tolerance, self.n_starts = climber, climber.problem, tolerance, n_starts
        self.all = np.arange(self.problem.n_problems)
        # A response of zeros alone has nothing to shrink towards.
        self.empty = self.problem.totals.response == 0
        self.unit = self.problem.totals.observation_weight
        # The problems whose zero part is already known to need a prior.
        self.vague = np.zeros(len(self.all), bool)

    def from_scratch(self) -> Maxima:
        """Fit with no start given."""
        problem, climber, totals = self.problem, self.climber, self.problem.totals
        if problem.prior is None or not problem.family.is_mixture or self.n_starts is not None:
            return self.review(find_maximum(climber, self.tolerance, self.n_starts))
        if problem.n_nodes or totals.n_rows * problem.width * problem.n_problems < _FEW_CELLS:
            return self.anew(None)
        if climber.sample_share is not None:
            solution = climber.first_maximum(self.tolerance)
            return self.review(solution, needs_no_rival(problem, vagueness(problem, solution)) & solution.converged)
        # Strong inflation shows within a few steps, and then needs neither a pilot nor other starts.
        solution = maximise(climber.objective, climber.start, tolerance=1.0, max_iter=min(_GLANCE, climber.max_iter))
        trusted = needs_no_rival(problem, vagueness(problem, solution))
        climber.finish(solution, trusted.nonzero()[0], self.tolerance)
        return self.review(solution, trusted)

    def review(self, solution: Solution, plain: Array | bool = True, starts: Array | None = None) -> Maxima:
        """Keep those of the solutions that are ``plain`` maxima and determined, and fit the others anew."""
        if self.problem.prior is None:
            return Maxima.plain(solution)
        kept = np.broadcast_to(plain, self.all.shape).copy()
        self._reveal(solution, kept.nonzero()[0], self.all[kept], self.climber)
        if len(self.problem.parts) > 1:
            determined = self._determined(solution) | self.empty
            # Only a mixture can have another maximum that the data do determine.
            self.vague |= kept & solution.converged & ~determined & (not self.problem.family.is_mixture)
            kept &= determined
        return self.anew(starts, solution, self.all[~kept])

    def anew(self, starts: Array | None, solution: Solution | None = None, owners: Array | None = None) -> Maxima:
        """Fit some problems, by default all, from one start each or from a few. ``solution`` has the other fits."""
        owners, sd = self.all if owners is None else owners, np.full(len(self.all), np.inf)
        reference = solution
        if owners.size:
            own, pilot, sd[owners] = self._settle_zero_part(
                self.climber, owners, starts if starts is None else starts[owners]
            )
            solution, reference = _merged(solution, owners, own), _merged(solution, owners, pilot)
        assert solution is not None and reference is not None
        priors = (self._zero_prior.with_sd(sd),) if np.isfinite(sd).any() else ()
        return self._settle_mean_part(Maxima(solution, reference, priors))

    @cached_property
    def _mean_spread(self) -> Spread:
        return Spread.of(self.problem, 0)

    @cached_property
    def _zero_spread(self) -> Spread:
        return Spread.of(self.problem, 1)

    @cached_property
    def _zero_prior(self) -> Prior:
        return self._zero_spread.prior(PILOT_SD[1])

    def _determined(self, solution: Solution, slack: float = 1.0) -> Array:
        """Say which fits determine their zero part, or nearly do if the limits are given some slack."""
        error = zero_part_error(self.problem, solution.information, self.unit) / slack
        determined = solution.converged & (error < _DETERMINED) & (self.problem.prior == "auto")
        if self._may_step and (at := (determined & (error > _EVIDENT)).nonzero()[0]).size:
            determined[at] = inflation_error(self.problem, solution.take(at)) / slack < _EVIDENT
        return determined

    @property
    def _may_step(self) -> bool:
        return self.problem.family.is_mixture and len(self.problem.parts[1].gram) > 1

    def _reveal(self, solution: Solution, at: Array, owners: Array, climber: Climber) -> None:
        """Climb on, in place, from those rough solutions in which a coefficient may be diverging."""
        if self.tolerance <= _REVEALING_TOLERANCE or not at.size:
            return
        problem = self.problem
        spreads = [self._mean_spread, *([self._zero_spread] if len(problem.parts) > 1 else [])]
        floor = sum(problem.embedded(own.part, own.matrix[None]) for own in spreads) * (_SUSPECT * self.unit)
        if (suspect := ~is_positive(solution.information[at] - floor)).any():
            climber.finish(solution, at[suspect], TOLERANCE, owners[suspect])

    def _settle_zero_part(self, base: Climber, owners: Array, starts: Array | None) -> tuple[Solution, Solution, Array]:
        """Return some problems' estimates, their reference fits, and the sd of each one's prior on the zero part."""
        sd, everyone = np.full(len(owners), np.inf), np.arange(len(owners))
        two_parts = len(self.problem.parts) > 1
        climber = replace(base, priors=(*base.priors, self._zero_prior)) if two_parts else base
        tolerance = max(self.tolerance, _ROUGH) if two_parts else self.tolerance
        if starts is None:
            pilot = best_of_few(climber, tolerance, owners, self.n_starts)
        else:
            pilot = climber.climb(starts, tolerance, owners)
        solution, reference = pilot.take(everyone), pilot.take(everyone)
        weak = self._try_plain(base, owners, solution, reference) if two_parts else everyone[:0]
        if weak.size:
            sd[weak], nearby = choose_sd(base, self._zero_prior, pilot.take(weak), owners[weak])
            # The estimate and the reference fit share their steps.
            objective = Reindexed(base.objective, np.tile(owners[weak], 2))
            prior = self._zero_prior.with_sd(np.append(sd[weak], np.maximum(sd[weak], PILOT_SD[1])))
            ends = maximise(
                with_priors(objective, self.problem, [prior]),
                np.vstack([nearby, pilot.params[weak]]),
                tolerance=self.tolerance,
                max_iter=base.max_iter,
            )
            ends.n_iter += np.tile(pilot.n_iter[weak], 2)
            solution.put(weak, ends.take(np.arange(len(weak))))
            reference.put(weak, ends.take(len(weak) + np.arange(len(weak))))
        self._reveal(solution, everyone, owners, self._under(base, owners, sd))
        return solution, reference, sd

    def _under(self, base: Climber, owners: Array, sd: Array) -> Climber:
        """Return the climber with these problems' priors on the zero part."""
        if np.isinf(sd).all():
            return base
        sds = np.full(len(self.all), np.inf)
        sds[owners] = sd
        return replace(base, priors=(*base.priors, self._zero_prior.with_sd(sds)))

    def _try_plain(self, base: Climber, owners: Array, solution: Solution, reference: Solution) -> Array:
        """Replace pilots, in place, by the plain maxima that the data determine. Return the positions of the others."""
        worthwhile = self.empty[owners].copy()
        if self.problem.prior == "auto":
            # Only a likelihood that may end on a step takes long to climb.
            worthwhile |= self._determined(solution, _SLACK) if self._may_step else True
            rest, log_prior = ~worthwhile, LogPrior(self.problem, self._zero_prior).evaluate(solution.params, owners)[0]
            worthwhile[rest] = self._gains_nothing(
                base, solution.params[rest], (solution.value - log_prior)[rest], owners[rest]
            )
        worthwhile &= ~self.vague[owners]
        kept = worthwhile.copy()
        if worthwhile.any():
            plain, kept[worthwhile] = self._climb_plain(base, solution.take(worthwhile), owners[worthwhile])
            for own in (solution, reference):
                own.put(kept, plain.take(kept[worthwhile]))
        self.vague[owners[~kept]] = True
        return (~kept).nonzero()[0]

    def _climb_plain(self, base: Climber, pilot: Solution, owners: Array) -> tuple[Solution, Array]:
        """Climb the plain likelihood from the pilots. Say which ends are determined or have no excess zeros."""
        plain = base.climb(pilot.params, max(self.tolerance, _ROUGH * self._may_step), owners)
        plain.n_iter += pilot.n_iter
        if self._may_step:
            at = (self._determined(plain, _SLACK) | self.empty[owners]).nonzero()[0]
            base.finish(plain, at, self.tolerance, owners[at])
        self._reveal(plain, np.arange(len(owners)), owners, base)
        kept = self._determined(plain) | self.empty[owners]
        rest = (~kept).nonzero()[0]
        limit = rest[self._gains_nothing(base, plain.params[rest], plain.value[rest], owners[rest])]
        plain.params[limit], kept[limit] = self._uninflated(plain.params[limit]), True
        base.finish(plain, limit, self.tolerance, owners[limit])
        return plain, kept

    def _uninflated(self, params: Array) -> Array:
        out = params.copy()
        out[:, self.problem.spans[1]] = (_NO_INFLATION - self._zero_spread.average_offset) * self._zero_spread.constant
        return out

    def _gains_nothing(self, base: Climber, params: Array, value: Array, owners: Array) -> Array:
        """Say which fits, of these values, would be as likely with no structural zeros."""
        if not (len(owners) and self.problem.family.is_mixture and self._zero_spread.has_constant):
            return np.zeros(len(owners), bool)
        return base.objective.slopes(self._uninflated(params), owners)[0] > value - 1e-6 * self.unit

    def _diverging(self, solution: Solution) -> dict[int, Array]:
        """Return the directions in which the mean part diverges, for each problem that has any."""
        problem, out = self.problem, {}
        doubtful = ~well_determined(problem, solution.information, solution.value) & np.isfinite(solution.value)
        for i in (doubtful & ~self.empty).nonzero()[0].tolist():
            gram = informative_grams(problem, solution.params[i], self.unit, i)[0][0]
            if (directions := unseen_directions(problem, 0, gram)[problem.spans[0]]).size:
                out[i] = directions
        return out

    def _settle_mean_part(self, maxima: Maxima) -> Maxima:
        """Add a prior to each problem whose mean part diverges, and settle its zero part again."""
        problem, solution, diverging = self.problem, maxima.solution, self._diverging(maxima.solution)
        if not (diverging or problem.prior == "weak"):
            return maxima
        if problem.prior == "weak":
            prior = self._mean_spread.prior(np.where(self.empty, np.inf, PILOT_SD[0]))
        else:
            prior = self._mean_spread.prior_along(diverging, PILOT_SD[0])
        if not (owners := np.isfinite(prior.sd).nonzero()[0]).size:
            return maxima
        # The likelihood is flat where it diverged, so one undamped step comes all the way back.
        _, slope, precision = LogPrior(problem, prior).evaluate(solution.params[owners], owners)
        information = solution.information[owners] + precision + problem.ridge
        starts = solution.params[owners] + np.nan_to_num(solve_positive(information, slope[..., None])[..., 0])
        pilot = replace(self.climber, priors=(prior, *maxima.priors)).climb(starts, _ROUGH, owners)
        prior.sd[owners], starts = choose_sd(self.climber, prior, pilot, owners)

        sd = maxima.priors[0].sd.copy() if maxima.priors else np.full(len(self.all), np.inf)
        own, reference, sd[owners] = self._settle_zero_part(replace(self.climber, priors=(prior,)), owners, starts)
        priors = (prior, self._zero_prior.with_sd(sd)) if np.isfinite(sd).any() else (prior,)
        separated = np.zeros((len(self.all), len(problem.parts[0].sizes)), bool)
        for i, directions in diverging.items():
            separated[i] = problem.parts[0].moved_by(directions)
        return Maxima(_merged(solution, owners, own), _merged(maxima.reference, owners, reference), priors, separated)


def _merged(whole: Solution | None, owners: Array, part: Solution) -> Solution:
    """Return a copy of a stack's solutions with some of them replaced."""
    if whole is None or len(owners) == len(whole.value):
        return part
    whole = whole.take(np.arange(len(whole.value)))
    whole.put(owners, part)
    return whole
