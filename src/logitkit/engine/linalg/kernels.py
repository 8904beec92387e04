"""The compiled loops over the rows of a dense matrix.

Unless stated otherwise, `x` is a flat array whose rows, or columns, start `lead` items apart.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_in_order, compile_vectorised, guard_kernel

_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in range(16, -1, -1)])
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_CHUNK = 64  # rows of a row-major matrix that are still in L1 cache when they are read again


@intrinsic  # type: ignore[untyped-decorator]
def _float_from_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] to be brought into the cache. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, int32(0), int32(2), int32(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@compile_vectorised
def _fetch_rows(x: Array, lead: int, first: int, columns: int) -> None:
    """Prefetch two rows, so that loading them overlaps with computation."""
    for j in range(0, columns + 7, 8):
        prefetch(x, first * lead + j)
        prefetch(x, (first + 1) * lead + j)


@compile_in_order
def _compute_row_losses(z: Array, y: Array, loss: Array, residual: Array) -> None:
    """Write each row's log-loss to `loss` and p − y to `residual`, from e = exp(−|z|).

    The library's exp and log1p are function calls, which stop the loop from being vectorised. These
    series are as accurate: exp on a range reduced by powers of 2, and log1p(e) = 2 atanh(e / (2 +
    e)).
    """
    for i in range(len(z)):
        sign = 2.0 * y[i] - 1.0
        margin = sign * z[i]
        size = abs(margin) if abs(margin) < 708.0 else 708.0
        halvings = np.int32(size * (1 / math.log(2)) + 0.5)
        rest = (halvings * _LOG2_HIGH - size) + halvings * _LOG2_LOW
        e = 0.0
        for k in range(14):
            e = e * rest + _EXP_SERIES[k]
        e *= _float_from_bits((1023 - np.int64(halvings)) << 52) if size < 708.0 else 0.0
        s = e / (2 + e)
        series = 0.0
        for k in range(17):
            series = series * (s * s) + _ATANH_SERIES[k]
        loss[i] = s * series - (0.0 if margin > 0 else margin)
        residual[i] = -sign * (e if margin > 0 else 1.0) / (1 + e)


@compile_vectorised
def sum_log_loss(z: Array, y: Array, w: Array, scratch: Array, r: Array) -> tuple[float, float]:
    """Return the sums of the weighted log-losses and of the weighted residuals p − y.

    The weighted residuals are written to `r`. An empty `w` means unit weights.
    """
    _compute_row_losses(z, y, scratch, r)
    for i in range(len(w)):
        scratch[i] *= w[i]
        r[i] *= w[i]
    loss = total = 0.0
    for i in range(len(z)):
        loss += scratch[i]
        total += r[i]
    return loss, total


def _is_large_enough(x: Array, lead: int, count: int, length: int) -> bool:
    """Return whether `x` has this many rows, or columns, of this length."""
    return not (count and length) or (lead >= 0 and len(x) >= (count - 1) * lead + length)


def _make_shape_check(by_rows: bool) -> Callable[..., bool]:
    """Return the function that checks a binomial kernel's shapes, for a matrix of this layout."""

    def check(
        x: Array, lead: int, centre: Array, b: Array, y: Array, w: Array, z: Array, r: Array,
        gradient: Array,
    ) -> bool:  # fmt: skip
        rows, columns = len(z), len(b)
        return (
            _is_large_enough(x, lead, *((rows, columns) if by_rows else (columns, rows)))
            and len(centre) == len(gradient) == columns
            and len(y) == len(r) - 3 == rows
            and len(w) in (0, rows)
        )

    return check


