"""The cost over a plane through the start of gradient descent and the optimum."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from logitkit.engine.linalg import Array
from logitkit.features.teaching.descent import Learning
from logitkit.features.teaching.record import DescentRecord
from logitkit.model.analysis import Analysis
from logitkit.output.plots import style
from logitkit.output.plots.plot import Plot
from logitkit.output.plots.style import NotApplicable

_POINTS = 121  # along each axis


class Surface(NamedTuple):
    """`costs` is (y, x), over two of the parameters. `path` has those two at each traced step, and
    `goal` at the optimum, if there is one."""

    x: Array
    y: Array
    costs: Array
    levels: Array
    path: Array
    goal: Array | None
    labels: list[str]
    note: str

    @classmethod
    def of(cls, fit: Analysis) -> "Surface":
        """Return the surface, whose plane also has the direction in which the cost is steepest."""
        run, record = fit.get_attachment(Learning), fit.results.get_record(DescentRecord)
        descent = record.descent if record else None
        if not (run and descent and run.thetas.shape[1] > 1):
            raise NotApplicable('This plot needs a fit with solver="gd", of 2 to 500 estimates.')
        end = run.thetas[-1] if run.goal is None else run.goal
        at, directions = _choose_plane(run, end)
        path = run.thetas[:, at]
        x, y = (_find_span(path[:, k], end[j]) for k, j in enumerate(at))
        costs = _evaluate(run, directions, x, y)
        least, first = run.objective.at(end).loss, run.objective.at(0 * end).loss
        levels = min(least, costs.min()) + max(first - least, 1e-6) * 2.0 ** np.arange(-5, 6)
        scaled = ", on scaled columns" * descent.scaled
        notes = ["The other parameters move with these two."] * (len(end) > 2)
        notes += ["The contours are of a sample of the rows."] * run.is_sampled
        labels = [f"θ of {run.names[j]}{scaled}" for j in at]
        goal = None if run.goal is None else end[at]
        return cls(x, y, costs, levels, path, goal, labels, " ".join(notes))


def _choose_plane(run: Learning, end: Array) -> tuple[list[int], Array]:
    """Return two parameters, and the directions in the plane that move each alone by 1."""
    hessian = np.asarray(run.objective.at(end, hessian=True).hessian)
    units = np.sqrt(hessian.diagonal()) + 1e-300
    along = end * units / (np.linalg.norm(end * units) + 1e-300)
    axes = np.linalg.eigh(hessian / np.outer(units, units))[1].T[::-1]
    along = along if along.any() else axes[-1]
    across = next(axis for axis in axes if abs(axis @ along) < 0.9)
    areas = np.abs(np.outer(along, across) - np.outer(across, along))
    at = sorted(int(j) for j in np.unravel_index(areas.argmax(), areas.shape))
    plane = np.array([along, across]) / units
    return at, np.linalg.solve(plane[:, at], plane)


def _find_span(path: Array, end: float) -> Array:
    """Return a grid over the start and the end, and the path but for any flight to infinity."""
    reach = 4 * max(abs(end), abs(path[:2]).max(), 1e-6)
    seen = np.append(path[np.abs(path) <= reach], [0, end])
    margin = 0.25 * (np.ptp(seen) or 1)
    return np.linspace(seen.min() - margin, seen.max() + margin, _POINTS)


def _evaluate(run: Learning, directions: Array, x: Array, y: Array) -> Array:
    objective = run.objective
    likelihood, (block,) = objective.likelihood, objective.likelihood.blocks.each(lambda k: k)
    by_x, by_y = (block.x.times(likelihood.unpack(objective.differences(d))[1]) for d in directions)
    classes, costs = np.tile(block.y, len(x)), np.empty((len(y), len(x)))
    ridge = directions * np.tile(objective.ridge, objective.groups) @ directions.T
    for k, height in enumerate(y):
        z = x[:, None] * by_x[:, None] + height * by_y[:, None]
        z = z if block.offset is None else z + block.offset
        losses = likelihood.response.losses(z.reshape(len(z), -1), classes)[0]
        costs[k] = losses.reshape(len(x), -1) @ block.w / likelihood.weight
        costs[k] += (
            ridge[0, 0] * x**2 + 2 * ridge[0, 1] * x * height + ridge[1, 1] * height**2
        ) / 2
    return costs


def cost_surface(fit: Analysis, ax: Axes | None = None) -> Axes:
    """The path of gradient descent over the cost's contours."""
    surface, ax = Surface.of(Analysis.of(fit)), style.axes(ax)
    levels = np.concatenate([[0], surface.levels])
    shades = [(0.0, 0.45, 0.7, 0.6 * 0.78**k) for k in range(len(levels))]
    ax.contourf(surface.x, surface.y, surface.costs, levels, colors=shades)
    ax.contour(surface.x, surface.y, surface.costs, surface.levels, colors="white", linewidths=0.5)
    ax.plot(
        *surface.path.T,
        markersize=2.5,
        linewidth=1,
        label="steps",
        color=style.colour(1),
        marker="o",
    )
    ax.plot(0, 0, "o", color="black", markerfacecolor="white", label="start")
    if surface.goal is not None:
        ax.plot(*surface.goal, "*", color="black", markersize=11, label="optimum")
    ax.set(xlim=surface.x[[0, -1]], ylim=surface.y[[0, -1]])
    note = f"Each contour doubles the cost's height above its least. {surface.note}"
    x, y = (style.text(label, 60) for label in surface.labels)
    return style.finish(ax, "Gradient descent over the cost", x, y, note, "")


PLOTS = [
    Plot(
        cost_surface, "In a narrow valley, steps jump from wall to wall and creep along the floor."
    )
]
