"""Read new rows as a model's training rows were read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from logitkit import progress
from logitkit.engine.blocks.source import Source
from logitkit.errors import InputError, format_count, quote, refuse_unknown
from logitkit.model.equation import Equation
from logitkit.model.formula.recoding import Recoding
from logitkit.model.formula.sorting import parse_float
from logitkit.options import Reading
from logitkit.tables.census import take_census
from logitkit.tables.io.cells import Input, Part
from logitkit.tables.io.layout import Expected
from logitkit.tables.io.vectors import expand_vector_names, name_vector_elements, spread_vectors
from logitkit.tables.loading import SMALL, is_path, open_data
from logitkit.tables.missing_values import split_code_lists
from logitkit.tables.table import Table, convert_part
from logitkit.tables.types import ColumnType, TypeResolver


@dataclass(frozen=True)
class NewRows:
    input: Input
    parts: Source[Part]
    typed: Callable[[Part], Table]
    rows: int
    labelled: bool


@contextmanager
def read_new_rows(
    equation: Equation,
    data: Any,
    options: Reading,
    labelled: bool = False,
    y: Any = None,
    also: Sequence[str] = (),
) -> Iterator[NewRows]:
    """A file of any size is streamed. With `labelled`, the weights are read too, and the target
    if it is there. The parts `also` have these other columns."""
    outcome, design = equation.outcome, equation.design
    types = {name: variable.type for name, variable in equation.inputs.items()}
    if labelled:
        types[outcome.target.name] = outcome.target.type
        types |= {outcome.trials: ColumnType()} if outcome.trials else {}
    ids = {name: kind for name, kind in equation.id_types.items() if name not in types}
    types |= ids if equation.sampling.matched else {}
    recoding = equation.recoding.only([n for n in types if y is None or n != outcome.target.name])
    computed = {name: types.pop(name) for name in recoding.computed}
    beside, inside = ({} if y is None else {outcome.target.name: y}), labelled and y is None
    orders = _find_date_orders(equation, y is None, inside or is_path(data))
    labels = (
        level for category in (*design.categories, outcome.target) for level in category.levels
    )
    apostrophes = any(word[:1] == "'" == word[-1:] for word in chain(types, labels))
    expected = Expected(
        [*types, *recoding.types, *also], orders, every=False, apostrophes=apostrophes
    )
    coded = options.has_gap_codes or any(kind.gaps for kind in types.values())
    whole = not (
        coded or design.categories or design.offset or outcome.trials or inside or ids or also
    )
    options = replace(options, memory=options.memory or 8 * SMALL) if is_path(data) else options
    with open_data(data, beside, options, expected, whole) as (stored, read):
        table, options = expand_vector_names(stored), split_code_lists(options, read)
        vectors = _find_vectors(equation, stored)
        if coded and table.features:
            raise InputError(
                "Codes for missing values do not apply to a sparse matrix. Give a table."
            )
        lacking = [
            name
            for name in (outcome.columns if inside else ())
            if not set(recoding.computed[name].columns if name in computed else [name])
            <= set(table.names)
        ]
        if lacking:
            types = {name: kind for name, kind in types.items() if name not in lacking}
            computed = {name: kind for name, kind in computed.items() if name not in lacking}
            recoding = recoding.only(computed)
        if labelled and (weights := equation.sampling.weights) and weights in table.names:
            types[weights] = ColumnType()
        types |= {name: kind for name, kind in ids.items() if name in table.names}
        for name in options.na_by_column.keys() - {"", *types, *recoding.types, *also}:
            raise refuse_unknown("column of the model called", name, types)
        for name in (name for name in also if name not in table.names):
            raise refuse_unknown("column", name, table.names)
        in_matrix = [*table.features, *_refuse_absent(table, equation, [*types, *recoding.types])]
        position = {name: j for j, name in enumerate(in_matrix or [n.name for n in design.numbers])}
        names = [name for name in types if not (in_matrix and name in position)]
        with progress.stage("reading"):
            parts = (read().map(partial(spread_vectors, vectors)) if vectors else read()).keep()
            census, rows = parts.reduce(
                lambda p: (take_census(p, {*names, *recoding.types}, ids), len(p.lines))
            )
        resolver = TypeResolver(census, options, table.semicolons)
        types = {name: resolver.recall(name, types[name]) for name in names}
        for factor in (f for f in design.factors if f.codes and f.variable in types):
            kind, special = types[factor.variable], dict(factor.codes)  # which have their own bands
            gaps = tuple(code for code in kind.gaps if parse_float(code) not in special)
            types[factor.variable] = msgspec.structs.replace(kind, gaps=gaps)
        if equation.sampling.matched:  # new sets may be named in a new way
            types |= {name: resolver.learn_id(name) for name in ids}
        sources = {name: resolver.recall(name, kind) for name, kind in recoding.types.items()}
        recoding = msgspec.structs.replace(recoding, types=sources)
        as_table = partial(_convert_types, recoding, types | computed, position)
        yield NewRows(stored, parts, as_table, rows, labelled and not lacking)


def _find_vectors(equation: Equation, table: Input) -> dict[str, list[str]]:
    """Return the places of the vectors that the model reads. Longer ones are refused."""
    needed = equation.needed if table.vectors else {}
    vectors = {
        name: own for name, own in name_vector_elements(table).items() if needed.keys() & own
    }
    for name, own in vectors.items():
        if own[-1] not in equation.columns:
            raise InputError(
                f"The lists in {quote(name)} have {format_count(len(own), 'number')}, which is "
                "more than those that the model was fitted to."
            )
    return vectors


def _find_date_orders(equation: Equation, may_have: bool, is_likely: bool) -> list[list[str]]:
    """Return the names that columns without any may stand for: the training table's, or fewer of
    them."""
    target, used = equation.outcome.target.name, equation.needed
    features = [name for name in equation.columns if name != target]
    among_them = len(features) < len(equation.columns) or target in equation.recoding.computed
    with_target = [*equation.columns] if among_them else [*features, target]
    optional = [with_target] if may_have and (is_likely or among_them) else []
    return [*optional, features, [name for name in features if name in used]]


def _refuse_absent(table: Input, equation: Equation, needed: list[str]) -> list[str]:
    """Return the features that a LIBSVM file never mentions, which are zeros. Others are
    refused."""
    known = set(table.names)
    absent = [name for name in needed if name not in known]
    if absent and not (table.zero_elsewhere and all(name[1:].isdigit() for name in absent)):
        error = refuse_unknown("column", absent[0], table.names)
        more = (
            f" It also needs {format_count(len(absent) - 1, 'other')}." if len(absent) > 1 else ""
        )
        raise InputError(f"The model needs the column {quote(absent[0])}.{more} {error.message}")
    if table.features and equation.design.categories:
        raise InputError("The model has categories, which a matrix cannot hold. Give a table.")
    if table.zero_elsewhere and (extra := len(set(table.features) - set(equation.columns))):
        table.notes.append(f"Ignored {format_count(extra, 'feature')} that training did not have.")
    return absent


def _convert_types(
    recoding: Recoding, types: dict[str, ColumnType], position: dict[str, int], part: Part
) -> Table:
    part, matrix = recoding.applied(part), part.matrix
    if matrix and matrix.width < len(position):
        old, shape = matrix.sparse, (len(part.lines), len(position))
        wider = type(old)((old.data, old.indices, old.indptr), shape=shape)
        part = replace(part, matrix=replace(matrix, sparse=wider))
    return convert_part(part, types, position)
