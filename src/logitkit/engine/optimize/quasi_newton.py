"""A large ridge fit by preconditioned L-BFGS (Nocedal, 1980), which stops on a bound.

Most steps are taken on a float32 copy of the rows. The bound is always that of the rows themselves.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.newton import Solution
from logitkit.engine.optimize.preconditioners import Preconditioner, build_preconditioner
from logitkit.engine.penalties.penalized import Penalised

_PAIRS = 12
_STEPS = 300  # after which it is crawling, and Newton's method takes over


class Updates:
    """The last steps and their changes in the gradient, in the compact form of Byrd, Nocedal and
    Schnabel (1994), around a `preconditioner`. They carry over from one strength to the next."""

    def __init__(self, size: int) -> None:
        self.steps, self.changes = np.zeros((2, _PAIRS, size), np.float32)
        self.inverse = np.zeros((_PAIRS, _PAIRS), np.float32)  # of the upper triangle of S Yᵀ
        self.count, self.scale = 0, 1.0
        self.preconditioner: Preconditioner | None = None
        self.renewal = costs.Renewal()

    def learn(self, step: Array, change: Array) -> None:
        """Record a step, if its curvature is positive. Each is scaled to a curvature of 1."""
        if not (curvature := float(step @ change)) > 0:
            return
        k, self.count = self.count % _PAIRS, self.count + 1
        used, unit = min(self.count, _PAIRS), curvature**-0.5
        np.multiply(step, unit, self.steps[k], casting="unsafe")
        np.multiply(change, unit, self.changes[k], casting="unsafe")
        inverse = self.inverse[:used, :used]
        inverse[k] = inverse[:, k] = 0
        inverse[:, k] = -inverse @ (self.steps[:used] @ self.changes[k])
        inverse[k, k] = 1
        if self.preconditioner and self.preconditioner.is_rough:
            self.scale = 1 / float(self.changes[k] @ self.preconditioner.solve(self.changes[k]))

    def solve(self, gradient: Array) -> Array:
        """Return the approximate inverse Hessian times the gradient."""
        assert self.preconditioner is not None
        used, size = min(self.count, _PAIRS), np.abs(gradient).max() + 1e-300
        steps, changes, inverse = self.steps[:used], self.changes[:used], self.inverse[:used, :used]
        unit = (gradient * (1 / size)).astype(np.float32)
        alphas = inverse @ (steps @ unit)
        result = self.preconditioner.solve(unit - alphas @ changes)
        result *= self.scale
        result += (alphas - changes @ result) @ inverse @ steps
        return np.asarray(result * size)

    def renew(self, preconditioner: Preconditioner) -> None:
        """Take a new preconditioner, and forget the steps, whose curvature it has."""
        self.preconditioner, self.count, self.scale = preconditioner, 0, 1.0


@np.errstate(all="ignore")
def minimise_ridge(
    objective: Penalised,
    theta: Array,
    excess: Callable[[Point], float],
    updates: Updates,
    is_near: bool = False,
) -> Solution:
    """Return the first point whose `excess`, its bound on the distance from the minimum over what
    is allowed, is under 1. If `theta` `is_near`, it may be that point."""
    current = objective
    pays = not is_near and costs.prefers_single(objective.likelihood)
    if pays and objective.multiply_hessian(theta).is_single:
        current = replace(objective, likelihood=objective.likelihood.single)
    point = current.at(theta)
    losses, least, stalled = [point.loss], np.inf, 0
    while len(losses) < _STEPS:
        remaining, new = excess(point), None
        least, stalled = min(least, remaining), 0 if remaining < least else stalled + 1
        # Near the end, a bound that has stopped falling has met the rounding error of float32.
        at_floor = stalled > (2 if least < 30 else 8 if least < 1e4 else 40)
        if remaining > 1 if current is objective else remaining > 0.7 and not at_floor:
            cost = updates.preconditioner.cost if updates.preconditioner else None
            if budget := updates.renewal.choose_budget(losses, cost, remaining):
                updates.renew(build_preconditioner(objective.multiply_hessian(point.theta), budget))
            new = _search_line(current, point, -updates.solve(point.gradient))
        if new:
            updates.learn(new.theta - point.theta, new.gradient - point.gradient)
            point = new
            losses.append(point.loss)
        elif current is objective:
            break
        else:
            current, point = objective, objective.at(point.theta)
    certified = current is objective and excess(point) <= 1
    return Solution(point, 0 * point.theta, None, certified, [*losses[:-1], point.loss])


def _search_line(objective: Penalised, start: Point, step: Array) -> Point | None:
    """Return a point where the slope has flattened. The loss in float32 is too rough to go by, and
    only guards against a rise."""
    slope, length, rounding = float(start.gradient @ step), 1.0, 2e-6 * start.loss + 1e-7
    best, shortened = None, False
    for _ in range(12 * (slope < 0)):
        new = objective.at(start.theta + length * step)
        share = float(new.gradient @ step) / slope  # of the first slope, that is left
        if not (new.loss < (best or start).loss + rounding and share > -0.95):
            if best:
                return best
            shortened, length = (
                True,
                length * (min(max(1 / (1 - share), 0.1), 0.5) if share < 0 else 0.2),
            )
        elif share < 0.7 or shortened:
            return new
        else:
            best, length = new, length * min(1 / max(1 - share, 1e-3), 6)
    return best
