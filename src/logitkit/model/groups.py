"""What a row's group does to its log-odds: a mixed model's intercepts, or the rest of its set."""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from logitkit.blocks import Array
from logitkit.design.units import group_keys, ids_at, with_gaps
from logitkit.spec import Sampling
from logitkit.tables.table import Table


class Intercepts(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """Each training group's likeliest intercept given its rows, and the standard error of that."""

    ids: list[str]
    estimate: Array
    se: Array

    @cached_property
    def _by_id(self) -> dict[str, float]:
        return dict(zip(self.ids, self.estimate.tolist(), strict=True))

    def of_rows(self, table: Table, sampling: Sampling) -> Array:
        """NaN for a row whose group is new or is not given."""
        if not all(map(table.has, sampling.group)):
            return np.full(len(table), np.nan)
        keys = np.asarray(group_keys(table, sampling))
        _, rows, at = np.unique(keys, return_index=True, return_inverse=True)
        known = [self._by_id.get(name, np.nan) for name in ids_at(table, sampling.group, rows)]
        return np.where(with_gaps(table, sampling.group), np.nan, np.array(known)[at])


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
        """Each row's probability of being the one event; whether it is the likeliest in its set;
        and whether its set lacks a row."""
        at = np.searchsorted(self.keys, keys)
        below = z - self.top[at]
        return np.exp(below) / self.total[at], below >= -1e-12, self.short[at] > 0
