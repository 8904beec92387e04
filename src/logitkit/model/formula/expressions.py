"""Arithmetic and conditions on columns, as a tree that is parsed and never run as Python."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations

import msgspec

from logitkit import limits
from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.model.formula.tokens import NUMBER, Tokens
from logitkit.tables.io.cells import format_level

FUNCTIONS = ("log", "log2", "log10", "sqrt", "exp", "abs")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
EQUALITIES = ("==", "!=", "in")
# Each operator's precedence, and the other spellings that R and Stata have.
BINDING = {"or": 1, "and": 2, "not": 3} | dict.fromkeys([*COMPARISONS, "in"], 4)
BINDING |= {"+": 5, "-": 5, "*": 6, "/": 6, "negative": 7, "^": 8}
_SPELLINGS = {"|": "or", "&": "and", "&&": "and", "=": "==", "**": "^", "%in%": "in"}
_SPELLINGS |= {"AND": "and", "OR": "or", "IN": "in"}

_ALTERNATIVES = {
    "c": "List the values plainly, as in cut(age, 30, 45), whose bands start at their edges.",
    "relevel": f"Give {option('reference', 'COL=LEVEL')}.",
    "scale": f"For an odds ratio in other units, give {option('per', 'COL=X')}.",
    "ifelse": "A condition is 0 or 1, so it can be multiplied, as in I((a > 0)*b).",
    "ln": "Write log().",
    **dict.fromkeys(("ns", "bs", "s"), "Write spline(x, 4), a natural cubic spline."),
    **dict.fromkeys(
        ("is.na", "missing"), "Rows with a missing value in the model are dropped anyway."
    ),
}


class Expression(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, dict=True
):
    """A node of an expression tree.

    `kind` is an operator, a function or a leaf. A "column" or a "text" has a `name`, and a "number"
    a `value`. A number that was written as text, such as a date, has both; so has one that
    `is_long`. The operands of "in" are its subject, and then the choices.
    """

    kind: str
    operands: tuple["Expression", ...] = ()
    name: str = ""
    value: float = 0.0

    def parts(self) -> Iterator["Expression"]:
        """Yield every subexpression in post-order, ending with this one."""
        for operand in self.operands:
            yield from operand.parts()
        yield self

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Return the distinct names of the columns that it uses, in order."""
        return tuple(dict.fromkeys(part.name for part in self.parts() if part.kind == "column"))

    @cached_property
    def depth(self) -> int:
        """Return the height of the tree; 1 for a leaf."""
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @property
    def is_condition(self) -> bool:
        """Return whether it is a comparison or a logical operation."""
        return BINDING.get(self.kind, 9) <= 4

    @property
    def is_long(self) -> bool:
        """Return whether it is a whole number that a double cannot tell from its neighbours."""
        digits = self.kind in ("number", "text") and re.fullmatch("-?[0-9]{16,}", self.name)
        return bool(digits and abs(float(self.name)) >= 2**53)

    @cached_property
    def text(self) -> str:
        """Return the expression as text, with only the parentheses that it needs."""
        kind, binding = self.kind, BINDING.get(self.kind)
        if kind == "column":
            return self.name if re.fullmatch(r"[^\W\d][\w.]*", self.name) else f"`{self.name}`"
        if self.is_long:
            return self.name
        if not self.operands:
            return repr(self.name) if self.name or kind == "text" else format_level(self.value)
        if binding is None:
            return f"{kind}({', '.join(operand.text for operand in self.operands)})"

        def parenthesise(operand: Expression, on_equal_precedence: bool) -> str:
            precedence = BINDING["negative"] if operand.value < 0 else BINDING.get(operand.kind, 9)
            needed = precedence < binding + on_equal_precedence
            return f"({operand.text})" if needed else operand.text

        if kind == "in" or (kind == "not" and self.operands[0].kind == "in"):
            subject, *choices = (self if kind == "in" else self.operands[0]).operands
            listed = ", ".join(choice.text for choice in choices)
            shown = f"({subject.text})" if subject.is_condition else subject.text
            return f"{shown} {'in' if kind == 'in' else 'not in'} ({listed})"
        if len(self.operands) == 1:
            return {"negative": "-", "not": "not "}[kind] + parenthesise(self.operands[0], True)
        left, right = self.operands
        sign = kind if kind in ("*", "/", "^") else f" {kind} "
        return parenthesise(left, kind == "^" or binding == 4) + sign + parenthesise(right, True)

    @property
    def label(self) -> str:
        """Return the expression as a formula would write it, inside I() if it has an operator."""
        return f"I({self.text})" if self.kind in BINDING else self.text

    def jumps(self, name: str) -> bool:
        """Return whether it may be discontinuous in a column. A hinge, (x − k)*(x > k), is not."""
        if self.is_condition:
            return name in self.columns
        for test, other in permutations(self.operands, 2) if self.kind == "*" else ():
            base = other.operands[0] if other.kind == "^" and other.operands[1].value > 0 else other
            if (
                test.kind in COMPARISONS
                and base.kind == "-"
                and {*base.operands} == {*test.operands}
            ):
                return other.jumps(name)
        return any(operand.jumps(name) for operand in self.operands)

    @cached_property
    def slope(self) -> float | None:
        """Return its change when every column rises by 1, if it is linear in them; otherwise
        None."""
        if not self.columns or self.kind == "column":
            return float(bool(self.columns))
        slopes = [each.slope for each in self.operands if each.slope is not None]
        if len(slopes) < len(self.operands):
            return None
        first, last = self.operands[0], self.operands[-1]
        if self.kind in ("+", "-", "negative"):
            return sum(slopes[:-1]) + slopes[-1] * (1 if self.kind == "+" else -1)
        if self.kind in ("*", "/") and last.kind == "number" and last.value:
            return slopes[0] * last.value if self.kind == "*" else slopes[0] / last.value
        return slopes[1] * first.value if self.kind == "*" and first.kind == "number" else None


