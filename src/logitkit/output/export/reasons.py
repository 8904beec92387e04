"""A row's points and reasons in SQL, as `predict` gives them."""

from typing import NamedTuple

from logitkit import limits
from logitkit.errors import InputError
from logitkit.inference.predict.reasons import LEAST_ADVERSE, divide_among_variables
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.points import Points
from logitkit.options import Explaining
from logitkit.output.export import algebra
from logitkit.output.export.algebra import Node
from logitkit.output.export.sql import Sql


class Explanation(NamedTuple):
    """Each is SQL by a column's name. `parts` read the cleaned inputs and are the table c; `ranks`
    read those and are the table r; `outputs` read both."""

    parts: dict[str, str]
    ranks: dict[str, str]
    outputs: dict[str, str]


def explain_in_sql(
    equation: Equation, sql: Sql, options: Explaining, card: Points | None
) -> Explanation:
    """Return the SQL for the points of any `card`, and for any reasons that are asked for."""
    found = Explanation({}, {}, {})
    if card:
        addends = [_express_points(sql, card, k) for k in range(len(card.axes))]
        found.parts["points"] = "\n      + ".join(sql.text(node.value) for node in addends)
        found.outputs["points"] = sql.convert_to_integer(f"c.{sql.quoted('points')}")
    if options.explain:
        _add_reasons(found, equation, sql, options.explain, options.adverse)
    return found


def _express_points(sql: Sql, card: Points, k: int) -> Node:
    factor, points, variables = card.axes[k].factor, card.points[k].tolist(), card.design.variables
    if factor.has_levels:
        return sql.by_code(factor, variables, points)
    return sql.by_number(factor.base(variables, sql), dict(enumerate(points)), float("nan"))


def _add_reasons(
    found: Explanation, equation: Equation, sql: Sql, count: int, adverse: bool
) -> None:
    """A part's rank is the count of those that are larger, or as large and earlier."""
    names = list(equation.inputs)
    equation.require("explain")
    if equation.by_class or not 0 < len(names) <= limits.SQL_REASONS:
        raise InputError(
            f"Reasons in SQL are for two or ordered classes, and 1 to {limits.SQL_REASONS} "
            f"variables. Use {option('explain', command='predict')}."
        )
    design, means, shares = divide_among_variables(equation)
    baseline, offset = float(equation.coefficients[0] @ equation.means), equation.design.offset
    for k, name in enumerate(names):
        b = shares[[len(names) + k]].toarray()[0]  # type: ignore[attr-defined]
        nodes = [sql.double(sql.constant(-b @ means)), *algebra.expand_terms(design, b, sql, True)]
        nodes += [sql.number(offset) - offset.mean] if offset and offset.name == name else []
        found.parts[f"part_{k + 1}"] = " + ".join(sql.text(node.value) for node in nodes)
    parts = [f"c.{sql.quoted(f'part_{k + 1}')}" for k in range(len(names))]
    sizes = parts if adverse else [f"ABS({part})" for part in parts]
    for k, own in enumerate(sizes):
        beaten = (
            f"CASE WHEN {other} {'>=' if j < k else '>'} {own} THEN 1 ELSE 0 END"
            for j, other in enumerate(sizes)
            if j != k
        )
        rank = " + ".join(["1", *beaten])
        least = sql.text(sql.constant(LEAST_ADVERSE).value)
        found.ranks[f"rank_{k + 1}"] = (
            f"CASE WHEN {own} >= {least} THEN {rank} END" if adverse else rank
        )
    holder = "c" if sql.dialect.name == "sqlite" else "r"  # where they are nested, not joined
    ranks, count = [f"{holder}.{sql.quoted(name)}" for name in found.ranks], min(count, len(names))
    found.outputs["baseline"] = sql.text(
        sql.double(sql.constant(baseline + (offset.mean if offset else 0))).value
    )
    words = [sql.text(sql.write_literal(name)) for name in names]
    for place in range(1, count + 1):
        for suffix, values in (("", words), ("_log_odds", parts)):
            cases = " ".join(f"WHEN {rank} THEN {v}" for rank, v in zip(ranks, values, strict=True))
            found.outputs[f"reason_{place}{suffix}"] = f"CASE {place} {cases} END"
    found.outputs["other_reasons"] = " + ".join(
        f"CASE WHEN {rank} <= {count} THEN 0 ELSE {part} END"
        for rank, part in zip(ranks, parts, strict=True)
    )
