"""How a direction in the parameters moves each of the rows' constraints.

A *constraint* is a vector a, such that a row's observed class grows more likely as a · θ rises. In
a binary model it is the row x itself for an event, and −x for a non-event. With more classes a row
has several, such as one against each other class. Each has its *slot*, so an array with a value for
every constraint has shape (slots, rows).

The *margin* of a constraint along a direction d is a · d / (‖x‖ ‖d‖). The constraint is *tied* if
its margin is 0. A direction separates the classes if no margin is negative and some are positive
(Albert and Anderson, 1984).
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

LOOSE_TIE = 1e-9  # a margin this small may be a tie


class NormedMatrix(NamedTuple):
    """A block's design matrix, with what scales its rows to a length of 1.

    Attributes:
        matrix: The design matrix.
        inverse_lengths: 1 / ‖x‖ over the free columns, or 1 for a row of zeros, shape (rows,).
    """

    matrix: Matrix
    inverse_lengths: Array


NormedBlock = Block[NormedMatrix]
# A function that gives a number or a flag for each of a block's constraints, shape (slots, rows).
ByConstraint = Callable[[NormedBlock], Array]


class SignCounts(NamedTuple):
    """Counts of the constraints by the sign of their margin.

    Attributes:
        positive: The constraints that the direction raises.
        tied: Those that it leaves unchanged.
        negative: Those that it lowers.
        rows: The rows that have at least one positive margin.
    """

    positive: int
    tied: int
    negative: int
    rows: int


@dataclass(frozen=True)
class _Shortlist:
    """The constraints that have the lowest values of some measure. Blocks' shortlists merge.

    Attributes:
        values: The measure, in ascending order, shape (listed,).
        constraints: The constraints' vectors, shape (listed, parameters of all the columns).
        capacity: The most constraints to list.
    """

    values: Array
    constraints: Array
    capacity: int

    @classmethod
    def of(
        cls, values: Array, eligible: Array, capacity: int, response: Response, x: Matrix, y: Array
    ) -> tuple["_Shortlist", Array, Array]:
        """Return a block's shortlist, and the slot and the row of each constraint on it.

        `values` and the mask `eligible` have shape (slots, rows). Constraints with equal values
        are listed once, so that copies of one row cannot fill the list.
        """
        slots, rows = np.nonzero(eligible)
        ascending, first_places = np.unique(values[slots, rows], return_index=True)
        listed = first_places[:capacity]
        slots, rows = slots[listed], rows[listed]
        # The chain rule gives a constraint's vector from a share of 1 in its slot and 0 in others.
        shares = np.eye(len(values))[:, slots]
        scores = response.constraint_scores(shares, y[rows])
        constraints = response.row_gradients(scores, x.array(rows))
        return cls(ascending[:capacity], constraints, capacity), slots, rows

    def merge(self, other: "_Shortlist") -> "_Shortlist":
        """Return the shortlist of both sets of rows together."""
        values = np.append(self.values, other.values)
        constraints = np.vstack([self.constraints, other.constraints])
        listed = values.argsort(kind="stable")[: self.capacity]
        return _Shortlist(values[listed], constraints[listed], self.capacity)


class Margins:
    """Counts, sums and lists of a likelihood's constraints. Each takes one pass over the rows.

    Attributes:
        likelihood: The likelihood whose rows make the constraints.
        rounding: The error that each of the solver's columns carries from its stored digits,
            shape (columns,).
        blocks: The likelihood's blocks, with the lengths of their rows.
    """

    def __init__(self, likelihood: Likelihood, rounding: Array) -> None:
        self.likelihood = likelihood
        self.rounding = rounding
        is_free = np.isin(np.arange(likelihood.width), likelihood.free)
        attach_lengths = partial(_attach_lengths, np.diag(is_free.astype(float)))
        self.blocks: Source[NormedBlock] = likelihood.blocks.map(attach_lengths)

    def _bind_margins(self, direction: Array, tolerance: float) -> ByConstraint:
        """Return the function that gives a block's margins along `direction`, with ties at 0.

        A margin is a tie if it is within `tolerance` of 0, beyond what the rounding of the stored
        data could explain. That is Σ |bⱼ| roundingⱼ in a · d, and so is divided by ‖x‖ too.
        """
        unit_direction = direction / (np.linalg.norm(direction) or 1)
        response, coefficients = self.likelihood.unpack(unit_direction)
        rounding = float((np.abs(coefficients) @ self.rounding).sum())

        def compute_margins(block: NormedBlock) -> Array:
            margins = _compute_margins(response, coefficients, block)
            margins[np.abs(margins) <= tolerance + rounding * block.x.inverse_lengths] = 0
            return margins

        return compute_margins

    def signs(self, direction: Array, tolerance: float = LOOSE_TIE) -> SignCounts:
        """Return the counts of the constraints that a direction raises, lowers and leaves tied."""
        return self.blocks.reduce(partial(_count_signs, self._bind_margins(direction, tolerance)))

    def select_tied(self, direction: Array) -> ByConstraint:
        """Return the function that flags the constraints that a direction leaves tied."""
        compute_margins = self._bind_margins(direction, LOOSE_TIE)
        return lambda block: compute_margins(block) == 0

    def select_heavy(self, theta: Array, threshold: float) -> ByConstraint:
        """Return the function that flags the constraints that weigh above `threshold` at `theta`.

        A constraint's weight in the gradient is its row's weight, times the fitted probability of
        the outcomes that it rules out.
        """
        response, coefficients = self.likelihood.unpack(theta)

        def is_heavy(block: NormedBlock) -> Array:
            log_odds = compute_log_odds(block.with_x(block.x.matrix), coefficients)
            weights = block.weighted(response.constraint_weights(log_odds, block.y))
            return np.asarray(weights > threshold)

        return is_heavy

    def compute_gram(self, is_selected: ByConstraint) -> Array:
        """Return Σ aaᵀ / ‖x‖² over the selected constraints, shape (parameters, parameters).

        Its null space holds the directions that leave all of those constraints tied.
        """
        response = self.likelihood.response

        def sum_block(block: NormedBlock) -> Array:
            weights = is_selected(block) * block.x.inverse_lengths**2
            return response.constraint_gram(weights, block.x.matrix, block.y)

        return self.likelihood.restrict(self.blocks.reduce(sum_block))

    def sum_constraints(self, is_selected: ByConstraint, direction: Array | None = None) -> Array:
        """Return Σ a / ‖x‖ over the selected constraints, shape (parameters,).

        With a `direction` d, each term is multiplied by a · d / ‖x‖. The sum is then the Gram
        matrix times d, but computed row by row, which loses fewer digits.
        """
        response = self.likelihood.response
        unpacked = None if direction is None else self.likelihood.unpack(direction)

        def sum_block(block: NormedBlock) -> Array:
            factors = 1 if unpacked is None else _compute_margins(*unpacked, block)
            shares = np.where(is_selected(block), factors, 0) * block.x.inverse_lengths
            return response.gradient(response.constraint_scores(shares, block.y), block.x.matrix)

        return self.likelihood.restrict(self.blocks.reduce(sum_block))

    def find_violated(self, direction: Array, count: int) -> Array:
        """Return up to `count` constraints with the most negative margins, as unscaled rows."""
        response = self.likelihood.response
        compute_margins = self._bind_margins(direction, LOOSE_TIE)

        def list_block(block: NormedBlock) -> _Shortlist:
            margins = compute_margins(block)
            shortlist, _, _ = _Shortlist.of(
                values=margins,
                eligible=margins < 0,
                capacity=count,
                response=response,
                x=block.x.matrix,
                y=block.y,
            )
            return shortlist

        return self.blocks.reduce(list_block).constraints[:, self.likelihood.positions]


def _attach_lengths(free_diagonal: Array, block: Block[Matrix]) -> NormedBlock:
    """Return the block with its rows' lengths, which are √(xᵀDx) for D with 1 at free columns."""
    lengths = np.sqrt(np.abs(block.x.quadratic(free_diagonal)))
    return block.with_x(NormedMatrix(block.x, 1 / np.where(lengths > 0, lengths, 1)))


