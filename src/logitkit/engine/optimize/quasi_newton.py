"""A large ridge fit by preconditioned L-BFGS (Nocedal, 1980), which stops on a bound.

Most steps are taken on a float32 copy of the rows. The bound is always that of the rows themselves.

The updates are in the compact form of Byrd, Nocedal and Schnabel (1994). The rows of S are the last
steps and those of Y their changes in the gradient, each pair scaled so that sᵀy = 1. R is the upper
triangle of SYᵀ, from the oldest pair to the newest, and M is the preconditioner. The approximate
inverse Hessian times a gradient g is then

    r + Sᵀ R⁻ᵀ (α − Y r),  where α = R⁻¹ S g  and  r = M (g − Yᵀα).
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

# L-BFGS remembers this many steps.
_MEMORY = 12
# After this many steps it is crawling, and Newton's method takes over.
_MAX_STEPS = 300
# This is added to a gradient's size, so that one of all zeros can be divided by it.
_TINY = 1e-300

# Steps in float32 aim for this excess, so that the exact one is likely to be under 1.
_SINGLE_TARGET = 0.7
# Near the end, a bound that has stopped falling has met the rounding error of float32. Each pair
# says: once the excess has been under the first number, allow the second many steps without a fall.
_STALL_LIMITS = ((30, 2), (1e4, 8))
# Farther from the end than those, this many steps without a fall are allowed.
_MAX_STALL = 40

# The most points that one line search tries.
_MAX_TRIALS = 12
# A rise in the loss of this share of it may be the rounding error of float32.
_RELATIVE_ROUNDING = 2e-6
# So may a further rise of this much, however small the loss.
_ABSOLUTE_ROUNDING = 1e-7
# A step is too short if this share of the downward slope is left.
_MAX_SLOPE_LEFT = 0.7
# A step is too long if the slope has turned upward by this share of its first size.
_MAX_SLOPE_REVERSED = 0.95
# A step that passed the minimum is cut to at least this share of its length.
_MIN_SHORTENING = 0.1
# It is cut to at most this share.
_MAX_SHORTENING = 0.5
# A step that failed although its slope never turned is cut to this share.
_BLIND_SHORTENING = 0.2
# A step that is too short grows by at most this factor.
_MAX_LENGTHENING = 6
# The slope is taken to have flattened by at least this share, so that it can be divided by.
_MIN_FLATTENING = 1e-3


class Updates:
    """The memory of L-BFGS, which carries over from one strength to the next.

    Pairs are stored in a ring: each new one overwrites the oldest. R⁻¹ is kept in the same order.

    Attributes:
        steps: S, shape (memory, parameters).
        changes: Y, shape (memory, parameters).
        inverse_triangle: R⁻¹, shape (memory, memory).
        count: The pairs recorded since the preconditioner was renewed.
        scale: The factor that corrects a rough preconditioner; otherwise 1.
        preconditioner: M, apart from that factor; None until the first step.
        renewal: The policy for building a new preconditioner.
    """

    def __init__(self, size: int) -> None:
        self.steps, self.changes = np.zeros((2, _MEMORY, size), np.float32)
        self.inverse_triangle = np.zeros((_MEMORY, _MEMORY), np.float32)
        self.count = 0
        self.scale = 1.0
        self.preconditioner: Preconditioner | None = None
        self.renewal = costs.Renewal()

    def learn(self, step: Array, change: Array) -> None:
        """Record a step and its change in the gradient, if their curvature sᵀy is positive."""
        curvature = float(step @ change)
        if not curvature > 0:
            return
        slot = self.count % _MEMORY
        self.count += 1
        stored = min(self.count, _MEMORY)
        normaliser = curvature**-0.5
        np.multiply(step, normaliser, self.steps[slot], casting="unsafe")
        np.multiply(change, normaliser, self.changes[slot], casting="unsafe")

        # R is triangular, so dropping the oldest pair leaves the rest of its inverse as it is. The
        # new pair adds the column (S y, 1) to R, and so the column (−R⁻¹ S y, 1) to its inverse.
        inverse = self.inverse_triangle[:stored, :stored]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = -inverse @ (self.steps[:stored] @ self.changes[slot])
        inverse[slot, slot] = 1

        if self.preconditioner and self.preconditioner.is_rough:
            # The usual scaling of L-BFGS, sᵀy / yᵀMy, makes M right along the newest step.
            newest = self.changes[slot]
            self.scale = 1 / float(newest @ self.preconditioner.solve(newest))

    def solve(self, gradient: Array) -> Array:
        """Return the approximate inverse Hessian times the gradient, shape (parameters,)."""
        assert self.preconditioner is not None
        stored = min(self.count, _MEMORY)
        steps, changes = self.steps[:stored], self.changes[:stored]
        inverse = self.inverse_triangle[:stored, :stored]
        size = np.abs(gradient).max() + _TINY
        normalised = (gradient * (1 / size)).astype(np.float32)  # within the range of float32
        alphas = inverse @ (steps @ normalised)
        result = self.preconditioner.solve(normalised - alphas @ changes)
        result *= self.scale
        result += (alphas - changes @ result) @ inverse @ steps
        return np.asarray(result * size)

    def renew(self, preconditioner: Preconditioner) -> None:
        """Take a new preconditioner, and forget the steps, whose curvature it already has."""
        self.preconditioner = preconditioner
        self.count = 0
        self.scale = 1.0


@np.errstate(all="ignore")
def minimise_ridge(
    objective: Penalised,
    theta: Array,
    excess: Callable[[Point], float],
    updates: Updates,
    is_near: bool = False,
) -> Solution:
    """Return the first point from `theta` whose `excess` is at most 1; or the last, unconverged.

    A point's `excess` is the bound on how far it is above the minimum, over what is allowed. Steps
    are taken in float32 for as long as they make progress, and then on the exact objective. If
    `theta` `is_near` the minimum, it may already be the answer, so no float32 copy is made.
    """
    current = objective
    copy_pays = not is_near and costs.prefers_single(objective.likelihood)
    if copy_pays and objective.multiply_hessian(theta).is_single:
        current = replace(objective, likelihood=objective.likelihood.single)

    point = current.at(theta)
    losses = [point.loss]
    least_excess = np.inf
    stalled_steps = 0
    while len(losses) < _MAX_STEPS:
        remaining = excess(point)
        stalled_steps = 0 if remaining < least_excess else stalled_steps + 1
        least_excess = min(least_excess, remaining)
        if current is objective:
            needs_step = remaining > 1
        else:
            needs_step = remaining > _SINGLE_TARGET and stalled_steps <= _limit_stall(least_excess)

        next_point = None
        if needs_step:
            cost = updates.preconditioner.cost if updates.preconditioner else None
            budget = updates.renewal.choose_budget(losses, cost, remaining)
            if budget:
                updates.renew(build_preconditioner(objective.multiply_hessian(point.theta), budget))
            next_point = _search_line(current, point, -updates.solve(point.gradient))

        if next_point:
            updates.learn(next_point.theta - point.theta, next_point.gradient - point.gradient)
            point = next_point
            losses.append(point.loss)
        elif current is objective:
            break
        else:  # float32 has done all that it can
            current = objective
            point = objective.at(point.theta)

    return Solution(
        point=point,
        step=0 * point.theta,
        curvature=None,
        converged=current is objective and excess(point) <= 1,
        costs=[*losses[:-1], point.loss],
    )


def _limit_stall(least_excess: float) -> int:
    """Return how many steps in float32 may fail to lower the bound, before they are given up."""
    for excess, steps in _STALL_LIMITS:
        if least_excess < excess:
            return steps
    return _MAX_STALL


def _search_line(objective: Penalised, start: Point, step: Array) -> Point | None:
    """Return a point along `step` where the slope has flattened, or None if none is lower.

    The loss in float32 is too rough to go by, and only guards against a rise. Each new length is
    from the secant method: if a share s of the slope is left, it would be 0 at length / (1 − s).
    """
    slope = float(start.gradient @ step)
    if not slope < 0:
        return None
    rounding = _RELATIVE_ROUNDING * start.loss + _ABSOLUTE_ROUNDING
    length = 1.0
    best: Point | None = None  # the farthest point that was lower, but still steep
    was_shortened = False
    for _ in range(_MAX_TRIALS):
        trial = objective.at(start.theta + length * step)
        slope_left = float(trial.gradient @ step) / slope
        is_lower = trial.loss < (best or start).loss + rounding
        if is_lower and slope_left > -_MAX_SLOPE_REVERSED:
            if slope_left < _MAX_SLOPE_LEFT or was_shortened:
                return trial
            best = trial
            length *= min(1 / max(1 - slope_left, _MIN_FLATTENING), _MAX_LENGTHENING)
        elif best:
            return best
        else:
            was_shortened = True
            if slope_left < 0:
                length *= min(max(1 / (1 - slope_left), _MIN_SHORTENING), _MAX_SHORTENING)
            else:
                length *= _BLIND_SHORTENING
    return best
