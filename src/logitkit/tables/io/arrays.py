"""Data that is in memory already: arrays, sparse matrices and data frames."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.csr import Csr
from logitkit.errors import InputError, format_count, quote
from logitkit.options import Reading
from logitkit.tables.io.arrow_files import find_declared_orders
from logitkit.tables.io.cells import Cells, Input, Part, from_arrow, from_numpy, from_objects
from logitkit.tables.io.layout import Expected, make_default_names, resolve_column_names
from logitkit.tables.io.names import join_names
from logitkit.tables.io.vectors import measure_vectors

# The template for the location of a row in memory.
ROW = "row {}"
# A table with up to this many cells is one part.
_MOST_CELLS_UNSPLIT = 600_000
# A larger one is halved, and halved again until its parts have fewer cells than this,
_CELLS_PER_PART = 3_200_000
# but no part has fewer rows than this.
_FEWEST_ROWS_PER_PART = 1000
# A sparse matrix has 32-bit indices, which take half the memory, if its sizes are within this.
_LARGEST_INT32 = 2**31 - 1


def is_from(library: str, data: object) -> bool:
    """Return whether the data's class, or a base of it, is a library's, without importing that."""
    return any(kind.__module__.startswith(library) for kind in type(data).__mro__)


def get_pandas_index(data: Any) -> Any:
    """Return the index of a pandas frame or series, and None for other data."""
    return data.index if is_from("pandas", data) and hasattr(data, "index") else None


def _is_list_of_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, Mapping) for row in data)


def list_column_names(data: Any) -> list[Any]:
    """Return the column names of a frame, a dict or records, and an empty list for other data."""
    # Attributes are looked up on the type, as a pandas frame has one for each of its columns.
    if hasattr(type(data), "collect_schema"):  # Polars
        return list(data.collect_schema())
    if _is_list_of_records(data):  # any of which may lack some keys
        return list(dict.fromkeys(key for row in data for key in row))
    if isinstance(data, np.ndarray):  # only a structured one has names
        return list(data.dtype.names or ())
    if hasattr(type(data), "column_names"):  # Arrow
        return list(data.column_names)
    return list(data if isinstance(data, Mapping) else getattr(data, "columns", ()))


def open_object(
    data: Any, beside: Mapping[str, Any], options: Reading, expected: Expected, whole: bool
) -> tuple[Part, Sequence[str]]:
    """Return all the rows as one part, and the names of its matrix's columns.

    `beside` has columns given apart, such as y. With `whole`, an array stays one matrix.
    """
    data = _as_named_columns(data, expected)
    if isinstance(data, Mapping):
        check_aligned({**data, **beside})
        return _open_mapping(data, beside, options, expected)
    check_aligned({"the data": data, **beside})
    if hasattr(type(data), "to_frame"):  # a series
        data = data.to_frame()
    if hasattr(type(data), "columns"):
        return _open_frame(data, beside, options, expected)
    return _open_array(data, beside, options, expected, whole)


def _open_mapping(
    data: Mapping[Any, Any], beside: Mapping[str, Any], options: Reading, expected: Expected
) -> tuple[Part, Sequence[str]]:
    """Open a dict of columns, in which a single value is a column of one row."""
    values = [
        value if isinstance(value, list) or np.ndim(value) else [value] for value in data.values()
    ]
    names = resolve_column_names(list(data), options, expected)
    return _open_columns(dict(zip(names, map(convert_column, values), strict=True)), beside)


def _open_array(
    data: Any, beside: Mapping[str, Any], options: Reading, expected: Expected, whole: bool
) -> tuple[Part, Sequence[str]]:
    """Open a sparse matrix, or anything that NumPy can make an array of.

    A sparse matrix always stays whole. An array can do so only if it has numbers and no mask.
    """
    sparse = hasattr(data, "tocsr")
    array = data if sparse else _as_array(data)
    if array.ndim == 1 and not sparse:
        # It is one row to score if a fitted model needs several columns, and otherwise one feature.
        one_row = expected.orders and len(expected.orders[-1]) > 1
        array = array[None] if one_row else array[:, None]
    if array.ndim != 2 or array.dtype.kind == "c":
        raise InputError(
            "The data must be a path, a data frame, or an array of real numbers with rows and "
            f"columns, not {type(data).__name__} of shape {array.shape} and type {array.dtype}."
        )
    width = array.shape[1]
    if width > limits.TERMS:
        raise InputError(f"The matrix has {width:,} columns; the limit is {limits.TERMS:,}.")
    names: Sequence[str]
    if options.names:
        names = resolve_column_names([""] * width, options, most=limits.TERMS)
    else:
        names = make_default_names(width, expected)
    if sparse or (whole and array.dtype.kind in "biuf" and not np.ma.isMaskedArray(array)):
        lines = np.arange(1, array.shape[0] + 1)
        extra_columns = _convert_extra_columns(beside, len(lines), names)
        return Part(extra_columns, lines, ROW, matrix=as_columns(array)), names
    # Booleans become 0 and 1, as in a whole matrix. A column of them would be read as labels.
    array = array.astype(np.uint8) if array.dtype.kind == "b" else array
    return _open_columns({name: from_numpy(array[:, j]) for j, name in enumerate(names)}, beside)


def _as_named_columns(data: Any, expected: Expected) -> Any:
    """Return records, or one row of a pandas frame, as a dict of columns, and Arrow batches as a
    table. Other data is returned unchanged."""
    if _is_list_of_records(data):
        keys = list_column_names(data)
        return {key: np.array([row.get(key) for row in data], object) for key in keys}
    if isinstance(data, pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if is_from("pandas", data) and data.ndim == 1 and expected.orders:
        is_row = set(expected.needed) <= set(data.index)
        return dict(zip(data.index, data.array, strict=True)) if is_row else data
    return data


def _as_array(data: Any) -> Array:
    try:
        array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    except ValueError:
        raise InputError("The rows of the data are not all of one length.") from None
    return array


def convert_column(values: Any) -> Cells:
    """Return the cells of a series, an array or a list.

    Data with several values in each row becomes a nested column.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow(values)
    if hasattr(values, "to_frame") or hasattr(values, "columns"):
        frame = values if hasattr(values, "columns") else values.to_frame()
        columns = _convert_frame(frame)
        if len(columns) == 1:
            return next(iter(columns.values()))
    if isinstance(values, list) and values and isinstance(values[0], list | np.ndarray):
        return from_objects(values) if len(values[0]) > 1 else convert_column(_as_array(values))
    array = _as_array(values)
    if array.ndim == 2 and array.shape[1] > 1:
        return from_arrow(pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1]))
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"A column must have one value for each row, not shape {array.shape}.")
    return from_numpy(array.reshape(-1))


