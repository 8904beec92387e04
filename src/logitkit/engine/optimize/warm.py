"""Cheap starts for Newton's method, which still judges the answer on all the rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from logitkit.engine.likelihoods.likelihood import Independent, Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit
from logitkit.engine.optimize.iterative import Curvature
from logitkit.engine.optimize.newton import Effort, minimise
from logitkit.engine.penalties.penalized import Penalised
from logitkit.engine.responses.binary import Binary

# Fits to samples.
_SAMPLE_TOLERANCE = 0.01  # Newton's tolerance for a sample
_SAMPLE_ITERATIONS = 30  # the most steps on a sample
_PRIOR_VARIANCE = 100  # of the log-odds that a coefficient adds at its column's farthest value
_GREATEST_MAGNITUDE = 30  # caps that value, so that an outlier does not make the ridge strong

# Plain steps on a small problem.
_SMALL_SIZE = 20_000  # a problem is small if it stores fewer numbers than this
_MOST_PLAIN_STEPS = 8  # the full method takes over after this many
_CONVERGED_SQUARED_STEP = 1e-9  # or after a step whose squared length is under this
# Plain steps ignore the user's limits, so they are taken only if those allow for a full fit:
_LOOSEST_TOLERANCE = 1e-5  # a tolerance no looser than this,
_FEW_PASSES = 20  # and more passes than this


def find_warm_start(
    samples: Iterable[Penalised], theta: Array, curvature: Curvature | None
) -> Array:
    """Fit each sample roughly, from where the smaller one ended, and return the last fit.

    A sample may be separated where the data is not. So it gets a weak ridge: a normal prior that
    is felt only by a coefficient that moves some row's log-odds by ten or more.
    """
    for sample in samples:
        likelihood = sample.likelihood
        magnitudes = likelihood.magnitudes[: len(sample.ridge)].clip(max=_GREATEST_MAGNITUDE)
        weak_ridge = magnitudes**2 / (_PRIOR_VARIANCE * likelihood.rows)
        solution = minimise(
            replace(sample, ridge=sample.ridge + weak_ridge),
            theta,
            curvature,
            tolerance=_SAMPLE_TOLERANCE,
            iterations=_SAMPLE_ITERATIONS,
            meter=likelihood.meter,
        )
        theta, curvature = solution.theta, solution.curvature
    return theta


@np.errstate(all="ignore")
def start_small(
    likelihood: Likelihood, ridge: Array | float, theta: Array, effort: Effort
) -> tuple[Array, list[float]]:
    """Return where plain Newton steps lead a small binary fit, and the costs before each step.

    On a few hundred rows the calls cost more than the arithmetic, and this makes a quarter as many
    as the full method. Any other kind of fit gets `theta` back, with no costs.
    """
    is_small = likelihood.size < _SMALL_SIZE and likelihood.blocks.in_memory
    is_full_fit = effort.tolerance <= _LOOSEST_TOLERANCE and effort.passes > _FEW_PASSES
    is_binary = isinstance(likelihood.response, Binary) and type(likelihood) is Independent
    if not (is_small and is_full_fit and is_binary):
        return theta, []
    block, *other_blocks = likelihood.blocks.each(lambda block: block)
    if other_blocks or block.offset is not None or not isinstance(block.x, Explicit):
        return theta, []
    signed_columns = block.x.values.T[likelihood.free] * (1.0 - 2.0 * block.y)
    theta, costs = _take_plain_steps(signed_columns, block.w / likelihood.weight, ridge, theta)
    likelihood.meter.count(len(costs) * likelihood.size)
    return theta, costs


def _take_plain_steps(
    signed_columns: Array, weights: Array, ridge: Array | float, theta: Array
) -> tuple[Array, list[float]]:
    """Take whole Newton steps for as long as each lowers the cost, with no line search.

    `signed_columns`, shape (columns, rows), is negated in the events' rows. So θ times it is each
    row's log-odds against its observed class, and the row's loss is log(1 + odds).
    """
    costs: list[float] = []
    best_theta = theta
    ridge_hessian = np.diag(ridge + np.zeros(len(theta)))
    for _ in range(_MOST_PLAIN_STEPS):
        odds_against = np.exp(theta @ signed_columns)
        ridge_gradient = ridge * theta
        cost = float(weights @ np.log1p(odds_against) + ridge_gradient @ theta / 2)
        if not cost < (costs[-1] if costs else np.inf):
            break
        costs.append(cost)
        best_theta = theta

        observed_probability = 1 / (1 + odds_against)
        residuals = weights * odds_against * observed_probability
        gradient = signed_columns @ residuals + ridge_gradient
        information = signed_columns * (residuals * observed_probability) @ signed_columns.T
        try:
            step = np.linalg.solve(information + ridge_hessian, gradient)
        except np.linalg.LinAlgError:
            break
        theta = theta - step
        if step @ step < _CONVERGED_SQUARED_STEP:
            return theta, costs
    return best_theta, costs[:-1]  # the full method records the cost at its start
