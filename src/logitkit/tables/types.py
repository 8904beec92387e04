"""Each column's type, settled from its census, or refused where it could be read in two ways."""

from collections.abc import Collection
from typing import Literal

import msgspec

from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.options import Reading
from logitkit.tables.census import Census


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A `code` is a number that names a category. A model keeps these, to read new rows alike.

    `literal` has the declared levels that are spelled like missing values, such as NA, and
    `gaps` the user's codes for missing values. Times with a zone are taken to UTC, unless the type
    `is_local`.
    """

    kind: Literal["number", "date", "code", "text", "boolean"] = "number"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    dash_is_level: bool = False
    literal: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    is_local: bool = False

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "date")


class TypeResolver:
    """Settles columns' types, with the file's other columns as evidence of its habits."""

    def __init__(self, census: dict[str, Census], options: Reading, semicolons: bool) -> None:
        self.census, self.options, self.semicolons = census, options, semicolons
        typed = [column for column in census.values() if column.kind in ("number", "date")]
        self.habits = {kind for column in typed for kind in column.first}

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
            odd = [k for k in ("text", "date", "number") if k != kind and k in column.first]
            stray = column.first[odd[0]]
            code = f"{name}={stray.text.strip()[:60]}"
            raise InputError(
                f"The column {quote(name)} holds {kind}s, but has {stray}. If that stands for a "
                f"missing value, give {option('na', code)}. Otherwise correct the cell, or read "
                f"the column as categories with {option('categorical', name)}."
            )
        dash = "plus" in column.first or bool(column.order)
        return self.recall(name, ColumnType(kind, dash_is_level=dash, literal=column.literal))

    def learn_id(self, name: str) -> ColumnType:
        """Return the type of a column of ids, where 1.10 is not 1.1."""
        return (
            ColumnType("text") if "respelled" in self.census[name].first else self.learn(name, True)
        )

    def recall(self, name: str, known: ColumnType) -> ColumnType:
        """Return a known type with this file's decimal mark, date order and missing codes."""
        gaps = tuple(dict.fromkeys([*known.gaps, *self.options.gap_codes(name)]))
        known = msgspec.structs.replace(known, gaps=gaps)
        if known.kind == "date":
            return msgspec.structs.replace(known, date_order=self._choose_date_order(name, known))
        if known.kind in ("number", "code") and self.census[name].first.keys() - {
            "number",
            "not percent",
        }:
            self._check_units(name)
            return msgspec.structs.replace(known, decimal=self._choose_decimal(name, known))
        return known

    def _find_readings(self, name: str, readings: Collection[str], what: str) -> set[str]:
        """Return those of the `readings` that the column shows or, if it shows none, that the other
        columns show. Refuse a column that shows two."""
        first = self.census[name].first
        shown = [reading for reading in readings if reading in first]
        if len(shown) > 1:
            raise InputError(
                f"The column {quote(name)} writes {what} in two ways: {first[shown[0]]} and "
                f"{first[shown[1]]}. Correct the file so that it uses one."
            )
        return set(shown) or self.habits.intersection(readings)

    def _choose_decimal(self, name: str, known: ColumnType) -> str | None:
        first, given = self.census[name].first, self.options.decimal
        marks = self._find_readings(name, ".,", "numbers")
        if given and (other := first.get("." if given == "," else ",")):
            raise InputError(
                f"The column {quote(name)} has {other}, which is no number with "
                f"{option('decimal', given)}. Correct the cell or the option."
            )
        if given or len(marks) == 1:
            return given or marks.pop()
        if "two-way" not in first:
            return known.decimal
        example, habit = first["two-way"], "," if self.semicolons else "."
        if known.decimal and (known.decimal == habit or known.decimal in example.text):
            return known.decimal
        if (
            habit == "."
            and "." in example.text
            and not self.census[name].counts["whole"]
            and not known.decimal
        ):
            return "."
        raise InputError(
            f"The column {quote(name)} has {example}, where the mark may be a decimal mark or "
            f"separate thousands. Name the decimal mark: {option('decimal', '.')} or "
            f"{option('decimal', ',')}"
        )

    def _choose_date_order(self, name: str, known: ColumnType) -> str | None:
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
        self._find_readings(name, ("percent", "not percent"), "percentages")
        currencies = sorted(kind for kind in self.census[name].first if kind.startswith("currency"))
        self._find_readings(name, currencies, "money")
