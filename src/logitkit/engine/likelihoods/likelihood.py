"""The mean negative log-likelihood of a response over blocks of rows.

Parameters are laid out in two ways. The *full* layout has each predictor's coefficients of every
column, and then the rest of the `Parameters`. Blocks compute their gradients and Hessians in it. A
solver's `theta` leaves out the columns that are not free. `split` and `pad` go from the solver's
layout to the full one, and `select` and `restrict` go back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.meter import Meter
from logitkit.engine.likelihoods.parameters import Parameters
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import Sums

T = TypeVar("T")
# A function of one block. It holds no rows itself, so that it can be sent to a worker.
OfBlock = Callable[[Block[Matrix]], T]

# A model of the cost of a Hessian, counted in gradients.
_NEGLIGIBLE_HESSIAN_WORK = 2e6  # multiplications that cost less than the calls of a pass do
_LEAST_GRAM_COST = 4  # a Gram matrix costs this many binary gradients,
_ROW_LENGTH_PER_GRADIENT = 24  # and one more for each this many numbers stored in a row
_FACTORING_SPEED = 40  # factoring takes as long as parameters³ / this of a gradient's products

_MOST_MAGNITUDE = 1e4  # the greatest value in any column of a copy in float32
_PADDING_ROWS = 10  # the rows that are added to a column's sum of squares, for a rough leverage,
_LEAST_PADDING = 1e-3  # and the least value that they have, so that its inverse fits in float32


@dataclass(frozen=True)
class Likelihood(ABC):
    """A response, with the dependence between rows. It is an `Objective`.

    Attributes:
        blocks: The rows, in the solver's columns.
        response: The distribution of a row's outcome.
        weight: The sum of the rows' weights, by which the loss is divided.
        free: The indexes of the columns that are fitted. The intercept's column is 0.
        column_magnitudes: The greatest absolute value in each column, free or not: (columns,).
        size: The count of the numbers that the blocks' matrices store.
        rows: The number of rows.
        dense: Whether at least half of the matrices' cells are stored.
        ties: For a `Tied` likelihood, the matrix that turns its parameters into coefficients.
        meter: The count of the work that is done on these rows.
    """

    blocks: Source[Block[Matrix]]
    response: Response
    weight: float
    free: Array
    column_magnitudes: Array
    size: int
    rows: int
    dense: bool = True
    ties: Array | None = field(default=None, kw_only=True)
    meter: Meter = field(default_factory=Meter, kw_only=True)

    exact_hessian = True
    kinks = None

    @abstractmethod
    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        """Return the function that gives a block's loss, gradient and any Hessian at `theta`.

        If `expected`, the Hessian is Fisher's information, and otherwise the observed information.
        """

    @abstractmethod
    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        """Return the function that gives a block's scores at `theta`, for unit weights.

        Where rows depend on each other, the scores of a group's rows add up to that group's.
        """

    def bind_jeffreys(self, theta: Array, covariance: Array) -> OfBlock[tuple[Array, Array | None]]:
        """Return the function that gives a block's part in the derivatives of Firth's penalty.

        `covariance` is the inverse of the information, in the full layout.
        """
        response, coefficients = self.unpack(theta)
        return partial(response.jeffreys, coefficients, covariance)

    @property
    def random_effects(self) -> int:
        """Return the count of the parameters of the random effects' covariance."""
        return 0

    @property
    def ancillary(self) -> int:
        """Return the count of the parameters that belong to no column."""
        return len(self.response.thresholds) + self.random_effects

    @property
    def width(self) -> int:
        """Return the count of the columns, free or not, with the intercept's."""
        return len(self.column_magnitudes)

    @cached_property
    def _all_magnitudes(self) -> Array:
        """Return the magnitudes in the full layout. A parameter with no column has 1."""
        by_predictor = [self.column_magnitudes] * self.response.predictors
        return np.concatenate([*by_predictor, np.ones(self.ancillary)])

    @cached_property
    def positions(self) -> Array:
        """Return the index of each of the solver's parameters in the full layout."""
        predictors = self.response.predictors
        of_coefficients = self.free + self.width * np.arange(predictors)[:, None]
        of_ancillary = np.arange(predictors * self.width, len(self._all_magnitudes))
        return np.append(of_coefficients, of_ancillary)

    @cached_property
    def magnitudes(self) -> Array:
        return self._all_magnitudes.take(self.positions)

    @property
    def hessian_cost(self) -> float:
        """Return about how many gradients it costs to form a Hessian and to factor it."""
        classes = self.response.predictors + 1
        parameters = len(self.positions)
        if not self.blocks.in_memory or self.size * parameters * classes < _NEGLIGIBLE_HESSIAN_WORK:
            return 0  # a pass costs more than any arithmetic that is done in it
        # There is a Gram matrix for each pair of classes, which is classes / 2 for each predictor.
        gram_cost = _LEAST_GRAM_COST + self.size / self.rows / _ROW_LENGTH_PER_GRADIENT
        factoring_cost = parameters**3 / (_FACTORING_SPEED * self.size * classes)
        return classes / 2 * gram_cost + factoring_cost

    @property
    def has_float32_range(self) -> bool:
        """Return whether a copy in float32 can be held, and would keep the columns' digits."""
        return bool(self.blocks.in_memory and self.column_magnitudes.max() < _MOST_MAGNITUDE)

    @cached_property
    def single(self) -> "Likelihood":
        """Return the same likelihood of a copy of the rows in float32."""
        return replace(self, blocks=self.blocks.map(lambda block: block.with_x(block.x.single())))

    @cached_property
    def rough_leverages(self) -> Array:
        """Return each row's leverage as it would be if the columns were orthogonal, (rows,).

        A column's sum of squares is padded by a few rows of its greatest value, so that one which
        is nearly always 0 does not give its rows too much.
        """
        blocks = (self.single if self.has_float32_range else self).blocks
        squares = blocks.reduce(lambda block: block.x.gram_diagonals(np.ones((1, block.x.rows))))[0]
        inverse = 1 / (squares + _PADDING_ROWS * self.column_magnitudes.clip(_LEAST_PADDING) ** 2)
        return np.concatenate(list(blocks.each(lambda block: block.x.squares_times(inverse))))

    @cached_property
    def by_column(self) -> Any:
        """Return the free columns of all the blocks, as one CSC matrix."""
        import scipy.sparse

        parts = list(self.blocks.each(lambda block: block.x.by_row()))
        by_row = scipy.sparse.vstack(parts, "csr") if len(parts) > 1 else parts[0]
        matrix = by_row.tocsc()
        return matrix if len(self.free) == self.width else matrix[:, self.free]

    @property
    def by_rows(self) -> "Likelihood":
        """Return a likelihood of independent rows that is separated in the same directions."""
        return self

    @property
    def quickest(self) -> "Likelihood":
        """Return the same function of the parameters, in the form that is quickest to evaluate."""
        return self

    @property
    def overhead(self) -> float:
        """Return the work of an evaluation beyond that of its rows, counted in multiplications."""
        return 0.0

    def adjust_start(self, theta: Array, fixed: Array) -> Array:
        """Return a point near `theta` from which to refit with these functions `fixed`."""
        return theta

    def is_diverging(self, theta: Array) -> bool:
        """Return whether a variance parameter is diverging."""
        return False

    def split(self, theta: Array) -> Parameters:
        """Return the named blocks, with zeros for the coefficients of columns that are not free."""
        full = theta
        if len(self.free) < self.width:
            full = np.zeros(len(self._all_magnitudes))
            full[self.positions] = theta
        return Parameters.split(full, self.response, self.random_effects)

    def unpack(self, theta: Array) -> tuple[Response, Array]:
        """Return the response at these thresholds, and the coefficients, (predictors, columns)."""
        coefficients, thresholds, _ = self.split(theta)
        return self.response.with_thresholds(thresholds), coefficients

    def select(self, gradients: Array) -> Array:
        """Return the free parameters' part of some gradients, along the last axis."""
        return gradients[..., self.positions]

    def restrict(self, values: Array) -> Array:
        """Return the free parameters' part of a gradient or a Hessian."""
        if len(self.free) == self.width:
            return values
        values = values.take(self.positions, axis=0)
        return values if values.ndim == 1 else values.take(self.positions, axis=1)

    def pad(self, covariance: Array) -> Array:
        """Return the parameters' covariance, with zeros for the other columns."""
        if len(self.free) == self.width:
            return covariance
        full = np.zeros((len(self._all_magnitudes),) * 2)
        full[self.positions[:, None], self.positions] = covariance
        return full

    def at(self, theta: Array, hessian: bool = False, expected: bool = False) -> Point:
        """Return the mean loss and its derivatives, from one pass over the blocks."""
        self.meter.count(self.size)
        loss, gradient, curvature = self.blocks.reduce(self.bind_sums(theta, hessian, expected))
        if curvature is not None:
            curvature = self.restrict(curvature) / self.weight
        return Point(theta, loss / self.weight, self.restrict(gradient) / self.weight, curvature)


