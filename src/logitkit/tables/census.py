"""What each column means, decided from all of its cells by counts that merge."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc

from logitkit.blocks import Array
from logitkit.errors import InputError, quoted
from logitkit.options import Reading
from logitkit.tables import dates, numbers
from logitkit.tables.cells import HEAD, Cells, Part, where
from logitkit.tables.numbers import matches

NUMERIC_SHARE = 0.95  # from which the other cells of a column are mistakes, not levels


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A `code` is a number that names a category. A model keeps these, to read new rows alike."""

    kind: Literal["number", "date", "code", "text", "boolean"] = "number"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    dash_is_level: bool = False

    @property
    def numeric(self) -> bool:
        return self.kind in ("number", "date")


class Example(NamedTuple):
    """The first cell of some kind."""

    text: str
    place: str

    def merge(self, other: "Example") -> "Example":
        return self

    def __str__(self) -> str:
        return f"{quoted(self.text)} at {self.place}"


class Census(NamedTuple):
    """How many cells are of each kind, the first of each, and the source's own category order."""

    counts: Counter[str]
    first: dict[str, Example]
    order: dict[str, None]

    def merge(self, other: "Census") -> "Census":
        first = other.first | self.first
        return Census(self.counts + other.counts, first, self.order | other.order)

    @property
    def present(self) -> int:
        return self.counts["number"] + self.counts["date"] + self.counts["text"]

    def mostly(self, kind: str) -> bool:
        return self.counts[kind] >= NUMERIC_SHARE * self.present and (
            self.counts[kind] > 0 or not self.counts["gap among numbers"]
        )

    @property
    def kind(self) -> Literal["number", "date", "code", "text", "boolean"]:
        for declared in ("code", "boolean"):
            if self.counts[f"declared {declared}"]:
                return declared
        if self.counts["declared category"] or self.counts["zero-padded"]:
            return "text"
        return "number" if self.mostly("number") else "date" if self.mostly("date") else "text"

    @property
    def gaps(self) -> int:
        text = self.kind == "text"
        return (
            self.counts["gap"]
            + (0 if text else self.counts["gap among numbers"])
            + (0 if text and self.counts["plus"] else self.counts["dash"])
        )

    def remarks(self, name: str, labelled: bool) -> list[str]:
        """How the column was read, where that could surprise."""
        if labelled:
            odd = self.first.get("respelled") if self.kind == "number" else None
            return (
                [f"Told the levels of {name} apart by value, not spelling: see {odd}."]
                if odd
                else []
            )
        if self.kind == "number" and "percent" in self.first:
            return [f"Read the percentages in {name} as fractions: 12% is 0.12."]
        if self.kind != "text" or 2 * self.counts["number"] <= self.present or self.order:
            return []
        example = self.first.get("zero-padded") or self.first.get("text") or self.first["date"]
        return [f"Read {name} as categories, not numbers, as it has {example}."]


def take_census(
    part: Part, names: Iterable[str], labelled: Collection[str] = ()
) -> dict[str, Census]:
    """The cells of `labelled` columns are all looked at, even if they are plain numbers."""
    return {name: _census(part.columns[name], part, name in labelled) for name in names}


def _census(cells: Cells, part: Part, labelled: bool) -> Census:
    counts: Counter[str] = Counter({f"declared {cells.kind}": 1} if cells.kind else {})
    first: dict[str, Example] = {}
    if cells.numbers is not None and not (labelled and cells.text is not None):
        head = cells.head if cells.text is None else cells.text[:HEAD].to_pylist()
        sure = next(
            (i for i, word in enumerate(head) if numbers.SURELY_POINT.fullmatch(word)), None
        )
        if sure is not None:
            first["."] = Example(head[sure], where(part.place, part.lines[sure]))
        if not head or first or not pc.any(pc.match_substring(cells.text, ".")).as_py():
            gaps = int(np.count_nonzero(cells.gaps()))
            counts["date" if cells.kind == "date" else "number"] = len(cells.numbers) - gaps
            counts["gap"] = gaps
            return Census(counts, first, {})
    codes, words = cells.distinct()
    rows = np.bincount(codes, minlength=len(words))
    declared = cells.kind in ("category", "code")
    for kind, chosen in (_declared_kinds if declared else _kinds)(numbers.trimmed(words)).items():
        if count := int(rows[chosen].sum()):
            early = chosen[codes[:64]]
            counts[kind], row = count, (early if early.any() else chosen[codes]).argmax()
            first[kind] = Example(words[codes[row]].as_py(), where(part.place, part.lines[row]))
    return Census(counts, first, dict.fromkeys(words.to_pylist() if declared else []))


def _declared_kinds(words: object) -> dict[str, Array]:
    """A category's own levels are labels, whatever they look like."""
    gaps = matches(words, numbers.GAP)
    return {"gap": gaps, "text": ~gaps}


