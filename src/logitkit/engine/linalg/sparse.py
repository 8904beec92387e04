"""A design matrix with both dense and sparse columns, whose zeros are never stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.matrix import Fused, Matrix
from logitkit.engine.linalg.once import once

COMPILED = 50_000  # stored values, above which the compiled kernels repay their loading time


class SparseAndDense(Matrix):
    """A matrix whose columns `at`, the intercept's among them, are held in `dense`.

    The CSR matrix `sparse` has a column for every term but the intercept, and is empty in the dense
    ones. It is never centred, and is scaled only through the vectors that it multiplies.
    """

    def __init__(self, dense: Matrix, at: Array, sparse: Any, scale: Array) -> None:
        self.dense, self.at, self.sparse = dense, at, sparse
        self.rows, self.width = dense.rows, len(scale) + 1
        self.fuses, self.dtype = dense.fuses, dense.dtype
        self.csr = Csr.of(sparse)
        self.inverse, self.is_scaled = 1 / scale, bool((scale != 1).any())

    def _with_values(self, values: Array) -> Any:
        return type(self.sparse)(
            (values, self.sparse.indices, self.sparse.indptr), shape=self.sparse.shape
        )

    @property
    def _scaled_values(self) -> Array:
        """The stored sparse values, each divided by its column's scale."""
        values = self.sparse.data
        return np.asarray(
            values * self.inverse.take(self.csr.indices) if self.is_scaled else values
        )

    def single(self) -> Matrix:
        """Return a float32 copy, with the scales applied to its values."""
        sparse = self._with_values(self._scaled_values.astype(np.float32))
        single = SparseAndDense(self.dense.single(), self.at, sparse, np.ones(self.width - 1))
        if self.width <= 2**16:  # the kernels are limited by memory bandwidth
            single.csr = single.csr._replace(indices=sparse.indices.astype(np.uint16))
        return single

    def by_row(self) -> Any:
        """Return the matrix in SciPy's CSR form."""
        dense, shape, csr = self.dense.by_row(), (self.rows, self.width), type(self.sparse)
        at = self.at.astype(self.sparse.indices.dtype)[dense.indices]
        own = csr((self._scaled_values, self.sparse.indices + 1, self.sparse.indptr), shape)
        return own + csr((dense.data, at, dense.indptr), shape)

    def _add_times(self, b: Array, z: Array) -> Array:
        """Add the sparse columns' part of X b to `z` in place, and return `z`."""
        slopes = b[:, 1:] * self.inverse if self.is_scaled else b[:, 1:]
        slopes = np.ascontiguousarray(slopes.T, self.dtype)
        if self.sparse.nnz * len(b) < COMPILED:
            z += (self.sparse @ slopes).T
        elif len(b) == 1:
            _kernels().add_times(self.csr, slopes[:, 0], z[0])
        else:
            by_row = np.zeros(z.shape[::-1], self.dtype)
            _kernels().add_many_times(self.csr, False, slopes, by_row)
            z += by_row.T
        return z

    def _sum_over_rows(self, values: Array, r: Array, dense: Array) -> Array:
        """Return Xᵀ r, shape (k, width), with `values` as the sparse entries.

        `values` are the stored values or their squares. `dense` is the dense columns' part of the
        result, already computed.
        """
        result: Array = np.zeros((self.width, len(r)), self.dtype)
        csr, by_row = self.csr._replace(values=values), np.ascontiguousarray(r.T, self.dtype)
        if len(values) * len(r) < COMPILED:
            result[1:] = self._with_values(values).T @ by_row
        elif len(r) == 1:
            _kernels().add_transposed_times(csr, by_row[:, 0], result[1:, 0])
        else:
            _kernels().add_many_times(csr, True, by_row, result[1:])
        if self.is_scaled:
            power = 1 if values is self.csr.values else 2
            result[1:] *= self.inverse[:, None] ** power
        result[self.at] = dense.T
        return result.T

    def _assemble(self, dense: Array, sparse: Array) -> Array:
        """Return rows of full width, from their dense and their sparse columns."""
        result = np.empty((len(dense), self.width))
        result[:, 1:] = sparse
        result[:, self.at] = dense
        return result

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        return self._add_times(b, self.dense.times(b[:, self.at]))

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        return self._sum_over_rows(self.csr.values, r, self.dense.transposed_times(r))

    def gram_times(self, w: Array, v: Array) -> Array:
        """Return Xᵀ diag(w) X v, shape (1, width), in one pass over a large unscaled matrix."""
        if self.is_scaled or self.sparse.nnz < COMPILED:
            return super().gram_times(w, v)
        z, result = self.dense.times(v[:, self.at]), np.zeros(self.width, self.dtype)
        _kernels().add_gram_times(self.csr, w[0], v[0, 1:], z[0], result[1:])
        result[self.at] = self.dense.transposed_times(z)[0]
        return result[None]

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """Return the result of `Matrix.fused`, by passing the sparse part of X b as an offset."""
        initial = np.zeros((1, self.rows)) + (0 if offset is None else offset)
        sparse_offset = self._add_times(b[None], initial)
        loss, dense, z, r = self.dense.fused(b[self.at], y, weights, sparse_offset[0])
        return loss, self._sum_over_rows(self.csr.values, r[None], dense[None])[0], z, r

    @once
    def _squares(self) -> Array:
        return np.asarray(self.sparse.data**2)

    def gram_diagonals(self, w: Array) -> Array:
        """Return the diagonals of Xᵀ diag(w) X, shape (k, width)."""
        return self._sum_over_rows(self._squares, w, self.dense.gram_diagonals(w))

    def _iterate_chunks(self) -> Iterator[tuple[slice, Csr, Array]]:
        """Yield chunks of rows that fit in the cache: the slice, and its sparse and dense parts."""
        step = max(2**16 // len(self.at), 64)
        for rows in (slice(start, start + step) for start in range(0, self.rows, step)):
            yield rows, self.csr.take(rows), np.ascontiguousarray(self.dense.array(rows))

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        size = self.width - 1
        result = np.zeros((len(w), self.width, self.width))
        crossed = np.zeros((len(w), size, len(self.at)))
        dense_block = np.zeros((len(w), len(self.at), len(self.at)))
        for rows, csr, dense in self._iterate_chunks():
            for k, weights in enumerate(w[:, rows]):
                _kernels().add_products(csr, dense, weights, result[k], crossed[k])
                weighted = dense * np.sqrt(weights)[:, None]
                dense_block[k] += weighted.T @ weighted
        for k, gram in enumerate(result):
            _kernels().mirror(self.inverse, gram)
            dense_rows = self._assemble(dense_block[k], crossed[k].T * self.inverse)
            gram[self.at], gram[:, self.at] = dense_rows, dense_rows.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,)."""
        scaled = c[1:] * self.inverse[:, None]
        sparse_block = scaled[:, 1:] * self.inverse
        crossed = np.ascontiguousarray(scaled[:, self.at])
        dense_block, result = c[np.ix_(self.at, self.at)], np.empty(self.rows)
        for rows, csr, dense in self._iterate_chunks():
            result[rows] = np.einsum("ij,ij->i", dense @ dense_block, dense)
            _kernels().add_quadratic(csr, dense, sparse_block, crossed, result[rows])
        return result

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        return self._assemble(self.dense.array(rows), self.sparse[rows].toarray() * self.inverse)


def _kernels() -> Any:
    from logitkit.engine.linalg import sparse_kernels

    return sparse_kernels
