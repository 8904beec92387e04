"""Profile likelihood: the best fit with some linear functions of the parameters held.

Under Firth's penalty, it is the penalised likelihood that is profiled.
"""

from collections.abc import Iterator
from math import inf, isfinite, nan, sqrt
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import Solution, minimise

REFIT_TOLERANCE = (
    3e-4  # of the last step, whose gain is counted; the statistic is good to its square
)


def compute_statistic(optimum: Optimum, fixed: Array) -> float:
    """Return the likelihood-ratio statistic for these functions of the parameters all being 0."""
    near = optimum.solution
    # Far from the optimum, a straight line can be worse than no guess.
    starts = [at - _find_tangents(near, fixed) @ (fixed @ at) for at in (near.theta, optimum.null)]
    return _search_higher(optimum, fixed, _follow(optimum, fixed, starts, near)).statistic


def find_intervals(
    optimum: Optimum, functions: list[tuple[str, Array, float, float]], budget: float
) -> Array | None:
    """Return the lower limits, the upper limits and the likelihood-ratio statistics, shape (3,
    functions), of named linear functions with their standard errors and critical values (Venzon and
    Moolgavkar, 1988).

    None if Firth's would take more work than the `budget`.
    """
    search, figures = optimum.search, []
    if search and search.profile_work(len(optimum.solution.costs)) * len(functions) > budget:
        return None
    enough = search.objective.done + 1.25 * budget if search else inf
    sides = [
        [find_limits(optimum, row, sign * quantile * se, quantile) for sign in (-1, 1)]
        for _, row, se, quantile in functions
    ]
    for last in (False, True):  # the second sweep starts from the maxima that the first found
        for (name, row, _, _), both in zip(functions, sides, strict=True):
            with progress.stage(f"profile of {name}"):
                limits = [next(side, nan) for side in both]
                figures += [(*limits, compute_statistic(optimum, row[None]))] if last else []
            if search and search.objective.done > enough:
                return None
    return np.transpose(figures)


class Held(NamedTuple):
    """`statistic` is twice the fall in the log-likelihood, or in Firth's; NaN if not found."""

    statistic: float
    solution: Solution


def _find_tangents(solution: Solution, fixed: Array) -> Array:
    assert isinstance(solution.curvature, Factored)
    return solution.curvature.tangents(fixed)


def _measure_refit(optimum: Optimum, solution: Solution) -> Held:
    point = solution.point
    rise = point.loss + point.gradient @ solution.step / 2 - optimum.solution.point.loss
    return Held(
        max(2 * optimum.likelihood.weight * rise, 0) if solution.converged else nan, solution
    )


def _follow(optimum: Optimum, fixed: Array, starts: list[Array], near: Solution) -> Held:
    """Return the maximum that is reached from the best of the starts."""
    objective = optimum.objective
    start = min(starts, key=lambda at: objective.at(at).loss) if starts[1:] else starts[0]
    start = optimum.likelihood.adjust_start(start, fixed)
    assert isinstance(near.curvature, Factored)
    steering = Factored(near.curvature.hessian, fixed)
    solution = minimise(
        objective, start, steering, tolerance=REFIT_TOLERANCE, iterations=300, fixed=fixed,
        give_up=lambda so_far: optimum.likelihood.is_diverging(so_far.theta),
    )  # fmt: skip
    return _measure_refit(optimum, solution)


def _search_higher(optimum: Optimum, fixed: Array, held: Held) -> Held:
    if optimum.search is None:
        return held
    return _measure_refit(
        optimum, optimum.search.search_with_fixed(held.solution, fixed, REFIT_TOLERANCE)
    )


def find_limits(
    optimum: Optimum,
    term: Array,
    first: float,
    quantile: float,
    above: float = inf,
    last_step: float = 1e-4,
) -> Iterator[float]:
    """Yield where the root of the statistic reaches `quantile`, by Newton's method within a
    bracket.

    `first` is the first distance from the estimate to try, and its sign says on which side.
    The limit is known to be within `above` times that. Under
    Firth's penalty, each limit yielded comes after one more search for a higher maximum there,
    which is then followed further out. It yields nothing if there is no limit to be found.
    """
    estimate, fixed = float(term @ optimum.solution.theta), term[None]
    below, distance, near = 0.0, 1.0, optimum.solution
    for _ in range(100):
        move = _find_tangents(near, fixed)[:, 0] * (estimate + distance * first - term @ near.theta)
        held = _follow(optimum, fixed, [near.theta + move], near)
        if not isfinite(held.statistic):
            end = held.solution.point
            rise = 2 * optimum.likelihood.weight * (end.loss - optimum.solution.point.loss)
            if optimum.likelihood.is_diverging(end.theta) and rise < quantile**2:
                return
            distance = (below + distance) / 2
            continue
        root, near = sqrt(held.statistic), held.solution
        below, above = (distance, above) if root < quantile else (below, distance)
        derivative = first * float(near.point.gradient @ _find_tangents(near, fixed)[:, 0])
        slope = optimum.likelihood.weight * derivative / max(root, 1e-12)
        guess = distance + (quantile - root) / slope if slope > 0 else inf
        if abs(guess - distance) <= last_step * distance or above - below <= 1e-9 * distance:
            bar = min(held.statistic, quantile**2) - 1e-3
            while not (highest := _search_higher(optimum, fixed, held)).statistic < bar:
                yield estimate + first * (guess if below <= guess <= above else distance)
            below, above, near, guess = distance, inf, highest.solution, 1.05 * distance
        distance = min(guess if below < guess < above else (below + above) / 2, 4 * distance)
