"""Rows as they were read, before any column has a type."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit import limits
from logitkit.engine.linalg import Array, Rows
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.decimals import widen
from logitkit.errors import InputError, quote
from logitkit.tables.io.numbers import (
    GAP,
    SURELY_POINT,
    match_pattern,
    read_plain_numbers,
    trim_words,
)
from logitkit.tables.io.periods import find_period_starts

HEAD = 32  # cells that may show a column's decimal mark
DECLARED = ("category", "ordered", "code", "nominal")  # kinds whose labels are levels as they stand
ValueLabels = Mapping[str, Mapping[Any, str]]  # by column, what a file says that each code means


@dataclass(frozen=True)
class Cells:
    """One column: `numbers` if reading it needs no rule, else `codes` into the distinct `text`.

    Beside `numbers`, `text` has each row as it was written, if it was. `kind` is what the source
    itself declared: date, category or ordered (with `text` in the categories' order), code (a
    category of numbers), nominal (a category with no order), boolean or float32. A nested column
    has lists or other objects as its `text`, and its `numbers` only mark the missing ones.

    Where a file stores labels or dates as numbers, `twin` is the other reading of the column.
    Times are in UTC, and `zone` names any other zone that the source shows them in.
    """

    numbers: Array | None = None
    text: Any = None
    codes: Array | None = None
    kind: str = ""
    head: Sequence[str] = ()
    twin: "Cells | None" = None
    zone: str | None = None

    def take(self, rows: Rows) -> "Cells":
        twin = self.twin and self.twin.take(rows)
        if self.codes is not None:
            return replace(self, codes=self.codes[rows], twin=twin)
        assert self.numbers is not None
        text = None if self.text is None else self.text.take(np.arange(len(self.text))[rows])
        return replace(self, numbers=self.numbers[rows], text=text, twin=twin)

    def read_as(self, kind: str) -> "Cells":
        """Return the reading that suits a column type of this kind, with the other as its twin."""

        def suits(cells: Cells) -> bool:
            own = "text" if cells.kind in DECLARED else "date" if cells.kind == "date" else "number"
            return own == (kind if kind in ("text", "date") else "number")

        if self.twin is None or not suits(self.twin):
            return self
        return replace(self.twin, twin=replace(self, twin=None))

    def distinct(self) -> tuple[Array, Any]:
        """Return each row's code, shape (rows,), and the words that the codes index."""
        if self.codes is not None:
            return self.codes, self.text
        if self.kind == "nested":
            return self.gaps().astype(np.uint8), pa.array(["[…]", ""])
        if self.text is not None:
            return _encode_text(self.text)
        assert self.numbers is not None
        codes, words = encode_numbers(self.numbers)
        return codes, pa.array(words, pa.string())

    def without_text(self) -> "Cells":
        """Return the cells without their text, which is most of their size, if they are
        measurements with a plain decimal point. The first few cells stay, to show the mark."""
        written = self.numbers is not None and self.text and not self.kind
        head = self.text[:HEAD].to_pylist() if written else []
        if len(set(head)) < HEAD - 4 or not any(map(SURELY_POINT.fullmatch, head)):
            return self
        return Cells(self.numbers, head=head, twin=self.twin)

    def gaps(self) -> Array:
        """Return which cells are missing, shape (rows,)."""
        if self.numbers is not None:
            return np.isnan(self.numbers)
        return match_pattern(trim_words(self.text), "^$" if self.kind in DECLARED else GAP)[
            self.codes
        ]


def format_level(value: object) -> str:
    """Return a value's name as a level: 2.0 is "2"."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value + 0).removesuffix(".0")
    return str(value)


def encode_numbers(values: Array) -> tuple[Array, list[str]]:
    """Return each value's code, shape (rows,), and the level names that the codes index."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
    if -1e9 < low <= high < low + 256 < 1e9:  # small whole numbers need no sorting
        codes = (values - int(low) if low else values).astype(np.uint8)
        if low == int(low) and (values.dtype.kind != "f" or (codes + low == values).all()):
            return codes, [str(k) for k in range(int(low), int(high) + 1)]
    distinct, at = np.unique(values, return_inverse=True)
    if values.dtype != np.float32 and (np.abs(distinct) < 1e15).all() and not (distinct % 1).any():
        return at, list(map(str, distinct.astype(int).tolist()))
    return at, [format_level(value) for value in distinct]


