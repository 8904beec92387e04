"""The forest of a treatment's odds ratios in subgroups."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from logitkit import formatting
from logitkit.features.papers.record import list_subgroups
from logitkit.features.papers.subgroup_rows import (
    Subgroup,
    is_joint,
    name_arms,
    split_by_treatment,
    split_by_variable,
)
from logitkit.messages import option
from logitkit.model.analysis import Analysis
from logitkit.model.odds import Odds, format_odds, list_odds_ratios
from logitkit.output.plots import style
from logitkit.output.plots.forest import Line, write_column, write_names
from logitkit.output.plots.plot import Plot
from logitkit.output.plots.style import NotApplicable, text


def _list_subgroups(fit: Analysis) -> tuple[list[Line], list[Subgroup | None]]:
    """Return the lines, and the subgroup of each that is no heading."""
    labels, comparisons = fit.results.labels, split_by_treatment(list_subgroups(fit.results))
    lines, rows = list[Line](), list[Subgroup | None]()
    for own in (own for each in comparisons for own in split_by_variable(each)):
        name, odds = own[0].variable, own[0].odds
        compared = f": {odds.change.relabel(labels, odds.variable).label}" * bool(comparisons[1:])
        lines.append(Line(text(labels.get(name, name) + compared, 56), None, True))
        levels = (text(formatting.label_level(labels, name, row.level)) for row in own)
        lines += [
            Line(f"    {level}", Odds.of(row.odds), False)
            for level, row in zip(levels, own, strict=True)
        ]
        rows += [None, *own]
    return lines, rows


def size_subgroups(fit: Analysis) -> tuple[float, float]:
    """In inches, for every line to have room."""
    lines = _list_subgroups(fit)[0]
    return 8.6 + 0.075 * max((len(line.words) for line in lines), default=0), 1.7 + 0.26 * len(
        lines
    )


def subgroups(fit: Analysis, ax: Axes | None = None) -> Axes:
    """A forest of the treatment's odds ratio in each subgroup, beside its overall one."""
    (lines, rows), results = _list_subgroups(fit), fit.results
    if not (known := [row for row in rows if row]):
        raise NotApplicable(f"This plot needs a fit with {option('subgroups')}.")
    first, ax = known[0].odds, style.axes(ax, size_subgroups(fit))
    is_one = len({(row.odds.variable, row.odds.compared) for row in known}) == 1
    overall = [
        row for row in list_odds_ratios(fit.equation, results, 0)
        if is_one and (row.variable, row.compared, row.at) == (first.variable, first.compared, {})
    ]  # fmt: skip
    lines, rows = (
        [*(Line("Overall", row, True) for row in overall), *lines],
        [*[None] * len(overall), *rows],
    )
    drawn = [
        (y, line.odds) for y, line in enumerate(lines) if line.odds and line.odds.kind == "ratio"
    ]
    for y, row in drawn:
        middle, low, high = np.exp(np.clip(row.figures.with_limits, -30, 30))
        ax.hlines(y, low, high, color=style.colour(0))
        ax.plot(middle, y, "D" if y < len(overall) else "s", color=style.colour(0), markersize=5.5)
        if y < len(overall):
            ax.axvline(middle, color=style.colour(0), linewidth=0.6, linestyle="--", alpha=0.6)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log")
    style.mark_ratios(ax.xaxis, float(np.ptp(np.log(ax.get_xlim()))))
    write_names(ax, lines)
    offset = 10.0
    for k, heading in enumerate(name_arms(results, known[0])):
        counted = "N" if known[0].arms[k].events is None else "events/N"
        name = text(heading, 24) if is_one else ("Compared", "Reference")[k]
        cells = [
            row.arms[k].format(bool(results.sample.people)) if row and row.arms else ""
            for row in rows
        ]
        offset = write_column(ax, offset, f"{name}\n{counted}", cells)
    cells = [format_odds(line.odds, results.digits) for line in lines]
    offset = write_column(
        ax, offset, f"Odds ratio\n({formatting.format_percent(results.level)} CI)", cells
    )
    cells = [
        formatting.format_p(b.interaction.p) if b and not a else ""
        for a, b in pairwise([*rows, None])
    ]
    write_column(ax, offset, "p for\ninteraction", cells)
    return style.finish(
        ax,
        "",
        "Odds ratio"
        + f",\n{text(first.change.relabel(results.labels, first.variable).label, 44)}" * is_one,
        "",
        "Each p-value is over all the levels of the treatment." * is_joint(known),
    )


PLOTS = [
    Plot(
        subgroups,
        "Judge a difference between subgroups by its interaction's p-value.",
        size_subgroups,
    )
]
