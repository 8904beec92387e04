"""A large ridge fit by preconditioned L-BFGS (Nocedal, 1980), which stops on a bound.

Most steps are taken on a float32 copy of the rows. The bound is always that of the rows themselves.
The preconditioner is chosen as the fit goes, by the `ladder`.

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
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.ladder import Climber, Plan
from logitkit.engine.optimize.newton import Solution
from logitkit.engine.optimize.preconditioners import Preconditioner, build_preconditioner
from logitkit.engine.penalties.penalized import Penalised

Evaluate = Callable[[Array], Point]  # an objective, or an approximation to it

# L-BFGS remembers this many steps.
_MEMORY = 12
# After this many steps it is crawling, and Newton's method takes over.
_MAX_STEPS = 2_000
# A step that promises less than this share of the loss is near the rounding error of float64,
_FLOAT64_GAIN = 1e-16
# and so many of those without a lower bound show that the bound cannot be reached.
_MAX_IDLE_STEPS = 15
# This is added to a gradient's size, so that one of all zeros can be divided by it.
_TINY = 1e-300

# A point is near the minimum, and only a few steps from the end, if its excess is under this.
NEAR = 1e4
# Steps in float32 aim for this excess, so that the exact one is likely to be under 1.
_SINGLE_TARGET = 0.7
# Rounding the parameters to float32 hides any gain that is under about this share of the loss.
_FLOAT32_GAIN = 1e-10
# Products in float32 can divide the bound by about this much before their rounding shows.
_EXPANSION_REACH = 1e8

# An exact loss may rise by this share of itself through rounding alone.
_EXACT_ROUNDING = 1e-13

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
        climber: What decides when to build a new preconditioner, and which.
    """

    def __init__(self, size: int, plans: list[Plan]) -> None:
        self.steps, self.changes = np.zeros((2, _MEMORY, size), np.float32)
        self.inverse_triangle = np.zeros((_MEMORY, _MEMORY), np.float32)
        self.count = 0
        self.scale = 1.0
        self.preconditioner: Preconditioner | None = None
        self.climber = Climber(plans)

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

        if self.preconditioner and self.preconditioner.is_due_for_scaling(self.count):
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

    def renew_if_quicker(self, objective: Penalised, point: Point, excess: float) -> None:
        """Build a new preconditioner at this point, if that should end the fit sooner.

        The steps are then forgotten, as it already has their curvature.
        """
        if plan := self.climber.choose(point.loss, excess):
            self.preconditioner = None  # so that the two are never in memory together
            hessian = objective.multiply_hessian(point.theta)
            self.preconditioner = build_preconditioner(hessian, plan)
            self.count = 0
            self.scale = 1.0


@np.errstate(all="ignore")
def minimise_ridge(
    objective: Penalised,
    theta: Array,
    excess: Callable[[Point], float],
    updates: Updates,
    start: Point | None = None,
) -> Solution:
    """Return the first point from `theta` whose `excess` is at most 1; or the last, unconverged.

    A point's `excess` is the bound on how far it is above the minimum, over what is allowed.

    Where a float32 copy of the rows pays, the steps are taken on that until its rounding hides
    their gains. The last digits come from the quadratic expansion about an exact point, whose
    products in float32 err only in proportion to the short distance from there. The caller may have
    evaluated the `start` at `theta`. If that is near the minimum, no copy is made.
    """
    descent = _Descent(objective, excess, updates)
    updates.climber.start_fit()
    is_near = start is not None and excess(start) < NEAR
    can_copy = objective.multiply_hessian(theta).is_single
    if is_near or not can_copy or _is_fused(objective.likelihood):
        point = descent.run(objective.at, start or objective.at(theta), target=1)
    else:
        single = replace(objective, likelihood=objective.likelihood.single).at
        point = descent.run(single, single(theta), _SINGLE_TARGET, least_gain=_FLOAT32_GAIN)
        point = objective.at(point.theta)
        while excess(point) > 1 and not descent.is_over:
            start = point
            target = max(excess(start) / _EXPANSION_REACH, _SINGLE_TARGET)
            point = objective.at(descent.run(_expand(objective, start), start, target).theta)
            # Far from the minimum the expansion misleads, and near it float32 may be too rough.
            has_risen = not point.loss <= start.loss * (1 + _EXACT_ROUNDING)
            if has_risen or not excess(point) < excess(start) / 2:
                point = descent.run(objective.at, start if has_risen else point, target=1)
                break
    costs = [*descent.losses, point.loss]
    return Solution(point, 0 * theta, curvature=None, converged=excess(point) <= 1, costs=costs)


def _is_fused(likelihood: Likelihood) -> bool:
    """Return whether one compiled pass gives the gradient, which a float32 copy would not beat."""
    is_binary = likelihood.response.predictors == 1
    return is_binary and all(likelihood.blocks.each(lambda block: block.x.fuses))


def _expand(objective: Penalised, centre: Point) -> Evaluate:
    """Return the objective's Taylor expansion of the second order about a point."""
    hessian = objective.multiply_hessian(centre.theta)

    def evaluate(theta: Array) -> Point:
        move = theta - centre.theta
        change = hessian.times(move)
        rise = float((centre.gradient + change / 2) @ move)
        return Point(theta, centre.loss + rise, centre.gradient + change)

    return evaluate


class _Descent:
    """The steps of one fit, which may be taken on several approximations to its objective in turn.

    Attributes:
        objective: The exact objective.
        excess: The function that gives a point's bound, over what is allowed.
        updates: The memory of L-BFGS.
        losses: The loss before each step.
        is_over: Whether the steps or the passes have run out.
    """

    def __init__(
        self, objective: Penalised, excess: Callable[[Point], float], updates: Updates
    ) -> None:
        self.objective = objective
        self.excess = excess
        self.updates = updates
        self.losses: list[float] = []
        self.is_over = False

    def run(self, evaluate: Evaluate, point: Point, target: float, least_gain: float = 0) -> Point:
        """Take steps from a point until its excess is within the `target`, and return the last.

        They also end when one promises less than `least_gain` of the loss, or finds no lower point.
        """
        meter = self.objective.likelihood.meter
        least_excess, idle_steps = np.inf, 0
        while (excess := self.excess(point)) > target:
            if meter.must_stop([*self.losses[-1:], point.loss]) or len(self.losses) >= _MAX_STEPS:
                self.is_over = True
                break
            self.updates.renew_if_quicker(self.objective, point, excess)
            step = -self.updates.solve(point.gradient)
            gain = -(step @ point.gradient) / point.loss
            idle_steps = 0 if excess < least_excess else idle_steps + (gain < _FLOAT64_GAIN)
            least_excess = min(least_excess, excess)
            if gain < least_gain or idle_steps > _MAX_IDLE_STEPS:
                break
            next_point = _search_line(evaluate, point, step)
            if next_point is None:
                break
            self.updates.learn(next_point.theta - point.theta, next_point.gradient - point.gradient)
            self.losses.append(point.loss)
            point = next_point
        return point


def _search_line(evaluate: Evaluate, start: Point, step: Array) -> Point | None:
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
        trial = evaluate(start.theta + length * step)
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
