"""A ridge along falling strengths, by the cheapest methods that make good progress."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.sparse import MIN_COMPILED_VALUES
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.ladder import Plan, expect_cost_per_e
from logitkit.engine.optimize.newton import GAP, Effort, Solution, minimise
from logitkit.engine.optimize.penalized import PathFit, minimise_penalised
from logitkit.engine.optimize.preconditioners import plan_preconditioners
from logitkit.engine.optimize.quasi_newton import NEAR, Updates, minimise_ridge
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.optimize.warm import find_warm_start, start_small
from logitkit.engine.optimize.workload import Workload
from logitkit.engine.penalties.penalized import Penalised

if TYPE_CHECKING:
    from logitkit.engine.optimize.dual_ascent import DualAscent

# At its best, dual ascent takes this many sweeps to divide the gap by e.
_BEST_SWEEPS_PER_E = 0.7


def follow_ridge(shrinkage: Shrinkage, strengths: list[float], effort: Effort) -> Iterator[PathFit]:
    """Yield the fit at each of the falling strengths, each started from the one before it.

    A large fit is by L-BFGS, and stops on a bound. Newton's method takes any other, and any that is
    slow to reach the bound.
    """
    likelihood = shrinkage.likelihood
    initial = shrinkage.start(effort.start)
    theta = initial.ravel()
    curvature: Curvature | None = None
    large: _LargeRidge | None = None
    if costs.is_implicit(likelihood, lasso=False):
        takes_bound = costs.is_certified(likelihood) or effort.gap > GAP
        stops_on_bound = shrinkage.is_strongly_convex and takes_bound
        if stops_on_bound:
            hessian = shrinkage.objective(strengths[0], likelihood).multiply_hessian(theta)
            large = _LargeRidge(shrinkage, hessian, effort)
    elif effort.start is None:
        theta, curvature = _start_from_samples(shrinkage, strengths[0], theta)

    for strength in strengths:
        objective = shrinkage.objective(strength, likelihood)
        solution = None
        if large:
            solution = large.solve(strength, theta)
            theta = solution.theta
        if solution is None or not (solution.converged or likelihood.meter.is_spent):
            warm_up_costs: list[float] = []
            if objective.kinks is None:
                theta, warm_up_costs = start_small(likelihood, objective.ridge, theta, effort)
            solution = minimise_penalised(objective, theta, curvature, effort)
            solution = replace(solution, costs=warm_up_costs + solution.costs)
            theta = solution.theta
            curvature = solution.curvature and solution.curvature.without_corrections()
        yield PathFit(theta.reshape(initial.shape), objective, solution)


class _LargeRidge:
    """Fits one strength after another to a bound, by the cheapest method that keeps pace.

    Sparse rows start with dual ascent, whose sweeps are the cheapest. It is left for good once it
    proves slow, as it is slower still at weaker strengths. L-BFGS checks each result, and finishes.
    """

    def __init__(self, shrinkage: Shrinkage, hessian: HessianProduct, effort: Effort) -> None:
        self.shrinkage = shrinkage
        self.gap = effort.allowed_gap
        plans = plan_preconditioners(hessian)
        self.updates = Updates(hessian.theta.size, plans)
        self.sweeps_per_e = count_affordable_sweeps(shrinkage, plans)
        self.may_be_near = effort.start is not None
        self.dual: DualAscent | None = None

    def solve(self, strength: float, theta: Array) -> Solution:
        """Return the fit from `theta`, which has converged if its bound is small enough."""
        shrinkage = self.shrinkage
        objective = shrinkage.objective(strength, shrinkage.likelihood)

        def excess(point: Point) -> float:
            return shrinkage.bound_gap(strength, point) / self.gap

        start = objective.at(theta) if self.may_be_near else None
        self.may_be_near = False
        if self.sweeps_per_e and not (start and self._keeps_start(excess(start))):
            start = self._ascend(objective, strength, theta)
            theta = start.theta
        solution = minimise_ridge(objective, theta, excess, self.updates, start)
        return replace(solution, is_rough=self.gap > GAP)

    def _keeps_start(self, excess: float) -> bool:
        """Return whether to go on from the user's start, which dual ascent would throw away.

        It is kept if it is near the minimum, or if the passes are limited, as in a loop of fits.
        """
        return excess < NEAR or self.shrinkage.problem.meter.limit < inf

    def _ascend(self, objective: Penalised, strength: float, theta: Array) -> Point:
        """Return where dual ascent leads; or `theta`, if it gave up at a worse point than that."""
        from logitkit.engine.optimize.dual_ascent import DualAscent

        problem = self.shrinkage.problem
        self.dual = self.dual or DualAscent.of(self.shrinkage)
        weights = np.concatenate(list(problem.blocks.each(lambda block: block.w)))
        c = weights[:, None] / (strength * weights.sum())
        has_arrived = self.dual.solve(c, self.gap, self.sweeps_per_e, problem.meter)
        reached = objective.at(self.shrinkage.start(self.dual.by_class).ravel())
        if has_arrived:
            return reached
        if not problem.meter.is_spent:
            self.dual, self.sweeps_per_e = None, 0
        start = objective.at(theta)
        return reached if reached.loss < start.loss else start


def count_affordable_sweeps(shrinkage: Shrinkage, plans: list[Plan]) -> float:
    """Return the sweeps of dual ascent that cost what L-BFGS should, to divide the gap by e.

    The result is 0 if dual ascent could not keep up even at its best, or cannot be used. It needs
    sparse rows in memory, with no offset, and enough of them to repay loading its kernels.
    """
    problem, likelihood = shrinkage.problem, shrinkage.likelihood
    is_large = problem.size * problem.response.predictors >= MIN_COMPILED_VALUES
    if likelihood.dense or not (problem.blocks.in_memory and is_large):
        return 0
    if any(problem.blocks.each(lambda block: block.offset is not None)):
        return 0
    sweeps = expect_cost_per_e(plans) / Workload.of(likelihood).sweep_cost
    return sweeps if sweeps > _BEST_SWEEPS_PER_E else 0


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
