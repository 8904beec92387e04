"""A page as plain data, and as text in 80 columns."""

import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from logitkit.messages import spell

WIDTH = 80


@dataclass(frozen=True)
class Grid:
    """The first columns, so many, are `words`, and the others are figures."""

    head: list[str]
    rows: list[list[str]]
    words: int = 1

    def without_blanks(self) -> "Grid":
        used = [j for j in range(len(self.head)) if not j or any(row[j] for row in self.rows)]
        head, *rows = ([row[j] for j in used] for row in [self.head, *self.rows])
        return Grid(head, rows, sum(j < self.words for j in used))


@dataclass(frozen=True)
class Section:
    """An `urgent` one changes how all the others must be read."""

    title: str
    items: list[str | Grid] = field(default_factory=list)
    urgent: bool = False


def make_printable(text: str) -> str:
    """Return the text as it is shown: with its options named for the reader, and with an escape
    for any character that would move a terminal's cursor or turn its text around."""
    text = spell(text)
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text
    )


def format_text(sections: list[Section]) -> str:
    blocks = []
    for section in sections:
        lines = wrap(section.title) if section.title else []
        for before, item in zip([None, *section.items], section.items, strict=False):
            lines += [""] if isinstance(before, Grid) else []
            lines += _format_grid(item) if isinstance(item, Grid) else wrap(item)
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _count_cells(text: str) -> int:
    """Return the columns that text takes in a terminal, where Chinese characters take two."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def wrap(text: str) -> list[str]:
    text = make_printable(text)
    for width in range(WIDTH, WIDTH // 2 - 1, -2):
        lines = textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)
        if all(_count_cells(line) <= WIDTH for line in lines):
            break
    return lines


def _format_grid(grid: Grid) -> Iterator[str]:
    """Yield the lines. A long name gets a line to itself. Columns that would not fit continue
    below."""
    table = [[make_printable(cell) for cell in row] for row in [grid.head, *grid.rows]]
    widths = [max(map(_count_cells, column)) for column in zip(*table, strict=True)]
    start, reserved = 1, widths[0] if widths[0] < 20 else 6
    while start < len(widths) or start == 1:
        stop = start + 1
        while (
            stop < len(widths) and sum(w + 2 for w in widths[start : stop + 1]) <= WIDTH - reserved
        ):
            stop += 1
        first = max(min(widths[0], WIDTH - sum(w + 2 for w in widths[start:stop])), 0)
        for k, (name, *cells) in enumerate(table):
            if _count_cells(name) > first:
                yield from wrap(name)
                name = ""
                if not any(cells):
                    continue
            pads = {
                j: " " * (widths[j] - _count_cells(cells[j - 1]))
                for j in range(len(widths))[start:stop]
            }
            figures = "".join(
                f"  {cells[j - 1]}{pad}" if j < grid.words else f"  {pad}{cells[j - 1]}"
                for j, pad in pads.items()
            )
            yield (name + " " * (first - _count_cells(name)) + figures).rstrip()
            if not k:
                yield "-" * (first + _count_cells(figures))
        start = stop
        yield from [""] if start < len(widths) else []
