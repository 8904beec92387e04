"""The mean log-loss of all the blocks."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.source import Source
from logitkit.families import Family
from logitkit.objective import Point, Product


@dataclass(frozen=True)
class Likelihood:
    """The parameters are each predictor's coefficients of the `free` columns, then the extras.

    `weight` is the sum of the weights of the `rows`, and `size` the count of the numbers stored.
    """

    blocks: Source[Block[Matrix]]
    family: Family
    weight: float
    free: Array
    column_magnitudes: Array
    size: int
    rows: int

    exact_hessian = True
    lasso = None

    @property
    def width(self) -> int:
        return len(self.column_magnitudes)

    @cached_property
    def _all_magnitudes(self) -> Array:
        return np.concatenate(
            [*[self.column_magnitudes] * self.family.predictors, np.ones(len(self.family.extras))]
        )

    @cached_property
    def positions(self) -> Array:
        """Where the parameters are among those of all the columns."""
        count = self.family.predictors
        by_column = self.free + self.width * np.arange(count)[:, None]
        return np.append(by_column, np.arange(count * self.width, len(self._all_magnitudes)))

    @cached_property
    def magnitudes(self) -> Array:
        return self._all_magnitudes.take(self.positions)

    @property
    def hessian_cost(self) -> float:
        sides = self.family.predictors + 1
        if not self.blocks.in_memory or self.size * len(self.positions) * sides < 2e6:
            return 0  # a pass costs more than any arithmetic that is done in it
        factoring = len(self.positions) ** 3 / (40 * self.size * sides)
        return sides / 2 * (4 + self.size / self.rows / 24) + factoring

    def unpacked(self, theta: Array) -> tuple[Family, Array]:
        """The family with these extras, and the coefficients of all the columns."""
        full, size = np.zeros(len(self._all_magnitudes)), self.family.predictors * self.width
        full[self.positions] = theta
        return self.family.at(full[size:]), full[:size].reshape(-1, self.width)

    def restricted(self, values: Array) -> Array:
        """The parameters' part of a gradient or a Hessian."""
        if len(self.free) == self.width:
            return values
        return values[np.ix_(*[self.positions] * values.ndim)]

    def padded(self, covariance: Array) -> Array:
        """The parameters' covariance, with zeros for the other columns."""
        if len(self.free) == self.width:
            return covariance
        full = np.zeros((len(self._all_magnitudes),) * 2)
        full[np.ix_(self.positions, self.positions)] = covariance
        return full

    def at(self, theta: Array, hessian: bool = False, expected: bool = False) -> Point:
        family, b = self.unpacked(theta)
        loss, gradient, curvature = self.blocks.reduce(partial(family.sums, b, hessian, expected))
        curvature = None if curvature is None else self.restricted(curvature) / self.weight
        return Point(theta, loss / self.weight, self.restricted(gradient) / self.weight, curvature)

    def product(self, theta: Array) -> Product:
        """The Hessian, unwritten. Its `diagonal` has a row for every class, the first included."""
        family, b = self.unpacked(theta)
        products = self.blocks.map(lambda block: block.with_x(family.product(b, block)))

        def times(v: Array) -> Array:
            along, change = self.unpacked(v)
            total = products.reduce(lambda block: block.x[0](change, along.extras))
            return self.restricted(total) / self.weight

        at = self.positions[: len(self.free) + len(family.extras)]
        diagonals = products.reduce(lambda block: block.x[1]())[:, at] / self.weight
        return Product(times, np.broadcast_to(diagonals, (family.predictors + 1, len(at))))
