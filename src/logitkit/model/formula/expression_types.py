"""An expression checked against the types of its columns."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.expressions import COMPARISONS, EQUALITIES, Expression
from logitkit.model.formula.tokens import NUMBER
from logitkit.model.formula.variables import ANY_CASE, normalise_label
from logitkit.options import Features
from logitkit.tables.census import Census
from logitkit.tables.io.cells import ValueLabels
from logitkit.tables.io.dates import ZONE, read_date
from logitkit.tables.types import ColumnType

Rankings = Mapping[str, list[str]]  # the levels of each ordered category, from the lowest
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# The numbers that true and false stand for, when they are compared with a numeric column.
_TRUTH_VALUES = {"true": "1", "false": "0"}


def find_rankings(census: Mapping[str, Census], features: Features) -> dict[str, list[str]]:
    """Return the order of each category that the data or --levels puts in one."""
    declared = {
        name: list(filter(None, column.declared_order))
        for name, column in census.items()
        if column.order and column.is_ordered
    }
    return declared | {name: list(map(str, order)) for name, order in features.level_orders.items()}


def find_local_comparisons(trees: Iterable[Expression]) -> set[str]:
    """Return the columns that are compared with quoted text, none of which names a time zone."""
    compared: set[str] = set()
    with_zone: set[str] = set()
    for tree in trees:
        for part in tree.parts():
            # The first choice of an `in` speaks for all of them.
            operands = part.operands[:2] if part.kind == "in" else part.operands
            for column, text in permutations(operands, 2):
                if column.kind == "column" and text.kind == "text":
                    compared.add(column.name)
                    if re.search(ZONE, text.name):
                        with_zone.add(column.name)
    return compared - with_zone


def resolve_types(
    tree: Expression,
    types: Mapping[str, ColumnType],
    value_labels: ValueLabels,
    rankings: Rankings,
) -> Expression:
    """Return the tree with each constant in the type of the column that it is compared with.

    Text can be compared only for equality, unless its levels have one of the `rankings`. A value
    label stands for its code.
    """
    return _Typing(types, value_labels, rankings).apply(tree)


def find_numeric_uses(trees: Iterable[Expression]) -> set[str]:
    """Return the columns that are used in some other way than to be matched with text."""
    names = set()
    for part in (part for tree in trees for part in tree.parts()):
        text_count = sum(operand.kind == "text" for operand in part.operands)
        is_text_match = part.kind in EQUALITIES and text_count == len(part.operands) - 1
        if not is_text_match:
            names |= {operand.name for operand in part.operands if operand.kind == "column"}
    return names


def find_long_ids(trees: Iterable[Expression]) -> set[str]:
    """Return the columns that are matched with a whole number too long for a double."""
    return {
        operand.name
        for tree in trees
        for part in tree.parts()
        if part.kind in EQUALITIES and any(operand.is_long for operand in part.operands)
        for operand in part.operands
        if operand.kind == "column"
    }


@dataclass(frozen=True)
class _Typing:
    """What is known of the columns, against which an expression is checked.

    Attributes:
        types: The type of each column.
        value_labels: For each column that has them, the label of each numeric code.
        rankings: The levels of each ordered category, from the lowest.
    """

    types: Mapping[str, ColumnType]
    value_labels: ValueLabels
    rankings: Rankings

    def _get_kind(self, part: Expression) -> str | None:
        """Return the kind of a column's type, such as "date"; None if the node is not a column."""
        return self.types.get(part.name, ColumnType()).kind if part.kind == "column" else None

    def _is_text(self, part: Expression) -> bool:
        """Return whether the node is a column of labels, which include true and false."""
        return self._get_kind(part) in ("text", "boolean")

    def apply(self, tree: Expression) -> Expression:
        """Return the typed tree, or raise InputError for a comparison of unlike types."""
        operands = tree.operands
        if tree.kind in (*COMPARISONS, "in"):
            # The column is the subject, so the sides of 40 < age are swapped while it is checked.
            as_written = operands[0].kind == "column" or tree.kind == "in"
            subject, *others = operands if as_written else operands[::-1]
            if tree.kind in EQUALITIES and self._match_as_text(subject, others):
                return Expression(tree.kind, (subject, *map(_convert_to_text, others)))
            if self._is_text(subject) and subject.name in self.rankings and not others[0].columns:
                return self._compare_ranks(tree, subject, others[0], as_written)
            operands = (subject, *(self._convert_constant(other, subject) for other in others))
            if not as_written:
                operands = operands[::-1]
        if tree.kind in ("and", "or", "not"):  # a column of true and false is a condition
            true = Expression("text", name="true")
            operands = tuple(
                Expression("==", (operand, true)) if self._is_text(operand) else operand
                for operand in operands
            )
        # Every valid use of text has returned already, without descending to it.
        if self._is_text(tree) or tree.kind == "text":
            raise _refuse_text(tree)
        return Expression(tree.kind, tuple(map(self.apply, operands)), tree.name, tree.value)

    def _compare_ranks(
        self, tree: Expression, subject: Expression, level: Expression, as_written: bool
    ) -> Expression:
        """Return the test that an ordered category is among the levels that meet a comparison."""
        levels = self.rankings[subject.name]
        label = level.name or level.text
        key = normalise_label(label, ANY_CASE)
        keys = [normalise_label(each, ANY_CASE) for each in levels]
        if key not in keys:
            raise refuse_unknown(f"level of {quote(subject.name)} called", label, levels)
        rank = levels.index(label) if label in levels else keys.index(key)
        holds = _ORDERINGS[tree.kind]
        if as_written:
            chosen = [each for k, each in enumerate(levels) if holds(k, rank)]
        else:
            chosen = [each for k, each in enumerate(levels) if holds(rank, k)]
        if not chosen:
            raise InputError(f"No level meets {tree.text}, as the order is {' < '.join(levels)}.")
        return Expression("in", (subject, *(Expression("text", name=each) for each in chosen)))

    def _match_as_text(self, subject: Expression, others: list[Expression]) -> bool:
        """Return whether the subject is compared with these constants as text.

        Labels are; and so are numeric ids that have more digits than a double can hold.
        """
        is_id = self._get_kind(subject) == "code" and any(each.is_long for each in others)
        constants = all(each.kind in ("text", "number") for each in others)
        return constants and (is_id or self._is_text(subject))

    def _convert_constant(self, other: Expression, subject: Expression) -> Expression:
        """Return what a numeric column is compared with, as a number if it was written as text."""
        kind = self._get_kind(subject)
        name = subject.name
        text = other.name
        if kind == "date" and not (other.columns or text):
            raise InputError(
                f"{quote(name)} holds dates, so compare it with one in quotes: '2024-01-31'."
            )
        if other.kind != "text" or kind is None or self._is_text(subject):
            return other
        if kind == "date":
            value = read_date(text, self.types[name].date_order or "ymd")
            expected = "a date, as '2024-01-31'"
        else:
            labels = self.value_labels.get(name, {})
            value = _read_number(text, labels)
            expected = "a number or one of its labels" if labels else "a number"
        if not math.isfinite(value):
            raise InputError(f"{quote(name)} is compared with {quote(text)}, but needs {expected}.")
        return Expression("number", name=text, value=value)


def _read_number(text: str, labels: Mapping[Any, str]) -> float:
    """Return the number that a value label, true, false or a numeral stands for; otherwise NaN."""
    key = normalise_label(text, ANY_CASE)
    codes = [code for code, label in labels.items() if normalise_label(label, ANY_CASE) == key]
    digits = str(codes[0]) if len(codes) == 1 else _TRUTH_VALUES.get(text, text)
    return float(digits) if re.fullmatch(f"-?{NUMBER}", digits) else math.nan


def _convert_to_text(constant: Expression) -> Expression:
    """Return a number or a text as a text. A number that kept its digits is spelled by those."""
    if constant.kind == "number" and not constant.name:
        return Expression("text", name=constant.text)
    return Expression("text", name=constant.name)


def _refuse_text(tree: Expression) -> InputError:
    """Return the error for a column of labels, or a quoted text, that is used as a number."""
    is_column = tree.kind == "column"
    example = tree.text if is_column else "site"
    description = "read as categories" if is_column else "text"
    return InputError(
        f"{quote(tree.name)} is {description}, so it can only be compared for equality, as in "
        f"{example} == 'a', {example} != 'a' or {example} in ('a', 'b'). For < or >, give the "
        f"order of its levels with {option('levels')}."
    )
