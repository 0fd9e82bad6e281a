"""Likelihood-ratio tests whose null lies on a boundary: no inflation, and no overdispersion."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from skzinb._analysis.binding import Bound, Model
from skzinb._analysis.null_models import Parametric
from skzinb._analysis.refitting import repeated_rows, rows_of
from skzinb._analysis.results import HypothesisTest, resampling_test
from skzinb._core import Array
from skzinb._core.design import Design
from skzinb._core.options import check_choice
from skzinb._core.threads import numerics
from skzinb._families import MEAN, Count, ZeroInflated
from skzinb._families.support import COUNTS
from skzinb._report.sampling import in_batches
from skzinb._solver import Block, LocalRows, Prior, Problem, restack, search, without_zero_part


class _Limit(NamedTuple):
    """A likelihood ratio's distribution in large samples: χ²(1) this share of the time, and otherwise 0."""

    name: str
    share: float


_BOUNDARY, _INTERIOR = _Limit("equal mixture of 0 and chi2(1)", 0.5), _Limit("chi2(1)", 1.0)


def _bind(model: Any, X: Any, y: Any, sample_weight: Any, method: str) -> Bound:
    check_choice("method", method, ("auto", "mixture", "bootstrap"))
    unwrapped = Model.of(model)
    family, fitted = unwrapped.fit.family, unwrapped.fitted
    if family.support is not COUNTS or family.scale.estimated:
        raise ValueError(f"This test needs a count likelihood, which the model ({family.title}) does not have.")
    if fitted.reader.roles.cluster is not None or fitted.covariance.kind == "survey":
        raise ValueError(
            "This likelihood-ratio test assumes independent rows, so it is not valid with clusters or a survey design."
        )
    return unwrapped.on_training_rows(X, y, sample_weight)


def _written_out(model: Model, X: Any, y: Any, sample_weight: Any) -> Bound:
    rows = repeated_rows(X, sample_weight)
    return model.on(rows_of(X, rows), rows_of(y, rows))


def _ratios(
    null: Problem, alternative: Problem, log_strengths: Array, tolerance: float, priors: tuple[Prior, ...] | None
) -> Array:
    """Return the likelihood ratios under the given priors, or with None those of fits made as an estimator would."""
    small, large = (search(problem, log_strengths, tolerance, priors) for problem in (null, alternative))
    gain = large.value - small.value if priors is None else large.log_posterior - small.log_posterior
    # Families may leave different terms in y out of their objectives.
    ratio = 2 * (gain + (alternative.totals.constant - null.totals.constant))
    return np.where(small.converged & large.converged, np.where(ratio > 10 * tolerance, ratio, 0), np.nan)


def _batch(
    scheme: Parametric,
    problems: list[Problem],
    log_strengths: Array,
    priors: tuple[Prior, ...] | None,
    count: int,
    rng: np.random.Generator,
) -> Array:
    draws = scheme.draw(count, rng)
    null, alternative = (restack(problem, **draws) for problem in problems)
    return _ratios(null, alternative, log_strengths, 1e-5, priors)


def _test(
    hypothesis: str,
    null: Problem,
    alternative: Problem,
    log_strengths: Array,
    priors: tuple[Prior, ...] | None,
    resampling: tuple[Any, ...] | None,
    limit: _Limit = _BOUNDARY,
) -> HypothesisTest:
    priors = None if alternative.settings.prior is None else priors
    statistic = float(_ratios(null, alternative, log_strengths, 1e-8, priors)[0])
    if resampling is None:
        pvalue = 1.0 if statistic == 0 else special.chdtrc(1, statistic) * limit.share
        return HypothesisTest(hypothesis, f"likelihood ratio, {limit.name}", statistic, pvalue, 1)
    block, fitted = null.rows.local("the bootstrap").whole, search(null, log_strengths)
    # The block is in working columns.
    params = null.layout.natural(fitted.working[0])
    scheme = Parametric(null.family, null.layout, block, params)
    batch = partial(_batch, scheme, [null, alternative], log_strengths, priors)
    n_resamples, random_state, n_jobs = resampling
    # Each resample ascends from several starts, or from dozens without a prior, so a batch holds few.
    starts = 64 if alternative.settings.prior is None else 4
    draws = in_batches(batch, n_resamples, starts * block.n_rows, random_state, n_jobs)
    return resampling_test(hypothesis, "likelihood ratio, parametric bootstrap", statistic, np.concatenate(draws))


