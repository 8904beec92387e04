"""The compiled loop of a scan. A missing value is NaN, and takes its row out of that one fit."""

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_inline, compile_vectorised, guard_kernel
from logitkit.engine.linalg.kernels import sum_log_loss

# Rows are taken this many at a time, so that their columns stay in the nearest cache for every fit.
_CHUNK = 256


def _check_shapes(
    x: Array, y: Array, weights: Array, offset: Array, added: Array, which: Array, theta: Array,
    losses: Array, gradients: Array, hessians: Array,
) -> bool:  # fmt: skip
    """Return whether the arrays have the shapes that `sum_each_fit` documents."""
    fits = len(which)
    size = len(x) + 1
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
    """Write the loss and its derivatives for each fit, whose design is `x` and one more column.

    Args:
        x: The columns that all the fits share, shape (size − 1, rows).
        y: The outcome, shape (rows,). `weights` and `offset` have the same shape.
        added: The columns that may be added, shape (any, rows).
        which: The index in `added` of each fit's last column, shape (fits,).
        theta: Each fit's coefficients, shape (fits, size).
        losses: An output of shape (fits,).
        gradients: An output of shape (fits, size).
        hessians: An output of shape (fits, size, size).
    """
    size = len(x) + 1
    columns = np.empty((size, _CHUNK))
    z = np.empty(_CHUNK)
    fit_weights = np.empty(_CHUNK)
    residuals = np.empty(_CHUNK)  # w(p − y)
    curvatures = np.empty(_CHUNK)  # wp(1 − p), once it has served `sum_log_loss` as scratch space
    losses[:] = 0
    gradients[:] = 0
    hessians[:] = 0
    last_column = columns[size - 1]
    for start in range(0, len(y), _CHUNK):
        rows = min(_CHUNK, len(y) - start)
        row_weights = weights[start:]
        row_offsets = offset[start:]
        columns[: size - 1, :rows] = x[:, start : start + rows]
        for fit in range(len(which)):
            values = added[which[fit], start:]
            for i in range(rows):
                present = values[i] == values[i]  # which is false for NaN
                value = values[i] if present else 0.0
                weight = row_weights[i] * present
                z[i] = row_offsets[i]
                last_column[i] = value
                fit_weights[i] = weight
            for j in range(size):
                coefficient = theta[fit, j]
                column = columns[j]
                for i in range(rows):
                    z[i] += coefficient * column[i]
            losses[fit] += sum_log_loss(
                z[:rows], y[start : start + rows], fit_weights[:rows], curvatures, residuals
            )[0]
            for i in range(rows):  # |p − y| is either p or 1 − p
                curvatures[i] = abs(residuals[i]) * (1 - abs(residuals[i]) / row_weights[i])
            for j in range(size):
                _add_products(
                    columns, j, rows, residuals, curvatures, gradients[fit], hessians[fit, j]
                )
    for j in range(size):
        for k in range(j):
            hessians[:, k, j] = hessians[:, j, k]


@compile_inline
def _add_products(
    columns: Array,
    j: int,
    rows: int,
    residuals: Array,
    curvatures: Array,
    gradient: Array,
    hessian_row: Array,
) -> None:
    """Add to column j's gradient, and to its row of the Hessian as far as the diagonal.

    Each pass over the rows multiplies column j by four columns a, b, c and d. Past the diagonal
    these repeat column j, and their sums are discarded. Every pass also sums the gradient, which
    keeps a branch out of the loop, and only the first pass's sum is used.
    """
    column = columns[j]
    for k in range(0, j + 1, 4):
        a = columns[k]
        b = columns[min(k + 1, j)]
        c = columns[min(k + 2, j)]
        d = columns[min(k + 3, j)]
        slope = with_a = with_b = with_c = with_d = 0.0
        for i in range(rows):
            weighted = curvatures[i] * column[i]
            slope += residuals[i] * column[i]
            with_a += weighted * a[i]
            with_b += weighted * b[i]
            with_c += weighted * c[i]
            with_d += weighted * d[i]
        gradient[j] += slope * (k == 0)
        for m, total in enumerate((with_a, with_b, with_c, with_d)):
            if k + m <= j:
                hessian_row[k + m] += total
