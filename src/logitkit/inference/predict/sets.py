"""A row's share of its matched set, whose rows may lie in several parts."""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array


class SetTotals(NamedTuple):
    """For each of the sorted `keys` of matched sets: the greatest log-odds, and Σ exp(z − that).

    `short` counts the rows that could not be scored.
    """

    keys: Array
    top: Array
    total: Array
    short: Array

    @classmethod
    def of(cls, keys: Array, fine: Array, z: Array) -> "SetTotals":
        """`z` is of the rows that are `fine`."""
        top = np.full(len(keys), -1e300)
        top[fine] = z
        return cls(keys, top, fine * 1.0, ~fine * 1.0).merge()

    def merge(self, *others: "SetTotals") -> "SetTotals":
        keys, tops, totals, short = map(np.concatenate, zip(self, *others, strict=True))
        keys, at = np.unique(keys, return_inverse=True)
        top = np.full(len(keys), -1e300)
        np.maximum.at(top, at, tops)
        total = np.bincount(at, totals * np.exp(tops - top[at]), len(keys))
        return SetTotals(keys, top, total, np.bincount(at, short, len(keys)))

    def shares(self, keys: Array, z: Array) -> tuple[Array, Array, Array]:
        """Return each row's probability of being the one event; whether it is the likeliest in its
        set; and whether its set lacks a row."""
        at = np.searchsorted(self.keys, keys)
        below = z - self.top[at]
        return np.exp(below) / self.total[at], below >= -1e-12, self.short[at] > 0
