"""Each column's type, settled from its census, or refused where it could be read in two ways."""

from collections.abc import Collection
from typing import Literal

import msgspec

from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.options import Reading
from logitkit.tables.census import Census

# The most characters of a stray cell that a message suggests as a missing code.
_LONGEST_CODE = 60
# The kinds of cell in a column of numbers that show nothing about decimal marks or units.
_PLAIN_KINDS = frozenset({"number", "not percent"})


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a column is read. A model keeps these, so that it reads new rows in the same way."""

    # A code is a number that names a category.
    kind: Literal["number", "date", "code", "text", "boolean"] = "number"
    decimal: Literal[".", ","] | None = None  # the decimal mark, if it is known
    date_order: Literal["dmy", "mdy", "ymd"] | None = None  # how to read 01/02/03, if it is known
    dash_is_level: bool = False  # whether "-" is a level, and not a missing value
    literal: tuple[str, ...] = ()  # declared levels that are spelled like missing values, as NA is
    gaps: tuple[str, ...] = ()  # the user's codes for missing values
    is_local: bool = False  # whether a time with a zone keeps its local clock time, and is not UTC

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "date")


class TypeResolver:
    """Settles the columns' types from their census.

    Where a column alone does not show its decimal mark or its order of dates, the file's other
    columns are evidence. So are `semicolons` between cells, which usually go with decimal commas.
    """

    def __init__(self, census: dict[str, Census], options: Reading, semicolons: bool) -> None:
        self.census = census
        self.options = options
        self.semicolons = semicolons
        numeric = [column for column in census.values() if column.kind in ("number", "date")]
        # Every kind of cell in the file's numbers and dates, such as "," or "dmy".
        self.habits = {kind for column in numeric for kind in column.first}

    def learn(self, name: str, categorical: bool) -> ColumnType:
        """Return the type of a column to be fitted, refusing any cell of another type."""
        column = self.census[name]
        kind = column.kind
        if column.counts["nested"]:
            raise InputError(
                f"The column {quote(name)} holds lists or objects, which can be fitted only if "
                "they are lists of numbers, all of one length. Leave it out of the formula."
            )
        strays = column.present - column.counts[kind] if kind in ("number", "date") else 0
        if categorical and kind in ("number", "date"):
            kind = "code" if kind == "number" and not strays else "text"
        elif strays:
            other_kinds = [
                other
                for other in ("text", "date", "number")
                if other != kind and other in column.first
            ]
            stray = column.first[other_kinds[0]]
            code = f"{name}={stray.text.strip()[:_LONGEST_CODE]}"
            raise InputError(
                f"The column {quote(name)} holds {kind}s, but has {stray}. If that stands for a "
                f"missing value, give {option('na', code)}. Otherwise correct the cell, or read "
                f"the column as categories with {option('categorical', name)}."
            )
        dash_is_level = "plus" in column.first or bool(column.order)
        return self.recall(
            name, ColumnType(kind, dash_is_level=dash_is_level, literal=column.literal)
        )

    def learn_id(self, name: str) -> ColumnType:
        """Return the type of a column of ids, where 1.10 is not 1.1."""
        if "respelled" in self.census[name].first:
            return ColumnType("text")
        return self.learn(name, categorical=True)

    def recall(self, name: str, known: ColumnType) -> ColumnType:
        """Return a known type with this file's decimal mark, date order and missing codes."""
        gaps = tuple(dict.fromkeys([*known.gaps, *self.options.gap_codes(name)]))
        known = msgspec.structs.replace(known, gaps=gaps)
        if known.kind == "date":
            return msgspec.structs.replace(known, date_order=self._choose_date_order(name, known))
        if known.kind in ("number", "code") and self.census[name].first.keys() - _PLAIN_KINDS:
            self._check_units(name)
            return msgspec.structs.replace(known, decimal=self._choose_decimal(name, known))
        return known

    def _find_readings(self, name: str, readings: Collection[str], what: str) -> set[str]:
        """Return which of some rival `readings`, such as two decimal marks, the column shows.

        If it shows none, return those that the other columns show. Refuse a column that shows two,
        with a message that calls its values `what`.
        """
        first = self.census[name].first
        shown = [reading for reading in readings if reading in first]
        if len(shown) > 1:
            raise InputError(
                f"The column {quote(name)} writes {what} in two ways: {first[shown[0]]} and "
                f"{first[shown[1]]}. Correct the file so that it uses one."
            )
        return set(shown) or self.habits.intersection(readings)

    def _choose_decimal(self, name: str, known: ColumnType) -> str | None:
        """Return the decimal mark: the user's, or else the one that the cells show.

        If neither settles it, that matters only for a two-way number such as 1,234. Such a column
        is refused, unless other evidence agrees on a mark.
        """
        first = self.census[name].first
        users_mark = self.options.decimal
        marks = self._find_readings(name, (".", ","), "numbers")
        if users_mark:
            other_mark = "." if users_mark == "," else ","
            if other_mark in first:
                raise InputError(
                    f"The column {quote(name)} has {first[other_mark]}, which is no number with "
                    f"{option('decimal', users_mark)}. Correct the cell or the option."
                )
            return users_mark
        if len(marks) == 1:
            return marks.pop()
        if "two-way" not in first:
            return known.decimal

        example = first["two-way"]
        usual_mark = "," if self.semicolons else "."
        if known.decimal:
            # The mark of the fitted data stands if the delimiter or the cell agrees with it.
            if known.decimal == usual_mark or known.decimal in example.text:
                return known.decimal
        elif usual_mark == "." and "." in example.text and not self.census[name].counts["whole"]:
            # If the points separated thousands, some values under 1,000 would be likely too.
            return "."
        raise InputError(
            f"The column {quote(name)} has {example}, where the mark may be a decimal mark or "
            f"separate thousands. Name the decimal mark: {option('decimal', '.')} or "
            f"{option('decimal', ',')}"
        )

    def _choose_date_order(self, name: str, known: ColumnType) -> str | None:
        """Return the user's order of dates, or the one that the cells show, or the known one."""
        first = self.census[name].first
        orders = self._find_readings(name, ("dmy", "mdy", "ymd"), "dates")
        order = self.options.date_order or (orders.pop() if len(orders) == 1 else known.date_order)
        if order is None and "two-way date" in first:
            raise InputError(
                f"The column {quote(name)} has {first['two-way date']}, which can be read in more "
                f"than one order. Say which: {option('date_order', 'dmy', 'mdy', 'ymd')}."
            )
        return order

    def _check_units(self, name: str) -> None:
        """Refuse a column that mixes percentages with other numbers, or two currencies."""
        self._find_readings(name, ("percent", "not percent"), "percentages")
        currencies = sorted(kind for kind in self.census[name].first if kind.startswith("currency"))
        self._find_readings(name, currencies, "money")
