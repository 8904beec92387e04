"""A penalised Hessian that is multiplied by, and never written out.

With one linear predictor, H v = Xᵀ diag(w) X v / rows + ridge × v, where w has each row's second
derivative, or *curvature*. That takes one pass over the rows. With several classes, v is first
spread from the parameters' groups over the classes (see `Penalised`), and gathered again after.

The other methods give the parts of H from which preconditioners are built.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.gram_sampler import GramSampler
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import BlockHessian

# A block whose `x` is its matrix and its part of the Hessian.
_CurvedBlock = Block[tuple[Matrix, BlockHessian]]

_TINY = 1e-300  # keeps a denominator from being 0

# Products are in float32 only within these limits.
_LEAST_RIDGE = 1e-12  # the weakest ridge, among columns that have one
_MOST_RIDGE = 1e12  # the strongest ridge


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
        ridges = self.ridge[self.ridge > 0]
        return bool(
            self.likelihood.has_float32_range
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
        self.likelihood.meter.count(self.likelihood.size)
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
            curvatures = block_hessian.shared[None] if shared else block_hessian.compute_weights()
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
        by_block = list(self.blocks.each(lambda block: block.x[1].compute_weights()))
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

    @cached_property
    def sampler(self) -> GramSampler:
        """Return what estimates Gram matrices from samples of the rows, which must be in memory."""
        matrices = list(self.blocks.each(lambda block: block.x[0]))
        return GramSampler(matrices, self.likelihood.rough_leverages, self.likelihood.dense)

    def shared_gram(self, sample_size: int, apart: tuple[Array, Array] | None = None) -> Array:
        """Return the mean of the classes' diagonal blocks of H, shape (columns, columns).

        It is estimated from about `sample_size` rows, if they are in memory. `apart` is a result of
        `find_most_curved`, whose rows' curvature is then left out. Of any thresholds' part it has
        only the diagonal.
        """
        rows = self.likelihood.rows
        if self.blocks.in_memory:
            curvatures = np.concatenate(list(self.blocks.each(lambda block: block.x[1].shared)))
            if apart is not None:
                most_curved, weights = apart
                left_out = np.bincount(most_curved.ravel(), weights.ravel(), rows) / len(weights)
                curvatures = (curvatures - left_out * rows).clip(0)
            gram = self.sampler.estimate(curvatures, sample_size, self.blocks.share)
        else:
            gram = self.blocks.reduce(lambda block: block.x[0].grams(block.x[1].shared[None])[0])
        if count := len(self.likelihood.response.thresholds):
            gram = np.pad(gram, (0, count))
            gram[-count:, -count:] = np.diag(
                self.blocks.reduce(lambda block: block.x[1].of_thresholds)
            )
        gram = gram[self.positions][:, self.positions] / rows
        gram[np.diag_indices_from(gram)] += self.ridge
        return np.asarray(gram, self.dtype)


def _attach_hessian(
    response: Response, coefficients: Array, weight_scale: float, block: Block[Matrix]
) -> _CurvedBlock:
    """Return the block with its part of the Hessian, for weights multiplied by `weight_scale`."""
    if block.weights is not None:
        block = replace(block, weights=block.weights * weight_scale)
    return block.with_x((block.x, response.block_hessian(coefficients, block)))
