"""A large dense matrix, used without a copy: row-major or column-major, float64 or float32."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from logitkit.engine.linalg import Array, Rows, kernels
from logitkit.engine.linalg.matrix import Explicit, Fused, Matrix

_NONE = np.empty(0)


class FlatView:
    """A flat view of a 2-D array, for the kernels.

    Its rows (if `by_rows`) or its columns are contiguous, and start `lead` items apart: the leading
    dimension, in BLAS's terms.
    """

    def __init__(self, values: Array) -> None:
        size = values.itemsize
        forwards = all(stride > 0 and not stride % size for stride in values.strides)
        if not (size in values.strides and forwards and values.flags.aligned):
            values = np.array(values, order="C")
        self.by_rows = values.strides[1] == size and values.shape[1] > 1
        outer = values if self.by_rows else values.T
        if outer.strides[1] != size:
            outer = np.ascontiguousarray(outer)
        self.lead = outer.strides[0] // size
        length = max((len(outer) - 1) * self.lead + outer.shape[1], 0)
        self.flat = as_strided(outer, (length,), (size,), writeable=False)


def compute_column_sums(values: Array, pivot: Array, weights: Array | None) -> Array:
    """Return each column's minimum, maximum, Σ w(x − pivot) and Σ w(x − pivot)².

    The shape is (4, columns). The data are read once.
    """
    strips = FlatView(values)
    kernel = kernels.sum_by_rows if strips.by_rows else kernels.sum_by_columns
    w = np.ones(len(values)) if weights is None else weights
    result = np.array([pivot, pivot, np.zeros_like(pivot), np.zeros_like(pivot)])
    kernel(strips.flat, strips.lead, pivot, w, result)
    return result


class _Single(Explicit):
    """A row-major float32 matrix, with compiled Hessian-vector products."""

    def gram_times(self, w: Array, v: Array) -> Array:
        """Return Xᵀ diag(w) X v, shape (1, width), in one pass over the rows."""
        result = np.zeros(self.width, self.dtype)
        kernels.add_gram_times(self.values, w[0], v[0], result)
        return result[None]


class Dense(Matrix):
    """A matrix that is centred and scaled one cache-sized tile at a time, to avoid a full copy."""

    fuses = True

    def __init__(self, values: Array, centre: Array, scale: Array) -> None:
        self.values, self.centre, self.inverse = values, centre, 1 / scale
        self.strips = FlatView(values)
        self.rows, self.width = len(values), values.shape[1] + 1

    def _iterate_tiles(self, factors: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield each slice of rows with its standardised values, without the intercept.

        Each row is multiplied by its entry in `factors`. The tiles share one buffer, so each
        overwrites the last.
        """
        step = max(2**16 // self.width, 1024 if self.width < 1024 else 64)
        strips, columns = self.strips, self.width - 1
        buffer = np.empty(step * columns)
        factors = np.ones(self.rows) if factors is None else factors
        kernel = kernels.write_tile_by_rows if strips.by_rows else kernels.write_tile_by_columns
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            part = factors[rows]
            kernel(strips.flat, strips.lead, start, self.centre, self.inverse, part, buffer)
            tile = buffer[: len(part) * columns]
            yield rows, tile.reshape(len(part), columns, order="C" if strips.by_rows else "F")

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """Return the binomial loss, its gradient, the log-odds and the weighted residuals."""
        strips = self.strips
        kernel = (
            kernels.evaluate_binomial_by_rows
            if strips.by_rows
            else kernels.evaluate_binomial_by_columns
        )
        z = np.full(self.rows, b[0]) if offset is None else offset + b[0]
        w = _NONE if weights is None else np.require(weights, float, ["C", "W"])
        gradient, r = np.zeros(self.width - 1), np.empty(self.rows + 3)
        r[self.rows :] = 0
        slopes = b[1:] * self.inverse
        loss, total = kernel(strips.flat, strips.lead, self.centre, slopes, y, w, z, r, gradient)
        return loss, np.append(total, gradient * self.inverse), z, r[: self.rows]

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        if len(b) == 1:
            return self.fused(b[0], np.zeros(self.rows, np.uint8), None, None)[2][None]
        result = np.empty((len(b), self.rows))
        for rows, tile in self._iterate_tiles():
            np.matmul(b[:, 1:], tile.T, out=result[:, rows])
        result += b[:, :1]
        return result

    def transposed_times(self, r: Array) -> Array:
        """Return Xᵀ r, shape (k, width)."""
        result = np.zeros((len(r), self.width))
        result[:, 0] = r.sum(axis=1)
        for rows, tile in self._iterate_tiles():
            result[:, 1:] += r[:, rows] @ tile
        return result

    def grams(self, w: Array) -> Array:
        """Return Xᵀ diag(w) X, shape (k, width, width)."""
        result = np.empty((len(w), self.width, self.width))
        for gram, weights in zip(result, w, strict=True):
            roots = np.sqrt(weights)
            slope_block = np.zeros((self.width - 1, self.width - 1))
            intercept_row = np.zeros(self.width - 1)
            for rows, tile in self._iterate_tiles(roots):
                slope_block += tile.T @ tile
                intercept_row += roots[rows] @ tile
            gram[0, 0] = weights.sum()
            gram[0, 1:] = gram[1:, 0] = intercept_row
            gram[1:, 1:] = slope_block
        return result

    def quadratic(self, c: Array) -> Array:
        """Return xᵀ c x for each row x, shape (rows,)."""
        result = np.empty(self.rows)
        for rows, tile in self._iterate_tiles():
            result[rows] = np.einsum("ij,ij->i", tile @ c[1:, 1:] + 2 * c[0, 1:], tile) + c[0, 0]
        return result

    def single(self) -> Matrix:
        """Return a row-major float32 copy, centred and scaled."""
        return _Single(self._materialise(0, self.rows, np.float32))

    def _materialise(self, start: int, rows: int, dtype: type) -> Array:
        """Return `rows` standardised rows from `start` on, shape (rows, width)."""
        result: Array = np.empty((rows, self.width), dtype)
        strips = self.strips
        steps = (strips.lead, 1) if strips.by_rows else (1, strips.lead)
        kernels.write_standardised(strips.flat, *steps, start, self.centre, self.inverse, result)
        return result

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        values = self.values[rows]
        if isinstance(rows, slice) and rows.step is None:
            return self._materialise(rows.indices(self.rows)[0], len(values), float)
        return np.column_stack([np.ones(len(values)), (values - self.centre) * self.inverse])
