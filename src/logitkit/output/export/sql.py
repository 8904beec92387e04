"""The model's arithmetic as SQL expressions."""

import math
import re
from typing import Any

from sqlglot import exp

from logitkit import limits
from logitkit.errors import InputError
from logitkit.model.equation import Equation
from logitkit.model.formula.variables import UNSEEN, Category, Number
from logitkit.output.export.algebra import Language, Node
from logitkit.output.export.dialects import Dialect
from logitkit.output.export.spellings import Spellings
from logitkit.tables.io import numbers

_SIGNS = {"Add": exp.Add, "Sub": exp.Sub, "Mul": exp.Mul, "Div": exp.Div, "Less": exp.LT}
_SIGNS |= {"Greater": exp.GT, "LessOrEqual": exp.LTE, "GreaterOrEqual": exp.GTE}
_FUNCTIONS = {"Exp": exp.Exp, "Log": exp.Ln, "Abs": exp.Abs, "Sqrt": exp.Sqrt}
_BINDING: dict[type, int] = {exp.Add: 1, exp.Sub: 1, exp.Mul: 2, exp.Div: 2}
_MOST_STAGED = 1_000  # PostgreSQL and SQLite allow a query few more columns
_LARGEST = 200_000  # operations in one expression, where each guard repeats what it guards


