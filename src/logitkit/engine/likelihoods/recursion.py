"""Matched sets: the likelihood of which rows are the events, given how many each set has.

For a set with log-odds z and m events, the loss is log B − Σ z over the events. The denominator B
sums exp(Σ z) over every choice of m rows. Gail, Lubin and Rubinstein's recursion builds it row by
row. If B(j, k) is the sum for k events among the rows up to j, then

    B(j, k) = B(j − 1, k) + exp(zⱼ) B(j − 1, k − 1).

Read backwards from the last row, this is a random *walk*. In the *state* (j, k) it has k events
still to place. It *takes* row j as an event, or *skips* it, with probabilities in proportion to
those two terms. The rows that it takes follow the conditional model.

Let T be the sum of the taken rows' x. The derivatives of log B are the cumulants of T, and each is
a sum over the states, with no cancellation. Say that a state is visited with probability v, takes
with probability p and skips with probability q. Let d be the mean of T if it takes, less the mean
if it skips. Then the information is Var T = Σ vpq ddᵀ.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.engine.blocks.block import Block, take
from logitkit.engine.blocks.runs import Batch, Runs, classify_sizes
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import Sums, compute_log_odds

# These stand for −∞, whose differences would be NaN.
_LOG_IMPOSSIBLE = -1e200  # log B for more events than there are rows
_PADDING_LOG_ODDS = -1e100  # the log-odds of a row that only pads a set to the length of others

# Sets are walked in batches, whose size is limited in two ways.
_NUMBERS_PER_ROW = 2**17  # columns × events × sets: the size of the arrays for one row of the walk
_NUMBERS_PER_BATCH = 2**24  # the same, summed over all the rows of the walk


@np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
def sum_block(b: Array, hessian: bool, block: Block[Matrix]) -> Sums:
    """Return the conditional loss of a block of whole sets, its gradient and any Hessian."""
    x = block.x
    log_odds = compute_log_odds(block, b)[0]
    loss = -log_odds @ block.y
    inclusion = np.empty(len(log_odds))
    information = np.zeros((x.width, x.width))
    for walk in _make_walks(log_odds, block, x.width):
        loss += walk.log_denominators.sum()
        inclusion[walk.batch.span] = walk.inclusion
        if hessian:
            for j, differences in enumerate(walk.compute_mean_differences(x)):
                information += _compute_gram(differences, walk.variances[j])
    gradient = x.transposed_times((inclusion - block.y)[None])[0]
    return float(loss), gradient, information if hessian else None


def score_rows(b: Array, block: Block[Matrix]) -> Array:
    """Return each row's conditional probability less its outcome, shape (1, rows)."""
    _, inclusion = compute_inclusion(compute_log_odds(block, b)[0], block)
    return np.asarray(inclusion - block.y)[None]


@np.errstate(over="ignore", invalid="ignore")
def differentiate_jeffreys(
    b: Array, covariance: Array, block: Block[Matrix]
) -> tuple[Array, Array | None]:
    """Return the gradient of Firth's penalty, and an approximation to its Hessian.

    With V the `covariance` and U = T − E[T], the gradient of −½ log det I is −½ E[(UᵀVU) U]. Each
    choice of the walk changes the expected T, by qd if it takes and by −pd if it skips, and U is
    the sum of those changes. A state's *drift* r is v times the mean of the changes made before it.
    In that expectation, a state then adds

        pq (dᵀVd) r + (2pq dᵀVr + vpq (q − p) dᵀVd) d.

    The Hessian treats each state as a binary row with leverage h = vpq dᵀVd, and is Σ h pq ddᵀ.
    """
    x = block.x
    gradient = np.zeros(x.width)
    curvature = np.zeros((x.width, x.width))
    for walk in _make_walks(compute_log_odds(block, b)[0], block, x.width):
        drifts = np.zeros((x.width, *walk.takes.shape[1:]))  # of the states at the current row
        for j, differences in reversed(list(enumerate(walk.compute_mean_differences(x)))):
            states = differences.shape[1]
            takes = walk.takes[j, :states]
            skips = walk.skips[j, :states]
            variances = walk.variances[j, :states]
            drift = drifts[:, :states]

            scaled = np.tensordot(covariance, differences, 1)  # Vd
            squared_lengths = (scaled * differences).sum(axis=0)  # dᵀVd
            drift_products = (scaled * drift).sum(axis=0)  # dᵀVr
            drift_weights = takes * skips * squared_lengths
            difference_weights = (
                2 * takes * skips * drift_products + variances * (skips - takes) * squared_lengths
            )
            third_moment = np.tensordot(drift, drift_weights)
            third_moment += np.tensordot(differences, difference_weights)
            gradient -= third_moment / 2
            curvature_weights = variances * takes * skips * squared_lengths.clip(0)
            curvature += _compute_gram(differences, curvature_weights)

            # Walks that take the row carry their drift, and the change that it makes, to the state
            # with one event fewer. The rest of the drift stays with the walks that skip it.
            carried = takes * drift + variances * differences
            drifts[:, :states] -= carried
            drifts[:, : states - 1] += carried[:, 1:]
    return gradient, curvature


