"""The maximum of a multilevel likelihood, starting from the fit with no random effects."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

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
from logitkit.features.multilevel.likelihood import Method, Multilevel
from logitkit.features.multilevel.pieces import split_into_pieces
from logitkit.features.multilevel.structure import Structure

_MOST_STEPS = 200
# Coefficients given the effects are larger than those without them, by about this factor at first.
_FIRST_INFLATION = 1.2
_FIRST_SD = 0.8
# A standard deviation of 0 is always stationary, and there may be a higher maximum further out. So
# the fit starts again where one ends under `_STUCK`. An exact likelihood can afford a distant
# start.
_STUCK = 0.02
_SECOND_SD, _DISTANT_SD = 0.3, 3.0
_ZERO = 2e-3  # an entry of Λ under which an approximate optimum is taken to be on the boundary
_NO_GAIN = 1e-8  # in the log-likelihood, under which an exact one is

# Gauss–Hermite's rules, in points for each effect. They are tried in turn until two agree.
_POINTS = (7, 11, 16, 23, 33, 47, 67, 95)
_MOST_NODES = 40_000
_SETTLED = 8e-3  # of a standard error: how far more points may still move the estimates
_FAIR = 0.25  # and how far the last rule may, whose own error is some times less
# The first rules only bring the estimate near. Each later one is followed to its own optimum, or
# the slow progress beside a variance of 0 would be mistaken for a disagreement between the rules.
_HASTY_RULES, _HASTY_STEPS, _HASTY_DISTANCE = 2, 4, 0.1
_PATIENT_STEPS = 60
_PLAIN_RISE = 0.05  # in the log-likelihood, beyond what a coarse rule's error explains


class _Summit(NamedTuple):
    """Where one climb ended, and the likelihood by which it was last judged."""

    solution: Solution
    likelihood: Multilevel


def maximise_multilevel(
    problem: Problem,
    ordinary: Optimum,
    structure: Structure,
    method: Method,
    covariance: bool,
    start: Array | None = None,
) -> Optimum:
    """Return the optimum by this method of integration. It is under Firth's penalty if the
    `ordinary` optimum, with no random effects, is."""
    if method != "trapezoid":
        pieces = problem.blocks.map(lambda b: replace(b, pieces=split_into_pieces(b, structure)))
        problem = replace(problem, blocks=pieces.keep())
    kind = partial(Multilevel, structure=structure, method=method)
    likelihood = cast(Multilevel, problem.likelihood(ordinary.basis, kind))
    is_penalised = ordinary.search is not None
    if start is None:
        start = np.append(
            _FIRST_INFLATION * ordinary.solution.theta, _FIRST_SD * structure.is_diagonal
        )
    with progress.stage("random effects"):
        summits = [_climb(likelihood, start, is_penalised)]
        theta = summits[0].solution.theta
        is_stuck = np.pad(structure.is_diagonal, (len(ordinary.null), 0)) & (np.abs(theta) < _STUCK)
        if is_stuck.any():
            again = np.where(is_stuck, _DISTANT_SD if likelihood.is_exact else _SECOND_SD, theta)
            summits.append(_climb(likelihood, again, is_penalised))
        solution, likelihood = min(
            summits, key=lambda each: (not each.solution.converged, each.solution.point.loss)
        )
        objective = _penalise(likelihood, is_penalised)
        if likelihood.is_exact:
            solution, search = _finish_exactly(objective, likelihood, solution, ordinary)
        else:
            solution, search = _finish_approximately(objective, likelihood, solution, covariance)
    point = likelihood.at(solution.theta, hessian=True) if is_penalised else solution.point
    null = np.append(ordinary.null, structure.is_diagonal)
    return Optimum(
        ordinary.basis, likelihood, objective, solution, point, ordinary.proof, null, search
    )


def _penalise(likelihood: Multilevel, is_penalised: bool) -> Objective:
    return FixedFirth(likelihood) if is_penalised else likelihood


def _climb(likelihood: Multilevel, start: Array, is_penalised: bool) -> _Summit:
    """Return the nearest maximum. Only an exact likelihood stops on the size of Newton's step, as
    on the boundary some steps in Λ change nothing but the noise."""

    def is_diverging(so_far: Solution) -> bool:
        return likelihood.is_diverging(so_far.theta)

    minimise_from_start = partial(minimise, theta=start, iterations=_MOST_STEPS)
    if likelihood.is_exact:
        objective = _penalise(likelihood, is_penalised)
        return _Summit(minimise_from_start(objective, exact=True, give_up=is_diverging), likelihood)
    if likelihood.method == "propagation":
        rough = _penalise(replace(likelihood, method="rough propagation"), is_penalised)
        is_flat = partial(_is_flat, likelihood.weight)
        return _Summit(
            minimise_from_start(rough, is_enough=is_flat, give_up=is_diverging), likelihood
        )
    effects = len(likelihood.structure.effects)
    rules = [replace(likelihood, points=count) for count in _POINTS if count**effects < _MOST_NODES]
    objectives = [_penalise(rule, is_penalised) for rule in rules]
    near = minimise_from_start(
        objectives[0],
        is_enough=partial(_is_near, likelihood.weight),
        give_up=lambda so_far: is_diverging(so_far) or _has_stalled(likelihood.weight, so_far),
    )
    solution, used = _refine(objectives, likelihood, near)
    return _Summit(solution, rules[used])


def _is_near(weight: float, point: Point) -> bool:
    """Return whether Newton's step is under a standard error."""
    step = Factored(np.asarray(point.hessian)).solve(point.gradient)
    return bool(point.loss < np.inf and weight * step @ point.gradient < 1)


