"""What a fit says of each level's random effects, and of how far its variances can be trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from skzinb._core import Array
from skzinb._core.elimination import FactoredInverse
from skzinb._core.information import Information
from skzinb._core.random_effects import runs
from skzinb._solver.likelihood.expansion import Expansion
from skzinb._solver.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class TermEffects:
    """One random term's levels. A model from the first release has only their modes."""

    part: int
    # Shape (levels, columns).
    modes: Array
    # Were the parameters known. Shape (levels, columns, columns).
    covariances: Array | None = None
    # The derivatives of the modes in the working coefficients and the natural constants. Shape (levels, columns, p).
    slopes: Array | None = None
    # What takes a level's standardised effects to these, and where the first of those stands in ``Effects.inverse``.
    root: Array | None = None
    start: int = 0


@dataclass(frozen=True, eq=False)
class VarianceUncertainty:
    """How the uncertainty of the variances carries over to the covariance V of the working coefficients."""

    # For a contrast c, the estimate c'Vc has the variance Σ (c'Fc)² over these F. Shape (constants, p, p).
    forms: Array
    # And c'Bc is what it lacks on average, since maximum likelihood ignores that the coefficients were estimated.
    bias: Array


@dataclass(frozen=True, eq=False)
class Effects:
    """All the random terms of one fit."""

    terms: tuple[TermEffects, ...]
    # The covariance of all the standardised effects, were the parameters known.
    inverse: FactoredInverse | None = None
    # The lowest and the highest value of the mean part in training, with the effects.
    extremes: Array | None = None
    uncertainty: VarianceUncertainty | None = None

    def errors(self, gradients: Any) -> tuple[Array, Array]:
        """Return the conditional variance of some functions of the effects, and their derivatives in the parameters.

        ``gradients`` is a sparse array with a row for each function, and a column for each mode of each term in turn.
        """
        assert self.inverse is not None
        blocks, slopes = {}, []
        for term, span in zip(self.terms, runs([term.modes.size for term in self.terms]), strict=True):
            assert term.slopes is not None
            (n_levels, width), gradient = term.modes.shape, gradients[:, span]
            by_slot = np.arange(term.modes.size).reshape(n_levels, width).T.ravel()
            blocks[term.start] = (gradient @ sp.kron(sp.eye_array(n_levels), term.root, "csr"))[:, by_slot]
            slopes.append(gradient @ term.slopes.reshape(term.modes.size, -1))
        return self.inverse.forms(sp.hstack([blocks[start] for start in sorted(blocks)], "csr")), np.sum(slopes, axis=0)


def effects_of(
    problem: Problem, found: Expansion, working: Array, bread: Information, *, is_restricted: bool
) -> Effects:
    """Describe the effects at the estimate, where the likelihood has this expansion."""
    layout, design, terms = problem.layout, found.conditional.design, []
    slopes = problem.laplace.mode_slopes(found, working)
    to_natural = _inverse(layout.jacobian(working)[layout.scalars, layout.scalars])
    inverse = (factor := found.mode.precision()).selected_inverse()
    for t, (effect, span) in enumerate(layout.random_spans):
        modes, root = found.by_slot(t, found.effects), effect.basis @ effect.triangle(working[span])
        own = np.einsum("ja,alp->ljp", root, found.by_slot(t, slopes))
        for at, (j, a) in enumerate(zip(*effect.entries, strict=True), span.start):
            own[..., at] += np.outer(modes[a], effect.basis[:, j])
        own[..., layout.scalars] = own[..., layout.scalars] @ to_natural

        covariances, first = np.empty((modes.shape[1], effect.width, effect.width)), design.terms[t].start
        for j, a in zip(*effect.entries, strict=True):
            places = design.structure.pairs[first + a, first + j][1]
            covariances[:, j, a] = covariances[:, a, j] = inverse[places]
        start = design.span(t).start
        terms.append(TermEffects(effect.part, modes.T @ root.T, root @ covariances @ root.T, own, root, start))
    extremes = np.array([found.mode.eta[0].min(), found.mode.eta[0].max()])
    uncertainty = _uncertainty(found, bread.dense(), is_restricted=is_restricted)
    return Effects(tuple(terms), factor.inverse(), extremes, uncertainty)


def _inverse(jacobian: Array) -> Array:
    """Invert a matrix whose rows have any units, and that is singular on a boundary."""
    sizes = np.linalg.norm(jacobian, axis=1) + 1e-150
    return np.linalg.pinv(jacobian / sizes[:, None], rtol=1e-7) / sizes


def _uncertainty(found: Expansion, bread: Array, *, is_restricted: bool) -> VarianceUncertainty:
    width = found.layout.n_coefficients
    covariance, of_constants = bread[:width, :width], bread[width:, width:]
    exponents = np.array([constant.exponent for constant in found.layout.constants.values()])
    slopes = found.coefficient_information_slopes() * exponents[:, None, None]
    changes = -covariance @ slopes @ covariance
    values, vectors = np.linalg.eigh(np.nan_to_num(of_constants))
    # One Newton step towards REML measures the bias of the constants.
    shortfall = of_constants @ np.tensordot(slopes, covariance) / -2 * (not is_restricted)
    forms = np.tensordot((vectors * np.sqrt(values.clip(min=0))).T, changes, 1)
    return VarianceUncertainty(forms, np.tensordot(shortfall, changes, 1))
