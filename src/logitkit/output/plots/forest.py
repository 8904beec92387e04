"""The odds ratios as a forest, with their figures beside it."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from logitkit import formatting
from logitkit.model.analysis import Analysis
from logitkit.model.odds import Odds, format_odds, list_odds_ratios, outline
from logitkit.output.plots import style
from logitkit.output.plots.fonts import cover
from logitkit.output.plots.style import NotApplicable, text

RATIOS = 25  # in a forest


class Line(NamedTuple):
    words: str
    odds: Odds | None
    is_heading: bool


def size(fit: Analysis) -> tuple[float, float]:
    """In inches, for every line to have room."""
    lines = _list_lines(fit)[0]
    longest = max((len(line.words) for line in lines), default=0)
    return 5.4 + 0.07 * max(longest, 14), 1.7 + 0.25 * len(lines) + 0.5 * fit.equation.by_class


def _list_lines(fit: Analysis) -> tuple[list[Line], int]:
    """Those of the strongest ratios, and the count of all the ratios."""
    equation, results = fit.equation, fit.results
    rows = [
        row
        for c in equation.compared
        for row in list_odds_ratios(equation, results, c, 40 * RATIOS)
        if row.kind in ("ratio", "held") or (row.kind == "reference" and not c)
    ]
    ratios = [k for k, row in enumerate(rows) if row.kind != "reference"]
    kept = set(sorted(ratios, key=lambda k: -rows[k].strength)[:RATIOS])
    names = list(dict.fromkeys(rows[k].variable for k in sorted(kept)))
    shown = [
        row
        for k, row in enumerate(rows)
        if k in kept or (row.kind == "reference" and row.variable in names)
    ]
    shown.sort(key=lambda row: names.index(row.variable))
    lines = [
        Line("    " * (not is_heading) + text(words, 56), row, is_heading)
        for words, row, is_heading in outline(shown, results.labels)
    ]
    return lines, max(len(ratios), (len(results.coefficients.terms) - 1) * equation.design.plain)


def odds(fit: Analysis, ax: Axes | None = None) -> Axes:
    """A forest of odds ratios with their intervals, under each variable's reference level."""
    (lines, count), equation, results = _list_lines(fit), fit.equation, fit.results
    drawn = [
        (y, line.odds.predictor, line.odds)
        for y, line in enumerate(lines)
        if line.odds and line.odds.kind == "ratio"
    ]
    if not drawn:
        raise NotApplicable("The model has no terms but the intercept.")
    ax, logs = style.axes(ax, size(fit)), np.array([r.figures.with_limits for *_, r in drawn])
    extent = np.nanmax(logs, initial=0) - np.nanmin(logs, initial=0)
    scale = np.exp if extent < 25 else np.asarray
    places, classes = np.array([each[:2] for each in drawn]).T
    for c in np.unique(classes).tolist():
        (middle, low, high) = scale(logs[classes == c]).T
        at = places[classes == c]
        k = (c + 1) * equation.by_class
        ax.hlines(at, low, high, color=style.colour(k))
        ax.plot(
            middle,
            at,
            linestyle="",
            markersize=5,
            label=text(equation.classes[c + 1]),
            **style.dots(k),
        )
    references = [y for y, line in enumerate(lines) if line.odds and line.odds.kind != "ratio"]
    ax.plot(
        scale(np.zeros(len(references))),
        references,
        "o",
        color=style.GREY,
        mfc="white",
        ms=5,
        zorder=3,
    )
    ax.axvline(float(scale(0)), color=style.GREY, linewidth=0.8, linestyle=":")
    if scale is np.exp:
        ax.set_xscale("log")
        style.mark_ratios(ax.xaxis, extent)
    write_names(ax, lines)
    head = (
        f"OR ({formatting.format_percent(results.level)} CI)"
        if results.uncertainty.errors
        else "OR"
    )
    write_column(ax, 8, head, [format_odds(line.odds, results.digits) for line in lines])
    target = equation.outcome.target.name
    name = text(results.labels.get(target, target))
    event = formatting.label_level(results.labels, target, equation.classes[1])
    note = (
        f"Of a higher {name}."
        if equation.ordinal
        else f"Of {name} = {text(event)}." * (not equation.by_class)
    )
    note += f" The {len(drawn)} strongest of {count:,}." * (
        len(drawn) + len(results.restrictions.held) < count
    )
    label = "Odds ratio (log scale)" if scale is np.exp else "Log of the odds ratio"
    legend = f"Against {text(equation.classes[0])}" if equation.by_class else None
    return style.finish(ax, "Odds ratios", label, "", note, legend)


def write_names(ax: Axes, lines: list[Line]) -> None:
    ax.set_ylim(len(lines) - 0.4, -0.6)
    ax.set_yticks(range(len(lines)), [line.words for line in lines], fontsize=9, ha="left")
    ticks = ax.get_yticklabels()
    for tick, line in zip(ticks, lines, strict=True):
        tick.set_fontweight("bold" if line.is_heading else "normal")
        if not line.words.isascii():
            cover(tick)
    widest = max(tick.get_window_extent().width for tick in ticks) * 72 / ax.figure.dpi
    ax.tick_params(axis="y", length=0, pad=widest + 8)
    ax.spines["left"].set_visible(False)


def write_column(ax: Axes, offset: float, head: str, cells: list[str]) -> float:
    """Write figures so many points to the right of the forest. Return where the next may start."""
    place, look = (
        (ax.get_yaxis_transform(), "offset points"),
        dict[str, Any](fontsize=9, annotation_clip=False),
    )
    written = [
        ax.annotate(head, (1, -0.7), (offset, 0), *place, va="bottom", fontweight="bold", **look)
    ]
    written += [
        ax.annotate(cell, (1, y), (offset, 0), *place, va="center", **look)
        for y, cell in enumerate(cells)
    ]
    style.cover_all(ax)
    return (
        offset + 14 + max(each.get_window_extent().width for each in written) * 72 / ax.figure.dpi
    )
