"""One SELECT that scores a table."""

import math
from typing import Any

from sqlglot import exp, parse_one

from logitkit import limits
from logitkit.design.variables import Category, Number
from logitkit.errors import InputError, not_found
from logitkit.export import algebra
from logitkit.export.algebra import Language, Node
from logitkit.model.equation import Equation

DIALECTS = {
    "sqlite": "sqlite",
    "duckdb": "duckdb",
    "postgres": "postgres",
    "postgresql": "postgres",
}
_BINARY = {
    "Add": exp.Add,
    "Sub": exp.Sub,
    "Mul": exp.Mul,
    "Less": exp.LT,
    "Greater": exp.GT,
    "LessOrEqual": exp.LTE,
    "GreaterOrEqual": exp.GTE,
}
_UNARY = {"Exp": exp.Exp, "Log": exp.Ln, "Abs": exp.Abs, "Sqrt": exp.Sqrt}

# Seconds from 1970. A time with no zone is UTC, whatever the session's zone is.
_ZONE = ":[0-9][0-9].*(Z|[-+][0-9][0-9])"
_SECONDS = {
    "postgres": f"""CAST(CASE WHEN CAST(:x AS TEXT) ~ '{_ZONE}'
        THEN EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMPTZ))
        ELSE EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMP)) END AS DOUBLE PRECISION)""",
    "duckdb": f"""CASE WHEN REGEXP_MATCHES(CAST(:x AS TEXT), '{_ZONE}')
        THEN EPOCH(CAST(:x AS TIMESTAMPTZ)) ELSE EPOCH(CAST(:x AS TIMESTAMP)) END""",
    "sqlite": """ROUND(86400 * (JULIANDAY(CASE WHEN :x GLOB '*:*[-+][0-9][0-9]' THEN :x || ':00'
        WHEN :x GLOB '*:*[-+][0-9][0-9][0-9][0-9]'
        THEN SUBSTR(:x, 1, LENGTH(:x) - 2) || ':' || SUBSTR(:x, -2)
        ELSE :x END) - 2440587.5), 3)""",
}
_LONGEST_NAME = 63  # bytes, in PostgreSQL
_MOST_JOINED = 63  # tables beside the data's, in SQLite


def _cast(value: Any, to: str) -> Any:
    return exp.Cast(this=value, to=exp.DataType.build(to))


def _column(name: str, table: str = "t") -> Any:
    """Always with its table: SQLite would read a bare name that it does not know as a string."""
    return exp.column(exp.to_identifier(name, quoted=True), table=table)


class _Sql(Language):
    def __init__(self, equation: Equation, dialect: str) -> None:
        super().__init__(equation)
        self.dialect = dialect

    def constant(self, value: float) -> Node:
        if math.isnan(value):
            return Node(self, exp.Null())
        digits = repr(float(value))
        literal = exp.Literal(this=digits if "e" in digits else digits + "e0", is_string=False)
        return Node(self, exp.Paren(this=literal) if digits.startswith("-") else literal)

    def operation(self, name: str, *operands: Any) -> Any:
        if name == "Where":
            test, yes, no = operands
            return exp.Case(
                ifs=[exp.If(this=test, true=yes)], default=None if isinstance(no, exp.Null) else no
            )
        if name in _UNARY:
            return _UNARY[name](this=operands[0])
        if name == "Div":
            return exp.Div(this=operands[0], expression=operands[1], typed=True)
        joined = _BINARY[name](this=operands[0], expression=operands[1])
        return joined if name.startswith(("Less", "Greater")) else exp.Paren(this=joined)

    def raw(self, variable: Number | Category) -> Node:
        column, dated = _column(self.sources[variable.name]), variable.type.kind == "date"
        if dated:
            seconds = parse_one(_SECONDS[self.dialect], read=self.dialect)
            return self.apply(
                "Div", Node(self, exp.replace_placeholders(seconds, x=column)), 86400.0
            )
        number = _cast(column, "double")
        if self.dialect == "sqlite":  # it casts any text to 0
            return Node(
                self,
                self.operation("Where", exp.EQ(this=number, expression=column), number, exp.Null()),
            )
        return Node(
            self, exp.Nullif(this=number, expression=_cast(exp.Literal.string("NaN"), "double"))
        )

    def number(self, variable: Number) -> Node:
        """PostgreSQL aborts a query if a product underflows or overflows, so keep clear of both."""
        x = super().number(variable)
        if self.dialect != "postgres" or not self.degree:
            return x
        size, bound = self.apply("Abs", self.read(variable)), 10 ** (280 / self.degree)
        if bound < limits.MAGNITUDE:
            x = self.apply("Where", self.apply("Greater", size, bound), math.nan, x)
        return self.apply("Where", self.apply("Less", size, 1 / bound), 0.0, x)

    def is_gap(self, x: Node) -> Node:
        return Node(self, exp.Is(this=x.value, expression=exp.Null()))

    def _switch(self, subject: Any, cases: list[tuple[Any, float]], otherwise: float) -> Node:
        ifs = [exp.If(this=key, true=self.constant(value).value) for key, value in cases]
        default = self.constant(otherwise)
        return (
            Node(self, exp.Case(this=subject, ifs=ifs, default=default.value)) if ifs else default
        )

    def by_text(self, category: Category, values: dict[str, float], otherwise: float) -> Node:
        text = exp.Coalesce(
            this=_cast(_column(self.sources[category.name]), "text"),
            expressions=[exp.Literal.string("")],
        )
        cases = [
            (exp.Literal.string(word), value) for word, value in values.items() if "\0" not in word
        ]
        return self._switch(text, cases, otherwise)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        return self._switch(
            x.value, [(self.constant(k).value, v) for k, v in values.items()], otherwise
        )


