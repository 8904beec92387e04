"""How a text file marks its cells and rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from logitkit import limits
from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.options.values import clean_name
from logitkit.tables.io.cells import format_location
from logitkit.tables.io.file import File
from logitkit.tables.io.layout import Row

# What separates the cells of a table that is aligned with spaces.
_WIDE_GAP = re.compile(r"  +")
# A whole cell in double quotes, between any of the usual delimiters.
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]++|"")*+"(?![^,;\t| \n])')
# A row: plain text, quoted cells and stray quotes, up to a line ending outside a quoted cell.
_ROW = re.compile(rf'(?=[\s\S])(?:[^"\n]++|{_QUOTED.pattern}|")*+\n?')
# The words that a user may give for a delimiter that is hard to type.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# The delimiter of a table with one column: ASCII's unit separator, which text does not contain.
_NO_DELIMITER = "\x1f"
# The delimiter is guessed from this many lines,
_SNIFFED_LINES = 30
# and from this many characters of each.
_SNIFFED_CHARACTERS = 1000
# Apostrophes that do not even out the rows are quotes if more than one line in this many has them.
_LINES_PER_QUOTED_LINE = 20

csv.field_size_limit(max(csv.field_size_limit(), limits.CELL))


@dataclass(frozen=True)
class Dialect:
    """The characters that delimit, quote and pad a file's cells."""

    delimiter: str  # a space stands for any run of spaces
    quote: str  # the character around quoted cells, or "" if nothing is quoted
    filler: str  # the character that pads the ends of lines, or "" if nothing does
    padded: bool  # whether spaces come before opening quotes
    aligned: bool  # whether two or more spaces separate cells, which may then have single ones
    place: str  # a template for a line's location, such as "line {} of a.csv"

    def rows(self, text: str, line: int) -> Iterator[tuple[int, Row]]:
        """Yield the line that each row starts on, and the row. A blank line has no cells."""
        if self.filler:
            text = re.sub(
                rf"(?<!{self.filler}){self.filler}+(?=\r?$)", "", text, flags=re.MULTILINE
            )
        lines = io.StringIO(text, newline="").readlines()
        by_spaces = self.delimiter == " "
        if by_spaces:
            lines = [text_line.strip() + "\n" for text_line in lines]
            lines = (
                [_WIDE_GAP.sub("\t", text_line) for text_line in lines] if self.aligned else lines
            )
        reader = csv.reader(
            lines,
            delimiter="\t" if self.aligned else self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            quotechar=self.quote or None,
            skipinitialspace=by_spaces or self.padded,
        )
        lines_read = 0
        try:
            for row in reader:
                spanned = lines[lines_read : reader.line_num]
                if len(spanned) > 1 and len(row) > 2:
                    whole_rows = [
                        text_line.count(self.delimiter) == len(row) - 1 for text_line in spanned
                    ]
                    if all(whole_rows):  # two stray quotes have swallowed the rows between them
                        raise self.unclosed(line + lines_read)
                yield line + lines_read, row
                lines_read = reader.line_num
        except csv.Error:
            raise InputError(
                f"A cell at {format_location(self.place, line + lines_read)} is over the limit of "
                f"{limits.CELL:,} characters. Shorten it, or close its quote."
            ) from None

    def unclosed(self, line: int) -> InputError:
        """Return the error for a quote that opens on this line and is not closed."""
        return InputError(
            f"A quote opens at {format_location(self.place, line)} and is not closed. Close or "
            f"remove it, or give {option('quotes', False)} if quotes in this file are ordinary "
            "characters."
        )

    def whole_rows(self, data: bytes) -> tuple[int, int]:
        """Return where the last whole row ends, and where an unclosed quote opens (or −1).

        A line ending ends a row unless it is inside quotes. The scan stops at a quote that is not
        closed, and the end then moves back to the line before that quote.
        """
        end = data.rfind(b"\n") + 1
        opening = -1
        if not self.quote or self.quote.encode() not in data:
            return end, opening
        delimiter = re.escape(self.delimiter.encode())
        inside_cell = rb"[^%s\n\r%s]" % (delimiter, b" " if self.padded else b"")
        end_of_cell = rb"[%s%s\r\n]" % (delimiter, self.filler.encode())
        pattern = (
            rb'(?:[^"]++'  # text with no quote
            rb'|(?<=%s)"'  # a quote inside a cell, which opens nothing, as in 5'10"
            rb'|"(?:[^"\n]++|"")*+"'  # quoted text on one line
            rb'|"(?:[^"]++|"")*+"(?= *%s))*+'  # or on several, if it closes at the end of a cell
        )
        scan = re.compile(pattern.replace(b'"', self.quote.encode()) % (inside_cell, end_of_cell))
        while (match := scan.match(data, 0, end)) and match.end() < end:
            opening = max(opening, match.end())
            end = data.rfind(b"\n", 0, match.end()) + 1
        return end, opening


