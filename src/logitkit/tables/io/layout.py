"""Where a table starts in a sheet or a text file, and what its columns are called."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count as count_from

import numpy as np
import pyarrow as pa

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count, quote
from logitkit.messages import option
from logitkit.options import Reading
from logitkit.options.values import clean_name
from logitkit.tables.io import dates, numbers
from logitkit.tables.io.cells import format_location
from logitkit.tables.io.names import join_names, make_numbered_names
from logitkit.tables.io.survey_exports import Export, merge_header_rows

HEAD = 200  # rows that show a table's layout
_TITLES = 20  # rows that may come before a header
UNNAMED = "column{}"
_FORM_STATUS = "Complete?"
Row = list[str]
Filled = Callable[[int, int], Array]  # from a row on, which of so many columns have any value


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the columns: names that it needs, and those of a table like it.

    It needs `every` column, or no others. With `apostrophes`, those around a cell are its own.
    """

    needed: Collection[str] = ()
    orders: Sequence[Sequence[str]] = ()
    every: bool = True
    apostrophes: bool = False
    target_apart: bool = False


@dataclass(frozen=True)
class Layout:
    """`names` has a name for each cell of a row, or None for a column that is not read."""

    names: list[str | None]
    start: int  # the index of the first row of data
    written: dict[str, str]
    notes: list[str]
    checkboxes: list[str]  # the columns of a survey in which a blank means not ticked
    choices: list[str]  # and those in which a comma separates the choices that were ticked

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if name is not None]


def map_original_names(names: Iterable[object]) -> dict[str, str]:
    """Return the original spelling of each name that cleaning changes, by its clean form."""
    return {clean_name(name): str(name) for name in names if clean_name(name) != str(name)}


def make_default_names(count: int, expected: Expected) -> Sequence[str]:
    """Return names for `count` columns that have none."""
    for order in expected.orders:
        if len(order) == count:
            return order
    if expected.orders:
        raise InputError(
            f"The data has {format_count(count, 'column')} without names, where the model was "
            f"fitted on {len(expected.orders[-1]):,} and a target. Add a header, or give "
            f"{option('names')}."
        )
    return (
        make_numbered_names(1, count)
        if expected.target_apart
        else join_names([], make_numbered_names(1, count - 1), ["y"])
    )


def resolve_column_names(
    written: Sequence[object],
    options: Reading,
    expected: Expected | None = None,
    place: str = "",
    most: int = limits.COLUMNS,
    constant: Collection[str] = (),
) -> list[str]:
    """Return the table's names, cleaned, or those that the user gave in their place.

    A duplicate that is not needed gets a number. So does one that is only needed as one of every
    column, if its columns all hold one `constant` value, or are REDCap's status of each form.
    """
    if len(written) > most:
        raise InputError(
            f"The table has {len(written):,} columns; the limit is {most:,}. "
            "Give data this wide as an array, a sparse matrix or a LIBSVM file."
        )
    given = options.column_names
    if given is not None and len(given) != len(written):
        raise InputError(
            f"{option('names')} has {format_count(len(given), 'name')}, but the table has "
            f"{format_count(len(written), 'column')}. Give one name for each."
        )
    names = [clean_name(name) or UNNAMED.format(j + 1) for j, name in enumerate(given or written)]
    for name, count in Counter(names).items():
        is_harmless = name in constant or name == _FORM_STATUS
        is_used = (not expected or expected.every) and not is_harmless
        if count > 1 and (is_used or (expected and name in expected.needed)):
            raise InputError(
                f"The name {quote(name)} is a duplicate: {count} columns have it{place}. Rename "
                f"them, in the data or with {option('names')}."
            )
    taken, seen = set(names), set()
    for j, name in enumerate(names):
        if name in seen:
            names[j] = next(new for k in count_from(j + 1) if (new := f"{name} ({k})") not in taken)
        seen.add(name)
        taken.add(names[j])
    return names


