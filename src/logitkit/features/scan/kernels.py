"""The compiled loop of a scan. A missing value is NaN, and takes its row out of that one fit."""

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_inline, compile_vectorised, guard_kernel
from logitkit.engine.linalg.kernels import sum_log_loss

_CHUNK = 256  # rows, whose columns then stay in the nearest cache


def _check_shapes(
    x: Array, y: Array, weights: Array, offset: Array, added: Array, which: Array, theta: Array,
    losses: Array, gradients: Array, hessians: Array,
) -> bool:  # fmt: skip
    fits, size = len(which), len(x) + 1
    return (
        x.shape[1:] == y.shape == weights.shape == offset.shape == added.shape[1:]
        and bool(((which >= 0) & (which < len(added))).all())
        and theta.shape == gradients.shape == (len(losses), size)
        and hessians.shape == (fits, size, size) == (len(losses), size, size)
    )


@guard_kernel("losses gradients hessians", _check_shapes)
@compile_vectorised
def sum_each_fit(
    x: Array, y: Array, weights: Array, offset: Array, added: Array, which: Array, theta: Array,
    losses: Array, gradients: Array, hessians: Array,
) -> None:  # fmt: skip
    """Write the loss and its derivatives for each fit: to the shared columns `x`, (columns, rows),
    and then its own one of those that are `added`."""
    size = len(x) + 1
    columns, z, w = np.empty((size, _CHUNK)), np.empty(_CHUNK), np.empty(_CHUNK)
    r, h = np.empty(_CHUNK), np.empty(_CHUNK)
    losses[:], gradients[:], hessians[:] = 0, 0, 0
    for start in range(0, len(y), _CHUNK):
        rows, last = min(_CHUNK, len(y) - start), columns[size - 1]
        given, known = weights[start:], offset[start:]
        columns[: size - 1, :rows] = x[:, start : start + rows]
        for fit in range(len(which)):
            own = added[which[fit], start:]
            for i in range(rows):
                present = own[i] == own[i]
                last[i], w[i], z[i] = own[i] if present else 0.0, given[i] * present, known[i]
            for j in range(size):
                b, column = theta[fit, j], columns[j]
                for i in range(rows):
                    z[i] += b * column[i]
            losses[fit] += sum_log_loss(z[:rows], y[start : start + rows], w[:rows], h, r)[0]
            for i in range(rows):
                h[i] = abs(r[i]) * (1 - abs(r[i]) / given[i])
            for j in range(size):
                _add_products(columns, j, rows, r, h, gradients[fit], hessians[fit, j])
    for j in range(size):
        for k in range(j):
            hessians[:, k, j] = hessians[:, j, k]


@compile_inline
def _add_products(
    columns: Array, j: int, rows: int, r: Array, h: Array, gradient: Array, hessian: Array
) -> None:
    """Add to column j's gradient, and to its row of the Hessian up to the diagonal, by fours."""
    column = columns[j]
    for k in range(0, j + 1, 4):
        a, b, c, d = (
            columns[k],
            columns[min(k + 1, j)],
            columns[min(k + 2, j)],
            columns[min(k + 3, j)],
        )
        slope = with_a = with_b = with_c = with_d = 0.0
        for i in range(rows):
            weighted = h[i] * column[i]
            slope += r[i] * column[i]
            with_a, with_b = with_a + weighted * a[i], with_b + weighted * b[i]
            with_c, with_d = with_c + weighted * c[i], with_d + weighted * d[i]
        gradient[j] += slope * (k == 0)
        for m, total in enumerate((with_a, with_b, with_c, with_d)):
            if k + m <= j:
                hessian[k + m] += total
