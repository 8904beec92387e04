"""The compiled loops over the rows of a CSR matrix: `starts`, `indices` and `values`.

Indices are made unsigned, which spares the test for a negative one at every use.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import intp, uintp

from logitkit.blocks import Array
from logitkit.blocks.compiler import compiled


@compiled
def add_times(starts: Array, indices: Array, values: Array, b: Array, z: Array) -> None:
    for i in range(len(z)):
        total = z[i]
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            total += values[a] * b[uintp(indices[a])]
        z[i] = total


@compiled
def add_transposed_times(
    starts: Array, indices: Array, values: Array, r: Array, out: Array
) -> None:
    for i in range(len(r)):
        share = r[i]
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            out[uintp(indices[a])] += values[a] * share


@compiled
def add_gram_times(
    starts: Array, indices: Array, values: Array, w: Array, v: Array, z: Array, out: Array
) -> None:
    """Both of those in one read: z becomes w (z + X v), and Xᵀ z is added to `out`."""
    for i in range(len(z)):
        first, last, total = uintp(starts[i]), uintp(starts[i + 1]), z[i]
        for a in range(first, last):
            total += values[a] * v[uintp(indices[a])]
        z[i] = total = total * w[i]
        for a in range(first, last):
            out[uintp(indices[a])] += values[a] * total


def _lanes(count: int) -> Any:
    """target[i:] += factor × source[j:], for `count` numbers at once. The compiler would not use
    vectors by itself on loops as short as the classes."""

    @intrinsic  # type: ignore[untyped-decorator]
    def add(context: Any, target: Any, i: Any, source: Any, j: Any, factor: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(arguments[4].type, count)
            to, of = (
                builder.gep(context.make_array(kind)(context, builder, array).data, [at])
                for kind, array, at in [(target, *arguments[:2]), (source, *arguments[2:4])]
            )
            to, of = (builder.bitcast(pointer, vector.as_pointer()) for pointer in (to, of))
            factors = vector(ir.Undefined)
            for k in range(count):
                factors = builder.insert_element(factors, arguments[4], ir.IntType(32)(k))
            product = builder.fmul(builder.load(of, align=4), factors, flags=["contract"])
            total = builder.fadd(builder.load(to, align=4), product, flags=["contract"])
            builder.store(total, to, align=4)
            return context.get_dummy_value()

        return types.void(target, types.intp, source, types.intp, source.dtype), generate

    return add


_add_8, _add_4, _add_1 = _lanes(8), _lanes(4), _lanes(1)


@compiled
def add_many_times(
    starts: Array, indices: Array, values: Array, transposed: bool, count: int, v: Array, out: Array
) -> None:
    """Add X v, or Xᵀ v, for `count` vectors that lie side by side in flat arrays."""
    eights, fours = count // 8 * 8, count // 4 * 4
    for i in range(len(starts) - 1):
        for a in range(uintp(starts[i]), uintp(starts[i + 1])):
            row, column, x = i * count, intp(indices[a]) * count, values[a]
            to, of = (column, row) if transposed else (row, column)
            for k in range(0, eights, 8):
                _add_8(out, to + k, v, of + k, x)
            if fours > eights:
                _add_4(out, to + eights, v, of + eights, x)
            for k in range(fours, count):
                _add_1(out, to + k, v, of + k, x)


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
