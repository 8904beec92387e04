"""Profile likelihood: the best fit with some linear functions of the parameters held."""

from math import inf, isfinite, nan, sqrt
from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.solvers.curvature import Factored
from logitkit.solvers.newton import Solution, minimise
from logitkit.solvers.unpenalised import Optimum


class Held(NamedTuple):
    """`statistic` is twice the fall in the log-likelihood, or in Firth's; NaN if not found."""

    statistic: float
    solution: Solution


def _tangents(solution: Solution, fixed: Array) -> Array:
    """How the best parameters move with each of the held functions."""
    assert isinstance(solution.curvature, Factored)
    root = solution.curvature.full_root
    return np.asarray(root.T @ np.linalg.pinv(fixed @ root.T, rcond=0))


def hold(optimum: Optimum, fixed: Array, values: Array, near: Solution | None = None) -> Held:
    objective, near = optimum.objective, near or optimum.solution
    starts = [near.theta + _tangents(near, fixed) @ (values - fixed @ near.theta)]
    if not values.any():  # far from the optimum, a straight line can be worse than no guess
        starts = sorted([*starts, np.zeros_like(near.theta)], key=lambda at: objective.at(at).loss)
    if not objective.exact_hessian and objective.at(starts[0]).loss == inf:  # no information left
        return Held(nan, near)
    assert isinstance(near.curvature, Factored)
    steering = Factored(near.curvature.hessian, fixed)
    found = minimise(objective, starts[0], steering, tolerance=1e-6, iterations=300, fixed=fixed)
    rise = found.point.loss + found.point.gradient @ found.step / 2 - optimum.solution.point.loss
    return Held(max(2 * optimum.likelihood.weight * rise, 0) if found.converged else nan, found)


def limit(optimum: Optimum, term: Array, first: float, quantile: float) -> float:
    """Where the root of the statistic reaches `quantile`, by Newton's method within a bracket.

    `first` is the first distance from the estimate to try, and its sign says on which side.
    """
    estimate, fixed = float(term @ optimum.solution.theta), term[None]
    below, above, distance, near = 0.0, inf, 1.0, optimum.solution
    for _ in range(60):
        statistic, solution = hold(optimum, fixed, np.array([estimate + distance * first]), near)
        if not isfinite(statistic):
            distance = (below + distance) / 2
            continue
        root, near = sqrt(statistic), solution
        below, above = (distance, above) if root < quantile else (below, distance)
        pull = first * float(solution.point.gradient @ _tangents(solution, fixed)[:, 0])
        slope = optimum.likelihood.weight * pull / max(root, 1e-12)
        guess = distance + (quantile - root) / slope if slope > 0 else inf
        if abs(guess - distance) <= 1e-5 * distance or above - below <= 1e-9 * distance:
            return estimate + first * (guess if below <= guess <= above else distance)
        distance = min(guess if below < guess < above else (below + above) / 2, 4 * distance)
    return nan


def affordable(optimum: Optimum, terms: int) -> bool:
    """Whether profiling this many terms takes seconds, so that it can be done unasked."""
    likelihood = optimum.likelihood
    parameters, pairs = len(likelihood.reach), likelihood.classes * (likelihood.classes - 1) / 2
    per_row = max(
        (likelihood.size / likelihood.rows) ** 2,
        likelihood.width**2 if likelihood.width <= 200 else 0,
        400,
    )
    evaluation = pairs * (likelihood.rows * per_row + 5e6) + 2 * parameters**3
    return terms * evaluation * (1 if likelihood.blocks.in_memory else 4) < 1e10
