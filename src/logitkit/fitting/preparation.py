"""From a user's data to the typed rows that can be fitted, and a plan for them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.blocks.source import Source
from logitkit.design.formula import Formula, parse, plain_terms
from logitkit.design.plan import Plan
from logitkit.design.screening import screened
from logitkit.errors import InputError, listed, not_found, quoted
from logitkit.fitting.request import Request
from logitkit.sources.loading import is_path, opened
from logitkit.spec import Reading
from logitkit.tables import numbers
from logitkit.tables.cells import Input, Part
from logitkit.tables.census import Census, take_census
from logitkit.tables.gaps import without_codes
from logitkit.tables.layout import Expected
from logitkit.tables.table import Table, typed
from logitkit.tables.types import ColumnType, Typist
from logitkit.tables.unusable import unusable

_DENSIFIED = 1_000  # columns of a sparse matrix that a formula's terms may be built from


@dataclass(frozen=True)
class Prepared:
    """`read` counts the rows with anything in them. `columns` are the data's own."""

    tables: Source[Table]
    plan: Plan
    read: int
    columns: list[str]
    written: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]


@contextmanager
def prepared(request: Request) -> Iterator[Prepared]:
    apart, expected = (
        request.features_only,
        Expected(
            request.needed, every=request.dotted, target_apart=request.target in request.beside
        ),
    )
    with opened(request.data, request.beside, request.options, expected, apart) as (table, read):
        target, formula = _roles(request, table)
        wanted = {target, *request.roles, *formula.mentioned}
        with progress.stage("reading"):
            trim = partial(_with_target, target, wanted, is_path(request.data), request.options)
            parts = read().map(partial(trim, formula.categorical)).keep()
            found = parts.reduce(partial(_survey, formula.categorical))
            if shed := {name for name, column in found.census.items() if column.needs_spelling}:
                parts = read().map(partial(trim, formula.categorical | shed)).keep()
                found = parts.reduce(partial(_survey, formula.categorical))
            result = _prepare(request, table, parts, found, formula)
        del parts  # and with it the text of the cells
        yield result


def _roles(request: Request, table: Input) -> tuple[str, Formula]:
    """The target, and a formula whose `mentioned` are the variables in its terms."""
    known = set(table.names)
    for name in request.needed:
        if name not in known:
            raise not_found("column", name, table.names)
    roles = request.roles
    free = [name for name in table.names if name not in roles]
    target = request.target or (free or table.names)[-1]
    if target in request.roles or target in request.mentioned:
        raise InputError(f"The target {quoted(target)} cannot also have another role in the model.")
    others = [name for name in free if name != target]
    if request.formula is None:
        formula = Formula(target, plain_terms(others), True, others, set())
    else:
        formula = parse(request.formula, others)
        used = dict.fromkeys(factor.variable for term in formula.terms for factor in term)
        formula = replace(formula, target=target, mentioned=list(used))
    used_names = {target, *roles, *formula.mentioned}
    for name in [*request.categorical, *request.options.na_by_column]:
        if name and name not in used_names:
            raise InputError(
                f"The column {quoted(name)} is not in the model, so --categorical, --reference and "
                "--na can do nothing with it. Add it to the formula, or leave out the flag."
            )
    if table.features and request.options.has_gap_codes:
        raise InputError("--na does not apply to a sparse matrix. Leave it out.")
    formula.categorical.update(request.categorical)
    if table.features and (
        odd := {target, *request.roles, *formula.categorical} & set(table.features)
    ):
        raise InputError(
            f"The columns of a matrix are numeric features, so {quoted(min(odd))} cannot be a "
            "category or have another role. Give the target as y=, or use a data frame."
        )
    return target, formula


def _with_target(
    target: str, wanted: set[str], from_file: bool, reading: Reading, labelled: set[str], part: Part
) -> Part:
    """Drop rows with no target, such as totals, before they can sway a column's type."""
    if reading.has_gap_codes:
        columns = {n: without_codes(c, reading.gap_codes(n)) for n, c in part.columns.items()}
        part = replace(part, columns=columns)
    gaps = part.columns[target].gaps()
    count = int(np.count_nonzero(gaps))
    if count and from_file and not part.matrix:  # a row with nothing in it is no row
        empty = np.ones(count, bool)
        for cells in part.take(np.flatnonzero(gaps)).columns.values():
            codes, words = cells.distinct()
            empty &= numbers.matches(numbers.trimmed(words), "^$")[codes]
        count -= int(empty.sum())
    part = replace(part, columns={n: c for n, c in part.columns.items() if n in wanted})
    part = part.take(np.flatnonzero(~gaps)) if gaps.any() else part
    columns = {
        n: cells if n in labelled else cells.lightened() for n, cells in part.columns.items()
    }
    return replace(part, columns=columns, original=None, dropped=+Counter({target: count}))


