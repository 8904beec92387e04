"""Generalised estimating equations for a binary response (Liang and Zeger, 1986).

They come from no likelihood. But they have a score and an information, which is all that the
sandwich and score tests ask of one.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods.likelihood import Likelihood, OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import Sums, compute_log_odds
from logitkit.features.gee.working_correlation import Exchangeable, WorkingCorrelation


@dataclass(frozen=True)
class EstimatingEquations(Likelihood):
    """The gradient is Xᵀ A R⁻¹ r and the Hessian Xᵀ A R⁻¹ A X, for the binomial standard deviations
    A, the working correlation R and Pearson's residuals r. The loss is NaN.

    Blocks hold whole clusters, as their groups.
    """

    correlation: WorkingCorrelation = field(default_factory=Exchangeable)

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(_sum_block, self.correlation, self.split(theta).coefficients, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return partial(_score_rows, self.correlation, self.split(theta).coefficients)


def compute_residuals(b: Array, block: Block[Matrix]) -> tuple[Array, Array]:
    """Return the standard deviations √(p(1 − p)), and p − y over those; each (1, rows)."""
    root_odds = np.exp(compute_log_odds(block, b).clip(-600, 600) / 2)
    inverse = 1 / root_odds
    return 1 / (root_odds + inverse), np.where(block.y, -inverse, root_odds)


def _score_rows(correlation: WorkingCorrelation, b: Array, block: Block[Matrix]) -> Array:
    sds, residuals = compute_residuals(b, block)
    return np.asarray(sds * correlation.bind_inverse(block)(residuals))


def _sum_block(
    correlation: WorkingCorrelation, b: Array, hessian: bool, block: Block[Matrix]
) -> Sums:
    x, (sds, residuals) = block.x, compute_residuals(b, block)
    solve, weighted = correlation.bind_inverse(block), block.weighted(sds)
    gradient = x.transposed_times(weighted * solve(residuals))[0]
    if not hessian:
        return np.nan, gradient, None
    chunks = np.array_split(np.eye(x.width), min(-(-x.rows * x.width // 2**18), x.width) or 1)
    information = np.vstack(
        [x.transposed_times(weighted * solve(sds * x.times(c))) for c in chunks]
    )
    return np.nan, gradient, (information + information.T) / 2
