"""Matched sets: the likelihood of which rows are the events, given how many each set has.

The denominator sums over every choice of that many rows. Gail, Lubin and Rubinstein's recursion
builds it row by row, here in logs. Read backwards, it is a walk that takes or skips each row, and
every moment of the sum of the chosen rows is a sum over that walk's states, with no cancellation.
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

_NEVER, _PADDING = -1e200, -1e100  # logs of an impossible count, and of a row that is not there


@np.errstate(over="ignore", invalid="ignore")  # a trial step may be far too long
def sum_block(b: Array, hessian: bool, block: Block[Matrix]) -> Sums:
    """Return the conditional loss of a block of whole sets, its gradient and any Hessian."""
    x, z = block.x, compute_log_odds(block, b)[0]
    loss, p, information = -z @ block.y, np.empty(len(z)), np.zeros((x.width, x.width))
    for walk in _make_walks(z, block, x.width):
        loss += walk.log_denominators.sum()
        p[walk.batch.span] = walk.inclusion
        for j, differences in enumerate(walk.mean_differences(x) if hessian else ()):
            information += _compute_gram(differences, walk.variances[j])
    gradient = x.transposed_times((p - block.y)[None])[0]
    return float(loss), gradient, information if hessian else None


def score_rows(b: Array, block: Block[Matrix]) -> Array:
    """Return each row's conditional probability less its outcome, shape (1, rows)."""
    return np.asarray(compute_inclusion(compute_log_odds(block, b)[0], block)[1] - block.y)[None]


@np.errstate(over="ignore", invalid="ignore")
def differentiate_jeffreys(
    b: Array, covariance: Array, block: Block[Matrix]
) -> tuple[Array, Array | None]:
    """Return the gradient of Firth's penalty, from the third cumulants, and about its Hessian.

    `drift` is how far the walk's sum is expected to end from its
    mean, among the walks through a state, times the chance of that state."""
    x = block.x
    gradient, curvature = np.zeros(x.width), np.zeros((x.width, x.width))
    for walk in _make_walks(compute_log_odds(block, b)[0], block, x.width):
        drift = np.zeros((x.width, *walk.takes.shape[1:]))
        for j, differences in reversed(list(enumerate(walk.mean_differences(x)))):
            k = differences.shape[1]
            takes = walk.takes[j, :k]
            skips = walk.skips[j, :k]
            variances = walk.variances[j, :k]
            whitened, here = np.tensordot(covariance, differences, 1), drift[:, :k]
            lengths, crossed = (whitened * differences).sum(axis=0), (whitened * here).sum(axis=0)
            along = 2 * takes * skips * crossed + variances * (skips - takes) * lengths
            third = np.tensordot(here, takes * skips * lengths) + np.tensordot(differences, along)
            gradient -= third / 2
            curvature += _compute_gram(differences, variances * takes * skips * lengths.clip(0))
            taken = takes * here + variances * differences
            drift[:, :k] -= taken
            drift[:, : k - 1] += taken[:, 1:]
    return gradient, curvature


