"""How the fit was found: the cost at each step, and the choice of degree."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from logitkit.engine.linalg import Array
from logitkit.model.analysis import Analysis, CostRemark
from logitkit.output.plots import style
from logitkit.output.plots.style import NotApplicable


def cost(fit: Analysis | ArrayLike, ax: Axes | None = None) -> Axes:
    """The cost against the iteration: of a fit by any solver, or from a list of costs."""
    fit = Analysis.of(fit)
    if isinstance(fit, Analysis) and not len(fit.costs):
        raise NotApplicable("This plot needs the fit: a saved model keeps no costs.")
    results = fit.results if isinstance(fit, Analysis) else None
    costs = fit.costs if isinstance(fit, Analysis) else _convert_to_costs(fit)
    ax = style.axes(ax)
    remark = fit.get_attachment(CostRemark) if isinstance(fit, Analysis) else None
    if len(costs) <= 2_000:
        ax.plot(costs, color=style.colour(0), marker="o" if len(costs) <= 40 else "", markersize=4)
    else:  # the range within each run of steps, as any thinner sample would hide a swing
        starts = np.unique(np.append(0, np.geomspace(1, len(costs) - 1, 1_000)).astype(int))
        low, high = np.minimum.reduceat(costs, starts), np.maximum.reduceat(costs, starts)
        ax.fill_between(starts[1:], low[1:], high[1:], color=style.colour(0), linewidth=1.3)
    if remark and remark.optimal_cost is not None:
        ax.axhline(
            remark.optimal_cost, color=style.GREY, linestyle="--", linewidth=1, label="optimum"
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(costs) > 2_000:
        ax.set_xscale("log")
    if costs.min() > 0 and costs.max() > 100 * costs.min():
        ax.set_yscale("log")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    note = remark.text if remark else ""
    if results and not remark and results.rows.used > 10_000:
        note = "It starts from a fit to a sample."
    extra = results and (results.penalty or results.method == "firth")
    label = "Mean log-loss" + " plus the penalty" * bool(extra) if results else "Cost"
    return style.finish(ax, "Cost at each step", "Iteration", label, note, "")


def _convert_to_costs(values: ArrayLike) -> Array:
    """As far as they are numbers, which those of a run that diverges cease to be."""
    try:
        costs = np.atleast_1d(np.asarray(values, float).squeeze())
    except (TypeError, ValueError):
        costs = np.empty(0)
    if costs.ndim > 1 or not np.isfinite(costs[:1]).any():
        raise NotApplicable("This plot needs a fit, or a list with the cost at each step.")
    return np.asarray(costs[np.isfinite(costs).cumprod(dtype=bool)])


def degree(fit: Analysis, ax: Axes | None = None) -> Axes:
    """The cross-validated log-loss against the degree."""
    tried = fit.results.penalty.degrees if fit.results.penalty else []
    if not tried:
        raise NotApplicable("This plot needs a fit made with degree='auto'.")
    ax = style.axes(ax)
    degrees, losses, errors = np.array([(c.degree, c.log_loss, c.se) for c in tried]).T
    best, chosen = losses.argmin(), degrees == fit.results.degree
    ax.errorbar(degrees, losses, errors, capsize=3, **style.dots(0))
    ax.axhline(
        losses[best] + errors[best],
        color=style.GREY,
        linestyle="--",
        linewidth=1,
        label="best + 1 standard error",
    )
    ax.scatter(
        degrees[chosen],
        losses[chosen],
        220,
        facecolors="none",
        edgecolors=style.colour(1),
        linewidths=2,
        label="chosen",
    )
    ax.set_xticks(degrees)
    note = "Each degree at its best strength, with one standard error."
    return style.finish(ax, "Choice of degree", "Degree", "Held-out log-loss", note, "")