def _kinds(words: object) -> dict[str, Array]:
    """For each kind of cell, which of the words are of it."""
    point, comma = (matches(words, numbers.NUMBER[mark]) for mark in ".,")
    number = point | comma

    def among(chosen: Array, pattern: str) -> Array:
        result = np.zeros_like(chosen)
        if chosen.any():
            result[chosen] = matches(pc.filter(words, chosen), pattern)
        return result

    kinds = {
        "number": number,
        "gap": among(~number, numbers.GAP),
        "dash": among(~number, numbers.DASH),
        "gap among numbers": among(~number, numbers.GAP_AMONG_NUMBERS),
        "date": among(~number, dates.DATE),
    }
    kinds["text"] = ~np.any(list(kinds.values()), axis=0)
    two_way = among(point & comma, r"\d[.,]\d")
    signed = among(number, r"[^-+\d.,e]")
    kinds |= {
        ".": point & ~comma,
        ",": comma & ~point,
        "two-way": two_way,
        "whole": point & comma & ~two_way,
        "zero-padded": among(point & comma, numbers.ZERO_PADDED),
        "respelled": among(number, r"[.,]\d*[1-9]0+$|\d[eE]"),
        "percent": among(signed, "%"),
        "plus": among(kinds["text"], r"^\++$"),
        "dmy": among(kinds["date"], dates.DAY_FIRST),
        "mdy": among(kinds["date"], dates.MONTH_FIRST),
        "ymd": among(kinds["date"], dates.YEAR_FIRST),
        "two-way date": among(kinds["date"], dates.EITHER_FIRST),
    }
    kinds["not percent"] = among(number & ~kinds["percent"], "[1-9]")
    for currency in (r"\$|USD", "€|EUR", "£|GBP", "[¥元]|JPY|CNY", "₹|INR", "CHF"):
        kinds[f"currency {currency}"] = among(signed, currency)
    return kinds


class Typist:
    """Settles columns' types, with the file's other columns as evidence of its habits."""

    def __init__(self, census: dict[str, Census], options: Reading, semicolons: bool) -> None:
        self.census, self.options, self.semicolons = census, options, semicolons
        typed = [column for column in census.values() if column.kind in ("number", "date")]
        self.habits = {kind for column in typed for kind in column.first}

    def learn(self, name: str, categorical: bool) -> ColumnType:
        """The type of a column to be fitted. Cells that it cannot read are refused."""
        column = self.census[name]
        kind = column.kind
        strays = column.present - column.counts[kind] if kind in ("number", "date") else 0
        if categorical and kind in ("number", "date"):
            kind = "code" if kind == "number" and not strays else "text"
        elif strays:
            odd = [k for k in ("text", "date", "number") if k != kind and k in column.first]
            stray = column.first[odd[0]]
            raise InputError(
                f"The column {quoted(name)} holds {kind}s, but has {stray}. Correct or empty that "
                f"cell, or read the column as categories with --categorical {quoted(name)}."
            )
        return self.recall(
            name, ColumnType(kind, dash_is_level="plus" in column.first or bool(column.order))
        )

    def recall(self, name: str, known: ColumnType) -> ColumnType:
        """A known type, in this file's spelling."""
        if known.kind == "date":
            return msgspec.structs.replace(known, date_order=self._date_order(name, known))
        if known.kind in ("number", "code") and self.census[name].first:
            self._check_units(name)
            return msgspec.structs.replace(known, decimal=self._decimal(name, known))
        return known

    def _evidence(self, name: str, readings: Collection[str], what: str) -> set[str]:
        first = self.census[name].first
        own = [reading for reading in readings if reading in first]
        if len(own) > 1:
            raise InputError(
                f"The column {quoted(name)} writes {what} in two ways: {first[own[0]]} and "
                f"{first[own[1]]}. Correct the file so that it uses one."
            )
        return set(own) or self.habits.intersection(readings)

    def _decimal(self, name: str, known: ColumnType) -> str | None:
        first, given = self.census[name].first, self.options.decimal
        marks = self._evidence(name, ".,", "numbers")
        if given and (other := first.get("." if given == "," else ",")):
            raise InputError(
                f"The column {quoted(name)} has {other}, which is no number with "
                f"--decimal '{given}'. Correct the cell or the flag."
            )
        if given or len(marks) == 1:
            return given or marks.pop()
        if "two-way" not in first:
            return known.decimal
        example, habit = first["two-way"], "," if self.semicolons else "."
        if known.decimal and (known.decimal == habit or known.decimal in example.text):
            return known.decimal
        if habit == "." and "." in example.text and "whole" not in first and not known.decimal:
            return "."
        raise InputError(
            f"The column {quoted(name)} has {example}, where the mark may be a decimal mark or "
            "separate thousands. Name the decimal mark: --decimal . or --decimal ,"
        )

    def _date_order(self, name: str, known: ColumnType) -> str | None:
        first = self.census[name].first
        orders = self._evidence(name, ("dmy", "mdy", "ymd"), "dates")
        order = self.options.date_order or (orders.pop() if len(orders) == 1 else known.date_order)
        if order is None and "two-way date" in first:
            raise InputError(
                f"The column {quoted(name)} has {first['two-way date']}, which can be read in "
                "more than one order. Say which: --date-order dmy, mdy or ymd."
            )
        return order

    def _check_units(self, name: str) -> None:
        self._evidence(name, ("percent", "not percent"), "percentages")
        currencies = sorted(kind for kind in self.census[name].first if kind.startswith("currency"))
        self._evidence(name, currencies, "money")
