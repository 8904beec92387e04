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
_LONG_INTEGER = re.compile(r"[-+]?\d{16,40}")  # a float may not tell it from its neighbours


def split_code_lists(options: Options, read: Callable[[], Source[Part]]) -> Options:
    """Return the options with each list of codes, such as 77,88,99, as its several codes.

    Text with a comma is one code if some cell has it, as `No, never` or `99,9` may.
    """
    given = options.na_by_column
    lists = [
        (name, code)
        for name, codes in given.items()
        for code in codes
        if "," in accept_wide(code, ",")
    ]
    if not lists:
        return options
    found = read().reduce(partial(_find_codes, lists))

    def split(name: str, code: str) -> list[str]:
        if (name, code) in found or (name, code) not in lists:
            return [code]
        return split_list(code)

    na = {
        name: [each for code in codes for each in split(name, code)]
        for name, codes in given.items()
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
        one, other = (
            mask_missing_codes(each, codes) for each in (replace(cells, twin=None), cells.twin)
        )
        gaps = one.gaps() | other.gaps()
        return replace(_make_missing(one, gaps), twin=_make_missing(other, gaps))
    if cells.numbers is None:
        words = numbers.trim_words(cells.text)
        wanted = pc.utf8_lower(numbers.trim_words(pa.array(codes, "string")))
        coded = pc.is_in(pc.utf8_lower(words), wanted).to_numpy(zero_copy_only=False)
        bare = pc.replace_substring_regex(words, r"[.,]00?$", "")
        coded = coded | np.isin(bare.to_pylist(), codes) & numbers.match_pattern(bare, r"^-?\d+$")
        return replace(cells, text=pc.if_else(coded, "", cells.text))
    coded = match_codes(cells.numbers, cells, codes)
    return _make_missing(cells, coded) if coded.any() else cells


def match_codes(values: Array, cells: Cells, codes: Sequence[str]) -> Array:
    """Return which of the cells' `values` equal a code, shape (rows,).

    Where both the cell and the code are long integers, all of their digits are compared.
    """

    def match_as_floats(chosen: Sequence[str]) -> Array:
        wanted = parse_numeric_codes(chosen)
        return np.isin(values, wanted.astype("f4") if values.dtype == np.float32 else wanted)

    long_codes = {code: int(code) for code in codes if _LONG_INTEGER.fullmatch(code)}
    matched = match_as_floats([code for code in codes if code not in long_codes])
    if not long_codes:
        return matched
    near = np.flatnonzero(match_as_floats(list(long_codes)))
    if len(near):
        at, words = cells.take(near).distinct()
        stored_as_floats = cells.text is None and values.dtype.kind == "f"
        equal = [
            stored_as_floats
            or not _LONG_INTEGER.fullmatch(word)
            or int(word) in long_codes.values()
            for word in numbers.trim_words(words).to_pylist()
        ]
        matched[near] |= np.array(equal)[at]
    return matched


def _make_missing(cells: Cells, coded: Array) -> Cells:
    if cells.numbers is None:
        codes, words = cells.distinct()
        return replace(
            cells,
            codes=np.where(coded, len(words), codes),
            text=pa.concat_arrays([words, pa.array([""])]),
        )
    text = None if cells.text is None else pc.if_else(coded, "", cells.text)
    if text is None and cells.numbers.dtype.kind != "f":  # long ids would merge as floats
        return from_arrow(pa.array(cells.numbers, mask=coded))
    return replace(cells, numbers=np.where(coded, np.nan, cells.numbers), text=text)
