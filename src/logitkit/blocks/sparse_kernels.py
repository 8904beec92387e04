"""The compiled loops over the rows of a CSR matrix: `starts`, `indices` and `values`.

Indices are made unsigned, which spares the test for a negative one at every use.
"""

from typing import Any

from numpy import uintp

from logitkit.blocks import Array
from logitkit.blocks.compiler import compiled, in_order, inlined
from logitkit.blocks.lanes import in_lanes

_16_lanes, _8_lanes, _4_lanes, _2_lanes, _1_lane = map(in_lanes, (16, 8, 4, 2, 1))


@inlined
def _row_times(first: Any, last: Any, indices: Array, values: Array, b: Array, total: Any) -> Any:
    """Four sums run side by side. The compiler's own vectors gather more slowly than this."""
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


@in_order
def add_times(starts: Array, indices: Array, values: Array, b: Array, z: Array) -> None:
    for i in range(len(z)):
        z[i] = _row_times(uintp(starts[i]), uintp(starts[i + 1]), indices, values, b, z[i])


@compiled
def add_transposed_times(
    starts: Array, indices: Array, values: Array, r: Array, out: Array
) -> None:
    for i in range(len(r)):
        share = r[i]
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            out[uintp(indices[a])] += values[a] * share


@in_order
def add_gram_times(
    starts: Array, indices: Array, values: Array, w: Array, v: Array, z: Array, out: Array
) -> None:
    """Both of those in one read: z becomes w (z + X v), and Xᵀ z is added to `out`."""
    for i in range(len(z)):
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        z[i] = total = w[i] * _row_times(first, last, indices, values, v, z[i])
        for a in range(first, last):
            out[uintp(indices[a])] += values[a] * total


@in_order
def add_many_times(
    starts: Array, indices: Array, values: Array, transposed: bool, count: int, v: Array, out: Array
) -> None:
    """Add X v, or Xᵀ v, for `count` vectors that lie side by side in flat arrays."""
    by_column, by_row = (out, v) if transposed else (v, out)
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


@compiled
def add_sums(starts: Array, indices: Array, values: Array, w: Array, sums: Array) -> None:
    """For each column, of its stored values: the least, the greatest, Σ wx, Σ wx² and the count."""
    for i in range(len(w)):
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            j, x = uintp(indices[a]), values[a]
            sums[j, 0], sums[j, 1] = min(sums[j, 0], x), max(sums[j, 1], x)
            sums[j, 2] += w[i] * x
            sums[j, 3] += w[i] * x * x
            sums[j, 4] += 1


@compiled
def add_products(
    starts: Array, indices: Array, values: Array, dense: Array, w: Array, lower: Array,
    crossed: Array,
) -> None:  # fmt: skip
    """Weighted products of the sparse columns with one another, and with the rows of `dense`.

    Indices are sorted, so only the lower triangle is filled, past its first row and column.
    """
    for i in range(len(w)):
        first = uintp(starts[i])
        for a in range(first, uintp(starts[i + 1])):
            j, weighted = uintp(indices[a]), w[i] * values[a]
            for b in range(first, a + uintp(1)):
                lower[j + uintp(1), uintp(indices[b]) + uintp(1)] += weighted * values[b]
            for k in range(dense.shape[1]):
                crossed[j, k] += weighted * dense[i, k]


@compiled
def add_quadratic(
    starts: Array, indices: Array, values: Array, dense: Array, c: Array, crossed: Array, out: Array
) -> None:
    """Add xᵀcx for the sparse columns, and twice their products with `dense` through `crossed`."""
    for i in range(len(out)):
        first, last, total = uintp(starts[i]), uintp(starts[i + 1]), 0.0
        for a in range(first, last):
            for b in range(first, last):
                total += values[a] * values[b] * c[uintp(indices[a]), uintp(indices[b])]
            for k in range(dense.shape[1]):
                total += 2 * values[a] * crossed[uintp(indices[a]), k] * dense[i, k]
        out[i] += total


@compiled
def mirror(scale: Array, gram: Array) -> None:
    """Scale that triangle, and copy what it holds into the upper one."""
    for j in range(len(scale)):
        for k in range(j + 1):
            if gram[j + 1, k + 1] != 0:
                gram[j + 1, k + 1] = gram[k + 1, j + 1] = gram[j + 1, k + 1] * scale[j] * scale[k]
