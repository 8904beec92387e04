"""Plain batch gradient descent: θ ← θ − rate × gradient, from where it is told to start."""

from collections.abc import Callable

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.penalties.penalized import Penalised

_WORTH_COMPILING = 10_000  # steps
_TRACED = 500  # parameters, up to which their path is kept


def descend(
    objective: Penalised,
    theta: Array,
    rate: float,
    iterations: int,
    arrived: Callable[[Array], bool] | None = None,
) -> tuple[Array, Array, dict[int, Array]]:
    """Return the last θ; the cost at the start and after every step; and unless θ is very long, θ
    itself by step: at each of the first, and then ever more seldom.

    It ends early once `arrived`, or where the next cost would be too large to be a number.
    """
    theta, costs, done = theta.astype(float), np.empty(iterations + 1), 0
    costs[0], block = objective.at(theta).loss, _get_only_block(objective)
    most = max(int(2e7 / objective.likelihood.size), 1)  # steps between looks at the keyboard
    trace, due = {0: theta.copy()}, 1
    while done < iterations and not (arrived and arrived(theta)):
        count = min(iterations - done, most, done // 20 + 1)
        run = costs[done + 1 : done + count + 1]
        if block and (done if arrived else iterations) > _WORTH_COMPILING:
            taken = _take_compiled_steps(block, objective, theta, rate, run)
        else:
            taken = _take_steps(objective, theta, rate, run)
        done += taken
        progress.report(f"step {done:,}", share=None if arrived else done / iterations)
        if done >= due and len(theta) <= _TRACED:
            trace[done], due = theta.copy(), done + done // 12 + 1
        if taken < count:
            break
    return theta, costs[: done + 1], trace | {done: theta} if len(theta) <= _TRACED else {}


@np.errstate(over="ignore", invalid="ignore")
def _take_steps(objective: Penalised, theta: Array, rate: float, costs: Array) -> int:
    point = objective.at(theta)
    for k in range(len(costs)):
        point = objective.at(theta - rate * point.gradient)
        if not np.isfinite(point.loss):
            return k
        theta[:], costs[k] = point.theta, point.loss
    return len(costs)


def _get_only_block(objective: Penalised) -> Block[Matrix] | None:
    """For two classes and few rows, a call for each step would cost more than the step."""
    blocks = objective.likelihood.blocks
    if (
        isinstance(blocks, Memory)
        and len(blocks.parts) == 1
        and objective.likelihood.response.classes == 2
    ):
        return blocks.parts[0] if isinstance(blocks.parts[0].x, Explicit) else None
    return None


def _take_compiled_steps(
    block: Block[Matrix], objective: Penalised, theta: Array, rate: float, costs: Array
) -> int:
    from logitkit.engine.linalg.kernels import run_gradient_descent

    x = block.x.array(slice(None)).T[objective.likelihood.free]
    offset = np.zeros(len(block.y)) if block.offset is None else np.array(block.offset)
    shares = block.w / objective.likelihood.weight
    y = np.array(block.y)
    return int(run_gradient_descent(x, y, shares, offset, objective.ridge, theta, rate, costs))


def bound_curvature(objective: Penalised) -> float:
    """Return L, which the cost's curvature never exceeds. Any learning rate under 2/L lowers the
    cost at every step."""
    base = objective.likelihood
    gram = base.blocks.reduce(lambda block: block.x.grams(block.w[None])[0]) / base.weight
    bound = gram[np.ix_(base.free, base.free)] / (4 if base.response.classes == 2 else 2)
    return float(np.linalg.eigvalsh(bound + np.diag(objective.ridge))[-1])
