"""The conditional likelihood of matched sets, given each set's count of events.

For a set with k events, whose rows have the log-odds η, it is

    exp(Σ η over the events) / Σ exp(Σ η over S),

where S runs over every choice of k of the set's rows. Any intercept of the set's own cancels. The
sum over S is computed in `engine.likelihoods.recursion`.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.likelihoods import recursion
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood, OfBlock
from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.responses.response import Sums

# The differences of matched pairs are stored only if the rows have at most this many cells.
_MOST_STORED_CELLS = 1e7

# The work of starting the recursion, counted in multiplications.
_RECURSION_OVERHEAD = 1e7

# The same for each of its steps.
_STEP_OVERHEAD = 3e6

# Differences that are not stored are formed in chunks of about this many cells.
_CHUNK_CELLS = 2**18


class Conditional(Likelihood):
    """The conditional likelihood of a binary response. Blocks hold whole sets, with no weights."""

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(recursion.sum_block, self.split(theta).coefficients, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return partial(recursion.score_rows, self.split(theta).coefficients)

    def bind_jeffreys(self, theta: Array, covariance: Array) -> OfBlock[tuple[Array, Array | None]]:
        return partial(recursion.differentiate_jeffreys, self.split(theta).coefficients, covariance)

    @cached_property
    def by_rows(self) -> Likelihood:
        """Return a likelihood of independent rows that is separated in the same directions.

        A direction separates the sets if, in every set, it puts no event below a non-event. So
        each pair of an event and a non-event gives a row, their difference, which is an event.
        """
        pairs = self.blocks.map(_form_pairs)
        pair_count = pairs.reduce(lambda block: len(block.y))
        return Independent(
            blocks=pairs,
            response=self.response,
            weight=float(pair_count),
            free=self.free,
            column_magnitudes=2 * self.column_magnitudes,  # a bound for any difference
            size=pair_count * self.width,
            rows=pair_count,
        )

    @cached_property
    def quickest(self) -> Likelihood:
        """Return the same likelihood without the recursion, if every set is a pair.

        A pair's likelihood is the logistic function of the event's log-odds minus the non-event's,
        which is the likelihood of its row in `by_rows`.
        """
        if self._largest_set > 2 or self.rows * self.width > _MOST_STORED_CELLS:
            return self
        stored_pairs = self.by_rows.blocks.map(_store_matrix)
        return replace(self.by_rows, blocks=stored_pairs, weight=self.weight)

    @cached_property
    def _largest_set(self) -> int:
        return int(max(self.blocks.each(lambda block: Runs.of(block).sizes.max(initial=0))))

    @property
    def overhead(self) -> float:
        """The recursion takes a step for each row of a set, however few the sets are."""
        return _RECURSION_OVERHEAD + _STEP_OVERHEAD * self._largest_set


def _store_matrix(block: Block[Matrix]) -> Block[Matrix]:
    """Return the block with its matrix written out as an array."""
    return block.with_x(Explicit(block.x.array(slice(None))))


def _form_pairs(block: Block[Matrix]) -> Block[Matrix]:
    """Return a row for each pair of an event and a non-event in one set: their difference."""
    sets = Runs.of(block)
    set_of_row = np.arange(len(sets.keys)).repeat(sets.sizes)
    events = np.flatnonzero(block.y)
    non_events = np.flatnonzero(block.y == 0)
    # Each set's non-events are a run within `non_events`. An event is paired with its set's run.
    non_event_counts = sets.sums(1 - block.y).astype(int)
    non_event_runs = Runs(
        keys=sets.keys, starts=non_event_counts.cumsum() - non_event_counts, sizes=non_event_counts
    )
    set_of_event = set_of_row[events]
    paired_events = events.repeat(non_event_counts[set_of_event])
    paired_non_events = non_events[non_event_runs.rows(set_of_event)]
    offset = None
    if block.offset is not None:
        offset = block.offset[paired_events] - block.offset[paired_non_events]
    return Block(
        x=_Differences(block.x, first=paired_events, second=paired_non_events),
        y=np.ones(len(paired_events), np.uint8),
        weights=None,
        offset=offset,
        clusters=None,
        lines=paired_events,
        place=block.place,
    )


class _Differences(Matrix):
    """The differences of pairs of a matrix's rows. They may be too many to write out at once.

    Attributes:
        base: The matrix.
        first: The row that each difference starts from, shape (rows,).
        second: The row that is subtracted from it, shape (rows,).
        chunks: Slices that cover the differences, each small enough to write out.
    """

    def __init__(self, base: Matrix, first: Array, second: Array) -> None:
        self.base = base
        self.first = first
        self.second = second
        self.rows = len(first)
        self.width = base.width
        step = max(_CHUNK_CELLS // self.width, 1)
        # There is a chunk even if there are no rows, so that a sum over the chunks has its shape.
        self.chunks = [slice(start, start + step) for start in range(0, self.rows + 1, step)]

    def times(self, b: Array) -> Array:
        products = self.base.times(b)
        return np.asarray(products[:, self.first] - products[:, self.second])

    def transposed_times(self, r: Array) -> Array:
        """Each pair's residual is added to its first row's, and subtracted from its second's."""
        base_rows = self.base.rows
        by_base_row = [
            np.bincount(self.first, by_pair, base_rows)
            - np.bincount(self.second, by_pair, base_rows)
            for by_pair in r
        ]
        return self.base.transposed_times(np.array(by_base_row, float))

    def grams(self, w: Array) -> Array:
        by_chunk = (Explicit(self.array(chunk)).grams(w[:, chunk]) for chunk in self.chunks)
        return np.asarray(sum(by_chunk))

    def quadratic(self, c: Array) -> Array:
        return np.concatenate([Explicit(self.array(chunk)).quadratic(c) for chunk in self.chunks])

    def array(self, rows: Rows) -> Array:
        return np.asarray(self.base.array(self.first[rows]) - self.base.array(self.second[rows]))
