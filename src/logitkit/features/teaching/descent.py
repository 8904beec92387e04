"""Run gradient descent, and judge the run against the exact optimum."""

from dataclasses import replace

import numpy as np

from logitkit.engine.blocks.block import Block, join_blocks, take
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Explicit
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.descent import bound_curvature, descend
from logitkit.engine.penalties.penalized import Penalised, make_reference_basis
from logitkit.model.analysis import Learning
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.penalized import build_shrinkage
from logitkit.model.preparation.training import Training
from logitkit.model.results import Behaviour, Descent
from logitkit.options import Method, Penalty

_ARRIVED, _CLOSE = 1e-7, 1e-5  # relative distances at which to stop, and to call it converged
_DRAWN = 1_000  # rows, about, on which the cost's contours are drawn


def fit_by_descent(training: Training, best: Estimate, method: Method) -> Estimate:
    """Return the estimate where descent ends, with a verdict from comparing it with the exact
    `best`."""
    problem, scaled = training.problem, method.learning_rate is None
    layout = replace(best.layout, scaled=False)
    exact = best.layout.split(best.theta).coefficients if best.converged else None
    basis, objective = _build_objective(training, layout.basis, method.shrinkage, scaled)
    goal = None if exact is None else _convert_to_parameters(exact, basis, objective)

    def compute_relative_errors(theta: Array) -> Array:
        """Return each parameter's relative error against the exact optimum."""
        assert goal is not None
        return np.asarray(np.abs(theta - goal) / (np.abs(goal) + 1 / objective.magnitudes))

    steepest = bound_curvature(objective)
    rate = method.learning_rate or 1 / steepest
    small = problem.size < 1e5 and len(problem.counts) == 2 and problem.blocks.in_memory
    most = (
        10_000
        if goal is None
        else int(np.clip(2e9 / (problem.size + 1), 1_000, 1e6 if small else 1e5))
    )
    stop = (
        None
        if method.iterations or goal is None
        else lambda at: compute_relative_errors(at).max() < _ARRIVED
    )
    planned = method.iterations or most
    theta, costs, trace = descend(
        objective, np.zeros(len(objective.magnitudes)), rate, planned, stop
    )
    differences = objective.differences(theta)
    coefficients = basis.coefficients(differences.reshape(len(problem.counts) - 1, -1))
    rises = np.flatnonzero(np.diff(costs) > 1e-12 * costs[:-1]) + 1
    late = len(costs) * 9 // 10
    if goal is not None and compute_relative_errors(theta).max() < _CLOSE:
        behaviour: Behaviour = "converged"
    elif len(costs) <= planned or costs[late:].min() > costs[0] * 2:
        behaviour = "diverges"
    else:
        behaviour = "oscillates" if len(rises) and rises[-1] >= late - 1 else "still falling"
    farthest = None
    if exact is not None:
        every = Layout(layout.design, layout.response)
        ours, theirs = (every.of_terms(every.reported(b.ravel())) for b in (coefficients, exact))
        units = np.append(1, problem.moments.sd)[every.columns]
        c, j = np.unravel_index((np.abs(ours - theirs) * units).argmax(), ours.shape)
        farthest = (every.terms[j], float(ours[c, j]), float(theirs[c, j]))
    verdict = Descent(
        rate=float(rate),
        iterations=len(costs) - 1,
        scaled=scaled,
        behaviour=behaviour,
        rises=len(rises),
        last_rise=int(rises.max(initial=0)),
        cost=float(costs[-1]),
        safe_rate=2 / steepest,
        optimal_cost=None if goal is None else float(objective.at(goal).loss),
        farthest=farthest,
    )
    return Estimate(
        coefficients.ravel(),
        layout,
        "gradient_descent",
        behaviour == "converged",
        objective.likelihood.at(differences).loss,
        costs,
        separation=best.separation,
        penalty=best.penalty,
        descent=verdict,
        trace=trace,
        goal=goal,
    )


def describe_learning(training: Training, estimate: Estimate, method: Method) -> Learning | None:
    """Return what the pictures of gradient descent need; None for any other fit."""
    if not (estimate.trace and estimate.descent):
        return None
    problem, names = training.problem, training.design.names
    basis, objective = _build_objective(
        training, estimate.layout.basis, method.shrinkage, estimate.descent.scaled
    )
    thetas, predictors = np.array(list(estimate.trace.values())), problem.response.predictors
    differences = np.array([objective.differences(theta) for theta in thetas])
    share = _DRAWN / problem.rows

    def thin(block: Block[Columns]) -> Block[Columns]:
        lots = np.random.default_rng([len(block.y), *block.lines[:1]]).random(len(block.y))
        return take(block, np.flatnonzero(lots < share))

    block = basis.block(join_blocks(list(problem.blocks.each(thin))))
    block = block.with_x(Explicit(block.x.array(slice(None))))
    few = replace(objective.likelihood, blocks=OnePart(block), weight=float(block.w.sum()))
    return Learning(
        np.array(list(estimate.trace)),
        thetas,
        basis.coefficients(differences.reshape(len(thetas), predictors, -1)),
        estimate.goal,
        [names[j] for j in basis.free] * predictors,
        replace(objective, likelihood=few),
        share < 1,
    )


def _build_objective(
    training: Training, exact: Basis | None, penalty: Penalty | None, scaled: bool
) -> tuple[Basis, Penalised]:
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
    slopes = coefficients[:, 1:]
    b = np.column_stack([coefficients[:, 0] + slopes @ basis.centre, slopes * basis.scale])
    return np.linalg.solve(objective.mixing, b[:, basis.free]).ravel()
