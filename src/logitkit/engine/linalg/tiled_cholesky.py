"""Cholesky's factor of a large matrix, computed in place by tiles, which threads can share.

With A = LLᵀ, a column of tiles of L follows from the columns before it:

    Lⱼⱼ Lⱼⱼᵀ = Aⱼⱼ − Σₖ Lⱼₖ Lⱼₖᵀ,    Lᵢⱼ = (Aᵢⱼ − Σₖ Lᵢₖ Lⱼₖᵀ) Lⱼⱼ⁻ᵀ.

The tiles are cut by size alone, so the number of threads cannot change the result.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky

Share = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]  # `map`, perhaps on threads

# A tile has about this many rows, which is enough for matrix products to run at full speed.
_TILE_ROWS = 384
# If rounding leaves a tile with no factor, these shares of A's diagonal are added to it in turn.
_DAMPINGS = (0, 1e-5, 1e-3, 1e-1)


class TiledCholesky:
    """A factored matrix. It is meant for preconditioners, as it is damped where it has no factor.

    Attributes:
        tiles: The rows of each tile, which are also its columns.
        factor: L below the diagonal tiles, and the inverses of L's own tiles on the diagonal.
    """

    def __init__(self, matrix: Array, share: Share) -> None:
        """Factor a matrix from its lower triangle, and overwrite that with the factor."""
        count = -(-len(matrix) // _TILE_ROWS)
        edges = [len(matrix) * k // count for k in range(count + 1)]
        self.tiles = [slice(start, stop) for start, stop in pairwise(edges)]
        self.factor = matrix
        self._share = share
        diagonal = matrix.diagonal().copy()
        for j, tile in enumerate(self.tiles):
            list(share(partial(self._subtract_earlier_columns, tile), self.tiles[j:]))
            matrix[tile, tile] = _invert_with_damping(matrix[tile, tile], diagonal[tile])
            list(share(partial(self._divide_by_diagonal, tile), self.tiles[j + 1 :]))

    def _subtract_earlier_columns(self, columns: slice, rows: slice) -> None:
        earlier = self.factor[:, : columns.start]
        self.factor[rows, columns] -= earlier[rows] @ earlier[columns].T

    def _divide_by_diagonal(self, columns: slice, rows: slice) -> None:
        self.factor[rows, columns] = self.factor[rows, columns] @ self.factor[columns, columns].T

    def solve(self, v: Array) -> Array:
        """Return A⁻¹v, by substituting forwards through L and then backwards through Lᵀ."""
        factor = self.factor
        x = v.astype(factor.dtype)
        for tile in self.tiles:
            x[tile] = factor[tile, tile] @ (x[tile] - factor[tile, : tile.start] @ x[: tile.start])
        for tile in reversed(self.tiles):
            x[tile] = x[tile] @ factor[tile, tile]
            x[: tile.start] -= x[tile] @ factor[tile, : tile.start]
        return x


def _invert_with_damping(tile: Array, diagonal: Array) -> Array:
    """Return the inverse of a tile's factor, or at worst that of the matrix's `diagonal` there."""
    for damping in _DAMPINGS:
        try:
            return invert_cholesky(tile + np.diag(damping * diagonal))
        except np.linalg.LinAlgError:
            continue
    return np.diag(diagonal**-0.5)
