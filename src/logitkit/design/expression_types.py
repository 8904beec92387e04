"""An expression checked against the types of its columns."""

import math
import re
from collections.abc import Mapping

from logitkit.design.expressions import COMPARISONS, Expression
from logitkit.design.tokens import NUMBER
from logitkit.errors import InputError, quoted
from logitkit.tables.dates import read_date
from logitkit.tables.types import ColumnType


def typed_expression(tree: Expression, types: Mapping[str, ColumnType]) -> Expression:
    """With each constant in the type of the column that it is compared with. Text can only be
    equal or unequal to some text."""

    def is_text(part: Expression) -> bool:
        kind = types.get(part.name, ColumnType()).kind
        return part.kind == "column" and kind in ("text", "boolean")

    operands = tree.operands
    if tree.kind in COMPARISONS:
        named, other = operands if operands[0].kind == "column" else operands[::-1]
        if is_text(named) and tree.kind in ("==", "!=") and other.kind in ("text", "number"):
            return Expression(
                tree.kind,
                (
                    named,
                    Expression("text", name=other.name or other.text * (other.kind == "number")),
                ),
            )
        dated = named.kind == "column" and types.get(named.name, ColumnType()).kind == "date"
        if dated and not (other.columns or other.name):
            raise InputError(
                f"{quoted(named.name)} holds dates, so compare it with one in quotes: '2024-01-31'."
            )
        if named.kind == "column" and other.kind == "text" and not is_text(named):
            number = _as_number(other.name, named.name, types.get(named.name, ColumnType()))
            operands = tuple(number if each is other else each for each in operands)
    if tree.kind in ("and", "or", "not"):  # a column of true and false is a condition
        true = Expression("text", name="true")
        operands = tuple(Expression("==", (o, true)) if is_text(o) else o for o in operands)
    if is_text(tree) or tree.kind == "text":
        name = tree.text if tree.kind == "column" else "site"
        raise InputError(
            f"{quoted(tree.name)} is {'read as categories' if tree.kind == 'column' else 'text'}, "
            f"so it can only be compared for equality, as in {name} == 'a', {name} != 'a' or "
            f"{name} in ('a', 'b')."
        )
    inner = tuple(typed_expression(operand, types) for operand in operands)
    return Expression(tree.kind, inner, tree.name, tree.value)


def _as_number(text: str, name: str, column_type: ColumnType) -> Expression:
    if column_type.kind == "date":
        value, wanted = read_date(text, column_type.date_order or "ymd"), "a date, as '2024-01-31'"
    else:
        digits = {"true": "1", "false": "0"}.get(text, text)
        value = float(digits) if re.fullmatch(f"-?{NUMBER}", digits) else math.nan
        wanted = "a number"
    if not math.isfinite(value):
        raise InputError(f"{quoted(name)} is compared with {quoted(text)}, but needs {wanted}.")
    return Expression("number", name=text, value=value)
