"""Qualtrics and SurveyMonkey exports: the further rows under the header, and checkbox columns."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from logitkit.tables.io import numbers
from logitkit.tables.io.cells import Cells, from_arrow

# The header is looked for in this many rows that are not empty.
_HEADER_SEARCH_ROWS = 4
# Names that Qualtrics gives to its own columns,
_QUALTRICS_NAMES = {"ResponseId", "StartDate", "V1"}
# and what it writes under them.
_QUALTRICS_LABELS = {
    "Response ID", "ResponseID", "Start Date", "Duration (in seconds)", "Recorded Date",
}  # fmt: skip
# What Qualtrics writes under the name of a multiple-choice question.
_QUALTRICS_CHOICE = re.compile(r"""Selected Choice$|ImportId["']: ?["']QID\d+["']""")
# The names of SurveyMonkey's first column.
_SURVEYMONKEY_NAMES = {"Respondent ID", "RespondentID"}
# What SurveyMonkey writes under a question that has only one column.
_SURVEYMONKEY_LABELS = {"Response", "Open-Ended Response"}


class Export(NamedTuple):
    """A file's first rows, with a survey's several header rows merged into one."""

    rows: list[list[str]]  # the rows that are left
    extra: range = range(0)  # the indexes that the removed rows had
    checkboxes: Collection[int] = ()  # the columns of SurveyMonkey's checkboxes
    choices: Collection[int] = ()  # the columns of Qualtrics's multiple-choice questions


def merge_header_rows(rows: list[list[str]]) -> Export:
    """Return the rows without the further header rows, or any empty rows between those.

    Qualtrics writes the questions under the names, and may add a row of import ids. SurveyMonkey
    writes each question over its first column, and the question's parts in the row under that. The
    rows of any other file are returned unchanged.
    """
    nonempty = [i for i, row in enumerate(rows) if any(row)]
    for rank, header_row in enumerate(nonempty[:-1][:_HEADER_SEARCH_ROWS]):
        header = rows[header_row]
        if sum(map(bool, header)) < 2:  # a title
            continue
        next_two = nonempty[rank + 1 : rank + 3]
        last_extra = next_two[0]
        under = rows[last_extra]
        body = rows[last_extra + 1 :]
        # A cell that recurs in the body is an answer, and so is no sign of a second header.
        answers = {cell.strip() for row in body for cell in row}
        labels = {cell.strip() for cell in under} - answers
        import_id_rows = [i for i in next_two if _has_import_ids(rows[i])]
        checkboxes = []
        if import_id_rows:
            last_extra = import_id_rows[0]
        elif (labels & _SURVEYMONKEY_LABELS and not all(under)) or _has_only_parts(header, under):
            checkboxes = _find_checkboxes(header, under, body)
            header = _name_parts(header, under)
        elif not (labels & _QUALTRICS_LABELS and _QUALTRICS_NAMES & set(header)):
            continue
        return Export(
            rows=[*rows[:header_row], header, *rows[last_extra + 1 :]],
            extra=range(header_row + 1, last_extra + 1),
            checkboxes=checkboxes,
            choices=_find_choices(rows[header_row + 1 : last_extra + 1]),
        )
    return Export(rows)


def _has_only_parts(header: list[str], under: list[str]) -> bool:
    """Return whether `under` is SurveyMonkey's second header, in a survey of matrix questions."""
    return header[0].strip() in _SURVEYMONKEY_NAMES and not under[0].strip() and not all(header)


def _find_choices(extra_rows: list[list[str]]) -> set[int]:
    """Return the columns of Qualtrics's multiple-choice questions."""
    return {j for row in extra_rows for j, cell in enumerate(row) if _QUALTRICS_CHOICE.search(cell)}


def read_choices(columns: dict[str, Cells], choices: Collection[str]) -> dict[str, Cells]:
    """Return the columns, in which a question with several ticked choices, as in "1,2", is a
    category and not a number with a decimal comma."""
    categories = {}
    for name in choices:
        cells = columns[name]
        if cells.numbers is None and numbers.match_pattern(cells.text, r"^\d+(?:,\d+)+$").any():
            categories[name] = replace(cells, kind="nominal")
    return columns | categories


def _find_checkboxes(header: list[str], under: list[str], body: list[list[str]]) -> list[int]:
    """Return the columns whose only answer is their own label. One that nobody ticked in `body`
    counts if its question has such a column, unless it asks for text."""
    # Both map a column to its question, which is known by its first column.
    ticked = {}
    unticked = {}
    question = 0
    for j, part in enumerate(map(str.strip, under)):
        if j < len(header) and header[j]:
            question = j
        answers = {row[j].strip() for row in body if j < len(row)} - {""}
        if answers == {part}:
            ticked[j] = question
        elif part and not answers and "specify" not in part.lower():
            unticked[j] = question
    return sorted([*ticked, *(j for j in unticked if unticked[j] in ticked.values())])


def read_checkboxes(columns: dict[str, Cells], checkboxes: Collection[str]) -> dict[str, Cells]:
    """Return the columns with each checkbox as true, or false if blank. Empty rows stay empty."""
    if not checkboxes:
        return columns
    empty_rows = np.all([cells.gaps() for cells in columns.values()], axis=0)
    booleans = {}
    for name in checkboxes:
        codes, words = columns[name].distinct()
        ticked = numbers.match_pattern(numbers.trim_words(words), ".")[codes]
        booleans[name] = from_arrow(pa.array(ticked, mask=empty_rows))
    return columns | booleans


def _has_import_ids(row: list[str]) -> bool:
    return any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in row)


def _name_parts(header: list[str], under: list[str]) -> list[str]:
    """Return the names, where a question that spans several columns is named with each part."""
    names = []
    question = ""
    next_names = [*header[1:], "end"]  # any name will do to close the last question
    for name, part, next_name in zip_longest(header, under, next_names, fillvalue=""):
        question = name or question
        has_one_column = name and next_name
        is_part = part.strip() not in ("", *_SURVEYMONKEY_LABELS) and not has_one_column
        names.append(f"{question} - {part}" if is_part else name)
    return names
