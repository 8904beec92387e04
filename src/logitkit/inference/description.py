"""One last pass over the rows used: their scores, their counts by level, and a sample to draw."""

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.design.outcome import Encoded
from logitkit.design.terms import Design
from logitkit.design.values import Values
from logitkit.families.binomial import Binomial
from logitkit.fitting.training import Training
from logitkit.inference.judging import judged
from logitkit.inference.metrics import Scores, scores
from logitkit.model.equation import Equation
from logitkit.tables.table import Table

DRAWN, DRAWN_OF_A_CLASS = 3_000, 200  # rows, about


class Description(NamedTuple):
    scores: Scores | None
    counts: dict[str, Array]
    sample: list[Table]
    checksum: int


def describe(training: Training, equation: Equation | None) -> Description:
    """The rows' scores if there is an equation, their counts by level, a sample and a checksum."""
    problem = training.problem
    drawn = min(DRAWN, 2e6 * problem.rows / max(problem.size, 1))
    shares = (
        np.maximum(drawn, DRAWN_OF_A_CLASS * problem.counts.sum() / problem.counts) / problem.rows
    )
    trials, bounded = bool(training.dataset.outcome.trials), not training.rows.in_memory
    with progress.stage("metrics"):
        seen = training.rows.reduce(
            partial(_describe, training.design, equation, shares, trials, bounded)
        )
        if not (equation and equation.sampling.matched):
            return seen
        within_sets = judged(equation, training.dataset.tables, equation.sampling.weights)
        return seen._replace(scores=within_sets.scores)


def _describe(
    design: Design,
    equation: Equation | None,
    shares: Array,
    trials: bool,
    bounded: bool,
    encoded: Encoded,
) -> Description:
    table, block = encoded
    classes, counts = len(shares), {}
    for category in design.categories:
        cells = Values.of(table).codes(category) * classes + block.y
        by_level = np.bincount(cells, block.weights, classes * len(category.levels))
        counts[category.name] = by_level.reshape(-1, classes).T.astype(float)
    chosen = np.arange(len(table))
    if shares.min() < 1:
        draws = np.random.default_rng([len(table), *table.lines[:1]]).random(len(table), np.float32)
        chosen = np.flatnonzero(draws < shares.max())
        chosen = chosen[draws[chosen] < shares[block.y[chosen]]]
    if trials:  # its events and its other trials are on one line
        chosen = chosen[np.unique(table.lines[chosen], return_index=True)[1]]
    sample, totals = [table.take(chosen)] if len(chosen) else [], None
    if equation and not equation.sampling.matched:
        z, family = equation.log_odds(Values.of(table), block.x), equation.family
        if equation.intercepts:  # as for new groups: their own intercepts have seen these outcomes
            z, family = family.class_log_odds(z, 1)[0][None], Binomial(2)
        totals = scores(family, z, block.y, block.weights, bounded)
    return Description(totals, counts, sample, int(table.lines.sum()))
