"""Compiled products with a sparse matrix, given by its rows' `starts`, its `places` and `values`.
The places rise within a row."""

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_vectorised, guard_kernel


def _check_shapes(starts: Array, places: Array, values: Array, square: Array, *out: Array) -> bool:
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
    """Subtract FᵀF from the lower triangle."""
    for g in range(len(starts) - 1):
        for i in range(starts[g], starts[g + 1]):
            row, value = square[places[i]], values[i]
            for j in range(starts[g], i + 1):
                row[places[j]] -= value * values[j]


@guard_kernel("out", _check_shapes)
@compile_vectorised
def multiply_at_cells(
    starts: Array, places: Array, values: Array, square: Array, out: Array
) -> None:
    """Write F times a symmetric matrix, of which only the lower triangle is read, where F has
    values."""
    out[:] = 0
    for g in range(len(starts) - 1):
        for i in range(starts[g], starts[g + 1]):
            row, value = square[places[i]], values[i]
            total = row[places[i]] * value
            for j in range(starts[g], i):
                entry = row[places[j]]
                total += entry * values[j]
                out[j] += entry * value
            out[i] += total
