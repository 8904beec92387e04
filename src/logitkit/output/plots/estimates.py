"""The estimates themselves: each group's effects, and the terms along a penalty's path."""

import numpy as np
from matplotlib.axes import Axes

from logitkit.model.analysis import Analysis, Path
from logitkit.output.plots import style
from logitkit.output.plots.style import NotApplicable, text


def path(fit: Analysis | Path, ax: Axes | None = None) -> Axes:
    """Each estimate against the penalty's strength."""
    fitted_path, penalty = (
        (fit, None) if isinstance(fit, Path) else (Analysis.of(fit).path, fit.results.penalty)
    )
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
