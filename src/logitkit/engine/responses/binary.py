"""Two classes: the multinomial and the ordinal response at once, by quicker routes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.multinomial import Multinomial
from logitkit.engine.responses.response import (
    BlockHessian,
    CumulativeLogit,
    compute_log_odds,
    flush_subnormals,
)


def sigmoid(z: Array) -> Array:
    """Return 1 / (1 + e⁻ᶻ), from exp(−|z|), which cannot overflow."""
    e = np.exp(-np.abs(z))
    return np.asarray(np.maximum(e, z > 0) / (1 + e))


def softplus(z: Array) -> tuple[Array, Array]:
    """Return log(1 + eᶻ), and its derivative, the sigmoid."""
    e = np.exp(-np.abs(z))
    values, slopes = np.log1p(e), np.maximum(e, z > 0)
    values += np.maximum(z, 0)
    e += 1
    slopes /= e
    return values, slopes


class Binary(Multinomial, CumulativeLogit):
    name = "binomial"

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        yield z[0], y == 1

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        sign = 1.0 - 2.0 * y
        losses, residuals = softplus(sign * z[0])
        residuals *= sign
        return losses, residuals[None]

    def curvatures(self, z: Array, y: Array, scores: Array) -> Array:
        other = np.abs(scores)  # the probability of the other class
        return np.asarray(other * (1 - other))

    def _loss_and_gradient(self, b: Array, block: Block[Matrix]) -> tuple[float, Array, Array]:
        if not block.x.fuses:
            return super()._loss_and_gradient(b, block)
        loss, gradient, z, _ = block.x.fused(b[0], block.y, block.weights, block.offset)
        return loss, gradient, z[None]

    def block_hessian(self, b: Array, block: Block[Matrix]) -> BlockHessian:
        x, e = block.x, np.exp(-np.abs(compute_log_odds(block, b)), dtype=float)
        w = flush_subnormals(block.weighted(e / (1 + e) ** 2), x)
        return BlockHessian(partial(x.gram_times, w), w)
