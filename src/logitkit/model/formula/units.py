"""Sampling units: clusters or rows within strata, and matched sets or groups."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.hashing import hash_numbers, hash_words, scramble_keys
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.model.formula.variables import tidy
from logitkit.options import Sampling
from logitkit.tables.io.cells import format_level
from logitkit.tables.table import Table

# The column that tells apart a resample's copies of one group. No real name starts with a space.
COPY = " copy"


def _normalise_id(word: str) -> str:
    """Return an id without its padding, and with full-width digits as plain ones."""
    return unicodedata.normalize("NFKC", tidy(word))


def _hash_ids(table: Table, name: str | None) -> Array:
    """Return a hash of each row's id, shape (rows,), which is the same in every part.

    Ids that differ in case are distinct; padding is ignored. With no `name`, all rows share one id.
    """
    if not name:
        return np.zeros(len(table), np.uint64)
    if name not in table.labels:
        return hash_numbers(table.number(name))
    column = table.labels[name]
    # Ids of ASCII letters and digits alone are normal already, which one test shows for them all.
    text = "".join(column.words)
    are_normal = text.isascii() and text.isalnum()
    words = column.words if are_normal else map(_normalise_id, column.words)
    return hash_words(words).take(column.codes)


def hash_units(table: Table, sampling: Sampling) -> Array | None:
    """Return a hash of each row's stratum and cluster, shape (rows,); None if there is neither."""
    return _hash_nested(table, [*filter(None, [sampling.survey_strata]), *sampling.cluster_columns])


def hash_groups(table: Table, sampling: Sampling) -> Array | None:
    """Return a hash of each row's matched set, group or correlated cluster, shape (rows,).

    Return None if the model has none of those.
    """
    names = sampling.cluster_columns if sampling.correlation else sampling.group
    return hash_grouping(table, names)


def hash_grouping(table: Table, names: Sequence[str]) -> Array | None:
    """Return a hash of each row's ids in these columns, which tells a resample's copies apart."""
    return _hash_nested(table, [*names, COPY] if names and COPY in table.others else names)


def _hash_nested(table: Table, names: Sequence[str]) -> Array | None:
    """Return one hash of each row's ids in all these columns, shape (rows,); None for no columns.

    The outer hash is scrambled before the inner is added, so that (a, b) differs from (b, a).
    """
    keys = [_hash_ids(table, name) for name in names]
    if not keys:
        return None
    return reduce(lambda outer, inner: scramble_keys(inner + scramble_keys(outer)), keys)


def read_times(table: Table, name: str) -> Array:
    """Return each row's time as a number, shape (rows,), even if the model takes it as levels."""
    if name not in table.labels:
        return table.number(name)
    column = table.labels[name]
    used_codes, index_by_row = np.unique(column.codes, return_inverse=True)
    try:
        return np.array([float(column.words[code]) for code in used_codes.tolist()])[index_by_row]
    except ValueError:
        raise InputError(
            f"ar1({name}) needs numbers or dates, to put the visits in order. Add a column that "
            "numbers them."
        ) from None


def get_resampling_unit(sampling: Sampling) -> str | None:
    """Return what a fold or a resample must keep whole: "cluster", "set", "group" or None."""
    if sampling.cluster:
        return "cluster"
    if not sampling.group:
        return None
    return "set" if sampling.matched else "group"


def hash_resampling_units(table: Table, sampling: Sampling) -> Array:
    """Return a hash of each row's resampling unit, shape (rows,), the same for all its copies."""
    others = {name: values for name, values in table.others.items() if name != COPY}
    original = replace(table, others=others)
    hash_rows = hash_units if sampling.cluster else hash_groups
    return np.asarray(hash_rows(original, sampling))


def format_ids(table: Table, names: Sequence[str], rows: Array) -> list[str]:
    """Return the ids of some rows as text.

    Ids from several columns are joined by colons, with double quotes around any that holds one.
    """

    def quote(word: str) -> str:
        needed = len(names) > 1 and (":" in word or word.startswith('"'))
        return '"' + word.replace('"', '""') + '"' if needed else word

    return [":".join(map(quote, words)) for words in read_ids(table, names, rows)]


def read_ids(table: Table, names: Sequence[str], rows: Array) -> list[tuple[str, ...]]:
    """Return, for each of these rows, its id in each of the columns."""

    def read_column(name: str) -> Iterable[str]:
        if column := table.labels.get(name):
            return (_normalise_id(column.words[code]) for code in column.codes[rows].tolist())
        return map(format_level, table.number(name)[rows].tolist())

    return list(zip(*map(read_column, names), strict=True))


def find_incomplete_rows(table: Table, names: Sequence[str]) -> Array:
    """Return a mask of the rows with a missing value in any of these columns, shape (rows,)."""
    missing = np.zeros(len(table), bool)
    for name in names:
        column = table.labels.get(name)
        missing |= column.blank[column.codes] if column else np.isnan(table.number(name))
    return missing


class Units(NamedTuple):
    """A survey's primary sampling units.

    Attributes:
        keys: The sorted hashes of the clusters, or of the strata if there are none, shape (keys,).
        strata: The hash of each key's stratum, shape (keys,).
        rows: The number of rows with each key, shape (keys,). Without clusters, rows are units.
        names: The name of each stratum, by its hash.
    """

    keys: Array
    strata: Array
    rows: Array
    names: dict[int, str]

    @classmethod
    def of(cls, table: Table, sampling: Sampling) -> "Units":
        """Return the units of all rows with a known cluster and stratum, even incomplete ones."""
        missing = find_incomplete_rows(table, sampling.id_columns)
        table = table.take(np.flatnonzero(~missing)) if missing.any() else table
        strata = _hash_ids(table, sampling.survey_strata)
        names = {}
        if sampling.survey_strata:
            distinct, first = np.unique(strata, return_index=True)
            ids = format_ids(table, [sampling.survey_strata], first)
            names = dict(zip(distinct.tolist(), ids, strict=True))
        frequency_column = sampling.frequency_weights
        rows = np.ones(len(table))
        if frequency_column:
            rows = np.nan_to_num(table.number(frequency_column))
        by_row = cls(np.asarray(hash_units(table, sampling)), strata, rows, names)
        return by_row.merge()

    def merge(self, *others: "Units") -> "Units":
        """Return the units of all these parts together, each key once."""
        parts = (self, *others)
        keys = np.concatenate([part.keys for part in parts])
        strata = np.concatenate([part.strata for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        distinct, first, key_index = np.unique(keys, return_index=True, return_inverse=True)
        return Units(
            keys=distinct,
            strata=strata[first],
            rows=np.bincount(key_index, rows, len(distinct)),
            names={key: name for part in parts for key, name in part.names.items()},
        )
