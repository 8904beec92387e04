"""Variances from a survey's replicate weights: Σ cᵣ (bᵣ − b)(bᵣ − b)ᵀ (Wolter, 2007)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.covariance.sandwich import RowScores, ScoreVariance
from logitkit.engine.likelihoods.likelihood import Likelihood, OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.batched import minimise_batch
from logitkit.engine.responses import Response
from logitkit.engine.responses.response import Sums

# A replicate whose fit has not converged after this many iterations is linearised.
_MOST_ITERATIONS = 25


@dataclass(frozen=True, kw_only=True)
class ReplicateVariance(ScoreVariance):
    """The variance of a total between the replicates.

    Attributes:
        used: The rank of the matrix of replicate weights.
        scales: Each replicate's multiplier cᵣ, shape (replicates,).
        is_stratified: Whether the replicates are a jackknife within strata.
        linearised: How many replicates' estimates are just one Newton step from the sample's.
    """

    scales: Array
    is_stratified: bool
    linearised: int = 0

    @property
    def df(self) -> int:
        """Return the design's degrees of freedom, as R's survey::degf does."""
        return max(self.used - 1, 1)

    def estimate(
        self, blocks: Source[Block[Matrix]], response: Response, scores: RowScores
    ) -> Array:
        """Return Σ cᵣ (Tᵣ − T)(Tᵣ − T)ᵀ over the totals T of the scores."""
        changes = blocks.reduce(partial(_sum_changes, response, scores))
        return np.asarray(changes.T * self.scales @ changes)


def refit_replicates(
    likelihood: Likelihood, theta: Array, bread: Array, linearised: bool
) -> tuple[Array, int]:
    """Return each replicate's estimate minus `theta`, shape (replicates, parameters), and how many
    of the replicates were linearised.

    A linearised replicate takes one Newton step from `theta`. They all do if `linearised`, and
    otherwise only those with no unique finite estimate. `bread` is a root of the inverse
    information: breadᵀ bread = I⁻¹.
    """
    sum_changes = partial(_sum_changes, likelihood.response, likelihood.bind_scores(theta))
    gradients = likelihood.select(likelihood.blocks.reduce(sum_changes))
    newton_steps = -gradients @ bread.T @ bread
    if linearised:
        return newton_steps, len(newton_steps)

    def evaluate(
        thetas: Array, replicates: Array, hessian: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the loss and its derivatives for each of these replicates, at its own theta."""
        summers = [likelihood.bind_sums(each, hessian, expected=False) for each in thetas]
        sum_block = partial(_sum_replicates, summers, replicates)
        losses, gradients, hessians = likelihood.blocks.reduce(sum_block)
        gradients = likelihood.select(gradients)
        if not hessian:
            return losses, gradients, None
        # `select` works on the last axis, so it is applied to each of a Hessian's axes in turn.
        return losses, gradients, likelihood.select(likelihood.select(hessians).swapaxes(1, 2))

    with progress.stage("replicates"):
        information = np.linalg.inv(bread.T @ bread)
        starts = np.tile(theta, (len(newton_steps), 1))
        changes = minimise_batch(evaluate, starts, _MOST_ITERATIONS, information) - theta
    failed = np.isnan(changes).any(axis=1)
    return np.where(failed[:, None], newton_steps, changes), int(failed.sum())


def _sum_changes(response: Response, scores: RowScores, block: Block[Matrix]) -> Array:
    """Return each replicate's total score minus the sample's, shape (replicates, parameters)."""
    weighted = block.weighted(scores(block))
    by_replicate = np.asarray(block.replicates).T
    return np.array([response.gradient(weighted * (each - 1), block.x) for each in by_replicate])


def _sum_replicates(
    summers: list[OfBlock[Sums]], replicates: Array, block: Block[Matrix]
) -> tuple[Array, Array, Array]:
    """Return a block's loss, gradient and Hessian under the weights of each of the `replicates`.

    `summers` has the function that computes them for each. A Hessian that it leaves out is 0.
    """
    losses, gradients = [], []
    hessians: list[Array | float] = []
    for sum_block, replicate in zip(summers, replicates, strict=True):
        weights = block.weighted(np.asarray(block.replicates)[:, replicate])
        loss, gradient, hessian = sum_block(replace(block, weights=weights))
        # Successive differences can make a weight negative, which a Gram matrix does not allow.
        # The Hessian only steers the fit, so such rows are left out of it.
        if hessian is not None and weights.min(initial=0) < 0:
            hessian = sum_block(replace(block, weights=weights.clip(0)))[2]
        losses.append(loss)
        gradients.append(gradient)
        hessians.append(0.0 if hessian is None else hessian)
    return np.array(losses), np.array(gradients), np.array(hessians)
