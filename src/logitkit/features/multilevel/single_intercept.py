"""x"""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods import Objective
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.maxima import Search
from logitkit.engine.optimize.maximum_likelihood import (
    Optimum,
)
from logitkit.engine.optimize.newton import Solution, minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.penalties.firth import FixedFirth
from logitkit.features.multilevel.integrated import Integrated
from logitkit.features.multilevel.marginal import Structure


def maximise_integrated(problem: Problem, ordinary: Optimum, structure: Structure) -> Optimum:
    """Return the mixed model's optimum, starting from the `ordinary` one and under Firth's penalty
    if that is."""
    likelihood = problem.likelihood(ordinary.basis, partial(Integrated, structure=structure))
    b = ordinary.solution.theta
    objective, search = FixedFirth(likelihood) if ordinary.search else likelihood, None
    with progress.stage("random intercepts"):
        best = _maximise_from(objective, likelihood, b, 1.0)
        if abs(best.theta[-1]) < 1e-3:  # there may be a higher maximum further out
            best = min(
                best,
                _maximise_from(objective, likelihood, b, 3.0),
                key=lambda each: each.point.loss,
            )
        if isinstance(objective, FixedFirth) and ordinary.search and best.converged:
            search = Search(objective, best.point.loss, ordinary.search.steady)
            starts = [np.append(at, best.theta[-1]) for at in ordinary.search.maxima[1:]]
            best = search.improve(best, starts, 1e-9)
        if (ordinary.solution.point.loss - best.point.loss) * likelihood.weight < 1e-8:
            point = objective.at(np.append(b, 0), hessian=True)
            curvature, found = Factored(np.asarray(point.hessian)), ordinary.solution.converged
            best = Solution(point, 0 * point.theta, curvature, found, best.costs)
        elif best.theta[-1] < 0 and best.converged:
            mirrored = np.append(best.theta[:-1], -best.theta[-1])
            best = replace(minimise(objective, mirrored, exact=True), costs=best.costs)
    point = likelihood.at(best.theta, hessian=True) if ordinary.search else best.point
    null = np.append(ordinary.null, 1)
    return Optimum(ordinary.basis, likelihood, objective, best, point, ordinary.proof, null, search)


def _maximise_from(objective: Objective, likelihood: Likelihood, b: Array, sd: float) -> Solution:
    """Coefficients within a group are larger than those without groups, by about this factor."""
    start = np.append(b * np.sqrt(1 + 0.25 * sd**2), sd)
    return minimise(
        objective,
        start,
        iterations=200,
        exact=True,
        give_up=lambda so_far: likelihood.is_diverging(so_far.theta),
    )