@guard_kernel("z r gradient", _make_shape_check(by_rows=True))
@compile_vectorised
def evaluate_binomial_by_rows(
    x: Array, lead: int, centre: Array, b: Array, y: Array, w: Array, z: Array, r: Array,
    gradient: Array,
) -> tuple[float, float]:  # fmt: skip
    """Return the summed loss and the summed residuals, for a row-major matrix.

    It adds (X − centre) b to `z`, writes the weighted residuals to `r`, and adds (X − centre)ᵀ r to
    `gradient`. Four rows share each load of `b`, so `r` must end with three extra zeros.
    """
    rows, columns = len(z), len(b)
    scratch, products = np.empty(_CHUNK), np.empty(_CHUNK + 3)
    loss = total = 0.0
    for start in range(0, rows, _CHUNK):
        stop = min(start + _CHUNK, rows)
        last = stop - 1
        for i in range(start, stop, 4):
            x0, x1 = x[i * lead :], x[min(i + 1, last) * lead :]
            x2, x3 = x[min(i + 2, last) * lead :], x[min(i + 3, last) * lead :]
            _fetch_rows(x, lead, (start + i) // 2 + _CHUNK, columns)
            z0 = z1 = z2 = z3 = 0.0
            for j in range(columns):
                z0 += _subtract(x0[j], centre[j]) * b[j]
                z1 += _subtract(x1[j], centre[j]) * b[j]
                z2 += _subtract(x2[j], centre[j]) * b[j]
                z3 += _subtract(x3[j], centre[j]) * b[j]
            k = i - start
            products[k], products[k + 1], products[k + 2], products[k + 3] = z0, z1, z2, z3
        chunk = z[start:stop]
        for k in range(len(chunk)):
            chunk[k] += products[k]
        chunk_loss, chunk_total = sum_log_loss(
            chunk, y[start:stop], w[start:stop], scratch, r[start:]
        )
        loss, total = loss + chunk_loss, total + chunk_total
        for i in range(start, stop, 4):
            x0, x1 = x[i * lead :], x[min(i + 1, last) * lead :]
            x2, x3 = x[min(i + 2, last) * lead :], x[min(i + 3, last) * lead :]
            _fetch_rows(x, lead, (stop + i) // 2 + _CHUNK, columns)
            r0, r1, r2, r3 = r[i], r[i + 1], r[i + 2], r[i + 3]
            for j in range(columns):
                c = centre[j]
                gradient[j] += (_subtract(x0[j], c) * r0 + _subtract(x1[j], c) * r1) + (
                    _subtract(x2[j], c) * r2 + _subtract(x3[j], c) * r3
                )
    return loss, total


@compile_in_order
def _subtract(value: float, centre: float) -> float:
    """Return value − centre, which the compiler may not reorder past a product."""
    return value - centre


@guard_kernel("z r gradient", _make_shape_check(by_rows=False))
@compile_vectorised
def evaluate_binomial_by_columns(
    x: Array, lead: int, centre: Array, b: Array, y: Array, w: Array, z: Array, r: Array,
    gradient: Array,
) -> tuple[float, float]:  # fmt: skip
    """Return the same as `evaluate_binomial_by_rows`, for a column-major matrix.

    It takes four columns at a time. A column whose slope is 0 is read only for the gradient.
    """
    step = 1024 if len(b) <= 100 else 4096
    scratch, used, count = np.empty(step), np.empty(len(b), np.intp), 0
    for j in range(len(b)):
        used[count] = j
        count += b[j] != 0
    loss = total = 0.0
    for start in range(0, len(z), step):
        stop = start + step
        chunk, residuals = z[start:stop], r[start:stop]
        for k in range(0, count, 4):
            j0, j1 = used[k], used[min(k + 1, count - 1)]
            j2, j3 = used[min(k + 2, count - 1)], used[min(k + 3, count - 1)]
            x0, x1 = x[j0 * lead + start :], x[j1 * lead + start :]
            x2, x3 = x[j2 * lead + start :], x[j3 * lead + start :]
            c0, c1, c2, c3 = centre[j0], centre[j1], centre[j2], centre[j3]
            b0, b1, b2, b3 = b[j0], b[j1] * (j1 > j0), b[j2] * (j2 > j1), b[j3] * (j3 > j2)
            for i in range(len(chunk)):
                chunk[i] += (_subtract(x0[i], c0) * b0 + _subtract(x1[i], c1) * b1) + (
                    _subtract(x2[i], c2) * b2 + _subtract(x3[i], c3) * b3
                )
        chunk_loss, chunk_total = sum_log_loss(
            chunk, y[start:stop], w[start:stop], scratch, residuals
        )
        loss, total = loss + chunk_loss, total + chunk_total
        for j0 in range(len(b) - 1, -1, -4):
            j1, j2, j3 = max(j0 - 1, 0), max(j0 - 2, 0), max(j0 - 3, 0)
            x0, x1 = x[j0 * lead + start :], x[j1 * lead + start :]
            x2, x3 = x[j2 * lead + start :], x[j3 * lead + start :]
            c0, c1, c2, c3 = centre[j0], centre[j1], centre[j2], centre[j3]
            g0 = g1 = g2 = g3 = 0.0
            for i in range(len(chunk)):
                g0 += _subtract(x0[i], c0) * residuals[i]
                g1 += _subtract(x1[i], c1) * residuals[i]
                g2 += _subtract(x2[i], c2) * residuals[i]
                g3 += _subtract(x3[i], c3) * residuals[i]
            gradient[j0] += g0
            gradient[j1] += g1 * (j1 < j0)
            gradient[j2] += g2 * (j2 < j1)
            gradient[j3] += g3 * (j3 < j2)
    return loss, total


@guard_kernel(
    "out",
    lambda x, lead, start, centre, inverse, factors, out: (
        _is_large_enough(x, lead, start + len(factors), len(centre))
        and len(inverse) == len(centre)
        and len(out) >= len(factors) * len(centre)
    ),
)
@compile_in_order
def write_tile_by_rows(
    x: Array, lead: int, start: int, centre: Array, inverse: Array, factors: Array, out: Array
) -> None:
    """Write the rows from `start` to `out`, row-major, as (x − centre) × inverse × factor."""
    for i in range(len(factors)):
        row, target, factor = x[(start + i) * lead :], out[i * len(centre) :], factors[i]
        for j in range(len(centre)):
            target[j] = (row[j] - centre[j]) * inverse[j] * factor


@guard_kernel(
    "out",
    lambda x, lead, start, centre, inverse, factors, out: (
        _is_large_enough(x, lead, len(centre), start + len(factors))
        and len(inverse) == len(centre)
        and len(out) >= len(factors) * len(centre)
    ),
)
@compile_in_order
def write_tile_by_columns(
    x: Array, lead: int, start: int, centre: Array, inverse: Array, factors: Array, out: Array
) -> None:
    """Write the same tile as `write_tile_by_rows`, where `x` and `out` are column-major."""
    for j in range(len(centre)):
        column, target, c, s = x[j * lead + start :], out[j * len(factors) :], centre[j], inverse[j]
        for i in range(len(factors)):
            target[i] = (column[i] - c) * s * factors[i]


@guard_kernel(
    "out",
    lambda x, down, across, start, centre, inverse, out: (
        _is_large_enough(x, down, len(out) and start + len(out), (len(centre) - 1) * across + 1)
        and len(centre) == len(inverse) == out.shape[1] - 1
    ),
)
@compile_in_order
def write_standardised(
    x: Array, down: int, across: int, start: int, centre: Array, inverse: Array, out: Array
) -> None:
    """Fill each row of `out` with a one, then a centred and scaled row of `x`.

    `down` and `across` are the strides of `x`, in items, so it may have either layout.
    """
    for i in range(len(out)):
        row = x[(start + i) * down :]
        out[i, 0] = 1.0
        target = out[i, 1:]
        if across == 1:  # which the compiler then vectorises
            for j in range(len(centre)):
                target[j] = (row[j] - centre[j]) * inverse[j]
        else:
            for j in range(len(centre)):
                target[j] = (row[np.uintp(j * across)] - centre[j]) * inverse[j]


@guard_kernel("out", lambda x, w, v, out: x.shape == (len(w), len(v)) and out.shape == v.shape)
@compile_vectorised
def add_gram_times(x: Array, w: Array, v: Array, out: Array) -> None:
    """Add Xᵀ diag(w) X v to `out`, two rows at a time. Here `x` has shape (rows, width)."""
    zero = np.float32(0)
    for i in range(0, len(w), 2):
        x0, x1, z0, z1 = x[i], x[min(i + 1, len(w) - 1)], zero, zero
        for j in range(len(v)):
            z0 += x0[j] * v[j]
            z1 += x1[j] * v[j]
        z0 = z0 * w[i]
        z1 = z1 * w[i + 1] if i + 1 < len(w) else zero
        for j in range(len(v)):
            out[j] += x0[j] * z0 + x1[j] * z1


@guard_kernel(
    "out",
    lambda x, lead, pivot, w, out: (
        _is_large_enough(x, lead, len(w), len(pivot)) and out.shape == (4, len(pivot))
    ),
)
@compile_vectorised
def sum_by_rows(x: Array, lead: int, pivot: Array, w: Array, out: Array) -> None:
    """Accumulate each column's minimum, maximum, Σ w(x − pivot) and Σ w(x − pivot)².

    `x` is row-major. `out` has shape (4, columns), and must start as (pivot, pivot, 0, 0).
    """
    low, high, first, second = out[0], out[1], out[2], out[3]
    for i in range(0, len(w), 2):
        paired = i + 1 < len(w)
        x0, x1 = x[i * lead :], x[(i + paired) * lead :]
        w0, w1 = w[i], w[i + 1] if paired else 0.0
        for j in range(len(pivot)):
            a, b = np.float64(x0[j]), np.float64(x1[j])
            least, most = (a if a < b else b), (a if a > b else b)
            low[j] = least if least < low[j] else low[j]
            high[j] = most if most > high[j] else high[j]
            da, db = _subtract(a, pivot[j]), _subtract(b, pivot[j])
            first[j] += w0 * da + w1 * db
            second[j] += w0 * da * da + w1 * db * db


@guard_kernel(
    "out",
    lambda x, lead, pivot, w, out: (
        _is_large_enough(x, lead, len(pivot), len(w)) and out.shape == (4, len(pivot))
    ),
)
@compile_vectorised
def sum_by_columns(x: Array, lead: int, pivot: Array, w: Array, out: Array) -> None:
    """Compute the same as `sum_by_rows`, where `x` is column-major.

    It keeps 256 running minima and maxima, as a single one would not be vectorised.
    """
    low, high = np.empty(256), np.empty(256)
    for j in range(len(pivot)):
        c, first, second = pivot[j], 0.0, 0.0
        low[:], high[:] = c, c
        for start in range(0, len(w), 256):
            column, weights = x[j * lead + start :], w[start : start + 256]
            for i in range(len(weights)):
                a = np.float64(column[i])
                low[i] = a if a < low[i] else low[i]
                high[i] = a if a > high[i] else high[i]
                d = _subtract(a, c)
                first += weights[i] * d
                second += weights[i] * d * d
        for i in range(256):
            out[0, j], out[1, j] = min(out[0, j], low[i]), max(out[1, j], high[i])
        out[2, j], out[3, j] = first, second


@guard_kernel(
    "theta costs",
    lambda x, y, w, offset, ridge, theta, rate, costs: (
        x.shape == (len(theta), len(y)) == (len(ridge), len(w)) and offset.shape == y.shape
    ),
)
@compile_vectorised
def run_gradient_descent(
    x: Array, y: Array, w: Array, offset: Array, ridge: Array, theta: Array, rate: float,
    costs: Array,
) -> int:  # fmt: skip
    """Run gradient descent in place, and return the number of steps with a finite cost.

    `x` has shape (columns, rows). The cost after each step is written to `costs`.
    """
    z, scratch, r, new = np.empty(len(y)), np.empty(len(y)), np.empty(len(y)), np.empty(len(x))
    for j in range(len(x)):
        new[j] = theta[j]
    for step in range(len(costs) + 1):
        cost = 0.0
        for i in range(len(y)):
            z[i] = offset[i]
        for j in range(len(x)):
            cost += ridge[j] * new[j] * new[j] / 2
            for i in range(len(y)):
                z[i] += x[j, i] * new[j]
        cost += sum_log_loss(z, y, w, scratch, r)[0]
        if not cost < np.inf:
            return max(step - 1, 0)
        if step:
            costs[step - 1] = cost
        for j in range(len(x)):
            derivative = ridge[j] * new[j]
            for i in range(len(y)):
                derivative += x[j, i] * r[i]
            theta[j] = new[j]
            new[j] -= rate * derivative
    return len(costs)
