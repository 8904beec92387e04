"""An equation's scores on labelled rows that it may not have been fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs, arrange_by_group
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.recursion import compute_inclusion, keep_informative_sets
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.responses.binary import Binary
from logitkit.inference.metrics.scores import Scores, sum_scores
from logitkit.model.checks import FlagCounts
from logitkit.model.equation import Equation, Scored
from logitkit.model.formula.units import hash_groups
from logitkit.tables.table import Table

Scorer = Callable[[Equation, Table], Scored]


class Evaluation(NamedTuple):
    """`scores` is None if no row could be judged. `used` counts the rows scored, of `rows`."""

    scores: Scores | None
    flags: FlagCounts
    rows: int
    used: int


def evaluate_equation(
    equation: Equation,
    tables: Source[Table],
    weights: str | None,
    threshold: float = 0.5,
    score: Scorer = Equation.score,
) -> Evaluation:
    """Return the sums behind an equation's metrics on these rows. Matched sets are scored given
    their counts of events."""
    bounded, matched = not tables.in_memory, equation.sampling.matched

    def of(table: Table) -> Evaluation:
        scored, totals = score(equation, table), None
        if len(scored.table) and not matched:
            rows, y, w = equation.outcome.observed(scored.table, weights)
            totals = sum_scores(scored.distribution, scored.z[:, rows], y, w, bounded, threshold)
        return Evaluation(totals, FlagCounts.of(scored.flags), len(table), len(scored.table))

    result = tables.reduce(of)
    if not (matched and result.used):
        return result
    sets = arrange_by_group(tables.map(partial(_make_block, equation, weights)))
    return result._replace(scores=sets.reduce(partial(_score_sets, bounded)))


def _make_block(equation: Equation, weights: str | None, table: Table) -> Block[Columns]:
    """With no columns, and the log-odds as its offset."""
    scored = equation.score(table)
    rows, y, w = equation.outcome.observed(scored.table, weights)
    keys, lines = np.asarray(hash_groups(scored.table, equation.sampling)), scored.table.lines
    x = Columns(np.empty((len(y), 0)))
    return Block(x, y, w, scored.z[0, rows], None, lines[rows], table.place, keys[rows])


def _score_sets(bounded: bool, block: Block[Columns]) -> Scores | None:
    block = keep_informative_sets(block)
    if not len(block.y):
        return None
    z = np.asarray(block.offset)
    loss, p = compute_inclusion(z, block)
    p = p.clip(1e-300, 1 - 1e-16)
    totals = sum_scores(Binary(2), (np.log(p) - np.log1p(-p))[None], block.y, None, bounded)
    return totals._replace(loss=loss, pairs=_count_concordant(z, block))


def _count_concordant(z: Array, block: Block[Columns]) -> Array:
    """Of the pairs of an event and a non-event in one set: those in the right order, and all."""
    runs, z = Runs.of(block), np.round(z, 10)
    sets, events = np.arange(len(runs.keys)).repeat(runs.sizes), runs.sums(block.y)
    ranks = np.empty(len(z), int)
    ranks[z.argsort()] = np.arange(len(z))
    order = np.argsort(sets * len(z) + ranks)  # as np.lexsort, in a fraction of its time
    ties = np.cumsum((np.diff(z[order], prepend=0) != 0) | (np.diff(sets, prepend=0) != 0))
    ranks = np.arange(len(z)) - runs.starts[sets]
    midranks = np.bincount(ties, ranks)[ties] / np.bincount(ties)[ties]
    right = midranks @ block.y[order] - events @ (events - 1) / 2
    return np.array([right, events @ (runs.sizes - events)])
