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

# The first rows of a file, from which its layout is judged.
HEAD = 200
# The header is looked for in this many rows that are not blank.
_HEADER_SEARCH_ROWS = 20
# A first column needs this many distinct integers to be taken for the index of a data frame.
_SHORTEST_INDEX = 5
# A column has few values if it has at least this many rows for each of them.
_ROWS_PER_VALUE = 10
# The name of a column whose header is blank, given its number.
UNNAMED = "column{}"
# REDCap gives this one name to the status column of each of its forms.
_FORM_STATUS = "Complete?"

Row = list[str]
# Given a first row and a number of columns, this searches the whole file for the columns that have
# any value, and returns a mask of shape (columns,).
Filled = Callable[[int, int], Array]


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table's columns before it is opened."""

    needed: Collection[str] = ()  # the names that the table must have
    # Lists of a fitted model's columns. A table with no header takes the list that is as long.
    # The last list is the shortest, and has just the columns that the model needs.
    orders: Sequence[Sequence[str]] = ()
    every: bool = True  # whether every column is used, and not only the needed ones
    apostrophes: bool = False  # whether apostrophes around a cell are part of it, and not quotes
    target_apart: bool = False  # whether the target is given apart, and so is not a column


@dataclass(frozen=True)
class Layout:
    """Where a table's data starts, and what each cell of a row is."""

    names: list[str | None]  # a name for each cell of a row, or None for one that is not read
    start: int  # the index of the first row of data
    written: dict[str, str]  # the original spelling of each name that was cleaned
    notes: list[str]  # for the user, on what was skipped or assumed
    checkboxes: list[str]  # the columns of a survey in which a blank means not ticked
    choices: list[str]  # and those in which a comma separates the choices that were ticked

    @property
    def columns(self) -> list[str]:
        return [name for name in self.names if name is not None]


def map_original_names(names: Iterable[object]) -> dict[str, str]:
    """Return the original spelling of each name that cleaning changes, by its clean form."""
    return {clean_name(name): str(name) for name in names if clean_name(name) != str(name)}


def make_default_names(count: int, expected: Expected) -> Sequence[str]:
    """Return names for `count` columns that have none.

    They are a fitted model's names, if there is a model. Otherwise they are x1, x2 and so on, with
    y for the last column unless the target is given apart.
    """
    for order in expected.orders:
        if len(order) == count:
            return order
    if expected.orders:
        raise InputError(
            f"The data has {format_count(count, 'column')} without names, where the model was "
            f"fitted on {len(expected.orders[-1]):,} and a target. Add a header, or give "
            f"{option('names')}."
        )
    if expected.target_apart:
        return make_numbered_names(1, count)
    return join_names([], make_numbered_names(1, count - 1), ["y"])


def resolve_column_names(
    written: Sequence[object],
    options: Reading,
    expected: Expected | None = None,
    place: str = "",
    most: int = limits.COLUMNS,
    constant: Collection[str] = (),
) -> list[str]:
    """Return the table's names, cleaned, or those that the user gave in their place.

    A duplicate name is refused if it is needed, or if every column is used. In the second case it
    is let through if it is in `constant`, the names whose columns all hold one value, or is
    REDCap's status of a form. A duplicate that is let through gets a number.

    `place` says where the header is, for a message. `most` is the limit on the number of columns.
    """
    if len(written) > most:
        raise InputError(
            f"The table has {len(written):,} columns; the limit is {most:,}. "
            "Give data this wide as an array, a sparse matrix or a LIBSVM file."
        )
    users_names = options.column_names
    if users_names is not None and len(users_names) != len(written):
        raise InputError(
            f"{option('names')} has {format_count(len(users_names), 'name')}, but the table has "
            f"{format_count(len(written), 'column')}. Give one name for each."
        )
    names = [
        clean_name(name) or UNNAMED.format(j + 1) for j, name in enumerate(users_names or written)
    ]
    for name, count in Counter(names).items():
        is_harmless = name in constant or name == _FORM_STATUS
        is_used = (not expected or expected.every) and not is_harmless
        if count > 1 and (is_used or (expected and name in expected.needed)):
            raise InputError(
                f"The name {quote(name)} is a duplicate: {count} columns have it{place}. Rename "
                f"them, in the data or with {option('names')}."
            )
    return _number_duplicates(names)


