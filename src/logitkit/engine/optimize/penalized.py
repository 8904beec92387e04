"""Newton's method under a penalty, with the Hessian as a product for as long as that pays."""

from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.iterative import Curvature, Iterative
from logitkit.engine.optimize.newton import Effort, Solution, minimise
from logitkit.engine.penalties.penalized import Penalised

# A large lasso that is fitted by sweeps stops once no gradient breaks the conditions for a minimum
# by more than this share of its weight in the penalty.
_ALLOWED_VIOLATION = 1e-5
# A fit that is only a start for another ends once a step promises under this share of the
# objective.
_SETTLED_GAIN = 1e-2
# Sweeps are stuck if this many of Newton's steps have not lowered the objective.
_STUCK_STEPS = 4


class PathFit(NamedTuple):
    """The fit at one strength, in the solver's columns.

    Attributes:
        theta: All the parameters, shape (groups, free columns + thresholds).
        objective: What was minimised. A lasso's has only the working set's columns.
        solution: The solver's result, in the parameters of `objective`.
    """

    theta: Array
    objective: Penalised
    solution: Solution


def minimise_penalised(
    objective: Penalised,
    start: Array,
    curvature: Curvature | None,
    effort: Effort,
    ceiling: float = inf,
) -> Solution:
    """Return the minimum, from `start` and the last fit's `curvature`.

    A Hessian that takes too many products is written out. It stays so along the path, because the
    next fit is handed a `Factored` curvature. If coordinate descent takes too many sweeps, the
    result is unconverged, and the caller must change method. So is the result if the objective at
    `start` is above the `ceiling`.
    """
    written_out = replace(objective, implicit=False)
    run_newton = partial(
        minimise,
        tolerance=effort.tolerance,
        meter=objective.likelihood.meter,
        measure_move=objective.measure_move,
        ceiling=ceiling,
    )
    if effort.is_only_a_start:
        run_newton = partial(run_newton, least_gain=_SETTLED_GAIN)
    if isinstance(curvature, Factored) or not objective.implicit:
        return run_newton(written_out, start, curvature)

    if (
        objective.swept
        and not effort.is_only_a_start
        and costs.is_certified(objective.likelihood, lasso=True)
    ):
        allowed = max(_ALLOWED_VIOLATION, effort.tolerance, effort.gap)
        run_newton = partial(
            run_newton, is_enough=lambda point: objective.measure_violation(point) < allowed
        )
    most_rounds = costs.limit_rounds(
        objective.likelihood, objective.kinks is not None, objective.swept
    )
    if curvature:
        most_rounds += curvature.rounds
    solution = run_newton(objective, start, curvature, give_up=partial(_is_too_slow, most_rounds))
    is_final = (
        solution.costs[0] > ceiling or most_rounds == inf or objective.likelihood.meter.is_spent
    )
    if solution.converged or objective.swept or is_final:
        return solution

    rest = run_newton(written_out, solution.theta)
    return replace(rest, costs=solution.costs[:-1] + rest.costs)


def _is_too_slow(most_rounds: float, so_far: Solution) -> bool:
    """Return whether the solver has made more than this many products or sweeps, or is stuck.

    Sweeps are in float32, whose rounding can leave their steps no better than noise.
    """
    curvature, losses = so_far.curvature, so_far.costs
    if not isinstance(curvature, Iterative):
        return False
    has_history = curvature.hessian.swept and len(losses) > _STUCK_STEPS
    is_stuck = has_history and losses[-1] >= losses[-1 - _STUCK_STEPS]
    return is_stuck or curvature.rounds > most_rounds
