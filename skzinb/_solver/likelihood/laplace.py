"""Any family's likelihood with any normal random effects, by Laplace's approximation."""

from __future__ import annotations

from collections import defaultdict, deque
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from skzinb._core import Array, for_problems, thresholds
from skzinb._core.information import DenseInformation, Information
from skzinb._core.linalg import cholesky, whiten
from skzinb._core.threads import thread_map
from skzinb._families import Derivatives, Family, Layout
from skzinb._solver.likelihood.expansion import Expansion
from skzinb._solver.likelihood.modes import MODE_TOLERANCE, NO_MODE, Conditional, RandomDesign
from skzinb._solver.likelihood.rows import Block, Rows
from skzinb._solver.likelihood.sums import Likelihood
from skzinb._solver.likelihood.totals import Totals

# No Λ is evaluated nearer than this to singular, so that it can be inverted.
_SMALLEST_DIAGONAL = 1e-12
# Each problem remembers this many points, for the ascents that it has side by side.
_REMEMBERED = 4
# Within this squared distance in the metric, a mode's first derivatives predict it.
_NEAR = 0.1
# Between these squared lengths in standard errors, a step's secant is neither rounding nor a change of curvature.
_SECANT_LENGTHS = 1e-9, 10.0
# A mode may be off by this share of the last step, in the Newton decrement, which the next step will not notice.
_MODE_SHARE, _LOOSEST_MODE = 1e-7, 1e-3
# The gradient is differenced over this many standard errors, and at most this far in the metric.
_ERRORS_DIFFERENCED, _LONGEST_DIFFERENCE = 1e-3, 1e-4


class _Visit(NamedTuple):
    """What one evaluation leaves to the next, in working parameters."""

    params: Array
    effects: Array
    slopes: Array
    triangles: list[Array]
    gradient: Array
    # ``Expansion.information``, and what the steps so far have shown it to lack.
    information: Array
    correction: Array


class _Prepared:
    """Some rows, ready for many evaluations."""

    def __init__(self, block: Block, layout: Layout) -> None:
        assert block.random is not None
        (self.block,), self.design = block.packed([slice(0, block.n_rows)]), RandomDesign(block, layout.random)
        terms = zip(layout.random, self.design.terms, strict=True)
        self.columns = [effect.basis.T @ block.random[slots] for effect, slots in terms]
        designs = self.block.designs
        self.matrices = [np.ascontiguousarray(d.toarray()) if d.dense_width == d.width else d.tocsr() for d in designs]


