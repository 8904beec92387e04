"""Codes that the user says stand for a missing value, such as -9."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.options import Reading
from logitkit.options.values import accept_wide, split_list
from logitkit.tables.io import numbers
from logitkit.tables.io.cells import Cells, Part, from_arrow

Options = TypeVar("Options", bound=Reading)
# From 16 digits on, a float may not tell an integer from its neighbours.
_LONG_INTEGER = re.compile(r"[-+]?\d{16,40}")


def split_code_lists(options: Options, read: Callable[[], Source[Part]]) -> Options:
    """Return the options with each list of codes, such as 77,88,99, as its several codes.

    Text with a comma is one code if some cell has it, as `No, never` or `99,9` may.
    """
    codes_by_column = options.na_by_column
    with_commas = [
        (name, code)
        for name, codes in codes_by_column.items()
        for code in codes
        if "," in accept_wide(code, ",")
    ]
    if not with_commas:
        return options
    in_cells = read().reduce(partial(_find_codes, with_commas))

    def split(name: str, code: str) -> list[str]:
        if (name, code) in in_cells or (name, code) not in with_commas:
            return [code]
        return split_list(code)

    na = {
        name: [item for code in codes for item in split(name, code)]
        for name, codes in codes_by_column.items()
    }
    return replace(options, na=na)


def _find_codes(codes: list[tuple[str, str]], part: Part) -> list[tuple[str, str]]:
    """Return those pairs of a column, or "" for any, and a code that some cell matches."""
    return [
        (name, code)
        for name, code in codes
        for column, cells in part.columns.items()
        if name in ("", column)
        and mask_missing_codes(cells, [code]).gaps().sum() > cells.gaps().sum()
    ]


def parse_numeric_codes(codes: Sequence[str]) -> Array:
    """Return the values of those codes that are numbers."""
    values = numbers.read_numbers(numbers.trim_words(pa.array(codes, "string")), ".")
    return np.asarray(values[~np.isnan(values)])


def mask_missing_codes(cells: Cells, codes: Sequence[str]) -> Cells:
    """Return the cells with each code made missing. A number matches by its value, and text
    whatever its case."""
    if not codes or cells.kind in ("date", "nested"):
        return cells
    if cells.twin:  # a row is missing in both readings if it is in either
        reading = mask_missing_codes(replace(cells, twin=None), codes)
        twin = mask_missing_codes(cells.twin, codes)
        gaps = reading.gaps() | twin.gaps()
        return replace(_make_missing(reading, gaps), twin=_make_missing(twin, gaps))
    if cells.numbers is None:
        return replace(cells, text=pc.if_else(_match_words(cells.text, codes), "", cells.text))
    coded = match_codes(cells.numbers, cells, codes)
    return _make_missing(cells, coded) if coded.any() else cells


def _match_words(words: object, codes: Sequence[str]) -> Array:
    """Return which words spell a code, shape (words,). The code -9 also matches -9.0 and -9,00."""
    words = numbers.trim_words(words)
    lower_codes = pc.utf8_lower(numbers.trim_words(pa.array(codes, "string")))
    same_text = pc.is_in(pc.utf8_lower(words), lower_codes).to_numpy(zero_copy_only=False)
    without_zeros = pc.replace_substring_regex(words, r"[.,]00?$", "")
    is_integer = numbers.match_pattern(without_zeros, r"^-?\d+$")
    same_integer = is_integer & np.isin(without_zeros.to_pylist(), codes)
    return np.asarray(same_text | same_integer)


def match_codes(values: Array, cells: Cells, codes: Sequence[str]) -> Array:
    """Return which of the cells' `values` equal a code, shape (rows,).

    Where both the cell and the code are long integers, all of their digits are compared.
    """

    def match_as_floats(some_codes: Sequence[str]) -> Array:
        code_values = parse_numeric_codes(some_codes)
        return np.isin(
            values, code_values.astype("f4") if values.dtype == np.float32 else code_values
        )

    long_codes = {code: int(code) for code in codes if _LONG_INTEGER.fullmatch(code)}
    matched = match_as_floats([code for code in codes if code not in long_codes])
    if not long_codes:
        return matched
    equal_as_floats = np.flatnonzero(match_as_floats(list(long_codes)))
    if len(equal_as_floats):
        word_indexes, words = cells.take(equal_as_floats).distinct()
        # A cell with no further digits to compare keeps the match that it has as a float.
        stored_as_floats = cells.text is None and values.dtype.kind == "f"
        equal = [
            stored_as_floats
            or not _LONG_INTEGER.fullmatch(word)
            or int(word) in long_codes.values()
            for word in numbers.trim_words(words).to_pylist()
        ]
        matched[equal_as_floats] |= np.array(equal)[word_indexes]
    return matched


def _make_missing(cells: Cells, coded: Array) -> Cells:
    """Return the cells with the `coded` rows missing. That mask has the shape (rows,)."""
    if cells.numbers is None:
        codes, words = cells.distinct()
        return replace(
            cells,
            codes=np.where(coded, len(words), codes),  # the index of the blank that is appended
            text=pa.concat_arrays([words, pa.array([""])]),
        )
    text = None if cells.text is None else pc.if_else(coded, "", cells.text)
    if text is None and cells.numbers.dtype.kind != "f":  # long ids would merge as floats
        return from_arrow(pa.array(cells.numbers, mask=coded))
    return replace(cells, numbers=np.where(coded, np.nan, cells.numbers), text=text)
