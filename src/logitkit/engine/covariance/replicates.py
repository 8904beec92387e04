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


@dataclass(frozen=True, kw_only=True)
class ReplicateVariance(ScoreVariance):
    """The variance of a total between the replicates. `used` is the rank of their weights, and
    `linearised` counts those whose estimate is one Newton step from the sample's."""

    scales: Array  # each replicate's multiplier cᵣ
    is_stratified: bool  # whether the replicates are a jackknife within strata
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
    """Return each replicate's estimate less `theta`, shape (replicates, parameters), and a count of
    those that are one Newton step: all if `linearised`, else those with no unique finite estimate.
    `bread` is the root of the inverse information."""
    scores = partial(_sum_changes, likelihood.response, likelihood.bind_scores(theta))
    steps = -likelihood.select(likelihood.blocks.reduce(scores)) @ bread.T @ bread
    if linearised:
        return steps, len(steps)

    def evaluate(at: Array, which: Array, hessian: bool) -> tuple[Array, Array, Array | None]:
        bound = [likelihood.bind_sums(each, hessian, expected=False) for each in at]
        loss, gradient, curvature = likelihood.blocks.reduce(partial(_sum_each, bound, which))
        select = likelihood.select
        return loss, select(gradient), select(select(curvature).swapaxes(1, 2)) if hessian else None

    with progress.stage("replicates"):
        information = np.linalg.inv(bread.T @ bread)
        starts = np.tile(theta, (len(steps), 1))
        changes = minimise_batch(evaluate, starts, 25, information) - theta
    failed = np.isnan(changes).any(axis=1)
    return np.where(failed[:, None], steps, changes), int(failed.sum())


def _sum_changes(response: Response, scores: RowScores, block: Block[Matrix]) -> Array:
    """Return each replicate's total score less the sample's, (replicates, parameters)."""
    weighted, factors = block.weighted(scores(block)), np.asarray(block.replicates).T
    return np.array([response.gradient(weighted * (each - 1), block.x) for each in factors])


def _sum_each(bound: list[OfBlock[Sums]], which: Array, block: Block[Matrix]) -> tuple[Array, ...]:
    def sum_one(of_block: OfBlock[Sums], replicate: int) -> tuple[float, Array, Array | float]:
        weights = block.weighted(np.asarray(block.replicates)[:, replicate])
        loss, gradient, hessian = of_block(replace(block, weights=weights))
        if hessian is not None and weights.min(initial=0) < 0:  # as in successive differences
            hessian = of_block(replace(block, weights=weights.clip(0)))[2]
        return loss, gradient, 0.0 if hessian is None else hessian

    return tuple(map(np.array, zip(*map(sum_one, bound, which), strict=True)))
