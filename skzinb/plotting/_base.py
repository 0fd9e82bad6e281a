"""What the displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#B8B8B8"
GUIDE: dict[str, Any] = {"color": "#555555", "linewidth": 0.8, "linestyle": ":", "zorder": 1}


def series_style(i: int) -> dict[str, Any]:
    """Return a colour and, for print without colour, a line style."""
    return {"color": COLOURS[i % len(COLOURS)], "linestyle": ("-", "--", "-.", ":")[i % 4]}


def literal(text: Any) -> str:
    """Keep matplotlib from reading dollars as mathematics, or a leading underscore as "hide me"."""
    text = str(text).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def finish(ax: Any, xlabel: str, ylabel: str) -> None:
    """Label the axes and drop the box."""
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)


class Display(ABC):
    """A plot and its numbers.

    Attributes
    ----------
    data : DataFrame
        What is drawn.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, data: pd.DataFrame, **details: Any) -> None:
        self.data, self._details = data, details

    @abstractmethod
    def _draw(self, ax: Any, *args: Any, **details: Any) -> None: ...

    def _new_axes(self) -> Any:
        return plt.subplots(figsize=(6, 4), layout="constrained")[1]

    def plot(self, ax: Any = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.

        Returns
        -------
        self
        """
        self.ax_ = self._new_axes() if ax is None else ax
        self._draw(self.ax_, **self._details)
        self.figure_ = np.ravel(self.ax_)[0].figure
        return self
