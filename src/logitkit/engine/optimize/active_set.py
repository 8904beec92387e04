"""The proximal Newton step, under a lasso or bounds: the minimum of a quadratic plus kinks at 0.

With the signs fixed, that is a linear system. So this is an active-set method: solve it, stop
where a coefficient reaches zero, admit those that are pulled away from zero, and repeat. Zeros are
exact, and correlated columns do not slow it as they slow coordinate descent.
"""

import numpy as np

from logitkit.engine.likelihoods import evaluate_kinks
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.iterative import Curvature, Iterative

# A slope this small is rounding error, which dependent columns would turn into endless steps.
_ROUNDING = 1e-14


def find_proximal_step(
    theta: Array, gradient: Array, kinks: Array, curvature: Curvature
) -> tuple[Array, float, bool]:
    """Return the step, the slope along it, and whether it reaches the quadratic's minimum."""

    def sloped(step: Array, solved: bool) -> tuple[Array, float, bool]:
        return step, float(gradient @ step + _compute_rise(kinks, theta, theta + step)), solved

    if isinstance(curvature, Iterative) and curvature.hessian.swept:
        from logitkit.engine.optimize.coordinates import find_coordinate_step

        step, sweeps, solved = find_coordinate_step(
            theta, gradient, kinks[0], curvature.hessian, curvature.accuracy
        )
        curvature.rounds += sweeps
        return sloped(step, solved)
    if isinstance(curvature, Factored) and curvature.steps:
        # Corrections hold only while the same terms stay in, which takes few rounds.
        step, slope, solved = sloped(*_solve_by_rounds(theta, gradient, kinks, curvature, 3))
        if solved and slope <= 0:
            return step, slope, True
        curvature.without_corrections()
    return sloped(*_solve_by_rounds(theta, gradient, kinks, curvature, 100))


def _compute_rise(kinks: Array, start: Array, end: Array) -> float:
    return float(np.sum(evaluate_kinks(kinks, end) - evaluate_kinks(kinks, start)))


def _solve_by_rounds(
    theta: Array, gradient: Array, kinks: Array, curvature: Curvature, most: int
) -> tuple[Array, bool]:
    b, penalised, first = theta, kinks.any(axis=0), None
    for _ in range(most):
        signs = np.where(b != 0, np.sign(b), -np.sign(gradient))
        weights = np.where(signs > 0, kinks[0], kinks[1])
        held = (b == 0) & (np.abs(gradient) <= weights * (1 + 1e-13))
        slope = np.where(held, 0, gradient + weights * signs)
        decrements = slope**2 / curvature.diagonal
        first = decrements.sum() if first is None else first
        if (
            decrements.sum() <= first * curvature.accuracy**2 * 4
            or decrements.max() <= _ROUNDING**2
        ):
            return b - theta, True
        entering = (b == 0) & penalised & ~held
        if entering.sum() > (room := 20 + np.count_nonzero(b) // 2):
            entering &= decrements >= np.sort(decrements[entering])[-room]
        while True:
            step = -curvature.solve_within((b != 0) | ~penalised | entering, slope)
            if not (backward := entering & (step * signs < 0)).any():
                break
            entering &= ~backward
        new, gradient_change = _advance(b, step, gradient, kinks, curvature)
        b, gradient = new, gradient + gradient_change
    return b - theta, False


def _advance(
    b: Array, step: Array, gradient: Array, kinks: Array, curvature: Curvature
) -> tuple[Array, Array]:
    """Go as far along the step as pays, leaving at zero what would cross it.

    Gives the new point and the change in the gradient. Going to the first crossing always pays.
    """
    crossing = kinks.any(axis=0) & (b * (b + step) < 0)
    reached = np.full(len(b), np.inf)
    reached[crossing] = -b[crossing] / step[crossing]
    safe = min(reached.min(), 1)
    for length in [*(t for t in (1, 0.3, 0.1) if t > safe), safe]:
        new = np.where(reached <= length, 0, b + length * step)
        gradient_change = curvature.times(new - b)
        if (gradient + gradient_change / 2) @ (new - b) + _compute_rise(kinks, b, new) < 0:
            break
    return new, gradient_change
