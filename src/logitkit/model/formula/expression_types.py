"""An expression checked against the types of its columns."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations

from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.expressions import COMPARISONS, EQUALITIES, Expression
from logitkit.model.formula.tokens import NUMBER
from logitkit.model.formula.variables import normalise_label
from logitkit.options import Features
from logitkit.tables.census import Census
from logitkit.tables.io.cells import ValueLabels
from logitkit.tables.io.dates import ZONE, read_date
from logitkit.tables.types import ColumnType

Rankings = Mapping[str, list[str]]  # the levels of each ordered category, from the lowest
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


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
    compared = [
        (column.name, bool(re.search(ZONE, text.name)))
        for tree in trees
        for part in tree.parts()
        for column, text in permutations(
            part.operands if part.kind != "in" else part.operands[:2], 2
        )
        if (column.kind, text.kind) == ("column", "text")
    ]
    return {name for name, _ in compared} - {name for name, has_zone in compared if has_zone}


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
        texts = sum(operand.kind == "text" for operand in part.operands)
        if not (part.kind in EQUALITIES and texts == len(part.operands) - 1):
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
    types: Mapping[str, ColumnType]
    value_labels: ValueLabels
    rankings: Rankings

    def _get_kind(self, part: Expression) -> str | None:
        """Return a column's kind of type, or None for anything else."""
        return self.types.get(part.name, ColumnType()).kind if part.kind == "column" else None

    def _is_text(self, part: Expression) -> bool:
        return self._get_kind(part) in ("text", "boolean")

    def apply(self, tree: Expression) -> Expression:
        """Return the typed tree, or raise InputError for a comparison of unlike types."""
        operands = tree.operands
        if tree.kind in (*COMPARISONS, "in"):
            as_written = operands[0].kind == "column" or tree.kind == "in"
            subject, *others = operands if as_written else operands[::-1]
            if tree.kind in EQUALITIES and self._match_as_text(subject, others):
                texts = (each.name or each.text * (each.kind == "number") for each in others)
                labels = (Expression("text", name=text) for text in texts)
                return Expression(tree.kind, (subject, *labels))
            if self._is_text(subject) and subject.name in self.rankings and not others[0].columns:
                return self._compare_ranks(tree, subject, others[0], as_written)
            operands = (subject, *(self._convert_constant(each, subject) for each in others))
            operands = operands if as_written else operands[::-1]
        if tree.kind in ("and", "or", "not"):  # a column of true and false is a condition
            true = Expression("text", name="true")
            operands = tuple(
                Expression("==", (o, true)) if self._is_text(o) else o for o in operands
            )
        if self._is_text(tree) or tree.kind == "text":
            is_column = tree.kind == "column"
            name, what = (tree.text, "read as categories") if is_column else ("site", "text")
            raise InputError(
                f"{quote(tree.name)} is {what}, so it can only be compared for equality, as in "
                f"{name} == 'a', {name} != 'a' or {name} in ('a', 'b'). For < or >, give the "
                f"order of its levels with {option('levels')}."
            )
        return Expression(tree.kind, tuple(map(self.apply, operands)), tree.name, tree.value)

    def _compare_ranks(
        self, tree: Expression, subject: Expression, level: Expression, as_written: bool
    ) -> Expression:
        """Return the test that an ordered category is among the levels that meet a comparison."""
        levels, wanted = self.rankings[subject.name], level.name or level.text
        keys = [normalise_label(each, 0) for each in levels]
        if normalise_label(wanted, 0) not in keys:
            raise refuse_unknown(f"level of {quote(subject.name)} called", wanted, levels)
        rank = levels.index(wanted) if wanted in levels else keys.index(normalise_label(wanted, 0))
        direction, holds = 1 if as_written else -1, _ORDERINGS[tree.kind]
        chosen = [each for k, each in enumerate(levels) if holds(direction * (k - rank), 0)]
        if not chosen:
            raise InputError(f"No level meets {tree.text}, as the order is {' < '.join(levels)}.")
        return Expression("in", (subject, *(Expression("text", name=each) for each in chosen)))

    def _match_as_text(self, subject: Expression, others: list[Expression]) -> bool:
        """Return whether the subject is compared with these constants as text."""
        is_id = self._get_kind(subject) == "code" and any(each.is_long for each in others)
        constants = all(each.kind in ("text", "number") for each in others)
        return constants and (is_id or self._is_text(subject))

    def _convert_constant(self, other: Expression, subject: Expression) -> Expression:
        """Return what a numeric column is compared with, as a number if it was written as text."""
        kind, name, text = self._get_kind(subject), subject.name, other.name
        if kind == "date" and not (other.columns or text):
            raise InputError(
                f"{quote(name)} holds dates, so compare it with one in quotes: '2024-01-31'."
            )
        if other.kind != "text" or kind is None or self._is_text(subject):
            return other
        if kind == "date":
            value = read_date(text, self.types[name].date_order or "ymd")
            wanted = "a date, as '2024-01-31'"
        else:
            labels = self.value_labels.get(name, {})
            codes = [
                code
                for code, word in labels.items()
                if normalise_label(word, 0) == normalise_label(text, 0)
            ]
            digits = (
                str(codes[0]) if len(codes) == 1 else {"true": "1", "false": "0"}.get(text, text)
            )
            value = float(digits) if re.fullmatch(f"-?{NUMBER}", digits) else math.nan
            wanted = "a number or one of its labels" if labels else "a number"
        if not math.isfinite(value):
            raise InputError(f"{quote(name)} is compared with {quote(text)}, but needs {wanted}.")
        return Expression("number", name=text, value=value)
