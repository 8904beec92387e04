"""One column's own fit, by the steps that any fit takes."""

from dataclasses import replace
from math import nan
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.memory import Memory
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.errors import InputError
from logitkit.inference.hypotheses import run_variable_tests
from logitkit.inference.intervals import Linear
from logitkit.inference.procedure import Procedure
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.screening import screen_rows
from logitkit.model.formula.terms import Factor
from logitkit.model.formula.units import Units
from logitkit.model.preparation.dataset import Dataset, tally_rows
from logitkit.model.preparation.missing_codes import check_numeric_columns
from logitkit.model.preparation.training import Training
from logitkit.options import Spec
from logitkit.tables.table import Table
from logitkit.tables.types import ColumnType

CONSTANT = "constant"


class Row(NamedTuple):
    """A variable with several estimates has just the p-value of their joint test, on `df` of them.
    `term` names a single one, and `reason` says why a figure is missing."""

    variable: str
    estimate: float = nan
    se: float = nan
    p: float = nan
    rows: int | None = None
    method: str | None = None
    term: str | None = None
    df: int | None = None
    reason: str | None = None


def fit_alone(dataset: Dataset, procedure: Procedure, name: str, values: Array | None) -> Row:
    """Return the row for a column of the tables, or for these `values` of one given apart."""
    try:
        return _fit(_add_column(dataset, procedure.spec, name, values), procedure, name)
    except InputError as error:
        return Row(name, reason=error.message)


def _add_column(dataset: Dataset, spec: Spec, name: str, values: Array | None) -> Dataset:
    """Return the rows that have the column, with it as the last term and no other candidate."""
    plan = dataset.plan
    name = name if values is None else f" {name}"  # as the data may have the same name
    kind = plan.types[name] if values is None else ColumnType()
    shared = [each for each in plan.types if each not in plan.candidates]
    plan = replace(
        plan,
        variables=[*plan.variables, name],
        terms=[*plan.terms, (Factor(name),)],
        types={each: plan.types[each] for each in shared} | {name: kind},
        position={**plan.position, **({name: len(plan.position)} if kind.numeric else {})},
        candidates=frozenset(),
    )
    parts = list(dataset.tables.each(lambda table: table))
    ends = np.cumsum([len(table) for table in parts])[:-1]
    given = [None] * len(parts) if values is None else np.split(values, ends)
    tables = Memory([_move_column(plan, name, *pair) for pair in zip(parts, given, strict=True)])
    if not any(map(len, tables.parts)):
        raise InputError("all missing")
    tally, units = tally_rows(tables, plan), dataset.units
    if values is None:
        check_numeric_columns(tables, tally, plan, dataset.outcome, spec.reading, {})
    if units and not plan.sampling.is_survey:
        units = tables.reduce(lambda table: Units.of(table, plan.sampling))
    return replace(dataset, tables=tables, plan=plan, tally=tally, units=units)


def _move_column(plan: Plan, name: str, table: Table, values: Array | None) -> Table:
    dense = table.numbers.dense
    if name in plan.position:
        dense = np.column_stack([dense, table.number(name) if values is None else values])
    labels = {each: table.labels[each] for each in plan.types if each in table.labels}
    others = {
        n: table.others[n] for n in plan.types if n in table.others and n not in plan.position
    }
    moved = Table(Columns(dense), plan.position, labels, others, table.lines, table.place)
    return screen_rows(moved, replace(plan, shares=False))


def _fit(dataset: Dataset, procedure: Procedure, name: str) -> Row:
    """Return the row for the dataset's last variable, which users know by this `name`."""
    spec = procedure.spec
    own, tally = dataset.plan.variables[-1], dataset.tally
    assert tally.moments is not None
    if own in tally.spellings:
        is_constant = np.count_nonzero(list(tally.spellings[own].labels.values())) < 2
    else:
        is_constant = tally.moments.low[-1] == tally.moments.high[-1]
    if is_constant:
        return Row(name, rows=tally.rows, reason=CONSTANT)
    if not dataset.plan.sampling.trials and np.count_nonzero(
        list(tally.spellings[dataset.plan.target].labels.values())
    ) < len(dataset.outcome.classes):
        return Row(name, rows=tally.rows, reason="a class of the outcome is absent from its rows")
    training = Training.of(dataset, spec.method, 1)
    _, estimate, optimum = procedure.maximise(training, covariance=True)
    layout, row = estimate.layout, Row(name, rows=tally.rows, method=estimate.method)
    at = np.flatnonzero(
        np.isin(layout.columns, layout.design.columns_of(layout.design.terms_with[own]))
    )
    count = len(at) * layout.response.predictors
    if not (count and estimate.covariance):
        why = "did not converge" if count else "collinear with the covariates"
        return row._replace(method=None, reason=why)
    if count > 1:
        (test,) = run_variable_tests(estimate, optimum, [own])
        row = row._replace(p=nan if test.p is None else test.p, df=test.df)
    else:
        term = layout.terms[at[0]].strip()
        linear = Linear(estimate, lambda theta: layout.reported(theta)[..., at], [term])
        se, p = linear.figures(optimum, spec.inference)[0][:2, 0].tolist()
        row = row._replace(estimate=float(linear.values[0]), se=se, p=p, term=term, df=1)
    return row if row.p == row.p else row._replace(reason="separated, or rests on a single cluster")
