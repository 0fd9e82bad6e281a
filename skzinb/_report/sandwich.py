"""The sandwich covariances, written once on the information and the rows' scores."""

from functools import partial

import numpy as np

from skzinb._core import Array, thresholds
from skzinb._core.design import Design
from skzinb._core.information import ArrowInformation, DenseInformation, Information
from skzinb._model.covariance import Covariance, on_natural_scale
from skzinb._model.survey import Survey
from skzinb._report.blind_spots import blind_spots, sees_everything
from skzinb._report.sampling import unit_codes
from skzinb._solver import Block, Fit, Problem, RowScores, expected_bread, log_priors

SANDWICHES = ("HC0", "HC1", "HC2", "HC3", "cluster", "survey")
COV_TYPES = ("model", "quasi", *SANDWICHES, "bootstrap")
_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


def _between(bread: Information, meat: Information) -> Information:
    return DenseInformation(bread.times(bread.times(meat.dense()).T))


def prior_share(problem: Problem, fit: Fit) -> Information | None:
    """Return the covariance that a prior takes from the estimates' scatter, and that intervals must put back."""
    precision = log_priors(problem, fit.widest, fit.reference[None])[1]
    return precision and _between(fit.bread, precision.take(0)).scaled(fit.scale * problem.sampling_unit)


def sandwich_covariance(problem: Problem, fit: Fit, kind: str, survey: Survey | None = None) -> Covariance:
    """Return one of the ``SANDWICHES``."""
    hat = expected_bread(problem, fit.reference, fit.penalty, fit.widest) if kind in _LEVERAGE_POWERS else None
    n, n_params = problem.totals.n, fit.df - fit.family.scale.estimated
    working, df, description = sandwich(problem, fit.reference, fit.bread, kind, n_params, hat, survey=survey)
    # HC2 and HC3 have refused a row that has a direction to itself.
    blind, nested = (None, 0) if hat is not None or sees_everything(working, fit) else blind_spots(problem)
    if kind == "cluster" and nested:
        working = working.scaled((n - n_params) / (n - n_params + nested))
    if fit.smoothing is not None:
        # As in the posterior covariance, allow for the bias that smoothing brings.
        working = working.plus(
            _between(fit.bread, fit.smoothing.penalty).scaled(fit.scale * problem.sampling_unit),
            fit.smoothing.covariance,
        )
    if kind.startswith("HC") and not fit.random:
        df = fit.family.scale.reference_df(fit.df_residual)
    else:
        if blind is not None and df == 0 and nested >= problem.layout.n_coefficients - len(problem.parts):
            # With every coefficient in one unit, the constants are too.
            blind = np.eye(problem.width)
        df = max(df + 1 - fit.df_coefficients, 0) if survey is not None and survey.df_rule == "residual" else df
        description += f"; tests have {round(df, 2):g} degrees of freedom"
    inner = on_natural_scale(fit, working.plus(prior_share(problem, fit)))
    return Covariance(inner, fit.coordinates, kind, df, description, blind, survey)


def sandwich(
    problem: Problem,
    working: Array,
    bread: Information,
    kind: str,
    n_params: float,
    hat: Array | None = None,
    member: int = 0,
    survey: Survey | None = None,
) -> tuple[Information, float, str]:
    """Return a sandwich covariance in working parameters, the design's degrees of freedom and a description.

    ``hat`` is the inverse expected information, which HC2 and HC3 take the leverages from.
    """
    scores, n = RowScores(problem, working, member), problem.totals.n
    if n <= n_params:
        raise ValueError(f"cov_type={kind!r} needs more observations ({n:g}) than parameters ({n_params:g}).")
    if kind.startswith("HC") and not problem.random:
        meat = problem.rows.sum(partial(_row_meat, scores, hat, _LEVERAGE_POWERS.get(kind, 0)))
        return _between(bread, meat).scaled(n / (n - n_params) if kind == "HC1" else 1), np.inf, f"sandwich ({kind})"

    strata, counts, sums = unit_scores(problem, scores)
    n_units = counts.sum()
    if survey is not None:
        n_strata = len(survey.n_units)
        description = f"survey design, {n_units:.0f} units in {n_strata} strata"
        return _spread(*_within_strata(sums, strata, counts, survey), bread), n_units - n_strata, description
    if n_units < 2:
        raise ValueError(f"cov_type={kind!r} needs at least two clusters.")
    covariance = _spread(sums, counts * (1 if kind == "HC0" else n_units / (n_units - 1)), bread)
    if kind == "cluster":
        return covariance.scaled((n - 1) / (n - n_params)), n_units - 1, f"cluster-robust, {n_units:.0f} clusters"
    return covariance, n_units - 1, f"sandwich ({kind}) by group"


def unit_scores(problem: Problem, scores: RowScores) -> tuple[Array, Array, Design]:
    """Return the units' strata, multiplicities and score sums, in the order of their codes or else of the rows."""
    if len(blocks := problem.rows.sum(partial(_unit_sums, scores))) == 1:
        return blocks[0][1:]
    codes, strata, counts = (np.concatenate([block[k] for block in blocks]) for k in range(3))
    sums = Design.concatenate([block[3] for block in blocks])
    if not codes.size:
        return strata, counts, sums
    _, first, index = np.unique(codes, return_index=True, return_inverse=True)
    return strata[first], counts[first], sums.group_sums(np.ones((1, len(index))), index, len(first))


def _spread(sums: Design, weights: Array, bread: Information) -> Information:
    """Return the weighted sum of (B s)(B s)' over the units."""
    if sums.n_rows > 2 * sums.width:
        return _between(bread, sums.gram(weights[None]).take(0))
    # Few units leave it singular, which only a root keeps clear of rounding.
    out = ArrowInformation.of_diagonal(np.zeros(sums.width)).plus_outer(bread.times(sums.columns()).T, weights)
    return out if sums.width > max(thresholds.ARROW_LEVELS, sums.n_rows) else out.as_dense()


def centred(sums: Design, strata: Array, counts: Array, survey: Survey) -> tuple[Array, Array]:
    """Return the units' sums less their stratum's centre, and those centres, with a row for each column."""
    centres = sums.group_sums(counts[None], strata, len(survey.n_units)).columns() * survey.centring
    return sums.columns() - centres[:, strata], centres


def _within_strata(sums: Design, strata: Array, counts: Array, survey: Survey) -> tuple[Design, Array]:
    """Return a survey's sums less their stratum's centre, and their weights."""
    columns, centres = centred(sums, strata, counts, survey)
    # Units outside the analysed subpopulation still belong to the design, with a score of 0.
    idle = (survey.n_units - np.bincount(strata, counts)).clip(min=0)
    weights = np.append(counts * survey.factors[strata], (idle * survey.factors)[idle > 0])
    return Design.of(np.hstack([columns, -centres[:, idle > 0]])), weights


def _row_meat(scores: RowScores, hat: Array | None, power: float, block: Block) -> Information:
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
