"""Likelihood-ratio tests whose null lies on a boundary: no inflation, and no overdispersion."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skzinb._analysis.binding import Bound, Model
from skzinb._analysis.null_models import Parametric
from skzinb._analysis.refitting import repeated_rows, rows_of
from skzinb._analysis.results import HypothesisTest, resampling_test
from skzinb._core import Array
from skzinb._core.options import check_choice
from skzinb._core.threads import numerics
from skzinb._families import ZERO, ZeroInflated
from skzinb._report.sampling import in_batches
from skzinb._solver import Prior, Problem, restack, search, with_constant_part


class _Limit(NamedTuple):
    """A likelihood ratio's distribution in large samples: χ²(1) this share of the time, and otherwise 0."""

    name: str
    share: float


_BOUNDARY, _INTERIOR = _Limit("equal mixture of 0 and chi2(1)", 0.5), _Limit("chi2(1)", 1.0)


def _bind(model: Any, X: Any, y: Any, sample_weight: Any, method: str) -> Bound:
    check_choice("method", method, ("auto", "mixture", "bootstrap"))
    unwrapped = Model.of(model)
    family, fitted = unwrapped.fit.family, unwrapped.fitted
    if not family.needs_whole_numbers or (family.support.bounded and fitted.reader.roles.trials is None):
        raise ValueError(f"This test needs a count likelihood, which the model ({family.title}) does not have.")
    if not family.link.unit_free or np.isfinite(family.valid_predictors).any():
        raise ValueError(f"This test is not for a {family.link.name} link. Use link='logit', 'probit' or 'cloglog'.")
    if fitted.reader.roles.cluster is not None or fitted.covariance.kind == "survey":
        raise ValueError(
            "This likelihood-ratio test assumes independent rows, so it is not valid with clusters or a survey design."
        )
    return unwrapped.on_training_rows(X, y, sample_weight)


def _written_out(model: Model, X: Any, y: Any, sample_weight: Any) -> Bound:
    rows = repeated_rows(X, sample_weight)
    return model.on(rows_of(X, rows), rows_of(y, rows))


@dataclass(frozen=True)
class _Side:
    """One of the two hypotheses, under fixed smoothing."""

    problem: Problem
    log_strengths: Array
    # With None, each fit chooses its own, as an estimator would.
    priors: tuple[Prior, ...] | None

    @classmethod
    def of(cls, problem: Problem, bound: Bound, shared: Collection[str] | None) -> "_Side":
        """Give a problem the model's smoothing in the parts that it has, and the model's priors on those ``shared``."""
        fit, names = bound.model.fit, [parameter.name for parameter in problem.family.parameters]
        matrices = zip(fit.layout.parts, bound.model.fitted.matrices, strict=True)
        is_kept = np.array([part.name in names for part, matrix in matrices for _ in matrix.penalties], bool)
        if shared is None or fit.settings.prior is None:
            return cls(problem, fit.log_strengths[is_kept], None)
        named = ((fit.family.parameters[prior.part].name, prior) for prior in fit.widest)
        priors = tuple(replace(prior, part=names.index(name)) for name, prior in named if name in shared)
        return cls(problem, fit.log_strengths[is_kept], priors)


def _ratios(null: _Side, alternative: _Side, tolerance: float) -> Array:
    small, large = (search(side.problem, side.log_strengths, tolerance, side.priors) for side in (null, alternative))
    gain = large.value - small.value if null.priors is None else large.log_posterior - small.log_posterior
    # Families may leave different terms in y out of their objectives.
    ratio = 2 * (gain + (alternative.problem.totals.constant - null.problem.totals.constant))
    return np.where(small.converged & large.converged, np.where(ratio > 10 * tolerance, ratio, 0), np.nan)


def _batch(scheme: Parametric, sides: list[_Side], count: int, rng: np.random.Generator) -> Array:
    draws = scheme.draw(count, rng)
    null, alternative = (replace(side, problem=restack(side.problem, **draws)) for side in sides)
    return _ratios(null, alternative, 1e-5)


