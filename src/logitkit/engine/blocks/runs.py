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

_PART = 8_192  # rows, below which a block is not worth a thread


def arrange_by_group(blocks: Source[Block[Columns]]) -> Source[Block[Columns]]:
    """Return the same rows with each group contiguous in one block, smaller groups first.

    Groups are dealt to blocks in the order that they first appear, so sorted rows hardly move.
    """
    by_part = list(blocks.each(_measure_runs))
    seen, counts = (np.concatenate(each) for each in zip(*by_part, strict=True))
    keys, first, at = np.unique(seen, return_index=True, return_inverse=True)
    order, sizes = first.argsort(), np.bincount(at, counts)
    parts = max(len(by_part), 2 if sizes.sum() > 2 * _PART else 1)
    homes = np.empty(len(keys), int)
    homes[order] = (sizes[order].cumsum() - sizes[order]) * parts // max(sizes.sum(), 1)
    return blocks.shuffled(partial(_split, keys, homes), _join_and_sort).keep()


def _measure_runs(block: Block[Columns]) -> tuple[Array, Array]:
    """Return the key and the length of each run of equal keys."""
    runs = Runs.of(block)
    return runs.keys, runs.sizes


def _split(keys: Array, homes: Array, block: Block[Columns]) -> dict[int, Block[Columns]]:
    runs = Runs.of(block)
    of_runs = homes[np.searchsorted(keys, runs.keys)]
    of_rows, used = of_runs.repeat(runs.sizes), np.unique(of_runs).tolist()
    return {k: take(block, np.flatnonzero(of_rows == k)) if used[1:] else block for k in used}


def _join_and_sort(pieces: list[Block[Columns]]) -> Block[Columns]:
    block = join_blocks(pieces)
    runs = Runs.of(block)
    at = np.unique(runs.keys, return_inverse=True)[1]
    return take(block, runs.rows(np.lexsort((at, np.bincount(at, runs.sizes)[at]))))


class Batch(NamedTuple):
    """Some consecutive `groups`, whose rows are the slice `span`. `rows` is (groups, the greatest
    size): each one's rows, then its last one again where `real` is False."""

    groups: slice
    span: slice
    rows: Array
    real: Array


class Runs(NamedTuple):
    """The runs of rows that have the same key. In a block of whole groups, each is a group."""

    keys: Array
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, block: Block[Any]) -> "Runs":
        keys = block.groups
        assert keys is not None
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        return cls(keys[starts], starts, np.diff(starts, append=len(keys)))

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, dtype=float) if len(values) else np.empty(0)

    def rows(self, chosen: Array) -> Array:
        """Return the row indexes of the chosen runs, in that order."""
        sizes = self.sizes[chosen]
        shifts = self.starts[chosen] - (sizes.cumsum() - sizes)
        return np.asarray(np.arange(sizes.sum()) + shifts.repeat(sizes))

    def batches(self, depths: Array | int, cells: int) -> Iterator[Batch]:
        """Yield batches of neighbouring runs of similar size and depth. In each batch, size × depth
        adds up to about `cells`."""
        kinds = classify_sizes(self.sizes) * 256 + classify_sizes(np.asarray(depths))
        cuts = np.flatnonzero(np.diff(kinds, prepend=-1, append=-1)).tolist()
        costs = self.sizes * depths
        for first, end in pairwise(cuts):
            step = max(cells // int(costs[first]), 1)
            for groups in (slice(k, min(k + step, end)) for k in range(first, end, step)):
                starts, sizes = self.starts[groups, None], self.sizes[groups, None]
                within = np.arange(sizes.max())
                rows = starts + np.minimum(within, sizes - 1)
                yield Batch(groups, slice(rows[0, 0], rows[-1, -1] + 1), rows, within < sizes)


def classify_sizes(sizes: Array) -> Array:
    """Return a class for each size. Sizes in one class are within a factor of about 1.4."""
    return np.asarray(2 * np.log2(sizes), int)
