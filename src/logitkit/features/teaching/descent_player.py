"""The player of gradient descent: the boundary, the cost and the path, step by step."""

from contextlib import suppress

import msgspec
import numpy as np

from logitkit.engine.linalg import Array
from logitkit.features.teaching.boundaries import MOST_CLASSES, Canvas
from logitkit.features.teaching.cost_surface import Surface
from logitkit.features.teaching.descent import Learning
from logitkit.features.teaching.panels import Panel, Player, Scale, Slider
from logitkit.features.teaching.record import DescentRecord
from logitkit.model.analysis import Analysis
from logitkit.output.plots.slices import Slices
from logitkit.output.plots.style import NotApplicable


def build_descent_player(fit: Analysis) -> Player | None:
    """Return the player; None unless the fit was by gradient descent."""
    run, record = fit.get_attachment(Learning), fit.results.get_record(DescentRecord)
    descent = record.descent if record else None
    if not (run and descent and len(run.steps) > 1):
        return None
    slices, panels = Slices(fit), [_draw_costs(fit.costs, run.steps, descent.optimal_cost)]
    caption = f"The learning rate is {descent.rate:.3g}{', on scaled columns' * descent.scaled}."
    if (
        (numbers := slices.numbers(None))
        and fit.sample
        and len(fit.equation.classes) <= MOST_CLASSES
    ):
        canvas = Canvas(slices, numbers)
        panels.insert(0, canvas.draw(_predict(fit, b, canvas) for b in run.coefficients))
        caption += f" {slices.held([number.name for number in numbers])}"
    with suppress(NotApplicable):
        panels.append(_draw_path(surface := Surface.of(fit)))
        caption += f" Each contour doubles the cost's height above its least. {surface.note}"
    readings = {"Cost": [f"{cost:.4g}" for cost in fit.costs[run.steps].tolist()]}
    slider = Slider("Step", [f"{step:,}" for step in run.steps.tolist()], len(run.steps) - 1)
    readings |= _read_estimates(fit, run)
    return Player("See it learn", caption, panels, [slider], readings, is_leading=True)


@np.errstate(all="ignore")
def _predict(fit: Analysis, coefficients: Array, canvas: Canvas) -> Array:
    equation = msgspec.structs.replace(fit.equation, coefficients=coefficients)
    plain = Analysis(equation, fit.results, sample=fit.sample)
    return Slices(plain).probabilities(canvas.points)


def _read_estimates(fit: Analysis, run: Learning) -> dict[str, list[str]]:
    """Return the coefficients at each step, where they are few and are the terms' own."""
    design = fit.equation.design
    if not (fit.equation.binary and design.plain and design.width <= 5):
        return {}
    columns = zip(design.names, run.coefficients[:, 0].T.tolist(), strict=True)
    return {
        f"θ of {name}": [f"{b:.4g}".replace("-", "−") for b in column] for name, column in columns
    }


def _draw_costs(costs: Array, steps: Array, least: float | None) -> Panel:
    low, high = float(min(costs.min(), least or np.inf)), float(costs.max())
    is_long, is_steep, margin = len(costs) > 300, high > 100 * low > 0, 0.06 * (high - low)
    x = Scale(
        "Step",
        0.7 if is_long else 0,
        len(costs) * (1.3 if is_long else 1.03) - 1,
        is_long,
        is_whole=True,
    )
    y = (
        Scale("Cost", low / 1.5, high * 1.5, True)
        if is_steep
        else Scale("Cost", low - margin, high + margin)
    )
    panel = Panel("Cost at each step", x, y)
    if least is not None:
        panel.add("guide", panel.trace_line([x.low, x.high], [least, least]))
        panel.legend.append(("guide", "the optimum"))
    # Each step comes with the next, so that no swing is hidden.
    some = np.geomspace(1, len(costs) - 1, 400).astype(int)
    drawn = np.unique(np.concatenate([steps, some, some - 1]))
    panel.add("line thin faint", panel.trace_line(drawn.clip(x.low), costs[drawn]))
    at = steps.clip(x.low)
    panel.add(
        "line c1", *(panel.trace_line(at[: k + 1], costs[steps[: k + 1]]) for k in range(len(at)))
    )
    for look in ("dots now halo", "dots now c1"):
        panel.add(
            look, *(panel.trace_dots(a, cost) for a, cost in zip(at, costs[steps], strict=True))
        )
    return panel


def _draw_path(surface: Surface) -> Panel:
    x, y, path = surface.x, surface.y, surface.path
    scales = (
        Scale(name, axis[0], axis[-1]) for name, axis in zip(surface.labels, (x, y), strict=True)
    )
    panel = Panel("Path over the cost's contours", next(scales), next(scales))
    for level in surface.levels.tolist():
        panel.add("contour c0", panel.trace_region(x, y, -surface.costs, -level))
    if surface.goal is not None:
        panel.add("dots ink square", panel.trace_dots(*surface.goal))
        panel.legend.append(("dots ink square", "the optimum"))
    panel.add("line thin c1", *(panel.trace_line(*path[: k + 1].T) for k in range(len(path))))
    for look in ("dots now halo", "dots now c1"):
        panel.add(look, *(panel.trace_dots(*point) for point in path))
    return panel
