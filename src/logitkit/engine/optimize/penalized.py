"""Newton's method under a penalty, with the Hessian as a product for as long as that pays."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.iterative import Curvature, Iterative
from logitkit.engine.optimize.newton import Effort, Solution, minimise
from logitkit.engine.penalties.penalized import Penalised

VIOLATION = 1e-5  # of the conditions for a minimum, that a large sparse lasso is allowed

# The fit at each strength: its parameters, (groups, columns), its objective and its solution.
Walk = Iterator[tuple[Array, Penalised, Solution]]


def minimise_penalised(
    objective: Penalised, start: Array, curvature: Curvature | None, effort: Effort
) -> Solution:
    """Return the minimum. A Hessian that takes too many products is written out, and stays so along
    the path."""
    written_out = replace(objective, implicit=False)
    solved = partial(minimise, tolerance=effort.tolerance, iterations=effort.iterations)
    if isinstance(curvature, Factored) or not objective.implicit:
        return solved(written_out, start, curvature)
    if objective.swept and costs.is_certified(objective.likelihood, lasso=True):
        allowed = max(VIOLATION, effort.tolerance)
        solved = partial(solved, is_enough=lambda at: objective.measure_violation(at) < allowed)
    patience = (
        costs.SWEEPS if objective.swept else costs.limit_products(objective.likelihood, len(start))
    )
    slow = partial(_has_taken, patience + (curvature.rounds if curvature else 0))
    solution = solved(objective, start, curvature, give_up=slow)
    if solution.converged or objective.swept or patience == np.inf:
        return solution
    rest = solved(
        written_out, solution.theta, iterations=effort.iterations + 1 - len(solution.costs)
    )
    return replace(rest, costs=solution.costs[:-1] + rest.costs)


def _has_taken(products: float, so_far: Solution) -> bool:
    return isinstance(so_far.curvature, Iterative) and so_far.curvature.rounds > products
