"""Dense columns beside sparse ones. Nothing here fills in the zeros."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitkit.blocks import Array, Rows
from logitkit.blocks.matrix import Fused, Matrix
from logitkit.blocks.once import once

COMPILED = 200_000  # stored values, from which our loops repay their loading


class Mixed(Matrix):
    """`dense` holds the ones and the columns `at`. The CSR matrix `sparse` holds the others.

    `sparse` has a column for every term but the intercept. It is scaled only through the vectors
    that it multiplies, and is not centred.
    """

    def __init__(self, dense: Matrix, at: Array, sparse: Any, scale: Array) -> None:
        self.dense, self.at, self.sparse, self.inverse = dense, at, sparse, 1 / scale
        self.rows, self.width = dense.rows, len(scale) + 1
        self.fuses = dense.fuses
        self.csr = (sparse.indptr, sparse.indices, sparse.data)

    def _add_times(self, b: Array, z: Array) -> Array:
        """Add the sparse columns' part of X b to z."""
        slopes = b[:, 1:] * self.inverse
        if len(b) == 1 and self.sparse.nnz >= COMPILED:
            _kernels().add_times(*self.csr, slopes[0], z[0])
        else:
            z += (self.sparse @ slopes.T).T
        return z

    def _summed(self, values: Array, r: Array) -> Array:
        """Xᵀ r for the sparse columns, unscaled, as if they stored these values."""
        starts, indices, _ = self.csr
        if len(r) == 1 and len(values) >= COMPILED:
            result = np.zeros((1, self.width - 1))
            _kernels().add_transposed_times(
                starts, indices, values, np.ascontiguousarray(r[0]), result[0]
            )
            return result
        matrix = type(self.sparse)((values, indices, starts), shape=self.sparse.shape)
        return np.asarray((matrix.T @ r.T).T)

    def _assembled(self, dense: Array, sparse: Array) -> Array:
        result = np.empty((len(dense), self.width))
        result[:, 1:] = sparse
        result[:, self.at] = dense
        return result

    def times(self, b: Array) -> Array:
        return self._add_times(b, self.dense.times(b[:, self.at]))

    def transposed_times(self, r: Array) -> Array:
        sparse = self._summed(self.sparse.data, r) * self.inverse
        return self._assembled(self.dense.transposed_times(r), sparse)

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """To the dense columns, the sparse ones are an offset."""
        known = self._add_times(
            b[None], np.zeros((1, self.rows)) + (0 if offset is None else offset)
        )
        loss, dense, z, r = self.dense.fused(b[self.at], y, weights, known[0])
        sparse = self._summed(self.sparse.data, r[None]) * self.inverse
        return loss, self._assembled(dense[None], sparse)[0], z, r

    @once
    def _squares(self) -> Array:
        return np.asarray(self.sparse.data**2)

    def gram_diagonals(self, w: Array) -> Array:
        sparse = self._summed(self._squares, w) * self.inverse**2
        return self._assembled(self.dense.gram_diagonals(w), sparse)

    def _runs(self) -> Iterator[tuple[slice, tuple[Array, ...], Array]]:
        """Rows that fit in the cache: their slice, their CSR arrays and their dense columns."""
        (starts, *stored), step = self.csr, max(2**16 // len(self.at), 64)
        for rows in (slice(start, start + step) for start in range(0, self.rows, step)):
            yield (
                rows,
                (starts[rows.start :], *stored),
                np.ascontiguousarray(self.dense.array(rows)),
            )

    def grams(self, w: Array) -> Array:
        size, w = self.width - 1, np.ascontiguousarray(w)
        lower, crossed = np.zeros((len(w), size, size)), np.zeros((len(w), size, len(self.at)))
        corner = np.zeros((len(w), len(self.at), len(self.at)))
        for rows, csr, dense in self._runs():
            for k, weights in enumerate(w[:, rows]):
                _kernels().add_products(*csr, dense, weights, lower[k], crossed[k])
                weighted = dense * np.sqrt(weights)[:, None]
                corner[k] += weighted.T @ weighted
        result = np.empty((len(w), self.width, self.width))
        for k, gram in enumerate(result):
            _kernels().mirror(lower[k], self.inverse, gram)
            edge = self._assembled(corner[k], crossed[k].T * self.inverse)
            gram[self.at], gram[:, self.at] = edge, edge.T
        return result

    def quadratic(self, c: Array) -> Array:
        scaled = c[1:] * self.inverse[:, None]
        inner, crossed = scaled[:, 1:] * self.inverse, np.ascontiguousarray(scaled[:, self.at])
        corner, result = c[np.ix_(self.at, self.at)], np.empty(self.rows)
        for rows, csr, dense in self._runs():
            result[rows] = np.einsum("ij,ij->i", dense @ corner, dense)
            _kernels().add_quadratic(*csr, dense, inner, crossed, result[rows])
        return result

    def array(self, rows: Rows) -> Array:
        return self._assembled(self.dense.array(rows), self.sparse[rows].toarray() * self.inverse)


def _kernels() -> Any:
    from logitkit.blocks import sparse_kernels

    return sparse_kernels
