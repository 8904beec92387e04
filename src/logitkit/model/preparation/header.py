"""Refuse a data frame that was read as if its first row of values were a header."""

from collections.abc import Collection

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.errors import InputError, format_list, quote
from logitkit.model.formula.sorting import parse_float
from logitkit.tables.io.cells import Cells, Part


def check_header(parts: Source[Part], beside: Collection[str]) -> None:
    """It is plainly so where each numeric column's name is a number like those beneath it, and the
    names are not simply the columns' places."""
    if not parts.in_memory:
        return
    columns = next(parts.each(lambda part: part.columns))
    numeric = {
        n: cells for n, cells in columns.items() if cells.numbers is not None and n not in beside
    }
    if len(numeric) < 2 or not all(_is_like_values(*pair) for pair in numeric.items()):
        return
    if not (np.diff(list(map(parse_float, numeric))) == 1).all():
        raise InputError(
            f"The columns' names, {format_list(map(quote, columns), 4)}, look like a first row "
            "of values, which would be left out. Read the file again with header=None in pandas, "
            "or has_header=False in Polars, or give its path. If they are names, rename one."
        )


def _is_like_values(name: str, cells: Cells) -> bool:
    # pandas tells a repeated name apart by a suffix, as in 5.1.1 or 0.1.
    readings = [
        value for value in map(parse_float, (name, name.rpartition(".")[0])) if value == value
    ]
    if not (readings and len(values := np.asarray(cells.numbers))):
        return False
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return any(low - (high - low) <= value <= high + (high - low) for value in readings)