def _convert_frame(frame: Any) -> dict[Any, Cells]:
    """Return the cells of each column of any frame that narwhals knows, computing a lazy one."""
    import narwhals

    try:
        wrapped = narwhals.from_native(frame)
    except TypeError:
        raise InputError(f"{type(frame).__name__} is not a kind of table that is known.") from None
    wrapped = wrapped.collect() if isinstance(wrapped, narwhals.LazyFrame) else wrapped
    in_order = find_declared_orders(frame.schema) if isinstance(frame, pa.Table) else set()
    return {
        series.name: _convert_series(series, series.name in in_order)
        for series in wrapped.iter_columns()
    }


def _convert_series(series: Any, in_order: bool) -> Cells:
    """Return the cells of a narwhals series. The order of pandas' categories is kept, as its user
    can see it and may have chosen it."""
    import narwhals

    native = series.to_native()
    dtype = series.dtype
    if dtype == narwhals.Float64:
        return from_numpy(series.to_numpy())
    if dtype in (narwhals.Categorical, narwhals.Enum) and is_from("pandas", native):
        in_order = hasattr(native, "cat")  # which a column that holds Arrow's dictionary lacks
        if in_order and native.cat.categories.dtype.kind == "O":  # as pd.cut's intervals are
            series = narwhals.from_native(native.cat.rename_categories(str), series_only=True)
    elif dtype == narwhals.Categorical and is_from("polars", native):
        # Only an Enum has a chosen order in Polars, so these levels are encoded afresh.
        return from_arrow(series.cast(narwhals.String).to_arrow().dictionary_encode())
    if not (dtype == narwhals.Object and is_from("polars", native)):  # Arrow would get addresses
        with suppress(pa.ArrowException, TypeError, OverflowError):  # objects of several types
            cells = from_arrow(series.to_arrow(), in_order or dtype == narwhals.Enum)
            ranked = dtype == narwhals.Enum and cells.kind == "category"
            return replace(cells, kind="ordered") if ranked else cells
    pairs = zip(series.is_null().to_list(), series.to_list(), strict=True)
    return from_objects([None if missing else value for missing, value in pairs])


def _open_frame(
    frame: Any, beside: Mapping[str, Any], options: Reading, expected: Expected
) -> tuple[Part, Sequence[str]]:
    names = resolve_column_names(list_column_names(frame), options, expected)
    if len(set(list_column_names(frame))) < len(names):  # narwhals takes no duplicates
        is_pandas = is_from("pandas", frame)
        frame = frame.set_axis(names, axis=1) if is_pandas else frame.rename_columns(names)
    columns = dict(zip(names, _convert_frame(frame).values(), strict=True))
    return _open_columns(columns, beside)


