"""Arithmetic on columns, written once for NumPy, plain floats, SQL and ONNX.

A value that does not exist is missing: NaN, or NULL. No operation is handed an operand that some
database would abort on.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from logitkit import limits
from logitkit.model.formula.expressions import Expression, expand_membership
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.variables import Category, Number, Variable

if TYPE_CHECKING:
    from logitkit.model.formula.terms import Factor

_PLAIN = {"+": "Add", "-": "Sub", "*": "Mul"}
# For each comparison: when it holds, when it fails, and whether rounding is added to its left side.
_ORDERINGS = {
    "<": ("Less", "GreaterOrEqual", "Add"),
    "<=": ("LessOrEqual", "Greater", "Sub"),
    ">": ("Greater", "LessOrEqual", "Sub"),
    ">=": ("GreaterOrEqual", "Less", "Add"),
}
_ROUNDING = 2.0**-49  # of the size of what went into a value: eight units in the last place


class Arithmetic(ABC):
    """Operations on one backend's columns, which must also support Python's +, − and ×."""

    @abstractmethod
    def apply(self, name: str, *operands: Any) -> Any:
        """Return the result of an operation, which is named as in ONNX.

        The names are Add, Sub, Mul, Div, Exp, Log, Sqrt, Abs, Where, and the comparisons.
        """

    @abstractmethod
    def number(self, variable: Number) -> Any:
        """Return a numeric variable's values, imputed if the variable has a `fill`."""

    @abstractmethod
    def gap(self, variable: Number) -> Any:
        """Return the missing-value indicator: 1 where the variable is missing, and else 0."""

    @abstractmethod
    def by_level(self, category: Category, values: Sequence[float]) -> Any:
        """Return the entry of `values` for each row's level."""

    @abstractmethod
    def by_code(
        self, factor: "Factor", variables: Mapping[str, Variable], values: Sequence[float]
    ) -> Any:
        """Return the entry of `values` for each row's level or bin."""

    @abstractmethod
    def is_among(self, x: Any, values: Collection[float]) -> Any:
        """Return 1 where x is one of the values, and 0 where it is another number."""

    def only(self, x: Any, comparison: str, bound: float) -> Any:
        """Return x where its comparison with the bound holds, and missing elsewhere."""
        return self.apply("Where", self.apply(comparison, x, bound), x, math.nan)

    def log(self, x: Any) -> Any:
        """Return the natural log, which is missing where x is not positive."""
        return self.apply("Log", self.only(x, "Greater", 0.0))

    def at_least(self, x: Any, bound: float) -> Any:
        """Return max(x, bound), or missing where x is. Some engines' maximum would ignore that."""
        return self.apply("Where", self.apply("Less", x, bound), bound, x)

    def at_most(self, x: Any, bound: float) -> Any:
        """Return min(x, bound), or missing where x is."""
        return self.apply("Where", self.apply("Greater", x, bound), bound, x)

    def moderate(self, x: Any) -> Any:
        """Return x, or missing where its magnitude is too large to be fitted."""
        return self.apply(
            "Where", self.apply("Less", self.apply("Abs", x), limits.MAGNITUDE), x, math.nan
        )

    def both(self, a: Any, b: Any) -> Any:
        """Return the logical AND of two columns of 0 and 1."""
        return self.apply("Mul", a, b)

    def is_level(self, category: Category, texts: Collection[str]) -> Any:
        """Return 1 where a row's level is one of `texts`, and 0 where it is another."""
        codes = set(map(category.find, texts))
        return self.by_level(category, [float(k in codes) for k in range(len(category.levels))])

    def break_ties(self, comparison: Expression, holds: Any) -> Any:
        """Return a comparison's values, corrected where long whole numbers are equal as doubles."""
        return holds

    def computed(self, tree: Expression, variables: Mapping[str, Variable]) -> Any:
        """Return an expression's values. A condition is 1 where it holds, and 0 where it fails."""
        values = _Evaluation(self, variables).evaluate(tree)
        return values if tree.is_condition else self.moderate(values)

    def round_up(self, tree: Expression, variables: Mapping[str, Variable]) -> Any:
        """Return an expression's values plus a bound on their rounding error.

        A value that is exactly on a bin's edge in decimal arithmetic then does not fall below it.
        """
        evaluation = _Evaluation(self, variables)
        values = self.moderate(evaluation.evaluate(tree))
        return values if _is_exact(tree) else values + evaluation.bound_rounding([tree])


def _is_exact(tree: Expression) -> bool:
    """Return whether no rounding goes into its value."""
    if tree.kind in ("negative", "abs"):
        return _is_exact(tree.operands[0])
    return tree.is_condition or not tree.operands


