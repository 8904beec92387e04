"""Weka's ARFF: declarations of the columns, then rows with commas."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa

from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count, quote
from logitkit.tables.io import numbers
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_arrow
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import resolve_column_names
from logitkit.tables.io.text import detect_encoding, read_utf8_chunks

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_BY_COMMAS = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")
_BY_SPACES = re.compile(rf"{_QUOTED}|[^\s,]+")
# The letters of Java's date patterns, as strptime's.
_DATE_CODES = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "EEEE": "%A"}
_DATE_CODES |= {
    letter: f"%{code}" for letter, code in zip("yMdHhmsSaEZXzD", "YmdHIMSfpazzZj", strict=True)
}


def open_arff(file: File) -> Input:
    """Return the table, with each attribute of its declared type. Nominal levels are sorted, as
    those of any text are."""
    text = (
        b"".join(read_utf8_chunks(file, detect_encoding(file)[0])).decode().removeprefix("\ufeff")
    )
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((k, line) for k, line in numbered if line and not line.startswith("%"))
    declared = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            declared.append((_unquote(attribute[1]), attribute[2]))
    # Where a declared level has a bare %, as 50% does, a comment needs a space before it.
    bare = any(re.search(r"^{[^}]*%", re.sub(_QUOTED, "", kind)) for _, kind in declared)
    comment = re.compile(rf"((?<![^\s,])(?:{_QUOTED}))|" + (r"\s%.*" if bare else "%.*"))
    rows = {k: _split(comment.sub(r"\1", line).strip(), len(declared)) for k, line in lines}
    if not (declared and rows):
        raise InputError(f"{file.name} is empty, or is not ARFF: it needs @attribute and @data.")
    for k, row in rows.items():
        if row[0].startswith("{") or len(row) != len(declared):
            raise InputError(
                f"The row at {format_location(file.place, k)} must have "
                f"{format_count(len(declared), 'cell')}: {quote(','.join(row))}. Correct it; and "
                "save sparse ARFF as LIBSVM."
            )
    names = resolve_column_names([name for name, _ in declared], file.options, file.expected)
    at, columns = np.array(list(rows)), {}
    for name, (_, kind), words in zip(
        names, declared, zip(*rows.values(), strict=True), strict=True
    ):
        columns[name], faults = _read_cells(words, kind)
        if faults.any():
            raise InputError(
                f"The attribute {quote(name)} is declared as {quote(kind)}, but has "
                f"{quote(words[faults.argmax()])} at "
                f"{format_location(file.place, at[faults][0])}. Correct that cell, or write ? for "
                "a missing value."
            )
    return Input(names, [partial(Part, columns, at, file.place)])


def _split(line: str, width: int) -> list[str]:
    """Return a row's cells, which commas, tabs or spaces separate."""
    cells = _BY_COMMAS.findall(line)
    if len(cells) != width:
        others = (_BY_COMMAS.findall(line.replace("\t", ",")), _BY_SPACES.findall(line))
        cells = next((each for each in others if len(each) == width), cells)
    return list(map(_unquote, cells))


def _unquote(word: str) -> str:
    word = word.strip()
    if word[:1] in ("'", '"') and re.fullmatch(_QUOTED, word):
        return re.sub(r"""\\([\\'"%])""", r"\1", word[1:-1])
    return word


def _read_cells(words: tuple[str, ...], declaration: str) -> tuple[Cells, Array]:
    """Return the column, and which of its cells are not of the declared type."""
    text, kind = pa.array(words, "string"), declaration.lower()
    if kind.startswith(("numeric", "real", "integer")):
        cells = Cells(values := numbers.read_numbers(text, "."))
        cells = replace(cells, text=text) if (abs(values) >= 2**53).any() else cells
    elif kind.startswith("date"):
        pattern = re.match(rf"{_QUOTED}|[^%]*", declaration[4:].strip())
        form = _translate_date_pattern(
            _unquote(pattern[0] if pattern else "") or "yyyy-MM-dd'T'HH:mm:ss"
        )
        cells = Cells(np.array([_read_date(word, form) for word in words]), kind="date")
    else:
        labels = pa.array([None if word == "?" else word for word in words], "string")
        return from_arrow(labels.dictionary_encode()), np.zeros(len(words), bool)
    return cells, cells.gaps() & ~numbers.match_pattern(text, numbers.GAP)


def _translate_date_pattern(pattern: str) -> str:
    """Return a pattern of Java's SimpleDateFormat as one of strptime."""

    def translate(run: re.Match[str]) -> str:
        return run[1] or _DATE_CODES.get(run[0]) or _DATE_CODES.get(run[0][0], run[0])

    return re.sub(r"'([^']+)'|([A-Za-z])\2*", translate, pattern.replace("%", "%%"))


def _read_date(word: str, form: str) -> float:
    """Return days from 1970, or NaN. A time with no zone is UTC."""
    try:
        moment = datetime.strptime(word, form)
    except (ValueError, re.error):
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
