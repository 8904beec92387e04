"""A block: some rows of the design matrix, with everything else that is known about them."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from logitkit.blocks import Array, Rows
from logitkit.blocks.columns import Columns

Storage = TypeVar("Storage")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Block(Generic[Storage]):
    """`x` is `Columns` as stored, or a `Matrix` ready for a solver.

    `y` holds class codes, 0 for the reference, in a byte or two. Weights are above 0; None is 1.
    A row of grouped trials becomes a row for its events and one for the rest, on the same line.
    """

    x: Storage
    y: Array
    weights: Array | None
    offset: Array | None
    clusters: Array | None
    lines: Array
    place: str

    def with_x(self, x: Other) -> "Block[Other]":
        return Block(x, self.y, self.weights, self.offset, self.clusters, self.lines, self.place)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    @property
    def w(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights


def take(block: Block[Columns], rows: Rows) -> Block[Columns]:
    weights, offset, clusters = (
        None if values is None else values[rows]
        for values in (block.weights, block.offset, block.clusters)
    )
    x, y = block.x.take(rows), np.ascontiguousarray(block.y[rows])
    return Block(x, y, weights, offset, clusters, block.lines[rows], block.place)
