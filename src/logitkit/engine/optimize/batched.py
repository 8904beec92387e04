"""Many small fits at once, where a call costs more than its arithmetic."""

from collections.abc import Callable

import numpy as np

from logitkit.engine.linalg import Array

# From the parameters of some fits, their places in the batch, and whether Hessians are wanted:
# those fits' losses, gradients and Hessians.
Evaluate = Callable[[Array, Array, bool], tuple[Array, Array, Array | None]]


@np.errstate(all="ignore")
def minimise_batch(
    evaluate: Evaluate,
    starts: Array,
    iterations: int,
    shared_hessian: Array | None = None,
    max_step: float = 10.0,
) -> Array:
    """Return each fit's parameters, in the shape of `starts`, by Newton's method with step halving.

    A fit that did not converge, or has no unique optimum, gets NaN. A `shared_hessian` steers all
    the fits for as long as that converges quickly, to four digits of their distance from the start.
    """
    theta, result, active = starts, np.full(starts.shape, np.nan), np.arange(len(starts))
    step, best, previous = 0 * theta, np.full(len(theta), np.inf), np.zeros(len(theta))
    for _ in range(iterations if len(starts) else 0):
        loss, gradient, own = evaluate(theta, active, shared_hessian is None)
        hessian = np.asarray(shared_hessian if own is None else own)
        scale = (hessian.diagonal(axis1=-2, axis2=-1)[..., None] + 1e-300) ** -0.5
        hessian = np.nan_to_num(hessian * scale * scale.swapaxes(-2, -1))
        hessian += 1e-13 * np.eye(theta.shape[1])
        newton = (scale * np.linalg.solve(hessian, scale * gradient[..., None]))[..., 0]
        size, improved = np.abs(newton).max(axis=1), loss <= best + 1e-10 * (1 + np.abs(best))
        step = np.where(improved[:, None], newton / (size[:, None] / max_step).clip(1), step / 2)
        theta = theta + np.where(improved[:, None], -step, step)
        done = is_unique = improved & (size < 1e-5)
        if own is None:
            distance = np.abs(theta - starts[active]).max(axis=1)
            done = is_unique = done | (improved & (size**2 < 2e-5 * distance * previous))
            if previous.any() and (size > previous / 5)[~done].any():
                shared_hessian = None
        else:
            is_unique = done.copy()
            is_unique[done] = np.abs(np.linalg.inv(hessian[done])).max(axis=(1, 2), initial=0) < 1e9
        result[active[is_unique]] = theta[is_unique]
        if done.all():
            break
        best = np.where(improved, loss, best)
        theta, step, best, previous, active = (a[~done] for a in (theta, step, best, size, active))
    return result


def fit_batch(x: Array, offset: Array, weights: Array, start: Array, iterations: int) -> Array:
    """Return each binary fit's coefficients, shape (fits, columns); NaN where there are none.

    `x` has shape (fits or 1, columns, rows), and `offset` (fits, rows) or (rows,). `weights` has
    shape (fits, 2, rows): the non-events', then the events'.
    """

    def evaluate(theta: Array, fits: Array, hessian: bool) -> tuple[Array, Array, Array]:
        columns, (non_events, events) = x[fits] if len(x) > 1 else x, weights[fits].swapaxes(0, 1)
        z = (theta[:, None] @ columns)[:, 0] + (offset[fits] if offset.ndim > 1 else offset)
        e, total = np.exp(-np.abs(z)), non_events + events
        p, q = np.maximum(e, z > 0) / (1 + e), np.maximum(e, z <= 0) / (1 + e)
        losses = total * np.log1p(e) + non_events * np.maximum(z, 0) - events * np.minimum(z, 0)
        gradient = columns @ (non_events * p - events * q)[..., None]
        information = columns * (total * p * q)[:, None] @ columns.swapaxes(1, 2)
        return losses.sum(axis=1), gradient[..., 0], information

    starts = np.tile(start, (len(weights), 1))
    return minimise_batch(evaluate, starts, iterations, max_step=10 + np.abs(offset).max())