class _Walk:
    """The walks of a batch of sets, which are padded to the same number of rows.

    An array by state has shape (rows of a set, most events, sets). Its entry [j, k − 1] is for the
    state at row j with k events still to place. With none left to place, a walk has no choice.

    Attributes:
        batch: The sets.
        takes: By state, the probability p of taking the row as an event.
        skips: By state, the probability q of skipping it.
        variances: By state, vpq, where v is the probability of visiting the state.
        log_denominators: Each set's log B, shape (sets,).
        inclusion: The probability that each of the batch's rows is taken, shape (rows,).
    """

    def __init__(self, log_odds: Array, events: Array, batch: Batch) -> None:
        self.batch = batch
        most_events = int(events.max())
        sets = len(events)
        by_row = np.where(batch.real, log_odds[batch.rows], _PADDING_LOG_ODDS).T
        self.takes, self.skips, visits = np.zeros((3, len(by_row), most_events, sets))

        # Forwards, the recursion in logs. After row j, log_sums[k] is log B(j, k).
        log_sums = np.full((most_events + 1, sets), _LOG_IMPOSSIBLE)
        log_sums[0] = 0
        for j, row_log_odds in enumerate(by_row):
            states = min(j + 1, most_events)
            if_taken = log_sums[:states] + row_log_odds
            if_skipped = log_sums[1 : states + 1]
            gap = np.abs(if_taken - if_skipped)
            either = np.maximum(if_taken, if_skipped) + np.log1p(np.exp(-gap))
            self.takes[j, :states] = np.exp(if_taken - either)
            self.skips[j, :states] = np.exp(if_skipped - either)
            log_sums[1 : states + 1] = either
        self.log_denominators = log_sums[events, np.arange(sets)]

        # Backwards, the walk. It starts at the last row with all of its set's events to place.
        visits[-1] = np.arange(1, most_events + 1)[:, None] == events
        for j in range(len(by_row) - 1, 0, -1):
            visits[j - 1] = visits[j] * self.skips[j]
            visits[j - 1, :-1] += visits[j, 1:] * self.takes[j, 1:]
        visits_that_take = np.multiply(visits, self.takes, out=visits)
        self.inclusion = visits_that_take.sum(axis=1).T[batch.real]
        self.variances = visits_that_take * self.skips

    def compute_mean_differences(self, x: Matrix) -> Iterator[Array]:
        """Yield d for the states at each row in turn, shape (columns, states, sets).

        If M(j, k) is the mean sum of k events among the rows up to j, then in the state (j, k),
        d = xⱼ + M(j − 1, k − 1) − M(j − 1, k), and M(j, k) = M(j − 1, k) + pd.
        """
        span = self.batch.span
        _, most_events, sets = self.takes.shape
        columns = x.array(span).T
        means = np.zeros((x.width, most_events + 1, sets))
        for j, rows in enumerate(self.batch.rows.T - span.start):
            states = min(j + 1, most_events)
            differences = means[:, :states] - means[:, 1 : states + 1]
            differences += columns.take(rows, axis=1)[:, None]
            means[:, 1 : states + 1] += self.takes[j, :states] * differences
            yield differences


