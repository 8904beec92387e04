"""The picture of a scan."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from logitkit.errors import format_count
from logitkit.output.plots import style
from logitkit.output.plots.plot import Plot
from logitkit.output.plots.style import NotApplicable

_NAMED = 8


def volcano(table: Any, ax: Axes | None = None) -> Axes:
    """Each column's estimate against its p-value, from the table that `scan` returns."""
    try:
        estimate, p, q = (np.array(table[name], float) for name in ("estimate", "p", "q"))
    except (KeyError, TypeError):
        raise NotApplicable("This plot needs the table that a scan returns.") from None
    if not (drawn := np.isfinite(estimate + p)).any():
        raise NotApplicable("No column of this scan has both an estimate and a p-value.")
    ax, height, names = style.axes(ax), -np.log10(p.clip(1e-300)), np.array(table["variable"])
    found = drawn & (q < 0.05)
    for chosen, colour, label in [
        (drawn & ~found, "#999999", "q ≥ 0.05"),
        (found, style.colour(1), "q < 0.05"),
    ]:
        if chosen.any():
            look: dict[str, Any] = {
                "alpha": 0.7,
                "linewidths": 0,
                "rasterized": chosen.sum() > 5_000,
            }
            ax.scatter(estimate[chosen], height[chosen], 16, colour, label=label, **look)
    ax.axvline(0, color=style.GREY, linestyle=":", linewidth=1)
    ax.margins(x=0.12, y=0.06)
    spans, named = np.array([np.ptp(estimate[drawn]), np.ptp(height[drawn])]), list[int]()
    for j in np.flatnonzero(found)[np.argsort(p[found])][:200].tolist():
        apart = np.abs(np.column_stack([estimate[named] - estimate[j], height[named] - height[j]]))
        if len(named) < _NAMED and (apart > spans * [0.26, 0.04]).any(axis=1).all():
            named.append(j)
            place = (estimate[j], height[j])
            ax.annotate(
                style.text(names[j], 18), place, (4, 2), "data", "offset points", fontsize=8
            )
    left = int((~drawn).sum())
    note = f"Not drawn: {format_count(left, 'column')} with no single estimate." if left else ""
    title = "Volcano plot"
    if "outcome" in getattr(table, "column_names", table):
        title += f": {style.text(str(np.array(table['outcome'])[0]), 45)}"
    return style.finish(ax, title, "Log odds ratio for one unit", "−log₁₀ p", note, "")


PLOTS = [Plot(volcano, "The higher a column lies, the stronger the evidence for it.")]
