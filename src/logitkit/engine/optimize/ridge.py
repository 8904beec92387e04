"""A ridge along falling strengths, by the methods that the cost model picks."""

from collections.abc import Iterator
from dataclasses import replace

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.newton import Effort, Solution, minimise
from logitkit.engine.optimize.penalized import PathFit, minimise_penalised
from logitkit.engine.optimize.quasi_newton import Updates, minimise_ridge
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.optimize.warm import find_warm_start, start_small

# A large ridge may stop when its objective is within this share of the minimum.
_GAP = 1e-10
# A looser tolerance t allows a gap of this times t², as the gap is quadratic in the error.
_GAP_PER_SQUARED_TOLERANCE = 10
# A fit that may take no more steps than this uses Newton's method, whose steps go much farther.
_FEW_ITERATIONS = 10


def follow_ridge(shrinkage: Shrinkage, strengths: list[float], effort: Effort) -> Iterator[PathFit]:
    """Yield the fit at each of the falling strengths, each started from the one before it.

    A large fit is by L-BFGS, and stops on a bound. Newton's method takes any other, and any that is
    slow to reach the bound.
    """
    likelihood = shrinkage.likelihood
    initial = shrinkage.start(effort.start)
    theta = initial.ravel()
    curvature: Curvature | None = None
    updates: Updates | None = None
    if costs.is_implicit(likelihood, theta.size, lasso=False):
        stops_on_bound = shrinkage.is_strongly_convex and costs.is_certified(likelihood)
        if stops_on_bound and effort.iterations > _FEW_ITERATIONS:
            updates = Updates(theta.size)
    elif effort.start is None:
        theta, curvature = _start_from_samples(shrinkage, strengths[0], theta)

    for strength in strengths:
        objective = shrinkage.objective(strength, likelihood)
        solution = None
        if updates:
            solution = _reach_bound(
                shrinkage, strength, theta, updates, effort, is_only_strength=len(strengths) == 1
            )
            theta = solution.theta
        if solution is None or not solution.converged:
            warm_up_costs: list[float] = []
            if objective.kinks is None:
                theta, warm_up_costs = start_small(likelihood, objective.ridge, theta, effort)
            solution = minimise_penalised(objective, theta, curvature, effort)
            solution = replace(solution, costs=warm_up_costs + solution.costs)
            theta = solution.theta
            curvature = solution.curvature and solution.curvature.without_corrections()
        yield PathFit(theta.reshape(initial.shape), objective, solution)


def _reach_bound(
    shrinkage: Shrinkage,
    strength: float,
    start: Array,
    updates: Updates,
    effort: Effort,
    is_only_strength: bool,
) -> Solution:
    """Return the fit by L-BFGS, which has converged if its bound on the gap is small enough.

    Dual ascent may supply the start. It cannot itself start from an earlier fit, so it is used only
    where there is no path.
    """
    gap = max(_GAP, _GAP_PER_SQUARED_TOLERANCE * effort.tolerance**2)
    stiffness = shrinkage.mean_square / (strength * shrinkage.problem.rows)
    starts_from_dual = is_only_strength and costs.prefers_dual(shrinkage.problem, stiffness)
    if starts_from_dual:
        from logitkit.engine.optimize.dual_ascent import ascend_dual

        start = ascend_dual(shrinkage, strength, gap)
    solution = minimise_ridge(
        shrinkage.objective(strength, shrinkage.likelihood),
        start,
        lambda point: shrinkage.bound_gap(strength, point) / gap,
        updates,
        starts_from_dual,
    )
    return replace(solution, is_rough=gap > _GAP)


def _start_from_samples(
    shrinkage: Shrinkage, strength: float, theta: Array
) -> tuple[Array, Curvature | None]:
    """Return the fit to the largest sample of the rows, and its Hessian.

    If there are too few rows to sample, return `theta` and None.
    """
    objectives = [
        replace(shrinkage.objective(strength, sample.likelihood(shrinkage.basis)), implicit=False)
        for sample in shrinkage.problem.samples()
    ]
    if not objectives:
        return theta, None
    theta = find_warm_start(objectives, theta, None)
    # With no iterations, Newton's method only computes the Hessian.
    return theta, minimise(objectives[-1], theta, iterations=0).curvature
