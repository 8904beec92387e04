"""The cost over a plane through the start of gradient descent and the optimum.

Descent starts at θ = 0. The plane is θ = x·a + y·b, where the directions a and b are chosen so that
x and y are two of the parameters themselves. With only two parameters, it is the whole space.
"""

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

# The points of the grid along each axis.
_POINTS = 121

# The contours' heights above the least cost, as multiples of the start's. Each doubles the last.
_CONTOUR_HEIGHTS = 2.0 ** np.arange(-5, 6)

# A floor on the start's height and on the axes' reach, for a start that is already the optimum.
_LEAST_EXTENT = 1e-6

# Added to a divisor that may be 0.
_TINY = 1e-300

# The plane's second direction has a cosine under this with its first, so that the two span it well.
_GREATEST_COSINE = 0.9

# The axes cover steps up to this many times as far from 0 as the end, or the first step.
_REACH = 4

# How far the axes run past the path on each side, as a share of its extent.
_MARGIN = 0.25

# The contours' fill: a blue, its opacity in the lowest band, and the factor for each band above.
_BLUE = (0.0, 0.45, 0.7)
_OPACITY = 0.6
_FADING = 0.78


class Surface(NamedTuple):
    """The cost on a grid over two of the parameters.

    Attributes:
        x: The grid's values of the first parameter, shape (points,).
        y: Its values of the second, shape (points,).
        costs: The cost at each point, shape (y, x).
        levels: The costs at which contours are drawn, in rising order.
        path: The two parameters at each traced step, shape (steps, 2).
        goal: The two parameters at the optimum, or None if there is no optimum.
        labels: The titles of the two axes.
        note: Any sentences on how the picture simplifies the problem.
    """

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
        run = fit.get_attachment(Learning)
        record = fit.results.get_record(DescentRecord)
        if not (run and record and run.thetas.shape[1] > 1):
            raise NotApplicable('This plot needs a fit with solver="gd", of 2 to 500 estimates.')
        end = run.thetas[-1] if run.goal is None else run.goal
        plotted, directions = _choose_plane(run, end)
        path = run.thetas[:, plotted]
        x = _find_span(path[:, 0], end[plotted[0]])
        y = _find_span(path[:, 1], end[plotted[1]])
        costs = _evaluate_costs(run, directions, x, y)
        end_cost = run.objective.at(end).loss
        start_cost = run.objective.at(np.zeros_like(end)).loss
        start_height = max(start_cost - end_cost, _LEAST_EXTENT)
        scaling = ", on scaled columns" if record.descent.scaled else ""
        notes = []
        if len(end) > 2:
            notes.append("The other parameters move with these two.")
        if run.is_sampled:
            notes.append("The contours are of a sample of the rows.")
        return cls(
            x=x,
            y=y,
            costs=costs,
            levels=min(end_cost, costs.min()) + start_height * _CONTOUR_HEIGHTS,
            path=path,
            goal=None if run.goal is None else end[plotted],
            labels=[f"θ of {run.names[j]}{scaling}" for j in plotted],
            note=" ".join(notes),
        )


def _choose_plane(run: Learning, end: Array) -> tuple[list[int], Array]:
    """Return the indexes of two parameters, and the two directions in the plane that move each of
    them by 1 and the other not at all, shape (2, parameters).

    The plane holds the direction from the start to the `end`, and the direction of greatest
    curvature that is not nearly parallel to it, which crosses the valley. Both are measured in
    units that give the Hessian a diagonal of ones, so that the columns' units do not matter.
    """
    hessian = np.asarray(run.objective.at(end, hessian=True).hessian)
    units = np.sqrt(hessian.diagonal()) + _TINY
    _, eigenvectors = np.linalg.eigh(hessian / np.outer(units, units))
    most_curved_first = eigenvectors.T[::-1]
    along = end * units / (np.linalg.norm(end * units) + _TINY)
    if not along.any():  # the end is the start, so take the floor of the valley
        along = most_curved_first[-1]
    across = next(axis for axis in most_curved_first if abs(axis @ along) < _GREATEST_COSINE)

    # Entry (i, j) is the area of the two directions' parallelogram, projected on parameters i and
    # j. The pair with the greatest area sees the plane most nearly face on.
    areas = np.abs(np.outer(along, across) - np.outer(across, along))
    plotted = sorted(int(j) for j in np.unravel_index(areas.argmax(), areas.shape))
    plane = np.array([along, across]) / units
    # Recombine the directions so that those two parameters' columns become the identity.
    return plotted, np.linalg.solve(plane[:, plotted], plane)


def _find_span(path: Array, end: float) -> Array:
    """Return a grid for one parameter that covers its start, its `end` and its `path`, except for
    steps that fly far off as descent diverges."""
    reach = _REACH * max(abs(end), abs(path[:2]).max(), _LEAST_EXTENT)
    covered = np.append(path[np.abs(path) <= reach], [0, end])
    margin = _MARGIN * (np.ptp(covered) or 1)
    return np.linspace(covered.min() - margin, covered.max() + margin, _POINTS)


def _evaluate_costs(run: Learning, directions: Array, x: Array, y: Array) -> Array:
    """Return the cost at θ = x·a + y·b, shape (y, x), where a and b are the two `directions`.

    The log-odds are linear in θ, so the design is multiplied just once by each direction. The ridge
    penalty is a quadratic form in (x, y). A whole line of the grid is evaluated at a time.
    """
    objective = run.objective
    likelihood = objective.likelihood
    (block,) = likelihood.blocks.each(lambda block: block)
    # Each has shape (predictors, rows).
    log_odds_per_x, log_odds_per_y = (
        block.x.times(likelihood.unpack(objective.differences(direction))[1])
        for direction in directions
    )
    ridge = directions * np.tile(objective.ridge, objective.groups) @ directions.T  # shape (2, 2)
    classes = np.tile(block.y, len(x))  # the rows, once for each value of x
    costs = np.empty((len(y), len(x)))
    for line, y_value in enumerate(y):
        # This has shape (predictors, x, rows).
        log_odds = x[:, None] * log_odds_per_x[:, None] + y_value * log_odds_per_y[:, None]
        if block.offset is not None:
            log_odds = log_odds + block.offset
        losses = likelihood.response.losses(log_odds.reshape(len(log_odds), -1), classes)[0]
        mean_losses = losses.reshape(len(x), -1) @ block.w / likelihood.weight
        quadratic = ridge[0, 0] * x**2 + 2 * ridge[0, 1] * x * y_value + ridge[1, 1] * y_value**2
        costs[line] = mean_losses + quadratic / 2
    return costs


def cost_surface(fit: Analysis, ax: Axes | None = None) -> Axes:
    """The path of gradient descent over the cost's contours."""
    surface = Surface.of(Analysis.of(fit))
    ax = style.axes(ax)
    band_edges = np.concatenate([[0], surface.levels])
    shades = [(*_BLUE, _OPACITY * _FADING**band) for band in range(len(band_edges))]
    ax.contourf(surface.x, surface.y, surface.costs, band_edges, colors=shades)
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
    x_label, y_label = (style.text(label, 60) for label in surface.labels)
    return style.finish(ax, "Gradient descent over the cost", x_label, y_label, note, legend="")


PLOTS = [
    Plot(
        cost_surface, "In a narrow valley, steps jump from wall to wall and creep along the floor."
    )
]
