"""Plots of residuals."""

from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special

from skzinb._analysis.binding import Model
from skzinb._analysis.diagnostics import influence, residuals
from skzinb._core import Array
from skzinb._core.options import check_level
from skzinb.plotting._base import COLOURS, GREY, GUIDE, Display, finish, literal


def _scatter(ax: Any, x: Any, y: Any) -> None:
    many = len(x) > 500
    ax.scatter(
        x, y, s=6 if many else 14, color=COLOURS[0], alpha=0.4 if many else 0.7, linewidths=0, rasterized=many, zorder=2
    )


def _name_extremes(ax: Any, x: pd.Series, y: pd.Series, size: pd.Series) -> None:
    for rank, at in enumerate(np.argsort(-size.abs().to_numpy())[:3]):
        offset = (-4, 2) if rank == 1 else (4, -2)
        place, side = (x.iloc[at], y.iloc[at]), "right" if rank == 1 else "left"
        ax.annotate(literal(x.index[at]), place, offset, textcoords="offset points", fontsize=7, ha=side)


def _trend(ax: Any, x: pd.Series, y: pd.Series) -> None:
    """Draw a running mean, taken twice."""
    order = np.argsort(x.to_numpy())
    points = pd.DataFrame({"x": x.to_numpy()[order], "y": y.to_numpy()[order]})
    window = max(len(points) // 4, 2)
    running = points.rolling(window, center=True, min_periods=1).mean()
    smooth = running.rolling(window, center=True, min_periods=1).mean()
    ax.plot(smooth["x"], smooth["y"], color=COLOURS[1], linewidth=1.2, zorder=3)


def _plotting_positions(n: int) -> Array:
    return (np.arange(n) + 0.5) / n


class DiagnosticsDisplay(Display):
    """R's four panels: residuals against the predictor, Q-Q, scale-location, and residuals against leverage."""

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Any = None) -> Self:
        """Draw the panels, naming the three most extreme rows by their index.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model.
        X, y : array-like
            The training data.
        sample_weight : array-like, optional
            The weights that the model was fitted with.
        ax : array of four matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        DiagnosticsDisplay
        """
        data = influence(model, X, y, sample_weight=sample_weight)
        for kind in ("pearson", "standardized", "standardized_pearson"):
            data[kind] = residuals(model, X, y, kind=kind, sample_weight=sample_weight).to_numpy()
        fit = Model.of(model).fit
        # Random effects count as far as the data move them.
        n_params = data.filter(like="leverage").sum().sum() if fit.random else fit.df_coefficients
        return cls(data.dropna(), n_params=n_params).plot(ax)

    def _new_axes(self) -> Any:
        return plt.subplots(2, 2, figsize=(8.5, 7), layout="constrained")[1]

    def _draw(self, ax: Any, n_params: float) -> None:
        if np.size(ax) != 4:
            raise ValueError("The diagnostics need four axes, such as those of plt.subplots(2, 2).")
        data, axes = self.data, np.ravel(ax)
        eta, ordered = data["linear_predictor"], data["standardized"].sort_values()
        normal = pd.Series(special.ndtri(_plotting_positions(len(data))), ordered.index)
        panels = [
            (eta, data["pearson"], "Residuals against fitted", "Linear predictor", "Pearson residual"),
            (normal, ordered, "Normal Q-Q", "Normal quantile", "Standardised deviance residual"),
            (
                eta,
                np.sqrt(data["standardized"].abs()),
                "Scale-location",
                "Linear predictor",
                "√|standardised deviance residual|",
            ),
            (
                data["leverage"],
                data["standardized_pearson"],
                "Residuals against leverage",
                "Leverage",
                "Standardised Pearson residual",
            ),
        ]
        for panel, (x, y, title, xlabel, ylabel) in zip(axes, panels, strict=True):
            _scatter(panel, x, y)
            _name_extremes(panel, x, y, data["cooks_distance"] if panel is axes[3] else y)
            panel.set_title(title, fontsize=10)
            finish(panel, xlabel, ylabel)
        for k in (0, 2):
            _trend(axes[k], *panels[k][:2])
        axes[0].axhline(0, **GUIDE)
        axes[1].axline((0, 0), slope=1, **GUIDE)
        axes[3].axhline(0, **GUIDE)
        axes[3].set(xlim=(0, axes[3].get_xlim()[1]), ylim=axes[3].get_ylim())
        leverage = np.linspace(1e-4, min(axes[3].get_xlim()[1], 0.999), 200)
        contour = np.sqrt(0.5 * n_params * (1 - leverage) / leverage)
        line = axes[3].plot(leverage, np.outer(contour, [1, -1]), "--", color="#555555", linewidth=0.8)[0]
        if contour[-1] < np.abs(axes[3].get_ylim()).max():
            axes[3].legend([line], ["Cook's distance 0.5"], frameon=False, fontsize=8)


class HalfNormalDisplay(Display):
    """Sorted absolute values against half-normal quantiles, where outliers leave the trend."""

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any, *, kind: str = "standardized", sample_weight: Any = None, ax: Any = None
    ) -> Self:
        """Draw the plot, naming the three largest rows by their index.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model.
        X, y : array-like
            The training data.
        kind : str, default="standardized"
            A kind of ``residuals``, ``"leverage"`` or ``"cooks_distance"``.
        sample_weight : array-like, optional
            The weights that the model was fitted with.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        HalfNormalDisplay
        """
        label = {"leverage": "Leverage", "cooks_distance": "Cook's distance"}.get(kind)
        if label:
            values = influence(model, X, y, sample_weight=sample_weight)[kind]
        else:
            values = residuals(model, X, y, kind=kind, random_state=0, sample_weight=sample_weight)
        data = values.dropna().abs().sort_values().to_frame("value")
        data["quantile"] = special.ndtri((1 + _plotting_positions(len(data))) / 2)
        return cls(data, ylabel=label or f"Absolute {kind.replace('_', ' ').replace('ized', 'ised')} residual").plot(ax)

    def _draw(self, ax: Any, ylabel: str) -> None:
        _scatter(ax, self.data["quantile"], self.data["value"])
        _name_extremes(ax, self.data["quantile"], self.data["value"], self.data["value"])
        finish(ax, "Half-normal quantile", ylabel)


class QuantileResidualDisplay(Display):
    """A normal Q-Q plot of randomised quantile residuals, with a pointwise envelope."""

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, y: Any, *, level: float = 0.95, random_state: Any = 0, ax: Any = None
    ) -> Self:
        """Draw the plot. The envelope is that of normal order statistics.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model.
        X, y : array-like
            Any rows.
        level : float, default=0.95
            The envelope's coverage at each point.
        random_state : int or numpy.random.Generator, default=0
            Seed of the residuals.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        QuantileResidualDisplay
        """
        check_level(level)
        scores = residuals(model, X, y, kind="quantile", random_state=random_state)
        data = scores.dropna().sort_values().to_frame("residual")
        rank = np.arange(1, len(data) + 1)
        data["quantile"] = special.ndtri(_plotting_positions(len(data)))
        for name, share in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
            data[name] = special.ndtri(special.betaincinv(rank, rank[::-1], share))
        return cls(data, level=level).plot(ax)

    def _draw(self, ax: Any, level: float) -> None:
        data = self.data
        ax.fill_between(
            data["quantile"], data["low"], data["high"], color=GREY, alpha=0.6, lw=0, label=f"{100 * level:g}% envelope"
        )
        ax.axline((0, 0), slope=1, **GUIDE)
        _scatter(ax, data["quantile"], data["residual"])
        ax.legend(frameon=False)
        finish(ax, "Normal quantile", "Randomised quantile residual")
