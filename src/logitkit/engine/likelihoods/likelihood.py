"""The mean negative log-likelihood of a response over blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.parameters import Parameters
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import Sums

T = TypeVar("T")
OfBlock = Callable[[Block[Matrix]], T]  # it holds no rows, so that it can be sent to a worker


@dataclass(frozen=True)
class Likelihood(ABC):
    """A response, with the dependence between rows. The parameters `theta` are each predictor's
    coefficients of the `free` columns, and then the rest of the `Parameters`.

    `weight` is the sum of the weights of the `rows`, and `size` the count of the numbers stored,
    which if `dense` are most of them.
    """

    blocks: Source[Block[Matrix]]
    response: Response
    weight: float
    free: Array
    column_magnitudes: Array
    size: int
    rows: int
    dense: bool = True
    ties: Array | None = field(default=None, kw_only=True)  # see `Tied`

    exact_hessian = True
    kinks = None

    @abstractmethod
    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        """Return the function that gives a block's loss, gradient and Hessian at `theta`."""

    @abstractmethod
    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        """Return the function that gives a block's scores at `theta`, for unit weights. The scores
        of a group's rows add up to that group's."""

    def bind_jeffreys(self, theta: Array, covariance: Array) -> OfBlock[tuple[Array, Array | None]]:
        """Return the function that gives a block's part in the derivatives of Firth's penalty."""
        response, b = self.unpack(theta)
        return partial(response.jeffreys, b, covariance)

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
        return np.concatenate(
            [*[self.column_magnitudes] * self.response.predictors, np.ones(self.ancillary)]
        )

    @cached_property
    def positions(self) -> Array:
        """Return where the parameters are among those of all the columns."""
        count = self.response.predictors
        by_column = self.free + self.width * np.arange(count)[:, None]
        return np.append(by_column, np.arange(count * self.width, len(self._all_magnitudes)))

    @cached_property
    def magnitudes(self) -> Array:
        return self._all_magnitudes.take(self.positions)

    @property
    def hessian_cost(self) -> float:
        classes = self.response.predictors + 1
        if not self.blocks.in_memory or self.size * len(self.positions) * classes < 2e6:
            return 0  # a pass costs more than any arithmetic that is done in it
        factoring = len(self.positions) ** 3 / (40 * self.size * classes)
        return classes / 2 * (4 + self.size / self.rows / 24) + factoring

    @cached_property
    def single(self) -> "Likelihood":
        """Return the same likelihood of a copy of the rows in float32."""
        return replace(self, blocks=self.blocks.map(lambda block: block.with_x(block.x.single())))

    @cached_property
    def by_column(self) -> Any:
        """Return the free columns of all the blocks, as one CSC matrix."""
        import scipy.sparse

        parts = list(self.blocks.each(lambda block: block.x.by_row()))
        matrix = (scipy.sparse.vstack(parts, "csr") if parts[1:] else parts[0]).tocsc()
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
        """Return a point near `theta` from which to refit with the functions `fixed` held."""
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
        loss, gradient, curvature = self.blocks.reduce(self.bind_sums(theta, hessian, expected))
        curvature = None if curvature is None else self.restrict(curvature) / self.weight
        return Point(theta, loss / self.weight, self.restrict(gradient) / self.weight, curvature)


class Independent(Likelihood):
    """Independent rows, whose log-likelihoods add up."""

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        response, b = self.unpack(theta)
        return partial(response.sum_block, b, hessian, expected)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        response, b = self.unpack(theta)
        return partial(response.score_rows, b)


@dataclass(frozen=True, kw_only=True)
class Tied(Independent):
    """Independent rows, whose predictors share some coefficients: those of the free columns are
    `ties` times the parameters."""

    ties: Array = field()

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
