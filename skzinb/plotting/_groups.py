"""Plots of random effects."""

from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np

from skzinb._analysis.binding import Model
from skzinb._core.options import check_choice, check_level
from skzinb._report.random_tables import effects_table
from skzinb.plotting._base import COLOURS, GUIDE, Display, finish, literal

# More levels than this are ranked without their names.
_NAMED_LEVELS = 40
_PANELS_ACROSS = 3


class CaterpillarDisplay(Display):
    """Each group's random effect with its interval, from the lowest to the highest. Each effect has a panel."""

    @classmethod
    def from_estimator(
        cls, model: Any, *, group: str | None = None, part: str | None = None, level: float = 0.95, ax: Any = None
    ) -> Self:
        """Draw the conditional modes.

        Parameters
        ----------
        model : estimator, Pipeline or search
            A fitted model with random effects.
        group : str, optional
            One grouping, as ``random_sds_`` names it. By default all.
        part : {"mean", "zero", "dispersion"}, optional
            One part. By default both.
        level : float, default=0.95
            The coverage of the intervals.
        ax : matplotlib Axes or array of them, optional
            Where to draw, with one for each panel.

        Returns
        -------
        CaterpillarDisplay
        """
        check_level(level)
        if not (fitted := Model.of(model).fitted).fit.random:
            raise ValueError("A caterpillar plot needs a model with random effects, such as (1 | g).")
        data = effects_table(fitted, level)
        for column, choice in (("group", group), ("part", part)):
            if choice is not None:
                check_choice(column, choice, data[column].unique().tolist())
                data = data[data[column] == choice]
        scales = {own.name: own.link.name for own in fitted.fit.layout.parts}
        return cls(data.reset_index(drop=True), scales=scales, level=level).plot(ax)

    @property
    def _panels(self) -> Any:
        return self.data.groupby(["part", "group", "term"], sort=False)

    def _new_axes(self) -> Any:
        sizes = self._panels.size()
        across = min(len(sizes), _PANELS_ACROSS)
        down, height = -(-len(sizes) // across), max(1.2 + 0.16 * sizes.where(sizes <= _NAMED_LEVELS, 0).max(), 3.5)
        figure = plt.figure(figsize=(1 + 3.4 * across, height * down), layout="constrained")
        axes = [figure.add_subplot(down, across, k + 1) for k in range(len(sizes))]
        return axes[0] if len(axes) == 1 else np.array(axes)

    def _draw(self, ax: Any, scales: dict[str, str], level: float) -> None:
        if np.size(ax) != (count := self._panels.ngroups):
            raise ValueError(f"This plot has {count} panels. Pass as many axes, or choose with group= and part=.")
        for panel, ((part, group, term), rows) in zip(np.ravel(ax), self._panels, strict=True):
            rows, ranks = rows.sort_values("estimate"), np.arange(1, len(rows) + 1)
            is_named = len(rows) <= _NAMED_LEVELS
            line = {"linewidth": 1.2} if is_named else {"linewidth": 0.6, "alpha": 0.35, "rasterized": len(rows) > 500}
            panel.hlines(ranks, rows["ci_low"], rows["ci_high"], color=COLOURS[0], **line)
            panel.plot(rows["estimate"], ranks, "o", color=COLOURS[0], markersize=4 if is_named else 1.5)
            panel.axvline(0, **GUIDE)
            if is_named:
                panel.set_yticks(ranks, list(map(literal, rows["level"])), fontsize=8)
            panel.set_title(literal(f"{term} | {group}" + f", {part} part" * (len(scales) > 1)), fontsize=10)
            scale = "" if scales[part] == "identity" else f" on the {scales[part]} scale"
            finish(panel, f"Effect{scale} ({100 * level:g}% interval)", group if is_named else f"{group}, ranked")
