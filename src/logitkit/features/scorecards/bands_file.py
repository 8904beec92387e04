"""Read the file of bands that an analyst edited."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from logitkit.errors import InputError, format_list, quote
from logitkit.features.scorecards.given_bands import BandRow
from logitkit.options import Reading
from logitkit.tables.io.cells import Cells, format_level, format_location
from logitkit.tables.io.dates import write_date
from logitkit.tables.io.layout import Expected
from logitkit.tables.loading import is_path, open_data

# The columns that are read. The file may have others, such as each band's event rate.
COLUMNS = ("variable", "band", "from", "value")

# A spreadsheet would take a cell that starts with =, +, − or @ for a formula, unless an apostrophe
# comes first.
_ESCAPED_STARTS = ("'=", "'+", "'-", "'@")


def read_bands(source: Any, subjects: Collection[str]) -> dict[str, list[BandRow]]:
    """Return the rows of each variable, from a file or a table of bands. Blank rows are skipped.

    `subjects` has what is in bins() in the formula. A row for anything else is an error.
    """
    bands: dict[str, list[BandRow]] = {}
    title = Path(source).name if is_path(source) else "the table of bands"
    expected = Expected(COLUMNS, every=False)
    with open_data(source, {}, Reading(), expected, whole=False) as (table, read_parts):
        if lacking := [name for name in COLUMNS if name not in table.names]:
            raise InputError(
                f"The header of {title} lacks {format_list(map(quote, lacking))}. Start from the "
                "bands that a model exports, and keep their header."
            )
        for part in read_parts().each(lambda part: part):
            cells = zip(*(_read_texts(part.columns[name]) for name in COLUMNS), strict=True)
            for line, (variable, band, start, value) in zip(part.lines, cells, strict=True):
                if not any([variable, band, start, value]):
                    continue
                if table.semicolons:  # such a file has decimal commas
                    start = start.replace(",", ".")
                row = BandRow(
                    place=f"{title}, at {format_location(part.place, line)}",
                    band=band.removesuffix(".0"),  # so that 2 and 2.0 are the same band
                    start=start,
                    value=value,
                )
                if variable not in subjects:
                    raise row.refuse(
                        f"{quote(variable)} is in no bins() of the formula. Add it there, or "
                        "remove its rows"
                    )
                if not band or (start and value):
                    raise row.refuse(
                        "the row needs a band, and may have a from or a value, not both"
                    )
                bands.setdefault(variable, []).append(row)
    return bands


def _read_texts(cells: Cells) -> list[str]:
    """Return the text of each cell, without any apostrophe that escapes it for a spreadsheet.

    A column that was stored as dates or as numbers is written out as text. Blank cells stay blank.
    """
    codes, words = cells.distinct()
    texts = [word.strip() for word in words.to_pylist()]
    if cells.kind == "date":
        texts = [write_date(float(text)) if text else "" for text in texts]
    elif cells.text is None and cells.numbers is not None:
        texts = [format_level(float(text)) if text else "" for text in texts]
    texts = [text[1:] if text.startswith(_ESCAPED_STARTS) else text for text in texts]
    return [texts[code] for code in codes]
