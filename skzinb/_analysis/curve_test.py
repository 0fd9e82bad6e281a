"""The bootstrap test that curves are equal, or parallel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from skzinb._analysis.binding import Model, repeated_rows
from skzinb._analysis.curves import CurveRows
from skzinb._analysis.null_models import Bootstrap, Parametric, Relabel, Scheme
from skzinb._analysis.reselection import Reselection
from skzinb._analysis.results import HypothesisTest, resampling_test
from skzinb._core import Array
from skzinb._core.information import Information
from skzinb._core.options import check_choice, listing
from skzinb._core.threads import numerics
from skzinb._model.covariance import model_covariance
from skzinb._report.sampling import in_batches
from skzinb._report.sandwich import sandwich
from skzinb._solver import Fit, Problem, constrained, refit, with_statistics

_GRID_POINTS = 101
# A ridge worth this much of one observation keeps the resamples' start off a boundary.
_START_RIDGE = 0.02


class Hypothesis:
    """Pairs of curves that are equal on their common range, as rows that multiply the parameters."""

    def __init__(self, maker: CurveRows, curves: list[tuple[int, Any]], up_to_constant: bool) -> None:
        self.maker, self.up_to_constant = maker, up_to_constant
        self.pairs = list(combinations(curves, 2))
        self.grids = [np.linspace(*maker.common_range([u[1], v[1]]), _GRID_POINTS) for u, v in self.pairs]
        trapezoid = np.r_[0.5, np.ones(_GRID_POINTS - 2), 0.5]
        self.weights = np.concatenate([trapezoid * (grid[1] - grid[0]) for grid in self.grids])

    def contrasts(self, model: Model) -> Array:
        out = []
        for (u, v), grid in zip(self.pairs, self.grids, strict=True):
            first = self.maker.rows(model, *u, grid)
            rows = first - self.maker.rows(model, *v, grid)
            if self.up_to_constant:
                # The gap is measured from its average where the data are, not in a noisy tail.
                values = np.concatenate([self.maker.observed(u[1]), self.maker.observed(v[1])])
                half = (grid[1] - grid[0]) / 2
                counts = np.histogram(values, len(grid), (grid[0] - half, grid[-1] + half))[0] + 1e-3
                rows = rows - counts @ rows / counts.sum()
            out.append(rows * (np.abs(rows) > 1e-11 * np.abs(first).max(axis=0)))
        return np.vstack(out)


@dataclass
class Measure:
    """The test statistic of one candidate model, for a stack of its refits."""

    # The contrasts on the working parameters are ``loadings @ directions``.
    loadings: Array
    directions: Array
    weights: Array | None
    studentize: bool
    sandwich_kind: str | None
    model_kind: str
    # Takes the standard errors that are cheap to repeat to those of the model's ``cov_type``.
    correction: Any = 1.0
    centre: Any = 0.0

    def errors(self, stack: Problem, refits: Fit) -> Array:
        def variances(covariance: Information) -> Array:
            return np.vecdot(self.loadings @ (self.directions @ covariance.times(self.directions.T)), self.loadings)

        refits = with_statistics(stack, refits) if self.model_kind == "quasi" else refits
        out = variances(model_covariance(refits, self.model_kind).inner)
        if self.sandwich_kind is not None:
            robust = refits.bread.as_dense().scaled(1.0)
            for i in np.flatnonzero(refits.converged).tolist():
                found = sandwich(stack, refits.reference[i], refits.bread.take(i), self.sandwich_kind, 0, member=i)[0]
                robust.put(i, found.as_dense())
            # Where a curve diverges the scores vanish too, and the sandwich would look precise.
            out = np.maximum(variances(refits.widened(robust)), 1e-2 * out)
        return np.sqrt(out) * self.correction

    def __call__(self, stack: Problem, refits: Fit) -> Array:
        gaps = (refits.working - self.centre) @ self.directions.T @ self.loadings.T
        if self.studentize:
            errors = self.errors(stack, refits)
            gaps = np.where(errors > 0, gaps / errors, 0)
        return np.abs(gaps).max(axis=1) if self.weights is None else np.sqrt(gaps**2 @ self.weights)


def _measure(
    model: Model, problem: Problem, hypothesis: Hypothesis, statistic: str, studentize: bool
) -> tuple[Measure, Fit]:
    """Return a candidate's measure, and its fit to the data in the form of a refit."""
    fit, covariance, contrasts = model.fit, model.fitted.covariance, hypothesis.contrasts(model)
    size = np.sqrt(problem.metric.diagonal())
    left, singular, right = np.linalg.svd(fit.coordinates.to_working(contrasts) / size, full_matrices=False)
    rank = np.count_nonzero(singular > 1e-10 * singular[0])
    kind = covariance.kind
    measure = Measure(
        loadings=left[:, :rank] * singular[:rank],
        directions=right[:rank] * size,
        weights=hypothesis.weights if statistic == "l2" else None,
        studentize=studentize,
        sandwich_kind="cluster" if kind == "cluster" else "HC0" if kind.startswith("HC") else None,
        model_kind="quasi" if kind == "quasi" else "model",
    )
    refitted = refit(problem, fit, tolerance=1e-7)
    if kind != "model" and studentize:
        ratio = covariance.std_errors(contrasts) / measure.errors(problem, refitted)[0]
        measure.correction = np.where(fit.determines(contrasts) & (ratio > 0), ratio, 1)
    return measure, refitted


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
    if method == "relabel" and (model.fit.n_nodes or roles.cluster is not None or roles.strata is not None):
        raise ValueError("method='relabel' would break up clusters, strata or groups. Leave method='auto'.")
    if method == "relabel" and n_parts > 1:
        raise ValueError("Relabelling groups cannot make the curves of two parts equal. Use method='parametric'.")
    return method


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
    part : {"mean", "zero"} or a pair of them, default="mean"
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
    if sample_weight is not None:
        cv_groups = cv_groups if cv_groups is None else repeated_rows(X, cv_groups, sample_weight)[1]
        X, y = repeated_rows(X, y, sample_weight)
        bound = unwrapped.on(X, y)
    maker = CurveRows(unwrapped, X, variable, by, at, unwrapped.part_index(parts[0]))
    curves, words = _choose_curves(unwrapped, maker, parts, between)
    hypothesis, relation = Hypothesis(maker, curves, up_to_constant), "parallel" if up_to_constant else "equal"
    contrasts = hypothesis.contrasts(unwrapped)
    if not contrasts.any():
        raise ValueError(f"In this model {words} are {relation} by construction. Fit spline({maker.variable}, by=...).")
    if not fit.determines(contrasts, fit.aliased).all():
        raise ValueError(f"The data do not determine {words}: their columns are aliased. Use fewer knots, or s().")

    scheme: Scheme
    if method == "bootstrap":
        is_survey = unwrapped.fitted.covariance.kind == "survey"
        scheme = Bootstrap(bound.block, is_survey or bound.block.clusters is not None)
    else:
        null = constrained(bound.problem, fit, contrasts)
        if method == "parametric":
            scheme = Parametric(fit.family, fit.layout, bound.block, null.params[0], null.scale)
        else:
            scheme = Relabel(bound, X, y, maker.by or "", [level for _, level in curves], curves[0][0], null.params[0])
    selection = Reselection(unwrapped, X, y, scheme, partial(_start, None if scheme.centred else hypothesis), cv_groups)
    measures = []
    for candidate, problem in zip(selection.models, selection.problems, strict=True):
        measure, refitted = _measure(candidate, problem, hypothesis, statistic, studentize)
        if candidate is unwrapped:
            observed = measure(problem, refitted)[0]
        measure.centre = refitted.working if scheme.centred else 0.0
        measures.append(measure)

    cells = bound.block.n_rows * scheme.copies + max(problem.width for problem in selection.problems) ** 2
    batches = in_batches(partial(_batch, scheme, selection, measures), n_resamples, cells, random_state, n_jobs)
    name = f"{'studentised' if studentize else 'raw'} {'L2' if statistic == 'l2' else 'sup'}, {method} resampling"
    name += f", choosing among {len(measures)} candidates" * (len(measures) > 1)
    return resampling_test(f"{words} are {relation}", name, observed, np.concatenate(batches))
