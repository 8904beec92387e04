"""A block: some rows of the design matrix, with everything else that is known about them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.columns import Columns

Storage = TypeVar("Storage")
Other = TypeVar("Other")

# The fields of a block that either have an entry for each row or are None.
_OPTIONAL_ARRAYS = (
    "weights",
    "offset",
    "clusters",
    "groups",
    "times",
    "replicates",
    "keys",
    "effects",
)


@dataclass(frozen=True)
class Block(Generic[Storage]):
    """Some rows of the design matrix, with their outcomes, weights and keys.

    A line of grouped trials becomes two rows: one for its events and one for its non-events.

    Attributes:
        x: The design matrix, as stored `Columns` or as a `Matrix` that is ready for a solver.
        y: Class codes in one or two bytes, with 0 for the reference class, shape (rows,).
        weights: Positive weights, shape (rows,), or None if they are all 1.
        offset: What is added to the log-odds, shape (rows,).
        clusters: The key of each row's cluster, or of its stratum if there are only strata.
        lines: The line of the input that each row came from, shape (rows,).
        place: The name of the input that those lines are in.
        groups: The key of the group that the likelihood ties each row to, shape (rows,).
        times: The order of the rows within a group, shape (rows,).
        replicates: The factor by which each replicate multiplies a weight, (rows, replicates).
        keys: In a mixed model, the key of each of a row's groups, shape (rows, groupings).
        effects: In a mixed model, what each random effect multiplies, shape (rows, effects).
        pieces: In a mixed model, the independent pieces that the likelihood cuts the block into.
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
        """Return the same rows with another form of their matrix."""
        return Block(
            x=x,
            y=self.y,
            weights=self.weights,
            offset=self.offset,
            clusters=self.clusters,
            lines=self.lines,
            place=self.place,
            groups=self.groups,
            times=self.times,
            replicates=self.replicates,
            keys=self.keys,
            effects=self.effects,
            pieces=self.pieces,
        )

    def take_rows(self, rows: Rows, x: Other) -> "Block[Other]":
        """Return a block of these rows, whose matrix is `x`. It has no `pieces`."""
        optional: dict[str, Any] = {}
        for name in _OPTIONAL_ARRAYS:
            values = getattr(self, name)
            optional[name] = None if values is None else values[rows]
        y = np.ascontiguousarray(self.y[rows])
        return Block(x=x, y=y, lines=self.lines[rows], place=self.place, **optional)

    def weighted(self, values: Array) -> Array:
        """Return the values, which have the rows along their last axis, times the rows' weights."""
        return values if self.weights is None else values * self.weights

    @property
    def w(self) -> Array:
        """Return the weights as an array, even if they are all 1."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


def take(block: Block[Columns], rows: Rows) -> Block[Columns]:
    """Return a block of these rows."""
    return block.take_rows(rows, block.x.take(rows))


def join_blocks(blocks: list[Block[Columns]]) -> Block[Columns]:
    """Return one block of all the blocks' rows, with the first one's `place`."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    arrays: dict[str, Any] = {}
    for name in ("y", "lines", *_OPTIONAL_ARRAYS):
        parts = [getattr(block, name) for block in blocks]
        arrays[name] = None if parts[0] is None else np.concatenate(parts)
    return Block(x=Columns.joined([block.x for block in blocks]), place=first.place, **arrays)
