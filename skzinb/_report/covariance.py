"""The model-based and sandwich covariances, written once on the information and the rows' scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from skzinb._core import Array
from skzinb._core.assembly import MIN_RUN
from skzinb._core.design import Design
from skzinb._core.structured import LowRank, rescaled
from skzinb._report.sampling import unit_codes
from skzinb._solver.prior import log_priors
from skzinb._solver.problem import Problem
from skzinb._solver.record import Fit
from skzinb._solver.rows import Block
from skzinb._solver.scores import RowScores, expected_bread

SANDWICHES = ("HC0", "HC1", "HC2", "HC3", "cluster", "survey")
COV_TYPES = ("model", "quasi", *SANDWICHES, "bootstrap")
_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of a fit's parameters.

    It is kept in well-conditioned coordinates, since the variance of a prediction from a year and
    its square would lose its digits in the user's.

    Attributes
    ----------
    df : float
        Degrees of freedom of the t reference distribution; infinite for the normal.
    """

    inner: Array
    combinations: Array | None
    kind: str = "model"
    df: Any = np.inf
    description: str = "model-based"

    def _pull(self, contrasts: Array) -> Array:
        return contrasts if self.combinations is None else contrasts @ self.combinations

    def of(self, contrasts: Array) -> Array:
        """Return the covariance of combinations of the parameters, given as rows."""
        rows = self._pull(contrasts)
        return rows @ self.inner @ rows.T

    def std_errors(self, contrasts: Array | None = None) -> Array:
        """Return the standard errors of the combinations, by default of the parameters."""
        rows = self.combinations if contrasts is None else self._pull(contrasts)
        return np.sqrt(np.maximum(self.inner.diagonal() if rows is None else np.vecdot(rows @ self.inner, rows), 0))

    def predictor_errors(self, design: Design, span: slice) -> Array:
        """Return the standard errors of one part's predictor for the rows of a design."""
        if self.combinations is None:
            return np.sqrt(design.row_forms(self.inner[span, span]).clip(min=0))
        own = self.combinations[span].any(axis=0)
        working = design.recombine(self.combinations[span][:, own])
        return np.sqrt(working.row_forms(self.inner[np.ix_(own, own)]).clip(min=0))

    @property
    def _is_normal(self) -> bool:
        return isinstance(self.df, float) and self.df == np.inf

    def critical(self, level: float) -> Any:
        """Return the multiplier of a two-sided interval."""
        share = (1 + level) / 2
        return special.ndtri(share) if self._is_normal else special.stdtrit(np.minimum(self.df, 1e10), share)

    def p_values(self, statistics: Array) -> Array:
        """Return two-sided p-values."""
        lower = -np.abs(statistics)
        return 2 * (special.ndtr(lower) if self._is_normal else special.stdtr(np.minimum(self.df, 1e10), lower))

    def wald(self, contrasts: Array, differences: Array) -> tuple[float, int, float]:
        """Return the χ² (or with finite ``df`` the F) statistic, its degrees of freedom and p-value."""
        errors = self.std_errors(contrasts)
        if not (len(errors) and np.isfinite(errors).all() and errors.all()):
            return np.nan, len(errors), np.nan
        values, vectors = np.linalg.eigh(self.of(contrasts) / np.outer(errors, errors))
        rank = np.linalg.matrix_rank(self._pull(contrasts) * np.sqrt(self.inner.diagonal()) / errors[:, None], tol=1e-9)
        if values[-rank] < 1e-13:
            # Fewer clusters or resamples than hypotheses.
            return np.nan, rank, np.nan
        statistic = float(((differences / errors @ vectors[:, -rank:]) ** 2 / values[-rank:]).sum())
        if np.isinf(self.df):
            return statistic, rank, float(special.chdtrc(rank, statistic))
        return statistic / rank, rank, float(special.fdtrc(rank, self.df, statistic / rank))


def _finish(fit: Fit, working: Array, kind: str, df: float, description: str) -> Covariance:
    working = fit.widened(working)
    inner = rescaled(working, fit.slopes) if fit.family.has_alpha or fit.n_nodes else working
    return Covariance(inner, fit.combinations, kind, df, description)


def model_covariance(fit: Fit, kind: str = "model", scale: float | None = None) -> Covariance:
    """Return the inverse information times the scale: the family's own, or Pearson's for "quasi"."""
    estimated = fit.family.has_scale or kind == "quasi"
    scale = fit.scale if scale is None else scale
    working = fit.bread * scale
    if fit.smoothing_covariance is not None:
        working = working + fit.smoothing_covariance
    description = f"quasi-likelihood, dispersion {scale:.4g}" if kind == "quasi" else "model-based"
    return _finish(fit, working, kind, fit.df_residual if estimated else np.inf, description)


def prior_share(problem: Problem, fit: Fit) -> Array:
    """Return the covariance that a prior takes from the estimates' scatter, and that intervals must put back."""
    return fit.scale * (fit.bread @ (log_priors(problem, fit.widest, fit.reference[None])[1][0] @ fit.bread))


def sandwich_covariance(problem: Problem, fit: Fit, kind: str, idle_units: Array | None = None) -> Covariance:
    """Return one of the ``SANDWICHES``. ``idle_units`` counts, by stratum, a survey's units without rows."""
    hat = expected_bread(problem, fit.reference, fit.penalty, fit.widest) if kind in _LEVERAGE_POWERS else None
    working, df, description = sandwich(
        problem, fit.reference, fit.bread, kind, fit.df - fit.family.has_scale, hat, idle_units=idle_units
    )
    if fit.penalty is not None and fit.smoothing_covariance is not None:
        # As in the posterior covariance, allow for the bias that smoothing brings.
        working = working + fit.scale * fit.bread @ fit.penalty @ fit.bread + fit.smoothing_covariance
    if fit.stabilisation is not None:
        working = working + prior_share(problem, fit)
    if kind.startswith("HC") and fit.family.has_scale:
        df = fit.df_residual
    if kind == "survey":
        df = max(df + 1 - fit.df_coefficients, 1)
    return _finish(fit, working, kind, df, description)


