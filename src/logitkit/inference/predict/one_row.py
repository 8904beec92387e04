"""One row of plain values, in plain Python: a table's machinery would take fifty times as long.

It scores only a row that it is sure has no flag. Any other goes the way of a table, so the answers
and the checks are the same.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.model import checks
from logitkit.model.equation import Equation
from logitkit.model.formula.arithmetic import Arithmetic
from logitkit.model.formula.estimability import TOLERANCE
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.variables import Category, Number, Variable
from logitkit.tables.io.cells import format_level
from logitkit.tables.missing_values import parse_numeric_codes

_NUMBERS = (float, int, np.float64, np.int64)
_CELLS = {*_NUMBERS, str, bool, type(None)}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Exp": math.exp,
    "Log": math.log,
    "Sqrt": math.sqrt,
    "Abs": abs,
    "Where": lambda test, yes, no: yes if test else no,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}


class _Row(Arithmetic):
    """`values` has each number, and each category's code."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def apply(self, name: str, *operands: Any) -> Any:
        return _OPERATIONS[name](*operands)

    def number(self, variable: Number) -> Any:
        return self.values[variable.name]

    def gap(self, variable: Number) -> float:
        return 0.0

    def by_level(self, category: Category, values: Sequence[float]) -> float:
        return values[int(self.values[category.name])]

    def locate(self, factor: Factor, variables: Mapping[str, Variable]) -> int | None:
        """Return the code of its level or bin, if it has one."""
        if factor.kind == "levels":
            return int(self.values[factor.variable])
        if math.isnan(x := factor.locate(variables, self)):
            return factor.gap_band
        return dict(factor.codes).get(x, int(factor.code_of(bisect_right(factor.edges, x))))

    def by_code(
        self, factor: Factor, variables: Mapping[str, Variable], values: Sequence[float]
    ) -> float:
        return math.nan if (code := self.locate(factor, variables)) is None else values[code]

    def is_among(self, x: Any, values: Collection[float]) -> float:
        return math.nan if math.isnan(x) else float(x in values)


class _Columns:
    """Those of a design's columns that may not be 0 in a row, as their places and values."""

    def __init__(self, design: Design) -> None:
        self.variables, self.plain, self.others = design.variables, {}, []
        for term, start in zip(design.terms, design.starts, strict=False):
            if (
                len(term) == 1
                and term[0].is_power
                and term[0].power == 1
                and not getattr(self.variables[term[0].variable], "origin", 0)
            ):
                self.plain[term[0].variable] = start
            else:
                self.others.append(
                    (start, [(f, f.width(self.variables[f.variable])) for f in term])
                )

    def __call__(self, row: _Row) -> tuple[list[int], list[float]]:
        places, values = [0, *self.plain.values()], [1.0, *map(row.values.__getitem__, self.plain)]
        for start, factors in self.others:
            entries, stride = [(start, 1.0)], 1
            for factor, width in factors:
                own = self._of(factor, row)
                entries = [(at + j * stride, v * x) for j, x in own for at, v in entries]
                stride *= width
            for at, value in entries:
                places.append(at)
                values.append(value)
        return places, values

    def _of(self, factor: Factor, row: _Row) -> list[tuple[int, float]]:
        if not factor.coded:
            return list(enumerate(factor.columns(self.variables, row)))
        if (code := row.locate(factor, self.variables)) is None:
            return [(0, math.nan)]
        return [(max(code - factor.skip, 0), float(code >= factor.skip))]


class OneRow:
    def __init__(self, equation: Equation) -> None:
        design = self.design = equation.design
        numbers, offset = design.numbers, [design.offset] if design.offset else []
        dated = any(number.type.kind == "date" for number in numbers + offset)
        self.serves = (
            not (
                dated or equation.sampling.group or equation.recoding.only(equation.inputs).computed
            )
            and 0 < len(design.variables) <= limits.COLUMNS
        )
        if not self.serves:
            return
        self.b, self.response, self.binary = (
            equation.coefficients,
            equation.response,
            equation.binary,
        )
        self.banded, self.columns = checks.find_missing_bins(design), _Columns(design)
        self.support = _Columns(design.of_levels) if design.unsupported else None
        lower, upper = np.hstack(
            [checks.find_usual_ranges({n.name: n for n in each})[1] for each in (numbers, offset)]
        ).tolist()
        self.numbers = [
            (
                n.name,
                max(low, -limits.MAGNITUDE),
                min(high, limits.MAGNITUDE),
                set(parse_numeric_codes(n.type.gaps).tolist()) if n.type.gaps else (),
            )
            for n, low, high in zip(numbers + offset, lower, upper, strict=True)
        ]

    def probabilities(self, cells: dict[Any, Any]) -> Array | None:
        """As `predict_proba` gives them; None where the row needs a closer look."""
        if not (
            self.serves
            and _CELLS.issuperset(map(type, cells.values()))
            and (values := self._read(cells))
        ):
            return None
        row, design = _Row(values), self.design
        if self.support and design.unsupported:
            pairs = zip(*self.support(row), strict=True)
            if not abs(sum(design.unsupported[at] * x for at, x in pairs)) <= TOLERANCE:
                return None
        places, x = self.columns(row)
        if not sum(map(abs, x)) < limits.MAGNITUDE:
            return None
        z = self.b.take(places, axis=1) @ x + (values[design.offset.name] if design.offset else 0)
        if len(z) > 1 and self.response.find_crossed(z[:, None])[0]:
            return None
        p = self.response.probabilities(z[:, None])
        return p[1] if self.binary else p.T

    def _read(self, cells: dict[Any, Any]) -> dict[str, Any] | None:
        values: dict[str, Any] = {}
        for name, low, high, codes in self.numbers:
            cell = cells.get(name, "")
            if type(cell) in _NUMBERS and low <= cell <= high and cell not in codes:
                values[name] = float(cell)
            elif name in self.banded and (cell is None or cell != cell):
                values[name] = math.nan
            else:
                return None
        for category in self.design.categories:
            if (name := category.name) not in cells:
                return None
            cell = cells[name]
            code = category.spellings.get("" if cell is None else format_level(cell))
            if code is not None and code < 0 and name in self.banded:
                code = category.missing
            if code is None or code < 0:
                return None
            values[name] = code
        return values
