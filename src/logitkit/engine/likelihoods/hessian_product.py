"""A penalised Hessian that is multiplied by, and never written out.

With one linear predictor, H v = Xᵀ diag(w) X v / rows + ridge × v, where w has each row's second
derivative, or *curvature*. That takes one pass over the rows. With several classes, v is first
spread from the parameters' groups over the classes (see `Penalised`), and gathered again after.

The other methods give the parts of H from which preconditioners are built.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source, merge
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import BlockHessian

# A block whose `x` is its matrix and its part of the Hessian.
_CurvedBlock = Block[tuple[Matrix, BlockHessian]]

_TINY = 1e-300  # keeps a denominator from being 0

# Products are in float32 only within these limits.
_MOST_COPIED = 2**26  # dense numbers, up to which a copy is worth its memory
_MOST_MAGNITUDE = 1e4  # the greatest value in any column
_LEAST_RIDGE = 1e-12  # the weakest ridge, among columns that have one
_MOST_RIDGE = 1e12  # the strongest ridge

# A Gram matrix from a sample of the rows.
_CUTOFF_DIVISOR = 30  # the cutoff for sampling is at least the mean curvature divided by this
_CHUNK_CELLS = 2**20  # the sample is made dense about this many numbers at a time,
_LEAST_CHUNK_ROWS = 256  # but at least this many rows


@dataclass(frozen=True)
class HessianProduct:
    """The Hessian at one point. Nothing is computed until it is asked for.

    Here the `columns` are the likelihood's free ones, followed by any thresholds. With one linear
    predictor, there is one class and one group.

    Attributes:
        likelihood: The likelihood that is penalised.
        theta: The point, in the likelihood's parameters.
        spread: Orthonormal columns that turn the groups into classes, shape (classes, groups).
        ridge: The ridge's strength for each column, shape (columns,).
        swept: Whether a lasso's step is found by coordinate descent.
    """

    likelihood: Likelihood
    theta: Array
    spread: Array
    ridge: Array
    swept: bool = False

    @cached_property
    def is_single(self) -> bool:
        """Return whether products use a copy of the rows in single precision.

        They do if float32 has the range for these columns, and a ridge bounds what it loses.
        """
        likelihood = self.likelihood
        ridges = self.ridge[self.ridge > 0]
        return bool(
            likelihood.blocks.in_memory
            and (likelihood.size <= _MOST_COPIED or not likelihood.dense)
            and likelihood.column_magnitudes.max() < _MOST_MAGNITUDE
            and ridges.min(initial=1) > _LEAST_RIDGE
            and 0 < ridges.max(initial=0) < _MOST_RIDGE
        )

    @property
    def dtype(self) -> type:
        """Return the precision of the products."""
        return np.float32 if self.is_single else float

    @cached_property
    def blocks(self) -> Source[_CurvedBlock]:
        """Return the blocks, each with its own Hessian beside its matrix.

        The rows' weights are scaled to a mean of 1, to keep within the range of float32. So a sum
        over these blocks is divided by the number of rows, and not by their total weight.
        """
        likelihood = self.likelihood
        blocks = likelihood.single.blocks if self.is_single else likelihood.blocks
        response, coefficients = likelihood.unpack(self.theta)
        weight_scale = likelihood.rows / likelihood.weight
        return blocks.map(partial(_attach_hessian, response, coefficients, weight_scale))

    @cached_property
    def positions(self) -> Array | slice:
        """Return where the free columns and the thresholds are among all of them."""
        likelihood = self.likelihood
        if len(likelihood.free) == likelihood.width:
            return slice(None)
        return likelihood.positions[: len(self.ridge)]

    def pad(self, values: Array) -> Array:
        """Return the values with zeros, along the first axis, for the columns that are not free."""
        if isinstance(self.positions, slice):
            return np.ascontiguousarray(values, self.dtype)
        size = self.likelihood.width + len(self.likelihood.response.thresholds)
        result: Array = np.zeros((size, *values.shape[1:]), self.dtype)
        result[self.positions] = values
        return result

    def times(self, v: Array) -> Array:
        """Return the Hessian times `v`, shape (parameters,)."""
        scale = max(np.abs(v).max(), _TINY)  # v / scale is within the range of float32
        by_group = v.reshape(-1, len(self.ridge))
        by_class = self.pad((self.spread / scale @ by_group).T).T
        total = self.blocks.reduce(lambda block: block.x[1].times(by_class))
        product = self.spread.T * (scale / self.likelihood.rows) @ total[:, self.positions]
        return np.asarray(product + self.ridge * by_group).ravel()

    @cached_property
    def diagonal(self) -> Array:
        """Return the Hessian's diagonal, shape (parameters,).

        It leaves out the terms between classes, and so is approximate if a group mixes several.
        """
        return np.asarray(self.spread.T**2 @ self.diagonals(shared=False) + self.ridge).ravel()

    def diagonals(self, shared: bool) -> Array:
        """Return the diagonal of the likelihood's Hessian for each class: (classes, columns).

        With `shared`, return their mean over the classes, shape (1, columns).
        """

        def sum_block(block: _CurvedBlock) -> Array:
            x, block_hessian = block.x
            curvatures = block_hessian.shared[None] if shared else block_hessian.weights
            by_column = x.gram_diagonals(curvatures)
            # A response with thresholds has one predictor, so they extend the only row.
            return np.append(by_column, block_hessian.of_thresholds).reshape(len(by_column), -1)

        return np.asarray(self.blocks.reduce(sum_block)[:, self.positions] / self.likelihood.rows)

    def centre(self) -> tuple[float, Array]:
        """Return the rows' mean curvature, and the columns' means weighted by curvature.

        The intercept's own mean is given as 0, and so are all the means if there is no intercept.
        """

        def sum_block(block: _CurvedBlock) -> Array:
            x, block_hessian = block.x
            return x.transposed_times(block_hessian.shared[None])

        sums = self.blocks.reduce(sum_block)[0]
        total_curvature = sums[0]  # column 0 is all ones
        free = self.likelihood.free
        means = np.zeros(len(self.ridge))
        if free[0] == 0 and total_curvature > 0:
            means[1 : len(free)] = sums[free[1:]] / total_curvature
        return float(total_curvature / self.likelihood.rows), means

    @cached_property
    def weights(self) -> Array:
        """Return each row's second derivative in each class, (classes, rows), for a mean loss."""
        by_block = list(self.blocks.each(lambda block: block.x[1].weights))
        return np.asarray(np.hstack(by_block) / self.likelihood.rows)

    def find_most_curved(self, count: int) -> tuple[Array, Array]:
        """Return each class's most curved rows and their `weights`, both (classes, count)."""
        rows = np.argpartition(self.weights, -count, axis=1)[:, -count:]
        return rows, np.take_along_axis(self.weights, rows, 1).astype(self.dtype)

    def multiply_rows(self, b: Array) -> Array:
        """Return X bᵀ, shape (rows, k), for `b` of shape (k, free columns)."""
        padded = self.pad(b.T)
        by_block = self.blocks.each(lambda block: block.x[0].array(slice(None)) @ padded)
        return np.vstack(list(by_block))

    def shared_gram(self, rows: int, apart: tuple[Array, Array] | None = None) -> Array:
        """Return the mean of the classes' diagonal blocks of H, shape (columns, columns).

        It is estimated from a sample of about this many `rows`, which favours the most curved.
        `apart` is a result of `find_most_curved`, whose rows' curvature is then left out.
        """
        gram = self._sum_grams(rows) if apart is None else self._sum_grams_without(rows, *apart)
        gram = gram[self.positions][:, self.positions] / self.likelihood.rows
        gram[np.diag_indices_from(gram)] += self.ridge
        return np.asarray(gram)

    def _sum_grams(self, sample_size: int) -> Array:
        """Return Xᵀ diag(w) X from a sample, where w is the mean curvature over the classes."""
        total_curvature = self.blocks.reduce(lambda block: block.x[1].shared.sum())
        cutoff = total_curvature / sample_size if sample_size < self.likelihood.rows else 0
        return self.blocks.reduce(lambda block: _sample_gram(cutoff, block.x[1].shared, block))

    def _sum_grams_without(self, sample_size: int, rows: Array, weights: Array) -> Array:
        """Do as `_sum_grams` does, less each class's `weights` in its `rows`: (classes, count)."""
        all_rows = self.likelihood.rows
        left_out = np.bincount(rows.ravel(), weights.ravel(), all_rows) / len(rows)
        curvatures = (self.weights.mean(axis=0) - left_out).clip(0) * all_rows
        cutoff = curvatures.sum() / sample_size if sample_size < all_rows else 0

        blocks = list(self.blocks.each(lambda block: block))
        block_ends = np.cumsum([len(block.y) for block in blocks])
        pairs = list(zip(np.split(curvatures, block_ends[:-1]), blocks, strict=True))
        return reduce(merge, self.blocks.share(lambda pair: _sample_gram(cutoff, *pair), pairs))


