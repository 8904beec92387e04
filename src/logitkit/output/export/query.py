"""One SELECT that scores a table, laid out to be read: the inputs, then a term on each line."""

from collections import Counter

from logitkit.errors import InputError, refuse_unknown
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.points import Points
from logitkit.options import Explaining
from logitkit.output.export import algebra
from logitkit.output.export.algebra import Node
from logitkit.output.export.dialects import DIALECTS
from logitkit.output.export.reasons import Explanation, explain_in_sql
from logitkit.output.export.sql import Sql

_LONGEST_NAME = {"postgres": 63, "bigquery": 300}  # bytes
_MOST_JOINED = 63  # tables beside the data's, in SQLite
_TERMS_PER_GROUP = 100  # databases limit how deep an expression may be


def to_sql(
    equation: Equation, dialect: str, table: str, options: Explaining, card: Points | None
) -> str:
    """Return a SELECT statement that adds the log-odds, probabilities, points and reasons to
    `table`.

    `table` may be qualified, as in schema.table. The log-odds are computed in a derived table, as
    data that were scored before may have columns with the same names.
    """
    if dialect.lower() not in DIALECTS:
        raise refuse_unknown("dialect", dialect, DIALECTS)
    sql = Sql(equation, DIALECTS[dialect.lower()])
    sums = [_write_sum(sql, terms) for terms in algebra.list_addends(equation, sql)]
    names = [f"logitkit_log_odds{f'_{c + 1}' * bool(sums[1:])}" for c in range(len(sums))]
    why = explain_in_sql(equation, sql, options, card)
    parts, ranks = (_write_select_list(sql, [*e.values()], [*e], "    ") for e in why[:2])
    inputs = _write_select_list(sql, list(sql.staged), list(sql.staged.values()), "    ")
    if sql.dialect.name == "sqlite":
        joins = _write_json_joins(sums, inputs)
        log_odds = [f"z{c + 1}.value" for c in range(len(sums))]
        joins += [_write_json_explanation(why, inputs, parts, ranks)] if why.outputs else []
        outputs = {name: f"JSON_EXTRACT(e.value, '$[{k}]')" for k, name in enumerate(why.outputs)}
    else:
        stages = {
            "x": inputs,
            "z": _write_select_list(sql, sums, names, "    "),
            "c": parts,
            "r": ranks,
        }
        outputs = why.outputs
        joins = [
            sql.dialect.stage.format(columns=text, name=n) for n, text in stages.items() if text
        ]
        log_odds = [f"z.{sql.quoted(name)}" for name in names]
    probabilities = algebra.express_probabilities(equation, list(map(sql.verbatim, log_odds)), sql)
    labels = _name_outputs(sql, list(probabilities))
    columns = dict(
        zip(
            names + labels,
            log_odds + [sql.text(p.value) for p in probabilities.values()],
            strict=True,
        )
    )
    for name, text in outputs.items():
        columns |= {"log_odds": log_odds[0]} if name == "baseline" else {}
        columns[name] = f"CASE WHEN {log_odds[0]} IS NOT NULL THEN {text} END"
    added = _write_select_list(sql, [*columns.values()], [*columns], "  ")
    source = ".".join(map(sql.quoted, table.split(".", 2)))
    query = "\n".join(["SELECT", "  t.*,", added, f"FROM {source} AS t", *joins])
    longest, size = sql.dialect.longest, len(query.encode())
    if longest and size > longest:
        raise InputError(
            f"The query would have {size:,} bytes; the limit of {sql.dialect.name} is "
            f"{longest:,}. Fit fewer terms, pool levels with {option('min_level_count')}, or "
            "export to ONNX."
        )
    return query


def _write_select_list(sql: Sql, values: list[str], names: list[str], indent: str) -> str:
    """Return a select list, with one `value AS name` on each line."""
    pairs = zip(values, names, strict=True)
    return ",\n".join(f"{indent}{value} AS {sql.quoted(name)}" for value, name in pairs)


def _write_sum(sql: Sql, terms: list[Node]) -> str:
    """Return the SQL for the sum of the terms, one on each line."""
    lines = [sql.text(node.value) for node in [sql.double(terms[0]), *terms[1:]]]
    groups = [
        "\n      + ".join(lines[k : k + _TERMS_PER_GROUP])
        for k in range(0, len(lines), _TERMS_PER_GROUP)
    ]
    return "\n      + ".join([groups[0], *(f"({group})" for group in groups[1:])])


def _write_json_joins(sums: list[str], inputs: str) -> list[str]:
    """Return SQLite's joins for the log-odds, through JSON_EACH, as it has no LATERAL."""
    if len(sums) > _MOST_JOINED:
        raise InputError(f"SQLite can score at most {_MOST_JOINED + 1} classes. Use duckdb.")
    source = inputs and f"\n  FROM (SELECT\n{inputs}\n  ) AS x"
    return [
        f"CROSS JOIN JSON_EACH((\n  SELECT JSON_ARRAY(\n    {total}\n  ){source}\n)) AS z{c}"
        for c, total in enumerate(sums, 1)
    ]


def _write_json_explanation(why: Explanation, inputs: str, parts: str, ranks: str) -> str:
    """Return SQLite's join for the points and reasons. An OFFSET keeps it from working a subquery's
    columns out again at each use."""
    source = f"(SELECT\n{parts}\n  FROM (SELECT\n{inputs}\n  ) AS x LIMIT 1 OFFSET 0) AS c"
    if ranks:
        source = f"(SELECT c.*,\n{ranks}\n  FROM {source} LIMIT 1 OFFSET 0) AS c"
    values = ",\n    ".join(why.outputs.values())
    array = f"JSON_ARRAY(JSON_ARRAY(\n    {values}\n  ))"
    return f"CROSS JOIN JSON_EACH((\n  SELECT {array}\n  FROM {source}\n)) AS e"


def _name_outputs(sql: Sql, names: list[str]) -> list[str]:
    """Return the output names in a form that the dialect accepts.

    One that would be truncated, or would equal another, ends in its class's number.
    """
    aliases, longest = list(map(sql.alias, names)), _LONGEST_NAME.get(sql.dialect.name, 10**9)
    fold = str.casefold if sql.dialect.name == "bigquery" else str
    uses = Counter(map(fold, aliases))
    return [
        alias
        if len(alias.encode()) <= longest and uses[fold(alias)] == 1
        else f"{alias.encode()[: longest - 5].decode(errors='ignore')}_{c}"
        for c, alias in enumerate(aliases, 1)
    ]
