"""Variances from a survey's replicate weights: Σ cᵣ (bᵣ − b)(bᵣ − b)ᵀ (Wolter, 2007)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.covariance.replicate_scales import find_replicate_scales
from logitkit.covariance.sandwich import RowScores, ScoreVariance
from logitkit.data.block import Block
from logitkit.data.source import Source
from logitkit.errors import InputError, quote
from logitkit.likelihoods.likelihood import Likelihood, OfBlock
from logitkit.linalg import Array
from logitkit.linalg.matrix import Matrix
from logitkit.optimize.batched import minimise_batch
from logitkit.responses import Response
from logitkit.responses.response import Sums
from logitkit.spec import Sampling

_ASTRAY = 0.3  # the most by which a row's mean replicate weight typically misses its weight
_FLAG = 0.05  # the mean positive factor under which a column is no weight


@dataclass(frozen=True, kw_only=True)
class ReplicateVariance(ScoreVariance):
    """The variance of a total between the replicates. `used` is the rank of their weights, and
    `linearised` counts those whose estimate is one Newton step from the sample's."""

    scales: Array  # each replicate's multiplier cᵣ
    linearised: int = 0

    @classmethod
    def over(cls, sampling: Sampling, blocks: Source[Block[Matrix]]) -> "ReplicateVariance":
        """Return the variance for these rows, and refuse columns that are not whole weights."""
        gram, astray, weight, positive_counts, positive_sums = blocks.reduce(_survey_factors)
        is_flag = (positive_sums > 0) & (positive_sums < _FLAG * positive_counts)
        if is_flag.any() and not is_flag.all():
            name = sampling.replicate_columns[int(is_flag.argmax())]
            raise InputError(
                f"The column {quote(name)} matches {quote(str(sampling.replicate_weights))}, but "
                "its values are far too small to be replicate weights. Give a pattern that leaves "
                "it out, such as 'rep[0-9]*'."
            )
        if astray > _ASTRAY * weight:
            sample = f"those in {quote(sampling.weights)}" if sampling.weights else "1"
            raise InputError(
                f"The weights in {quote(str(sampling.replicate_weights))} do not average to "
                f"{sample}. Give the --sampling-weights that they were made from; or if they are "
                "only factors, multiply each by those."
            )
        rank = int(np.linalg.matrix_rank(gram, rtol=1e-9, hermitian=True))
        none = np.empty(0, int)
        return cls(sampling, none, none, none, rank, scales=find_replicate_scales(sampling, blocks))

    @property
    def is_stratified(self) -> bool:
        """Return whether the replicates are a jackknife within strata."""
        unstratified = 1 - 1 / len(self.scales)
        return self.sampling.replicates == "jackknife" and bool(self.scales.max() < unstratified)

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


def _survey_factors(block: Block[Matrix]) -> tuple[Array, float, float, Array, Array]:
    """Return the factors' Gram matrix, their means' weighted distance from 1, and the weight; and
    each replicate's count and sum of positive factors."""
    factors = np.asarray(block.replicates)
    astray = block.w @ np.abs(factors.mean(axis=1) - 1)
    positive = factors > 0
    return (
        factors.T @ factors,
        astray,
        block.w.sum(),
        positive.sum(axis=0),
        factors.sum(axis=0, where=positive),
    )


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
