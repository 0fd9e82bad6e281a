"""Select the terms of a Gaussian mixed model by SCAD, and tune the penalty."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.information import DenseInformation, Information
from skzinb._core.linalg import solve_positive, whiten
from skzinb._core.terms import ScadPenalty, Term
from skzinb._core.threads import row_slices, thread_map
from skzinb._families import MEAN
from skzinb._families.glm import Gaussian
from skzinb._solver.problem.problem import Coordinates, Settings
from skzinb._solver.record.effects import Effects, TermEffects
from skzinb._solver.record.fit import Fit, Observed
from skzinb._solver.selection.mixed import CrossProducts, Subjects, by_likelihood, by_moments, residual_combination
from skzinb._solver.selection.scad import ScadProblem

_PATH_LENGTH = 40
# A wiggly curve gains nothing from its first few knots.
_PATIENCE = 4
_MAX_ITER = 200_000
# Strengths, their criteria and their parameters.
Path = tuple[Array, Array, Array]


class Aliased(Exception):
    """A block of columns is spanned by the ones before it."""

    def __init__(self, block: int) -> None:
        self.block = block


@dataclass(frozen=True)
class Components:
    """Δ = D / σ², and σ²."""

    ratio: Array
    variance: float
    converged: bool = True


class Candidate:
    """One design, in columns where a block's norm is the root mean square of its term.

    Parameters
    ----------
    rows : ndarray of shape (p + 1, rows)
        The columns and then y. It is changed in place.
    terms : sequence of Term
        The first is the unpenalised baseline, which may be empty; the other terms are
        measured beyond it, so that shifting a column changes nothing.
    method : str or Components
        How the variance components are estimated, or their values.
    """

    def __init__(self, rows: Array, terms: Sequence[Term], subjects: Subjects, method: Any) -> None:
        widths, penalties = [term.width for term in terms], [item for term in terms for item in term.penalties]
        self.penalty = next((penalty for penalty in penalties if isinstance(penalty, ScadPenalty)), ScadPenalty())
        self.observed = Observed(float(len(y := rows[-1])), len(y), float(len(y)), y.mean(), np.mean(y == 0))
        self.n, self.free, self.subjects, self.method = rows.shape[1], widths[0], subjects, method
        self.blocks = np.repeat(np.arange(len(widths)), widths)
        if len(rows) > self.n:
            raise Aliased(self.blocks[self.n - 1])
        free, shift, least = self.free, np.eye(len(rows)), thresholds.THREADED_PIECES
        pieces = [rows[:, some] for some in row_slices(self.n, thresholds.LIGHT_ROWS // 2)]
        gram = raw = np.sum(list(thread_map(lambda piece: piece @ piece.T, pieces, least)), axis=0)

        def shifted(piece: Array) -> Array:
            piece[free:] += shift[:free, free:].T @ piece[:free]
            return piece @ piece.T

        if free:
            shift[:free, free:] = -solve_positive(raw[:free, :free], raw[:free, free:])
            gram = np.sum(list(thread_map(shifted, pieces, least)), axis=0)
        self._check_rank(gram[:-1, :-1], raw.diagonal()[:-1])
        edges = np.cumsum([0, *widths])
        scales = [whiten(gram[a:b, a:b] / self.n) for a, b in pairwise(edges)]
        scale = block_diag(*scales, 1)
        self._unscaled, self._scale = rows, scale
        self.combinations, self.origin = (shift @ scale)[:-1, :-1], -shift[:-1, -1]
        self.products = CrossProducts(subjects, scale.T @ gram @ scale, subjects.sums(rows) @ scale)

    @cached_property
    def rows(self) -> Array:
        """The working columns and y, which only cross-validation needs."""
        return self._scale.T @ self._unscaled

    def _check_rank(self, gram: Array, squares: Array) -> None:
        factor, failure = lapack.dpotrf(np.nan_to_num(gram), lower=1)
        lost = factor.diagonal() ** 2 <= 1e-9 * gram.diagonal() + 1e-22 * squares
        if failure:
            lost[failure - 1] = True
        if lost.any():
            raise Aliased(self.blocks[lost.argmax()])

    def active(self, params: Array) -> Array:
        return (params != 0) | (self.blocks == 0)

    def components(self, active: Array, tolerance: float) -> Components:
        """Estimate the variance components with the active columns in the model."""
        if isinstance(self.method, Components):
            return self.method
        products = self.products.select(active)
        if self.method == "independence":
            combination = residual_combination(products.total)
            squares = max(combination @ products.total @ combination, 1e-14 * products.total[-1, -1])
            return Components(np.zeros((len(self.subjects.random),) * 2), squares / (self.n - active.sum()))
        if self.method == "moments":
            return Components(*by_moments(products, tolerance))
        return Components(*by_likelihood(products, tolerance, restricted=self.method == "reml"))

    def tune(self, strengths: Array | None, criterion: str, basis: Array | None = None) -> Path:
        """Score some strengths, by default a whole path, under the variance components of the ``basis`` columns."""
        model = Weighted(self, self.components(np.ones(len(self.blocks), bool) if basis is None else basis, 1e-2))
        if strengths is None:
            strengths = np.geomspace(max(1.01 * model.scad.largest_strength, 1 / self.n), 0.02 / self.n, _PATH_LENGTH)
        params = model.solve(strengths, 0.03 / np.sqrt(self.n), 2000)[0]
        if criterion == "cv":
            squares = self._left_out_squares(model, params, strengths)
            return strengths, self.n * np.log(squares / self.n) + model.log_determinant, params
        combinations = np.column_stack([-params, np.ones(len(params))])
        squares = np.maximum(np.vecdot(combinations @ model.products, combinations), 1e-14 * model.products[-1, -1])
        active = self.active(params)
        members = np.eye(self.blocks.max() + 1)[self.blocks[self.free :]]
        terms = np.count_nonzero(active[:, self.free :] @ members, axis=1)
        # The extended BIC also charges for the search among the terms.
        charge = np.log(self.n) * active.sum(axis=1) + 2 * np.log(max(self.blocks.max(), 1)) * terms
        return strengths, self.n * np.log(squares / self.n) + model.log_determinant + charge, params

    def _left_out_squares(self, model: Weighted, path: Array, strengths: Array) -> Array:
        """Predict each subject from the others, holding the selected terms and the variance components."""
        rows, sizes = self.subjects.whitened(model.components.ratio, self.rows), self.subjects.sizes
        order, starts = np.argsort(self.subjects.codes, kind="stable"), np.cumsum(sizes) - sizes
        batches = [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
        out = np.zeros(len(path))
        for i, (params, strength) in enumerate(zip(path, strengths, strict=True)):
            active = self.active(params)
            half = rows[:-1][active].T @ whiten(model.penalised_curvature(params, strength, active))
            residuals = rows[-1] - params @ rows[:-1]
            for at in batches:
                left_out, errors = half[at], residuals[at, None]
                if at.shape[1] <= left_out.shape[2]:
                    errors = solve_positive(np.eye(at.shape[1]) - left_out @ left_out.mT, errors)
                else:
                    remaining = np.eye(left_out.shape[2]) - left_out.mT @ left_out
                    errors = errors + left_out @ solve_positive(remaining, left_out.mT @ errors)
                out[i] += (errors**2).sum()
        return np.nan_to_num(out, nan=np.inf) + 1e-14 * model.products[-1, -1]

    def finish(self, strength: float, params: Array, n_variances: int) -> tuple[Fit, Components, Information]:
        """Alternate the variance components and the penalised fit until the selected terms rest.

        Returns the fit, whose bread has no scale, with its variance components and its sandwich covariance.
        """
        total = 0
        for _ in range(20):
            active = self.active(params) | (not strength)
            model = Weighted(self, self.components(active, 1e-9))
            (params,), n_iter = model.solve(np.array([strength]), 1e-10, _MAX_ITER, params)
            total += n_iter
            if np.array_equal(active, self.active(params) | (not strength)):
                break
        active = self.active(params) | (not strength)
        ratio, subjects = model.components.ratio, self.subjects
        residuals = (self._scale @ np.append(-params, 1)) @ self._unscaled
        effects = subjects.effects(ratio, residuals)
        conditional = residuals - subjects.fitted(effects)
        bread = np.zeros((len(params),) * 2)
        bread[np.ix_(active, active)] = np.linalg.inv(model.penalised_curvature(params, strength, active))
        count = len(subjects.sizes)
        scores = Subjects(subjects.codes, conditional[None]).sums(self._unscaled[:-1])[:, 0]
        half = scores @ (self._scale[:-1, :-1] @ bread)
        sandwich = half.T @ half * (count / max(count - 1, 1) * (self.n - 1) / (self.n - active.sum()))

        working, no_directions = params + np.linalg.solve(self.combinations, self.origin), np.zeros((len(params), 0))
        loglik = gaussian_loglik(subjects, model.components, residuals)
        fit = Fit(
            family=Gaussian("identity"),
            # The working columns have a root mean square of 1, which tells that of the user's.
            coordinates=Coordinates(
                (self.combinations,), (np.linalg.norm(np.linalg.inv(self.combinations), axis=0),), 0
            ),
            settings=Settings(),
            observed=self.observed,
            params=self.combinations @ working * (np.bincount(self.blocks, active) > 0)[self.blocks] + 0.0,
            working=working,
            bread=DenseInformation(bread @ model.products[:-1, :-1] @ bread),
            value=loglik,
            loglik=loglik,
            df=int(active.sum()) + n_variances,
            converged=model.components.converged and n_iter < _MAX_ITER,
            n_iter=total,
            aliased=no_directions,
            diverging=no_directions,
            at_zero=np.zeros(len(params), bool),
            effects=Effects((TermEffects(MEAN, effects),)),
        )
        return fit, model.components, DenseInformation(sandwich)


def choose(candidates: Iterator[Candidate], strength: float | None, criterion: str) -> tuple[int, Candidate, Path]:
    """Return the best of ever larger candidates, with its position and path. ``strength`` fixes λ."""
    strengths, first = None if strength is None else np.array([strength], float), next(candidates)
    position, best, path = 0, first, first.tune(strengths, criterion)
    # A design that the data cannot support ends the search.
    with suppress(Aliased):
        for at, candidate in enumerate(candidates, 1):
            tried = candidate.tune(strengths, criterion)
            if tried[1].min() < path[1].min():
                position, best, path = at, candidate, tried
            elif at - position == _PATIENCE:
                break
    if strength is None:
        # The chosen model's variance components are less noisy than the full one's.
        path = best.tune(None, criterion, best.active(path[2][best_strength(path[1])]))
    return position, best, path


def best_strength(scores: Array) -> int:
    """Return the position of the best score; of equally good strengths, the weakest shrinks least."""
    return int(np.flatnonzero(scores <= scores.min() + 1e-6)[-1])


def gaussian_loglik(subjects: Subjects, components: Components, residuals: Array) -> float:
    """Return the log-likelihood of residuals from the fixed part."""
    conditional = residuals - subjects.fitted(subjects.effects(components.ratio, residuals))
    spread = len(residuals) * np.log(2 * np.pi * components.variance) + subjects.shrinkers(components.ratio)[1]
    return float(-(spread + residuals @ conditional / components.variance) / 2)


class Weighted:
    """A candidate's weighted sum of squares under given variance components."""

    def __init__(self, candidate: Candidate, components: Components) -> None:
        self.components, self.free = components, candidate.free
        self.products, self.log_determinant = candidate.products.weighted(components.ratio)
        free = self.free
        # The baseline follows the other coefficients in closed form.
        self.follow = np.linalg.solve(self.products[:free, :free], self.products[:free, free:])
        rest = self.products[free:, free:] - self.products[free:, :free] @ self.follow
        # In these units λ has none, and a coefficient's standard error is about 1 / √n.
        self.weight = np.trace(rest[:-1, :-1]) / max(len(rest) - 1, 1) or 1.0
        self.unit = np.sqrt(components.variance * candidate.n / self.weight) or 1.0
        curvature, target = rest[:-1, :-1] / self.weight, rest[:-1, -1] / self.weight / self.unit
        self.scad = ScadProblem(curvature, target, candidate.blocks[free:] - 1, candidate.penalty)

    def solve(self, strengths: Array, tolerance: float, max_iter: int, start: Array | None = None) -> tuple[Array, int]:
        """Return all the parameters at each strength, and the iterations taken."""
        if strengths.any():
            scaled = None if start is None else start[self.free :] / self.unit
            tolerance *= 1 + np.abs(self.scad.target).max() * 1e-3
            params, n_iter = self.scad.solve(strengths, tolerance, max_iter, scaled)
        else:
            params, n_iter = self.scad.unpenalised[None], 1
        params = params * self.unit
        return np.hstack([self.follow[:, -1] - params @ self.follow[:, :-1].T, params]), n_iter

    def penalised_curvature(self, params: Array, strength: float, active: Array) -> Array:
        """Return X'R⁻¹X plus the penalty's local quadratic, on the non-zero coefficients."""
        ridge = np.zeros(len(params))
        if strength:
            ridge[self.free :] = self.weight * self.scad.ridge(params[self.free :] / self.unit, strength)
        return (self.products[:-1, :-1] + np.diag(ridge))[np.ix_(active, active)]
