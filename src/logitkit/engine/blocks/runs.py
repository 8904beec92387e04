"""Blocks that hold whole groups of rows, for likelihoods that are sums over groups."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block, join_blocks, take
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns

# A block with fewer rows than this is not worth a thread of its own.
_ROWS_WORTH_A_THREAD = 8_192

# Every class from `classify_sizes` is below this, so two classes can be packed into one integer.
_SIZE_CLASS_LIMIT = 256


def arrange_by_group(blocks: Source[Block[Columns]]) -> Source[Block[Columns]]:
    """Return the same rows with each group contiguous in one block, smaller groups first.

    Groups are dealt to blocks in the order that they first appear, so sorted rows hardly move.
    """
    runs_by_block = list(blocks.each(_measure_runs))
    run_keys, run_sizes = (np.concatenate(each) for each in zip(*runs_by_block, strict=True))
    keys, first_runs, group_of_run = np.unique(run_keys, return_index=True, return_inverse=True)
    sizes = np.bincount(group_of_run, run_sizes)
    rows = sizes.sum()
    block_count = max(len(runs_by_block), 2 if rows > 2 * _ROWS_WORTH_A_THREAD else 1)
    # Lay the groups end to end and cut them into equal blocks. A group goes where it starts.
    order = first_runs.argsort()
    starts = sizes[order].cumsum() - sizes[order]
    destinations = np.empty(len(keys), int)
    destinations[order] = starts * block_count // max(rows, 1)
    return blocks.shuffled(partial(_split, keys, destinations), _join_and_sort).keep()


def _measure_runs(block: Block[Columns]) -> tuple[Array, Array]:
    """Return the key and the length of each run of equal keys."""
    runs = Runs.of(block)
    return runs.keys, runs.sizes


def _split(keys: Array, destinations: Array, block: Block[Columns]) -> dict[int, Block[Columns]]:
    """Return the block's rows by the new block that they go to. `destinations` has that block for
    each of the groups' sorted `keys`."""
    runs = Runs.of(block)
    of_runs = destinations[np.searchsorted(keys, runs.keys)]
    distinct = np.unique(of_runs).tolist()
    if len(distinct) == 1:
        return {distinct[0]: block}
    of_rows = of_runs.repeat(runs.sizes)
    return {k: take(block, np.flatnonzero(of_rows == k)) for k in distinct}


def _join_and_sort(pieces: list[Block[Columns]]) -> Block[Columns]:
    """Return one block of the pieces' rows, sorted by the size of their group, then by its key."""
    block = join_blocks(pieces)
    runs = Runs.of(block)
    group_of_run = np.unique(runs.keys, return_inverse=True)[1]
    group_sizes = np.bincount(group_of_run, runs.sizes)
    run_order = np.lexsort((group_of_run, group_sizes[group_of_run]))
    return take(block, runs.rows(run_order))


class Batch(NamedTuple):
    """Consecutive groups, padded to one size so that they can be worked on as one array.

    Attributes:
        groups: The batch's groups among the runs of the block.
        span: The rows of those groups.
        rows: Each group's row indexes, padded by repeating its last, (groups, the greatest size).
        real: False where `rows` has padding, in the same shape.
    """

    groups: slice
    span: slice
    rows: Array
    real: Array


class Runs(NamedTuple):
    """The runs of rows that have the same key. In a block of whole groups, each is a group.

    Attributes:
        keys: Each run's key, shape (runs,).
        starts: Each run's first row, shape (runs,).
        sizes: Each run's number of rows, shape (runs,).
    """

    keys: Array
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, block: Block[Any]) -> "Runs":
        """Return the runs of the block's `groups`."""
        keys = block.groups
        assert keys is not None
        has_first_row = len(keys) > 0
        starts = np.flatnonzero(np.append(has_first_row, keys[1:] != keys[:-1]))
        return cls(keys[starts], starts, np.diff(starts, append=len(keys)))

    def sums(self, values: Array) -> Array:
        """Return the sum of the rows' values in each run."""
        return np.add.reduceat(values, self.starts, dtype=float) if len(values) else np.empty(0)

    def rows(self, chosen: Array) -> Array:
        """Return the row indexes of the chosen runs, in that order."""
        sizes = self.sizes[chosen]
        # Each run is shifted from where it starts in the result to where it starts in the block.
        shifts = self.starts[chosen] - (sizes.cumsum() - sizes)
        return np.asarray(np.arange(sizes.sum()) + shifts.repeat(sizes))

    def batches(self, depths: Array | int, cells: int) -> Iterator[Batch]:
        """Yield batches of neighbouring runs of similar size and depth.

        A run's depth is how many numbers the caller works on for each of its rows, such as the
        nodes of a quadrature. In each batch, size × depth adds up to about `cells`.
        """
        size_classes = classify_sizes(self.sizes)
        kinds = size_classes * _SIZE_CLASS_LIMIT + classify_sizes(np.asarray(depths))
        bounds = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1)).tolist()
        costs = self.sizes * depths
        for first, end in pairwise(bounds):
            runs_per_batch = max(cells // int(costs[first]), 1)
            for start in range(first, end, runs_per_batch):
                groups = slice(start, min(start + runs_per_batch, end))
                sizes = self.sizes[groups, None]
                positions = np.arange(sizes.max())
                rows = self.starts[groups, None] + np.minimum(positions, sizes - 1)
                span = slice(rows[0, 0], rows[-1, -1] + 1)
                yield Batch(groups=groups, span=span, rows=rows, real=positions < sizes)


def classify_sizes(sizes: Array) -> Array:
    """Return a class for each size. Sizes in one class are within a factor of about 1.4."""
    return np.asarray(2 * np.log2(sizes), int)