def _attach_hessian(
    response: Response, coefficients: Array, weight_scale: float, block: Block[Matrix]
) -> _CurvedBlock:
    """Return the block with its part of the Hessian, for weights multiplied by `weight_scale`."""
    if block.weights is not None:
        block = replace(block, weights=block.weights * weight_scale)
    return block.with_x((block.x, response.block_hessian(coefficients, block)))


def _sample_gram(cutoff: float, curvatures: Array, block: _CurvedBlock) -> Array:
    """Estimate a block's Xᵀ diag(curvatures) X, with a diagonal for any thresholds.

    Rows are sampled with probability min(curvature / `cutoff`, 1). Each counts for its curvature
    over that probability, which is the greater of its curvature and the cutoff.
    """
    x, block_hessian = block.x
    thresholds_diagonal = block_hessian.of_thresholds
    curvatures = curvatures.astype(float)
    if not cutoff and not len(thresholds_diagonal):
        return np.asarray(x.grams(curvatures[None].astype(x.dtype))[0], x.dtype)

    cutoff = max(cutoff, curvatures.mean() / _CUTOFF_DIVISOR, _TINY) if len(curvatures) else 1
    # Systematic sampling: a row is drawn when the running sum of probabilities passes an integer.
    probabilities = np.minimum(curvatures / cutoff, 1)
    drawn = np.flatnonzero(np.diff(np.cumsum(probabilities) // 1, prepend=0))
    root_weights = np.sqrt(np.maximum(curvatures, cutoff)).astype(x.dtype)

    size = x.width + len(thresholds_diagonal)
    gram: Array = np.zeros((size, size), x.dtype)
    gram[x.width :, x.width :] = np.diag(thresholds_diagonal)
    chunk_rows = max(_CHUNK_CELLS // x.width, _LEAST_CHUNK_ROWS)
    for start in range(0, len(drawn), chunk_rows):
        rows = drawn[start : start + chunk_rows]
        weighted = x.array(rows)
        weighted *= root_weights[rows, None]
        gram[: x.width, : x.width] += weighted.T @ weighted
    return gram
