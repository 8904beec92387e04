"""The Newton step under a lasso by coordinate descent, for sparse columns.

A sweep costs only the numbers that are stored, where the active-set method would factor a dense
matrix.
"""

import numpy as np
from numpy import uintp

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_in_order, compile_vectorised, guard_kernel
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.sparse_kernels import multiply_row

_SWEEPS = 200
_REACH = 4.0  # of the log-odds in one step: a rare column's rows may have next to no curvature


def find_coordinate_step(
    theta: Array, gradient: Array, weights: Array, hessian: HessianProduct, accuracy: float
) -> tuple[Array, int, bool]:
    """Return the step, the sweeps that it took, and whether they reached the quadratic's
    minimum."""
    base, sides = hessian.likelihood, len(hessian.spread)
    xt, own, coupling = (
        Csr.of(base.by_column.T),
        hessian.weights.astype(np.float32),
        np.empty((sides, 0), np.float32),
    )
    pull, means = own, np.zeros(len(hessian.ridge))
    if sides > 1:
        blocks = list(hessian.blocks.each(lambda block: (block.x[1].coupling, block.w)))
        coupling, w = (np.hstack(each, dtype=np.float32) for each in zip(*blocks, strict=True))
        pull = coupling * w / base.rows
    new, slopes, weights = (v.reshape(sides, -1).copy() for v in (theta, gradient, weights))
    # With one intercept, solve for it: that centres the columns, which are then far less alike.
    if centred := sides == 1 and base.free[0] == 0 and own.any():
        root = np.sqrt(own.sum(dtype=float))
        means = base.by_column.T @ own[0].astype(float) / root
        slopes -= means * gradient[0] / root
        weights[0, 0], new[0, 0] = np.inf, 0
    arguments = xt, base.magnitudes, own, pull, coupling, means, slopes, hessian.ridge, weights
    sweeps = _descend(*arguments, new, accuracy)
    step = new.ravel() - theta
    if centred:
        step[0] = -(gradient[0] / root + means[1:] @ step[1:]) / root
    return step, sweeps, sweeps < _SWEEPS


@guard_kernel(
    "b",
    lambda xt, largest, own, pull, coupling, means, gradient, ridge, lasso, b, accuracy: (
        xt.has_shape(b.shape[1], own.shape[1])
        and min(len(largest), len(ridge), len(means)) >= b.shape[1]
        and own.shape == pull.shape == (len(b), coupling.shape[1] or own.shape[1])
        and gradient.shape == lasso.shape == b.shape
    ),
)
@compile_in_order
def _descend(
    xt: Csr, largest: Array, own: Array, pull: Array, coupling: Array, means: Array,
    gradient: Array, ridge: Array, lasso: Array, b: Array, accuracy: float,
) -> int:  # fmt: skip
    """Move `b` to the minimum. A row's part in side k's slope is pull × (z − mean), where z is the
    change in its log-odds so far, and the mean is over the sides by their `coupling`. The Hessian
    is less the outer product of the columns' `means`."""
    starts, rows, values, _ = xt
    (sides, columns), coupled = b.shape, coupling.size > 0
    # z ends with a row for the mean, and with a column for the change in the columns' means.
    first_b, z, diagonal = (
        b.copy(),
        np.zeros((sides + coupled, own.shape[1] + 1)),
        np.zeros(b.shape),
    )
    pulled = np.empty((sides, len(values)), np.float32)
    for k in range(sides):
        for j in range(columns):
            for a in range(uintp(starts[j]), uintp(starts[j + 1])):
                pulled[k, a] = pull[k, uintp(rows[a])] * values[a]
                diagonal[k, j] += own[k, uintp(rows[a])] * values[a] ** 2
            diagonal[k, j] = (
                max(diagonal[k, j] - means[j] ** 2, 1e-5 * diagonal[k, j]) + ridge[j] + 1e-30
            )
    enough, every, last_value, run, last_b, last_z = 0.0, True, 0.0, 0, b.copy(), z.copy()
    visited, count, mean = np.empty((b.size, 2), np.int32), 0, z[-1]
    for sweep in range(_SWEEPS + 1):
        gain, kept = 0.0, 0
        for visit in range(b.size if every else count):
            k, j = divmod(visit, columns) if every else (visited[visit, 0], visited[visit, 1])
            first, last, old, side = uintp(starts[j]), uintp(starts[j + 1]), b[k, j], z[k]
            if lasso[k, j] == np.inf:
                continue
            slope = gradient[k, j] + ridge[j] * (old - first_b[k, j]) - means[j] * side[-1]
            slope = multiply_row(first, last, rows, pulled[k], side, slope)
            if coupled:
                slope -= multiply_row(first, last, rows, pulled[k], mean, 0.0)
            target, reach = old * diagonal[k, j] - slope, abs(first_b[k, j]) + _REACH / largest[j]
            new = np.sign(target) * max(abs(target) - lasso[k, j], 0.0) / diagonal[k, j]
            b[k, j] = new = min(max(new, first_b[k, j] - reach), first_b[k, j] + reach)
            if new != 0 or old != 0 or last_b[k, j] != 0 or first_b[k, j] != 0:
                visited[kept, 0], visited[kept, 1], kept = k, j, kept + 1
            if new != old:
                gain += diagonal[k, j] * (new - old) ** 2
                side[-1] += means[j] * (new - old)
                for a in range(first, last):
                    side[uintp(rows[a])] += values[a] * (new - old)
                for a in range(first, last if coupled else first):
                    mean[uintp(rows[a])] += coupling[k, uintp(rows[a])] * values[a] * (new - old)
        count, enough = kept, enough or max(gain * accuracy**2, 1e-28)
        if (gain <= enough and every) or sweep == _SWEEPS:
            break
        every = gain <= enough or sweep in (3, 12) or sweep % 50 == 49
        value = _evaluate_rows(pull, z, coupled)
        for k, j in visited[:count]:
            d = b[k, j] - first_b[k, j]
            value += d * (gradient[k, j] + ridge[j] * d / 2)
            value += lasso[k, j] * (abs(b[k, j]) - abs(first_b[k, j]))
        # Nesterov's momentum: sweeps alone crawl along the valleys between columns that are alike.
        run, last_value = (run + 1 if value < last_value and gain > enough else 0), value
        momentum = max(run - 1, 0) / (run + 2)
        for k, j in visited[:count]:
            b[k, j], last_b[k, j] = b[k, j] + momentum * (b[k, j] - last_b[k, j]), b[k, j]
        _apply_momentum(z.reshape(-1), last_z.reshape(-1), momentum)
    return sweep


@compile_vectorised
def _evaluate_rows(pull: Array, z: Array, coupled: bool) -> float:
    """Return the quadratic's second-order term."""
    value = -(z[0, -1] ** 2)
    for k in range(len(pull)):
        for i in range(pull.shape[1]):
            value += pull[k, i] * z[k, i] * (z[k, i] - coupled * z[-1, i])
    return float(value / 2)


@compile_vectorised
def _apply_momentum(values: Array, last: Array, momentum: float) -> None:
    for i in range(len(values)):
        values[i], last[i] = values[i] + momentum * (values[i] - last[i]), values[i]
