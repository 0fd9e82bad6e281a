"""Predictions, slopes, differences and ratios on the scale of y."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.averages import Averager, SampledRows, delta_errors
from skzinb._analysis.binding import Model
from skzinb._analysis.scenarios import Scenarios
from skzinb._analysis.slopes import difference_points, threshold_label, thresholds_of
from skzinb._core import Array
from skzinb._core.options import check_choice, check_level, listing, suggestion
from skzinb._core.threads import numerics
from skzinb._families.support import REAL
from skzinb._features.expressions import column_name, columns_in
from skzinb._features.factors import Category, Number
from skzinb._features.matching import recode
from skzinb._features.values import Labels
from skzinb._model.covariance import critical_value, p_values
from skzinb._model.prediction import Prediction
from skzinb._report.bootstrap import Resamples
from skzinb.exceptions import ResamplingWarning, _warn

Changes = dict[str, Any]


@dataclass(frozen=True)
class _Contrast:
    """One row of the result: a scenario, and the one that it is compared with.

    ``divisor`` turns each row's difference into a slope.
    """

    variable: str
    label: str
    effect: str
    after: Changes
    before: Changes | None = None
    divisor: Any = 1.0
    # Whether to leave it out if the prediction turns out not to change, as at a hinge.
    is_jump: bool = False


def _model_variables(model: Model, scenarios: Scenarios) -> tuple[list[str], set[str]]:
    """Return the columns of X that are predictors, and those of them that a formula makes categories."""
    if (first := model.first_reader) is None:
        reader = model.fitted.reader
        roles = set(vars(reader.roles).values()) | reader.only_grouping
        return [name for name in scenarios.names if name not in roles], set()
    factors = [factor for matrix in first.matrices for term in matrix.terms for factor in term.factors]
    names = list(dict.fromkeys(name for factor in factors for name in columns_in(factor.node)))
    return names, {getattr(factor.node, "id", "") for factor in factors if isinstance(factor, Category)}


def _contrasts(scenarios: Scenarios, name: str, ends: Any, effect: str, base: Array | None) -> Iterator[_Contrast]:
    """Yield one variable's comparisons. ``base`` has its values in the averaged rows, unless it is a category."""
    categorical = base is None
    sign = "/" if effect == "ratio" else "-"
    levels = scenarios.levels(name) if categorical or effect == "prediction" else []
    if effect == "prediction":
        if ends is None and not categorical:
            raise ValueError(f"Give the values of {name!r} to predict at: at={{{name!r}: [...]}}.")
        yield from (_Contrast(name, str(level), effect, {name: level}) for level in (levels if ends is None else ends))
    elif ends is not None or categorical:
        if effect == "slope":
            raise ValueError(f"{name!r} has levels, so no slope. Use effect='difference' or 'ratio'.")
        first, *others = levels if ends is None else ends
        kind = "difference" if effect == "auto" else effect
        yield from (_Contrast(name, f"{level} {sign} {first}", kind, {name: level}, {name: first}) for level in others)
    elif base is not None:
        yield _Contrast(name, f"(x + 1) {sign} x", effect, {name: base + 1}, {name: base})


def _slope_and_jumps(
    averager: Averager, rows: Scenarios, fixed: Changes, name: str, values: Array, base: Array
) -> list[_Contrast]:
    """Return the comparisons that describe a number's effect: its slope where it has one, and its jumps."""

    def predict(chosen: Array, points: Array) -> Array:
        return averager.row_values(rows.observed(fixed | {name: points}, chosen))

    model = averager.model
    matrices = () if model.first_reader is None else model.first_reader.matrices
    factors = [factor for matrix in matrices for term in matrix.terms for factor in term.factors]
    own = [factor for factor in factors if name in columns_in(factor.node)]
    is_linear = not model.steps and own and all(type(factor) is Number and column_name(factor.node) for factor in own)
    up, down = difference_points(values, base, None if is_linear else predict)
    slope = _Contrast(name, "slope", "slope", {name: up}, {name: down}, up - down)
    jumps = [
        _Contrast(
            name, threshold_label(pair, np.ptp(values)), "difference", {name: pair[1]}, {name: pair[0]}, is_jump=True
        )
        for pair in thresholds_of(name, values, matrices)
    ]
    everywhere = np.arange(len(base))
    if is_linear or (predict(everywhere, up) != predict(everywhere, down)).any():
        return [slope, *jumps]
    # Steps that no comparison shows, as those of floor() or of bins, can only be told by a difference.
    return jumps or list(_contrasts(rows, name, None, "difference", base))


