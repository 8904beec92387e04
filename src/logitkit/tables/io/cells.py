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
    has_long_integers,
    match_pattern,
    read_plain_numbers,
    trim_words,
)
from logitkit.tables.io.periods import find_period_starts

# The first cells of a column, in which its decimal mark is looked for.
HEAD = 32
# If this many of those cells are distinct, the column is taken for measurements and not labels.
_DISTINCT_IN_HEAD = 28
# The kinds of column whose labels are levels as they stand, even if they look like numbers or NA.
DECLARED = ("category", "ordered", "code", "nominal")
# Whole numbers in a range shorter than this can be coded in one byte, by subtracting the lowest.
_BYTE_RANGE = 256
# That shortcut is taken only for numbers smaller than this.
_SMALL_INTEGER = 1e9
# Whole floats smaller than this are exact, and Python writes them with no exponent.
_PLAIN_INTEGER = 1e15
_MICROSECONDS_PER_DAY = 86_400e6

ValueLabels = Mapping[str, Mapping[Any, str]]  # by column, what a file says that each code means


@dataclass(frozen=True)
class Cells:
    """One column, as `numbers` if reading it needs no rule, or else as `codes` into `text`.

    `kind` is empty, or is one of these types that the source itself declared:

        date       `numbers` are days from 1970-01-01, in UTC
        float32    `numbers` have single precision
        boolean    `text` is "False", "True" and ""
        ordered    a category that is marked as ranked, with `text` in that order
        category   a category whose order, in `text`, someone may have chosen
        nominal    a category whose order is chance
        code       a category of numbers
        nested     `text` has lists or other objects, and `numbers` only mark the missing ones
    """

    numbers: Array | None = None  # each row's value, NaN if it is missing, shape (rows,)
    # An Arrow array. With `codes` it has the distinct words. With `numbers` it has each row as it
    # was written, or is None.
    text: Any = None
    codes: Array | None = None  # each row's index into `text`, shape (rows,)
    kind: str = ""
    head: Sequence[str] = ()  # the first cells as they were written, if `text` has been discarded
    twin: "Cells | None" = None  # the other reading of labels or dates that are stored as numbers
    zone: str | None = None  # the time zone that the source shows times in, if that is not UTC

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
            if cells.kind in DECLARED:
                return kind == "text"
            if cells.kind == "date":
                return kind == "date"
            return kind not in ("text", "date")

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
        is_from_text = self.numbers is not None and self.text and not self.kind
        head = self.text[:HEAD].to_pylist() if is_from_text else []
        if len(set(head)) < _DISTINCT_IN_HEAD or not any(map(SURELY_POINT.fullmatch, head)):
            return self
        return Cells(self.numbers, head=head, twin=self.twin)

    def gaps(self) -> Array:
        """Return which cells are missing, shape (rows,)."""
        if self.numbers is not None:
            return np.isnan(self.numbers)
        pattern = "^$" if self.kind in DECLARED else GAP
        return match_pattern(trim_words(self.text), pattern)[self.codes]


def format_level(value: object) -> str:
    """Return a value's name as a level: 2.0 is "2"."""
    if isinstance(value, float | np.floating):
        # Adding 0 turns −0.0 into 0.0.
        return "" if np.isnan(value) else str(value + 0).removesuffix(".0")
    return str(value)


def encode_numbers(values: Array) -> tuple[Array, list[str]]:
    """Return each value's code, shape (rows,), and the level names that the codes index.

    The levels are in increasing order, and may include some that no row has.
    """
    low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
    # Whole numbers in a short range need no sorting. A NaN fails these comparisons.
    if -_SMALL_INTEGER < low <= high < low + _BYTE_RANGE < _SMALL_INTEGER:
        codes = (values - int(low) if low else values).astype(np.uint8)
        if low == int(low) and (values.dtype.kind != "f" or (codes + low == values).all()):
            return codes, [str(k) for k in range(int(low), int(high) + 1)]
    distinct, inverse = np.unique(values, return_inverse=True)
    if (
        values.dtype != np.float32
        and (np.abs(distinct) < _PLAIN_INTEGER).all()
        and not (distinct % 1).any()
    ):
        # These are the names that `format_level` gives, without a call for each.
        return inverse, list(map(str, distinct.astype(int).tolist()))
    return inverse, [format_level(value) for value in distinct]


