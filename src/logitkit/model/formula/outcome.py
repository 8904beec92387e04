"""The target: its classes, which of them is the event, and how much each row counts."""

from dataclasses import replace
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.columns import Columns
from logitkit.model.formula.terms import Design
from logitkit.model.formula.units import hash_grouping, hash_groups, hash_units, read_times
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Category
from logitkit.options import Sampling
from logitkit.tables.table import Table

LabelType = Literal["text", "integer", "float", "boolean"]


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a model predicts.

    Attributes:
        target: The target column, whose levels are the classes, the reference first.
        trials: The name of the column of trials, if the target counts successes among them.
        shares: Whether the target was given as the share of the trials that were successes.
        label_type: The type that predicted labels have.
    """

    target: Category
    trials: str | None = None
    shares: bool = False
    label_type: LabelType = "text"

    @property
    def classes(self) -> list[str]:
        """Return the class labels, the reference first."""
        return self.target.levels

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns that are read: the target, and any trials."""
        return list(filter(None, [self.target.name, self.trials]))

    def counts(self, table: Table) -> Array:
        """Return the failures and the successes of grouped trials, shape (2, rows)."""
        successes = table.number(self.target.name)
        return np.array([table.number(self.trials or "") - successes, successes])

    def codes(self, table: Table) -> Array:
        """Return each row's class, shape (rows,). Grouped trials count as 1 if any succeeded."""
        if self.trials:
            return (table.number(self.target.name) > 0).astype(np.uint8)
        dtype = np.uint8 if len(self.classes) < 255 else np.uint16
        return self.target.codes(table.labels[self.target.name], dtype)

    def observed(
        self, table: Table, weighted_by: str | None, scale: float = 1.0
    ) -> tuple[Rows, Array, Array | None]:
        """Return each observation's row, class and weight; None for unit weights.

        A row of grouped trials gives one observation for each class that it contains.
        """
        weights = table.number(weighted_by) * scale if weighted_by else None
        if self.trials is None:
            return slice(None), self.codes(table), weights
        counts = self.counts(table).T
        rows, classes = np.nonzero(counts)
        observation_weights = counts[rows, classes] * (1 if weights is None else weights[rows])
        return rows, classes.astype(np.uint8), observation_weights


class Encoded(NamedTuple):
    """The same rows, as a table and as a block."""

    table: Table
    block: Block[Columns]

    @property
    def lines(self) -> Array:
        """Return each row's position in the source, shape (rows,)."""
        return self.table.lines


def encode(
    table: Table, design: Design, outcome: Outcome, sampling: Sampling, scale: float
) -> Encoded:
    """Return the rows with their design matrix, classes and weights.

    The rows must already have been screened for missing values. `scale` multiplies the weights.
    """
    rows, y, weights = outcome.observed(table, sampling.weights, scale)
    if outcome.trials:
        table = table.take(rows)
    block = Block(
        x=build_columns(design, Values.of(table)),
        y=y,
        weights=weights,
        offset=table.number(design.offset.name) if design.offset else None,
        clusters=hash_units(table, sampling),
        lines=table.lines,
        place=table.place,
        groups=hash_groups(table, sampling),
        times=read_times(table, sampling.time) if sampling.time else None,
    )
    if groupings := sampling.groupings:
        keys = np.array([hash_grouping(table, grouping) for grouping in groupings])
        block = replace(block, keys=keys.T)
    if sampling.replicates:
        # A block stores each replicate weight as a multiple of the row's sampling weight.
        factors = np.array([table.number(name) for name in sampling.replicate_columns])
        factors /= table.number(sampling.weights) if sampling.weights else 1
        block = replace(block, replicates=factors.T)
    return Encoded(table, block)
