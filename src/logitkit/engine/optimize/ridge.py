"""A ridge along falling strengths, by the methods that the cost model picks."""

from dataclasses import replace

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.newton import Effort, Solution, minimise
from logitkit.engine.optimize.penalized import Walk, minimise_penalised
from logitkit.engine.optimize.quasi_newton import Updates, minimise_ridge
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.optimize.warm import find_warm_start, start_small

GAP = 1e-10  # of the objective, that a large ridge may be above its minimum


def follow_ridge(shrinkage: Shrinkage, strengths: list[float], effort: Effort) -> Walk:
    """Yield each fit. A large one stops on a bound; Newton's method takes any other, and any that
    is slow to reach the bound."""
    theta, likelihood = shrinkage.start(effort.start), shrinkage.likelihood
    start, curvature, updates = theta.ravel(), None, None
    if not costs.is_implicit(likelihood, theta.size, lasso=False):
        if effort.start is None:
            start, curvature = _start_from_samples(shrinkage, strengths[0], start)
    elif shrinkage.is_strongly_convex and costs.is_certified(likelihood) and effort.iterations > 10:
        updates = Updates(len(start))
    for strength in strengths:
        objective, solution = shrinkage.objective(strength, likelihood), None
        if updates:
            solution = _reach_bound(
                shrinkage, strength, start, updates, effort, len(strengths) == 1
            )
            start = solution.theta
        if not (solution and solution.converged):
            taken: list[float] = []
            if objective.kinks is None:
                start, taken = start_small(likelihood, objective.ridge, start, effort)
            solution = minimise_penalised(objective, start, curvature, effort)
            solution = replace(solution, costs=taken + solution.costs)
            start = solution.theta
            curvature = solution.curvature and solution.curvature.without_corrections()
        yield start.reshape(theta.shape), objective, solution


def _reach_bound(
    shrinkage: Shrinkage,
    strength: float,
    start: Array,
    updates: Updates,
    effort: Effort,
    alone: bool,
) -> Solution:
    """Return the fit by L-BFGS. One that is `alone`, not on a path, may start from the dual."""
    gap = max(GAP, 10 * effort.tolerance**2)
    stiffness = shrinkage.mean_square / (strength * shrinkage.problem.rows)
    if by_dual := alone and costs.prefers_dual(shrinkage.problem, stiffness):
        from logitkit.engine.optimize.dual_ascent import ascend_dual

        start = ascend_dual(shrinkage, strength, gap)
    objective = shrinkage.objective(strength, shrinkage.likelihood)
    solution = minimise_ridge(
        objective, start, lambda point: shrinkage.bound_gap(strength, point) / gap, updates, by_dual
    )
    return replace(solution, is_rough=gap > GAP)


def _start_from_samples(
    shrinkage: Shrinkage, strength: float, theta: Array
) -> tuple[Array, Curvature | None]:
    """Return the fit to the largest sample of the rows, if there is one, and its Hessian."""
    smaller = [
        replace(shrinkage.objective(strength, each.likelihood(shrinkage.basis)), implicit=False)
        for each in shrinkage.problem.samples()
    ]
    theta = find_warm_start(smaller, theta, None)
    return theta, minimise(smaller[-1], theta, iterations=0).curvature if smaller else None
