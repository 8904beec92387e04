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

# Things that are commonly numbered, in a column with a name such as patient_no.
_NUMBERED_THINGS = (
    "account|case|client|customer|employee|loan|member|order|passenger|patient|person|record|row"
    "|sample|student|subject|user"
)
# The names that columns of identifiers have.
_ID_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*"  # id, user_id, id_user
    r"|index|idx|key|row|obs|no\.?|nr\.?|#|row.?names?|unnamed: \d+"
    rf"|(?:{_NUMBERED_THINGS})[\W_]?(?:id|no|nr|number))"
    r"|.*[a-z\d](?:Id|ID)"  # userId, where the case matters, so that "paid" does not match
    r"|column\d+"  # a column that had no name
    r"|编号|序号"  # "serial number" in Chinese
)
# A column with such a name is an identifier if it has more distinct values for each row than this.
_ID_SHARE = 0.8
# A column of labels has too many levels if it has more than this many,
_MANY_LEVELS = 50
# and also more for each row than this.
_MANY_LEVELS_SHARE = 0.1
# The most distinct values that are counted in a column, which bounds the memory.
_MOST_KEYS = 2**17
# January 1900 as YYYYMM. No smaller number can name a month or a day.
_FIRST_MONTH = 190001


class Distinct(NamedTuple):
    """The number of rows that have each of a column's distinct values.

    Only the `_MOST_KEYS` values with the smallest hashes are kept. A hash is unrelated to its
    value's frequency, so these are a random sample of the values, and the same one in whatever
    order the parts are merged.
    """

    keys: Array  # the values' hashes, sorted, shape (values,)
    rows: Array  # the number of rows with each value, shape (values,)

    @classmethod
    def of(cls, keys: Array, rows: Array | None) -> "Distinct":
        """Return the sum of `rows` for each key. If `rows` is None, each key stands for one row."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        return cls(distinct[:_MOST_KEYS], np.bincount(inverse, rows)[:_MOST_KEYS])

    def merge(self, other: "Distinct") -> "Distinct":
        return Distinct.of(np.append(self.keys, other.keys), np.append(self.rows, other.rows))


def _count_distinct(cells: Cells) -> Distinct:
    """Count the values that are not missing, ignoring the case and padding of text.

    Numbers too long for a float are compared as text, where that was kept.
    """
    if cells.numbers is not None and (
        cells.text is None or not numbers.has_long_integers(cells.numbers)
    ):
        return Distinct.of(hash_numbers(cells.numbers[~cells.gaps()]), None)
    codes, words = cells.distinct()
    rows = np.bincount(codes[~cells.gaps()], minlength=len(words))
    used = numbers.trim_words(words.filter(rows > 0)).to_pylist()
    return Distinct.of(hash_words(word.casefold() for word in used), rows[rows > 0])


def find_unusable_columns(
    parts: Source[Part], census: dict[str, Census], rows: int, tolerated: Collection[str]
) -> dict[str, str]:
    """Return the reason for leaving out each unusable column, unless that is `tolerated`.

    Nested columns, wholly missing ones and identifiers are never tolerated. The last two reasons,
    "identifier" and "too many levels", take a pass over the parts to count distinct values.
    """
    reasons = {}
    for name, column in census.items():
        if column.counts["nested"]:
            reasons[name] = "lists or objects"
        elif column.gaps == rows or (2 * column.gaps > rows and "mostly missing" not in tolerated):
            reasons[name] = "mostly missing"
        elif column.kind == "date" and "date" not in tolerated:
            reasons[name] = "date"

    categorical = {name for name, column in census.items() if column.kind in ("text", "code")}
    suspects = [
        name
        for name in census
        if name not in reasons and (name in categorical or _ID_NAME.fullmatch(name))
    ]

    def count_values(part: Part) -> dict[str, Distinct]:
        return {name: _count_distinct(part.columns[name]) for name in suspects}

    distinct = parts.reduce(count_values) if suspects else {}
    for name, values in distinct.items():
        levels = len(values.keys)
        levels_per_row = levels / max(values.rows.sum(), 1)
        has_unique_labels = name in categorical and levels_per_row == 1
        has_many_levels = levels > _MANY_LEVELS and levels_per_row > _MANY_LEVELS_SHARE
        if has_unique_labels or (levels_per_row > _ID_SHARE and _ID_NAME.fullmatch(name)):
            reasons[name] = "identifier"
        elif name in categorical and has_many_levels and "too many levels" not in tolerated:
            reasons[name] = "too many levels"
    return {name: reasons[name] for name in census if name in reasons}  # in the columns' order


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
