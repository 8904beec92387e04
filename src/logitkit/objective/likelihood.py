"""The mean log-loss of all the blocks."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.source import Source
from logitkit.objective import Point, Product, rows


@dataclass(frozen=True)
class Likelihood:
    """The parameters are the coefficients of the `free` columns, for each class but the first.

    `weight` is the sum of the weights of the `rows`, and `size` the count of the numbers stored.
    """

    blocks: Source[Block[Matrix]]
    classes: int
    weight: float
    free: Array
    column_reach: Array
    size: int
    rows: int

    exact_hessian = True
    lasso = None

    @property
    def width(self) -> int:
        return len(self.column_reach)

    @cached_property
    def positions(self) -> Array:
        """Where the parameters are among the coefficients of all columns."""
        return (self.free + self.width * np.arange(self.classes - 1)[:, None]).ravel()

    @cached_property
    def reach(self) -> Array:
        return self.column_reach.take(self.positions % self.width)

    @property
    def hessian_cost(self) -> float:
        if not self.blocks.in_memory or self.size * len(self.positions) * self.classes < 2e6:
            return 0  # a pass costs more than any arithmetic that is done in it
        factoring = len(self.positions) ** 3 / (40 * self.size * self.classes)
        return self.classes / 2 * (4 + self.size / self.rows / 24) + factoring

    def coefficients(self, theta: Array) -> Array:
        full = np.zeros((self.classes - 1, self.width))
        full.reshape(-1)[self.positions] = theta
        return full

    def restricted(self, values: Array) -> Array:
        """The parameters' part of a gradient or a Hessian."""
        if len(self.free) == self.width:
            return values
        return values[np.ix_(*[self.positions] * values.ndim)]

    def padded(self, covariance: Array) -> Array:
        """The parameters' covariance, with zeros for the other columns."""
        full = np.zeros(((self.classes - 1) * self.width,) * 2)
        full[np.ix_(self.positions, self.positions)] = covariance
        return full

    def at(self, theta: Array, hessian: bool = False) -> Point:
        loss, gradient, curvature = self.blocks.reduce(
            partial(_sums, self.coefficients(theta), hessian)
        )
        gradient = self.restricted(gradient.reshape(-1)) / self.weight
        curvature = None if curvature is None else self.restricted(curvature) / self.weight
        return Point(theta, loss / self.weight, gradient, curvature)

    def product(self, theta: Array) -> Product:
        """The Hessian, unwritten. Its `diagonal` has a row for every class, the first included."""
        curved = self.blocks.map(partial(_with_probabilities, self.coefficients(theta)))

        def times(v: Array) -> Array:
            total = curved.reduce(partial(_hessian_times, self.coefficients(v)))
            return self.restricted(total.reshape(-1)) / self.weight

        diagonals = np.broadcast_to(curved.reduce(_diagonals), (self.classes, self.width))
        return Product(times, diagonals[:, self.free] / self.weight)


@np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
def _sums(b: Array, hessian: bool, block: Block[Matrix]) -> tuple[float, Array, Array | None]:
    if len(b) == 1 and block.x.fuses:
        loss, gradient, z, _ = block.x.fused(b[0], block.y, block.weights, block.offset)
        z = z[None]
    else:
        z = rows.log_odds(block, b)
        losses, residuals = rows.losses(z, block.y)
        loss = block.weighted(losses).sum()
        gradient = block.x.transposed_times(block.weighted(residuals))
    if not hessian:
        return float(loss), gradient, None
    pairs = rows.pair_weights(rows.probabilities(z), block.weights)
    return float(loss), gradient, rows.information(block.x, len(b) + 1, pairs)


Curved = Block[tuple[Matrix, Array]]


def _with_probabilities(b: Array, block: Block[Matrix]) -> Curved:
    return block.with_x((block.x, rows.probabilities(rows.log_odds(block, b))))


def _hessian_times(v: Array, block: Curved) -> Array:
    x, p = block.x
    change = x.times(v)
    relative = change * p[0] if len(v) == 1 else change - (p[1:] * change).sum(axis=0)
    return x.transposed_times(block.weighted(p[1:] * relative))


def _diagonals(block: Curved) -> Array:
    x, p = block.x
    return x.gram_diagonals(block.weighted(p[:1] * p[1:] if len(p) == 2 else p * (1 - p)))
