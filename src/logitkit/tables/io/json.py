"""JSON: an object on each line, an array of objects, or an object of columns."""

import codecs
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit import limits
from logitkit.errors import InputError
from logitkit.options import Reading
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_arrow, from_objects
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import map_original_names, resolve_column_names
from logitkit.tables.io.vectors import measure_vectors

Records = Iterable[tuple[int, dict[str, Any]]]  # each with the number of its line or row


def open_json(file: File) -> Input:
    """Return the table in a JSON file. JSON Lines is read in parts, and other JSON whole."""
    with file.open() as stream:
        first, following = stream.readline(), stream.read(2**16)
        if following.strip() and first.strip().endswith(b"}") and b"[" not in first[:4]:
            return open_json_lines(file)
        content = first + following + stream.read()
    try:
        decoded = json.loads(content)
        rows = _as_rows(decoded)
    except (ValueError, RecursionError) as error:
        if content.lstrip().startswith(b"{") and getattr(error, "msg", "") == "Extra data":
            return open_json_lines(file)
        raise file.unreadable(error, "JSON") from error
    for k in (k for k, row in enumerate(rows, 1) if not isinstance(row, dict)):
        raise InputError(f"Item {k} of {file.name} is not an object, as each row must be.")
    records = list(enumerate(rows, 1))
    names = _name_keys(records, file)
    part = _make_part(records, names, "row {}" + file.suffix)
    for key, (levels, is_ordered) in _find_declared_levels(decoded).items():
        if key in names:
            part.columns[names[key]] = _encode_levels(
                [row.get(key) for row in rows], levels, is_ordered
            )
    vectors = measure_vectors(part.columns)
    return Input(
        [*names.values()], [lambda: part], written=map_original_names(names), vectors=vectors
    )


def _as_rows(content: Any) -> list[Any]:
    """Return the rows of an array, or of columns that are lists or, as pandas writes, objects."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    if (records := _unwrap_pandas(content)) is not None:
        return records
    if not all(isinstance(column, list | dict) for column in content.values()):
        return [content]
    if len(content) == 1 and isinstance(only := next(iter(content.values())), list):
        return (
            only
            if only and isinstance(only[0], dict)
            else [dict.fromkeys(content, v) for v in only]
        )
    if _is_by_index(content):
        return list(content.values())
    rows: dict[Any, dict[str, Any]] = {}
    for name, column in content.items():
        for index, value in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(index, {})[name] = value
    return list(rows.values())


def _is_by_index(content: dict[str, Any]) -> bool:
    """Return whether an object has an object for each row, as from pandas' orient="index".

    Rows are numbered where columns are named. Failing that, a column's values are of one type.
    """
    inner = list(content.values())
    if not (inner and all(isinstance(each, dict) for each in inner)):
        return False
    outer_numbered, inner_numbered = (all(map(str.isdigit, keys)) for keys in (content, inner[0]))
    if outer_numbered != inner_numbered:
        return outer_numbered
    kinds = [{type(value) for value in each.values() if value is not None} for each in inner]
    return len(inner) > len(inner[0]) and any(own[1:] for own in map(list, kinds))


def _find_declared_levels(content: Any) -> dict[str, tuple[list[Any], bool]]:
    """Return each category's levels in a table schema, and whether they are ordered."""
    match content:
        case {"schema": {"fields": list(fields)}}:
            found = {}
            for field in fields:
                match field:
                    case {"name": name, "constraints": {"enum": list(levels)}}:
                        found[str(name)] = levels, bool(field.get("ordered"))
            return found
    return {}


def _encode_levels(values: list[Any], levels: list[Any], is_ordered: bool) -> Cells:
    """Return the cells of a category. If some value is no level, the declaration is passed over."""
    try:
        dictionary = pa.array(levels)
        cells = pa.array(values, dictionary.type)
        codes = pc.index_in(cells, dictionary)
    except (pa.ArrowException, TypeError, OverflowError):
        return from_objects(values)
    if codes.null_count > cells.null_count:
        return from_objects(values)
    return from_arrow(pa.DictionaryArray.from_arrays(codes, dictionary, ordered=is_ordered), True)


def _unwrap_pandas(content: dict[str, Any]) -> list[Any] | None:
    """Return the rows that pandas wrote with orient="table" or "split"; None for other JSON."""
    rows, names = content.get("data"), content.get("columns")
    if not isinstance(rows, list):
        return None
    if content.keys() == {"schema", "data"} and isinstance(content["schema"], dict):
        return rows
    is_split = content.keys() - {"index"} == {"columns", "data"} and isinstance(names, list)
    if is_split and names and all(isinstance(r, list) and len(r) == len(names) for r in rows):
        keys = resolve_column_names(names, Reading())
        return [dict(zip(keys, row, strict=True)) for row in rows]
    return None


def open_json_lines(file: File) -> Input:
    """Return the table in a JSON Lines file. A key may first appear on any line, so the file is
    read once for its keys alone."""
    runs = (_decode_records(lines, first, file.place) for first, lines in _read_line_runs(file))
    names = _name_keys((record for run in runs for record in run), file)
    first, lines = next(_read_line_runs(file))
    vectors = measure_vectors(_parse_lines(lines[:1_000], first, names, file.place).columns)
    pieces = (
        partial(_parse_lines, lines, at, names, file.place) for at, lines in _read_line_runs(file)
    )
    size = 2 * file.unpacked_size
    return Input(
        [*names.values()], pieces, size, written=map_original_names(names), vectors=vectors
    )


def _name_keys(records: Records, file: File) -> dict[str, str]:
    """Return each key's column name, in order."""
    keys: dict[str, Any] = {}
    for _, record in records:
        if not record.keys() <= keys.keys():
            keys = _merge_keys(keys, record)
        if len(keys) > limits.COLUMNS:
            resolve_column_names(list(keys), file.options)
    if not keys:
        raise InputError("The file is empty: it has no rows to read.")
    return dict(zip(keys, resolve_column_names(list(keys), file.options), strict=True))


def _merge_keys(keys: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """Return the keys with each new one before the known key that follows it in the record, so that
    a last column stays last."""
    order, at = list(keys), len(keys)
    for key in reversed(record):
        if key in keys:
            at = order.index(key)
        else:
            order.insert(at, key)
    return dict.fromkeys(order)


def _read_line_runs(file: File) -> Iterator[tuple[int, list[bytes]]]:
    first = 1
    with file.open() as stream:
        while lines := stream.readlines(file.part_size):
            yield first, lines
            first += len(lines)


def _decode_records(
    lines: list[bytes], first: int, place: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for number, line in enumerate(lines, first):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            try:  # Python's own writer puts NaN in JSON, which only its own reader takes
                yield number, dict(**json.loads(line)) if b"NaN" in line else decode(line)
            except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
                raise InputError(
                    f"The text at {format_location(place, number)} is not one JSON object in UTF-8 "
                    f"({error}). JSON Lines has one whole object on each line."
                ) from None


def _parse_lines(lines: list[bytes], first: int, names: dict[str, str], place: str) -> Part:
    return _make_part(list(_decode_records(lines, first, place)), names, place)


def _make_part(records: Records, names: dict[str, str], place: str) -> Part:
    columns = {
        name: from_objects([record.get(key) for _, record in records])
        for key, name in names.items()
    }
    return Part(columns, np.array([number for number, _ in records], int), place)
