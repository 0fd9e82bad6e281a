"""Keep a maximum-likelihood fit where the data determine it, and add a weak prior where they do not.

The zero part comes first. A *pilot* is fitted under a wide prior. If the plain likelihood, maximised
from there, determines the zero part or finds no excess zeros, that is the fit. Otherwise the marginal
likelihood chooses the prior's width. A dispersion part has a pilot too, and a constant dispersion
gets a prior if it runs away. Last, any direction in which the mean part diverges gets one, which leaves the other
coefficients as the data have them.
"""

from dataclasses import replace

import numpy as np

from skzinb._core import Array, cached_property, thresholds
from skzinb._families import MEAN, ZERO
from skzinb._solver.maximum.local import ROUGH, Maximiser, predictor_error, zero_coefficient_error
from skzinb._solver.maximum.search import one_start_suffices, short_search, wide_search
from skzinb._solver.optimiser.newton import TOLERANCE, Solution, maximise
from skzinb._solver.optimiser.objective import Reindexed
from skzinb._solver.problem.boundary import informative_grams, unseen_directions, well_determined
from skzinb._solver.problem.prior import LogPrior, Prior, penalised
from skzinb._solver.problem.prior_shapes import Spread
from skzinb._solver.problem.problem import Problem
from skzinb._solver.strength.dispersion_prior import is_determined, prior_on_constant, prior_on_part
from skzinb._solver.strength.maxima import Maxima, inflation_error
from skzinb._solver.strength.prior_width import PILOT_SD, choose_sd

# The data determine a zero part whose predictor has a standard error under this, as a root mean square.
_DETERMINED = 1.0
# With slopes, a mixture's average π must also be known to within this fraction of itself. Otherwise chance
# inflation passes, and its intervals are far too narrow.
_EVIDENT = 0.3
# A rough fit this far over those limits will not come under them.
_SLACK = 1.25
# A Newton step that moves the predictors by less than this needs no check that it gains.
_SHORT_STEP = 1.0
# Steps of the first look at the plain likelihood.
_TRIAL_STEPS = 6
# An ascent that stops earlier than this cannot tell a diverging coefficient from a weak one.
_DIVERGENCE_TOLERANCE = 1e-6
# With less information than this share of one event, a level may be diverging.
_SUSPECT = 0.02
# The zero part's predictor at which there is no inflation for any purpose.
_NO_INFLATION = -40.0


