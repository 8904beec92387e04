"""Generalised estimating equations for a binary response (Liang and Zeger, 1986).

The estimate is the root of a sum over the clusters:

    gradient    = Σ Xᵀ A R⁻¹ r
    information = Σ Xᵀ A R⁻¹ A X

A is the diagonal matrix of the binomial standard deviations √(p(1 − p)), R is the working
correlation, and r = (p − y) / √(p(1 − p)). That is minus Pearson's residual, so that where R = I
these are the gradient and the Hessian of the ordinary loss.

The equations come from no likelihood. But they have a score and an information, which is all that
the sandwich and score tests ask of one.
"""

from dataclasses import dataclass, field
from functools import partial
from math import ceil

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods.likelihood import Likelihood, OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import Sums, compute_log_odds
from logitkit.features.gee.working_correlation import Exchangeable, WorkingCorrelation

# Log-odds are clipped to this magnitude, so that the square of a residual does not overflow.
_GREATEST_LOG_ODDS = 600

# The information is computed for a chunk of the columns at a time, of about this many cells.
_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class EstimatingEquations(Likelihood):
    """The equations, in the form of a likelihood whose loss is NaN.

    Blocks hold whole clusters, as their groups.
    """

    correlation: WorkingCorrelation = field(default_factory=Exchangeable)

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(_sum_block, self.correlation, self.split(theta).coefficients, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return partial(_score_rows, self.correlation, self.split(theta).coefficients)


def compute_residuals(coefficients: Array, block: Block[Matrix]) -> tuple[Array, Array]:
    """Return the standard deviations √(p(1 − p)), and the residuals r; each of shape (1, rows).

    With s = √(p / (1 − p)), the standard deviation is 1 / (s + 1/s). The residual is −1/s for an
    event, and s for a non-event. These forms lose no digits where p is near 0 or 1.
    """
    log_odds = compute_log_odds(block, coefficients).clip(-_GREATEST_LOG_ODDS, _GREATEST_LOG_ODDS)
    root_odds = np.exp(log_odds / 2)
    inverse_root_odds = 1 / root_odds
    sds = 1 / (root_odds + inverse_root_odds)
    return sds, np.where(block.y, -inverse_root_odds, root_odds)


def _score_rows(
    correlation: WorkingCorrelation, coefficients: Array, block: Block[Matrix]
) -> Array:
    """Return A R⁻¹ r, by which each row of X is multiplied in the gradient, shape (1, rows)."""
    sds, residuals = compute_residuals(coefficients, block)
    return np.asarray(sds * correlation.bind_inverse(block)(residuals))


def _sum_block(
    correlation: WorkingCorrelation, coefficients: Array, hessian: bool, block: Block[Matrix]
) -> Sums:
    """Return a block's loss, which is NaN, its gradient, and its information if `hessian`."""
    x = block.x
    sds, residuals = compute_residuals(coefficients, block)
    solve_correlation = correlation.bind_inverse(block)
    weighted_sds = block.weighted(sds)
    gradient = x.transposed_times(weighted_sds * solve_correlation(residuals))[0]
    if not hessian:
        return np.nan, gradient, None
    # X times some unit vectors gives those columns of X, however it is stored.
    chunk_count = min(ceil(x.rows * x.width / _CHUNK_CELLS), x.width) or 1
    information = np.vstack(
        [
            x.transposed_times(weighted_sds * solve_correlation(sds * x.times(unit_vectors)))
            for unit_vectors in np.array_split(np.eye(x.width), chunk_count)
        ]
    )
    # It is symmetric but for rounding.
    return np.nan, gradient, (information + information.T) / 2
