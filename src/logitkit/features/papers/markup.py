"""A table for a paper as Markdown, LaTeX or Word, in which users' text stays text."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from logitkit.document import Grid, Section, make_printable
from logitkit.errors import InputError
from logitkit.files import PathLike
from logitkit.output.report.tables import format_csv


class Paper(NamedTuple):
    """CSV has the `records`, with every digit."""

    title: str
    grid: Grid
    footnote: str
    records: list[dict[str, Any]]

    @property
    def section(self) -> Section:
        """Return the table as a summary shows it."""
        return Section(self.title, [self.grid, self.footnote])


def choose_table_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise InputError(f"A table's name must end in .md, .csv, .tex or .docx, unlike {path}.")
    return suffix


def write_tables(tables: list[Paper], path: PathLike) -> str | bytes:
    """Return the content of a file with the tables in turn."""
    return _WRITERS[choose_table_format(path)](tables)


def _write_markdown(table: Paper) -> str:
    def text(cell: str) -> str:
        plain = re.sub(r"[\\`*_\[\]<>|&$~^#!]", r"\\\g<0>", make_printable(cell))
        return re.sub("^  ", "\u2003", plain)

    rule = [":--" if j < table.grid.words else "--:" for j in range(len(table.grid.head))]
    head, *rows = ([text(cell) for cell in row] for row in [table.grid.head, *table.grid.rows])
    lines = "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *rows])
    return f"{lines}\n{text(table.title)}. {text(table.footnote)}\n"


_TEX = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
_LATEX_WIDTH = 11  # centimetres of text, past which an interval goes under its estimate
# A table that is still too wide shrinks if graphicx is loaded, and otherwise shares both margins.
_FIT_TO_LINE = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
    r"\makebox[\linewidth]{\usebox0}"
)


def _write_latex(table: Paper) -> str:
    def text(cell: str) -> str:
        def escaped(sign: re.Match[str]) -> str:
            if sign[0] in _TEX:
                return rf"\text{_TEX[sign[0]]}{{}}"
            return f"{{{sign[0]}}}" if sign[0] in "[]*" else "\\" + sign[0]

        plain = re.sub(r"[\\~^<>|&%$#_{}\[\]*]", escaped, make_printable(cell))
        return re.sub("^  ", r"\\quad ", plain).replace("≥", r"$\geq$").replace("≤", r"$\leq$")

    def stack(cell: str, side: str) -> str:
        lines = r"\\".join(map(text, _break_heading(cell).split("\n")))
        return (
            rf"\begin{{tabular}}[{side}]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"
            if " (" in cell
            else lines
        )

    grid, words = table.grid, table.grid.words
    is_wide = sum(_measure_columns(grid)) > _LATEX_WIDTH
    head, *rows = (
        " & ".join(
            stack(cell, "t" if i else "b") if j >= words and (is_wide or not i) else text(cell)
            for j, cell in enumerate(row)
        )
        + r" \\"
        for i, row in enumerate([grid.head, *grid.rows])
    )
    columns = "l" * words + "r" * (len(grid.head) - words)
    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{text(table.title)}}}"]
    lines += [r"\footnotesize\setlength{\tabcolsep}{3pt}"] * is_wide
    lines += [
        rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
        r"\hline",
        head,
        r"\hline",
        *rows,
        r"\hline",
    ]
    lines += [
        r"\end{tabular}}",
        _FIT_TO_LINE,
        r"\par\smallskip\raggedright\footnotesize",
        text(table.footnote),
    ]
    return "\n".join([*lines, r"\end{table}", ""])


_MARGINS = 0.42  # of a cell in Word, in centimetres


def _write_word(tables: list[Paper]) -> bytes:
    """Each table has a page, which is turned if any needs that."""
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Cm, Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page, room = document.sections[0], 18.0
    if max(sum(_measure_columns(t.grid)) + _MARGINS * len(t.grid.head) for t in tables) > room:
        page.orientation, room = WD_ORIENT.LANDSCAPE, 24.9
        page.page_width, page.page_height = page.page_height, page.page_width
    page.left_margin = page.right_margin = Cm(1.5)
    font = document.styles["Normal"].font
    font.name, font.size = "Times New Roman", Pt(9.5)
    for k, table in enumerate(tables):
        _add_to_word(document, table, room, k > 0)
    document.save(content := io.BytesIO())
    return content.getvalue()


def _break_heading(name: str) -> str:
    """Return a heading with its part in brackets on a second line."""
    return make_printable(name).replace(" (", "\n(", 1)


def _measure_columns(grid: Grid) -> list[float]:
    """Return the widths of their text in centimetres, at 9.5 points. Only long names wrap."""
    widths = []
    for j, (name, *cells) in enumerate(zip(grid.head, *grid.rows, strict=True)):
        heading = max(len(word) for word in re.split(r"\s(?![^(]*\))", name))
        longest = min(max(map(len, cells)), 40 if j < grid.words else 99)
        widths.append(0.16 * max(longest + (j < grid.words), 1.15 * heading + 1))
    return widths


def _add_to_word(document: Any, table: Paper, room: float, is_new_page: bool) -> None:
    """With a rule above and below the head, which repeats on each page, and one at the foot."""
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Cm, Pt

    rows, widths = [table.grid.head, *table.grid.rows], _measure_columns(table.grid)
    stretch = min(max(room - _MARGINS * len(widths), 5) / sum(widths), 1.4)
    widths = [width * stretch + _MARGINS for width in widths]
    size = Pt(max(int(19 * min(stretch, 1)), 12) / 2)
    title = document.add_paragraph()
    title.add_run(make_printable(table.title)).bold = True
    title.paragraph_format.page_break_before = is_new_page
    made = document.add_table(len(rows), len(widths))
    made.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    for column, width in zip(made.columns, widths, strict=True):
        column.width = Cm(width)
    for i, (row, texts) in enumerate(zip(made.rows, rows, strict=True)):
        for j, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            cell.width, paragraph, is_words = (
                Cm(widths[j]),
                cell.paragraphs[0],
                j < table.grid.words,
            )
            shown = make_printable(text.removeprefix("  ")) if i else _break_heading(text)
            run = paragraph.add_run(shown if is_words or not i else shown.replace("-", "−"))
            run.bold, run.font.size = not i, size
            paragraph.alignment = WD_ALIGN_PARAGRAPH.LEFT if is_words else WD_ALIGN_PARAGRAPH.RIGHT
            paragraph.paragraph_format.space_after = Pt(2)
            paragraph.paragraph_format.left_indent = Cm(0.3 * text.startswith("  "))
            borders = OxmlElement("w:tcBorders")
            for side in ["top"] * (not i) + ["bottom"] * (i in (0, len(rows) - 1)):
                borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
            cell._tc.get_or_add_tcPr().append(borders)
    note = document.add_paragraph()
    note.add_run(make_printable(table.footnote)).font.size = Pt(8)
    note.paragraph_format.space_before = Pt(4)


def _write_csv(tables: list[Paper]) -> bytes:
    """The tables' records follow one another, under all their columns."""
    import pyarrow as pa

    records = [record for table in tables for record in table.records]
    names = dict.fromkeys(name for record in records for name in record)
    return format_csv(pa.table({name: [each.get(name) for each in records] for name in names}))


_WRITERS: dict[str, Callable[[list[Paper]], str | bytes]] = {
    ".md": lambda tables: "\n".join(map(_write_markdown, tables)),
    ".tex": lambda tables: "\n".join(map(_write_latex, tables)),
    ".docx": _write_word,
    ".csv": _write_csv,
}
