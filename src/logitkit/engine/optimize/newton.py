"""Newton's method with a line search: the one loop behind every exact fit.

At parameters θ, with gradient g and Hessian H, Newton's step is s = −H⁻¹g. The slope of the loss
along it is gᵀs, which is minus the squared Newton decrement. A line search shortens the step until
the loss falls.

`minimise` is that loop. `HessianSchedule` decides which H it uses, and `StoppingRule` when it ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log
from typing import Literal

import numpy as np

from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.likelihoods.meter import Meter
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.active_set import find_proximal_step
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.iterative import Curvature, Iterative

Stop = Literal["tol", "max_iter"]

TOLERANCE = 1e-8  # the default limit on the relative distance that is left to the optimum
GAP = 1e-10  # the default limit on how far a large fit's objective is above its minimum, relatively
_GAP_PER_SQUARED_TOLERANCE = 10  # a looser tolerance t allows a gap of this times t²
ITERATIONS = 1_000  # the default limit on the number of steps
_TINY = 1e-300  # keeps a denominator from being 0


@dataclass(frozen=True)
class Effort:
    """The user's settings for a solver.

    Attributes:
        tolerance: The relative distance from the optimum at which to stop.
        gap: The share of itself by which the objective of a large penalised fit may stay above its
            minimum, if that is more than the tolerance implies.
        passes: The most passes over the rows, as a `Meter` counts them.
        start: Coefficients of the design's columns to begin from, shape (classes, columns).
        is_only_a_start: Whether the fit is wanted only as the start of the next one along a path.
    """

    tolerance: float = TOLERANCE
    gap: float = GAP
    passes: float = inf
    start: Array | None = None
    is_only_a_start: bool = False

    @property
    def allowed_gap(self) -> float:
        """Return the relative gap at which to stop. It is quadratic in the parameters' error."""
        return max(self.gap, _GAP_PER_SQUARED_TOLERANCE * self.tolerance**2)

    def find_stop(self, solution: "Solution", meter: Meter) -> Stop | None:
        """Return the limit, if it was the user's, that ended a fit before the optimum."""
        if solution.converged:
            return "tol" if solution.is_rough else None
        return "max_iter" if meter.passes >= self.passes else None


