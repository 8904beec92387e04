"""Run gradient descent, and judge the run against the exact optimum."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block, join_blocks, take
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Explicit
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.descent import bound_curvature, descend
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.penalties.penalized import Penalised, make_reference_basis
from logitkit.features.teaching.options import DescentOptions
from logitkit.features.teaching.record import Behaviour, Descent, DescentRecord
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.examination import Findings
from logitkit.inference.procedure import Fitting, Procedure
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.penalized import build_shrinkage
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.options import Method, Penalty

_ARRIVED = 1e-7  # the relative distance from the optimum at which descent stops
_CLOSE = 1e-5  # and that within which it is said to have converged
_STEPS_WITHOUT_OPTIMUM = 10_000  # by default, where separation leaves nothing to arrive at
_WORK = 2e9  # the numbers that all the steps may read, by default
_ROUNDING = 1e-12  # the relative rise in the cost that rounding can explain
_DRAWN = 1_000  # rows, about, on which the cost's contours are drawn


@dataclass(frozen=True, kw_only=True)
class DescentEstimate(Estimate):
    """Where gradient descent ended, and how it got there."""

    verdict: Descent
    trace: dict[int, Array]  # its own parameters, at some of its steps
    goal: Array | None  # and those at the optimum

    @property
    def is_usable(self) -> bool:
        """Descent is judged wherever it stops."""
        return True


class Learning(NamedTuple):
    """Gradient descent at some of its steps, for its pictures."""

    steps: Array  # their numbers
    thetas: Array  # descent's own parameters, (steps, parameters)
    coefficients: Array  # those of the design's columns, (steps, predictors, columns)
    goal: Array | None  # the parameters at the optimum
    names: list[str]  # of the parameters
    objective: Penalised  # of a copy of the rows
    is_sampled: bool  # whether that copy has only some of them


class GradientDescent(Procedure):
    """Finds the exact optimum first, and then descends towards it."""

    @property
    def options(self) -> DescentOptions:
        return self.spec.get_options(DescentOptions)

    @cached_property
    def method(self) -> Method:
        """Descent is of the likelihood itself, and at a given rate is on the columns as they
        are."""
        is_rate_given = self.options.learning_rate is not None
        return replace(
            self.spec.method, remedies_separation=False, centres_powers=not is_rate_given
        )

    def estimate(self, dataset: Dataset, covariance: bool) -> Fitting:
        training, best, optimum = super().estimate(dataset, covariance)
        with progress.stage("gradient descent"):
            estimate = fit_by_descent(training, best, self.method.shrinkage, self.options)
        return Fitting(training, estimate, optimum)

    def examine(self, fitting: Fitting, comparisons: Comparisons) -> Findings:
        assert isinstance(fitting.estimate, DescentEstimate)
        record = DescentRecord(fitting.estimate.verdict)
        return super().examine(fitting, comparisons)._replace(records=(record,))


def fit_by_descent(
    training: Training, best: Estimate, penalty: Penalty | None, options: DescentOptions
) -> DescentEstimate:
    """Return the estimate where descent ends, with a verdict from comparing it with the exact
    `best`. With no learning rate, the columns are scaled and a safe rate is chosen."""
    problem, is_scaled = training.problem, options.learning_rate is None
    layout = replace(best.layout, scaled=False)
    exact = best.layout.split(best.theta).coefficients if best.converged else None
    basis, objective = _build_objective(training, layout.basis, penalty, is_scaled)
    goal = None if exact is None else _convert_to_parameters(exact, basis, objective)

    def measure_distance(theta: Array) -> float:
        """Return the greatest relative error of a parameter. One near 0 is measured against the
        size that would move some row's log-odds by 1."""
        if goal is None:
            return np.inf
        return float(np.max(np.abs(theta - goal) / (np.abs(goal) + 1 / objective.magnitudes)))

    def has_arrived(theta: Array) -> bool:
        return measure_distance(theta) < _ARRIVED

    steepest = bound_curvature(objective)
    rate = options.learning_rate or 1 / steepest
    planned = options.iterations or _plan_steps(problem, has_optimum=goal is not None)
    stops_on_arrival = options.iterations is None and goal is not None
    start = np.zeros(len(objective.magnitudes))
    theta, costs, trace = descend(
        objective, start, rate, planned, has_arrived if stops_on_arrival else None
    )
    differences = objective.differences(theta)
    coefficients = basis.coefficients(differences.reshape(len(problem.counts) - 1, -1))
    rises = np.flatnonzero(np.diff(costs) > _ROUNDING * costs[:-1]) + 1
    behaviour: Behaviour = "converged"
    if not measure_distance(theta) < _CLOSE:
        behaviour = _judge_failure(costs, rises, planned)
    verdict = Descent(
        rate=float(rate),
        iterations=len(costs) - 1,
        scaled=is_scaled,
        behaviour=behaviour,
        rises=len(rises),
        last_rise=int(rises.max(initial=0)),
        cost=float(costs[-1]),
        safe_rate=2 / steepest,
        optimal_cost=None if goal is None else float(objective.at(goal).loss),
        farthest=None if exact is None else _find_farthest(training, layout, coefficients, exact),
    )
    return DescentEstimate(
        theta=coefficients.ravel(),
        layout=layout,
        method="gradient_descent",
        converged=behaviour == "converged",
        loss=objective.likelihood.at(differences).loss,
        costs=costs,
        separation=best.separation,
        penalty=best.penalty,
        verdict=verdict,
        trace=trace,
        goal=goal,
    )


