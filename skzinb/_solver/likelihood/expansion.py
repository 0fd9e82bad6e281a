"""Laplace's approximation at one point: its value, its exact gradient, and most of its curvature.

With H the information of the standardised effects v at their mode, the value is ℓ - v'v / 2 - log|H| / 2.
docs/mathematics.md derives the rest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skzinb._core import Array, cached_property
from skzinb._core.design import Design
from skzinb._families import Layout
from skzinb._families.base import Cells
from skzinb._solver.likelihood.modes import Conditional, Mode, cell
from skzinb._solver.likelihood.sums import gradient_of, information_of


class _Curvature(NamedTuple):
    """The second derivatives of ℓ - v'v / 2."""

    # Its information with v at its best, and what that has lost by v following the parameters.
    information: Array
    lost: Array
    # How v follows them, and the part of its gradient's change in each entry of a Λ that the rows' scores make.
    slopes: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class Expansion:
    """One response at given parameters. Derivatives are in a dispersion's predictor, not its working value."""

    layout: Layout
    conditional: Conditional
    mode: Mode
    # For each term, its Λ, and its columns in the basis that Λ multiplies.
    triangles: list[Array]
    columns: list[Array]
    # Each part's design with one row for each row.
    matrices: list[Any]
    # How often a resample drew each row's independent unit.
    repeats: Array | None = None

    @cached_property
    def effects(self) -> Array:
        """The mode, with the step that remained."""
        return self.mode.effects + self.mode.step

    @cached_property
    def _effect_repeats(self) -> Array:
        design = self.conditional.design
        return np.ones(design.width) if self.repeats is None else design.spread(self.repeats)

    def _counted(self, values: Array) -> Array:
        return values if self.repeats is None else values * self.repeats

    @cached_property
    def _derivatives(self) -> tuple[Array, list[Array], list[list[Array]]]:
        """The adjoint, and each row's score in each predictor and in each slot's loading."""
        conditional, mode, design = self.conditional, self.mode, self.conditional.design
        covariances, cells = conditional.covariances(mode.determinant_slopes()), mode.rows.information
        scores = conditional.determinant_scores(mode, conditional.predictor_covariances(covariances))
        # One solve tells what the determinant gains from the mode's response to any parameter.
        adjoint = mode.factor.solve(conditional.sums(scores))
        moves = conditional.moves(adjoint + mode.step)
        for j, score in enumerate(scores):
            score += mode.rows.score[j]
            for k in (k for k in moves if cell(cells, j, k) is not None):
                score -= cell(cells, j, k) * moves[k]
        of_loadings = []
        for slot, k in enumerate(design.parts):
            score = design.in_rows(slot, self.effects) * scores[k] + design.in_rows(slot, adjoint) * mode.rows.score[k]
            for other in (other for other in moves if cell(cells, k, other) is not None):
                score -= cell(cells, k, other) * covariances[slot][other]
            of_loadings.append(score)
        return adjoint, scores, [of_loadings[slots] for slots in design.terms]

    @property
    def value(self) -> float:
        mode = self.mode
        # The last term makes up for the step that remained.
        of_effects = mode.gradient * (mode.step / 2 + self._derivatives[0])
        of_effects -= (mode.effects**2 + mode.log_pivots()) / 2
        return self._counted(mode.rows.value).sum() + of_effects @ self._effect_repeats

    def row_scores(self) -> list[Array]:
        """Return each row's share of the gradient, for each predictor and then each entry of each Λ."""
        _, scores, of_loadings = self._derivatives
        terms = zip(self.layout.random, self.columns, of_loadings, strict=True)
        return scores + [z[j] * score[a] for effect, z, score in terms for j, a in zip(*effect.entries, strict=True)]

    @cached_property
    def _triangle_gradients(self) -> list[Array]:
        """The gradient in every entry of each Λ, those above the diagonal too."""
        terms = zip(self.columns, self._derivatives[2], strict=True)
        return [np.column_stack([z @ self._counted(score) for score in scores]) for z, scores in terms]

    @property
    def gradient(self) -> Array:
        scores = [self._counted(score)[None] for score in self._derivatives[1]]
        terms = zip(self.layout.random, self._triangle_gradients, strict=True)
        fixed = gradient_of(self.conditional.block.designs, scores, None)[0]
        return np.concatenate([fixed, *(gradient[effect.entries] for effect, gradient in terms)])

    def by_slot(self, term: int, values: Array) -> Array:
        """Return a term's rows of an array of effects, with shape (slots, levels, ...)."""
        return values[self.conditional.design.span(term)].reshape(len(self.triangles[term]), -1, *values.shape[1:])

    def _unloaded(self, term: int, values: Array) -> Array:
        """Turn a term's sums over its loadings, as ``by_slot`` gives them, into those over its columns."""
        return np.tensordot(np.linalg.inv(self.triangles[term]).T, self.by_slot(term, values), 1)

    def _entries(self) -> list[tuple[int, int, int]]:
        """Return the term, the row and the column of each entry of a Λ, in the order of the parameters."""
        return [(t, j, a) for t, effect in enumerate(self.layout.random) for j, a in zip(*effect.entries, strict=True)]

    def _cross_information(self, cells: Cells, predictor: int, matrix: Any) -> Array:
        """Return the information between the effects and some columns of one predictor. None is a column of ones."""
        conditional, design = self.conditional, self.conditional.design
        out = np.zeros((design.width, 1 if matrix is None else matrix.shape[1]))
        for slot, k in enumerate(design.parts):
            if (weights := cell(cells, k, predictor)) is not None:
                sums = design.by_level(slot, weights * conditional.loadings[slot], matrix)
                out[design.spans[slot]] = sums.reshape(len(sums), -1)
        return out

    def _entry_column(self, term: int, row: int, column: int) -> Array:
        design = self.conditional.design
        return self.columns[term][row] * design.in_rows(design.terms[term].start + column, self.effects)

    @cached_property
    def _curvature(self) -> _Curvature:
        layout, design, cells = self.layout, self.conditional.design, self.mode.rows.information
        designs, entries, first = list(self.conditional.block.designs), self._entries(), layout["random"].start
        matrices = self.matrices + [None] * (len(self.mode.eta) - len(designs))
        cross = np.empty((design.width, layout.width))
        for k, (parameter, matrix) in enumerate(zip(layout.parameters, matrices, strict=False)):
            cross[:, layout[parameter.name]] = self._cross_information(cells, k, matrix)

        # At a fixed v, an entry of a Λ is the coefficient of one more column of its part.
        places = [np.r_[span] for span in layout.spans]
        for k in set(design.parts):
            chosen = [i for i, (t, _, _) in enumerate(entries) if layout.random[t].part == k]
            added = np.array([self._entry_column(*entries[i]) for i in chosen])
            cross[:, first + np.array(chosen)] = self._cross_information(cells, k, np.ascontiguousarray(added.T))
            designs[k] = Design.side_by_side([designs[k], Design.of(added)])
            places[k] = np.append(places[k], first + np.array(chosen))
        stacked, repeats = {key: values[None] for key, values in cells.items()}, self.repeats
        joint = information_of(tuple(designs), stacked, None if repeats is None else repeats[None]).dense()[0]
        order = np.argsort(np.concatenate([*places, np.arange(layout.n_coefficients, first)]))

        scores = np.zeros((design.width, len(entries)))
        sums = [self._unloaded(t, self.effects) for t in range(len(layout.random))]
        for i, (t, j, a) in enumerate(entries):
            scores[design.spans[design.terms[t].start + a], i] = sums[t][j]
        cross[:, first:] -= scores
        slopes = -self.mode.factor.solve(cross)
        lost = -(cross.T * self._effect_repeats) @ slopes
        return _Curvature(joint[np.ix_(order, order)] - lost, lost, slopes, scores)

    @property
    def slopes(self) -> Array:
        """The derivatives of the mode, with a column for each parameter."""
        return self._curvature.slopes

    @property
    def information(self) -> Array:
        """Nearly minus the Hessian: among the variances, the average of the observed and the expected information."""
        (joint, lost, slopes, scores), span = self._curvature, self.layout["random"]
        out, counted = joint.copy(), scores.T * self._effect_repeats
        out[span, span] = (joint[span, span] + counted @ scores) / 2
        if self.conditional.family.is_orthogonal:
            # Then a dispersion acts as one more variance.
            own = slice(self.layout.n_coefficients, span.start)
            out[own, own] += lost[own, own] / 2
            out[span, own] += counted @ slopes[:, own]
            out[own, span] = out[span, own].T
        terms = zip(self.layout.random_spans, self.triangles, self._triangle_gradients, strict=True)
        for (effect, own), triangle, gradient in terms:
            # The covariance ΛΛ' is itself curved in Λ.
            (rows, columns), of_covariance = effect.entries, gradient @ np.linalg.inv(triangle)
            out[own, own] -= (of_covariance + of_covariance.T)[np.ix_(rows, rows)] / 2 * (columns[:, None] == columns)
        return out

    @property
    def coefficient_information(self) -> Array:
        """The information M of the coefficients with the effects integrated out, were the rows' weights fixed."""
        return self._curvature.information[: self.layout.n_coefficients, : self.layout.n_coefficients]

    def coefficient_information_slopes(self) -> Array:
        """Return the derivative of M in each constant's predictor. A count's dispersion is taken to have none."""
        layout, following = self.layout, -self.slopes[:, : self.layout.n_coefficients]
        out = np.zeros((len(layout.constants), layout.n_coefficients, layout.n_coefficients))
        sums = [self._unloaded(t, following) for t in range(len(layout.random))]
        for i, (t, j, a) in enumerate(self._entries(), layout["random"].start - layout.n_coefficients):
            half = sums[t][j].T @ self.by_slot(t, following)[a]
            out[i] = -(half + half.T)
        if self.conditional.family.is_scaled and not layout.has_dispersion_part:
            out[0] = following.T @ following - self.coefficient_information
        return out
