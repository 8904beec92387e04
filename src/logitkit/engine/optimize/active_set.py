"""The proximal Newton step, under a lasso or bounds: the minimum of a quadratic plus kinks at 0.

With gradient g and Hessian H at θ, the step d minimises

    gᵀd + dᵀHd / 2 + Σ kinkⱼ(θⱼ + dⱼ),

where kinkⱼ(b) is kinks[0, j] × b for b > 0, and kinks[1, j] × |b| otherwise.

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
# It is taken for that only if no gradient is as large as this.
_SMALL_GRADIENT = 1e-9
# A coefficient leaves zero only if its gradient exceeds its kink's slope times this, so that a tie
# is not broken by rounding error.
_ENTRY_MARGIN = 1 + 1e-13
# The most linear systems that are solved for one step.
_MAX_ROUNDS = 100
# The same with BFGS updates. They hold only while the same terms stay in, which takes few rounds.
_MAX_ROUNDS_WITH_UPDATES = 3
# This many coefficients may leave zero in one round, plus half as many as are already non-zero.
_BASE_ENTRANTS = 20
# The fractions of a step that are tried, in order, before settling for the first zero crossing.
_TRIAL_LENGTHS = (1, 0.3, 0.1)


def find_proximal_step(
    theta: Array, gradient: Array, kinks: Array, curvature: Curvature
) -> tuple[Array, float, bool]:
    """Return the step, the slope along it, and whether it reaches the quadratic's minimum.

    The slope is gᵀd plus the rise in the kinks over the whole step. As the kinks are convex, that
    bounds the objective's directional derivative from above, as a line search needs.
    """

    def measure_slope(step: Array) -> float:
        return float(gradient @ step + _compute_rise(kinks, theta, theta + step))

    if isinstance(curvature, Iterative) and curvature.hessian.swept:
        from logitkit.engine.optimize.coordinates import find_coordinate_step

        lasso_weights = kinks[0]  # there are no bounds here, so both sides have the same slope
        step, sweeps, solved = find_coordinate_step(
            theta, gradient, lasso_weights, curvature.hessian, curvature.accuracy
        )
        curvature.rounds += sweeps
        return step, measure_slope(step), solved

    if isinstance(curvature, Factored) and curvature.steps:
        step, solved = _solve_by_rounds(theta, gradient, kinks, curvature, _MAX_ROUNDS_WITH_UPDATES)
        slope = measure_slope(step)
        if solved and slope <= 0:
            return step, slope, True
        curvature.without_corrections()  # which drops the BFGS updates in place

    step, solved = _solve_by_rounds(theta, gradient, kinks, curvature, _MAX_ROUNDS)
    return step, measure_slope(step), solved


def _compute_rise(kinks: Array, start: Array, end: Array) -> float:
    """Return how much the sum of the kinks rises from the parameters `start` to `end`."""
    return float(np.sum(evaluate_kinks(kinks, end) - evaluate_kinks(kinks, start)))


def _solve_by_rounds(
    theta: Array, gradient: Array, kinks: Array, curvature: Curvature, max_rounds: int
) -> tuple[Array, bool]:
    """Return the active-set method's step from `theta`, and whether it reached the minimum.

    Throughout, `gradient` is that of the quadratic at `point`. The minimum is reached when the
    least subgradient, in the norm of the Hessian's diagonal, has fallen to 2 × `curvature.accuracy`
    of its first size.
    """
    point = theta
    penalised = kinks.any(axis=0)
    first_decrement = None
    for _ in range(max_rounds):
        # A coefficient at zero would move downhill, so it faces the kink's slope on that side.
        signs = np.where(point != 0, np.sign(point), -np.sign(gradient))
        kink_slopes = np.where(signs > 0, kinks[0], kinks[1])
        stays_at_zero = (point == 0) & (np.abs(gradient) <= kink_slopes * _ENTRY_MARGIN)
        subgradient = np.where(stays_at_zero, 0, gradient + kink_slopes * signs)

        # A coordinate's Newton decrement is twice what moving it alone would gain.
        decrements = subgradient**2 / curvature.diagonal
        decrement = decrements.sum()
        if first_decrement is None:
            first_decrement = decrement
        is_accurate = decrement <= first_decrement * curvature.accuracy**2 * 4
        # A far outlier's vast curvature makes a decrement tiny, though its gradient is not.
        is_rounding = (
            decrements.max() <= _ROUNDING**2 and np.abs(subgradient).max() < _SMALL_GRADIENT
        )
        if is_accurate or is_rounding:
            return point - theta, True

        entering = (point == 0) & penalised & ~stays_at_zero
        room = _BASE_ENTRANTS + np.count_nonzero(point) // 2
        if entering.sum() > room:  # admit those with the most to gain
            entering &= decrements >= np.sort(decrements[entering])[-room]

        # An entrant that moves against its assumed sign makes the system wrong: solve without it.
        while True:
            step = -curvature.solve_within((point != 0) | ~penalised | entering, subgradient)
            wrong_way = entering & (step * signs < 0)
            if not wrong_way.any():
                break
            entering &= ~wrong_way

        point, gradient_change = _advance(point, step, gradient, kinks, curvature)
        gradient = gradient + gradient_change
    return point - theta, False


def _advance(
    point: Array, step: Array, gradient: Array, kinks: Array, curvature: Curvature
) -> tuple[Array, Array]:
    """Return the farthest trial point along `step` that is lower, and the change in the gradient.

    A coefficient that would cross zero is left at zero. The last trial is the first crossing, which
    is always lower, because up to there the signs are those that the step was solved for.
    """
    crossing = kinks.any(axis=0) & (point * (point + step) < 0)
    crossing_lengths = np.full(len(point), np.inf)
    crossing_lengths[crossing] = -point[crossing] / step[crossing]
    safe_length = min(crossing_lengths.min(), 1)
    longer = [length for length in _TRIAL_LENGTHS if length > safe_length]
    for length in [*longer, safe_length]:
        trial = np.where(crossing_lengths <= length, 0, point + length * step)
        move = trial - point
        gradient_change = curvature.times(move)
        quadratic_rise = (gradient + gradient_change / 2) @ move
        if quadratic_rise + _compute_rise(kinks, point, trial) < 0:
            break
    return trial, gradient_change
