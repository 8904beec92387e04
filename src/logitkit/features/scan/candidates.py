"""Which columns a scan adds, and the runs in which they are read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import filter as match_pattern
from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.decimals import widen
from logitkit.errors import InputError, format_count, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.request import Request
from logitkit.options.values import clean_name, list_texts, parse_size
from logitkit.tables.io.arrays import ROW, check_aligned, is_from, list_column_names
from logitkit.tables.io.layout import Expected
from logitkit.tables.loading import is_path, open_data
from logitkit.tables.table import Table

_RUN = "256MB"  # of a file, whose columns are held at once


@dataclass(frozen=True)
class MatrixColumns:
    """Numbers that are given apart from the data, with the `rows` of them that are fitted."""

    values: Any
    rows: Array | slice

    def for_rows(self, dataset: Dataset, tables: list[Table]) -> "MatrixColumns":
        """Return the same columns, for the rows that these tables have kept."""
        if tables[0].place != ROW or dataset.read != self.values.shape[0]:
            raise InputError(
                f"`each` has {format_count(self.values.shape[0], 'row')}, and must go row by row "
                "with data that is in memory. For a file, name its columns by a pattern."
            )
        rows = np.concatenate([table.lines for table in tables]) - 1
        return replace(self, rows=rows if len(rows) < dataset.read else slice(None))

    def read(self, start: int, count: int) -> Array:
        """Return some of the columns, shape (columns, rows)."""
        part = self.values[:, start : start + count]
        part = (part.toarray() if hasattr(part, "toarray") else np.ascontiguousarray(part))[
            self.rows
        ].T
        return np.ascontiguousarray(
            [*map(widen, part)] if part.dtype == np.float32 else part, float
        )


class Candidates(NamedTuple):
    """All the `names`, and the `runs` of them that are read at once."""

    names: list[str]
    runs: list[Sequence[str]]
    matrix: MatrixColumns | None = None


def choose_candidates(request: Request, each: Any) -> Candidates:
    """Return the columns that `each` holds or matches; with None, all that have no other role."""
    if len(getattr(each, "shape", ())) == 2:
        return _take_matrix(request, each)
    if request.is_from_standard_input:
        raise InputError("A scan reads its data more than once, so save it to a file first.")
    reading = request.spec.reading
    expected = Expected([*filter(None, [request.target]), *request.mentioned])
    with open_data(request.data, request.beside, reading, expected, False) as (table, _):
        columns, size = list(table.names), table.size if is_path(request.data) else 0
    request = request.match_columns(columns)
    taken = {request.target, *request.mentioned, *request.roles, *request.sources, table.weights}
    free = [name for name in columns if name not in taken]
    names = free if each is None else _match(list(map(clean_name, list_texts(each))), free, taken)
    if not names or (each is None and request.dotted):
        raise InputError(
            "The formula leaves no column to scan. It names the outcome and the covariates that "
            f"every fit shares, as 'y ~ age + sex' or 'y ~ 1' do; {option('each')} names the rest."
        )
    step = -(-len(names) // (1 + size // parse_size(reading.memory or _RUN)))
    return Candidates(names, [names[start : start + step] for start in range(0, len(names), step)])


def _match(patterns: list[str], free: list[str], taken: set[str | None]) -> list[str]:
    known, chosen = set(free), set[str]()
    for pattern in patterns:
        if pattern in taken:
            raise InputError(
                f"{quote(pattern)} is in the model already, so leave it out of {option('each')}."
            )
        if not (found := [pattern] if pattern in known else match_pattern(free, pattern)):
            raise refuse_unknown("column", pattern, free)
        chosen.update(found)
    return [name for name in free if name in chosen]


def _take_matrix(request: Request, each: Any) -> Candidates:
    check_aligned({"the data": request.data, "each": each})
    names = list(map(str, list_column_names(each))) or [f"x{j + 1}" for j in range(each.shape[1])]
    try:
        if is_from("pandas", each):
            each = each.to_numpy(float, na_value=np.nan)
        values = each.tocsc() if hasattr(each, "tocsc") else np.asarray(each)
        values = np.ma.filled(each.astype(float), np.nan) if np.ma.isMaskedArray(each) else values
    except (TypeError, ValueError):
        values = np.array("")
    if values.dtype.kind not in "biuf" or len(set(names)) < len(names) or not names:
        raise InputError(
            "A matrix for `each` must hold numbers, in columns with distinct names. For "
            "categories, put the columns in the data and name them."
        )
    return Candidates(names, [names], MatrixColumns(values, slice(None)))
