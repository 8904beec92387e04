"""A row's class probabilities and their derivatives, given its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix

Sums = tuple[float, Array, Array | None]  # the loss, its gradient and its Hessian

# In float32, a weight up to this is taken as 0, so that its products are not slow subnormals.
_LEAST_FLOAT32_WEIGHT = 1e-22


class BlockHessian(NamedTuple):
    """A block's Hessian, as a product with vectors, and what a preconditioner needs of it.

    With one linear predictor, read 1 for `classes` in these shapes.

    Attributes:
        times: Multiplies an array of shape (classes, columns + thresholds) by the Hessian.
        compute_weights: Gives each row's second derivative in each class's predictor, shape
            (classes, rows). With many classes they would take too much memory to keep.
        of_thresholds: The Hessian's diagonal in the thresholds, shape (thresholds,).
        coupling: The class probabilities that make up the off-diagonal blocks of a multinomial
            Hessian, shape (classes, rows). It is None for other responses.
    """

    times: Callable[[Array], Array]
    compute_weights: Callable[[], Array]
    of_thresholds: Array = np.empty(0)
    coupling: Array | None = None

    @property
    def shared(self) -> Array:
        """Return the mean of the weights over the classes, shape (rows,)."""
        weights = self.compute_weights()
        return np.asarray(weights[0] if len(weights) == 1 else weights.mean(axis=0))


def flush_subnormals(values: Array, like: Matrix) -> Array:
    """Return the values in the matrix's precision, with 0 for those that float32 is slow on."""
    if like.dtype == float:
        return values
    return np.asarray(values * (values > _LEAST_FLOAT32_WEIGHT), like.dtype)


def compute_log_odds(block: Block[Matrix], b: Array) -> Array:
    """Return the linear predictors, with the offset, shape (predictors, rows)."""
    z = block.x.times(b)
    return z if block.offset is None else z + block.offset


class Distribution(ABC):
    """The part of a response that predictions and metrics need.

    In every method, `z` has the linear predictors, shape (predictors, rows), and `y` has each row's
    class, shape (rows,).
    """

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
    """A distribution that can be fitted.

    If it has just one linear predictor, it may also have `thresholds`, which are parameters that
    belong to no column.

    Coefficients `b` are (predictors, columns). Gradients and Hessians run over b, flattened, and
    then the thresholds. *Scores* are (predictors + thresholds, rows): the derivatives of each row's
    loss in each linear predictor and each threshold.

    The proof of separation (Albert and Anderson, 1984) uses each row's *constraints*. These are
    linear functions of the parameters that raise the probability of the row's class when they rise,
    such as z for an event and −z for a non-event. Separation is a direction in which no constraint
    falls. A row keeps each constraint in a *slot*, so their arrays have the shape (slots, rows).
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
        """Return a block's weighted loss, its gradient and, if `hessian`, its Hessian. That is the
        observed information, or Fisher's information if `expected`."""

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
        """Return the derivatives of Σ share × constraint for each row, shaped as scores. `shares`
        has shape (slots, rows)."""

    @abstractmethod
    def constraint_gram(self, weights: Array, x: Matrix, y: Array) -> Array:
        """Return Σ weight × aaᵀ over the constraints a, shape (parameters, parameters)."""

    def constraint_variances(self, covariance: Array, x: Matrix, y: Array) -> Array:
        """Return aᵀ covariance a for each constraint a, shape (slots, rows)."""
        slots = len(self.margins(np.zeros((self.predictors, 1)), y[:1]))
        # A share of 1 in one slot, and 0 in the others, gives that constraint's a.
        one_at_a_time = np.eye(slots)[:, :, None] + np.zeros(len(y))
        by_slot = (self.constraint_scores(shares, y) for shares in one_at_a_time)
        return np.array([self.variances(scores, covariance, x) for scores in by_slot])

    # The chain rule, from scores to parameters. Scores past the predictors' belong to parameters
    # with no column, called ancillary: thresholds, and a random effect's standard deviation. They
    # occur only with one linear predictor.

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
        """Return Σ weight × ggᵀ over the rows' gradients g, shape (parameters, parameters).

        The block for the predictors j and k is XᵀWX, where W has weight × score_j × score_k.
        """
        width = x.width
        coefficients = self.predictors * width
        ancillary = scores[self.predictors :]
        result = np.empty((coefficients + len(ancillary),) * 2)
        for j, k in zip(*np.triu_indices(self.predictors), strict=True):
            products = scores[j] * scores[k] * weights
            # `grams` takes no negative weight, so the two signs are summed apart.
            gram = x.grams(np.maximum(products, 0)[None])[0]
            if j != k:
                gram = gram - x.grams(np.maximum(-products, 0)[None])[0]
            of_j = slice(j * width, (j + 1) * width)
            of_k = slice(k * width, (k + 1) * width)
            result[of_j, of_k] = result[of_k, of_j] = gram
        if len(ancillary):
            weighted = ancillary * weights
            border = np.hstack([x.transposed_times(weighted * scores[0]), weighted @ ancillary.T])
            result[coefficients:] = border
            result[:, coefficients:] = border.T
        return result

    def variances(self, scores: Array, covariance: Array, x: Matrix) -> Array:
        """Return gᵀ covariance g for each row's gradient g, shape (rows,)."""
        predictors = self.predictors
        coefficients = predictors * x.width
        blocks = covariance[:coefficients, :coefficients]
        blocks = blocks.reshape(predictors, x.width, predictors, -1)
        result = np.zeros(x.rows)
        for j, k in zip(*np.triu_indices(predictors), strict=True):
            # A pair of different predictors stands for both of its orders.
            symmetric = blocks[j, :, k] + blocks[k, :, j] * (j != k)
            result += scores[j] * scores[k] * x.quadratic(symmetric)
        ancillary = scores[predictors:]
        if len(ancillary):
            with_columns = 2 * scores[0] * x.times(covariance[coefficients:, :coefficients])
            among_themselves = covariance[coefficients:, coefficients:] @ ancillary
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
        """Return a block's Hessian in the thresholds, shape (thresholds, thresholds).

        `crossed`, shape (thresholds,), has the second derivative of the block's loss in z and each
        threshold: the weighted totals of the thresholds' `curvatures`.
        """
        return np.empty((0, 0))
