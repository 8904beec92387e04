"""One last pass over the rows used: their scores, their counts by level, and a sample to draw."""

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.design.axes import with_levels
from logitkit.design.outcome import Encoded
from logitkit.design.terms import Design
from logitkit.design.values import Values
from logitkit.families.binomial import Binomial
from logitkit.fitting.training import Training
from logitkit.inference import stability
from logitkit.inference.judging import judged
from logitkit.inference.metrics import Scores, scores
from logitkit.model.equation import Equation
from logitkit.spec import Sampling
from logitkit.tables.table import Table

DRAWN, DRAWN_OF_A_CLASS = 3_000, 200  # rows, about


class Description(NamedTuple):
    """`counts` and `people` are as in `Results`. `pearson` has χ² over the rows of grouped trials,
    and the count of those rows. `watched` has rows, with their scores and weights, for
    stability."""

    scores: Scores | None
    counts: dict[str, Array]
    people: dict[str, Array]
    sample: list[Table]
    checksum: int
    pearson: Array | None
    watched: list[tuple[Table, Array, Array]]


def describe(training: Training, equation: Equation | None) -> Description:
    """The rows' scores if there is an equation, their counts by level, a sample and a checksum."""
    problem = training.problem
    drawn = min(DRAWN, 2e6 * problem.rows / max(problem.size, 1))
    shares = (
        np.maximum(drawn, DRAWN_OF_A_CLASS * problem.counts.sum() / problem.counts) / problem.rows
    )
    sampling, bounded = training.dataset.plan.sampling, not training.rows.in_memory
    kept = stability.CELLS / (
        problem.rows * (min(len(training.design.variables), stability.MOST) + 1)
    )
    work = (
        training.design,
        equation,
        shares,
        max(kept, 1_000 / problem.rows),
        sampling,
        training.dataset.weight_scale,
        bounded,
    )
    with progress.stage("metrics"):
        seen = training.rows.reduce(partial(_describe, *work))
        if not (equation and equation.sampling.matched):
            return seen
        within_sets = judged(equation, training.dataset.tables, equation.sampling.weights)
        return seen._replace(scores=within_sets.scores)


def _describe(
    design: Design,
    equation: Equation | None,
    shares: Array,
    watched_share: float,
    sampling: Sampling,
    scale: float,
    bounded: bool,
    encoded: Encoded,
) -> Description:
    table, block = encoded
    values, people, pearson = Values.of(table), {}, None
    places = {
        a.name: (values.along(a, design.variables), len(a.levels or ()))
        for a in with_levels(design)
    }
    places |= {
        c.name: (values.codes(c), len(c.levels)) for c in design.categories if c.name not in places
    }

    def by_level(weights: Array | None, codes: Array, levels: int) -> Array:
        cells = codes.astype(int) * len(shares) + block.y
        return np.bincount(cells, weights, levels * len(shares)).reshape(levels, -1).T * 1.0

    counts = {name: by_level(block.weights, *place) for name, place in places.items()}
    row_weights = (
        table.number(sampling.weights) * scale if sampling.weights else np.ones(len(table))
    )
    if sampling.sampling_weights:
        places[""] = (np.zeros(len(table)), 1)
        people = {name: by_level(block.w / row_weights, *place) for name, place in places.items()}
    chosen = watched = np.arange(len(table))
    if min(shares.min(), watched_share) < 1:
        draws = np.random.default_rng([len(table), *table.lines[:1]]).random(len(table), np.float32)
        watched = np.flatnonzero(draws < watched_share)
        chosen = np.flatnonzero(draws < shares.max())
        chosen = chosen[draws[chosen] < shares[block.y[chosen]]]
    if sampling.trials:  # its events and its other trials are on one line
        chosen = chosen[np.unique(table.lines[chosen], return_index=True)[1]]
    sample, totals = [table.take(chosen)] if len(chosen) else [], None
    checksum = int(table.lines.sum())
    if equation is None:
        return Description(None, counts, people, sample, checksum, None, [])
    z, family = equation.log_odds(values, block.x), equation.family
    few = table.take(watched if len(design.variables) <= stability.MOST else watched[:0])
    scored = [(few, stability.score_of(z[:, watched]), block.w[watched])]
    if not sampling.matched:
        if equation.intercepts:  # as for new groups: their own intercepts have seen these outcomes
            z, family = family.class_log_odds(z, 1)[0][None], Binomial(2)
        totals = scores(family, z, block.y, block.weights, bounded)
        if sampling.trials and not equation.intercepts:
            at = np.unique(table.lines, return_index=True)[1]
            (others, events) = equation.outcome.counts(table)[:, at]
            p = family.probabilities(z[:, at])
            squares = (events * p[0] - others * p[1]) ** 2 / np.maximum(
                (events + others) * p[0] * p[1], 1e-300
            )
            pearson = np.array([row_weights[at] @ squares, row_weights[at].sum()])
    return Description(totals, counts, people, sample, checksum, pearson, scored)
