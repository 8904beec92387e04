"""One SELECT that scores a table."""

import math
from typing import Any

from sqlglot import exp

from logitkit.design.variables import Category, Number
from logitkit.errors import not_found
from logitkit.export import algebra
from logitkit.export.algebra import Language, Node
from logitkit.model.equation import Equation

DIALECTS = {
    "sqlite": "sqlite",
    "duckdb": "duckdb",
    "postgres": "postgres",
    "postgresql": "postgres",
}
_BINARY = {"Add": exp.Add, "Sub": exp.Sub, "Mul": exp.Mul, "Less": exp.LT, "Greater": exp.GT}
_UNARY = {"Exp": exp.Exp, "Log": exp.Ln, "Abs": exp.Abs}


def _cast(value: Any, to: str) -> Any:
    return exp.Cast(this=value, to=exp.DataType.build(to))


def _column(name: str) -> Any:
    """Always with its table: SQLite would read a bare name that it does not know as a string."""
    return exp.column(exp.to_identifier(name, quoted=True), table="t")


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
        return joined if name in ("Less", "Greater") else exp.Paren(this=joined)

    def raw(self, variable: Number | Category) -> Node:
        column, dated = _column(self.sources[variable.name]), variable.type.kind == "date"
        if self.dialect == "sqlite" and dated:
            seconds = exp.Anonymous(this="STRFTIME", expressions=[exp.Literal.string("%s"), column])
            return self.apply("Div", Node(self, _cast(seconds, "double")), 86400.0)
        if dated:
            epoch = exp.Extract(this=exp.var("EPOCH"), expression=_cast(column, "timestamp"))
            return self.apply("Div", Node(self, _cast(epoch, "double")), 86400.0)
        number = _cast(column, "double")
        if self.dialect == "sqlite":  # it casts any text to 0
            return Node(
                self,
                self.operation("Where", exp.EQ(this=number, expression=column), number, exp.Null()),
            )
        return Node(
            self, exp.Nullif(this=number, expression=_cast(exp.Literal.string("NaN"), "double"))
        )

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
    z = algebra.log_odds(equation, language)
    names = [f"logitkit_log_odds{'' if equation.binary else f'_{c + 1}'}" for c in range(len(z))]
    shares = algebra.probabilities(equation, [Node(language, _column(n)) for n in names], language)

    def select(source: Any, added: dict[str, Any]) -> Any:
        named = (
            exp.Alias(this=value, alias=exp.to_identifier(name, quoted=True))
            for name, value in added.items()
        )
        query = exp.Select(
            expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier("t")), *named]
        )
        return query.from_(source, copy=False)

    alias = exp.TableAlias(this=exp.to_identifier("t"))
    parts = (exp.to_identifier(part, quoted=True) for part in reversed(table.split(".", 2)))
    source = exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)), alias=alias)
    inner = select(
        source, {name: _cast(node.value, "double") for name, node in zip(names, z, strict=True)}
    )
    outer = select(
        exp.Subquery(this=inner, alias=alias), {name: node.value for name, node in shares.items()}
    )
    return str(outer.sql(language.dialect))