def _number_duplicates(names: list[str]) -> list[str]:
    """Rename each repeat in place, and return the list. A second age in column 7 is "age (7)".

    If that name is taken too, the next free number is used.
    """
    taken = set(names)
    earlier = set()
    for j, name in enumerate(names):
        if name in earlier:
            candidates = (f"{name} ({number})" for number in count_from(j + 1))
            names[j] = next(candidate for candidate in candidates if candidate not in taken)
        earlier.add(name)
        taken.add(names[j])
    return names


class _Grid:
    """The first rows of a file, with each cell classed as a value, a word or missing.

    A value is a number or a date. The later half of the rows that are not blank is taken to be past
    any titles, so it shows how wide the table is and which columns are numeric. The main evidence
    of a header is then a word in a numeric column.
    """

    rows: list[Row]  # the stripped cells, in rows of any length
    filled_counts: list[int]  # the number of cells in each row that are not empty
    nonblank: list[int]  # the indexes of the rows that have any such cell
    width: int  # the commonest length of a row of data
    cells: Array  # the rows, cut or padded to that width, shape (rows, width)
    is_value: Array  # which cells are numbers or dates, shape (rows, width)
    is_word: Array  # which cells are neither values nor missing, shape (rows, width)
    numeric: Array  # which columns have more values than words in their data, shape (width,)
    used_columns: int  # the number of columns that are not empty in the data

    def __init__(self, rows: list[Row]) -> None:
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self.filled_counts = [sum(map(bool, row)) for row in self.rows]
        self.nonblank = [i for i, count in enumerate(self.filled_counts) if count]
        body = self.nonblank[len(self.nonblank) // 2 :]
        self.width = Counter(len(rows[i]) for i in body).most_common(1)[0][0]
        self.cells = np.array(
            [(row + [""] * self.width)[: self.width] for row in self.rows], object
        )
        words = numbers.trim_words(pa.array(self.cells.ravel(), pa.string()))
        value_pattern = "|".join([*numbers.NUMBER.values(), dates.DATE])
        is_missing = numbers.match_pattern(words, numbers.ANY_GAP).reshape(self.cells.shape)
        self.is_value = numbers.match_pattern(words, value_pattern).reshape(self.cells.shape)
        self.is_word = ~self.is_value & ~is_missing
        self.numeric = self.is_value[body].sum(axis=0) > self.is_word[body].sum(axis=0)
        self.used_columns = int((self.cells[body] != "").any(axis=0).sum())

    def first_row(self, needed: Collection[str]) -> int:
        """Return the index of the first row that is not a title, which is a header or data."""
        for i in self.nonblank[:_HEADER_SEARCH_ROWS]:
            if self._has_names(i, needed):
                return i
        candidates = [i for i in self.nonblank if self._spans_table(i)] or self.nonblank
        candidates = self._skip_notes(candidates)
        like_headers = [
            i
            for i in candidates[:_HEADER_SEARCH_ROWS]
            if self.numeric.any() and self.is_word[i, self.numeric].all()
        ]
        first = next((i for i in candidates if not self._is_title(i, like_headers)), candidates[-1])
        above = first - 1
        # Straight above the data, a row of two or more names is a header with some left blank.
        is_sparse_header = (
            above in self.nonblank
            and self._is_data(first)
            and not self._is_data(above)
            and self.filled_counts[above] > 1
            and len(self.rows[above]) == self.width
        )
        return above if is_sparse_header else first

    def _spans_table(self, i: int) -> bool:
        """Return whether the row fills over half of the used columns, and is as wide as the table.

        It may be one cell short, as R's header is above row names.
        """
        filled = self.filled_counts[i]
        is_wide_enough = len(self.rows[i]) >= self.width - 1
        return is_wide_enough and self.used_columns / 2 < filled <= self.width

    def _skip_notes(self, candidates: list[int]) -> list[int]:
        """Return the candidates after the last blank line above the data.

        They are all kept unless one of them, which may be the header, is straight above the data.
        """
        first_data = next((i for i in candidates if self._is_data(i)), 0)
        if first_data - 1 not in candidates:
            return candidates
        last_blank = max((i for i in range(first_data) if not self.filled_counts[i]), default=-1)
        return [i for i in candidates if i > last_blank]

    def _has_names(self, i: int, needed: Collection[str]) -> bool:
        """Return whether the row has every needed name, and not as labels that recur below."""
        cells = self.rows[i]
        if not needed or not set(needed) <= set(map(clean_name, cells)):
            return False
        matches = [j for j, cell in enumerate(cells[: self.width]) if clean_name(cell) in needed]
        if len(matches) != 1:
            return True
        # A single match may be chance, as when the target is called y and its labels are y and n.
        column = self.cells[:, matches[0]]
        return bool((column == column[i]).sum() == 1)

    def _is_title(self, i: int, like_headers: list[int]) -> bool:
        """Return whether the row is a title above the next of the rows that look like headers.

        A row that looks like a header itself is a title only if that one comes next, and is fuller
        or follows a blank line. Any other row is a title unless it is data that runs on to there.
        """
        header = next((k for k in like_headers if k > i), None)
        if header is None:
            return False
        has_blank_between = not all(self.filled_counts[i:header])
        if i in like_headers:
            following = next(k for k in self.nonblank if k > i)
            is_shorter = self.filled_counts[i] < self.filled_counts[header]
            return header == following and (has_blank_between or is_shorter)
        return has_blank_between or len(self.rows[i]) < self.width or not self._is_data(i)

    def _is_data(self, i: int) -> bool:
        """Return whether the row is as wide as the table, with no text in numeric columns."""
        fits = self.numeric.any() and not self.is_word[i, self.numeric].any()
        return bool(fits and len(self.rows[i]) == self.width)

    def first_data(self, start: int) -> int:
        """Return the first row of a table that has no header. Rows that are mostly missing may come
        before the first full one, `start`."""
        while start and (self._is_data(start - 1) or self.is_value[start - 1, self.numeric].any()):
            start -= 1
        return start

    def is_header(self, i: int, needed: Collection[str]) -> bool | None:
        """Return whether the row is a header, or None if it could be either a header or data."""
        if self._has_names(i, needed):
            return True
        row = self.cells[i]
        below = self.cells[[k for k in self.nonblank if k > i]]
        if not len(below):
            return not self.is_value[i].any()
        has_words_over_numbers = self.is_word[i, self.numeric].any()

        # pandas names the columns of an array 0, 1, 2 and so on, perhaps after a blank.
        counting = [str(k) for k in range(self.width)]
        if self.width > 2 and list(row) in (counting, ["", *counting[:-1]]):
            return True
        # pandas leaves its index without a name. If the integers under the blank do not rise, the
        # blank could also be a missing value in a row of data.
        index = [int(cell) for cell in below[:, 0] if cell.isascii() and cell.isdigit()]
        if not row[0] and row[1:].all() and len(set(index)) == len(below) >= _SHORTEST_INDEX:
            if not has_words_over_numbers and (np.diff(index) <= 0).any():
                return None
            return True

        # A cell that recurs in its own column is evidence of data.
        recurs = (below == row).any(axis=0) & (row != "")
        if list(row) == counting and not recurs[0]:
            return None  # 0, 1 is too short a count to be sure of
        if has_words_over_numbers:
            decimals = [re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in row[self.numeric]]
            like_data = any(decimals) or (recurs & self.is_value[i]).any()
            return None if like_data else True
        if (recurs & self.is_word[i]).any():
            return False
        if not self.numeric.any():
            return True
        # Numbers above numbers are data, unless a column of a few values starts with another.
        has_few_values = any(
            _ROWS_PER_VALUE * len(set(column)) <= len(below) for column in below.T[row != ""]
        )
        return None if has_few_values and not recurs.any() else False


def find_layout(
    rows: list[Row],
    lines: Sequence[int],
    place: str,
    options: Reading,
    expected: Expected,
    filled: Filled,
    text_rows: Collection[int] = (),
) -> Layout:
    """Return the layout that a table's first `rows` show.

    `lines` has the line that each row starts on, and `place` is the template for its location.
    `text_rows` are the rows of a sheet that hold text alone, above numbers. Such a row is a header
    even if its text looks like numbers.
    """
    widest = max(rows, key=len, default=[])
    if len(widest) > limits.COLUMNS:
        resolve_column_names(widest, options)  # which refuses so many columns
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError("The file is empty: it has no rows to read.")

    # Take out a survey's extra header rows. The indexes below count the rows that are left.
    survey = Export(rows) if options.header is False else merge_header_rows(rows)
    extra = survey.extra
    lines = [line for i, line in enumerate(lines) if i not in extra]
    text_rows = [i - len(extra) if i >= extra.start else i for i in text_rows]
    grid = _Grid(survey.rows)

    needed = set(() if options.names or options.header is False else expected.needed)
    start = extra.start - 1 if extra else grid.first_row(needed)
    location = format_location(place, lines[start])
    has_header = True if extra else options.header
    if has_header is None:
        has_header = start in text_rows or grid.is_header(start, needed)
    if has_header is None:
        raise InputError(
            f"The row at {location} could be names or data: {quote(', '.join(grid.rows[start]))}. "
            f"Say which: {option('header', True)} or {option('header', False)}."
        )

    if has_header:
        data_start = start + 1
        header = _read_header(grid, start)
    else:
        start = data_start = grid.first_data(start)
        search_file = filled if len(lines) >= HEAD else None
        header = _make_header(grid, start, options, expected, search_file)
    written = list(header.values())
    constant = _find_constant_names(grid, data_start, header)
    resolved = resolve_column_names(
        written, options, expected, place=f" at {location}", constant=constant
    )
    names = dict(zip(header, resolved, strict=True))
    checkboxes = [names[j] for j in survey.checkboxes if j in names]
    return Layout(
        names=[names.get(j) for j in range(max(grid.width, max(names) + 1))],
        start=data_start + len(extra),
        written=map_original_names(written),
        notes=_write_notes(grid, start, extra_rows=len(extra), checkboxes=len(checkboxes)),
        checkboxes=checkboxes,
        choices=[names[j] for j in survey.choices if j in names],
    )


def _read_header(grid: _Grid, start: int) -> dict[int, str]:
    """Return the names in row `start` by column, leaving out columns with no name and no data."""
    has_data = (grid.cells[start + 1 :] != "").any(axis=0)
    cells = grid.rows[start]
    first_column = [grid.rows[i][0] for i in grid.nonblank if i > start]
    # R writes no cell above its row names, which are distinct, so its header is one cell short.
    is_one_short = len(cells) == grid.width - 1 > 1
    if is_one_short and has_data[-1] and len(set(first_column)) == len(first_column):
        cells = ["", *cells]
    return {j: name for j, name in enumerate(cells) if name or (j < grid.width and has_data[j])}


def _make_header(
    grid: _Grid, start: int, options: Reading, expected: Expected, search_file: Filled | None
) -> dict[int, str]:
    """Return names by column for a table with no header. They are blank if the user gives names.

    Empty columns at either edge are left out, unless the names at hand fit the full width.
    `search_file` finds whether they are empty to the end, and is None if the grid has every row.
    """
    columns = range(grid.width)
    name_counts = [len(order) for order in [options.column_names or (), *expected.orders]]
    if grid.width not in name_counts:
        has_data = (grid.cells[start:] != "").any(axis=0)
        if search_file and not (has_data[0] and has_data[-1]):
            has_data = search_file(start, grid.width)
        columns = range(has_data.argmax(), grid.width - has_data[::-1].argmax())
    names = [""] * len(columns) if options.names else make_default_names(len(columns), expected)
    return dict(zip(columns, names, strict=True))


def _find_constant_names(grid: _Grid, data_start: int, header: dict[int, str]) -> set[str]:
    """Return the names whose columns all hold one value, in two or more rows of data."""
    body = grid.cells[[i for i in grid.nonblank if i >= data_start]]
    values_by_name = defaultdict[str, set[str]](set)
    for j, name in header.items():
        # The slice is empty for a name that stands past the table's width.
        values_by_name[clean_name(name)].update(body[:, j : j + 1].flat)
    return {name for name, values in values_by_name.items() if len(values) == 1 and len(body) > 1}


def _write_notes(grid: _Grid, start: int, extra_rows: int, checkboxes: int) -> list[str]:
    """Return notes on the titles above row `start`, and on a survey's extra rows and checkboxes."""
    notes = []
    titles = [" ".join(filter(None, grid.rows[i])) for i in grid.nonblank if i < start]
    if titles:
        notes.append(f"Skipped above the table: {quote(' / '.join(titles))}.")
    if extra_rows:
        notes.append(
            f"Skipped {format_count(extra_rows, 'row')} of a survey's questions, under the header."
        )
    if checkboxes:
        notes.append(
            f"Read a blank as not ticked in {format_count(checkboxes, 'checkbox column')}."
        )
    return notes
