"""A mergeable weighted histogram, for statistics that need ranks: medians, knots, the AUC."""

from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.once import once

# A bounded histogram keeps at most this many distinct values.
BINS = 2**16


@dataclass(frozen=True)
class Histogram:
    """Values with k weights each. It is exact unless `bounded`.

    A bounded histogram with more than BINS distinct values drops as few of their last binary
    digits as bring the count under that. Which digits go depends on the values alone, not on how
    they were split into parts, and each value moves by less than 2^(dropped − 52) of itself.

    Attributes:
        pieces: Pairs of values, shape (n,), and their weights, shape (k, n), not yet sorted
            together. Boolean weights mark each value's class.
        bounded: Whether values may be rounded towards 0, to limit the memory used.
        dropped: How many of each value's last binary digits are set to 0.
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
        # Two neighbours stay distinct for as long as the highest bit in which they differ is kept.
        # Dropping that of the BINS-th greatest difference leaves fewer than BINS such boundaries.
        bits = values.view(np.uint64)
        differences = np.sort(bits[1:] ^ bits[:-1])
        to_drop = int(differences[-BINS]).bit_length() if len(differences) >= BINS else 0
        coarse = Histogram([(values, weights)], bounded=True, dropped=max(self.dropped, to_drop))
        return Histogram([coarse.bins], bounded=True, dropped=coarse.dropped)

    @once
    def bins(self) -> tuple[Array, Array]:
        """Return the sorted distinct values, shape (bins,), and their weights, shape (k, bins)."""
        values = np.concatenate([piece[0] for piece in self.pieces]) + 0.0  # −0 becomes 0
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
        starts_bin = np.append(True, is_new)
        bin_of_value = np.cumsum(starts_bin) - 1
        totals = [np.bincount(bin_of_value, class_weights) for class_weights in weights]
        return values[starts_bin], np.array(totals)

    @property
    def tenths(self) -> Array:
        """Return the decile group, 0 to 9, of the midpoint of each bin's weight, shape (bins,)."""
        weights = self.bins[1].sum(axis=0)
        midpoints = weights.cumsum() - weights / 2
        return np.asarray(midpoints / weights.sum() * 10).astype(int)

    def quantiles(self, shares: Array) -> Array:
        """Return the quantiles at the probabilities `shares`, in the same shape.

        They are interpolated as by default in R and NumPy: type 7 of Hyndman and Fan (1996). A
        weight of w counts as w rows; if any is under 1, they are all scaled so that the least is 1.
        The histogram must have one set of weights.
        """
        values, (weights,) = self.bins
        rows_through_bin = np.cumsum(weights / min(weights.min(), 1))
        ranks = shares * (rows_through_bin[-1] - 1)  # counted from 0
        # The row of a whole rank r spans r to r + 1, and has the value of the bin at its midpoint.
        below, above = (
            values[np.searchsorted(rows_through_bin, rank + 0.5).clip(max=len(values) - 1)]
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        return np.asarray(below + (above - below) * (ranks % 1))