def _test(
    hypothesis: str, null: _Side, alternative: _Side, resampling: tuple[Any, ...] | None, limit: _Limit = _BOUNDARY
) -> HypothesisTest:
    statistic, problem = float(_ratios(null, alternative, 1e-8)[0]), null.problem
    if resampling is None:
        pvalue = 1.0 if statistic == 0 else special.chdtrc(1, statistic) * limit.share
        return HypothesisTest(hypothesis, f"likelihood ratio, {limit.name}", statistic, pvalue, 1)
    block, fitted = problem.rows.local("the bootstrap").whole, search(problem, null.log_strengths)
    # The block is in working columns.
    scheme = Parametric(problem.family, problem.layout, block, problem.layout.natural(fitted.working[0]))
    n_resamples, random_state, n_jobs = resampling
    # Each resample ascends from several starts, or from dozens without a prior, so a batch holds few.
    cells = block.n_rows * (64 if problem.settings.prior is None else 4)
    draws = in_batches(partial(_batch, scheme, [null, alternative]), n_resamples, cells, random_state, n_jobs)
    return resampling_test(hypothesis, "likelihood ratio, parametric bootstrap", statistic, np.concatenate(draws))


def _resamples(method: str, part: str, *, is_constant: bool) -> bool:
    """Say whether the test needs the bootstrap, given whether the part that the null lacks is a constant."""
    if method == "mixture" and not is_constant:
        raise ValueError(
            f"Under the null the {part} part's slopes are not identified, so no mixture holds. Use method='bootstrap'."
        )
    return method == "bootstrap" or not is_constant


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
    constant = not fit.family.has_zero_part or (
        matrices[ZERO].width == 1 and matrices[ZERO].has_intercept and all(one.part != ZERO for one in fit.random)
    )
    if (resample := _resamples(method, "zero", is_constant=constant)) and sample_weight is not None:
        bound = _written_out(bound.model, X, y, sample_weight)
    problem = bound.problem
    if not fit.family.has_zero_part:
        problem = with_constant_part(problem, bound.rows.whole, ZeroInflated(fit.family), ZERO)
    # The null has no zero part to share a prior on. A constant needs none, and slopes get what the data got.
    shared = ("mean", "dispersion") if constant else None
    null, alternative = (_Side.of(one, bound, shared) for one in (problem.without_zero_part(), problem))
    resampling = (n_resamples, random_state, n_jobs) if resample else None
    return _test("there are no structural zeros", null, alternative, resampling)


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

    With ``trials``, it is the binomial against the beta-binomial.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted count model.
    X, y : array-like
        The training data.
    method : {"auto", "mixture", "bootstrap"}, default="auto"
        The null distribution: an equal mixture of 0 and χ²(1), or the parametric bootstrap, which
        ``"auto"`` takes only for a ``dispersion`` formula. The COM-Poisson lies on both sides of the
        Poisson, so it has χ²(1).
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
    constant = not bound.model.fit.layout.has_dispersion_part
    if (resample := _resamples(method, "dispersion", is_constant=constant)) and sample_weight is not None:
        bound = _written_out(bound.model, X, y, sample_weight)
    problem, (without, with_it) = bound.problem, bound.problem.family.dispersion_pair()
    plain = replace(problem, family=without) if constant else problem.without_part(with_it.dispersion_place, without)
    problems, shared = (plain, replace(problem, family=with_it)), ("mean", "zero") if constant else None
    null, alternative = (_Side.of(restack(one), bound, shared) for one in problems)
    claim, limit, dispersion = "there is no overdispersion", _BOUNDARY, with_it.parameters[-1]
    if dispersion.poisson:
        claim, limit = "there is neither over- nor underdispersion", _INTERIOR
    hypothesis = f"{claim} ({dispersion.symbol} = {dispersion.poisson:g})"
    return _test(hypothesis, null, alternative, (n_resamples, random_state, n_jobs) if resample else None, limit)
