"""A mergeable weighted histogram, for statistics that need ranks: medians, knots, the AUC."""

from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.once import once

BINS = 2**16


@dataclass(frozen=True)
class Histogram:
    """Values with k weights each. It is exact unless `bounded`.

    A bounded histogram with more than BINS distinct values drops as few of their last binary
    digits as bring the count under that. Which digits go depends on the values alone, not on how
    they were split into parts, and each value moves by less than 2^(dropped − 52) of itself.
    """

    pieces: list[tuple[Array, Array]]
    bounded: bool
    dropped: int = 0

    @classmethod
    def of(cls, values: Array, weights: Array, bounded: bool) -> "Histogram":
        """Return the histogram of `values`, shape (n,), with `weights`, shape (k, n)."""
        return cls([(values, weights)], bounded)._coarsen()

    def merge(self, other: "Histogram") -> "Histogram":
        """Return the histogram of both sets of values together."""
        dropped = max(self.dropped, other.dropped)
        return Histogram(self.pieces + other.pieces, self.bounded, dropped)._coarsen()

    def _coarsen(self) -> "Histogram":
        """Return the histogram with at most BINS distinct values, if it is bounded."""
        if not self.bounded or sum(len(values) for values, _ in self.pieces) <= BINS:
            return self
        values, weights = self.bins
        bits = values.view(np.uint64)
        changes = np.sort(bits[1:] ^ bits[:-1])
        needed = int(changes[-BINS]).bit_length() if len(changes) >= BINS else 0
        coarse = Histogram([(values, weights)], True, max(self.dropped, needed))
        return Histogram([coarse.bins], True, coarse.dropped)

    @once
    def bins(self) -> tuple[Array, Array]:
        """Return the sorted distinct values, shape (bins,), and their weights, shape (k, bins)."""
        values = np.concatenate([piece[0] for piece in self.pieces]) + 0.0
        weights = np.concatenate([piece[1] for piece in self.pieces], axis=1)
        if self.dropped:
            shift = np.uint64(self.dropped)
            values = (values.view(np.uint64) >> shift << shift).view(float)
        is_one_hot = weights.dtype == bool
        if is_one_hot:  # sort each class's values separately, and merge the sorted runs below
            runs = [np.sort(values.compress(class_weights)) for class_weights in weights]
            values = np.concatenate(runs)
            weights = np.eye(len(runs), dtype=bool).repeat([len(run) for run in runs], axis=1)
        order = values.argsort(kind="stable" if is_one_hot else None)
        values, weights = values[order], weights.take(order, axis=1)
        is_new = values[1:] != values[:-1]
        if is_new.all():
            return values, weights.astype(float, copy=False)
        first = np.append(True, is_new)
        bins = np.cumsum(first) - 1
        return values[first], np.array(
            [np.bincount(bins, class_weights) for class_weights in weights]
        )

    @property
    def tenths(self) -> Array:
        """Return the decile group, from 0 to 9, of the midpoint of each bin's weight, shape
        (bins,)."""
        weights = self.bins[1].sum(axis=0)
        return np.asarray((weights.cumsum() - weights / 2) / weights.sum() * 10).astype(int)

    def quantiles(self, shares: Array) -> Array:
        """Return the quantiles at the probabilities `shares`, in the same shape.

        They are interpolated as by default in R and NumPy: type 7 of Hyndman and Fan (1996). A
        weight of w counts as w rows. The histogram must have one set of weights.
        """
        values, (weights,) = self.bins
        ends = np.cumsum(weights / min(weights.min(), 1))
        positions = shares * (ends[-1] - 1)
        below, above = (
            values[np.searchsorted(ends, at + 0.5).clip(max=len(values) - 1)]
            for at in (np.floor(positions), np.ceil(positions))
        )
        return np.asarray(below + (above - below) * (positions % 1))
