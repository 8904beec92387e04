"""What all the plots share: colours, markers, fonts, and users' text kept as text."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from logitkit.errors import InputError
from logitkit.output.plots.fonts import cover

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
MARKERS = "o^sDvPX*p<>"
DASHES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
GREY = "#666666"
SIZE = (6.4, 5.0)


class NotApplicable(InputError):
    """This fit has nothing for the plot to show."""


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def text(words: str, longest: int = 40) -> str:
    """A dollar sign would start mathematics, and a leading underscore would hide a label."""
    words = "".join(c if c.isprintable() else " " for c in words)
    words = (
        words if len(words) <= longest else f"{words[: longest // 2]}…{words[1 - longest // 2 :]}"
    )
    return (" " if words.startswith("_") else "") + words.replace("$", r"\$")


def colour(k: int) -> str:
    return COLOURS[k % len(COLOURS)]


def dots(k: int) -> dict[str, Any]:
    return {"color": colour(k), "marker": MARKERS[k % len(MARKERS)]}


def line(k: int) -> dict[str, Any]:
    return {"color": colour(k), "linestyle": DASHES[k % len(DASHES)]}


def finish(ax: Axes, title: str, x: str, y: str, note: str = "", legend: str | None = None) -> Axes:
    """`note` goes under the title. A legend is drawn if `legend` is a title for it, or empty."""
    lines = textwrap.wrap(note, 76, max_lines=3, placeholder=" …")
    ax.set_title(title, loc="left", fontsize=12, pad=8 + 11.5 * len(lines))
    look: dict[str, Any] = {"fontsize": 8.5, "color": GREY, "va": "bottom", "in_layout": False}
    ax.annotate("\n".join(lines), (0, 1), (0, 5), "axes fraction", "offset points", **look)
    ax.set_xlabel(x)
    ax.set_ylabel(y)
    ax.spines[["top", "right"]].set_visible(False)
    if legend is not None and (count := len(ax.get_legend_handles_labels()[1])):
        place: dict[str, Any] = {}
        if count > 4:
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + count // 22}
        elif legend:  # the classes of points, any of which it might hide
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": count}
            place["markerscale"] = 1.4
        ax.legend(title=legend or None, fontsize=9, title_fontsize=9, frameon=not place, **place)
    cover_all(ax)
    return ax


def cover_all(ax: Axes) -> None:
    """Find a font for any text that the usual one cannot draw."""
    for item in ax.findobj(Text):
        if not item.get_text().isascii():
            cover(item)


def mark_ratios(axis: Axis, extent: float) -> None:
    """Put plain numbers on a log axis that spans this many natural logs."""
    subs = (1, 1.5, 2, 3, 5, 7) if extent < 1.8 else (1, 2, 5) if extent < 4.4 else (1,)
    axis.set_major_locator(MaxNLocator(6) if extent < 0.9 else LogLocator(subs=subs, numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
