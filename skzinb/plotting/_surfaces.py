"""A fitted surface."""

from collections.abc import Mapping
from math import isqrt
from typing import Any, Self

from skzinb._analysis.binding import Model
from skzinb._analysis.surfaces import surface
from skzinb.plotting._base import Display, finish, literal
from skzinb.plotting._estimates import curve_label


class SurfaceDisplay(Display):
    """A part of a model over two columns, as filled contours. It is blank far from the data."""

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        variables: Any,
        *,
        part: str = "mean",
        scale: str = "link",
        grid: int = 60,
        at: Mapping[Any, Any] | None = None,
        sample_weight: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw the surface, with every other column at its median or commonest level.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model, usually with a ``te()`` term.
        X : DataFrame or array-like
            Usually the training rows.
        variables : pair of str
            The columns along the two axes.
        part : {"mean", "zero", "dispersion"}, default="mean"
            The part of the model.
        scale : {"link", "response"}, default="link"
            As in ``curve``.
        grid : int, default=60
            The points along each axis.
        at : dict, optional
            Values for other columns, such as the ``by`` of the surface.
        sample_weight : array-like, optional
            How many times each row was observed.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        SurfaceDisplay
            Its ``data`` has the two columns, ``estimate`` and ``std_error``.
        """
        data = surface(model, X, variables, part, scale, grid, at, sample_weight)
        return cls(data, label=curve_label(Model.of(model), part, scale, difference=False)).plot(ax)

    def _draw(self, ax: Any, label: str) -> None:
        x, y, height, _ = self.data.to_numpy().T.reshape(4, isqrt(len(self.data)), -1)
        filled = ax.contourf(x, y, height, levels=12, cmap="viridis")
        ax.contour(filled, colors="white", linewidths=0.3)
        ax.figure.colorbar(filled, ax=ax, label=literal(label))
        finish(ax, *self.data.columns[:2])
