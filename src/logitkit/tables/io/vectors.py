"""Vectors, which are columns of lists of one length, such as embeddings.

Each element of a vector becomes a numeric column of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit import limits
from logitkit.errors import InputError, format_count, quote
from logitkit.tables.io.cells import Cells, Input, Part, format_location, from_numpy


def holds_numbers(arrow_type: Any) -> bool:
    """Return whether an Arrow type is a list of numbers."""
    if pa.types.is_dictionary(arrow_type):  # which has a value_type too
        return False
    element = getattr(arrow_type, "value_type", None)
    return element is not None and (pa.types.is_floating(element) or pa.types.is_integer(element))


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
    """Return the names of each vector's elements: v[1], v[2] and so on."""
    return {
        name: [f"{name}[{k + 1}]" for k in range(length)] for name, length in table.vectors.items()
    }


def expand_vector_names(table: Input) -> Input:
    """Return the table with each vector's name replaced by the names of its elements."""
    elements = name_vector_elements(table)
    if not elements:
        return table
    names = [column for name in table.names for column in elements.get(name, [name])]
    return replace(table, names=names)


def spread_vectors(places: Mapping[str, Sequence[str]], part: Part) -> Part:
    """Return the part with a further column for each element of some vectors.

    `places` has the names of each vector's elements. A missing list has missing elements.
    """
    added: dict[str, Cells] = {}
    for name, names in places.items():
        cells = part.columns[name]
        present = ~cells.gaps()
        # In a part where the column has no lists of numbers, every cell must be missing.
        lengths = np.zeros(len(present))
        numbers = np.empty(0)
        if cells.kind == "nested" and holds_numbers(cells.text.type):
            lengths = pc.list_value_length(cells.text).fill_null(0).to_numpy()
            numbers = pc.list_flatten(cells.text).to_numpy(zero_copy_only=False)
        wrong_length = present & (lengths != len(names))
        if wrong_length.any():
            location = format_location(part.place, part.lines[wrong_length][0])
            raise InputError(
                f"The column {quote(name)} holds lists of {format_count(len(names), 'number')}, "
                f"but not at {location}. Correct or empty that cell, or leave the column out of "
                "the formula."
            )
        dtype = numbers.dtype if numbers.dtype.kind == "f" else float
        by_element = np.full((len(names), len(present)), np.nan, dtype)
        by_element[:, present] = numbers.reshape(-1, len(names)).T
        added |= dict(zip(names, map(from_numpy, by_element), strict=True))
    return replace(part, columns=part.columns | added) if added else part
