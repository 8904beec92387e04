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


def find_warm_start(
    samples: Iterable[Penalised], theta: Array, curvature: Curvature | None
) -> Array:
    """Fit each sample roughly, from where the smaller one ended.

    A sample may be separated where the data is not, so it gets a ridge that is felt only by a
    coefficient that moves some row's log-odds by ten or more.
    """
    for sample in samples:
        base = sample.likelihood
        ridge = sample.ridge + base.magnitudes[: len(sample.ridge)].clip(max=30) ** 2 / (
            100 * base.rows
        )
        solution = minimise(
            replace(sample, ridge=ridge), theta, curvature, tolerance=0.01, iterations=30
        )
        theta, curvature = solution.theta, solution.curvature
    return theta


@np.errstate(all="ignore")
def start_small(
    likelihood: Likelihood, ridge: Array | float, theta: Array, effort: Effort
) -> tuple[Array, list[float]]:
    """Return where plain Newton steps lead a small binary fit, and the costs before each step.

    On a few hundred rows the calls cost more than the arithmetic, and this makes a quarter as many
    as the full method. It stops at the first step that needs any of that method's care.
    """
    small = (
        likelihood.size < 20_000
        and likelihood.blocks.in_memory
        and effort.tolerance <= 1e-5
        and effort.iterations > 20
    )
    if not (small and isinstance(likelihood.response, Binary) and type(likelihood) is Independent):
        return theta, []
    block, *others = likelihood.blocks.each(lambda block: block)
    if others or block.offset is not None or not isinstance(block.x, Explicit):
        return theta, []
    w, costs, best = block.w / likelihood.weight, list[float](), theta
    signed = block.x.values.T[likelihood.free] * (1.0 - 2.0 * block.y)
    diagonal = np.diag(ridge + 0 * theta)
    for _ in range(8):
        odds, pull = np.exp(theta @ signed), ridge * theta  # of the other class
        cost = float(w @ np.log1p(odds) + pull @ theta / 2)
        if not cost < (costs[-1] if costs else np.inf):
            break
        costs.append(cost)
        best, own = theta, 1 / (1 + odds)
        residuals = w * odds * own
        try:
            step = np.linalg.solve(
                signed * (residuals * own) @ signed.T + diagonal, signed @ residuals + pull
            )
        except np.linalg.LinAlgError:
            break
        theta = theta - step
        if step @ step < 1e-9:
            return theta, costs
    return best, costs[:-1]
