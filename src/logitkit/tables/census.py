"""What kinds of cell each column has, in counts that merge."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.engine.linalg import Array
from logitkit.errors import quote
from logitkit.messages import option
from logitkit.tables.io import dates, numbers
from logitkit.tables.io.cells import DECLARED, HEAD, Cells, Part, format_level, format_location
from logitkit.tables.io.numbers import match_pattern

NUMERIC_SHARE = 0.95  # from which the other cells of a column are mistakes, not levels


class Example(NamedTuple):
    """The first cell of some kind."""

    text: str
    place: str

    def merge(self, other: "Example") -> "Example":
        return self

    def __str__(self) -> str:
        return f"{quote(self.text)} at {self.place}"


class Census(NamedTuple):
    """How many cells are of each kind, the first of each, and the source's own category order."""

    counts: Counter[str]
    first: dict[str, Example]
    order: dict[str, None]

    def merge(self, other: "Census") -> "Census":
        first = other.first | self.first
        counts, (fewer, more) = (
            self.counts + other.counts,
            sorted([self.order, other.order], key=len),
        )
        if [word for word in more if word in fewer] != list(fewer):  # the parts disagree
            counts["declared nominal"] += 1
        return Census(counts, first, more | fewer)

    @property
    def present(self) -> int:
        return self.counts["number"] + self.counts["date"] + self.counts["text"]

    def mostly(self, kind: str) -> bool:
        return self.counts[kind] >= NUMERIC_SHARE * self.present and (
            self.counts[kind] > 0 or not self.counts["gap among numbers"]
        )

    @property
    def kind(self) -> Literal["number", "date", "code", "text", "boolean"]:
        if self.counts["declared code"]:
            return "code"
        if self.counts["declared boolean"] and not self.counts["undeclared"]:
            return "boolean"
        if self.order or (self.counts["zero-padded"] and not self.counts["."]):
            return "text"
        return "number" if self.mostly("number") else "date" if self.mostly("date") else "text"

    @property
    def declared_order(self) -> list[str]:
        """Return the levels in the source's order; none if that order is chance."""
        return [] if self.counts["declared nominal"] else list(self.order)

    @property
    def is_ordered(self) -> bool:
        """Return whether the source ranks its levels. Alphabetical order is a frame's default."""
        words = list(filter(None, self.declared_order))
        chosen = self.counts["declared category"] and words != sorted(words)
        return bool(words and (self.counts["declared ordered"] or chosen))

    @property
    def literal(self) -> tuple[str, ...]:
        """Return the declared levels that are spelled like missing values."""
        if not self.order:
            return ()
        words = numbers.trim_words(pa.array(self.order.keys(), "string"))
        return tuple(filter(None, words.filter(match_pattern(words, numbers.GAP)).to_pylist()))

    @property
    def gaps(self) -> int:
        text = self.kind == "text"
        return (
            self.counts["gap"]
            + (0 if text else self.counts["gap among numbers"])
            + (0 if text and self.counts["plus"] else self.counts["dash"])
        )

    def remarks(self, name: str, labelled: bool, pooled: bool) -> list[str]:
        """Return notes on how the column was read, where that could surprise. A model keeps these,
        so they do not quote a label that may be `pooled`."""

        def shown(example: Example | None) -> str:
            return f"the cell at {example.place}" if example and pooled else str(example)

        if labelled:
            odd = self.first.get("respelled") if self.kind == "number" else None
            said = f"Told the levels of {name} apart by value, not spelling: see {shown(odd)}."
            return [said] if odd else []
        if self.kind == "number" and "percent" in self.first:
            return [f"Read the percentages in {name} as fractions: 12% is 0.12."]
        if self.kind != "text" or 2 * self.counts["number"] <= self.present or self.order:
            return []
        said = f"Read {name} as categories, not numbers, as it has {shown(self._no_number)}."
        if "zero-padded" in self.first:
            return [said]
        return [f"{said} If that stands for a missing value, name it with {option('na')}."]

    @property
    def needs_spelling(self) -> bool:
        """Return whether this is a text column of which some part was read as numbers and lost its
        text."""
        return self.kind == "text" and self.counts["without_text"] > 0

    @property
    def _no_number(self) -> Example | None:
        return self.first.get("zero-padded") or self.first.get("text") or self.first.get("date")


