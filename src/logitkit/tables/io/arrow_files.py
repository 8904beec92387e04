"""Arrow's files, whose cells come with types, and that are read in parts: Parquet and Feather."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.tables.io.cells import Cells, Input, Part, Piece, convert_periods, from_arrow
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import map_original_names, resolve_column_names
from logitkit.tables.io.vectors import holds_numbers, measure_vectors

_HEAD = 1_000  # rows in which the length of a column's lists is looked for


def find_declared_orders(schema: Any) -> set[str]:
    """Return the columns whose dictionary was written from a pandas category or an R factor."""
    if b"r" in (schema.metadata or {}):
        return set(schema.names)
    columns = (schema.pandas_metadata or {}).get("columns", [])
    declared = {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    # A tibble's file has no metadata. But R gives a factor the narrowest codes that will do, while
    # a dictionary that only packs text has codes of 32 bits.
    dictionaries = (field for field in schema if pa.types.is_dictionary(field.type))
    return declared | {f.name for f in dictionaries if f.type.index_type in (pa.int8(), pa.int16())}


def _convert_column(column: Any, field: Any, in_order: bool) -> Cells:
    """Return a column's cells. Until pandas is imported, its periods are annotated integers."""
    about = field.metadata or {}
    if about.get(b"ARROW:extension:name") == b"pandas.period" and pa.types.is_integer(field.type):
        return convert_periods(column, json.loads(about[b"ARROW:extension:metadata"])["freq"])
    return from_arrow(column, in_order)


def convert_arrow_table(table: Any, names: Sequence[str], first: int, place: str) -> Part:
    """Return an Arrow table or batch as a part whose first row has the number `first`."""
    in_order = find_declared_orders(table.schema)
    columns = {
        name: _convert_column(column, field, field.name in in_order)
        for name, field, column in zip(names, table.schema, table.columns, strict=True)
    }
    return Part(columns, np.arange(first, first + len(table)), place, original=table)


def _list_stored(schema: Any) -> list[str]:
    """Return the columns to read. pandas puts its index last, where a target is looked for."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    stored = [name for name in schema.names if name not in index or not name.startswith("__")]
    return sorted(stored, key=lambda name: name not in index)


def open_feather(file: File) -> Input:
    """Return the table in an Arrow IPC file or stream."""

    def read_batches() -> Iterator[Any]:
        """Yield an empty batch, for its schema, and then the rows."""
        try:
            with file.open() as stream:
                is_file = stream.read(6) == b"ARROW1"
                stream.seek(0)
                if is_file:
                    reader = pa.ipc.open_file(file.seekable())
                    batches = map(reader.get_batch, range(reader.num_record_batches))
                else:
                    reader = batches = pa.ipc.open_stream(stream)
                yield reader.schema.empty_table()
                yield from batches
        except (pa.ArrowException, OSError) as error:
            raise file.unreadable(error, "Feather") from error

    batches = read_batches()
    empty = next(batches)
    stored, head = _list_stored(empty.schema), next(batches, empty)
    names, place = resolve_column_names(stored, file.options), "row {}" + file.suffix

    def pieces() -> Iterator[Piece]:
        first = 1
        for batch in chain([head], batches):
            step = max(file.part_size * len(batch) // max(batch.nbytes, 1), 1)
            for start in range(0, len(batch) or 1, step):
                rows = batch.slice(start, step).select(stored)
                yield partial(convert_arrow_table, rows, names, first + start, place)
            first += len(batch)

    vectors = measure_vectors(
        convert_arrow_table(head.slice(0, _HEAD).select(stored), names, 1, place).columns
    )
    return Input(
        names, pieces(), 8 * file.unpacked_size, written=map_original_names(stored), vectors=vectors
    )


def open_parquet(file: File, whole_groups: bool) -> Input:
    """Return the table in a Parquet file. With `whole_groups`, each piece reads its own row group,
    as a cluster's workers must."""
    parquet = _open_reader(file)
    schema, shape = parquet.schema_arrow, parquet.metadata
    stored = _list_stored(schema)
    names, place = resolve_column_names(stored, file.options), "row {}" + file.suffix
    groups = [shape.row_group(k) for k in range(shape.num_row_groups)]
    size = max(sum(group.total_byte_size for group in groups), 8 * len(names) * shape.num_rows)

    def pieces() -> Iterator[Piece]:
        first = 1
        if whole_groups:
            for k, group in enumerate(groups):
                yield partial(_read_row_group, file, k, stored, names, first, place)
                first += group.num_rows
            return
        rows = max(file.part_size * shape.num_rows // max(size, 1), 1)
        try:
            for k in range(len(groups)):
                for batch in parquet.iter_batches(rows, [k], stored, use_threads=False):
                    yield partial(convert_arrow_table, batch.select(stored), names, first, place)
                    first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise file.unreadable(error, "Parquet") from error

    empty = partial(convert_arrow_table, schema.empty_table().select(stored), names, 1, place)
    lists = {
        s: name
        for s, name in zip(stored, names, strict=True)
        if holds_numbers(schema.field(s).type)
    }
    head = next(parquet.iter_batches(_HEAD, columns=list(lists)), None) if lists else None
    vectors = measure_vectors(
        {name: from_arrow(head[s]) for s, name in lists.items()} if head else {}
    )
    every = pieces() if shape.num_rows else [empty]
    return Input(names, every, 4 * size, written=map_original_names(stored), vectors=vectors)


def _open_reader(file: File) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(
            file.seekable(), buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error


def _read_row_group(
    file: File, k: int, stored: list[str], names: list[str], first: int, place: str
) -> Part:
    try:
        table = _open_reader(file).read_row_group(k, stored, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error
    return replace(convert_arrow_table(table.select(stored), names, first, place), original=None)
