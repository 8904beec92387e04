"""Compiled products with the sparse coupling matrix F of `pieces`, shape (groups, others).

F is in compressed sparse row form. The cells of a group are `starts[group]` to `starts[group + 1]`,
exclusive. `places` has each cell's column and `values` its value. The columns rise within a row,
so a cell paired with an earlier one of its row is in the lower triangle of `square`, which is
(others, others).
"""

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_vectorised, guard_kernel


def _check_shapes(starts: Array, places: Array, values: Array, square: Array, *out: Array) -> bool:
    """Return whether every index that the kernels form is within its array."""
    return (
        square.shape == (len(square),) * 2
        and all(each.shape == (starts[-1],) for each in (places, values, *out))
        and starts.min() >= 0
        and starts.max() == starts[-1]
        and 0 <= places.min() <= places.max() < len(square)
    )


@guard_kernel("square", _check_shapes)
@compile_vectorised
def subtract_gram(starts: Array, places: Array, values: Array, square: Array) -> None:
    """Subtract FᵀF from the lower triangle of `square`, one row's outer product at a time."""
    for group in range(len(starts) - 1):
        for i in range(starts[group], starts[group + 1]):
            row, value = square[places[i]], values[i]
            for j in range(starts[group], i + 1):
                row[places[j]] -= value * values[j]


@guard_kernel("out", _check_shapes)
@compile_vectorised
def multiply_at_cells(
    starts: Array, places: Array, values: Array, square: Array, out: Array
) -> None:
    """Write into `out` the entries of F times `square` that are at the cells of F.

    `square` is symmetric and only its lower triangle is read, so each entry below the diagonal
    serves both cells of a pair.
    """
    out[:] = 0
    for group in range(len(starts) - 1):
        for i in range(starts[group], starts[group + 1]):
            row, value = square[places[i]], values[i]
            total = row[places[i]] * value
            for j in range(starts[group], i):
                entry = row[places[j]]
                total += entry * values[j]
                out[j] += entry * value
            out[i] += total
