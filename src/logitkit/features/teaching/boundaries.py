"""The panel in which a boundary, or an S-curve, moves over the rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.features.teaching.panels import Panel, Scale
from logitkit.model.formula.variables import Number
from logitkit.output.plots.slices import Slices
from logitkit.output.plots.space import find_span

_GRID, _DOTS, _SURE = 70, 500, 0.85
MOST_CLASSES = 8


class Canvas:
    """A grid over one or two numbers. `points` has each one's values there, flattened."""

    def __init__(self, slices: Slices, numbers: list[Number]) -> None:
        self.slices, self.numbers = slices, numbers
        self.axes = [find_span(slices, n, _GRID * (3 - len(numbers)), 0.06) for n in numbers]
        grids = np.meshgrid(*self.axes)
        self.points: dict[str, Any] = {
            n.name: g.ravel() for n, g in zip(numbers, grids, strict=True)
        }

    def draw(self, frames: Iterable[Array]) -> Panel:
        """Return the panel, given each frame's probabilities at the points, (classes, points)."""
        labels, outcome = self.slices.fit.results.labels, self.slices.outcome
        scales = [
            Scale(labels.get(number.name, number.name), float(axis[0]), float(axis[-1]))
            for number, axis in zip(self.numbers, self.axes, strict=True)
        ]
        by_frame = np.nan_to_num(np.array(list(frames)))
        if len(scales) == 1:
            panel = Panel("Fitted probability", scales[0], Scale("Probability", -0.06, 1.06))
            self._add_curves(panel, by_frame)
        else:
            panel = Panel("Decision boundary", scales[0], scales[1])
            self._add_regions(panel, by_frame.reshape(*by_frame.shape[:2], _GRID, _GRID))
        shown = slice(None, None, len(self.slices.outcomes) // _DOTS + 1)
        x, *others = (self.slices.observed(number)[shown] for number in self.numbers)
        classes = self.slices.outcomes[shown]
        y = others[0] if others else classes / (len(outcome.classes) - 1)
        for k, name in enumerate(outcome.classes):
            own = (np.round(classes) == k) & np.isfinite(x + y)
            for look in ("halo", f"c{k}"):
                panel.add(f"dots {look} {'square' * (k % 2)}", panel.trace_dots(x[own], y[own]))
            panel.legend.append(
                (f"dots c{k} {'square' * (k % 2)}", f"{outcome.target.name} = {name}")
            )
        return panel

    def _add_curves(self, panel: Panel, by_frame: Array) -> None:
        classes = by_frame.shape[1]
        panel.add("guide", panel.trace_line(self.axes[0][[0, -1]], [0.5, 0.5]))
        for k in range(classes == 2, classes):
            look = "line ink" if classes == 2 else f"line c{k}"
            panel.add(look, *(panel.trace_line(self.axes[0], p[k]) for p in by_frame))

    def _add_regions(self, panel: Panel, by_frame: Array) -> None:
        (x, y), logs, edges = self.axes, np.log(by_frame.clip(1e-300)), []
        for k in range(by_frame.shape[1]):
            leads = logs[:, k] - np.delete(logs, k, axis=1).max(axis=1)
            for level in (1e-12, np.log(_SURE / (1 - _SURE))):
                panel.add(
                    f"region c{k}", *(panel.trace_region(x, y, lead, level) for lead in leads)
                )
            edges += [[panel.trace_contour(x, y, lead, 1e-12) for lead in leads]] * (k > 0)
        panel.add("line ink", *map("".join, zip(*edges, strict=True)))
