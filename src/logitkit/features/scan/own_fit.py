"""The fit of one candidate alone, with all the checks and remedies of an ordinary fit.

It serves any column that the batch in `together.py` cannot, such as a category or a column that
separates the classes.
"""

from dataclasses import replace
from math import isnan, nan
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

# The reason given for a column that does not vary.
CONSTANT = "constant"


class Row(NamedTuple):
    """One candidate's result. A figure that does not exist is NaN or None.

    Attributes:
        variable: The column's name.
        estimate: Its log odds ratio, if it has just one coefficient.
        se: That estimate's standard error.
        p: The p-value of that coefficient, or of the joint test of several.
        rows: The number of rows in its fit.
        method: The estimator, such as "mle" or "firth".
        term: The coefficient's name, if there is just one.
        df: The number of coefficients that were tested.
        reason: Why there is no p-value.
    """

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
    """Return a candidate's result. `values` is None if it is a column of the dataset.

    A column that cannot be fitted does not stop the scan: the refusal becomes its `reason`.
    """
    try:
        return _fit(_add_column(dataset, procedure.spec, name, values), procedure, name)
    except InputError as error:
        return Row(name, reason=error.message)


def _add_column(dataset: Dataset, spec: Spec, name: str, values: Array | None) -> Dataset:
    """Return the rows that have the column, with it as the last term and no other candidate."""
    parts = list(dataset.tables.each(lambda table: table))
    values_by_part: list[Array | None]
    if values is None:
        column_type = dataset.plan.types[name]
        values_by_part = [None] * len(parts)
    else:
        name = f" {name}"  # the space sets it apart from any column of the data with the same name
        column_type = ColumnType()
        part_ends = np.cumsum([len(table) for table in parts])[:-1]
        values_by_part = list(np.split(values, part_ends))
    plan = _extend_plan(dataset.plan, name, column_type)
    tables = Memory(
        [
            _rebuild_table(plan, name, table, part_values)
            for table, part_values in zip(parts, values_by_part, strict=True)
        ]
    )
    if not any(map(len, tables.parts)):
        raise InputError("all missing")
    # The rows that lack the column are gone, so whatever was counted from the rows is recounted.
    tally = tally_rows(tables, plan)
    if values is None:
        check_numeric_columns(tables, tally, plan, dataset.outcome, spec.reading, {})
    units = dataset.units
    if units and not plan.sampling.is_survey:  # a survey's design keeps all its units
        units = tables.reduce(lambda table: Units.of(table, plan.sampling))
    return replace(dataset, tables=tables, plan=plan, tally=tally, units=units)


def _extend_plan(plan: Plan, name: str, column_type: ColumnType) -> Plan:
    """Return the plan with this column as its last variable and term, and with no candidates."""
    shared_types = {
        column: kind for column, kind in plan.types.items() if column not in plan.candidates
    }
    position = dict(plan.position)
    if column_type.numeric:
        position[name] = len(plan.position)
    return replace(
        plan,
        variables=[*plan.variables, name],
        terms=[*plan.terms, (Factor(name),)],
        types=shared_types | {name: column_type},
        position=position,
        candidates=frozenset(),
    )


def _rebuild_table(plan: Plan, name: str, table: Table, values: Array | None) -> Table:
    """Return one part of the rows with just the columns of the extended `plan`, and without the
    rows that lack the added one. If that is a number, it becomes the last numeric feature."""
    numbers = table.numbers
    dense = numbers.dense
    if numbers.sparse is not None:  # a scan has few covariates, so all can be stored densely
        dense = np.column_stack([numbers.column(j) for j in range(numbers.width)])
    if name in plan.position:
        dense = np.column_stack([dense, table.number(name) if values is None else values])
    rebuilt = Table(
        numbers=Columns(dense),
        position=plan.position,
        labels={column: table.labels[column] for column in plan.types if column in table.labels},
        others={
            column: table.others[column]
            for column in plan.types
            if column in table.others and column not in plan.position
        },
        lines=table.lines,
        place=table.place,
    )
    # A target of proportions was turned into counts when the rows were first screened.
    return screen_rows(rebuilt, replace(plan, shares=False))


def _fit(dataset: Dataset, procedure: Procedure, name: str) -> Row:
    """Return the row for the dataset's last variable, which users know by this `name`."""
    candidate = dataset.plan.variables[-1]
    row_count = dataset.tally.rows
    reason = _find_obstacle(dataset, candidate)
    if reason:
        return Row(name, rows=row_count, reason=reason)
    training = Training.of(dataset, procedure.spec.method, degree=1)
    _, estimate, optimum = procedure.maximise(training, covariance=True)
    layout = estimate.layout
    design_columns = layout.design.columns_of(layout.design.terms_with[candidate])
    # The layout has only the columns that were fitted, so it lacks any that are collinear.
    indexes = np.flatnonzero(np.isin(layout.columns, design_columns))
    coefficient_count = len(indexes) * layout.response.predictors
    if not coefficient_count:
        return Row(name, rows=row_count, reason="collinear with the covariates")
    if not estimate.covariance:
        return Row(name, rows=row_count, reason="did not converge")

    row = Row(name, rows=row_count, method=estimate.method)
    if coefficient_count > 1:
        (test,) = run_variable_tests(estimate, optimum, [candidate])
        row = row._replace(p=nan if test.p is None else test.p, df=test.df)
    else:
        term = layout.terms[indexes[0]].strip()  # without any space that `_add_column` put first
        coefficient = Linear(estimate, lambda theta: layout.reported(theta)[..., indexes], [term])
        figures, _ = coefficient.figures(optimum, procedure.spec.inference)
        se, p = figures[:2, 0].tolist()
        row = row._replace(estimate=float(coefficient.values[0]), se=se, p=p, term=term, df=1)
    if isnan(row.p):
        return row._replace(reason="separated, or rests on a single cluster")
    return row


def _find_obstacle(dataset: Dataset, candidate: str) -> str | None:
    """Return why the candidate cannot be fitted in the rows that have it, or None if it can."""
    tally = dataset.tally
    assert tally.moments is not None

    def count_levels(column: str) -> int:
        return int(np.count_nonzero(list(tally.spellings[column].labels.values())))

    if candidate in tally.spellings:
        is_constant = count_levels(candidate) < 2
    else:  # it is the last of the numbers
        is_constant = tally.moments.low[-1] == tally.moments.high[-1]
    if is_constant:
        return CONSTANT
    plan = dataset.plan
    if not plan.sampling.trials and count_levels(plan.target) < len(dataset.outcome.classes):
        return "a class of the outcome is absent from its rows"
    return None
