"""Blocks, with what a solver needs to know of them all, and smaller samples of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block, take
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood
from logitkit.engine.likelihoods.meter import Meter
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.moments import Moments
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.responses import Response

THINNING = 8  # each sample has one in this many of the rows of the next
_LEAST_SAMPLE_ROWS = 2_000  # a sample has at least this many rows,
_LEAST_ROWS_PER_PARAMETER = 20  # and at least this many for each parameter
_OUTLYING_SDS = 20  # a value is outlying only beyond this many standard deviations from the mean
_RARITY = 16  # a class is rare if it is this many times smaller than the average class


@dataclass(frozen=True)
class Problem:
    """The rows to fit, with their totals.

    Attributes:
        blocks: The rows, with the design's columns but not the intercept's.
        response: The distribution of the outcome.
        intercept: Whether the model has one.
        moments: Each column's range, mean and spread.
        counts: The total weight of each class, shape (classes,).
        rows: The number of rows.
        size: The count of the numbers that the blocks' matrices store.
        offset: The mean of the rows' offsets.
        meter: The count of the work on these rows, which samples and subsets of them share.
        held: The columns whose coefficients are fixed at 0, with the intercept's as column 0.
    """

    blocks: Source[Block[Columns]]
    response: Response
    intercept: bool
    moments: Moments
    counts: Array
    rows: int
    size: int
    offset: float
    meter: Meter
    held: Array = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def of(cls, blocks: Source[Block[Columns]], response: Response, intercept: bool) -> "Problem":
        """Return the problem, from one pass over the blocks."""
        totals = blocks.reduce(partial(_sum_block, response.classes))
        assert totals.moments is not None
        return cls(
            blocks=blocks,
            response=response,
            intercept=intercept,
            moments=totals.moments,
            counts=totals.counts,
            rows=totals.rows,
            size=totals.size,
            offset=totals.offset / max(totals.rows, 1),
            meter=Meter(max(totals.size + totals.rows, 1)),  # with the column of ones
        )

    @property
    def varying(self) -> Array:
        """Return the columns that can have a coefficient, with the intercept's as column 0.

        A constant column can have one only if there is no intercept, and a column of zeros never.
        """
        low, high = self.moments.low, self.moments.high
        is_estimable = low < high if self.intercept else (low != 0) | (high != 0)
        is_estimable[self.held - 1] = False
        return np.flatnonzero(np.append(self.intercept, is_estimable))

    def likelihood(self, basis: Basis, kind: Callable[..., Likelihood] = Independent) -> Likelihood:
        """Return a likelihood of this `kind`, over the columns of a basis."""
        cells = self.rows * len(basis.scale)
        return kind(
            blocks=self.blocks.map(basis.block),
            response=self.response,
            weight=float(self.counts.sum()),
            free=basis.free,
            column_magnitudes=basis.magnitudes,
            size=self.size + self.rows,  # with the column of ones
            rows=self.rows,
            dense=2 * self.size >= cells,
            meter=self.meter,
        )

    def select_columns(self, at: Array) -> Source[Block[Columns]]:
        """Return blocks with a copy of the columns `at`, which do not count the intercept's."""
        return self.blocks.map(lambda block: block.with_x(block.x.select(at)))

    def narrow(self, at: Array) -> "Problem":
        """Return the problem with only the columns `at`, which do not count the intercept's."""
        return replace(self, blocks=self.select_columns(at), moments=self.moments.select(at))

    def densify_full_columns(self) -> "Problem":
        """Return the problem with any sparse column that is never near 0 stored densely.

        Such a column, as of years beside words, is nearly collinear with the intercept until it is
        centred, and only dense columns are centred. The rows are copied only if they are in memory.
        """
        is_full = (self.moments.low > 0) | (self.moments.high < 0)
        if not (self.blocks.in_memory and self.intercept and is_full.any()):
            return self
        is_full[next(self.blocks.each(lambda block: block.x.stored_densely))] = False
        if not is_full.any():
            return self
        full = np.flatnonzero(is_full)
        blocks = self.blocks.map(lambda block: block.with_x(block.x.store_densely(full)))
        return replace(Problem.of(blocks, self.response, self.intercept), held=self.held)

    def start(self, basis: Basis) -> Array:
        """Return the fit of the intercept alone, shape (predictors, free columns + thresholds).

        An offset is allowed for only by its mean. If a class is empty, all parameters are 0.
        """
        columns = len(basis.free)
        theta = np.zeros((self.response.predictors, columns + len(self.response.thresholds)))
        if self.intercept and self.counts.all():
            null = self.response.start(self.counts)
            theta[:, 0] = null[:, 0] - self.offset
            theta[:, columns:] = null[:, 1:]
        return theta

    def samples(self) -> list["Problem"]:
        """Return nested, weighted subsamples, smallest first. A small problem has none."""
        parameters = self.response.predictors * len(self.varying) + len(self.response.thresholds)
        least_rows = max(_LEAST_ROWS_PER_PARAMETER * parameters, _LEAST_SAMPLE_ROWS)
        if self.rows < THINNING * least_rows:
            return []
        subsample = partial(_subsample, self._define_unusual_rows())
        samples: list[Problem] = []
        smallest = self
        while smallest.rows >= THINNING * least_rows:
            smallest = replace(
                smallest,
                blocks=smallest.blocks.map(subsample).keep(),
                rows=smallest.rows // THINNING,
                size=smallest.size // THINNING,
            )
            samples.insert(0, smallest)
        return samples

    def _define_unusual_rows(self) -> "_UnusualRows":
        """Return the rule for the rows that every sample keeps."""
        moments = self.moments
        farthest = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
        columns = np.flatnonzero(farthest > _OUTLYING_SDS * moments.sd)
        # By Chebyshev's inequality, at most 1 / k² of the rows are k standard deviations out in one
        # column. So with this k, no more than an eighth are that far out in any of the columns.
        sds_out = max(_OUTLYING_SDS, np.sqrt(8 * len(columns)))
        return _UnusualRows(
            columns=columns,
            means=moments.mean[columns],
            distances=sds_out * moments.sd[columns],
            is_rare_class=self.counts < self.counts.sum() / (_RARITY * len(self.counts)),
        )


