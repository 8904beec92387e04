"""The compiled loops over the rows of a CSR matrix.

Indices are made unsigned, which spares the test for a negative one at every use.
"""

from typing import Any

from numpy import uintp

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import (
    compile_in_order,
    compile_inline,
    compile_vectorised,
    guard_kernel,
)
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.lanes import make_simd_product

_16_lanes, _8_lanes, _4_lanes, _2_lanes, _1_lane = map(make_simd_product, (16, 8, 4, 2, 1))


@compile_inline
def multiply_row(first: Any, last: Any, indices: Array, values: Array, b: Array, total: Any) -> Any:
    """Return `total` plus the dot product of one sparse row with `b`.

    Four separate sums are quicker than the gather instructions that the compiler would emit.
    """
    second = third = fourth = values.dtype.type(0)
    fours = last - (last - first) % uintp(4)
    for a in range(first, fours, uintp(4)):
        total += values[a] * b[uintp(indices[a])]
        second += values[a + uintp(1)] * b[uintp(indices[a + uintp(1)])]
        third += values[a + uintp(2)] * b[uintp(indices[a + uintp(2)])]
        fourth += values[a + uintp(3)] * b[uintp(indices[a + uintp(3)])]
    for a in range(fours, last):
        total += values[a] * b[uintp(indices[a])]
    return (total + second) + (third + fourth)


@guard_kernel("z", lambda x, b, z: x.has_shape(len(z), len(b)))
@compile_in_order
def add_times(x: Csr, b: Array, z: Array) -> None:
    """Add X b to `z`, shape (rows,)."""
    starts, indices, values, _ = x
    for i in range(len(z)):
        z[i] = multiply_row(uintp(starts[i]), uintp(starts[i + 1]), indices, values, b, z[i])


@guard_kernel("out", lambda x, r, out: x.has_shape(len(r), len(out)))
@compile_vectorised
def add_transposed_times(x: Csr, r: Array, out: Array) -> None:
    """Add Xᵀ r to `out`, shape (columns,)."""
    starts, indices, values, _ = x
    for i in range(len(r)):
        factor = r[i]
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            out[uintp(indices[a])] += values[a] * factor


@guard_kernel(
    "z out",
    lambda x, w, v, z, out: x.has_shape(len(z), len(v)) and x.has_shape(len(w), len(out)),
)
@compile_in_order
def add_gram_times(x: Csr, w: Array, v: Array, z: Array, out: Array) -> None:
    """Replace `z` by w (z + X v), and add Xᵀ z to `out`, in one pass over the rows."""
    starts, indices, values, _ = x
    for i in range(len(z)):
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        z[i] = total = w[i] * multiply_row(first, last, indices, values, v, z[i])
        for a in range(first, last):
            out[uintp(indices[a])] += values[a] * total


def _check_many_times_shapes(x: Csr, transposed: bool, v: Array, out: Array) -> bool:
    """Return whether the arguments of `add_many_times` have matching shapes and types."""
    by_column, by_row = (out, v) if transposed else (v, out)
    alike = v.dtype == out.dtype == x.values.dtype and v.shape[1] == out.shape[1]
    return alike and x.has_shape(len(by_row), len(by_column))


@guard_kernel("out", _check_many_times_shapes)
@compile_in_order
def add_many_times(x: Csr, transposed: bool, v: Array, out: Array) -> None:
    """Add X v, or Xᵀ v if `transposed`, to `out`. The vectors are the columns of `v`."""
    starts, indices, values, _ = x
    by_column, by_row = (out, v) if transposed else (v, out)
    count = v.shape[1]
    for i in range(len(starts) - 1):
        first, last, k = starts[i], starts[i + 1], 0
        while k < count:
            row = (indices, values, first, last, transposed, by_column, k, count, by_row, i)
            if count - k >= 16:
                k += _16_lanes(*row)
            elif count - k >= 8:
                k += _8_lanes(*row)
            elif count - k >= 4:
                k += _4_lanes(*row)
            else:
                k += _2_lanes(*row) if count - k >= 2 else _1_lane(*row)


@guard_kernel("sums", lambda x, w, sums: x.has_shape(len(w), len(sums)) and sums.shape[1] == 5)
@compile_vectorised
def add_sums(x: Csr, w: Array, sums: Array) -> None:
    """Accumulate the minimum, maximum, Σ wx, Σ wx² and count of each column's stored values.

    `sums` has shape (columns, 5).
    """
    starts, indices, values, _ = x
    for i in range(len(w)):
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            j, value = uintp(indices[a]), values[a]
            sums[j, 0], sums[j, 1] = min(sums[j, 0], value), max(sums[j, 1], value)
            sums[j, 2] += w[i] * value
            sums[j, 3] += w[i] * value * value
            sums[j, 4] += 1


def _check_mixed_shapes(x: Csr, dense: Array, by_row: Array, crossed: Array) -> bool:
    """Return whether the sparse and dense columns' arrays have matching shapes."""
    shared = crossed.shape[1] == dense.shape[1] and len(dense) == len(by_row)
    return shared and x.has_shape(len(by_row), len(crossed))


@guard_kernel(
    "lower crossed",
    lambda x, dense, w, lower, crossed: (
        _check_mixed_shapes(x, dense, w, crossed) and min(lower.shape) > x.width
    ),
)
@compile_vectorised
def add_products(x: Csr, dense: Array, w: Array, lower: Array, crossed: Array) -> None:
    """Add Xᵀ diag(w) X to `lower`, and Xᵀ diag(w) dense to `crossed`.

    The first row and column of `lower` are left for the intercept. The indices must be sorted, as
    only the lower triangle is filled.
    """
    starts, indices, values, _ = x
    for i in range(len(w)):
        first = uintp(starts[i])
        for a in range(first, uintp(starts[i + 1])):
            j, weighted = uintp(indices[a]), w[i] * values[a]
            for b in range(first, a + uintp(1)):
                lower[j + uintp(1), uintp(indices[b]) + uintp(1)] += weighted * values[b]
            for k in range(dense.shape[1]):
                crossed[j, k] += weighted * dense[i, k]


@guard_kernel(
    "out",
    lambda x, dense, c, crossed, out: (
        _check_mixed_shapes(x, dense, out, crossed) and min(c.shape) >= x.width
    ),
)
@compile_vectorised
def add_quadratic(x: Csr, dense: Array, c: Array, crossed: Array, out: Array) -> None:
    """Add xᵀ c x + 2 xᵀ crossed d to `out`, for each sparse row x and its dense row d."""
    starts, indices, values, _ = x
    for i in range(len(out)):
        first, last, total = uintp(starts[i]), uintp(starts[i + 1]), 0.0
        for a in range(first, last):
            for b in range(first, last):
                total += values[a] * values[b] * c[uintp(indices[a]), uintp(indices[b])]
            for k in range(dense.shape[1]):
                total += 2 * values[a] * crossed[uintp(indices[a]), k] * dense[i, k]
        out[i] += total


@guard_kernel("gram", lambda scale, gram: min(gram.shape) > len(scale))
@compile_vectorised
def mirror(scale: Array, gram: Array) -> None:
    """Scale the triangle that `add_products` filled, and copy it to the upper one, in place."""
    for j in range(len(scale)):
        for k in range(j + 1):
            if gram[j + 1, k + 1] != 0:
                gram[j + 1, k + 1] = gram[k + 1, j + 1] = gram[j + 1, k + 1] * scale[j] * scale[k]
