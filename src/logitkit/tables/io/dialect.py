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

_WIDE_GAP = re.compile(r"  +")
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]++|"")*+"(?![^,;\t| \n])')  # a whole cell
_ROW = re.compile(rf'(?=[\s\S])(?:[^"\n]++|{_QUOTED.pattern}|")*+\n?')
csv.field_size_limit(max(csv.field_size_limit(), limits.CELL))


@dataclass(frozen=True)
class Dialect:
    """`quote` is empty if nothing is quoted, and `filler` if nothing pads the ends of lines.

    `padded` has spaces before opening quotes. `aligned` has two or more spaces between cells.
    """

    delimiter: str
    quote: str
    filler: str
    padded: bool
    aligned: bool
    place: str

    def rows(self, text: str, line: int) -> Iterator[tuple[int, Row]]:
        """Yield the line that each row starts on, and the row. A blank line has no cells."""
        if self.filler:
            text = re.sub(
                rf"(?<!{self.filler}){self.filler}+(?=\r?$)", "", text, flags=re.MULTILINE
            )
        lines, spaced = io.StringIO(text, newline="").readlines(), self.delimiter == " "
        if spaced:
            lines = [each.strip() + "\n" for each in lines]
            lines = [_WIDE_GAP.sub("\t", each) for each in lines] if self.aligned else lines
        reader = csv.reader(
            lines,
            delimiter="\t" if self.aligned else self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            quotechar=self.quote or None,
            skipinitialspace=spaced or self.padded,
        )
        done = 0
        try:
            for row in reader:
                spanned = lines[done : reader.line_num]
                if len(spanned) > 1 and len(row) > 2:
                    whole_rows = [each.count(self.delimiter) == len(row) - 1 for each in spanned]
                    if all(whole_rows):  # two stray quotes have swallowed the rows between them
                        raise self.unclosed(line + done)
                yield line + done, row
                done = reader.line_num
        except csv.Error:
            raise InputError(
                f"A cell at {format_location(self.place, line + done)} is over the limit of "
                f"{limits.CELL:,} characters. Shorten it, or close its quote."
            ) from None

    def unclosed(self, line: int) -> InputError:
        return InputError(
            f"A quote opens at {format_location(self.place, line)} and is not closed. Close or "
            f"remove it, or give {option('quotes', False)} if quotes in this file are ordinary "
            "characters."
        )

    def whole_rows(self, data: bytes) -> tuple[int, int]:
        """Return where the last whole row ends, and where an unclosed quote opens (or −1)."""
        end, opening = data.rfind(b"\n") + 1, -1
        if not self.quote or self.quote.encode() not in data:
            return end, opening
        mark = re.escape(self.delimiter.encode())
        before = rb"[^%s\n\r%s]" % (mark, b" " if self.padded else b"")
        after = rb"[%s%s\r\n]" % (mark, self.filler.encode())
        pattern = rb'(?:[^"]++|(?<=%s)"|"(?:[^"\n]++|"")*+"|"(?:[^"]++|"")*+"(?= *%s))*+'
        scan = re.compile(pattern.replace(b'"', self.quote.encode()) % (before, after))
        while (match := scan.match(data, 0, end)) and match.end() < end:
            opening = max(opening, match.end())
            end = data.rfind(b"\n", 0, match.end()) + 1
        return end, opening


def split_rows(text: str) -> Iterator[str]:
    """Yield the lines, with those that a quoted cell runs over kept together."""
    return (match[0] for match in _ROW.finditer(text))


def find_dialect(lines: list[str], declared: str | None, file: File) -> Dialect:
    """Return the dialect of the first rows. `declared` is the delimiter in a sep= line."""
    given, live = file.options.delimiter, [line for line in lines if line.strip()]
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given) or declared
    if delimiter is None and live and [clean_name(live[0]).strip('"')] == [*file.expected.needed]:
        delimiter = "\x1f"  # the header is the one name needed, so no cell is to be split
    live = [_QUOTED.sub('"_"', line) for line in live]  # what is quoted separates nothing
    filler = _find_filler(live, delimiter)
    live = [line.rstrip("\n").rstrip(filler) + "\n" for line in live]
    body = live[len(live) // 2 :]
    if delimiter is None:
        delimiter = _sniff_delimiter(live) or ","
        if 2 * sum(delimiter in line for line in body) < len(body):  # it was that of some notes
            delimiter = _sniff_delimiter(body) or delimiter
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(
            f"{option('delimiter')} must be one character, tab or space, not {delimiter!r}."
        )
    gaps = {len(_WIDE_GAP.findall(line.strip())) for line in body}
    words = {len(line.split()) for line in body}
    aligned = delimiter == " " and len(gaps) == 1 and gaps != {0} and len(words) > 1
    text, mark = "".join(live), re.escape(delimiter)
    quote = '"' if file.expected.apostrophes or not _is_single_quoted(live, delimiter) else "'"
    padded = re.search(rf"(?:^|{mark}) +{quote}", text, re.MULTILINE) is not None
    return Dialect(delimiter, quote * file.options.quotes, filler, padded, aligned, file.place)


def _sniff_delimiter(lines: list[str]) -> str | None:
    import clevercsv

    sample = "".join(line[:1000].rstrip("\n") + "\n" for line in lines[:30]).replace("\0", "")
    dialect = clevercsv.Sniffer().detect(sample, delimiters=list(",;\t| ")) if lines else None
    return dialect.delimiter if dialect else None


def _find_filler(lines: list[str], delimiter: str | None) -> str:
    """Return the character that pads the ends of lines, or "". A spreadsheet that took each whole
    row for one cell pads it with a delimiter of its own."""
    rows = [line.rstrip("\n") for line in lines]
    for filler in {row[-1] for row in rows[:1]} & set(",;\t") - {delimiter}:
        bare = [row.rstrip(filler) for row in rows]
        others = [delimiter] if delimiter else set(",;\t|") - {filler}
        if filler not in bare[0] and any(
            all(mark in row for row in bare if row) for mark in others
        ):
            return filler if all(row.endswith(filler) or filler in row for row in rows) else ""
    return ""


def _is_single_quoted(lines: list[str], delimiter: str) -> bool:
    """Return whether apostrophes enclose cells. They must do so in several rows or even out the
    rows' widths, with none left open and no cell in double quotes."""
    mark = re.escape(delimiter)
    start = rf"(?:^|(?<={mark})) *"
    closed = re.compile(rf"{start}'(?:[^'\n]|'')*'(?= *(?:{mark}|$))")
    bare = [closed.sub("_", line) for line in lines]
    changed = sum(map(str.__ne__, bare, lines))
    if not changed or any(re.search(rf"""{start}['"]""", line) for line in bare):
        return False
    with_them, without = (
        max(
            Counter(
                len(re.split(" +" if delimiter == " " else mark, row.strip(" \n"))) for row in rows
            ).values()
        )
        for rows in (bare, lines)
    )
    return with_them > without or (with_them == without and 20 * changed > len(lines))