def _compute_margins(response: Response, coefficients: Array, block: NormedBlock) -> Array:
    """Return a · d / ‖x‖ for each constraint. An offset plays no part in a direction."""
    matrix, inverse_lengths = block.x
    return np.asarray(response.margins(matrix.times(coefficients), block.y) * inverse_lengths)


def _count_signs(compute_margins: ByConstraint, block: NormedBlock) -> SignCounts:
    """Count a block's margins by sign. An unused slot has NaN, and so is in none of the counts."""
    margins = compute_margins(block)
    is_positive = margins > 0
    return SignCounts(
        positive=int(is_positive.sum()),
        tied=int((margins == 0).sum()),
        negative=int((margins < 0).sum()),
        rows=int(is_positive.any(axis=0).sum()),
    )


_FAR_FROM_EVEN = 3  # log-odds above which moving a constraint to even odds is a real change
_HIGHEST_PRICE = 3  # the greatest net loss of penalised log-likelihood that is worth a try


class UncertainConstraints(NamedTuple):
    """Constraints that are far from even odds, but could cheaply be moved there.

    Attributes:
        constraints: Their vectors, cheapest first, shape (listed, parameters).
        log_odds: Their values a · θ, with any offset, shape (listed,).
        greatest_variance: The greatest variance of a · θ among all constraints, listed or not.
    """

    constraints: Array
    log_odds: Array
    greatest_variance: float


