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

# Excel's way to name the delimiter, in a first line such as sep=;
_SEP_LINE = r'"?sep=(.)"?[,;\t]*\s*'
# The bytes of memory that a fit is estimated to take for each byte of text.
_MEMORY_PER_BYTE = 5
# The most bytes that a character takes in UTF-8.
_BYTES_PER_CHARACTER = 4
_NEWLINE = ord("\n")
# Ctrl-Z, with which DOS programs end a file.
_END_OF_FILE = "\x1a"


def open_delimited(file: File) -> Input:
    """Return the table in a text file, whose encoding, dialect and layout its start shows."""
    encoding, sample = detect_encoding(file)
    head = _split_head(sample, encoding)
    first_line = 1
    declared_delimiter = None
    sep_line = re.fullmatch(_SEP_LINE, head[0], re.IGNORECASE) if head else None
    if sep_line:
        declared_delimiter = sep_line[1]
        head = head[1:]
        first_line = 2
    dialect = find_dialect(head, declared_delimiter, file)

    text = "".join(head)
    numbered = list(dialect.rows(text, first_line))
    rows = [row for _, row in numbered]
    # The line after the last row is listed too, as the data starts there if the head is all header.
    line_count = text.count("\n") + (0 if text.endswith("\n") else 1)
    start_lines = [*(line for line, _ in numbered), first_line + line_count]

    # The bytes can be cut as they are if they are UTF-8, and lines do not end in a bare \r.
    is_utf8 = encoding.startswith("utf-8")
    needs_recoding = not is_utf8 or (b"\r" in sample and b"\n" not in sample)
    runs_from = partial(_split_runs, file, encoding if needs_recoding else None, dialect)

    def find_filled_columns(start: int, width: int) -> Array:
        filled_by_run = []
        for load, line in runs_from(start_lines[start]):
            columns, _ = _parse_cells(load(), line, dialect, width=width, needed=1)
            filled_by_run.append([not cells.gaps().all() for cells in columns])
        return np.asarray(np.any(filled_by_run, axis=0))

    layout = find_layout(
        rows, start_lines, file.place, file.options, file.expected, filled=find_filled_columns
    )
    notes = []
    if not is_utf8:
        notes.append(f"Read as {encoding} text. If labels look wrong, give {option('encoding')}.")
    runs = runs_from(start_lines[layout.start])
    return Input(
        names=layout.columns,
        pieces=(partial(_parse_run, load, line, dialect, layout) for load, line in runs),
        size=_MEMORY_PER_BYTE * file.unpacked_size,
        notes=notes + layout.notes,
        written=layout.written,
        semicolons=dialect.delimiter == ";",
    )


def _split_head(sample: bytes, encoding: str) -> list[str]:
    """Return the text of each of the first rows in a file's first bytes."""
    text = sample.decode(encoding, errors="replace").removeprefix("\ufeff")
    text = io.StringIO(text, newline=None).read()  # every line ending becomes \n
    rows = list(islice(split_rows(text), HEAD))
    if len(sample) == SAMPLE and 1 < len(rows) < HEAD:
        rows.pop()  # the end of the sample may have cut it short
    return rows


def _split_runs(
    file: File, encoding: str | None, dialect: Dialect, first_line: int
) -> Iterator[tuple[Callable[[], bytes], int]]:
    """Yield a function that loads each run of whole rows, and the run's first line.

    Finding where rows end needs no parsing, which is left to whoever takes the run. An `encoding`
    of None means that the file's bytes need no recoding.
    """
    chunks = read_utf8_chunks(file, encoding)
    # Where offsets are those of the file itself, a run is read again by whoever takes it.
    rereadable = encoding is None and not file.packed
    pending = b""  # the bytes that have been read, and are in no run yet
    offset = 0  # where they start
    line = 1  # and on which line
    while True:
        chunk = next(chunks, b"")
        at_end = not chunk
        pending += chunk
        if at_end and pending:
            pending += b"\n"  # the last row had no line ending
        if not offset and pending.startswith(codecs.BOM_UTF8):
            offset = len(codecs.BOM_UTF8)
            pending = pending[offset:]
        while line < first_line and b"\n" in pending:
            line_length = pending.index(b"\n") + 1
            pending = pending[line_length:]
            offset += line_length
            line += 1

        end, open_quote = dialect.whole_rows(pending)
        # A later chunk may close a quote, unless its cell would then be over the limit.
        if open_quote >= 0 and (
            at_end or len(pending) - open_quote > _BYTES_PER_CHARACTER * limits.CELL
        ):
            raise dialect.unclosed(line + pending.count(b"\n", 0, open_quote))
        has_no_rows = at_end and line <= first_line  # such a table still has one, empty, run
        if end or has_no_rows:
            load = partial(file.read, offset, end) if rereadable else partial(bytes, pending[:end])
            yield load, line
        if at_end:
            return
        line += int(np.count_nonzero(np.frombuffer(pending, np.uint8, end) == _NEWLINE))
        pending = pending[end:]
        offset += end


def _parse_run(load: Callable[[], bytes], line: int, dialect: Dialect, layout: Layout) -> Part:
    """Return a run of rows, which starts on this line, as a part."""
    names = layout.names
    needed = max(j for j, name in enumerate(names) if name is not None) + 1
    cells, lines = _parse_cells(load(), line, dialect, width=len(names), needed=needed)
    named = {name: column for name, column in zip(names, cells, strict=True) if name is not None}
    named = read_choices(read_checkboxes(named, layout.checkboxes), layout.choices)
    return Part(named, lines, dialect.place)


def _parse_cells(
    data: bytes, line: int, dialect: Dialect, width: int, needed: int
) -> tuple[list[Cells], Array]:
    """Return the columns, and each row's line. A row has from `needed` to `width` cells."""
    plain = not (dialect.padded or dialect.filler or dialect.delimiter == " ")
    # In a table of one column, the mark would pass for a regular row.
    has_end_mark = width == 1 and _END_OF_FILE.encode() in data
    table = _parse_regular(data, dialect, width) if plain and not has_end_mark else None
    if table is not None:
        lines = np.arange(line, line + len(table))
        columns = table.columns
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
    line_count = np.count_nonzero(np.frombuffer(data, np.uint8) == _NEWLINE)
    if not data.endswith(b"\n"):
        line_count += 1
    return table if len(table) == line_count else None


def _parse_irregular(
    data: bytes, line: int, dialect: Dialect, width: int, needed: int
) -> Iterator[tuple[int, Row]]:
    """Yield each row's first line, and its cells padded to `width`."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        location = format_location(dialect.place, line + data.count(b"\n", 0, error.start))
        raise InputError(
            f"The text at {location} is not UTF-8. Name the encoding, such as "
            f"{option('encoding', 'cp1252')}."
        ) from None
    for start, row in dialect.rows(text, line):
        if row == [_END_OF_FILE]:
            continue
        blank = not "".join(row).strip()
        # A blank line is skipped, except in a table of one column, where it is a missing value.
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
