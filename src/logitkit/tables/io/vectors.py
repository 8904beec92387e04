"""A column of lists of one length, such as embeddings, is a numeric column for each place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit import limits
from logitkit.errors import InputError, format_count, quote
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_numpy


def holds_numbers(kind: Any) -> bool:
    """Return whether an Arrow type is a list of numbers."""
    inner = getattr(kind, "value_type", None) if not pa.types.is_dictionary(kind) else None
    return inner is not None and (pa.types.is_floating(inner) or pa.types.is_integer(inner))


def measure_vectors(columns: Mapping[str, Cells]) -> dict[str, int]:
    """Return the length of the first list in each column of lists of numbers."""
    lengths = {}
    for name, cells in columns.items():
        if cells.kind == "nested" and holds_numbers(cells.text.type):
            present = np.flatnonzero(~cells.gaps())
            if len(present) and 0 < len(cells.text[present[0]]) <= limits.COLUMNS:
                lengths[name] = len(cells.text[present[0]])
    return lengths


def name_vector_elements(table: Input) -> dict[str, list[str]]:
    """Return the names of each vector's places: v[1], v[2] and so on."""
    return {
        name: [f"{name}[{k + 1}]" for k in range(length)] for name, length in table.vectors.items()
    }


def expand_vector_names(table: Input) -> Input:
    """Return the table with its vectors' places named in place of the vectors."""
    if not (places := name_vector_elements(table)):
        return table
    return replace(table, names=[each for name in table.names for each in places.get(name, [name])])


def spread_vectors(places: Mapping[str, Sequence[str]], part: Part) -> Part:
    """Return the part with a further column for each place of these vectors."""
    added: dict[str, Cells] = {}
    for name, names in places.items():
        cells, present = part.columns[name], ~part.columns[name].gaps()
        lengths, numbers = np.zeros(len(present)), np.empty(0)
        if cells.kind == "nested" and holds_numbers(cells.text.type):
            lengths = pc.list_value_length(cells.text).fill_null(0).to_numpy()
            numbers = pc.list_flatten(cells.text).to_numpy(zero_copy_only=False)
        if (odd := present & (lengths != len(names))).any():
            raise InputError(
                f"The column {quote(name)} holds lists of {format_count(len(names), 'number')}, "
                f"but not at {format_location(part.place, part.lines[odd][0])}. Correct or empty "
                "that cell, or leave the column out of the formula."
            )
        kind = numbers.dtype if numbers.dtype.kind == "f" else float
        by_place = np.full((len(names), len(present)), np.nan, kind)
        by_place[:, present] = numbers.reshape(-1, len(names)).T
        added |= dict(zip(names, map(from_numpy, by_place), strict=True))
    return replace(part, columns=part.columns | added) if added else part
