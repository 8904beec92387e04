"""Files whose cells come with types, and that are read in parts: Parquet and JSON Lines."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from logitkit import limits
from logitkit.errors import InputError
from logitkit.tables.cells import Input, Part, Piece, from_arrow, from_objects, where
from logitkit.tables.layout import checked_names, untidy
from logitkit.tables.request import File


def arrow_part(table: Any, names: Sequence[str], first: int, place: str) -> Part:
    """From an Arrow table or batch whose first row has the number `first`."""
    columns = {name: from_arrow(column) for name, column in zip(names, table.columns, strict=True)}
    return Part(columns, np.arange(first, first + len(table)), place, original=table)


def open_parquet(file: File, whole_groups: bool) -> Input:
    """`whole_groups` makes each piece read its own row group, as a cluster's workers must."""
    parquet = _parquet(file)
    schema, shape = parquet.schema_arrow, parquet.metadata
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    stored = [name for name in schema.names if name not in index or not name.startswith("__")]
    stored.sort(key=lambda name: name not in index)  # pandas puts its index last, as a target is
    names, place = checked_names(stored, file.options), "row {}" + file.suffix
    groups = [shape.row_group(k) for k in range(shape.num_row_groups)]
    size = max(sum(group.total_byte_size for group in groups), 8 * len(names) * shape.num_rows)

    def pieces() -> Iterator[Piece]:
        first = 1
        if whole_groups:
            for k, group in enumerate(groups):
                yield partial(_row_group, file, k, stored, names, first, place)
                first += group.num_rows
            return
        rows = max(file.part_size * shape.num_rows // max(size, 1), 1)
        try:
            for k in range(len(groups)):
                for batch in parquet.iter_batches(rows, [k], stored, use_threads=False):
                    yield partial(arrow_part, batch.select(stored), names, first, place)
                    first += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise file.unreadable(error, "Parquet") from error

    empty = partial(arrow_part, schema.empty_table().select(stored), names, 1, place)
    return Input(
        names, pieces() if shape.num_rows else [empty], size=4 * size, written=untidy(stored)
    )


def _parquet(file: File) -> Any:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(
            file.seekable(), buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error


def _row_group(
    file: File, k: int, stored: list[str], names: list[str], first: int, place: str
) -> Part:
    try:
        table = _parquet(file).read_row_group(k, stored, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise file.unreadable(error, "Parquet") from error
    return replace(arrow_part(table.select(stored), names, first, place), original=None)


def open_json_lines(file: File) -> Input:
    """A key may first appear on any line, so the file is read once for its keys alone."""
    keys: dict[str, Any] = {}
    for first, lines in _line_runs(file):
        for _, record in _records(lines, first, file.place):
            if not record.keys() <= keys.keys():
                keys = _merged_keys(keys, record)
            if len(keys) > limits.COLUMNS:
                checked_names(list(keys), file.options)
    if not keys:
        raise InputError("The file is empty: it has no rows to read.")
    names = dict(zip(keys, checked_names(list(keys), file.options), strict=True))
    pieces = (partial(_json_part, lines, at, names, file.place) for at, lines in _line_runs(file))
    return Input(list(names.values()), pieces, size=2 * file.unpacked_size, written=untidy(keys))


def _merged_keys(keys: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """Put each new key before the known one that follows it, so that a last column stays last."""
    order, at = list(keys), len(keys)
    for key in reversed(record):
        if key in keys:
            at = order.index(key)
        else:
            order.insert(at, key)
    return dict.fromkeys(order)


def _line_runs(file: File) -> Iterator[tuple[int, list[bytes]]]:
    first = 1
    with file.open() as stream:
        while lines := stream.readlines(file.part_size):
            yield first, lines
            first += len(lines)


def _records(lines: list[bytes], first: int, place: str) -> Iterator[tuple[int, dict[str, Any]]]:
    import json

    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for number, line in enumerate(lines, first):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            try:  # Python's own writer puts NaN in JSON, which only its own reader takes
                yield number, dict(**json.loads(line)) if b"NaN" in line else decode(line)
            except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
                raise InputError(
                    f"The text at {where(place, number)} is not one JSON object in UTF-8 "
                    f"({error}). JSON Lines has one whole object on each line."
                ) from None


def _json_part(lines: list[bytes], first: int, names: dict[str, str], place: str) -> Part:
    records = list(_records(lines, first, place))
    columns = {
        name: from_objects([record.get(key) for _, record in records])
        for key, name in names.items()
    }
    return Part(columns, np.array([number for number, _ in records], int), place)
