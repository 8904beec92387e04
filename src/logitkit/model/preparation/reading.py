"""From a user's data to the typed rows that can be fitted."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from logitkit import progress
from logitkit.engine.blocks.source import Source, merge
from logitkit.errors import InputError, format_list, quote
from logitkit.messages import option
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.parser import Formula
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.recoding import Recoding
from logitkit.model.formula.screening import screen_rows
from logitkit.model.formula.units import Units
from logitkit.model.preparation.classes import find_label_type, learn_outcome
from logitkit.model.preparation.dataset import Dataset, tally_rows
from logitkit.model.preparation.header import check_header
from logitkit.model.preparation.missing_codes import check_labelled_columns, check_numeric_columns
from logitkit.model.preparation.planning import choose_formula, make_plan
from logitkit.model.preparation.request import Request
from logitkit.model.preparation.selection import Selection
from logitkit.model.preparation.stacked_imputations import refuse_stacked_imputations
from logitkit.options import Spec
from logitkit.tables.census import Census, take_census
from logitkit.tables.io.arrays import get_pandas_index
from logitkit.tables.io.cells import Input, Part
from logitkit.tables.io.layout import Expected
from logitkit.tables.io.names import exclude_names
from logitkit.tables.io.vectors import expand_vector_names, name_vector_elements, spread_vectors
from logitkit.tables.loading import is_path, open_data
from logitkit.tables.missing_values import split_code_lists
from logitkit.tables.table import Table, convert_part
from logitkit.tables.types import ColumnType
from logitkit.tables.unusable import find_period_columns, find_unusable_columns


@contextmanager
def prepare_dataset(request: Request) -> Iterator[Dataset]:
    """The rows can be read for as long as the context lasts."""
    data, beside, reading = request.data, request.beside, request.spec.reading
    # A cluster written a:b is one column or several, which only the header can tell.
    certain = [n for n in request.needed if n != request.spec.sampling.cluster or ":" not in n]
    expected = Expected(certain, every=request.dotted, target_apart=request.target in beside)
    with open_data(data, beside, reading, expected, request.features_only) as (table, read_stored):
        table = expand_vector_names(table)
        request = request.match_columns(table.names)
        formula = choose_formula(request, table)
        used = {*formula.mentioned, *request.needed} if table.vectors else set()
        vectors = {
            name: own for name, own in name_vector_elements(table).items() if used.intersection(own)
        }

        def read() -> Source[Part]:
            return read_stored().map(partial(spread_vectors, vectors)) if vectors else read_stored()

        labelled = {*formula.categorical, *request.spec.sampling.id_columns}
        with progress.stage("reading"):
            if (with_codes := split_code_lists(reading, read)) is not reading:
                request = replace(request, spec=replace(request.spec, reading=with_codes))
            request = request.keep_special_codes(formula, table.names)
            parts = read().keep() if request.expressions else read()
            if (
                request.formula is None
                and not (is_path(data) or reading.names)
                and request.is_table
            ):
                check_header(parts, beside)
            select = Selection.of(request, table, formula, parts)
            parts = parts.map(partial(select, labelled)).keep()
            counts = parts.reduce(partial(_check_counts, labelled, select.target))
            if shed := {name for name, column in counts.census.items() if column.needs_spelling}:
                parts = read().map(partial(select, labelled | shed)).keep()
                counts = parts.reduce(partial(_check_counts, labelled, select.target))
            refuse_stacked_imputations(parts, counts.census)
            dataset = _build_dataset(request, table, parts, counts, formula, select.recoding)
        del parts  # and with it the text of the cells
        yield dataset


class _Counts(NamedTuple):
    census: dict[str, Census]
    rows: int
    dropped: Counter[str]
    single: int  # parts whose matrix is float32
    target: Counter[str]  # parts, by how they store the target


def _check_counts(labelled: set[str], target: str, part: Part) -> _Counts:
    single = part.matrix is not None and part.matrix.dense.dtype == np.float32
    census = take_census(part, part.columns, labelled)
    cells = part.columns[target]
    is_text = cells.text is not None and cells.kind != "code"
    stored = "text" if is_text else "" if cells.numbers is None else cells.numbers.dtype.kind
    return _Counts(census, len(part.lines), part.dropped, single, Counter([stored]))


def _build_dataset(
    request: Request,
    table: Input,
    parts: Source[Part],
    counts: _Counts,
    formula: Formula,
    recoding: Recoding,
) -> Dataset:
    target, census = str(formula.target), counts.census
    if not counts.rows and counts.dropped.keys() - {target}:
        raise InputError(f"No row with a target meets the condition of {option('where')}.")
    if not counts.rows:
        missing = f"the target {quote(target)} is missing in every row"
        raise InputError(f"The table is empty: {missing if counts.dropped else 'it has no rows'}.")
    pooling = request.spec.features.min_level_count > 1
    left_out = _find_left_out(request, parts, counts, formula, pooling)
    if of_candidates := {name: census[name] for name in request.candidates}:
        unusable = find_unusable_columns(
            parts, of_candidates, counts.rows, ["too many levels"] * pooling
        )
        left_out |= {name: why for name, why in unusable.items() if why != "mostly missing"}
    make_supervised = request.make_supervised_terms
    supervised = make_supervised(request.spec, formula) if make_supervised else None
    plan = make_plan(request, table, formula, census, left_out, counts.single > 0)
    if plan.sampling.trials and parts.reduce(partial(_note_fractions, target, plan.types[target])):
        plan = replace(plan, shares=True)
    tables = parts.map(
        lambda part: screen_rows(convert_part(part, plan.types, plan.position), plan)
    ).keep()
    tally = tally_rows(tables, plan)
    reading, labels = request.spec.reading, table.value_labels
    if request.is_table:
        check_labelled_columns(tally, plan, reading, labels)
    outcome, on_outcome = learn_outcome(tables, tally, plan)
    if request.is_table:
        found = check_numeric_columns(tables, tally, plan, outcome, reading, labels)
        plan = replace(plan, special_codes=merge(found, dict(plan.special_codes)))
    if not plan.features.only_describes:
        _check_family(request.spec, outcome)
    label_type = find_label_type(outcome, counts.target, is_path(request.data))
    outcome = msgspec.structs.replace(outcome, label_type=label_type)
    roles = set(request.roles)
    remarks = [
        remark
        for name, column in census.items()
        if name != target and name not in roles and name not in left_out
        for remark in column.remarks(name, name in formula.categorical, pooling or formula.binned)
    ]
    if tally.fractional:
        remarks.append(
            f"The weights in {plan.sampling.weights} are not whole numbers, and are taken as "
            "counts of rows, so the standard errors depend on their total. For a survey's or "
            f"other relative weights, give {option('sampling_weights')}."
        )
    return Dataset(
        tables,
        plan,
        tally,
        outcome,
        read=counts.rows + counts.dropped.total(),
        columns=exclude_names(table.names, request.beside),
        written={
            name: was
            for name, was in table.written.items()
            if name in census or name in recoding.types
        },
        labels=table.labels,
        recoding=recoding.only(recoding.computed),
        left_out=left_out,
        notes=table.notes + remarks + on_outcome,
        units=_count_units(plan, parts, tables),
        index=get_pandas_index(request.data),
        supervised=supervised,
    )


def _check_family(spec: Spec, outcome: Outcome) -> None:
    """Refuse what a model of several unordered classes lacks, now that the classes are known."""
    classes, sampling = len(outcome.classes), spec.sampling
    if classes == 2 or spec.features.ordinal:
        return
    if sampling.family:
        ordered = (
            ""
            if sampling.matched
            else f"give {option('ordinal', True)} if the classes have an order, "
        )
        raise InputError(
            f"A {sampling.family} model needs two classes, and {quote(outcome.target.name)} has "
            f"{classes}. Name the event with {option('positive')}, {ordered}or give the groups as "
            f"{option('cluster')} in their place."
        )
    spec.require_support("multinomial")


def _count_units(plan: Plan, parts: Source[Part], tables: Source[Table]) -> Units | None:
    """Return the sampling units. A survey's design keeps the clusters of rows that are not
    fitted."""
    sampling = plan.sampling
    if not (sampling.cluster or sampling.survey_strata):
        return None
    if not sampling.is_survey:
        return tables.reduce(partial(Units.of, sampling=sampling))
    types = {name: plan.types[name] for name in sampling.unit_columns}

    def of(part: Part) -> Units:
        units = Units.of(convert_part(replace(part, matrix=None), types, {}), sampling)
        return units.merge(*map(of, part.aside)) if part.aside else units

    return parts.reduce(of)


def _note_fractions(name: str, column_type: ColumnType, part: Part) -> int:
    values = convert_part(part, {name: column_type}, {}).number(name)
    return int(np.count_nonzero((values > 0) & (values < 1)))


def _find_left_out(
    request: Request, parts: Source[Part], counts: _Counts, formula: Formula, pooling: bool
) -> dict[str, str]:
    """Return why each column that nobody named is unusable. Bands hold all but ids and dates."""
    if request.uses_every_column and not formula.binned:
        return {}
    unnamed = exclude_names(formula.mentioned, {*formula.categorical, *request.mentioned})
    census = {name: counts.census[name] for name in unnamed if name in counts.census}
    tolerated = {
        "mostly missing": formula.binned or request.spec.features.only_describes,
        "too many levels": formula.binned or pooling,
    }
    left_out = find_unusable_columns(
        parts, census, counts.rows, [why for why, holds in tolerated.items() if holds]
    )
    if formula.binned:  # a card that knew the calendar would score every later applicant alike
        periods = find_period_columns(parts, [name for name in census if name not in left_out])
        left_out |= dict.fromkeys(periods, "date")
    if len(left_out) == len(formula.mentioned):
        reasons = format_list(f"{name} ({reason})" for name, reason in left_out.items())
        way_out = f": left out {reasons}. Name one in a formula to use it anyway."
        unsplit = f". If the cells were not told apart, give {option('delimiter')}."
        raise InputError(f"There is no column to predict from{way_out if reasons else unsplit}")
    return left_out
