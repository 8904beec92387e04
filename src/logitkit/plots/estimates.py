"""The estimates themselves: as odds ratios, and along a penalty's path."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from logitkit.inference.distributions import quantile
from logitkit.model.analysis import Analysis, Path
from logitkit.plots import style
from logitkit.plots.style import NotApplicable, text

TERMS = 25  # in a forest


def odds(fit: Analysis, ax: Axes | None = None) -> Axes:
    """A forest of odds ratios with their intervals."""
    table, equation, first = (
        fit.results.coefficients,
        fit.equation,
        int(fit.equation.design.intercept and "Intercept" in fit.results.coefficients.terms[:1]),
    )
    sizes = np.abs(table.estimate / np.where(table.se > 0, table.se, 1)).max(axis=0)
    most = max(TERMS * 2 // (len(table.estimate) + 1), 5)
    shown = np.sort(np.argsort(-sizes[first:], kind="stable")[:most]) + first
    if not len(shown):
        raise NotApplicable("The model has no terms but the intercept.")
    ax, figures = style.axes(ax), np.array([table.estimate, table.low, table.high])[:, :, shown]
    extent = np.nanmax(figures, initial=0) - np.nanmin(figures, initial=0)
    as_ratios = extent < 25
    for c, (middle, low, high) in enumerate(
        (np.exp(figures) if as_ratios else figures).swapaxes(0, 1)
    ):
        k, at = (
            c + 1 if equation.by_class else 0,
            np.arange(len(shown)) + 0.6 * ((c + 0.5) / len(table.estimate) - 0.5),
        )
        ax.hlines(at, low, high, color=style.colour(k))
        ax.plot(
            middle,
            at,
            linestyle="",
            markersize=5,
            label=text(equation.classes[c + 1]),
            **style.dots(k),
        )
    ax.axvline(int(as_ratios), color=style.GREY, linewidth=0.8, linestyle=":")
    if as_ratios:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(
            MaxNLocator(6) if extent < 2 else LogLocator(subs=(1, 2, 5) if extent < 6 else (1,))
        )
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_yticks(range(len(shown)), [text(table.terms[j], 32) for j in shown], fontsize=9)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    count = len(sizes) - first
    note = f"The {len(shown)} strongest of {count:,} terms. " if len(shown) < count else ""
    note += f"With {100 * fit.results.level:g}% intervals." if fit.results.errors else ""
    note += f" Of a higher {text(equation.outcome.target.name)}." * equation.ordinal
    label = (
        "Odds ratio for one unit (log scale)" if as_ratios else "Log of the odds ratio for one unit"
    )
    legend = f"Against {text(equation.classes[0])}" if equation.by_class else None
    return style.finish(ax, "Odds ratios", label, "", note, legend)


def intercepts(fit: Analysis, ax: Axes | None = None) -> Axes:
    """Each group's intercept in a mixed model, with its interval, from the lowest up."""
    groups, level = fit.equation.intercepts, fit.results.level
    if groups is None or not groups.se.any():
        raise NotApplicable("This plot needs a mixed model whose groups differ.")
    order = np.argsort(groups.estimate, kind="stable")
    ranks = np.unique(np.linspace(0, len(order) - 1, 300).round().astype(int))
    ax, shown, few = style.axes(ax), order[ranks], len(order) <= 40
    middle, margin = groups.estimate[shown], quantile(level) * groups.se[shown]
    width, alpha = (1.2, 1) if few else (0.6, 0.4)
    ax.hlines(ranks + 1, middle - margin, middle + margin, style.colour(0), lw=width, alpha=alpha)
    ax.plot(middle, ranks + 1, linestyle="", markersize=4 if few else 1.5, **style.dots(0))
    ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    if few:
        ax.set_yticks(ranks + 1, [text(groups.ids[k], 24) for k in shown], fontsize=8)
    note = f"With {100 * level:g}% intervals. Small groups are drawn towards the mean."
    note += f" Showing {len(shown)} of {len(order):,}." * (len(shown) < len(order))
    name = text(fit.equation.sampling.group_name)
    x, y = "Log-odds, from the mean intercept", name if few else f"Rank of {name}"
    return style.finish(ax, "Each group's intercept", x, y, note)


def path(fit: Analysis | Path, ax: Axes | None = None) -> Axes:
    """Each estimate against the penalty's strength."""
    fitted_path, penalty = (fit, None) if isinstance(fit, Path) else (fit.path, fit.results.penalty)
    if fitted_path is None:
        raise NotApplicable("This plot needs logitkit.path, or a fit that chose its strength.")
    ax, order = style.axes(ax), fitted_path.strengths.argsort()
    estimates = fitted_path.estimates[order].reshape(len(order), -1, len(fitted_path.terms))
    sizes = np.abs(estimates[0]) * (np.array(fitted_path.terms) != "Intercept")
    largest = np.argsort(-sizes, axis=None, kind="stable")[: min(np.count_nonzero(sizes), 200)]
    for rank, (c, j) in enumerate(zip(*np.unravel_index(largest, sizes.shape), strict=True)):
        name = text(fitted_path.terms[j], 22) + (f" [{c + 1}]" if len(sizes) > 1 else "")
        look = (
            style.line(rank) | {"label": name}
            if rank < 8
            else {"color": "#BBBBBB", "linewidth": 0.6, "zorder": 1}
        )
        ax.plot(fitted_path.strengths[order], estimates[:, c, j], **look)
    note = "The largest estimates are named."
    if penalty:
        ax.axvline(penalty.strength, color="black", linewidth=1)
        note += " Upright line: the strength used."
    if penalty and penalty.strength_1se:
        ax.axvline(penalty.strength_1se, color=style.GREY, linewidth=1, linestyle=":")
        note += " Dotted: within one standard error."
    ax.set_xscale("log")
    ax.invert_xaxis()
    return style.finish(ax, "Penalty path", "Strength", "Estimate", note, "")
