"""Which rows and cells go on to be typed: those with a target that --where keeps."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.model.formula.expression_types import (
    find_local_comparisons,
    find_numeric_uses,
    find_rankings,
    resolve_types,
)
from logitkit.model.formula.expressions import Expression
from logitkit.model.formula.parser import Formula
from logitkit.model.formula.recoding import (
    Recoding,
    check_labels,
    collect_labels,
    find_compared_labels,
)
from logitkit.model.formula.screening import EXCLUDED
from logitkit.model.formula.variables import NEVER, SHORT
from logitkit.model.preparation.missing_codes import check_columns
from logitkit.model.preparation.request import Request
from logitkit.model.preparation.stacked_imputations import find_copy_numbers
from logitkit.options import Features, Reading, Spec
from logitkit.tables.census import Census, take_census
from logitkit.tables.io import numbers
from logitkit.tables.io.cells import Input, Part
from logitkit.tables.io.names import join_names, make_name_set
from logitkit.tables.loading import is_path
from logitkit.tables.missing_values import mask_missing_codes
from logitkit.tables.table import Table, convert_part
from logitkit.tables.types import TypeResolver


@dataclass(frozen=True)
class Selection:
    """`wanted` names the columns to keep, and `by_code` those to read as their numbers."""

    target: str
    wanted: Collection[str]
    by_code: Collection[str]
    from_file: bool
    spec: Spec
    recoding: Recoding
    where: Expression | None

    @classmethod
    def of(
        cls, request: Request, table: Input, formula: Formula, parts: Source[Part]
    ) -> "Selection":
        """It reads the parts only if there are expressions, to type the columns in them."""
        spec, target = request.spec, str(formula.target)
        apart = [target, *request.roles, *find_copy_numbers(make_name_set(table.names))]
        wanted = make_name_set(join_names(apart, formula.mentioned, []))
        plain = cls(target, wanted, formula.by_code, is_path(request.data), spec, Recoding(), None)
        if not request.expressions:
            return plain
        recoding, where = learn_recoding(
            request.computed,
            request.where,
            table,
            parts,
            spec.reading,
            spec.features,
            request.is_table,
        )
        return replace(plain, recoding=recoding, where=where)

    def __call__(self, labelled: set[str], part: Part) -> Part:
        """Drop rows with no target, such as totals, before they can sway a column's type."""
        part, dropped, aside = _mask_codes(self.spec.reading, part), Counter[str](), list[Part]()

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
            for name, cells in _read_by_code(part, self.by_code).columns.items()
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
                empty[at] = numbers.match_pattern(numbers.trim_words(words), "^$")[codes]
                at = at[empty[at]]
        return empty


def learn_recoding(
    computed: dict[str, Expression],
    where: Expression | None,
    table: Input,
    parts: Source[Part],
    reading: Reading,
    features: Features,
    may_have_codes: bool,
) -> tuple[Recoding, Expression | None]:
    """Return the computed columns and the condition, with the types of the columns in them."""
    trees = [*computed.values(), *filter(None, [where])]
    names = list(dict.fromkeys(name for tree in trees for name in tree.columns))
    numeric = find_numeric_uses(trees) & table.value_labels.keys()

    def count(part: Part) -> tuple[dict[str, Census], int]:
        part = _read_by_code(_mask_codes(reading, part), numeric)
        return take_census(part, names), len(part.lines)

    census, rows = parts.reduce(count)
    for name in (name for name in names if census[name].gaps == rows):
        raise InputError(f"The column {quote(name)} is empty, so no expression can use it.")
    resolver = TypeResolver(census, reading, table.semicolons)
    types = {name: resolver.learn(name, False) for name in names}
    for name in find_local_comparisons(trees):
        if census[name].counts["zoned"]:  # a date is then one of the column's own calendar
            types[name] = msgspec.structs.replace(types[name], is_local=True)
    rankings = find_rankings(census, features)
    with_types = partial(
        resolve_types, types=types, value_labels=table.value_labels, rankings=rankings
    )
    computed = {name: with_types(tree) for name, tree in computed.items()}
    where = where and with_types(where)
    exact_up_to = {"keep": NEVER, "merge": 0}.get(features.case or "", SHORT)

    def as_table(part: Part) -> Table:
        return convert_part(replace(part, matrix=None), types, {})

    tables = parts.map(as_table)
    if compared := find_compared_labels([*computed.values(), *filter(None, [where])]):
        words = tables.reduce(partial(collect_labels, {name for name, _ in compared}))
        compared = [(name, text) for name, text in compared if text not in rankings.get(name, ())]
        check_labels(compared, words, exact_up_to)
    if may_have_codes:
        check_columns(tables, types, reading, table.value_labels)
    return Recoding(computed, types, exact_up_to), where


def _mask_codes(reading: Reading, part: Part) -> Part:
    if not reading.has_gap_codes:
        return part
    columns = {n: mask_missing_codes(c, reading.gap_codes(n)) for n, c in part.columns.items()}
    return replace(part, columns=columns)


def _read_by_code(part: Part, names: Collection[str]) -> Part:
    """Return the part with these columns as their numbers, where they also have labels."""
    labelled = (n for n in names if n in part.columns and part.columns[n].kind == "ordered")
    codes = {name: part.columns[name].read_as("number") for name in labelled}
    return replace(part, columns=part.columns | codes) if codes else part
