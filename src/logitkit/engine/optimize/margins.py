"""How a direction in the parameters moves each of the rows' constraints.

The margin of a constraint a is a · direction, with both scaled to a length of about 1. A direction
separates the classes if no margin is negative and some are positive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import compute_log_odds

Normed = Block[tuple[Matrix, Array]]  # with 1 / the length of each row
ByConstraint = Callable[[Normed], Array]  # (slots, rows)
LOOSE = 1e-9  # a margin this small may be a tie


class Signs(NamedTuple):
    """Counts of constraints by the sign of their margin, and of rows with a positive one."""

    positive: int
    tied: int
    negative: int
    rows: int


@dataclass(frozen=True)
class _Lowest:
    """The constraints, as rows, that have the least of some value."""

    values: Array
    constraints: Array
    most: int

    @classmethod
    def of(
        cls, values: Array, chosen: Array, most: int, response: Response, x: Matrix, y: Array
    ) -> tuple["_Lowest", Array, Array]:
        """Also gives each one's slot and row. Equal rows count once."""
        slot, at = np.nonzero(chosen)
        least, first = np.unique(values[slot, at], return_index=True)
        slot, at = slot[first[:most]], at[first[:most]]
        scores = response.constraint_scores(np.eye(len(values))[:, slot], y[at])
        return cls(least[:most], response.row_gradients(scores, x.array(at)), most), slot, at

    def merge(self, other: "_Lowest") -> "_Lowest":
        values = np.append(self.values, other.values)
        order = values.argsort(kind="stable")[: self.most]
        return _Lowest(
            values[order], np.vstack([self.constraints, other.constraints])[order], self.most
        )


class Margins:
    """`rounding` is the error that each of the solver's columns carries from its stored digits."""

    def __init__(self, likelihood: Likelihood, rounding: Array) -> None:
        self.likelihood, self.rounding = likelihood, rounding
        identity = np.diag(np.isin(np.arange(likelihood.width), likelihood.free).astype(float))
        self.blocks: Source[Normed] = likelihood.blocks.map(partial(_attach_norms, identity))

    def _along(self, direction: Array, tolerance: float) -> ByConstraint:
        """Return the margins, with ties at exactly 0."""
        response, b = self.likelihood.unpack(direction / (np.linalg.norm(direction) or 1))
        rounding = float((np.abs(b) @ self.rounding).sum())

        def margins(block: Normed) -> Array:
            values = _compute_margins(response, b, block)
            values[np.abs(values) <= tolerance + rounding * block.x[1]] = 0
            return values

        return margins

    def signs(self, direction: Array, tolerance: float = LOOSE) -> Signs:
        """Return the counts of the constraints that a direction raises, lowers and leaves tied."""
        return self.blocks.reduce(partial(_count_signs, self._along(direction, tolerance)))

    def ties(self, direction: Array) -> ByConstraint:
        """Return the function that picks the constraints that a direction leaves tied."""
        margins = self._along(direction, LOOSE)
        return lambda block: margins(block) == 0

    def likely(self, theta: Array, least: float) -> ByConstraint:
        """Return the function that picks the constraints whose weight in the gradient is above
        `least`."""
        response, b = self.likelihood.unpack(theta)

        def chosen(block: Normed) -> Array:
            z = compute_log_odds(block.with_x(block.x[0]), b)
            return np.asarray(block.weighted(response.constraint_weights(z, block.y)) > least)

        return chosen

    def gram(self, chosen: ByConstraint) -> Array:
        """Return Σ aaᵀ over the chosen constraints, shape (parameters, parameters)."""
        response = self.likelihood.response

        def of(block: Normed) -> Array:
            return response.constraint_gram(chosen(block) * block.x[1] ** 2, block.x[0], block.y)

        return self.likelihood.restrict(self.blocks.reduce(of))

    def total(self, chosen: ByConstraint, direction: Array | None = None) -> Array:
        """Return the sum of the chosen constraints' vectors, each times its margin if a direction
        is given."""
        response = self.likelihood.response
        along = None if direction is None else self.likelihood.unpack(direction)

        def of(block: Normed) -> Array:
            shares = (
                np.where(chosen(block), _compute_margins(*along, block) if along else 1, 0)
                * block.x[1]
            )
            return response.gradient(response.constraint_scores(shares, block.y), block.x[0])

        return self.likelihood.restrict(self.blocks.reduce(of))

    def violated(self, direction: Array, most: int) -> Array:
        """Return the constraints with the most negative margins, as rows of any length."""
        response, margins = self.likelihood.response, self._along(direction, LOOSE)

        def of(block: Normed) -> _Lowest:
            values = margins(block)
            return _Lowest.of(values, values < 0, most, response, block.x[0], block.y)[0]

        return self.blocks.reduce(of).constraints[:, self.likelihood.positions]


def _attach_norms(identity: Array, block: Block[Matrix]) -> Normed:
    lengths = np.sqrt(np.abs(block.x.quadratic(identity)))
    return block.with_x((block.x, 1 / np.where(lengths > 0, lengths, 1)))


def _compute_margins(response: Response, b: Array, block: Normed) -> Array:
    x, inverse = block.x
    return np.asarray(response.margins(x.times(b), block.y) * inverse)


def _count_signs(margins: ByConstraint, block: Normed) -> Signs:
    m = margins(block)
    return Signs(*(int(chosen.sum()) for chosen in (m > 0, m == 0, m < 0, (m > 0).any(axis=0))))


def find_least_certain(
    likelihood: Likelihood, theta: Array, covariance: Array, most: int
) -> tuple[Array, Array, float]:
    """Return the constraints that would add most information at even odds, for least loss of
    likelihood.

    Gives them as rows, their log-odds, and the greatest variance of any constraint.
    """
    likelihood = likelihood.by_rows
    count = len(likelihood.positions)
    (response, b) = likelihood.unpack(theta[:count])
    padded = likelihood.pad(covariance[:count, :count])

    def of(block: Block[Matrix]) -> tuple[_Lowest, list[float]]:
        z = response.margins(compute_log_odds(block, b), block.y)
        variance = response.constraint_variances(padded, block.x, block.y)
        with np.errstate(all="ignore"):
            price = z * z / (2 * variance) - np.log1p(block.weighted(variance) / 4) / 2
        lowest, slot, at = _Lowest.of(
            price, (z > 3) & (price < 3), most, response, block.x, block.y
        )
        with_log_odds = np.column_stack([lowest.constraints, z[slot, at]])
        return _Lowest(lowest.values, with_log_odds, most), [float(variance.max(initial=0))]

    lowest, greatest = likelihood.blocks.reduce(of)
    rows = np.pad(lowest.constraints[:, likelihood.positions], ((0, 0), (0, len(theta) - count)))
    return rows, lowest.constraints[:, -1], max(greatest)
