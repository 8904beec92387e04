"""One fit for each of many columns, with shared covariates. Start reading at `scan_columns`.

The candidate columns are read in runs that fit in memory. For each run, the model is fitted with
the covariates alone. Numeric candidates are then fitted in batches that start from that fit
(`together.py`), and any others one at a time (`own_fit.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit import progress
from logitkit.engine.blocks.memory import Memory, Threads, start_threads
from logitkit.engine.linalg import Array
from logitkit.features.scan.candidates import Candidates, choose_candidates
from logitkit.features.scan.own_fit import Row, fit_alone
from logitkit.features.scan.together import SharedCovariates
from logitkit.inference.procedure import Procedure
from logitkit.messages import spell
from logitkit.model.equation import Equation
from logitkit.model.fitting.equation import build_equation
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.reading import prepare_dataset
from logitkit.model.preparation.request import Request
from logitkit.model.preparation.training import Training
from logitkit.tables.table import Table

# The most values, rows times columns, in a batch of candidates that are fitted together.
_BATCH_CELLS = 2**19

# The columns of a scan's table, in order, with their Arrow types.
_COLUMNS = {
    "variable": "string",
    "estimate": "float64",
    "se": "float64",
    "p": "float64",
    "q": "float64",
    "rows": "int64",
    "method": "string",
    "term": "string",
    "df": "int64",
    "reason": "string",
    "outcome": "string",
}


def scan_columns(request: Request, procedure: Procedure, each: Any) -> tuple[list[Row], Equation]:
    """Return a row for each of the columns that `each` names or holds, in their order; and the
    equation of the model without any of them."""
    rows: list[Row] = []
    candidates = choose_candidates(request, each)
    with progress.stage("scan"), start_threads(request.spec.reading.threads) as runner:
        for names in candidates.runs:
            dataset = _read_run(request, candidates, names)
            training = Training.of(dataset, request.spec.method, degree=1)
            _, estimate, optimum = procedure.maximise(training, covariance=False)
            assert optimum is not None
            shared = SharedCovariates.of(training, estimate, optimum, request.spec)
            batches = _scan_run(
                procedure,
                dataset,
                shared=shared,
                candidates=candidates,
                names=list(names),
                runner=runner,
            )
            for batch in batches:
                rows += batch
                progress.report(
                    f"{len(rows):,} of {len(candidates.names):,} columns",
                    share=len(rows) / len(candidates.names),
                )
    order = {name: index for index, name in enumerate(candidates.names)}
    return sorted(rows, key=lambda row: order[row.variable]), build_equation(training, estimate)


def _read_run(request: Request, candidates: Candidates, names: Sequence[str]) -> Dataset:
    """Return the rows in memory, with the covariates and with the candidates of this run.

    Candidates that come in a matrix are not in the data, so only the covariates are read.
    """
    if candidates.matrix is None:
        # Every run's candidates are set aside, so that a dot in the formula stands for none.
        request = replace(request, candidates=names, set_aside=frozenset(candidates.names))
    else:
        request = replace(request, candidates=(), set_aside=frozenset())
    with prepare_dataset(request) as dataset:
        return replace(dataset, tables=Memory(list(dataset.tables.each(lambda table: table))))


def _scan_run(
    procedure: Procedure,
    dataset: Dataset,
    shared: SharedCovariates | None,
    candidates: Candidates,
    names: list[str],
    runner: Threads,
) -> Iterator[list[Row]]:
    """Yield the results for the columns with these `names`, a batch at a time.

    A column that the `shared` fit cannot serve is fitted alone, with every check and remedy.
    """
    tables = list(dataset.tables.each(lambda table: table))
    types = dataset.plan.types
    matrix = None
    if candidates.matrix:
        matrix = candidates.matrix.for_rows(dataset, tables)
    else:
        left_out = dataset.left_out  # by name, why the reader could not use a column
        yield [Row(name, reason=left_out[name]) for name in names if name in left_out]
        names = [name for name in names if name not in left_out]
    batch_size = max(_BATCH_CELLS // dataset.tally.rows, 1)

    def fit_batch(start: int) -> list[Row]:
        batch = names[start : start + batch_size]
        if matrix:
            numeric = batch
            values = matrix.read(start, len(batch))
        else:
            numeric = [name for name in batch if types[name].numeric]
            values = _stack(tables, numeric)
        results = shared.fit(numeric, values) if shared and numeric else {}
        for index, name in enumerate(batch, start):
            if name not in results:
                # The column is read again, because the shared fit overwrites `values`.
                column = matrix.read(index, 1)[0] if matrix else None
                results[name] = fit_alone(dataset, procedure, name, column)
        return [results[name] for name in batch]

    yield from runner.run(fit_batch, range(0, len(names), batch_size))


def _stack(tables: list[Table], names: list[str]) -> Array:
    """Return these columns of all the tables, shape (columns, rows)."""
    parts = [
        # The reshaping gives two dimensions even if there are no names.
        np.array([table.number(name) for name in names]).reshape(-1, len(table))
        for table in tables
        if len(table)
    ]
    return np.hstack(parts)


def build_table(rows: list[Row], outcome: str) -> Any:
    """Return the rows as an Arrow table, with their q-values and the name of the `outcome`."""
    columns = dict(zip(Row._fields, zip(*rows, strict=True), strict=True))
    columns["q"] = tuple(_adjust_p_values(np.array(columns["p"])).tolist())
    columns["reason"] = tuple(row.reason and spell(row.reason) for row in rows)
    columns["outcome"] = (outcome,) * len(rows)
    # `from_pandas` turns NaN into null.
    return pa.table(
        {name: pa.array(columns[name], kind, from_pandas=True) for name, kind in _COLUMNS.items()}
    )


def _adjust_p_values(p: Array) -> Array:
    """Return Benjamini and Hochberg's (1995) q-values, over the m p-values that are not NaN.

    With those in rising order, the q-value of the ith is the least of m·pⱼ/j over all j ≥ i.
    """
    test_count = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:test_count]  # NaN sorts last
    scaled = p[order] * test_count / np.arange(1, test_count + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
