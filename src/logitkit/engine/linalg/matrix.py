"""The four products that every method needs from a block's design matrix."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array, Rows

Fused = tuple[float, Array, Array, Array]  # the loss, its gradient, the log-odds, the residuals


class Matrix(ABC):
    """A design matrix X, shape (rows, width), centred and scaled, with ones in column 0.

    The methods take k vectors at once, one for each class. They are stacked as rows, so that each
    is contiguous in memory.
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
        values, step = np.empty((self.rows, self.width), np.float32), max(2**16 // self.width, 1)
        for rows in (slice(start, start + step) for start in range(0, self.rows, step)):
            values[rows] = self.array(rows)
        return Explicit(values)

    def by_row(self) -> Any:
        """Return the matrix in SciPy's CSR form."""
        import scipy.sparse

        return scipy.sparse.csr_array(self.array(slice(None)))

    def gram_diagonals(self, w: Array) -> Array:
        """Return the diagonals of `grams`, shape (k, width), without forming those matrices."""
        step = max(2**18 // self.width, 1)
        chunks = (slice(start, start + step) for start in range(0, self.rows, step))
        empty, w = np.zeros((len(w), self.width)), w.astype(self.dtype, copy=False)
        return sum((w[:, rows] @ self.array(rows) ** 2 for rows in chunks), empty)


class Explicit(Matrix):
    """A matrix that is small enough to hold as one dense array. It needs only NumPy."""

    def __init__(self, values: Array) -> None:
        self.values, self.dtype = values, values.dtype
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
        result, step = np.zeros((len(w), self.width, self.width)), max(2**17 // self.width, 1024)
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
    """A matrix with the columns `at` replaced by combinations of its columns.

    A Gram matrix squares the condition number. Forming a nearly dependent column's residual
    row by row, before any product, keeps the digits that squaring would lose.
    """

    def __init__(self, base: Matrix, at: Array, combinations: Array) -> None:
        self.base, self.at, self.combinations = base, at, combinations
        self.rows, self.width = base.rows, base.width
        self.new = base.times(combinations)
        self.others = np.ones(self.width)
        self.others[at] = 0

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        return np.asarray(self.base.times(b * self.others) + b[:, self.at] @ self.new)

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        result = self.base.transposed_times(r)
        result[:, self.at] = r @ self.new.T
        return result

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        result = self.base.grams(w)
        for gram, weights in zip(result, w, strict=True):
            gram[self.at] = crossed = self.transposed_times(self.new * weights)
            gram[:, self.at] = crossed.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,)."""
        crossed = self.times(c[self.at] * (1 + self.others))
        old = self.base.quadratic(c * np.outer(self.others, self.others))
        return np.asarray(old + (self.new * crossed).sum(axis=0))

    def array(self, rows: Rows) -> Array:
        """Return a copy of the chosen rows, shape (chosen, width)."""
        result = self.base.array(rows).copy()
        result[:, self.at] = self.new[:, rows].T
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
        split, result = self.left.width, np.empty((len(w), self.width, self.width))
        result[:, :split, :split] = self.left.grams(w)
        for gram, weights in zip(result, w, strict=True):
            gram[split:] = right_rows = self.transposed_times(self.right.values.T * weights)
            gram[:, split:] = right_rows.T
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,), from a dense copy."""
        return Explicit(self.array(slice(None))).quadratic(c)

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        return np.hstack([self.left.array(rows), self.right.array(rows)])
