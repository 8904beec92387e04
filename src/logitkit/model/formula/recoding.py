"""Expressions evaluated as rows are read: a computed target or offset, and the row filter."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.expressions import EXACT_INTEGER_LIMIT, Expression
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import SHORT, Category, Number, Variable, normalise_label
from logitkit.tables.io.cells import Cells, Part, format_location
from logitkit.tables.table import Table, convert_part
from logitkit.tables.types import ColumnType

_EXACT_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class CellValues(Values):
    """Values of raw cells, before any levels are learned. As in SQL, false AND missing is false.

    Attributes:
        exact_up_to: Case is ignored in labels that are longer than this.
        part: The cells as they were read, with every digit of a long integer.
    """

    exact_up_to: int = SHORT
    part: Part | None = None

    def of_cells(self, tree: Expression) -> Array:
        """Return an expression's values, shape (rows,), with NaN where it has none."""
        assert self.table is not None
        # Nothing is learned yet, so these stand-ins have only a name, and a category its labels.
        variables: dict[str, Variable] = {}
        for name in tree.columns:
            if labels := self.table.labels.get(name):
                variables[name] = Category(
                    name, levels=labels.words, counts=[], spellings={}, type=ColumnType("text")
                )
            else:
                variables[name] = Number(name, low=0, high=0, mean=0)
        return self.computed(tree, variables)

    def by_level(self, category: Category, values: Sequence[float]) -> Array:
        """Return the entry of `values` for each row's label, or NaN if that is missing: (rows,)."""
        assert self.table is not None
        labels = self.table.labels[category.name]
        return np.where(labels.blank, np.nan, values)[labels.codes]

    def is_level(self, category: Category, texts: Collection[str]) -> Array:
        """Return 1 where a row's label is among `texts`, NaN where it is missing, and else 0."""
        wanted = {normalise_label(text, self.exact_up_to) for text in texts}
        return self.by_level(
            category,
            [normalise_label(word, self.exact_up_to) in wanted for word in category.levels],
        )

    def break_ties(self, comparison: Expression, holds: Any) -> Any:
        """Return a comparison's values, recomputed exactly where long integers tie as doubles.

        Rounding keeps the order of numbers, so only those that it makes equal are in doubt.
        """
        table = self.table
        operands = comparison.operands
        assert table is not None
        columns = [
            table.number(operand.name) for operand in operands if self._is_number_column(operand)
        ]
        long_constants = [operand for operand in operands if operand.is_long]
        has_arithmetic = any(operand.operands for operand in operands)
        # A tie needs a column on one side, and a long integer or another column on the other.
        if has_arithmetic or not columns or len(columns) + len(long_constants) < 2:
            return holds
        if long_constants:
            tied = np.isin(columns[0], [constant.value for constant in long_constants])
        else:
            tied = (columns[0] == columns[1]) & (abs(columns[0]) >= EXACT_INTEGER_LIMIT)
        rows = np.flatnonzero(tied)
        if not len(rows):
            return holds
        first, *others = (self._read_digits(operand, rows) for operand in operands)
        holds = np.array(holds)  # a copy that can be written to
        if comparison.kind == "in":
            holds[rows] = list(map(set(others).__contains__, first))
        else:
            holds[rows] = _EXACT_COMPARISONS[comparison.kind](first, others[0])
        return holds

    def _is_number_column(self, tree: Expression) -> bool:
        return (
            tree.kind == "column" and self.table is not None and tree.name not in self.table.labels
        )

    def _read_digits(self, operand: Expression, rows: Array) -> Any:
        """Return a constant, or some rows of a column, as Python's exact whole numbers."""
        if operand.kind != "column":
            return int(operand.name) if operand.is_long else operand.value
        assert self.table is not None
        if self.part is not None:
            codes, words = self.part.columns[operand.name].take(rows).distinct()
            digits = words.take(codes).to_pylist()
            if all(re.fullmatch(r"\s*-?\d+\s*", word) for word in digits):
                return np.array(list(map(int, digits)), object)
        place = format_location(self.table.place, self.table.lines[rows[0]])
        raise InputError(
            f"The comparison of {quote(operand.name)} at {place} turns on digits past the 16th. "
            "Only a column of whole numbers keeps them, and in a term only for == or in. Store "
            f"the column as whole numbers or text, or choose the rows with {option('where')}."
        )

    def both(self, a: Any, b: Any) -> Any:
        """Return the logical AND, which is 0 if either operand is 0, even if the other is NaN."""
        return np.where((a == 0) | (b == 0), 0.0, a * b)

    def defined(self, tree: Expression) -> Array:
        """Return an expression's values, shape (rows,), with NaN for a division by zero.

        Raise InputError for a log or a root that does not exist, as dropping those rows would drop
        the lowest values.
        """
        assert self.table is not None
        values = self.of_cells(tree)
        undefined = np.isnan(values)
        if not undefined.any():
            return values
        for part in tree.parts():
            if part.kind in ("/", "text", "column", "number") or part.is_condition:
                continue
            # An operation is at fault where its operands have values and it has none.
            has_operands = np.all(
                [~np.isnan(self.of_cells(each)) for each in part.operands], axis=0
            )
            if part.kind == "^":  # 0 to a negative power is a division by zero
                has_operands &= self.of_cells(part.operands[0]) != 0
            invalid = has_operands & np.isnan(self.of_cells(part)) & undefined
            if invalid.any():
                raise InputError(
                    f"{part.label} does not exist, or is too large, at "
                    f"{self.table.first(invalid)}. Correct that row, shift the column, or leave "
                    f"such rows out with {option('where')}."
                )
        return values

    def undefined(self, tree: Expression) -> Array:
        """Return a mask of the rows where the expression is undefined, shape (rows,).

        A row whose value is NaN only because an input is missing is not marked.
        """
        assert self.table is not None
        divisors = (self.of_cells(part.operands[1]) for part in tree.parts() if part.kind == "/")
        invalid = np.isnan(self.defined(tree)) & ~find_incomplete_rows(self.table, tree.columns)
        # A division by zero counts even where an `and` or an `or` hides it.
        return np.asarray(np.any([invalid, *(divisor == 0 for divisor in divisors)], axis=0))