def to_sql(equation: Equation, dialect: str, table: str) -> str:
    """A dot in `table` follows its schema."""
    if dialect.lower() not in DIALECTS:
        raise not_found("dialect", dialect, DIALECTS)
    language = _Sql(equation, DIALECTS[dialect.lower()])
    z = [_cast(node.value, "double") for node in algebra.log_odds(equation, language)]
    names = [f"logitkit_log_odds{f'_{c + 1}' if equation.by_class else ''}" for c in range(len(z))]
    joined, known = (_json_tables if language.dialect == "sqlite" else _lateral)(names, z)
    shares = algebra.probabilities(equation, [Node(language, each) for each in known], language)
    labels = _shortened(list(shares)) if language.dialect == "postgres" else list(shares)
    added = map(_named, [*known, *(node.value for node in shares.values())], names + labels)
    parts = (exp.to_identifier(part, quoted=True) for part in reversed(table.split(".", 2)))
    source = exp.Table(
        **dict(zip(("this", "db", "catalog"), parts, strict=False)), alias=_alias("t")
    )
    query = exp.Select(
        expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier("t")), *added],
        joins=[exp.Join(this=each, kind="CROSS") for each in joined],
    )
    return str(query.from_(source, copy=False).sql(language.dialect))


def _alias(name: str) -> Any:
    return exp.TableAlias(this=exp.to_identifier(name))


def _named(value: Any, name: str) -> Any:
    return exp.Alias(this=value, alias=exp.to_identifier(name, quoted=True))


def _lateral(names: list[str], z: list[Any]) -> tuple[list[Any], list[Any]]:
    """Tables to join, and their columns. The log-odds stand in a table of their own, as the data
    may have columns of the same names from being scored before."""
    query = exp.Subquery(this=exp.Select(expressions=list(map(_named, z, names))))
    return [exp.Lateral(this=query, alias=_alias("z"))], [_column(name, "z") for name in names]


def _json_tables(names: list[str], z: list[Any]) -> tuple[list[Any], list[Any]]:
    """The same for SQLite, where only a function can give a table for each row."""
    if len(z) > _MOST_JOINED:
        raise InputError(f"SQLite can score at most {_MOST_JOINED + 1} classes. Use duckdb.")
    arrays = (exp.Anonymous(this="JSON_ARRAY", expressions=[each]) for each in z)
    calls = (exp.Anonymous(this="JSON_EACH", expressions=[array]) for array in arrays)
    tables = [exp.Table(this=call, alias=_alias(f"z{c}")) for c, call in enumerate(calls, 1)]
    return tables, [_column("value", table.alias) for table in tables]


def _shortened(names: list[str]) -> list[str]:
    """A name that PostgreSQL would cut short ends in its class's number instead."""
    return [
        name
        if len(name.encode()) <= _LONGEST_NAME
        else f"{name.encode()[: _LONGEST_NAME - 5].decode(errors='ignore')}_{c}"
        for c, name in enumerate(names, 1)
    ]
