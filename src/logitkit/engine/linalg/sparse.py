"""A design matrix with both dense and sparse columns, whose zeros are never stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.matrix import Fused, Matrix
from logitkit.engine.linalg.once import once

# From this many stored values, the compiled kernels repay the time to load them.
MIN_COMPILED_VALUES = 50_000
# The indices of up to this many columns fit in 16 bits.
_MAX_SHORT_INDICES = 2**16
# A chunk of rows with this many dense cells stays in the cache.
_CHUNK_CELLS = 2**16
# However many dense columns there are, a chunk has at least this many rows.
_MIN_CHUNK_ROWS = 64


class SparseAndDense(Matrix):
    """A matrix whose columns are sparse, apart from some that are stored densely.

    The sparse columns are never centred, and are scaled only through the vectors that they
    multiply. They leave out the intercept, so column j of `sparse` is column j + 1 of the matrix.

    Attributes:
        dense: The intercept and the dense columns, already centred and scaled.
        dense_at: The positions of those columns in the matrix, shape (dense.width,).
        sparse: A SciPy CSR matrix, shape (rows, width − 1), that is empty in the dense columns.
        csr: `sparse` in the form that the kernels read.
        inverse_scale: What each column of `sparse` is to be multiplied by, shape (width − 1,).
        is_scaled: Whether any of those is other than 1.
    """

    def __init__(self, dense: Matrix, at: Array, sparse: Any, scale: Array) -> None:
        self.dense = dense
        self.dense_at = at
        self.sparse = sparse
        self.csr = Csr.of(sparse)
        self.inverse_scale = 1 / scale
        self.is_scaled = bool((scale != 1).any())
        self.rows, self.width = dense.rows, len(scale) + 1
        self.fuses = dense.fuses
        self.dtype = dense.dtype

    def _with_values(self, values: Array) -> Any:
        """Return a SciPy matrix that stores these values in the same places as `sparse`."""
        return type(self.sparse)(
            (values, self.sparse.indices, self.sparse.indptr), shape=self.sparse.shape
        )

    @property
    def _scaled_values(self) -> Array:
        """The stored sparse values, each divided by its column's scale."""
        values = self.sparse.data
        if self.is_scaled:
            values = values * self.inverse_scale.take(self.csr.indices)
        return np.asarray(values)

    def single(self) -> Matrix:
        """Return a float32 copy, with the scales applied to its values."""
        sparse = self._with_values(self._scaled_values.astype(np.float32))
        single = SparseAndDense(self.dense.single(), self.dense_at, sparse, np.ones(self.width - 1))
        if self.width <= _MAX_SHORT_INDICES:  # the kernels are limited by memory bandwidth
            single.csr = single.csr._replace(indices=sparse.indices.astype(np.uint16))
        return single

    def by_row(self) -> Any:
        """Return the matrix in SciPy's CSR form."""
        csr_class = type(self.sparse)
        shape = (self.rows, self.width)
        dense = self.dense.by_row()
        dense_indices = self.dense_at.astype(self.sparse.indices.dtype)[dense.indices]
        dense_part = csr_class((dense.data, dense_indices, dense.indptr), shape)
        sparse_indices = self.sparse.indices + 1
        sparse_part = csr_class((self._scaled_values, sparse_indices, self.sparse.indptr), shape)
        return sparse_part + dense_part

    def _add_times(self, b: Array, z: Array) -> Array:
        """Add the sparse columns' part of X b to `z` in place, and return `z`."""
        slopes = b[:, 1:] * self.inverse_scale if self.is_scaled else b[:, 1:]
        slopes = np.ascontiguousarray(slopes.T, self.dtype)
        if self.sparse.nnz * len(b) < MIN_COMPILED_VALUES:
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

        `values` are the stored values or their squares, which take the square of the scale. `dense`
        is the dense columns' part of the result, already computed.
        """
        result: Array = np.zeros((self.width, len(r)), self.dtype)
        csr = self.csr._replace(values=values)
        by_row = np.ascontiguousarray(r.T, self.dtype)
        if len(values) * len(r) < MIN_COMPILED_VALUES:
            result[1:] = self._with_values(values).T @ by_row
        elif len(r) == 1:
            _kernels().add_transposed_times(csr, by_row[:, 0], result[1:, 0])
        else:
            _kernels().add_many_times(csr, True, by_row, result[1:])
        if self.is_scaled:
            power = 1 if values is self.csr.values else 2
            result[1:] *= self.inverse_scale[:, None] ** power
        result[self.dense_at] = dense.T
        return result.T

    def _assemble(self, dense: Array, sparse: Array) -> Array:
        """Return rows of full width, from their dense and their sparse columns."""
        result = np.empty((len(dense), self.width))
        result[:, 1:] = sparse
        result[:, self.dense_at] = dense
        return result

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        return self._add_times(b, self.dense.times(b[:, self.dense_at]))

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        return self._sum_over_rows(self.csr.values, r, self.dense.transposed_times(r))

    def gram_times(self, w: Array, v: Array) -> Array:
        """Return Xᵀ diag(w) X v, shape (1, width), in one pass over a large unscaled matrix."""
        if self.is_scaled or self.sparse.nnz < MIN_COMPILED_VALUES:
            return super().gram_times(w, v)
        z = self.dense.times(v[:, self.dense_at])
        result = np.zeros(self.width, self.dtype)
        # The kernel completes z to w X v, in place, which the dense columns then need.
        _kernels().add_gram_times(self.csr, w[0], v[0, 1:], z[0], result[1:])
        result[self.dense_at] = self.dense.transposed_times(z)[0]
        return result[None]

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """Return the result of `Matrix.fused`, by passing the sparse part of X b as an offset."""
        initial = np.zeros((1, self.rows)) + (0 if offset is None else offset)
        sparse_offset = self._add_times(b[None], initial)
        loss, dense_gradient, log_odds, residuals = self.dense.fused(
            b[self.dense_at], y, weights, sparse_offset[0]
        )
        gradient = self._sum_over_rows(self.csr.values, residuals[None], dense_gradient[None])[0]
        return loss, gradient, log_odds, residuals

    @once
    def _squares(self) -> Array:
        return np.asarray(self.sparse.data**2)

    def gram_diagonals(self, w: Array) -> Array:
        """Return the diagonals of Xᵀ diag(w) X, shape (k, width)."""
        return self._sum_over_rows(self._squares, w, self.dense.gram_diagonals(w))

    def squares_times(self, v: Array) -> Array:
        """Return Σⱼ vⱼ xⱼ² for each row x, shape (rows,)."""
        of_sparse = self._with_values(self._squares) @ (v[1:] * self.inverse_scale**2)
        return np.asarray(of_sparse + self.dense.squares_times(v[self.dense_at]))

    def _iterate_chunks(self) -> Iterator[tuple[slice, Csr, Array]]:
        """Yield chunks of rows that fit in the cache: the slice, and its sparse and dense parts."""
        step = max(_CHUNK_CELLS // len(self.dense_at), _MIN_CHUNK_ROWS)
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            yield rows, self.csr.take(rows), np.ascontiguousarray(self.dense.array(rows))

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width).

        It has three blocks: sparse by sparse, which is summed in the result itself; sparse by
        dense, `crossed`; and dense by dense. The sparse columns' scales are applied at the end.
        """
        result = np.zeros((len(w), self.width, self.width))
        crossed = np.zeros((len(w), self.width - 1, len(self.dense_at)))
        dense_block = np.zeros((len(w), len(self.dense_at), len(self.dense_at)))
        for rows, csr, dense in self._iterate_chunks():
            for k, weights in enumerate(w[:, rows]):
                _kernels().add_products(csr, dense, weights, result[k], crossed[k])
                weighted = dense * np.sqrt(weights)[:, None]
                dense_block[k] += weighted.T @ weighted
        for k, gram in enumerate(result):
            _kernels().mirror(self.inverse_scale, gram)
            dense_rows = self._assemble(dense_block[k], crossed[k].T * self.inverse_scale)
            gram[self.dense_at] = dense_rows
            gram[:, self.dense_at] = dense_rows.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,).

        `c` is split into the same three blocks as in `grams`, and takes the sparse columns' scales.
        """
        scaled = c[1:] * self.inverse_scale[:, None]
        sparse_block = scaled[:, 1:] * self.inverse_scale
        crossed = np.ascontiguousarray(scaled[:, self.dense_at])
        dense_block = c[np.ix_(self.dense_at, self.dense_at)]
        result = np.empty(self.rows)
        for rows, csr, dense in self._iterate_chunks():
            result[rows] = np.einsum("ij,ij->i", dense @ dense_block, dense)
            _kernels().add_quadratic(csr, dense, sparse_block, crossed, result[rows])
        return result

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        return self._assemble(
            self.dense.array(rows), self.sparse[rows].toarray() * self.inverse_scale
        )


def _kernels() -> Any:
    """Return the kernels' module. It is imported late, so that a small fit never loads numba."""
    from logitkit.engine.linalg import sparse_kernels

    return sparse_kernels
