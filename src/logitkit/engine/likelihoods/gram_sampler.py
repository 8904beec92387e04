"""Weighted Gram matrices, Xᵀ diag(curvatures) X, estimated from samples of the rows in memory.

Each row is drawn with a chance in proportion to its curvature times its rough leverage, so that
neither a doubtful row nor a rare column is missed. It counts for its curvature over that chance.
"""

from functools import reduce
from operator import iadd

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.linalg.tiled_cholesky import Share

# Rows are made dense about this many numbers at a time, which bounds the memory of a large sample.
_CHUNK_CELLS = 2**18
# A chunk has at least this many rows for each column, as adding up its Gram matrix takes time too.
_CHUNK_ROWS_PER_COLUMN = 1.5
# A sample of every row still thins those whose score is this many times less than the mean.
_OVERSAMPLING = 3
# This keeps a total of curvatures that have all underflowed from being 0.
_TINY = 1e-25


class GramSampler:
    """The rows of all the blocks, numbered from the first.

    Attributes:
        matrices: Each block's design matrix.
        leverages: Each row's rough leverage, shape (rows,).
        is_dense: Whether at least half of the matrices' cells are stored.
        starts: The first row of each block, and lastly the number of rows.
    """

    def __init__(self, matrices: list[Matrix], leverages: Array, is_dense: bool) -> None:
        self.matrices = matrices
        self.leverages = leverages
        self.is_dense = is_dense
        self.starts = np.cumsum([0, *(x.rows for x in matrices)])

    def split(self, values: Array) -> list[Array]:
        """Return each block's part of an array that has a value for every row."""
        return np.split(values, self.starts[1:-1])

    def estimate(self, curvatures: Array, sample_size: float, share: Share = map) -> Array:
        """Return the Gram matrix, shape (width, width), from at most about `sample_size` rows."""
        if sample_size >= len(curvatures):
            # Most chances are then 1, and only the rows that hardly count are still thinned.
            sample_size = _OVERSAMPLING * len(curvatures)
        scores = curvatures * self.leverages
        chances = np.minimum(scores * (sample_size / (scores.sum() + _TINY)), 1)
        rows = _draw_systematically(chances)
        weights = curvatures[rows] / chances[rows]
        if self.is_dense:
            return self._sum_dense(rows, weights, share)
        return self._sum_sparse(rows, weights, share)

    def _sum_dense(self, rows: Array, weights: Array, share: Share) -> Array:
        width, dtype = self.matrices[0].width, self.matrices[0].dtype

        def sum_chunk(chunk: slice) -> Array:
            weighted = self.gather(rows[chunk])
            weighted *= np.sqrt(weights[chunk, None])
            return np.asarray(weighted.T @ weighted)

        step = int(max(_CHUNK_CELLS / width, _CHUNK_ROWS_PER_COLUMN * width))
        chunks = [slice(start, start + step) for start in range(0, len(rows), step)]
        if not chunks:
            return np.zeros((width, width), dtype)
        return np.asarray(reduce(iadd, share(sum_chunk, chunks)))

    def _sum_sparse(self, rows: Array, weights: Array, share: Share) -> Array:
        """The sparse kernel skips the rows whose weight is 0, so the sample needs no copy."""
        of_all_rows = np.zeros(self.starts[-1])
        of_all_rows[rows] = weights
        by_block = list(zip(self.matrices, self.split(of_all_rows), strict=True))
        return np.asarray(
            reduce(iadd, share(lambda pair: pair[0].grams(pair[1][None])[0], by_block))
        )

    def gather(self, rows: Array) -> Array:
        """Return a dense copy of some rows, of which there must be at least one, in rising
        order."""
        edges = np.searchsorted(rows, self.starts).tolist()
        parts = [
            x.array(rows[first:last] - start)
            for x, start, first, last in zip(
                self.matrices, self.starts, edges, edges[1:], strict=False
            )
            if last > first
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _draw_systematically(chances: Array) -> Array:
    """Return the rows at which the running sum of the chances passes 0.5, 1.5, 2.5 and so on."""
    running = np.cumsum(chances, dtype=float)
    return np.searchsorted(running, np.arange(0.5, running[-1]))