class Independent(Likelihood):
    """Independent rows, whose log-likelihoods add up."""

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        response, coefficients = self.unpack(theta)
        return partial(response.sum_block, coefficients, hessian, expected)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        response, coefficients = self.unpack(theta)
        return partial(response.score_rows, coefficients)


@dataclass(frozen=True, kw_only=True)
class Tied(Independent):
    """Independent rows, whose predictors share some coefficients.

    The free columns' coefficients are Tθ, where T is `ties`, shape (predictors × free columns,
    parameters). So a gradient g becomes Tᵀg, a Hessian H becomes TᵀHT, and a covariance V of the
    parameters becomes TVTᵀ.
    """

    ties: Array = field()  # declared with no default, so that it is required

    hessian_cost = 0.0

    @cached_property
    def magnitudes(self) -> Array:
        return np.asarray(self._all_magnitudes.take(self.positions) @ np.abs(self.ties))

    def split(self, theta: Array) -> Parameters:
        return super().split(self.ties @ theta)

    def select(self, gradients: Array) -> Array:
        return np.asarray(super().select(gradients) @ self.ties)

    def restrict(self, values: Array) -> Array:
        return self.select(values) if values.ndim == 1 else self.select(self.select(values).T)

    def pad(self, covariance: Array) -> Array:
        return super().pad(self.ties @ covariance @ self.ties.T)