def make_column(name: str) -> Expression:
    """Return the expression that is just this column."""
    return Expression("column", name=name)


def parse_condition(text: str) -> Expression:
    """Return the parsed condition of --where."""
    tokens = Tokens(
        text, option("where"), "A condition looks like \"age >= 40 and site != 'north'\""
    )
    parsed = parse_expression(tokens)
    if tokens.peek():
        raise tokens.fault("and, or, or the end")
    if not (parsed.is_condition and parsed.columns):
        raise InputError(
            f'{option("where")} must compare a column with something, as in "age >= 40".'
        )
    return parsed


def parse_expression(
    tokens: Tokens, binding: int = 0, functions: tuple[str, ...] = FUNCTIONS
) -> Expression:
    """Parse and return an expression, as far as its operators' precedence exceeds `binding`."""
    left, compared = _parse_operand(tokens, functions), False
    while True:
        negated = tokens.peek().lower() == "not" and tokens.peek(1).lower() == "in"
        sign = _SPELLINGS.get(tokens.peek(negated), tokens.peek(negated))
        precedence = 0 if sign in ("not", "negative") else BINDING.get(sign, 0)
        if precedence <= binding:
            return left
        if precedence == 4 and compared:
            raise tokens.fault("'and' between two comparisons")
        compared = precedence == 4
        tokens.at += 1 + negated
        if sign == "or":
            tokens.take("|")  # R's ||
        if sign == "in":
            tokens.take("c")
            left = Expression("in", (left, *parse_arguments(tokens, functions)))
            left = left if left.operands[0].columns else expand_membership(left)
            left = Expression("not", (left,)) if negated else left
        else:
            with tokens.nested():
                left = Expression(
                    sign, (left, parse_expression(tokens, precedence - (sign == "^"), functions))
                )
        if left.depth > limits.OPERATIONS:
            raise tokens.fault(f"at most {limits.OPERATIONS} nested operations")


def combine(kind: str, operands: Sequence[Expression]) -> Expression:
    """Return the operands joined by + or by `or`, in halves, so that the tree stays shallow."""
    if not (half := len(operands) // 2):
        return operands[0]
    return Expression(kind, (combine(kind, operands[:-half]), combine(kind, operands[-half:])))


def expand_membership(membership: Expression) -> Expression:
    """Return `a in (b, c)` as `a == b or a == c`."""
    subject, *choices = membership.operands
    return combine("or", [Expression("==", (subject, choice)) for choice in choices])


def parse_arguments(tokens: Tokens, functions: tuple[str, ...]) -> list[Expression]:
    """Parse and return a comma-separated list of expressions in parentheses."""
    tokens.expect("(")
    with tokens.nested():
        listed = [parse_expression(tokens, 0, functions)]
        while tokens.take(","):
            listed.append(parse_expression(tokens, 0, functions))
    tokens.expect(")", "an operator or ')'")
    return listed


def _parse_operand(tokens: Tokens, functions: tuple[str, ...]) -> Expression:
    """Parse and return a constant, a column, a call or a unary operation."""
    token = tokens.peek()
    if sign := tokens.take("-", "+", "not", "NOT", "!"):
        kind = "negative" if sign in "+-" else "not"
        with tokens.nested():
            inner = parse_expression(tokens, BINDING[kind], functions)
        if sign == "-" and inner.kind == "number":
            digits = str(-int(inner.name)) if inner.is_long else ""
            return Expression("number", name=digits, value=-inner.value)
        return inner if sign == "+" else Expression(kind, (inner,))
    if token == "(" or tokens.peek(1) == "(":
        return parse_call(tokens, functions)
    if re.fullmatch(NUMBER, token) and float(token) <= limits.MAGNITUDE:
        number = Expression("number", name=tokens.take(token), value=float(token))
        return number if number.is_long else Expression("number", value=number.value)
    if len(token) > 1 and token[0] in "'\"":
        return Expression("text", name=tokens.take(token)[1:-1])
    if token.lower() in ("true", "false"):
        return Expression("text", name=tokens.take(token).lower())
    return make_column(tokens.name())


def parse_call(tokens: Tokens, functions: tuple[str, ...]) -> Expression:
    """Parse and return a function call, or the contents of I() or of plain parentheses."""
    name = tokens.take(*functions, "I")
    if not name and (instead := _ALTERNATIVES.get(tokens.peek())):
        raise InputError(f"There is no function {tokens.peek()}(). {instead}")
    if tokens.peek() != "(":
        raise tokens.fault(f"one of the functions I, {', '.join(functions)}")
    listed = parse_arguments(tokens, functions)
    if len(listed) > 1 and name in ("", "I", *FUNCTIONS):
        tokens.at -= 1
        raise tokens.fault(f"just one value in {name}()")
    return listed[0] if name in ("", "I") else Expression(name, tuple(listed))


def is_well_formed(tree: Expression) -> bool:
    """Return whether a loaded tree has only known operations, with the right operand counts."""
    counts = dict.fromkeys(BINDING, 2) | dict.fromkeys([*FUNCTIONS, "not", "negative"], 1)
    counts |= dict.fromkeys(["column", "number", "text"], 0)
    return tree.depth <= limits.OPERATIONS and all(
        len(part.operands) > 1 if part.kind == "in" else counts.get(part.kind) == len(part.operands)
        for part in tree.parts()
    )
