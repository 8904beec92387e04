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

_TITLES = 5  # rows above the header that are looked past
# What Qualtrics writes under its own columns, and SurveyMonkey under a question.
_QUALTRICS = {"Response ID", "ResponseID", "Start Date", "Duration (in seconds)", "Recorded Date"}
_SURVEYMONKEY = {"Response", "Open-Ended Response"}
_RESPONDENT = {"Respondent ID", "RespondentID"}
_CHOICE = re.compile(r"""Selected Choice$|ImportId["']: ?["']QID\d+["']""")


class Export(NamedTuple):
    """The `rows` with just one header, where the `extra` ones were, and the indexes of the
    columns that are SurveyMonkey's `checkboxes` or Qualtrics's questions with `choices`."""

    rows: list[list[str]]
    extra: range = range(0)
    checkboxes: Collection[int] = ()
    choices: Collection[int] = ()


def merge_header_rows(rows: list[list[str]]) -> Export:
    """Return the rows without the further header rows, or any empty rows between those."""
    nonempty = [at for at, row in enumerate(rows) if any(row)]
    for k, at in enumerate(nonempty[:-1][: _TITLES - 1]):
        below = nonempty[k + 1 : k + 3]
        header, last = rows[at], below[0]
        under, body = rows[last], rows[last + 1 :]
        if sum(map(bool, header)) < 2:
            continue
        marked = [i for i in below if _has_import_ids(rows[i])]
        answers = {cell.strip() for row in body for cell in row}
        cells, checkboxes = {cell.strip() for cell in under} - answers, []
        if marked:
            last = marked[0]
        elif (cells & _SURVEYMONKEY and not all(under)) or _has_only_parts(header, under):
            header, checkboxes = _name_parts(header, under), _find_checkboxes(header, under, body)
        elif not (cells & _QUALTRICS and {"ResponseId", "StartDate", "V1"} & set(header)):
            continue
        choices = _find_choices(rows[at + 1 : last + 1])
        extra = range(at + 1, last + 1)
        return Export([*rows[:at], header, *rows[last + 1 :]], extra, checkboxes, choices)
    return Export(rows)


def _has_only_parts(header: list[str], under: list[str]) -> bool:
    """Return whether `under` is SurveyMonkey's second header, in a survey of matrix questions."""
    return header[0].strip() in _RESPONDENT and not under[0].strip() and not all(header)


def _find_choices(extra_rows: list[list[str]]) -> set[int]:
    """Return the columns of Qualtrics's multiple-choice questions."""
    return {j for row in extra_rows for j, cell in enumerate(row) if _CHOICE.search(cell)}


def read_choices(columns: dict[str, Cells], choices: Collection[str]) -> dict[str, Cells]:
    """Return the columns, in which a question with several ticked choices, as in "1,2", is a
    category and not a number with a decimal comma."""
    categories = {}
    for name in (name for name in choices if columns[name].numbers is None):
        if numbers.match_pattern(columns[name].text, r"^\d+(?:,\d+)+$").any():
            categories[name] = replace(columns[name], kind="nominal")
    return columns | categories


def _find_checkboxes(header: list[str], under: list[str], body: list[list[str]]) -> list[int]:
    """Return the columns whose only answer is their own label. One that nobody ticked in `body`
    counts if its question has such a column, unless it asks for text."""
    ticked, unticked, question = {}, {}, 0
    for j, part in enumerate(map(str.strip, under)):
        question = j if j < len(header) and header[j] else question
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
    names, question = [], ""
    for name, part, following in zip_longest(header, under, [*header[1:], "end"], fillvalue=""):
        question = name or question
        is_part = part.strip() not in ("", *_SURVEYMONKEY) and not (name and following)
        names.append(f"{question} - {part}" if is_part else name)
    return names
