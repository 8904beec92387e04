"""Seeded folds, which do not depend on how the rows are split into parts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.blocks.source import Source
from logitkit.design.outcome import Outcome, cluster_keys
from logitkit.errors import InputError, counted
from logitkit.tables.hashing import scrambled
from logitkit.tables.table import Table

Assigner = Callable[[Table], Array]


def folds(
    tables: Source[Table], outcome: Outcome, cluster: str | None, count: int, seed: int
) -> Iterator[tuple[Source[Table], Source[Table]]]:
    """The training rows and the held-out rows of each fold."""
    salt = scrambled(np.array([seed + 1], np.uint64))
    if cluster:
        units, assign = _by_cluster(tables, cluster, count, salt)
    else:
        units, assign = _stratified(tables, outcome, count, salt)
    if units < count:
        unit = "cluster" if cluster else "row"
        raise InputError(
            f"{count} folds need as many {unit}s, but the data has {counted(units, unit)}. "
            "Give a smaller --cv."
        )
    for fold in range(count):
        with progress.stage(f"fold {fold + 1} of {count}"):
            training, held = (
                tables.map(partial(_side, assign, fold, own)) for own in (False, True)
            )
            yield training, held


def _side(assign: Assigner, fold: int, own: bool, table: Table) -> Table:
    return table.take(np.flatnonzero((assign(table) == fold) == own))


def _stratified(
    tables: Source[Table], outcome: Outcome, count: int, salt: Array
) -> tuple[int, Assigner]:
    """Deal each run of `count` rows of a class to all the folds, starting from a random one.

    The rows that a class has left over carry on from where the last class's ended.
    """
    classes = len(outcome.classes)
    parts = list(
        tables.each(lambda t: (_identity(t), np.bincount(outcome.codes(t), minlength=classes)))
    )
    sizes = np.array([own for _, own in parts])
    totals, before = sizes.sum(axis=0), np.cumsum(sizes, axis=0) - sizes
    starts = {identity: own for (identity, _), own in zip(parts, before, strict=True)}

    def assign(table: Table) -> Array:
        y, rank = outcome.codes(table), np.empty(len(table), int)
        for code, start in enumerate(starts[_identity(table)]):
            rank[y == code] = start + np.arange(np.count_nonzero(y == code))
        runs, within = np.divmod(rank, count)
        random = scrambled((runs * classes + y).astype(np.uint64) + salt) % np.uint64(count)
        carried = (np.cumsum(totals) - totals)[y]
        return np.asarray(
            (within + np.where(runs < totals[y] // count, random.astype(int), carried)) % count
        )

    return int(totals.sum()), assign


def _identity(table: Table) -> tuple[object, ...]:
    return (table.place, *table.lines[:1].tolist())


class _Keys(NamedTuple):
    keys: Array

    def merge(self, other: "_Keys") -> "_Keys":
        return _Keys(np.union1d(self.keys, other.keys))


def _by_cluster(
    tables: Source[Table], cluster: str, count: int, salt: Array
) -> tuple[int, Assigner]:
    """Deal whole clusters to the folds in a random order."""

    def shuffled(table: Table) -> Array:
        return scrambled(cluster_keys(table, cluster) + salt)

    keys = tables.reduce(lambda table: _Keys(np.unique(shuffled(table)))).keys
    return len(keys), lambda table: np.searchsorted(keys, shuffled(table)) % count