def _with_constant_zero_part(block: Block) -> Block:
    ones = Design.of(np.ones((1, block.n_rows)))
    return replace(block, designs=(*block.designs, ones), offsets=(*block.offsets, None))


@numerics()
def zero_inflation_test(
    model: Any,
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    n_resamples: int = 199,
    random_state: Any = None,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> HypothesisTest:
    """Test that there are no structural zeros.

    A zero-inflated model is compared with its count part alone, and a count GLM with itself plus a
    constant inflation. The models are nested and π = 0 is a boundary, so neither the usual χ² nor
    Vuong's test is valid.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted zero-inflated model or count GLM.
    X, y : array-like
        The training data.
    method : {"auto", "mixture", "bootstrap"}, default="auto"
        The null distribution. The χ² mixture holds for a constant zero part, and ``"auto"`` takes it
        there; otherwise it takes the parametric bootstrap.
    n_resamples : int, default=199
        Resamples of the bootstrap, each fitted as the data were.
    random_state : int or numpy.random.Generator, optional
        Seed.
    n_jobs : int, optional
        joblib workers.
    sample_weight : array-like, optional
        The weights that the model was fitted with.

    Returns
    -------
    HypothesisTest
    """
    bound = _bind(model, X, y, sample_weight, method)
    fit, matrices = bound.model.fit, bound.model.fitted.matrices
    if "zero" in fit.layout and fit.layout.inflation is None:
        raise ValueError(
            "A hurdle model does not contain the plain count model. Test a CountGLMRegressor, or use compare_models."
        )
    if fit.family.least_count:
        raise ValueError("A truncated model has no zeros to test. Fit all the rows, with truncated=False.")
    constant = "zero" not in fit.layout or (matrices[1].width == 1 and matrices[1].has_intercept)
    constant = constant and all(effect.part == MEAN for effect in fit.random)
    if method == "mixture" and not constant:
        raise ValueError(
            "Under the null the zero part's slopes are not identified, so no mixture holds. Use method='bootstrap'."
        )
    resample = method == "bootstrap" or not constant
    if resample and sample_weight is not None:
        bound = _written_out(bound.model, X, y, sample_weight)
    alternative = bound.problem
    if "zero" not in fit.layout:
        rows = LocalRows(_with_constant_zero_part(bound.rows.whole))
        family, penalties = ZeroInflated(cast(Count, fit.family)), [matrices[0].penalties, []]
        known = (*fit.coordinates.parts, None)
        alternative = Problem.of(family, rows, penalties, alternative.settings, fit.random, fit.n_nodes, known)
    resampling = (n_resamples, random_state, n_jobs) if resample else None
    # The null has no zero part to share a prior on. A constant needs none, and slopes get what the data got.
    priors = tuple(prior for prior in fit.widest if prior.part == MEAN) if constant else None
    null = without_zero_part(alternative)
    return _test("there are no structural zeros", null, alternative, fit.log_strengths, priors, resampling)


@numerics()
def dispersion_test(
    model: Any,
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    n_resamples: int = 199,
    random_state: Any = None,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> HypothesisTest:
    """Test a count model's Poisson form against its own family, or a Poisson model against the negative binomial.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted count model.
    X, y : array-like
        The training data.
    method : {"auto", "mixture", "bootstrap"}, default="auto"
        The null distribution: an equal mixture of 0 and χ²(1), which ``"auto"`` takes, or the
        parametric bootstrap. The COM-Poisson lies on both sides of the Poisson, so it has χ²(1).
    n_resamples : int, default=199
        Resamples of the bootstrap.
    random_state : int or numpy.random.Generator, optional
        Seed.
    n_jobs : int, optional
        joblib workers.
    sample_weight : array-like, optional
        The weights that the model was fitted with.

    Returns
    -------
    HypothesisTest
    """
    bound = _bind(model, X, y, sample_weight, method)
    if method == "bootstrap" and sample_weight is not None:
        bound = _written_out(bound.model, X, y, sample_weight)
    problem = bound.problem
    null, alternative = (restack(replace(problem, family=one)) for one in problem.family.dispersion_pair())
    resampling = (n_resamples, random_state, n_jobs) if method == "bootstrap" else None
    fit, dispersion = bound.model.fit, alternative.family.parameters[-1]
    claim, limit = "there is no overdispersion", _BOUNDARY
    if dispersion.poisson:
        claim, limit = "there is neither over- nor underdispersion", _INTERIOR
    hypothesis = f"{claim} ({dispersion.symbol} = {dispersion.poisson:g})"
    return _test(hypothesis, null, alternative, fit.log_strengths, fit.widest, resampling, limit)
