"""The compiled loops over the rows of a CSR matrix: `starts`, `indices` and `values`.

Indices are made unsigned, which spares the test for a negative one at every use.
"""

from numpy import uintp

from logitkit.blocks import Array
from logitkit.blocks.compiler import compiled


@compiled
def add_times(starts: Array, indices: Array, values: Array, b: Array, z: Array) -> None:
    for i in range(len(z)):
        total = 0.0
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            total += values[a] * b[uintp(indices[a])]
        z[i] += total


@compiled
def add_transposed_times(
    starts: Array, indices: Array, values: Array, r: Array, out: Array
) -> None:
    for i in range(len(r)):
        share = r[i]
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            out[uintp(indices[a])] += values[a] * share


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

    Indices are sorted, so only the lower triangle is filled.
    """
    for i in range(len(w)):
        first = uintp(starts[i])
        for a in range(first, uintp(starts[i + 1])):
            j, weighted = uintp(indices[a]), w[i] * values[a]
            for b in range(first, a + uintp(1)):
                lower[j, uintp(indices[b])] += weighted * values[b]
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
def mirror(lower: Array, scale: Array, gram: Array) -> None:
    """Scale a lower triangle into both halves of `gram`, past its first row and column."""
    for start in range(0, len(lower), 32):
        for j in range(start, len(lower)):
            for k in range(start, min(start + 32, j + 1)):
                gram[j + 1, k + 1] = gram[k + 1, j + 1] = lower[j, k] * scale[j] * scale[k]