def _is_flat(weight: float, point: Point) -> bool:
    """Return whether the score is a tiny part of its own standard deviation, about √weight."""
    return bool(point.loss < np.inf and np.abs(point.gradient).max() * weight**0.5 < 3e-4)


def _has_stalled(weight: float, so_far: Solution) -> bool:
    """Return whether three steps have gained under 0.01 in the log-likelihood."""
    return len(so_far.costs) >= 4 and (so_far.costs[-4] - so_far.costs[-1]) * weight < 0.01


def _finish_exactly(
    objective: Objective, likelihood: Multilevel, best: Solution, ordinary: Optimum
) -> tuple[Solution, Search | None]:
    """Return the optimum of a single intercept, with σ ≥ 0; and under Firth's penalty the search,
    which starts from each of the maxima that the ordinary model had."""
    search = None
    if isinstance(objective, FixedFirth) and ordinary.search and best.converged:
        search = Search(objective, best.point.loss, ordinary.search.steady)
        starts = [np.append(maximum, best.theta[-1]) for maximum in ordinary.search.maxima[1:]]
        best = search.improve(best, starts, 1e-9)
    if (ordinary.solution.point.loss - best.point.loss) * likelihood.weight < _NO_GAIN:
        point = objective.at(np.append(ordinary.solution.theta, 0), hessian=True)
        curvature, no_step = Factored(np.asarray(point.hessian)), np.zeros_like(point.theta)
        best = Solution(point, no_step, curvature, ordinary.solution.converged, best.costs)
    elif best.theta[-1] < 0 and best.converged:
        mirrored = np.append(best.theta[:-1], -best.theta[-1])
        best = replace(minimise(objective, mirrored, exact=True), costs=best.costs)
    return best, search


def _finish_approximately(
    objective: Objective, likelihood: Multilevel, best: Solution, covariance: bool
) -> tuple[Solution, Search | None]:
    """Return the optimum with its tiny entries of Λ at 0, and with an accurate Hessian if there is
    to be a `covariance`. Under Firth's penalty no other maximum is searched for."""
    if best.converged and covariance:
        best = _take_newton_step(objective, best.theta, best, renews_hessian=True)
    theta = best.theta.copy()
    entries = theta[-likelihood.random_effects :]
    entries[np.abs(entries) < _ZERO] = 0
    best = replace(best, point=best.point._replace(theta=theta), step=np.zeros_like(theta))
    if isinstance(objective, FixedFirth) and best.converged:
        return best, Search(objective, best.point.loss, steady=True, maxima=[theta])
    return best, None


def _take_newton_step(
    objective: Objective, theta: Array, last: Solution, renews_hessian: bool
) -> Solution:
    """Return the point at `theta` with Newton's step from it, by its own Hessian or the `last`."""
    point = objective.at(theta, hessian=renews_hessian)
    curvature = last.curvature if point.hessian is None else Factored(np.asarray(point.hessian))
    assert curvature is not None
    step = -curvature.solve(point.gradient)
    return Solution(point, step, curvature, point.loss < np.inf, [*last.costs, point.loss])


def _refine(
    rules: list[Objective], likelihood: Multilevel, solution: Solution
) -> tuple[Solution, int]:
    """Return the optimum, and the place of the first of the `rules` that agrees with the last.

    A rule agrees if its first Newton step, from the optimum of the one before, is a small part of a
    standard error. A step is shortened only where the loss plainly rises, as a coarse rule's
    gradient is not quite that of its loss.
    """
    theta, weight = solution.theta, likelihood.weight
    for place, rule in enumerate(rules):
        is_last = place == len(rules) - 1
        is_patient = is_last or place >= _HASTY_RULES
        distances: list[float] = []  # of this rule's steps, in standard errors
        accepted = None
        for steps in range(_PATIENT_STEPS if is_patient else _HASTY_STEPS):
            solution = _take_newton_step(rule, theta, solution, renews_hessian=steps > 1)
            if not solution.converged or likelihood.is_diverging(theta):
                return replace(solution, converged=False), place
            if accepted and (solution.point.loss - accepted.loss) * weight > _PLAIN_RISE:
                theta = (2 * accepted.theta + theta) / 3
                continue
            accepted = solution.point
            distance = float(np.sqrt(abs(solution.step @ accepted.gradient) * weight))
            distances.append(distance)
            agrees = place > 0 and distances[0] < (_FAIR if is_last else _SETTLED)
            if agrees and distance < _SETTLED:
                return solution, place
            # No step goes beyond 1.5 standard errors, or moves a parameter by more than 2.
            theta = theta + solution.step / max(distance / 1.5, np.abs(solution.step).max() / 2, 1)
            if distance < (_SETTLED / 2 if is_patient else _HASTY_DISTANCE):
                break
    return replace(solution, converged=False), place