class _Totals(NamedTuple):
    """A block's part in the fields of a `Problem`. Here `offset` is a sum, so that parts add up."""

    moments: Moments | None
    counts: Array
    rows: int
    size: int
    offset: float


def _sum_block(classes: int, block: Block[Columns]) -> _Totals:
    if classes == 2 and block.weights is None:
        events = np.count_nonzero(block.y)
        counts = np.array([len(block.y) - events, events], float)
    else:
        counts = np.bincount(block.y, block.weights, classes).astype(float)
    return _Totals(
        moments=block.x.moments(block.weights),
        counts=counts,
        rows=len(block.y),
        size=block.x.size,
        offset=0.0 if block.offset is None else float(block.offset.sum()),
    )


class _UnusualRows(NamedTuple):
    """The rule for the rows that no other could stand for in a sample.

    They are those of a rare class, and those far out in a densely stored column, such as one that
    is nearly always 0.

    Attributes:
        columns: The columns that have outlying values.
        means: Their means, shape (columns,).
        distances: How far from its mean each one's outlying values are, shape (columns,).
        is_rare_class: A flag for each class, shape (classes,).
    """

    columns: Array
    means: Array
    distances: Array
    is_rare_class: Array

    def flag(self, block: Block[Columns]) -> Array:
        """Return whether each of a block's rows is unusual, shape (rows,)."""
        if self.is_rare_class.any():
            is_unusual: Array = self.is_rare_class[block.y]
        else:
            is_unusual = np.zeros(len(block.y), bool)
        _, places_in_rule, places_in_dense = np.intersect1d(
            self.columns, block.x.stored_densely, return_indices=True
        )
        for k, j in zip(places_in_rule, places_in_dense, strict=True):
            is_unusual |= np.abs(block.x.dense[:, j] - self.means[k]) > self.distances[k]
        return is_unusual


def _subsample(unusual: _UnusualRows, block: Block[Columns]) -> Block[Columns]:
    """Return every unusual row, and one row at random from each run of THINNING rows.

    Drawing within runs means that no order or period in the data misleads. An ordinary row that is
    drawn stands for its run, so its weight is multiplied by THINNING.
    """
    rows = len(block.y)
    random = np.random.default_rng([rows, *block.lines[:1]])  # a block always gives the same sample
    drawn = np.arange(0, rows, THINNING)
    drawn += random.integers(THINNING, size=len(drawn))
    drawn = drawn[drawn < rows]
    is_unusual = unusual.flag(block)
    if is_unusual.any():
        drawn = np.union1d(drawn, np.flatnonzero(is_unusual))
    sample = take(block, drawn)
    return replace(sample, weights=sample.w * np.where(is_unusual[drawn], 1, THINNING))
