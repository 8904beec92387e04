"""A sparse problem's rows, in the form in which dual ascent sweeps over them.

The columns are in units where the ridge is 1, with two exceptions. The intercept has no ridge. And
a *heavy* column, such as an income beside words, would have the rows pull on it so hard that they
undo one another's moves. Both get the scale of a light column, and so a ridge r under 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import uintp

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.compiler import compile_in_order, guard_kernel
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.optimize.shrinkage import Shrinkage

# No column's mean square is left above a row's mean squared length divided by this.
_HEAVY_DIVISOR = 15
# The mean row's squared length is left no more than this share of the rows' variance about it.
_MEAN_SHARE = 0.7
# The indices of up to this many columns fit in 16 bits, which makes the rows quicker to read.
_MAX_SHORT_INDICES = 2**16


@dataclass(frozen=True)
class DualRows:
    """The rows in float32 and in a random order, with the intercept as column 0.

    Attributes:
        x: The rows.
        order: The number that each one has in the problem, shape (rows,).
        centre: What was subtracted from each column, shape (columns,). Only a column that has a
            value in every row is centred.
        units: What each was then multiplied by, shape (columns,).
        ridge: Each one's r, shape (columns,).
        squared_lengths: Each row's ‖x‖², shape (rows,).
    """

    x: Csr
    order: Array
    centre: Array
    units: Array
    ridge: Array
    squared_lengths: Array

    @classmethod
    def of(cls, shrinkage: Shrinkage) -> Self:
        """Return the rows of a ridge on every column, which must be in memory and partly sparse."""
        problem = shrinkage.problem
        blocks = list(problem.blocks.each(lambda block: block))
        centre, units, ridge = _choose_units(shrinkage, blocks[0].x.dense_at)

        order = np.random.default_rng(0).permutation(problem.rows)
        places = np.empty_like(order)
        places[order] = np.arange(problem.rows)
        lengths = np.concatenate([np.diff(block.x.sparse.indptr) for block in blocks])
        starts = np.append(0, np.cumsum(lengths[order] + 1 + len(blocks[0].x.dense_at)))
        index_type = np.uint16 if len(units) <= _MAX_SHORT_INDICES else np.uint32
        x = Csr(
            starts, np.empty(starts[-1], index_type), np.empty(starts[-1], np.float32), len(units)
        )
        squared_lengths = np.empty(problem.rows, np.float32)

        def write(pair: tuple[Block[Columns], Array]) -> None:
            columns, block_places = pair[0].x, pair[1]
            sparse, dense = Csr.of(columns.sparse), columns.dense.astype(float)
            _write_rows(
                sparse, dense, columns.dense_at, centre, units, block_places, x, squared_lengths
            )

        ends = np.cumsum([len(block.y) for block in blocks])
        list(
            problem.blocks.share(write, list(zip(blocks, np.split(places, ends[:-1]), strict=True)))
        )
        return cls(x, order, centre, units, ridge.astype(np.float32), squared_lengths)

    def convert_slopes(self, slopes: Array) -> Array:
        """Return the design's coefficients, (lanes, columns), from `slopes`, (columns, lanes)."""
        coefficients: Array = slopes.T * self.units
        coefficients[:, 0] -= coefficients @ self.centre
        return np.nan_to_num(coefficients, copy=False)


def _choose_units(shrinkage: Shrinkage, dense_at: Array) -> tuple[Array, Array, Array]:
    """Return the `centre`, `units` and `ridge` of `DualRows`."""
    moments, basis = shrinkage.problem.moments, shrinkage.basis
    has_intercept = shrinkage.problem.intercept
    is_full = (moments.low > 0) | (moments.high < 0)
    is_full[dense_at] = True
    centre = np.where(is_full & has_intercept, moments.mean, 0)

    inverse_ridge = np.zeros(len(basis.magnitudes))  # which is 0 for a column that is not fitted
    inverse_ridge[basis.free] = shrinkage.inverse_ridge
    squared_units = inverse_ridge[1:] / basis.scale**2
    mean_squares = (moments.squares / moments.weight + (moments.mean - centre) ** 2) * squared_units
    cap = _find_cap(mean_squares)
    ridge = cap / np.maximum(mean_squares, cap)
    squared_means = (moments.mean - centre) ** 2 * squared_units * ridge
    ridge *= _shrink_mean(squared_means, variance=mean_squares @ ridge - squared_means.sum())
    units = np.sqrt(np.append(cap * has_intercept, squared_units * ridge))
    return np.append(0, centre), units, np.append(0, ridge)


def _find_cap(mean_squares: Array) -> float:
    """Return the greatest mean square that is not heavy, once heavy ones are cut to it."""
    count = min(_HEAVY_DIVISOR - 1, len(mean_squares) - 1)
    partitioned = np.partition(mean_squares, -count - 1)
    greatest = np.sort(partitioned[-count - 1 :])[::-1]
    rest = partitioned[: -count - 1].sum()
    for heavy in range(count + 1):
        cap = (rest + greatest[heavy:].sum()) / (_HEAVY_DIVISOR - heavy)
        if greatest[heavy] <= cap:
            break
    return float(cap) or 1.0


def _shrink_mean(squared_means: Array, variance: float) -> Array | float:
    """Return the factors on the columns' squares that keep the rows from all pointing one way.

    Raw counts of words share "the" and "and", through which every row's move would shift every
    other row. So the greatest squared means are cut to a common limit, until their total is small.
    """
    allowed = _MEAN_SHARE * variance
    if not 0 < allowed < squared_means.sum():
        return 1.0
    ordered = np.sort(squared_means)
    total_at_limit = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
    limit = np.interp(allowed, total_at_limit, ordered)
    return np.asarray(limit / np.maximum(squared_means, limit))


def _check_shapes(
    sparse: Csr, dense: Array, dense_at: Array, centre: Array, units: Array, places: Array,
    out: Csr, squared_lengths: Array,
) -> bool:  # fmt: skip
    """Return whether each row has a place of its own length in `out`, and the shapes match."""
    lengths = np.diff(sparse.starts) + 1 + len(dense_at)
    return (
        sparse.has_shape(len(places), len(units) - 1)
        and out.has_shape(len(squared_lengths), len(centre))
        and dense.shape == (len(places), len(dense_at))
        and len(centre) == len(units)
        and np.array_equal(out.starts[places + 1] - out.starts[places], lengths)
    )


@guard_kernel("out squared_lengths", _check_shapes)
@compile_in_order
def _write_rows(
    sparse: Csr, dense: Array, dense_at: Array, centre: Array, units: Array, places: Array,
    out: Csr, squared_lengths: Array,
) -> None:  # fmt: skip
    """Write each row to its place in `out`: the intercept, its dense values and its sparse ones."""
    for i, place in enumerate(places):
        first = at = uintp(out.starts[place])
        out.indices[at], out.values[at] = 0, units[0]
        for k in range(len(dense_at)):
            at += uintp(1)
            j = uintp(dense_at[k] + 1)
            out.indices[at], out.values[at] = j, (dense[i, k] - centre[j]) * units[j]
        for entry in range(uintp(sparse.starts[i]), uintp(sparse.starts[i + 1])):
            at += uintp(1)
            j = uintp(sparse.indices[entry] + 1)
            out.indices[at], out.values[at] = j, (sparse.values[entry] - centre[j]) * units[j]
        total = 0.0
        for entry in range(first, at + uintp(1)):
            total += out.values[entry] ** 2
        squared_lengths[place] = total
