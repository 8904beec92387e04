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

# Under AR(1), each row is paired with at most this many later rows of its cluster.
_NEIGHBOURS = 50

# The search for AR(1)'s α starts on a grid that is even in artanh α, between minus and plus this.
_GRID_REACH = 7

# The number of points in that grid, which puts them 0.1 apart.
_GRID_POINTS = 141

# This many halvings narrow the bracket around the best point to less than 1e-14.
_BISECTIONS = 45


@dataclass(frozen=True)
class WorkingCorrelation(ABC):
    """The correlation matrix R of a cluster's rows, as a function of one parameter α."""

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
        """Return α by least squares, from the results of `sum_pairs` for residuals that are scaled
        to a mean square of 1."""

    def find_least(self, largest: float) -> float:
        """Return the α at which the correlation matrix of a cluster of this size is singular."""
        return -1.0


class Exchangeable(WorkingCorrelation):
    """Any two rows have the correlation α. A weight counts copies of a row."""

    def bind_inverse(self, block: Block[Matrix]) -> Callable[[Array], Array]:
        """For a cluster of n rows, R⁻¹ = (I − 11ᵀ α / (1 + (n − 1)α)) / (1 − α)."""
        runs = Runs.of(block)
        shares = self.alpha / (1 + (runs.sums(block.w) - 1) * self.alpha)

        def solve(values: Array) -> Array:
            totals = np.add.reduceat(block.weighted(values), runs.starts, axis=1)
            shared = (shares * totals).repeat(runs.sizes, axis=1)
            return np.asarray((values - shared) / (1 - self.alpha))

        return solve

    def sum_pairs(self, residuals: Array, block: Block[Matrix]) -> Array:
        """A cluster has n(n − 1) ordered pairs, whose products add up to (Σ r)² − Σ r²."""
        runs = Runs.of(block)
        weights = block.w
        totals = runs.sums(weights * residuals)
        sizes = runs.sums(weights)
        return np.array([[totals @ totals - weights @ residuals**2], [sizes @ (sizes - 1)]])

    def estimate(self, sums: Array, counts: Array) -> float:
        return float(sums[0] / counts[0])

    def find_least(self, largest: float) -> float:
        return -1 / max(largest - 1, 1)


@dataclass(frozen=True)
class Autoregressive(WorkingCorrelation):
    """Rows k visits apart have the correlation αᵏ. `times` number the `visits` from 0."""

    visits: int = 0

    def bind_inverse(self, block: Block[Matrix]) -> Callable[[Array], Array]:
        """The series is Markov, so R⁻¹ = LᵀDL is tridiagonal.

        With ρ for a row's correlation with the row before, L forms the innovations v − ρ × the
        previous v. These are independent, and D has their precisions 1 / (1 − ρ²).
        """
        lags = self._find_lags(block, 1)
        rho = np.where(lags > 0, self.alpha**lags, 0)
        precisions = 1 / (1 - rho**2)

        def solve(values: Array) -> Array:
            result = values.copy()
            result[:, 1:] -= rho * values[:, :-1]  # L
            result[:, 1:] *= precisions  # D
            result[:, :-1] -= rho * result[:, 1:]  # Lᵀ
            return result

        return solve

    def _find_lags(self, block: Block[Matrix], apart: int) -> Array:
        """Return the number of visits from each row to the one `apart` rows later, shape (rows −
        apart,). It is 0 where the two are in different clusters."""
        times = np.asarray(block.times)
        groups = np.asarray(block.groups)
        return np.asarray((times[apart:] - times[:-apart]) * (groups[apart:] == groups[:-apart]))

    def sum_pairs(self, residuals: Array, block: Block[Matrix]) -> Array:
        totals = np.zeros((2, self.visits))
        for apart in range(1, min(Runs.of(block).sizes.max(), _NEIGHBOURS + 1)):
            lags = self._find_lags(block, apart)
            products = residuals[apart:] * residuals[:-apart]
            totals[0] += np.bincount(lags, products, minlength=self.visits)
            totals[1] += np.bincount(lags, minlength=self.visits)
        return totals[:, 1:]  # as lag 0 has collected the pairs from different clusters

    def estimate(self, sums: Array, counts: Array) -> float:
        """Minimise Σ (product − αᵏ)² over the pairs, where k is a pair's lag.

        But for a constant, that is Σ (count × α²ᵏ − 2 × sum × αᵏ) over the lags. It may have many
        minima, so a grid finds the best, and bisection on the derivative then refines it.
        """
        lags = np.flatnonzero(counts) + 1
        sums = sums[counts > 0]
        counts = counts[counts > 0]
        # The grid falls, so that α is positive where only even lags leave its sign open.
        grid = np.tanh(np.linspace(_GRID_REACH, -_GRID_REACH, _GRID_POINTS))
        powers = grid[:, None] ** lags
        best = int(np.argmin(powers**2 @ counts - 2 * powers @ sums))
        low = grid[min(best + 1, len(grid) - 1)]
        high = grid[max(best - 1, 0)]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            slope = (counts * middle**lags - sums) @ (lags * middle ** (lags - 1))
            if slope > 0:
                high = middle
            else:
                low = middle
        return float(low)
