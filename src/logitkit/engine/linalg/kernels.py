"""The compiled loops over the rows of a dense matrix.

Unless stated otherwise, `x` is a flat array whose rows, or columns, start `lead` items apart. For
each row, `z` is its log-odds, `y` its outcome (0 or 1), `w` its weight and `r` its residual p − y.

Several loops take two or four rows, or columns, at a time, so that they share each load of the
other operands. Where too few remain, the last one is read again and its repeat counts for 0.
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

# exp(t) = Σ tᵏ / k! needs this many terms for float64's precision, where |t| ≤ log(2) / 2.
_EXP_TERMS = 14
# Its coefficients, from the highest power down, for Horner's rule.
_EXP_SERIES = np.array([1 / math.factorial(k) for k in reversed(range(_EXP_TERMS))])
# 2 atanh(s) = s Σ 2s²ᵏ / (2k + 1) needs this many terms, where s ≤ 1/3.
_ATANH_TERMS = 17
# Its coefficients, from the highest power down.
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in reversed(range(_ATANH_TERMS))])
# The leading bits of log(2), so few that a product with a float64's exponent is exact.
_LOG2_HIGH = 0.6931471803691238
# The rest of log(2).
_LOG2_LOW = 1.9082149292705877e-10
# From this margin on, exp(−margin) is about to be a subnormal number, and is taken as 0.
_MAX_MARGIN = 708.0
# A float64's exponent is stored with this added.
_EXPONENT_BIAS = 1023
# The exponent lies above this many bits of fraction.
_FRACTION_BITS = 52

# A 64-byte cache line holds this many float64 values.
_VALUES_PER_LINE = 8
# This many rows of a row-major matrix are still in the L1 cache when they are read again.
_CHUNK = 64
# A column-major matrix is narrow if it has at most this many columns.
_NARROW = 100
# A narrow one is read this many rows at a time.
_NARROW_CHUNK = 1024
# A wider one is read this many rows at a time.
_WIDE_CHUNK = 4096
# The binomial kernels' residuals end with this many zeros, for a last group of under four rows.
RESIDUAL_PADDING = 3
# A column's extremes are kept as this many running values, as a single one would not be vectorised.
_RUNNING_EXTREMES = 256


def _make_reinterpreter(float_type: Any, integer_type: Any) -> Any:
    """Return an intrinsic that gives the float with the same bits as an integer of its size."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(float_type))

    return intrinsic(lambda context, bits: (float_type(integer_type), generate))


_float_from_bits = _make_reinterpreter(types.float64, types.int64)
float32_from_bits = _make_reinterpreter(types.float32, types.int32)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] to be brought into the cache. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = ir.IntType(8).as_pointer()
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        for_reading, moderate_locality, data_cache = int32(0), int32(2), int32(1)
        builder.call(function, [address, for_reading, moderate_locality, data_cache])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@compile_vectorised
def _fetch_rows(x: Array, lead: int, first: int, columns: int) -> None:
    """Prefetch two rows from `first`, so that loading them overlaps with computation."""
    for j in range(0, columns + _VALUES_PER_LINE - 1, _VALUES_PER_LINE):
        prefetch(x, first * lead + j)
        prefetch(x, (first + 1) * lead + j)


