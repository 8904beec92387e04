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

# sqlglot's class for each operation that is written between its operands.
_OPERATORS = {
    "Add": exp.Add,
    "Sub": exp.Sub,
    "Mul": exp.Mul,
    "Div": exp.Div,
    "Less": exp.LT,
    "Greater": exp.GT,
    "LessOrEqual": exp.LTE,
    "GreaterOrEqual": exp.GTE,
}

# Its class for each function of one operand.
_FUNCTIONS = {"Exp": exp.Exp, "Log": exp.Ln, "Abs": exp.Abs, "Sqrt": exp.Sqrt}

# How tightly each arithmetic operator binds. A comparison binds less tightly than any.
_PRECEDENCE: dict[type, int] = {exp.Add: 1, exp.Sub: 1, exp.Mul: 2, exp.Div: 2}

# The most columns in the derived table x. PostgreSQL and SQLite allow a query few more.
_MOST_STAGED = 1_000

# Databases limit the length of a name, so a staged column's is cut if it has more bytes than this.
_LONGEST_NAME_BYTES = 55

# It is cut to this many characters, each of which may take four bytes.
_SHORTENED_NAME_CHARACTERS = 15

# A level whose name is longer than this is called by its number.
_LONGEST_LEVEL_NAME = 40

# The most operations in one expression. Each guard repeats what it guards, so nesting multiplies.
_MOST_OPERATIONS = 200_000

# A product of inputs is kept between 10 to the minus and plus this power. A double reaches 10³⁰⁸,
# which leaves room for a coefficient.
_GREATEST_DECIMAL_EXPONENT = 280

# The code points of tab, line feed and carriage return, which count as spaces in a label.
_WHITESPACE_CODES = (9, 10, 13)

# Each pass halves a run of spaces, so this many passes turn up to eight spaces into one.
_SPACE_HALVINGS = 3

_SECONDS_PER_DAY = 86400.0


