"""Rows whose columns have their types."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.decimals import widen
from logitkit.tables.io import numbers
from logitkit.tables.io.cells import (
    Cells,
    Part,
    convert_to_local_time,
    encode_numbers,
    format_location,
)
from logitkit.tables.io.dates import read_date, write_date
from logitkit.tables.missing_values import mask_missing_codes, match_codes
from logitkit.tables.types import ColumnType


@dataclass(frozen=True)
class Labels:
    """Codes into this part's own spellings. `blank` says which of the spellings are missing."""

    codes: Array
    words: list[str]
    blank: Array

    def __getitem__(self, rows: Rows) -> "Labels":
        return Labels(self.codes[rows], self.words, self.blank)


@dataclass(frozen=True)
class Table:
    """The numeric features lie together in `numbers`, at their `position`; NaN is missing.

    `others` has the numeric columns with another role. `unreadable` marks, by column, the cells
    that are neither values nor missing. `dropped` counts, by reason, rows that are no longer here.
    """

    numbers: Columns
    position: Mapping[str, int]
    labels: dict[str, Labels]
    others: dict[str, Array]
    lines: Array
    place: str
    unreadable: dict[str, Array] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return name in self.labels or name in self.others or name in self.position

    def number(self, name: str) -> Array:
        others = self.others
        return others[name] if name in others else self.numbers.column(self.position[name])

    def take(self, rows: Rows) -> "Table":
        return replace(
            self,
            numbers=self.numbers.take(rows),
            labels={name: column[rows] for name, column in self.labels.items()},
            others={name: column[rows] for name, column in self.others.items()},
            lines=self.lines[rows],
            unreadable={name: column[rows] for name, column in self.unreadable.items()},
        )

    def first(self, chosen: Array) -> str:
        """Return where the first of the chosen rows is, such as "line 7"."""
        return format_location(self.place, self.lines[chosen.argmax()])


def convert_part(part: Part, types: Mapping[str, ColumnType], position: Mapping[str, int]) -> Table:
    """Return a table of the columns in `types`, with those in `position` in one array."""
    labels, others, unreadable = {}, {}, {}
    for name, column_type in types.items():
        cells = mask_missing_codes(part.columns[name], column_type.gaps).read_as(column_type.kind)
        if column_type.kind in ("text", "boolean") or column_type.kind == cells.kind == "code":
            labels[name] = _read_labels(cells, column_type)
            continue
        values, faults = _read_values(cells, column_type)
        if column_type.gaps and column_type.kind != "date":  # as -9,0 or $999 may spell one
            values = np.where(match_codes(values, cells, column_type.gaps), np.nan, values)
        if faults is not None and faults.any():
            unreadable[name] = faults
        if column_type.numeric:
            others[name] = values.astype(float, copy=False)
        elif cells.text is not None and (abs(values) >= 2**53).any():
            labels[name] = _read_labels(cells, column_type)  # as floats, long codes would collide
        else:
            codes, words = encode_numbers(values)
            labels[name] = Labels(codes, words, np.array([not word for word in words], bool))
    matrix = part.matrix
    if matrix is None:
        matrix = Columns(np.empty((len(position), len(part.lines))).T)
        for name, j in position.items():
            matrix.dense[:, j] = others.pop(name)
    return Table(matrix, position, labels, others, part.lines, part.place, unreadable, part.dropped)


def _read_labels(cells: Cells, column_type: ColumnType) -> Labels:
    codes, words = cells.distinct()
    trimmed, spellings = numbers.trim_words(words), words.to_pylist()
    blank = numbers.match_pattern(trimmed, numbers.GAP)
    if not column_type.dash_is_level:
        blank = blank | numbers.match_pattern(trimmed, numbers.DASH)
    if column_type.literal:
        blank = blank & ~np.isin(trimmed.to_pylist(), column_type.literal)
    if cells.kind == "date":
        spellings = [word and write_date(float(word)) for word in spellings]
    return Labels(codes, spellings, blank)


def _read_values(cells: Cells, column_type: ColumnType) -> tuple[Array, Array | None]:
    """Return the values, shape (rows,), and a mask of the unreadable cells, or None."""
    dated, comma = column_type.kind == "date", column_type.decimal == ","
    if cells.numbers is not None:
        if cells.kind == "nested" or (cells.kind == "date" and not dated):
            return np.full(len(cells.numbers), np.nan), ~cells.gaps()
        if dated and column_type.is_local and cells.zone:
            return convert_to_local_time(cells), None
        if cells.text is None or not (dated or comma):
            return widen(cells.numbers) if cells.kind == "float32" else cells.numbers, None
    codes, words = cells.distinct()
    if cells.kind == "boolean" and not dated:
        return np.array([0, 1, np.nan])[codes], None
    words = numbers.trim_words(words)
    if dated:
        order = column_type.date_order or "dmy"
        values = np.array(
            [read_date(word, order, column_type.is_local) for word in words.to_pylist()]
        )
    else:
        values = numbers.read_numbers(words, column_type.decimal or ".")
    faults = np.isnan(values)
    gap = "|".join([numbers.GAP, numbers.DASH, numbers.GAP_AMONG_NUMBERS])
    faults[faults] = ~numbers.match_pattern(words.filter(faults), gap)
    return values[codes], faults[codes]
