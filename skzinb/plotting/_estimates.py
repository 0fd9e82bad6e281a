"""Plots of estimates and tests."""

import re
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from skzinb._analysis.binding import Model
from skzinb._analysis.comparison import named_models
from skzinb._analysis.curves import curve
from skzinb._analysis.results import HypothesisTest
from skzinb._features.model_matrix import INTERCEPT
from skzinb._features.table import Table
from skzinb._model.varying import VaryingModel
from skzinb._report.writing import summarise
from skzinb.plotting._base import COLOURS, GREY, GUIDE, Display, finish, literal, series_style

# The legend of a path names at most this many terms.
_MOST_NAMED = 8
# For each link of a zero part, the words for its predictor and for what a difference in that is the log ratio of.
_ZERO_LINK_WORDS = {
    "logit": ("log odds of", "odds"),
    "probit": ("probit of", "exp(probit)"),
    "cloglog": ("cloglog of", "hazards"),
}


def curve_label(model: Model, part: str, scale: str, difference: bool) -> str:
    """Return the words for the axis of a part's predictor."""
    response = model.fitted.response
    if isinstance(model.fitted, VaryingModel):
        return f"Coefficient ({response})"
    parameter = model.fit.layout.parts[model.part_index(part)]
    quantity, name = parameter.quantity.format(response), parameter.link.name
    if part == "zero":
        link, ratio = _ZERO_LINK_WORDS[name]
        natural = f"{ratio if difference else 'probability'} of {quantity}"
    else:
        link = "" if name == "identity" else name
        natural = f"odds of {response}" if difference and name == "logit" else quantity
    label = f"{link} {quantity}".strip() if scale == "link" else natural
    label = f"{'difference in' if scale == 'link' else 'ratio of'} {label}" if difference else label
    return label[0].upper() + label[1:]


class CurveDisplay(Display):
    """Fitted curves, or their differences, with pointwise intervals (darker), bands (lighter) and a rug."""

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, variable: Any, *, terms: Any = None, rug: bool = True, ax: Any = None, **options: Any
    ) -> Self:
        """Compute and draw the curves.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model.
        X : DataFrame or array-like
            Usually the training rows.
        variable : str
            The column along which the curves run.
        terms : list of str, optional
            Of a ``VaryingCoefficientRegressor``, the coefficient functions to draw.
        rug : bool, default=True
            Mark the observed values.
        ax : matplotlib Axes, optional
            Where to draw.
        **options
            Passed to ``curve``, such as ``by``, ``part``, ``scale`` and ``difference``.

        Returns
        -------
        CurveDisplay
        """
        data, table = curve(model, X, variable, **options), Table(X)
        unwrapped = Model.of(model, varying=True)
        table = (
            table if (keep := unwrapped.weighted_rows(X, options.get("sample_weight"))) is None else table.take(keep)
        )
        data = data if terms is None else data[data["term"].isin(np.atleast_1d(terms))]
        name, by = data.columns[0], None if data.columns[1] == "estimate" else data.columns[1]
        scale, difference = options.get("scale", "link"), options.get("difference", False) is not False
        rugs = {None: table.numbers(name)} if rug else {}
        if rug and by in table.names and not difference:
            rugs = {level: table.numbers(name)[table.series(by) == level] for level in data[by].unique()}
        ylabel = curve_label(unwrapped, options.get("part", "mean"), scale, difference)
        return cls(data, by=by, rugs=rugs, ylabel=ylabel, null=float(scale != "link") if difference else None).plot(ax)

    def _draw(self, ax: Any, by: str | None, rugs: dict[Any, Any], ylabel: str, null: float | None) -> None:
        name = self.data.columns[0]
        groups = [(None, self.data)] if by is None else self.data.groupby(by, sort=False, observed=True)
        for i, (level, rows) in enumerate(groups):
            style = series_style(i)
            for limits, alpha in (("band", 0.10), ("ci", 0.18)):
                ax.fill_between(
                    rows[name], rows[f"{limits}_low"], rows[f"{limits}_high"], color=style["color"], alpha=alpha, lw=0
                )
            ax.plot(rows[name], rows["estimate"], label=literal(level), **style)
        # A band that fans out in a sparse tail must not flatten the curves.
        widths, estimate = self.data["band_high"] - self.data["band_low"], self.data["estimate"]
        if (reach := 2.5 * widths.median() + 0.1 * (estimate.max() - estimate.min())) > 0:
            low, high = ax.get_ylim()
            low, high = max(low, estimate.min() - reach), min(high, estimate.max() + reach)
            ax.set_ylim(low - 0.03 * len(rugs) * (high - low), high)
        for i, (level, values) in enumerate(rugs.items()):
            marks = np.unique(values)
            marks = marks[(marks >= self.data[name].min()) & (marks <= self.data[name].max())]
            marks = marks[np.linspace(0, len(marks) - 1, min(len(marks), 1500)).astype(int)]
            colour = "#555555" if level is None else series_style(i)["color"]
            ax.vlines(
                marks, 0.025 * i, 0.025 * (i + 1), color=colour, alpha=0.4, lw=0.6, transform=ax.get_xaxis_transform()
            )
        if null is not None:
            ax.axhline(null, **GUIDE)
        if by is not None:
            ax.legend(title=literal(by), frameon=False)
        finish(ax, name, ylabel)


