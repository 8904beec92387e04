"""Codes that the user says stand for a gap, such as -9."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.blocks import Array
from logitkit.tables import numbers
from logitkit.tables.cells import Cells, from_arrow


def coded_values(codes: Sequence[str]) -> Array:
    """The values of those codes that are numbers."""
    values = numbers.read_numbers(pa.array(codes, "string"), ".")
    return np.asarray(values[~np.isnan(values)])


def without_codes(cells: Cells, codes: Sequence[str]) -> Cells:
    """Empty the cells that hold a code: a number by its value, and text whatever its case."""
    if not codes or cells.kind == "date":
        return cells
    if cells.twin:  # a row is a gap in both readings if it is in either
        one, other = (
            without_codes(each, codes) for each in (replace(cells, twin=None), cells.twin)
        )
        gaps = one.gaps() | other.gaps()
        return replace(_emptied(one, gaps), twin=_emptied(other, gaps))
    if cells.numbers is None:
        words = numbers.trimmed(cells.text)
        coded = np.isin(pc.utf8_lower(words).to_pylist(), [code.lower() for code in codes])
        bare = pc.replace_substring_regex(words, r"[.,]00?$", "")
        coded |= np.isin(bare.to_pylist(), codes) & numbers.matches(bare, r"^-?\d+$")
        return replace(cells, text=pc.if_else(coded, "", cells.text))
    wanted = coded_values(codes)
    coded = np.isin(cells.numbers, wanted.astype("f4") if cells.kind == "float32" else wanted)
    return _emptied(cells, coded) if coded.any() else cells


def _emptied(cells: Cells, coded: Array) -> Cells:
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