def check_aligned(data_by_name: Mapping[str, Any], strictly: bool = False) -> None:
    """Refuse pandas indexes that share labels but are not equal, as rows pair by position.

    Indexes with no label in common say nothing of each other, unless checked `strictly`.
    """
    indexed = [
        (name, values.index)
        for name, values in data_by_name.items()
        if is_from("pandas", values) and hasattr(values, "index")
    ]
    for (first_name, first_index), (other_name, other_index) in combinations(
        _drop_equal_indexes(indexed), 2
    ):
        if strictly or (
            first_index.nlevels == other_index.nlevels and other_index.isin(first_index).any()
        ):
            raise InputError(
                f"The index of {quote(str(other_name))} is not that of {quote(str(first_name))}: "
                "it has other rows, or the same in another order. Align them first, as with "
                "y.loc[X.index], or pass y.to_numpy() to pair them by position."
            )


def _drop_equal_indexes(indexed: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Return the named indexes without any that equals an earlier one."""
    distinct: list[tuple[str, Any]] = []
    for name, index in indexed:
        if not any(index.equals(known) for _, known in distinct):
            distinct.append((name, index))
    return distinct


def _count_rows(cells: Cells) -> int:
    return len(cells.codes if cells.numbers is None else cells.numbers)  # type: ignore[arg-type]


def _convert_extra_columns(
    beside: Mapping[str, Any], rows: int, taken: Collection[str]
) -> dict[str, Cells]:
    """Return the cells of the columns given apart. `taken` has the names of the data's columns."""
    for name in beside:
        if name in taken:
            raise InputError(
                f"The data has a column {quote(name)}, and {name} is also given apart. Every "
                "column of the data is used, so drop or rename that one."
            )
    columns = {name: convert_column(values) for name, values in beside.items()}
    for name, cells in columns.items():
        if cells.kind == "nested":
            raise InputError(f"{quote(name)} must have one value for each row, not a list of them.")
    return _check_lengths(columns, rows)


def _check_lengths(columns: dict[str, Cells], rows: int) -> dict[str, Cells]:
    """Return the columns, refusing any that does not have this many rows."""
    for name, cells in columns.items():
        if _count_rows(cells) != rows:
            raise InputError(
                f"{quote(name)} has {format_count(_count_rows(cells), 'value')}, but the data has "
                f"{format_count(rows, 'row')}. Give one value for each row."
            )
    return columns


def _open_columns(
    columns: dict[str, Cells], beside: Mapping[str, Any]
) -> tuple[Part, Sequence[str]]:
    """Return these columns and those given apart as one part. It has no matrix, so no features."""
    if not columns and not beside:
        raise InputError("The table is empty: it has no columns.")
    if columns:
        rows = _count_rows(next(iter(columns.values())))
    else:
        rows = _count_rows(convert_column(next(iter(beside.values()))))
    columns = _check_lengths(columns, rows) | _convert_extra_columns(beside, rows, columns)
    return Part(columns, np.arange(1, rows + 1), ROW), []


def as_columns(matrix: Any) -> Columns:
    """Return a dense or sparse matrix as `Columns`. Dense floats are shared, never copied."""
    if not hasattr(matrix, "tocsr"):
        exact = matrix.dtype in (np.float32, np.float64) and matrix.dtype.isnative
        return Columns(matrix if exact else matrix.astype(float))
    import scipy.sparse

    try:
        sparse = scipy.sparse.csr_array(matrix, dtype=float)
        sparse.check_format(full_check=True)  # the kernels go wherever the indices point
    except ValueError as error:
        raise InputError(f"The sparse matrix is damaged: {error}.") from None
    sparse.indptr, sparse.indices, sparse.data, _ = Csr.of(sparse)  # contiguous and aligned
    if max(sparse.nnz, *sparse.shape) <= _LARGEST_INT32:
        sparse.indices, sparse.indptr = scipy.sparse.safely_cast_index_arrays(sparse)
    if not sparse.has_canonical_format:
        sparse = sparse.tocsc().tocsr()  # a sorted copy, in half the time of sorting
        sparse.sum_duplicates()
    return Columns(np.empty((sparse.shape[0], 0)), sparse)


def split_into_parts(whole: Part, features: Sequence[str]) -> Input:
    """Return a table of these rows, in parts. `features` names the columns of their matrix."""
    rows = len(whole.lines)
    cells = whole.matrix.size if whole.matrix else rows * len(whole.columns)
    slices = split_row_ranges(rows, cells)
    pieces = [partial(whole.take, part) for part in slices] if len(slices) > 1 else [lambda: whole]
    return Input(
        names=join_names([], features, [*whole.columns]),
        pieces=pieces,
        features=features,
        vectors=measure_vectors(whole.columns),
        sparse=whole.matrix is not None and whole.matrix.sparse is not None,
    )


def split_row_ranges(rows: int, cells: int) -> list[slice]:
    """Return the rows of each part. Parts depend on size alone, so that the number of threads
    cannot change a result."""
    parts = 1 if cells <= _MOST_CELLS_UNSPLIT else 2
    while cells >= parts * _CELLS_PER_PART:
        parts *= 2
    parts = min(parts, max(rows // _FEWEST_ROWS_PER_PART, 1))
    return [slice(rows * k // parts, rows * (k + 1) // parts) for k in range(parts)]
