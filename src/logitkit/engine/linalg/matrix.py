"""The four products that every method needs from a block's design matrix.

They are X b, Xᵀ r, Xᵀ diag(w) X and each row's xᵀ c x. Each way of storing X implements them.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array, Rows

Fused = tuple[float, Array, Array, Array]  # the loss, its gradient, the log-odds, the residuals

# A float32 copy is made from about this many cells at a time, so that no float64 copy is needed.
_COPY_CHUNK_CELLS = 2**16
# The diagonal of a Gram matrix is summed from about this many cells at a time.
_DIAGONAL_CHUNK_CELLS = 2**18
# A Gram matrix is summed from about this many cells at a time, so the weighted copy stays small.
_GRAM_CHUNK_CELLS = 2**17
# Each such chunk has at least this many rows, as matrix products are slow on fewer.
_MIN_GRAM_CHUNK_ROWS = 1024


class Matrix(ABC):
    """A design matrix X, shape (rows, width), centred and scaled, with ones in column 0.

    The methods take k vectors at once, one for each class. They are stacked as rows, so that each
    is contiguous in memory.

    Attributes:
        rows: The number of rows.
        width: The number of columns, with the intercept's.
        fuses: Whether `fused` is implemented.
        dtype: The precision in which products are computed.
    """

    rows: int
    width: int
    fuses = False
    dtype = np.dtype(float)

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """Return the binomial loss, its gradient, the log-odds and the weighted residuals.

        `b` and the gradient have shape (width,); the other arrays have shape (rows,). Only a matrix
        whose `fuses` is true implements this, in one pass over its rows.
        """
        raise NotImplementedError

    @abstractmethod
    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows), for `b` of shape (k, width)."""

    @abstractmethod
    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width), for `r` of shape (k, rows)."""

    @abstractmethod
    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width), for weights w ≥ 0 of shape (k, rows)."""

    @abstractmethod
    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,), for a symmetric matrix `c`."""

    @abstractmethod
    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""

    def gram_times(self, w: Array, v: Array) -> Array:
        """Return Xᵀ diag(w) X v, shape (1, width), for `w` (1, rows) and `v` (1, width)."""
        return self.transposed_times(w * self.times(v))

    def single(self) -> "Matrix":
        """Return a float32 copy, whose products take half the time.

        It is used to find search directions, and never to test convergence.
        """
        values = np.empty((self.rows, self.width), np.float32)
        step = max(_COPY_CHUNK_CELLS // self.width, 1)
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            values[rows] = self.array(rows)
        return Explicit(values)

    def by_row(self) -> Any:
        """Return the matrix in SciPy's CSR form."""
        import scipy.sparse

        return scipy.sparse.csr_array(self.array(slice(None)))

    def gram_diagonals(self, w: Array) -> Array:
        """Return the diagonals of `grams`, shape (k, width), without forming those matrices."""
        w = w.astype(self.dtype, copy=False)
        zeros = np.zeros((len(w), self.width))
        return sum((w[:, rows] @ self.array(rows) ** 2 for rows in self._list_chunks()), zeros)

    def squares_times(self, v: Array) -> Array:
        """Return Σⱼ vⱼ xⱼ² for each row x, shape (rows,), for `v` of shape (width,)."""
        v = v.astype(self.dtype)
        return np.concatenate([self.array(rows) ** 2 @ v for rows in self._list_chunks()])

    def _list_chunks(self) -> list[slice]:
        """Return slices of the rows that are small enough to be squared in the cache."""
        step = max(_DIAGONAL_CHUNK_CELLS // self.width, 1)
        return [slice(start, start + step) for start in range(0, max(self.rows, 1), step)]


class Explicit(Matrix):
    """A matrix that is small enough to hold as one dense array. It needs only NumPy."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.dtype = values.dtype
        self.rows, self.width = values.shape

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        b = b.astype(self.dtype, copy=False)
        if self.width == 1:  # BLAS is slow at an outer product
            return np.asarray(b * self.values.T)
        return np.asarray(b @ self.values.T)

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        return r.astype(self.dtype, copy=False) @ self.values

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        result = np.zeros((len(w), self.width, self.width))
        step = max(_GRAM_CHUNK_CELLS // self.width, _MIN_GRAM_CHUNK_ROWS)
        for gram, roots in zip(result, np.sqrt(w), strict=True):
            for start in range(0, self.rows, step):
                weighted = self.values[start : start + step].T * roots[start : start + step]
                gram += weighted @ weighted.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,)."""
        return np.asarray(np.einsum("ij,ij->j", c @ self.values.T, self.values.T))

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows, shape (chosen, width). A slice is a view."""
        return self.values[rows]


class Replaced(Matrix):
    """A matrix with some columns replaced by combinations of its columns.

    A Gram matrix squares the condition number. Forming a nearly dependent column's residual
    row by row, before any product, keeps the digits that squaring would lose.

    Attributes:
        base: The matrix before any column is replaced.
        positions: The columns that are replaced, shape (replaced,).
        replacements: The new columns, base × combinationsᵀ, stacked as rows: (replaced, rows).
        is_kept: 1 for each column that is left as it is, and 0 for the others, shape (width,).
    """

    def __init__(self, base: Matrix, at: Array, combinations: Array) -> None:
        self.base = base
        self.positions = at
        self.rows, self.width = base.rows, base.width
        self.replacements = base.times(combinations)
        self.is_kept = np.ones(self.width)
        self.is_kept[at] = 0

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        of_kept = self.base.times(b * self.is_kept)
        return np.asarray(of_kept + b[:, self.positions] @ self.replacements)

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        result = self.base.transposed_times(r)
        result[:, self.positions] = r @ self.replacements.T
        return result

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        result = self.base.grams(w)
        for gram, weights in zip(result, w, strict=True):
            new_rows = self.transposed_times(self.replacements * weights)
            gram[self.positions] = new_rows
            gram[:, self.positions] = new_rows.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,).

        With a row's kept part u and its new part v, that is uᵀ c u + vᵀ c (v + 2u).
        """
        of_kept = self.base.quadratic(c * np.outer(self.is_kept, self.is_kept))
        cross_terms = self.times(c[self.positions] * (1 + self.is_kept))
        return np.asarray(of_kept + (self.replacements * cross_terms).sum(axis=0))

    def array(self, rows: Rows) -> Array:
        """Return a copy of the chosen rows, shape (chosen, width)."""
        result = self.base.array(rows).copy()
        result[:, self.positions] = self.replacements[:, rows].T
        return result


class Augmented(Matrix):
    """The matrix [left, right], where `right` is a few extra dense columns."""

    def __init__(self, left: Matrix, right: Explicit) -> None:
        self.left, self.right = left, right
        self.rows, self.width = left.rows, left.width + right.width

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        split = self.left.width
        return np.asarray(
            self.left.times(np.ascontiguousarray(b[:, :split])) + self.right.times(b[:, split:])
        )

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        return np.hstack([self.left.transposed_times(r), self.right.transposed_times(r)])

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        split = self.left.width
        result = np.empty((len(w), self.width, self.width))
        result[:, :split, :split] = self.left.grams(w)
        for gram, weights in zip(result, w, strict=True):
            right_rows = self.transposed_times(self.right.values.T * weights)
            gram[split:] = right_rows
            gram[:, split:] = right_rows.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,), from a dense copy."""
        return Explicit(self.array(slice(None))).quadratic(c)

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        return np.hstack([self.left.array(rows), self.right.array(rows)])