def split_rows(text: str) -> Iterator[str]:
    """Yield the lines, with those that a quoted cell runs over kept together."""
    return (match[0] for match in _ROW.finditer(text))


def find_dialect(lines: list[str], declared: str | None, file: File) -> Dialect:
    """Return the dialect of the first rows. `declared` is the delimiter in a sep= line."""
    lines = [line for line in lines if line.strip()]
    users_delimiter = file.options.delimiter or ""
    delimiter = _DELIMITER_NAMES.get(users_delimiter, users_delimiter) or declared
    if delimiter is None and lines and [clean_name(lines[0]).strip('"')] == [*file.expected.needed]:
        delimiter = _NO_DELIMITER  # the header is the one name needed, so no cell is to be split
    lines = [_QUOTED.sub('"_"', line) for line in lines]  # what is quoted separates nothing
    filler = _find_filler(lines, delimiter)
    lines = [line.rstrip("\n").rstrip(filler) + "\n" for line in lines]
    body = lines[len(lines) // 2 :]  # the later half is taken to be past any titles
    if delimiter is None:
        delimiter = _sniff_delimiter(lines) or ","
        # A delimiter that most rows of data lack came from notes above the table.
        if 2 * sum(delimiter in line for line in body) < len(body):
            delimiter = _sniff_delimiter(body) or delimiter
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(
            f"{option('delimiter')} must be one character, tab or space, not {delimiter!r}."
        )
    quote = '"'
    if not file.expected.apostrophes and _is_single_quoted(lines, delimiter):
        quote = "'"
    spaces_before_quote = rf"(?:^|{re.escape(delimiter)}) +{quote}"
    return Dialect(
        delimiter=delimiter,
        quote=quote if file.options.quotes else "",
        filler=filler,
        padded=re.search(spaces_before_quote, "".join(lines), re.MULTILINE) is not None,
        aligned=delimiter == " " and _is_aligned(body),
        place=file.place,
    )


def _is_aligned(lines: list[str]) -> bool:
    """Return whether wide gaps give every line equally many cells, and single spaces do not."""
    gap_counts = {len(_WIDE_GAP.findall(line.strip())) for line in lines}
    word_counts = {len(line.split()) for line in lines}
    return len(gap_counts) == 1 and gap_counts != {0} and len(word_counts) > 1


def _sniff_delimiter(lines: list[str]) -> str | None:
    """Return CleverCSV's choice among the usual delimiters, if it makes one."""
    import clevercsv

    if not lines:
        return None
    shortened = (line[:_SNIFFED_CHARACTERS].rstrip("\n") + "\n" for line in lines[:_SNIFFED_LINES])
    sample = "".join(shortened).replace("\0", "")
    dialect = clevercsv.Sniffer().detect(sample, delimiters=list(",;\t| "))
    return dialect.delimiter if dialect else None


def _find_filler(lines: list[str], delimiter: str | None) -> str:
    """Return the character that pads the ends of lines, or "".

    A spreadsheet that took each whole row for one cell pads it with a delimiter of its own, as in
    `a,b,c;;`. That character ends the first row without being inside it, and is in every row.
    Another delimiter then separates the cells of every row.
    """
    if not lines:
        return ""
    rows = [line.rstrip("\n") for line in lines]
    filler = rows[0][-1]
    if filler not in ",;\t" or filler == delimiter:
        return ""
    stripped = [row.rstrip(filler) for row in rows]
    if filler in stripped[0] or not all(filler in row for row in rows):
        return ""
    other_delimiters = [delimiter] if delimiter else set(",;\t|") - {filler}
    is_delimited = any(all(mark in row for row in stripped if row) for mark in other_delimiters)
    return filler if is_delimited else ""


def _is_single_quoted(lines: list[str], delimiter: str) -> bool:
    """Return whether apostrophes enclose cells. They must do so in several rows or even out the
    rows' widths, with none left open and no cell in double quotes."""
    mark = re.escape(delimiter)
    cell_start = rf"(?:^|(?<={mark})) *"
    quoted_cell = re.compile(rf"{cell_start}'(?:[^'\n]|'')*'(?= *(?:{mark}|$))")
    masked = [quoted_cell.sub("_", line) for line in lines]
    quoted_lines = sum(after != before for after, before in zip(masked, lines, strict=True))
    if not quoted_lines or any(re.search(rf"""{cell_start}['"]""", line) for line in masked):
        return False
    separator = " +" if delimiter == " " else mark

    def count_regular(rows: list[str]) -> int:
        """Return how many rows have the commonest number of cells."""
        return max(Counter(len(re.split(separator, row.strip(" \n"))) for row in rows).values())

    gain = count_regular(masked) - count_regular(lines)
    return gain > 0 or (gain == 0 and _LINES_PER_QUOTED_LINE * quoted_lines > len(lines))
