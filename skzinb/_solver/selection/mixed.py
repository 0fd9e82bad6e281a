"""Gaussian mixed models from cross-products that are formed once.

A subject's rows have covariance σ² R with R = I + W Δ W'. By Woodbury's identity, all that is
needed of R comes from each subject's small W'W and W'[X y].
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array, cached_property, thresholds
from skzinb._core.information import DenseInformation
from skzinb._core.threads import row_slices, thread_map
from skzinb._solver.optimiser.newton import maximise
from skzinb._solver.optimiser.objective import Evaluation, Objective, plain_metric


@dataclass(frozen=True)
class Subjects:
    """Who each row belongs to, and the design W of the random effects, with shape (q, rows)."""

    codes: Array
    random: Array

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    def sums(self, columns: Array) -> Array:
        """Return each subject's W'C, with shape (subjects, q, columns)."""

        def total(rows: slice) -> tuple[int, Array]:
            # Where a subject's rows are together, a block meets few subjects.
            codes = self.codes[rows] - (first := self.codes[rows].min())
            sums = [[np.bincount(codes, w * column) for w in self.random[:, rows]] for column in columns[:, rows]]
            return first, np.array(sums)

        out = np.zeros((len(self.sizes), len(self.random), len(columns)))
        for first, sums in thread_map(total, row_slices(len(self.codes), max(2 * thresholds.LIGHT_ROWS, len(out)))):
            out[first : first + sums.shape[2]] += sums.T
        return out

    @cached_property
    def gram(self) -> Array:
        return self.sums(self.random)

    @cached_property
    def spectrum(self) -> tuple[Array, int]:
        """Each W'W's pseudo-inverse, and the rows left over once every subject has its own fit."""
        values, vectors = np.linalg.eigh(self.gram)
        seen = values > 1e-10 * values[:, -1:]
        inverse = (vectors * np.where(seen, 1 / values, 0)[:, None]) @ vectors.mT
        return inverse, len(self.codes) - int(seen.sum())

    def shrinkers(self, ratio: Array) -> tuple[Array, float]:
        """Return each subject's (I + W'W Δ)⁻¹, and log |R|."""
        inner = np.eye(len(ratio)) + self.gram @ ratio
        if len(ratio) == 1:
            return 1 / inner, float(np.log(inner).sum())
        return np.linalg.inv(inner), float(np.linalg.slogdet(inner)[1].sum())

    def effects(self, ratio: Array, residuals: Array) -> Array:
        """Return the predicted random effects, with shape (subjects, q)."""
        return (ratio @ self.shrinkers(ratio)[0] @ self.sums(residuals[None]))[..., 0]

    def fitted(self, effects: Array) -> Array:
        return np.vecdot(self.random.T, effects[self.codes])

    def whitened(self, ratio: Array, columns: Array) -> Array:
        """Return R^(-1/2) times each column."""
        values, vectors = np.linalg.eigh(ratio)
        root = vectors * np.sqrt(values.clip(min=0))
        values, vectors = np.linalg.eigh(root.T @ self.gram @ root)
        lifted = np.sqrt(1 + values.clip(min=0))
        axes = root @ vectors
        pulled = (axes / (lifted * (1 + lifted))[:, None]) @ axes.mT @ self.sums(columns)
        return columns - np.einsum("qn,nqp->pn", self.random, pulled[self.codes])


@dataclass(frozen=True)
class CrossProducts:
    """C'C and each subject's W'C, where C is X with y as its last column."""

    subjects: Subjects
    total: Array
    by_subject: Array

    @classmethod
    def of(cls, subjects: Subjects, columns: Array) -> CrossProducts:
        return cls(subjects, np.dot(columns, columns.T), subjects.sums(columns))

    def select(self, active: Array) -> CrossProducts:
        keep = np.append(active, True)
        return CrossProducts(self.subjects, self.total[np.ix_(keep, keep)], self.by_subject[..., keep])

    def less(self, inner: Array) -> Array:
        """Return C'C - Σ C'W K W'C for each subject's K."""
        flat = self.by_subject.reshape(-1, len(self.total))
        if inner.shape[1] > 1:
            return self.total - flat.T @ (inner @ self.by_subject).reshape(flat.shape)
        # A product with its own transpose is half the work.
        root = np.sqrt(inner[:, 0]) * flat
        return self.total - root.T @ root

    def weighted(self, ratio: Array) -> tuple[Array, float]:
        """Return C'R⁻¹C and log |R|."""
        shrinkers, log_determinant = self.subjects.shrinkers(ratio)
        return self.less(ratio @ shrinkers), log_determinant