class Recoding(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The columns that are computed from others as the data are read.

    Attributes:
        computed: The expression of each computed column, by its name.
        types: The type of each column that the expressions use.
        exact_up_to: Case is ignored in labels that are longer than this.
    """

    computed: dict[str, Expression] = {}
    types: dict[str, ColumnType] = {}
    exact_up_to: int = SHORT

    def only(self, names: Collection[str]) -> "Recoding":
        """Return the recoding of just the computed columns that are in `names`."""
        computed = {name: tree for name, tree in self.computed.items() if name in names}
        used = {name for tree in computed.values() for name in tree.columns}
        types = {name: kind for name, kind in self.types.items() if name in used}
        return Recoding(computed, types, self.exact_up_to)

    def cells(self, part: Part) -> CellValues:
        """Return the part's input columns, typed and ready for evaluating expressions."""
        table = convert_part(replace(part, matrix=None), self.types, {})
        return CellValues(len(table), table, exact_up_to=self.exact_up_to, part=part)

    def applied(self, part: Part, strictly: bool = False) -> Part:
        """Return the part with the computed columns added.

        With `strictly`, an undefined log or root raises InputError instead of becoming NaN.
        """
        if not self.computed:
            return part
        cells = self.cells(part)
        compute = cells.defined if strictly else cells.of_cells
        added = {name: Cells(np.array(compute(tree))) for name, tree in self.computed.items()}
        return replace(part, columns=part.columns | added)


def find_compared_labels(trees: Collection[Expression]) -> list[tuple[str, str]]:
    """Return (column, text) for each comparison of a column with a text constant.

    `resolve_types` has already turned each such comparison so that its column comes first.
    """
    return [
        (part.operands[0].name, operand.name)
        for tree in trees
        for part in tree.parts()
        for operand in part.operands
        if operand.kind == "text"
    ]


def collect_labels(names: Collection[str], table: Table) -> dict[str, Counter[str]]:
    """Return the distinct labels of each named column, as counters that can be merged."""
    return {name: Counter(table.labels[name].words) for name in names}


def check_labels(
    compared: list[tuple[str, str]], words: Mapping[str, Collection[str]], exact_up_to: int
) -> None:
    """Raise InputError for text that no cell has: a mistyped label would select no rows, or all.

    `compared` has (column, text) pairs, and `words` the labels that each column has.
    """
    keys = {
        name: {normalise_label(word, exact_up_to) for word in labels}
        for name, labels in words.items()
    }
    for name, text in compared:
        if normalise_label(text, exact_up_to) not in keys[name]:
            raise refuse_unknown(f"level of {quote(name)} called", text, filter(None, words[name]))