def find_least_certain(
    likelihood: Likelihood, theta: Array, covariance: Array, count: int
) -> UncertainConstraints:
    """Return up to `count` constraints near whose even odds Firth's objective may peak again.

    Take a constraint with log-odds z, variance v and row weight w. Moving it to even odds lowers
    the log-likelihood by about z² / 2v. There it adds w aaᵀ / 4 to the information, which raises
    Firth's term, ½ log det I, by ½ log(1 + wv / 4). Its price is the loss less the gain.
    """
    likelihood = likelihood.by_rows
    fixed_effects = len(likelihood.positions)  # any random effects' parameters come after these
    response, coefficients = likelihood.unpack(theta[:fixed_effects])
    full_covariance = likelihood.pad(covariance[:fixed_effects, :fixed_effects])

    def list_block(block: Block[Matrix]) -> tuple[_Shortlist, list[float]]:
        log_odds = response.margins(compute_log_odds(block, coefficients), block.y)
        variances = response.constraint_variances(full_covariance, block.x, block.y)
        with np.errstate(all="ignore"):
            likelihood_loss = log_odds * log_odds / (2 * variances)
            prices = likelihood_loss - np.log1p(block.weighted(variances) / 4) / 2
        cheapest, slots, rows = _Shortlist.of(
            values=prices,
            eligible=(log_odds > _FAR_FROM_EVEN) & (prices < _HIGHEST_PRICE),
            capacity=count,
            response=response,
            x=block.x,
            y=block.y,
        )
        # The log-odds ride in a last column, so that merging keeps them with their constraints.
        with_log_odds = np.column_stack([cheapest.constraints, log_odds[slots, rows]])
        # Numbers would merge by adding up, so the greatest variance goes in a list.
        return _Shortlist(cheapest.values, with_log_odds, count), [float(variances.max(initial=0))]

    cheapest, greatest_variances = likelihood.blocks.reduce(list_block)
    constraints = cheapest.constraints[:, likelihood.positions]
    return UncertainConstraints(
        constraints=np.pad(constraints, ((0, 0), (0, len(theta) - fixed_effects))),
        log_odds=cheapest.constraints[:, -1],
        greatest_variance=max(greatest_variances),
    )
