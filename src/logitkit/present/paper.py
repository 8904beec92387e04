"""The odds-ratio table of a paper, in Markdown, CSV or LaTeX."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from logitkit.design.terms import term_label
from logitkit.design.variables import Category
from logitkit.errors import InputError
from logitkit.files import PathLike
from logitkit.model.equation import Equation
from logitkit.model.results import Results, finite
from logitkit.present import figures, findings
from logitkit.present.document import Grid, printable


def odds_records(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """A record for each term and each reference level, class by class."""
    return [
        record
        for c in range(len(equation.coefficients))
        for record in _records(equation, results, c)
    ]


@np.errstate(over="ignore")
def _records(equation: Equation, results: Results, c: int) -> Iterator[dict[str, Any]]:
    design, table = equation.design, results.coefficients
    at = {name: j for j, name in enumerate(table.terms)}
    tested = {test.term: test.p for test in results.tests or []}
    totals = np.array(results.metrics.confusion).sum(axis=1) if results.metrics else None
    for k, term in enumerate(design.terms):
        variable = design.variables[term[0].variable]
        names, levels = design.names[design.starts[k] : design.starts[k + 1]], None
        if len(term) == 1 and isinstance(variable, Category):
            names, levels = ["", *names][1 - term[0].skip :], variable.levels
        first = design.terms_with[variable.name][0] == k and len(term) == 1
        whole = totals if len(term) == 1 and term[0].kind != "gap" else None
        by_level = np.array(results.counts[variable.name]) if levels and results.counts else None
        for i, name in enumerate(names):
            counts = whole if by_level is None else by_level[:, i]
            cells = [
                v[c, at[name]] if name in at else np.nan
                for v in (table.estimate, table.low, table.high, table.p)
            ]
            yield ({"class": equation.classes[c + 1]} if equation.by_class else {}) | {
                "variable": term_label(term),
                "level": levels[i] if levels else name if len(names) > 1 else "",
                "rows": None if counts is None else float(counts.sum()),
                "events": None if counts is None or equation.ordinal else float(counts[c + 1]),
                "odds_ratio": finite(np.exp(cells[0])) if name else 1.0,
                "ci_low": finite(np.exp(cells[1])),
                "ci_high": finite(np.exp(cells[2])),
                "p": finite(cells[3]),
                "variable_p": tested.get(variable.name) if first and not i else None,
                "note": "reference" if not name else "" if name in at else "aliased",
            }


def _grid(records: list[dict[str, Any]], level: float) -> Grid:
    @np.errstate(divide="ignore")
    def ratio(value: float | None) -> str:
        return "" if value is None else figures.odds_ratio(np.log(value))

    rows, last = [], None
    for record in records:
        group = (record.get("class", ""), record["variable"])
        counts = ["" if record[k] is None else figures.count(record[k]) for k in ("rows", "events")]
        odds = {"reference": "1 (reference)", "aliased": "aliased"}.get(record["note"])
        rows.append([
            record["variable"] if group != last else "", record["level"], group[0], *counts,
            odds or ratio(record["odds_ratio"]),
            figures.between(ratio(record["ci_low"]), ratio(record["ci_high"])),
            figures.p_value(record["p"]), figures.p_value(record["variable_p"]),
        ])  # fmt: skip
        last = group
    interval = f"{figures.percent(level)} CI"
    head = [
        "Variable",
        "Level",
        "Class",
        "N",
        "Events",
        "Odds ratio",
        interval,
        "p",
        "p (variable)",
    ]
    return Grid(head, rows).without_blanks()


def _footnote(equation: Equation, results: Results) -> str:
    profiled = results.coefficients.profiled
    kind = "profile likelihood" if profiled.all() else "Wald"
    kind += (
        ", but profile likelihood for separated terms"
        if profiled.any() and not profiled.all()
        else ""
    )
    said = [
        *findings.warnings(equation, results),
        f"Ratios of {findings.event(equation)}, for one unit of a number.",
        *findings.direction(equation),
    ]
    said += [findings.method(results), f"Intervals: {kind}." if results.errors else ""]
    if not equation.design.intercept:
        said.append("There is no intercept, so levels without a reference show odds, not ratios.")
    if results.tests:
        said.append(f"p (variable): {results.tests[0].test} test of all the variable's terms.")
    return " ".join(filter(None, said))


def _markdown(grid: Grid, footnote: str) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~^#!]", r"\\\g<0>", printable(cell))

    rule = [":--" if name in ("Variable", "Level", "Class") else "--:" for name in grid.head]
    head, *rows = ([text(cell) for cell in row] for row in [grid.head, *grid.rows])
    return (
        "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *rows]) + f"\n{text(footnote)}\n"
    )


_TEX = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}


def _latex(grid: Grid, footnote: str) -> str:
    def text(cell: str) -> str:
        def escaped(sign: re.Match[str]) -> str:
            if sign[0] in _TEX:
                return rf"\text{_TEX[sign[0]]}{{}}"
            return f"{{{sign[0]}}}" if sign[0] in "[]*" else "\\" + sign[0]

        return re.sub(r"[\\~^<>|&%$#_{}\[\]*]", escaped, printable(cell))

    columns = "".join("l" if name in ("Variable", "Level", "Class") else "r" for name in grid.head)
    head, *rows = (" & ".join(map(text, row)) + r" \\" for row in [grid.head, *grid.rows])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(footnote)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    lines += [r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


_WRITERS: dict[str, Callable[[Grid, str], str] | None] = {
    ".md": _markdown,
    ".tex": _latex,
    ".csv": None,
}


def table_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise InputError(f"The name of a --table must end in .md, .csv or .tex, unlike {path}.")
    return suffix


def paper_table(equation: Equation, results: Results, suffix: str) -> str | bytes:
    """CSV has every digit, and no footnote."""
    records = odds_records(equation, results)
    if not records:
        raise InputError("A model with only an intercept has no odds ratios for a --table.")
    if writer := _WRITERS[suffix]:
        return writer(_grid(records, results.level), _footnote(equation, results))
    import pyarrow as pa

    from logitkit.tables.writing import csv_header, csv_rows

    table = pa.Table.from_pylist(records)
    return csv_header(table.column_names) + bytes(csv_rows(table))
