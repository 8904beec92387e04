"""One fit for each of many columns, with shared covariates. Start reading at `scan_columns`."""

from collections.abc import Iterator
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

_CELLS = 2**19  # of the columns that are fitted together
_COLUMNS = {
    "variable": "string",
    **dict.fromkeys(("estimate", "se", "p", "q"), "float64"),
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
            read = names if candidates.matrix is None else ()
            aside = frozenset(candidates.names if read else ())
            with prepare_dataset(replace(request, candidates=read, set_aside=aside)) as dataset:
                held = replace(dataset, tables=Memory(list(dataset.tables.each(lambda t: t))))
            training = Training.of(held, request.spec.method, 1)
            _, estimate, optimum = procedure.maximise(training, covariance=False)
            assert optimum is not None
            shared = SharedCovariates.of(training, estimate, optimum, request.spec)
            for found in _scan_run(procedure, held, shared, candidates, list(names), runner):
                rows += found
                progress.report(
                    f"{len(rows):,} of {len(candidates.names):,} columns",
                    share=len(rows) / len(candidates.names),
                )
    order = {name: k for k, name in enumerate(candidates.names)}
    return sorted(rows, key=lambda row: order[row.variable]), build_equation(training, estimate)


def _scan_run(
    procedure: Procedure,
    dataset: Dataset,
    shared: SharedCovariates | None,
    candidates: Candidates,
    names: list[str],
    runner: Threads,
) -> Iterator[list[Row]]:
    """Yield the rows of these columns, a few at a time. Whatever cannot be fitted together with
    the others gets the whole of a fit's checks and remedies."""
    tables, types = list(dataset.tables.each(lambda table: table)), dataset.plan.types
    matrix = candidates.matrix and candidates.matrix.for_rows(dataset, tables)
    yield [
        Row(name, reason=dataset.left_out[name])
        for name in names
        if name in dataset.left_out and not matrix
    ]
    names = names if matrix else [name for name in names if name not in dataset.left_out]
    step = max(_CELLS // dataset.tally.rows, 1)

    def fit_some(start: int) -> list[Row]:
        some = names[start : start + step]
        numeric = some if matrix else [name for name in some if types[name].numeric]
        values = matrix.read(start, len(some)) if matrix else _stack(tables, numeric)
        found = shared.fit(numeric, values) if shared and numeric else {}
        return [
            found.get(name)
            or fit_alone(dataset, procedure, name, matrix.read(j, 1)[0] if matrix else None)
            for j, name in enumerate(some, start)
        ]

    yield from runner.run(fit_some, range(0, len(names), step))


def _stack(tables: list[Table], names: list[str]) -> Array:
    """Return these columns of all the tables, shape (columns, rows)."""
    return np.hstack(
        [np.array([t.number(n) for n in names]).reshape(-1, len(t)) for t in tables if len(t)]
    )


def build_table(rows: list[Row], outcome: str) -> Any:
    """Return the rows as an Arrow table, with their q-values and the name of the `outcome`."""
    columns = dict(zip(Row._fields, zip(*rows, strict=True), strict=True))
    columns["q"] = tuple(_adjust_p_values(np.array(columns["p"])).tolist())
    columns["reason"] = tuple(row.reason and spell(row.reason) for row in rows)
    columns["outcome"] = (outcome,) * len(rows)
    return pa.table(
        {name: pa.array(columns[name], kind, from_pandas=True) for name, kind in _COLUMNS.items()}
    )


def _adjust_p_values(p: Array) -> Array:
    """Return Benjamini and Hochberg's (1995) q-values, over the p-values that are not NaN."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    q, scaled = np.full(len(p), np.nan), p[order] * len(order) / np.arange(1, len(order) + 1)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
