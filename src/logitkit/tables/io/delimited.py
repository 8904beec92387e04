"""Delimited text: cut into runs of whole rows, which are parsed apart from one another."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count, quote
from logitkit.messages import option
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_arrow
from logitkit.tables.io.dialect import Dialect, find_dialect, split_rows
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import HEAD, Layout, Row, find_layout
from logitkit.tables.io.survey_exports import read_checkboxes, read_choices
from logitkit.tables.io.text import SAMPLE, detect_encoding, read_utf8_chunks


def open_delimited(file: File) -> Input:
    encoding, sample = detect_encoding(file)
    head = sample.decode(encoding, errors="replace").removeprefix("\ufeff")
    lines = list(islice(split_rows(io.StringIO(head, newline=None).read()), HEAD))
    if len(sample) == SAMPLE and 1 < len(lines) < HEAD:
        lines.pop()  # cut short
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0] if lines else "", re.IGNORECASE)
    lines = lines[bool(declared) :]
    dialect = find_dialect(lines, declared[1] if declared else None, file)
    text = "".join(lines)
    numbered = list(dialect.rows(text, 1 + bool(declared)))
    starts = [line for line, _ in numbered] + [
        1 + bool(declared) + text.count("\n") + (not text.endswith("\n"))
    ]
    rows = [row for _, row in numbered]
    direct = encoding.startswith("utf-8") and (b"\n" in sample or b"\r" not in sample)
    runs = partial(_split_runs, file, None if direct else encoding, dialect)

    def filled(start: int, width: int) -> Array:
        parts = (
            _parse_cells(load(), line, dialect, width, 1)[0] for load, line in runs(starts[start])
        )
        return np.asarray(np.any([[not c.gaps().all() for c in part] for part in parts], axis=0))

    layout = find_layout(rows, starts, file.place, file.options, file.expected, filled)
    notes = (
        []
        if encoding.startswith("utf-8")
        else [f"Read as {encoding} text. If labels look wrong, give {option('encoding')}."]
    )
    pieces = (partial(_parse, *run, dialect, layout) for run in runs(starts[layout.start]))
    return Input(
        layout.columns,
        pieces,
        size=5 * file.unpacked_size,
        notes=notes + layout.notes,
        written=layout.written,
        semicolons=dialect.delimiter == ";",
    )


def _split_runs(
    file: File, encoding: str | None, dialect: Dialect, first_line: int
) -> Iterator[tuple[Callable[[], bytes], int]]:
    """Yield a function that loads each run of whole rows, and the run's first line.

    Finding where rows end needs no parsing, which is left to whoever takes the run.
    """
    chunks, data, offset, line = read_utf8_chunks(file, encoding), b"", 0, 1
    rereadable = encoding is None and not file.packed
    while True:
        chunk = next(chunks, b"")
        data += chunk or (b"\n" if data else b"")
        if not offset and data.startswith(codecs.BOM_UTF8):
            data, offset = data[3:], 3
        while line < first_line and (skipped := data.find(b"\n") + 1):
            data, offset, line = data[skipped:], offset + skipped, line + 1
        end, opening = dialect.whole_rows(data)
        if opening >= 0 and (not chunk or len(data) - opening > 4 * limits.CELL):
            raise dialect.unclosed(line + data.count(b"\n", 0, opening))
        if end or not (chunk or line > first_line):
            load = partial(file.read, offset, end) if rereadable else partial(bytes, data[:end])
            yield load, line
        if not chunk:
            return
        newlines = np.count_nonzero(np.frombuffer(data, np.uint8, end) == 10)
        data, offset, line = data[end:], offset + end, line + int(newlines)


def _parse(load: Callable[[], bytes], line: int, dialect: Dialect, layout: Layout) -> Part:
    names = layout.names
    needed = max(j for j, name in enumerate(names) if name is not None) + 1
    cells, lines = _parse_cells(load(), line, dialect, len(names), needed)
    named = {name: column for name, column in zip(names, cells, strict=True) if name is not None}
    named = read_choices(read_checkboxes(named, layout.checkboxes), layout.choices)
    return Part(named, lines, dialect.place)


def _parse_cells(
    data: bytes, line: int, dialect: Dialect, width: int, needed: int
) -> tuple[list[Cells], Array]:
    """Return the columns, and each row's line. A row has from `needed` to `width` cells."""
    plain = not (dialect.padded or dialect.filler or dialect.delimiter == " ")
    table = _parse_regular(data, dialect, width) if plain else None
    if table is not None:
        lines, columns = np.arange(line, line + len(table)), table.columns
    else:
        numbered = list(_parse_irregular(data, line, dialect, width, needed))
        lines = np.array([start for start, _ in numbered], int)
        columns = [pa.array([row[j] for _, row in numbered], "string") for j in range(width)]
    return [from_arrow(column) for column in columns], lines


def _parse_regular(data: bytes, dialect: Dialect, width: int) -> pa.Table | None:
    """Return the table from Arrow's fast parser, or None unless every line is one whole row."""
    keys = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quote or False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == 10) + (not data.endswith(b"\n"))
    return table if len(table) == lines else None


def _parse_irregular(
    data: bytes, line: int, dialect: Dialect, width: int, needed: int
) -> Iterator[tuple[int, Row]]:
    """Yield each row's first line, and its cells padded to `width`."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        at = format_location(dialect.place, line + data.count(b"\n", 0, error.start))
        raise InputError(
            f"The text at {at} is not UTF-8. Name the encoding, such as "
            f"{option('encoding', 'cp1252')}."
        ) from None
    for start, row in dialect.rows(text, line):
        blank = not "".join(row).strip() or row == ["\x1a"]
        if blank and len(row) < needed and width > 1:
            continue
        # A stray delimiter makes a row too long, and pushes its last value past the named columns.
        is_shifted = len(row) > width and "".join(row[needed:]).strip()
        if not blank and (len(row) < needed or is_shifted):
            raise InputError(
                f"The row at {format_location(dialect.place, start)} has "
                f"{format_count(len(row), 'cell')} where the table has {needed}: "
                f"{quote(dialect.delimiter.join(row))}. Correct or remove it, or give "
                f"{option('delimiter')} if cells are not separated by {dialect.delimiter!r}."
            )
        yield start, row + [""] * (width - len(row))