def _encode_text(text: Any) -> tuple[Array, Any]:
    encoded = text.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def from_arrow(array: Any, in_order: bool = False) -> Cells:
    """Return the cells of an Arrow array. `in_order` says that someone chose the order of a
    dictionary that is not marked as ordered; otherwise it is the order of first appearance."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return _from_dictionary(array, in_order or kind.ordered)
    if types.is_nested(getattr(kind, "storage_type", kind)):
        return _from_nested(getattr(array, "storage", array))
    if types.is_integer(kind) or types.is_floating(kind):
        values = array.to_numpy(zero_copy_only=False)
        if types.is_integer(kind) and array.null_count and (np.abs(values) >= 2**53).any():
            return Cells(values, array.cast("string").fill_null(""))  # nulls have made them floats
        return from_numpy(values)
    if types.is_decimal(kind) or types.is_null(kind):
        text = array.cast("string")
        values = text.cast("float64").to_numpy(zero_copy_only=False)
        return Cells(values, text.fill_null("") if (np.abs(values) >= 2**53).any() else None)
    if types.is_timestamp(kind) and kind.tz not in (None, "UTC", "+00:00"):
        return replace(from_numpy(array.to_numpy(zero_copy_only=False)), zone=kind.tz)
    if getattr(kind, "extension_name", "") == "pandas.period":
        return convert_periods(array.storage, kind.freq)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return from_numpy(array.to_numpy(zero_copy_only=False))
    if types.is_boolean(kind):
        codes = array.cast("int8").fill_null(2).to_numpy()
        return Cells(None, pa.array(["False", "True", ""]), codes, "boolean")
    try:
        text = array.cast("string")
    except pa.ArrowException:
        return from_objects(array.to_pylist())
    text = text.fill_null("") if text.null_count else text
    if (numbers := read_plain_numbers(text)) is not None:
        return Cells(numbers, text)
    codes, words = _encode_text(text)
    return Cells(None, words, codes)


def convert_periods(ordinals: Any, frequency: str) -> Cells:
    """Return the start of each of pandas' periods, which Arrow holds as a count of them."""
    counts = ordinals.to_numpy(zero_copy_only=False).astype(float)
    return Cells(find_period_starts(counts, frequency), kind="date")


def convert_to_local_time(cells: Cells) -> Array:
    """Return times as the clocks of their own zone show them, in days from 1970."""
    assert cells.numbers is not None
    microseconds = pa.array(np.rint(cells.numbers * 86_400e6), from_pandas=True).cast("int64")
    local = pc.local_timestamp(microseconds.cast(pa.timestamp("us", cells.zone)))
    return np.asarray(from_numpy(local.to_numpy(zero_copy_only=False)).numbers)


def _from_dictionary(array: Any, in_order: bool) -> Cells:
    if array.dictionary.null_count:  # as after R's addNA(), which makes a level of missing values
        levels = array.dictionary.drop_null()
        codes = pc.index_in(array.dictionary, levels).take(array.indices)
        array = pa.DictionaryArray.from_arrays(codes, levels, ordered=array.type.ordered)
    dictionary, codes = array.dictionary, array.indices.cast("int32")
    numeric = pa.types.is_integer(dictionary.type) or pa.types.is_floating(dictionary.type)
    if numeric and not in_order:
        order = pc.sort_indices(dictionary).to_numpy()
        dictionary, codes = dictionary.take(order), pa.array(order.argsort()).take(codes)
    words = list(map(format_level, dictionary.to_numpy() if numeric else dictionary.to_pylist()))
    kind = "ordered" if array.type.ordered else "category" if in_order else "nominal"
    codes = codes.fill_null(len(words)).to_numpy()
    return Cells(None, pa.array([*words, ""]), codes, "code" if numeric else kind)