def take_census(
    part: Part, names: Iterable[str], labelled: Collection[str] = ()
) -> dict[str, Census]:
    """Return each named column's census. Every cell of a `labelled` column is examined, even if the
    column holds plain numbers."""
    return {name: _count_cells(part.columns[name], part, name in labelled) for name in names}


def _count_cells(cells: Cells, part: Part, labelled: bool) -> Census:
    if cells.kind == "nested":
        missing = int(cells.gaps().sum())
        return Census(Counter(nested=len(part.lines) - missing, gap=missing), {}, {})
    plain = None if labelled and cells.text is not None else _count_plain_numbers(cells, part)
    if plain:
        return plain
    counts: Counter[str] = Counter({f"declared {cells.kind}": 1} if cells.kind else {})
    first: dict[str, Example] = {}
    codes, words = cells.distinct()
    rows = np.bincount(codes, minlength=len(words))
    declared = cells.kind in DECLARED
    for kind, chosen in (_classify_levels if declared else _classify_words)(
        numbers.trim_words(words)
    ).items():
        if count := int(rows[chosen].sum()):
            early = chosen[codes[:64]]
            counts[kind], row = count, (early if early.any() else chosen[codes]).argmax()
            first[kind] = Example(
                words[codes[row]].as_py(), format_location(part.place, part.lines[row])
            )
    counts["undeclared"] = 0 if cells.kind else len(codes) - counts["gap"]
    return Census(counts, first, dict.fromkeys(words.to_pylist() if declared else []))


def _count_plain_numbers(cells: Cells, part: Part) -> Census | None:
    """Return the census of a column of plain numbers, judging its decimal mark from a few cells.
    Return None for another column, or if those cells leave the mark in doubt."""
    if (values := cells.numbers) is None:
        return None
    head = cells.head if cells.text is None else cells.text[:HEAD].to_pylist()
    sure = next((i for i, word in enumerate(head) if numbers.SURELY_POINT.fullmatch(word)), None)
    if head and sure is None and pc.any(pc.match_substring(cells.text, ".")).as_py():
        return None
    gaps, kind = cells.gaps(), "date" if cells.kind == "date" else "number"
    present = len(values) - int(np.count_nonzero(gaps))
    counts = Counter({f"declared {cells.kind}": 1, "gap": len(values) - present, kind: present})
    counts["zoned"] = bool(cells.zone)
    counts["undeclared"], counts["without_text"] = present, bool(cells.head)
    counts["."], counts["whole"] = sure is not None, bool(head and present and sure is None)
    rows = {".": sure, kind: int(gaps.argmin()) if present else None}
    if head and (nonzero := np.abs(values) > 0).any():
        rows["not percent"] = int(nonzero.argmax())

    def example(row: int) -> Example:
        word = head[row] if row < len(head) else format_level(values[row])
        return Example(word, format_location(part.place, part.lines[row]))

    return Census(counts, {k: example(row) for k, row in rows.items() if row is not None}, {})


def _classify_levels(words: object) -> dict[str, Array]:
    """Return which declared levels are missing and which are text, whatever they look like."""
    gaps = match_pattern(words, "^$")
    return {"gap": gaps, "text": ~gaps}


def _classify_words(words: object) -> dict[str, Array]:
    """Return a mask of the words for each kind of cell."""
    point, comma = (match_pattern(words, numbers.NUMBER[mark]) for mark in ".,")
    number = point | comma

    def among(chosen: Array, pattern: str) -> Array:
        result = np.zeros_like(chosen)
        if chosen.any():
            result[chosen] = match_pattern(pc.filter(words, chosen), pattern)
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
        "zoned": among(kinds["date"], dates.AWAY_FROM_UTC),
    }
    kinds["not percent"] = among(number & ~kinds["percent"], "[1-9]")
    for currency in (r"\$|USD", "€|EUR", "£|GBP", "[¥元]|JPY|CNY", "₹|INR", "CHF"):
        kinds[f"currency {currency}"] = among(signed, currency)
    return kinds
