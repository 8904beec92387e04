"""A row's class probabilities and their derivatives, given its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix

Sums = tuple[float, Array, Array | None]  # the loss, its gradient and its Hessian


class BlockHessian(NamedTuple):
    """A block's Hessian, as a product. `times` multiplies an array of shape (classes, columns +
    thresholds), which has just one row if the response has one linear predictor.

    `weights`, (classes or 1, rows), has each row's second derivative in each class's predictor, and
    `of_thresholds` the Hessian's diagonal in the thresholds. `coupling` has the class probabilities
    that make up a multinomial Hessian's off-diagonal blocks.
    """

    times: Callable[[Array], Array]
    weights: Array
    of_thresholds: Array = np.empty(0)
    coupling: Array | None = None

    @property
    def shared(self) -> Array:
        """Return the mean of the `weights` over the classes, shape (rows,)."""
        return np.asarray(self.weights[0] if len(self.weights) == 1 else self.weights.mean(axis=0))


def flush_subnormals(values: Array, like: Matrix) -> Array:
    """Return the values in the matrix's precision, with 0 for those that float32 is slow on."""
    if like.dtype == float:
        return values
    return np.asarray(values * (values > 1e-22), like.dtype)


def compute_log_odds(block: Block[Matrix], b: Array) -> Array:
    """Return the linear predictors, with the offset, shape (predictors, rows)."""
    z = block.x.times(b)
    return z if block.offset is None else z + block.offset


class Distribution(ABC):
    """All that predictions and metrics need. `z` has the linear predictors, (predictors, rows), and
    `y` each row's class, (rows,)."""

    classes: int

    @abstractmethod
    def probabilities(self, z: Array) -> Array:
        """Return each class's probability, shape (classes, rows)."""

    @abstractmethod
    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        """Return class c's log-odds against the rest, (rows,), and their derivatives, which are
        shaped as scores."""

    @abstractmethod
    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the log-odds and the events, each (rows,), of every dichotomy with a ROC curve."""

    @abstractmethod
    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's negative log-likelihood, (rows,), and its scores."""


