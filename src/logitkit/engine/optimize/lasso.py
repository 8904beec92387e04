"""A lasso or an elastic net along falling strengths, on a working set of the columns."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.costs import WRITTEN_OUT
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.penalized import Walk, minimise_penalised
from logitkit.engine.optimize.shrinkage import Shrinkage

_INTERMEDIATE = Effort(0.1)  # at strengths that lie between those wanted


def follow_lasso(shrinkage: Shrinkage, strengths: list[float], effort: Effort) -> Walk:
    """Fit a working set of columns, and widen it until no other is pulled away from zero."""
    (theta, slopes), unit = shrinkage.null, shrinkage.weights[1]
    before, last, fall = theta, max(shrinkage.greatest(), strengths[0]), 0.0
    if effort.start is not None:
        before = theta = shrinkage.start(effort.start)
        slopes, last = shrinkage.gradient_sizes(theta), strengths[0]
    working_set, likelihood = np.zeros(len(unit), bool), shrinkage.likelihood
    curvature: Curvature | None = None
    sweeping = costs.prefers_coordinates(likelihood) and shrinkage.signs is None
    for strength, wanted in _insert_strengths(last, strengths, lambda: sweeping):  # noqa: B023
        progress.report(f"strength {strength:.3g}")
        fall, previous = float(np.log(last / strength)), fall
        start = shrinkage.clip(
            _extrapolate(before, theta, fall / previous if previous else 0, unit)
        )
        before, screening = theta, max(2 * strength - last, strength * 0.7)  # the strong rule
        active_set, last = theta.any(axis=0) | (unit == 0), strength
        rough = effort if wanted else _INTERMEDIATE
        for attempt in itertools.count():
            if (~working_set & (slopes >= screening * unit)).any() or not working_set.any():
                violation = slopes / np.maximum(screening * unit, 1e-300)
                working_set = _widen_working_set(active_set, violation, len(theta), sweeping)
                likelihood, curvature = shrinkage.within(working_set), None
            if working_set.sum() ** 2 < 10 * len(working_set):
                curvature = None  # its Hessian costs less than the check
            objective = shrinkage.objective(strength, likelihood, working_set)
            if sweeping and costs.prefers_coordinates(likelihood):
                objective = replace(objective, implicit=True, swept=True)
            solution = minimise_penalised(
                objective, start[:, working_set].ravel(), curvature, rough
            )
            theta, curvature = (
                np.zeros_like(start),
                solution.curvature and solution.curvature.without_corrections(),
            )
            theta[:, working_set] = solution.theta.reshape(len(theta), -1)
            start, screening = theta, strength
            # Sweeps pay for idle columns, so those are let go; but not always, or it might cycle.
            lets_go = sweeping and attempt < 3
            active_set = theta.any(axis=0) | (unit == 0) if lets_go else working_set
            crawled = objective.swept and not solution.converged
            if crawled or not working_set.all():
                slopes = shrinkage.screen(theta, objective, solution.theta)
            if not solution.converged and len(solution.costs) > rough.iterations:
                break
            if crawled:  # weaker ones would crawl too
                sweeping, working_set = False, np.zeros_like(working_set)
                active_set = theta.any(axis=0) | (unit == 0)
            elif not (~working_set & (slopes > strength * unit)).any():
                break
        if wanted:
            yield theta, objective, solution


def _insert_strengths(
    high: float, strengths: list[float], sweeping: Callable[[], bool]
) -> Iterator[tuple[float, bool]]:
    """Put strengths between those wanted, so that few terms enter at any one."""
    for low in strengths:
        far = high > 4 * low
        while count := min(
            int(np.log(high / low) / np.log(costs.choose_lasso_strides(sweeping())[0])), 20
        ):
            yield (high := high * (low / high) ** (1 / (count + 1))), False
        if far and sweeping():  # settle the working set before the last digits
            yield low, False
        yield (high := low), True


def _extrapolate(before: Array, theta: Array, ratio: float, unit: Array) -> Array:
    guess = theta + min(ratio, 1) * (theta - before)
    return np.where((guess * theta > 0) | (unit == 0), guess, 0)


def _widen_working_set(active_set: Array, violation: Array, groups: int, sweeping: bool) -> Array:
    """Add the columns whose `violation` of the screening bound is over 1, and some to spare."""
    count = int(active_set.sum())
    needed = count + min(int(np.sum(~active_set & (violation >= 1))), count + 50)
    size = (3 * needed // 2 if sweeping else 2 * needed) + costs.choose_lasso_strides(sweeping)[1]
    if needed * groups < WRITTEN_OUT and not sweeping:
        size = min(size, WRITTEN_OUT // groups)
    if size >= 0.5 * len(active_set) and len(active_set) * groups <= WRITTEN_OUT:
        return np.ones_like(active_set)
    working_set, ranks = active_set.copy(), np.where(active_set, -np.inf, -violation)
    working_set[np.argpartition(ranks, min(size, len(ranks)) - 1)[:size]] = True
    return working_set
