"""A block: some rows of the design matrix, with everything else that is known about them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.columns import Columns

Storage = TypeVar("Storage")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Block(Generic[Storage]):
    """`x` is `Columns` as stored, or a `Matrix` ready for a solver.

    `y` holds class codes, 0 for the reference, in a byte or two. Weights are above 0; None is 1.
    A row of grouped trials becomes a row for its events and one for the rest, on the same line.
    `clusters` and `groups` have a key for each row's, and `times` orders the rows of a group.
    `replicates`, (rows, replicates), has the factor by which each multiplies a row's weight.
    In a mixed model, `keys` is (rows, groupings), `effects` (rows, random effects) has what each
    multiplies, and `pieces` are the likelihood's own.
    """

    x: Storage
    y: Array
    weights: Array | None
    offset: Array | None
    clusters: Array | None
    lines: Array
    place: str
    groups: Array | None = None
    times: Array | None = None
    replicates: Array | None = None
    keys: Array | None = None
    effects: Array | None = None
    pieces: Any = ()

    def with_x(self, x: Other) -> "Block[Other]":
        by_row = (self.y, self.weights, self.offset, self.clusters, self.lines)
        rest = (self.groups, self.times, self.replicates, self.keys, self.effects)
        return Block(x, *by_row, self.place, *rest, self.pieces)

    def take_rows(self, rows: Rows, x: Other) -> "Block[Other]":
        """Return a block of these rows, whose matrix is `x`."""
        weights, offset, clusters, *rest = (
            None if (values := getattr(self, name)) is None else values[rows] for name in _OPTIONAL
        )
        y = np.ascontiguousarray(self.y[rows])
        return Block(x, y, weights, offset, clusters, self.lines[rows], self.place, *rest)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    @property
    def w(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


_OPTIONAL = ("weights", "offset", "clusters", "groups", "times", "replicates", "keys", "effects")


def take(block: Block[Columns], rows: Rows) -> Block[Columns]:
    return block.take_rows(rows, block.x.take(rows))


def join_blocks(blocks: list[Block[Columns]]) -> Block[Columns]:
    """Return one block of all the blocks' rows, with the first one's `place`."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    y, lines, weights, offset, clusters, *rest = (
        None if getattr(first, name) is None else np.concatenate([getattr(b, name) for b in blocks])
        for name in ("y", "lines", *_OPTIONAL)
    )
    assert y is not None and lines is not None
    x = Columns.joined([block.x for block in blocks])
    return Block(x, y, weights, offset, clusters, lines, first.place, *rest)
