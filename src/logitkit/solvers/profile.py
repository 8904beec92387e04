"""Profile likelihood: the best fit with some linear functions of the parameters held."""

from collections.abc import Iterator
from math import inf, isfinite, nan, sqrt
from typing import NamedTuple

from logitkit.blocks import Array
from logitkit.solvers.curvature import Factored
from logitkit.solvers.newton import Solution, minimise
from logitkit.solvers.unpenalised import Optimum

_TOLERANCE = 3e-4  # of the last step, whose gain is counted; the statistic is good to its square


class Held(NamedTuple):
    """`statistic` is twice the fall in the log-likelihood, or in Firth's; NaN if not found."""

    statistic: float
    solution: Solution


def _tangents(solution: Solution, fixed: Array) -> Array:
    assert isinstance(solution.curvature, Factored)
    return solution.curvature.tangents(fixed)


def _held(optimum: Optimum, solution: Solution) -> Held:
    point = solution.point
    rise = point.loss + point.gradient @ solution.step / 2 - optimum.solution.point.loss
    return Held(
        max(2 * optimum.likelihood.weight * rise, 0) if solution.converged else nan, solution
    )


def _follow(optimum: Optimum, fixed: Array, starts: list[Array], near: Solution) -> Held:
    """The maximum that is reached from the best of the starts."""
    objective = optimum.objective
    start = min(starts, key=lambda at: objective.at(at).loss) if starts[1:] else starts[0]
    assert isinstance(near.curvature, Factored)
    steering = Factored(near.curvature.hessian, fixed)
    return _held(
        optimum,
        minimise(objective, start, steering, tolerance=_TOLERANCE, iterations=300, fixed=fixed),
    )


def _highest(optimum: Optimum, fixed: Array, held: Held) -> Held:
    if optimum.search is None:
        return held
    return _held(optimum, optimum.search.holding(held.solution, fixed, _TOLERANCE))


def at_zero(optimum: Optimum, fixed: Array) -> float:
    """The likelihood-ratio statistic for all the functions being 0."""
    near = optimum.solution
    # Far from the optimum, a straight line can be worse than no guess.
    guesses = [near.theta, optimum.search.null if optimum.search else 0 * near.theta]
    starts = [guess - _tangents(near, fixed) @ (fixed @ guess) for guess in guesses]
    return _highest(optimum, fixed, _follow(optimum, fixed, starts, near)).statistic


def limits(optimum: Optimum, term: Array, first: float, quantile: float) -> Iterator[float]:
    """Where the root of the statistic reaches `quantile`, by Newton's method within a bracket.

    `first` is the first distance from the estimate to try, and its sign says on which side. Under
    Firth's penalty, each limit yielded comes after one more search for a higher maximum there,
    which is then followed further out. It yields nothing if there is no limit to be found.
    """
    estimate, fixed = float(term @ optimum.solution.theta), term[None]
    below, above, distance, near = 0.0, inf, 1.0, optimum.solution
    for _ in range(100):
        move = _tangents(near, fixed)[:, 0] * (estimate + distance * first - term @ near.theta)
        held = _follow(optimum, fixed, [near.theta + move], near)
        if not isfinite(held.statistic):
            distance = (below + distance) / 2
            continue
        root, near = sqrt(held.statistic), held.solution
        below, above = (distance, above) if root < quantile else (below, distance)
        pull = first * float(near.point.gradient @ _tangents(near, fixed)[:, 0])
        slope = optimum.likelihood.weight * pull / max(root, 1e-12)
        guess = distance + (quantile - root) / slope if slope > 0 else inf
        if abs(guess - distance) <= 1e-4 * distance or above - below <= 1e-9 * distance:
            bar = min(held.statistic, quantile**2) - 1e-3
            while not (highest := _highest(optimum, fixed, held)).statistic < bar:
                yield estimate + first * (guess if below <= guess <= above else distance)
            below, above, near, guess = distance, inf, highest.solution, 1.05 * distance
        distance = min(guess if below < guess < above else (below + above) / 2, 4 * distance)
