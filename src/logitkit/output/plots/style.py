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
# The shapes of points, which tell series apart without their colours.
MARKERS = "o^sDvPX*p<>"
# The patterns of lines, which do the same.
DASHES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
# The colour of notes, and of anything else that is not data.
GREY = "#666666"
# The keywords for a faint dotted line to read a plot against, such as that at an odds ratio of 1.
GUIDE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
# The width and the height of a figure, in inches.
SIZE = (6.4, 5.0)

# The most characters in a line of a note.
_NOTE_WIDTH = 76
# The height of that line, in points.
_NOTE_LINE_HEIGHT = 11.5
# A legend with more entries than this goes to the right of the plot.
_MOST_ENTRIES_IN_A_ROW = 4
# Such a legend gets another column for every this many entries.
_ENTRIES_PER_COLUMN = 22


class NotApplicable(InputError):
    """This fit has nothing for the plot to show."""


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """Return the caller's axes, or else those of a new pyplot figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def text(words: str, longest: int = 40) -> str:
    """Return the user's text as matplotlib must be given it, cut in the middle if it is too long.

    A dollar sign would start mathematics, and a leading underscore would hide a legend's entry.
    """
    words = "".join(character if character.isprintable() else " " for character in words)
    if len(words) > longest:
        half = longest // 2
        words = f"{words[:half]}…{words[1 - half :]}"
    if words.startswith("_"):
        words = f" {words}"
    return words.replace("$", r"\$")


def colour(k: int) -> str:
    """Return the colour of the k-th series, counting from 0."""
    return COLOURS[k % len(COLOURS)]


def dots(k: int) -> dict[str, Any]:
    """Return matplotlib's keywords for the points of the k-th series."""
    return {"color": colour(k), "marker": MARKERS[k % len(MARKERS)]}


def line(k: int) -> dict[str, Any]:
    """Return matplotlib's keywords for the line of the k-th series."""
    return {"color": colour(k), "linestyle": DASHES[k % len(DASHES)]}


def finish(ax: Axes, title: str, x: str, y: str, note: str = "", legend: str | None = None) -> Axes:
    """Add a plot's words, and return its axes.

    Args:
        ax: The axes, with the data already drawn.
        title: The plot's title.
        x: The label of the horizontal axis.
        y: The label of the vertical axis.
        note: Small print to go under the title, in up to three lines.
        legend: The legend's title; "" for a legend with no title, and None for no legend.
    """
    lines = textwrap.wrap(note, _NOTE_WIDTH, max_lines=3, placeholder=" …")
    ax.set_title(title, loc="left", fontsize=12, pad=8 + _NOTE_LINE_HEIGHT * len(lines))
    ax.annotate(
        "\n".join(lines),
        xy=(0, 1),
        xytext=(0, 5),
        xycoords="axes fraction",
        textcoords="offset points",
        fontsize=8.5,
        color=GREY,
        va="bottom",
        in_layout=False,  # the title's padding has made room for it
    )
    ax.set_xlabel(x)
    ax.set_ylabel(y)
    ax.spines[["top", "right"]].set_visible(False)
    if legend is not None:
        _add_legend(ax, legend)
    cover_all(ax)
    return ax


def _add_legend(ax: Axes, title: str) -> None:
    """Add a legend, if anything has a label. One that is inside the plot has a frame."""
    _, labels = ax.get_legend_handles_labels()
    if not labels:
        return
    placing: dict[str, Any] = {}
    if len(labels) > _MOST_ENTRIES_IN_A_ROW:
        columns = 1 + len(labels) // _ENTRIES_PER_COLUMN
        placing = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": columns}
    elif title:  # It is of the classes of points, and goes under the plot so as to hide none.
        placing = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, -0.13),
            "ncols": len(labels),
            "markerscale": 1.4,
        }
    is_inside = not placing
    ax.legend(title=title or None, fontsize=9, title_fontsize=9, frameon=is_inside, **placing)


def cover_all(ax: Axes) -> None:
    """Find a font for any text that the usual one cannot draw."""
    for item in ax.findobj(Text):
        if not item.get_text().isascii():
            cover(item)


def mark_ratios(axis: Axis, extent: float) -> None:
    """Put plain numbers on a logarithmic axis, where `extent` is log(highest / lowest).

    The wider the axis, the fewer ticks each power of ten gets.
    """
    if extent < 0.9:  # within a factor of about 2.5, the axis is nearly linear
        axis.set_major_locator(MaxNLocator(6))
    elif extent < 1.8:  # a factor of about 6
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7), numticks=7))
    elif extent < 4.4:  # a factor of about 80
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=7))
    else:
        axis.set_major_locator(LogLocator(subs=(1,), numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
