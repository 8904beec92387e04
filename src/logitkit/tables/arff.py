"""Weka's ARFF: declarations of the columns, then rows with commas."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from logitkit.errors import InputError, counted, quoted
from logitkit.tables.cells import Cells, Input, Part, from_arrow, where
from logitkit.tables.layout import checked_names
from logitkit.tables.request import File
from logitkit.tables.text import encoding_of, utf8_chunks

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*(?=,|$)")


def open_arff(file: File) -> Input:
    """A nominal attribute is a category whose levels are sorted, as those of any text are."""
    text = b"".join(utf8_chunks(file, encoding_of(file)[0])).decode().removeprefix("\ufeff")
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((k, line) for k, line in numbered if line and not line.startswith("%"))
    declared = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            declared.append((_unquoted(attribute[1]), attribute[2].startswith("{")))
    rows = {k: [_unquoted(cell) for cell in _CELL.findall(line)] for k, line in lines}
    if not (declared and rows):
        raise InputError(f"{file.name} is empty, or is not ARFF: it needs @attribute and @data.")
    for k, row in rows.items():
        if row[0].startswith("{") or len(row) != len(declared):
            raise InputError(
                f"The row at {where(file.place, k)} must have {counted(len(declared), 'cell')}: "
                f"{quoted(','.join(row))}. Correct it; and save sparse ARFF as LIBSVM."
            )
    names = checked_names([name for name, _ in declared], file.options, file.expected)
    cells = map(_cells, zip(*rows.values(), strict=True), (nominal for _, nominal in declared))
    columns = dict(zip(names, cells, strict=True))
    return Input(names, [partial(Part, columns, np.array(list(rows)), file.place)])


def _unquoted(word: str) -> str:
    word = word.strip()
    if word[:1] in ("'", '"') and re.fullmatch(_QUOTED, word):
        return re.sub(r"""\\([\\'"%])""", r"\1", word[1:-1])
    return word


def _cells(words: tuple[str, ...], nominal: bool) -> Cells:
    text = pa.array([None if word == "?" else word for word in words], "string")
    return (
        replace(from_arrow(text.dictionary_encode()), kind="nominal")
        if nominal
        else from_arrow(text)
    )
