"""The bootstrap test that curves are equal, or parallel."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from skzinb._analysis.binding import Model
from skzinb._analysis.curve_gaps import Hypothesis, Measure
from skzinb._analysis.curves import CurveRows
from skzinb._analysis.null_models import Bootstrap, Parametric, Relabel, Scheme
from skzinb._analysis.refitting import repeated_rows, rows_of
from skzinb._analysis.reselection import Reselection, search_splits
from skzinb._analysis.results import HypothesisTest, resampling_test
from skzinb._analysis.scenarios import Scenarios
from skzinb._core import Array
from skzinb._core.options import check_choice, listing
from skzinb._core.threads import numerics
from skzinb._report.sampling import Resampler, in_batches
from skzinb._solver import Problem, constrained

# A ridge worth this much of one observation keeps the resamples' start off a boundary.
_START_RIDGE = 0.02


def _start(hypothesis: Hypothesis | None, model: Model, problem: Problem) -> Array | None:
    if hypothesis is None:
        return None
    return constrained(problem, model.fit, hypothesis.contrasts(model), ridge=_START_RIDGE).working[0]


def _batch(scheme: Scheme, selection: Reselection, measures: list[Any], count: int, rng: np.random.Generator) -> Array:
    return selection.statistics(scheme.draw(count, rng), measures)


def _choose_curves(
    model: Model, maker: CurveRows, parts: Sequence[str], between: Any
) -> tuple[list[tuple[int, Any]], str]:
    """Return the (part, group) of each curve, and their description."""
    levels = maker.levels if between is None else list(between)
    indices = [model.part_index(part) for part in parts]
    if len(indices) == 1:
        if len(set(levels)) < max(len(levels), 2):
            raise ValueError(
                "Name the groups to compare: by= a column, and between= two or more distinct levels of it."
            )
        words = f"the {parts[0]}-part curves of {maker.variable} for {maker.by} = {listing(levels)}"
        return [(indices[0], level) for level in levels], words
    levels = levels * 2 if len(levels) == 1 else levels
    if len(indices) != 2 or len(levels) != 2 or (between is None and maker.by is not None):
        raise ValueError("To compare across parts, give two of each: part=('mean', 'zero'), between=('a', 'b').")
    names = [
        f"the {part}-part curve" + f" for {maker.by} = {level!r}" * (level is not None)
        for part, level in zip(parts, levels, strict=True)
    ]
    return list(zip(indices, levels, strict=True)), f"along {maker.variable}, {names[0]} and {names[1]}"


def _check_method(model: Model, method: str, n_parts: int) -> str:
    check_choice("method", method, ("auto", "parametric", "relabel", "bootstrap"))
    kind, roles = model.fitted.covariance.kind, model.fitted.reader.roles
    if method == "auto":
        return "parametric" if kind == "model" else "bootstrap"
    if method == "parametric" and kind != "model":
        raise ValueError(
            f"method='parametric' trusts the model's variance and independence, which cov_type={kind!r} "
            "does not. Use method='bootstrap'."
        )
    if method == "relabel" and (model.fit.random or roles.cluster is not None or roles.strata is not None):
        raise ValueError("method='relabel' would break up clusters, strata or groups. Leave method='auto'.")
    if method == "relabel" and n_parts > 1:
        raise ValueError("Relabelling groups cannot make the curves of two parts equal. Use method='parametric'.")
    return method


def _check_testable(model: Model, hypothesis: Hypothesis, words: str, relation: str) -> None:
    fit, covariance, gaps = model.fit, model.fitted.covariance, hypothesis.gaps(model)
    if not any(gap.rows.size for gap in gaps):
        variable = hypothesis.maker.variable
        raise ValueError(f"In this model {words} are {relation} by construction. Fit spline({variable}, by=...).")
    for rows in (gap.whole(len(fit.params)) for gap in gaps if fit.aliased.size or covariance.gaps):
        if not fit.determines(rows, fit.aliased).all():
            raise ValueError(f"The data do not determine {words}: their columns are aliased. Use fewer knots, or s().")
        if covariance.df <= 0 or np.isnan(covariance.std_errors(rows)).mean() > 0.5:
            raise ValueError(f"The design cannot compare {words}. {' '.join(covariance.gaps)}")


@numerics()
def curve_equality_test(
    model: Any,
    X: Any,
    y: Any,
    variable: Any,
    *,
    by: Any = None,
    between: Sequence[Any] | None = None,
    part: str | Sequence[str] = "mean",
    statistic: str = "l2",
    studentize: bool = True,
    up_to_constant: bool = False,
    method: str = "auto",
    n_resamples: int = 999,
    random_state: Any = None,
    n_jobs: int | None = None,
    at: Mapping[Any, Any] | None = None,
    sample_weight: Any = None,
    cv_groups: Any = None,
) -> HypothesisTest:
    """Test by resampling that curves are equal, or parallel, on their common range.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model. Given a search, each resample chooses among its candidates again.
    X, y : array-like
        The training data.
    variable : str
        The column along which the curves run.
    by : str, optional
        The column of the groups. By default the ``by`` of the variable's spline.
    between : sequence of levels, optional
        The groups to compare. By default all at once, which sums or maximises over their pairs.
        The limit is 100.
    part : {"mean", "zero", "dispersion"} or several of them, default="mean"
        A pair compares the first part's curve of ``between[0]`` with the second's of ``between[1]``.
    statistic : {"l2", "sup"}, default="l2"
        The root of the integrated squared difference, or the largest absolute difference.
    studentize : bool, default=True
        Divide the difference by its standard error, so that a sparse tail does not drown the rest.
    up_to_constant : bool, default=False
        Test that the curves are parallel on the link scale, rather than equal.
    method : {"auto", "parametric", "relabel", "bootstrap"}, default="auto"
        ``"parametric"`` simulates from the model refitted under the hypothesis. ``"relabel"``
        resamples rows and reassigns their groups in the tested part. ``"bootstrap"`` resamples
        clusters (or rows) within strata and centres on the estimate. ``"auto"`` is parametric under
        ``cov_type="model"``, and otherwise the bootstrap.
    n_resamples : int, default=999
        Resamples.
    random_state : int or numpy.random.Generator, optional
        A seed gives the same result for any ``n_jobs``.
    n_jobs : int, optional
        joblib workers. By default the test runs on threads in this process.
    at : dict, optional
        Values for other columns, as in ``curve``.
    sample_weight : array-like, optional
        The weights that the model was fitted with.
    cv_groups : array-like, optional
        The ``groups`` that a search's splitter was given.

    Returns
    -------
    HypothesisTest
        With ``statistic``, ``pvalue``, ``null_distribution`` and ``n_failed``.
    """
    check_choice("statistic", statistic, ("l2", "sup"))
    unwrapped, parts = Model.of(model), [part] if isinstance(part, str) else list(dict.fromkeys(part))
    method, fit = _check_method(unwrapped, method, len(parts)), unwrapped.fit
    bound = unwrapped.on_training_rows(X, y, sample_weight)
    origin = repeated_rows(X, sample_weight)
    splits = partial(search_splits, unwrapped, X, y, cv_groups, origin)
    X, y = rows_of(X, origin), rows_of(y, origin)
    bound = bound if origin is None else unwrapped.on(X, y)
    scenarios = Scenarios(unwrapped, X, bound.seen.keep)
    maker = CurveRows(unwrapped, scenarios, variable, by, at, unwrapped.part_index(parts[0]))
    curves, words = _choose_curves(unwrapped, maker, parts, between)
    hypothesis, relation = Hypothesis(maker, curves, up_to_constant), "parallel" if up_to_constant else "equal"
    _check_testable(unwrapped, hypothesis, words, relation)

    scheme: Scheme
    if method == "bootstrap":
        covariance = unwrapped.fitted.covariance
        resampler = Resampler.of(bound.block, covariance.survey)
        scheme = Bootstrap(
            resampler if covariance.kind != "survey" and bound.block.clusters is None else resampler.rescaled()
        )
    else:
        null = constrained(bound.problem, fit, hypothesis.contrasts(unwrapped))
        if method == "parametric":
            scheme = Parametric(fit.family, fit.layout, bound.block, null.params[0], null.scale)
        else:
            scheme = Relabel(bound, X, y, maker.by or "", [level for _, level in curves], curves[0][0], null.params[0])
    selection = Reselection(unwrapped, X, y, scheme, partial(_start, None if scheme.centred else hypothesis), splits)
    measures = []
    for candidate, problem in zip(selection.models, selection.problems, strict=True):
        measure, refitted = Measure.of(candidate, problem, hypothesis, statistic, studentize)
        if candidate is unwrapped:
            observed = measure(problem, refitted)[0]
        measure.centre = refitted.working if scheme.centred else 0.0
        measures.append(measure)

    cells = bound.block.n_rows * scheme.copies + max(problem.width for problem in selection.problems) ** 2
    batches = in_batches(partial(_batch, scheme, selection, measures), n_resamples, cells, random_state, n_jobs)
    name = f"{'studentised' if studentize else 'raw'} {'L2' if statistic == 'l2' else 'sup'}, {method} resampling"
    name += f", choosing among {len(measures)} candidates" * (len(measures) > 1)
    return resampling_test(f"{words} are {relation}", name, observed, np.concatenate(batches))