class Sql(Language):
    """Builds SQL expressions in one dialect. A node's value is a sqlglot tree.

    The input is the table t. Each input is cleaned once, as a column of the derived table x.

    Attributes:
        dialect: The database's templates and limits.
        staged: The name of each column of x, by the SQL that computes it.
        levels: For each category of text, by its name: the word that stands for each level, and the
            node that has each row's word.
    """

    def __init__(self, equation: Equation, dialect: Dialect) -> None:
        super().__init__(equation)
        self.dialect = dialect
        self.staged: dict[str, str] = {}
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
        text = self.text(node.value)
        if text not in self.staged:
            if len(self.staged) >= _MOST_STAGED:
                return node
            self.staged[text] = self._choose_staged_name(name)
        return self.verbatim(f"x.{self.quoted(self.staged[text])}")

    def _choose_staged_name(self, name: str) -> str:
        """Return the first of name, name_2, name_3 and so on that x does not have, in any case."""
        stem = self.alias(name)
        if len(stem.encode()) > _LONGEST_NAME_BYTES:
            stem = stem[:_SHORTENED_NAME_CHARACTERS]
        taken = {each.casefold() for each in self.staged.values()}
        candidate = stem
        number = 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{stem}_{number}"
        return candidate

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
            tree = _write_condition(*operands)
        elif name in _FUNCTIONS:
            tree = _FUNCTIONS[name](this=operands[0])
        else:
            tree = self._write_operator(name, *operands)
        tree.meta["size"] = 1 + sum(each.meta.get("size", 1) for each in operands)
        if tree.meta["size"] > _MOST_OPERATIONS:
            raise InputError(
                "An expression is nested too deeply for SQL. Simplify it, or use ONNX."
            )
        return tree

    def _write_operator(self, name: str, left: Any, right: Any) -> Any:
        """Return the tree of a binary operator, with the parentheses that keep its order.

        Operators associate to the left, so the right operand needs them even at equal precedence.
        """
        precedence = _PRECEDENCE.get(_OPERATORS[name], 0)
        if _PRECEDENCE.get(type(left), math.inf) < precedence:
            left = exp.Paren(this=left)
        if _PRECEDENCE.get(type(right), math.inf) <= precedence:
            right = exp.Paren(this=right)
        tree = _OPERATORS[name](this=left, expression=right)
        if name == "Div":
            # No divisor is 0 or an integer, so plain text avoids sqlglot's guards for those.
            return exp.Paren(this=exp.Var(this=f"{self.text(left)} / {self.text(right)}"))
        return tree

    def raw(self, variable: Number | Category) -> Node:
        """Return a column as a double. A date becomes days since 1970."""
        if variable.type.kind == "date":
            seconds = self._fill_template(self.dialect.seconds, variable)
            return self.apply("Div", seconds, _SECONDS_PER_DAY)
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
            size = self.apply("Abs", self.read(variable))
            bound = 10 ** (_GREATEST_DECIMAL_EXPONENT // self.degree)
            if bound < limits.MAGNITUDE:
                x = self.apply("Where", self.apply("Greater", size, float(bound)), math.nan, x)
            x = self.apply("Where", self.apply("Less", size, 1 / bound), 0.0, x)
        return self._stage(variable.name, x)

    def is_gap(self, x: Node) -> Node:
        """Return the test x IS NULL."""
        return Node(self, exp.Is(this=x.value, expression=exp.Null()))

    def is_missing(self, variable: Number | Category) -> Node:
        """Return the test for a missing value.

        Any text that is not a number is cast to NULL. It counts as missing only if it is a word
        that `predict` reads as missing, such as NA. A row with other text gets no probability.
        """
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
        if not ifs:
            return default
        return Node(self, exp.Case(this=subject.value, ifs=ifs, default=default.value))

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
        """Return the name of each row's level, or NULL.

        The label is looked up as it is written, then tidied, and then in lower case too. The CASE
        expressions are nested, so a label is cleaned only if the lookup before has failed.
        """
        dialect = self.dialect
        spellings = Spellings.of(category)

        def name_of(code: int) -> str:
            level = category.settled(code)
            return self.text(self.write_literal(names[level])) if level >= 0 else "NULL"

        written = self.text(self._fill_template(f"COALESCE({dialect.text}, '')", category).value)
        tidied = self._write_tidying(written)
        if_unseen = name_of(UNSEEN)
        result = if_unseen
        if category.other is not None:
            # SQL cleans less thoroughly than `predict`. What may be a known label in a form that it
            # missed gets NULL, where it would otherwise be pooled with the unseen labels.
            has_unusual_character = dialect.has.format(
                x=tidied, characters="[^" + spellings.find_sure_characters() + "]"
            )
            is_doubtful = f"{has_unusual_character} OR {tidied} LIKE '%  %'"
            result = f"CASE WHEN NOT ({is_doubtful}) THEN {result} END"
        lookups_from_last_to_first = (
            (f"LOWER({tidied})", spellings.lowered),
            (tidied, spellings.tidied),
            (written, spellings.written),
        )
        for subject, codes in lookups_from_last_to_first:
            cases = ""
            for word, code in codes.items():
                name = name_of(code)
                is_null_anyway = name == "NULL" and if_unseen == "NULL"
                if "\0" not in word and not is_null_anyway:  # a query cannot hold a NUL
                    cases += f" WHEN {self.text(self.write_literal(word))} THEN {name}"
            if cases:
                result = f"CASE {dialect.exactly.format(x=subject)}{cases}\n      ELSE {result} END"
        return self.verbatim(dialect.exactly.format(x=result))

    def _write_tidying(self, text: str) -> str:
        """Return the SQL of this text without padding, and with one space for other whitespace."""
        whitespace = [self.dialect.character.format(code) for code in _WHITESPACE_CODES]
        no_break_space = "'\xa0'"
        for space in (*whitespace, no_break_space):
            text = f"REPLACE({text}, {space}, ' ')"
        for _ in range(_SPACE_HALVINGS):
            text = f"REPLACE({text}, '  ', ' ')"
        return f"TRIM({text})"

    def write_literal(self, word: str) -> Any:
        """Return a string literal."""
        text = self.text(exp.Literal.string(word))
        # Spark would put the value of a variable in place of ${name}.
        return exp.Var(this=text.replace("$", "\\u0024") if self.dialect.name == "spark" else text)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        """Return the entry of `values` for each x, or `otherwise`."""
        cases = [(self.constant(key).value, value) for key, value in values.items()]
        return self._write_case(x, cases, otherwise)


def _write_condition(test: Any, if_true: Any, if_false: Any) -> Any:
    """Return the tree of CASE WHEN test THEN if_true ELSE if_false END.

    If `if_false` is such a CASE itself, its branches join this one, to keep the nesting shallow.
    """
    branches = [exp.If(this=test, true=if_true)]
    if isinstance(if_false, exp.Case) and if_false.this is None:
        branches += if_false.args["ifs"]
        if_false = if_false.args["default"]
    return exp.Case(ifs=branches, default=None if isinstance(if_false, exp.Null) else if_false)


def _name_levels(category: Category) -> dict[int, str]:
    """Return a word for each level: its name, or # and its code if the name is unsuitable."""
    names = {}
    for code, name in enumerate(category.levels):
        is_suitable = len(name) <= _LONGEST_LEVEL_NAME and name.isprintable() and name[:1] != "#"
        names[code] = name if is_suitable else f"#{code}"
    return names