def _from_nested(array: Any) -> Cells:
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return Cells(np.where(missing, np.nan, 0), array, kind="nested")


def from_numpy(values: Array) -> Cells:
    if np.ma.isMaskedArray(values):
        floats = values.dtype.kind == "f"
        return from_numpy(np.ma.filled(values, np.nan)) if floats else from_objects(values.tolist())
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype == np.float32:
        return Cells(values, kind="float32")
    if values.dtype.kind in "iuf":
        return Cells(widen(values) if values.dtype.kind == "f" else values)
    if values.dtype.kind in "mM":
        elapsed = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
        kind = "date" if values.dtype.kind == "M" else ""
        return Cells(elapsed / np.timedelta64(1, "D"), kind=kind)
    if values.dtype.kind in "bU":
        return from_arrow(pa.array(values))
    return from_objects(values.tolist())


def from_objects(values: Sequence[object]) -> Cells:
    """Return the cells of Python values of any mix of types, as a workbook or JSON has."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool} or kinds == {str}:
        return from_arrow(pa.array(values))
    if kinds <= {float}:
        return Cells(np.array(values, float))
    if not any(map(_is_nested, kinds)):
        return from_arrow(pa.array(map(format_cell, values), pa.string()))
    try:
        return _from_nested(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        return _from_nested(pa.array([None if v is None else str(v) for v in values], pa.string()))


def _is_nested(kind: Any) -> bool:
    """Return whether values of this type hold several others, or show only their address."""
    nameless = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    return nameless or issubclass(kind, list | tuple | set | dict | np.ndarray)


def format_cell(value: object) -> str:
    """Return a value as text that the reader would parse back to the same value."""
    if isinstance(value, Real) and not isinstance(value, bool):
        text = format_level(value)
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if isinstance(value, timedelta):
        return format_cell(value / timedelta(days=1))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)


@dataclass(frozen=True)
class Part:
    """Consecutive rows. An array or sparse matrix stays whole, as `matrix`.

    `place` words a row's position, as in "line {} of a.csv". `original` is the Arrow table that
    the rows came as, where they came with types. `dropped` is as for a `Table`, and
    `aside` has those rows' cells that a survey's design needs.
    """

    columns: dict[str, Cells]
    lines: Array
    place: str
    matrix: Columns | None = None
    original: Any = None
    dropped: Counter[str] = field(default_factory=Counter)
    aside: Sequence["Part"] = ()

    def __post_init__(self) -> None:
        for name, cells in self.columns.items():
            if cells.codes is not None and cells.text.nbytes > limits.CELL:
                long = pc.utf8_length(cells.text).to_numpy()[cells.codes] > limits.CELL
                if long.any():
                    raise InputError(
                        f"A cell of {quote(name)} at "
                        f"{format_location(self.place, self.lines[long][0])} is over the limit of "
                        f"{limits.CELL:,} characters. Remove or shorten it."
                    )

    def take(self, rows: Rows) -> "Part":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Part(columns, self.lines[rows], self.place, self.matrix and self.matrix.take(rows))


def format_location(place: str, line: int) -> str:
    return place.replace("{}", str(line), 1)


Piece = Callable[[], Part]


@dataclass
class Input:
    """An opened table. Each piece reads one part, on whichever thread or worker calls it.

    `size` estimates the bytes that fitting it in memory would take. `features` names the columns
    of the parts' `matrix`, and `zero_elsewhere` says that a column which is absent is all zeros.
    `written` has the names that were tidied, as they were, and `labels` what the file says that
    its columns are. `vectors` has the length of the lists in each column of lists of numbers.
    `weights` names the column that the file says it is weighted by.
    """

    names: Sequence[str]
    pieces: Iterable[Piece]
    size: int = 0
    notes: list[str] = field(default_factory=list)
    features: Sequence[str] = ()
    written: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    value_labels: ValueLabels = field(default_factory=dict)
    vectors: dict[str, int] = field(default_factory=dict)
    weights: str | None = None
    sparse: bool = False
    zero_elsewhere: bool = False
    semicolons: bool = False
