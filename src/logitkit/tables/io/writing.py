"""Write Arrow tables as CSV that is safe to open in a spreadsheet."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.tables.io import numbers
from logitkit.tables.io.cells import format_cell

# The start of a cell that a spreadsheet would run as a formula.
_RUNNABLE = r"^\s*[=+\-@]|^[\t\r]"
# Cells that start so and can do no harm: numbers such as -1, and levels such as ++.
_HARMLESS = "|".join([*numbers.NUMBER.values(), r"^(?:-+|\++)$"])


def format_csv_header(names: list[str]) -> bytes:
    return (",".join(_escape(pa.array(names, "string")).to_pylist()) + "\n").encode()


def format_csv_rows(table: Any, plain: Collection[str] = ()) -> Any:
    """Return the rows as CSV bytes. The `plain` columns are numbers already written as text."""
    if not len(table):
        return b""
    columns = zip(table.column_names, table.combine_chunks().columns, strict=True)
    cells = [
        column.chunk(0) if name in plain else _format_column(column.chunk(0))
        for name, column in columns
    ]
    cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "", null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    # Arrow stores the strings end to end, so its buffer is the CSV, up to the last offset.
    _, offsets, content = lines.buffers()
    return content[: np.frombuffer(offsets, np.int32)[len(lines)]]


def _format_column(column: Any) -> Any:
    """Return a column as the text of CSV cells. A category's levels are formatted only once."""
    if pa.types.is_dictionary(column.type):
        return _format_column(column.dictionary).take(column.indices)
    try:
        text = column.cast("string")
    except pa.ArrowException:
        text = pa.array(map(format_cell, column.to_pylist()), "string")
    return text if pa.types.is_floating(column.type) else _escape(text.fill_null(""))


def _escape(text: Any) -> Any:
    """Return the cells quoted where CSV needs it, and with an apostrophe before any that a
    spreadsheet would run as a formula."""
    runnable = numbers.match_pattern(text, _RUNNABLE)
    if runnable.any():
        runnable = runnable & ~numbers.match_pattern(numbers.trim_words(text), _HARMLESS)
        text = pc.if_else(runnable, pc.binary_join_element_wise("'", text, ""), text)
    needs_quotes = numbers.match_pattern(text, '[",;\t\r\n]')
    if needs_quotes.any():
        inner = pc.replace_substring(text, '"', '""')
        text = pc.if_else(needs_quotes, pc.binary_join_element_wise('"', inner, '"', ""), text)
    return text