def _plan_steps(problem: Problem, has_optimum: bool) -> int:
    """Return the most steps to take by default, which is as many as a few seconds allow."""
    if not has_optimum:
        return _STEPS_WITHOUT_OPTIMUM
    is_compiled = problem.size < 1e5 and len(problem.counts) == 2 and problem.blocks.in_memory
    return int(np.clip(_WORK / (problem.size + 1), 1_000, 1e6 if is_compiled else 1e5))


def _judge_failure(costs: Array, rises: Array, planned: int) -> Behaviour:
    """Return how a run that did not converge behaves in its last tenth. `rises` has the steps that
    raised the cost."""
    last_tenth = len(costs) * 9 // 10
    has_overflowed = len(costs) <= planned
    if has_overflowed or costs[last_tenth:].min() > 2 * costs[0]:
        return "diverges"
    return "oscillates" if len(rises) and rises[-1] >= last_tenth - 1 else "still falling"


def _find_farthest(
    training: Training, layout: Layout, reached: Array, exact: Array
) -> tuple[str, float, float]:
    """Return the term that is most astray, in units of its column's standard deviation, with the
    coefficient that it reached and the one at the optimum."""
    every = Layout(layout.design, layout.response)
    ours, best = (every.of_terms(every.reported(b.ravel())) for b in (reached, exact))
    spreads = np.append(1, training.problem.moments.sd)[every.columns]
    predictor, term = np.unravel_index((np.abs(ours - best) * spreads).argmax(), ours.shape)
    return every.terms[term], float(ours[predictor, term]), float(best[predictor, term])


def describe_learning(
    training: Training, estimate: DescentEstimate, penalty: Penalty | None
) -> Learning:
    """Return what the pictures of gradient descent need, which is a copy of a few of the rows."""
    problem, names = training.problem, training.design.names
    basis, objective = _build_objective(
        training, estimate.layout.basis, penalty, estimate.verdict.scaled
    )
    thetas, predictors = np.array(list(estimate.trace.values())), problem.response.predictors
    differences = np.array([objective.differences(theta) for theta in thetas])
    share = _DRAWN / problem.rows

    def thin(block: Block[Columns]) -> Block[Columns]:
        lots = np.random.default_rng([len(block.y), *block.lines[:1]]).random(len(block.y))
        return take(block, np.flatnonzero(lots < share))

    block = basis.block(join_blocks(list(problem.blocks.each(thin))))
    block = block.with_x(Explicit(block.x.array(slice(None))))
    of_few_rows = replace(objective.likelihood, blocks=OnePart(block), weight=float(block.w.sum()))
    return Learning(
        steps=np.array(list(estimate.trace)),
        thetas=thetas,
        coefficients=basis.coefficients(differences.reshape(len(thetas), predictors, -1)),
        goal=estimate.goal,
        names=[names[column] for column in basis.free] * predictors,
        objective=replace(objective, likelihood=of_few_rows),
        is_sampled=share < 1,
    )


def _build_objective(
    training: Training, exact: Basis | None, penalty: Penalty | None, scaled: bool
) -> tuple[Basis, Penalised]:
    """Return the columns that descent works in, and its cost. They are those that the `exact` fit
    kept, and if `scaled` each has a root mean square of 1 about its centre."""
    problem, moments = training.problem, training.problem.moments
    shrinkage = build_shrinkage(training, penalty) if penalty else None
    free = exact.free if exact else problem.varying
    centre = np.zeros(len(moments.mean))
    scale = np.ones(len(centre))
    if scaled:
        dense = next(problem.blocks.each(lambda block: block.x.stored_densely))
        centre[dense] = moments.mean[dense] * problem.intercept
        scale = np.hypot(moments.sd, moments.mean - centre)
    basis = Basis.of(moments, centre, np.where(scale > 0, scale, 1), free)
    likelihood = problem.likelihood(basis)
    if shrinkage and penalty:
        ridge = float(penalty.strength) * shrinkage.weights_in(basis)[0]
        return basis, Penalised(likelihood, shrinkage.spread, ridge)
    return basis, Penalised(
        likelihood, make_reference_basis(len(problem.counts)), np.zeros(len(free))
    )


def _convert_to_parameters(coefficients: Array, basis: Basis, objective: Penalised) -> Array:
    """Return descent's own parameters at these coefficients of the design's columns."""
    slopes = coefficients[:, 1:]
    b = np.column_stack([coefficients[:, 0] + slopes @ basis.centre, slopes * basis.scale])
    return np.linalg.solve(objective.mixing, b[:, basis.free]).ravel()
