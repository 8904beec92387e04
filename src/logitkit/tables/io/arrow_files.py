"""Arrow's files, whose cells come with types, and that are read in parts: Parquet and Feather."""

import json
from collections.abc import Iterable, Iterator, Sequence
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

# The first rows, in which the length of a column's lists is looked for.
_HEAD = 1_000
# The bytes of memory that a fit is estimated to take for each byte of a Feather file,
_MEMORY_PER_FEATHER_BYTE = 8
# and for each byte of a Parquet file's decoded rows.
_MEMORY_PER_PARQUET_BYTE = 4
# A decoded cell is assumed to take at least the bytes of a float64.
_CELL_BYTES = 8
# The bytes that the Parquet reader buffers, in place of loading a whole column of a row group.
_BUFFER_BYTES = 2**16


def find_declared_orders(schema: Any) -> set[str]:
    """Return the columns whose dictionary was written from a pandas category or an R factor."""
    if b"r" in (schema.metadata or {}):  # the file was written by R
        return set(schema.names)
    columns = (schema.pandas_metadata or {}).get("columns", [])
    declared = {
        column["field_name"] for column in columns if column["pandas_type"] == "categorical"
    }
    # A tibble's file has no metadata. But R gives a factor the narrowest codes that will do, while
    # a dictionary that only packs text has codes of 32 bits.
    for field in schema:
        if pa.types.is_dictionary(field.type) and field.type.index_type in (pa.int8(), pa.int16()):
            declared.add(field.name)
    return declared


def _convert_column(column: Any, field: Any, in_order: bool) -> Cells:
    """Return a column's cells. Until pandas is imported, its periods are annotated integers."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period" and pa.types.is_integer(
        field.type
    ):
        return convert_periods(column, json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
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
    """Return the columns to read, with those of a pandas index first.

    pandas stores its index last, where a target would be looked for. An index with no name of its
    own, which is stored as __index_level_0__, is left out.
    """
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
    head = next(batches, empty)
    stored = _list_stored(empty.schema)
    names = resolve_column_names(stored, file.options)
    place = "row {}" + file.suffix

    def pieces() -> Iterator[Piece]:
        first = 1
        for batch in chain([head], batches):
            rows_per_part = max(file.part_size * len(batch) // max(batch.nbytes, 1), 1)
            for start in range(0, len(batch) or 1, rows_per_part):
                rows = batch.slice(start, rows_per_part).select(stored)
                yield partial(convert_arrow_table, rows, names, first + start, place)
            first += len(batch)

    first_rows = convert_arrow_table(head.slice(0, _HEAD).select(stored), names, 1, place)
    return Input(
        names=names,
        pieces=pieces(),
        size=_MEMORY_PER_FEATHER_BYTE * file.unpacked_size,
        written=map_original_names(stored),
        vectors=measure_vectors(first_rows.columns),
    )


def open_parquet(file: File, whole_groups: bool) -> Input:
    """Return the table in a Parquet file. With `whole_groups`, each piece reads its own row group,
    as a cluster's workers must."""
    parquet = _open_reader(file)
    schema = parquet.schema_arrow
    metadata = parquet.metadata
    stored = _list_stored(schema)
    names = resolve_column_names(stored, file.options)
    place = "row {}" + file.suffix
    groups = [metadata.row_group(k) for k in range(metadata.num_row_groups)]
    # Parquet's encodings can store a cell in far fewer bytes than it takes in memory.
    encoded_size = sum(group.total_byte_size for group in groups)
    size = max(encoded_size, _CELL_BYTES * len(names) * metadata.num_rows)

    def pieces_by_group() -> Iterator[Piece]:
        first = 1
        for k, group in enumerate(groups):
            yield partial(
                _read_row_group, file, group=k, stored=stored, names=names, first=first, place=place
            )
            first += group.num_rows

    def pieces_by_batch() -> Iterator[Piece]:
        first = 1
        rows_per_part = max(file.part_size * metadata.num_rows // max(size, 1), 1)
        try:
            for k in range(len(groups)):
                for batch in parquet.iter_batches(rows_per_part, [k], stored, use_threads=False):
                    yield partial(convert_arrow_table, batch.select(stored), names, first, place)
                    first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise file.unreadable(error, "Parquet") from error

    pieces: Iterable[Piece] = pieces_by_group() if whole_groups else pieces_by_batch()
    if not metadata.num_rows:
        empty = schema.empty_table().select(stored)
        pieces = [partial(convert_arrow_table, empty, names, 1, place)]
    return Input(
        names=names,
        pieces=pieces,
        size=_MEMORY_PER_PARQUET_BYTE * size,
        written=map_original_names(stored),
        vectors=_measure_parquet_vectors(parquet, schema, stored, names),
    )


def _measure_parquet_vectors(
    parquet: Any, schema: Any, stored: list[str], names: list[str]
) -> dict[str, int]:
    """Return the length of the lists in each column of lists of numbers, from the first rows."""
    list_columns = {
        stored_name: name
        for stored_name, name in zip(stored, names, strict=True)
        if holds_numbers(schema.field(stored_name).type)
    }
    if not list_columns:
        return {}
    head = next(parquet.iter_batches(_HEAD, columns=list(list_columns)), None)
    if not head:
        return {}
    return measure_vectors(
        {name: from_arrow(head[stored_name]) for stored_name, name in list_columns.items()}
    )


def _open_reader(file: File) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(
            file.seekable(),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error


def _read_row_group(
    file: File, group: int, stored: list[str], names: list[str], first: int, place: str
) -> Part:
    """Return one row group as a part, opening the file anew, as a worker must.

    `first` is the number of its first row. The part does not keep the Arrow table that it came as.
    """
    try:
        table = _open_reader(file).read_row_group(group, stored, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error
    return replace(convert_arrow_table(table.select(stored), names, first, place), original=None)
