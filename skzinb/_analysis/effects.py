"""Predictions, slopes, differences and ratios on the scale of y."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Model
from skzinb._analysis.scenarios import Scenarios
from skzinb._core import Array
from skzinb._core.options import check_choice, check_level
from skzinb._core.threads import numerics
from skzinb._families.support import REAL
from skzinb._features.expressions import columns_in
from skzinb._features.factors import Category
from skzinb._features.vectors import read_frequency
from skzinb._model.covariance import p_values
from skzinb._model.prediction import Prediction
from skzinb._report.bootstrap import bootstrap_draws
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


class _Averager:
    """Weighted averages of a predicted quantity, with their gradients or bootstrap values."""

    def __init__(self, model: Model, outcome: str, draws: Array | None) -> None:
        self.model, self.draws = model, draws
        self.quantity: Callable[[Prediction], Array] = (
            Prediction.mean if outcome == "mean" else Prediction.zero_probability
        )

    def __call__(self, frame: Any, weights: Array) -> tuple[Array, Array]:
        """Return one average for each row of ``weights``, and its gradient or draws."""
        # With random effects the average is that of the population, over all its groups.
        block = self.model.fitted.reader.for_population().new_rows(self.model.table(frame))
        prediction = self.model.fitted.prediction(block)
        value = weights @ self.quantity(prediction)
        if self.draws is not None:
            resampled = (self.quantity(Prediction.of(self.model.fit, block, params)) for params in self.draws)
            return value, np.array([weights @ values for values in resampled]).T
        derivatives = prediction.sensitivities(self.quantity)
        parts = [design.transpose_dot(weights * rows) for design, rows in zip(block.designs, derivatives, strict=False)]
        return value, np.column_stack([*parts, *(weights @ rows for rows in derivatives[len(parts) :])])


def _model_variables(model: Model, scenarios: Scenarios) -> tuple[list[str], set[str]]:
    """Return the columns of X that are predictors, and those of them that a formula makes categories."""
    if (first := model.first_reader) is None:
        roles = set(vars(model.fitted.reader.roles).values())
        return [name for name in scenarios.names if name not in roles], set()
    factors = [factor for matrix in first.matrices for term in matrix.terms for factor in term.factors]
    names = list(dict.fromkeys(name for factor in factors for name in columns_in(factor.node)))
    return names, {getattr(factor.node, "id", "") for factor in factors if isinstance(factor, Category)}


def _contrasts(
    scenarios: Scenarios, name: str, ends: Any, effect: str, categorical: bool, base: Any
) -> Iterator[_Contrast]:
    """Yield the comparisons for one variable, whose values in the averaged rows are ``base``."""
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
    elif effect in ("difference", "ratio"):
        yield _Contrast(name, f"(x + 1) {sign} x", effect, {name: base + 1}, {name: base})
    else:
        values = scenarios.table.numbers(name)
        low, high = np.minimum(values.min(), base), np.maximum(values.max(), base)
        step = 1e-5 * (values.std() or np.abs(values).max() or 1)
        # One-sided at the ends of the range, beyond which a spline is flat.
        up, down = (np.where(low < high, np.clip(base + move, low, high), base + move) for move in (step, -step))
        yield _Contrast(name, "slope", "slope", {name: up}, {name: down}, up - down)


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
    a hurdle model should report.

    Parameters
    ----------
    model : estimator, Pipeline or search
        A fitted model.
    X : DataFrame or array-like
        The rows to average over, with their weights, exposure and offset.
    y : array-like, optional
        The training response, which only the bootstrap needs.
    variables : str, list or dict, optional
        The columns to vary; by default every predictor. A dict gives the values to compare, as in
        ``{"age": (60, 80)}``.
    effect : {"auto", "slope", "difference", "ratio", "prediction"}, default="auto"
        Levels are compared with the first, and a number with itself plus 1. ``"auto"`` gives slopes
        of numbers and differences of categories and two-valued columns.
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
    if outcome == "zero" and not (family := unwrapped.fit.family).needs_whole_numbers:
        raise ValueError(f"This model ({family.title}) gives no probability of a zero.")
    resampling = n_resamples, random_state, n_jobs
    draws = _draws(unwrapped, X, y, sample_weight, resampling) if method == "bootstrap" else None
    averager, scenarios = _Averager(unwrapped, outcome, draws), Scenarios(unwrapped, X)
    table = scenarios.table
    by = None if by is None else table.resolve(by)
    groups = [None] if by is None else scenarios.levels(by)

    rows = scenarios
    if isinstance(at, str):
        check_choice("at", at, ("typical",))
        rows, at = Scenarios(unwrapped, scenarios.typical(len(groups), {} if by is None else {by: groups})), None
        weights = np.eye(len(groups))
    else:
        members = [np.ones(table.n_rows) if by is None else scenarios.member(by, group) for group in groups]
        weights = np.array(members, float)
        prior = unwrapped.fitted.reader.roles.amounts("weights", unwrapped.table(X))
        for factor in (read_frequency(sample_weight, table), prior):
            weights *= 1 if factor is None else factor
        weights /= weights.sum(axis=1, keepdims=True)

    predictors, categories = _model_variables(unwrapped, scenarios)
    if variables is None:
        variables = [] if effect == "prediction" else predictors
    variables = [variables] if isinstance(variables, str | int) else variables
    wanted = scenarios.settings(variables if isinstance(variables, Mapping) else dict.fromkeys(variables))
    settings = {name: list(values) if np.ndim(values) else [values] for name, values in scenarios.settings(at).items()}
    for name in (wanted | settings).keys() - set(scenarios.names):
        raise ValueError(f"The model does not use {name!r}.")
    out = []
    for combination in product(*settings.values()):
        fixed = dict(zip(settings, combination, strict=True))
        contrasts = [] if wanted else [_Contrast("", "", "prediction", {})]
        for name, ends in wanted.items():
            categorical = name in categories or table.kind(name) != "number"
            categorical = categorical or (effect != "slope" and len(np.unique(table.numbers(name))) == 2)
            base = None if categorical else fixed.get(name, rows.table.numbers(name)) + np.zeros(rows.table.n_rows)
            contrasts += _contrasts(scenarios, name, ends, effect, categorical, base)
        for contrast in contrasts:
            scenes = [scene for scene in (contrast.after, contrast.before) if scene is not None]
            averages = [averager(rows.observed(fixed | scene), weights / contrast.divisor) for scene in scenes]
            columns = _summarise(unwrapped, contrast.effect, outcome, averages, level, bootstrap=draws is not None)
            keys = {name: [value] * len(groups) for name, value in fixed.items()} | ({} if by is None else {by: groups})
            out.append(pd.DataFrame(keys | {"variable": contrast.variable, "contrast": contrast.label} | columns))
    return pd.concat(out, ignore_index=True)


def _draws(model: Model, X: Any, y: Any, sample_weight: Any, resampling: tuple[int, Any, int | None]) -> Array:
    if y is None:
        raise ValueError("method='bootstrap' refits the model, so it needs y as well as the training X.")
    problem = model.on_training_rows(X, y, sample_weight).problem
    draws, lost = bootstrap_draws(problem, model.fit, *resampling, survey=model.fitted.covariance.kind == "survey")
    if (failed := lost.all(axis=1)).any():
        _warn(f"{failed.sum()} of {len(draws)} refits failed; the intervals come from the rest.", ResamplingWarning)
    return draws[~failed]


def _summarise(
    model: Model, effect: str, outcome: str, averages: list[tuple[Array, Array]], level: float, *, bootstrap: bool
) -> dict[str, Array]:
    """Combine the scenarios' averages, and add the uncertainty."""
    covariance, support = model.fitted.covariance, model.fit.family.support
    estimate, spread = averages[0]
    if effect == "ratio":
        base, other = averages[1]
        spread = spread / other if bootstrap else (spread - other * (estimate / base)[:, None]) / base[:, None]
        estimate = estimate / base
    elif effect != "prediction":
        estimate, spread = estimate - averages[1][0], spread - averages[1][1]
    if bootstrap:
        errors = spread.std(axis=1, ddof=1)
    else:
        errors = np.where(model.fit.determines(spread, tolerance=1e-4), covariance.std_errors(spread), np.nan)

    # The scale on which an interval is symmetric, with its inverse and the slope of the estimate on it.
    inverse: Callable[[Array], Array]
    centre, inverse, slope = estimate, np.positive, np.ones_like(estimate)
    if effect == "prediction" and (outcome == "zero" or (support.bounded and model.fitted.reader.roles.trials is None)):
        centre, inverse, slope = special.logit(estimate), special.expit, estimate * (1 - estimate)
    elif effect == "ratio" or (effect == "prediction" and support is not REAL):
        centre, inverse, slope = np.log(estimate), np.exp, estimate
    if bootstrap:
        low, high = np.quantile(spread, [(1 - level) / 2, (1 + level) / 2], axis=1)
    else:
        low, high = inverse(centre + covariance.critical(level) * errors / slope * np.array([[-1], [1]]))
    p_value = p_values(covariance.df, centre * slope / errors * (np.nan if effect == "prediction" else 1))
    return {"estimate": estimate, "std_error": errors, "p_value": p_value, "ci_low": low, "ci_high": high}
