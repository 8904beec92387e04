"""Seeded folds, which do not depend on how the rows are split into parts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.hashing import hash_numbers, hash_words, scramble_keys
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count
from logitkit.messages import option
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.units import get_resampling_unit, hash_resampling_units
from logitkit.model.preparation.dataset import Dataset
from logitkit.tables.table import Table

Dealer = Callable[[Table, int], Array]  # how many of each row's copies a fold holds


def make_folds(
    dataset: Dataset, count: int, seed: int, or_fewer: bool = False
) -> Iterator[tuple[Dataset, Source[Table]]]:
    """Yield the training rows and the held-out rows of each fold."""
    tables, plan = dataset.tables, dataset.plan
    salt, copies = scramble_keys(np.array([seed + 1], np.uint64)), None
    if unit := get_resampling_unit(plan.sampling):
        units, deal = _assign_by_key(
            tables, partial(hash_resampling_units, sampling=plan.sampling), count, salt
        )
    elif not (copies := find_copies_column(tables, plan)) and plan.resampled:
        units, deal = _assign_by_key(
            tables, _hash_lines, count, salt
        )  # or a row would judge its own copy
    else:
        units, deal = _stratify(tables, dataset.outcome, copies, count, salt)
    count = max(min(count, units), 2) if or_fewer else count
    if units < count:
        unit = unit or "row"
        raise InputError(
            f"{count} folds need as many {unit}s, but the data has {format_count(units, unit)}. "
            f"Give a smaller {option('cv')}."
        )
    for fold in range(count):
        with progress.stage(f"fold {fold + 1} of {count}", fold / count):
            training, held = (
                tables.map(partial(_take_side, deal, copies, fold, held_out))
                for held_out in (False, True)
            )
            yield dataset.fold(training), held


def find_copies_column(tables: Source[Table], plan: Plan) -> str | None:
    """Return the column of frequency weights if they are whole, and so can be dealt out as copies.
    To hold out a whole cell of a table of counts would train on its opposite."""
    name = plan.sampling.frequency_weights
    if name is None or name in plan.position or plan.sampling.trials:
        return None
    odd = tables.reduce(lambda t: int(np.sum((t.number(name) % 1 > 0) | (t.number(name) > 1e12))))
    return None if odd else name


def _split_copies(table: Table, column: str | None) -> Array:
    return table.number(column).astype(np.int64) if column else np.ones(len(table), np.int64)


def _take_side(deal: Dealer, column: str | None, fold: int, held_out: bool, table: Table) -> Table:
    copies = deal(table, fold) if held_out else _split_copies(table, column) - deal(table, fold)
    table = replace(table, others=table.others | {column: copies * 1.0}) if column else table
    return table.take(np.flatnonzero(copies))


def _stratify(
    tables: Source[Table], outcome: Outcome, column: str | None, count: int, salt: Array
) -> tuple[int, Dealer]:
    """Deal each run of `count` rows of a class to all the folds, starting from a random one.

    The rows that a class has left over carry on from where the last class's ended.
    """
    classes = len(outcome.classes)

    def sizes_of(table: Table) -> tuple[object, Array]:
        return identify_part(table), np.bincount(
            outcome.codes(table), _split_copies(table, column), classes
        )

    identities, by_part = zip(*tables.each(sizes_of), strict=True)
    sizes = np.array(by_part, np.int64)
    totals = sizes.sum(axis=0)
    starts = dict(zip(identities, np.cumsum(sizes, axis=0) - sizes, strict=True))

    def dealt(y: Array, ranks: Array, fold: int) -> Array:
        """How many rows of its class, before each rank, the fold has had."""
        runs, within = np.divmod(ranks, count)
        random = scramble_keys((runs * classes + y).astype(np.uint64) + salt) % np.uint64(count)
        first = np.where(
            runs < totals[y] // count, random.astype(int), (np.cumsum(totals) - totals)[y]
        )
        return np.asarray(runs + ((fold - first) % count < within))

    def deal(table: Table, fold: int) -> Array:
        y, copies = outcome.codes(table), _split_copies(table, column)
        ends = np.empty_like(copies)
        for code, start in enumerate(starts[identify_part(table)]):
            ends[y == code] = start + np.cumsum(copies[y == code])
        return np.asarray(dealt(y, ends, fold) - dealt(y, ends - copies, fold))

    return int(totals.sum()), deal


def identify_part(table: Table) -> object:
    """Return a key that tells this part of the table from the others."""
    return (table.place, *table.lines[:1].tolist())


class _Keys(NamedTuple):
    keys: Array

    def merge(self, other: "_Keys") -> "_Keys":
        return _Keys(np.union1d(self.keys, other.keys))


def list_distinct_keys(tables: Source[Table], keys_of: Callable[[Table], Array]) -> Array:
    """Return the distinct keys of all the rows, sorted."""
    return tables.reduce(lambda table: _Keys(np.unique(keys_of(table)))).keys


def _hash_lines(table: Table) -> Array:
    return np.asarray(hash_numbers(table.lines) + hash_words([table.place]))


def _assign_by_key(
    tables: Source[Table], keys_of: Callable[[Table], Array], count: int, salt: Array
) -> tuple[int, Dealer]:
    """Deal whole clusters, sets or groups to the folds in a random order."""

    def shuffled(table: Table) -> Array:
        return scramble_keys(salt + keys_of(table))

    keys = list_distinct_keys(tables, shuffled)
    return len(keys), lambda table, fold: np.searchsorted(keys, shuffled(table)) % count == fold
