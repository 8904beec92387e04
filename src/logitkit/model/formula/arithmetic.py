"""Arithmetic on columns, written once for NumPy, plain floats, SQL and ONNX.

A value that does not exist is missing: NaN, or NULL. No operation is handed an operand that some
database would abort on.

Comparisons allow for rounding. Each value v has an error scale s(v), and its rounding error is
taken to be at most `_RELATIVE_ROUNDING` × s(v). To first order, the scales follow these rules:

    s(x)     = |x|                             for a column or a constant
    s(a ± b) = s(a) + s(b)
    s(a × b) = s(a) s(b)
    s(a / b) = (s(a) + |a / b| s(b)) / |b|
    s(f(a))  = `_FUNCTION_ERROR_FACTOR` |f(a)|   for a power, root, log or exponential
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

# The ONNX name of each operator that is defined for all operands.
_OPERATION_NAMES = {"+": "Add", "-": "Sub", "*": "Mul"}
# For each comparison: the operation that is true when it holds, the one that is true when it fails,
# and the one that applies the rounding allowance to its left side, so that a near tie is a tie.
_ORDERINGS = {
    "<": ("Less", "GreaterOrEqual", "Add"),
    "<=": ("LessOrEqual", "Greater", "Sub"),
    ">": ("Greater", "LessOrEqual", "Sub"),
    ">=": ("GreaterOrEqual", "Less", "Add"),
}
# The rounding error allowed for each unit of error scale: eight units in the last place.
_RELATIVE_ROUNDING = 2.0**-49
# The allowance stays well under 1, so that neighbouring integers never compare as equal.
_MAX_ALLOWANCE = 0.125
# Added to each error scale to keep the allowance above 0, as some databases abort on underflow.
_MIN_ERROR_SCALE = 1e-290
# The extra error allowed in a function's value. A power goes through a log, which magnifies errors.
_FUNCTION_ERROR_FACTOR = 16.0
# From this argument up, exp() is missing: it is past limits.MAGNITUDE, and might overflow.
_MAX_EXP_ARGUMENT = 400.0
# A lower argument of exp() is raised to this one, so that the result does not underflow.
_MIN_EXP_ARGUMENT = -700.0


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
    """Return whether the expression is computed without any rounding."""
    if tree.kind in ("negative", "abs"):
        return _is_exact(tree.operands[0])
    return tree.is_condition or not tree.operands


class _Evaluation:
    """Evaluates each subexpression once.

    A comparison is decided as in decimal arithmetic: operands that differ by no more than their
    rounding error are equal, so 0.1 + 0.2 == 0.3 and log10(1000) >= 3.
    """

    def __init__(self, arithmetic: Arithmetic, variables: Mapping[str, Variable]) -> None:
        self.arithmetic = arithmetic
        self.apply = arithmetic.apply
        self.variables = variables
        # By a tree's id: the tree, which is stored so that its id is not reused, and its values.
        self.cache: dict[int, tuple[Expression, Any]] = {}

    def evaluate(self, tree: Expression) -> Any:
        """Return a subexpression's values, from the cache if they are there."""
        if id(tree) not in self.cache:
            self.cache[id(tree)] = tree, self._compute(tree)
        return self.cache[id(tree)][1]

    def _compute(self, tree: Expression) -> Any:
        """Return a subexpression's values, from those of its operands."""
        kind = tree.kind
        if kind == "number":
            return tree.value
        if kind == "column":
            variable = self.variables[tree.name]
            if isinstance(variable, Number):
                return self.arithmetic.number(variable)
            # A category in arithmetic stands for the numbers that its labels spell.
            return self.arithmetic.by_level(variable, list(map(parse_float, variable.levels)))
        if kind in ("and", "or", "not"):
            return self._apply_logic(tree)
        if tree.is_condition:
            return self._evaluate_comparison(tree)
        operands = list(map(self.evaluate, tree.operands))
        if kind == "^":
            return self._raise_to_power(*operands)
        if kind == "/":
            return self._divide(*operands)
        if kind in _OPERATION_NAMES:
            return self.apply(_OPERATION_NAMES[kind], *operands)
        return self._apply_function(kind, *operands)

    def _apply_logic(self, tree: Expression) -> Any:
        """Return the 0/1 values of `and`, `or` or `not`. A number is true if it is not 0."""
        zero = Expression("number", value=0.0)
        truths = [
            self.evaluate(operand if operand.is_condition else Expression("!=", (operand, zero)))
            for operand in tree.operands
        ]
        if tree.kind == "and":
            return self.arithmetic.both(*truths)
        negations = [self.apply("Sub", 1.0, truth) for truth in truths]
        if tree.kind == "not":
            return negations[0]
        # De Morgan's law: a or b = not (not a and not b).
        return self.apply("Sub", 1.0, self.arithmetic.both(*negations))

    def _evaluate_comparison(self, tree: Expression) -> Any:
        """Return the 0/1 values of a comparison, or of a test of membership with `in`."""
        arithmetic = self.arithmetic
        subject, *others = tree.operands
        category = self.variables[subject.name] if others[0].kind == "text" else None
        if isinstance(category, Category):
            equal = arithmetic.is_level(category, [other.name for other in others])
            return self.apply("Sub", 1.0, equal) if tree.kind == "!=" else equal
        exact = all(map(_is_exact, tree.operands))
        if tree.kind != "in":
            allowance = None if exact else self.bound_rounding(tree.operands)
            left = self.evaluate(subject)
            right = self.evaluate(others[0])
            holds = self._compare(tree.kind, left, right, allowance)
        elif exact and all(other.kind == "number" for other in others):
            holds = arithmetic.is_among(self.evaluate(subject), [other.value for other in others])
        else:  # each choice needs a rounding allowance or a column of its own
            return self.evaluate(expand_membership(tree))
        return arithmetic.break_ties(tree, holds)

    def _compare(self, sign: str, left: Any, right: Any, allowance: Any = None) -> Any:
        """Return 1 where the comparison holds, 0 where it fails, and missing where a side is.

        Sides that differ by no more than the `allowance` for rounding count as equal. The opposite
        comparison is tested too, because a missing value meets neither of the two.
        """
        apply = self.apply
        if sign in ("==", "!="):
            distance = apply("Abs", apply("Sub", left, right))
            return self._compare("<=" if sign == "==" else ">", distance, 0.0, allowance)
        holds, fails, shift = _ORDERINGS[sign]
        if allowance is not None:
            left = apply(shift, left, allowance)
        zero_or_missing = apply("Where", apply(fails, left, right), 0.0, math.nan)
        return apply("Where", apply(holds, left, right), 1.0, zero_or_missing)

    def bound_rounding(self, trees: Sequence[Expression]) -> Any:
        """Return a bound on the total rounding error of these expressions."""
        scale: Any = _MIN_ERROR_SCALE
        for tree in trees:
            scale = self.apply("Add", scale, self._estimate_error_scale(tree))
        return self.arithmetic.at_most(self.apply("Mul", scale, _RELATIVE_ROUNDING), _MAX_ALLOWANCE)

    def _estimate_error_scale(self, tree: Expression) -> Any:
        """Return a value's error scale, by the rules in the module's docstring.

        It is about the magnitude that the value would have if nothing in it cancelled.
        """
        kind = tree.kind
        apply = self.apply
        if kind == "number":
            return abs(tree.value)
        if kind in ("+", "-", "*"):
            operation = "Mul" if kind == "*" else "Add"
            return apply(operation, *map(self._estimate_error_scale, tree.operands))
        if kind in ("negative", "abs"):
            return self._estimate_error_scale(tree.operands[0])
        magnitude = apply("Abs", self.evaluate(tree))
        # A quotient of exact operands is rounded only once.
        if _is_exact(tree) or (kind == "/" and all(map(_is_exact, tree.operands))):
            return magnitude
        if kind != "/":
            return apply("Mul", magnitude, _FUNCTION_ERROR_FACTOR)
        dividend, divisor = tree.operands
        from_dividend = self._estimate_error_scale(dividend)
        from_divisor = apply("Mul", magnitude, self._estimate_error_scale(divisor))
        total = apply("Add", from_dividend, from_divisor)
        return self._divide(total, apply("Abs", self.evaluate(divisor)))

    def _divide(self, dividend: Any, divisor: Any) -> Any:
        """Return the quotient, which is missing where the divisor is 0."""
        is_nonzero = self.apply("Greater", self.apply("Abs", divisor), 0.0)
        return self.apply("Div", dividend, self.apply("Where", is_nonzero, divisor, math.nan))

    def _apply_function(self, name: str, x: Any) -> Any:
        """Return a function of one argument, which is missing outside the function's domain."""
        arithmetic = self.arithmetic
        if name == "exp":
            bounded = arithmetic.only(x, "Less", _MAX_EXP_ARGUMENT)
            return self.apply("Exp", arithmetic.at_least(bounded, _MIN_EXP_ARGUMENT))
        if name == "sqrt":
            return self.apply("Sqrt", arithmetic.only(x, "GreaterOrEqual", 0.0))
        if name == "log":
            return arithmetic.log(x)
        if name in ("log2", "log10"):
            base = int(name.removeprefix("log"))
            return self.apply("Div", arithmetic.log(x), math.log(base))
        if name == "negative":
            return self.apply("Mul", x, -1.0)
        return self.apply(name.title(), x)  # abs, which is Abs in ONNX

    def _raise_to_power(self, x: Any, power: Any) -> Any:
        """Return x to a power. A negative x needs a power that is an integer constant.

        Such a power is a repeated product, and any other is exp(power × log x).
        """
        is_constant = isinstance(power, float)
        if is_constant and power % 1 == 0 and 0 < abs(power) <= limits.POWER:
            product = reduce(lambda a, b: self.apply("Mul", a, b), [x] * int(abs(power)))
            return product if power > 0 else self._divide(1.0, product)
        value = self._apply_function("exp", self.apply("Mul", power, self.arithmetic.log(x)))
        if not (is_constant and power > 0):
            return value
        # Zero has no log, but its positive powers are 0.
        is_zero = self.apply("LessOrEqual", self.apply("Abs", x), 0.0)
        return self.apply("Where", is_zero, 0.0, value)
