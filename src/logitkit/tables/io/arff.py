"""Weka's ARFF: declarations of the columns, then rows with commas."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count, quote
from logitkit.tables.io import numbers
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_arrow
from logitkit.tables.io.dates import SECONDS_PER_DAY
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import resolve_column_names
from logitkit.tables.io.text import detect_encoding, read_utf8_chunks

# Text in single or double quotes, in which a backslash escapes the next character.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The declaration of a column. Its groups are the name and the type.
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# A cell between commas.
_BY_COMMAS = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")
# A cell between spaces or commas.
_BY_SPACES = re.compile(rf"{_QUOTED}|[^\s,]+")
# The pattern of a date attribute that declares none.
_DEFAULT_DATE_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
# The letters of Java's date patterns, as strptime's. A single letter stands for a run of any
# length that is not listed.
_DATE_CODES = {
    "y": "%Y", "yy": "%y", "yyyy": "%Y",
    "M": "%m", "MMM": "%b", "MMMM": "%B",
    "d": "%d", "D": "%j", "E": "%a", "EEEE": "%A",
    "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S", "S": "%f",
    "Z": "%z", "X": "%z", "z": "%Z",
}  # fmt: skip


class _Attribute(NamedTuple):
    """A column as the file declares it."""

    name: str
    declaration: str  # its type, such as numeric or {yes,no}


def open_arff(file: File) -> Input:
    """Return the table, with each attribute of its declared type. Nominal levels are sorted, as
    those of any text are."""
    encoding, _ = detect_encoding(file)
    text = b"".join(read_utf8_chunks(file, encoding)).decode().removeprefix("\ufeff")
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("%"))
    attributes = _read_attributes(lines)
    rows = _read_rows(lines, attributes)
    if not (attributes and rows):
        raise InputError(f"{file.name} is empty, or is not ARFF: it needs @attribute and @data.")
    for number, row in rows.items():
        if row[0].startswith("{") or len(row) != len(attributes):
            raise InputError(
                f"The row at {format_location(file.place, number)} must have "
                f"{format_count(len(attributes), 'cell')}: {quote(','.join(row))}. Correct it; and "
                "save sparse ARFF as LIBSVM."
            )

    written = [attribute.name for attribute in attributes]
    names = resolve_column_names(written, file.options, file.expected)
    line_numbers = np.array(list(rows))
    words_by_column = zip(*rows.values(), strict=True)
    columns = {}
    for name, attribute, words in zip(names, attributes, words_by_column, strict=True):
        columns[name], unreadable = _read_cells(words, attribute.declaration)
        if unreadable.any():
            row_index = unreadable.argmax()
            raise InputError(
                f"The attribute {quote(name)} is declared as {quote(attribute.declaration)}, but "
                f"has {quote(words[row_index])} at "
                f"{format_location(file.place, line_numbers[row_index])}. Correct that cell, or "
                "write ? for a missing value."
            )
    return Input(names, [partial(Part, columns, line_numbers, file.place)])


def _read_attributes(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Return the declared columns, consuming the numbered lines up to and including @data."""
    attributes = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            attributes.append(_Attribute(name=_unquote(match[1]), declaration=match[2]))
    return attributes


def _read_rows(
    lines: Iterator[tuple[int, str]], attributes: list[_Attribute]
) -> dict[int, list[str]]:
    """Return the cells of each line by its number, without any comment, which starts at %."""
    # Where a declared level has a bare %, as 50% does, a comment needs a space before it.
    has_bare_percent = any(
        re.search(r"^{[^}]*%", re.sub(_QUOTED, "", attribute.declaration))
        for attribute in attributes
    )
    comment = r"\s%.*" if has_bare_percent else "%.*"
    # A quoted cell is matched and put back, so that a % inside it starts no comment.
    quoted_or_comment = re.compile(rf"((?<![^\s,])(?:{_QUOTED}))|{comment}")
    return {
        number: _split(quoted_or_comment.sub(r"\1", line).strip(), len(attributes))
        for number, line in lines
    }


def _split(line: str, width: int) -> list[str]:
    """Return a row's cells, which commas, tabs or spaces separate."""
    cells = _BY_COMMAS.findall(line)
    if len(cells) != width:
        alternatives = (_BY_COMMAS.findall(line.replace("\t", ",")), _BY_SPACES.findall(line))
        cells = next((split for split in alternatives if len(split) == width), cells)
    return list(map(_unquote, cells))


def _unquote(word: str) -> str:
    word = word.strip()
    if word[:1] in ("'", '"') and re.fullmatch(_QUOTED, word):
        return re.sub(r"""\\([\\'"%])""", r"\1", word[1:-1])
    return word


def _read_cells(words: tuple[str, ...], declaration: str) -> tuple[Cells, Array]:
    """Return the column, and which of its cells are not of the declared type."""
    text = pa.array(words, "string")
    kind = declaration.lower()
    if kind.startswith(("numeric", "real", "integer")):
        values = numbers.read_numbers(text, ".")
        cells = Cells(values, text if numbers.has_long_integers(values) else None)
    elif kind.startswith("date"):
        match = re.match(rf"{_QUOTED}|[^%]*", declaration[len("date") :].strip())
        java_pattern = _unquote(match[0] if match else "") or _DEFAULT_DATE_PATTERN
        form = _translate_date_pattern(java_pattern)
        cells = Cells(np.array([_read_date(word, form) for word in words]), kind="date")
    else:
        labels = pa.array([None if word == "?" else word for word in words], "string")
        return from_arrow(labels.dictionary_encode()), np.zeros(len(words), bool)
    return cells, cells.gaps() & ~numbers.match_pattern(text, numbers.GAP)


def _translate_date_pattern(pattern: str) -> str:
    """Return a pattern of Java's SimpleDateFormat as one of strptime."""

    def translate(match: re.Match[str]) -> str:
        """Return quoted text as it is, or the code for a run of one letter."""
        run, quoted, letter = match.group(0, 1, 2)
        return quoted or _DATE_CODES.get(run) or _DATE_CODES.get(letter, run)

    return re.sub(r"'([^']+)'|([A-Za-z])\2*", translate, pattern.replace("%", "%%"))


def _read_date(word: str, form: str) -> float:
    """Return days from 1970, or NaN. A time with no zone is UTC."""
    try:
        moment = datetime.strptime(word, form)
    except (ValueError, re.error):
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY
