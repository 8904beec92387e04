"""A large dense matrix, used without a copy: row-major or column-major, float64 or float32."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from logitkit.engine.linalg import Array, Rows, kernels
from logitkit.engine.linalg.matrix import Explicit, Fused, Matrix

# The kernels take an empty array of weights to mean that every row has a weight of 1.
_UNIT_WEIGHTS = np.empty(0)
# A tile of this many cells stays in the cache.
_TILE_CELLS = 2**16
# A tile has at least this many rows, as matrix products are slow on fewer.
_MIN_TILE_ROWS = 1024
# From this many columns on, that many rows would take too much memory.
_WIDE = 1024
# A tile then has at least this many rows.
_MIN_WIDE_TILE_ROWS = 64


class FlatView:
    """A flat view of a 2-D array, for the kernels. It is a copy only if the strides are irregular.

    Attributes:
        by_rows: Whether each row is contiguous; otherwise each column is.
        lead: How many items apart those rows, or columns, start: BLAS's leading dimension.
        flat: The memory from the first value to the last, with any gaps, as a 1-D array.
    """

    def __init__(self, values: Array) -> None:
        itemsize = values.itemsize
        has_whole_strides = all(stride > 0 and stride % itemsize == 0 for stride in values.strides)
        has_contiguous_axis = itemsize in values.strides
        if not (has_contiguous_axis and has_whole_strides and values.flags.aligned):
            values = np.array(values, order="C")
        self.by_rows = values.strides[1] == itemsize and values.shape[1] > 1
        lines = values if self.by_rows else values.T
        if lines.strides[1] != itemsize:
            lines = np.ascontiguousarray(lines)
        self.lead = lines.strides[0] // itemsize
        length = max((len(lines) - 1) * self.lead + lines.shape[1], 0)
        self.flat = as_strided(lines, (length,), (itemsize,), writeable=False)


def compute_column_sums(values: Array, pivot: Array, weights: Array | None) -> Array:
    """Return each column's minimum, maximum, Σ w(x − pivot) and Σ w(x − pivot)².

    The shape is (4, columns). The data are read once.
    """
    view = FlatView(values)
    kernel = kernels.sum_by_rows if view.by_rows else kernels.sum_by_columns
    w = np.ones(len(values)) if weights is None else weights
    result = np.array([pivot, pivot, np.zeros_like(pivot), np.zeros_like(pivot)])
    kernel(view.flat, view.lead, pivot, w, result)
    return result


class _Single(Explicit):
    """A row-major float32 matrix, with compiled Hessian-vector products."""

    def gram_times(self, w: Array, v: Array) -> Array:
        """Return Xᵀ diag(w) X v, shape (1, width), in one pass over the rows."""
        result = np.zeros(self.width, self.dtype)
        kernels.add_gram_times(self.values, w[0], v[0], result)
        return result[None]


class Dense(Matrix):
    """A matrix that is centred and scaled one cache-sized tile at a time, to avoid a full copy.

    Attributes:
        values: The columns as they are stored, without the intercept, shape (rows, width − 1).
        centre: What is subtracted from each column, shape (width − 1,).
        inverse_scale: What each is then multiplied by, shape (width − 1,).
        view: `values` in the form that the kernels read.
    """

    fuses = True

    def __init__(self, values: Array, centre: Array, scale: Array) -> None:
        self.values = values
        self.centre = centre
        self.inverse_scale = 1 / scale
        self.view = FlatView(values)
        self.rows, self.width = len(values), values.shape[1] + 1

    def _iterate_tiles(self, factors: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield each slice of rows with its standardised values, without the intercept.

        Each row is multiplied by its entry in `factors`. The tiles share one buffer, so each
        overwrites the last.
        """
        min_rows = _MIN_TILE_ROWS if self.width < _WIDE else _MIN_WIDE_TILE_ROWS
        step = max(_TILE_CELLS // self.width, min_rows)
        view = self.view
        columns = self.width - 1
        buffer = np.empty(step * columns)
        factors = np.ones(self.rows) if factors is None else factors
        kernel = kernels.write_tile_by_rows if view.by_rows else kernels.write_tile_by_columns
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            row_factors = factors[rows]
            kernel(
                view.flat, view.lead, start, self.centre, self.inverse_scale, row_factors, buffer
            )
            tile = buffer[: len(row_factors) * columns]
            yield rows, tile.reshape(len(row_factors), columns, order="C" if view.by_rows else "F")

    def fused(self, b: Array, y: Array, weights: Array | None, offset: Array | None) -> Fused:
        """Return the binomial loss, its gradient, the log-odds and the weighted residuals."""
        view = self.view
        kernel = (
            kernels.evaluate_binomial_by_rows
            if view.by_rows
            else kernels.evaluate_binomial_by_columns
        )
        log_odds = np.full(self.rows, b[0]) if offset is None else offset + b[0]
        w = _UNIT_WEIGHTS if weights is None else np.require(weights, float, ["C", "W"])
        residuals = np.empty(self.rows + kernels.RESIDUAL_PADDING)
        residuals[self.rows :] = 0

        # The kernel centres the columns but does not scale them, so the scale is applied to the
        # slopes going in, and to the gradient coming out.
        slopes = b[1:] * self.inverse_scale
        slope_gradient = np.zeros(self.width - 1)
        loss, intercept_gradient = kernel(
            view.flat, view.lead, self.centre, slopes, y, w, log_odds, residuals, slope_gradient
        )
        gradient = np.append(intercept_gradient, slope_gradient * self.inverse_scale)
        return loss, gradient, log_odds, residuals[: self.rows]

    def times(self, b: Array) -> Array:
        """Return X b, shape (k, rows)."""
        if len(b) == 1:  # the fused kernel gives the log-odds, whatever the outcomes
            _, _, log_odds, _ = self.fused(b[0], np.zeros(self.rows, np.uint8), None, None)
            return log_odds[None]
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
        """Return xᵀ c x for each row x, shape (rows,).

        With x = (1, t), that is tᵀ c₁₁ t + 2 c₀₁ t + c₀₀.
        """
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
        view = self.view
        strides = (view.lead, 1) if view.by_rows else (1, view.lead)
        kernels.write_standardised(
            view.flat, *strides, start, self.centre, self.inverse_scale, result
        )
        return result

    def array(self, rows: Rows) -> Array:
        """Return the chosen rows as a dense array, shape (chosen, width)."""
        values = self.values[rows]
        if isinstance(rows, slice) and rows.step is None:
            return self._materialise(rows.indices(self.rows)[0], len(values), float)
        return np.column_stack([np.ones(len(values)), (values - self.centre) * self.inverse_scale])
