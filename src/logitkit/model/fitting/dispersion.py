"""How much more the counts of grouped trials vary than binomial counts would (Wedderburn, 1974)."""

from functools import partial

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods.likelihood import OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.model.fitting.dependence import Dispersion
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.tables.table import Table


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
    likelihood = estimate.dependence.choose_residual_likelihood(optimum.likelihood)
    theta = optimum.solution.theta
    statistic, fitted_lines = likelihood.blocks.reduce(
        partial(_sum_pearson, likelihood.bind_scores(theta))
    )
    # Matched sets with only one outcome are not among the lines that were fitted.
    df = copies * fitted_lines / lines - len(likelihood.free)
    df -= estimate.dependence.count_group_parameters(optimum, lines)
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
