"""Which columns a scan adds, and the runs in which they are read."""

import math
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

# Unless the user sets a limit on memory, one run holds the columns from about this much of a file.
_RUN_SIZE = "256MB"


@dataclass(frozen=True)
class MatrixColumns:
    """Candidates that come in a matrix, and not as columns of the data.

    Attributes:
        values: An array or a sparse matrix by columns, shape (rows of the data, candidates).
        rows: The indexes of the rows that are fitted, or a slice of them all.
    """

    values: Any
    rows: Array | slice

    def for_rows(self, dataset: Dataset, tables: list[Table]) -> "MatrixColumns":
        """Return the same columns, for the rows that these tables have kept."""
        is_from_memory = tables[0].place == ROW
        if not is_from_memory or dataset.read != self.values.shape[0]:
            raise InputError(
                f"`each` has {format_count(self.values.shape[0], 'row')}, and must go row by row "
                "with data that is in memory. For a file, name its columns by a pattern."
            )
        rows = np.concatenate([table.lines for table in tables]) - 1  # lines count from 1
        return replace(self, rows=rows if len(rows) < dataset.read else slice(None))

    def read(self, start: int, count: int) -> Array:
        """Return `count` columns from `start`, as float64, shape (columns, rows).

        A float32 becomes its shortest decimal, as it would in a column of the data.
        """
        part = self.values[:, start : start + count]
        dense = part.toarray() if hasattr(part, "toarray") else np.ascontiguousarray(part)
        columns = dense[self.rows].T
        if columns.dtype == np.float32:
            columns = [widen(column) for column in columns]
        return np.ascontiguousarray(columns, float)


class Candidates(NamedTuple):
    """The columns that a scan adds to the model, one at a time.

    Attributes:
        names: All their names, in order.
        runs: The same names, in groups that are each read in one pass over the data.
        matrix: Their values, if they are not columns of the data.
    """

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
    with open_data(request.data, request.beside, reading, expected, whole=False) as (table, _):
        columns = list(table.names)
        file_size = table.size if is_path(request.data) else 0
    request = request.match_columns(columns)
    taken = {request.target, *request.mentioned, *request.roles, *request.sources, table.weights}
    free = [name for name in columns if name not in taken]
    if each is None:
        names = [] if request.dotted else free  # a dot in the formula takes every free column
    else:
        patterns = [clean_name(text) for text in list_texts(each)]
        names = _match(patterns, free, taken)
    if not names:
        raise InputError(
            "The formula leaves no column to scan. It names the outcome and the covariates that "
            f"every fit shares, as 'y ~ age + sex' or 'y ~ 1' do; {option('each')} names the rest."
        )
    run_count = 1 + file_size // parse_size(reading.memory or _RUN_SIZE)
    run_length = math.ceil(len(names) / run_count)
    starts = range(0, len(names), run_length)
    return Candidates(names, runs=[names[start : start + run_length] for start in starts])


def _match(patterns: list[str], free: list[str], taken: set[str | None]) -> list[str]:
    """Return the `free` columns that match any pattern, in the data's order.

    A pattern that is exactly a column's name means that column, even if it has a * or a [ in it.
    """
    free_names = set(free)
    chosen: set[str] = set()
    for pattern in patterns:
        if pattern in taken:
            raise InputError(
                f"{quote(pattern)} is in the model already, so leave it out of {option('each')}."
            )
        matches = [pattern] if pattern in free_names else match_pattern(free, pattern)
        if not matches:
            raise refuse_unknown("column", pattern, free)
        chosen.update(matches)
    return [name for name in free if name in chosen]


def _take_matrix(request: Request, each: Any) -> Candidates:
    """Return a matrix's columns as one run. If they have no names, they are x1, x2 and so on."""
    check_aligned({"the data": request.data, "each": each})
    names = list(map(str, list_column_names(each))) or [f"x{j + 1}" for j in range(each.shape[1])]
    values = _convert_to_numbers(each)
    if values is None or len(set(names)) < len(names) or not names:
        raise InputError(
            "A matrix for `each` must hold numbers, in columns with distinct names. For "
            "categories, put the columns in the data and name them."
        )
    return Candidates(names, runs=[names], matrix=MatrixColumns(values, rows=slice(None)))


def _convert_to_numbers(matrix: Any) -> Any:
    """Return an array, or a sparse matrix by columns, with NaN for each missing value. Return None
    if the matrix holds anything but numbers."""
    try:
        if is_from("pandas", matrix):
            values = matrix.to_numpy(float, na_value=np.nan)
        elif hasattr(matrix, "tocsc"):
            values = matrix.tocsc()
        elif np.ma.isMaskedArray(matrix):
            values = np.ma.filled(matrix.astype(float), np.nan)
        else:
            values = np.asarray(matrix)
    except (TypeError, ValueError):
        return None
    is_numeric = values.dtype.kind in "biuf"  # boolean, integer, unsigned or float
    return values if is_numeric else None
