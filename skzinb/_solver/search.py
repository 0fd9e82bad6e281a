"""Find the highest maximum of each problem in a stack."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skzinb._core import Array
from skzinb._core.linalg import solve_positive
from skzinb._solver.grouped import NODE_COUNTS
from skzinb._solver.likelihood import NEGLIGIBLE
from skzinb._solver.mixture_starts import MixtureStarts, WideStarts, without_zero_part
from skzinb._solver.newton import Solution, maximise
from skzinb._solver.objective import Objective, Penalised, Secant
from skzinb._solver.problem import Problem
from skzinb._solver.rows import LocalRows
from skzinb._solver.starts import first_guess, flat_guess

_SAME_HEIGHT = 1e-3
_ROUGH = 1e-2
# Under the first of these standard errors of logit π, one start ends the search. Under the
# second, so does strong inflation.
_WELL_DETERMINED, _CLEAR = 0.125, 0.3
_MOST_ROWS_SEARCHED = 20_000
_MANY_GROUPS = 3000
# With this many dense columns or rows, steps on gradients alone save more than they lose.
_WIDE, _LONG, _SECANT_STEPS = 32, 200_000, 12


def _objective(problem: Problem, penalty: Array | None) -> Objective:
    return problem.likelihood if penalty is None else Penalised(problem.likelihood, penalty)


def compete(objective: Objective, starts: Array, owners: Array, tolerance: float, max_iter: int) -> Solution:
    """Climb from starts of shape (problems, rivals, p), and return each problem's best."""
    count, rivals, width = starts.shape
    ends = maximise(
        objective,
        starts.reshape(-1, width),
        owners.repeat(rivals),
        tolerance=tolerance,
        max_iter=max_iter,
        rivals=rivals,
    )
    # Of ends equally high, prefer a verified one.
    merit = ends.value + ends.converged * max(1e-5, tolerance) * np.nan_to_num(objective.unit(ends.value), posinf=0)
    return ends.take(merit.reshape(count, rivals).argmax(axis=1) + rivals * np.arange(count))


def keep_better(solution: Solution, at: Array, other: Solution) -> None:
    """Replace the solutions ``at`` by those of ``other`` that are higher."""
    margin = np.where(solution.converged[at] > other.converged, 1e-4, np.where(solution.converged[at], 1e-7, -1e-7))
    higher = other.value > solution.value[at] + margin
    solution.put(at[higher], other.take(higher))


def _from_scratch(problem: Problem, penalty: Array | None, tolerance: float, max_iter: int) -> Solution:
    objective, starts = _objective(problem, penalty), first_guess(problem, penalty)
    if problem.family.is_mixture:
        starts = MixtureStarts(problem, np.arange(problem.n_problems), starts).first()[:, 0]
    solution = maximise(objective, starts, tolerance=tolerance, max_iter=max_iter)
    if (failed := (~solution.converged).nonzero()[0]).size:
        again = maximise(objective, flat_guess(problem)[failed], failed, tolerance=tolerance, max_iter=max_iter)
        keep_better(solution, failed, again)
    return solution


def _sample_penalty(sample: Problem, penalty: Array | None, share: float) -> Array:
    """Add a weak ridge, which keeps a level that the sample lacks, or shows only zeros of, within reach."""
    ridge = sample.likelihood.metric[None] * (1e-1 * sample.likelihood.unit(np.ones(1)) * sample.family.unit_free)
    return ridge + (0 if penalty is None else penalty * share)


def _on_gradients(
    problem: Problem, penalty: Array | None, rough: Solution, share: float, tolerance: float, max_iter: int
) -> Solution:
    """Climb on from the solution for a share of the rows, with its information, until one exact pass should do."""
    guess, likelihood = rough.information[0] / share, problem.likelihood
    # The decrement of a negligible step. Each step divides it by about the sample's rows for each parameter.
    goal = (NEGLIGIBLE / 8) ** 2 * guess.trace() / likelihood.metric.diagonal().sum()
    goal *= share * problem.totals.n_rows / problem.width / np.max(likelihood.unit(rough.value / share))
    secant = Secant(_objective(problem, penalty), guess)
    return maximise(secant, rough.params, tolerance=max(goal, tolerance), max_iter=max_iter)


