"""Sliders over the degree and the penalty, which show a boundary underfit and overfit."""

from itertools import product

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.path import follow_path
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.responses import Response, choose_unordered
from logitkit.features.teaching.boundaries import MOST_CLASSES, Canvas
from logitkit.features.teaching.panels import Panel, Player, Scale, Slider
from logitkit.model.analysis import Analysis
from logitkit.model.formula.variables import Number
from logitkit.output.plots.slices import Slices

_DEGREES, _STRENGTHS = np.arange(1, 9), 10.0 ** -np.arange(8)
_ROWS, _FOLDS = 400, 5


def build_overfitting_player(fit: Analysis) -> Player | None:
    """Return the player; None unless the model is of one or two numbers, on plain rows."""
    equation, sampling = fit.equation, fit.equation.sampling
    variables = (
        list(equation.design.variables.values()) if len(equation.design.variables) <= 2 else []
    )
    numbers = [v for v in variables if isinstance(v, Number) and not v.binary and v.low < v.high]
    special = sampling.columns or equation.design.offset or equation.ordinal
    if not (numbers and numbers == variables and fit.sample) or special:
        return None
    slices = Slices(fit)
    x, y = np.array([slices.observed(number) for number in numbers]), slices.outcomes
    kept = np.flatnonzero(np.isfinite(x).all(axis=0))
    kept = np.sort(np.random.default_rng(0).permutation(kept)[:_ROWS])
    x, y, response = x[:, kept], y[kept], choose_unordered(len(equation.classes))
    if response.classes > MOST_CLASSES or np.bincount(y, minlength=response.classes).min() < _FOLDS:
        return None
    canvas, units = Canvas(slices, numbers), np.abs(x).max(axis=1, keepdims=True)
    grid, frames, losses = np.array(list(canvas.points.values())) / units, [], []
    for degree in _DEGREES.tolist():
        with progress.stage(f"degree {degree}"):
            path, own = _fit_degree(_expand(x / units, degree), y, response)
        frames += [response.probabilities(b @ _expand(grid, degree)) for b in path[::-1]]
        losses.append(own[:, ::-1])
    training, held = np.moveaxis(np.array(losses), 1, 0)
    best = np.unravel_index(held.argmin(), held.shape)
    sliders = [
        Slider("Degree", list(map(str, _DEGREES.tolist())), int(best[0])),
        Slider(
            "Penalty", [f"{strength:g}" for strength in _STRENGTHS[::-1].tolist()], int(best[1])
        ),
    ]
    rows = f" of {len(y)} rows" * (len(y) < slices.used)
    caption = (
        "A higher degree always lowers the training cost, but past some point it fits noise, and "
        f"the held-out cost rises. Each frame is a ridge fit{rows} at that degree and strength, "
        f"judged on {_FOLDS} folds. The sliders start at the least held-out cost."
    )
    readings = {
        name: [f"{value:.3f}" for value in values.ravel().tolist()]
        for name, values in (("Training cost", training), ("Held-out cost", held))
    }
    panels = [canvas.draw(frames), _draw_costs(training, held)]
    return Player("Underfit and overfit", caption, panels, sliders, readings)


def _expand(x: Array, degree: int) -> Array:
    """Return every product of powers up to the degree, (terms, rows), the ones first."""
    powers = np.array([p for p in product(range(degree + 1), repeat=len(x)) if sum(p) <= degree])
    return np.asarray((x ** powers[..., None]).prod(axis=1))


def _fit_degree(x: Array, y: Array, response: Response) -> tuple[list[Array], Array]:
    """Return the coefficients at each strength, and their training and held-out log-losses."""

    def fit_path(rows: Array) -> list[Array]:
        block = Block(Columns(x[1:, rows].T), y[rows], None, None, None, rows, "")
        shrinkage = Shrinkage(Problem.of(OnePart(block), response, True), 0, True, np.ones(len(x)))
        return [b[1:] - b[0] for b, *_ in follow_path(shrinkage, _STRENGTHS, Effort(1e-3, 50))]

    def sum_losses(path: list[Array], rows: Array) -> Array:
        return np.array([response.losses(b @ x[:, rows], y[rows])[0].sum() for b in path])

    shuffled = np.random.default_rng(1).permutation(len(y))
    dealt = shuffled[y[shuffled].argsort(kind="stable")]
    folds = [dealt[k::_FOLDS] for k in range(_FOLDS)]
    held = sum(sum_losses(fit_path(np.setdiff1d(dealt, rows)), rows) for rows in folds)
    path = fit_path(dealt)
    return path, np.array([sum_losses(path, dealt), held]) / len(y)


def _draw_costs(training: Array, held: Array) -> Panel:
    """Both are (degrees, strengths). Each frame shows every degree at its own strength."""
    top = 2 * float(training.max())
    low = max(0.8 * float(training.min()), top / 300)
    panel = Panel(
        "Cost by degree, at this penalty",
        Scale("Degree", 0.6, 8.4, is_whole=True),
        Scale("Cost", low, top, is_log=True),
    )
    frames = list(np.ndindex(training.shape))
    for look, name, costs in (("dashed c0", "training", training), ("c1", "held out", held)):
        shown = costs.clip(low * 1.02)
        panel.add(f"line {look}", *(panel.trace_line(_DEGREES, shown[:, s]) for _, s in frames))
        marks = [panel.trace_dots(_DEGREES[d], min(shown[d, s], top)) for d, s in frames]
        panel.add("dots now halo", *marks)
        panel.add(f"dots now {look[-2:]}", *marks)
        panel.legend.append((f"line {look}", name))
    return panel