def residual_combination(weighted: Array) -> Array:
    """Return (-β, 1) of generalised least squares, which turns C into the residuals."""
    return np.append(-np.linalg.solve(weighted[:-1, :-1], weighted[:-1, -1]), 1)


def by_moments(products: CrossProducts, tolerance: float, start: Array | None = None) -> tuple[Array, float, bool]:
    """Alternate a fit with moment estimates from its residuals. Return Δ, σ² and whether they converged.

    σ² is the mean square left within subjects, and D solves E[W'r r'W] = W'W D W'W + σ² W'W.
    """
    subjects = products.subjects
    gram, (inverse, spare), size = subjects.gram, subjects.spectrum, len(subjects.random)
    within, weights = products.less(inverse), 1 / subjects.sizes**2
    scaled = gram.reshape(len(gram), -1) * np.sqrt(weights)[:, None]
    equations = (scaled.T @ scaled).reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, -1)
    ratio, noise = np.zeros((size, size)) if start is None else start, np.tensordot(weights, gram, 1)
    for _ in range(200):
        weighted = products.weighted(ratio)[0]
        solved = np.linalg.solve(weighted[:-1, :-1], np.column_stack([weighted[:-1, -1], within[:-1, :-1]]))
        combination = np.append(-solved[:, 0], 1)
        # The coefficients use up some of the degrees of freedom within subjects.
        squares = max(combination @ within @ combination, 1e-14 * products.total[-1, -1])
        variance = squares / max(spare - np.trace(solved[:, 1:]), 1)
        sums = products.by_subject @ combination
        target = (sums.T * weights) @ sums / variance - noise
        values, vectors = np.linalg.eigh(np.linalg.solve(equations, target.ravel()).reshape(size, size))
        before, ratio = ratio, (vectors * values.clip(min=0)) @ vectors.T
        if np.abs(ratio - before).max() <= tolerance * (0.1 + np.abs(ratio).max()):
            return ratio, variance, True
    return ratio, variance, False


class _Profile(Objective):
    """The (restricted) log-likelihood in Δ's Cholesky factor, with β and σ² profiled out."""

    noise = 1e-7

    def __init__(self, products: CrossProducts, restricted: bool) -> None:
        self.products, self.restricted = products, restricted
        self.lower = np.tril_indices(len(products.subjects.random))
        self.metric = plain_metric(len(self.lower[0]))
        self.df = len(products.subjects.codes) - restricted * (len(products.total) - 1)

    def factor(self, params: Array) -> Array:
        out = np.zeros((len(self.products.subjects.random),) * 2)
        out[self.lower] = params
        return out

    def at(self, params: Array) -> tuple[float, Array, float]:
        """Return the value, the gradient and σ²."""
        products, factor = self.products, self.factor(params)
        ratio = factor @ factor.T
        shrinkers, log_determinant = products.subjects.shrinkers(ratio)
        weighted = products.less(ratio @ shrinkers)
        combination = residual_combination(weighted)
        squares = max(combination @ weighted @ combination, 1e-14 * products.total[-1, -1])
        shrunk = shrinkers @ products.by_subject
        pulls = shrunk @ combination
        deviance = self.df * np.log(squares) + log_determinant
        slope = (shrinkers @ products.subjects.gram).sum(axis=0) - self.df / squares * pulls.T @ pulls
        if self.restricted:
            deviance += np.linalg.slogdet(weighted[:-1, :-1])[1]
            of_columns = shrunk[..., :-1]
            slope -= np.tensordot(of_columns @ np.linalg.inv(weighted[:-1, :-1]), of_columns, ((0, 2), (0, 2)))
        return -deviance / 2, -(slope @ factor)[self.lower], squares / self.df

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        value, gradient, _ = self.at(params[0])
        # Differences of the exact gradient: there are only q(q + 1) / 2 parameters.
        step = 1e-6 * (1 + np.abs(params).max())
        information = np.array([gradient - self.at(params[0] + move)[1] for move in step * self.metric.dense()]) / step
        return np.array([value]), gradient[None], DenseInformation((information + information.T)[None] / 2)


def by_likelihood(products: CrossProducts, tolerance: float, *, restricted: bool) -> tuple[Array, float, bool]:
    """Return the ML or REML Δ and σ², and whether they are a verified maximum."""
    profile, rough = _Profile(products, restricted), by_moments(products, 0.1)[0]
    start = np.linalg.cholesky(rough + (0.01 + 1e-3 * np.trace(rough)) * np.eye(len(rough)))[profile.lower]
    found = maximise(profile, start[None], tolerance=tolerance)
    factor = profile.factor(found.params[0] * (np.abs(found.params[0]) > 1e-6))
    return factor @ factor.T, profile.at(found.params[0])[2], bool(found.converged[0])
