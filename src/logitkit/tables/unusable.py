"""Columns that are left out when there is no formula, each with its reason."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.hashing import hash_numbers, hash_words
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.tables.census import Census
from logitkit.tables.io import dates, numbers
from logitkit.tables.io.cells import Cells, Part

_THINGS = (
    "account|case|client|customer|employee|loan|member|order|passenger|patient|person|record|row"
    "|sample|student|subject|user"
)
_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*|index|idx|key|row|obs|no\.?|nr\.?|#|row.?names?"
    rf"|unnamed: \d+|(?:{_THINGS})[\W_]?(?:id|no|nr|number))|.*[a-z\d](?:Id|ID)|column\d+|编号|序号"
)
_KEPT = 2**17
_FIRST_MONTH = 190001  # as a number


class Distinct(NamedTuple):
    """The rows for each value, or past _KEPT of them for those with the smallest keys, which are
    a fair sample of all."""

    keys: Array
    rows: Array

    @classmethod
    def of(cls, keys: Array, rows: Array | None) -> "Distinct":
        distinct, at = np.unique(keys, return_inverse=True)
        return cls(distinct[:_KEPT], np.bincount(at, rows)[:_KEPT])

    def merge(self, other: "Distinct") -> "Distinct":
        return Distinct.of(np.append(self.keys, other.keys), np.append(self.rows, other.rows))


def _count_distinct(cells: Cells) -> Distinct:
    if cells.numbers is not None and (
        cells.text is None or not (abs(cells.numbers) >= 2**53).any()
    ):
        return Distinct.of(hash_numbers(cells.numbers[~cells.gaps()]), None)
    codes, words = cells.distinct()
    rows = np.bincount(codes[~cells.gaps()], minlength=len(words))
    used = numbers.trim_words(words.filter(rows > 0)).to_pylist()
    return Distinct.of(hash_words(word.casefold() for word in used), rows[rows > 0])


def find_unusable_columns(
    parts: Source[Part], census: dict[str, Census], rows: int, tolerated: Collection[str]
) -> dict[str, str]:
    """Return the reason for leaving out each unusable column, unless that is `tolerated`."""
    reasons = {}
    for name, column in census.items():
        if column.counts["nested"]:
            reasons[name] = "lists or objects"
        elif column.gaps == rows or (2 * column.gaps > rows and "mostly missing" not in tolerated):
            reasons[name] = "mostly missing"
        elif column.kind == "date" and "date" not in tolerated:
            reasons[name] = "date"
    worded = {name for name, column in census.items() if column.kind in ("text", "code")}
    names = [n for n in census if n not in reasons and (n in worded or _ID_NAME.fullmatch(n))]
    distinct = (
        parts.reduce(lambda part: {n: _count_distinct(part.columns[n]) for n in names})
        if names
        else {}
    )
    for name, values in distinct.items():
        count, share = len(values.keys), len(values.keys) / max(values.rows.sum(), 1)
        if (name in worded and share == 1) or (share > 0.8 and _ID_NAME.fullmatch(name)):
            reasons[name] = "identifier"
        elif name in worded and count > 50 and share > 0.1 and "too many levels" not in tolerated:
            reasons[name] = "too many levels"
    return {name: reasons[name] for name in census if name in reasons}


def find_period_columns(parts: Source[Part], names: list[str]) -> list[str]:
    """Return the columns that name months, quarters or days, though they are not read as dates."""

    def count_other_cells(part: Part) -> dict[str, int]:
        return {name: _count_other_than_periods(part.columns[name]) for name in names}

    return [name for name, others in parts.reduce(count_other_cells).items() if not others]


def _count_other_than_periods(cells: Cells) -> int:
    """Return a count that is 0 only if every cell is missing or names a period."""
    if cells.numbers is not None and (cells.numbers < _FIRST_MONTH).any():
        return 1
    codes, words = cells.distinct()
    is_period = numbers.match_pattern(numbers.trim_words(words), dates.PERIOD)
    return int(np.count_nonzero(~is_period[codes] & ~cells.gaps()))
