"""The optimum of a model with random slopes or several groupings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.maxima import Search
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import Solution, minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.penalties.firth import FixedFirth
from logitkit.features.multilevel.likelihood import Multilevel
from logitkit.features.multilevel.marginal import Structure
from logitkit.features.multilevel.pieces import split_into_pieces

_POINTS = (7, 11, 16, 23, 33, 47, 67, 95)  # for each effect, in turn
_MOST_NODES = 40_000
_SETTLED = 8e-3  # of a standard error: how far more points may still move the estimates
_FAIR = 0.25  # and how far the last rule may, whose own error is some times less
# The first rules only bring the estimate near. Each later one is followed to its own optimum, or
# the slow progress beside a variance of 0 would be mistaken for a disagreement between the rules.
_HASTY_RULES, _HASTY_STEPS, _HASTY_DISTANCE = 2, 4, 0.1
_PATIENT_STEPS = 60
_ZERO = 2e-3  # an entry of Λ under which is taken to be on the boundary


def maximise_multilevel(
    problem: Problem,
    ordinary: Optimum,
    structure: Structure,
    is_exact: bool,
    covariance: bool,
    start: Array | None = None,
) -> Optimum:
    """Return the optimum by quadrature if it `is_exact`, and else by expectation propagation. It
    is under Firth's penalty if the `ordinary` one is."""
    blocks = problem.blocks.map(lambda b: replace(b, pieces=split_into_pieces(b, structure))).keep()
    kind = partial(Multilevel, structure=structure, is_rough=True)
    rough = cast(Multilevel, replace(problem, blocks=blocks).likelihood(ordinary.basis, kind))
    if start is None:  # coefficients given the effects are larger than those without them
        start = np.append(1.2 * ordinary.solution.theta, 0.8 * structure.is_diagonal)

    def penalise(likelihood: Multilevel) -> Objective:
        return FixedFirth(likelihood) if ordinary.search else likelihood

    likelihood = replace(rough, is_rough=False)
    ladder = [n for n in _POINTS if n ** len(structure.effects) < _MOST_NODES]

    def climb(start: Array) -> tuple[Solution, Multilevel]:
        if not is_exact:
            return _approach(penalise(rough), rough, start, _is_flat), likelihood
        rules = [replace(rough, points=points, is_rough=False) for points in ladder]
        near = _approach(penalise(rules[0]), rough, start, _is_near)
        solution, used = _refine(list(map(penalise, rules)), rough, near)
        return solution, rules[used]

    with progress.stage("random effects"):
        found = [climb(start)]
        # A variance of 0 is always stationary, and may be a saddle.
        theta, is_diagonal = (
            found[0][0].theta,
            np.pad(structure.is_diagonal, (len(ordinary.null), 0)),
        )
        if (stuck := is_diagonal & (np.abs(theta) < 0.02)).any():
            found.append(climb(np.where(stuck, 0.3, theta)))
        solution, likelihood = min(
            found, key=lambda each: (not each[0].converged, each[0].point.loss)
        )
        if solution.converged and covariance:
            solution = _take_newton_step(penalise(likelihood), solution.theta, solution)
    entries = solution.theta[-likelihood.random_effects :]
    to_zero = np.pad(entries * (np.abs(entries) < _ZERO), (len(ordinary.null), 0))
    point = likelihood.at(solution.theta, hessian=True) if ordinary.search else solution.point
    solution = replace(solution, point=solution.point._replace(theta=solution.theta - to_zero))
    solution, objective, search = replace(solution, step=0 * to_zero), penalise(likelihood), None
    if isinstance(objective, FixedFirth) and ordinary.search and solution.converged:
        search = Search(objective, solution.point.loss, steady=True, maxima=[solution.theta])
    null = np.append(ordinary.null, structure.is_diagonal)
    return Optimum(
        ordinary.basis, likelihood, objective, solution, point, ordinary.proof, null, search
    )


def _approach(
    objective: Objective,
    likelihood: Multilevel,
    start: Array,
    is_enough: Callable[[float, Point], bool],
) -> Solution:
    """It does not stop on the step, as on the boundary some steps in Λ change nothing."""

    def is_hopeless(so_far: Solution) -> bool:
        costs = so_far.costs[-4:]
        stalled = len(costs) == 4 and (costs[0] - costs[-1]) * likelihood.weight < 0.01
        return likelihood.is_diverging(so_far.theta) or (is_enough is _is_near and stalled)

    return minimise(
        objective,
        start,
        iterations=200,
        is_enough=partial(is_enough, likelihood.weight),
        give_up=is_hopeless,
    )


def _is_near(weight: float, point: Point) -> bool:
    """Return whether Newton's step is under a standard error."""
    step = Factored(np.asarray(point.hessian)).solve(point.gradient)
    return bool(point.loss < np.inf and weight * step @ point.gradient < 1)


def _is_flat(weight: float, point: Point) -> bool:
    return bool(point.loss < np.inf and np.abs(point.gradient).max() * weight**0.5 < 3e-4)


def _take_newton_step(
    objective: Objective, theta: Array, last: Solution, renew: bool = True
) -> Solution:
    """Return the step from `theta`, by its own Hessian or else by the `last` one."""
    point = objective.at(theta, hessian=renew)
    curvature = last.curvature if point.hessian is None else Factored(np.asarray(point.hessian))
    assert curvature is not None
    step = -curvature.solve(point.gradient)
    return Solution(point, step, curvature, point.loss < np.inf, [*last.costs, point.loss])


def _refine(
    rules: list[Objective], likelihood: Multilevel, solution: Solution
) -> tuple[Solution, int]:
    """Return the optimum, and the first of the `rules` that agrees with the one before it.

    A step is shortened only where the loss plainly rises, as a coarse rule's gradient is not quite
    that of its loss.
    """
    theta = solution.theta
    for used, rule in enumerate(rules):
        is_last, distances, last = used == len(rules) - 1, [], None
        is_patient = is_last or used >= _HASTY_RULES
        for count in range(_PATIENT_STEPS if is_patient else _HASTY_STEPS):
            solution = _take_newton_step(rule, theta, solution, renew=count > 1)
            distance = np.sqrt(abs(solution.step @ solution.point.gradient) * likelihood.weight)
            if not solution.converged or likelihood.is_diverging(theta):
                return replace(solution, converged=False), used
            if last and (solution.point.loss - last.loss) * likelihood.weight > 0.05:
                theta = (2 * last.theta + theta) / 3
                continue
            last = solution.point
            distances.append(distance)
            if used and distance < _SETTLED and distances[0] < (_FAIR if is_last else _SETTLED):
                return solution, used
            theta = theta + solution.step / max(distance / 1.5, np.abs(solution.step).max() / 2, 1)
            if distance < (_SETTLED / 2 if is_patient else _HASTY_DISTANCE):
                break
    return replace(solution, converged=False), used