class _Grid:
    """The first rows, and which of their columns hold numbers or dates."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self.filled = [sum(map(bool, row)) for row in self.rows]
        self.live = [i for i, count in enumerate(self.filled) if count]
        body = self.live[len(self.live) // 2 :]
        self.width = Counter(len(rows[i]) for i in body).most_common(1)[0][0]
        self.cells = np.array(
            [(row + [""] * self.width)[: self.width] for row in self.rows], object
        )
        words = numbers.trim_words(pa.array(self.cells.ravel(), pa.string()))
        gap = "|".join([numbers.GAP, numbers.DASH, numbers.GAP_AMONG_NUMBERS])
        value = "|".join([*numbers.NUMBER.values(), dates.DATE])
        self.value = numbers.match_pattern(words, value).reshape(self.cells.shape)
        self.word = ~self.value & ~numbers.match_pattern(words, gap).reshape(self.cells.shape)
        self.numeric = self.value[body].sum(axis=0) > self.word[body].sum(axis=0)
        self.used = int((self.cells[body] != "").any(axis=0).sum())

    def first_row(self, needed: Collection[str]) -> int:
        """Return the index of the first row that is not a title."""
        if named := [i for i in self.live[:_TITLES] if self._has_names(i, needed)]:
            return named[0]
        solid = [
            i
            for i in self.live
            if self.used < 2 * self.filled[i] <= 2 * self.width
            and len(self.rows[i]) >= self.width - 1
        ] or self.live
        solid = self._skip_notes(solid)
        wordy = [
            i for i in solid[:_TITLES] if self.numeric.any() and self.word[i, self.numeric].all()
        ]
        first = next((i for i in solid if not self._is_title(i, wordy)), solid[-1])
        above = first - 1
        if above in self.live and self._is_data(first) and not self._is_data(above):
            # Straight above the data, a row of two or more names is a header with some left blank.
            return (
                above if self.filled[above] > 1 and len(self.rows[above]) == self.width else first
            )
        return first

    def _skip_notes(self, rows: list[int]) -> list[int]:
        """Return the rows after the last blank line, if a header is straight above the data."""
        data = next((i for i in rows if self._is_data(i)), 0)
        blank = max((i for i in range(data) if not self.filled[i]), default=-1)
        return [i for i in rows if i > blank] if data - 1 in rows else rows

    def _has_names(self, i: int, needed: Collection[str]) -> bool:
        """Return whether the row has every needed name, and not as labels that recur below."""
        cells = self.rows[i]
        if not needed or not set(needed) <= set(map(clean_name, cells)):
            return False
        at = [j for j, cell in enumerate(cells[: self.width]) if clean_name(cell) in needed]
        column = self.cells[:, at]
        return len(at) > 1 or not at or (column == column[i]).sum() == 1

    def _is_title(self, i: int, wordy: list[int]) -> bool:
        """Return whether the row is above a header, and is shorter or stands apart from it."""
        header = next((k for k in wordy if k > i), None)
        if header is None:
            return False
        apart = not all(self.filled[i:header])
        if i in wordy:
            following = next(k for k in self.live if k > i)
            return header == following and (apart or self.filled[i] < self.filled[header])
        return apart or len(self.rows[i]) < self.width or not self._is_data(i)

    def _is_data(self, i: int) -> bool:
        """Return whether the row is as wide as the table, with no text in numeric columns."""
        fits = self.numeric.any() and not self.word[i, self.numeric].any()
        return bool(fits and len(self.rows[i]) == self.width)

    def first_data(self, start: int) -> int:
        """Return the first row of a table that has no header. Rows that are mostly missing may come
        before the first full one, `start`."""
        while start and (self._is_data(start - 1) or self.value[start - 1, self.numeric].any()):
            start -= 1
        return start

    def is_header(self, i: int, needed: Collection[str]) -> bool | None:
        """Return whether the row is a header, or None if it could be either a header or data."""
        row, below = self.cells[i], self.cells[[k for k in self.live if k > i]]
        if self._has_names(i, needed):
            return True
        if not len(below):
            return not self.value[i].any()
        counting = [str(k) for k in range(self.width)]
        if self.width > 2 and list(row) in (counting, ["", *counting[:-1]]):
            return True  # as pandas names the columns of an array
        index = [int(cell) for cell in below[:, 0] if cell.isascii() and cell.isdigit()]
        if not row[0] and row[1:].all() and len(set(index)) == len(below) > 4:
            if not self.word[i, self.numeric].any() and (np.diff(index) <= 0).any():
                return None
            return True  # as pandas leaves its index without a name
        recurs = (below == row).any(axis=0) & (row != "")
        if list(row) == counting and not recurs[0]:
            return None
        if self.word[i, self.numeric].any():
            decimals = [re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in row[self.numeric]]
            like_data = any(decimals) or (recurs & self.value[i]).any()
            return None if like_data else True
        if (recurs & self.word[i]).any():
            return False
        if not self.numeric.any():
            return True
        # Numbers above numbers are data, unless a column of a few values starts with another.
        few = any(10 * len(set(column)) <= len(below) for column in below.T[row != ""])
        return None if few and not recurs.any() else False


def find_layout(
    rows: list[Row],
    lines: Sequence[int],
    place: str,
    options: Reading,
    expected: Expected,
    filled: Filled,
    worded: Collection[int] = (),
) -> Layout:
    """Return the layout that a table's first `rows` show. A sheet's `worded` rows hold text alone,
    above numbers."""
    widest = max(rows, key=len, default=[])
    if len(widest) > limits.COLUMNS:
        resolve_column_names(widest, options)
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError("The file is empty: it has no rows to read.")
    rows, extra, boxes, choices = (
        Export(rows) if options.header is False else merge_header_rows(rows)
    )
    lines = [line for k, line in enumerate(lines) if k not in extra]
    worded = [k - len(extra) * (k >= extra.start) for k in worded]
    grid = _Grid(rows)
    needed = set(() if options.names or options.header is False else expected.needed)
    start = extra.start - 1 if extra else grid.first_row(needed)
    at = format_location(place, lines[start])
    named = True if extra else options.header
    if named is None:
        named = start in worded or grid.is_header(start, needed)
    if named is None:
        raise InputError(
            f"The row at {at} could be names or data: {quote(', '.join(grid.rows[start]))}. Say "
            f"which: {option('header', True)} or {option('header', False)}."
        )
    start = start if named else grid.first_data(start)
    titles = [" ".join(filter(None, grid.rows[i])) for i in grid.live if i < start]
    notes = [f"Skipped above the table: {quote(' / '.join(titles))}."] if titles else []
    if extra:
        notes.append(
            f"Skipped {format_count(len(extra), 'row')} of a survey's questions, under the header."
        )
    full = (grid.cells[start + named :] != "").any(axis=0)
    if named:
        cells = _align_header(grid, start, full)
        kept = [j for j, name in enumerate(cells) if name or (j < grid.width and full[j])]
        written = [cells[j] for j in kept]
    else:
        cells, kept = [""] * grid.width, list(range(grid.width))
        lengths = [len(order) for order in [options.column_names or (), *expected.orders]]
        if grid.width not in lengths:
            if not (full[0] and full[-1]) and len(lines) >= HEAD:
                full = filled(start, grid.width)
            kept = kept[full.argmax() : grid.width - full[::-1].argmax()]
        written = (
            [""] * len(kept) if options.names else list(make_default_names(len(kept), expected))
        )
    body = grid.cells[[i for i in grid.live if i >= start + named]]
    values = defaultdict[str, set[str]](set)
    for j, name in zip(kept, written, strict=True):
        values[clean_name(name)].update(body[:, j : j + 1].flat)
    constant = {name for name, own in values.items() if len(own) == 1 and len(body) > 1}
    resolved = resolve_column_names(written, options, expected, f" at {at}", constant=constant)
    names = dict(zip(kept, resolved, strict=True))
    cell_names = [names.get(j) for j in range(max(grid.width, kept[-1] + 1))]
    checkboxes = [names[j] for j in boxes if j in names]
    if checkboxes:
        notes.append(
            f"Read a blank as not ticked in {format_count(len(checkboxes), 'checkbox column')}."
        )
    return Layout(
        cell_names,
        start + named + len(extra),
        map_original_names(written),
        notes,
        checkboxes,
        [names[j] for j in choices if j in names],
    )


def _align_header(grid: _Grid, start: int, full: Array) -> Row:
    """Return the header's cells, with a blank added where R omits one above its row names."""
    cells = grid.rows[start]
    first_column = [grid.rows[i][0] for i in grid.live if i > start]
    if (
        len(cells) == grid.width - 1 > 1
        and full[-1]
        and len(set(first_column)) == len(first_column)
    ):
        return ["", *cells]
    return cells