def _by_way_of_a_sample(problem: Problem, penalty: Array | None, tolerance: float, max_iter: int) -> Solution:
    """Do the early climbing on a sample, where it is cheap."""
    n_rows, enough = problem.totals.n_rows, max(3000, 40 * problem.width)
    share = min(max(enough, n_rows / 16), max(enough, 250_000)) / n_rows
    if problem.family.is_linear or (share > 0.25 and problem.rows.in_memory):
        return _from_scratch(problem, penalty, tolerance, max_iter)
    sample = problem.on(rows := problem.rows.sample(share))
    rough = _by_way_of_a_sample(sample, _sample_penalty(sample, penalty, min(share, 1)), 1.0, max_iter)
    start, steps = rough.params, 0
    dear = problem.family.unit_free and (rows.whole.designs[0].dense_width >= _WIDE or n_rows >= _LONG)
    dear = dear and problem.n_problems == 1 and isinstance(rough.information, np.ndarray)
    # Where the sample hardly determines π, its information is no guide.
    if dear and not (problem.family.is_mixture and _vagueness(sample, rough)[0] > _CLEAR):
        near = _on_gradients(problem, penalty, rough, min(share, 1), tolerance, min(_SECANT_STEPS, max_iter // 2))
        start, steps = near.params, near.n_iter[0]
    solution = maximise(_objective(problem, penalty), start, tolerance=tolerance, max_iter=max_iter - steps)
    solution.n_iter[:] += steps
    if (failed := (~solution.converged).nonzero()[0]).size and problem.rows.in_memory:
        keep_better(solution, failed, _from_scratch(problem, penalty, tolerance, max_iter).take(failed))
    return solution


def find_maximum(
    problem: Problem, penalty: Array | None, tolerance: float, max_iter: int, n_starts: int | None = None
) -> Solution:
    """Return the best solution of each problem. ``n_starts`` forces a search of about that size."""
    if problem.n_nodes:
        return _with_random_intercept(problem, penalty, tolerance, max_iter, n_starts)
    solution = _by_way_of_a_sample(problem, penalty, tolerance, max_iter)
    if not problem.family.is_mixture or n_starts == 1:
        return solution
    # A model that is wrong can have several sharp maxima at any n, so more rows earn no more trust.
    vagueness = _vagueness(problem, solution) * np.sqrt(max(problem.totals.n_rows / 1000, 1))
    doubtful = ~(vagueness < _WELL_DETERMINED) | ~solution.converged | (n_starts is not None)
    owners = np.flatnonzero(doubtful & (problem.totals.zeros > 0) & (problem.totals.response > 0))
    share = _MOST_ROWS_SEARCHED / problem.totals.n_rows
    if owners.size and share > 0.8 and problem.rows.in_memory:
        _search_widely(problem, penalty, solution, owners, tolerance, max_iter, n_starts)
    elif owners.size:
        sample = problem.on(problem.rows.sample(share))
        rough = find_maximum(sample, None if penalty is None else penalty * min(share, 1), _ROUGH, max_iter, n_starts)
        starts = np.stack([solution.params[owners], rough.params[owners]], axis=1)
        keep_better(solution, owners, compete(_objective(problem, penalty), starts, owners, tolerance, max_iter))
    return solution


def _vagueness(problem: Problem, solution: Solution) -> Array:
    """Return the standard error of logit π, as a root mean square over the rows and for each coefficient."""
    likelihood, span = problem.likelihood, problem.spans[1]
    information = solution.information / likelihood.unit(solution.value) + 1e-9 * likelihood.metric
    inverse = solve_positive(information, np.eye(problem.width, span.stop - span.start, -span.start))[:, span]
    variance = (inverse * problem.parts[1].gram).sum(axis=(1, 2))
    return np.sqrt(np.nan_to_num(variance, nan=np.inf) / (span.stop - span.start))


def _planes_worth_trying(width: int) -> int:
    """More columns allow more planes, but past ten each climb is dear and the best is out of reach."""
    return min(max(2 * (width - 1), 4 * (width - 3)), 16) if width <= 10 else 6


def _search_widely(
    problem: Problem,
    penalty: Array | None,
    solution: Solution,
    owners: Array,
    tolerance: float,
    max_iter: int,
    n_starts: int | None,
) -> None:
    """Improve the solutions of some problems in place."""
    objective, plain, width = _objective(problem, penalty), without_zero_part(problem), len(problem.parts[1].gram)
    others = np.delete(np.arange(problem.width), problem.spans[1])
    own_penalty = None if penalty is None else penalty[:, others[:, None], others]
    counts = maximise(_objective(plain, own_penalty), first_guess(plain, own_penalty)[owners], owners, tolerance=1.0)
    bases = np.zeros((len(owners), problem.width))
    bases[:, others] = counts.params
    before = solution.value[owners]
    # Inflation that gains much on the plain count model is not outdone by a few zeros in a corner.
    strong = (before - counts.value) / objective.unit(before) > 8 + 4 * width
    strong &= (_vagueness(problem, solution)[owners] < _CLEAR) & (n_starts is None)
    # With few rows that settles it. With many, a wrong model's other maxima are worth a smaller search.
    keep = ~strong | (problem.totals.n_rows > 2000)
    owners, bases, before, strong = owners[keep], bases[keep], before[keep], strong[keep]
    if not owners.size:
        return
    size = _planes_worth_trying(width) if n_starts is None else n_starts // 3 * (width > 1)
    typical = MixtureStarts(problem, owners, bases).typical()
    makers = [WideStarts(problem, owners[i : i + 1], bases[i : i + 1]) for i in range(len(owners) if size else 0)]

    def climb(starts: dict[int, Array]) -> None:
        for rivals in {own.shape[1] for own in starts.values()}:
            which = [i for i, own in starts.items() if own.shape[1] == rivals]
            # The best so far runs along, so that starts which join it or cannot catch it stop early.
            stack = np.hstack([solution.params[owners[which], None], np.vstack([starts[i] for i in which])])
            keep_better(solution, owners[which], compete(objective, stack, owners[which], tolerance, max_iter))

    starts = {i: typical[i : i + 1] for i in range(len(owners))}
    for i, maker in enumerate(makers):
        starts[i] = np.hstack([starts[i], maker.many(min(size, 5) if strong[i] else size)])
    climb(starts)
    # Where the search has just gained, or ended on a steep fit, a neighbour may be higher still.
    again = _vagueness(problem, solution)[owners] > 2
    for _ in range(3 if width > 2 and size else 0):
        again, before = again | (solution.value[owners] > before + _SAME_HEIGHT), solution.value[owners]
        climb({i: makers[i].around(solution.params[owners[i]], size) for i in np.flatnonzero(again).tolist()})
        again[:] = False


def _with_random_intercept(
    problem: Problem, penalty: Array | None, tolerance: float, max_iter: int, n_starts: int | None
) -> Solution:
    fixed, owners = replace(problem, n_nodes=0), np.arange(problem.n_problems)
    own_penalty = None if penalty is None else penalty[:, :-1, :-1]
    plain = find_maximum(fixed, own_penalty, _ROUGH, max_iter, n_starts).params
    starts = plain[:, None].copy()
    if problem.family.is_mixture:
        # The groups may explain zeros that the plain fit took for structural, or the reverse.
        sample = fixed.on(fixed.rows.sample(20_000 / fixed.totals.n_rows))
        starts = np.concatenate(
            [starts, MixtureStarts(sample, owners, first_guess(sample, own_penalty)).typical()], axis=1
        )
    if problem.family.has_alpha:
        starts[..., -1] = np.maximum(0.7 * np.abs(starts[..., -1]), 0.1)
    starts = np.concatenate([starts, np.full((*starts.shape[:2], 1), 0.6)], axis=2)
    if starts.shape[1] > 1:
        coarse = _objective(replace(problem, n_nodes=5), penalty)
        starts = compete(coarse, starts, owners, _ROUGH, max_iter).params[:, None]
    return compete(
        _objective(problem, penalty), _nearer(problem, penalty, starts, max_iter), owners, tolerance, max_iter
    )


def _nearer(problem: Problem, penalty: Array | None, starts: Array, max_iter: int) -> Array:
    """With many groups, climb on a sixteenth of them first."""
    whole = problem.rows.local("random_intercept").whole
    if problem.n_problems > 1 or whole.groups is None or whole.groups[-1] < _MANY_GROUPS or whole.n_rows < _LONG // 4:
        return starts
    sample = problem.on(LocalRows(whole.take(np.flatnonzero(whole.groups % 16 == 0))))
    rough = maximise(
        _objective(sample, _sample_penalty(sample, penalty, 1 / 16)), starts[0], tolerance=1.0, max_iter=max_iter
    )
    # σ = 0 is a stationary point, which the other groups could not leave.
    return rough.params[None] if rough.converged[0] and abs(rough.params[0, -1]) > 0.1 else starts


def with_enough_nodes(
    problem: Problem, solution: Solution, penalty: Array | None, max_iter: int
) -> tuple[Problem, Solution]:
    """Add quadrature nodes until more of them move neither the log-likelihood nor its maximum."""
    for n_nodes in NODE_COUNTS[1:]:
        finer = replace(problem, n_nodes=n_nodes)
        refined = maximise(_objective(finer, penalty), solution.params, tolerance=1e-8, max_iter=max_iter)
        settled = np.abs(refined.value - solution.value).max() < 1e-3 + 1e-7 * np.abs(solution.value).max()
        problem, solution = finer, replace(refined, n_iter=refined.n_iter + solution.n_iter)
        if settled:
            break
    return problem, solution