class NullDistributionDisplay(Display):
    """A resampling test's null distribution, with the observed statistic."""

    @classmethod
    def from_result(cls, result: HypothesisTest, *, ax: Any = None) -> Self:
        """Draw a test's resampled statistics.

        Parameters
        ----------
        result : HypothesisTest
            The result of a test that resamples, such as ``curve_equality_test``.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        NullDistributionDisplay
        """
        if result.null_distribution is None:
            raise ValueError("This test did not resample, so it has no null distribution to draw.")
        return cls(pd.DataFrame({"statistic": result.null_distribution}), result=result).plot(ax)

    def _draw(self, ax: Any, result: HypothesisTest) -> None:
        values = self.data["statistic"].dropna()
        # The few resamples far out are drawn in the last bar.
        values = values.clip(upper=max(2 * values.quantile(0.98), 1.1 * result.statistic))
        ax.hist(values, bins=30, color=GREY, edgecolor="white", linewidth=0.4, label="Under the null hypothesis")
        ax.axvline(result.statistic, color=COLOURS[1], label=f"Observed (p = {result.pvalue:.3g})")
        ax.legend(facecolor="white", edgecolor="none")
        finish(ax, f"Statistic ({result.method.split(',')[0]})", "Resamples")


class ForestDisplay(Display):
    """Rate ratios or odds ratios with their intervals, for one model or several."""

    @classmethod
    def from_estimator(cls, models: Any, *, part: str = "mean", level: float = 0.95, ax: Any = None) -> Self:
        """Draw the ratios of one part, without the intercept and the curves.

        Parameters
        ----------
        models : estimator, Pipeline, search, or a dict or list of them
            Fitted models.
        part : {"mean", "zero", "dispersion"}, default="mean"
            The part.
        level : float, default=0.95
            The coverage of the intervals.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        ForestDisplay
        """
        frames = []
        for name, model in named_models(models).items():
            unwrapped = Model.of(model)
            unwrapped.part_index(part)
            summary = summarise(unwrapped.named, level, True)
            rows = summary.shown
            frames.append(rows[(rows["part"] == part) & (rows["term"] != INTERCEPT)].assign(model=name))
        xlabel = f"{summary.estimate_names[part].capitalize()} ({100 * level:g}% interval)"
        return cls(pd.concat(frames, ignore_index=True), xlabel=xlabel).plot(ax)

    def _new_axes(self) -> Any:
        return plt.subplots(figsize=(6, 1.5 + 0.25 * len(self.data)), layout="constrained")[1]

    def _draw(self, ax: Any, xlabel: str) -> None:
        terms, count = pd.Index(self.data["term"].unique()), self.data["model"].nunique()
        for i, (name, rows) in enumerate(self.data.groupby("model", sort=False)):
            at, colour = terms.get_indexer(rows["term"]) + (i - (count - 1) / 2) * 0.6 / count, series_style(i)["color"]
            ax.hlines(at, rows["ci_low"], rows["ci_high"], color=colour)
            ax.plot(rows["estimate"], at, "os^Dv"[i % 5], color=colour, markersize=4.5, label=literal(name))
        ax.axvline(1, **GUIDE)
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        ticks = MaxNLocator(7) if high < 8 * low else LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_yticks(range(len(terms)), [literal(re.sub(r"\[T\.(.*?)\]", r" = \1", term)) for term in terms])
        ax.set_ylim(len(terms) - 0.5, -0.5)
        if count > 1:
            ax.legend(frameon=False)
        finish(ax, xlabel, "")


class RegularizationPathDisplay(Display):
    """The size of each term of a penalised model along its λ."""

    @classmethod
    def from_estimator(cls, model: Any, *, part: str = "mean", ax: Any = None) -> Self:
        """Draw the path on which λ was chosen.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model with a ``penalty``, which chose its own λ.
        part : {"mean", "zero"}, default="mean"
            The part whose λ varies, with the other's held.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        RegularizationPathDisplay
        """
        unwrapped, prefix = Model.of(model, varying=True), "" if part == "mean" else f"{part}_"
        estimator, response = unwrapped.estimator, unwrapped.fitted.response
        if len(path := getattr(estimator, f"{prefix}path_", ())) < 2:
            raise ValueError(f"Only a model with a penalty on its {part} part, which chose its own lam, has a path.")
        chosen, kept = (getattr(estimator, prefix + name) for name in ("lam_", "selected_"))
        is_varying = isinstance(unwrapped.fitted, VaryingModel)
        ylabel = f"Root mean square of the term ({response})" if is_varying else f"Size of the term ({part} part)"
        return cls(path, chosen=chosen, kept=kept, ylabel=ylabel).plot(ax)

    def _draw(self, ax: Any, chosen: float, kept: list[str], ylabel: str) -> None:
        sizes = self.data.iloc[:, 1:]
        nearest = sizes.iloc[np.abs(np.log(sizes.index / chosen)).argmin()]
        largest = set(nearest[nearest.index.isin(kept)].nlargest(_MOST_NAMED).index)
        for i, name in enumerate(name for name in kept if name in largest):
            ax.plot(sizes[name], label=literal(name), **series_style(i))
        # One line with gaps is much quicker to draw than thousands.
        others = sizes.loc[:, ~sizes.columns.isin(largest) & sizes.any().to_numpy()]
        if others.size:
            x, y = np.append(sizes.index, np.nan), np.pad(others, ((0, 1), (0, 0)), constant_values=np.nan)
            label = "Other terms" if others.columns.isin(kept).any() else "Dropped terms"
            ax.plot(np.tile(x, others.shape[1]), y.T.ravel(), color=GREY, linewidth=1, label=label, zorder=1)
        ax.axvline(chosen, label="Chosen λ", **GUIDE)
        ax.set_xscale("log")
        ax.legend(frameon=False)
        finish(ax, "λ", ylabel)