EXACT = Effort()


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped.

    Attributes:
        point: The last point that was evaluated.
        step: Newton's step from that point, shape (parameters,).
        curvature: The Hessian that gave the step, which may be that of an earlier point.
        converged: Whether the stopping rule was met.
        costs: The loss at the start and after each step.
        is_rough: Whether it converged only to a looser tolerance than the default.
    """

    point: Point
    step: Array
    curvature: Curvature | None
    converged: bool
    costs: list[float]
    is_rough: bool = False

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
    meter: Meter | None = None,
    measure_move: Callable[[Array], float] | None = None,
    least_gain: float = 0.0,
    ceiling: float = inf,
) -> Solution:
    """Minimise an objective by Newton's method with a backtracking line search.

    Args:
        objective: The function to minimise.
        theta: The starting parameters.
        curvature: A Hessian from a similar problem, to use while that is cheaper than a new one.
        tolerance: The relative distance from the optimum at which to stop.
        iterations: The most steps to take.
        exact: Whether the last point must have its own Hessian, as standard errors need.
        fixed: Linear functions of the parameters, as rows, that keep their starting values.
        give_up: A test at each point. If it is true, the fit ends without converging.
        is_enough: A test at each point. If it is true, the fit ends there as converged.
        meter: The count of the objective's work, if that is to be limited and reported.
        measure_move: Under a penalty, the function that gives the most that a step moves any row's
            log-odds. The fit then ends once its steps gain only rounding error and move no row.
        least_gain: The fit ends as converged after a step that promised under this share of the
            loss.
        ceiling: A loss at the start above which the fit is not worth trying, and ends unconverged.
    """
    hessians = HessianSchedule(objective, curvature, fixed)
    stopping = StoppingRule(objective, tolerance, exact)
    point = objective.at(theta, hessian=curvature is None or not hessians.cost)
    costs = [point.loss]
    if point.loss > ceiling:
        return Solution(point, 0 * theta, curvature, converged=False, costs=costs)
    while True:
        curvature = hessians.choose(point)
        if is_enough and is_enough(point):
            return Solution(point, 0 * theta, curvature, converged=True, costs=costs)

        step, slope, is_whole_step = _find_step(point, curvature, objective.kinks)
        hessians.record_slope(slope)
        stopping.record_step(point, step, hessians)
        is_idle = is_whole_step and hessians.is_fresh and stopping.is_lost_in_rounding(point, slope)
        # Beside a far outlier the gains are as small, but each step moves that row's log-odds by 1.
        if is_idle and measure_move and measure_move(step) < stopping.NEGLIGIBLE_MOVE:
            return Solution(point, 0 * theta, curvature, converged=True, costs=costs)
        if is_whole_step and stopping.is_met:
            return Solution(
                point, step, curvature, converged=True, costs=costs, is_rough=stopping.is_rough
            )
        so_far = Solution(point, step, curvature, converged=False, costs=costs)
        is_out_of_work = len(costs) > iterations or (meter and meter.must_stop(costs))
        if is_out_of_work or point.loss == inf or (give_up and give_up(so_far)):
            return so_far

        is_last = abs(slope) < least_gain * point.loss
        with_hessian = hessians.is_due(stopping) and not is_last
        next_point = _search_line(objective, point, step, slope, stopping.step_size, with_hessian)
        if next_point is None:
            if hessians.is_fresh:  # not even this point's own Hessian gives a step that helps
                converged = is_whole_step and stopping.step_size <= stopping.ROUNDING
                return Solution(point, step, curvature, converged=converged, costs=costs)
            next_point = objective.at(point.theta, hessian=True)
        elif isinstance(curvature, Iterative) and objective.kinks is None:
            next_point = _lengthen_step(objective, point, next_point)

        curvature.learn(next_point.theta - point.theta, next_point.gradient - point.gradient)
        point = next_point
        costs.append(point.loss)
        if is_last:
            return Solution(point, 0 * theta, curvature, converged=True, costs=costs)


class StoppingRule:
    """Decides when Newton's method has converged.

    It looks at the step and never at the loss, which one far outlier can flatten long before the
    optimum. The size of a step s is the greatest |sⱼ| / (|θⱼ| + 1 / magnitudeⱼ). So it is small if
    each parameter's step is small beside the parameter, or too small to move any row's log-odds.

    Attributes:
        step_size: The size of the latest step.
        remaining: The estimated distance to the optimum once that step is taken.
        is_settled: Whether that distance is within the tolerance, or the step is rounding error.
        is_met: Whether the fit may end at the latest point.
    """

    # A step under this size is rounding error if a fresh Hessian has not even halved it.
    ROUNDING = 1e-6
    # A step's gain may be rounding error if it is under this share of the loss,
    NEGLIGIBLE_GAIN = 1e-13
    # and is taken to be after this many such steps, none of which has halved the least gain so far
    # or doubled the greatest.
    IDLE_STEPS = 4
    # Such a step moves no row's log-odds by as much as this.
    NEGLIGIBLE_MOVE = 0.01
    # The next step is never assumed to be smaller than this share of the latest.
    FASTEST_RATE = 0.05
    # Under conjugate gradients, that share is this multiple of the accuracy that they solve to.
    ACCURACY_MARGIN = 3

    def __init__(self, objective: Objective, tolerance: float, exact: bool) -> None:
        self.tolerance = tolerance
        self.exact = exact
        self._units = 1 / objective.magnitudes  # the steps that move some row's log-odds by 1
        self.step_size = inf
        self.remaining = inf
        self.is_settled = False
        self.is_met = False
        self._least_gain = inf
        self._greatest_gain = 0.0
        self._idle_steps = 0

    def record_step(self, point: Point, step: Array, hessians: "HessianSchedule") -> None:
        """Measure Newton's step from `point`, and judge whether the fit may end with it.

        The step will be taken, so the distance that remains is about the size of the next one.
        Predicting that size can save an iteration, which is worthwhile only if Hessians are costly.
        """
        previous_size = self.step_size
        size = float(np.max(abs(step) / (abs(point.theta) + self._units)))
        if isinstance(hessians.curvature, Iterative) and previous_size < inf:
            fastest_rate = self.ACCURACY_MARGIN * hessians.curvature.accuracy
            shrinkage = min(max(size / (previous_size + _TINY), fastest_rate), 1)
        elif hessians.cost and (hessians.is_fresh or hessians.rate):
            shrinkage = min(max(hessians.rate, self.FASTEST_RATE), 1)
        else:
            shrinkage = 1
        self.step_size = size
        self.remaining = size * shrinkage

        is_rounding_error = hessians.is_fresh and previous_size / 2 < size <= self.ROUNDING
        self.is_settled = self.remaining <= self.tolerance or is_rounding_error
        lacks_hessian = self.exact and not hessians.is_fresh
        self.is_met = self.is_settled and point.loss < inf and not lacks_hessian

    def is_lost_in_rounding(self, point: Point, slope: float) -> bool:
        """Count a step with this slope, and return whether the steps have become mere noise.

        Along a direction that only a very weak penalty decides, as between duplicate columns, the
        gradient's rounding error alone makes long steps. Their gains are negligible and do not
        fall.
        """
        gain = abs(slope)
        if gain < self._least_gain / 2 or gain > self.NEGLIGIBLE_GAIN * point.loss:
            self._least_gain = self._greatest_gain = gain
            self._idle_steps = 0
        elif gain > 2 * self._greatest_gain:
            self._greatest_gain = gain
            self._idle_steps = 0
        else:
            self._idle_steps += 1
        return self._idle_steps >= self.IDLE_STEPS

    @property
    def is_rough(self) -> bool:
        """Return whether the tolerance is met, but the default one would not be."""
        return TOLERANCE < self.remaining <= self.tolerance


class HessianSchedule:
    """Decides when to compute a new Hessian, and when to go on with an old one.

    An old Hessian with BFGS updates needs more steps, but each costs only a gradient. So it is kept
    while the steps that it still needs cost less than a new Hessian and the steps after that.

    Attributes:
        cost: The cost of a Hessian, in gradients. At 0, every point gets its own.
        curvature: The Hessian in use.
        is_fresh: Whether it is the latest point's own.
        age: The number of steps since it was computed or handed in.
        rate: The factor by which its steps have been shrinking; 0 until it has given two.
    """

    # The steps that are assumed to be needed even after a new Hessian.
    STEPS_AFTER_NEW_HESSIAN = 3
    # With no more than this many steps predicted, the next point may well be the last.
    FINAL_STEPS = 1.8
    # The rate is averaged over at most this many steps.
    RATE_WINDOW = 2
    # A Hessian that is only approximate inherits this many of the latest BFGS updates.
    INHERITED_UPDATES = 8
    # Conjugate gradients reduce their residual by this factor at first,
    LOOSEST_ACCURACY = 0.2
    # and by this one near the optimum.
    TIGHTEST_ACCURACY = 0.003

    def __init__(
        self, objective: Objective, curvature: Curvature | None, fixed: Array | None
    ) -> None:
        self._objective = objective
        self._fixed = fixed
        self._squared_decrements: list[float] = []  # |gᵀs| at each point so far
        self.cost = objective.hessian_cost
        self.curvature = curvature
        self.is_fresh = False
        self.age = -1  # so that it is 0 at the first point
        self.rate = 0.0

    def choose(self, point: Point) -> Curvature:
        """Return the Hessian for a new point: its own if it has one, or else the one in use."""
        old = self.curvature
        self.is_fresh = point.hessian is not None
        self.age = 0 if self.is_fresh else self.age + 1
        if isinstance(point.hessian, HessianProduct):
            self.curvature = Iterative(point.hessian, self._choose_accuracy(), earlier=old)
        elif point.hessian is not None:
            self.curvature = Factored(point.hessian, self._fixed)
            if isinstance(old, Factored) and not self._objective.exact_hessian:
                self.curvature.steps = old.steps[-self.INHERITED_UPDATES :]
        assert self.curvature is not None
        return self.curvature

    def _choose_accuracy(self) -> float:
        """Return the factor by which conjugate gradients should reduce their residual.

        It falls with the Newton decrement. Far from the optimum the quadratic model is poor, and
        solving it exactly would be wasted work.
        """
        squares = self._squared_decrements
        if not squares:
            return self.LOOSEST_ACCURACY
        decrement_ratio: float = (squares[-1] / squares[0]) ** 0.5
        return min(max(decrement_ratio, self.TIGHTEST_ACCURACY), self.LOOSEST_ACCURACY)

    def record_slope(self, slope: float) -> None:
        """Update `rate` from the slope of the loss along the latest step.

        The slope is quadratic in the step's length, so the ratio of two lengths is the square root
        of the ratio of their slopes. The rate is the geometric mean of the latest such ratios.
        """
        squares = self._squared_decrements
        squares.append(abs(slope) + _TINY)
        steps = min(self.age, self.RATE_WINDOW)
        self.rate = float((squares[-1] / squares[-1 - steps]) ** (0.5 / steps)) if steps else 0.0

    def is_due(self, stopping: StoppingRule) -> bool:
        """Return whether the next point should be evaluated with its Hessian."""
        if not self.cost or stopping.is_settled:
            return True
        steps_left = self._predict_steps_left(stopping.step_size / stopping.tolerance)
        if stopping.exact and self.age > 0 and steps_left <= self.FINAL_STEPS:
            return True  # the last point needs one, and fetching it afterwards costs another pass
        return steps_left > self.cost + self.STEPS_AFTER_NEW_HESSIAN

    def _predict_steps_left(self, factor: float) -> float:
        """Return the n at which rateⁿ = 1 / `factor`, or 0 while the rate is not known."""
        if self.rate >= 1:
            return inf
        if not self.rate:
            return 0
        return log(max(factor, 1)) / -log(self.rate)


def _find_step(
    point: Point, curvature: Curvature, kinks: Array | None
) -> tuple[Array, float, bool]:
    """Return the step, the loss's slope along it, and whether it is the whole of Newton's step.

    Under a lasso or bounds the step is found by an inner iteration, which may stop short.
    """
    if kinks is None:
        step = -curvature.solve(point.gradient)
        return step, float(point.gradient @ step), True
    return find_proximal_step(point.theta, point.gradient, kinks, curvature)


_MOST_TRIALS = 80  # the step lengths that a line search tries before it fails
_SUFFICIENT_DECREASE = 1e-4  # Armijo's rule: the share of the slope's promise that must be kept
_LOSS_ROUNDING = 1e-9  # a change in the loss under this share of it may be rounding error
_MOST_SLOPE_CHANGE = 1.5  # as a multiple of the first slope; at the minimum along the line it is 1
_NEGLIGIBLE_SLOPE = 1e-20  # a slope under this is too small for its change to be measured
_DEEPEST_CUT = 0.1  # a failed step is cut to no less than this share of its length,
_MILDEST_CUT = 0.5  # and to no more than this share,
_CUT_AFTER_OVERFLOW = 0.01  # or to this share if the parabola's minimum is not a number
_LONGEST_RETRY = 1e3  # the greatest size of a step after a failure, as a multiple of 1 + |loss|


@np.errstate(all="ignore")
def _search_line(
    objective: Objective,
    start: Point,
    step: Array,
    slope: float,
    step_size: float,
    with_hessian: bool,
) -> Point | None:
    """Return the first point along `step` where the loss falls enough, or None if none is found.

    The whole step is tried first, however long it is, as a far outlier needs long ones. Near the
    optimum the fall is lost in rounding. There, a step is accepted if the loss has not clearly
    risen and the slope shows that it has not gone far past the minimum.
    """
    length = 1.0
    rounding = _LOSS_ROUNDING * abs(start.loss) + start.noise
    for _ in range(_MOST_TRIALS):
        # Only the whole step is likely enough to be accepted to compute its Hessian in advance.
        trial = objective.at(start.theta + length * step, with_hessian and length == 1)
        rise = trial.loss - start.loss
        slope_change = (trial.gradient - start.gradient) @ step
        falls_enough = rise <= _SUFFICIENT_DECREASE * length * slope
        is_near_minimum = (
            slope_change <= _MOST_SLOPE_CHANGE * abs(slope) or abs(slope) < _NEGLIGIBLE_SLOPE
        )
        if falls_enough or (rise <= rounding and is_near_minimum):
            if with_hessian and trial.hessian is None:
                return objective.at(trial.theta, True)
            return trial

        # The minimum of the parabola through both losses with the first slope, over `length`.
        parabola_minimum = -slope * length / (2 * (rise - slope * length))
        if np.isfinite(parabola_minimum):
            length *= min(max(parabola_minimum, _DEEPEST_CUT), _MILDEST_CUT)
        else:
            length *= _CUT_AFTER_OVERFLOW
        # Where the curvature has underflowed, the step is too vast for those cuts to bring back.
        length = min(length, _LONGEST_RETRY * (1 + abs(start.loss)) / step_size)
    return None


_STILL_STEEP = 0.15  # a step is lengthened if more than this share of the slope is left at its end
_EXTENSION = 3  # it grows by this multiple of that share of itself, but at most doubles


def _lengthen_step(objective: Objective, start: Point, end: Point) -> Point:
    """Lengthen a step that leaves the loss falling steeply, as where the classes are nearly apart.

    Each trial costs one pass over the rows. That pays under conjugate gradients, where finding a
    new step costs many.
    """
    while True:
        step = end.theta - start.theta
        slope_ratio = (end.gradient @ step) / min(start.gradient @ step, -_TINY)
        if not _STILL_STEEP < slope_ratio < 1:
            return end
        extension = min(_EXTENSION * slope_ratio, 1)
        farther = objective.at(end.theta + extension * step, hessian=True)
        if not farther.loss < end.loss:
            return end
        end = farther
