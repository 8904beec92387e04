"""Newton's method with a line search: the one loop behind every exact fit."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log
from typing import Literal

import numpy as np

from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.active_set import find_proximal_step
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.iterative import Curvature, Iterative

Stop = Literal["tol", "max_iter"]

TOLERANCE = 1e-8  # of the last step, which is then still taken
ITERATIONS = 1_000
_ROUNDING = 1e-6  # a step under this that an exact Hessian no longer shrinks is rounding error


@dataclass(frozen=True)
class Effort:
    """When to stop: at this `tolerance`, or after so many steps on all the rows.

    `start` has coefficients of the design's columns, for every class, to begin from.
    """

    tolerance: float = TOLERANCE
    iterations: int = ITERATIONS
    start: Array | None = None

    def find_stop(self, solution: "Solution") -> Stop | None:
        """Return the limit, if it was the user's, that ended a fit before the optimum."""
        if solution.converged:
            return "tol" if solution.is_rough else None
        return "max_iter" if ITERATIONS != self.iterations < len(solution.costs) else None


EXACT = Effort()


@dataclass(frozen=True)
class Solution:
    """`point` is the last one evaluated, and `step` the one that Newton's method takes from it."""

    point: Point
    step: Array
    curvature: Curvature | None
    converged: bool
    costs: list[float]
    is_rough: bool = False  # converged only to a looser tolerance than the usual

    @property
    def theta(self) -> Array:
        """Return the parameters, with the last step taken if it converged."""
        return self.point.theta + self.step if self.converged else self.point.theta


def minimise(
    objective: Objective,
    theta: Array,
    curvature: Curvature | None = None,
    *,
    tolerance: float = TOLERANCE,
    iterations: int = ITERATIONS,
    exact: bool = False,
    fixed: Array | None = None,
    give_up: Callable[[Solution], bool] | None = None,
    is_enough: Callable[[Point], bool] | None = None,
) -> Solution:
    """Return the minimum from `theta`, reusing `curvature` while that is cheaper than a new
    Hessian.

    It stops on the size of the step, never on the change in the loss: each parameter's step must
    be small beside the parameter, or too small to move any row's log-odds. With `exact`, the last
    point has its own Hessian. The linear functions `fixed` keep the values that they start with.
    `give_up` is asked at each point, and so is whether it `is_enough` by some bound.
    """
    cost, units = objective.hessian_cost, 1 / objective.magnitudes
    point = objective.at(theta, hessian=curvature is None or not cost)
    costs, gains, size, age = [point.loss], list[float](), inf, 0
    while True:
        if fresh := point.hessian is not None:
            curvature, age = (
                _prepare_curvature(point.hessian, curvature, objective, fixed, gains),
                0,
            )
        assert curvature is not None
        if is_enough and is_enough(point):
            return Solution(point, 0 * theta, curvature, True, costs)
        step, slope, solved = _find_step(point, curvature, objective.kinks)
        previous, size = size, float(np.max(abs(step) / (abs(point.theta) + units)))
        gains.append(abs(slope) + 1e-300)
        rate = _estimate_convergence_rate(gains[-min(age, 2) - 1 :])
        # The step is taken, so what remains is the next one. That is worth knowing if it costs.
        remaining = size * (min(max(rate, 0.05), 1) if cost and (fresh or rate) else 1)
        if isinstance(curvature, Iterative) and previous < inf:
            remaining = size * min(max(size / (previous + 1e-300), 3 * curvature.accuracy), 1)
        settled = remaining <= tolerance or (fresh and previous / 2 < size <= _ROUNDING)
        if settled and solved and point.loss < inf and (fresh or not exact):
            return Solution(point, step, curvature, True, costs, TOLERANCE < remaining <= tolerance)
        so_far = Solution(point, step, curvature, False, costs)
        if len(costs) > iterations or point.loss == inf or (give_up and give_up(so_far)):
            return so_far
        left = _count_steps_left(rate, size / tolerance)
        ending = settled or (exact and age > 0 and left <= 1.8)  # so the next point may be the last
        new = _search_line(
            objective, point, step, slope, size, not cost or ending or left > cost + 3
        )
        if new and isinstance(curvature, Iterative) and objective.kinks is None:
            new = _lengthen_step(objective, point, new)
        if new is None and fresh:
            return Solution(point, step, curvature, solved and size <= _ROUNDING, costs)
        new = new or objective.at(point.theta, hessian=True)
        curvature.learn(new.theta - point.theta, new.gradient - point.gradient)
        point, age = new, age + 1
        costs.append(point.loss)


