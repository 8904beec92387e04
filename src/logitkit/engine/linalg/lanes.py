"""The product of one sparse row with several vectors at once, in a SIMD register.

The compiler does not vectorise a loop as short as the number of classes, so this emits the vector
instructions directly.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def make_simd_product(lanes: int) -> Any:
    """Return a numba intrinsic that processes `lanes` vectors at once and returns `lanes`.

    `by_column` and `by_row` are C-contiguous arrays with `count` columns, of which it uses `k` to
    `k + lanes`. For each stored value from `first` to `last`, it adds value × by_column[index] to
    by_row[i]; or, if `transposed`, value × by_row[i] to by_column[index].
    """

    @intrinsic  # type: ignore[untyped-decorator]
    def add(
        _: Any, indices: Any, values: Any, first: Any, last: Any, transposed: Any, by_column: Any,
        k: Any, count: Any, by_row: Any, i: Any,
    ) -> Any:  # fmt: skip
        intp = types.intp
        kinds = (indices, values, intp, intp, transposed, by_column, intp, intp, by_row, intp)
        return intp(*kinds), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices, values, first, last, transposed, by_column, k, count, by_row, i = (
            context.make_array(kind)(context, builder, each).data
            if isinstance(kind, types.Array)
            else each
            for kind, each in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(values.type.pointee, lanes)

        def address(table: Any, line: Any) -> Any:
            at = builder.add(builder.mul(builder.zext(line, count.type), count), k)
            return builder.bitcast(builder.gep(table, [at]), vector.as_pointer())

        def emit_row_loop(scatter: bool) -> None:
            with cgutils.for_range(builder, last, start=first) as loop:
                index, x = (builder.load(builder.gep(v, [loop.index])) for v in (indices, values))
                factor = vector(ir.Undefined)
                for lane in range(lanes):
                    factor = builder.insert_element(factor, x, ir.IntType(32)(lane))
                column = address(by_column, index)
                target, source = (column, accumulator) if scatter else (accumulator, column)
                product = builder.fmul(builder.load(source, align=4), factor, flags=["contract"])
                total = builder.fadd(builder.load(target, align=4), product, flags=["contract"])
                builder.store(total, target, align=4)

        accumulator = cgutils.alloca_once_value(builder, builder.load(address(by_row, i), align=4))
        with builder.if_else(transposed) as (scatter, gather):
            with scatter:
                emit_row_loop(True)
            with gather:
                emit_row_loop(False)
                builder.store(builder.load(accumulator), address(by_row, i), align=4)
        return count.type(lanes)

    return add
