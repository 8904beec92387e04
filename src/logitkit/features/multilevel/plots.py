"""The picture of each group's own effects."""

import numpy as np
from matplotlib.axes import Axes

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.model.analysis import Analysis
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.groupings import Grouping
from logitkit.output.plots import style
from logitkit.output.plots.plot import Panels, Plot
from logitkit.output.plots.style import NotApplicable, text


def intercepts(
    fit: Analysis,
    ax: Axes | None = None,
    grouping: str | None = None,
    term: str | None = None,
    named: bool = False,
) -> Axes:
    """Each group's effect in a mixed model, with its interval, from the lowest up. By default it is
    the first effect that varies; `grouping` and `term` name another. A group may be a person, so
    its id is shown only if the groups are to be `named`, and are at most 40."""
    chosen = (
        (groups, k)
        for groups, k in list_varying_effects(fit)
        if grouping in (None, groups.name) and term in (None, groups.effects[k])
    )
    if (found := next(chosen, None)) is None:
        raise NotApplicable("This plot needs a mixed model whose groups differ in that effect.")
    (groups, k), level = found, fit.results.level
    order = np.argsort(groups.estimate[:, k], kind="stable")
    ranks = np.unique(np.linspace(0, len(order) - 1, 300).round().astype(int))
    ax, shown, few = style.axes(ax), order[ranks], len(order) <= 40
    middle, margin = groups.estimate[shown, k], find_critical_value(level) * groups.se[shown, k]
    width, alpha = (1.2, 1) if few else (0.6, 0.4)
    ax.hlines(ranks + 1, middle - margin, middle + margin, style.colour(0), lw=width, alpha=alpha)
    ax.plot(middle, ranks + 1, linestyle="", markersize=4 if few else 1.5, **style.dots(0))
    ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    named = named and few
    if named:
        ax.set_yticks(ranks + 1, [text(groups.ids[j], 24) for j in shown], fontsize=8)
    note = f"With {100 * level:g}% intervals. Small groups are drawn towards the mean."
    note += f" Showing {len(shown)} of {len(order):,}." * (len(shown) < len(order))
    name, effect = text(groups.name), groups.effects[k]
    what = "intercept" if effect == INTERCEPT else f"slope of {text(effect)}"
    x, y = f"Log-odds, from the mean {what}", name if named else f"Rank of {name}"
    return style.finish(ax, f"Each group's {what}", x, y, note)


def list_varying_effects(fit: Analysis) -> list[tuple[Grouping, int]]:
    """Return each random effect whose variance is above 0, as its grouping and its place there."""
    groupings = fit.equation.groupings
    return [(each, int(k)) for each in groupings for k in np.flatnonzero(each.se.any(axis=0))]


def _list_panels(fit: Analysis) -> list[tuple[str, str]]:
    return [(each.name, each.effects[k]) for each, k in list_varying_effects(fit)]


PLOTS = [
    Plot(
        intercepts,
        "How far each group lies from the typical one, given the other terms.",
        panels=Panels(_list_panels, most=6),
    )
]