class Sql(Language):
    """Builds SQL expressions in one dialect.

    Each input is cleaned once, as a column of the derived table x. `staged` maps the SQL of each
    such column to its name.
    """

    def __init__(self, equation: Equation, dialect: Dialect) -> None:
        super().__init__(equation)
        self.dialect, self.staged = dialect, dict[str, str]()
        self.levels: dict[str, tuple[dict[int, str], Node]] = {}

    def text(self, tree: Any) -> str:
        """Return a sqlglot tree as SQL in this dialect."""
        return str(tree.sql(self.dialect.name))

    def quoted(self, name: str) -> str:
        """Return a quoted identifier, or raise InputError if the dialect cannot take the name."""
        if any(sign in name for sign in self.dialect.barred):
            raise InputError(f"{self.dialect.name} cannot take the name {name!r}. Rename it.")
        return self.text(exp.to_identifier(name, quoted=True))

    def alias(self, name: str) -> str:
        """Return the name with an underscore for each character that an alias cannot have."""
        return re.sub(self.dialect.unfit, "_", name) if self.dialect.unfit else name

    def verbatim(self, text: str) -> Node:
        """Return a node for SQL text that is used as it is."""
        return Node(self, exp.Var(this=text))

    def _fill_template(self, template: str, variable: Number | Category) -> Node:
        """Return the template with the variable's column in it.

        The column is always qualified by its table: SQLite would read an unknown bare name as a
        string.
        """
        return self.verbatim(template.format(x=f"t.{self.quoted(self.sources[variable.name])}"))

    def _stage(self, name: str, node: Node) -> Node:
        """Return a reference to `node` as a column of x; or the node itself, if x is full."""
        if (text := self.text(node.value)) not in self.staged:
            if len(self.staged) >= _MOST_STAGED:
                return node
            taken = {each.casefold() for each in self.staged.values()}
            name = self.alias(name)
            name = name[:15] if len(name.encode()) > 55 else name
            names = (name + f"_{k}" * (k > 1) for k in range(1, _MOST_STAGED + 2))
            self.staged[text] = next(each for each in names if each.casefold() not in taken)
        return self.verbatim(f"x.{self.quoted(self.staged[text])}")

    def constant(self, value: float) -> Node:
        """Return a floating-point literal, or NULL for NaN."""
        if math.isnan(value):
            return Node(self, exp.Null())
        digits = repr(float(value))
        needs_exponent = self.dialect.decimal and "e" not in digits
        return self.verbatim(f"{digits}e0" if needs_exponent else digits)

    def operation(self, name: str, *operands: Any) -> Any:
        """Return the sqlglot tree that applies an operation to the operands' trees."""
        if name == "Where":
            test, yes, no = operands
            chained = isinstance(no, exp.Case) and no.this is None
            later, last = (no.args["ifs"], no.args["default"]) if chained else ([], no)
            default = None if isinstance(last, exp.Null) else last
            tree: Any = exp.Case(ifs=[exp.If(this=test, true=yes), *later], default=default)
        elif name in _FUNCTIONS:
            tree = _FUNCTIONS[name](this=operands[0])
        else:
            binding = _BINDING.get(_SIGNS[name], 0)
            left, right = (
                exp.Paren(this=each) if _BINDING.get(type(each), 9) < binding + side else each
                for side, each in enumerate(operands)
            )
            tree = _SIGNS[name](this=left, expression=right)
            if name == "Div":  # no divisor is 0 or whole, so no engine needs help with it
                tree = exp.Paren(this=exp.Var(this=f"{self.text(left)} / {self.text(right)}"))
        tree.meta["size"] = 1 + sum(each.meta.get("size", 1) for each in operands)
        if tree.meta["size"] > _LARGEST:
            raise InputError(
                "An expression is nested too deeply for SQL. Simplify it, or use ONNX."
            )
        return tree

    def raw(self, variable: Number | Category) -> Node:
        """Return a column as a double. A date becomes days since 1970."""
        if variable.type.kind == "date":
            return self.apply("Div", self._fill_template(self.dialect.seconds, variable), 86400.0)
        return self._fill_template(self.dialect.number, variable)

    def number(self, variable: Number) -> Node:
        """Return a numeric variable's cleaned column.

        For an engine that aborts on overflow or underflow, values whose product could do either
        become NULL or 0.
        """
        x = super().number(variable)
        if variable.name in self.recoding.computed:  # it is made of columns that are staged
            return x
        if self.dialect.aborts and self.degree:
            size, bound = self.apply("Abs", self.read(variable)), 10 ** (280 // self.degree)
            if bound < limits.MAGNITUDE:
                x = self.apply("Where", self.apply("Greater", size, float(bound)), math.nan, x)
            x = self.apply("Where", self.apply("Less", size, 1 / bound), 0.0, x)
        return self._stage(variable.name, x)

    def is_gap(self, x: Node) -> Node:
        """Return the test x IS NULL."""
        return Node(self, exp.Is(this=x.value, expression=exp.Null()))

    def is_missing(self, variable: Number | Category) -> Node:
        """Return the test for a missing value. Text that is no number is missing only if `predict`
        would read it so: other text gets no probability."""
        is_null = self.text(super().is_missing(variable).value)
        if variable.type.kind == "date":
            return self.verbatim(is_null)
        words = [*numbers.EXACT_GAPS, *numbers.CASELESS_GAPS, *numbers.DASHES]
        words += [*numbers.GAPS_AMONG_NUMBERS, *variable.type.gaps]
        literals = (self.write_literal(word) for word in dict.fromkeys(map(str.lower, words)))
        cell = self._fill_template(f"LOWER(TRIM(COALESCE({self.dialect.text}, '')))", variable)
        is_number = f"{self.text(self.raw(variable).value)} IS NOT NULL"
        is_word = f"{self.text(cell.value)} IN ({', '.join(map(self.text, literals))})"
        return self.verbatim(f"({is_null} AND ({is_number}\n      OR {is_word}))")

    def double(self, node: Node) -> Node:
        """Return the node cast to a double."""
        return Node(self, exp.Cast(this=node.value, to=exp.DataType.build("double")))

    def convert_to_integer(self, text: str) -> str:
        """Return the SQL of a whole number, cast to an integer."""
        return self.text(exp.Cast(this=exp.Var(this=text), to=exp.DataType.build("bigint")))

    def _write_case(self, subject: Node, cases: list[tuple[Any, float]], otherwise: float) -> Node:
        """Return a CASE expression that maps each key to its value.

        The cast makes every branch a double when the query is planned, and not in each row.
        """
        default = self.double(self.constant(otherwise))
        ifs = [exp.If(this=key, true=self.constant(value).value) for key, value in cases]
        return (
            Node(self, exp.Case(this=subject.value, ifs=ifs, default=default.value))
            if ifs
            else default
        )

    def by_text(self, category: Category, values: dict[int, float]) -> Node:
        """Return the entry of `values` for each row's level, or NULL if it has none."""
        if category.name not in self.levels:
            names = _name_levels(category)
            level = self._stage(category.name, self._match(category, names))
            self.levels[category.name] = names, level
        names, level = self.levels[category.name]
        cases = [(self.write_literal(name), values[code]) for code, name in names.items()]
        return self._write_case(level, cases, math.nan)

    def _match(self, category: Category, names: dict[int, str]) -> Node:
        """Return the name of each row's level, or NULL. Only a new spelling is cleaned."""
        dialect, spellings = self.dialect, Spellings.of(category)

        def name_of(code: int) -> str:
            level = category.settled(code)
            return self.text(self.write_literal(names[level])) if level >= 0 else "NULL"

        written = self.text(self._fill_template(f"COALESCE({dialect.text}, '')", category).value)
        tidied = written
        for space in (*map(dialect.character.format, (9, 10, 13)), "'\xa0'", *["'  '"] * 3):
            tidied = f"REPLACE({tidied}, {space}, ' ')"
        tidied, result = f"TRIM({tidied})", name_of(UNSEEN)
        if category.other is not None:
            has_unusual_character = dialect.has.format(
                x=tidied, characters="[^" + spellings.find_sure_characters() + "]"
            )
            result = (
                f"CASE WHEN NOT ({has_unusual_character} OR {tidied} LIKE '%  %') THEN {result} END"
            )
        subjects = (written, tidied, f"LOWER({tidied})")
        for subject, codes in reversed(list(zip(subjects, spellings, strict=True))):
            branches = (
                f" WHEN {self.text(self.write_literal(word))} THEN {name_of(code)}"
                for word, code in codes.items()
                if "\0" not in word and (name_of(code), name_of(UNSEEN)) != ("NULL", "NULL")
            )
            if cases := "".join(branches):
                result = f"CASE {dialect.exactly.format(x=subject)}{cases}\n      ELSE {result} END"
        return self.verbatim(dialect.exactly.format(x=result))

    def write_literal(self, word: str) -> Any:
        """Return a string literal."""
        text = self.text(exp.Literal.string(word))
        # Spark would put the value of a variable in place of ${name}.
        return exp.Var(this=text.replace("$", "\\u0024") if self.dialect.name == "spark" else text)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        """Return the entry of `values` for each x, or `otherwise`."""
        return self._write_case(
            x, [(self.constant(k).value, v) for k, v in values.items()], otherwise
        )


def _name_levels(category: Category) -> dict[int, str]:
    """Return a word for each level: its name, or if that is long or odd its number."""
    return {
        code: name if len(name) <= 40 and name.isprintable() and name[:1] != "#" else f"#{code}"
        for code, name in enumerate(category.levels)
    }
