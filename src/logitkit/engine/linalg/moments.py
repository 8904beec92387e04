"""Each column's range, mean and variance, in a form that can be merged across blocks."""

from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array

# Medians and spreads are kept for only this many parts, so that merging takes bounded memory.
_MAX_PARTS = 31
# The relative rounding error that is allowed in the variance of a column of zeros and ones.
_BINARY_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Moments:
    """Summary statistics by column.

    Attributes:
        weight: The sum of the rows' weights.
        low: The minimum, shape (columns,).
        high: The maximum, shape (columns,).
        mean: The weighted mean, shape (columns,).
        squares: The weighted sum of squares about the mean, shape (columns,).
        middles: For each of the first parts that were merged, the median of a sample of its rows,
            shape (parts, columns). Unlike the mean, it is robust to outliers.
        spreads: The median absolute deviation of the same samples, shape (parts, columns).
    """

    weight: float
    low: Array
    high: Array
    mean: Array
    squares: Array
    middles: Array
    spreads: Array

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together.

        This is the pairwise update of Chan, Golub and LeVeque (1979), which avoids cancellation.
        """
        weight = self.weight + other.weight
        share = other.weight / weight
        delta = other.mean - self.mean
        room = _MAX_PARTS - len(self.middles)
        return Moments(
            weight=weight,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            mean=self.mean + share * delta,
            squares=self.squares + other.squares + delta * delta * share * self.weight,
            middles=np.vstack([self.middles, other.middles[:room]]),
            spreads=np.vstack([self.spreads, other.spreads[:room]]),
        )

    def select(self, columns: Array) -> "Moments":
        """Return the moments of the chosen columns."""
        arrays = (self.low, self.high, self.mean, self.squares, self.middles, self.spreads)
        return Moments(self.weight, *(each[..., columns] for each in arrays))

    @property
    def sd(self) -> Array:
        """Return the standard deviation, with divisor n; exactly 0 for a constant column."""
        return np.where(self.low < self.high, np.sqrt(np.abs(self.squares) / self.weight), 0.0)

    @property
    def is_binary(self) -> Array:
        """Return whether each column has just the values 0 and 1.

        Between 0 and 1, only such a column has the greatest variance for its mean p, p(1 − p).
        """
        is_binary: Array = (self.low == 0) & (self.high == 1)
        p = self.mean[is_binary]
        variance = self.squares[is_binary] / self.weight
        is_binary[is_binary] = variance >= p * (1 - p) * (1 - _BINARY_TOLERANCE)
        return is_binary


def find_lower_median(values: Array) -> Array:
    """Return each column's lower median, shape (columns,), which is always one of its values."""
    if len(values) == 1:
        return np.asarray(values[0])
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])