@numerics()
def marginal_effects(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    variables: Any = None,
    effect: str = "auto",
    outcome: str = "mean",
    at: Mapping[Any, Any] | str | None = None,
    by: Any = None,
    method: str = "delta",
    level: float = 0.95,
    n_resamples: int = 500,
    random_state: Any = None,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Average predictions, and their slopes, differences and ratios, over the rows of X.

    These are effects on the overall mean whatever the model, so they are what users of a latent or
    a hurdle model should report. Random effects are averaged over, but a group that ``at``, ``by`` or
    ``variables`` names has its own, and so do the groups that hold it.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X : DataFrame or array-like
        The rows to average over, with their weights, exposure and offset. If they are those of the
        model's survey, their own sampling counts in the standard errors.
    y : array-like, optional
        The training response. The bootstrap needs it, and a survey's standard errors are exact with it.
    variables : str, list or dict, optional
        The columns to vary; by default every predictor. A dict gives the values to compare, as in
        ``{"age": (60, 80)}``.
    effect : {"auto", "slope", "difference", "ratio", "prediction"}, default="auto"
        Levels are compared with the first, and a number with itself plus 1. ``"auto"`` gives slopes
        of numbers and differences of categories and two-valued columns. A threshold such as
        ``I(age >= 65)`` is no part of a slope, and gets a row of its own: the jump there.
    outcome : {"mean", "zero"}, default="mean"
        E[Y], or P(Y = 0).
    at : dict or "typical", optional
        Values, or lists of values, to set columns to; there is a result for each combination.
        ``"typical"`` uses one row of medians and commonest levels.
    by : str, optional
        Average within each level of this column.
    method : {"delta", "bootstrap"}, default="delta"
        The delta method with the model's covariance, or percentiles of a bootstrap that follows
        its clusters and strata. Intervals of means, probabilities and ratios stay in their range.
    level : float, default=0.95
        The coverage.
    n_resamples : int, default=500
        Resamples of the bootstrap.
    random_state : int or numpy.random.Generator, optional
        Seed.
    n_jobs : int, optional
        joblib workers.
    sample_weight : array-like, optional
        How many times each row was observed.

    Returns
    -------
    DataFrame
        The ``at`` and ``by`` columns, ``variable``, ``contrast``, ``estimate``, ``std_error``,
        ``p_value``, ``ci_low`` and ``ci_high``.
    """
    check_choice("effect", effect, ("auto", "slope", "difference", "ratio", "prediction"))
    check_choice("outcome", outcome, ("mean", "zero"))
    check_choice("method", method, ("delta", "bootstrap"))
    check_level(level)
    unwrapped = Model.of(model, varying=(outcome, method) == ("mean", "delta"))
    if outcome == "zero" and not (family := unwrapped.fit.family).gives_zero_probability:
        raise ValueError(f"This model ({family.title}) gives no probability of a zero.")
    keep = unwrapped.weighted_rows(X, sample_weight)
    rows = scenarios = Scenarios(unwrapped, X, keep, sample_weight)
    table, sampled = scenarios.table, None
    by = None if by is None else table.resolve(by)
    groups = [None] if by is None else scenarios.levels(by)
    if isinstance(at, str):
        check_choice("at", at, ("typical",))
        rows, at = Scenarios(unwrapped, scenarios.typical(len(groups), {} if by is None else {by: groups})), None
        codes, weights = np.arange(len(groups)), np.ones(len(groups))
    else:
        codes = np.zeros(table.n_rows, np.intp) if by is None else recode(table.labels(by), groups)
        weights = np.ones(table.n_rows) if scenarios.frequency is None else scenarios.frequency
        if (prior := unwrapped.fitted.reader.roles.amounts("weights", unwrapped.table(X))) is not None:
            weights = weights * (prior if keep is None else prior[keep])
        sampled = SampledRows.of(unwrapped, X, y, sample_weight, keep)

    predictors, categories = _model_variables(unwrapped, scenarios)
    if variables is None:
        variables = [] if effect == "prediction" else predictors
    variables = [variables] if isinstance(variables, str | int) else variables
    wanted = scenarios.settings(variables if isinstance(variables, Mapping) else dict.fromkeys(variables))
    settings = {name: list(values) if np.ndim(values) else [values] for name, values in scenarios.settings(at).items()}
    for name in (wanted | settings).keys() - set(scenarios.names):
        raise ValueError(f"The model does not use {name!r}.")
    varied = {name: ends for name, ends in wanted.items() if name not in predictors}
    named = _named_groups(unwrapped, varied | settings | ({} if by is None else {by: None}), method)
    resampling = n_resamples, random_state, n_jobs
    resamples = _resamples(unwrapped, X, y, sample_weight, resampling) if method == "bootstrap" else None
    quantity = Prediction.mean if outcome == "mean" else Prediction.zero_probability
    shares = weights / np.bincount(codes, weights)[codes]
    averager = Averager(unwrapped, quantity, codes, shares, resamples, sampled is not None, named)
    out = []
    for combination in product(*settings.values()):
        fixed = dict(zip(settings, combination, strict=True))
        contrasts = [] if wanted else [_Contrast("", "", "prediction", {})]
        for name, ends in wanted.items():
            categorical = name in categories | named or table.kind(name) != "number"
            categorical = categorical or (effect != "slope" and len(np.unique(table.numbers(name))) == 2)
            base = None if categorical else fixed.get(name, rows.table.numbers(name)) + np.zeros(rows.table.n_rows)
            if base is not None and ends is None and effect in ("auto", "slope"):
                contrasts += _slope_and_jumps(averager, rows, fixed, name, table.numbers(name), base)
            else:
                contrasts += _contrasts(scenarios, name, ends, effect, base)
        for contrast in contrasts:
            frames = [rows.observed(fixed | scene) for scene in (contrast.after, contrast.before) if scene is not None]
            if contrast.is_jump and np.allclose(
                averager.row_values(frames[0]), averager.row_values(frames[1]), 1e-9, 0
            ):
                continue
            columns = _summarise(averager, sampled, contrast, frames, level)
            keys = {name: [value] * len(groups) for name, value in fixed.items()} | ({} if by is None else {by: groups})
            out.append(pd.DataFrame(keys | {"variable": contrast.variable, "contrast": contrast.label} | columns))
    if not out:
        raise ValueError(f"The predictions do not change with {listing(wanted)} in these rows.")
    result = pd.concat(out, ignore_index=True)
    unwrapped.fitted.covariance.explain(result["ci_low"].isna())
    return result


def _named_groups(model: Model, chosen: dict[str, Any], method: str) -> frozenset[str]:
    """Return the grouping columns that are chosen, with any values, and those that hold their groups."""
    reader = model.fitted.reader
    named = chosen.keys() & reader.grouping_columns
    named |= {outer for inner, outer in reader.nesting if inner in named and outer in reader.only_grouping}
    known = [term.grouping for term in reader.random_terms if set(term.grouping.columns) <= named]
    for name in chosen.keys() & reader.only_grouping:
        if (grouping := next((own for own in known if name in own.columns), None)) is None:
            whole = next(term.grouping for term in reader.random_terms if name in term.grouping.columns)
            raise ValueError(f"{name!r} alone names no group of {whole.name!r}. Set its other columns too, with at=.")
        labels = grouping.labels[grouping.columns.index(name)]
        for value in () if chosen[name] is None else chosen[name]:
            if recode(Labels(np.zeros(1, np.intp), [value]), labels)[0] < 0:
                raise ValueError(f"The model knows no group {value!r} of {name!r}. {suggestion(value, labels)}")
    if known and method == "bootstrap":
        raise ValueError("A resample need not hold a group that at= or by= names. Use method='delta'.")
    return frozenset(named if known else ())


def _resamples(model: Model, X: Any, y: Any, sample_weight: Any, resampling: tuple[int, Any, int | None]) -> Resamples:
    if y is None:
        raise ValueError("method='bootstrap' refits the model, so it needs y as well as the training X.")
    bound = model.on_training_rows(X, y, sample_weight)
    resamples = Resamples.of(bound.problem, model.fit, bound.resampler(), resampling)
    failed = resamples.failed
    if np.count_nonzero(~failed) < 2:
        raise ValueError(f"{failed.sum()} of {len(failed)} refits failed. Raise n_resamples, or use method='delta'.")
    if failed.any():
        _warn(f"{failed.sum()} of {len(failed)} refits failed; the intervals come from the rest.", ResamplingWarning)
    return resamples


def _largest(averager: Averager, frame: Any) -> Any:
    """Return the most that each group's average can be, or None if there is no such limit."""
    if averager.quantity is Prediction.zero_probability:
        return 1.0
    if not averager.model.fit.family.support.bounded:
        return None
    trials = averager.model.fitted.reader.roles.amounts("trials", averager.model.table(frame))
    return 1.0 if trials is None else averager.of(trials)


def _summarise(
    averager: Averager, sampled: SampledRows | None, contrast: _Contrast, frames: list[Any], level: float
) -> dict[str, Array]:
    """Combine the scenarios' averages, and add the uncertainty."""
    fit, covariance, groups = averager.model.fit, averager.model.fitted.covariance, averager.groups
    averages, effect = [averager(frame, 1 / contrast.divisor) for frame in frames], contrast.effect
    (estimate, spread, rows, of_effects), bootstrap = averages[0], averager.resamples is not None
    if effect == "ratio":
        base, other, other_rows, other_effects = averages[1]
        if of_effects is not None:
            of_effects = ((of_effects - other_effects * (estimate / base)[:, None]) * (1 / base)[:, None]).tocsr()
        spread = spread / other if bootstrap else (spread - other * (estimate / base)[:, None]) / base[:, None]
        estimate = estimate / base
        deviations = (rows - estimate[groups] * other_rows) / base[groups]
    else:
        if effect != "prediction":
            base, other, other_rows, other_effects = averages[1]
            estimate, spread, rows = estimate - base, spread - other, rows - other_rows
            of_effects = None if of_effects is None else of_effects - other_effects
        deviations = rows - estimate[groups]
    if bootstrap:
        if covariance.blind is not None:
            # Resamples of clusters cannot see what the sandwich cannot.
            plain = _summarise(replace(averager, resamples=None), None, contrast, frames, level)
            spread = np.where(np.isnan(plain["std_error"])[:, None], np.nan, spread)
        # A resample may lack a group, and pandas leaves its NaN out.
        errors, df = pd.DataFrame(spread.T).std().to_numpy(), covariance.df
    else:
        added = 0 if sampled is None else sampled.variance(averager.shares * deviations, groups, spread)
        errors, df = delta_errors(averager.model.fitted, spread, of_effects, added)
        errors = np.where(fit.determines(spread, tolerance=1e-4), errors, np.nan)
    # The scale on which an interval is symmetric, with its inverse and the slope of the estimate on it.
    inverse: Callable[[Array], Array]
    centre, inverse, slope = estimate, np.positive, np.ones_like(estimate)
    if effect == "prediction" and (largest := _largest(averager, frames[0])) is not None:
        centre, slope = special.logit(estimate / largest), estimate * (1 - estimate / largest)
        inverse = lambda logit: largest * special.expit(logit)  # noqa: E731
    elif (effect == "ratio" and (estimate > 0).all()) or (effect == "prediction" and fit.family.support is not REAL):
        least = fit.family.least_count * (effect == "prediction")
        centre, slope = np.log(estimate - least), estimate - least
        inverse = lambda log: least + np.exp(log)  # noqa: E731
    if bootstrap:
        low, high = pd.DataFrame(spread.T).quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
    else:
        low, high = inverse(centre + critical_value(df, level) * errors / slope * np.array([[-1], [1]]))
    distance = estimate - 1 if effect == "ratio" and inverse is np.positive else centre * slope
    p_value = p_values(df, distance / errors * (np.nan if effect == "prediction" else 1))
    return {"estimate": estimate, "std_error": errors, "p_value": p_value, "ci_low": low, "ci_high": high}
