"""Delimited text: cut into runs of whole rows, which are parsed apart from one another."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from logitkit import limits
from logitkit.errors import InputError, counted, quoted
from logitkit.tables.cells import Input, Part, Piece, from_arrow, where
from logitkit.tables.layout import HEAD, Layout, Row, clean_name, find_layout
from logitkit.tables.request import File

_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1252",
    "gb18030",
]
_SAMPLE = 2**22  # bytes that show the encoding
_WIDE_GAP = re.compile(r"  +")
csv.field_size_limit(max(csv.field_size_limit(), limits.CELL))


@dataclass(frozen=True)
class Dialect:
    """`padded` has spaces before opening quotes. `aligned` has two or more spaces between cells."""

    delimiter: str
    quotes: bool
    padded: bool
    aligned: bool
    place: str

    def rows(self, text: str, line: int) -> Iterator[tuple[int, Row]]:
        """Each row with the line that it starts on. A blank line is a row of no cells."""
        lines, spaced = io.StringIO(text, newline="").readlines(), self.delimiter == " "
        if spaced:
            lines = [each.strip() + "\n" for each in lines]
            lines = [_WIDE_GAP.sub("\t", each) for each in lines] if self.aligned else lines
        reader = csv.reader(
            lines,
            delimiter="\t" if self.aligned else self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=spaced or self.padded,
        )
        done = 0
        try:
            for row in reader:
                spanned = lines[done : reader.line_num]
                if len(spanned) > 1 and len(row) > 2:
                    whole_rows = [each.count(self.delimiter) == len(row) - 1 for each in spanned]
                    if all(whole_rows):  # two stray quotes have swallowed the rows between them
                        raise self.unclosed(line + done)
                yield line + done, row
                done = reader.line_num
        except csv.Error:
            raise InputError(
                f"A cell at {where(self.place, line + done)} is over the limit of "
                f"{limits.CELL:,} characters. Shorten it, or close its quote."
            ) from None

    def unclosed(self, line: int) -> InputError:
        return InputError(
            f"A quote opens at {where(self.place, line)} and is not closed. Close or remove it, "
            "or give --no-quotes if quotes in this file are ordinary characters."
        )

    def whole_rows(self, data: bytes) -> tuple[int, int]:
        """Where the last whole row ends, and where a quote opens that does not close (or −1)."""
        end, opening = data.rfind(b"\n") + 1, -1
        if not self.quotes or b'"' not in data:
            return end, opening
        mark = re.escape(self.delimiter.encode())
        before = rb"[^%s\n\r%s]" % (mark, b" " if self.padded else b"")
        scan = re.compile(
            rb'(?:[^"]++|(?<=%s)"|"(?:[^"\n]++|"")*+"|"(?:[^"]++|"")*+"(?= *[%s\r\n]))*+'
            % (before, mark)
        )
        while (match := scan.match(data, 0, end)) and match.end() < end:
            opening = max(opening, match.end())
            end = data.rfind(b"\n", 0, match.end()) + 1
        return end, opening


def open_delimited(file: File) -> Input:
    import chardet

    with file.open() as stream:
        sample = stream.read(_SAMPLE)
    guess = chardet.detect(sample, max_bytes=_SAMPLE, include_encodings=_ENCODINGS)["encoding"]
    if not (file.options.encoding or guess):
        raise InputError(f"{file.name} is not text. Name its format with --format.")
    try:
        encoding = codecs.lookup(file.options.encoding or guess or "").name.replace(
            "ascii", "utf-8"
        )
        head = sample.decode(encoding, errors="replace").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding {file.options.encoding} is no text encoding.") from None
    lines = list(islice(io.StringIO(head, newline=None), HEAD))
    if len(sample) == _SAMPLE and 1 < len(lines) < HEAD:
        lines.pop()  # cut short
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0] if lines else "", re.IGNORECASE)
    lines = lines[bool(declared) :]
    dialect = _dialect(lines, declared[1] if declared else None, file)
    numbered = list(dialect.rows("".join(lines), 1 + bool(declared)))
    starts = [line for line, _ in numbered] + [1 + bool(declared) + len(lines)]
    rows = [row for _, row in numbered]
    layout = find_layout(rows, starts, file.place, file.options, file.expected)
    notes = [] if encoding.startswith("utf-8") else [f"Read as {encoding} text."]
    direct = encoding.startswith("utf-8") and (b"\n" in sample or b"\r" not in sample)
    pieces = _pieces(file, None if direct else encoding, dialect, layout, starts[layout.start])
    return Input(
        layout.columns,
        pieces,
        size=5 * file.unpacked_size,
        notes=notes + layout.notes,
        written=layout.written,
        semicolons=dialect.delimiter == ";",
    )


def _dialect(lines: list[str], declared: str | None, file: File) -> Dialect:
    given, live = file.options.delimiter, [line for line in lines if line.strip()]
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given) or declared
    if delimiter is None and live and [clean_name(live[0]).strip('"')] == [*file.expected.needed]:
        delimiter = "\x1f"  # the header is the one name needed, so no cell is to be split
    if delimiter is None:
        import clevercsv

        sample = "".join(line[:1000].rstrip("\n") + "\n" for line in live[:30]).replace("\0", "")
        found = clevercsv.Sniffer().detect(sample, delimiters=list(",;\t| ")) if live else None
        delimiter = (found and found.delimiter) or ","
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter must be one character, tab or space, not {delimiter!r}.")
    text, body = "".join(live), live[len(live) // 2 :]
    gaps = {len(_WIDE_GAP.findall(line.strip())) for line in body}
    words = {len(line.split()) for line in body}
    aligned = delimiter == " " and len(gaps) == 1 and gaps != {0} and len(words) > 1
    padded = re.search(rf'(?:^|{re.escape(delimiter)}) +"', text, re.MULTILINE) is not None
    return Dialect(delimiter, file.options.quotes, padded, aligned, file.place)


def _chunks(file: File, encoding: str | None) -> Iterator[bytes]:
    """The file as UTF-8. With no encoding, it is that already."""
    with file.open() as stream:
        if encoding is None:
            yield from iter(partial(stream.read, file.part_size), b"")
            return
        text = io.TextIOWrapper(stream, encoding)
        try:
            yield from (chunk.encode() for chunk in iter(partial(text.read, file.part_size), ""))
        except UnicodeError:
            raise InputError(
                f"{file.name} is not all {encoding} text. Name its encoding with --encoding."
            ) from None


def _pieces(
    file: File, encoding: str | None, dialect: Dialect, layout: Layout, first_line: int
) -> Iterator[Piece]:
    """Find where rows end, which needs no parsing, and leave the rest to whoever runs a piece."""
    chunks, data, offset, line = _chunks(file, encoding), b"", 0, 1
    rereadable = encoding is None and not file.gzipped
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
            yield partial(_parse, load, line, dialect, layout.names)
        if not chunk:
            return
        newlines = np.count_nonzero(np.frombuffer(data, np.uint8, end) == 10)
        data, offset, line = data[end:], offset + end, line + int(newlines)


def _parse(load: Callable[[], bytes], line: int, dialect: Dialect, names: list[str | None]) -> Part:
    data = load()
    table = None if dialect.padded or dialect.delimiter == " " else _regular(data, dialect, names)
    if table is not None:
        lines, columns = np.arange(line, line + len(table)), table.columns
    else:
        numbered = list(_irregular(data, line, dialect, names))
        lines = np.array([start for start, _ in numbered], int)
        columns = [pa.array([row[j] for _, row in numbered], "string") for j in range(len(names))]
    cells = [from_arrow(column) for column in columns]
    for j in (j for j, name in enumerate(names) if name is None):
        if (stray := ~cells[j].gaps()).any():
            raise InputError(
                f"The row at {where(dialect.place, lines[stray][0])} has a value in cell {j + 1}, "
                "a column with no name that is empty above. Remove it, or name the column."
            )
    named = {name: column for name, column in zip(names, cells, strict=True) if name is not None}
    return Part(named, lines, dialect.place)


def _regular(data: bytes, dialect: Dialect, names: list[str | None]) -> pa.Table | None:
    """Arrow's fast parse, if every line is one whole row."""
    keys = [str(j) for j in range(len(names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quotes and '"'
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == 10) + (not data.endswith(b"\n"))
    return table if len(table) == lines else None


def _irregular(
    data: bytes, line: int, dialect: Dialect, names: list[str | None]
) -> Iterator[tuple[int, Row]]:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        at = where(dialect.place, line + data.count(b"\n", 0, error.start))
        raise InputError(
            f"The text at {at} is not UTF-8. Name the encoding, such as --encoding cp1252."
        ) from None
    needed = max(j for j, name in enumerate(names) if name is not None) + 1
    for start, row in dialect.rows(text, line):
        blank = not "".join(row).strip() or row == ["\x1a"]
        if blank and len(row) < needed and len(names) > 1:
            continue
        if not blank and (len(row) < needed or "".join(row[len(names) :]).strip()):
            raise InputError(
                f"The row at {where(dialect.place, start)} has {counted(len(row), 'cell')} where "
                f"the table has {needed}: {quoted(dialect.delimiter.join(row))}. Correct or remove "
                f"it, or give --delimiter if cells are not separated by {dialect.delimiter!r}."
            )
        yield start, row + [""] * (len(names) - len(row))