class Stabiliser:
    """Fits a stack of problems, under fixed smoothing, by the rule that ``problem.settings.prior`` names."""

    def __init__(self, problem: Problem, log_strengths: Array, tolerance: float) -> None:
        self.problem, self.log_strengths, self.tolerance = problem, log_strengths, tolerance
        self.maximiser, self.rule = Maximiser(problem, problem.penalty(log_strengths)), problem.settings.prior
        self.has_zero_part, self.is_mixture = "zero" in problem.layout, problem.layout.inflation is not None
        self.all = np.arange(self.problem.n_problems)
        # A response of zeros alone has nothing to shrink towards.
        self.empty = (self.problem.totals.response == 0) & self._may_diverge
        self.unit = self.problem.totals.observation_weight
        # The problems whose zero part is already known to need a prior.
        self.needs_prior = np.zeros(len(self.all), bool)

    def from_scratch(self) -> Maxima:
        """Fit with no start given."""
        problem, maximiser, totals = self.problem, self.maximiser, self.problem.totals
        # Elsewhere the plain likelihood is quick to climb, even if it has no top.
        needs_pilot = self.is_mixture or (problem.random and problem.layout.has_dispersion_part)
        if self.rule is None or not needs_pilot or problem.settings.n_starts is not None:
            return self.review(wide_search(maximiser, self.tolerance))
        if problem.random or totals.n_rows * problem.width * problem.n_problems < thresholds.SEVERAL_STARTS_CELLS:
            return self.anew(None)
        if maximiser.sample_share is not None:
            solution = maximiser.first_maximum(self.tolerance)
            trusted = one_start_suffices(problem, zero_coefficient_error(problem, solution))
            return self.review(solution, trusted & solution.converged)
        # Strong inflation shows within a few steps, and then needs neither a pilot nor other starts.
        steps = min(_TRIAL_STEPS, problem.settings.max_iter)
        solution = maximise(maximiser.objective, maximiser.start, tolerance=1.0, max_iter=steps)
        trusted = one_start_suffices(problem, zero_coefficient_error(problem, solution))
        maximiser.refine(solution, trusted.nonzero()[0], self.tolerance)
        return self.review(solution, trusted)

    def review(self, solution: Solution, plain: Array | bool = True, starts: Array | None = None) -> Maxima:
        """Keep those of the solutions that are ``plain`` maxima and determined, and fit the others anew."""
        if self.rule is None:
            return Maxima(solution, solution, self.log_strengths)
        kept = np.broadcast_to(plain, self.all.shape).copy()
        self._expose_divergence(solution, kept.nonzero()[0], self.all[kept], self.maximiser)
        if self.has_zero_part:
            determined = self._determined(solution) | self.empty
            # Only a mixture can have another maximum that the data do determine.
            self.needs_prior |= kept & solution.converged & ~determined & (not self.is_mixture)
            kept &= determined
        if self.problem.layout.has_dispersion_part:
            is_open = ~((is_determined(self.problem, solution) & (self.rule == "auto")) | self.empty)
            # A runaway dispersion may have taken the other parts along, so nothing of that fit is kept.
            self.needs_prior &= ~is_open
            kept &= ~is_open
        return self.anew(starts, solution, self.all[~kept])

    def anew(self, starts: Array | None, solution: Solution | None = None, problems: Array | None = None) -> Maxima:
        """Fit some problems, by default all, from one start each or from a few. ``solution`` has the other fits."""
        problems, sd = self.all if problems is None else problems, np.full((2, len(self.all)), np.inf)
        reference = solution
        if problems.size:
            starts = None if starts is None else starts[problems]
            estimates, references, sd[:, problems] = self._stabilise_parts(problems, starts)
            solution, reference = _merged(solution, problems, estimates), _merged(solution, problems, references)
        assert solution is not None and reference is not None
        priors: tuple[Prior, ...] = (self._zero_prior.with_sd(sd[0]),) if np.isfinite(sd[0]).any() else ()
        priors = (*priors, self._dispersion_prior.with_sd(sd[1])) if np.isfinite(sd[1]).any() else priors
        maxima = self._stabilise_dispersion(Maxima(solution, reference, self.log_strengths, priors))
        if not self._may_diverge or (held := self._stabilise_mean_part(maxima)) is maxima:
            return maxima
        # A truncated count can reach the same limit by its dispersion, once its mean part is held.
        return replace(self._stabilise_dispersion(held), separated=held.separated)

    def _stabilise_parts(self, problems: Array, starts: Array | None) -> tuple[Solution, Solution, Array]:
        """Return some problems' estimates, their reference fits, and the sd on the zero and the dispersion part."""
        problem, sd = self.problem, np.full((2, len(problems)), np.inf)
        if not problem.layout.has_dispersion_part:
            estimates, references, sd[0] = self._stabilise_zero_part(self.maximiser, problems, starts)
            return estimates, references, sd
        prior = self._dispersion_prior
        estimates, references, sd[0] = self._stabilise_zero_part(
            replace(self.maximiser, priors=(prior,)), problems, starts
        )
        of_data = references.information - LogPrior(problem, prior).normal_precision(problems)
        hopeful = is_determined(problem, replace(references, information=of_data), _SLACK) & (self.rule == "auto")
        sd[1] = prior.sd
        if (at := hopeful.nonzero()[0]).size:
            *plain, plain_sd = self._stabilise_zero_part(self.maximiser, problems[at], references.params[at])
            kept = is_determined(problem, plain[1])
            for fits, found in zip((estimates, references), plain, strict=True):
                fits.put(at[kept], found.take(kept))
            sd[0, at[kept]], sd[1, at[kept]] = plain_sd[kept], np.inf
        return estimates, references, sd

    def _stabilise_dispersion(self, maxima: Maxima) -> Maxima:
        """Add a prior to each problem whose constant dispersion runs away."""
        if (prior := prior_on_constant(self.maximiser, maxima)) is None:
            return maxima
        self.needs_prior[np.isfinite(prior.sd)] = False
        return self._with_prior(maxima, prior, None)

    def _with_prior(self, maxima: Maxima, prior: Prior, starts: Array | None) -> Maxima:
        """Refit the problems that have a further prior, and decide on their zero part again."""
        problems, sd = np.isfinite(prior.sd).nonzero()[0], np.full(len(self.all), np.inf)
        others = (prior, *(other for other in maxima.priors if other.level is None))
        sd = next((other.sd.copy() for other in maxima.priors if other.level is not None), sd)
        under_priors = replace(self.maximiser, priors=others)
        estimates, references, sd[problems] = self._stabilise_zero_part(under_priors, problems, starts)
        priors = (*others, self._zero_prior.with_sd(sd)) if np.isfinite(sd).any() else others
        solution, reference = (
            _merged(maxima.solution, problems, estimates),
            _merged(maxima.reference, problems, references),
        )
        return Maxima(solution, reference, self.log_strengths, priors)

    @property
    def _may_diverge(self) -> bool:
        """Whether zeros alone can draw the mean part to infinity."""
        return self.problem.family.link.unit_free and self.problem.family.support.has_zeros

    @cached_property
    def _mean_spread(self) -> Spread:
        return Spread.of(self.problem, MEAN)

    @cached_property
    def _zero_spread(self) -> Spread:
        return Spread.of(self.problem, ZERO)

    @cached_property
    def _zero_prior(self) -> Prior:
        return self._zero_spread.prior(PILOT_SD[ZERO])

    @cached_property
    def _dispersion_prior(self) -> Prior:
        return prior_on_part(self.maximiser)

    def _determined(self, solution: Solution, slack: float = 1.0) -> Array:
        """Say which fits determine their zero part, or nearly do if the limits are given some slack."""
        error = predictor_error(self.problem, ZERO, solution.information, self.unit) / slack
        determined = solution.converged & (error < _DETERMINED) & (self.rule == "auto")
        if self._may_step and (at := (determined & (error > _EVIDENT)).nonzero()[0]).size:
            determined[at] = inflation_error(self.problem, solution.take(at)) / slack < _EVIDENT
        return determined

    @property
    def _may_step(self) -> bool:
        return self.is_mixture and self.problem.parts[ZERO].width > 1

    def _expose_divergence(self, solution: Solution, at: Array, problems: Array, maximiser: Maximiser) -> None:
        """Go on, in place, from those rough solutions in which a coefficient may be diverging."""
        if self.tolerance <= _DIVERGENCE_TOLERANCE or not (at.size and self._may_diverge):
            return
        spreads = [self._mean_spread, *([self._zero_spread] if self.has_zero_part else [])]
        floors = (self.problem.embedded(spread.part, spread.matrix.scaled(-_SUSPECT * self.unit)) for spread in spreads)
        if (suspect := ~solution.information.take(at).plus(*floors).is_positive()).any():
            maximiser.refine(solution, at[suspect], TOLERANCE, problems[suspect])

    def _stabilise_zero_part(
        self, base: Maximiser, problems: Array, starts: Array | None
    ) -> tuple[Solution, Solution, Array]:
        """Return some problems' estimates, their reference fits, and the sd of each one's prior on the zero part."""
        sd, everyone = np.full(len(problems), np.inf), np.arange(len(problems))
        two_parts = self.has_zero_part
        maximiser = replace(base, priors=(*base.priors, self._zero_prior)) if two_parts else base
        tolerance = max(self.tolerance, ROUGH) if two_parts else self.tolerance
        if starts is None:
            pilot = short_search(maximiser, tolerance, problems)
        else:
            pilot = maximiser.maximise(starts, tolerance, problems)
        solution, reference = pilot.copy(), pilot.copy()
        weak = self._try_plain(base, problems, solution, reference) if two_parts else everyone[:0]
        if weak.size:
            sd[weak], nearby = choose_sd(base, self._zero_prior, pilot.take(weak), problems[weak])
            # The estimate and the reference fit share their steps.
            twice = Reindexed(base.objective, np.tile(problems[weak], 2))
            prior = self._zero_prior.with_sd(np.append(sd[weak], np.maximum(sd[weak], PILOT_SD[ZERO])))
            halves = zip(prior.sd.reshape(2, -1), (nearby, pilot.params[weak]), strict=True)
            starts = np.vstack([self._under(base, problems[weak], own).eased(at, problems[weak]) for own, at in halves])
            objective = penalised(twice, self.problem, [prior])
            ends = maximise(objective, starts, tolerance=self.tolerance, max_iter=self.problem.settings.max_iter)
            ends.n_iter += np.tile(pilot.n_iter[weak], 2)
            solution.put(weak, ends.take(np.arange(len(weak))))
            reference.put(weak, ends.take(len(weak) + np.arange(len(weak))))
        self._expose_divergence(solution, everyone, problems, self._under(base, problems, sd))
        return solution, reference, sd

    def _under(self, base: Maximiser, problems: Array, sd: Array) -> Maximiser:
        """Return the maximiser with these problems' priors on the zero part."""
        if np.isinf(sd).all():
            return base
        sds = np.full(len(self.all), np.inf)
        sds[problems] = sd
        return replace(base, priors=(*base.priors, self._zero_prior.with_sd(sds)))

    def _try_plain(self, base: Maximiser, problems: Array, solution: Solution, reference: Solution) -> Array:
        """Replace pilots, in place, by the plain maxima that the data determine. Return the positions of the others."""
        worthwhile, pilot = self.empty[problems].copy(), self._without_prior(solution, problems)
        if self.rule == "auto":
            # Only a likelihood that may end on a step takes long to maximise.
            worthwhile |= self._determined(solution, _SLACK) if self._may_step else True
            rest = ~worthwhile
            worthwhile[rest] = self._gains_nothing(base, solution.params[rest], pilot.value[rest], problems[rest])
        worthwhile &= ~self.needs_prior[problems]
        kept = worthwhile.copy()
        if worthwhile.any():
            plain, kept[worthwhile] = self._maximise_plain(base, pilot.take(worthwhile), problems[worthwhile])
            for fits in (solution, reference):
                fits.put(kept, plain.take(kept[worthwhile]))
        self.needs_prior[problems[~kept]] = True
        return (~kept).nonzero()[0]

    def _without_prior(self, pilot: Solution, problems: Array) -> Solution:
        """Return the pilots' plain values, and a Newton step towards the plain maxima, which reads no rows."""
        value, gradient, precision = LogPrior(self.problem, self._zero_prior).evaluate(pilot.params, problems)
        step = (pilot.information + precision.scaled(-1.0)).solve(-gradient[..., None])[..., 0]
        short = self.problem.metric.form(step) < _SHORT_STEP**2
        params = np.where(short[:, None], pilot.params + step, pilot.params)
        return replace(pilot, params=params, value=pilot.value - value, n_iter=pilot.n_iter + short)

    def _maximise_plain(self, base: Maximiser, pilot: Solution, problems: Array) -> tuple[Solution, Array]:
        """Maximise the plain likelihood from the pilots. Say which ends are determined or have no excess zeros."""
        plain = base.maximise(pilot.params, max(self.tolerance, ROUGH * self._may_step), problems)
        plain.n_iter += pilot.n_iter
        if self._may_step:
            at = (self._determined(plain, _SLACK) | self.empty[problems]).nonzero()[0]
            base.refine(plain, at, self.tolerance, problems[at])
        self._expose_divergence(plain, np.arange(len(problems)), problems, base)
        kept = self._determined(plain) | self.empty[problems]
        rest = (~kept).nonzero()[0]
        limit = rest[self._gains_nothing(base, plain.params[rest], plain.value[rest], problems[rest])]
        plain.params[limit], kept[limit] = self._uninflated(plain.params[limit]), True
        base.refine(plain, limit, self.tolerance, problems[limit])
        return plain, kept

    def _uninflated(self, params: Array) -> Array:
        out = params.copy()
        spread = self._zero_spread
        out[:, self.problem.layout["zero"]] = (_NO_INFLATION - spread.average_offset) * spread.constant
        return out

    def _gains_nothing(self, base: Maximiser, params: Array, value: Array, problems: Array) -> Array:
        """Say which fits, of these values, would be as likely with no structural zeros."""
        if not (len(problems) and self.is_mixture and self._zero_spread.has_constant):
            return np.zeros(len(problems), bool)
        return base.objective.value_and_gradient(self._uninflated(params), problems)[0] > value - 1e-6 * self.unit

    def _diverging(self, solution: Solution) -> dict[int, Array]:
        """Return the directions in which the mean part diverges, for each problem that has any."""
        problem, out = self.problem, {}
        doubtful = ~well_determined(problem, solution.information, solution.value) & np.isfinite(solution.value)
        for i in (doubtful & ~self.empty).nonzero()[0].tolist():
            gram = informative_grams(problem, solution.params[i], self.unit, i)[0][MEAN]
            if (directions := unseen_directions(problem, MEAN, gram)[problem.layout["mean"]]).size:
                out[i] = directions
        return out

    def _stabilise_mean_part(self, maxima: Maxima) -> Maxima:
        """Add a prior to each problem whose mean part diverges."""
        problem, solution, diverging = self.problem, maxima.solution, self._diverging(maxima.solution)
        if not (diverging or self.rule == "weak"):
            return maxima
        if self.rule == "weak":
            prior = self._mean_spread.prior(np.where(self.empty, np.inf, PILOT_SD[MEAN]))
        else:
            prior = self._mean_spread.prior_along(diverging, PILOT_SD[MEAN])
        if not (problems := np.isfinite(prior.sd).nonzero()[0]).size:
            return maxima
        # The likelihood is flat where it diverged, so one undamped step comes all the way back.
        _, gradient, precision = LogPrior(problem, prior).evaluate(solution.params[problems], problems)
        information = solution.information.take(problems) + precision + problem.ridge
        starts = solution.params[problems] + np.nan_to_num(information.solve(gradient[..., None])[..., 0])
        pilot = replace(self.maximiser, priors=(prior, *maxima.priors)).maximise(starts, ROUGH, problems)
        prior.sd[problems], starts = choose_sd(self.maximiser, prior, pilot, problems)

        separated = np.zeros((len(self.all), len(problem.parts[MEAN].sizes)), bool)
        for i, directions in diverging.items():
            separated[i] = problem.parts[MEAN].moved_by(directions)
        return replace(self._with_prior(maxima, prior, starts), separated=separated)


def _merged(whole: Solution | None, problems: Array, part: Solution) -> Solution:
    """Return a copy of a stack's solutions with some of them replaced."""
    if whole is None or len(problems) == len(whole.value):
        return part
    whole = whole.copy()
    whole.put(problems, part)
    return whole
