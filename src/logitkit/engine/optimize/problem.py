"""Blocks, with what a solver needs to know of them all, and smaller samples of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from logitkit.engine.blocks.block import Block, take
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.moments import Moments
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.responses import Response

THINNING = 8  # each sample has one in this many of the rows of the next


@dataclass(frozen=True)
class Problem:
    """`counts` has each class's weight, and `size` the count of the numbers stored. The
    coefficients of the columns `held` stay at 0."""

    blocks: Source[Block[Columns]]
    response: Response
    intercept: bool
    moments: Moments
    counts: Array
    rows: int
    size: int
    offset: float  # the mean
    held: Array = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def of(cls, blocks: Source[Block[Columns]], response: Response, intercept: bool) -> "Problem":
        """Return the problem, from one pass over the blocks."""
        moments, counts, rows, size, offset = blocks.reduce(partial(_sum_block, response.classes))
        assert moments is not None
        return cls(blocks, response, intercept, moments, counts, rows, size, offset / max(rows, 1))

    @property
    def varying(self) -> Array:
        """Return the columns that can have a coefficient: without an intercept, a constant one
        can."""
        low, high = self.moments.low, self.moments.high
        useful = low < high if self.intercept else (low != 0) | (high != 0)
        useful[self.held - 1] = False
        return np.flatnonzero(np.append(self.intercept, useful))

    def likelihood(self, basis: Basis, kind: Callable[..., Likelihood] = Independent) -> Likelihood:
        """Return a likelihood of this `kind`, over the columns of a basis."""
        blocks, weight = self.blocks.map(basis.block), float(self.counts.sum())
        return kind(
            blocks,
            self.response,
            weight,
            basis.free,
            basis.magnitudes,
            self.size + self.rows,
            self.rows,
            2 * self.size >= self.rows * len(basis.scale),
        )

    def select_columns(self, at: Array) -> Source[Block[Columns]]:
        """Return blocks with a copy of the columns `at`, which do not count the intercept's."""
        return self.blocks.map(lambda block: block.with_x(block.x.select(at)))

    def narrow(self, at: Array) -> "Problem":
        """Return the problem with only the columns `at`, which do not count the intercept's."""
        return replace(self, blocks=self.select_columns(at), moments=self.moments.select(at))

    def start(self, basis: Basis) -> Array:
        """Return the fit of the intercept alone, shape (predictors, free columns + thresholds)."""
        theta = np.zeros(
            (self.response.predictors, len(basis.free) + len(self.response.thresholds))
        )
        if self.intercept and self.counts.all():
            start = self.response.start(self.counts)
            theta[:, 0], theta[:, len(basis.free) :] = start[:, 0] - self.offset, start[:, 1:]
        return theta

    def samples(self) -> list["Problem"]:
        """Return weighted subsamples, smallest first, each with at least 20 rows for each
        parameter."""
        samples, last = list[Problem](), self
        parameters = self.response.predictors * len(self.varying) + len(self.response.thresholds)
        if self.rows < THINNING * max(20 * parameters, 2_000):
            return samples
        moments = self.moments
        farthest = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
        tailed = np.flatnonzero(farthest > 20 * moments.sd)
        # By Chebyshev's inequality, no more than an eighth of the rows are this far out.
        far = max(20, np.sqrt(8 * len(tailed))) * moments.sd[tailed]
        rare = self.counts < self.counts.sum() / (16 * len(self.counts))
        while last.rows >= THINNING * max(20 * parameters, 2_000):
            thin = partial(_subsample, tailed, moments.mean[tailed], far, rare)
            rows, size = last.rows // THINNING, last.size // THINNING
            last = replace(last, blocks=last.blocks.map(thin).keep(), rows=rows, size=size)
            samples.insert(0, last)
        return samples


def _sum_block(
    classes: int, block: Block[Columns]
) -> tuple[Moments | None, Array, int, int, float]:
    if classes == 2 and block.weights is None:
        events = np.count_nonzero(block.y)
        counts = np.array([len(block.y) - events, events], float)
    else:
        counts = np.bincount(block.y, block.weights, classes).astype(float)
    offset = 0.0 if block.offset is None else float(block.offset.sum())
    return block.x.moments(block.weights), counts, len(block.y), block.x.size, offset


def _subsample(
    tailed: Array, means: Array, far: Array, rare: Array, block: Block[Columns]
) -> Block[Columns]:
    """Return one row at random from each run of rows, so that no order or period in the data
    misleads.

    Rows that nothing else could stand for are all kept: those far out in a column, as in a column
    that is nearly always 0, and those of a rare class.
    """
    rows = len(block.y)
    random = np.random.default_rng([rows, *block.lines[:1]])
    chosen = np.arange(0, rows, THINNING)
    chosen += random.integers(THINNING, size=len(chosen))
    chosen = chosen[chosen < rows]
    kept = rare[block.y] if rare.any() else np.zeros(rows, bool)
    _, places, dense = np.intersect1d(tailed, block.x.stored_densely, return_indices=True)
    for k, j in zip(places, dense, strict=True):
        kept |= np.abs(block.x.dense[:, j] - means[k]) > far[k]
    chosen = np.union1d(chosen, np.flatnonzero(kept)) if kept.any() else chosen
    sample = take(block, chosen)
    return replace(sample, weights=sample.w * np.where(kept[chosen], 1, THINNING))