def _compute_gram(differences: Array, weights: Array) -> Array:
    """Return Σ weight × ddᵀ over the states at one row of every set, shape (columns, columns)."""
    columns, states, _ = differences.shape
    weighted = (differences * np.sqrt(weights[:states])).reshape(columns, -1)
    return np.asarray(weighted @ weighted.T)


def _make_walks(log_odds: Array, block: Block[Any], width: int) -> Iterator[_Walk]:
    """Yield the walks of a block's sets, in batches that suit a matrix with `width` columns."""
    sets = Runs.of(block)
    events = sets.sums(block.y).astype(int)
    longest_set = int(sets.sizes.max(initial=1))
    most_states = min(max(_NUMBERS_PER_ROW // width * longest_set, 1), _NUMBERS_PER_BATCH // width)
    for batch in sets.batches(events, most_states):
        yield _Walk(log_odds, events[batch.groups], batch)


def compute_inclusion(z: Array, block: Block[Any]) -> tuple[float, Array]:
    """Return the sets' loss, and each row's probability of being one of its set's events.

    `z` has the rows' log-odds, shape (rows,).
    """
    is_flipped = _find_flipped_rows(block)
    log_odds = np.where(is_flipped, -z, z)
    block = replace(block, y=block.y ^ is_flipped)
    loss = -log_odds @ block.y
    inclusion = np.empty(len(log_odds))
    for walk in _make_walks(log_odds, block, width=1):
        loss += walk.log_denominators.sum()
        inclusion[walk.batch.span] = walk.inclusion
    return float(loss), np.where(is_flipped, 1 - inclusion, inclusion)


def _find_flipped_rows(block: Block[Any]) -> Array:
    """Return whether each row is in a set with more events than non-events.

    Choosing such a set's non-events, with the log-odds negated, has the same likelihood and needs
    fewer states.
    """
    sets = Runs.of(block)
    return np.asarray(2 * sets.sums(block.y) > sets.sizes).repeat(sets.sizes)


def keep_informative_sets(block: Block[Columns]) -> Block[Columns]:
    """Return only the sets that have both outcomes, as the others have a likelihood of 1.

    They are sorted by size and then by the count of their rarer outcome, so that sets which can
    share a batch are neighbours. A row with a frequency weight is repeated that many times.
    """
    sets = Runs.of(block)
    sizes = sets.sums(block.w)
    events = sets.sums(block.weighted(block.y))
    rarer_counts = np.minimum(events, sizes - events)
    informative = np.flatnonzero(rarer_counts)
    order = np.lexsort((rarer_counts[informative], classify_sizes(sizes[informative])))
    rows = sets.rows(informative[order])
    if block.weights is not None:
        rows = rows.repeat(block.weights[rows].astype(int))
    return replace(take(block, rows), weights=None)


def centre_within_sets(block: Block[Columns]) -> Block[Columns]:
    """Return a block with the same conditional likelihood, in a form that is better to fit.

    Each row has the first row of its set subtracted, so a column that was matched on is exactly 0.
    Where events are the commoner outcome, the outcomes are swapped and the rows negated.
    """
    sets = Runs.of(block)
    first_rows = sets.starts.repeat(sets.sizes)
    is_flipped = _find_flipped_rows(block)
    signs = 1.0 - 2 * is_flipped
    x = block.x.less(first_rows)
    x.dense[...] *= signs[:, None]
    if x.sparse is not None:
        x.sparse.data *= signs.repeat(np.diff(x.sparse.indptr))
    offset = None if block.offset is None else (block.offset - block.offset[first_rows]) * signs
    return replace(block, x=x, y=block.y ^ is_flipped, offset=offset)