def sandwich(
    problem: Problem,
    working: Array,
    bread: Array,
    kind: str,
    n_params: float,
    hat: Array | None = None,
    owner: int = 0,
    idle_units: Array | None = None,
) -> tuple[Array, float, str]:
    """Return a sandwich covariance in working parameters, the design's degrees of freedom and a description.

    ``hat`` is the inverse expected information, which HC2 and HC3 take the leverages from.
    """
    scores, n = RowScores(problem, working, owner), problem.totals.n
    if n <= n_params:
        raise ValueError(f"cov_type={kind!r} needs more observations ({n:g}) than parameters ({n_params:g}).")
    if kind.startswith("HC") and not problem.n_nodes:
        meat = problem.rows.sum(partial(_row_meat, scores, hat, _LEVERAGE_POWERS.get(kind, 0)))
        return bread @ meat @ bread * (n / (n - n_params) if kind == "HC1" else 1), np.inf, f"sandwich ({kind})"

    strata, counts, sums = _units(problem.rows.sum(partial(_unit_sums, scores)))
    n_units = counts.sum()
    if kind == "survey":
        n_strata = len(np.unique(strata))
        description = f"survey design, {n_units:.0f} units in {n_strata} strata"
        return _spread(*_within_strata(sums, strata, counts, idle_units), bread), n_units - n_strata, description
    if n_units < 2:
        raise ValueError(f"cov_type={kind!r} needs at least two clusters.")
    covariance = _spread(sums, counts * (1 if kind == "HC0" else n_units / (n_units - 1)), bread)
    if kind == "cluster":
        return covariance * ((n - 1) / (n - n_params)), n_units - 1, f"cluster-robust, {n_units:.0f} clusters"
    return covariance, np.inf, f"sandwich ({kind}) by group"


def _units(blocks: list[tuple[Array, Array, Array, Design]]) -> tuple[Array, Array, Design]:
    """Join the blocks' units, some of which span blocks. Return their strata, multiplicities and score sums."""
    if len(blocks) == 1:
        return blocks[0][1:]
    codes, strata, counts = (np.concatenate([own[k] for own in blocks]) for k in range(3))
    sums = Design.concatenate([own[3] for own in blocks])
    if not codes.size:
        return strata, counts, sums
    _, first, index = np.unique(codes, return_index=True, return_inverse=True)
    return strata[first], counts[first], sums.group_sums(np.ones((1, len(index))), index, len(first))


def _spread(sums: Design, weights: Array, bread: Any) -> Any:
    """Return the weighted sum of (B s)(B s)' over the units."""
    if sums.n_rows > 2 * sums.width:
        return bread @ sums.cross(sums, weights[None])[0] @ bread
    # Few units leave it singular, which only a root keeps clear of rounding.
    out = LowRank(np.zeros(sums.width), bread @ sums.columns() * np.sqrt(weights))
    return out if sums.width > max(MIN_RUN, sums.n_rows) else out.toarray()


def _within_strata(sums: Design, strata: Array, counts: Array, idle_units: Array | None) -> tuple[Design, Array]:
    """Return a survey's sums less their stratum's mean, and their weights."""
    columns = sums.columns()
    if idle_units is not None:
        # Units outside the analysed subpopulation still belong to the design, with a score of 0.
        strata, counts = np.append(strata, np.arange(len(idle_units))), np.append(counts, idle_units)
        columns = np.hstack([columns, np.zeros((len(columns), len(idle_units)))])
    sizes = np.bincount(strata, counts)
    if (sizes[strata[columns.any(axis=0)]] < 2).any():
        raise ValueError("A stratum has only one sampling unit, so no variance. Merge it with a similar stratum.")
    means = Design.of(columns).group_sums(counts[None], strata, len(sizes)).columns() / np.maximum(sizes, 1)
    return Design.of(columns - means[:, strata]), counts * (sizes / np.maximum(sizes - 1, 1))[strata]


def _row_meat(scores: RowScores, hat: Array | None, power: float, block: Block) -> Array:
    values = scores.of(block)
    if hat is not None:
        leverages = scores.leverages(block, scores.forms(block, hat))
        if max(leverage.max() for leverage in leverages) > 1 - 1e-8:
            raise ValueError(
                "HC2 and HC3 are undefined here: a row has leverage 1, as the only row of a level does. Merge rare "
                "levels, or use cov_type='HC1'."
            )
        for k, leverage in enumerate(leverages):
            values[k] = values[k] / (1 - leverage) ** power
    return scores.outer_sum(block, values)


def _unit_sums(scores: RowScores, block: Block) -> list[tuple[Array, Array, Array, Design]]:
    """Return the units' codes (none for rows), strata, multiplicities and score sums."""
    units, values = unit_codes(block), scores.of(block)
    strata = np.zeros(block.n_rows, np.intp) if block.strata is None else block.strata
    counts = scores.repeats(block)
    if units is None:
        sums = scores.sums(block, values, np.arange(block.n_rows), block.n_rows)
        return [(np.zeros(0, np.intp), strata, counts * block.filled(block.frequency), sums)]
    codes, first, index = np.unique(units, return_index=True, return_inverse=True)
    values = [value * block.filled(block.frequency) for value in values]
    return [(codes, strata[first], counts[first], scores.sums(block, values, index, len(codes)))]
