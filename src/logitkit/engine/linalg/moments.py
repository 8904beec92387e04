"""Each column's range, mean and variance, in a form that can be merged across blocks."""

from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array


@dataclass(frozen=True)
class Moments:
    """Summary statistics by column. `squares` is the weighted sum of squares about the mean.

    `middles` and `spreads` have one row for each merged part, up to 31: the median and the median
    absolute deviation of a sample of that part's rows. They are robust to outliers.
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
        share, delta = other.weight / weight, other.mean - self.mean
        return Moments(
            weight,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + share * delta,
            self.squares + other.squares + delta * delta * share * self.weight,
            np.vstack([self.middles, other.middles[: 31 - len(self.middles)]]),
            np.vstack([self.spreads, other.spreads[: 31 - len(self.spreads)]]),
        )

    def select(self, columns: Array) -> "Moments":
        """Return the moments of the chosen columns."""
        arrays = (self.low, self.high, self.mean, self.squares, self.middles, self.spreads)
        return Moments(self.weight, *(each[..., columns] for each in arrays))

    @property
    def sd(self) -> Array:
        """Return the standard deviation, with divisor n; exactly 0 for a constant column."""
        return np.where(self.low < self.high, np.sqrt(np.abs(self.squares) / self.weight), 0.0)


def find_lower_median(values: Array) -> Array:
    """Return each column's lower median, shape (columns,), which is always one of its values."""
    return np.asarray(values[0] if len(values) == 1 else np.sort(values, 0)[(len(values) - 1) // 2])
