"""One sheet of an Excel or OpenDocument workbook."""

from functools import partial
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_list, quote, refuse_unknown
from logitkit.messages import option
from logitkit.tables.io.cells import Input, Part, format_cell, format_location, from_objects
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import HEAD, find_layout
from logitkit.tables.io.survey_exports import read_checkboxes, read_choices


def open_workbook(file: File) -> Input:
    """Return the table in one sheet, which is read whole."""
    rows, first_line, notes = _read_sheet(file)
    lines = np.arange(len(rows)) + first_line
    place = file.place + " of the sheet"
    head = [[format_cell(cell) for cell in row] for row in rows[:HEAD]]

    def find_filled_columns(start: int, width: int) -> Array:
        return np.array([any(row[j] != "" for row in rows[start:]) for j in range(width)])

    layout = find_layout(
        head,
        lines.tolist(),
        place,
        file.options,
        file.expected,
        filled=find_filled_columns,
        text_rows=_find_text_rows(rows, head),
    )
    data_rows = rows[layout.start :]
    data_lines = lines[layout.start :]
    columns = {}
    for j, name in enumerate(layout.names):
        cells = from_objects([None if row[j] == "" else row[j] for row in data_rows])
        if name is not None:
            columns[name] = cells
            continue
        has_value = ~cells.gaps()
        if has_value.any():
            location = format_location(place, data_lines[has_value][0])
            notes.append(f"Skipped a column with no name, which is empty above {location}.")
    columns = read_choices(read_checkboxes(columns, layout.checkboxes), layout.choices)
    pieces = [partial(Part, columns, data_lines, place)]
    return Input(layout.columns, pieces, notes=layout.notes + notes, written=layout.written)


def _find_text_rows(rows: list[list[Any]], head: list[list[str]]) -> list[int]:
    """Return the rows of the `head` that store no number, and are straight above one that does.

    Only the first cell of such a row may be empty, as it is above an index.
    """
    has_number = [any(isinstance(cell, int | float) for cell in row) for row in rows[: HEAD + 1]]
    return [
        i
        for i in range(len(has_number) - 1)
        if not has_number[i] and has_number[i + 1] and all(head[i][1:])
    ]


def _read_sheet(file: File) -> tuple[list[list[Any]], int, list[str]]:
    """Return the rows of the named sheet, or of the first visible one that has any; the number of
    the first row; and a note on the other sheets."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        chosen = file.options.sheet
        if chosen is not None and chosen not in book.sheet_names:
            raise refuse_unknown("sheet", chosen, book.sheet_names)
        visible = [
            entry.name
            for entry in book.sheets_metadata
            if entry.visible == SheetVisibleEnum.Visible
        ]
        names = [chosen] if chosen else visible
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheet = next((sheet for sheet in sheets if sheet.height), None)
    except CalamineError as error:
        raise file.unreadable(error, "a workbook") from error
    others = format_list(
        quote(name) for name in book.sheet_names if not sheet or name != sheet.name
    )
    if sheet is None:
        message = "The file is empty: it has no rows to read."
        if book.sheet_names != visible:
            message += f" Name a hidden sheet with {option('sheet')}: there is {others}."
        raise InputError(message)
    notes = []
    if others and not chosen:
        notes.append(f"Read the sheet {quote(sheet.name)}, not {others}: see {option('sheet')}.")
    first_line = sheet.start[0] + 1 if sheet.start else 1
    return sheet.to_python(), first_line, notes
