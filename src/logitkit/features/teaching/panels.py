"""Small SVG plots with their moving parts worked out for every frame, for a page to swap."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from contourpy import FillType, LineType, contour_generator
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator

from logitkit.engine.linalg import Array

WIDTH, HEIGHT = 340, 270  # of the area that is drawn in


class Scale(NamedTuple):
    """An axis, from `low` to `high`."""

    label: str
    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False

    @np.errstate(all="ignore")
    def locate(self, values: Any) -> Array:
        """Return how far along the axis each value lies, as a share of it."""
        values, low, high = (
            np.log(v) if self.is_log else np.asarray(v) for v in (values, self.low, self.high)
        )
        return np.asarray(np.nan_to_num((values - low) / ((high - low) or 1)).clip(-20, 20))

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return each tick's share of the axis, and its label."""
        if self.is_log and self.high > 30 * self.low:
            powers = MaxNLocator(5, integer=True).tick_values(*np.log10([self.low, self.high]))
            values = 10.0 ** np.clip(powers, -300, 300)
        elif self.is_log and self.high > 4 * self.low:
            values = np.asarray(LogLocator(subs=(1, 2, 5)).tick_values(self.low, self.high))
        else:
            locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=self.is_whole)
            values = np.asarray(locator.tick_values(self.low, self.high))
        values = values[(values >= self.low) & (values <= self.high)]
        values[np.abs(values) < 1e-9 * (not self.is_log) * (self.high - self.low)] = 0
        labels = (f"{value:g}".replace("-", "−") for value in values.tolist())
        return list(zip(self.locate(values).tolist(), labels, strict=True))


class Layer(NamedTuple):
    """A path with a `look`, which is a CSS class, and the `paths` that it has: one, or one for each
    frame."""

    look: str
    paths: list[str]


@dataclass
class Panel:
    """`legend` has a look and a name for each entry."""

    title: str
    x: Scale
    y: Scale
    layers: list[Layer] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)

    def add(self, look: str, *paths: str) -> None:
        self.layers.append(Layer(look, list(paths)))

    def _place(self, x: Any, y: Any) -> Array:
        return np.column_stack([self.x.locate(x) * WIDTH, (1 - self.y.locate(y)) * HEIGHT])

    def trace_line(self, x: Any, y: Any) -> str:
        """Return the path through these points, without those that make no visible difference."""
        points = self._place(x, y)
        if len(points) > 2:
            points = np.asarray(Path(points).cleaned(simplify=True).vertices)[:-1]
        return "M" + " ".join(f"{a:.1f},{b:.1f}" for a, b in points.tolist())

    def trace_dots(self, x: Any, y: Any) -> str:
        """Return a path of no length at each point, which the line's cap draws as a dot."""
        return "".join(f"M{a:.1f},{b:.1f}h0" for a, b in self._place(x, y).tolist())

    def trace_region(self, x: Array, y: Array, heights: Array, level: float) -> str:
        """Return the outline of where the `heights`, (y, x), are above the level."""
        contours = contour_generator(x, y, heights, fill_type=FillType.OuterOffset)
        rings, offsets, *_ = contours.filled(level, np.inf)
        pieces = (
            ring
            for points, at in zip(rings, offsets, strict=True)
            for ring in np.split(np.asarray(points), np.asarray(at)[1:-1])
        )
        return "".join(self.trace_line(*ring.T) + "Z" for ring in pieces)

    def trace_contour(self, x: Array, y: Array, heights: Array, level: float) -> str:
        """Return the lines along which the `heights`, (y, x), have this level."""
        lines = contour_generator(x, y, heights, line_type=LineType.Separate).lines(level)
        return "".join(self.trace_line(*np.asarray(line).T) for line in lines)


class Slider(NamedTuple):
    """`stops` has the words for each of its positions."""

    label: str
    stops: list[str]
    start: int


class Player(NamedTuple):
    """Panels that move together. The frames run over the sliders' stops, the last slider fastest,
    and `readings` has some figures for each frame, by their names."""

    title: str
    caption: str
    panels: list[Panel]
    sliders: list[Slider]
    readings: dict[str, list[str]]
    is_leading: bool = False  # whether it takes the place of the report's first pictures

    @property
    def frames(self) -> dict[str, list[list[str]]]:
        """Return what the page's script needs, in the order that the page has it."""
        moving = (layer.paths for panel in self.panels for layer in panel.layers if layer.paths[1:])
        stops = [slider.stops for slider in self.sliders]
        return {"paths": list(moving), "readings": list(self.readings.values()), "stops": stops}