def _encode_text(text: Any) -> tuple[Array, Any]:
    encoded = text.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def from_arrow(array: Any, in_order: bool = False) -> Cells:
    """Return the cells of an Arrow array. `in_order` says that someone chose the order of a
    dictionary that is not marked as ordered; otherwise it is the order of first appearance."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    arrow_type = array.type
    types = pa.types
    if types.is_dictionary(arrow_type):
        return _from_dictionary(array, in_order or arrow_type.ordered)
    if types.is_nested(getattr(arrow_type, "storage_type", arrow_type)):
        return _from_nested(getattr(array, "storage", array))
    if types.is_integer(arrow_type) or types.is_floating(arrow_type):
        values = array.to_numpy(zero_copy_only=False)
        if types.is_integer(arrow_type) and array.null_count and has_long_integers(values):
            # The nulls have made the values floats, so only their text has all the digits.
            return Cells(values, array.cast("string").fill_null(""))
        return from_numpy(values)
    if types.is_decimal(arrow_type) or types.is_null(arrow_type):
        text = array.cast("string")
        values = text.cast("float64").to_numpy(zero_copy_only=False)
        return Cells(values, text.fill_null("") if has_long_integers(values) else None)
    if types.is_timestamp(arrow_type) and arrow_type.tz not in (None, "UTC", "+00:00"):
        return replace(from_numpy(array.to_numpy(zero_copy_only=False)), zone=arrow_type.tz)
    if getattr(arrow_type, "extension_name", "") == "pandas.period":
        return convert_periods(array.storage, arrow_type.freq)
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type) or types.is_duration(arrow_type):
        return from_numpy(array.to_numpy(zero_copy_only=False))
    if types.is_boolean(arrow_type):
        codes = array.cast("int8").fill_null(2).to_numpy()  # 2 indexes the blank word
        return Cells(text=pa.array(["False", "True", ""]), codes=codes, kind="boolean")
    try:
        text = array.cast("string")
    except pa.ArrowException:
        return from_objects(array.to_pylist())
    text = text.fill_null("") if text.null_count else text
    numbers = read_plain_numbers(text)
    if numbers is not None:
        return Cells(numbers, text)
    codes, words = _encode_text(text)
    return Cells(text=words, codes=codes)


def convert_periods(ordinals: Any, frequency: str) -> Cells:
    """Return the start of each of pandas' periods, which Arrow holds as a count of them."""
    counts = ordinals.to_numpy(zero_copy_only=False).astype(float)
    return Cells(find_period_starts(counts, frequency), kind="date")


def convert_to_local_time(cells: Cells) -> Array:
    """Return times as the clocks of their own zone show them, in days from 1970."""
    assert cells.numbers is not None
    rounded = np.rint(cells.numbers * _MICROSECONDS_PER_DAY)
    microseconds = pa.array(rounded, from_pandas=True).cast("int64")  # NaN becomes null
    local = pc.local_timestamp(microseconds.cast(pa.timestamp("us", cells.zone)))
    return np.asarray(from_numpy(local.to_numpy(zero_copy_only=False)).numbers)


def _from_dictionary(array: Any, in_order: bool) -> Cells:
    """Return the cells of an Arrow dictionary array, with a last, blank word for its nulls.

    Levels that are numbers are sorted, unless they are `in_order` already.
    """
    if array.dictionary.null_count:  # as after R's addNA(), which makes a level of missing values
        levels = array.dictionary.drop_null()
        codes = pc.index_in(array.dictionary, levels).take(array.indices)
        array = pa.DictionaryArray.from_arrays(codes, levels, ordered=array.type.ordered)
    dictionary = array.dictionary
    codes = array.indices.cast("int32")
    numeric = pa.types.is_integer(dictionary.type) or pa.types.is_floating(dictionary.type)
    if numeric and not in_order:
        order = pc.sort_indices(dictionary).to_numpy()
        dictionary = dictionary.take(order)
        codes = pa.array(order.argsort()).take(codes)  # each old code's rank is its new code
    words = list(map(format_level, dictionary.to_numpy() if numeric else dictionary.to_pylist()))
    if numeric:
        kind = "code"
    elif array.type.ordered:
        kind = "ordered"
    else:
        kind = "category" if in_order else "nominal"
    codes = codes.fill_null(len(words)).to_numpy()
    return Cells(text=pa.array([*words, ""]), codes=codes, kind=kind)


def _from_nested(array: Any) -> Cells:
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return Cells(np.where(missing, np.nan, 0), array, kind="nested")


