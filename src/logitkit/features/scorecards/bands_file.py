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

COLUMNS = ("variable", "band", "from", "value")


def read_bands(source: Any, subjects: Collection[str]) -> dict[str, list[BandRow]]:
    """Return the rows of each variable, which must be one of the `subjects` of bins()."""
    bands: dict[str, list[BandRow]] = {}
    title = Path(source).name if is_path(source) else "the table of bands"
    with open_data(source, {}, Reading(), Expected(COLUMNS, every=False), False) as (table, read):
        if lacking := [name for name in COLUMNS if name not in table.names]:
            raise InputError(
                f"The header of {title} lacks {format_list(map(quote, lacking))}. Start from the "
                "bands that a "
                "model exports, and keep their header."
            )
        for part in read().each(lambda part: part):
            cells = zip(*(_read_texts(part.columns[name]) for name in COLUMNS), strict=True)
            for line, (name, band, start, value) in zip(part.lines, cells, strict=True):
                place = f"{title}, at {format_location(part.place, line)}"
                row = BandRow(
                    place,
                    band.removesuffix(".0"),
                    start.replace(",", ".") if table.semicolons else start,
                    value,
                )
                if not any([name, band, start, value]):
                    continue
                if name not in subjects:
                    raise row.refuse(
                        f"{quote(name)} is in no bins() of the formula. Add it there, or remove "
                        "its rows"
                    )
                if not band or (start and value):
                    raise row.refuse(
                        "the row needs a band, and may have a from or a value, not both"
                    )
                bands.setdefault(name, []).append(row)
    return bands


def _read_texts(cells: Cells) -> list[str]:
    """Return the cells as they were typed, less the apostrophe that keeps one from running."""
    codes, words = cells.distinct()
    texts = [word.strip() for word in words.to_pylist()]
    if cells.kind == "date":
        texts = [text and write_date(float(text)) for text in texts]
    elif cells.text is None and cells.numbers is not None:
        texts = [text and format_level(float(text)) for text in texts]
    return [
        text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text
        for text in map(texts.__getitem__, codes)
    ]
