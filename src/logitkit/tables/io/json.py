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

# The bytes after the first line that are read to see whether anything follows it.
_PEEK_BYTES = 2**16
# An array's bracket is looked for in this many bytes, which allows for a byte order mark.
_OPENING_BYTES = len(codecs.BOM_UTF8) + 1
# The first lines, in which the length of a column's lists is looked for.
_HEAD = 1_000
# The bytes of memory that a fit is estimated to take for each byte of JSON Lines.
_MEMORY_PER_BYTE = 2


def open_json(file: File) -> Input:
    """Return the table in a JSON file. JSON Lines is read in parts, and other JSON whole."""
    with file.open() as stream:
        first_line = stream.readline()
        following = stream.read(_PEEK_BYTES)
        opens_array = b"[" in first_line[:_OPENING_BYTES]
        if following.strip() and first_line.strip().endswith(b"}") and not opens_array:
            return open_json_lines(file)
        content = first_line + following + stream.read()
    try:
        decoded = json.loads(content)
        rows = _as_rows(decoded)
    except (ValueError, RecursionError) as error:
        # More text after a whole object is JSON Lines too, which the first line did not show.
        if content.lstrip().startswith(b"{") and getattr(error, "msg", "") == "Extra data":
            return open_json_lines(file)
        raise file.unreadable(error, "JSON") from error
    records = list(enumerate(rows, 1))
    for number, row in records:
        if not isinstance(row, dict):
            raise InputError(f"Item {number} of {file.name} is not an object, as each row must be.")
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
    """Return the rows of a JSON value, which has one of these shapes:

    [{"a": 1}, {"a": 2}]              an array of rows
    {"schema": …, "data": …}          pandas' orient="table"
    {"columns": …, "data": …}         pandas' orient="split"
    {"a": 1, "b": 2}                  one row
    {"rows": [{"a": 1}, {"a": 2}]}    an array of rows under one key
    {"0": {"a": 1}, "1": {"a": 2}}    an object of rows
    {"a": [1, 2], "b": [3, 4]}        an object of columns that are lists
    {"a": {"0": 1, "1": 2}}           an object of columns that are objects
    """
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    records = _unwrap_pandas(content)
    if records is not None:
        return records
    if not all(isinstance(column, list | dict) for column in content.values()):
        return [content]
    if len(content) == 1:
        [(name, items)] = content.items()
        if isinstance(items, list):
            holds_rows = items and isinstance(items[0], dict)
            return items if holds_rows else [{name: item} for item in items]
    if _is_by_index(content):
        return list(content.values())
    rows: dict[Any, dict[str, Any]] = {}
    for name, column in content.items():
        indexed_values = column.items() if isinstance(column, dict) else enumerate(column)
        for index, value in indexed_values:
            rows.setdefault(index, {})[name] = value
    return list(rows.values())


def _is_by_index(content: dict[str, Any]) -> bool:
    """Return whether an object has an object for each row, as from pandas' orient="index".

    The keys of rows are usually numbers, and those of columns names. Where that does not settle it,
    the inner objects are rows if they outnumber their keys and one of them mixes types of value,
    which a column would not.
    """
    inner = list(content.values())
    if not (inner and all(isinstance(item, dict) for item in inner)):
        return False
    outer_numbered = all(map(str.isdigit, content))
    inner_numbered = all(map(str.isdigit, inner[0]))
    if outer_numbered != inner_numbered:
        return outer_numbered
    value_types = ({type(value) for value in item.values() if value is not None} for item in inner)
    return len(inner) > len(inner[0]) and any(len(types) > 1 for types in value_types)


def _find_declared_levels(content: Any) -> dict[str, tuple[list[Any], bool]]:
    """Return each category's levels in a table schema, and whether they are ordered."""
    match content:
        case {"schema": {"fields": list(fields)}}:
            levels_by_name = {}
            for field in fields:
                match field:
                    case {"name": name, "constraints": {"enum": list(levels)}}:
                        levels_by_name[str(name)] = levels, bool(field.get("ordered"))
            return levels_by_name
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
    return from_arrow(
        pa.DictionaryArray.from_arrays(codes, dictionary, ordered=is_ordered), in_order=True
    )