class Response(Distribution):
    """A distribution that can be fitted. It may have `thresholds`, which belong to no column, if it
    has just one linear predictor.

    Coefficients `b` are (predictors, columns). Gradients and Hessians run over b, flattened, and
    then the thresholds. *Scores* are (predictors + thresholds, rows): the derivatives of each row's
    loss in each of those.

    For the proof of separation (Albert and Anderson, 1984) each row also makes *constraints*, as
    (slots, rows): linear functions of the parameters that raise its probability when they rise.
    Separation is a direction in which none of them falls.
    """

    name: ClassVar[str]
    predictors = 1
    is_valid = True  # whether the thresholds are in order

    def __init__(self, classes: int, thresholds: Array | None = None) -> None:
        self.classes = classes
        self.thresholds = np.empty(0) if thresholds is None else thresholds

    def with_thresholds(self, thresholds: Array) -> Self:
        """Return the same response at other values of its thresholds."""
        return type(self)(self.classes, thresholds) if len(thresholds) else self

    # The model

    @abstractmethod
    def start(self, counts: Array) -> Array:
        """Return the intercepts and thresholds at which the probabilities are the classes' shares
        of the `counts`, shape (predictors, 1 + thresholds)."""

    @abstractmethod
    def export(self, z: Sequence[Any], share: Callable[[list[Any]], Any]) -> Iterator[Any]:
        """Yield each class's probability in SQL or ONNX, where share(t) is 1 / (1 + Σ exp t)."""

    def report(self, b: Array, thresholds: Array) -> tuple[Array, Array]:
        """Return the coefficients and thresholds as users see them, along the last axes."""
        return b, thresholds

    def find_crossed(self, z: Array) -> Array:
        """Return which rows have no probabilities, as their cumulative ones are out of order."""
        return np.zeros(z.shape[1], bool)

    # Independent rows

    @abstractmethod
    def sum_block(self, b: Array, hessian: bool, expected: bool, block: Block[Matrix]) -> Sums:
        """Return a block's weighted loss, its gradient and, if asked, its Hessian: the observed
        information, or if `expected` Fisher's."""

    def score_rows(self, b: Array, block: Block[Matrix]) -> Array:
        """Return the rows' scores for a unit weight."""
        return self.losses(compute_log_odds(block, b), block.y)[1]

    @abstractmethod
    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        """Return the Hessian as a product, for problems where it costs too much to write out."""

    @abstractmethod
    def jeffreys(
        self, b: Array, covariance: Array, block: Block[Matrix]
    ) -> tuple[Array, Array | None]:
        """Return the gradient of Firth's (1993) penalty, −½ log det I, where `covariance` is I⁻¹;
        and an approximation to its Hessian, or None where that is negligible."""

    @abstractmethod
    def leverages(self, z: Array, covariance: Array, x: Matrix) -> Array:
        """Return each row's leverage for a unit weight, shape (rows,)."""

    # Separation

    @abstractmethod
    def margins(self, z: Array, y: Array) -> Array:
        """Return the constraints' values, (slots, rows); NaN in a slot that a row does not use."""

    @abstractmethod
    def constraint_weights(self, z: Array, y: Array) -> Array:
        """Return each constraint's weight in the gradient, (slots, rows): the probability of the
        outcomes that it rules out."""

    @abstractmethod
    def rates(self, z: Array, y: Array, change: Array, thresholds: Array) -> Array:
        """Return the derivative of the log of each constraint's weight, along a `change` in z and
        one in the `thresholds`."""

    @abstractmethod
    def constraint_scores(self, shares: Array, y: Array) -> Array:
        """Return each row's constraints, added up in these `shares`, shaped as scores."""

    @abstractmethod
    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        """Return Σ weight × aaᵀ over the constraints a, shape (parameters, parameters)."""

    def constraint_variances(self, covariance: Array, x: Matrix, y: Array) -> Array:
        """Return aᵀ covariance a for each constraint a, shape (slots, rows)."""
        slots = len(self.margins(np.zeros((self.predictors, 1)), y[:1]))
        one_at_a_time = np.eye(slots)[:, :, None] + np.zeros(len(y))
        by_slot = (self.constraint_scores(shares, y) for shares in one_at_a_time)
        return np.array([self.variances(scores, covariance, x) for scores in by_slot])

    # The chain rule, from scores to parameters. Scores past the predictors' belong to parameters
    # with no column: thresholds, and a random effect's standard deviation.

    def gradient(self, scores: Array, x: Matrix) -> Array:
        """Return the sum of the rows' gradients, shape (parameters,)."""
        by_column = x.transposed_times(scores[: self.predictors]).ravel()
        return np.append(by_column, scores[self.predictors :].sum(axis=1))

    def row_gradients(self, scores: Array, rows: Array) -> Array:
        """Return each row's gradient, (rows, parameters), from the design matrix's dense `rows`."""
        by_column = scores[: self.predictors].T[:, :, None] * rows[:, None]
        flat = by_column.reshape(len(rows), self.predictors * rows.shape[1])
        ancillary = scores[self.predictors :]
        return np.hstack([flat, ancillary.T]) if len(ancillary) else flat

    def outer(self, scores: Array, weights: Array, x: Matrix) -> Array:
        """Return Σ weight × ggᵀ over the rows' gradients g, shape (parameters, parameters)."""
        count, size = self.predictors, self.predictors * x.width
        ancillary = scores[count:]
        result = np.empty((size + len(ancillary),) * 2)
        for j, k in zip(*np.triu_indices(count), strict=True):
            products = scores[j] * scores[k] * weights
            gram = x.grams(np.maximum(products, 0)[None])[0]
            gram = gram - x.grams(np.maximum(-products, 0)[None])[0] if j != k else gram
            one, other = (slice(i * x.width, (i + 1) * x.width) for i in (j, k))
            result[one, other] = result[other, one] = gram
        if len(ancillary):
            weighted = ancillary * weights
            edge = np.hstack([x.transposed_times(weighted * scores[0]), weighted @ ancillary.T])
            result[size:], result[:, size:] = edge, edge.T
        return result

    def variances(self, scores: Array, covariance: Array, x: Matrix) -> Array:
        """Return gᵀ covariance g for each row's gradient g, shape (rows,)."""
        count, size = self.predictors, self.predictors * x.width
        by_pair = covariance[:size, :size].reshape(count, x.width, count, -1)
        result = np.zeros(x.rows)
        for j, k in zip(*np.triu_indices(count), strict=True):
            both = by_pair[j, :, k] + by_pair[k, :, j] * (j != k)
            result += scores[j] * scores[k] * x.quadratic(both)
        if len(ancillary := scores[count:]):
            with_columns = 2 * scores[0] * x.times(covariance[size:, :size])
            among_themselves = covariance[size:, size:] @ ancillary
            result += (ancillary * (with_columns + among_themselves)).sum(axis=0)
        return result


class CumulativeLogit(Response):
    """A response with one linear predictor: logit P(Y > k) = z − cuts[k]. It can take a random
    intercept. Its `losses` allow rows in any shape, against which `y` is broadcast."""

    cuts = np.zeros(1)

    @abstractmethod
    def curvatures(self, z: Array, y: Array, scores: Array) -> Array:
        """Return the derivatives of the rows' `scores` in z, in the same shape."""

    def threshold_hessian(self, crossed: Array, block: Block[Matrix]) -> Array:
        """Return a block's Hessian in the thresholds, (thresholds, thresholds), given the weighted
        totals of the thresholds' `curvatures`."""
        return np.empty((0, 0))
