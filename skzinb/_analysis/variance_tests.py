"""Likelihood-ratio tests in mixed models: of variances on their boundary, and of coefficients among few groups."""

from dataclasses import replace

import numpy as np
from scipy import special

from skzinb._analysis.binding import Bound
from skzinb._core import Array
from skzinb._core.elimination import parents
from skzinb._model.covariance import Covariance
from skzinb._solver import Problem, priors_within, search


def _terms(bound: Bound) -> list[tuple[int, Array, set[str]]]:
    terms, levels = bound.model.fitted.reader.random_terms, bound.block.levels
    if levels is None:
        return []
    return [(term.part, codes, set(term.names)) for term, codes in zip(terms, levels, strict=True)]


def _same_groups(left: Array, right: Array) -> bool:
    return parents(left, right) is not None and parents(right, left) is not None


def has_random_terms_of(large: Bound, small: Bound) -> bool:
    """Say whether each of the small model's random terms lies within one of the large model's."""
    return all(
        any(part == other and names <= more and _same_groups(levels, theirs) for other, theirs, more in _terms(large))
        for part, levels, names in _terms(small)
    )


def variance_test(small: Problem, large: Bound) -> dict[str, float]:
    """Test a model against one that has more random effects, and perhaps more coefficients."""
    fit = large.model.fit.by_maximum_likelihood
    if len(small.penalties) != len(fit.log_strengths):
        raise ValueError("To test a random effect, give both models the same s() terms.")
    # Both likelihoods are found in one way, since quadrature and Laplace's approximation differ by more than chance.
    n_nodes = fit.n_nodes * bool(small.random)
    problem = replace(small, family=fit.family, settings=large.problem.settings, n_nodes=n_nodes)
    problem = replace(problem.on(small.rows), predictor_unit=large.problem.predictor_unit)
    priors, drop = priors_within(problem, large.problem, fit.widest)
    null = search(problem, fit.log_strengths, priors=priors)
    statistic, df = 2 * (fit.peak - null.peak + drop).item(), len(fit.working) - problem.width
    statistic = statistic if statistic > 1e-6 else 0.0

    # Each new variance is 0 half the time, and then adds no degree of freedom.
    count = sum(effect.width for effect in fit.random) - sum(effect.width for effect in small.random)
    positive = np.arange(count + 1)
    tails = np.nan_to_num(special.chdtrc(df - count + positive, statistic)) if statistic else np.ones(count + 1)
    return {"df": df, "statistic": statistic, "p_value": special.comb(count, positive) @ tails / 2**count}


def few_groups_p_value(covariance: Covariance, contrasts: Array, statistic: float, df: float) -> float:
    """Refer a likelihood ratio of some contrasts to F, by the relation that is exact for balanced normal groups."""
    plain, corrected = covariance.joint_df(contrasts)
    return float(special.fdtrc(df, corrected, plain * np.expm1(statistic / plain) / df))
