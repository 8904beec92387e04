"""A lasso or an elastic net along falling strengths, on a working set of the columns.

At the minimum for a strength λ, a column's coefficients are all 0 only if its gradient is at most
λ times its weight in the lasso. This is the Karush–Kuhn–Tucker (KKT) condition. Most columns meet
it, so each fit uses only a *working set* of those that may not. The condition is then checked for
the others, and the set is widened until it holds for them all.

The *active* columns are those that have a coefficient other than 0, or are not penalised.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.costs import MAX_WRITTEN_PARAMETERS
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.penalized import PathFit, minimise_penalised
from logitkit.engine.optimize.shrinkage import Shrinkage

# A fit between the wanted strengths is only a start for the next, so it can be rough.
_INTERMEDIATE_EFFORT = Effort(tolerance=0.1, is_only_a_start=True)
# The most strengths that are planned at once between two wanted ones.
_MAX_INSERTED = 20
# If the strength falls by more than this factor, coordinate descent first fits it roughly.
_LONG_FALL = 4
# Screening never uses less than this share of the strength, or a long fall would admit everything.
_MIN_SCREENING_SHARE = 0.7
# At one strength, idle columns may leave the working set this many times. More might cycle.
_PRUNING_ATTEMPTS = 3
# If a working set's size squared is under this many times all the columns, its Hessian costs less
# than the check of the others, and is computed afresh.
_CHEAP_HESSIAN = 10
# The violators that one widening must make room for: at most the active columns plus this many.
_BASE_VIOLATORS = 50
# A working set with this share of the columns takes them all, if their Hessian can be written out.
_WHOLE_SHARE = 0.5
# The least screening bound, so that an unpenalised column's can be divided by.
_TINY = 1e-300


def follow_lasso(shrinkage: Shrinkage, strengths: list[float], effort: Effort) -> Iterator[PathFit]:
    """Yield the fit at each of the falling strengths, each started from the two before it."""
    theta, gradient_sizes = shrinkage.null
    last_strength = max(shrinkage.greatest(), strengths[0])
    if effort.start is not None:
        theta = shrinkage.start(effort.start)
        gradient_sizes = shrinkage.gradient_sizes(theta)
        last_strength = strengths[0]
    earlier_theta = theta
    last_log_fall = 0.0

    solver = _WorkingSetSolver(shrinkage, gradient_sizes)
    for strength, is_wanted in _insert_strengths(last_strength, strengths, lambda: solver.sweeping):
        if shrinkage.problem.meter.is_spent and not is_wanted:
            continue
        progress.report(f"strength {strength:.3g}")
        log_fall = float(np.log(last_strength / strength))
        fall_ratio = log_fall / last_log_fall if last_log_fall else 0
        guess = _extrapolate(earlier_theta, theta, fall_ratio, solver.unpenalised)
        # The sequential strong rule supposes that no gradient changes faster than the strength.
        strong_rule = 2 * strength - last_strength
        fit = solver.solve(
            strength,
            screening_strength=max(strong_rule, strength * _MIN_SCREENING_SHARE),
            guess=shrinkage.clip(guess),
            last=theta,
            effort=effort if is_wanted else _INTERMEDIATE_EFFORT,
        )
        earlier_theta, theta = theta, fit.theta
        last_strength = strength
        last_log_fall = log_fall
        if is_wanted:
            yield fit


class _WorkingSetSolver:
    """Fits one strength at a time, and keeps what the next strength can reuse.

    Attributes:
        shrinkage: The whole problem.
        lasso_weights: Each column's weight in the lasso at strength 1, shape (columns,).
        unpenalised: Whether that weight is 0, shape (columns,).
        gradient_sizes: The size of each column's gradient at the last check, shape (columns,).
        working_set: Whether each column is in the working set, shape (columns,).
        likelihood: The likelihood of the working set's columns.
        curvature: The last Hessian on the working set, if it is to be reused.
        sweeping: Whether coordinate descent is preferred to the active-set method.
        last_loss: The objective of the last fit, which it can only better at a lower strength.
    """

    def __init__(self, shrinkage: Shrinkage, gradient_sizes: Array) -> None:
        self.shrinkage = shrinkage
        self.lasso_weights = shrinkage.weights[1]
        self.unpenalised = self.lasso_weights == 0
        self.gradient_sizes = gradient_sizes
        self.working_set = np.zeros(len(self.lasso_weights), bool)
        self.likelihood = shrinkage.likelihood
        self.curvature: Curvature | None = None
        self.last_loss = inf
        self.sweeping = costs.prefers_coordinates(self.likelihood) and shrinkage.signs is None

    def find_active(self, theta: Array) -> Array:
        """Return whether each column is active at `theta`, shape (columns,)."""
        return np.asarray(theta.any(axis=0) | self.unpenalised)

    def solve(
        self,
        strength: float,
        screening_strength: float,
        guess: Array,
        last: Array,
        effort: Effort,
    ) -> PathFit:
        """Return the fit at `strength`, widening the working set until the KKT condition holds.

        The first working set has the columns that are active in the `last` fit, and those that
        break the condition at the lower `screening_strength`. The fit is returned unconverged if
        its passes run out.

        It starts from the `guess`, unless that is worse than the last fit was.
        """
        required = self.find_active(last)
        start = guess
        ceiling = inf if np.array_equal(guess, last) else self.last_loss
        for attempt in itertools.count():
            self._admit_violators(screening_strength, required, groups=len(start))
            fit = self._fit_working_set(strength, start, effort, ceiling)
            if fit.solution.costs[0] > ceiling:
                fit = self._fit_working_set(strength, last, effort, inf)
            ceiling = inf
            theta, objective, solution = fit
            start = theta
            screening_strength = strength

            # Sweeps pay for idle columns, so those may leave the next working set.
            may_prune = self.sweeping and attempt < _PRUNING_ATTEMPTS
            required = self.find_active(theta) if may_prune else self.working_set
            has_crawled = objective.swept and not solution.converged
            if has_crawled or not self.working_set.all():
                self.gradient_sizes = self.shrinkage.screen(theta, objective, solution.theta)

            if not solution.converged and self.likelihood.meter.is_spent:
                break
            if has_crawled:  # change method for good, as weaker strengths would crawl too
                self.sweeping = False
                self.working_set = np.zeros_like(self.working_set)
                required = self.find_active(theta)
                continue
            violators = ~self.working_set & (self.gradient_sizes > strength * self.lasso_weights)
            if not violators.any():
                break
        self.last_loss = fit.solution.point.loss
        return fit

    def _admit_violators(self, strength: float, required: Array, groups: int) -> None:
        """Choose a new working set if it is empty, or lacks a column that may enter at `strength`.

        The new set keeps the `required` columns. Each column has `groups` parameters.
        """
        bounds = strength * self.lasso_weights
        lacks_column = (~self.working_set & (self.gradient_sizes >= bounds)).any()
        if lacks_column or not self.working_set.any():
            violations = self.gradient_sizes / np.maximum(bounds, _TINY)
            self.working_set = _choose_working_set(required, violations, groups, self.sweeping)
            self.likelihood = self.shrinkage.within(self.working_set)
            self.curvature = None

    def _fit_working_set(
        self, strength: float, start: Array, effort: Effort, ceiling: float
    ) -> PathFit:
        """Return the minimum over the working set, with every other coefficient at 0."""
        working_set = self.working_set
        if working_set.sum() ** 2 < _CHEAP_HESSIAN * len(working_set):
            self.curvature = None
        objective = self.shrinkage.objective(strength, self.likelihood, working_set)
        if self.sweeping and costs.prefers_coordinates(self.likelihood):
            objective = replace(objective, implicit=True, swept=True)
        solution = minimise_penalised(
            objective, start[:, working_set].ravel(), self.curvature, effort, ceiling
        )
        self.curvature = solution.curvature and solution.curvature.without_corrections()
        theta = np.zeros_like(start)
        theta[:, working_set] = solution.theta.reshape(len(theta), -1)
        return PathFit(theta, objective, solution)


def _insert_strengths(
    current: float, strengths: list[float], is_sweeping: Callable[[], bool]
) -> Iterator[tuple[float, bool]]:
    """Yield each strength to fit on the way down from `current`, and whether it is a wanted one.

    Others are put between the wanted `strengths`, evenly on a log scale, so that few terms enter at
    any one. The spacing is planned again after each, because the method may have changed.
    """
    for wanted in strengths:
        is_long_fall = current > _LONG_FALL * wanted
        while True:
            stride = costs.choose_lasso_strides(is_sweeping()).strength_ratio
            between = min(int(np.log(current / wanted) / np.log(stride)), _MAX_INSERTED)
            if not between:
                break
            current = current * (wanted / current) ** (1 / (between + 1))
            yield current, False
        if is_long_fall and is_sweeping():  # settle the working set before the last digits
            yield wanted, False
        current = wanted
        yield wanted, True


def _extrapolate(earlier: Array, theta: Array, fall_ratio: float, unpenalised: Array) -> Array:
    """Return a guess at the next fit, on the line from the `earlier` fit through `theta`.

    `fall_ratio` is the next fall in the log of the strength over the last one. The guess goes no
    farther than the last move did, and a penalised coefficient stops at 0, where its path bends.
    """
    guess = theta + min(fall_ratio, 1) * (theta - earlier)
    return np.where((guess * theta > 0) | unpenalised, guess, 0)


def _choose_working_set(required: Array, violations: Array, groups: int, sweeping: bool) -> Array:
    """Return the `required` columns, the worst violators, and some to spare, as a mask.

    `violations` has each column's gradient over its screening bound, so a violator's is at least 1.
    Each column has `groups` parameters.
    """
    columns = len(required)
    required_count = int(required.sum())
    violators = int(np.sum(~required & (violations >= 1)))
    needed = required_count + min(violators, required_count + _BASE_VIOLATORS)
    strides = costs.choose_lasso_strides(sweeping)
    size = int(strides.growth * needed) + strides.spare_columns
    if needed * groups < MAX_WRITTEN_PARAMETERS and not sweeping:
        # The spare columns must not make the Hessian too large to write out.
        size = min(size, MAX_WRITTEN_PARAMETERS // groups)
    if size >= _WHOLE_SHARE * columns and columns * groups <= MAX_WRITTEN_PARAMETERS:
        return np.ones_like(required)

    ranks = np.where(required, -np.inf, -violations)
    working_set = required.copy()
    working_set[np.argpartition(ranks, min(size, columns) - 1)[:size]] = True
    return working_set
