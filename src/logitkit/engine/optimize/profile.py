"""Profile likelihood: the best fit with some linear functions of the parameters fixed.

The likelihood-ratio statistic is twice the fall in the log-likelihood from the optimum to that fit.
A confidence limit is the value of a function at which the statistic's square root reaches the
critical value. Under Firth's penalty, it is the penalised likelihood that is profiled.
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

# Newton's tolerance for a refit. The gain from its last step is counted, so the error in the
# statistic is about the square of this.
REFIT_TOLERANCE = 3e-4
_REFIT_ITERATIONS = 300  # the most Newton steps in a refit
_OVERRUN = 1.25  # Firth's limits are abandoned once their work is this multiple of the budget

# The search for a limit.
_MOST_REFITS = 100  # after this many, no limit is found
_NARROWEST_BRACKET = 1e-9  # a bracket this narrow, relative to the distance, ends the search
_MOST_GROWTH = 4  # the distance grows by at most this factor from one refit to the next
_SMALLEST_ROOT = 1e-12  # keeps the statistic's root from being 0 in a denominator
_LEAST_IMPROVEMENT = 1e-3  # another maximum must lower the statistic by this much to move a limit
_RESTART_GROWTH = 1.05  # the search then resumes from this multiple of the distance


class Refit(NamedTuple):
    """A fit with some functions fixed.

    Attributes:
        statistic: Twice the fall in the log-likelihood, or in Firth's. NaN if it did not converge.
        solution: Where Newton's method stopped.
    """

    statistic: float
    solution: Solution


def compute_statistic(optimum: Optimum, fixed: Array) -> float:
    """Return the likelihood-ratio statistic for these functions of the parameters all being 0."""
    solution = optimum.solution
    tangents = _find_tangents(solution, fixed)
    # Each start is moved along the tangents until the functions are 0. The null model is tried
    # too, because far from the optimum that straight line can be worse than no guess.
    starts = [theta - tangents @ (fixed @ theta) for theta in (solution.theta, optimum.null)]
    refit = _refit(optimum, fixed, starts, nearby=solution)
    return _search_higher(optimum, fixed, refit).statistic


def find_intervals(
    optimum: Optimum, functions: list[tuple[str, Array, float, float]], budget: float
) -> Array | None:
    """Return profile-likelihood limits and tests (Venzon and Moolgavkar, 1988).

    Each of the `functions` is a name, a linear function of the parameters, its standard error and
    its critical value. The result has the lower limits, the upper limits and the likelihood-ratio
    statistics, shape (3, functions). It is None if Firth's would take more work than the `budget`.
    """
    search = optimum.search
    work_limit = inf
    if search:
        if search.profile_work(len(optimum.solution.costs)) * len(functions) > budget:
            return None
        work_limit = search.objective.work_done + _OVERRUN * budget

    # Each side starts from its Wald limit.
    limit_searches = [
        [find_limits(optimum, function, sign * quantile * se, quantile) for sign in (-1, 1)]
        for _, function, se, quantile in functions
    ]
    results = []
    # The second sweep checks each limit against the maxima that the first found for other terms.
    for is_final_sweep in (False, True):
        for (name, function, _, _), sides in zip(functions, limit_searches, strict=True):
            with progress.stage(f"profile of {name}"):
                lower, upper = (next(side, nan) for side in sides)
                if is_final_sweep:
                    results.append((lower, upper, compute_statistic(optimum, function[None])))
            if search and search.objective.work_done > work_limit:
                return None
    return np.transpose(results)


def find_limits(
    optimum: Optimum,
    term: Array,
    first: float,
    quantile: float,
    above: float = inf,
    last_step: float = 1e-4,
) -> Iterator[float]:
    """Yield one confidence limit of a linear function, checked again each time that it is asked.

    It solves √statistic = `quantile`, which is nearly linear, by Newton's method within a bracket.
    Under Firth's penalty, each limit yielded comes after one more search for a higher maximum
    there. If there is one, the limit lies further out, and that maximum is followed to it. Nothing
    is yielded if there is no limit to be found.

    Args:
        optimum: The fit.
        term: The linear function, shape (parameters,).
        first: The first distance from the estimate to try. Its sign says on which side. Other
            distances are in multiples of this.
        quantile: The critical value.
        above: A distance that the limit is known to be within.
        last_step: A step under this share of the distance is taken without another refit.
    """
    estimate = float(term @ optimum.solution.theta)
    fixed = term[None]
    below = 0.0  # the limit lies between the distances `below` and `above`
    distance = 1.0
    nearby = optimum.solution
    for _ in range(_MOST_REFITS):
        shift = estimate + distance * first - term @ nearby.theta
        start = nearby.theta + _find_tangents(nearby, fixed)[:, 0] * shift
        refit = _refit(optimum, fixed, [start], nearby)
        if not isfinite(refit.statistic):
            if _has_no_limit(optimum, refit.solution, quantile):
                return
            distance = (below + distance) / 2
            continue

        nearby = refit.solution
        root = sqrt(refit.statistic)
        if root < quantile:
            below = distance
        else:
            above = distance
        # The profile's slope is the loss's slope along the tangent, as the rest of the gradient is
        # 0. The statistic is 2 × weight × the rise in loss, and d√s = ds / 2√s.
        loss_slope = first * float(nearby.point.gradient @ _find_tangents(nearby, fixed)[:, 0])
        root_slope = optimum.likelihood.weight * loss_slope / max(root, _SMALLEST_ROOT)
        guess = distance + (quantile - root) / root_slope if root_slope > 0 else inf

        is_step_small = abs(guess - distance) <= last_step * distance
        if is_step_small or above - below <= _NARROWEST_BRACKET * distance:
            limit = estimate + first * (guess if below <= guess <= above else distance)
            statistic_to_beat = min(refit.statistic, quantile**2) - _LEAST_IMPROVEMENT
            highest = _search_higher(optimum, fixed, refit)
            while not highest.statistic < statistic_to_beat:
                yield limit
                highest = _search_higher(optimum, fixed, refit)
            # A higher maximum puts this distance inside the interval.
            nearby = highest.solution
            below, above = distance, inf
            guess = _RESTART_GROWTH * distance

        if not below < guess < above:
            guess = (below + above) / 2
        distance = min(guess, _MOST_GROWTH * distance)


def _has_no_limit(optimum: Optimum, failed: Solution, quantile: float) -> bool:
    """Return whether a refit failed as a variance diverged, with the statistic still too low."""
    statistic = 2 * optimum.likelihood.weight * (failed.point.loss - optimum.solution.point.loss)
    return optimum.likelihood.is_diverging(failed.point.theta) and statistic < quantile**2


def _find_tangents(solution: Solution, fixed: Array) -> Array:
    """Return how the parameters move with each fixed value, shape (parameters, functions)."""
    assert isinstance(solution.curvature, Factored)
    return solution.curvature.tangents(fixed)


def _refit(optimum: Optimum, fixed: Array, starts: list[Array], nearby: Solution) -> Refit:
    """Return the fit from the best of the starts, with the `fixed` functions at their values there.

    The Hessian of a `nearby` solution steers the first steps.
    """
    objective, likelihood = optimum.objective, optimum.likelihood
    if len(starts) == 1:
        start = starts[0]
    else:
        start = min(starts, key=lambda theta: objective.at(theta).loss)
    assert isinstance(nearby.curvature, Factored)
    solution = minimise(
        objective,
        likelihood.adjust_start(start, fixed),
        Factored(nearby.curvature.hessian, fixed),
        tolerance=REFIT_TOLERANCE,
        iterations=_REFIT_ITERATIONS,
        fixed=fixed,
        give_up=lambda so_far: likelihood.is_diverging(so_far.theta),
    )
    return _measure_refit(optimum, solution)


def _search_higher(optimum: Optimum, fixed: Array, refit: Refit) -> Refit:
    """Return the highest maximum found with the same fixed values. Only Firth's has several."""
    if optimum.search is None:
        return refit
    highest = optimum.search.search_with_fixed(refit.solution, fixed, REFIT_TOLERANCE)
    return _measure_refit(optimum, highest)


def _measure_refit(optimum: Optimum, solution: Solution) -> Refit:
    """Return a solution with its statistic. Its last step s changes the loss by about gᵀs / 2."""
    point = solution.point
    rise = point.loss + point.gradient @ solution.step / 2 - optimum.solution.point.loss
    statistic = max(2 * optimum.likelihood.weight * rise, 0) if solution.converged else nan
    return Refit(statistic, solution)
