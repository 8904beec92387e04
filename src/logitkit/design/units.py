"""The units that were sampled independently: clusters or rows, within strata."""

from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.design.variables import tidy
from logitkit.spec import Sampling
from logitkit.tables.cells import label
from logitkit.tables.hashing import hash_numbers, hash_words, scrambled
from logitkit.tables.table import Table


def _keys(table: Table, name: str | None) -> Array:
    """A number for each row's id, the same in every part. Case tells ids apart; padding not."""
    if not name:
        return np.zeros(len(table), np.uint64)
    if name not in table.labels:
        return hash_numbers(table.number(name))
    return hash_words(map(tidy, table.labels[name].words)).take(table.labels[name].codes)


def unit_keys(table: Table, sampling: Sampling) -> Array | None:
    """For each row, that of its cluster within its stratum; with no clusters, of its stratum."""
    if not (sampling.cluster and sampling.survey_strata):
        name = sampling.cluster or sampling.survey_strata
        return _keys(table, name) if name else None
    return scrambled(
        _keys(table, sampling.cluster) + scrambled(_keys(table, sampling.survey_strata))
    )


class Units(NamedTuple):
    """A survey's design. For each of the sorted `keys`: its stratum, and with no clusters its
    count of rows. `names` has the strata's own names."""

    keys: Array
    strata: Array
    rows: Array
    names: dict[int, str]

    @classmethod
    def of(cls, table: Table, sampling: Sampling) -> "Units":
        """Of all the rows whose cluster and stratum are known, whatever else they lack."""
        for name in sampling.id_columns:
            column = table.labels.get(name)
            gaps = column.blank[column.codes] if column else np.isnan(table.number(name))
            table = table.take(np.flatnonzero(~gaps)) if gaps.any() else table
        name = sampling.survey_strata or ""
        strata, names = _keys(table, name), {}
        for row in np.unique(strata, return_index=True)[1] if name else ():
            column = table.labels.get(name)
            names[int(strata[row])] = (
                tidy(column.words[column.codes[row]]) if column else label(table.number(name)[row])
            )
        copies = sampling.frequency_weights
        rows = np.nan_to_num(table.number(copies)) if copies else np.ones(len(table))
        return cls(np.asarray(unit_keys(table, sampling)), strata, rows, names).merge()

    def merge(self, *others: "Units") -> "Units":
        keys, strata, rows = (
            np.concatenate([each[k] for each in (self, *others)]) for k in range(3)
        )
        distinct, first, at = np.unique(keys, return_index=True, return_inverse=True)
        names = {key: name for each in (self, *others) for key, name in each.names.items()}
        return Units(distinct, strata[first], np.bincount(at, rows, len(distinct)), names)