@compile_in_order
def _compute_row_losses(z: Array, y: Array, loss: Array, residual: Array) -> None:
    """Write each row's log-loss to `loss` and p − y to `residual`.

    The margin m is the log-odds of the observed class. With e = exp(−|m|), which cannot overflow,
    the loss is log1p(e) − min(m, 0), and the other class's probability is e / (1 + e) if m > 0, or
    else 1 / (1 + e).

    The library's exp and log1p are function calls, which stop the loop from being vectorised. The
    two series here are as accurate.
    """
    for i in range(len(z)):
        sign = 2.0 * y[i] - 1.0
        margin = sign * z[i]
        size = abs(margin) if abs(margin) < _MAX_MARGIN else _MAX_MARGIN

        # exp(−size) = exp(rest) / 2^halvings, where |rest| ≤ log(2) / 2.
        halvings = np.int32(size * (1 / math.log(2)) + 0.5)
        rest = (halvings * _LOG2_HIGH - size) + halvings * _LOG2_LOW
        e = 0.0
        for k in range(_EXP_TERMS):
            e = e * rest + _EXP_SERIES[k]
        power_bits = (_EXPONENT_BIAS - np.int64(halvings)) << _FRACTION_BITS
        e *= _float_from_bits(power_bits) if size < _MAX_MARGIN else 0.0

        # log1p(e) = 2 atanh(s), where s = e / (2 + e).
        s = e / (2 + e)
        series = 0.0
        for k in range(_ATANH_TERMS):
            series = series * (s * s) + _ATANH_SERIES[k]
        loss[i] = s * series - (0.0 if margin > 0 else margin)
        residual[i] = -sign * (e if margin > 0 else 1.0) / (1 + e)


@compile_vectorised
def sum_log_loss(z: Array, y: Array, w: Array, scratch: Array, r: Array) -> tuple[float, float]:
    """Return the sums of the weighted log-losses and of the weighted residuals p − y.

    The weighted residuals are written to `r`, and the weighted losses to `scratch`. An empty
    `w` means unit weights.
    """
    _compute_row_losses(z, y, scratch, r)
    for i in range(len(w)):
        scratch[i] *= w[i]
        r[i] *= w[i]
    loss = residual_sum = 0.0
    for i in range(len(z)):
        loss += scratch[i]
        residual_sum += r[i]
    return loss, residual_sum


def _is_large_enough(x: Array, lead: int, count: int, length: int) -> bool:
    """Return whether `x` has this many rows, or columns, of this length."""
    if count == 0 or length == 0:
        return True
    return lead >= 0 and len(x) >= (count - 1) * lead + length


