"""Dense columns beside sparse ones. Nothing here fills in the zeros."""

from typing import Any

import numpy as np

from logitkit.blocks import Array, Rows
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.once import once


class Mixed(Matrix):
    """`dense` holds the ones and the columns `at`. The CSR matrix `sparse` holds the others.

    `sparse` has a column for every term but the intercept. It is scaled only through the vectors
    that it multiplies, and is not centred.
    """

    def __init__(self, dense: Matrix, at: Array, sparse: Any, scale: Array) -> None:
        self.dense, self.at, self.sparse, self.inverse = dense, at, sparse, 1 / scale
        self.rows, self.width = dense.rows, len(scale) + 1

    def times(self, b: Array) -> Array:
        result = self.dense.times(b[:, self.at])
        result += (self.sparse @ (b[:, 1:] * self.inverse).T).T
        return result

    def _assembled(self, dense: Array, sparse: Array) -> Array:
        result = np.empty((len(dense), self.width))
        result[:, 1:] = sparse
        result[:, self.at] = dense
        return result

    def transposed_times(self, r: Array) -> Array:
        sparse = (self.sparse.T @ r.T).T * self.inverse
        return self._assembled(self.dense.transposed_times(r), sparse)

    @once
    def _squares(self) -> Any:
        sparse = self.sparse
        return type(sparse)((sparse.data**2, sparse.indices, sparse.indptr), shape=sparse.shape)

    def gram_diagonals(self, w: Array) -> Array:
        sparse = (self._squares.T @ w.T).T * self.inverse**2
        return self._assembled(self.dense.gram_diagonals(w), sparse)

    def grams(self, w: Array) -> Array:
        from logitkit.blocks import kernels

        sparse, dense = self.sparse, np.ascontiguousarray(self.dense.array(slice(None)))
        result = np.zeros((len(w), self.width, self.width))
        for gram, weights, corner in zip(result, w, self.dense.grams(w), strict=True):
            crossed = np.zeros((self.width, len(self.at)))
            kernels.sparse_gram(
                sparse.indptr, sparse.indices, sparse.data, self.inverse, dense,
                np.ascontiguousarray(weights), gram, crossed,
            )  # fmt: skip
            crossed[self.at] = corner
            gram[self.at], gram[:, self.at] = crossed.T, crossed
        return result

    def quadratic(self, c: Array) -> Array:
        from logitkit.blocks import kernels

        sparse, scaled = self.sparse, c[1:] * self.inverse[:, None]
        crossed = (sparse @ scaled[:, self.at] * self.dense.array(slice(None))).sum(axis=1)
        result: Array = self.dense.quadratic(c[np.ix_(self.at, self.at)]) + 2 * crossed
        inner = np.ascontiguousarray(scaled[:, 1:] * self.inverse)
        kernels.sparse_quadratic(sparse.indptr, sparse.indices, sparse.data, inner, result)
        return result

    def array(self, rows: Rows) -> Array:
        return self._assembled(self.dense.array(rows), self.sparse[rows].toarray() * self.inverse)
