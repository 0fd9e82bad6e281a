"""What a user asks of a penalised fit, and the objective that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.terms import LassoPenalty, QuadraticPenalty, ScadPenalty, Term
from skzinb._families import MEAN, ZERO
from skzinb._solver.maximum.starts import first_guess, flat_guess, offset_sum
from skzinb._solver.problem.prior_shapes import level_prior
from skzinb._solver.selection.loss import Loss, score_moments
from skzinb._solver.selection.proximal import Charge
from skzinb._solver.selection.standard import Standard, WideProblem

# The weak prior's standard deviation of a standardised coefficient.
_WEAK_SD = 2.5


@dataclass(frozen=True, eq=False)
class Request:
    """A penalty on some terms, and how to find its strength."""

    name: str
    # The share of the penalty that is on a term's size, and not on its square.
    l1_ratio: float
    # For each part, all its terms and those that are penalised.
    terms: Sequence[Sequence[Term]]
    penalised: Sequence[Sequence[Term]]
    # The strength of each part, or else None and the criterion that chooses among any candidates.
    strengths: Array | None
    criterion: str
    candidates: Array | None = None
    seed: int = 0

    @property
    def penalty(self) -> LassoPenalty:
        return ScadPenalty() if self.name == "scad" else LassoPenalty()


def _start(problem: WideProblem, intercepts: Sequence[bool]) -> Array:
    """Return working parameters with each part a constant."""
    alone, columns = problem.among(np.zeros(problem.width, bool))
    fixed, out = replace(alone, random=(), n_nodes=0), np.zeros(problem.width)
    out[columns] = flat_guess(alone)[0]
    if problem.family.link.unit_free or len(problem.family.parameters) > 1:
        out[columns[: fixed.width]] = first_guess(fixed, None)[0]
    for span, has_intercept in zip(problem.layout.spans, intercepts, strict=True):
        out[span] *= has_intercept
    return out


def _roughness(problem: WideProblem, standard: Standard, terms: Sequence[Sequence[Term]], curvatures: Array) -> Any:
    """Return the smooths' penalties, each at the strength that halves the wiggles past about n^(1/5) of them."""
    out = None
    for span, own_terms, curvature in zip(problem.layout.spans, terms, curvatures, strict=True):
        for term in (term for term in own_terms if term.penalties):
            penalties = [penalty for penalty in term.penalties if isinstance(penalty, QuadraticPenalty)]
            for penalty in penalties:
                rows = standard.matrix[penalty.shifted(span.start).columns]
                root = sp.csr_array(penalty.root().T) @ rows
                values = np.linalg.eigvalsh((root @ root.T).toarray())
                # A surface's margin repeats each of its wiggles along the other margin.
                wiggles = (problem.totals.n * len(values) / term.width) ** 0.2 / sum(
                    one.columns == penalty.columns for one in penalties
                )
                passed = min(int(max(round(wiggles), 1) * penalty.repeats), len(values)) - 1
                added = root.T @ root * (curvature / max(values[passed], 1e-12 * values[-1]))
                out = added if out is None else out + added
    return None if out is None else sp.csr_array(out)


def _with_wiggles_in_sizes(standard: Standard, roughness: Any, curvatures: Array) -> tuple[Standard, Any]:
    """Let a smooth's size count its roughness too, and its rank only what the roughness penalty leaves.

    Otherwise the noise in its many wiggles would hide a smooth signal (Meier, van de Geer and Bühlmann 2009).
    """
    ranks, blocks, first, pieces = standard.ranks.copy(), standard.blocks, 0, []
    for block in np.flatnonzero(blocks.sums(roughness.diagonal()[standard.n_free :])):
        places = standard.n_free + np.flatnonzero(blocks.index == block)
        values, vectors = np.linalg.eigh(roughness[places][:, places].toarray())
        shares = 1 / (1 + values.clip(min=0) / curvatures[standard.parts[block]])
        pieces += [sp.eye_array(places[0] - first), vectors * np.sqrt(shares)]
        ranks[block], first = max(shares.sum(), 1), places[-1] + 1
    change = sp.block_diag([*pieces, sp.eye_array(standard.width - first)], "csc")
    return replace(standard, matrix=standard.matrix @ change, ranks=ranks), sp.csr_array(change.T @ roughness @ change)


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss, and the charge that any strengths put on its terms."""

    request: Request
    loss: Loss
    start: Array
    # For each part, the standard deviation of a row's score and its mean curvature, in standard coordinates.
    noise: Array
    curvatures: Array
    # What multiplies a ridge, and the ridge that a weak prior adds.
    ridge_unit: float = 1.0
    weak_ridge: float = 0.0

    @classmethod
    def of(cls, problem: WideProblem, request: Request) -> Objective:
        intercepts = [not terms[0].factors for terms in request.terms]
        standard, params = Standard.of(problem, request.penalised, intercepts), _start(problem, intercepts)
        noise, curvatures = score_moments(problem, params, centred=intercepts[MEAN])
        factor, ridge_unit = 1 / problem.total, 1.0
        if not problem.family.link.unit_free:
            # Such a predictor has units, so it is measured where the curvature is 1, as a Gaussian's is. glmnet does
            # the same by standardising y, which divides its ridge by y's standard deviation.
            in_mean = np.arange(problem.width) < problem.layout["mean"].stop
            if problem.family.is_scaled:
                # That likelihood has no units, and the predictor is counted in residual standard deviations.
                unit = np.sqrt(curvatures[MEAN])
                noise[MEAN] /= unit
            else:
                unit = curvatures[MEAN]
                factor, ridge_unit = factor * unit, 1 / noise[MEAN]
            curvatures[MEAN], scaling = 1, sp.diags_array(np.where(in_mean, 1 / unit, 1))
            standard = replace(standard, matrix=sp.csc_array(scaling @ standard.matrix))
        free = standard.matrix[:, : standard.n_free]
        touched, start = np.unique(free.indices), np.zeros(standard.width)
        start[: standard.n_free] = np.linalg.lstsq(free[touched].toarray(), params[touched])[0]
        if (roughness := _roughness(problem, standard, request.terms, curvatures)) is not None:
            standard, roughness = _with_wiggles_in_sizes(standard, roughness, curvatures)
        return cls(request, Loss(problem, standard, factor, roughness), start, noise, curvatures, ridge_unit)

    def with_weak_prior(self) -> Objective:
        """Return the objective with what keeps a zero part's level, and coefficients that SCAD leaves alone, finite."""
        problem, loss, ridge = self.loss.problem, self.loss, 0.0
        if problem.family.has_zero_part:
            offset = problem.rows.sum(partial(offset_sum, ZERO)).item() / problem.totals.weight.item()
            loss = replace(loss, level=level_prior(problem.layout.parts[ZERO], offset))
        if self.request.name == "scad" and problem.family.link.unit_free and problem.family.support.has_zeros:
            ridge = loss.factor * problem.totals.observation_weight / _WEAK_SD**2
        return replace(self, loss=loss, weak_ridge=ridge) if ridge or loss.level else self

    def charge(self, strengths: Array) -> Charge:
        """Return the charge at each row of the parts' strengths."""
        standard, share = self.loss.standard, self.request.l1_ratio
        strengths = strengths[:, standard.parts]
        ridges = strengths * (1 - share) * self.ridge_unit + self.weak_ridge
        return Charge(self.request.penalty, standard.blocks, strengths * share * np.sqrt(standard.ranks), ridges)