def _find_step(
    point: Point, curvature: Curvature, kinks: Array | None
) -> tuple[Array, float, bool]:
    """Return the step, the loss's slope along it, and whether it is the whole of Newton's step."""
    if kinks is None:
        step = -curvature.solve(point.gradient)
        return step, float(point.gradient @ step), True
    return find_proximal_step(point.theta, point.gradient, kinks, curvature)


def _prepare_curvature(
    hessian: Array | HessianProduct | None,
    old: Curvature | None,
    objective: Objective,
    fixed: Array | None,
    gains: list[float],
) -> Curvature:
    if isinstance(hessian, HessianProduct):  # solve more exactly as the quadratic model gets better
        accuracy = min(max((gains[-1] / gains[0]) ** 0.5, 0.003), 0.2) if gains else 0.2
        return Iterative(hessian, accuracy, old)
    assert hessian is not None
    new = Factored(hessian, fixed)
    if isinstance(old, Factored) and not objective.exact_hessian:
        new.steps = old.steps[-8:]
    return new


def _estimate_convergence_rate(gains: list[float]) -> float:
    """By what factor steps have been shrinking, from the falls in the loss that they promised."""
    return float((gains[-1] / gains[0]) ** (0.5 / (len(gains) - 1))) if len(gains) > 1 else 0.0


def _count_steps_left(rate: float, factor: float) -> float:
    """Return how many steps will shrink the step by `factor`. A rate of 0 is one that is not known
    yet."""
    return inf if rate >= 1 else log(max(factor, 1)) / -log(rate) if rate else 0


@np.errstate(all="ignore")
def _search_line(
    objective: Objective, start: Point, step: Array, slope: float, size: float, hessian: bool
) -> Point | None:
    """Shorten the step until the loss falls. It has no cap, as a far outlier needs long ones.

    Near the optimum the fall is lost in rounding, and the slope must show it instead.
    """
    step_length, rounding = 1.0, 1e-9 * abs(start.loss) + start.noise
    for _ in range(80):
        new = objective.at(start.theta + step_length * step, hessian and step_length == 1)
        rise = new.loss - start.loss
        flatter = (new.gradient - start.gradient) @ step <= 1.5 * abs(slope)
        if rise <= 1e-4 * step_length * slope or (
            rise <= rounding and (flatter or abs(slope) < 1e-20)
        ):
            return objective.at(new.theta, True) if hessian and new.hessian is None else new
        lowest = (
            -slope * step_length / (2 * (rise - slope * step_length))
        )  # of the parabola through both
        step_length *= min(max(lowest, 0.1), 0.5) if np.isfinite(lowest) else 0.01
        step_length = min(
            step_length, 1e3 * (1 + abs(start.loss)) / size
        )  # where curvature has underflowed
    return None


def _lengthen_step(objective: Objective, start: Point, new: Point) -> Point:
    """Lengthen a step that leaves the loss falling steeply, as where the classes are nearly apart.

    That pays when a step costs many passes.
    """
    while True:
        step = new.theta - start.theta
        share = (new.gradient @ step) / min(start.gradient @ step, -1e-300)
        if not 0.15 < share < 1:
            return new
        far = objective.at(new.theta + min(3 * share, 1) * step, hessian=True)
        if not far.loss < new.loss:
            return new
        new = far
