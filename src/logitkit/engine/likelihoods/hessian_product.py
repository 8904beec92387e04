"""A penalised Hessian that is multiplied by, and never written out."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source, merge
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import BlockHessian

_COPIED = 2**26  # dense numbers, up to which a copy in float32 is worth its memory


@dataclass(frozen=True)
class HessianProduct:
    """At the likelihood's parameters `theta`. Nothing is computed until it is asked for.

    `spread` turns the parameters' groups into the classes, and keeps lengths.
    """

    likelihood: Likelihood
    theta: Array
    spread: Array
    ridge: Array
    swept: bool = False  # whether a lasso's step is by coordinate descent

    @cached_property
    def is_single(self) -> bool:
        """Return whether float32 has the range for these columns, and a ridge bounds what it
        loses."""
        base, ridge = self.likelihood, self.ridge[self.ridge > 0]
        return bool(
            base.blocks.in_memory
            and (base.size <= _COPIED or not base.dense)
            and base.column_magnitudes.max() < 1e4
            and ridge.min(initial=1) > 1e-12
            and 0 < ridge.max(initial=0) < 1e12
        )

    @property
    def dtype(self) -> type:
        return np.float32 if self.is_single else float

    @cached_property
    def blocks(self) -> Source[Block[tuple[Matrix, BlockHessian]]]:
        """Return the blocks, each with its own Hessian beside its matrix."""
        base = self.likelihood
        blocks = base.single.blocks if self.is_single else base.blocks
        return blocks.map(
            partial(_attach_hessian, *base.unpack(self.theta), base.rows / base.weight)
        )

    @cached_property
    def at(self) -> Array | slice:
        """Return where the free columns and the thresholds are among all of them."""
        base = self.likelihood
        return slice(None) if len(base.free) == base.width else base.positions[: len(self.ridge)]

    def pad(self, values: Array) -> Array:
        """Return the values with zeros, along the first axis, for the columns that are not
        fitted."""
        if isinstance(self.at, slice):
            return np.ascontiguousarray(values, self.dtype)
        size = self.likelihood.width + len(self.likelihood.response.thresholds)
        result: Array = np.zeros((size, *values.shape[1:]), self.dtype)
        result[self.at] = values
        return result

    def times(self, v: Array) -> Array:
        """Return the Hessian times `v`, shape (parameters,)."""
        size, by_group = max(np.abs(v).max(), 1e-300), v.reshape(-1, len(self.ridge))
        by_class = self.pad((self.spread / size @ by_group).T).T
        total = self.blocks.reduce(lambda block: block.x[1].times(by_class))
        product = self.spread.T * (size / self.likelihood.rows) @ total[:, self.at]
        return np.asarray(product + self.ridge * by_group).ravel()

    @cached_property
    def diagonal(self) -> Array:
        """Return the Hessian's diagonal, shape (parameters,)."""
        return np.asarray(self.spread.T**2 @ self.diagonals(shared=False) + self.ridge).ravel()

    def diagonals(self, shared: bool) -> Array:
        """Return the diagonal of the likelihood's Hessian for each class; or with `shared`, their
        mean."""

        def of(block: Block[tuple[Matrix, BlockHessian]]) -> Array:
            x, block_hessian = block.x
            weights = block_hessian.shared[None] if shared else block_hessian.weights
            by_column = x.gram_diagonals(weights)
            return np.append(by_column, block_hessian.of_thresholds).reshape(len(by_column), -1)

        return np.asarray(self.blocks.reduce(of)[:, self.at] / self.likelihood.rows)

    def centre(self) -> tuple[float, Array]:
        """Return the intercept's curvature, and the other columns' means by it; 0 with no
        intercept."""
        base, means = self.likelihood, np.zeros(len(self.ridge))
        sums = self.blocks.reduce(lambda b: b.x[0].transposed_times(b.x[1].shared[None])[0])
        if base.free[0] == 0 and sums[0] > 0:
            means[1 : len(base.free)] = sums[base.free[1:]] / sums[0]
        return float(sums[0] / base.rows), means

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
        full = self.pad(b.T)
        return np.vstack(list(self.blocks.each(lambda k: k.x[0].array(slice(None)) @ full)))

    def shared_gram(self, rows: int, apart: tuple[Array, Array] | None = None) -> Array:
        """Return the mean of the classes' diagonal blocks, from about this many of the most curved
        rows. What `find_most_curved` has set `apart` is left out."""
        base, blocks = self.likelihood, self.blocks
        if apart is None:
            total = blocks.reduce(lambda block: block.x[1].shared.sum())
            level = total / rows if rows < base.rows else 0
            gram = blocks.reduce(lambda k: _sample_gram(level, k.x[1].shared, k))
        else:
            own = np.bincount(apart[0].ravel(), apart[1].ravel(), base.rows) / len(apart[0])
            rest = (self.weights.mean(axis=0) - own).clip(0) * base.rows
            parts = list(blocks.each(lambda block: block))
            by_part = np.split(rest, np.cumsum([len(block.y) for block in parts])[:-1])
            level = rest.sum() / rows if rows < base.rows else 0
            pairs = list(zip(by_part, parts, strict=True))
            gram = reduce(merge, blocks.share(lambda pair: _sample_gram(level, *pair), pairs))
        gram = gram[self.at][:, self.at] / base.rows
        gram[np.diag_indices_from(gram)] += self.ridge
        return np.asarray(gram)


def _attach_hessian(response: Response, b: Array, scale: float, block: Block[Matrix]) -> Block[Any]:
    """With weights that have a mean of 1, to keep within the range of float32."""
    if block.weights is not None:
        block = replace(block, weights=block.weights * scale)
    return block.with_x((block.x, response.block_hessian(b, block)))


def _sample_gram(level: float, weights: Array, block: Block[tuple[Matrix, BlockHessian]]) -> Array:
    """Rows under the `level` stand in for one another: one for each `level` of their weight."""
    x, block_hessian = block.x
    weights = weights.astype(float)
    if not level and not len(block_hessian.of_thresholds):
        return np.asarray(x.grams(weights[None].astype(x.dtype))[0], x.dtype)
    level = max(level, weights.mean() / 30, 1e-300) if len(weights) else 1
    chosen = np.flatnonzero(np.diff(np.cumsum(np.minimum(weights / level, 1)) // 1, prepend=0))
    roots, step = np.sqrt(np.maximum(weights, level)).astype(x.dtype), max(2**20 // x.width, 256)
    gram: Array = np.zeros((x.width + len(block_hessian.of_thresholds),) * 2, x.dtype)
    gram[x.width :, x.width :] = np.diag(block_hessian.of_thresholds)
    for rows in (chosen[start : start + step] for start in range(0, len(chosen), step)):
        weighted = x.array(rows)
        weighted *= roots[rows, None]
        gram[: x.width, : x.width] += weighted.T @ weighted
    return gram
