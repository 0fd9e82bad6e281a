"""Plots of observed against expected counts and variances."""

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from skzinb._analysis.binding import Model
from skzinb._analysis.comparison import named_models
from skzinb._analysis.frequencies import binned_variances, count_frequencies
from skzinb._families.support import COUNTS
from skzinb.plotting._base import COLOURS, GREY, GUIDE, Display, finish, literal, series_style


def _bar_width(data: pd.DataFrame) -> float:
    return 0.8 * (data["count"].iloc[1] if len(data) > 1 else 1)


class RootogramDisplay(Display):
    """A hanging rootogram: bars that end above or below zero show counts that the model misses."""

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any, *, max_count: int | None = None, sample_weight: Any = None, ax: Any = None
    ) -> Self:
        """Hang the observed frequencies from the expected ones, on a square-root scale.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model of counts, or of amounts with zeros.
        X, y : array-like
            Any rows.
        max_count : int, optional
            The last bar. By default the 99th percentile, up to 60. Amounts are rounded up to 20
            bars, by default as far as the 95th percentile of those above 0.
        sample_weight : array-like, optional
            How many times each row was observed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        RootogramDisplay
        """
        data = count_frequencies(model, X, y, max_count, sample_weight)
        return cls(data, response=Model.of(model).fitted.response).plot(ax)

    def _draw(self, ax: Any, response: str) -> None:
        observed, expected = np.sqrt(self.data["observed"]), np.sqrt(self.data["expected"])
        ax.bar(
            self.data["count"],
            observed,
            _bar_width(self.data),
            bottom=expected - observed,
            color=GREY,
            label="Observed",
        )
        ax.plot(self.data["count"], expected, "o-", color=COLOURS[1], markersize=3, label="Expected")
        ax.axhline(0, color="black", linewidth=0.8)
        ax.use_sticky_edges = False
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        finish(ax, response, "Square root of frequency")


class HistogramDisplay(Display):
    """The observed histogram under the frequencies that several models expect."""

    @classmethod
    def from_estimator(
        cls, models: Any, X: Any, y: Any, *, max_count: int | None = None, sample_weight: Any = None, ax: Any = None
    ) -> Self:
        """Draw the observed and expected frequencies.

        Parameters
        ----------
        models : estimator, Pipeline, search, or a dict or list of them
            Fitted models of counts, or of amounts with zeros.
        X, y : array-like
            Any rows.
        max_count : int, optional
            The last bar. By default the 99th percentile, up to 60. Amounts are rounded up to 20
            bars, by default as far as the 95th percentile of those above 0.
        sample_weight : array-like, optional
            How many times each row was observed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        HistogramDisplay
        """
        named = named_models(models)
        frames = [count_frequencies(model, X, y, max_count, sample_weight) for model in named.values()]
        frames = [frame.assign(model=name) for name, frame in zip(named, frames, strict=True)]
        response = Model.of(next(iter(named.values()))).fitted.response
        return cls(pd.concat(frames, ignore_index=True), response=response).plot(ax)

    def _draw(self, ax: Any, response: str) -> None:
        for i, (name, rows) in enumerate(self.data.groupby("model", sort=False)):
            if not i:
                ax.bar(rows["count"], rows["observed"], _bar_width(rows), color=GREY, label="Observed")
            marker = "os^Dv"[i % 5]
            ax.plot(
                rows["count"], rows["expected"], marker=marker, markersize=3, label=literal(name), **series_style(i)
            )
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        finish(ax, response, "Frequency")


class MeanVarianceDisplay(Display):
    """The variance of y against its fitted mean, as observed and as the model has it."""

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any, *, n_bins: int = 20, sample_weight: Any = None, ax: Any = None
    ) -> Self:
        """Draw mean squared residuals in bins of the fitted mean.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model.
        X, y : array-like
            Any rows.
        n_bins : int, default=20
            Bins of equal size; fewer if one would hold under five rows.
        sample_weight : array-like, optional
            How many times each row was observed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        MeanVarianceDisplay
        """
        unwrapped = Model.of(model)
        data = binned_variances(model, X, y, n_bins, sample_weight)
        return cls(data, response=unwrapped.fitted.response, counts=unwrapped.fit.family.support is COUNTS).plot(ax)

    def _draw(self, ax: Any, response: str, counts: bool) -> None:
        mean = self.data["mean"]
        ax.plot(mean, self.data["observed"], "o", color=COLOURS[0], label="Observed")
        ax.plot(mean, self.data["model"], color=COLOURS[1], label="Model")
        if counts:
            ax.plot(mean, mean, label="Variance = mean", **GUIDE)
        ax.legend(frameon=False)
        finish(ax, f"Fitted mean {response}", "Variance")
