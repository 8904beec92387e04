"""The conditional likelihood of matched sets, given each set's count of events."""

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


class Conditional(Likelihood):
    """For a binary response. Blocks hold whole sets, and have no weights."""

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(recursion.sum_block, self.split(theta).coefficients, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return partial(recursion.score_rows, self.split(theta).coefficients)

    def bind_jeffreys(self, theta: Array, covariance: Array) -> OfBlock[tuple[Array, Array | None]]:
        return partial(recursion.differentiate_jeffreys, self.split(theta).coefficients, covariance)

    @cached_property
    def by_rows(self) -> Likelihood:
        """A direction separates if, in every set, it puts no event below a non-event. So each such
        pair is a row, which is an event."""
        pairs = self.blocks.map(_form_pairs)
        rows = pairs.reduce(lambda block: len(block.y))
        magnitudes, size = 2 * self.column_magnitudes, rows * self.width
        return Independent(pairs, self.response, float(rows), self.free, magnitudes, size, rows)

    @cached_property
    def quickest(self) -> Likelihood:
        """Matched pairs have the likelihood of their differences, as rows that are all events."""
        if self._largest_set > 2 or self.rows * self.width > 1e7:
            return self
        return replace(self.by_rows, blocks=self.by_rows.blocks.map(_write_out), weight=self.weight)

    @cached_property
    def _largest_set(self) -> int:
        return int(max(self.blocks.each(lambda block: Runs.of(block).sizes.max(initial=0))))

    @property
    def overhead(self) -> float:
        """The recursion takes a step for each row of a set, however few the sets are."""
        return 1e7 + 3e6 * self._largest_set


def _write_out(block: Block[Matrix]) -> Block[Matrix]:
    return block.with_x(Explicit(block.x.array(slice(None))))


def _form_pairs(block: Block[Matrix]) -> Block[Matrix]:
    runs = Runs.of(block)
    sets, counts = np.arange(len(runs.keys)).repeat(runs.sizes), runs.sums(1 - block.y).astype(int)
    events, others = np.flatnonzero(block.y), np.flatnonzero(block.y == 0)
    partners = Runs(runs.keys, counts.cumsum() - counts, counts).rows(sets[events])
    x = _Differences(block.x, events.repeat(counts[sets[events]]), others[partners])
    offset = None if block.offset is None else block.offset[x.first] - block.offset[x.second]
    return Block(x, np.ones(x.rows, np.uint8), None, offset, None, x.first, block.place)


class _Differences(Matrix):
    """The rows `first` of a matrix, less the rows `second`. They may be too many to write out."""

    def __init__(self, base: Matrix, first: Array, second: Array) -> None:
        self.base, self.first, self.second = base, first, second
        self.rows, self.width = len(first), base.width
        step = max(2**18 // self.width, 1)
        self.runs = [slice(start, start + step) for start in range(0, self.rows + 1, step)]

    def times(self, b: Array) -> Array:
        z = self.base.times(b)
        return np.asarray(z[:, self.first] - z[:, self.second])

    def transposed_times(self, r: Array) -> Array:
        rows = self.base.rows
        by_row = [np.bincount(self.first, v, rows) - np.bincount(self.second, v, rows) for v in r]
        return self.base.transposed_times(np.array(by_row, float))

    def grams(self, w: Array) -> Array:
        return np.asarray(sum(Explicit(self.array(run)).grams(w[:, run]) for run in self.runs))

    def quadratic(self, c: Array) -> Array:
        return np.concatenate([Explicit(self.array(run)).quadratic(c) for run in self.runs])

    def array(self, rows: Rows) -> Array:
        return np.asarray(self.base.array(self.first[rows]) - self.base.array(self.second[rows]))
