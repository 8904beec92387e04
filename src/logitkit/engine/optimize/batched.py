"""Many small fits at once, where a call costs more than its arithmetic."""

from collections.abc import Callable

import numpy as np

from logitkit.engine.linalg import Array

# A function of the parameters of some fits, (fits, parameters), their places in the batch, and
# whether Hessians are wanted. It returns those fits' losses, gradients and Hessians.
Evaluate = Callable[[Array, Array, bool], tuple[Array, Array, Array | None]]

_MAX_STEP = 10.0  # by default, no parameter moves farther than this in one step
_TOLERANCE = 1e-5  # a fit has converged once its step moves no parameter this far
_LOSS_ROUNDING = 1e-10  # a rise in the loss under this share of 1 + |loss| is rounding error
_TINY = 1e-300  # keeps a Hessian's diagonal from being 0
_DAMPING = 1e-13  # is added to a scaled Hessian's diagonal, so that a singular one stops no other
_MOST_INFLATION = 1e9  # a variance inflation factor this great means that an optimum is not unique

# With a shared Hessian:
_SHARED_TOLERANCE = 2e-5  # a fit is done once its next step is under this share of its whole move
_LEAST_SHRINKAGE = 5  # it is given up unless each step is this many times shorter than the last


@np.errstate(all="ignore")
def minimise_batch(
    evaluate: Evaluate,
    starts: Array,
    iterations: int,
    shared_hessian: Array | None = None,
    max_step: float = _MAX_STEP,
) -> Array:
    """Return each fit's parameters, in the shape of `starts`, by Newton's method with step halving.

    A fit that did not converge, or has no unique optimum, gets NaN. A `shared_hessian` steers all
    the fits for as long as that converges quickly, to four digits of their distance from the start.
    """
    result = np.full(starts.shape, np.nan)
    if not len(starts):
        return result
    # These have an entry for each fit that is still running. A step is subtracted from θ.
    running = np.arange(len(starts))
    theta = starts
    step = 0 * starts
    best_loss = np.full(len(starts), np.inf)
    previous_size = np.zeros(len(starts))
    for _ in range(iterations):
        loss, gradient, hessians = evaluate(theta, running, shared_hessian is None)
        steering = np.asarray(shared_hessian if hessians is None else hessians)
        newton_step, scaled_hessians = _solve_scaled(steering, gradient)
        size = np.abs(newton_step).max(axis=1)

        # A fit that improved takes Newton's step. Any other goes back by half of its last one.
        improved = loss <= best_loss + _LOSS_ROUNDING * (1 + np.abs(best_loss))
        capped_step = newton_step / (size[:, None] / max_step).clip(min=1)
        step = np.where(improved[:, None], capped_step, step / 2)
        theta = theta + np.where(improved[:, None], -step, step)

        is_done = improved & (size < _TOLERANCE)
        if hessians is None:
            # Convergence is linear, so the next step would be about size² / previous_size.
            distance = np.abs(theta - starts[running]).max(axis=1)
            is_done |= improved & (size**2 < _SHARED_TOLERANCE * distance * previous_size)
            is_solved = is_done
            is_slow = size > previous_size / _LEAST_SHRINKAGE
            if previous_size.any() and is_slow[~is_done].any():
                shared_hessian = None
        else:
            inverses = np.linalg.inv(scaled_hessians[is_done])
            is_solved = is_done.copy()
            is_solved[is_done] = np.abs(inverses).max(axis=(1, 2), initial=0) < _MOST_INFLATION
        result[running[is_solved]] = theta[is_solved]
        if is_done.all():
            break

        goes_on = ~is_done
        running = running[goes_on]
        theta = theta[goes_on]
        step = step[goes_on]
        best_loss = np.where(improved, loss, best_loss)[goes_on]
        previous_size = size[goes_on]
    return result


def _solve_scaled(hessians: Array, gradients: Array) -> tuple[Array, Array]:
    """Return H⁻¹g for each fit, and the Hessians scaled to a unit diagonal.

    With D = diag(H)^−½, H⁻¹g = D (DHD)⁻¹ Dg. The scaling lets one damping suit columns in any unit.
    """
    scales = (hessians.diagonal(axis1=-2, axis2=-1)[..., None] + _TINY) ** -0.5
    scaled = np.nan_to_num(hessians * scales * scales.swapaxes(-2, -1))
    scaled += _DAMPING * np.eye(gradients.shape[1])
    return (scales * np.linalg.solve(scaled, scales * gradients[..., None]))[..., 0], scaled


def fit_batch(x: Array, offset: Array, weights: Array, start: Array, iterations: int) -> Array:
    """Return each binary fit's coefficients, shape (fits, columns); NaN where there are none.

    `x` has shape (fits or 1, columns, rows), and `offset` (fits, rows) or (rows,). `weights` has
    shape (fits, 2, rows): the non-events', then the events'.
    """

    def evaluate(theta: Array, fits: Array, hessian: bool) -> tuple[Array, Array, Array]:
        columns = x[fits] if len(x) > 1 else x
        non_events, events = weights[fits].swapaxes(0, 1)
        trials = non_events + events
        log_odds = (theta[:, None] @ columns)[:, 0] + (offset[fits] if offset.ndim > 1 else offset)
        # The odds of the less likely class are at most 1, so nothing below can overflow.
        lesser_odds = np.exp(-np.abs(log_odds))
        p_event = np.maximum(lesser_odds, log_odds > 0) / (1 + lesser_odds)
        p_non_event = np.maximum(lesser_odds, log_odds <= 0) / (1 + lesser_odds)
        losses = (
            trials * np.log1p(lesser_odds)
            + non_events * np.maximum(log_odds, 0)
            - events * np.minimum(log_odds, 0)
        )
        gradient = columns @ (non_events * p_event - events * p_non_event)[..., None]
        variances = trials * p_event * p_non_event
        information = columns * variances[:, None] @ columns.swapaxes(1, 2)
        return losses.sum(axis=1), gradient[..., 0], information

    starts = np.tile(start, (len(weights), 1))
    # A fit may have to move far enough to undo its offset.
    return minimise_batch(evaluate, starts, iterations, max_step=_MAX_STEP + np.abs(offset).max())