class LaplaceLikelihood(Likelihood):
    """The likelihood of a layout with random effects.

    Its value and gradient are exact. Its information is close enough to climb by, and secants correct it on the way;
    ``precise`` makes that exact too. Each evaluation starts from the mode of an earlier one.
    """

    noise = 1e-7

    def __init__(self, family: Family, layout: Layout, rows: Rows, totals: Totals, metric: Information) -> None:
        super().__init__(family, layout, rows, totals, metric)
        self.knows_negligible, self._is_precise = False, False
        self._visits: dict[int, deque[_Visit]] = defaultdict(partial(deque, maxlen=_REMEMBERED))
        self._prepared = _Prepared(rows.local("A random effect").whole, layout)
        # Under REML, the smoothing penalty among the coefficients.
        self._restriction: Array | None = None

    def precise(self) -> Self:
        out = copy(self)
        out._is_precise = True
        return out

    def restricted(self, penalty: Information | None) -> Self:
        """Return a normal model's likelihood with the coefficients integrated out too, under any penalty."""
        out, width = copy(self), self.layout.n_coefficients
        out._restriction = np.zeros((width, width)) if penalty is None else penalty.dense()[:width, :width]
        out._visits = defaultdict(partial(deque, maxlen=_REMEMBERED), {0: copy(self._visits[0])})
        return out

    def __copy__(self) -> Self:
        # A plain copy would go through ``__getstate__``, and lose the rows.
        out = object.__new__(type(self))
        vars(out).update(vars(self))
        return out

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("_prepared", "_visits")}

    def _triangles(self, params: Array) -> list[Array]:
        out = [effect.triangle(params[span]) for effect, span in self.layout.random_spans]
        for triangle in out:
            diagonal = triangle.diagonal()
            np.fill_diagonal(triangle, np.copysign(np.maximum(np.abs(diagonal), _SMALLEST_DIAGONAL), diagonal))
        return out

    def _expand(
        self, rows: _Prepared, arguments: Array, problem: int, starts: list[Array], tolerance: float = MODE_TOLERANCE
    ) -> Expansion | None:
        block, triangles = rows.block, self._triangles(arguments[0])
        fixed, y = [eta[0] for eta in self.predictors(block, arguments)], for_problems(block.y, [problem])[0]
        loadings = [row for triangle, z in zip(triangles, rows.columns, strict=True) for row in triangle.T.dot(z)]
        conditional = Conditional(self.family, block, y, rows.design, fixed, loadings)
        if (mode := conditional.mode(starts, tolerance)) is None:
            return None
        repeats = None if block.repeats is None else for_problems(block.repeats, [problem])[0]
        return Expansion(self.layout, conditional, mode, triangles, rows.columns, rows.matrices, repeats)

    def _nearest(self, params: Array, problem: int) -> _Visit | None:
        visits = reversed(self._visits[problem])
        return min(visits, key=lambda visit: self.metric.form(params - visit.params), default=None)

    def _starts(self, params: Array, visit: _Visit | None) -> list[Array]:
        """Return where the mode may be: where its derivatives point, and after a long step where it was, or at 0."""
        if visit is None:
            return []
        step, span = params - visit.params, self.layout["random"]
        predicted = visit.effects + visit.slopes @ step
        if self.metric.form(step) < _NEAR and np.abs(step[span]).max() < np.abs(visit.params[span]).max() / 4:
            return [predicted]
        unmoved = np.empty(len(predicted))
        for term, (now, before) in enumerate(zip(self._triangles(params), visit.triangles, strict=True)):
            at = self._prepared.design.span(term)
            unmoved[at] = (np.linalg.solve(now, before) @ visit.effects[at].reshape(len(now), -1)).ravel()
        return [predicted, unmoved, *[np.zeros(len(predicted))] * bool(self.metric.form(step) > _NEAR)]

    def expansion(self, params: Array) -> Expansion:
        """Return a single problem's expansion at its estimate."""
        starts = self._starts(params, self._nearest(params, 0))
        return _found(self._expand(self._prepared, self.arguments(params[None])[0], 0, starts))

    def _evaluate(
        self, params: Array, problem: int, starts: list[Array], tolerance: float, *, curved: bool
    ) -> tuple[Any, ...] | None:
        """Return the expansion with its value, its gradient and any information, in working parameters."""
        arguments, jets = self.arguments(params[None])
        if (found := self._expand(self._prepared, arguments, problem, starts, tolerance)) is None:
            return None
        value, gradient = np.array([found.value]), found.gradient[None]
        if self._restriction is not None:
            root = whiten(found.coefficient_information + self._restriction)
            value += np.log(root.diagonal()).sum() + len(root) * np.log(2 * np.pi) / 2
            gradient[0, self.layout.scalars] -= np.tensordot(found.coefficient_information_slopes(), root @ root.T) / 2
        sums = value, gradient, *([DenseInformation(found.information[None])] if curved else [])
        value, gradient, *information = self._completed(arguments, jets, np.array([problem]), *sums)
        return found, value[0], gradient[0], *(matrix.dense()[0] for matrix in information)

    def mode_slopes(self, found: Expansion, params: Array) -> Array:
        """Return the derivatives of the mode in the working parameters."""
        jets = self.arguments(params[None])[1]
        return found.slopes * np.concatenate([np.ones(self.layout.n_coefficients), *(jet[1] for jet in jets)])

    def _member(self, params: Array, problem: int, *, curved: bool) -> tuple[Any, ...]:
        """Return one member's value, gradient and information."""
        last = self._nearest(params, problem)
        tolerance = _mode_tolerance(params, last) if curved and not self._is_precise else MODE_TOLERANCE
        if (evaluated := self._evaluate(params, problem, self._starts(params, last), tolerance, curved=curved)) is None:
            return -np.inf, np.zeros(len(params)), np.full((len(params),) * 2, np.nan)
        if not curved:
            return *evaluated[1:], np.nan
        found, value, gradient, information = evaluated
        slopes = self.mode_slopes(found, params)
        visit = _Visit(params, found.effects, slopes, found.triangles, gradient, information, 0 * information)
        if self._is_precise:
            exact = self._differenced(visit._replace(effects=found.mode.effects), problem)
            visit = visit._replace(correction=exact - information)
        elif last is not None and self.metric.form(params - last.params) < _NEAR:
            visit = visit._replace(correction=_corrected(last, visit))
        if np.isfinite(value + visit.correction.sum()):
            self._visits[problem].append(visit)
        return value, gradient, information + visit.correction

    def _differenced(self, visit: _Visit, problem: int) -> Array:
        """Return the information from differences of the gradient. Over so short a step the mode moves linearly."""
        layout, out = self.layout, visit.information.copy()
        # A normal model's information is exact among the coefficients. Among very many, it is left nearly so.
        first = layout.n_coefficients
        first *= self.family.is_normal or first > thresholds.DIFFERENCED_COEFFICIENTS
        errors = np.abs(visit.information.diagonal()) ** -0.5
        steps = np.fmin(_ERRORS_DIFFERENCED * errors, _LONGEST_DIFFERENCE / np.sqrt(self.metric.diagonal()))

        def row(at: int) -> Array:
            params, start = visit.params.copy(), visit.effects + visit.slopes[:, at] * steps[at]
            params[at] += steps[at]
            moved = self._evaluate(params, problem, [start], np.inf, curved=False)
            return visit.information[at] if moved is None else (visit.gradient - moved[2]) / steps[at]

        apply = thread_map if self.totals.n_rows > thresholds.LIGHT_ROWS else map
        out[first:] = list(apply(row, range(first, layout.width)))
        out[:first, first:] = out[first:, :first].T
        return (out + out.T) / 2

    def _sums(self, params: Array, problems: Array, curved: bool) -> tuple[Any, ...]:
        members = map(partial(self._member, curved=curved), params.copy(), problems.tolist())
        values, gradients, information = zip(*members, strict=True)
        return np.array(values), np.array(gradients), *([DenseInformation(np.array(information))] if curved else [])

    def row_derivatives(self, block: Block, arguments: Array, problems: Array) -> Derivatives:
        # A block holds whole independent units, so it can be expanded alone.
        found = _found(self._expand(_Prepared(block, self.layout), arguments, problems.item(), []))
        rows, weights = found.mode.rows, block.filled(block.weights)[None]
        information = {key: values / weights for key, values in rows.information.items()}
        return Derivatives(rows.value / weights, [score / weights for score in found.row_scores()], information)


def _mode_tolerance(params: Array, last: _Visit | None) -> float:
    if last is None:
        return _LOOSEST_MODE
    step = params - last.params
    return min(MODE_TOLERANCE + _MODE_SHARE * abs(step @ last.information @ step), _LOOSEST_MODE)


def _found(expansion: Expansion | None) -> Expansion:
    if expansion is None:
        raise ValueError(NO_MODE)
    return expansion


def _corrected(last: _Visit, visit: _Visit) -> Array:
    """Return the last correction, changed as little as will make it explain how the gradient fell (Dennis's update)."""
    step, average = visit.params - last.params, (last.information + visit.information) / 2
    direction = average @ step
    if not _SECANT_LENGTHS[0] < (curvature := direction @ step) < _SECANT_LENGTHS[1]:
        return last.correction * (curvature < _SECANT_LENGTHS[1])
    miss = last.gradient - visit.gradient - direction - last.correction @ step
    direction /= curvature
    change = np.outer(miss - direction * (miss @ step) / 2, direction)
    out = last.correction + change + change.T
    # A secant across a weak direction can say far too much about a strong one.
    return out * (cholesky(visit.information + out) is not None and cholesky(4 * visit.information - out) is not None)
