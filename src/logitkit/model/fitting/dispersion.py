"""How much more the counts of grouped trials vary than binomial counts would (Wedderburn, 1974).

A *line* is a row of the user's table, with y events in n trials. The dispersion is Pearson's
χ² = Σ (y − np)² / (np(1 − p)) over the lines, divided by its residual degrees of freedom.
"""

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

# Degrees of freedom need not be whole. There must be more than this, so that they round up to 1.
_MIN_DF = 0.5
# The floor on a line's variance, so that a fitted probability of 0 or 1 is not divided by.
_MIN_VARIANCE = 1e-300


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
    lines, total_weight, with_several_trials = dataset.tables.reduce(partial(_count_rows, dataset))
    likelihood = estimate.dependence.choose_residual_likelihood(optimum.likelihood)
    theta = optimum.solution.theta
    statistic, fitted_lines = likelihood.blocks.reduce(
        partial(_sum_pearson, likelihood.bind_scores(theta))
    )
    # Matched sets with only one outcome are not among the lines that were fitted.
    df = total_weight * fitted_lines / lines - len(likelihood.free)
    df -= estimate.dependence.count_group_parameters(optimum, lines)
    if not (with_several_trials and df > _MIN_DF and statistic < np.inf):
        return None
    return Dispersion(factor=float(statistic / df), df=round(df))


def _count_rows(dataset: Dataset, table: Table) -> tuple[int, float, int]:
    """Return the count of the lines, their total weight, and the count with several trials."""
    weights = dataset.plan.sampling.weights
    total_weight = table.number(weights).sum() * dataset.weight_scale if weights else len(table)
    trials = dataset.outcome.counts(table).sum(axis=0)
    return len(table), float(total_weight), int(np.count_nonzero(trials > 1))


def _sum_pearson(score_rows: OfBlock[Array], block: Block[Matrix]) -> tuple[float, int]:
    """Return Pearson's χ², and the count of the lines in it.

    A row's score is its fitted probability minus its outcome, given its set or its groups. A line's
    events and its other trials are two rows of the block. Their weighted scores add up to np − y.
    The size of a score is p or 1 − p, so |score| × (1 − |score|) is p(1 − p) in either row.
    """
    if not len(block.y):
        return 0.0, 0
    scores = score_rows(block)[0]
    groups = np.zeros(len(scores), np.uint64) if block.groups is None else block.groups
    # Rows are of the same line if they share its number and any group.
    line_keys = groups + block.lines.astype(np.uint64)
    _, line_by_row = np.unique(line_keys, return_inverse=True)
    residuals = np.bincount(line_by_row, block.weighted(scores))
    variances = np.bincount(line_by_row, block.weighted(np.abs(scores) * (1 - np.abs(scores))))
    return float(np.sum(residuals**2 / variances.clip(_MIN_VARIANCE))), len(residuals)
