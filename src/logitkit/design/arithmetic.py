"""Arithmetic on columns, written once for NumPy, plain floats, SQL and ONNX.

A value that does not exist is missing: NaN, or NULL. No operation is handed an operand that some
database would abort on.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from logitkit import limits
from logitkit.design.expressions import Expression
from logitkit.design.sorting import value_of
from logitkit.design.variables import Category, Number, Variable

_PLAIN = {"+": "Add", "-": "Sub", "*": "Mul"}
_OPPOSITES = {
    "<": ("Less", "GreaterOrEqual"),
    "<=": ("LessOrEqual", "Greater"),
    ">": ("Greater", "LessOrEqual"),
    ">=": ("GreaterOrEqual", "Less"),
}


class Arithmetic(ABC):
    """Its columns can also be combined by Python's +, − and ×."""

    @abstractmethod
    def apply(self, name: str, *operands: Any) -> Any:
        """By ONNX's names: Add, Sub, Mul, Div, Exp, Log, Sqrt, Abs, Where, and the comparisons."""

    @abstractmethod
    def number(self, variable: Number) -> Any:
        """The values, with gaps filled if the variable says how."""

    @abstractmethod
    def gap(self, variable: Number) -> Any:
        """1 for a gap, else 0."""

    @abstractmethod
    def by_level(self, category: Category, values: Sequence[float]) -> Any:
        """The value at each row's level."""

    def only(self, x: Any, comparison: str, bound: float) -> Any:
        """x where it compares so with the bound, and elsewhere missing."""
        return self.apply("Where", self.apply(comparison, x, bound), x, math.nan)

    def log(self, x: Any) -> Any:
        return self.apply("Log", self.only(x, "Greater", 0.0))

    def at_least(self, x: Any, bound: float) -> Any:
        """The greater of x and the bound. Some engines' own maximum swallows a missing value."""
        return self.apply("Where", self.apply("Less", x, bound), bound, x)

    def at_most(self, x: Any, bound: float) -> Any:
        return self.apply("Where", self.apply("Greater", x, bound), bound, x)

    def moderate(self, x: Any) -> Any:
        """x, or missing where it is too large to be fitted."""
        return self.apply(
            "Where", self.apply("Less", self.apply("Abs", x), limits.MAGNITUDE), x, math.nan
        )

    def both(self, a: Any, b: Any) -> Any:
        return self.apply("Mul", a, b)

    def is_level(self, category: Category, text: str) -> Any:
        code = category.find(text)
        return self.by_level(category, [float(k == code) for k in range(len(category.levels))])

    def computed(self, tree: Expression, variables: Mapping[str, Variable]) -> Any:
        """An expression's values. A condition is 1 where it holds, and 0 where it does not."""
        values = self._walk(tree, variables)
        return values if tree.is_condition else self.moderate(values)

    def _walk(self, tree: Expression, variables: Mapping[str, Variable]) -> Any:
        kind, apply = tree.kind, self.apply
        if kind == "number":
            return tree.value
        if kind == "column":
            if isinstance(variable := variables[tree.name], Number):
                return self.number(variable)
            return self.by_level(variable, list(map(value_of, variable.levels)))
        first, last = tree.operands[0], tree.operands[-1]
        if last.kind == "text" and isinstance(category := variables[first.name], Category):
            equal = self.is_level(category, last.name)
            return equal if kind == "==" else apply("Sub", 1.0, equal)
        values = [self._walk(operand, variables) for operand in tree.operands]
        if kind in ("and", "or", "not"):
            truths = [
                value if operand.is_condition else self._compared("!=", value, 0.0)
                for operand, value in zip(tree.operands, values, strict=True)
            ]
            if kind == "and":
                return self.both(*truths)
            contraries = [apply("Sub", 1.0, truth) for truth in truths]
            return contraries[0] if kind == "not" else apply("Sub", 1.0, self.both(*contraries))
        if tree.is_condition:
            return self._compared(kind, *values)
        if kind == "^":
            return self._raised(*values)
        return apply(_PLAIN[kind], *values) if kind in _PLAIN else self._function(kind, *values)

    def _compared(self, sign: str, a: Any, b: Any) -> Any:
        if sign in _OPPOSITES:
            holds, fails = (self.apply(name, a, b) for name in _OPPOSITES[sign])
        else:
            distance = self.apply("Abs", self.apply("Sub", a, b))
            return self._compared("<=" if sign == "==" else ">", distance, 0.0)
        return self.apply("Where", holds, 1.0, self.apply("Where", fails, 0.0, math.nan))

    def _function(self, name: str, x: Any, divisor: Any = None) -> Any:
        apply = self.apply
        if name == "/":
            other_than_0 = apply("Greater", apply("Abs", divisor), 0.0)
            return apply("Div", x, apply("Where", other_than_0, divisor, math.nan))
        if name == "exp":
            return apply("Exp", self.at_least(self.only(x, "Less", 400.0), -700.0))
        if name == "sqrt":
            return apply("Sqrt", self.only(x, "GreaterOrEqual", 0.0))
        if name in ("log2", "log10"):
            return apply("Div", self.log(x), math.log(int(name[3:])))
        if name == "negative":
            return apply("Mul", x, -1.0)
        return self.log(x) if name == "log" else apply(name.title(), x)

    def _raised(self, x: Any, power: Any) -> Any:
        """A negative number has only whole powers, and they must be written as numbers."""
        if isinstance(power, float) and power % 1 == 0 and 0 < abs(power) <= limits.POWER:
            product = reduce(lambda a, b: self.apply("Mul", a, b), [x] * int(abs(power)))
            return product if power > 0 else self._function("/", 1.0, product)
        value = self._function("exp", self.apply("Mul", power, self.log(x)))
        if not (isinstance(power, float) and power > 0):
            return value
        return self.apply("Where", self.apply("LessOrEqual", self.apply("Abs", x), 0.0), 0.0, value)