class _Survey(NamedTuple):
    census: dict[str, Census]
    rows: int
    without_target: int
    single: int  # parts whose matrix is float32


def _survey(labelled: set[str], part: Part) -> _Survey:
    single = part.matrix is not None and part.matrix.dense.dtype == np.float32
    census = take_census(part, part.columns, labelled)
    return _Survey(census, len(part.lines), part.dropped.total(), single)


def _prepare(
    request: Request, table: Input, parts: Source[Part], found: _Survey, formula: Formula
) -> Prepared:
    target = str(formula.target)
    if not found.rows:
        missing = f"the target {quoted(target)} is missing in every row"
        raise InputError(
            f"The table is empty: {missing if found.without_target else 'it has no rows'}."
        )
    left_out = {} if request.every_column else _left_out(request, parts, found, formula)
    plan = _plan(request, table, found, formula, left_out)
    _check(plan, found.census, table.sparse)
    if plan.options.trials:
        plan = replace(
            plan, shares=bool(parts.reduce(partial(_fractions, target, plan.types[target])))
        )
    tables = parts.map(lambda part: screened(typed(part, plan.types, plan.position), plan)).keep()
    notes = [
        note
        for name, column in found.census.items()
        if name != target and name not in request.roles
        for note in column.remarks(
            name, name in formula.categorical, plan.options.min_level_count > 1
        )
    ]
    own = [name for name in table.names if name not in request.beside]
    written = {name: was for name, was in table.written.items() if name in found.census}
    return Prepared(
        tables, plan, found.rows + found.without_target, own, written, left_out, table.notes + notes
    )


def _fractions(name: str, column_type: ColumnType, part: Part) -> int:
    values = typed(part, {name: column_type}, {}).number(name)
    return int(np.count_nonzero((values > 0) & (values < 1)))


def _left_out(
    request: Request, parts: Source[Part], found: _Survey, formula: Formula
) -> dict[str, str]:
    open_to_doubt = (
        n for n in formula.mentioned if n in found.census and n not in formula.categorical
    )
    census = {name: found.census[name] for name in open_to_doubt}
    left_out = unusable(parts, census, found.rows, request.options.min_level_count > 1)
    if len(left_out) == len(formula.mentioned):
        reasons = listed(f"{name} ({reason})" for name, reason in left_out.items())
        way_out = f": left out {reasons}. Name one in a formula to use it anyway."
        unsplit = ". If the cells were not told apart, give --delimiter."
        raise InputError(f"There is no column to predict from{way_out if reasons else unsplit}")
    return left_out


def _plan(
    request: Request, table: Input, found: _Survey, formula: Formula, left_out: dict[str, str]
) -> Plan:
    options, target = request.options, str(formula.target)
    variables = [name for name in formula.mentioned if name not in left_out]
    census = {name: column for name, column in found.census.items() if name not in left_out}
    labelled = {*formula.categorical, *([] if options.trials else [target])}
    if options.cluster and options.cluster not in variables:
        labelled.add(options.cluster)
    typist = Typist(found.census, options, table.semicolons)
    types = {name: typist.learn(name, name in labelled) for name in census}
    terms = plain_terms(variables) if left_out else formula.terms
    features = table.features or [name for name in variables if types[name].numeric]
    single = {name for name, column in census.items() if column.counts["declared float32"]}
    return Plan(
        target=target,
        variables=variables,
        terms=terms,
        intercept=formula.intercept and options.intercept,
        types=types,
        orders={
            name: [] if column.counts["declared nominal"] else list(column.order)
            for name, column in census.items()
            if column.order
        },
        position={name: j for j, name in enumerate(features)},
        simple=request.formula is None or terms == plain_terms(variables),
        single=set(features) if found.single else single,
        options=options,
        from_file=is_path(request.data),
    )


def _check(plan: Plan, census: dict[str, Census], sparse: bool) -> None:
    options = plan.options
    counted = [plan.weights, options.offset, options.trials, options.trials and plan.target]
    bent = (
        [] if plan.simple else [f.variable for t in plan.terms for f in t if f.label != f.variable]
    )
    for name in filter(None, [*counted, *bent]):
        if name in plan.types and not plan.types[name].numeric:
            example = census[name].first.get("text") or census[name].first.get("zero-padded")
            raise InputError(
                f"The column {quoted(name)} must hold numbers for its role, but is read as "
                f"categories{f', as it has {example}' if example else ''}."
            )
    for name in options.shrinkage.factors if options.shrinkage else ():
        if name not in plan.variables:
            raise not_found("variable", name, plan.variables)
    if (
        sparse
        and len(plan.variables) > _DENSIFIED
        and not (plan.simple and options.missing == "drop")
    ):
        raise InputError(
            f"Products, powers and --missing impute would fill in the zeros of a sparse matrix, so "
            f"they take at most {_DENSIFIED:,} of its columns. Name fewer in a formula."
        )
