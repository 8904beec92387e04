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
    """A categorical column of one part. Another part may number the same words differently."""

    codes: Array  # each row's index into `words`, shape (rows,)
    words: list[str]  # the distinct spellings
    blank: Array  # which of the spellings mean a missing value, shape (words,)

    def __getitem__(self, rows: Rows) -> "Labels":
        return Labels(self.codes[rows], self.words, self.blank)


@dataclass(frozen=True)
class Table:
    """One part's rows, as numbers and labels. A missing number is NaN."""

    numbers: Columns  # the numeric features, shape (rows, features)
    position: Mapping[str, int]  # each numeric feature's column in `numbers`
    labels: dict[str, Labels]  # the categorical columns
    others: dict[str, Array]  # numeric columns with another role, such as weights, shape (rows,)
    lines: Array  # each row's line or row number in its source, shape (rows,)
    place: str  # a template for a row's location, such as "line {} of a.csv"
    # By column, which cells are neither values nor missing, shape (rows,).
    unreadable: dict[str, Array] = field(default_factory=dict)
    # By reason, the number of rows that have been removed.
    dropped: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return name in self.labels or name in self.others or name in self.position

    def number(self, name: str) -> Array:
        """Return a numeric column, shape (rows,), whether or not it is a feature."""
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
        values, is_unreadable = _read_values(cells, column_type)
        if column_type.gaps and column_type.kind != "date":
            # Some spellings of a code, such as -9,0 or $999, match only once they are numbers.
            values = np.where(match_codes(values, cells, column_type.gaps), np.nan, values)
        if is_unreadable is not None and is_unreadable.any():
            unreadable[name] = is_unreadable
        if column_type.numeric:
            others[name] = values.astype(float, copy=False)
        elif cells.text is not None and numbers.has_long_integers(values):
            labels[name] = _read_labels(cells, column_type)  # as floats, long codes would collide
        else:
            codes, words = encode_numbers(values)
            labels[name] = Labels(codes, words, np.array([not word for word in words], bool))
    matrix = part.matrix
    if matrix is None:
        # The transpose makes each column contiguous.
        matrix = Columns(np.empty((len(position), len(part.lines))).T)
        for name, j in position.items():
            matrix.dense[:, j] = others.pop(name)
    return Table(
        numbers=matrix,
        position=position,
        labels=labels,
        others=others,
        lines=part.lines,
        place=part.place,
        unreadable=unreadable,
        dropped=part.dropped,
    )


def _read_labels(cells: Cells, column_type: ColumnType) -> Labels:
    """Return the cells as labels, which keep their spelling. Stored dates are written out."""
    codes, words = cells.distinct()
    trimmed = numbers.trim_words(words)
    spellings = words.to_pylist()
    blank = numbers.match_pattern(trimmed, numbers.GAP)
    if not column_type.dash_is_level:
        blank = blank | numbers.match_pattern(trimmed, numbers.DASH)
    if column_type.literal:
        blank = blank & ~np.isin(trimmed.to_pylist(), column_type.literal)
    if cells.kind == "date":
        spellings = [word and write_date(float(word)) for word in spellings]
    return Labels(codes, spellings, blank)


def _read_values(cells: Cells, column_type: ColumnType) -> tuple[Array, Array | None]:
    """Return the values and a mask of the unreadable cells, both of shape (rows,).

    The mask is None if no cell can be unreadable.
    """
    wants_dates = column_type.kind == "date"
    if cells.numbers is not None:
        if cells.kind == "nested" or (cells.kind == "date" and not wants_dates):
            return np.full(len(cells.numbers), np.nan), ~cells.gaps()
        if wants_dates and column_type.is_local and cells.zone:
            return convert_to_local_time(cells), None
        # Numbers that came from text were read with a decimal point. They stand, unless the text
        # has to be read again as dates or with a decimal comma.
        if cells.text is None or not (wants_dates or column_type.decimal == ","):
            values = widen(cells.numbers) if cells.kind == "float32" else cells.numbers
            return values, None
    codes, words = cells.distinct()
    if cells.kind == "boolean" and not wants_dates:
        return np.array([0, 1, np.nan])[codes], None  # the codes are for false, true and missing
    words = numbers.trim_words(words)
    if wants_dates:
        order = column_type.date_order or "dmy"
        values = np.array(
            [read_date(word, order, column_type.is_local) for word in words.to_pylist()]
        )
    else:
        values = numbers.read_numbers(words, column_type.decimal or ".")
    # A word that gave no value is unreadable, unless it is a spelling of a missing value.
    unreadable = np.isnan(values)
    unreadable[unreadable] = ~numbers.match_pattern(words.filter(unreadable), numbers.ANY_GAP)
    return values[codes], unreadable[codes]
