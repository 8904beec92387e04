"""Refuse a data frame that was read as if its first row of values were a header."""

import math
from collections.abc import Collection

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.errors import InputError, format_list, quote
from logitkit.model.formula.sorting import parse_float
from logitkit.tables.io.cells import Cells, Part


def check_header(parts: Source[Part], beside: Collection[str]) -> None:
    """Raise InputError if the columns' names look like a first row of values.

    They do if there are several numeric columns, and each one's name is a number like those beneath
    it, unless the names just count the columns, as 0, 1, 2 do. The columns in `beside` were passed
    apart from the frame, and are ignored.
    """
    if not parts.in_memory:
        return
    columns = next(parts.each(lambda part: part.columns))
    numeric = {
        name: cells
        for name, cells in columns.items()
        if cells.numbers is not None and name not in beside
    }
    if len(numeric) < 2 or not all(_is_like_values(name, cells) for name, cells in numeric.items()):
        return
    are_consecutive = (np.diff(list(map(parse_float, numeric))) == 1).all()
    if not are_consecutive:
        raise InputError(
            f"The columns' names, {format_list(map(quote, columns), 4)}, look like a first row "
            "of values, which would be left out. Read the file again with header=None in pandas, "
            "or has_header=False in Polars, or give its path. If they are names, rename one."
        )


def _is_like_values(name: str, cells: Cells) -> bool:
    """Return whether a name is a number in its column's range, widened by that range each way."""
    # pandas tells a repeated name apart by a suffix, as in 5.1.1 or 0.1.
    without_suffix = name.rpartition(".")[0]
    readings = [
        value for value in map(parse_float, (name, without_suffix)) if not math.isnan(value)
    ]
    if not readings:
        return False
    values = np.asarray(cells.numbers)
    if not len(values):
        return False
    low = float(np.fmin.reduce(values))  # fmin and fmax ignore missing values
    high = float(np.fmax.reduce(values))
    margin = high - low
    return any(low - margin <= value <= high + margin for value in readings)
