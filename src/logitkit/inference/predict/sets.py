"""A row's share of its matched set, whose rows may lie in several parts.

Given that a set has one event, row i is that event with probability exp(z_i) / Σ_j exp(z_j). The
set's greatest z is subtracted from every exponent, so that none can overflow.
"""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array

# Stands for log-odds of −∞. It is finite so that the difference of two of them is 0, not NaN.
_NO_LOG_ODDS = -1e300
# A row whose log-odds are within this of its set's greatest is tied for the likeliest.
_TIE = 1e-12


class SetTotals(NamedTuple):
    """The denominators of the matched sets. They merge across the parts of the rows.

    Attributes:
        keys: The sets' keys, in order, shape (sets,).
        maximum: The greatest log-odds in each set, shape (sets,).
        total: Σ exp(z − maximum) over each set's scored rows, shape (sets,).
        unscored: The number of each set's rows that could not be scored, shape (sets,).
    """

    keys: Array
    maximum: Array
    total: Array
    unscored: Array

    @classmethod
    def of(cls, keys: Array, is_scored: Array, z: Array) -> "SetTotals":
        """Return the totals from every row's key, and the log-odds `z` of the scored rows alone.

        Each row starts as a set of its own, and `merge` joins those that have the same key.
        """
        maximum = np.full(len(keys), _NO_LOG_ODDS)
        maximum[is_scored] = z
        return cls(keys, maximum, total=is_scored * 1.0, unscored=~is_scored * 1.0).merge()

    def merge(self, *others: "SetTotals") -> "SetTotals":
        """Return the totals with one entry for each key, rescaled to that set's maximum."""
        keys, maxima, totals, unscored = map(np.concatenate, zip(self, *others, strict=True))
        keys, sets = np.unique(keys, return_inverse=True)
        maximum = np.full(len(keys), _NO_LOG_ODDS)
        np.maximum.at(maximum, sets, maxima)
        total = np.bincount(sets, totals * np.exp(maxima - maximum[sets]), len(keys))
        return SetTotals(keys, maximum, total, np.bincount(sets, unscored, len(keys)))

    def shares(self, keys: Array, z: Array) -> tuple[Array, Array, Array]:
        """Return three arrays of shape (rows,), for rows with these keys and log-odds.

        They are each row's probability of being the one event, whether it is the likeliest in its
        set, and whether its set has a row that could not be scored.
        """
        sets = np.searchsorted(self.keys, keys)
        shifted = z - self.maximum[sets]
        return np.exp(shifted) / self.total[sets], shifted >= -_TIE, self.unscored[sets] > 0
