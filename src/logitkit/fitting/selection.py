"""Which rows and cells go on to be typed: those with a target that --where keeps."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.source import Source
from logitkit.design.expression_types import typed_expression
from logitkit.design.expressions import Expression
from logitkit.design.missing_codes import check_columns
from logitkit.design.recoding import Recoding, check_labels, labels_compared, words_in
from logitkit.design.screening import EXCLUDED
from logitkit.design.variables import NEVER, SHORT
from logitkit.errors import InputError, quoted
from logitkit.fitting.request import Request
from logitkit.sources.loading import is_path
from logitkit.spec import Spec
from logitkit.tables import numbers
from logitkit.tables.cells import Input, Part
from logitkit.tables.census import take_census
from logitkit.tables.gaps import without_codes
from logitkit.tables.table import Table, typed
from logitkit.tables.types import TypeResolver


@dataclass(frozen=True)
class Selection:
    """`wanted` names the columns to keep."""

    target: str
    wanted: Collection[str]
    from_file: bool
    spec: Spec
    recoding: Recoding
    where: Expression | None

    @classmethod
    def of(
        cls,
        request: Request,
        table: Input,
        target: str,
        wanted: Collection[str],
        parts: Source[Part],
    ) -> "Selection":
        """It reads the parts only if there are expressions, to type the columns in them."""
        spec, from_file, names = request.spec, is_path(request.data), request.sources
        if not names:
            return cls(target, wanted, from_file, spec, Recoding(), None)
        census, rows = parts.reduce(
            lambda part: (take_census(_without_codes(spec, part), names), len(part.lines))
        )
        for name in (name for name in names if census[name].gaps == rows):
            raise InputError(f"The column {quoted(name)} is empty, so no expression can use it.")
        resolver = TypeResolver(census, spec.reading, table.semicolons)
        types = {name: resolver.learn(name, False) for name in names}
        computed = {name: typed_expression(tree, types) for name, tree in request.computed.items()}
        where = request.where and typed_expression(request.where, types)
        exact_up_to = {"keep": NEVER, "merge": 0}.get(spec.features.case or "", SHORT)

        def as_table(part: Part) -> Table:
            return typed(replace(part, matrix=None), types, {})

        tables = parts.map(as_table)
        if compared := labels_compared([*computed.values(), *filter(None, [where])]):
            words = tables.reduce(partial(words_in, {name for name, _ in compared}))
            check_labels(compared, words, exact_up_to)
        check_columns(tables, types if from_file else {}, spec.reading)
        return cls(target, wanted, from_file, spec, Recoding(computed, types, exact_up_to), where)

    def __call__(self, labelled: set[str], part: Part) -> Part:
        """Drop rows with no target, such as totals, before they can sway a column's type."""
        part, dropped, aside = _without_codes(self.spec, part), Counter[str](), list[Part]()

        def without(part: Part, reasons: dict[str, Array]) -> Part:
            gone = np.logical_or.reduce(list(reasons.values()))
            if not gone.any():
                return part
            counted = ~self._empty(part, gone)
            dropped.update({name: int((rows & counted).sum()) for name, rows in reasons.items()})
            if self.spec.sampling.is_survey:  # their clusters stay in the design
                design = {name: part.columns[name] for name in self.spec.sampling.unit_columns}
                aside.append(Part(design, part.lines, part.place).take(np.flatnonzero(gone)))
            return part.take(np.flatnonzero(~gone))

        if self.where:
            holds = self.recoding.cells(part).of_cells(self.where)
            part = without(part, {EXCLUDED: holds == 0, self.where.text: np.isnan(holds)})
        part = self.recoding.applied(part, strictly=True)
        part = without(part, {self.target: part.columns[self.target].gaps()})
        columns = {
            name: cells if name in labelled else cells.without_text()
            for name, cells in part.columns.items()
            if name in self.wanted
        }
        return replace(part, columns=columns, original=None, aside=aside, dropped=+dropped)

    def _empty(self, part: Part, suspects: Array) -> Array:
        """In a file, a row with nothing in it is no row."""
        empty = np.zeros(len(suspects), bool)
        if self.from_file and not part.matrix:
            empty[at := np.flatnonzero(suspects)] = True
            for cells in part.columns.values():
                codes, words = cells.take(at).distinct()
                empty[at] = numbers.matches(numbers.trimmed(words), "^$")[codes]
                at = at[empty[at]]
        return empty


def _without_codes(spec: Spec, part: Part) -> Part:
    reading = spec.reading
    if not reading.has_gap_codes:
        return part
    columns = {n: without_codes(c, reading.gap_codes(n)) for n, c in part.columns.items()}
    return replace(part, columns=columns)
