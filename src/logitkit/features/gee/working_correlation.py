"""Working correlations within a cluster, estimated from residuals as R's geepack does (Yan and
Fine, 2004). Blocks hold whole clusters, in the order of their `times`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix

_NEIGHBOURS = 50  # later rows of a cluster, with which each row is paired under AR(1)


@dataclass(frozen=True)
class WorkingCorrelation(ABC):
    alpha: float = 0.0

    @abstractmethod
    def bind_inverse(self, block: Block[Matrix]) -> Callable[[Array], Array]:
        """Return the function that multiplies each row of an array, (any, rows), by R⁻¹."""

    @abstractmethod
    def sum_pairs(self, residuals: Array, block: Block[Matrix]) -> Array:
        """Return the sums of the products of residuals within a cluster, and the counts of those
        pairs, shape (2, lags)."""

    @abstractmethod
    def estimate(self, sums: Array, counts: Array) -> float:
        """Return α by least squares, from the pairs of residuals whose mean square is 1."""

    def find_least(self, largest: float) -> float:
        """Return the α at which the correlation matrix of a cluster of this size is singular."""
        return -1.0


class Exchangeable(WorkingCorrelation):
    """Any two rows have the correlation α. A weight counts copies of a row."""

    def bind_inverse(self, block: Block[Matrix]) -> Callable[[Array], Array]:
        runs = Runs.of(block)
        shares = self.alpha / (1 + (runs.sums(block.w) - 1) * self.alpha)

        def solve(values: Array) -> Array:
            totals = np.add.reduceat(block.weighted(values), runs.starts, axis=1)
            shared = (shares * totals).repeat(runs.sizes, axis=1)
            return np.asarray((values - shared) / (1 - self.alpha))

        return solve

    def sum_pairs(self, residuals: Array, block: Block[Matrix]) -> Array:
        runs, w = Runs.of(block), block.w
        totals, sizes = runs.sums(w * residuals), runs.sums(w)
        return np.array([[totals @ totals - w @ residuals**2], [sizes @ (sizes - 1)]])

    def estimate(self, sums: Array, counts: Array) -> float:
        return float(sums[0] / counts[0])

    def find_least(self, largest: float) -> float:
        return -1 / max(largest - 1, 1)


@dataclass(frozen=True)
class Autoregressive(WorkingCorrelation):
    """Rows k visits apart have the correlation αᵏ. `times` number the `visits` from 0."""

    visits: int = 0

    def bind_inverse(self, block: Block[Matrix]) -> Callable[[Array], Array]:
        """The inverse is tridiagonal, as the series is Markov."""
        lags = self._find_lags(block, 1)
        previous = np.where(lags > 0, self.alpha**lags, 0)  # each row's correlation with the last
        precision = 1 / (1 - previous**2)

        def solve(values: Array) -> Array:
            innovations = values.copy()
            innovations[:, 1:] -= previous * values[:, :-1]
            innovations[:, 1:] *= precision
            innovations[:, :-1] -= previous * innovations[:, 1:]
            return innovations

        return solve

    def _find_lags(self, block: Block[Matrix], apart: int) -> Array:
        """Return the visits between rows that are so far `apart`; 0 where their clusters differ."""
        times, groups = np.asarray(block.times), np.asarray(block.groups)
        return np.asarray((times[apart:] - times[:-apart]) * (groups[apart:] == groups[:-apart]))

    def sum_pairs(self, residuals: Array, block: Block[Matrix]) -> Array:
        totals = np.zeros((2, self.visits))
        for apart in range(1, min(Runs.of(block).sizes.max(), _NEIGHBOURS + 1)):
            lags, products = self._find_lags(block, apart), residuals[apart:] * residuals[:-apart]
            totals += [np.bincount(lags, each, self.visits) for each in (products, None)]
        return totals[:, 1:]

    def estimate(self, sums: Array, counts: Array) -> float:
        lags, sums, counts = np.flatnonzero(counts) + 1, sums[counts > 0], counts[counts > 0]
        grid = np.tanh(np.linspace(7, -7, 141))
        powers = grid[:, None] ** lags
        best = int(np.argmin(powers**2 @ counts - 2 * powers @ sums))
        low, high = grid[min(best + 1, len(grid) - 1)], grid[max(best - 1, 0)]
        for _ in range(45):  # bisect the derivative
            middle = (low + high) / 2
            rising = (counts * middle**lags - sums) @ (lags * middle ** (lags - 1)) > 0
            low, high = (low, middle) if rising else (middle, high)
        return float(low)
