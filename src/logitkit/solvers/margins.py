"""How a direction in the parameters moves each row's log-odds of its own class against another.

Row i and another class c make a constraint, a = (e_y − e_c) ⊗ x, whose margin is a · direction.
A direction separates the classes if no margin is negative and some are positive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.source import Source
from logitkit.objective import rows
from logitkit.objective.likelihood import Likelihood

Normed = Block[tuple[Matrix, Array]]  # with 1 / the length of each row
Chooser = Callable[[Normed], Array]  # (classes, rows): which constraints
LOOSE = 1e-9  # a margin this small, between vectors of length 1, may be a tie


class Survey(NamedTuple):
    """Counts of constraints by the sign of their margin, and of rows with a positive one."""

    positive: int
    tied: int
    negative: int
    rows: int


@dataclass(frozen=True)
class _Lowest:
    margins: Array
    constraints: Array
    most: int

    def merge(self, other: "_Lowest") -> "_Lowest":
        margins = np.append(self.margins, other.margins)
        order = margins.argsort(kind="stable")[: self.most]
        return _Lowest(
            margins[order], np.vstack([self.constraints, other.constraints])[order], self.most
        )


class Margins:
    """`rounding` is the error that each of the solver's columns carries from its stored digits."""

    def __init__(self, likelihood: Likelihood, rounding: Array) -> None:
        self.likelihood, self.rounding = likelihood, rounding
        identity = np.diag(np.isin(np.arange(likelihood.width), likelihood.free).astype(float))
        self.blocks: Source[Normed] = likelihood.blocks.map(partial(_normed, identity))

    def _measure(self, direction: Array, tolerance: float) -> Callable[[Normed], Array]:
        b = self.likelihood.coefficients(direction / np.linalg.norm(direction))
        return partial(_margins, b, tolerance, float((np.abs(b) @ self.rounding).sum()))

    def survey(self, direction: Array, tolerance: float = LOOSE) -> Survey:
        return self.blocks.reduce(partial(_survey, self._measure(direction, tolerance)))

    def ties(self, direction: Array) -> Chooser:
        if not direction.any():
            return partial(_all, self.likelihood.classes)
        measure = self._measure(direction, LOOSE)
        return lambda block: measure(block) == 0

    def likely(self, theta: Array, least: float) -> Chooser:
        """Constraints whose other class has a weighted probability above `least`."""
        b = self.likelihood.coefficients(theta)

        def choose(block: Normed) -> Array:
            p = rows.probabilities(rows.log_odds(block.with_x(block.x[0]), b))
            return np.asarray((block.weighted(p) > least) & _all(len(p), block))

        return choose

    def gram(self, chosen: Chooser) -> Array:
        """Σ aaᵀ over the chosen constraints, each of a row scaled to length 1."""
        return self.likelihood.restricted(self.blocks.reduce(partial(_gram, chosen)))

    def total(self, chosen: Chooser, direction: Array | None = None) -> Array:
        """Σ a over the chosen constraints, each times its margin if a direction is given."""
        b = None if direction is None else self.likelihood.coefficients(direction)
        return self.likelihood.restricted(self.blocks.reduce(partial(_total, chosen, b)).ravel())

    def violated(self, direction: Array, most: int) -> Array:
        """The constraints with the most negative margins, as rows."""
        lowest = self.blocks.reduce(partial(_lowest, self._measure(direction, LOOSE), most))
        return lowest.constraints[:, self.likelihood.positions]


class Loose(NamedTuple):
    """Constraints as rows, with their log-odds; and the greatest variance of any row's log-odds."""

    constraints: Array
    log_odds: Array
    variance: float


def loosest(likelihood: Likelihood, theta: Array, covariance: Array, most: int) -> Loose:
    """The rows that would add most information, for least loss of likelihood, at even odds."""
    b, padded = likelihood.coefficients(theta), likelihood.padded(covariance)
    lowest, greatest = likelihood.blocks.reduce(partial(_loosest, b, padded, most))
    chosen = lowest.constraints
    return Loose(chosen[:, likelihood.positions], chosen[:, -1], max(greatest))


@np.errstate(all="ignore")
def _loosest(
    b: Array, covariance: Array, most: int, block: Block[Matrix]
) -> tuple[_Lowest, list[float]]:
    z = rows.with_reference(rows.log_odds(block, b))
    z, variance = z[block.y, np.arange(len(block.y))] - z, np.zeros_like(z)
    for j, later, of_pair in rows.pair_variances(block.x, covariance):
        variance[j] += of_pair * (block.y == later)
        variance[later] += of_pair * (block.y == j)
    price = z * z / (2 * variance) - np.log1p(block.weighted(variance) / 4) / 2
    other, at = np.nonzero((z > 3) & (price < 3))
    prices, first = np.unique(price[other, at], return_index=True)
    other, at = other[first[:most]], at[first[:most]]
    chosen = np.column_stack([_constraints(block.x, block.y, len(z), other, at), z[other, at]])
    return _Lowest(prices[:most], chosen, most), [float(variance.max(initial=0))]


def _constraints(x: Matrix, y: Array, classes: int, other: Array, at: Array) -> Array:
    sides = np.eye(classes)[:, 1:]
    products = (sides[y[at]] - sides[other])[:, :, None] * x.array(at)[:, None]
    return np.asarray(products.reshape(len(at), (classes - 1) * x.width))


def _normed(identity: Array, block: Block[Matrix]) -> Normed:
    lengths = np.sqrt(np.abs(block.x.quadratic(identity)))
    return block.with_x((block.x, 1 / np.where(lengths > 0, lengths, 1)))


def _all(classes: int, block: Normed) -> Array:
    return np.asarray(np.arange(classes)[:, None] != block.y)


def _raw(b: Array, block: Normed) -> Array:
    x, inverse = block.x
    z = rows.with_reference(x.times(b))
    return np.asarray((z[block.y, np.arange(x.rows)] - z) * inverse)


def _margins(b: Array, tolerance: float, rounding: float, block: Normed) -> Array:
    """(classes, rows), with ties at exactly 0, and NaN for a row's own class."""
    margins = _raw(b, block)
    margins[np.abs(margins) <= tolerance + rounding * block.x[1]] = 0
    return np.where(_all(len(margins), block), margins, np.nan)


def _survey(measure: Chooser, block: Normed) -> Survey:
    m = measure(block)
    return Survey(*(int(chosen.sum()) for chosen in (m > 0, m == 0, m < 0, (m > 0).any(axis=0))))


def _gram(chosen: Chooser, block: Normed) -> Array:
    x, inverse = block.x
    weights = chosen(block) * inverse**2
    own = ~_all(len(weights), block)
    return rows.information(
        x, len(weights), lambda j: own[j] * weights[j + 1 :] + own[j + 1 :] * weights[j]
    )


def _total(chosen: Chooser, b: Array | None, block: Normed) -> Array:
    x, inverse = block.x
    shares = chosen(block) * inverse * (1 if b is None else _raw(b, block))
    own = ~_all(len(shares), block)
    return x.transposed_times((own * shares.sum(axis=0) - shares)[1:])


def _lowest(measure: Chooser, most: int, block: Normed) -> _Lowest:
    (x, inverse), margins = block.x, measure(block)
    other, at = np.nonzero(margins < 0)
    values, first = np.unique(margins[other, at], return_index=True)  # equal rows count once
    other, at = other[first[:most]], at[first[:most]]
    constraints = _constraints(x, block.y, len(margins), other, at) * inverse[at, None]
    return _Lowest(values[:most], constraints, most)
