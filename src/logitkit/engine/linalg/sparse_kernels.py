"""The compiled loops over the rows of a CSR matrix.

An *entry* is the position of a stored value in `values` and `indices`.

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

# Each multiplies one sparse row by this many vectors at once, and returns that number.
_32_lanes = make_simd_product(32)
_16_lanes = make_simd_product(16)
_8_lanes = make_simd_product(8)
_4_lanes = make_simd_product(4)
_2_lanes = make_simd_product(2)
_1_lane = make_simd_product(1)


@compile_inline
def multiply_row(first: Any, last: Any, indices: Array, values: Array, b: Array, total: Any) -> Any:
    """Return `total` plus the dot product of `b` with the entries from `first` up to `last`.

    Four separate sums are quicker than the gather instructions that the compiler would emit.
    """
    second = third = fourth = values.dtype.type(0)
    end_of_fours = last - (last - first) % uintp(4)
    for entry in range(first, end_of_fours, uintp(4)):
        total += values[entry] * b[uintp(indices[entry])]
        second += values[entry + uintp(1)] * b[uintp(indices[entry + uintp(1)])]
        third += values[entry + uintp(2)] * b[uintp(indices[entry + uintp(2)])]
        fourth += values[entry + uintp(3)] * b[uintp(indices[entry + uintp(3)])]
    for entry in range(end_of_fours, last):
        total += values[entry] * b[uintp(indices[entry])]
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
        for entry in range(uintp(starts[i]), uintp(starts[i + 1])):
            out[uintp(indices[entry])] += values[entry] * factor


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
        total = w[i] * multiply_row(first, last, indices, values, v, z[i])
        z[i] = total
        for entry in range(first, last):
            out[uintp(indices[entry])] += values[entry] * total


@compile_inline
def add_row_times(
    x: Csr, i: int, transposed: bool, by_column: Array, by_row: Array, at: int
) -> None:
    """Add row i of X times `by_column` to `by_row[at]`; or, if `transposed`, add the outer product
    of that row and `by_row[at]` to `by_column`.

    Both arrays have a column for each vector. They are taken in the widest groups that fit: 13
    vectors as 8, then 4, then 1.
    """
    starts, indices, values, _ = x
    first, last = starts[i], starts[i + 1]
    count = by_column.shape[1]
    k = 0
    while k < count:
        if count - k >= 32:
            k += _32_lanes(
                indices, values, first, last, transposed, by_column, k, count, by_row, at
            )
        elif count - k >= 16:
            k += _16_lanes(
                indices, values, first, last, transposed, by_column, k, count, by_row, at
            )
        elif count - k >= 8:
            k += _8_lanes(indices, values, first, last, transposed, by_column, k, count, by_row, at)
        elif count - k >= 4:
            k += _4_lanes(indices, values, first, last, transposed, by_column, k, count, by_row, at)
        elif count - k >= 2:
            k += _2_lanes(indices, values, first, last, transposed, by_column, k, count, by_row, at)
        else:
            k += _1_lane(indices, values, first, last, transposed, by_column, k, count, by_row, at)


def _check_many_times_shapes(x: Csr, transposed: bool, v: Array, out: Array) -> bool:
    """Return whether the arguments of `add_many_times` have matching shapes and types."""
    by_column, by_row = (out, v) if transposed else (v, out)
    alike = v.dtype == out.dtype == x.values.dtype and v.shape[1] == out.shape[1]
    return alike and x.has_shape(len(by_row), len(by_column))


@guard_kernel("out", _check_many_times_shapes)
@compile_in_order
def add_many_times(x: Csr, transposed: bool, v: Array, out: Array) -> None:
    """Add X v, or Xᵀ v if `transposed`, to `out`. The vectors are the columns of `v`."""
    by_column, by_row = (out, v) if transposed else (v, out)
    for i in range(len(x.starts) - 1):
        add_row_times(x, i, transposed, by_column, by_row, i)


@guard_kernel("sums", lambda x, w, sums: x.has_shape(len(w), len(sums)) and sums.shape[1] == 5)
@compile_vectorised
def add_sums(x: Csr, w: Array, sums: Array) -> None:
    """Accumulate the minimum, maximum, Σ wx, Σ wx² and count of each column's stored values.

    `sums` has shape (columns, 5).
    """
    starts, indices, values, _ = x
    for i in range(len(w)):
        for entry in range(uintp(starts[i]), uintp(starts[i + 1])):
            j, value = uintp(indices[entry]), values[entry]
            sums[j, 0] = min(sums[j, 0], value)
            sums[j, 1] = max(sums[j, 1], value)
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
        if w[i] == 0:
            continue
        first = uintp(starts[i])
        for entry in range(first, uintp(starts[i + 1])):
            j = uintp(indices[entry])
            weighted = w[i] * values[entry]
            for other in range(first, entry + uintp(1)):
                lower[j + uintp(1), uintp(indices[other]) + uintp(1)] += weighted * values[other]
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
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        total = 0.0
        for entry in range(first, last):
            j = uintp(indices[entry])
            for other in range(first, last):
                total += values[entry] * values[other] * c[j, uintp(indices[other])]
            for k in range(dense.shape[1]):
                total += 2 * values[entry] * crossed[j, k] * dense[i, k]
        out[i] += total


@guard_kernel("gram", lambda scale, gram: min(gram.shape) > len(scale))
@compile_vectorised
def mirror(scale: Array, gram: Array) -> None:
    """Scale the triangle that `add_products` filled, and copy it to the upper one, in place."""
    for j in range(len(scale)):
        for k in range(j + 1):
            if gram[j + 1, k + 1] != 0:  # most are 0, and a write down a column is slow
                scaled = gram[j + 1, k + 1] * scale[j] * scale[k]
                gram[j + 1, k + 1] = gram[k + 1, j + 1] = scaled
