"""Profile-likelihood limits of a standard deviation or a correlation, which is no linear function of the parameters.

A stiff penalty draws the quantity towards a target. Wherever that ascent ends, it is the highest point with its value
of the quantity, and so lies on the profile.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from skzinb._core import Array
from skzinb._core.information import DenseInformation
from skzinb._families import Layout
from skzinb._solver.optimiser.newton import maximise
from skzinb._solver.optimiser.objective import Evaluation, Objective, Penalised
from skzinb._solver.record.fit import Fit

# The penalty is this many times as curved as the likelihood, and the target goes out by this factor at most so often.
_STIFFNESS, _GROWTH, _MAX_ROUNDS = 30.0, 2.5, 25
# On a boundary there is no standard error, so distances are measured by a step of at most this off it.
_OFF_BOUNDARY, _SMALLEST_ERROR = 0.3, 1e-9
# The profile counts as met within this much log-likelihood.
_MET = 1e-3


@dataclass(frozen=True)
class _Pull:
    """The penalty. It acts on the square of a standard deviation, which unlike that is smooth at 0."""

    layout: Layout
    at: int
    power: int
    target: float = 0.0
    strength: float = 0.0

    def quantity(self, params: Array) -> Array:
        return self.layout.natural(params)[..., self.at] ** self.power

    def evaluate(self, params: Array, problems: Array) -> Evaluation:
        (point,), span = params, self.layout.scalars
        step = 1e-4 * max(np.abs(point[self.layout["random"]]).max(), 1e-3)
        moves, signs = step * np.eye(len(point))[span], np.array([1, -1])
        corners = point + signs[:, None, None, None, None] * moves[:, None] + signs[:, None, None, None] * moves
        slope, curvature = np.zeros(len(point)), np.zeros((len(point), len(point)))
        slope[span] = (self.quantity(point + moves) - self.quantity(point - moves)) / (2 * step)
        curvature[span, span] = np.einsum("a,b,abij->ij", signs, signs, self.quantity(corners)) / (2 * step) ** 2
        force = self.strength * (gap := self.quantity(params) - self.target)
        information = self.strength * np.outer(slope, slope) + force * curvature
        return -force * gap / 2, -force * slope[None], DenseInformation(information[None])


def variance_limits(objective: Objective, fit: Fit, at: int, top: float, drop: float) -> list[float]:
    """Return the two values of the working layout's constant ``at`` where the objective is ``drop`` under ``top``."""
    layout = fit.working_layout
    is_correlation, start = layout.constants[at].symbol == "cor", fit.reference.copy()
    pull = _Pull(layout, at, 1 if is_correlation else 2)
    curvature = np.abs(objective.evaluate(start[None], np.zeros(1, int))[2].diagonal()[0])
    for diagonal, *_ in layout.mirrored:
        start[diagonal] = start[diagonal] or min(curvature[diagonal] ** -0.5, _OFF_BOUNDARY)
    centre = pull.quantity(fit.reference).item()
    gradient = pull.power * layout.natural(start)[at] ** (pull.power - 1) * layout.jacobian(start)[at]
    error = abs(fit.bread.form(gradient).item()) ** 0.5
    error = max(error, abs(pull.quantity(start).item() - centre), _SMALLEST_ERROR * is_correlation)
    ends = (-1.0, 1.0) if is_correlation else (0.0, np.inf)
    return [
        _limit(objective, pull, start, top - drop, centre, side * error, end)
        for side, end in zip((-1, 1), ends, strict=True)
    ]


def _limit(
    objective: Objective, pull: _Pull, start: Array, level: float, centre: float, error: float, end: float
) -> float:
    """Follow the profile from the centre, in the direction of ``error``, to the level or else to its end."""
    point, first, stiffness = start[None], np.zeros(1, int), _STIFFNESS

    def excess(reach: float) -> float:
        nonlocal point
        # Far out the profile is flat, and a penalty as stiff as at the centre would only hinder the ascent.
        penalty = replace(pull, target=centre + reach * error, strength=stiffness / (error**2 * max(reach, 1)))
        found = maximise(Penalised(objective, [penalty]), (99 * point + start) / 100, tolerance=1e-7)
        point = found.params
        return (found.value - penalty.evaluate(point, first)[0]).item() - level

    inside, reach = 0.0, 2.0
    for _ in range(_MAX_ROUNDS):
        if not np.isfinite(height := excess(reach)):
            return np.nan
        if height >= 0 and abs(pull.quantity(point).item() - end) < 1e-6 * abs(error):
            return end
        if height >= 0:
            inside, reach = reach, reach * _GROWTH
            continue
        known = {inside: 1.0, reach: height}
        if abs(excess(brentq(lambda t: known.get(t) or excess(t), inside, reach, rtol=1e-6))) < _MET:  # noqa: B023
            return pull.layout.natural(point)[0, pull.at]
        # The profile curves upwards more than the penalty does, so the ascents jumped over the level.
        inside, stiffness = 0.0, stiffness * _STIFFNESS
    return end if stiffness == _STIFFNESS else np.nan
