"""Plain batch gradient descent: θ ← θ − rate × gradient, from where it is told to start."""

from collections.abc import Callable

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.penalties.penalized import Penalised

_WORTH_COMPILING = 10_000  # a descent of more steps than this uses the compiled kernel
_MOST_TRACED_PARAMETERS = 500  # with more parameters than this, their path is not kept
_TRACE_SPACING = 12  # θ is recorded again once the steps have grown by one part in this many
# Steps are taken in runs. Progress, arrival and keyboard interrupts are checked between runs.
_RUN_GROWTH = 20  # a run adds at most one part in this many to the steps so far,
_MOST_RUN_WORK = 2e7  # and its steps times the numbers stored are at most this


def descend(
    objective: Penalised,
    theta: Array,
    rate: float,
    iterations: int,
    arrived: Callable[[Array], bool] | None = None,
) -> tuple[Array, Array, dict[int, Array]]:
    """Take up to `iterations` steps, and return the last θ, the costs and a trace.

    The costs are those at the start and after every step. The trace maps a step's number to θ, for
    each of the first steps and then ever more seldom. It is empty if θ is very long.

    The descent ends early once `arrived`, or where the next cost would be too large to be a number.
    """
    theta = theta.astype(float)  # a copy, which the steps change in place
    costs = np.empty(iterations + 1)
    costs[0] = objective.at(theta).loss
    kernel_block = _get_kernel_block(objective)
    longest_run = max(int(_MOST_RUN_WORK / objective.likelihood.size), 1)
    is_traced = len(theta) <= _MOST_TRACED_PARAMETERS
    trace = {0: theta.copy()} if is_traced else {}
    next_traced_step = 1
    steps = 0
    while steps < iterations and not (arrived and arrived(theta)):
        run_length = min(iterations - steps, longest_run, steps // _RUN_GROWTH + 1)
        run_costs = costs[steps + 1 : steps + run_length + 1]
        certain_steps = steps if arrived else iterations  # an open-ended descent may end any time
        if kernel_block and certain_steps > _WORTH_COMPILING:
            steps_taken = _take_compiled_steps(kernel_block, objective, theta, rate, run_costs)
        else:
            steps_taken = _take_steps(objective, theta, rate, run_costs)
        steps += steps_taken
        progress.report(f"step {steps:,}", share=None if arrived else steps / iterations)
        if is_traced and steps >= next_traced_step:
            trace[steps] = theta.copy()
            next_traced_step = steps + steps // _TRACE_SPACING + 1
        if steps_taken < run_length:
            break
    if is_traced:
        trace[steps] = theta
    return theta, costs[: steps + 1], trace


@np.errstate(over="ignore", invalid="ignore")
def _take_steps(objective: Penalised, theta: Array, rate: float, costs: Array) -> int:
    """Take a step for each entry of `costs`, filling it in and changing `theta` in place.

    Return the number of steps taken, which is fewer if a cost would not be finite.
    """
    point = objective.at(theta)
    for step in range(len(costs)):
        point = objective.at(theta - rate * point.gradient)
        if not np.isfinite(point.loss):
            return step
        theta[:] = point.theta
        costs[step] = point.loss
    return len(costs)


def _get_kernel_block(objective: Penalised) -> Block[Matrix] | None:
    """Return the only block, if the compiled kernel can take it: a small one, with two classes.

    There, a call for each step would cost more than the step.
    """
    blocks = objective.likelihood.blocks
    if not isinstance(blocks, Memory) or len(blocks.parts) != 1:
        return None
    block: Block[Matrix] = blocks.parts[0]
    is_binary = objective.likelihood.response.classes == 2
    return block if is_binary and isinstance(block.x, Explicit) else None


def _take_compiled_steps(
    block: Block[Matrix], objective: Penalised, theta: Array, rate: float, costs: Array
) -> int:
    """Do as `_take_steps` does, in one call to the compiled kernel."""
    from logitkit.engine.linalg.kernels import run_gradient_descent

    x = block.x.array(slice(None)).T[objective.likelihood.free]
    y = np.array(block.y)
    weights = block.w / objective.likelihood.weight
    offset = np.zeros(len(block.y)) if block.offset is None else np.array(block.offset)
    return int(run_gradient_descent(x, y, weights, offset, objective.ridge, theta, rate, costs))


def bound_curvature(objective: Penalised) -> float:
    """Return L, which the cost's curvature never exceeds.

    Any learning rate under 2/L lowers the cost at every step. A row's curvature in its log-odds is
    p(1 − p) ≤ ¼ for two classes. For more, it is diag(p) − ppᵀ, whose eigenvalues are at most ½.
    """
    likelihood = objective.likelihood
    gram = likelihood.blocks.reduce(lambda block: block.x.grams(block.w[None])[0])
    mean_gram = gram[np.ix_(likelihood.free, likelihood.free)] / likelihood.weight
    greatest_row_curvature = 1 / 4 if likelihood.response.classes == 2 else 1 / 2
    bound = mean_gram * greatest_row_curvature + np.diag(objective.ridge)
    return float(np.linalg.eigvalsh(bound)[-1])