def _make_shape_check(by_rows: bool) -> Callable[..., bool]:
    """Return the function that checks a binomial kernel's shapes, for a matrix of this layout."""

    def check(
        x: Array, lead: int, centre: Array, b: Array, y: Array, w: Array, z: Array, r: Array,
        gradient: Array,
    ) -> bool:  # fmt: skip
        rows, columns = len(z), len(b)
        count, length = (rows, columns) if by_rows else (columns, rows)
        return (
            _is_large_enough(x, lead, count, length)
            and len(centre) == len(gradient) == columns
            and len(y) == len(r) - RESIDUAL_PADDING == rows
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
    `gradient`. Four rows share each load of `b`, so `r` must end with RESIDUAL_PADDING zeros.

    Each chunk of rows is read twice while it is in the cache: for the log-odds, and then for the
    gradient. Every four rows of either reading prefetch two of the next chunk.
    """
    rows, columns = len(z), len(b)
    scratch = np.empty(_CHUNK)
    products = np.empty(_CHUNK + RESIDUAL_PADDING)
    loss = residual_sum = 0.0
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
        chunk_loss, chunk_residual_sum = sum_log_loss(
            chunk, y[start:stop], w[start:stop], scratch, r[start:]
        )
        loss += chunk_loss
        residual_sum += chunk_residual_sum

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
    return loss, residual_sum


@compile_in_order
def _subtract(value: float, centre: float) -> float:
    """Return value − centre, which the compiler may not reorder past a product.

    Expanding (value − centre) × b would lose the digits that centring is meant to keep.
    """
    return value - centre


@guard_kernel("z r gradient", _make_shape_check(by_rows=False))
@compile_vectorised
def evaluate_binomial_by_columns(
    x: Array, lead: int, centre: Array, b: Array, y: Array, w: Array, z: Array, r: Array,
    gradient: Array,
) -> tuple[float, float]:  # fmt: skip
    """Return the same as `evaluate_binomial_by_rows`, for a column-major matrix.

    It takes four columns at a time. A column whose slope is 0 is read only for the gradient. The
    gradient goes through the columns backwards, to start with those that are still in the cache.
    """
    step = _NARROW_CHUNK if len(b) <= _NARROW else _WIDE_CHUNK
    scratch = np.empty(step)
    nonzero = np.empty(len(b), np.intp)  # its first `count` are the columns whose slopes are not 0
    count = 0
    for j in range(len(b)):
        nonzero[count] = j
        count += b[j] != 0
    loss = residual_sum = 0.0
    for start in range(0, len(z), step):
        stop = start + step
        chunk, residuals = z[start:stop], r[start:stop]
        for k in range(0, count, 4):
            j0, j1 = nonzero[k], nonzero[min(k + 1, count - 1)]
            j2, j3 = nonzero[min(k + 2, count - 1)], nonzero[min(k + 3, count - 1)]
            x0, x1 = x[j0 * lead + start :], x[j1 * lead + start :]
            x2, x3 = x[j2 * lead + start :], x[j3 * lead + start :]
            c0, c1, c2, c3 = centre[j0], centre[j1], centre[j2], centre[j3]
            b0, b1, b2, b3 = b[j0], b[j1] * (j1 > j0), b[j2] * (j2 > j1), b[j3] * (j3 > j2)
            for i in range(len(chunk)):
                chunk[i] += (_subtract(x0[i], c0) * b0 + _subtract(x1[i], c1) * b1) + (
                    _subtract(x2[i], c2) * b2 + _subtract(x3[i], c3) * b3
                )
        chunk_loss, chunk_residual_sum = sum_log_loss(
            chunk, y[start:stop], w[start:stop], scratch, residuals
        )
        loss += chunk_loss
        residual_sum += chunk_residual_sum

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
    return loss, residual_sum


@guard_kernel(
    "out",
    lambda x, lead, start, centre, inverse_scale, factors, out: (
        _is_large_enough(x, lead, start + len(factors), len(centre))
        and len(inverse_scale) == len(centre)
        and len(out) >= len(factors) * len(centre)
    ),
)
@compile_in_order
def write_tile_by_rows(
    x: Array, lead: int, start: int, centre: Array, inverse_scale: Array, factors: Array, out: Array
) -> None:
    """Write (x − centre) × inverse_scale × factor to `out`, row-major, for the rows from `start`.

    `factors` has one for each row of the tile.
    """
    for i in range(len(factors)):
        row = x[(start + i) * lead :]
        target = out[i * len(centre) :]
        factor = factors[i]
        for j in range(len(centre)):
            target[j] = (row[j] - centre[j]) * inverse_scale[j] * factor


@guard_kernel(
    "out",
    lambda x, lead, start, centre, inverse_scale, factors, out: (
        _is_large_enough(x, lead, len(centre), start + len(factors))
        and len(inverse_scale) == len(centre)
        and len(out) >= len(factors) * len(centre)
    ),
)
@compile_in_order
def write_tile_by_columns(
    x: Array, lead: int, start: int, centre: Array, inverse_scale: Array, factors: Array, out: Array
) -> None:
    """Write the same tile as `write_tile_by_rows`, where `x` and `out` are column-major."""
    for j in range(len(centre)):
        column = x[j * lead + start :]
        target = out[j * len(factors) :]
        shift, multiplier = centre[j], inverse_scale[j]
        for i in range(len(factors)):
            target[i] = (column[i] - shift) * multiplier * factors[i]


def _check_standardised_shapes(
    x: Array, down: int, across: int, start: int, centre: Array, inverse_scale: Array, out: Array
) -> bool:
    """Return whether the arguments of `write_standardised` have matching shapes."""
    rows_needed = start + len(out) if len(out) else 0
    row_span = (len(centre) - 1) * across + 1
    return (
        _is_large_enough(x, down, rows_needed, row_span)
        and len(centre) == len(inverse_scale) == out.shape[1] - 1
    )


@guard_kernel("out", _check_standardised_shapes)
@compile_in_order
def write_standardised(
    x: Array, down: int, across: int, start: int, centre: Array, inverse_scale: Array, out: Array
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
                target[j] = (row[j] - centre[j]) * inverse_scale[j]
        else:
            for j in range(len(centre)):
                target[j] = (row[np.uintp(j * across)] - centre[j]) * inverse_scale[j]


@guard_kernel("out", lambda x, w, v, out: x.shape == (len(w), len(v)) and out.shape == v.shape)
@compile_vectorised
def add_gram_times(x: Array, w: Array, v: Array, out: Array) -> None:
    """Add Xᵀ diag(w) X v to `out`, two rows at a time. Here `x` has shape (rows, width)."""
    zero = np.float32(0)
    for i in range(0, len(w), 2):
        x0, x1 = x[i], x[min(i + 1, len(w) - 1)]
        z0 = z1 = zero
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
    low, high, sums, squares = out[0], out[1], out[2], out[3]
    for i in range(0, len(w), 2):
        paired = i + 1 < len(w)
        x0, x1 = x[i * lead :], x[(i + paired) * lead :]
        w0 = w[i]
        w1 = w[i + 1] if paired else 0.0
        for j in range(len(pivot)):
            v0, v1 = np.float64(x0[j]), np.float64(x1[j])
            least = v0 if v0 < v1 else v1
            most = v0 if v0 > v1 else v1
            low[j] = least if least < low[j] else low[j]
            high[j] = most if most > high[j] else high[j]
            d0, d1 = _subtract(v0, pivot[j]), _subtract(v1, pivot[j])
            sums[j] += w0 * d0 + w1 * d1
            squares[j] += w0 * d0 * d0 + w1 * d1 * d1


@guard_kernel(
    "out",
    lambda x, lead, pivot, w, out: (
        _is_large_enough(x, lead, len(pivot), len(w)) and out.shape == (4, len(pivot))
    ),
)
@compile_vectorised
def sum_by_columns(x: Array, lead: int, pivot: Array, w: Array, out: Array) -> None:
    """Compute the same as `sum_by_rows`, where `x` is column-major."""
    low, high = np.empty(_RUNNING_EXTREMES), np.empty(_RUNNING_EXTREMES)
    for j in range(len(pivot)):
        centre = pivot[j]
        sums = squares = 0.0
        low[:], high[:] = centre, centre
        for start in range(0, len(w), _RUNNING_EXTREMES):
            column = x[j * lead + start :]
            weights = w[start : start + _RUNNING_EXTREMES]
            for i in range(len(weights)):
                value = np.float64(column[i])
                low[i] = value if value < low[i] else low[i]
                high[i] = value if value > high[i] else high[i]
                deviation = _subtract(value, centre)
                sums += weights[i] * deviation
                squares += weights[i] * deviation * deviation
        for i in range(_RUNNING_EXTREMES):
            out[0, j] = min(out[0, j], low[i])
            out[1, j] = max(out[1, j], high[i])
        out[2, j], out[3, j] = sums, squares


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

    `x` has shape (columns, rows). The cost after each step is written to `costs`. A step is
    copied to `theta` only once its cost is known to be finite. Round 0 evaluates the start.
    """
    z, scratch, r = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    trial = np.empty(len(x))
    for j in range(len(x)):
        trial[j] = theta[j]
    for step in range(len(costs) + 1):
        cost = 0.0
        for i in range(len(y)):
            z[i] = offset[i]
        for j in range(len(x)):
            cost += ridge[j] * trial[j] * trial[j] / 2
            for i in range(len(y)):
                z[i] += x[j, i] * trial[j]
        cost += sum_log_loss(z, y, w, scratch, r)[0]
        if not cost < np.inf:
            return max(step - 1, 0)
        if step:
            costs[step - 1] = cost
        for j in range(len(x)):
            derivative = ridge[j] * trial[j]
            for i in range(len(y)):
                derivative += x[j, i] * r[i]
            theta[j] = trial[j]
            trial[j] -= rate * derivative
    return len(costs)
