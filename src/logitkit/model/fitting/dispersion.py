"""How much more the counts of grouped trials vary than binomial counts would (Wedderburn, 1974)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.likelihoods.likelihood import OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.model.fitting.estimate import Estimate, Variation
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.tables.table import Table

_BEYOND_CHANCE = 0.01  # the p-value under which counts are plainly overdispersed


class Dispersion(NamedTuple):
    """Pearson's χ² over its degrees of freedom, and those."""

    factor: float
    df: int

    @property
    def is_beyond_chance(self) -> bool:
        return compute_joint_p(self.factor * self.df, self.df) <= _BEYOND_CHANCE


def estimate_dispersion(
    training: Training, estimate: Estimate, optimum: Optimum | None
) -> Dispersion | None:
    """Return the dispersion of rows of grouped trials, given any sets or groups that they are in.

    There is none for single trials, which cannot be overdispersed, or where the model fits each
    row's count.
    """
    dataset = training.dataset
    if not dataset.plan.sampling.trials or optimum is None:
        return None
    lines, copies, with_several_trials = dataset.tables.reduce(partial(_count_rows, dataset))
    likelihood = optimum.likelihood.by_rows if estimate.correlation else optimum.likelihood
    theta = optimum.solution.theta
    statistic, fitted_lines = likelihood.blocks.reduce(
        partial(_sum_pearson, likelihood.bind_scores(theta))
    )
    # Matched sets with only one outcome are not among the lines that were fitted.
    df = copies * fitted_lines / lines - len(likelihood.free)
    if estimate.variation:
        if any(groups.count == lines for groups in estimate.variation.groups):
            return None  # a random effect for each row models the overdispersion itself
        df -= _count_effective_parameters(estimate.variation, likelihood.split(theta).sds)
    elif estimate.groups:
        df -= estimate.groups.count - estimate.groups.one_outcome
    if not (with_several_trials and df > 0.5 and statistic < np.inf):
        return None
    return Dispersion(float(statistic / df), round(df))


def _count_rows(dataset: Dataset, table: Table) -> tuple[int, float, int]:
    """Return the count of the lines, their total weight, and the count with several trials."""
    weights = dataset.plan.sampling.weights
    copies = table.number(weights).sum() * dataset.weight_scale if weights else len(table)
    trials = dataset.outcome.counts(table).sum(axis=0)
    return len(table), float(copies), int(np.count_nonzero(trials > 1))


def _sum_pearson(score_rows: OfBlock[Array], block: Block[Matrix]) -> tuple[float, int]:
    """Return Pearson's χ², and the count of the lines in it.

    A row's score is its fitted probability minus its outcome, given its set or its groups. A line's
    events and its other trials are two rows of the block.
    """
    if not len(block.y):
        return 0.0, 0
    scores = score_rows(block)[0]
    groups = np.zeros(len(scores), np.uint64) if block.groups is None else block.groups
    lines = np.unique(groups + block.lines.astype(np.uint64), return_inverse=True)[1]
    residuals = np.bincount(lines, block.weighted(scores))
    variances = np.bincount(lines, block.weighted(np.abs(scores) * (1 - np.abs(scores))))
    return float(np.sum(residuals**2 / variances.clip(1e-300))), len(residuals)


def _count_effective_parameters(variation: Variation, entries: Array) -> float:
    """Return the degrees of freedom that the groups' effects use (Hodges and Sargent, 2001).

    Each effect counts by its reliability, which is 1 − posterior variance / prior variance. One of
    each kind is already counted as a fixed term.
    """
    count = 0.0
    for grouping in variation.groupings:
        variances = np.sum(grouping.build_factor(entries) ** 2, axis=1)
        varies = variances > 0
        reliabilities = 1 - grouping.se[:, varies] ** 2 / variances[varies]
        count += reliabilities.clip(0).mean(axis=0).sum() * (len(reliabilities) - 1)
    return count