def _unwrap_pandas(content: dict[str, Any]) -> list[Any] | None:
    """Return the rows that pandas wrote with orient="table" or "split"; None for other JSON."""
    rows = content.get("data")
    names = content.get("columns")
    if not isinstance(rows, list):
        return None
    if content.keys() == {"schema", "data"} and isinstance(content["schema"], dict):
        return rows
    is_split = content.keys() - {"index"} == {"columns", "data"} and isinstance(names, list)
    if is_split and names and all(isinstance(row, list) and len(row) == len(names) for row in rows):
        keys = resolve_column_names(names, Reading())
        return [dict(zip(keys, row, strict=True)) for row in rows]
    return None


def open_json_lines(file: File) -> Input:
    """Return the table in a JSON Lines file. A key may first appear on any line, so the file is
    read once for its keys alone."""
    runs = (_decode_records(lines, first, file.place) for first, lines in _read_line_runs(file))
    names = _name_keys((record for run in runs for record in run), file)
    first, lines = next(_read_line_runs(file))
    head = _parse_lines(lines[:_HEAD], first, names, file.place)
    pieces = (
        partial(_parse_lines, lines, first, names, file.place)
        for first, lines in _read_line_runs(file)
    )
    return Input(
        names=[*names.values()],
        pieces=pieces,
        size=_MEMORY_PER_BYTE * file.unpacked_size,
        written=map_original_names(names),
        vectors=measure_vectors(head.columns),
    )


def _name_keys(records: Records, file: File) -> dict[str, str]:
    """Return each key's column name, in order."""
    keys: dict[str, Any] = {}
    for _, record in records:
        if not record.keys() <= keys.keys():
            keys = _merge_keys(keys, record)
        if len(keys) > limits.COLUMNS:
            resolve_column_names(list(keys), file.options)  # which refuses so many columns
    if not keys:
        raise InputError("The file is empty: it has no rows to read.")
    return dict(zip(keys, resolve_column_names(list(keys), file.options), strict=True))


def _merge_keys(keys: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """Return the keys with each new one before the known key that follows it in the record, so that
    a last column stays last."""
    order = list(keys)
    position = len(keys)
    for key in reversed(record):
        if key in keys:
            position = order.index(key)
        else:
            order.insert(position, key)
    return dict.fromkeys(order)


def _read_line_runs(file: File) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number of the first line, and the lines, of each run of about a part's size."""
    first = 1
    with file.open() as stream:
        while lines := stream.readlines(file.part_size):
            yield first, lines
            first += len(lines)


def _decode_records(
    lines: list[bytes], first: int, place: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the object of each line that is not blank. `first` numbers the first."""
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for number, line in enumerate(lines, first):
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if not line:
            continue
        try:
            # Python's own writer puts NaN in JSON, which only its own reader takes. The unpacking
            # raises TypeError unless the line is an object.
            yield number, dict(**json.loads(line)) if b"NaN" in line else decode(line)
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
            raise InputError(
                f"The text at {format_location(place, number)} is not one JSON object in UTF-8 "
                f"({error}). JSON Lines has one whole object on each line."
            ) from None


def _parse_lines(lines: list[bytes], first: int, names: dict[str, str], place: str) -> Part:
    return _make_part(list(_decode_records(lines, first, place)), names, place)


def _make_part(records: Records, names: dict[str, str], place: str) -> Part:
    """Return the records as a part. `names` has each key's column, and an absent key is missing."""
    columns = {
        name: from_objects([record.get(key) for _, record in records])
        for key, name in names.items()
    }
    return Part(columns, np.array([number for number, _ in records], int), place)
