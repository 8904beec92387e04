"""Select the rows and columns to be typed: the model's columns, in the rows that it can use.

Those are the rows that meet --where and have a target.
"""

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
from logitkit.model.formula.variables import ANY_CASE, NEVER, SHORT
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
from logitkit.tables.types import ColumnType, TypeResolver


@dataclass(frozen=True)
class Selection:
    """A function that reduces a part of the input to the rows and columns that a fit needs.

    Attributes:
        target: The target's name.
        wanted: The names of the columns to keep.
        by_code: The columns to read as their numeric codes, even if they have value labels.
        from_file: Whether the data come from a file, whose blank lines are not rows.
        spec: The options of the fit.
        recoding: The computed columns, and the types of the columns that expressions use.
        where: The typed condition of --where, if there is one.
    """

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
        """Return the selection for a request.

        The parts are read only if there are expressions, to learn the types of their columns.
        """
        spec = request.spec
        target = str(formula.target)
        non_predictors = [target, *request.roles, *find_copy_numbers(make_name_set(table.names))]
        selection = cls(
            target=target,
            wanted=make_name_set(join_names(non_predictors, formula.mentioned, [])),
            by_code=formula.by_code,
            from_file=is_path(request.data),
            spec=spec,
            recoding=Recoding(),
            where=None,
        )
        if not request.expressions:
            return selection
        recoding, where = learn_recoding(
            computed=request.computed,
            where=request.where,
            table=table,
            parts=parts,
            reading=spec.reading,
            features=spec.features,
            may_have_codes=request.is_table,
        )
        return replace(selection, recoding=recoding, where=where)

    def __call__(self, labelled: set[str], part: Part) -> Part:
        """Return the part's wanted columns, in the rows that meet --where and have a target.

        Rows with no target, such as totals, are dropped before they can sway a column's type. The
        `labelled` columns always keep the text of their cells; the others shed it if they can.
        """
        part = _mask_codes(self.spec.reading, part)
        dropped = Counter[str]()
        aside: list[Part] = []

        def drop_rows(part: Part, reasons: dict[str, Array]) -> Part:
            """Return the part without the rows in any of these masks, and count them by reason."""
            is_dropped = np.logical_or.reduce(list(reasons.values()))
            if not is_dropped.any():
                return part
            counted = ~self._find_blank_lines(part, is_dropped)
            dropped.update({name: int((rows & counted).sum()) for name, rows in reasons.items()})
            if self.spec.sampling.is_survey:  # their clusters stay in the design
                units = {name: part.columns[name] for name in self.spec.sampling.unit_columns}
                aside.append(Part(units, part.lines, part.place).take(np.flatnonzero(is_dropped)))
            return part.take(np.flatnonzero(~is_dropped))

        if self.where:
            holds = self.recoding.cells(part).of_cells(self.where)
            part = drop_rows(part, {EXCLUDED: holds == 0, self.where.text: np.isnan(holds)})
        part = self.recoding.applied(part, strictly=True)
        part = drop_rows(part, {self.target: part.columns[self.target].gaps()})
        columns = {
            name: cells if name in labelled else cells.without_text()
            for name, cells in _read_by_code(part, self.by_code).columns.items()
            if name in self.wanted
        }
        # A counter's unary plus leaves out the reasons with a count of 0.
        return replace(part, columns=columns, original=None, aside=aside, dropped=+dropped)

    def _find_blank_lines(self, part: Part, suspects: Array) -> Array:
        """Return a mask of the `suspects` that are a file's lines with only empty cells, (rows,).

        Such a line is not a row, so it is not reported as dropped.
        """
        blank = np.zeros(len(suspects), bool)
        if self.from_file and not part.matrix:
            candidates = np.flatnonzero(suspects)
            blank[candidates] = True
            for cells in part.columns.values():
                codes, words = cells.take(candidates).distinct()
                blank[candidates] = numbers.match_pattern(numbers.trim_words(words), "^$")[codes]
                candidates = candidates[blank[candidates]]  # those that are blank so far
        return blank


def learn_recoding(
    computed: dict[str, Expression],
    where: Expression | None,
    table: Input,
    parts: Source[Part],
    reading: Reading,
    features: Features,
    may_have_codes: bool,
) -> tuple[Recoding, Expression | None]:
    """Return the recoding of the computed columns, and the condition with its constants typed.

    Raise InputError for an expression that does not suit its columns' types or labels. With
    `may_have_codes`, the columns are also checked for undeclared missing-value codes.
    """
    trees = [*computed.values(), *filter(None, [where])]
    types, census = _learn_types(trees, table, parts, reading)
    rankings = find_rankings(census, features)
    with_types = partial(
        resolve_types, types=types, value_labels=table.value_labels, rankings=rankings
    )
    computed = {name: with_types(tree) for name, tree in computed.items()}
    if where:
        where = with_types(where)
    # Labels of up to this length are compared in their exact case.
    exact_up_to = {"keep": NEVER, "merge": ANY_CASE}.get(features.case or "", SHORT)

    def as_table(part: Part) -> Table:
        return convert_part(replace(part, matrix=None), types, {})

    tables = parts.map(as_table)
    compared = find_compared_labels([*computed.values(), *filter(None, [where])])
    if compared:
        words = tables.reduce(partial(collect_labels, {name for name, _ in compared}))
        # A declared level need not have any rows.
        undeclared = [(name, text) for name, text in compared if text not in rankings.get(name, ())]
        check_labels(undeclared, words, exact_up_to)
    if may_have_codes:
        check_columns(tables, types, reading, table.value_labels)
    return Recoding(computed, types, exact_up_to), where


def _learn_types(
    trees: list[Expression], table: Input, parts: Source[Part], reading: Reading
) -> tuple[dict[str, ColumnType], dict[str, Census]]:
    """Return the type and the census of each column that the expressions use."""
    names = list(dict.fromkeys(name for tree in trees for name in tree.columns))
    by_code = find_numeric_uses(trees) & table.value_labels.keys()

    def count(part: Part) -> tuple[dict[str, Census], int]:
        part = _read_by_code(_mask_codes(reading, part), by_code)
        return take_census(part, names), len(part.lines)

    census, rows = parts.reduce(count)
    for name in names:
        if census[name].gaps == rows:
            raise InputError(f"The column {quote(name)} is empty, so no expression can use it.")
    resolver = TypeResolver(census, reading, table.semicolons)
    types = {name: resolver.learn(name, categorical=False) for name in names}
    for name in find_local_comparisons(trees):
        # A date with no time zone is compared with the column's local times, and not with UTC.
        if census[name].counts["zoned"]:
            types[name] = msgspec.structs.replace(types[name], is_local=True)
    return types, census


def _mask_codes(reading: Reading, part: Part) -> Part:
    """Return the part with the user's codes for missing values turned into missing values."""
    if not reading.has_gap_codes:
        return part
    columns = {
        name: mask_missing_codes(cells, reading.gap_codes(name))
        for name, cells in part.columns.items()
    }
    return replace(part, columns=columns)


def _read_by_code(part: Part, names: Collection[str]) -> Part:
    """Return the part with these columns as their numbers, where they also have labels."""
    codes = {
        name: part.columns[name].read_as("number")
        for name in names
        if name in part.columns and part.columns[name].kind == "ordered"
    }
    return replace(part, columns=part.columns | codes) if codes else part