class _Evaluation:
    """Evaluates each subexpression once.

    A comparison is decided as in decimal arithmetic: operands that differ by no more than their
    rounding error are equal, so 0.1 + 0.2 == 0.3 and log10(1000) >= 3.
    """

    def __init__(self, arithmetic: Arithmetic, variables: Mapping[str, Variable]) -> None:
        self.arithmetic, self.apply, self.variables = arithmetic, arithmetic.apply, variables
        self.known: dict[int, tuple[Expression, Any]] = {}  # the tree is held, to keep its id

    def evaluate(self, tree: Expression) -> Any:
        """Return a subexpression's values, from the cache if they are there."""
        if id(tree) not in self.known:
            self.known[id(tree)] = tree, self._compute(tree)
        return self.known[id(tree)][1]

    def _compute(self, tree: Expression) -> Any:
        kind, arithmetic = tree.kind, self.arithmetic
        if kind == "number":
            return tree.value
        if kind == "column":
            if isinstance(variable := self.variables[tree.name], Number):
                return arithmetic.number(variable)
            return arithmetic.by_level(variable, list(map(parse_float, variable.levels)))
        if kind in ("and", "or", "not"):
            return self._apply_logic(tree)
        if tree.is_condition:
            return self._evaluate_comparison(tree)
        values = list(map(self.evaluate, tree.operands))
        if kind == "^":
            return self._raise_to_power(*values)
        return self.apply(_PLAIN[kind], *values) if kind in _PLAIN else self._call(kind, *values)

    def _apply_logic(self, tree: Expression) -> Any:
        zero, both = Expression("number"), self.arithmetic.both
        truths = [
            self.evaluate(each if each.is_condition else Expression("!=", (each, zero)))
            for each in tree.operands
        ]
        if tree.kind == "and":
            return both(*truths)
        negations = [self.apply("Sub", 1.0, truth) for truth in truths]
        return negations[0] if tree.kind == "not" else self.apply("Sub", 1.0, both(*negations))

    def _evaluate_comparison(self, tree: Expression) -> Any:
        arithmetic, (subject, *others) = self.arithmetic, tree.operands
        category = self.variables[subject.name] if others[0].kind == "text" else None
        if isinstance(category, Category):
            equal = arithmetic.is_level(category, [each.name for each in others])
            return self.apply("Sub", 1.0, equal) if tree.kind == "!=" else equal
        exact = all(map(_is_exact, tree.operands))
        if tree.kind != "in":
            slack = None if exact else self.bound_rounding(tree.operands)
            holds = self._compare(
                tree.kind, self.evaluate(subject), self.evaluate(others[0]), slack
            )
        elif exact and all(each.kind == "number" for each in others):
            holds = arithmetic.is_among(self.evaluate(subject), [each.value for each in others])
        else:
            return self.evaluate(expand_membership(tree))
        return arithmetic.break_ties(tree, holds)

    def _compare(self, sign: str, a: Any, b: Any, slack: Any = None) -> Any:
        apply = self.apply
        if sign not in _ORDERINGS:
            distance = apply("Abs", apply("Sub", a, b))
            return self._compare("<=" if sign == "==" else ">", distance, 0.0, slack)
        holds, fails, shift = _ORDERINGS[sign]
        a = a if slack is None else apply(shift, a, slack)
        otherwise = apply("Where", apply(fails, a, b), 0.0, math.nan)
        return apply("Where", apply(holds, a, b), 1.0, otherwise)

    def bound_rounding(self, trees: Sequence[Expression]) -> Any:
        """Return a bound on the total rounding error of these expressions.

        It stays well under 1, as integers are exact, and above 0, as some databases abort on
        underflow.
        """
        size = reduce(
            lambda total, tree: self.apply("Add", total, self._estimate_error_scale(tree)),
            trees,
            1e-290,
        )
        return self.arithmetic.at_most(self.apply("Mul", size, _ROUNDING), 0.125)

    def _estimate_error_scale(self, tree: Expression) -> Any:
        """Return the scale of a value's rounding error: its magnitude if nothing cancelled."""
        kind, apply = tree.kind, self.apply
        if kind == "number":
            return abs(tree.value)
        if kind in ("+", "-", "*"):
            return apply(
                "Mul" if kind == "*" else "Add", *map(self._estimate_error_scale, tree.operands)
            )
        if kind in ("negative", "abs"):
            return self._estimate_error_scale(tree.operands[0])
        magnitude = apply("Abs", self.evaluate(tree))
        if _is_exact(tree) or (kind == "/" and all(map(_is_exact, tree.operands))):
            return magnitude
        if kind != "/":
            return apply(
                "Mul", magnitude, 16.0
            )  # a power goes through a log, which magnifies errors
        dividend, divisor = tree.operands
        total = apply(
            "Add",
            self._estimate_error_scale(dividend),
            apply("Mul", magnitude, self._estimate_error_scale(divisor)),
        )
        return self._call("/", total, apply("Abs", self.evaluate(divisor)))

    def _call(self, name: str, x: Any, divisor: Any = None) -> Any:
        apply, arithmetic = self.apply, self.arithmetic
        if name == "/":
            is_nonzero = apply("Greater", apply("Abs", divisor), 0.0)
            return apply("Div", x, apply("Where", is_nonzero, divisor, math.nan))
        if name == "exp":
            return apply("Exp", arithmetic.at_least(arithmetic.only(x, "Less", 400.0), -700.0))
        if name == "sqrt":
            return apply("Sqrt", arithmetic.only(x, "GreaterOrEqual", 0.0))
        if name in ("log2", "log10"):
            return apply("Div", arithmetic.log(x), math.log(int(name[3:])))
        if name == "negative":
            return apply("Mul", x, -1.0)
        return arithmetic.log(x) if name == "log" else apply(name.title(), x)

    def _raise_to_power(self, x: Any, power: Any) -> Any:
        """Return x to a power. A negative x needs a power that is an integer constant."""
        if isinstance(power, float) and power % 1 == 0 and 0 < abs(power) <= limits.POWER:
            product = reduce(lambda a, b: self.apply("Mul", a, b), [x] * int(abs(power)))
            return product if power > 0 else self._call("/", 1.0, product)
        value = self._call("exp", self.apply("Mul", power, self.arithmetic.log(x)))
        if not (isinstance(power, float) and power > 0):
            return value
        return self.apply("Where", self.apply("LessOrEqual", self.apply("Abs", x), 0.0), 0.0, value)
