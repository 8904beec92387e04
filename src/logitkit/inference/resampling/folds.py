"""Seeded folds, which do not depend on how the rows are split into parts.

Rows are dealt to the folds like cards. A row with a whole frequency weight stands for that many
*copies*, which are dealt one by one; any other row is one copy. Clusters, matched sets and groups
are dealt whole. The randomness comes from hashing with a *salt* that is made from the seed, so any
part can work out its own rows' folds without the others.
"""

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

# Given a table and a fold, the number of each row's copies that the fold holds out, shape (rows,).
Dealer = Callable[[Table, int], Array]

# A larger frequency weight is not dealt out as copies, whose running totals must stay exact.
_MAX_COPIES = 1e12


def make_folds(
    dataset: Dataset, count: int, seed: int, or_fewer: bool = False
) -> Iterator[tuple[Dataset, Source[Table]]]:
    """Yield the training rows and the held-out rows of each of `count` folds.

    If there are too few units to fill them, raise InputError; or with `or_fewer`, make as many
    folds as there are units, provided that there are two.
    """
    tables = dataset.tables
    plan = dataset.plan
    salt = scramble_keys(np.array([seed + 1], np.uint64))
    unit = get_resampling_unit(plan.sampling)
    copies_column = None if unit else find_copies_column(tables, plan)
    if unit:
        hash_units = partial(hash_resampling_units, sampling=plan.sampling)
        unit_count, deal = _assign_by_key(tables, hash_units, count, salt)
    elif plan.resampled and not copies_column:
        # The repeats of a resampled row stay together, or the row would be tested on itself.
        unit_count, deal = _assign_by_key(tables, _hash_lines, count, salt)
    else:
        unit_count, deal = _stratify(tables, dataset.outcome, copies_column, count, salt)
    if or_fewer:
        count = max(min(count, unit_count), 2)
    if unit_count < count:
        unit = unit or "row"
        raise InputError(
            f"{count} folds need as many {unit}s, but the data has "
            f"{format_count(unit_count, unit)}. Give a smaller {option('cv')}."
        )
    for fold in range(count):
        with progress.stage(f"fold {fold + 1} of {count}", fold / count):
            take_side = partial(_take_side, deal, copies_column, fold)
            training = tables.map(partial(take_side, held_out=False))
            held_out = tables.map(partial(take_side, held_out=True))
            yield dataset.fold(training), held_out


def find_copies_column(tables: Source[Table], plan: Plan) -> str | None:
    """Return the column of frequency weights, if they can be dealt out as copies; otherwise None.

    Copies matter because holding out a whole cell of a table of counts would leave only the
    opposite outcome to train on. The weights must be whole. They must not also be a predictor,
    which dealing would change, or be the weights of grouped trials.
    """
    name = plan.sampling.frequency_weights
    if name is None or name in plan.position or plan.sampling.trials:
        return None

    def count_unsuitable(table: Table) -> int:
        weights = table.number(name)
        return int(np.sum((weights % 1 > 0) | (weights > _MAX_COPIES)))

    return None if tables.reduce(count_unsuitable) else name


def _count_copies(table: Table, column: str | None) -> Array:
    """Return the number of each row's copies, shape (rows,): its value in `column`, or else 1."""
    return table.number(column).astype(np.int64) if column else np.ones(len(table), np.int64)


def _take_side(
    deal: Dealer, copies_column: str | None, fold: int, table: Table, *, held_out: bool
) -> Table:
    """Return a fold's held-out or training rows, with their copies on that side as weights."""
    copies = deal(table, fold)
    if not held_out:
        copies = _count_copies(table, copies_column) - copies
    if copies_column:
        table = replace(table, others=table.others | {copies_column: copies.astype(float)})
    return table.take(np.flatnonzero(copies))


def _stratify(
    tables: Source[Table], outcome: Outcome, copies_column: str | None, folds: int, salt: Array
) -> tuple[int, Dealer]:
    """Return the number of copies, and a dealer that spreads each class evenly over the folds.

    A copy's *rank* is its position among those of its class, through all the parts. Each run of
    `folds` ranks goes to all the folds in turn, starting from a random one. A class's last,
    incomplete run starts where the previous class's ended, so that the folds' sizes differ by at
    most 1.
    """
    classes = len(outcome.classes)

    def count_by_class(table: Table) -> tuple[object, Array]:
        copies = _count_copies(table, copies_column)
        return identify_part(table), np.bincount(outcome.codes(table), copies, classes)

    part_keys, counts_by_part = zip(*tables.each(count_by_class), strict=True)
    counts = np.array(counts_by_part, np.int64)  # (parts, classes)
    class_totals = counts.sum(axis=0)
    first_ranks = dict(zip(part_keys, np.cumsum(counts, axis=0) - counts, strict=True))
    # Complete runs add multiples of `folds`, so modulo `folds` the earlier classes end here.
    last_run_starts = np.cumsum(class_totals) - class_totals

    def count_dealt_before(y: Array, ranks: Array, fold: int) -> Array:
        """Return how many copies of class y with a lower rank the fold has, for each rank."""
        runs, place_in_run = np.divmod(ranks, folds)
        run_keys = (runs * classes + y).astype(np.uint64)
        random_start = scramble_keys(run_keys + salt) % np.uint64(folds)
        is_complete = runs < class_totals[y] // folds
        first_fold = np.where(is_complete, random_start.astype(int), last_run_starts[y])
        # The fold has one copy from each earlier run, and one from this run if its turn has passed.
        turn = (fold - first_fold) % folds
        return np.asarray(runs + (turn < place_in_run))

    def deal(table: Table, fold: int) -> Array:
        y = outcome.codes(table)
        copies = _count_copies(table, copies_column)
        # A row's copies have the ranks from ends − copies up to, but not including, ends.
        ends = np.empty_like(copies)
        for code, first_rank in enumerate(first_ranks[identify_part(table)]):
            ends[y == code] = first_rank + np.cumsum(copies[y == code])
        return np.asarray(
            count_dealt_before(y, ends, fold) - count_dealt_before(y, ends - copies, fold)
        )

    return int(class_totals.sum()), deal


def identify_part(table: Table) -> object:
    """Return a key that tells this part of the table from the others."""
    return (table.place, *table.lines[:1].tolist())


class _Keys(NamedTuple):
    """Sorted distinct keys, which merge across parts as a union."""

    keys: Array

    def merge(self, other: "_Keys") -> "_Keys":
        return _Keys(np.union1d(self.keys, other.keys))


def list_distinct_keys(tables: Source[Table], keys_of: Callable[[Table], Array]) -> Array:
    """Return the distinct keys of all the rows, sorted."""
    return tables.reduce(lambda table: _Keys(np.unique(keys_of(table)))).keys


def _hash_lines(table: Table) -> Array:
    """Return a hash of each row's place in the source, shape (rows,), which its repeats share."""
    return np.asarray(hash_numbers(table.lines) + hash_words([table.place]))


def _assign_by_key(
    tables: Source[Table], keys_of: Callable[[Table], Array], folds: int, salt: Array
) -> tuple[int, Dealer]:
    """Return the number of distinct keys, and a dealer that keeps the rows of each key together.

    Sorting the salted hashes of the keys shuffles them. They then go to the folds in turn.
    """

    def salted_keys_of(table: Table) -> Array:
        return scramble_keys(salt + keys_of(table))

    shuffled_keys = list_distinct_keys(tables, salted_keys_of)

    def deal(table: Table, fold: int) -> Array:
        ranks = np.searchsorted(shuffled_keys, salted_keys_of(table))
        return np.asarray(ranks % folds == fold)

    return len(shuffled_keys), deal
