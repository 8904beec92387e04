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

# A function that scores a table's rows, as `Equation.score` does.
Scorer = Callable[[Equation, Table], Scored]

# Probabilities are kept between these two, so that their log-odds are finite.
_LEAST_PROBABILITY = 1e-300
_GREATEST_PROBABILITY = 1 - 1e-16
# Log-odds are rounded to this many decimals, so that rounding error does not break a tie.
_TIE_DECIMALS = 10


class Evaluation(NamedTuple):
    """The totals from scoring labelled rows. They merge across the parts of the rows.

    Attributes:
        scores: The sums behind the metrics, or None if no row could be judged.
        flags: The counts of what was wrong or unusual in the rows.
        rows: The number of rows.
        used: The number of them that could be scored.
    """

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
    """Return the sums behind an equation's metrics on these rows.

    `weights` names the column of weights. Matched sets are scored conditionally on their counts of
    events, in a second pass that brings each set's rows together.
    """
    bounded = not tables.in_memory
    matched = equation.sampling.matched

    def evaluate_table(table: Table) -> Evaluation:
        scored = score(equation, table)
        totals = None
        if len(scored.table) and not matched:
            rows, y, w = equation.outcome.observed(scored.table, weights)
            totals = sum_scores(scored.distribution, scored.z[:, rows], y, w, bounded, threshold)
        flags = FlagCounts.of(scored.flags)
        return Evaluation(scores=totals, flags=flags, rows=len(table), used=len(scored.table))

    result = tables.reduce(evaluate_table)
    if not (matched and result.used):
        return result
    sets = arrange_by_group(tables.map(partial(_make_block, equation, weights)))
    return result._replace(scores=sets.reduce(partial(_score_sets, bounded)))


def _make_block(equation: Equation, weights: str | None, table: Table) -> Block[Columns]:
    """Return the scored rows as a block that has no columns, and the log-odds as its offset."""
    scored = equation.score(table)
    rows, y, w = equation.outcome.observed(scored.table, weights)
    set_keys = np.asarray(hash_groups(scored.table, equation.sampling))
    return Block(
        x=Columns(np.empty((len(y), 0))),
        y=y,
        weights=w,
        offset=scored.z[0, rows],
        clusters=None,
        lines=scored.table.lines[rows],
        place=table.place,
        groups=set_keys[rows],
    )


def _score_sets(bounded: bool, block: Block[Columns]) -> Scores | None:
    """Return the sums for a block of whole matched sets, or None if no set has both classes.

    A row's probability is that of its being one of its set's events. The loss is the conditional
    likelihood's, and the AUC compares rows only within a set.
    """
    block = keep_informative_sets(block)
    if not len(block.y):
        return None
    z = np.asarray(block.offset)
    loss, p = compute_inclusion(z, block)
    p = p.clip(_LEAST_PROBABILITY, _GREATEST_PROBABILITY)
    conditional_log_odds = np.log(p) - np.log1p(-p)
    totals = sum_scores(Binary(2), conditional_log_odds[None], block.y, None, bounded)
    return totals._replace(loss=loss, pairs=_count_concordant(z, block))


def _count_concordant(z: Array, block: Block[Columns]) -> Array:
    """Return the counts of concordant pairs and of all pairs, shape (2,).

    A pair is an event and a non-event of one set. It is concordant if the event has the higher z,
    and a tie counts as half. The count is the Mann-Whitney statistic, summed over the sets: an
    event's rank in its set, from 0, counts the rows under it, and among a set's m events that
    includes m (m − 1) / 2 pairs of two events.
    """
    runs = Runs.of(block)
    z = np.round(z, _TIE_DECIMALS)
    set_of_row = np.arange(len(runs.keys)).repeat(runs.sizes)
    events = runs.sums(block.y)
    # Sort by set and then by z, as np.lexsort would, in a fraction of its time. The rows are in
    # order of set already, so `set_of_row` holds for the sorted rows too.
    overall_ranks = np.empty(len(z), int)
    overall_ranks[z.argsort()] = np.arange(len(z))
    order = np.argsort(set_of_row * len(z) + overall_ranks)
    starts_tie = (np.diff(z[order], prepend=0) != 0) | (np.diff(set_of_row, prepend=0) != 0)
    tie_of_row = np.cumsum(starts_tie)
    ranks = np.arange(len(z)) - runs.starts[set_of_row]
    midranks = np.bincount(tie_of_row, ranks)[tie_of_row] / np.bincount(tie_of_row)[tie_of_row]
    concordant = midranks @ block.y[order] - events @ (events - 1) / 2
    return np.array([concordant, events @ (runs.sizes - events)])