def from_numpy(values: Array) -> Cells:
    """Return the cells of a NumPy array of shape (rows,). Dates and durations become days."""
    if np.ma.isMaskedArray(values):
        if values.dtype.kind == "f":
            return from_numpy(np.ma.filled(values, np.nan))
        return from_objects(values.tolist())  # in which a masked value is None
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype == np.float32:
        return Cells(values, kind="float32")
    if values.dtype.kind in "iuf":
        return Cells(widen(values) if values.dtype.kind == "f" else values)
    if values.dtype.kind == "M":  # datetime64
        return Cells((values - np.datetime64(0, "D")) / np.timedelta64(1, "D"), kind="date")
    if values.dtype.kind == "m":  # timedelta64
        return Cells(values / np.timedelta64(1, "D"))
    if values.dtype.kind in "bU":  # booleans or strings
        return from_arrow(pa.array(values))
    return from_objects(values.tolist())


def from_objects(values: Sequence[object]) -> Cells:
    """Return the cells of Python values of any mix of types, as a workbook or JSON has."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool} or value_types == {str}:
        return from_arrow(pa.array(values))
    if value_types <= {float}:
        return Cells(np.array(values, float))
    if not any(map(_is_nested, value_types)):
        return from_arrow(pa.array(map(format_cell, values), pa.string()))
    try:
        return _from_nested(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        return _from_nested(
            pa.array([None if value is None else str(value) for value in values], pa.string())
        )


def _is_nested(value_type: Any) -> bool:
    """Return whether values of this type hold several others, or show only their address."""
    shows_address = value_type.__str__ is object.__str__ and value_type.__repr__ is object.__repr__
    return shows_address or issubclass(value_type, list | tuple | set | dict | np.ndarray)


def format_cell(value: object) -> str:
    """Return a value as text that the reader would parse back to the same value."""
    if isinstance(value, Real) and not isinstance(value, bool):
        text = format_level(value)
        # 1.234 could be read as a thousand and more, and 1.2340 cannot.
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if isinstance(value, timedelta):
        return format_cell(value / timedelta(days=1))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date):
        return value.isoformat()
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Part:
    """Consecutive rows of a table."""

    columns: dict[str, Cells]  # the columns that are not in `matrix`
    lines: Array  # each row's line or row number in its source, shape (rows,)
    place: str  # a template for a row's location, such as "line {} of a.csv"
    matrix: Columns | None = None  # an array or sparse matrix kept whole, shape (rows, features)
    original: Any = None  # the Arrow table that the rows came as, where they came with types
    dropped: Counter[str] = field(default_factory=Counter)  # the rows removed, counted by reason
    aside: Sequence["Part"] = ()  # those cells of the removed rows that a survey's design needs

    def __post_init__(self) -> None:
        """Refuse a cell that is too long. There is none if all the words together are short."""
        for name, cells in self.columns.items():
            if cells.codes is not None and cells.text.nbytes > limits.CELL:
                too_long = pc.utf8_length(cells.text).to_numpy()[cells.codes] > limits.CELL
                if too_long.any():
                    location = format_location(self.place, self.lines[too_long][0])
                    raise InputError(
                        f"A cell of {quote(name)} at {location} is over the limit of "
                        f"{limits.CELL:,} characters. Remove or shorten it."
                    )

    def take(self, rows: Rows) -> "Part":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Part(columns, self.lines[rows], self.place, self.matrix and self.matrix.take(rows))


def format_location(place: str, line: int) -> str:
    """Return a row's location, given a template such as "line {} of a.csv".

    `str.format` would not do, because a file's name may have braces of its own.
    """
    return place.replace("{}", str(line), 1)


Piece = Callable[[], Part]  # reads one part, on whichever thread or worker calls it


@dataclass
class Input:
    """An opened table, whose rows may not have been read yet."""

    names: Sequence[str]  # the columns' names, cleaned, in order
    pieces: Iterable[Piece]  # one for each part; if not a list, it can be iterated only once
    size: int = 0  # an estimate of the bytes that fitting the table in memory would take
    notes: list[str] = field(default_factory=list)  # for the user, on how the table was read
    features: Sequence[str] = ()  # the names of the columns of the parts' `matrix`
    # The original spelling of each name that was cleaned.
    written: dict[str, str] = field(default_factory=dict)
    # The file's description of each column that has one.
    labels: dict[str, str] = field(default_factory=dict)
    # The file's label for each code of a column.
    value_labels: ValueLabels = field(default_factory=dict)
    # The length of the lists in each column of lists of numbers.
    vectors: dict[str, int] = field(default_factory=dict)
    weights: str | None = None  # the column that the file says it is weighted by
    sparse: bool = False  # whether the parts' `matrix` is sparse
    zero_elsewhere: bool = False  # whether a column that is absent is all zeros, as in LIBSVM
    semicolons: bool = False  # whether semicolons separate the cells, a hint of decimal commas
