"""The model as arithmetic, written once for every language that it is exported to."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import ceil, nan
from operator import mul
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.model.equation import Equation
from logitkit.model.formula.arithmetic import Arithmetic
from logitkit.model.formula.estimability import TOLERANCE
from logitkit.model.formula.expressions import Expression
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.variables import GAP, UNSEEN, Category, Number, Variable
from logitkit.tables.missing_values import parse_numeric_codes

_EXTREME = 700.0  # log-odds whose exponential, even 200 of them added up, is still a number


@dataclass(frozen=True, eq=False)
class Node:
    """A column in some language, which Python's operators combine."""

    language: "Language"
    value: Any

    def __add__(self, other: "Node | float") -> "Node":
        return self.language.apply("Add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.language.apply("Sub", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.language.apply("Mul", self, other)


class Language(Arithmetic):
    """Whatever `predict` would not score must come out as the language's missing value."""

    degree = 0  # of the product that a number is about to enter; 0 if its log is taken first

    def __init__(self, equation: Equation) -> None:
        self.sources = {name: equation.written.get(name, name) for name in equation.needed}
        self.recoding = equation.recoding

    @abstractmethod
    def constant(self, value: float) -> Node:
        """NaN stands for the missing value."""

    @abstractmethod
    def operation(self, name: str, *operands: Any) -> Any:
        """As `apply`, on the nodes' values."""

    @abstractmethod
    def raw(self, variable: Number | Category) -> Node:
        """A column of numbers."""

    @abstractmethod
    def is_gap(self, x: Node) -> Node: ...

    @abstractmethod
    def by_text(self, category: Category, values: dict[int, float]) -> Node:
        """The value at each row's level, or at GAP or UNSEEN; missing where that is in doubt."""

    @abstractmethod
    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node: ...

    def apply(self, name: str, *operands: Node | float) -> Node:
        nodes = (each if isinstance(each, Node) else self.constant(each) for each in operands)
        return Node(self, self.operation(name, *(node.value for node in nodes)))

    def in_product(self, degree: int) -> "Language":
        """The same language, for numbers that enter a product of this degree."""
        language = copy(self)
        language.degree = degree
        return language

    def read(self, variable: Number | Category) -> Node:
        """A column of numbers, with its codes for missing values missing."""
        x = self.raw(variable)
        codes = (
            [] if variable.type.kind == "date" else parse_numeric_codes(variable.type.gaps).tolist()
        )
        if not codes:
            return x
        singles = [float(np.float32(code)) for code in codes if code % 1]
        return x * self.by_number(x, dict.fromkeys(codes + singles, nan), 1.0)

    def is_missing(self, variable: Number | Category) -> Node:
        """Return the test that a column of numbers has a missing value, which a model may fill."""
        return self.is_gap(self.read(variable))

    def number(self, variable: Number) -> Node:
        if tree := self.recoding.computed.get(variable.name):
            return self._offset(tree)
        x = self.read(variable)
        fine: Node = self.moderate(x)
        return (
            fine
            if variable.fill is None
            else self.apply("Where", self.is_missing(variable), variable.fill, fine)
        )

    def _offset(self, tree: Expression) -> Node:
        types = {name: self.recoding.types[name] for name in tree.columns}
        if not all(kind.numeric for kind in types.values()):
            raise InputError(f"An offset that compares text cannot be exported: {tree.label}.")
        node: Node = self.computed(tree, {n: Number(n, 0, 0, 0, type=t) for n, t in types.items()})
        return node

    def gap(self, variable: Number) -> Node:
        return self.apply("Where", self.is_missing(variable), 1.0, 0.0)

    def is_among(self, x: Node, values: Collection[float]) -> Node:
        found = self.by_number(x, dict.fromkeys(values, 1.0), 0.0)
        return self.apply("Where", self.is_gap(x), nan, found)

    def by_code(
        self, factor: Factor, variables: Mapping[str, Variable], values: Sequence[float]
    ) -> Node:
        variable = variables[factor.variable]
        if factor.kind == "levels" and isinstance(variable, Category):
            return self.by_level(variable, values)
        x, edges = factor.locate(variables, self), factor.edges
        last = self.apply("GreaterOrEqual", x, edges[-1] if edges else -limits.MAGNITUDE)
        by_band = [values[factor.code_of(band)] for band in range(len(edges) + 1)]
        result = self.apply("Where", last, by_band[-1], nan)
        for edge, value in reversed(list(zip(edges, by_band, strict=False))):
            result = self.apply("Where", self.apply("Less", x, edge), value, result)
        for code, band in reversed(factor.codes):
            is_code = self.by_number(x, dict.fromkeys([code, float(np.float32(code))], 1.0), 0.0)
            result = self.apply("Where", self.apply("Greater", is_code, 0.0), values[band], result)
        if factor.gap_band is None:
            return result
        is_missing = self.is_gap(x) if factor.expression else self.is_missing(variable)
        return self.apply("Where", is_missing, values[factor.gap_band], result)

    def by_level(self, category: Category, values: Sequence[float]) -> Node:
        def of(code: int) -> float:
            return float(values[level]) if (level := category.settled(code)) >= 0 else nan

        if not is_numeric(category):
            return self.by_text(category, {code: of(code) for code in range(UNSEEN, len(values))})
        known = {float(word): of(code) for word, code in category.spellings.items() if code >= 0}
        singles = {float(np.float32(k)): value for k, value in known.items() if k % 1}
        known = singles | known  # a code such as 0.2 may be stored as float32
        x, if_missing = self.read(category), self.constant(nan)
        if category.missing is not None:
            if_missing = self.apply("Where", self.is_missing(category), of(GAP), nan)
        return self.apply("Where", self.is_gap(x), if_missing, self.by_number(x, known, of(UNSEEN)))


def is_numeric(category: Category) -> bool:
    """Return whether its labels are numbers that a double holds exactly."""
    labels = (word for word, code in category.spellings.items() if code >= 0)
    return category.type.kind == "code" and all(abs(float(word)) < 2**53 for word in labels)


def express_log_odds(equation: Equation, language: Language) -> list[Node]:
    """Return an expression for each of the response's predictors."""
    return list(map(_add_up, list_addends(equation, language)))


def list_addends(equation: Equation, language: Language) -> list[list[Node]]:
    """For each of those, the intercept and then each term."""
    equation.require("export")
    design = equation.design
    if len(design.terms) > limits.FORMULA_TERMS:
        raise InputError(
            f"The model has {len(design.terms):,} terms; an export takes {limits.FORMULA_TERMS:,}."
        )
    unsupported = express_support(design, language)
    offset = [language.number(design.offset)] if design.offset else []
    return [
        [language.constant(b[0]), *offset, *expand_terms(design, b, language), *unsupported]
        for b in equation.coefficients
    ]


def express_support(design: Design, language: Language) -> list[Node]:
    """Return an addend that is 0, or missing for a combination of levels that the training rows
    cannot tell; none if there is no such combination."""
    if not design.unsupported:
        return []
    first, *rest = design.unsupported
    terms = expand_terms(design.of_levels, np.array([0, *rest]), language, True)
    size = language.apply("Abs", _add_up([language.constant(first), *terms]))
    return [language.apply("Where", language.apply("Less", size, TOLERANCE), 0.0, nan)]


def expand_terms(
    design: Design, b: Array, language: Language, sparse: bool = False
) -> Iterator[Node]:
    """The category with most levels in a term holds its coefficients, as one lookup.

    With `sparse`, those that are all 0 are left out, though they would show a missing value.
    """
    for term, start, stop in zip(design.terms, design.starts, design.starts[1:], strict=False):
        pairs = [(factor, design.variables[factor.variable]) for factor in term]
        slopes = b[start:stop].reshape([f.width(v) for f, v in pairs], order="F")
        sizes = [len(f.levels(v)) if f.coded else 0 for f, v in pairs]
        lookup, degree = None, sum(_find_degree(f) for f in term if not f.woe)
        if max(sizes):
            slopes, lookup = np.moveaxis(slopes, np.argmax(sizes), -1), pairs.pop(np.argmax(sizes))
        choices = [
            [
                language.by_code(f, design.variables, one)
                for one in np.eye(len(f.levels(v)))[f.skip :].tolist()
            ]
            if f.coded
            else f.columns(design.variables, language.in_product(0 if f.kind == "log" else degree))
            for f, v in pairs
        ]
        for at in np.ndindex(*map(len, choices)):
            if sparse and not slopes[at].any():
                continue
            if lookup:
                by_code = [0.0] * lookup[0].skip + slopes[at].tolist()
                weight = language.by_code(lookup[0], design.variables, by_code)
            else:
                weight = language.constant(slopes.item(at))
            yield reduce(mul, (columns[k] for columns, k in zip(choices, at, strict=True)), weight)


def _find_degree(factor: Factor) -> int:
    """At most how many of its variables' values are multiplied together."""

    def of(tree: Expression) -> int:
        degrees = list(map(of, tree.operands))
        if tree.kind == "^":
            return degrees[0] * min(max(ceil(abs(tree.operands[1].value)), 1), limits.POWER)
        return sum(degrees) if tree.kind in ("*", "/") else max(degrees, default=len(tree.columns))

    return (3 if factor.knots else factor.power) * (
        of(factor.expression) if factor.expression else 1
    )


def _add_up(nodes: Sequence[Node]) -> Node:
    """By halves, as databases limit how deep an expression may be."""
    half = len(nodes) // 2
    return _add_up(nodes[:half]) + _add_up(nodes[half:]) if half else nodes[0]


def express_probabilities(equation: Equation, z: list[Node], language: Language) -> dict[str, Node]:
    """By the name of each one's column."""

    def share(exponents: list[Node]) -> Node:
        bounded = (
            language.apply(
                "Where",
                language.apply("Less", t, -_EXTREME),
                -_EXTREME,
                language.at_most(t, _EXTREME),
            )
            for t in exponents
        )
        return language.apply(
            "Div", 1.0, _add_up([language.apply("Exp", t) for t in bounded]) + 1.0
        )

    shares = list(equation.response.export(z, share))[equation.binary :]
    for below, above in pairwise(z) if equation.nominal else ():
        in_order = language.apply("Where", language.apply("GreaterOrEqual", below, above), 0.0, nan)
        shares = [each + in_order for each in shares]
    return dict(zip(equation.class_columns("probability"), shares, strict=True))
