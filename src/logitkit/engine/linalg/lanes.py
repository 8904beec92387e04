"""The product of one sparse row with several vectors at once, in a SIMD register.

The compiler does not vectorise a loop as short as the number of classes, so this emits the vector
instructions directly.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A vector may start at any item of an array, so it is aligned only as a float32 is, in bytes.
_ALIGNMENT = 4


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
        """Return the intrinsic's signature, given its arguments' types, and its generator."""
        intp = types.intp
        argument_types = (
            indices, values, intp, intp, transposed, by_column, intp, intp, by_row, intp,
        )  # fmt: skip
        return intp(*argument_types), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit the LLVM instructions. Each array argument is first reduced to its data pointer."""
        indices, values, first, last, transposed, by_column, k, count, by_row, i = (
            context.make_array(numba_type)(context, builder, argument).data
            if isinstance(numba_type, types.Array)
            else argument
            for numba_type, argument in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(values.type.pointee, lanes)

        def address(array: Any, line: Any) -> Any:
            """Return a pointer to the vector array[line, k : k + lanes]."""
            offset = builder.add(builder.mul(builder.zext(line, count.type), count), k)
            return builder.bitcast(builder.gep(array, [offset]), vector.as_pointer())

        def emit_row_loop(scatter: bool) -> None:
            """Emit the loop that adds to `by_column` if `scatter`, or else to the accumulator."""
            with cgutils.for_range(builder, last, start=first) as loop:
                index = builder.load(builder.gep(indices, [loop.index]))
                value = builder.load(builder.gep(values, [loop.index]))
                broadcast = vector(ir.Undefined)
                for lane in range(lanes):
                    broadcast = builder.insert_element(broadcast, value, ir.IntType(32)(lane))
                column = address(by_column, index)
                target, source = (column, accumulator) if scatter else (accumulator, column)
                # "contract" lets the product and the sum become one fused multiply-add.
                operand = builder.load(source, align=_ALIGNMENT)
                product = builder.fmul(operand, broadcast, flags=["contract"])
                total = builder.load(target, align=_ALIGNMENT)
                total = builder.fadd(total, product, flags=["contract"])
                builder.store(total, target, align=_ALIGNMENT)

        # The row's own vector is copied to a local variable, which stays in a register.
        row_vector = builder.load(address(by_row, i), align=_ALIGNMENT)
        accumulator = cgutils.alloca_once_value(builder, row_vector)
        with builder.if_else(transposed) as (scatter, gather):
            with scatter:
                emit_row_loop(scatter=True)
            with gather:
                emit_row_loop(scatter=False)
                builder.store(builder.load(accumulator), address(by_row, i), align=_ALIGNMENT)
        return count.type(lanes)

    return add