class _Walk:
    """Arrays of (rows, events still to place − 1, sets). At each state the walk `takes` the row as
    an event or `skips` it; `variances` is the chance of the state, times both of those."""

    def __init__(self, z: Array, events: Array, batch: Batch) -> None:
        self.batch, most = batch, int(events.max())
        z = np.where(batch.real, z[batch.rows], _PADDING).T
        self.takes, self.skips, visits = np.zeros((3, len(z), most, len(events)))
        logs = np.full((most + 1, len(events)), _NEVER)
        logs[0] = 0
        for j, row in enumerate(z):
            k = min(j + 1, most)
            taken, skipped = logs[:k] + row, logs[1 : k + 1]
            both = np.maximum(taken, skipped) + np.log1p(np.exp(-np.abs(taken - skipped)))
            self.takes[j, :k], self.skips[j, :k] = np.exp(taken - both), np.exp(skipped - both)
            logs[1 : k + 1] = both
        self.log_denominators = logs[events, np.arange(len(events))]
        visits[-1] = np.arange(1, most + 1)[:, None] == events
        for j in range(len(z) - 1, 0, -1):
            visits[j - 1] = visits[j] * self.skips[j]
            visits[j - 1, :-1] += visits[j, 1:] * self.takes[j, 1:]
        visits *= self.takes
        self.inclusion, self.variances = visits.sum(axis=1).T[batch.real], visits * self.skips

    def mean_differences(self, x: Matrix) -> Iterator[Array]:
        """Yield for each row the mean sum if it is taken, less that if it is not, shape (columns,
        states, sets)."""
        span, (_, most, sets) = self.batch.span, self.takes.shape
        columns, means = x.array(span).T, np.zeros((x.width, most + 1, sets))
        for j, rows in enumerate(self.batch.rows.T - span.start):
            k = min(j + 1, most)
            differences = means[:, :k] - means[:, 1 : k + 1]
            differences += columns.take(rows, axis=1)[:, None]
            means[:, 1 : k + 1] += self.takes[j, :k] * differences
            yield differences


def _compute_gram(differences: Array, weights: Array) -> Array:
    weighted = (differences * np.sqrt(weights[: differences.shape[1]])).reshape(
        len(differences), -1
    )
    return np.asarray(weighted @ weighted.T)


def _make_walks(z: Array, block: Block[Any], width: int) -> Iterator[_Walk]:
    runs = Runs.of(block)
    events = runs.sums(block.y).astype(int)
    cells = max(2**17 // width * int(runs.sizes.max(initial=1)), 1)
    for batch in runs.batches(events, min(cells, 2**24 // width)):
        yield _Walk(z, events[batch.groups], batch)


def compute_inclusion(z: Array, block: Block[Any]) -> tuple[float, Array]:
    """Return the sets' loss, and each row's probability of being one of its set's events."""
    turned = _find_flipped_rows(block)
    z, block = np.where(turned, -z, z), replace(block, y=block.y ^ turned)
    loss, p = -z @ block.y, np.empty(len(z))
    for walk in _make_walks(z, block, 1):
        loss += walk.log_denominators.sum()
        p[walk.batch.span] = walk.inclusion
    return float(loss), np.where(turned, 1 - p, p)


def _find_flipped_rows(block: Block[Any]) -> Array:
    """Return the rows of sets where events are the commoner. There the walk is for the
    non-events."""
    runs = Runs.of(block)
    return np.asarray(2 * runs.sums(block.y) > runs.sizes).repeat(runs.sizes)


def keep_informative_sets(block: Block[Columns]) -> Block[Columns]:
    """Return the sets that have both outcomes, like ones together, with a row for each copy."""
    runs = Runs.of(block)
    sizes, events = runs.sums(block.w), runs.sums(block.weighted(block.y))
    kept = np.flatnonzero(rarer := np.minimum(events, sizes - events))
    rows = runs.rows(kept[np.lexsort((rarer[kept], classify_sizes(sizes[kept])))])
    if block.weights is not None:
        rows = rows.repeat(block.weights[rows].astype(int))
    return replace(take(block, rows), weights=None)


def centre_within_sets(block: Block[Columns]) -> Block[Columns]:
    """Return a block with the same likelihood: each row less the first of its set, so that a column
    that was matched on is exactly 0, and with each set's rarer outcome as the event."""
    runs = Runs.of(block)
    first, turned = runs.starts.repeat(runs.sizes), _find_flipped_rows(block)
    x, signs = block.x.less(first), 1.0 - 2 * turned
    x.dense[...] *= signs[:, None]
    if x.sparse is not None:
        x.sparse.data *= signs.repeat(np.diff(x.sparse.indptr))
    offset = None if block.offset is None else (block.offset - block.offset[first]) * signs
    return replace(block, x=x, y=block.y ^ turned, offset=offset)
